/* x86_64.h - what the x86-64 descriptor and decoder share. Other layers use arch.h. */
#pragma once

#include "arch/arch.h"

/* DWARF numbers. */
enum {
	RAX,
	RDX,
	RCX,
	RBX,
	RSI,
	RDI,
	RBP,
	RSP,
	R8,
	R9,
	R10,
	R11,
	R12,
	R13,
	R14,
	R15,
	RIP
};

bool x86_64_decode(struct bytes code, uint64_t vaddr, struct insn *out);
