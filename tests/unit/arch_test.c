#include <elf.h>
#include <inttypes.h>
#include <stdio.h>

#include "arch/arch.h"
#include "check.h"

#define VADDR 0x1000

struct row {
	const char *name, *hex, *want;
};

static const char *const kinds[] = {
	[INSN_PLAIN] = "",
	[INSN_NOP] = " nop",
	[INSN_JUMP] = " jump",
	[INSN_BRANCH] = " branch",
	[INSN_INDIRECT_JUMP] = " jump*",
	[INSN_CALL] = " call",
	[INSN_INDIRECT_CALL] = " call*",
	[INSN_RETURN] = " return",
	[INSN_TRAP] = " trap",
};

static void describe_memory(FILE *text, const struct arch *arch, const struct insn *insn)
{
	const char *base = arch->reg_name(insn->address.base);

	if (insn->address.known)
		fprintf(text, " [%s%+" PRId64 "]", base ? base : "", insn->address.offset);
	if (insn->indexed)
		fputs(" indexed", text);
	if (insn->writes_memory)
		fprintf(text, " store%u", insn->store_size);
	if (insn->stored_reg != ARCH_NO_REG)
		fprintf(text, ":%s", arch->reg_name(insn->stored_reg));
	if (insn->second_stored_reg != ARCH_NO_REG)
		fprintf(text, ",%s", arch->reg_name(insn->second_stored_reg));
}

static void describe_registers(FILE *text, const struct arch *arch, const struct insn *insn)
{
	if (insn->regs_written == bits_low(UINT64_MAX, arch->pc)) {
		fputs(" all", text);
		return;
	}
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++) {
		if (insn->regs_written >> reg & 1)
			fprintf(text, " %s", arch->reg_name(reg));
		if (reg == insn->copy_to)
			fprintf(text, "=%s%+" PRId64, arch->reg_name(insn->copy_from),
				insn->copy_addend);
		if (reg == insn->narrow_to)
			fprintf(text, "=%s/%u", arch->reg_name(insn->narrow_from),
				insn->narrow_size);
	}
}

/* Kind and target, memory, registers written, and how the kernel treats it. */
static void check_description(struct test *t, const struct arch *arch, const struct row *row,
			      const struct insn *insn)
{
	char got[256] = "";
	FILE *text = fmemopen(got, sizeof(got), "w");

	if (!CHECK(t, row->name, text))
		return;
	fputs(kinds[insn->kind], text);
	if (insn->target)
		fprintf(text, " %" PRIx64, insn->target);
	describe_memory(text, arch, insn);
	describe_registers(text, arch, insn);
	fputs(insn->opens_exclusive ? " opens" : "", text);
	fputs(insn->closes_exclusive ? " closes" : "", text);
	fputs(insn->emulated ? " emulated" : "", text);
	fputs(insn->unprobeable ? " refused" : "", text);
	fclose(text);
	CHECK_STR(t, row->name, got + (got[0] == ' '), row->want);
}

/* A row that wants NULL is no instruction. */
static void check_rows(struct test *t, const struct arch *arch, const struct row *rows, size_t n)
{
	for (const struct row *row = rows; row < rows + n; row++) {
		struct cursor c = test_cursor(t, row->hex);
		struct insn insn;
		bool decoded = arch->decode((struct bytes){ c.base, c.len }, VADDR, &insn);

		if (!CHECK_EQ(t, row->name, decoded, row->want != NULL) || !decoded)
			continue;
		CHECK_EQ(t, row->name, insn.length, c.len);
		check_description(t, arch, row, &insn);
	}
}

TEST(x86_64_control_flow)
{
	static const struct row rows[] = {
		{ "nop", "90", "nop emulated" },
		{ "long nop", "66 0f1f440000", "nop" },
		{ "endbr64", "f30f1efa", "nop" },
		{ "pause", "f390", "emulated" },
		{ "repz ret", "f3c3", "return sp" },
		{ "jmp back", "ebfe", "jump 1000 emulated" },
		{ "bnd jmp", "f2e9 10000000", "jump 1016 emulated" },
		{ "jne", "0f85 f0ffffff", "branch ff6 emulated" },
		{ "jrcxz", "e302", "branch 1004" },
		{ "loop", "e202", "branch 1004 cx" },
		{ "xbegin", "c7f8 02000000", "branch 1008 store0 all refused" },
		{ "call", "e8 00010000", "call 1105 store0 all emulated" },
		{ "call *%rax", "ffd0", "call* store0 all" },
		{ "jmp through the GOT", "ff25 02000000", "jump* [+4104]" },
		{ "jmp through a table", "ff24c5 00200000", "jump* indexed" },
		{ "notrack jmp", "3effe0", "jump* refused" },
		{ "ud2", "0f0b", "trap store0 all refused" },
	};

	check_rows(t, &arch_x86_64, rows, COUNT(rows));
}

TEST(x86_64_prologues)
{
	static const struct row rows[] = {
		{ "push %rbp", "55", "[sp-8] store8:bp sp=sp-8 emulated" },
		{ "push %r15", "4157", "[sp-8] store8:r15 sp=sp-8 emulated" },
		{ "push with REX.W", "4855", "[sp-8] store8:bp sp=sp-8" },
		{ "push (%rax)", "ff30", "[sp-8] store8 sp=sp-8" },
		{ "pushw $1", "666a01", "[sp-2] store2 sp=sp-2" },
		{ "pop %rbx", "5b", "[sp+0] bx sp=sp+8" },
		{ "pop %rsp", "5c", "[sp+0] sp" },
		{ "pop (%rsp)", "8f0424", "[sp+8] store8 sp=sp+8" },
		{ "leave", "c9", "bp sp=bp+8" },
		{ "mov %rsp,%rbp", "4889e5", "bp=sp+0" },
		{ "mov %edi,%eax", "89f8", "ax=di/4" },
		{ "movzbl %sil,%eax", "400fb6c6", "ax=si/1" },
		{ "movzbl %dh,%eax", "0fb6c6", "ax" },
		{ "movslq %edi,%rdi", "4863ff", "di=di/4" },
		{ "mov %al,%ah", "88c4", "ax" },
		{ "mov %rdi,-24(%rbp)", "48897de8", "[bp-24] store8:di" },
		{ "mov %r8w,8(%rsp)", "664489442408", "[sp+8] store2:r8" },
		{ "mov %sil,-1(%rbp)", "408875ff", "[bp-1] store1:si" },
		{ "mov %dh,-1(%rbp)", "8875ff", "[bp-1] store1" },
		{ "movq $1,(%r13)", "49c74500 01000000", "[r13+0] store8" },
		{ "mov %eax,(%rsp,%r12)", "42890424", "indexed store4:ax" },
		{ "mov %eax,(%edi)", "678907", "store4:ax" },
		{ "mov %fs:40,%rax", "64488b0425 28000000", "ax" },
		{ "movabs %al,16", "a2 1000000000000000", "[+16] store1:ax" },
		{ "movabs $1,%r9", "49b9 0100000000000000", "r9" },
		{ "lea -8(%rsp),%r12", "4c8d6424f8", "[sp-8] r12=sp-8" },
		{ "lea 1(%rdi),%eax", "8d4701", "[di+1] ax" },
		{ "lea 9(%rip),%rax", "488d05 09000000", "[+4112] ax" },
		{ "sub $32,%rsp", "4883ec20", "sp=sp-32" },
		{ "add $-128,%rsp", "4883c480", "sp=sp-128" },
		{ "sub $4096,%rax", "482d 00100000", "ax=ax-4096" },
		{ "and $-16,%rsp", "4883e4f0", "sp" },
		{ "cmp 16(%r14),%rsp", "493b6610", "[r14+16]" },
		{ "cmpl $0,(%rdi)", "833f00", "[di+0]" },
		{ "test $1,%dil", "40f6c701", "" },
		{ "div %rcx", "48f7f1", "ax dx" },
		{ "sete %bh", "0f94c7", "bx" },
		{ "cmove %rsi,%rdi", "480f44fe", "di" },
		{ "bts %eax,(%rdi)", "0fab07", "store0" },
		{ "rep stos", "f348ab", "store0 cx di refused" },
		{ "stos", "48ab", "store0 di" },
	};

	check_rows(t, &arch_x86_64, rows, COUNT(rows));
}

TEST(x86_64_vectors)
{
	static const struct row rows[] = {
		{ "movss store", "f30f1145fc", "[bp-4] store4" },
		{ "movsd load", "f20f1045f8", "[bp-8]" },
		{ "movups %xmm15", "440f113c24", "[sp+0] store16" },
		{ "movq %xmm0,%rax", "66480f7ec0", "ax" },
		{ "movq %xmm1,%xmm0", "f30f7ec1", "" },
		{ "pcmpistri", "660f3a63c11a", "cx" },
		{ "fstpt", "db7df0", "[bp-16] store10" },
		{ "fldt", "db6d10", "[bp+16]" },
		{ "pfadd", "0f0fc19e", "" },
		{ "vzeroupper", "c5f877", "refused" },
		{ "vmovdqu %ymm0", "c5fe7f07", "[di+0] store32 refused" },
		{ "mulx", "c4e263f6c8", "cx bx refused" },
		{ "scaled vmovups", "62f17c48114701", "[di+64] store64 refused" },
		{ "masked vmovups", "62f17c491107", "[di+0] store0 refused" },
		{ "XOP bextr", "8fea7810c1 01020000", "store0 all refused" },
	};

	check_rows(t, &arch_x86_64, rows, COUNT(rows));
}

TEST(x86_64_refusals)
{
	static const struct row rows[] = {
		{ "lock incl", "f0ff07", "[di+0] store4 refused" },
		{ "cs nop", "662e0f1f840000000000", "nop refused" },
		{ "five-byte nop", "0f1f440000", "nop refused" },
		{ "two-byte nop", "6690", "nop refused" },
		{ "padded TLS call", "666648e8 00000000", "call 1008 store0 all refused" },
		{ "xchg %rax,%r8", "4990", "ax r8 refused" },
		{ "pushf", "9c", "[sp-8] store8 sp=sp-8 refused" },
		{ "syscall", "0f05", "store0 all refused" },
		{ "int3", "cc", "trap store0 all refused" },
		{ "int $0x80", "cd80", "store0 all refused" },
		{ "mov %eax,%ss", "8ed0", "store0 all refused" },
		{ "in", "ec", "store0 all refused" },
		{ "empty", "", NULL },
		{ "push %es", "06", NULL },
		{ "lea of a register", "8dc0", NULL },
		{ "REX before VEX", "48c5f877", NULL },
		{ "15 bytes", "6464646464646464646464646464 f8", "" },
		{ "16 bytes", "646464646464646464646464646464 f8", NULL },
	};

	check_rows(t, &arch_x86_64, rows, COUNT(rows));
}

TEST(arm64_instructions)
{
	static const struct row rows[] = {
		{ "b", "ffffff17", "jump ffc emulated" },
		{ "bl", "02000094", "call 1008 store0 all emulated" },
		{ "b.ne", "41000054", "branch 1008 emulated" },
		{ "cbz", "400000b4", "branch 1008 emulated" },
		{ "tbz", "e0ff0736", "branch ffc emulated" },
		{ "br", "00021fd6", "jump* emulated" },
		{ "blr", "20003fd6", "call* store0 all emulated" },
		{ "ret", "c0035fd6", "return emulated" },
		{ "retaa", "ff0b5fd6", "return refused" },
		{ "bti c", "5f2403d5", "nop" },
		{ "paciasp", "3f2303d5", "x30" },
		{ "autiasp", "bf2303d5", "x30 refused" },
		{ "stp x29,x30,[sp,-32]!", "fd7bbea9", "[sp-32] store16:x29,x30 sp=sp-32" },
		{ "stp q0,q1,[sp,32]", "e00701ad", "[sp+32] store32" },
		{ "ldp x29,x30,[sp],32", "fd7bc2a8", "[sp+0] x29 x30 sp=sp+32" },
		{ "str w0,[sp,12]", "e00f00b9", "[sp+12] store4:x0" },
		{ "str xzr,[sp,8]", "ff0700f9", "[sp+8] store8" },
		{ "sturb w1,[x29,-1]", "a1f31f38", "[x29-1] store1:x1" },
		{ "str x30,[sp,-16]!", "fe0f1ff8", "[sp-16] store8:x30 sp=sp-16" },
		{ "ldr x0,[x1,x2]", "206862f8", "indexed x0" },
		{ "mov x29,sp", "fd030091", "x29=sp+0" },
		{ "mov x19,x0", "f30300aa", "x19=x0+0" },
		{ "mov w19,w0", "f303002a", "x19=x0/4" },
		{ "mov x0,xzr", "e0031faa", "x0" },
		{ "sub sp,sp,4096", "ff0740d1", "sp=sp-4096" },
		{ "cmp x0,1", "1f0400f1", "" },
		{ "adrp", "00000090", "x0 emulated" },
		{ "fmov x0,d0", "0000669e", "x0" },
		{ "fmov d0,x0", "0000679e", "" },
		{ "literal load", "40000058", "[+4104] x0 refused" },
		{ "ldxr", "207c5fc8", "[x1+0] x0 opens refused" },
		{ "stxr", "207c02c8", "[x1+0] store0 x2 closes refused" },
		{ "svc", "010000d4", "store0 all refused" },
		{ "brk", "000020d4", "trap store0 all refused" },
		{ "cut short", "c0035f", NULL },
	};
	struct cursor ret = test_cursor(t, "c0035fd6");
	struct insn insn;

	check_rows(t, &arch_arm64, rows, COUNT(rows));
	CHECK(t, "unaligned", !arch_arm64.decode((struct bytes){ ret.base, 4 }, VADDR + 2, &insn));
}

static void check_consistent(struct test *t, const struct arch *arch, const struct insn *insn)
{
	CHECK(t, "only general registers", insn->regs_written >> arch->pc == 0);
	CHECK(t, "a size implies a store", !insn->store_size || insn->writes_memory);
	CHECK(t, "a source implies a size", insn->stored_reg == ARCH_NO_REG || insn->store_size);
	CHECK(t, "an index hides the address", !insn->indexed || !insn->address.known);
	CHECK(t, "refused is not emulated", !insn->unprobeable || !insn->emulated);
	if (insn->copy_to != ARCH_NO_REG)
		CHECK(t, "a copy is a write",
		      insn->regs_written >> insn->copy_to & 1 && insn->copy_from < arch->pc);
}

TEST(random_bytes)
{
	for (unsigned i = 0; i < 200000; i++) {
		const struct arch *arch = i & 1 ? &arch_x86_64 : &arch_arm64;
		uint64_t words[2] = { test_random(t), test_random(t) };
		struct bytes code = { (const uint8_t *)words, sizeof(words) };
		uint64_t vaddr = test_random(t) << 2;
		struct insn insn, again;

		if (!arch->decode(code, vaddr, &insn))
			continue;
		check_consistent(t, arch, &insn);
		code.n = insn.length;
		CHECK(t, "its own bytes suffice",
		      arch->decode(code, vaddr, &again) && again.length == insn.length);
		code.n--;
		CHECK(t, "fewer do not", !arch->decode(code, vaddr, &again));
	}
}

TEST(register_names)
{
	static const struct {
		const struct arch *arch;
		const char *name;
		unsigned reg, size, shift;
		int perf_index;
	} rows[] = {
		{ &arch_x86_64, "di", 5, 8, 0, 5 },   { &arch_x86_64, "rdx", 1, 8, 0, 3 },
		{ &arch_x86_64, "ebx", 3, 4, 0, 1 },  { &arch_x86_64, "sil", 4, 1, 0, 4 },
		{ &arch_x86_64, "ch", 2, 1, 8, 2 },   { &arch_x86_64, "r9w", 9, 2, 0, 17 },
		{ &arch_x86_64, "rip", 16, 8, 0, 8 }, { &arch_x86_64, "xmm0", ARCH_NO_REG },
		{ &arch_arm64, "w3", 3, 4, 0, 3 },    { &arch_arm64, "lr", 30, 8, 0, 30 },
		{ &arch_arm64, "sp", 31, 8, 0, 31 },  { &arch_arm64, "x31", ARCH_NO_REG },
		{ &arch_arm64, "wp", ARCH_NO_REG },   { &arch_arm64, "", ARCH_NO_REG },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		unsigned size, shift, reg = rows[i].arch->reg_parse(rows[i].name, &size, &shift);

		if (!CHECK_EQ(t, rows[i].name, reg, rows[i].reg) || reg == ARCH_NO_REG)
			continue;
		CHECK_EQ(t, rows[i].name, size, rows[i].size);
		CHECK_EQ(t, rows[i].name, shift, rows[i].shift);
		CHECK_EQ(t, rows[i].name, rows[i].arch->reg_perf_index(reg), rows[i].perf_index);
		CHECK(t, rows[i].name, !rows[i].arch->reg_is_vector(reg));
	}
	CHECK(t, "xmm0", arch_x86_64.reg_is_vector(17) && !arch_x86_64.reg_name(17));
	CHECK(t, "v0", arch_arm64.reg_is_vector(64) && !arch_arm64.reg_name(64));
}

TEST(lookup)
{
	CHECK(t, "by machine", arch_by_machine(EM_AARCH64) == &arch_arm64);
	CHECK(t, "32-bit x86", !arch_by_machine(EM_386));
	CHECK(t, "host", arch_host());
}
