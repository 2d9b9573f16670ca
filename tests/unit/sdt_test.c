#include "elf/sdt.h"

#include "check.h"

struct row {
	const char *text, *want;
};

static const char *describe(struct test *t, const struct arch *arch, const char *text)
{
	static const char *const operands[] = { "unknown", "constant", "register", "vector",
						"tls",     "memory",   "address" };
	struct arena *a = &t->arena;
	struct sdt_arg arg = sdt_parse_arg(arch, text, a);
	const char *type = arg.is_float ? "f" : arg.is_signed ? "s" : "u";
	const char *shown = arena_printf(a, "%s%u %s", type, arg.size, operands[arg.operand]);

	if (arg.symbol)
		shown = arena_printf(a, "%s %s", shown, arg.symbol);
	if (arg.base != ARCH_NO_REG)
		shown = arena_printf(a, "%s r%u%s", shown, arg.base, arg.base_shift ? " high" : "");
	if (arg.index != ARCH_NO_REG)
		shown = arena_printf(a, "%s r%u:%u%s*%u", shown, arg.index, arg.index_size,
				     arg.index_is_unsigned ? "u" : "", arg.scale);
	return arg.offset ? arena_printf(a, "%s %lld", shown, (long long)arg.offset) : shown;
}

TEST(x86_64_operands)
{
	static const struct row rows[] = {
		{ "-4@%r10d", "s4 register r10" },
		{ "-1@%sil", "s1 register r4" },
		{ "1@%ah", "u1 register r0 high" },
		{ "%rdi", "u8 register r5" },
		{ "-4@$-5", "s4 constant -5" },
		{ "8@$0x10", "u8 constant 16" },
		{ "8@$-9223372036854775808", "u8 constant -9223372036854775808" },
		{ "8@$table+8", "u8 address table 8" },
		{ "-2@-4(%rdx)", "s2 memory r1 -4" },
		{ "-20(%rbp)", "u8 memory r6 -20" },
		{ "-4@depth(%rip)", "s4 memory depth" },
		{ "-4@8+table(%rip)", "s4 memory table 8" },
		{ "-4@count.0-4(%rip)", "s4 memory count.0 -4" },
		{ "-8@(%rcx,%r8,8)", "s8 memory r2 r8:8*8" },
		{ "1@3(%rax,%rbx)", "u1 memory r0 r3:8*1 3" },
		{ "-4@table(,%rdi,4)", "s4 memory table r5:8*4" },
		{ "4@depth", "u4 memory depth" },
		{ "8f@8(%rsp)", "f8 memory r7 8" },
		{ "4f@%xmm0", "f4 vector r17" },
		{ "-4@%fs:calls@tpoff", "s4 tls" },
		{ "-4@calls@DTPOFF(%rax)", "s4 tls" },
		{ "8@depth@GOTPCREL(%rip)", "u8 unknown" },
		{ "8@16(%rip)", "u8 unknown" },
		{ "8@(%eax)", "u8 unknown" },
		{ "8@a-b(%rip)", "u8 unknown" },
		{ "8@(%rax,%rbx,3)", "u8 unknown" },
		{ "8@(%rax", "u8 unknown" },
		{ "8@$99999999999999999999", "u8 unknown" },
		{ "3@%rax", "u8 unknown" },
		{ "4@", "u4 unknown" },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_STR(t, rows[i].text, describe(t, &arch_x86_64, rows[i].text), rows[i].want);
}

TEST(arm64_operands)
{
	static const struct row rows[] = {
		{ "-4@x3", "s4 register r3" },
		{ "4@w30", "u4 register r30" },
		{ "8@sp", "u8 register r31" },
		{ "-4@5", "s4 constant 5" },
		{ "-4@#-5", "s4 constant -5" },
		{ "8@xzr", "u8 constant" },
		{ "8@[x1]", "u8 memory r1" },
		{ "-8@[sp, 8]", "s8 memory r31 8" },
		{ "-8@[x29, #-16]", "s8 memory r29 -16" },
		{ "1@[x0, x1]", "u1 memory r0 r1:8*1" },
		{ "8@[x0, x1, lsl 3]", "u8 memory r0 r1:8*8" },
		{ "-4@[x0, w1, sxtw #2]", "s4 memory r0 r1:4*4" },
		{ "1@[x0, w1, uxtw]", "u1 memory r0 r1:4u*1" },
		{ "-4@[x0, #:lo12:depth+4]", "s4 memory depth 4" },
		{ "8f@d0", "f8 vector r64" },
		{ "4@[x0, #:tprel_lo12_nc:calls]", "u4 tls" },
		{ "8@[x0, w1]", "u8 unknown" },
		{ "8@[sp, 8]!", "u8 unknown" },
		{ "8f@1.5", "f8 unknown" },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_STR(t, rows[i].text, describe(t, &arch_arm64, rows[i].text), rows[i].want);
}
