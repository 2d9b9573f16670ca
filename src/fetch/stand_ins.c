#include "fetch/stand_ins.h"

#define CALLERS_STACK_BYTES 512

static bool is_callee_saved(const struct arch *arch, unsigned reg)
{
	return reg < ARCH_MAX_REGS && arch->callee_saved >> reg & 1 && reg != arch->sp;
}

void stand_ins_offer(struct lowering *l, struct locator *at)
{
	struct builder *b = l->builder;
	struct frame_row row;

	if (at->evaluator.entry != ENTRY_BY_COMPANION ||
	    !cfi_find(module_frames(at->site->module), at->vaddr, &row))
		return;

	node cfa = variable_cfa(at);
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++) {
		if (!is_callee_saved(b->elf->arch, reg))
			continue;
		node word = builder_register(b, reg);
		if (row.regs[reg].kind == FRAME_AT_OFFSET)
			word = builder_read(
				b, builder_with(b, OP_ADD, cfa, (uint64_t)row.regs[reg].offset), 8);
		lower_offer_stand_in(l, word, PROGRAM_NONE);
	}
	lower_offer_stack_area(l, cfa, CALLERS_STACK_BYTES);
}
