/* access.h - what a load or a store moved, worked out from the registers at a watchpoint. */
#pragma once

#include "arch/arch.h"

/* As the watchpoint finds them: after the instruction on x86-64, and before it on arm64. */
struct access_state {
	uint64_t regs[ARCH_MAX_REGS];
	uint64_t flags; /* of x86-64 */
};

struct access {
	uint64_t address;
	uint8_t size, bytes[16]; /* what memory holds afterwards */
};

/* `code` is exactly one instruction. False unless the state shows all that it moved, and where. */
bool access_decode(const struct arch *arch, struct bytes code, const struct access_state *state,
		   struct access *out);

/* Whether `code` starts with an x86-64 string instruction that repeats. A watchpoint can stop in
 * the middle of one, with the program counter still on it. */
bool access_repeats(struct bytes code);
