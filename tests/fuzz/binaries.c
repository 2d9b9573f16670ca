/* binaries.c - targets whose input is an ELF image. */
#include "dwarf/lines.h"
#include "dwarf/ranges.h"
#include "dwarf/scopes.h"
#include "dwarf/search.h"
#include "dwarf/types.h"
#include "elf/go_runtime.h"
#include "fuzz.h"

/* These bound the targets' own loops, so that a time-out is the product's. */
#define MAX_SYMBOLS 64
#define MAX_ENTRIES 1000
#define MAX_DEPTH 32
#define MAX_FUNCTIONS 3

static struct module *open_image(struct bytes input)
{
	struct err e;
	struct elf *elf = elf_open_memory(input, "image", &e);

	return elf ? module_adopt(elf, "/proc/absent/image", NULL, &e) : NULL;
}

static void ask_about_address(struct module *m, uint64_t vaddr, struct arena *a)
{
	struct bytes code = elf_bytes_at(m->elf, vaddr);
	struct symbol_list found = { 0 };
	struct frame_row row;
	uint64_t offset;

	if (code.n)
		DEMAND(code.at >= m->elf->file.at &&
		       code.n <= (size_t)(m->elf->file.at + m->elf->file.n - code.at));
	if (elf_vaddr_to_offset(m->elf, vaddr, &offset))
		DEMAND(offset < m->elf->file.n);
	symbols_starting_at(module_symbols(m), vaddr, a, &found);
	symbols_covering(module_symbols(m), vaddr);
	if (cfi_find(module_frames(m), vaddr, &row))
		DEMAND(row.start <= vaddr && vaddr < row.end);
}

static void read_tables(struct elf *elf, struct arena *a)
{
	struct sdt_list markers = { 0 };
	struct bytes data;
	struct err e;
	size_t n;

	for (size_t i = 0; i < elf->n_sections; i++) {
		fuzz_touch(elf->sections[i].name);
		elf_section_data(elf, &elf->sections[i], &data, &e);
	}
	for (size_t i = 0; i < elf->needed.n; i++)
		fuzz_touch(elf->needed.at[i]);
	fuzz_touch(elf->interpreter);
	fuzz_touch(elf->soname);
	fuzz_touch(elf->runpath);

	const struct elf_reloc *relocs = elf_relocs(elf, &n);
	for (size_t i = 0; i < n; i++)
		fuzz_touch(relocs[i].symbol);
	sdt_read(elf, a, &markers, &e);
	for (size_t i = 0; i < markers.n; i++)
		fuzz_touch(markers.at[i].name);
}

void fuzz_elf(struct bytes input, struct arena *a)
{
	struct module *m = open_image(input);
	size_t n;

	if (!m)
		return;
	read_tables(m->elf, a);
	ask_about_address(m, m->elf->entry, a);

	const struct symbol *symbols = symbols_all(module_symbols(m), &n);
	for (size_t i = 0; i < MIN(n, MAX_SYMBOLS); i++) {
		struct symbol_list found = { 0 };

		symbols_named(module_symbols(m), symbols[i].name, a, &found);
		symbols_imports(module_symbols(m), symbols[i].name);
		fuzz_touch(symbols[i].version);
		fuzz_touch(symbols[i].source);
		ask_about_address(m, symbols[i].vaddr, a);
		ask_about_address(m, symbols[i].vaddr + symbols[i].size - 1, a);
	}
	module_close(m);
}

static void ask_about_type(const struct die *die, struct arena *a)
{
	struct die declared = types_of(die), type = types_complete(&declared);
	struct type_member_list members = { 0 };
	uint64_t size, counts[TYPE_MAX_DIMENSIONS];
	struct type_member member;

	fuzz_touch(types_name(&declared, a));
	types_size(&type, &size);
	types_is_signed(&type);
	types_members(&type, a, &members);
	types_find_member(&type, "y", &member);
	if (type.tag == DW_TAG_array_type)
		types_dimensions(&type, counts);
}

static void ask_about_code(const struct die *die, struct arena *a)
{
	struct range_list ranges = { 0 };
	struct die_list found = { 0 };
	uint64_t entry;

	ranges_of(die, a, &ranges);
	if (!ranges_entry(die, &entry))
		return;
	lines_at(lines_of(die->unit), entry);
	scopes_at(die->unit->dwarf, entry, a, &found);
	scopes_around(die, a, &found);
	scopes_variables(die, a, &found);
}

static void walk(const struct die *die, unsigned depth, size_t *visited, struct arena *a)
{
	struct location_list locations = { 0 };
	struct die child;

	fuzz_touch(die_qualified_name(die, a));
	fuzz_touch(die_linkage_name(die));
	fuzz_touch(lines_file_of(die, DW_AT_decl_file));
	ranges_locations(die, DW_AT_location, a, &locations);
	ask_about_type(die, a);
	ask_about_code(die, a);
	DIE_EACH_CHILD(child, die)
	{
		if (depth == MAX_DEPTH || ++*visited > MAX_ENTRIES)
			break;
		walk(&child, depth + 1, visited, a);
	}
}

void fuzz_dwarf(struct bytes input, struct arena *a)
{
	struct module *m = open_image(input);
	struct dwarf *dw = m ? module_dwarf(m, NULL) : NULL;
	struct die_list found = { 0 };
	struct die root;

	if (dw) {
		search_function_entries(dw, "shift", false, a, &found);
		search_function_entries(dw, "*a*", true, a, &found);
		search_globals(dw, "origin", a, &found);
		search_types(dw, "point", 2, a, &found);
		lines_units_using(dw, "*.c", a, &found);
	}
	for (size_t position = 0, visited = 0;
	     dw && visited++ < MAX_ENTRIES && dwarf_next_unit(dw, &position, &root);) {
		scopes_unit_variables(&root, a, &found);
		scopes_unit_functions(&root, a, &found);
		walk(&root, 0, &visited, a);
	}
	module_close(m);
}

static void plan_text(struct module *m, const char *text, struct bytes noise, struct arena *a)
{
	struct plan_options options = { .may_slide = true, .max_sites = 32 };
	struct plan_list plans = { 0 };
	struct spec spec;
	struct err e;

	if (spec_parse(text, a, &spec, &e) && plan_make(m, &spec, &options, a, &plans, &e))
		fuzz_run_plans(&plans, noise, a);
}

void fuzz_sites(struct bytes input, struct arena *a)
{
	static const char *const endings[] = { " $vars", "%return $retval $params", ":2 $vars",
					       "+4 $vars" };
	struct module *m = open_image(input);
	size_t n, tried = 0;

	if (!m)
		return;
	plan_text(m, "%*:*", input, a);
	plan_text(m, "shift *p p->y current->x origin if by > 1", input, a);
	plan_text(m, "charge *order order->customer[1]", input, a);

	const struct symbol *symbols = symbols_all(module_symbols(m), &n);
	for (size_t i = 0; i < n && tried < MAX_FUNCTIONS; i++) {
		const struct symbol *symbol = &symbols[(i + input.n) % n];

		/* A semicolon would start a pattern, which reads source files. */
		if (symbol->kind > SYMBOL_IFUNC || strchr(symbol->name, ';'))
			continue;
		tried++;
		for (size_t j = 0; j < COUNT(endings); j++)
			plan_text(m, arena_printf(a, "%s%s", symbol->name, endings[j]), input, a);
	}
	module_close(m);
}

void fuzz_go_table(struct bytes input, struct arena *a)
{
	static const char *const specs[] = { "main.outer%return $arg1 $retval", "main.* $arg2",
					     "copied@main.go", "main.go:20", "outer:1" };
	struct module *m = open_image(input);
	const struct go_table *table = m ? module_go_table(m) : NULL;
	struct go_frame frames[GO_MAX_FRAMES];
	struct go_function function;
	size_t count;

	for (size_t i = 0; table && i < MIN(table->n_functions, MAX_SYMBOLS); i++) {
		if (!go_table_function(table, i, &function))
			continue;
		uint64_t end = go_table_end(table, &function);
		uint64_t middle = function.entry + (end - function.entry) / 2;

		DEMAND(function.entry <= end && end <= function.limit);
		go_table_count_parameters(&function, &count);
		for (size_t n = go_table_frames(table, &function, middle, frames); n--;) {
			fuzz_touch(frames[n].name);
			fuzz_touch(frames[n].file);
		}
		ask_about_address(m, middle, a);
	}
	if (m) {
		go_runtime_has_register_abi(m->elf);
		go_runtime_goroutine_id_offset(m->elf);
	}
	for (size_t i = 0; table && i < COUNT(specs); i++)
		plan_text(m, specs[i], input, a);
	module_close(m);
}
