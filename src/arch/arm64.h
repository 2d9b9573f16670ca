/* arm64.h - what the arm64 descriptor and decoder share. Other layers use arch.h. */
#pragma once

#include "arch/arch.h"

/* DWARF numbers; x0 to x30 are 0 to 30. */
enum {
	ARM64_FP = 29,
	ARM64_LR,
	ARM64_SP,
	ARM64_PC
};

bool arm64_decode(struct bytes code, uint64_t vaddr, struct insn *out);
