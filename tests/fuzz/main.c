/* main.c - libFuzzer's entry points. $FUZZ_TARGET names the target. */
#include <stdio.h>

#include "fuzz.h"

#define MUTATION_WINDOW 24

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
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
	{ "go_table", fuzz_go_table }, { "btf", fuzz_btf },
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

/* A byte more or less moves every section of an ELF image, which is then refused at once. So most
 * changes to one stay inside a section, and small sections get as many as large ones. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
	struct elf_section section = { 0 };
	struct err e;
	struct elf *elf = size >= SELFMAG && memcmp(data, ELFMAG, SELFMAG) == 0 && rand_r(&seed) % 8
				  ? elf_open_memory((struct bytes){ data, size }, "image", &e)
				  : NULL;

	if (elf && elf->n_sections)
		section = elf->sections[(size_t)rand_r(&seed) % elf->n_sections];
	elf_close(elf);
	if (!section.size || section.type == SHT_NULL || section.type == SHT_NOBITS)
		return LLVMFuzzerMutate(data, size, room);

	size_t start = (size_t)rand_r(&seed) % section.size;
	size_t length = MIN(section.size - start, MUTATION_WINDOW);
	LLVMFuzzerMutate(data + section.offset + start, length, length);
	return size;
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
