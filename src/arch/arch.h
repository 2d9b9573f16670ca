/* arch.h - what vartap knows of a processor. The descriptor is chosen from a file's ELF header, so
 * either build reads either architecture's files. Registers go by their DWARF numbers. */
#pragma once

#include "base/util.h"

#define ARCH_NO_REG 0xff
#define ARCH_MAX_REGS 33 /* general registers and the program counter lie below this */

enum insn_kind {
	INSN_PLAIN,
	INSN_NOP, /* landing pads too: endbr64, bti */
	INSN_JUMP,
	INSN_BRANCH, /* a conditional jump */
	INSN_INDIRECT_JUMP,
	INSN_CALL,
	INSN_INDIRECT_CALL,
	INSN_RETURN,
	INSN_TRAP, /* nothing follows it: ud2, hlt, int3, brk */
};

/* An address of the form base + offset. */
struct insn_address {
	bool known;     /* false with no memory operand, an index register or a segment */
	uint8_t base;   /* ARCH_NO_REG: `offset` is a link-time address (pc-relative or absolute) */
	int64_t offset; /* from the value that `base` has before the instruction runs */
};

struct insn {
	uint8_t length;
	enum insn_kind kind;
	uint64_t target; /* of a direct jump, branch or call */

	/* Why no probe may go here, on any kernel: it would be refused or run wrongly. Or NULL. */
	const char *unprobeable;
	bool emulated; /* every kernel emulates it, which costs a quarter of a single step */

	/* Effects. They err towards "changes": what the decoder does not know changes everything.
	 */
	uint64_t regs_written; /* bit N is general register N */
	bool writes_memory;
	struct insn_address address; /* the memory operand, a push's too */
	uint8_t store_size;          /* bytes written at `address`, or 0 if not known */
	uint8_t stored_reg; /* the general register whose low bytes are stored, or ARCH_NO_REG */
	bool indexed;       /* the memory operand has an index register, as a jump table's has */

	/* It sets all of `copy_to` to `copy_from` + `copy_addend`: a move, lea, or a constant
	 * added. A push or pop has the stack pointer here. `copy_to` is ARCH_NO_REG otherwise. */
	uint8_t copy_to, copy_from;
	int64_t copy_addend;

	/* It copies only the low `narrow_size` bytes of a register, as `mov %edi,%eax` does ahead
	 * of the spill of a char. The size is 0 otherwise. */
	uint8_t narrow_to, narrow_from, narrow_size;
	/* What a store of a pair puts in the upper half of `store_size`, or ARCH_NO_REG. */
	uint8_t second_stored_reg;
	/* A probe between an exclusive load and its store makes that store fail for ever. */
	bool opens_exclusive, closes_exclusive;

	/* It sets `constant_to`, unless that is ARCH_NO_REG, to what may be a link-time address. */
	uint8_t constant_to;
	uint64_t constant;
	uint8_t jump_reg; /* that holds an indirect jump's or call's target, or ARCH_NO_REG */
	/* Registers whose value it surely uses. Unlike the effects, this errs towards "none". */
	uint64_t regs_read;
	bool reads_no_others; /* no other general register, but perhaps the stack pointer */
};

struct arch {
	const char *name; /* as uname -m has it */
	uint16_t elf_machine;

	uint8_t sp, fp, pc;
	uint8_t link; /* holds the return address on entry; ARCH_NO_REG where a call pushes it */
	uint8_t entry_cfa_offset; /* CFA minus sp at a function's first instruction */
	uint64_t callee_saved;    /* bit N is register N */

	/* The C calling convention. Further integer arguments lie in words from the CFA upward. */
	const uint8_t *arg_regs;
	size_t n_arg_regs;
	uint8_t result_regs[2];
	uint8_t first_vector_reg; /* floating-point arguments and results go from here on */

	/* Go's register convention, for arguments and results alike. */
	const uint8_t *go_regs;
	size_t n_go_regs;
	uint8_t goroutine_reg;

	/* The name in a fetch argument, without the %; NULL if the kernel cannot fetch it. */
	const char *(*reg_name)(unsigned reg);
	/* Takes the kernel's names and the assembler's ("di", "rdi", "edi", "sil", "w3"), and gives
	 * the size and bit position of the part that is named. ARCH_NO_REG if unknown. */
	unsigned (*reg_parse)(const char *name, unsigned *size, unsigned *shift);
	/* Floating-point registers count as vector registers. */
	bool (*reg_is_vector)(unsigned reg);
	/* The register's bit in perf's sample_regs_user, or -1. */
	int (*reg_perf_index)(unsigned reg);

	/* False if the bytes are cut short or no instruction. */
	bool (*decode)(struct bytes code, uint64_t vaddr, struct insn *out);
};

extern const struct arch arch_x86_64, arch_arm64;

/* NULL if unsupported. */
const struct arch *arch_by_machine(unsigned elf_machine);
const struct arch *arch_host(void);
