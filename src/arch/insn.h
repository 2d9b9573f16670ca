/* insn.h - how the decoders fill in a struct insn. Other layers use arch.h. */
#pragma once

#include "arch/arch.h"

static inline struct insn insn_without_effects(unsigned length)
{
	return (struct insn){
		.length = length,
		.address.base = ARCH_NO_REG,
		.stored_reg = ARCH_NO_REG,
		.second_stored_reg = ARCH_NO_REG,
		.copy_to = ARCH_NO_REG,
		.copy_from = ARCH_NO_REG,
		.narrow_to = ARCH_NO_REG,
		.narrow_from = ARCH_NO_REG,
		.constant_to = ARCH_NO_REG,
		.jump_reg = ARCH_NO_REG,
	};
}

static inline void insn_reads(struct insn *insn, unsigned reg)
{
	if (reg < ARCH_MAX_REGS)
		insn->regs_read |= UINT64_C(1) << reg;
}

static inline void insn_writes(struct insn *insn, unsigned reg)
{
	if (reg < ARCH_MAX_REGS)
		insn->regs_written |= UINT64_C(1) << reg;
}

static inline void insn_changes_everything(struct insn *insn, unsigned n_regs)
{
	insn->regs_written = bits_low(UINT64_MAX, n_regs);
	insn->writes_memory = true;
}

static inline void insn_stores(struct insn *insn, unsigned size, unsigned reg)
{
	insn->writes_memory = true;
	insn->store_size = size;
	insn->stored_reg = reg;
}

static inline void insn_copies(struct insn *insn, unsigned to, unsigned from, int64_t addend)
{
	insn_writes(insn, to);
	if (to == ARCH_NO_REG || from == ARCH_NO_REG)
		return;
	insn->copy_to = to;
	insn->copy_from = from;
	insn->copy_addend = addend;
}

/* A move of the low `size` bytes. */
static inline void insn_moves(struct insn *insn, unsigned to, unsigned from, unsigned size)
{
	insn_writes(insn, to);
	if (size == 8) {
		insn_copies(insn, to, from, 0);
	} else if (to != ARCH_NO_REG && from != ARCH_NO_REG) {
		insn->narrow_to = to;
		insn->narrow_from = from;
		insn->narrow_size = size;
	}
}
