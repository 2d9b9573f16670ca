/* x86_64.h - what the x86-64 files share. Other layers use arch.h. */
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

enum x86_64_encoding {
	X86_LEGACY,
	X86_VEX,
	X86_EVEX,
	X86_XOP
};
enum {
	X86_MAP_PLAIN,
	X86_MAP_0F,
	X86_MAP_0F38,
	X86_MAP_0F3A
};
/* The prefix that selects among vector instructions, numbered as VEX does. */
enum x86_64_selector {
	X86_BARE,
	X86_66,
	X86_F3,
	X86_F2
};

/* An instruction taken apart. Registers are numbered as the processor does, 0 to 15. */
struct x86_64_fields {
	uint8_t length;
	enum x86_64_encoding encoding;
	uint8_t map, opcode;

	enum x86_64_selector selector;
	bool operand16, address32, lock;
	bool flat_segment;   /* cs, ds, es or ss, which change nothing */
	bool thread_segment; /* fs or gs */
	uint8_t rex;         /* VEX, EVEX and XOP put their W, R, X and B here too */
	uint8_t vector_size, vex_reg;
	bool masked;

	uint8_t modrm;
	uint8_t group;   /* ModRM's middle field, where it extends the opcode */
	uint8_t reg, rm; /* without ModRM, `rm` is the register in the opcode's low bits */

	bool memory, indexed, has_base, pc_relative;
	bool compressed; /* EVEX counts a one-byte displacement in operands, not in bytes */
	uint8_t base;
	int64_t displacement, immediate;
};

enum {
	X86_REX_B = 1,
	X86_REX_X = 2,
	X86_REX_R = 4,
	X86_REX_W = 8
};

static inline unsigned x86_64_operand_size(const struct x86_64_fields *f)
{
	if (f->rex & X86_REX_W)
		return 8;
	return f->operand16 ? 2 : 4;
}

/* False if the bytes are cut short or no instruction. */
bool x86_64_parse(struct bytes code, struct x86_64_fields *out);
/* Fills in the memory operand and what the instruction changes. */
void x86_64_effects(const struct x86_64_fields *f, uint64_t vaddr, struct insn *out);
/* Fills in which general registers it uses. */
void x86_64_reads(const struct x86_64_fields *f, struct insn *out);
/* A register's DWARF number, given the processor's and the operand's size. */
unsigned x86_64_register(const struct x86_64_fields *f, unsigned number, unsigned size);
bool x86_64_decode(struct bytes code, uint64_t vaddr, struct insn *out);
