/* site_line.c - the sites of source lines, by number or by pattern. */
#include "base/hash.h"
#include "base/sort.h"
#include "base/suggest.h"
#include "dwarf/scopes.h"
#include "probe/site_private.h"
#include "probe/source.h"

struct line_list {
	uint32_t *at;
	size_t n, cap;
};

/* The search of one source file. */
struct query {
	struct site_search *search;
	const char *path;
	struct line_list lines;
	uint32_t function_line; /* only in the function that is declared there; or 0 */
	uint32_t before, after; /* the nearest lines with code, or 0 */
	struct copy_list entries;
};

/* The search of one unit for that file. */
struct unit_query {
	struct query *query;
	const struct line_table *table;
	bool *is_the_file; /* by index */
	struct owners owners;
	struct die_list functions; /* those that the file declares */
	uint32_t *function_lines;
};

struct placed_row {
	const struct line_row *row;
	struct die_list scopes;
	struct die copy;
	bool is_marker;
};

struct placed_rows {
	struct placed_row *at;
	size_t n, cap;
};

static bool starts_statement(const struct line_row *row)
{
	return row->is_statement && !row->end_sequence && row->line;
}

static struct site site_of_row(struct module *m, const struct line_table *table,
			       const struct line_row *row, struct die_list scopes, struct arena *a)
{
	struct site site = site_in_scopes(m, row->vaddr, scopes, a);

	site.file = row->file < table->n_files ? table->files[row->file].path : NULL;
	site.line = row->line;
	site.has_view = true;
	site.view = row->view;
	return site;
}

void site_statements(const struct site *site, struct arena *a, struct site_list *out)
{
	const struct die *function = site_innermost_function(&site->scopes);
	struct range_list ranges = { 0 };

	if (!function)
		return;
	struct owners owners = { .unit = function->unit };
	const struct line_table *table = lines_of(function->unit);

	ranges_of(function, &owners.arena, &ranges);
	for (size_t r = 0; r < ranges.n; r++) {
		/* The marker of an inlined copy's last statement may lie just past it. */
		uint64_t end = ranges.at[r].end + (function->tag == DW_TAG_inlined_subroutine);

		for (size_t i = lines_first_from(table, ranges.at[r].start);
		     i < table->n_rows && table->rows[i].vaddr < end; i++) {
			const struct line_row *row = &table->rows[i];

			if (!starts_statement(row))
				continue;
			struct die_list scopes = site_row_scopes(&owners, row, a);
			const struct die *owner = site_innermost_function(&scopes);
			if (owner && die_same(owner, function))
				*ARENA_PUSH(a, out) =
					site_of_row(site->module, table, row, scopes, a);
		}
	}
	arena_free(&owners.arena);
}

static bool is_in_file(const struct unit_query *u, const struct line_row *row)
{
	return row->file < u->table->n_files && u->is_the_file[row->file];
}

static void find_functions(struct unit_query *u, const struct die *root)
{
	struct arena *scratch = &u->owners.arena;
	struct die_list all = { 0 };

	scopes_unit_functions(root, scratch, &all);
	u->function_lines = arena_array(scratch, all.n, sizeof(*u->function_lines));
	for (size_t i = 0; i < all.n; i++) {
		struct declaration declared = site_declaration(&all.at[i]);

		if (!declared.path || !str_equal(declared.path, u->query->path))
			continue;
		u->function_lines[u->functions.n] = declared.line;
		*ARENA_PUSH(scratch, &u->functions) = all.at[i];
	}
}

/* A function's heading runs from its name to its opening brace, where its first row is. */
static bool is_in_heading(const struct unit_query *u, const struct die *function, uint32_t line)
{
	uint64_t entry;

	if (function->tag != DW_TAG_subprogram || !ranges_entry(function, &entry))
		return false;
	size_t i = lines_first_from(u->table, entry);
	while (i < u->table->n_rows && u->table->rows[i].end_sequence)
		i++;
	if (i == u->table->n_rows)
		return false;

	const struct line_row *first = &u->table->rows[i];
	return first->vaddr == entry && is_in_file(u, first) && line <= first->line;
}

/* The line that declares the function whose heading holds `line`, or 0. */
static uint32_t heading_line(const struct unit_query *u, uint32_t line)
{
	uint32_t last = 0;

	for (size_t i = 0; i < u->functions.n; i++)
		if (u->function_lines[i] <= line)
			last = MAX(last, u->function_lines[i]);
	for (size_t i = 0; i < u->functions.n; i++)
		if (u->function_lines[i] == last &&
		    (last == line || is_in_heading(u, &u->functions.at[i], line)))
			return last;
	return 0;
}

static void add_entries(struct unit_query *u, uint32_t declared_at)
{
	struct site_search *s = u->query->search;

	for (size_t i = 0; i < u->functions.n; i++) {
		const struct die *function = &u->functions.at[i];
		struct copy copy = { .die = *function,
				     .is_inlined = function->tag == DW_TAG_inlined_subroutine };

		if (u->function_lines[i] != declared_at || !ranges_entry(function, &copy.entry) ||
		    !site_starts_call(s->m, function, &s->scratch) ||
		    !(copy.func = site_function_name(function, s->a)))
			continue;
		copy.linker_name = die_linkage_name(function);
		*ARENA_PUSH(&s->scratch, &u->query->entries) = copy;
	}
}

static void note_neighbour(struct query *q, uint32_t wanted, uint32_t line)
{
	if (line < wanted)
		q->before = MAX(q->before, line);
	else if (line > wanted && (!q->after || line < q->after))
		q->after = line;
}

static void place_rows(struct unit_query *u, uint32_t line, uint32_t heading,
		       struct placed_rows *out)
{
	struct query *q = u->query;

	for (size_t i = 0; i < u->table->n_rows; i++) {
		const struct line_row *row = &u->table->rows[i];

		if (!starts_statement(row) || !is_in_file(u, row))
			continue;
		note_neighbour(q, line, row->line);
		if (row->line != line)
			continue;

		struct placed_row placed = { row, site_row_scopes(&u->owners, row, q->search->a) };
		const struct die *copy = site_innermost_function(&placed.scopes);
		uint32_t declared_at = copy ? site_declaration(copy).line : 0;

		if ((heading && declared_at == heading) ||
		    (q->function_line && declared_at && declared_at != q->function_line))
			continue;
		if (copy)
			placed.copy = *copy;
		/* The two halves of a split function make one pass. */
		while (placed.copy.tag == DW_TAG_inlined_subroutine &&
		       site_is_inlined_part(&placed.copy))
			placed.copy = site_host_of(&placed.copy);
		placed.is_marker = u->owners.has_markers;
		*ARENA_PUSH(&u->owners.arena, out) = placed;
	}
}

static int by_copy(const void *a, const void *b)
{
	return COMPARE(((const struct placed_row *)a)->copy.offset,
		       ((const struct placed_row *)b)->copy.offset);
}

static bool choose_turns(const struct die_list *scopes, uint32_t line, struct line_rows *rows,
			 struct arena *a)
{
	uint64_t *addresses = arena_array(a, rows->n, sizeof(*addresses));

	for (size_t i = 0; i < rows->n; i++)
		addresses[i] = rows->at[i]->vaddr;

	size_t n = site_one_per_turn(scopes, line, addresses, rows->n), n_kept = 0;
	for (size_t i = 0; i < rows->n && n_kept < n; i++)
		if (rows->at[i]->vaddr == addresses[n_kept])
			rows->at[n_kept++] = rows->at[i];
	rows->n = n ? n_kept : rows->n;
	return n;
}

static void add_copy_rows(struct unit_query *u, const struct placed_row *placed, size_t n)
{
	struct site_search *s = u->query->search;
	struct line_rows rows = { u->table, .copy = placed->copy, .end_line = UINT32_MAX };
	struct err ignored;
	const struct body *b = body_around(&s->bodies, s->m, placed->row->vaddr, &ignored);

	for (size_t i = 0; i < n; i++)
		*ARENA_PUSH(&u->owners.arena, &rows) = placed[i].row;
	for (size_t i = 0; i < u->functions.n; i++)
		if (u->function_lines[i] > placed->row->line)
			rows.end_line = MIN(rows.end_line, u->function_lines[i]);
	if (b && rows.copy.unit) {
		rows.are_markers = placed->is_marker;
		rows.first_line = site_declaration(&rows.copy).line;
		if (rows.are_markers ||
		    !choose_turns(&placed->scopes, placed->row->line, &rows, &u->owners.arena))
			site_choose_rows(b, &rows);
	} else {
		rows.n = 1;
	}
	for (size_t k = 0; k < rows.n; k++)
		for (size_t i = 0; i < n; i++)
			if (placed[i].row == rows.at[k])
				*ARENA_PUSH(&s->scratch, &s->found) = site_of_row(
					s->m, u->table, placed[i].row, placed[i].scopes, s->a);
}

static void search_line(struct unit_query *u, uint32_t line)
{
	const struct query *q = u->query;
	uint32_t heading = heading_line(u, line);
	struct placed_rows placed = { 0 };

	if (heading && (!q->function_line || q->function_line == heading))
		add_entries(u, heading);
	place_rows(u, line, heading, &placed);
	SORT_LIST(&placed, by_copy);
	for (size_t from = 0, to = 0; from < placed.n; from = to) {
		while (to < placed.n && die_same(&placed.at[to].copy, &placed.at[from].copy))
			to++;
		if (placed.at[from].copy.tag != DW_TAG_inlined_subroutine ||
		    !q->search->options->no_inlines)
			add_copy_rows(u, placed.at + from, to - from);
	}
}

static void search_unit(struct query *q, const struct die *root)
{
	struct unit_query u = { q, lines_of(root->unit), .owners.unit = root->unit };
	bool has_rows = false;

	u.is_the_file = arena_array(&u.owners.arena, u.table->n_files, sizeof(*u.is_the_file));
	for (size_t i = 0; i < u.table->n_files; i++)
		u.is_the_file[i] = str_equal(u.table->files[i].path, q->path);
	for (size_t i = 0; i < u.table->n_rows && !has_rows; i++)
		has_rows = is_in_file(&u, &u.table->rows[i]);
	if (has_rows)
		find_functions(&u, root);
	for (size_t i = 0; has_rows && i < q->lines.n; i++)
		search_line(&u, q->lines.at[i]);
	arena_free(&u.owners.arena);
}

static bool find_matching_lines(struct query *q)
{
	struct site_search *s = q->search;
	struct source source;

	if (!source_read(module_root(s->m), q->path, s->options->source_prefix, &s->scratch,
			 &source, s->e))
		return false;
	for (size_t i = q->function_line ? q->function_line - 1 : 0; i < source.lines.n; i++)
		if (source_line_matches(s->spec->pattern, source.lines.at[i], &s->scratch))
			*ARENA_PUSH(&s->scratch, &q->lines) = (uint32_t)i + 1;
	return true;
}

static bool search_file(struct query *q, const struct die_list *units)
{
	struct site_search *s = q->search;

	q->lines.n = q->entries.n = 0;
	if (s->spec->place == SPEC_LINE)
		*ARENA_PUSH(&s->scratch, &q->lines) = q->function_line + s->spec->line;
	else if (!find_matching_lines(q))
		return false;
	for (size_t i = 0; i < units->n; i++)
		search_unit(q, &units->at[i]);
	site_drop_repeats(s, &q->entries);
	for (size_t i = 0; i < q->entries.n; i++)
		if (!q->entries.at[i].is_inlined || !s->options->no_inlines)
			site_add_entry(s, &q->entries.at[i]);
	return true;
}

/* `first` is the line that the numbers count from. */
static bool fail_without_code(const struct query *q, const char *name, uint32_t first)
{
	struct site_search *s = q->search;

	if (s->spec->place == SPEC_PATTERN) {
		err_format(s->e, ERR_UNSUPPORTED, "no line of %s that has code matches '%s'", name,
			   s->spec->pattern);
		return err_remedy(s->e, "a pattern must match the whole line: put * around it");
	}
	err_format(s->e, ERR_UNSUPPORTED, "%s:%u has no code", name, s->spec->line);
	if (q->before && q->after)
		return err_remedy(s->e, "the nearest lines that have some are %s:%u and %s:%u",
				  name, q->before - first, name, q->after - first);
	if (q->before || q->after)
		return err_remedy(s->e, "the nearest line that has some is %s:%u", name,
				  MAX(q->before, q->after) - first);
	return false;
}

static bool fail_without_file(struct site_search *s, struct dwarf *dw)
{
	struct suggest nearest = { path_base(s->spec->source) };
	struct die root;

	for (size_t position = 0; dwarf_next_unit(dw, &position, &root);)
		suggest_offer(&nearest, path_base(root.unit->name));
	err_format(s->e, ERR_NOT_FOUND, "%s has no source file %s", s->m->path, s->spec->source);
	if (nearest.n)
		return err_remedy(s->e, "%s", suggest_text(&nearest, &s->scratch));
	return dwarf_damage(dw) && err_remedy(s->e, "%s", dwarf_damage(dw));
}

static bool is_new(struct hash *seen, const char *key)
{
	void **slot = hash_put_str(seen, key);
	bool was_empty = !*slot;

	*slot = seen;
	return was_empty;
}

static bool search_source(struct site_search *s, struct dwarf *dw)
{
	struct query q = { s };
	struct die_list units = { 0 };
	struct hash seen = { 0 };
	bool any_read = false;

	lines_units_using(dw, s->spec->source, &s->scratch, &units);
	if (!units.n)
		return fail_without_file(s, dw);
	for (size_t i = 0; i < units.n; i++) {
		const struct line_table *table = lines_of(units.at[i].unit);

		for (size_t f = 0; f < table->n_files; f++) {
			q.path = table->files[f].path;
			if (lines_path_matches(s->spec->source, q.path) && is_new(&seen, q.path))
				any_read |= search_file(&q, &units);
		}
	}
	hash_free(&seen);
	if (q.path && !any_read && s->spec->place == SPEC_PATTERN)
		return false;
	return s->found.n || fail_without_code(&q, s->spec->source, 0);
}

static bool fail_in_function(struct query *q, const struct copy *copy)
{
	struct site_search *s = q->search;
	struct site site = { .module = s->m };
	struct site_list statements = { 0 };

	scopes_around(&copy->die, &s->scratch, &site.scopes);
	site_statements(&site, &s->scratch, &statements);
	q->before = q->function_line;
	q->after = 0;
	for (size_t i = 0; i < statements.n; i++)
		if (statements.at[i].file && str_equal(statements.at[i].file, q->path))
			note_neighbour(q, q->function_line + s->spec->line, statements.at[i].line);
	return fail_without_code(q, s->spec->function, q->function_line);
}

static bool search_functions(struct site_search *s, const struct copy_list *copies)
{
	struct query q = { s };
	const struct copy *last = NULL;
	struct hash seen = { 0 };
	bool ok = true;

	for (const struct copy *copy = copies->at; ok && copy < copies->at + copies->n; copy++) {
		struct declaration declared = { 0 };
		struct die_list units = { 0 };

		if (copy->die.unit)
			declared = site_declaration(&copy->die);
		if (!declared.path || !declared.line ||
		    !is_new(&seen,
			    arena_printf(&s->scratch, "%u %s", declared.line, declared.path)))
			continue;
		last = copy;
		q.path = declared.path;
		q.function_line = declared.line;
		lines_units_using(copy->die.unit->dwarf, path_base(q.path), &s->scratch, &units);
		ok = search_file(&q, &units);
	}
	hash_free(&seen);
	if (!last)
		return err_set(s->e, ERR_UNSUPPORTED, "the debug info of %s has no lines for %s",
			       s->m->path, s->spec->function);
	return ok && (s->found.n || fail_in_function(&q, last));
}

bool site_find_lines(struct site_search *s)
{
	struct copy_list copies = { 0 };

	if (s->spec->function && !site_find_copies(s, &copies))
		return false;

	struct dwarf *dw = module_dwarf(s->m, s->e);
	if (!dw) {
		s->e->kind = copies.n ? ERR_UNSUPPORTED : ERR_NOT_FOUND;
		return false;
	}
	return copies.n ? search_functions(s, &copies) : search_source(s, dw);
}
