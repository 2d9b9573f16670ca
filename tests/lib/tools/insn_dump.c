/* insn_dump ARCH - decodes one instruction for each "ADDRESS HEXBYTES" line of standard input. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "arch/arch.h"

static const char *const kinds[] = {
	[INSN_PLAIN] = "plain",
	[INSN_NOP] = "nop",
	[INSN_JUMP] = "jump",
	[INSN_BRANCH] = "branch",
	[INSN_INDIRECT_JUMP] = "indirect-jump",
	[INSN_CALL] = "call",
	[INSN_INDIRECT_CALL] = "indirect-call",
	[INSN_RETURN] = "return",
	[INSN_TRAP] = "trap",
};

static unsigned digit(char c)
{
	return c <= '9' ? c - '0' : c - 'a' + 10;
}

static void dump(const struct arch *arch, const char *line)
{
	char *hex;
	uint64_t vaddr = strtoull(line, &hex, 16);
	uint8_t code[32];
	size_t n = 0;
	struct insn insn;

	for (hex += *hex == ' '; hex[0] && hex[1] && n < sizeof(code); hex += 2)
		code[n++] = digit(hex[0]) << 4 | digit(hex[1]);
	if (!arch->decode((struct bytes){ code, n }, vaddr, &insn)) {
		puts("none");
		return;
	}
	printf("%s %u %" PRIu64 " %" PRIu64 " %u %u %u %u %u %" PRId64 "\n", kinds[insn.kind],
	       insn.length, insn.target, insn.regs_written, insn.writes_memory, insn.store_size,
	       insn.stored_reg, insn.address.known, insn.address.base, insn.address.offset);
}

int main(int argc, char **argv)
{
	const struct arch *arch =
		argc == 2 && str_equal(argv[1], arch_arm64.name) ? &arch_arm64 : &arch_x86_64;
	char line[128];

	if (argc != 2 || !str_equal(argv[1], arch->name)) {
		fputs("usage: insn_dump x86_64|aarch64\n", stderr);
		return 2;
	}
	while (fgets(line, sizeof(line), stdin))
		dump(arch, line);
	return 0;
}
