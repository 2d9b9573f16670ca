#include "host/kallsyms.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/sort.h"
#include "elf/elf.h"

#define MAX_FILE_SIZE (256 << 20)
/* The list gives no sizes, and leaves out generated code. */
#define MAX_FUNCTION_SIZE (128 << 10)

/* "ADDRESS TYPE NAME", and for a module's a tab and "[MODULE]". */
static void parse_line(char *line, struct arena *a, struct kallsyms *k)
{
	char *rest;
	uint64_t address = strtoull(line, &rest, 16);

	if (!address || strnlen(rest, 4) < 4)
		return;

	char *name = rest + 3, *tab = strchr(name, '\t');
	if (tab)
		*tab = '\0';
	if (str_equal(name, "_text"))
		k->text = address;
	if (str_equal(name, "_stext"))
		k->stext = address;

	bool is_code = strchr("tTwW", rest[1]) && !str_equal(name, "_etext");
	*ARENA_PUSH(a, k) = (struct kallsym){ .address = address,
					      .name = is_code ? name : NULL,
					      .module = tab ? tab + 1 : NULL,
					      .label = name,
					      .letter = rest[1] };
}

struct kallsyms kallsyms_parse(char *text, struct arena *a)
{
	struct kallsyms k = { 0 };

	for (char *line; (line = strsep(&text, "\n"));)
		parse_line(line, a, &k);
	if (k.n)
		SORT_LIST(&k, sort_by_u64);
	return k;
}

struct kallsyms kallsyms_read(struct arena *a)
{
	return kallsyms_parse(file_read(a, "/proc/kallsyms", MAX_FILE_SIZE, NULL), a);
}

uint64_t kallsyms_text_address(void)
{
	FILE *list = fopen("/proc/kallsyms", "re");
	uint64_t address = 0;
	char line[1024];

	if (!list)
		return 0;
	while (fgets(line, sizeof(line), list)) {
		if (str_ends(line, " _stext\n")) {
			address = strtoull(line, NULL, 16);
			break;
		}
	}
	fclose(list);
	return address;
}

const struct kallsym *kallsyms_covering(const struct kallsyms *k, uint64_t address)
{
	size_t low = sort_count_up_to(k->at, k->n, sizeof(*k->at), address);

	if (!low || !k->at[low - 1].name || address - k->at[low - 1].address >= MAX_FUNCTION_SIZE)
		return NULL;
	return &k->at[low - 1];
}

struct bytes kallsyms_build_id(struct arena *a)
{
	size_t size = 0;
	const char *notes = file_read(a, "/sys/kernel/notes", 1 << 20, &size);
	struct cursor c = cursor_over(notes, notes ? size : 0);
	struct elf_note note;

	while (elf_next_note(&c, &note))
		if (note.type == NT_GNU_BUILD_ID && str_equal(note.owner, "GNU"))
			return note.data;
	return (struct bytes){ 0 };
}
