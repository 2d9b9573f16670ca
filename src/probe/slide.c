#include "probe/slide.h"

#define MAX_STEPS 12

struct reads {
	uint64_t regs;
	bool memory;
};

static void add_fetch(struct reads *reads, const struct fetch *f)
{
	if (f->root == FETCH_REGISTER)
		reads->regs |= UINT64_C(1) << f->reg;
	reads->memory |= f->root != FETCH_REGISTER || f->depth;
}

/* A hit must also be seen when the very next instruction crashes, so nothing that may fault is
 * passed: no memory but the stack and the file's own, and nothing that the decoder cannot model. */
static bool can_pass(const struct insn *insn, const struct arch *arch, struct reads reads,
		     bool must_move)
{
	bool is_copy = insn->copy_to != ARCH_NO_REG || insn->narrow_size;
	bool is_own_memory = insn->address.known &&
			     (insn->address.base == arch->sp || insn->address.base == ARCH_NO_REG);
	bool only_computes = !insn->address.known && !insn->indexed &&
			     __builtin_popcountll(insn->regs_written) <= 1;

	if (insn->kind == INSN_NOP)
		return true;
	if (insn->kind != INSN_PLAIN || insn->regs_written & reads.regs ||
	    (insn->writes_memory && reads.memory))
		return false;
	return must_move || is_own_memory || ((is_copy || only_computes) && !insn->writes_memory);
}

void slide_point(const struct body *body, const struct program *program, bool for_speed,
		 struct point *point)
{
	const struct arch *arch = body->module->elf->arch;
	const struct body_insn *at = body_insn_at(body, point->vaddr);
	struct reads reads = { 0 };
	struct err ignored;

	for (size_t i = 0; i < program->n_fetches; i++)
		if (point->roles & (program->fetches[i].at_entry ? POINT_ENTRY : POINT_HIT))
			add_fetch(&reads, &program->fetches[i]);
	if (point->frame.size)
		add_fetch(&reads, &point->frame);
	if (reads.regs >> arch->pc & 1)
		return;

	bool must_move = !body_check(body, point->vaddr, &ignored);
	for (unsigned n = 0; at && n < MAX_STEPS && (must_move || for_speed); n++) {
		if ((must_move || at->insn.emulated) && body_check(body, at->vaddr, &ignored)) {
			point->vaddr = at->vaddr;
			if (at->insn.emulated)
				return;
			must_move = false;
		}
		at = can_pass(&at->insn, arch, reads, must_move) ? body_next_in_step(body, at)
								 : NULL;
	}
}
