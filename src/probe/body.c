#include "probe/body.h"

#include <inttypes.h>

#include "base/hash.h"
#include "probe/body_private.h"
#include "probe/code.h"

#define MAX_STACK_CHECK_INSNS 12
#define MAX_EPILOGUE_INSNS 8
#define MAX_SPILL_INSNS 64

struct bodies_private {
	struct hash by_entry;
};

size_t body_first_from(const struct body *b, uint64_t vaddr)
{
	size_t low = 0, high = b->n;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (b->at[middle].vaddr < vaddr)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

const struct body_insn *body_insn_at(const struct body *b, uint64_t vaddr)
{
	size_t i = body_first_from(b, vaddr);

	return i < b->n && b->at[i].vaddr == vaddr ? &b->at[i] : NULL;
}

bool body_covers(const struct body *b, uint64_t vaddr)
{
	for (size_t i = 0; i < b->parts.n; i++)
		if (vaddr >= b->parts.at[i].start && vaddr < b->parts.at[i].end)
			return true;
	return false;
}

const struct body_insn *body_fall_through(const struct body *b, const struct body_insn *from)
{
	const struct body_insn *next = from + 1;

	if (body_ends_run(&from->insn) || next == b->at + b->n)
		return NULL;
	return next->vaddr == from->vaddr + from->insn.length ? next : NULL;
}

const struct body_insn *body_jump_target(const struct body *b, const struct body_insn *from)
{
	return body_is_jump(&from->insn) ? body_insn_at(b, from->insn.target) : NULL;
}

/* Some compilers describe no epilogues, so the instructions before the jump have the last word. */
bool body_holds_frame(const struct body *b, const struct body_insn *at)
{
	const struct arch *arch = b->module->elf->arch;
	const struct body_insn *before = at;

	for (int i = 0; i < MAX_EPILOGUE_INSNS && before > b->at; i++) {
		const struct insn *insn = &(--before)->insn;

		if (insn->kind != INSN_PLAIN && insn->kind != INSN_NOP)
			break;
		if (insn->copy_to == arch->sp && insn->copy_from == arch->sp &&
		    insn->copy_addend > 0)
			return false;
	}
	return code_has_frame(b->module, at->vaddr);
}

/* Whether `at` starts the code that saves Go's arguments and asks for a larger stack. */
static bool grows_stack(const struct body *b, const struct body_insn *at)
{
	for (int i = 0; at && i < MAX_SPILL_INSNS; i++, at = body_fall_through(b, at)) {
		if (at->insn.kind == INSN_CALL) {
			const char *callee = code_callee_name(b->module, at->insn.target);

			return callee && str_starts(callee, "runtime.morestack");
		}
		if (at->insn.kind == INSN_BRANCH)
			break;
	}
	return false;
}

/* A large frame has two branches: one for an overflow of the subtraction, one for the limit. */
static uint64_t after_stack_check(const struct body *b)
{
	const struct body_insn *at = body_insn_at(b, b->entry);
	uint64_t start = b->entry;

	for (int i = 0; at && i < MAX_STACK_CHECK_INSNS; i++, at = body_fall_through(b, at)) {
		if (at->insn.regs_written >> b->module->elf->arch->sp & 1)
			break;
		if (at->insn.kind != INSN_BRANCH)
			continue;
		if (!grows_stack(b, body_jump_target(b, at)))
			break;
		start = at->vaddr + at->insn.length;
	}
	return start;
}

static struct body *make_body(struct module *m, const struct body_bounds *bounds, struct arena *a)
{
	struct body *b = ARENA_NEW(a, struct body);

	b->module = m;
	b->entry = bounds->hot.start;
	b->is_fragment = bounds->is_fragment;
	b->is_go = code_is_go(m, b->entry);
	body_find_parts(b, bounds, a);
	body_decode(b, a);
	body_mark_targets(b);
	body_mark_hazards(b);
	b->start = b->is_go ? after_stack_check(b) : b->entry;
	return b;
}

const struct body *body_around(struct bodies *cache, struct module *m, uint64_t vaddr,
			       struct err *e)
{
	struct arena scratch = { 0 };
	struct body_bounds bounds;
	bool found = body_find_entry(m, vaddr, &scratch, &bounds);

	arena_free(&scratch);
	if (!found && !code_at(m, vaddr).n) {
		err_format(e, ERR_UNSAFE, "%s has no code at 0x%" PRIx64, m->path, vaddr);
		if (m->elf->is_debug_file)
			err_format_remedy(e, "it holds only debug info: name the program itself");
		return NULL;
	}
	if (!found) {
		err_format(e, ERR_UNSAFE,
			   "no known function of %s covers 0x%" PRIx64
			   ", so it may not be the start of an instruction",
			   m->path, vaddr);
		err_format_remedy(e,
				  "install the file's debug symbols, or probe a function by name");
		return NULL;
	}
	if (!cache->private)
		cache->private = ARENA_NEW(&cache->arena, struct bodies_private);

	uint64_t key[] = { (uintptr_t)m, bounds.hot.start };
	void **slot = hash_put(&cache->private->by_entry, key, sizeof(key));
	if (!*slot || !body_covers(*slot, vaddr))
		*slot = make_body(m, &bounds, &cache->arena);
	return *slot;
}

void bodies_free(struct bodies *cache)
{
	if (cache->private)
		hash_free(&cache->private->by_entry);
	arena_free(&cache->arena);
	*cache = (struct bodies){ 0 };
}

static void suggest_neighbours(const struct body *b, uint64_t vaddr, struct arena *a, struct err *e)
{
	size_t before = body_first_from(b, vaddr), after = before;
	const char *labels[2];
	size_t n = 0;

	while (before && b->at[before - 1].insn.unprobeable)
		before--;
	while (after < b->n && b->at[after].insn.unprobeable)
		after++;
	if (before)
		labels[n++] = code_label(b->module, b->at[before - 1].vaddr, a);
	if (after < b->n)
		labels[n++] = code_label(b->module, b->at[after].vaddr, a);
	if (n == 2)
		err_format_remedy(e, "the nearest safe places are %s and %s", labels[0], labels[1]);
	else if (n)
		err_format_remedy(e, "the nearest safe place is %s", labels[0]);
}

static const char *why_unsafe(const struct body *b, uint64_t vaddr)
{
	const struct elf_segment *segment = elf_segment_at(b->module->elf, vaddr);
	size_t i = body_first_from(b, vaddr);

	if (segment && segment->flags & PF_W)
		return "the kernel sets no probes in code that is writable";
	if (i < b->n && b->at[i].vaddr == vaddr)
		return b->at[i].insn.unprobeable;
	if (i && vaddr - b->at[i - 1].vaddr < b->at[i - 1].insn.length)
		return "it is not the start of an instruction, so a probe would change the program";
	if (body_covers(b, vaddr))
		return "the bytes there are data, or no instructions that vartap knows";
	return "it lies outside the function";
}

bool body_check(const struct body *b, uint64_t vaddr, struct err *e)
{
	const char *reason = why_unsafe(b, vaddr);
	struct arena scratch = { 0 };

	if (!reason)
		return true;
	err_format(e, ERR_UNSAFE, "cannot probe %s: %s", code_label(b->module, vaddr, &scratch),
		   reason);
	suggest_neighbours(b, vaddr, &scratch, e);
	arena_free(&scratch);
	return false;
}

/* A jump keeps the frame, so it cannot lead to where the frame has another size. */
static bool may_be_case(const struct body *b, uint64_t vaddr)
{
	struct frames *frames = module_frames(b->module);
	struct frame_row here, there;

	if (!frame_find(frames, vaddr, &here) || here.cfa.kind != FRAME_IN_REGISTER)
		return true;
	for (size_t i = 0; i < b->n; i++)
		if (b->at[i].is_switch &&
		    (!frame_find(frames, b->at[i].vaddr, &there) ||
		     (there.cfa.reg == here.cfa.reg && there.cfa.offset == here.cfa.offset)))
			return true;
	return false;
}

const struct body_insn *body_next_in_step(const struct body *b, const struct body_insn *from)
{
	const struct body_insn *next = body_fall_through(b, from);

	if (!next || next->is_target || next->vaddr == b->entry ||
	    (from->insn.kind != INSN_PLAIN && from->insn.kind != INSN_NOP))
		return NULL;

	/* Assembly may have a second entry in the middle. */
	const struct symbol *symbol = code_symbol(b->module, next->vaddr);
	if (symbol && symbol->vaddr == next->vaddr)
		return NULL;
	return b->has_unknown_targets && may_be_case(b, next->vaddr) ? NULL : next;
}
