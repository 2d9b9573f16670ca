/* origins.h - what a function does with the registers and the stack that it was entered with. */
#pragma once

#include "code/body.h"

/* A register holds what `reg` did at the entry, plus `addend`. ARCH_NO_REG if that is not known. */
struct origin {
	uint8_t reg;
	int32_t addend;
};

struct origins {
	const struct body *body;
	struct origin (*before)[ARCH_MAX_REGS]; /* each instruction; NULL for a huge function */
	bool *is_reached;
};

/* The registers that may differ after the instruction; for a call, once it has returned. */
uint64_t origins_changed(const struct arch *arch, const struct insn *insn);

struct origins origins_trace(const struct body *body, struct arena *a);

/* Where `reg` plus `addend` points before the instruction at `vaddr`, counted from the CFA. */
bool origins_cfa_offset(const struct origins *o, uint64_t vaddr, unsigned reg, int64_t addend,
			int64_t *offset);

/* The lowest address in the stack that `reg` ever holds, counted from the CFA. False for a stack
 * pointer that is realigned or moved by alloca. */
bool origins_lowest(const struct origins *o, unsigned reg, int64_t *offset);

/* Whether every return leaves in `reg` what `entry_reg` held at the entry. A tail call may not. */
bool origins_returns(const struct origins *o, unsigned reg, unsigned entry_reg);

/* Whether `reg` derives from `entry_reg` before the instruction that `vaddr` lies in. */
bool origins_holds(const struct origins *o, uint64_t vaddr, unsigned reg, unsigned entry_reg);

/* Whether an instruction loads from `offset` past where `entry_reg` pointed at the entry. */
bool origins_loads(const struct origins *o, unsigned entry_reg, uint64_t offset);

/* These ask about `size` bytes at `offset` from the CFA. */

/* Whether any instruction reads or writes them, or takes their address. */
bool origins_touches(const struct origins *o, int64_t offset, uint64_t size);

/* Whether anything can have written to them between the entry and `vaddr`. */
bool origins_may_store(const struct origins *o, uint64_t vaddr, int64_t offset, uint64_t size,
		       struct arena *a);

/* Whether the instructions that lead straight to `end` set the register and then leave it unread.
 */
bool origins_leaves_unread(const struct body *body, const struct body_insn *end, unsigned reg);

/* Whether the function surely uses, on some path, the value that `reg` has at its entry. */
bool origins_uses(const struct body *body, unsigned reg, struct arena *a);
