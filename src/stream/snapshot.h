/* snapshot.h - a thread's registers and the copy of its stack, as a sample has them, and DWARF
 * expressions evaluated on those. */
#pragma once

#include "arch/arch.h"
#include "kernel/record.h"

struct snapshot {
	const struct arch *arch;
	uint64_t regs[ARCH_MAX_REGS];
	uint64_t known; /* bit N is register N */
	uint64_t stack_address;
	struct bytes stack;
	bool ran_out; /* something beyond the copy was asked for */
};

/* False if the sample has no program counter and stack pointer. Borrows its stack. */
bool snapshot_load(struct snapshot *s, const struct record *sample);

static inline bool snapshot_knows(const struct snapshot *s, uint64_t reg)
{
	return reg < ARCH_MAX_REGS && (s->known >> reg & 1);
}

static inline void snapshot_set(struct snapshot *s, unsigned reg, uint64_t value)
{
	s->regs[reg] = value;
	s->known |= UINT64_C(1) << reg;
}

static inline bool snapshot_read(struct snapshot *s, uint64_t address, size_t size, uint64_t *value)
{
	uint64_t offset = address - s->stack_address;

	if (offset > s->stack.n || size > s->stack.n - offset) {
		s->ran_out |= address >= s->stack_address;
		return false;
	}
	*value = load_le(s->stack.at + offset, size);
	return true;
}

/* Evaluates an expression of call frame information. `cfa`, unless NULL, is pushed first. */
bool snapshot_evaluate(struct snapshot *s, struct bytes expression, const uint64_t *cfa,
		       uint64_t *result);
