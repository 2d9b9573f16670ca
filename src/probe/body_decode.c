/* body_decode.c - finds where a function's instructions start. Code may hold data, so control is
 * followed first. A gap that this leaves counts as code only if it decodes from end to end. */
#include "base/sort.h"
#include "probe/body_private.h"
#include "probe/code.h"

enum {
	BYTE_START = 1,
	BYTE_COVERED = 2,
	BYTE_READ = 4, /* some instruction takes it for data */
	BYTE_POINTED_AT = 8,
};

struct decoding {
	struct body *body;
	struct arena scratch;
	uint8_t **flags; /* for each byte of each part */
	struct {
		uint64_t *at;
		size_t n, cap;
	} todo, starts;
};

/* The flags from `vaddr` to the end of its part, which is `*left` bytes on; NULL outside. */
static uint8_t *flags_at(const struct decoding *d, uint64_t vaddr, size_t *left)
{
	for (size_t i = 0; i < d->body->parts.n; i++) {
		struct range part = d->body->parts.at[i];

		if (vaddr >= part.start && vaddr < part.end) {
			*left = part.end - vaddr;
			return d->flags[i] + (vaddr - part.start);
		}
	}
	return NULL;
}

static bool decode(const struct body *b, uint64_t vaddr, size_t limit, struct insn *out)
{
	struct bytes code = code_at(b->module, vaddr);

	code.n = MIN(code.n, limit);
	return b->module->elf->arch->decode(code, vaddr, out);
}

static void flag(struct decoding *d, uint64_t vaddr, unsigned what)
{
	size_t left;
	uint8_t *flags = flags_at(d, vaddr, &left);

	if (flags)
		*flags |= what;
}

static void follow(struct decoding *d, uint64_t vaddr)
{
	size_t left;
	struct insn insn;

	for (uint8_t *flags; (flags = flags_at(d, vaddr, &left)) && !(*flags & BYTE_START);
	     vaddr += insn.length) {
		if (!decode(d->body, vaddr, left, &insn)) {
			d->body->is_whole = false;
			return;
		}
		*ARENA_PUSH(&d->scratch, &d->starts) = vaddr;
		*flags |= BYTE_START;
		for (size_t i = 0; i < insn.length; i++)
			flags[i] |= BYTE_COVERED;
		if (insn.constant_to != ARCH_NO_REG)
			flag(d, insn.constant, BYTE_POINTED_AT);
		else if (insn.address.known && insn.address.base == ARCH_NO_REG)
			flag(d, (uint64_t)insn.address.offset, BYTE_READ);
		if (body_is_jump(&insn) || insn.kind == INSN_CALL)
			*ARENA_PUSH(&d->scratch, &d->todo) = insn.target;
		d->body->has_indirect_jump |= insn.kind == INSN_INDIRECT_JUMP;
		if (body_ends_run(&insn))
			return;
	}
}

static void take_gap(struct decoding *d, uint64_t vaddr, const uint8_t *flags, size_t n)
{
	/* With an indirect jump about, an address that is taken may be a label's. */
	unsigned data = BYTE_READ | (d->body->has_indirect_jump ? 0 : BYTE_POINTED_AT);
	size_t n_before = d->starts.n;
	struct insn insn;

	for (size_t i = 0; i < n; i += insn.length) {
		if (flags[i] & data || !decode(d->body, vaddr + i, n - i, &insn)) {
			d->starts.n = n_before;
			d->body->is_whole = false;
			return;
		}
		*ARENA_PUSH(&d->scratch, &d->starts) = vaddr + i;
	}
}

static void take_gaps(struct decoding *d, struct range part, const uint8_t *flags)
{
	size_t size = part.end - part.start;

	for (size_t from = 0, to; from < size; from = to + 1) {
		for (to = from; to < size && !(flags[to] & BYTE_COVERED);)
			to++;
		take_gap(d, part.start + from, flags + from, to - from);
	}
}

/* A jump over a prefix makes two instructions overlap. A probe on the inner would spoil the outer,
 * so only the outer is kept. */
static void keep_instructions(struct decoding *d, struct arena *a)
{
	struct body *b = d->body;
	uint64_t end = 0;
	bool follows_overlap = false;

	SORT_LIST(&d->starts, sort_by_u64);
	b->at = arena_array(a, d->starts.n, sizeof(*b->at));
	for (size_t i = 0; i < d->starts.n; i++) {
		struct body_insn *next = &b->at[b->n];

		next->vaddr = d->starts.at[i];
		if (next->vaddr < end || !decode(b, next->vaddr, SIZE_MAX, &next->insn)) {
			follows_overlap = true;
			continue;
		}
		next->is_target = follows_overlap;
		follows_overlap = false;
		b->has_indirect_jump |= next->insn.kind == INSN_INDIRECT_JUMP;
		end = next->vaddr + next->insn.length;
		b->n++;
	}
}

void body_decode(struct body *b, struct arena *a)
{
	struct decoding d = { .body = b };

	b->n = 0;
	b->is_whole = true;
	d.flags = arena_array(&d.scratch, b->parts.n, sizeof(*d.flags));
	for (size_t i = 0; i < b->parts.n; i++) {
		d.flags[i] = arena_alloc(&d.scratch, b->parts.at[i].end - b->parts.at[i].start);
		*ARENA_PUSH(&d.scratch, &d.todo) = b->parts.at[i].start;
	}
	*ARENA_PUSH(&d.scratch, &d.todo) = b->entry;
	while (d.todo.n)
		follow(&d, d.todo.at[--d.todo.n]);
	for (size_t i = 0; i < b->parts.n; i++)
		take_gaps(&d, b->parts.at[i], d.flags[i]);
	keep_instructions(&d, a);
	arena_free(&d.scratch);
}
