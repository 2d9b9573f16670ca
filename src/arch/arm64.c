/* arm64.c - registers and calling conventions of arm64, after the AAPCS64. */
#include "arch/arm64.h"

#include <elf.h>

static const char *const names[] = {
	"x0",  "x1",  "x2",  "x3",  "x4",  "x5",  "x6",  "x7",  "x8",  "x9",  "x10",
	"x11", "x12", "x13", "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21",
	"x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "x30", "sp",  "pc",
};

static const struct {
	const char *name;
	uint8_t reg, size;
} aliases[] = { { "fp", ARM64_FP, 8 }, { "lr", ARM64_LR, 8 }, { "wsp", ARM64_SP, 4 } };

static const char *reg_name(unsigned reg)
{
	return reg < COUNT(names) ? names[reg] : NULL;
}

static unsigned reg_parse(const char *name, unsigned *size, unsigned *shift)
{
	*shift = 0;
	for (unsigned reg = 0; reg < COUNT(names); reg++) {
		bool low_half =
			reg <= ARM64_LR && name[0] == 'w' && str_equal(name + 1, names[reg] + 1);

		if (low_half || str_equal(name, names[reg])) {
			*size = low_half ? 4 : 8;
			return reg;
		}
	}
	for (size_t i = 0; i < COUNT(aliases); i++) {
		if (str_equal(name, aliases[i].name)) {
			*size = aliases[i].size;
			return aliases[i].reg;
		}
	}
	return ARCH_NO_REG;
}

/* p0-15, v0-31 and z0-31. */
static bool reg_is_vector(unsigned reg)
{
	return reg >= 48 && reg <= 127;
}

static int reg_perf_index(unsigned reg)
{
	return reg < COUNT(names) ? (int)reg : -1;
}

static const uint8_t arg_regs[] = { 0, 1, 2, 3, 4, 5, 6, 7 };
static const uint8_t go_regs[] = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 };

const struct arch arch_arm64 = {
	.name = "aarch64",
	.elf_machine = EM_AARCH64,
	.sp = ARM64_SP,
	.fp = ARM64_FP,
	.pc = ARM64_PC,
	.link = ARM64_LR,
	.entry_cfa_offset = 0,
	.callee_saved = UINT64_C(0x7ff) << 19 | UINT64_C(1) << ARM64_SP, /* x19 to x29 */
	.arg_regs = arg_regs,
	.n_arg_regs = COUNT(arg_regs),
	.result_regs = { 0, 1 },
	.first_vector_reg = 64,
	.go_regs = go_regs,
	.n_go_regs = COUNT(go_regs),
	.goroutine_reg = 28,
	.reg_name = reg_name,
	.reg_parse = reg_parse,
	.reg_is_vector = reg_is_vector,
	.reg_perf_index = reg_perf_index,
	.decode = arm64_decode,
};
