/* x86_64_decode.c - the x86-64 instruction decoder: length, operands, effects and probeability. */
#include "arch/insn.h"
#include "arch/x86_64.h"
#include "base/cursor.h"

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

/* Split an instruction into prefixes, opcode, operands and immediate. */

#define MAX_LENGTH 15

/* What follows each opcode, sixteen to a row:
 *   .  nothing              x  no instruction        m  ModRM
 *   b  1 byte               w  2 bytes               e  3 bytes       d  4 bytes
 *   z  2 or 4 bytes         v  2, 4 or 8 bytes       o  an address
 *   B, Z, D  ModRM, then as b, z, d
 *   t, T     ModRM, then as b, z if the instruction is test
 *   r        ModRM that names a register whatever its mode
 *   q        ModRM, then 2 bytes if there is a prefix (extrq, insertq)
 * Processors disagree on a near branch with a 66 prefix; this follows Intel's, which ignore it. */
static const char plain_formats[16][17] = {
	"mmmmbzxxmmmmbzxx", /* 00 */
	"mmmmbzxxmmmmbzxx", /* 10 */
	"mmmmbzxxmmmmbzxx", /* 20 */
	"mmmmbzxxmmmmbzxx", /* 30 */
	"xxxxxxxxxxxxxxxx", /* 40 */
	"................", /* 50 */
	"xxxmxxxxzZbB....", /* 60 */
	"bbbbbbbbbbbbbbbb", /* 70 */
	"BZxBmmmmmmmmmmmm", /* 80 */
	"..........x.....", /* 90 */
	"oooo....bz......", /* a0 */
	"bbbbbbbbvvvvvvvv", /* b0 */
	"BBw.xxBZe.w..bx.", /* c0 */
	"mmmmxxx.mmmmmmmm", /* d0 */
	"bbbbbbbbddxb....", /* e0 */
	"x.xx..tT......mm", /* f0 */
};

static const char escaped_formats[16][17] = {
	"mmmmx.....x.xm.B", /* 0f 00 */
	"mmmmmmmmmmmmmmmm", /* 0f 10 */
	"rrrrxxxxmmmmmmmm", /* 0f 20 */
	"......x.xxxxxxxx", /* 0f 30 */
	"mmmmmmmmmmmmmmmm", /* 0f 40 */
	"mmmmmmmmmmmmmmmm", /* 0f 50 */
	"mmmmmmmmmmmmmmmm", /* 0f 60 */
	"BBBBmmm.qmxxmmmm", /* 0f 70 */
	"dddddddddddddddd", /* 0f 80 */
	"mmmmmmmmmmmmmmmm", /* 0f 90 */
	"...mBmrr...mBmmm", /* 0f a0 */
	"mmmmmmmmmmBmmmmm", /* 0f b0 */
	"mmBmBBBm........", /* 0f c0 */
	"mmmmmmmmmmmmmmmm", /* 0f d0 */
	"mmmmmmmmmmmmmmmm", /* 0f e0 */
	"mmmmmmmmmmmmmmmm", /* 0f f0 */
};

static bool note_legacy_prefix(struct x86_64_fields *f, uint8_t byte)
{
	switch (byte) {
	case 0x26:
	case 0x2e:
	case 0x36:
	case 0x3e:
		f->flat_segment = true;
		return true;
	case 0x64:
	case 0x65:
		f->thread_segment = true;
		return true;
	case 0x66:
		f->operand16 = true;
		if (f->selector == X86_BARE)
			f->selector = X86_66;
		return true;
	case 0x67:
		f->address32 = true;
		return true;
	case 0xf0:
		f->lock = true;
		return true;
	case 0xf2:
	case 0xf3:
		f->selector = byte == 0xf2 ? X86_F2 : X86_F3;
		return true;
	default:
		return false;
	}
}

/* Returns the first byte that is no prefix. REX counts only when it comes last. */
static uint8_t read_prefixes(struct cursor *c, struct x86_64_fields *f)
{
	for (;;) {
		uint8_t byte = cursor_u8(c);

		if ((byte & 0xf0) == 0x40)
			f->rex = byte;
		else if (note_legacy_prefix(f, byte))
			f->rex = 0;
		else
			return byte;
	}
}

static char vector_format(const struct x86_64_fields *f)
{
	char legacy = escaped_formats[f->opcode >> 4][f->opcode & 15];

	if (f->encoding == X86_XOP)
		return f->map >= 8 && f->map <= 10 ? "BmD"[f->map - 8] : 'x';
	switch (f->map) {
	case X86_MAP_0F:
		if (f->opcode == 0x77)
			return '.';
		return legacy == 'B' ? 'B' : 'm';
	case X86_MAP_0F38:
		return 'm';
	case X86_MAP_0F3A:
		return 'B';
	case 5: /* half precision */
	case 6:
		return f->encoding == X86_EVEX ? 'm' : 'x';
	default:
		return 'x';
	}
}

static char read_vector_opcode(struct cursor *c, struct x86_64_fields *f, uint8_t lead)
{
	uint8_t first = cursor_u8(c), second;

	if (f->rex || f->lock || f->selector != X86_BARE)
		return 'x';
	if (lead == 0xc5) { /* the short form, spelled out as the long one */
		second = first & 0x7f;
		first = (first & 0x80) | 0x60 | X86_MAP_0F;
	} else {
		second = cursor_u8(c);
	}
	f->encoding = lead == 0x8f ? X86_XOP : X86_VEX;
	f->rex = 0x40 | (second >> 7) * X86_REX_W | ((first >> 5) ^ 7);
	f->map = first & 0x1f;
	f->selector = second & 3;
	f->vex_reg = (second >> 3 & 15) ^ 15;
	f->vector_size = second & 4 ? 32 : 16;
	if (lead == 0x62) {
		uint8_t third = cursor_u8(c);

		if (!(second & 4))
			return 'x';
		f->encoding = X86_EVEX;
		f->map = first & 0x0f;
		f->vector_size = 16 << (third >> 5 & 3);
		f->masked = third & 7;
	}
	f->opcode = cursor_u8(c);
	return vector_format(f);
}

/* Returns the format of the rest. */
static char read_opcode(struct cursor *c, struct x86_64_fields *f)
{
	uint8_t byte = read_prefixes(c, f);
	struct cursor ahead = *c;

	if (byte == 0xc4 || byte == 0xc5 || byte == 0x62 ||
	    (byte == 0x8f && (cursor_u8(&ahead) & 0x1f) >= 8))
		return read_vector_opcode(c, f, byte);
	if (byte != 0x0f) {
		f->opcode = byte;
		return plain_formats[byte >> 4][byte & 15];
	}
	byte = cursor_u8(c);
	if (byte == 0x38 || byte == 0x3a) {
		f->map = byte == 0x38 ? X86_MAP_0F38 : X86_MAP_0F3A;
		f->opcode = cursor_u8(c);
		return byte == 0x38 ? 'm' : 'B';
	}
	f->map = X86_MAP_0F;
	f->opcode = byte;
	return escaped_formats[byte >> 4][byte & 15];
}

static uint8_t extended(const struct x86_64_fields *f, unsigned low_bits, unsigned rex_bit)
{
	return (low_bits & 7) | (f->rex & rex_bit ? 8 : 0);
}

static int64_t read_signed(struct cursor *c, unsigned size)
{
	return size ? bits_signed(cursor_uint(c, size), 8 * size) : 0;
}

/* Gathers and scatters index by a vector register, so none of its numbers means "no index". */
static bool has_vector_index(const struct x86_64_fields *f)
{
	unsigned four = f->opcode & 0xfc;

	return f->map == X86_MAP_0F38 && f->encoding != X86_LEGACY &&
	       (four == 0x90 || four == 0xa0 || (f->opcode & 0xfe) == 0xc6);
}

static void read_modrm(struct cursor *c, struct x86_64_fields *f, bool register_only)
{
	unsigned mode;
	bool has_sib;

	f->modrm = cursor_u8(c);
	f->group = f->modrm >> 3 & 7;
	f->reg = extended(f, f->group, X86_REX_R);
	f->rm = extended(f, f->modrm, X86_REX_B);
	mode = f->modrm >> 6;
	if (mode == 3 || register_only)
		return;

	f->memory = true;
	f->base = f->rm;
	has_sib = (f->modrm & 7) == 4;
	if (has_sib) {
		uint8_t sib = cursor_u8(c);

		f->base = extended(f, sib, X86_REX_B);
		f->indexed = extended(f, sib >> 3, X86_REX_X) != 4 || has_vector_index(f);
	}
	f->has_base = mode != 0 || (f->base & 7) != 5;
	f->pc_relative = !f->has_base && !has_sib;
	f->displacement = read_signed(c, mode == 2 || !f->has_base ? 4 : mode);
	f->compressed = f->encoding == X86_EVEX && mode == 1;
}

static bool has_modrm(char format)
{
	switch (format) {
	case 'm':
	case 'B':
	case 'Z':
	case 'D':
	case 't':
	case 'T':
	case 'r':
	case 'q':
		return true;
	default:
		return false;
	}
}

static unsigned immediate_size(const struct x86_64_fields *f, char format)
{
	unsigned operand = x86_64_operand_size(f);

	switch (format) {
	case 'b':
	case 'B':
		return 1;
	case 'w':
		return 2;
	case 'e':
		return 3;
	case 'd':
	case 'D':
		return 4;
	case 'z':
	case 'Z':
		return MIN(operand, 4);
	case 'v':
		return operand;
	case 't':
		return f->group < 2;
	case 'T':
		return f->group < 2 ? MIN(operand, 4) : 0;
	case 'q':
		return f->selector == X86_BARE ? 0 : 2;
	default:
		return 0;
	}
}

static bool is_undefined_group_member(const struct x86_64_fields *f)
{
	if (f->map != X86_MAP_PLAIN)
		return false;
	switch (f->opcode) {
	case 0x8d:
		return !f->memory;
	case 0x8f:
		return f->group != 0;
	case 0xc6:
	case 0xc7:
		return f->group != 0 && f->modrm != 0xf8;
	case 0xfe:
		return f->group > 1;
	case 0xff:
		return f->group == 7 || (!f->memory && (f->group == 3 || f->group == 5));
	default:
		return false;
	}
}

/* False if the bytes are cut short or no instruction. */
static bool x86_64_parse(struct bytes code, struct x86_64_fields *out)
{
	struct cursor c = cursor_over(code.at, MIN(code.n, MAX_LENGTH));
	char format;

	*out = (struct x86_64_fields){ .vector_size = 16 };
	format = read_opcode(&c, out);
	if (format == 'x')
		return false;
	out->rm = extended(out, out->opcode, X86_REX_B);
	if (has_modrm(format))
		read_modrm(&c, out, format == 'r');
	if (format == 'o') {
		out->memory = true;
		out->displacement = read_signed(&c, out->address32 ? 4 : 8);
	}
	out->immediate = read_signed(&c, immediate_size(out, format));
	out->length = c.pos;
	return !c.bad && !is_undefined_group_member(out);
}

/* Which general registers and which memory an instruction changes. */

/* What each opcode writes, sixteen to a row. Capitals write one byte.
 *   -  nothing                 !  anything                *  see the map's own function
 *   r  ModRM's register        m  its other operand       x  both
 *   a  rax                     d  rdx                     c  rcx
 *   k  rax and as m            i  as m, with a bit offset that may reach any address
 *   u  push                    p  pop                     f  x87
 *   v  a vector to memory      q  8 bytes of one          s  a string instruction */
static const char plain_effects[16][17] = {
	"MmRraa!!MmRraa!!", /* 00 */
	"MmRraa!!MmRraa!!", /* 10 */
	"MmRraa!!MmRraa!!", /* 20 */
	"MmRraa!!------!!", /* 30 */
	"!!!!!!!!!!!!!!!!", /* 40 */
	"uuuuuuuupppppppp", /* 50 */
	"!!!*!!!!urur!!!!", /* 60 */
	"----------------", /* 70 */
	"**!*--Xx******!*", /* 80 */
	"********ad!-u*-a", /* 90 */
	"aa**ssss--ssssss", /* a0 */
	"MMMMMMMMmmmmmmmm", /* b0 */
	"Mm**!!**!*!!!!!!", /* c0 */
	"MmMm!!!affffffff", /* d0 */
	"ccc-!!!!!-!-!!!!", /* e0 */
	"!!!!!-**--!!--M*", /* f0 */
};

static const char escaped_effects[16][17] = {
	"!!rr!!!!!!!!!---", /* 0f 00 */
	"-v-q---q--!!--*-", /* 0f 10 */
	"!!!!!!!!-v-vrr--", /* 0f 20 */
	"!*!!!!!!!!!!!!!!", /* 0f 30 */
	"rrrrrrrrrrrrrrrr", /* 0f 40 */
	"r---------------", /* 0f 50 */
	"----------------", /* 0f 60 */
	"--------!!----*v", /* 0f 70 */
	"----------------", /* 0f 80 */
	"MMMMMMMMMMMMMMMM", /* 0f 90 */
	"!!!-mm!!!!!imm*r", /* 0f a0 */
	"Kk!i!!**r!*irr**", /* 0f b0 */
	"Xx-m-r-!mmmmmmmm", /* 0f c0 */
	"------qr--------", /* 0f d0 */
	"-------v--------", /* 0f e0 */
	"-------!-------!", /* 0f f0 */
};

static const uint8_t dwarf_numbers[16] = { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI,
					   R8,  R9,  R10, R11, R12, R13, R14, R15 };

static void changes_everything(struct insn *out)
{
	insn_changes_everything(out, COUNT(dwarf_numbers));
}

/* Without REX, byte registers 4 to 7 are ah, ch, dh and bh. */
static bool is_high_byte(const struct x86_64_fields *f, unsigned number, unsigned size)
{
	return size == 1 && !f->rex && number >= 4;
}

/* The register whose low bytes an operand is, or ARCH_NO_REG. */
static unsigned low_part_of(const struct x86_64_fields *f, unsigned number, unsigned size)
{
	return is_high_byte(f, number, size) ? ARCH_NO_REG : dwarf_numbers[number];
}

/* A register's DWARF number, given the processor's and the operand's size. */
static unsigned x86_64_register(const struct x86_64_fields *f, unsigned number, unsigned size)
{
	return dwarf_numbers[number % (is_high_byte(f, number, size) ? 4 : 16)];
}

static void write_reg(const struct x86_64_fields *f, unsigned number, unsigned size,
		      struct insn *out)
{
	insn_writes(out, x86_64_register(f, number, size));
}

/* A store of anything but a general register. A `size` of 0 is not known. */
static void write_if_memory(const struct x86_64_fields *f, unsigned size, struct insn *out)
{
	if (f->memory)
		insn_stores(out, f->masked ? 0 : size, ARCH_NO_REG);
}

static void write_rm(const struct x86_64_fields *f, unsigned size, struct insn *out)
{
	if (f->memory)
		write_if_memory(f, size, out);
	else
		write_reg(f, f->rm, size, out);
}

static void move_to_rm(const struct x86_64_fields *f, unsigned size, struct insn *out)
{
	unsigned from = low_part_of(f, f->reg, size);

	if (f->memory) {
		insn_stores(out, size, from);
		return;
	}
	write_reg(f, f->rm, size, out);
	insn_moves(out, low_part_of(f, f->rm, size), from, size);
}

static void move_to_reg(const struct x86_64_fields *f, unsigned size, unsigned source_size,
			struct insn *out)
{
	write_reg(f, f->reg, size, out);
	if (!f->memory)
		insn_moves(out, low_part_of(f, f->reg, size), low_part_of(f, f->rm, source_size),
			   MIN(size, source_size));
}

static int stack_slot_size(const struct x86_64_fields *f)
{
	return x86_64_operand_size(f) == 2 ? 2 : 8;
}

static void push(const struct x86_64_fields *f, unsigned reg, struct insn *out)
{
	int size = stack_slot_size(f);

	out->address = (struct insn_address){ true, RSP, -size };
	out->indexed = false;
	insn_stores(out, size, reg);
	insn_copies(out, RSP, RSP, -size);
}

static void pop(const struct x86_64_fields *f, struct insn *out)
{
	int size = stack_slot_size(f);

	write_rm(f, size, out);
	if (!f->memory)
		out->address = (struct insn_address){ true, RSP, 0 };
	else if (out->address.known && out->address.base == RSP)
		out->address.offset += size; /* the operand sees the stack pointer already moved */
	if (!(out->regs_written & 1 << RSP))
		insn_copies(out, RSP, RSP, size);
}

static void x87(const struct x86_64_fields *f, struct insn *out)
{
	/* For d9, db, dd and df, by group. The even opcodes only read. */
	static const uint8_t store_sizes[4][8] = {
		{ 0, 0, 4, 4, 0, 0, 28, 2 },
		{ 0, 4, 4, 4, 0, 0, 0, 10 },
		{ 0, 8, 8, 8, 0, 0, 108, 2 },
		{ 0, 2, 2, 2, 0, 0, 10, 8 },
	};
	unsigned size = f->opcode & 1 ? store_sizes[f->opcode >> 1 & 3][f->group] : 0;

	if (size)
		write_if_memory(f, f->operand16 ? 0 : size, out);
	if (f->opcode == 0xdf && f->modrm == 0xe0) /* fnstsw */
		insn_writes(out, RAX);
}

static void string(const struct x86_64_fields *f, struct insn *out)
{
	unsigned op = f->opcode & 0xfe;
	enum {
		MOVS = 0xa4,
		STOS = 0xaa,
		LODS = 0xac,
		SCAS = 0xae
	};

	insn_writes(out, op == LODS ? RAX : RDI);
	if (op != STOS && op != SCAS)
		insn_writes(out, RSI);
	if (f->selector == X86_F2 || f->selector == X86_F3)
		insn_writes(out, RCX);
	out->writes_memory = op == MOVS || op == STOS;
}

static unsigned vector_store_size(const struct x86_64_fields *f)
{
	bool has_scalar_forms = f->opcode == 0x11 || f->opcode == 0x2b;

	if (has_scalar_forms && f->selector == X86_F3)
		return 4;
	if (has_scalar_forms && f->selector == X86_F2)
		return 8;
	if (f->opcode >= 0x7f && f->selector == X86_BARE) /* MMX */
		return 8;
	return f->vector_size;
}

static void arithmetic_with_immediate(const struct x86_64_fields *f, unsigned size,
				      struct insn *out)
{
	enum {
		ADD = 0,
		SUB = 5,
		CMP = 7
	};
	unsigned reg = dwarf_numbers[f->rm];

	if (f->group == CMP)
		return;
	write_rm(f, size, out);
	if (size == 8 && !f->memory && (f->group == ADD || f->group == SUB))
		insn_copies(out, reg, reg, f->group == ADD ? f->immediate : -f->immediate);
}

/* test, not, neg, mul and div. */
static void unary_group(const struct x86_64_fields *f, unsigned size, struct insn *out)
{
	if (f->group == 2 || f->group == 3)
		write_rm(f, size, out);
	if (f->group >= 4)
		insn_writes(out, RAX);
	if (f->group >= 4 && size > 1)
		insn_writes(out, RDX);
}

/* inc, dec, call, jmp and push. */
static void indirect_group(const struct x86_64_fields *f, unsigned size, struct insn *out)
{
	if (f->group < 2)
		write_rm(f, size, out);
	else if (f->group == 6)
		push(f, f->memory ? ARCH_NO_REG : dwarf_numbers[f->rm], out);
	else if (f->group != 4)
		changes_everything(out);
	if ((f->group == 2 || f->group == 4) && !f->memory)
		out->jump_reg = dwarf_numbers[f->rm];
}

static void plain_special(const struct x86_64_fields *f, struct insn *out)
{
	unsigned full = x86_64_operand_size(f), size = f->opcode & 1 ? full : 1;

	switch (f->opcode) {
	case 0x63: /* movsxd */
		move_to_reg(f, full, 4, out);
		break;
	case 0x80:
	case 0x81:
	case 0x83:
		arithmetic_with_immediate(f, size, out);
		break;
	case 0x88:
	case 0x89:
		move_to_rm(f, size, out);
		break;
	case 0x8a:
	case 0x8b:
		move_to_reg(f, size, size, out);
		break;
	case 0x8c: /* from a segment register */
		write_rm(f, 2, out);
		break;
	case 0x8d: /* lea */
		write_reg(f, f->reg, size, out);
		if (size == 8 && out->address.known)
			insn_copies(out, dwarf_numbers[f->reg], out->address.base, f->displacement);
		break;
	case 0x8f:
		pop(f, out);
		break;
	case 0x9d: /* popf */
		insn_copies(out, RSP, RSP, stack_slot_size(f));
		break;
	case 0xa2:
	case 0xa3:
		insn_stores(out, size, RAX);
		break;
	case 0xc2: /* ret */
	case 0xc3:
		insn_writes(out, RSP);
		break;
	case 0xc6:
	case 0xc7:
		if (f->group == 0)
			write_rm(f, size, out);
		else
			changes_everything(out);
		break;
	case 0xc9: /* leave */
		insn_writes(out, RBP);
		insn_copies(out, RSP, RBP, stack_slot_size(f));
		break;
	case 0xf6:
	case 0xf7:
		unary_group(f, size, out);
		break;
	case 0xff:
		indirect_group(f, size, out);
		break;
	default: /* 90 to 97 exchange with rax; with rax itself, that is pause */
		if (f->rm) {
			insn_writes(out, RAX);
			write_rm(f, full, out);
		}
	}
}

static void escaped_special(const struct x86_64_fields *f, struct insn *out)
{
	unsigned size = x86_64_operand_size(f);

	switch (f->opcode) {
	case 0x1e: /* rdssp, among hints */
		if (f->group == 1 && !f->memory)
			write_rm(f, size, out);
		break;
	case 0x31: /* rdtsc */
		insn_writes(out, RAX);
		insn_writes(out, RDX);
		break;
	case 0x7e: /* movd and movq from a vector register; with f3, to one */
		if (f->selector != X86_F3)
			write_rm(f, MAX(size, 4), out);
		break;
	case 0xae:
		if (f->memory && f->group == 3) /* stmxcsr */
			write_if_memory(f, 4, out);
		else if (f->memory ? f->group != 2 : f->group < 5 || f->selector != X86_BARE)
			changes_everything(out); /* all but ldmxcsr and the fences */
		break;
	case 0xba: /* bt only reads */
		if (f->group != 4)
			write_rm(f, size, out);
		break;
	default: /* movzx, movsx */
		move_to_reg(f, size, f->opcode & 1 ? 2 : 1, out);
	}
}

static void apply(const struct x86_64_fields *f, char effect, struct insn *out)
{
	bool one_byte = effect >= 'A' && effect <= 'Z';
	unsigned size = one_byte ? 1 : x86_64_operand_size(f);

	switch (one_byte ? effect - 'A' + 'a' : effect) {
	case '-':
		break;
	case 'r':
		write_reg(f, f->reg, size, out);
		break;
	case 'm':
		write_rm(f, size, out);
		break;
	case 'x':
		write_reg(f, f->reg, size, out);
		write_rm(f, size, out);
		break;
	case 'k':
		insn_writes(out, RAX);
		write_rm(f, size, out);
		break;
	case 'i':
		write_rm(f, 0, out);
		out->address.known = false;
		break;
	case 'a':
		insn_writes(out, RAX);
		break;
	case 'd':
		insn_writes(out, RDX);
		break;
	case 'c':
		insn_writes(out, RCX);
		break;
	case 'u':
		push(f, (f->opcode & 0xf8) == 0x50 ? dwarf_numbers[f->rm] : ARCH_NO_REG, out);
		break;
	case 'p':
		pop(f, out);
		break;
	case 'f':
		x87(f, out);
		break;
	case 's':
		string(f, out);
		break;
	case 'v':
		write_if_memory(f, vector_store_size(f), out);
		break;
	case 'q':
		write_if_memory(f, 8, out);
		break;
	default:
		changes_everything(out);
	}
}

static void plain_map(const struct x86_64_fields *f, struct insn *out)
{
	char effect = plain_effects[f->opcode >> 4][f->opcode & 15];

	if (effect == '*')
		plain_special(f, out);
	else if ((f->opcode == 0x05 || f->opcode == 0x2d) && f->rex & X86_REX_W) /* add, sub */
		insn_copies(out, RAX, RAX, f->opcode == 0x05 ? f->immediate : -f->immediate);
	else
		apply(f, effect, out);
}

static void map_0f(const struct x86_64_fields *f, struct insn *out)
{
	unsigned row = f->opcode >> 4;
	char effect = escaped_effects[row][f->opcode & 15];

	/* VEX puts the mask registers' instructions where cmov and setcc are. */
	if (f->encoding != X86_LEGACY && (row == 4 || row == 9)) {
		if (f->opcode == 0x91)
			write_if_memory(f, 0, out);
		else if (f->opcode == 0x93)
			apply(f, 'r', out);
	} else if (effect == '*') {
		escaped_special(f, out);
	} else {
		apply(f, effect, out);
	}
}

/* Masked, narrowing, compressing and scattering stores, and tile instructions. */
static bool may_store_in_0f38(const struct x86_64_fields *f)
{
	static const uint8_t opcodes[] = { 0x2e, 0x2f, 0x49, 0x4b, 0x63, 0x8a,
					   0x8b, 0x8e, 0xa0, 0xa1, 0xa2, 0xa3 };

	if (f->encoding == X86_LEGACY)
		return false;
	if (f->selector == X86_F3 && f->opcode >= 0x10 && f->opcode <= 0x35)
		return true;
	return memchr(opcodes, f->opcode, sizeof(opcodes)) != NULL;
}

static void map_0f38(const struct x86_64_fields *f, struct insn *out)
{
	if (f->opcode < 0xe0) {
		if (may_store_in_0f38(f))
			write_if_memory(f, 0, out);
	} else if (f->encoding == X86_VEX && f->opcode >= 0xf2 && f->opcode <= 0xf7) { /* BMI */
		if (f->opcode != 0xf3)
			apply(f, 'r', out);
		if (f->opcode == 0xf3 || f->opcode == 0xf6)
			insn_writes(out, dwarf_numbers[f->vex_reg]);
	} else if (f->opcode == 0xf0 || f->opcode == 0xf1) { /* movbe, crc32 */
		apply(f, f->opcode == 0xf1 && f->selector != X86_F2 ? 'm' : 'r', out);
	} else {
		changes_everything(out);
	}
}

static void map_0f3a(const struct x86_64_fields *f, struct insn *out)
{
	switch (f->opcode) {
	case 0x14: /* pextrb, pextrw, pextrd, extractps; a register is always written whole */
	case 0x15:
		write_rm(f, f->memory ? f->opcode - 0x13 : 4, out);
		break;
	case 0x16:
	case 0x17:
		write_rm(f, f->opcode == 0x16 && f->rex & X86_REX_W ? 8 : 4, out);
		break;
	case 0x19: /* extracts of 128 and 256 bits */
	case 0x1b:
	case 0x39:
	case 0x3b:
		write_if_memory(f, f->opcode & 2 ? 32 : 16, out);
		break;
	case 0x1d: /* vcvtps2ph */
		write_if_memory(f, f->vector_size / 2, out);
		break;
	case 0x61: /* pcmpestri, pcmpistri */
	case 0x63:
		insn_writes(out, RCX);
		break;
	case 0xf0: /* rorx */
		apply(f, 'r', out);
		break;
	default:
		break;
	}
}

static struct insn_address operand_address(const struct x86_64_fields *f, uint64_t vaddr)
{
	uint64_t origin = f->pc_relative ? vaddr + f->length : 0;

	if (!f->memory)
		return (struct insn_address){ .base = ARCH_NO_REG };
	return (struct insn_address){
		.known = !f->indexed && !f->thread_segment && !f->address32,
		.base = f->has_base ? dwarf_numbers[f->base] : ARCH_NO_REG,
		.offset = (int64_t)(origin + (uint64_t)f->displacement),
	};
}

/* lea of a fixed address, and mov of an immediate. */
static void find_constant(const struct x86_64_fields *f, struct insn *out)
{
	if (f->encoding != X86_LEGACY || f->map != X86_MAP_PLAIN || f->operand16)
		return;
	if (f->opcode == 0x8d && out->address.known && !f->has_base) {
		out->constant_to = dwarf_numbers[f->reg];
		out->constant = (uint64_t)out->address.offset;
	} else if ((f->opcode & 0xf8) == 0xb8 || (f->opcode == 0xc7 && !f->memory && !f->group)) {
		out->constant_to = dwarf_numbers[f->rm];
		out->constant = bits_low((uint64_t)f->immediate, 8 * x86_64_operand_size(f));
	}
}

/* Fills in the memory operand and what the instruction changes. */
static void x86_64_effects(const struct x86_64_fields *f, uint64_t vaddr, struct insn *out)
{
	static void (*const maps[])(const struct x86_64_fields *,
				    struct insn *) = { plain_map, map_0f, map_0f38, map_0f3a };

	out->address = operand_address(f, vaddr);
	out->indexed = f->indexed;
	if (f->map < COUNT(maps))
		maps[f->map](f, out);
	else
		changes_everything(out);
	find_constant(f, out);

	/* Only a store's operand size is worked out, so only its displacement can be scaled. */
	if (f->compressed && f->displacement) {
		out->address.offset *= out->store_size;
		out->address.known &= out->store_size != 0;
	}
}

/* Which general registers the common integer instructions use. */

enum {
	REG = 1,    /* ModRM's register */
	RM = 2,     /* its other operand, or the register in the opcode */
	ACC = 4,    /* rax */
	BYTE = 8,   /* the operands are bytes */
	SIZED = 16, /* they are bytes if the opcode is even */
	MORE = 32,  /* it may read others too */
};

static const struct {
	uint16_t first, last;
	uint8_t reads;
} opcodes[] = {
	{ 0x50, 0x57, MORE }, /* a push of rax only aligns the stack */
	{ 0x58, 0x5f, 0 },
	{ 0x63, 0x63, RM },
	{ 0x69, 0x69, RM },
	{ 0x6b, 0x6b, RM },
	{ 0x70, 0x7f, 0 },
	{ 0x80, 0x83, RM | SIZED },
	{ 0x84, 0x85, REG | RM | SIZED },
	{ 0x88, 0x89, REG | SIZED },
	{ 0x8a, 0x8b, RM | SIZED },
	{ 0x8d, 0x8d, 0 },
	{ 0x98, 0x99, ACC },
	{ 0xa8, 0xa9, ACC },
	{ 0xb0, 0xbf, 0 },
	{ 0xc0, 0xc1, RM | SIZED },
	{ 0xc3, 0xc3, 0 },
	{ 0xc6, 0xc7, 0 },
	{ 0xc9, 0xc9, 0 },
	{ 0xd0, 0xd1, RM | SIZED },
	{ 0xe9, 0xe9, 0 },
	{ 0xeb, 0xeb, 0 },
	{ 0xf6, 0xf7, RM | SIZED | MORE },
	{ 0xfe, 0xff, RM | SIZED | MORE },
	{ 0x0f10, 0x0f17, 0 }, /* vector moves */
	{ 0x0f28, 0x0f29, 0 },
	{ 0x0f40, 0x0f4f, RM | MORE },
	{ 0x0f51, 0x0f6d, 0 }, /* vector arithmetic */
	{ 0x0f6e, 0x0f6e, RM },
	{ 0x0f6f, 0x0f76, 0 },
	{ 0x0f7e, 0x0f9f, 0 },
	{ 0x0faf, 0x0faf, REG | RM },
	{ 0x0fb6, 0x0fb6, RM | BYTE },
	{ 0x0fb7, 0x0fb7, RM },
	{ 0x0fbe, 0x0fbe, RM | BYTE },
	{ 0x0fbf, 0x0fbf, RM },
	{ 0x0fd6, 0x0fd6, 0 },
	{ 0x0fef, 0x0fef, 0 },
};

/* Opcodes 00 to 3f, and 80 to 83. Some give a constant whatever the register held. */
static bool ignores_operand(const struct x86_64_fields *f)
{
	enum {
		OR = 1,
		SBB = 3,
		AND = 4,
		SUB = 5,
		XOR = 6
	};
	unsigned operation = f->opcode < 0x40 ? f->opcode >> 3 : f->group;

	if (f->opcode >= 0x40 || f->opcode & 4)
		return (operation == OR && f->immediate == -1) ||
		       (operation == AND && !f->immediate);
	return !f->memory && f->reg == f->rm &&
	       (operation == SBB || operation == SUB || operation == XOR);
}

static unsigned reads_of(const struct x86_64_fields *f)
{
	unsigned opcode = f->map == X86_MAP_0F ? 0x0f00 | f->opcode : f->opcode;

	if (f->encoding != X86_LEGACY || f->map > X86_MAP_0F)
		return MORE;
	if ((opcode < 0x40 || (opcode & ~3u) == 0x80) && ignores_operand(f))
		return 0;
	if (opcode < 0x40)
		return opcode & 4 ? ACC : REG | RM | SIZED;
	for (size_t i = 0; i < COUNT(opcodes) && opcode >= opcodes[i].first; i++)
		if (opcode <= opcodes[i].last)
			return opcodes[i].reads;
	return MORE;
}

/* Fills in which general registers it uses. */
static void x86_64_reads(const struct x86_64_fields *f, struct insn *out)
{
	out->reads_no_others = true;
	if (out->kind == INSN_NOP)
		return;

	unsigned reads = reads_of(f);
	unsigned size = reads & BYTE || (reads & SIZED && !(f->opcode & 1)) ? 1 : 8;

	if (reads & REG)
		insn_reads(out, x86_64_register(f, f->reg, size));
	if (reads & RM && !f->memory)
		insn_reads(out, x86_64_register(f, f->rm, size));
	if (reads & ACC)
		insn_reads(out, RAX);
	if (f->memory && f->has_base)
		insn_reads(out, x86_64_register(f, f->base, 8));
	out->reads_no_others = !(reads & MORE) && !f->indexed;
}

/* Where an instruction leads, and whether the kernel can probe it. */

/* Legacy opcodes as one number: 0x90, 0x0f1f. Everything else is none of those. */
static unsigned full_opcode(const struct x86_64_fields *f)
{
	if (f->encoding != X86_LEGACY || f->map > X86_MAP_0F)
		return 0xffff;
	return f->map == X86_MAP_0F ? 0x0f00 | f->opcode : f->opcode;
}

static bool is_jcc(unsigned opcode)
{
	return (opcode & ~15u) == 0x70 || (opcode & ~15u) == 0x0f80;
}

static enum insn_kind kind_of(const struct x86_64_fields *f, unsigned opcode)
{
	if (is_jcc(opcode) || (opcode >= 0xe0 && opcode <= 0xe3)) /* loop, jrcxz */
		return INSN_BRANCH;
	switch (opcode) {
	case 0x90: /* unless pause, or an exchange with r8 */
		return f->selector == X86_F3 || f->rm ? INSN_PLAIN : INSN_NOP;
	case 0x0f1e: /* endbr64, endbr32 */
		return f->selector == X86_F3 && (f->modrm & 0xfe) == 0xfa ? INSN_NOP : INSN_PLAIN;
	case 0x0f1f:
		return INSN_NOP;
	case 0xc7: /* xbegin */
		return f->modrm == 0xf8 ? INSN_BRANCH : INSN_PLAIN;
	case 0xe8:
		return INSN_CALL;
	case 0xe9:
	case 0xeb:
		return INSN_JUMP;
	case 0xc2:
	case 0xc3:
	case 0xca:
	case 0xcb:
	case 0xcf:
		return INSN_RETURN;
	case 0xff:
		if (f->group == 2 || f->group == 3)
			return INSN_INDIRECT_CALL;
		return f->group == 4 || f->group == 5 ? INSN_INDIRECT_JUMP : INSN_PLAIN;
	case 0xcc:
	case 0xf1:
	case 0xf4:
	case 0x0f0b:
	case 0x0fb9:
	case 0x0fff:
		return INSN_TRAP;
	default:
		return INSN_PLAIN;
	}
}

#define PORT "the kernel refuses port input and output"
#define SYSTEM "the kernel refuses system instructions"

static const struct {
	uint16_t first, last;
	const char *reason;
} refused[] = {
	{ 0x6c, 0x6f, PORT },
	{ 0x9c, 0x9c, "pushf would save the kernel's single-step flag" },
	{ 0xcd, 0xcd, "the kernel refuses software interrupts" },
	{ 0xcf, 0xcf, SYSTEM },
	{ 0xe4, 0xe7, PORT },
	{ 0xec, 0xef, PORT },
	{ 0xfa, 0xfb, SYSTEM },
	{ 0x0f00, 0x0f01, SYSTEM },
	/* The step's trap comes one instruction late, so the next runs at the wrong address. */
	{ 0x0f05, 0x0f05, "the kernel would misplace the instruction after a system call" },
	{ 0x0f06, 0x0f09, SYSTEM },
	{ 0x0f30, 0x0f30, SYSTEM },
	{ 0x0f34, 0x0f37, SYSTEM },
	{ 0x0f78, 0x0f79, SYSTEM },
	{ 0x0fae, 0x0fae, "the kernel does not support fences and saves of processor state" },
};

/* The kernel takes these for a jump or call, whatever their prefixes; 90 jumps to the next. */
static bool is_emulated_jump(unsigned opcode)
{
	return is_jcc(opcode) || opcode == 0x90 || opcode == 0xe8 || opcode == 0xe9 ||
	       opcode == 0xeb;
}

static bool is_repeated_string(const struct x86_64_fields *f, unsigned opcode)
{
	bool string = (opcode >= 0xa4 && opcode <= 0xa7) || (opcode >= 0xaa && opcode <= 0xaf);

	return string && (f->selector == X86_F2 || f->selector == X86_F3);
}

static const char *why_unprobeable(const struct x86_64_fields *f, unsigned opcode,
				   enum insn_kind kind)
{
	if (f->encoding != X86_LEGACY)
		return "some kernels refuse VEX, EVEX and XOP instructions, or run them wrongly";
	if (f->lock)
		return "the kernel refuses a lock prefix";
	if (f->flat_segment)
		return "the kernel refuses a notrack or segment prefix";
	if (kind == INSN_TRAP)
		return "it is a trap instruction";
	if (kind == INSN_NOP && f->length == 5)
		return "some kernels turn a 5-byte nop into a call, which overwrites the red zone";
	if (f->operand16 && is_emulated_jump(opcode))
		return "some kernels refuse an operand-size prefix on a jump, call or nop";
	if (opcode == 0x90 && f->rm)
		return "some kernels take an exchange of rax and r8 for a nop";
	if (opcode == 0x8e && f->group == 2)
		return "the kernel refuses a move to ss";
	if (opcode == 0xc7 && kind == INSN_BRANCH)
		return "a transaction cannot be single-stepped";
	if (is_repeated_string(f, opcode))
		return "a probe on a repeated string instruction fires for every element";
	if (f->pc_relative && f->address32)
		return "the kernel cannot move an eip-relative operand";
	for (size_t i = 0; i < COUNT(refused); i++)
		if (opcode >= refused[i].first && opcode <= refused[i].last)
			return refused[i].reason;
	return NULL;
}

static bool is_emulated(const struct x86_64_fields *f, unsigned opcode)
{
	if (opcode >= 0x50 && opcode <= 0x57)
		return f->length == 1 || (f->length == 2 && f->rex == (0x40 | X86_REX_B));
	return is_emulated_jump(opcode);
}

bool x86_64_decode(struct bytes code, uint64_t vaddr, struct insn *out)
{
	struct x86_64_fields f;
	unsigned opcode;

	if (!x86_64_parse(code, &f))
		return false;
	opcode = full_opcode(&f);
	*out = insn_without_effects(f.length);
	out->kind = kind_of(&f, opcode);
	if (out->kind == INSN_JUMP || out->kind == INSN_BRANCH || out->kind == INSN_CALL)
		out->target = vaddr + f.length + (uint64_t)f.immediate;
	out->unprobeable = why_unprobeable(&f, opcode, out->kind);
	out->emulated = !out->unprobeable && is_emulated(&f, opcode);
	if (out->kind != INSN_NOP)
		x86_64_effects(&f, vaddr, out);
	x86_64_reads(&f, out);
	return true;
}
