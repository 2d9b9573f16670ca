/* site_owner.c - the scopes that a row of the line table belongs to.
 *
 * Mostly they are those around its address. But optimised gcc code marks each statement where it
 * would have begun, which may be at an instruction of quite another inlined function. There the
 * owner is the function that is declared last before the line, in its copy nearest the address. */
#include "dwarf/scopes.h"
#include "probe/site_private.h"

#define MAX_DEPTH 200
#define MAX_COPIES (1 << 16)

struct owner {
	struct die die;
	struct declaration declared;
	uint32_t last_line;
	struct range_list ranges;
	uint64_t entry, entry_view;
};

static const char *path_of(const struct line_table *table, const struct line_row *row)
{
	return row->file < table->n_files ? table->files[row->file].path : "";
}

struct declaration site_declaration(const struct die *function)
{
	const char *path = lines_file_of(function, DW_AT_decl_file);
	uint64_t line, entry;

	if (path && die_number(function, DW_AT_decl_line, &line))
		return (struct declaration){ path, (uint32_t)line };
	/* Go before 1.20 states no line. */
	if (function->unit->language == DW_LANG_Go && function->tag == DW_TAG_subprogram &&
	    ranges_entry(function, &entry)) {
		const struct line_table *table = lines_of(function->unit);
		const struct line_row *row = lines_at(table, entry);

		if (row)
			return (struct declaration){ path_of(table, row), row->line };
	}
	return (struct declaration){ 0 };
}

static bool has_markers(struct owners *o)
{
	const struct line_table *table = lines_of(o->unit);
	struct range_list ranges = { 0 };

	if (strstr(o->unit->producer, "clang") || o->unit->language == DW_LANG_Go)
		return false;
	ranges_of(&o->function, &o->arena, &ranges);
	for (size_t r = 0; r < ranges.n; r++)
		for (size_t i = lines_first_from(table, ranges.at[r].start);
		     i < table->n_rows && table->rows[i].vaddr < ranges.at[r].end; i++)
			if (!table->rows[i].is_statement && !table->rows[i].end_sequence)
				return true;
	return false;
}

/* A lambda or nested function is followed by more lines of the function around it. */
static bool is_local(const struct die *function)
{
	struct die scope = die_origin(function);

	die_ref(&scope, DW_AT_specification, &scope);
	while (die_parent(&scope, &scope))
		if (scope.tag == DW_TAG_subprogram)
			return true;
	return false;
}

/* Of the rows at one address, the last is the instruction's own. */
static uint32_t last_line_of(const struct owner *copy)
{
	const struct line_table *table = lines_of(copy->die.unit);
	uint32_t last = copy->declared.line;

	for (size_t r = 0; r < copy->ranges.n; r++)
		for (size_t i = lines_first_from(table, copy->ranges.at[r].start);
		     i + 1 < table->n_rows && table->rows[i].vaddr < copy->ranges.at[r].end; i++)
			if (table->rows[i + 1].vaddr != table->rows[i].vaddr &&
			    str_equal(path_of(table, &table->rows[i]), copy->declared.path))
				last = MAX(last, table->rows[i].line);
	return last;
}

static void add_copy(struct owners *o, const struct die *die)
{
	struct owner copy = { .die = *die, .declared = site_declaration(die) };

	if (!copy.declared.path || !ranges_entry(die, &copy.entry))
		return;
	ranges_of(die, &o->arena, &copy.ranges);
	die_number(die, DW_AT_GNU_entry_view, &copy.entry_view);
	copy.last_line =
		die->tag != DW_TAG_subprogram && is_local(die) ? last_line_of(&copy) : UINT32_MAX;
	*ARENA_PUSH(&o->arena, &o->copies) = copy;
}

/* `passed` keeps damaged sibling links from repeating the work. */
static void add_copies(struct owners *o, const struct die *scope, int depth, uint64_t *passed)
{
	struct die child;

	if (site_is_function(scope))
		add_copy(o, scope);
	DIE_EACH_CHILD(child, scope)
	{
		if (child.offset <= *passed || depth == MAX_DEPTH || o->copies.n == MAX_COPIES)
			break;
		*passed = child.offset;
		if (child.tag == DW_TAG_inlined_subroutine || child.tag == DW_TAG_lexical_block)
			add_copies(o, &child, depth + 1, passed);
	}
}

static uint64_t distance(const struct owner *copy, const struct line_row *row)
{
	uint64_t vaddr = row->vaddr;
	uint64_t best = 2 * (vaddr > copy->entry ? vaddr - copy->entry : copy->entry - vaddr);

	/* The row may end one copy at the address where the next begins. */
	if (copy->entry == vaddr)
		return row->view >= copy->entry_view ? 0 : 3;
	for (size_t i = 0; i < copy->ranges.n; i++) {
		struct range range = copy->ranges.at[i];

		if (vaddr < range.start)
			best = MIN(best, 2 * (range.start - vaddr) + 2);
		else
			best = MIN(best, vaddr < range.end ? 1 : 2 * (vaddr - range.end) + 2);
	}
	return best;
}

static const struct owner *find_owner(const struct owners *o, const struct line_row *row)
{
	const char *path = path_of(lines_of(o->unit), row);
	const struct owner *best = NULL;

	for (size_t i = 0; i < o->copies.n; i++) {
		const struct owner *copy = &o->copies.at[i];

		if (copy->declared.line > row->line || copy->last_line < row->line ||
		    (best && copy->declared.line < best->declared.line) ||
		    !str_equal(copy->declared.path, path))
			continue;
		if (!best || copy->declared.line > best->declared.line ||
		    distance(copy, row) <= distance(best, row))
			best = copy;
	}
	return best;
}

/* A block that starts at the row's address may belong to a later line. */
static bool opens_later(const struct die *block, const struct line_row *row)
{
	struct die child;
	uint64_t line;

	if (ranges_cover(block, row->vaddr - 1))
		return false;
	DIE_EACH_CHILD(child, block)
	{
		if (child.tag == DW_TAG_variable && die_number(&child, DW_AT_decl_line, &line))
			return line > row->line;
	}
	return false;
}

static void add_blocks(const struct die_list *around, const struct line_row *row, struct arena *a,
		       struct die_list *scopes)
{
	size_t i = scopes->n;

	if (i > around->n || !die_same(&around->at[i - 1], &scopes->at[i - 1]))
		return;
	for (; i < around->n && !site_is_function(&around->at[i]); i++) {
		if (opens_later(&around->at[i], row))
			break;
		*ARENA_PUSH(a, scopes) = around->at[i];
	}
}

/* Gives whether the function around `row` has markers. */
static bool turn_to(struct owners *o, const struct line_row *row, struct arena *a,
		    struct die_list *around)
{
	uint64_t passed = 0;

	if (!scopes_at(o->unit->dwarf, row->vaddr, a, around))
		return false;
	if (die_same(&o->function, &around->at[0]))
		return o->has_markers;
	o->function = around->at[0];
	o->has_markers = has_markers(o);
	o->copies.n = 0;
	if (o->has_markers)
		add_copies(o, &o->function, 0, &passed);
	return o->has_markers;
}

/* The second half of a split function has the same marker as the first, and so have the other
 * instances of a template. */
bool site_marked_copy(struct owners *o, const struct line_row *row, struct die *out)
{
	struct die_list around = { 0 };
	const struct owner *owner = turn_to(o, row, &o->arena, &around) ? find_owner(o, row) : NULL;

	if (!owner || owner->die.tag != DW_TAG_inlined_subroutine)
		return false;
	for (const struct owner *other = o->copies.at; other < o->copies.at + o->copies.n; other++)
		if (other->declared.line == row->line &&
		    str_equal(other->declared.path, owner->declared.path) &&
		    (other->die.tag == DW_TAG_subprogram ||
		     !site_same_function(&other->die, &owner->die) ||
		     site_is_inlined_part(&other->die)))
			return false;
	*out = owner->die;
	return true;
}

struct die_list site_row_scopes(struct owners *o, const struct line_row *row, struct arena *a)
{
	struct die_list around = { 0 }, scopes = { 0 };

	if (!turn_to(o, row, a, &around))
		return around;

	const struct owner *owner = find_owner(o, row);
	if (!owner)
		return around;
	scopes_around(&owner->die, a, &scopes);
	add_blocks(&around, row, a, &scopes);
	return scopes;
}
