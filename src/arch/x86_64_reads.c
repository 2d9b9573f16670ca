/* x86_64_reads.c - which general registers the common integer instructions use. */
#include "arch/insn.h"
#include "arch/x86_64.h"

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
	{ 0x0f80, 0x0f9f, 0 },
	{ 0x0faf, 0x0faf, REG | RM },
	{ 0x0fb6, 0x0fb6, RM | BYTE },
	{ 0x0fb7, 0x0fb7, RM },
	{ 0x0fbe, 0x0fbe, RM | BYTE },
	{ 0x0fbf, 0x0fbf, RM },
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

void x86_64_reads(const struct x86_64_fields *f, struct insn *out)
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
