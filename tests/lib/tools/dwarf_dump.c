/* Prints what the DWARF reader sees, for dwarf_test.py.
 *
 *   units FILE               each compilation unit's offset and line table offset
 *   entries FILE [UNIT...]   entries, attributes, ranges and location lists
 *   lines FILE [UNIT...]     line rows
 *   summary FILE             functions, scopes, variables and types, free of offsets
 *   names FILE COUNT         checks searches for COUNT names against a walk of everything
 *   mutate FILE ROUNDS       reads damaged copies */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/glob.h"
#include "base/sort.h"
#include "dwarf/lines.h"
#include "dwarf/private.h"
#include "dwarf/scopes.h"
#include "dwarf/search.h"
#include "dwarf/types.h"

static struct arena arena;
static const struct debug_search no_search;

static const char *or_dash(const char *text)
{
	return text ? text : "-";
}

static void print_ranges(const struct die *die)
{
	struct range_list ranges = { 0 };

	ranges_of(die, &arena, &ranges);
	for (size_t i = 0; i < ranges.n; i++)
		printf(" %" PRIx64 "-%" PRIx64, ranges.at[i].start, ranges.at[i].end);
}

static void print_locations(const struct die *die, unsigned name)
{
	struct location_list list = { 0 };

	ranges_locations(die, name, &arena, &list);
	for (const struct location *l = list.at; list.n--; l++)
		printf(" %" PRIx64 "-%" PRIx64 ":%u:%u:%u", l->range.start, l->range.end,
		       l->start_view, l->end_view, l->expression.n ? l->expression.at[0] : 0);
}

static void print_attr(const struct die *die, const struct attr *attr)
{
	bool is_location = attr->name == DW_AT_location || attr->name == DW_AT_frame_base;
	struct die target = { 0 };

	printf("A %u %u ", attr->name, attr->form);
	if (attr->name == DW_AT_decl_file || attr->name == DW_AT_call_file) {
		printf("file %s", or_dash(lines_file_of(die, attr->name)));
	} else if (attr->name == DW_AT_ranges) {
		printf("ranges");
		print_ranges(die);
	} else if (is_location && attr->class == ATTR_SECTION_OFFSET) {
		printf("locations");
		print_locations(die, attr->name);
	} else if (attr->class == ATTR_STRING) {
		printf("string %s", attr->string);
	} else if (attr->class == ATTR_BLOCK) {
		printf("block %zu %u", attr->block.n, attr->block.n ? attr->block.at[0] : 0);
	} else if (attr->class == ATTR_REFERENCE) {
		die_follow(attr, &target);
		printf("reference %" PRIu64, target.offset);
	} else {
		printf("number %" PRIu64, attr->number);
	}
	putchar('\n');
}

static void print_entries(const struct die *die, int depth)
{
	struct die child, parent = { 0 };
	struct attr attr;

	die_parent(die, &parent);
	printf("E %" PRIu64 " %u %" PRIu64 "\n", die->offset, die->tag, parent.offset);
	for (size_t i = 0; i < die->abbrev->n_attrs; i++)
		if (tree_attr(die, i, &attr))
			print_attr(die, &attr);
	if (depth < 100)
		DIE_EACH_CHILD(child, die)
	print_entries(&child, depth + 1);
}

static void print_lines(const struct die *root)
{
	const struct line_table *table = lines_of(root->unit);

	for (size_t i = 0; i < table->n_rows; i++) {
		const struct line_row *r = &table->rows[i];

		printf("%" PRIu64 " %u %u %u %u %d %d %d %d %u\n", r->vaddr, r->line, r->column,
		       r->file, r->discriminator, r->is_statement, r->prologue_end,
		       r->epilogue_begin, r->end_sequence, r->view);
	}
}

static void print_type(const char *label, const struct die *type, int depth)
{
	struct die peeled = types_peel(type), target = types_of(&peeled);
	struct type_member_list members = { 0 };
	uint64_t size;

	if (peeled.tag == DW_TAG_pointer_type && depth < 3)
		print_type(arena_printf(&arena, "%s*", label), &target, depth + 1);
	printf("type %s: %s, size %" PRId64 "%s%s\n", label, types_name(type, &arena),
	       types_size(type, &size) ? (int64_t)size : -1,
	       types_is_signed(type) ? ", signed" : "",
	       types_has_variants(type) ? ", variants" : "");
	if (depth < 3)
		types_members(type, &arena, &members);
	for (struct type_member *m = members.at, found; members.n--; m++) {
		const char *path = arena_printf(&arena, "%s.%s", label, or_dash(m->name));
		struct type_member_list inner = { 0 };

		printf("member %s: %" PRIu64 "+%u%s\n", path, m->bit_offset, m->bit_size,
		       m->is_virtual_base ? " virtual" : "");
		print_type(path, &m->type, depth + 1);
		if (!m->name || m->is_base)
			types_members(&m->type, &arena, &inner);
		for (size_t i = 0; i < inner.n; i++)
			if (inner.at[i].name && types_find_member(type, inner.at[i].name, &found))
				printf("found %s.%s: %" PRIu64 "%s\n", label, inner.at[i].name,
				       found.bit_offset, found.is_virtual_base ? " virtual" : "");
	}
}

static void print_function(struct dwarf *dw, const struct die *function)
{
	struct die_list scopes = { 0 }, around = { 0 };
	uint64_t entry = 0;

	printf("function %s in %s:", or_dash(die_qualified_name(function, &arena)),
	       path_base(or_dash(lines_file_of(function, DW_AT_decl_file))));
	print_ranges(function);
	scopes_around(function, &arena, &around);
	ranges_entry(function, &entry);
	const struct line_row *row = lines_at(lines_of(function->unit), entry);
	printf(" within %s, line %u\n", or_dash(die_name(&around.at[0])), row ? row->line : 0);

	scopes_at(dw, entry, &arena, &scopes);
	for (size_t i = 0; i < scopes.n; i++) {
		struct die_list variables = { 0 };

		printf("scope %" PRIx64 " %zu %s:", entry, i, or_dash(die_name(&scopes.at[i])));
		scopes_variables(&scopes.at[i], &arena, &variables);
		for (size_t j = 0; j < variables.n; j++)
			printf(" %s", die_name(&variables.at[j]));
		putchar('\n');
		for (size_t j = 0; j < variables.n; j++) {
			printf("location %" PRIx64 " %s:", entry, die_name(&variables.at[j]));
			print_locations(&variables.at[j], DW_AT_location);
			putchar('\n');
		}
	}
}

static void print_summary(struct dwarf *dw, const struct die *root)
{
	struct die_list functions = { 0 }, variables = { 0 };

	scopes_unit_functions(root, &arena, &functions);
	for (size_t i = 0; i < functions.n; i++)
		print_function(dw, &functions.at[i]);
	scopes_unit_variables(root, &arena, &variables);
	for (size_t i = 0; i < variables.n; i++) {
		struct die type = types_of(&variables.at[i]);

		print_type(die_qualified_name(&variables.at[i], &arena), &type, 0);
	}
}

static void print_searches(struct dwarf *dw)
{
	static const char *const names[] = { "add",    "scale_value", "twice",  "dropped", "calls",
					     "hidden", "total",       "opaque", "Line" };

	for (size_t i = 0; i < COUNT(names); i++) {
		struct die_list functions = { 0 }, globals = { 0 }, types = { 0 }, units = { 0 };

		search_function_entries(dw, names[i], false, &arena, &functions);
		search_globals(dw, names[i], &arena, &globals);
		search_types(dw, names[i], 1, &arena, &types);
		printf("search %s: functions %d, globals %zu, types %zu\n", names[i],
		       functions.n > 0, globals.n, types.n);
		if (i == 0) {
			lines_units_using(dw, "dwarf/rival.c", &arena, &units);
			printf("units of rival.c: %zu\n", units.n);
		}
	}
}

static bool is_named(const struct die *function, const char *name, bool is_glob)
{
	const char *own = die_name(function);
	size_t n = strlen(name);

	if (!own || is_glob)
		return own && glob_match(name, own);
	return strncmp(own, name, n) == 0 && (!own[n] || (own[n] == '<' && str_ends(own, ">")));
}

static bool search_agrees(struct dwarf *dw, const struct die_list *all, const char *name,
			  bool is_glob)
{
	struct die_list found = { 0 };
	struct hash seen = { 0 };
	size_t wanted = 0, missed = 0;

	search_function_entries(dw, name, is_glob, &arena, &found);
	for (size_t i = 0; i < found.n; i++)
		*die_slot(&seen, &found.at[i]) = &seen;
	for (size_t i = 0; i < all->n; i++) {
		if (is_named(&all->at[i], name, is_glob)) {
			wanted++;
			missed += !*die_slot(&seen, &all->at[i]);
		}
	}
	hash_free(&seen);
	printf("%s: %zu of %zu, %zu missed\n", name, found.n, wanted, missed);
	return !missed && found.n == wanted;
}

static uint64_t next_random(void)
{
	static uint64_t counter;

	counter++;
	return hash_bytes(&counter, sizeof(counter)) >> 8;
}

static bool check_names(struct dwarf *dw, size_t count)
{
	struct die_list all = { 0 };
	struct die root;
	bool ok = true;

	for (size_t position = 0; dwarf_next_unit(dw, &position, &root);)
		scopes_unit_functions(&root, &arena, &all);
	if (!all.n)
		return false;
	for (size_t i = 0; i < count && i < all.n; i++) {
		const char *name = die_name(&all.at[all.n <= count ? i : next_random() % all.n]);

		if (!name || !*name || *name == '<' || str_starts(name, "operator"))
			continue;
		name = arena_strndup(&arena, name, strcspn(name, "<"));
		ok &= search_agrees(dw, &all, name, false);
		if (i % 8 == 0 && !glob_has_wildcard(name))
			ok &= search_agrees(
				dw, &all,
				arena_printf(&arena, i % 16 ? "%.5s*" : "?%.3s*", name + !(i % 16)),
				true);
	}
	return ok;
}

static void read_damaged(const struct elf *original)
{
	uint8_t *image = arena_copy(&arena, original->file.at, original->file.n);
	struct die root;
	struct err e;

	for (uint64_t changes = 1 + next_random() % 8; changes;) {
		const struct elf_section *s =
			&original->sections[next_random() % original->n_sections];

		if (!str_starts(s->name, ".debug_") || !s->size)
			continue;
		uint8_t *byte = &image[s->offset + next_random() % s->size];
		uint8_t choices[] = { 0, 0xff, *byte + 1, *byte - 1, (uint8_t)next_random() };
		*byte = choices[next_random() % COUNT(choices)];
		changes--;
	}
	struct elf *elf =
		elf_open_memory((struct bytes){ image, original->file.n }, original->path, &e);
	struct dwarf *dw = elf ? dwarf_open(elf, original->path, &no_search, &e) : NULL;
	if (!dw)
		exit(1);
	print_searches(dw);
	for (size_t position = 0; dwarf_next_unit(dw, &position, &root);) {
		print_entries(&root, 0);
		print_summary(dw, &root);
	}
	fputs(dwarf_damage(dw) ? "damaged\n" : "", stderr);
	dwarf_close(dw);
	elf_close(elf);
	arena_free(&arena);
}

static bool is_chosen(const struct die *root, char **offsets)
{
	for (char **offset = offsets; *offset; offset++)
		if (strtoull(*offset, NULL, 0) == root->offset)
			return true;
	return !*offsets;
}

static void print_units(struct dwarf *dw, const char *mode, char **offsets)
{
	struct die root;

	for (size_t position = 0; dwarf_next_unit(dw, &position, &root);) {
		uint64_t table = 0;

		if (!is_chosen(&root, offsets))
			continue;
		if (str_equal(mode, "entries"))
			print_entries(&root, 0);
		else if (str_equal(mode, "lines"))
			print_lines(&root);
		else if (str_equal(mode, "summary"))
			print_summary(dw, &root);
		else if (die_number(&root, DW_AT_stmt_list, &table))
			printf("%" PRIu64 " %" PRIu64 "\n", root.offset, table);
	}
}

int main(int argc, char **argv)
{
	struct err e = { .cause = "usage: dwarf_dump MODE FILE [ARGUMENT...]" };
	struct elf *elf = argc > 2 ? elf_open(argv[2], &e) : NULL;
	struct dwarf *dw = elf ? dwarf_open(elf, argv[2], &no_search, &e) : NULL;
	size_t count = argc > 3 ? strtoul(argv[3], NULL, 0) : 0;
	bool ok = true;

	if (!dw) {
		fprintf(stderr, "%s\n", e.cause);
		elf_close(elf);
		return 2;
	}
	if (str_equal(argv[1], "summary"))
		print_searches(dw);
	if (str_equal(argv[1], "names"))
		ok = check_names(dw, count);
	else if (str_equal(argv[1], "mutate"))
		while (count--)
			read_damaged(elf);
	else
		print_units(dw, argv[1], argv + 3);
	if (dwarf_damage(dw)) {
		fprintf(stderr, "%s\n", dwarf_damage(dw));
		ok = false;
	}
	dwarf_close(dw);
	elf_close(elf);
	arena_free(&arena);
	return !ok;
}
