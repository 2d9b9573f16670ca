#include "arch/access.h"
#include "check.h"

/* What DWARF register N holds. */
#define R(n) (UINT64_C(0x1122334455) * ((n) + 1))
#define ZERO_FLAG 0x40

/* A size of 0 means that the registers do not show the access. */
static const struct {
	const struct arch *arch;
	const char *name, *hex;
	unsigned size;
	uint64_t address, first_word;
} rows[] = {
	{ &arch_x86_64, "mov %esi,0x18(%rdi)", "897718", 4, R(5) + 0x18, R(4) },
	{ &arch_x86_64, "mov %r9,-8(%r12,%r13,4)", "4f894cacf8", 8, R(12) + 4 * R(13) - 8, R(9) },
	{ &arch_x86_64, "mov %ah,(%rbx)", "8823", 1, R(3), R(0) >> 8 },
	{ &arch_x86_64, "mov %sil,(%rsp)", "40883424", 1, R(7), R(4) },
	{ &arch_x86_64, "movw $-2,0x100(%rip)", "66c70500010000feff", 2, R(16) + 0x100, 0xfffe },
	{ &arch_x86_64, "movq $-2,0x4000(,%rcx,8)", "48c704cd00400000feffffff", 8,
	  8 * R(2) + 0x4000, UINT64_MAX - 1 },
	{ &arch_x86_64, "mov %edx,(%r13)", "41895500", 4, R(13), R(1) },
	{ &arch_x86_64, "lock cmpxchg %rdx,(%rdi)", "f0480fb117", 8, R(5), R(1) },
	{ &arch_x86_64, "sete (%rdi)", "0f9407", 1, R(5), 1 },
	{ &arch_x86_64, "setg (%rdi)", "0f9f07", 1, R(5), 0 },
	{ &arch_x86_64, "movswq 2(%rdi),%rcx", "480fbf4f02", 2, R(5) + 2, R(2) },
	{ &arch_x86_64, "mov (%rdi),%rdi", "488b3f" },
	{ &arch_x86_64, "addl $1,(%rdi)", "830701" },
	{ &arch_x86_64, "xchg %eax,(%rdi)", "8707" },
	{ &arch_x86_64, "mov %eax,%fs:8", "6489042508000000" },
	{ &arch_x86_64, "movsd %xmm0,(%rdi)", "f20f1107" },
	{ &arch_x86_64, "mov %eax,(%edi)", "678907" },
	{ &arch_x86_64, "mov %eax,%edi", "89c7" },
	{ &arch_arm64, "str w1, [x0, #24]", "011800b9", 4, R(0) + 24, R(1) },
	{ &arch_arm64, "strb wzr, [sp, #1]", "ff070039", 1, R(31) + 1, 0 },
	{ &arch_arm64, "sturh w2, [x3, #-2]", "62e01f78", 2, R(3) - 2, R(2) },
	{ &arch_arm64, "str x2, [x3], #8", "628400f8", 8, R(3), R(2) },
	{ &arch_arm64, "str x2, [x3, #-16]!", "620c1ff8", 8, R(3) - 16, R(2) },
	{ &arch_arm64, "str x2, [x3, x4, lsl #3]", "627824f8", 8, R(3) + 8 * R(4), R(2) },
	{ &arch_arm64, "str w2, [x3, w4, uxtw]", "624824b8", 4, R(3) + (uint32_t)R(4), R(2) },
	{ &arch_arm64, "stlr w5, [x6]", "c5fc9f88", 4, R(6), R(5) },
	{ &arch_arm64, "stp w1, w2, [x0, #-8]", "01083f29", 8, R(0) - 8,
	  R(2) << 32 | (uint32_t)R(1) },
	{ &arch_arm64, "stp x1, x2, [x0], #16", "010881a8", 16, R(0), R(1) },
	{ &arch_arm64, "ldr x1, [x0]", "010040f9" },
	{ &arch_arm64, "str d0, [x0]", "000000fd" },
	{ &arch_arm64, "stp d0, d1, [x0]", "0004006d" },
	{ &arch_arm64, "stxr w3, x1, [x0]", "017c03c8" },
	{ &arch_arm64, "stadd x1, [x0]", "1f0021f8" },
};

TEST(registers_give_the_address_and_the_bytes)
{
	struct access_state state = { .flags = ZERO_FLAG };

	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		state.regs[reg] = R(reg);
	for (size_t i = 0; i < COUNT(rows); i++) {
		struct cursor c = test_cursor(t, rows[i].hex);
		unsigned size = MIN(rows[i].size, 8);
		struct access access;
		bool is_known =
			access_decode(rows[i].arch, cursor_bytes(&c, c.len), &state, &access);

		if (!CHECK_EQ(t, rows[i].name, is_known, size != 0) || !is_known)
			continue;
		CHECK_EQ(t, rows[i].name, access.size, rows[i].size);
		CHECK_EQ(t, rows[i].name, access.address, rows[i].address);
		CHECK_EQ(t, rows[i].name, load_le(access.bytes, size),
			 bits_low(rows[i].first_word, size * 8));
	}
}
