/* x86_64_parse.c - split an instruction into prefixes, opcode, operands and immediate. */
#include "arch/x86_64.h"
#include "base/cursor.h"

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

bool x86_64_parse(struct bytes code, struct x86_64_fields *out)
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
