/* arm64_decode.c - where an A64 instruction leads, what it changes, and whether the kernel can
 * probe it. One function decodes each encoding class of the Arm manual. */
#include "arch/arm64.h"
#include "arch/insn.h"

#define LENGTH 4

struct encoded {
	uint32_t word;
	uint64_t vaddr;
};

static unsigned field(struct encoded e, unsigned high, unsigned low)
{
	return (unsigned)bits_low(e.word >> low, high - low + 1);
}

static int64_t signed_field(struct encoded e, unsigned high, unsigned low)
{
	return bits_signed(e.word >> low, high - low + 1);
}

static bool bit(struct encoded e, unsigned n)
{
	return e.word >> n & 1;
}

/* Number 31 is the stack pointer to some instructions, and reads as zero to the others. */
static unsigned reg_or_sp(struct encoded e, unsigned low)
{
	return field(e, low + 4, low);
}

static unsigned reg_or_zero(struct encoded e, unsigned low)
{
	return reg_or_sp(e, low) == ARM64_SP ? ARCH_NO_REG : reg_or_sp(e, low);
}

enum {
	RD = 0,
	RT = 0,
	RN = 5,
	RT2 = 10,
	RM = 16,
	RS = 16
}; /* where register fields start */

static void no_effect(struct encoded e, struct insn *out)
{
	(void)e;
	(void)out;
}

static void unknown(struct encoded e, struct insn *out)
{
	(void)e;
	insn_changes_everything(out, ARM64_PC);
}

static void writes_rd(struct encoded e, struct insn *out)
{
	insn_writes(out, reg_or_zero(e, RD));
}

static void writes_rd_or_sp(struct encoded e, struct insn *out)
{
	insn_writes(out, reg_or_sp(e, RD));
}

/* Branches and system instructions */

static void lead_to(struct encoded e, enum insn_kind kind, int64_t words, struct insn *out)
{
	out->kind = kind;
	out->target = e.vaddr + (uint64_t)(words * LENGTH);
	out->emulated = true;
}

static void jump_or_call(struct encoded e, struct insn *out)
{
	lead_to(e, bit(e, 31) ? INSN_CALL : INSN_JUMP, signed_field(e, 25, 0), out);
	if (out->kind == INSN_CALL)
		unknown(e, out);
}

static void branch(struct encoded e, struct insn *out)
{
	lead_to(e, INSN_BRANCH, signed_field(e, 23, 5), out);
}

static void branch_on_bit(struct encoded e, struct insn *out)
{
	lead_to(e, INSN_BRANCH, signed_field(e, 18, 5), out);
}

static void branch_to_register(struct encoded e, struct insn *out)
{
	static const enum insn_kind kinds[] = { INSN_INDIRECT_JUMP, INSN_INDIRECT_CALL, INSN_RETURN,
						INSN_RETURN };

	out->kind = kinds[field(e, 22, 21)];
	out->emulated = true;
	if (out->kind != INSN_RETURN)
		out->jump_reg = reg_or_zero(e, RN);
	if (out->kind == INSN_INDIRECT_CALL)
		unknown(e, out);
}

static void trap(struct encoded e, struct insn *out)
{
	out->kind = INSN_TRAP;
	unknown(e, out);
}

static void hint(struct encoded e, struct insn *out)
{
	unsigned number = field(e, 11, 5);
	bool on_x17 = (number & ~6u) == 8;   /* pacia1716 and its kin */
	bool on_link = (number & ~7u) == 24; /* paciasp and its kin */
	bool strips_link = number == 7;      /* xpaclri */
	bool signs = (on_x17 || on_link) && !(number & 4);

	if (on_x17)
		insn_writes(out, 17);
	if (on_link || strips_link)
		insn_writes(out, ARM64_LR);
	if (number == 40) /* chkfeat */
		insn_writes(out, 16);
	if (number == 0 || (number & ~6u) == 32) /* nop, bti */
		out->kind = INSN_NOP;
	else if (!signs && !strips_link)
		out->unprobeable = "the kernel refuses hints that wait or authenticate";
}

/* Loads and stores */

enum indexing {
	OFFSET,
	PRE_INDEX,
	POST_INDEX
};

static void address_by_offset(struct encoded e, int64_t offset, enum indexing how, struct insn *out)
{
	unsigned base = reg_or_sp(e, RN);

	out->address = (struct insn_address){ true, base, how == POST_INDEX ? 0 : offset };
	if (how != OFFSET)
		insn_copies(out, base, base, offset);
}

static enum indexing indexing_of(unsigned mode)
{
	if (mode == 1)
		return POST_INDEX;
	return mode == 3 ? PRE_INDEX : OFFSET;
}

static bool is_vector_transfer(struct encoded e)
{
	return bit(e, 26);
}

static unsigned transferred_reg(struct encoded e, unsigned low)
{
	return is_vector_transfer(e) ? ARCH_NO_REG : reg_or_zero(e, low);
}

static void load(unsigned reg, struct insn *out)
{
	insn_writes(out, reg);
	if (reg == out->copy_to) /* written back as well, with no defined result */
		out->copy_to = ARCH_NO_REG;
}

static unsigned single_size(struct encoded e)
{
	return is_vector_transfer(e) && bit(e, 23) ? 16 : 1u << field(e, 31, 30);
}

static void transfer_single(struct encoded e, struct insn *out)
{
	bool stores = is_vector_transfer(e) ? !bit(e, 22) : field(e, 23, 22) == 0;
	bool prefetches = field(e, 31, 30) == 3 && field(e, 23, 22) == 2;

	if (stores)
		insn_stores(out, single_size(e), transferred_reg(e, RT));
	else if (!prefetches)
		load(transferred_reg(e, RT), out);
}

static void single_scaled(struct encoded e, struct insn *out)
{
	address_by_offset(e, (int64_t)field(e, 21, 10) * single_size(e), OFFSET, out);
	transfer_single(e, out);
}

static void single_unscaled(struct encoded e, struct insn *out)
{
	address_by_offset(e, signed_field(e, 20, 12), indexing_of(field(e, 11, 10)), out);
	transfer_single(e, out);
}

static void single_indexed(struct encoded e, struct insn *out)
{
	out->address.base = reg_or_sp(e, RN);
	out->indexed = true;
	transfer_single(e, out);
}

static void pair(struct encoded e, struct insn *out)
{
	unsigned width = field(e, 31, 30);
	unsigned size = 4u << (is_vector_transfer(e) ? width : width / 2);

	address_by_offset(e, signed_field(e, 21, 15) * size, indexing_of(field(e, 24, 23)), out);
	if (bit(e, 22)) {
		load(transferred_reg(e, RT), out);
		load(transferred_reg(e, RT2), out);
	} else {
		insn_stores(out, 2 * size, transferred_reg(e, RT));
		out->second_stored_reg = transferred_reg(e, RT2);
	}
}

static void literal(struct encoded e, struct insn *out)
{
	uint64_t address = e.vaddr + (uint64_t)(signed_field(e, 23, 5) * LENGTH);

	out->address = (struct insn_address){ true, ARCH_NO_REG, (int64_t)address };
	if (field(e, 31, 30) != 3)
		load(transferred_reg(e, RT), out);
}

static void vector_structures(struct encoded e, struct insn *out)
{
	address_by_offset(e, 0, OFFSET, out);
	out->writes_memory = !bit(e, 22);
	if (bit(e, 23))
		insn_writes(out, reg_or_sp(e, RN));
}

static void load_acquire(struct encoded e, struct insn *out)
{
	address_by_offset(e, 0, OFFSET, out);
	writes_rd(e, out);
}

static void store_release(struct encoded e, struct insn *out)
{
	address_by_offset(e, 0, OFFSET, out);
	insn_stores(out, 1u << field(e, 31, 30), reg_or_zero(e, RT));
}

static void exclusive(struct encoded e, struct insn *out)
{
	address_by_offset(e, 0, OFFSET, out);
	if (bit(e, 22)) {
		out->opens_exclusive = true;
		writes_rd(e, out);
		if (bit(e, 21))
			insn_writes(out, reg_or_zero(e, RT2));
	} else {
		out->closes_exclusive = true;
		out->writes_memory = true;
		insn_writes(out, reg_or_zero(e, RS));
	}
}

/* Arithmetic */

static void pc_relative_address(struct encoded e, struct insn *out)
{
	uint64_t offset = (uint64_t)signed_field(e, 23, 5) << 2 | field(e, 30, 29);

	writes_rd(e, out);
	out->emulated = true;
	out->constant_to = reg_or_zero(e, RD);
	out->constant = bit(e, 31) ? (e.vaddr >> 12 << 12) + (offset << 12) : e.vaddr + offset;
}

static void add_immediate(struct encoded e, struct insn *out)
{
	unsigned to = bit(e, 29) ? reg_or_zero(e, RD) : reg_or_sp(e, RD);
	int64_t amount = (int64_t)field(e, 21, 10) << (bit(e, 22) ? 12 : 0);

	insn_writes(out, to);
	if (bit(e, 31))
		insn_copies(out, to, reg_or_sp(e, RN), bit(e, 30) ? -amount : amount);
}

static void move_register(struct encoded e, struct insn *out)
{
	insn_moves(out, reg_or_zero(e, RD), reg_or_zero(e, RM), bit(e, 31) ? 8 : 4);
}

/* scvtf, ucvtf and one direction of fmov write a vector register. */
static void convert_float(struct encoded e, struct insn *out)
{
	unsigned operation = field(e, 18, 16);

	if (operation != 2 && operation != 3 && operation != 7)
		writes_rd(e, out);
}

#define SYSTEM "the kernel refuses system instructions"
#define TRAP "it is a trap instruction"
#define ORDERED "the kernel refuses exclusive and ordered memory accesses"

/* The first match decides. */
static const struct {
	uint32_t mask, value;
	void (*decode)(struct encoded e, struct insn *out);
	const char *unprobeable;
} classes[] = {
	{ 0x7c000000, 0x14000000, jump_or_call },
	{ 0xff000010, 0x54000000, branch }, /* b.cond */
	{ 0xff000010, 0x54000010, branch, "the kernel would misplace the target of bc.cond" },
	{ 0x7e000000, 0x34000000, branch }, /* cbz, cbnz */
	{ 0x7e000000, 0x36000000, branch_on_bit },
	{ 0xff9ffc1f, 0xd61f0000, branch_to_register },
	{ 0xfe9ff800, 0xd61f0800, branch_to_register, "the kernel refuses authenticated branches" },
	{ 0xffff0000, 0x00000000, trap, TRAP }, /* udf */
	{ 0xffe0001f, 0xd4200000, trap, TRAP }, /* brk */
	{ 0xffe0001f, 0xd4400000, trap, TRAP }, /* hlt */
	{ 0xff000000, 0xd4000000, unknown, "the kernel refuses system calls" },
	{ 0xfffff01f, 0xd503201f, hint },
	{ 0xfffff01f, 0xd503301f, no_effect },         /* barriers */
	{ 0xffffffe0, 0xd53b4220, writes_rd, SYSTEM }, /* mrs of the interrupt masks */
	{ 0xfff00000, 0xd5300000, writes_rd },         /* mrs */
	{ 0xfff00000, 0xd5100000, no_effect, SYSTEM }, /* msr */
	{ 0xfff80000, 0xd5080000, unknown },           /* dc, ic */
	{ 0x1c000000, 0x14000000, unknown, SYSTEM },

	{ 0x3fe00000, 0x08c00000, load_acquire, ORDERED },
	{ 0x3fe00000, 0x08800000, store_release, ORDERED },
	{ 0x3fa00000, 0x08000000, exclusive, ORDERED },
	{ 0xbfa00000, 0x88200000, exclusive, ORDERED }, /* of a pair */
	{ 0x3f000000, 0x08000000, unknown, ORDERED },   /* cas */
	{ 0x3b000000, 0x18000000, literal,
	  "the kernel refuses literal loads, or runs them wrongly" },
	{ 0x3b200c00, 0x19000400, unknown, "the kernel refuses memory copy and set instructions" },
	{ 0xfa000000, 0xe8000000, unknown }, /* pairs of later extensions */
	{ 0xfe400000, 0x68000000, unknown }, /* stgp */
	{ 0x3a000000, 0x28000000, pair },
	{ 0x3b000000, 0x39000000, single_scaled },
	{ 0x3b200000, 0x38000000, single_unscaled },
	{ 0x3b200c00, 0x38200800, single_indexed },
	{ 0xbe000000, 0x0c000000, vector_structures },

	{ 0x1f000000, 0x10000000, pc_relative_address },
	{ 0x1f800000, 0x11000000, add_immediate },
	{ 0xbfc00000, 0x91800000, writes_rd_or_sp }, /* addg, subg */
	{ 0x7f800000, 0x72000000, writes_rd },       /* ands */
	{ 0x1f800000, 0x12000000, writes_rd_or_sp }, /* and, orr, eor */
	{ 0xffe00000, 0xf3800000, unknown },         /* authentication against a label */
	{ 0x1c000000, 0x10000000, writes_rd },

	{ 0x7fe0ffe0, 0x2a0003e0, move_register },
	{ 0x3f200000, 0x0b200000, writes_rd_or_sp }, /* add and sub of an extended register */
	{ 0xffe0fc00, 0x9ac01000, writes_rd_or_sp }, /* irg */
	{ 0xffff8000, 0xdac18000, unknown },         /* authentication with implied registers */
	{ 0x1fe00000, 0x1a400000, no_effect },       /* ccmp, ccmn */
	{ 0x0e000000, 0x0a000000, writes_rd },

	{ 0x5f20fc00, 0x1e200000, convert_float }, /* to and from integers */
	{ 0x5f200000, 0x1e000000, convert_float }, /* to and from fixed point */
	{ 0xbfe0ec00, 0x0e002c00, writes_rd },     /* smov, umov */
	{ 0x0e000000, 0x0e000000, no_effect },     /* all other floating point and SIMD */

	{ 0, 0, unknown },
};

/* The common instructions' sources, as a set of fields. The first match decides. */
static const struct {
	uint32_t mask, value, fields;
} sources[] = {
	{ 0xfc000000, 0x14000000 },                    /* b */
	{ 0xff000000, 0x54000000 },                    /* b.cond */
	{ 0x7c000000, 0x34000000, 1 << RT },           /* cbz, tbz */
	{ 0xff9ffc1f, 0xd61f0000, 1 << RN },           /* br, blr, ret */
	{ 0xfffff01f, 0xd503201f },                    /* hints */
	{ 0x1f000000, 0x10000000 },                    /* adr, adrp */
	{ 0x3f800000, 0x12800000 },                    /* movn, movz */
	{ 0x1f800000, 0x11000000, 1 << RN },           /* add, sub and cmp of an immediate */
	{ 0x1f800000, 0x12000000, 1 << RN },           /* logic with an immediate */
	{ 0x3f800000, 0x13000000, 1 << RN },           /* shifts and extensions */
	{ 0x1e000000, 0x0a000000, 1 << RN | 1 << RM }, /* logic, add and sub of registers */
	{ 0x1fe00000, 0x1a800000, 1 << RN | 1 << RM }, /* csel */
	{ 0x3a000000, 0x28000000, 1 << RN },           /* pairs */
	{ 0x3b000000, 0x39000000, 1 << RN },           /* loads and stores */
	{ 0x3b200000, 0x38000000, 1 << RN },
	{ 0x3b200c00, 0x38200800, 1 << RN | 1 << RM },
};

static void find_reads(struct encoded e, struct insn *out)
{
	for (size_t i = 0; i < COUNT(sources) && !out->reads_no_others; i++) {
		if ((e.word & sources[i].mask) != sources[i].value)
			continue;
		for (uint32_t left = sources[i].fields; left; left &= left - 1)
			insn_reads(out, reg_or_zero(e, (unsigned)__builtin_ctz(left)));
		out->reads_no_others = true;
	}
	insn_reads(out, out->stored_reg);
	insn_reads(out, out->second_stored_reg);
}

bool arm64_decode(struct bytes code, uint64_t vaddr, struct insn *out)
{
	struct encoded e = { .vaddr = vaddr };
	size_t i = 0;

	if (code.n < LENGTH || vaddr % LENGTH)
		return false;
	e.word = (uint32_t)load_le(code.at, LENGTH);
	while ((e.word & classes[i].mask) != classes[i].value)
		i++;
	*out = insn_without_effects(LENGTH);
	out->unprobeable = classes[i].unprobeable;
	classes[i].decode(e, out);
	find_reads(e, out);
	out->emulated &= !out->unprobeable;
	return true;
}
