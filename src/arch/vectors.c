#include "arch/vectors.h"

#define ALL UINT32_MAX
#define X87_AND_MMX UINT32_C(0xffff0000)
#define X87_TOP UINT32_C(0x10000)

/* An x86-64 instruction from the opcode maps behind 0F, however it was encoded. */
struct escaped {
	unsigned map; /* 1 is 0F, 2 is 0F 38, 3 is 0F 3A */
	uint8_t prefix, opcode, modrm;
	unsigned reg_high, rm_high; /* 0 or 8 */
	int vvvv;                   /* VEX's further operand, or -1 */
};

static bool is_among(uint8_t opcode, const char *opcodes)
{
	return opcode && strchr(opcodes, opcode);
}

static uint32_t written_in_first_map(const struct escaped *i, uint32_t reg, uint32_t rm)
{
	uint8_t op = i->opcode;

	if (op == 0x77) /* emms; vzeroupper and vzeroall are told apart by the caller */
		return X87_AND_MMX;
	if (op == 0xae || op == 0xc7) /* fxrstor, xrstor and xrstors */
		return i->modrm < 0xc0 && i->modrm & 8 && (op == 0xae || i->modrm & 16) ? ALL : 0;
	if (is_among(op, "\x2e\x2f\x50\xc5\xd7\xf7") || (op == 0x7e && i->prefix != 0xf3) ||
	    ((op == 0x2c || op == 0x2d) && i->prefix >= 0xf2))
		return 0;
	if (is_among(op, "\x11\x13\x17\x29\x2b\x7f\xd6\xe7"))
		return op == 0xd6 && i->prefix != 0x66 ? ALL : rm;
	if (op >= 0x71 && op <= 0x73)
		return i->vvvv < 0 ? rm : UINT32_C(1) << i->vvvv;
	if (op == 0x78 || op == 0x0f || op == 0x0e)
		return ALL;
	if ((op >= 0x10 && op <= 0x17) || (op >= 0x28 && op <= 0x2f) ||
	    (op >= 0x50 && op <= 0x7f) || op == 0xc2 || op == 0xc4 || op == 0xc6 || op >= 0xd0)
		return reg;
	return 0;
}

static uint32_t written_by_escaped(const struct escaped *i)
{
	uint32_t reg = UINT32_C(1) << (i->reg_high + (i->modrm >> 3 & 7));
	uint32_t rm = i->modrm >= 0xc0 ? UINT32_C(1) << (i->rm_high + (i->modrm & 7)) : 0;
	uint32_t written = ALL;

	if (i->map == 1)
		written = written_in_first_map(i, reg, rm);
	else if (i->map == 2) /* from F0 on they are integer operations; gathers clear their mask */
		written = i->opcode >= 0xf0 ? 0 : (i->opcode & 0xfc) == 0x90 ? ALL : reg;
	else if (i->map == 3)
		written = is_among(i->opcode, "\x14\x15\x16\x17\xf0") ? 0
			  : is_among(i->opcode, "\x19\x1d\x39")       ? rm
			  : (i->opcode & 0xfc) == 0x60                ? 1
								      : reg;

	/* With no prefix most of them work on MMX registers, which are the x87's too. */
	bool may_be_mmx =
		i->vvvv < 0 && (i->map == 1 && i->opcode >= 0x2a && i->opcode <= 0x2d
					? i->prefix < 0xf2
					: !i->prefix && (i->map > 1 || i->opcode >= 0x60));
	return written | (may_be_mmx && (written || i->opcode < 0x80) ? X87_AND_MMX : 0);
}

/* Only the moves and the arithmetic with which compilers handle a float. */
static uint32_t read_by_escaped(const struct escaped *i)
{
	uint32_t reg = UINT32_C(1) << (i->reg_high + (i->modrm >> 3 & 7));
	uint32_t rm = i->modrm >= 0xc0 ? UINT32_C(1) << (i->rm_high + (i->modrm & 7)) : 0;
	uint32_t left = i->vvvv < 0 ? reg : UINT32_C(1) << i->vvvv;
	uint8_t op = i->opcode;

	if (i->map == 2 && i->vvvv >= 0 && op >= 0x96 && op <= 0xbf && (op & 15) >= 6) /* FMA */
		return reg | left | rm;
	if (i->map != 1)
		return 0;
	if (is_among(op, "\x11\x13\x17\x29") || (i->prefix == 0x66 && is_among(op, "\x7e\x7f\xd6")))
		return reg;
	if (is_among(op, "\x10\x12\x16\x28\x50\x51\x5a") ||
	    (i->prefix && is_among(op, "\x2c\x2d\x6f\x7e")))
		return rm;
	if (op == 0x2e || op == 0x2f)
		return reg | rm;
	if (op == 0x55 || op == 0x57) /* with one register twice, these only clear it */
		return left == rm ? 0 : left | rm;
	return is_among(op, "\x54\x56\x58\x59\x5c\x5d\x5e\x5f") ? left | rm : 0;
}

struct use {
	uint32_t written, read;
};

static struct use use_by_escaped(const struct escaped *i)
{
	return (struct use){ .written = written_by_escaped(i), .read = read_by_escaped(i) };
}

static struct use use_by_vex(const uint8_t *at)
{
	static const uint8_t prefixes[] = { 0, 0x66, 0xf3, 0xf2 };
	bool is_long = at[0] == 0xc4;
	uint8_t last = at[1 + is_long];
	struct escaped insn = { .map = is_long ? at[1] & 31 : 1,
				.prefix = prefixes[last & 3],
				.opcode = at[2 + is_long],
				.modrm = at[3 + is_long],
				.reg_high = at[1] & 0x80 ? 0 : 8,
				.rm_high = is_long && !(at[1] & 0x20) ? 8 : 0,
				.vvvv = ~last >> 3 & 15 };

	if (insn.map == 1 && insn.opcode == 0x77)
		return (struct use){ .written = last & 4 ? ALL : 0 };
	return use_by_escaped(&insn);
}

/* Arithmetic, which has the even opcodes, and stores take the top of the x87's stack. */
static struct use use_by_x87(uint8_t opcode, uint8_t modrm)
{
	unsigned operation = modrm >> 3 & 7;
	bool is_store = modrm < 0xc0 &&
			(operation == 2 || operation == 3 || (opcode == 0xdb && operation == 7));

	return (struct use){ .written = X87_AND_MMX,
			     .read = opcode % 2 == 0 || is_store ? X87_TOP : 0 };
}

static struct use use_on_x86_64(struct bytes code)
{
	uint8_t padded[24] = { 0 }, rex = 0;
	struct escaped insn = { .vvvv = -1 };
	const uint8_t *at = memcpy(padded, code.at, MIN(code.n, 15));

	for (; is_among(*at, "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"); at++)
		if (*at >= 0xf2 || (*at == 0x66 && !insn.prefix))
			insn.prefix = *at;
	if (*at >> 4 == 4)
		rex = *at++;
	if (*at == 0xc4 || *at == 0xc5)
		return use_by_vex(at);
	if (*at == 0x62 || *at == 0xd5 || (*at == 0x8f && at[1] & 0x38)) /* EVEX, REX2 and XOP */
		return (struct use){ .written = ALL };
	if (*at >= 0xd8 && *at <= 0xdf)
		return use_by_x87(at[0], at[1]);
	if (*at != 0x0f)
		return (struct use){ .written = *at == 0x9b ? X87_AND_MMX : 0 };
	at++;
	insn.map = *at == 0x38 ? 2 : *at == 0x3a ? 3 : 1;
	at += insn.map > 1;
	insn.opcode = at[0];
	insn.modrm = at[1];
	insn.reg_high = rex & 4 ? 8 : 0;
	insn.rm_high = rex & 1 ? 8 : 0;
	return use_by_escaped(&insn);
}

/* A conversion or move from a floating-point register to a general one. */
static bool arm64_goes_to_general(uint32_t word)
{
	unsigned opcode = word >> 16 & 7;

	return (word & 0x5f20fc00) == 0x1e200000 && opcode != 2 && opcode != 3 && opcode != 7;
}

static uint32_t written_on_arm64(uint32_t word)
{
	uint32_t first = UINT32_C(1) << (word & 31), second = UINT32_C(1) << (word >> 10 & 31);
	bool is_load = word >> 22 & 1;
	bool is_comparison = (word & 0x5f203c00) == 0x1e202000 || (word & 0x5f200c00) == 0x1e200400;

	if ((word >> 25 & 15) <= 3) /* SVE and SME */
		return ALL;
	if ((word >> 25 & 7) == 7) /* data processing */
		return is_comparison || arm64_goes_to_general(word) ? 0 : first;
	if ((word >> 25 & 7) != 6)
		return 0;
	switch (word >> 28 & 3) {
	case 0: /* up to four registers at once */
		return is_load ? ALL : 0;
	case 1: /* a literal */
		return first;
	case 2:
		return is_load ? first | second : 0;
	default:
		return is_load ? first : 0;
	}
}

static uint32_t read_on_arm64(uint32_t word)
{
	uint32_t t = UINT32_C(1) << (word & 31), n = UINT32_C(1) << (word >> 5 & 31);
	uint32_t a = UINT32_C(1) << (word >> 10 & 31), m = UINT32_C(1) << (word >> 16 & 31);

	if ((word & 0x2e400000) == 0x2c000000) /* a store of one register, or of a pair */
		return word >> 28 & 1 ? t : t | a;
	if ((word & 0xbfe0fc00) == 0x0ea01c00) /* orr, and so mov */
		return n | m;
	if ((word & 0x5f000000) == 0x1f000000) /* fmadd and its kin */
		return n | m | a;
	if ((word & 0x5f200000) != 0x1e200000)
		return 0;
	if (word & 0xc00) /* two sources */
		return n | m;
	if ((word & 0x3c00) == 0x2000) /* fcmp, perhaps with zero */
		return word & 8 ? n : n | m;
	return (word & 0x7c00) == 0x4000 || arm64_goes_to_general(word) ? n : 0;
}

uint32_t vectors_read(const struct arch *arch, struct bytes code)
{
	if (arch == &arch_x86_64)
		return code.n ? use_on_x86_64(code).read : 0;
	return code.n >= 4 ? read_on_arm64((uint32_t)load_le(code.at, 4)) : 0;
}

uint32_t vectors_written(const struct arch *arch, struct bytes code)
{
	if (arch == &arch_x86_64)
		return code.n ? use_on_x86_64(code).written : ALL;
	return code.n >= 4 ? written_on_arm64((uint32_t)load_le(code.at, 4)) : ALL;
}
