/* x86_64_effects.c - which general registers and which memory an instruction changes. */
#include "arch/insn.h"
#include "arch/x86_64.h"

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

unsigned x86_64_register(const struct x86_64_fields *f, unsigned number, unsigned size)
{
	return dwarf_numbers[is_high_byte(f, number, size) ? number - 4 : number];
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
	else if (!f->memory)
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

void x86_64_effects(const struct x86_64_fields *f, uint64_t vaddr, struct insn *out)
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
