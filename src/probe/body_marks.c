/* body_marks.c - which instructions are jumped to, and which lie where no probe may go. Marking too
 * many targets only costs a chance to move a probe, so tables are read for as long as they fit. */
#include "base/hash.h"
#include "probe/body_private.h"
#include "probe/code.h"

#define MAX_TABLE_ENTRIES (1 << 20) /* in one function */
#define MAX_LOOK_BACK 12
#define MAX_EXCLUSIVE_INSNS 64
#define ENCODING_OMITTED 0xff

static struct body_insn *mark(struct body *b, uint64_t vaddr)
{
	const struct body_insn *found = body_insn_at(b, vaddr);

	if (!found)
		return NULL;
	b->at[found - b->at].is_target = true;
	return &b->at[found - b->at];
}

/* Switches */

struct tables {
	struct hash seen;
	size_t budget;
	bool has_offsets, has_addresses;
};

/* The entry is left out: a table that leads there is one of functions. */
static bool mark_case(struct body *b, uint64_t vaddr)
{
	struct body_insn *target = vaddr == b->entry ? NULL : mark(b, vaddr);

	if (target)
		target->is_switch_target = true;
	return target;
}

/* Compilers point the cases that cannot happen at the end of a part. */
static bool is_end_of_part(const struct body *b, uint64_t vaddr)
{
	for (size_t i = 0; i < b->parts.n; i++)
		if (b->parts.at[i].end == vaddr)
			return true;
	return false;
}

static bool read_table(struct body *b, uint64_t table, size_t entry_size, size_t *budget)
{
	struct cursor c = cursor_at(elf_bytes_at(b->module->elf, table), 0);
	bool has_cases = false;

	for (; *budget && cursor_left(&c) >= entry_size; --*budget) {
		uint64_t slot = table + c.pos, word = cursor_uint(&c, entry_size);
		uint64_t target = entry_size == 4 ? table + (uint64_t)bits_signed(word, 32)
						  : code_pointer_at(b->module, slot);

		if (mark_case(b, target))
			has_cases = true;
		else if (!is_end_of_part(b, target))
			break;
	}
	return has_cases;
}

static void try_table(struct body *b, uint64_t vaddr, struct tables *t)
{
	void **seen = vaddr ? hash_put_u64(&t->seen, vaddr) : NULL;

	if (!seen || *seen)
		return;
	*seen = t;
	t->has_offsets |= read_table(b, vaddr, 4, &t->budget);
	t->has_addresses |= read_table(b, vaddr, 8, &t->budget);
}

static void find_tables(struct body *b, struct tables *t)
{
	struct code_constants known = { 0 };

	for (size_t i = 0; i < b->n; i++) {
		struct code_reference reference = code_step(&known, &b->at[i].insn);

		mark_case(b, reference.value);
		try_table(b, reference.value, t);
		if (b->at[i].insn.indexed)
			try_table(b, reference.operand, t);
	}
}

/* The instruction that gives an indirect jump its target, which may be the jump itself. */
static const struct body_insn *source_of_target(const struct body *b, const struct body_insn *jump)
{
	unsigned reg = jump->insn.jump_reg;
	const struct body_insn *at = jump;

	for (int i = 0; reg != ARCH_NO_REG && i < MAX_LOOK_BACK && at > b->at; i++) {
		at--;
		if (!(at->insn.regs_written >> reg & 1))
			continue;
		if (at->insn.copy_to != reg || at->insn.copy_addend)
			return at;
		reg = at->insn.copy_from;
	}
	return jump;
}

static bool is_sum(const struct body_insn *source)
{
	const struct insn *insn = &source->insn;

	return insn->kind == INSN_PLAIN && !insn->address.known && !insn->indexed &&
	       insn->address.base == ARCH_NO_REG && !insn->address.offset;
}

static void classify_jump(struct body *b, struct body_insn *jump, const struct tables *t)
{
	const struct body_insn *source = source_of_target(b, jump);
	const struct insn *load = &source->insn;
	bool is_resolved = t->has_offsets || t->has_addresses;

	if (is_sum(source)) {
		jump->is_switch = true;
		is_resolved = t->has_offsets;
	} else if (load->indexed && load->address.base == ARCH_NO_REG) {
		uint64_t first = code_pointer_at(b->module, (uint64_t)load->address.offset);

		jump->is_switch = first != b->entry && body_covers(b, first);
	} else {
		jump->is_switch = load->indexed && t->has_addresses;
	}
	jump->is_switch |= body_holds_frame(b, jump);
	b->has_unknown_targets |= jump->is_switch && (!is_resolved || !t->budget);
}

static void mark_switches(struct body *b)
{
	struct tables t = { .budget = MAX_TABLE_ENTRIES };

	find_tables(b, &t);
	for (size_t i = 0; i < b->n; i++)
		if (b->at[i].insn.kind == INSN_INDIRECT_JUMP)
			classify_jump(b, &b->at[i], &t);
	hash_free(&t.seen);
}

/* Exception tables, in the layout that gcc and clang share */

static uint64_t read_encoded(struct cursor *c, unsigned encoding)
{
	static const uint8_t sizes[8] = { 8, 0, 2, 4, 8 };

	return sizes[encoding & 7] ? cursor_uint(c, sizes[encoding & 7]) : cursor_uleb(c);
}

static void mark_landing_pads(struct body *b, uint64_t part)
{
	struct frame_row row;

	if (!frame_find(module_frames(b->module), part, &row) || !row.lsda)
		return;
	struct cursor c = cursor_at(elf_bytes_at(b->module->elf, row.lsda), 0);
	if (cursor_u8(&c) != ENCODING_OMITTED) /* the pads have a base of their own */
		return;
	if (cursor_u8(&c) != ENCODING_OMITTED)
		cursor_uleb(&c);
	unsigned encoding = cursor_u8(&c);
	for (struct cursor calls = cursor_sub(&c, cursor_uleb(&c)); cursor_left(&calls);) {
		read_encoded(&calls, encoding);
		read_encoded(&calls, encoding);
		uint64_t offset = read_encoded(&calls, encoding);
		struct body_insn *pad = offset ? mark(b, row.function_start + offset) : NULL;

		cursor_uleb(&calls);
		if (pad)
			pad->is_landing_pad = true;
	}
}

void body_mark_targets(struct body *b)
{
	for (size_t i = 0; i < b->n; i++) {
		const struct insn *insn = &b->at[i].insn;

		if (body_is_jump(insn) || (insn->kind == INSN_CALL && insn->target != b->entry))
			mark(b, insn->target);
	}
	for (size_t i = 0; i < b->parts.n; i++)
		mark_landing_pads(b, b->parts.at[i].start);
	if (b->has_indirect_jump)
		mark_switches(b);
}

/* Hazards */

static void forbid(struct body_insn *at, const char *reason)
{
	if (!at->insn.unprobeable)
		at->insn.unprobeable = reason;
	at->insn.emulated = false;
}

static void forbid_range(struct body *b, uint64_t start, uint64_t size, const char *reason)
{
	for (size_t i = body_first_from(b, start); i < b->n && b->at[i].vaddr - start < size; i++)
		forbid(&b->at[i], reason);
}

/* Forbids what lies on a way from `at` to an exclusive store; gives whether there is one. */
static bool forbid_until_store(struct body *b, const struct body_insn *at, int *budget)
{
	if (!at || at->insn.opens_exclusive || --*budget < 0)
		return false;
	if (at->insn.closes_exclusive)
		return true;
	int other_budget = *budget / 2;
	bool found = forbid_until_store(b, body_fall_through(b, at), budget);

	found |= forbid_until_store(b, body_jump_target(b, at), &other_budget);
	if (found)
		forbid(&b->at[at - b->at], "a probe between an exclusive load and its store makes "
					   "the store fail for ever");
	return found;
}

static void forbid_restartable_sequences(struct body *b)
{
	enum {
		SIZE = 32,
		START = 8,
		LENGTH = 16,
		ABORT = 24
	}; /* struct rseq_cs */
	struct module *m = b->module;
	const struct elf_section *section = elf_section(m->elf, "__rseq_cs");

	if (!section)
		return;
	struct bytes table = elf_bytes_at(m->elf, section->vaddr);
	for (size_t at = 0; at + SIZE <= MIN(table.n, section->size); at += SIZE) {
		forbid_range(b, code_pointer_at(m, section->vaddr + at + START),
			     load_le(table.at + at + LENGTH, 8),
			     "a probe in a restartable sequence breaks it or restarts it for ever");
		mark(b, code_pointer_at(m, section->vaddr + at + ABORT));
	}
}

/* Unwinders and debuggers know these by their bytes, and the call never comes back to end a step.
 */
static bool returns_from_signal(const struct body *b)
{
	static const struct {
		uint16_t machine;
		const char *code;
		size_t n;
	} trampolines[] = {
		{ EM_X86_64, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 9 },
		{ EM_X86_64, "\xb8\x0f\0\0\0\x0f\x05", 7 },
		{ EM_AARCH64, "\x68\x11\x80\xd2\x01\0\0\xd4", 8 },
	};
	struct bytes code = code_at(b->module, b->entry);
	struct frame_row row;

	for (size_t i = 0; i < COUNT(trampolines); i++)
		if (trampolines[i].machine == b->module->elf->arch->elf_machine &&
		    code.n >= trampolines[i].n &&
		    memcmp(code.at, trampolines[i].code, trampolines[i].n) == 0)
			return true;
	return frame_find(module_frames(b->module), b->entry, &row) && row.is_signal_frame;
}

void body_mark_hazards(struct body *b)
{
	if (returns_from_signal(b))
		forbid_range(b, 0, UINT64_MAX, "it is the code that returns from a signal handler");
	forbid_restartable_sequences(b);
	for (size_t i = 0; i < b->n; i++) {
		int budget = MAX_EXCLUSIVE_INSNS;

		if (b->at[i].insn.opens_exclusive)
			forbid_until_store(b, body_fall_through(b, &b->at[i]), &budget);
	}
}
