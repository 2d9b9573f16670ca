/* probe_lines.c - vartap probe -L: source lines, numbered where a probe can go. */
#include "cmd/probe.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/notice.h"
#include "base/sort.h"
#include "dwarf/lines.h"
#include "dwarf/scopes.h"
#include "probe/source.h"

#define NO_END UINT32_MAX
#define LINES_AFTER 3 /* shown past the last one with code */
#define NUMBER_WIDTH 7

struct line_range {
	const char *place; /* FUNC[@SRC] or SRC */
	uint32_t first, last;
};

/* One function, or one file. */
struct listing {
	const char *path, *function;
	uint32_t base; /* the line that counts as 0 */
	struct {
		uint64_t *at;
		size_t n, cap;
	} lines; /* with code */
};

struct listings {
	struct listing *at;
	size_t n, cap;
};

static bool take_number(const char **at, uint32_t *number)
{
	char *end;

	if (!isdigit((uint8_t) * *at))
		return false;

	uint64_t value = strtoull(*at, &end, 10);
	*at = end;
	*number = (uint32_t)value;
	return value <= INT32_MAX;
}

/* PLACE[:FIRST[+COUNT|-LAST]] */
static bool parse_range(const char *text, struct arena *a, struct line_range *out, struct err *e)
{
	const char *colon = strrchr(text, ':');

	*out = (struct line_range){ text, 0, NO_END };
	if (!colon || !isdigit((uint8_t)colon[1]))
		return true;
	out->place = arena_strndup(a, text, (size_t)(colon - text));

	const char *at = colon + 1;
	bool ok = take_number(&at, &out->first);
	char sign = *at;
	if (ok && (sign == '+' || sign == '-')) {
		at++;
		ok = take_number(&at, &out->last) && out->last >= (sign == '+' ? 1 : out->first);
		if (sign == '+')
			out->last += out->first - 1;
	}
	if (ok && !*at)
		return true;
	err_set(e, ERR_USAGE, "'%s' is not a range of lines", colon + 1);
	return err_remedy(e, "write FIRST, FIRST+COUNT or FIRST-LAST, with the lower number first");
}

static struct listing *listing_for(struct listings *all, const char *path, uint32_t base,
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
static void add_copy(struct listings *all, const struct site *site, struct arena *a)
{
	const struct die *function = probe_site_function(site);
	const char *path = function ? lines_file_of(function, DW_AT_decl_file) : NULL;
	struct site_list statements = { 0 };
	struct arena scratch = { 0 };
	uint64_t base;

	if (!path || !die_number(function, DW_AT_decl_line, &base) || base > INT32_MAX)
		return;

	struct listing *listing = listing_for(all, path, (uint32_t)base, a);
	listing->function = site->func ? site->func : "";
	*ARENA_PUSH(a, &listing->lines) = base;
	site_statements(site, &scratch, &statements);
	for (size_t i = 0; i < statements.n; i++)
		if (statements.at[i].file && str_equal(statements.at[i].file, path))
			*ARENA_PUSH(a, &listing->lines) = statements.at[i].line;
	arena_free(&scratch);
}

static bool find_functions(struct probe_context *c, struct module *m, const char *place,
			   struct listings *all, struct err *e)
{
	struct site_options options = probe_site_options(c->args);
	struct site_list sites = { 0 };
	struct spec spec;

	if (!spec_parse(place, c->arena, &spec, e) ||
	    !site_find(m, &spec, &options, c->arena, &sites, e))
		return false;
	for (size_t i = 0; i < sites.n; i++)
		add_copy(all, &sites.at[i], c->arena);
	if (all->n)
		return true;
	err_set(e, ERR_NOT_FOUND, "the debug info of %s has no lines for %s", m->path, place);
	return err_remedy(e, "compile its source with -g");
}

static void add_unit_file(struct listings *all, const struct die *root, size_t file,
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

static bool find_files(struct probe_context *c, struct module *m, const char *wanted,
		       struct listings *all, struct err *e)
{
	struct die_list units = { 0 };

	lines_units_using(module_dwarf(m, NULL), wanted, c->arena, &units);
	for (size_t i = 0; i < units.n; i++) {
		const struct line_table *table = lines_of(units.at[i].unit);

		for (size_t file = 0; file < table->n_files; file++)
			if (lines_path_matches(wanted, table->files[file].path))
				add_unit_file(all, &units.at[i], file, c->arena);
	}
	if (all->n)
		return true;
	err_set(e, ERR_NOT_FOUND, "%s has no code from a source file %s", m->path, wanted);
	return err_remedy(e, "-L FUNCTION shows which file a function is in");
}

static void print_text(struct out *o, const char *text, struct arena *a)
{
	char *rest = arena_strdup(a, text);

	while (rest) {
		out_safe(o, strsep(&rest, "\t"));
		out_str(o, rest ? "\t" : "");
	}
}

static void print_heading(struct out *o, const struct listing *listing, const char *path,
			  uint32_t first)
{
	out_char(o, '<');
	if (listing->function) {
		out_safe(o, listing->function);
		out_char(o, '@');
	}
	out_safe(o, path);
	out_printf(o, ":%u>\n", first);
}

/* False if the range holds no line with code. */
static bool print_listing(struct probe_context *c, const struct module *m, struct listing *listing,
			  const struct line_range *range)
{
	uint64_t line = (uint64_t)listing->base + range->first;
	uint64_t last = (uint64_t)listing->base + range->last;
	const uint64_t *next = listing->lines.at, *end = next + listing->lines.n;
	struct source source = { .path = listing->path };
	struct err e;

	SORT_LIST(&listing->lines, sort_by_u64);
	while (next < end && *next < line)
		next++;
	if (next == end || *next > last)
		return false;
	if (!source_read(module_root(m), listing->path, c->args->source_folder, c->arena, &source,
			 &e))
		notice("%s, so only the numbers are shown; -s names its folder", e.cause);
	print_heading(&c->out, listing, source.path, range->first);
	if (range->last == NO_END)
		last = end[-1] + LINES_AFTER;
	for (line = MAX(line, 1); line <= last && (line <= source.lines.n || next < end); line++) {
		if (line > source.lines.n)
			line = MAX(line, *next);
		if (line > last)
			break;
		if (next < end && *next == line)
			out_printf(&c->out, "%*" PRIu64, NUMBER_WIDTH, line - listing->base);
		else
			out_repeat(&c->out, ' ', NUMBER_WIDTH);
		if (line <= source.lines.n) {
			out_str(&c->out, "  ");
			print_text(&c->out, source.lines.at[line - 1], c->arena);
		}
		out_char(&c->out, '\n');
		while (next < end && *next <= line)
			next++;
	}
	return true;
}

static bool print_range(struct probe_context *c, const struct probe_request *request, struct err *e)
{
	struct listings all = { 0 };
	struct line_range range;
	struct spec spec;
	bool any = false;

	/* A line number makes the spec's grammar decide between a function and a file. */
	if (!parse_range(request->text, c->arena, &range, e))
		return false;
	if (!spec_parse(arena_printf(c->arena, "%s:1", range.place), c->arena, &spec, e) ||
	    spec.place != SPEC_LINE || spec.event) {
		err_set(e, ERR_USAGE, "--line takes a function or a source file, not '%s'",
			range.place);
		return err_remedy(e, "write FUNC[@SRC][:FIRST[+COUNT|-LAST]] or SRC[:FIRST...]");
	}

	struct module *m = probe_open_file(c, request->file, e);
	if (!m || !module_dwarf(m, e) ||
	    !(spec.function ? find_functions(c, m, range.place, &all, e)
			    : find_files(c, m, spec.source, &all, e)))
		return false;
	for (size_t i = 0; i < all.n; i++)
		any |= print_listing(c, m, &all.at[i], &range);
	if (any)
		return true;
	err_set(e, ERR_NOT_FOUND, "no line of %s has code", request->text);
	return err_remedy(e, "-L '%s' shows the lines that have", range.place);
}

bool probe_lines(struct probe_context *c, struct err *e)
{
	for (size_t i = 0; i < c->args->lines.n; i++)
		if (!print_range(c, &c->args->lines.at[i], e))
			return false;
	return true;
}
