/* main.c - libFuzzer's entry points. $FUZZ_TARGET names the target. */
#include <stdio.h>

#include "fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct {
	const char *name;
	fuzz_target *run;
} targets[] = {
	{ "inflate", fuzz_inflate },   { "zstd", fuzz_zstd },     { "xz", fuzz_xz },
	{ "demangle", fuzz_demangle }, { "insn", fuzz_insn },     { "elf", fuzz_elf },
	{ "dwarf", fuzz_dwarf },       { "sites", fuzz_sites },   { "spec", fuzz_spec },
	{ "plan", fuzz_plan },         { "format", fuzz_format }, { "perfdata", fuzz_perfdata },
};

static fuzz_target *chosen;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *name = getenv("FUZZ_TARGET");

	(void)argc;
	(void)argv;
	for (size_t i = 0; i < COUNT(targets); i++) {
		if (!name)
			puts(targets[i].name);
		else if (str_equal(name, targets[i].name))
			chosen = targets[i].run;
	}
	if (name && !chosen)
		fprintf(stderr, "there is no fuzz target '%s'\n", name);
	if (!chosen)
		exit(name ? 2 : 0);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct arena a = { 0 };

	chosen((struct bytes){ data, size }, &a);
	arena_free(&a);
	return 0;
}

char *fuzz_text(struct bytes input)
{
	char *text = strndup((const char *)input.at, input.n);

	DEMAND(text);
	return text;
}

uint8_t *fuzz_bytes(size_t size, struct bytes pattern)
{
	uint8_t *bytes = heap_alloc(MAX(size, 1));

	for (size_t i = 0; pattern.n && i < size; i += pattern.n)
		memcpy(bytes + i, pattern.at, MIN(pattern.n, size - i));
	return bytes;
}

void fuzz_touch(const char *text)
{
	volatile size_t length = text ? strlen(text) : 0;

	(void)length;
}
