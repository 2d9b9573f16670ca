/* elf_dump MODE FILE [ARGUMENT...]: prints what the readers of a binary see, for elf_test.py. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "dwarf/cfi.h"
#include "elf/debugfile.h"
#include "elf/loader.h"
#include "elf/sdt.h"
#include "elf/symbols.h"

struct job {
	struct arena arena;
	struct elf *elf, *debug;
	struct debug_search search;
	const char *path, *argument;
	struct err e;
};

static const char *or_dash(const char *text)
{
	return text && *text ? text : "-";
}

static bool dump_headers(struct job *j)
{
	const struct elf *elf = j->elf;

	for (const struct elf_segment *s = elf->segments; s != elf->segments + elf->n_segments; s++)
		printf("segment %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 "\n", s->offset,
		       s->vaddr, s->file_size, s->memory_size);
	for (size_t i = 1; i < elf->n_sections; i++)
		printf("section %s %" PRIx64 " %" PRIx64 " %" PRIx64 "\n", elf->sections[i].name,
		       elf->sections[i].vaddr, elf->sections[i].offset, elf->sections[i].size);
	for (size_t i = 0; i < elf->needed.n; i++)
		printf("needed %s\n", elf->needed.at[i]);
	printf("id %s\nsoname %s\ninterpreter %s\nlibrary %d\n", or_dash(elf->build_id),
	       or_dash(elf->soname), or_dash(elf->interpreter), elf->is_library);
	return true;
}

static bool dump_section(struct job *j)
{
	const char *const names[] = { ".debug_info", ".debug_str", ".debug_line", j->argument };
	struct bytes data;

	elf_preload(j->elf, names, COUNT(names));
	return elf_section_data(j->elf, elf_section(j->elf, j->argument), &data, &j->e) &&
	       (!data.n || fwrite(data.at, 1, data.n, stdout) == data.n);
}

/* Reads an address, and a mapping's start and offset. Prints the address's file offset, that
 * offset's address, and the load bias. */
static bool dump_address(struct job *j)
{
	uint64_t vaddr, start, map_offset, offset, bias;

	if (scanf("%" SCNx64 " %" SCNx64 " %" SCNx64, &vaddr, &start, &map_offset) != 3 ||
	    !elf_vaddr_to_offset(j->elf, vaddr, &offset) ||
	    !elf_offset_to_vaddr(j->elf, offset, &vaddr) ||
	    !elf_load_bias(j->elf, start, map_offset, &bias))
		return false;
	printf("%" PRIx64 " %" PRIx64 " %" PRIx64 "\n", offset, vaddr, bias);
	return true;
}

static bool dump_relocs(struct job *j)
{
	size_t n;
	const struct elf_reloc *relocs = elf_relocs(j->elf, &n);

	for (size_t i = 0; i < n; i++)
		printf("%" PRIx64 " %x %s %" PRIx64 " %d\n", relocs[i].vaddr, relocs[i].type,
		       or_dash(relocs[i].symbol), relocs[i].addend, relocs[i].kind);
	return true;
}

static bool is_found_by_name(struct job *j, struct symbols *s, const struct symbol *symbol)
{
	struct symbol_list named = { 0 };

	symbols_named(s, symbol->name, &j->arena, &named);
	for (size_t i = 0; i < named.n; i++)
		if (named.at[i] == symbol)
			return true;
	return false;
}

/* After each symbol come the names that cover its last byte and that start where it does. */
static bool dump_symbols(struct job *j)
{
	struct symbols *s = symbols_open(j->elf, j->debug);
	size_t n;
	const struct symbol *all = symbols_all(s, &n);
	bool ok = true;

	for (const struct symbol *y = all; y < all + n && ok; y++) {
		const struct symbol *covering = symbols_covering(s, y->vaddr + MAX(y->size, 1) - 1);
		struct symbol_list starting = { 0 };

		symbols_starting_at(s, y->vaddr, &j->arena, &starting);
		printf("%s\t%s%s\t%" PRIx64 "\t%" PRIu64 "\t%c\t%d\t%s\t%s\t%s\n", y->name,
		       y->is_old_version ? "@" : "", or_dash(y->version), y->vaddr, y->size,
		       "FIDTO"[y->kind], y -> is_exported, or_dash(y->source),
		       covering ? covering -> name : "-", starting.n ? starting.at[0]->name : "-");
		ok = is_found_by_name(j, s, y) ||
		     err_set(&j->e, ERR_NOT_FOUND, "%s is not in the index", y->name);
	}
	symbols_close(s);
	return ok;
}

static void print_row(const struct frame_row *row)
{
	printf("%" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %d %d %" PRIx64, row->start,
	       row->end, row->function_start, row->function_end, row->is_signal_frame,
	       row->return_is_signed, row->lsda);
	if (row->cfa.kind == FRAME_IN_REGISTER)
		printf(" r%u%+" PRId64, row->cfa.reg, row->cfa.offset);
	else
		printf(" exp");
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++) {
		const struct frame_rule *rule = &row->regs[reg];

		if (rule->kind == FRAME_AT_OFFSET || rule->kind == FRAME_IS_OFFSET)
			printf(" %u=%c%+" PRId64, reg, rule->kind == FRAME_AT_OFFSET ? 'c' : 'v',
			       rule->offset);
		else if (rule->kind == FRAME_IN_REGISTER)
			printf(" %u=r%u", reg, rule->reg);
		else if (rule->kind == FRAME_AT_EXPRESSION || rule->kind == FRAME_IS_EXPRESSION)
			printf(" %u=%sexp", reg, rule->kind == FRAME_IS_EXPRESSION ? "v" : "");
	}
	printf("\n");
}

/* A row for each address on standard input. */
static bool dump_frames(struct job *j)
{
	struct frames *frames = cfi_open(j->elf, j->debug);
	struct frame_row row;
	char line[32];

	while (fgets(line, sizeof(line), stdin)) {
		if (cfi_find(frames, strtoull(line, NULL, 16), &row))
			print_row(&row);
		else
			printf("none\n");
	}
	cfi_close(frames);
	return true;
}

static bool dump_markers(struct job *j)
{
	struct sdt_list markers = { 0 };
	bool ok = sdt_read(j->elf, &j->arena, &markers, &j->e);

	for (size_t i = 0; i < markers.n; i++) {
		const struct sdt_marker *m = &markers.at[i];

		printf("%s %s %" PRIx64 " %" PRIx64, m->provider, m->name, m->vaddr,
		       m->semaphore_vaddr);
		for (size_t k = 0; k < m->n_args; k++)
			printf(" %s%s", m->args[k].operand == SDT_UNKNOWN ? "?" : "",
			       m->args[k].text);
		printf("\n");
	}
	return ok;
}

static bool dump_libraries(struct job *j)
{
	struct strings paths = { 0 };

	loader_needed(j->elf, &j->arena, &paths);
	for (size_t i = 0; i < paths.n; i++)
		puts(paths.at[i]);
	return true;
}

static bool dump_debug_file(struct job *j)
{
	return j->debug && debugfile_has_dwarf(j->debug) && puts(j->debug->path) >= 0;
}

static bool print_and_close(struct elf *found)
{
	bool ok = found && puts(found->path) >= 0;

	elf_close(found);
	return ok;
}

static bool dump_alternate(struct job *j)
{
	return j->debug && print_and_close(debugfile_find_alternate(j->debug, &j->search, &j->e));
}

static bool dump_split(struct job *j)
{
	return print_and_close(debugfile_find_package(j->elf, j->path, &j->search)) ||
	       print_and_close(debugfile_find_dwo(j->path, "/gone", j->argument, &j->search));
}

static uint64_t next_random(uint64_t *state)
{
	*state = *state * UINT64_C(6364136223846793005) + 1442695040888963407;
	return *state >> 24;
}

static void read_everything(struct job *j)
{
	struct frames *frames = cfi_open(j->elf, NULL);
	struct frame_row row;
	struct bytes data;
	uint64_t value;

	for (size_t i = 0; i < j->elf->n_sections; i++)
		elf_section_data(j->elf, &j->elf->sections[i], &data, &j->e);
	for (uint64_t vaddr = j->elf->entry - 0x80; vaddr != j->elf->entry + 0x400; vaddr += 8) {
		cfi_find(frames, vaddr, &row);
		elf_vaddr_to_offset(j->elf, vaddr, &value);
	}
	cfi_close(frames);
	dump_symbols(j);
	dump_relocs(j);
	dump_markers(j);
	print_and_close(debugfile_find_alternate(j->elf, &j->search, &j->e));
	if (debugfile_find(j->elf, j->path, &j->search, &j->debug, &j->e) && j->debug != j->elf)
		elf_close(j->debug);
}

/* Spoils a few bytes of the headers or of one section, since most of a small file is padding. */
static void spoil(const struct elf *elf, uint8_t *copy, uint64_t *state)
{
	const struct elf_section *s = &elf->sections[next_random(state) % elf->n_sections];
	uint64_t start = s->offset, size = s->size;

	if (!size || s->type == SHT_NOBITS || next_random(state) % 4 == 0) {
		size = MIN(elf->file.n, 2048);
		start = next_random(state) % 2 ? 0 : elf->file.n - size;
	}
	for (uint64_t n = 1 + next_random(state) % 6; n; n--) {
		uint64_t value = next_random(state);

		copy[start + next_random(state) % size] = value % 3 ? (uint8_t)(value >> 8) : 0xff;
	}
}

/* Each copy is a heap block of its exact size, so that the sanitiser sees any overrun. */
static bool mutate(struct job *j)
{
	unsigned opened = 0, refused = 0;
	uint64_t state = 1;

	for (unsigned long round = strtoul(j->argument, NULL, 10); round; round--) {
		struct job trial = { .path = j->path };
		bool is_cut = round % 8 == 0;
		size_t size = is_cut ? next_random(&state) % j->elf->file.n : j->elf->file.n;
		uint8_t *copy = memcpy(heap_alloc(size), j->elf->file.at, size);

		if (!is_cut)
			spoil(j->elf, copy, &state);
		trial.elf = elf_open_memory((struct bytes){ copy, size }, j->path, &trial.e);
		bool is_wrong = trial.elf ? is_cut : !*trial.e.cause || !*trial.e.remedy;
		*(trial.elf ? &opened : &refused) += 1;
		if (trial.elf)
			read_everything(&trial);
		elf_close(trial.elf);
		arena_free(&trial.arena);
		free(copy);
		if (is_wrong)
			return err_set(&j->e, ERR_BAD_FILE, "round %lu was not refused rightly",
				       round);
	}
	fprintf(stderr, "%u %u\n", opened, refused);
	return true;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		bool (*run)(struct job *j);
	} modes[] = {
		{ "headers", dump_headers },  { "section", dump_section },
		{ "relocs", dump_relocs },    { "symbols", dump_symbols },
		{ "frames", dump_frames },    { "markers", dump_markers },
		{ "needed", dump_libraries }, { "debug", dump_debug_file },
		{ "split", dump_split },      { "alternate", dump_alternate },
		{ "mutate", mutate },         { "address", dump_address },
	};
	struct job j = { .search = { .debug_file = getenv("DEBUG_FILE"),
				     .symfs = getenv("SYMFS"),
				     .root = getenv("ROOT") } };
	bool ok = false;

	if (argc < 3)
		return 2;
	j.path = argv[2];
	j.argument = argc > 3 ? argv[3] : "";
	j.elf = elf_open_rooted(j.search.root, j.path, &j.e);
	if (j.elf && debugfile_find(j.elf, j.path, &j.search, &j.debug, &j.e))
		for (size_t i = 0; i < COUNT(modes); i++)
			if (str_equal(argv[1], modes[i].name))
				ok = modes[i].run(&j);
	if (!ok)
		fprintf(stderr, "%s\nremedy: %s\n", j.e.cause, j.e.remedy);
	if (j.debug != j.elf)
		elf_close(j.debug);
	elf_close(j.elf);
	arena_free(&j.arena);
	return ok ? 0 : 3;
}
