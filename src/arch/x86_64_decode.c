/* x86_64_decode.c - where an instruction leads, and whether the kernel can probe it. */
#include "arch/insn.h"
#include "arch/x86_64.h"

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
