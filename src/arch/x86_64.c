/* x86_64.c - registers and calling conventions of x86-64, after the System V psABI. */
#include "arch/x86_64.h"

#include <elf.h>

enum {
	PART_64,
	PART_32,
	PART_16,
	PART_LOW,
	PART_HIGH,
	N_PARTS
};

static const struct {
	uint8_t size, shift;
} parts[N_PARTS] = { { 8, 0 }, { 4, 0 }, { 2, 0 }, { 1, 0 }, { 1, 8 } };

/* The kernel's "di" is the whole register, and wins over the assembler's 16-bit meaning. */
static const struct {
	const char *kernel_name;
	int perf_index;
	const char *part_names[N_PARTS];
} regs[] = {
	[RAX] = { "ax", 0, { "rax", "eax", NULL, "al", "ah" } },
	[RDX] = { "dx", 3, { "rdx", "edx", NULL, "dl", "dh" } },
	[RCX] = { "cx", 2, { "rcx", "ecx", NULL, "cl", "ch" } },
	[RBX] = { "bx", 1, { "rbx", "ebx", NULL, "bl", "bh" } },
	[RSI] = { "si", 4, { "rsi", "esi", NULL, "sil" } },
	[RDI] = { "di", 5, { "rdi", "edi", NULL, "dil" } },
	[RBP] = { "bp", 6, { "rbp", "ebp", NULL, "bpl" } },
	[RSP] = { "sp", 7, { "rsp", "esp", NULL, "spl" } },
	[R8] = { "r8", 16, { "r8", "r8d", "r8w", "r8b" } },
	[R9] = { "r9", 17, { "r9", "r9d", "r9w", "r9b" } },
	[R10] = { "r10", 18, { "r10", "r10d", "r10w", "r10b" } },
	[R11] = { "r11", 19, { "r11", "r11d", "r11w", "r11b" } },
	[R12] = { "r12", 20, { "r12", "r12d", "r12w", "r12b" } },
	[R13] = { "r13", 21, { "r13", "r13d", "r13w", "r13b" } },
	[R14] = { "r14", 22, { "r14", "r14d", "r14w", "r14b" } },
	[R15] = { "r15", 23, { "r15", "r15d", "r15w", "r15b" } },
	[RIP] = { "ip", 8, { "rip" } },
};

static const char *reg_name(unsigned reg)
{
	return reg < COUNT(regs) ? regs[reg].kernel_name : NULL;
}

static unsigned reg_parse(const char *name, unsigned *size, unsigned *shift)
{
	for (unsigned reg = 0; reg < COUNT(regs); reg++) {
		for (unsigned part = 0; part < N_PARTS; part++) {
			const char *known = regs[reg].part_names[part];

			if ((known && str_equal(name, known)) ||
			    str_equal(name, regs[reg].kernel_name)) {
				*size = parts[part].size;
				*shift = parts[part].shift;
				return reg;
			}
		}
	}
	return ARCH_NO_REG;
}

/* xmm0-15, st0-7 and mm0-7; xmm16-31; k0-7. */
static bool reg_is_vector(unsigned reg)
{
	return (reg >= 17 && reg <= 48) || (reg >= 67 && reg <= 82) || (reg >= 118 && reg <= 125);
}

static int reg_perf_index(unsigned reg)
{
	return reg < COUNT(regs) ? regs[reg].perf_index : -1;
}

static const uint8_t arg_regs[] = { RDI, RSI, RDX, RCX, R8, R9 };
static const uint8_t go_regs[] = { RAX, RBX, RCX, RDI, RSI, R8, R9, R10, R11 };

const struct arch arch_x86_64 = {
	.name = "x86_64",
	.elf_machine = EM_X86_64,
	.sp = RSP,
	.fp = RBP,
	.pc = RIP,
	.link = ARCH_NO_REG,
	.entry_cfa_offset = 8,
	.callee_saved = 1 << RBX | 1 << RBP | 1 << RSP | 1 << R12 | 1 << R13 | 1 << R14 | 1 << R15,
	.arg_regs = arg_regs,
	.n_arg_regs = COUNT(arg_regs),
	.result_regs = { RAX, RDX },
	.first_vector_reg = 17,
	.go_regs = go_regs,
	.n_go_regs = COUNT(go_regs),
	.goroutine_reg = R14,
	.reg_name = reg_name,
	.reg_parse = reg_parse,
	.reg_is_vector = reg_is_vector,
	.reg_perf_index = reg_perf_index,
	.decode = x86_64_decode,
};
