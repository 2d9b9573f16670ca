#include "site/listing.h"

#include "dwarf/lines.h"
#include "dwarf/scopes.h"
#include "site/private.h"

static struct listing *listing_for(struct listing_list *all, const char *path, uint32_t base,
				   struct arena *a)
{
	for (size_t i = 0; i < all->n; i++)
		if (all->at[i].base == base && str_equal(all->at[i].path, path))
			return &all->at[i];

	struct listing *listing = ARENA_PUSH(a, all);
	*listing = (struct listing){ .path = path, .base = base };
	return listing;
}

/* A function's copies share one listing; functions that only share a name each get theirs. */
static void add_copy(struct listing_list *all, const struct site *site, struct arena *a)
{
	const struct die *function = site_innermost_function(&site->scopes);
	struct declaration declared =
		function ? site_declaration(function) : (struct declaration){ 0 };
	const char *path = declared.path;
	struct site_list statements = { 0 };
	struct arena scratch = { 0 };
	uint32_t base = declared.line;

	if (!path || !base || base > INT32_MAX)
		return;

	struct listing *listing = listing_for(all, path, base, a);
	listing->function = site->func ? site->func : "";
	*ARENA_PUSH(a, &listing->lines) = base;
	site_statements(site, &scratch, &statements);
	for (size_t i = 0; i < statements.n; i++)
		if (statements.at[i].file && str_equal(statements.at[i].file, path))
			*ARENA_PUSH(a, &listing->lines) = statements.at[i].line;
	arena_free(&scratch);
}

bool listing_of_functions(struct module *m, const char *place, const struct site_options *options,
			  struct arena *a, struct listing_list *all, struct err *e)
{
	struct site_list sites = { 0 };
	struct spec spec;

	if (!spec_parse(place, a, &spec, e) || !site_find(m, &spec, options, a, &sites, e))
		return false;
	for (size_t i = 0; i < sites.n; i++)
		add_copy(all, &sites.at[i], a);
	if (all->n)
		return true;
	err_set(e, ERR_NOT_FOUND, "the debug info of %s has no lines for %s", m->path, place);
	return err_remedy(e, "compile its source with -g");
}

static void add_unit_file(struct listing_list *all, const struct die *root, size_t file,
			  struct arena *a)
{
	const struct line_table *table = lines_of(root->unit);
	const char *path = table->files[file].path;
	struct listing *listing = NULL;
	struct die_list functions = { 0 };
	struct arena scratch = { 0 };

	for (size_t i = 0; i < table->n_rows; i++) {
		const struct line_row *row = &table->rows[i];

		if (row->file != file || !row->is_statement || row->end_sequence || !row->line)
			continue;
		if (!listing)
			listing = listing_for(all, path, 0, a);
		*ARENA_PUSH(a, &listing->lines) = row->line;
	}
	if (listing)
		scopes_unit_functions(root, &scratch, &functions);
	for (size_t i = 0; listing && i < functions.n; i++) {
		const char *declared_in = lines_file_of(&functions.at[i], DW_AT_decl_file);
		uint64_t line;

		if (declared_in && str_equal(declared_in, path) &&
		    die_number(&functions.at[i], DW_AT_decl_line, &line))
			*ARENA_PUSH(a, &listing->lines) = line;
	}
	arena_free(&scratch);
}

bool listing_of_files(struct module *m, const char *wanted, struct arena *a,
		      struct listing_list *all, struct err *e)
{
	struct die_list units = { 0 };

	lines_units_using(module_dwarf(m, NULL), wanted, a, &units);
	for (size_t i = 0; i < units.n; i++) {
		const struct line_table *table = lines_of(units.at[i].unit);

		for (size_t file = 0; file < table->n_files; file++)
			if (lines_path_matches(wanted, table->files[file].path))
				add_unit_file(all, &units.at[i], file, a);
	}
	if (all->n)
		return true;
	err_set(e, ERR_NOT_FOUND, "%s has no code from a source file %s", m->path, wanted);
	return err_remedy(e, "-L FUNCTION shows which file a function is in");
}
