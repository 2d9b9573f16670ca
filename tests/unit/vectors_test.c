#include "arch/vectors.h"
#include "check.h"

#define X87 0xffff0000

TEST(registers_that_an_instruction_writes)
{
	static const struct {
		const struct arch *arch;
		const char *name, *hex;
		uint32_t want;
	} rows[] = {
		{ &arch_x86_64, "push %rbp", "55", 0 },
		{ &arch_x86_64, "endbr64", "f3 0f 1e fa", 0 },
		{ &arch_x86_64, "addsd %xmm1,%xmm0", "f2 0f 58 c1", 1 },
		{ &arch_x86_64, "movapd %xmm0,%xmm9", "66 44 0f 28 c8", 1 << 9 },
		{ &arch_x86_64, "movsd %xmm0,(%rsp)", "f2 0f 11 04 24", 0 },
		{ &arch_x86_64, "movaps, as a store to %xmm2", "0f 29 c2", 1 << 2 },
		{ &arch_x86_64, "movq %xmm0,%rax", "66 48 0f 7e c0", 0 },
		{ &arch_x86_64, "movq %xmm0,%xmm3", "f3 0f 7e d8", 1 << 3 },
		{ &arch_x86_64, "ucomisd %xmm1,%xmm0", "66 0f 2e c1", 0 },
		{ &arch_x86_64, "psrlq $1,%xmm5", "66 0f 73 d5 01", 1 << 5 },
		{ &arch_x86_64, "roundsd $9,%xmm1,%xmm2", "66 0f 3a 0b d1 09", 1 << 2 },
		{ &arch_x86_64, "vaddsd %xmm1,%xmm2,%xmm11", "c5 6b 58 d9", 1 << 11 },
		{ &arch_x86_64, "vzeroall", "c5 fc 77", UINT32_MAX },
		{ &arch_x86_64, "fldt 8(%rsp)", "db 6c 24 08", X87 },
		{ &arch_x86_64, "xrstor (%rsp)", "0f ae 2c 24", UINT32_MAX },
		{ &arch_arm64, "add x0, x0, #1", "00 04 00 91", 0 },
		{ &arch_arm64, "fadd d2, d0, d1", "02 28 61 1e", 1 << 2 },
		{ &arch_arm64, "fcmp d0, d1", "00 20 61 1e", 0 },
		{ &arch_arm64, "fmov x1, d0", "01 00 66 9e", 0 },
		{ &arch_arm64, "scvtf d3, w0", "03 00 62 1e", 1 << 3 },
		{ &arch_arm64, "str d0, [sp]", "e0 03 00 fd", 0 },
		{ &arch_arm64, "ldp d8, d9, [sp]", "e8 27 40 6d", 3 << 8 },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct cursor c = test_cursor(t, rows[i].hex);

		CHECK_EQ(t, rows[i].name, vectors_written(rows[i].arch, cursor_bytes(&c, c.len)),
			 rows[i].want);
	}
}
