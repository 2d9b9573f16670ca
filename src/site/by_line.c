/* by_line.c - the sites of a source line. */
#include "base/hash.h"
#include "base/sort.h"
#include "base/suggest.h"
#include "code/body.h"
#include "code/go_append.h"
#include "dwarf/expr.h"
#include "dwarf/scopes.h"
#include "site/private.h"
#include "site/source_text.h"

/* The scopes that a row of the line table belongs to.
 *
 * Mostly they are those around its address. But optimised gcc code marks each statement where it
 * would have begun, which may be at an instruction of quite another inlined function. There the
 * owner is the function that is declared last before the line, in its copy nearest the address. */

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

static bool is_go_inlined(const struct die *function)
{
	return function->unit && function->unit->language == DW_LANG_Go &&
	       function->tag == DW_TAG_inlined_subroutine;
}

/* The file of a call that is inlined right into the scope, or NULL. */
static const char *file_of_call(const struct die *scope, int depth, uint64_t *passed)
{
	struct die child;

	DIE_EACH_CHILD(child, scope)
	{
		const char *path = NULL;

		if (child.offset <= *passed || depth == MAX_DEPTH)
			break;
		*passed = child.offset;
		if (child.tag == DW_TAG_inlined_subroutine)
			path = lines_file_of(&child, DW_AT_call_file);
		else if (child.tag == DW_TAG_lexical_block)
			path = file_of_call(&child, depth + 1, passed);
		if (path)
			return path;
	}
	return NULL;
}

struct declaration site_declaration(const struct die *function)
{
	const char *path = lines_file_of(function, DW_AT_decl_file);
	uint64_t line = 0, entry;
	bool has_line = die_number(function, DW_AT_decl_line, &line);

	if (path && has_line)
		return (struct declaration){ path, (uint32_t)line };
	if (function->unit->language != DW_LANG_Go || !ranges_entry(function, &entry))
		return (struct declaration){ 0 };

	/* Go states no file for a function that it inlines anywhere, and before 1.20 no line. */
	const struct line_table *table = lines_of(function->unit);
	const struct line_row *row = lines_at(table, entry);
	if (!row)
		return (struct declaration){ 0 };
	path = file_of_call(function, 0, &(uint64_t){ 0 });
	return (struct declaration){ path ? path : path_of(table, row),
				     has_line || is_go_inlined(function) ? (uint32_t)line
									 : row->line };
}

/* A marker has no code, so the instruction's own row follows it at the same address. Unoptimised
 * code has rows that are no statements too, but each at an address of its own. */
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
			if (!table->rows[i].is_statement && !table->rows[i].end_sequence &&
			    table->rows[i].view)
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
	/* Go's rows always lie in their own copy's ranges. */
	if (is_go_inlined(die))
		return;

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

/* Empty if no function covers the row. */
static struct die_list site_row_scopes(struct owners *o, const struct line_row *row,
				       struct arena *a)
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

/* Tells apart the turns of a loop that was unrolled in full, where the line table
 * does not. The loop's counter is then a different constant in each turn. */

#define MAX_ADDRESSES 1024

static bool is_constant(struct bytes expression)
{
	struct cursor c = cursor_at(expression, 0);
	struct expr_op op;

	if (!expr_next(&c, NULL, &op) || op.code != DW_OP_constu)
		return false;
	while (expr_next(&c, NULL, &op))
		continue;
	return !c.bad && op.code == DW_OP_stack_value;
}

/* A number that stands for the variable's constant at `vaddr`; 0 if it has none there. */
static uint64_t constant_at(const struct location_list *locations, uint64_t vaddr)
{
	for (const struct location *l = locations->at; l < locations->at + locations->n; l++)
		if (vaddr >= l->range.start && vaddr < l->range.end && is_constant(l->expression))
			return hash_bytes(l->expression.at, l->expression.n) | 1;
	return 0;
}

/* If `variable` counts turns at these addresses, mixes its values into `turns`. */
static bool mix_in_counter(const struct die *variable, size_t fewest, const uint64_t *addresses,
			   size_t n, uint64_t *turns, struct arena *a)
{
	struct location_list locations = { 0 };
	size_t n_values = 0;

	if (!ranges_locations(variable, DW_AT_location, a, &locations) || locations.n < fewest)
		return false;
	uint64_t *values = arena_array(a, n, sizeof(*values));
	for (size_t i = 0; i < n; i++) {
		values[i] = constant_at(&locations, addresses[i]);
		n_values += values[i] && (!i || values[i] != values[i - 1]);
	}
	if (n_values < fewest || !values[0])
		return false;
	for (size_t i = 0; i < n; i++)
		turns[i] = values[i] && turns[i] ? (turns[i] * 31 + values[i]) | 1 : 0;
	return true;
}

static bool find_turns(const struct die_list *scopes, uint32_t line, const uint64_t *addresses,
		       size_t n, uint64_t *turns, struct arena *a)
{
	bool found = false;

	for (const struct die *scope = scopes->at; scope < scopes->at + scopes->n; scope++) {
		struct die_list variables = { 0 };
		bool is_own = scope >= site_innermost_function(scopes);
		/* Outside a for statement, two constants may be mere assignments. */
		size_t fewest = site_is_function(scope) ? 3 : 2;
		uint64_t declared_at;

		scopes_variables(scope, a, &variables);
		for (size_t i = 0; i < variables.n; i++)
			if (die_number(&variables.at[i], DW_AT_decl_line, &declared_at) &&
			    (!is_own || declared_at < line))
				found |= mix_in_counter(&variables.at[i], fewest, addresses, n,
							turns, a);
	}
	return found;
}

size_t site_one_per_turn(const struct die_list *scopes, uint32_t line, uint64_t *addresses,
			 size_t n)
{
	struct arena scratch = { 0 };
	struct hash seen = { 0 };
	size_t n_kept = 0;

	/* Go's compiler unrolls no loops. */
	if (scopes->n && scopes->at[0].unit->language == DW_LANG_Go)
		return 0;
	if (n < 2 || n > MAX_ADDRESSES)
		return 0;
	uint64_t *turns = arena_array(&scratch, n, sizeof(*turns));
	for (size_t i = 0; i < n; i++)
		turns[i] = 1;

	bool found = find_turns(scopes, line, addresses, n, turns, &scratch);
	for (size_t i = 0; found && i < n; i++) {
		void **slot = hash_put_u64(&seen, turns[i]);

		if (turns[i] && !*slot)
			addresses[n_kept++] = addresses[i];
		*slot = &seen;
	}
	hash_free(&seen);
	arena_free(&scratch);
	return n_kept;
}

/* Which of a line's addresses to probe, so that no pass of the line counts twice.
 *
 * One is always taken. Another is taken only if control cannot get from the one to the other, or
 * back, within a pass. A pass has surely ended at the function's entry. Among the copies that gcc
 * made of one statement's marker, it has also ended at the head of a loop on another line. */

#define MAX_WORK (1 << 26) /* instructions visited for one line of one copy */

/* The first and last rows at an instruction that end a pass; NULL if none does. */
struct others {
	const struct line_row *first, *last;
};

struct pass_walk {
	const struct body *body;
	const struct line_rows *rows;
	uint64_t entry;
	struct others *others; /* by instruction */
	struct flow flow;
	size_t work;
};

struct row_list {
	const struct line_row **at;
	size_t n, cap;
};

static struct row_list other_statements(const struct pass_walk *w, struct arena *a)
{
	const struct line_rows *rows = w->rows;
	const struct line_table *table = rows->table;
	const struct range_list *parts = &w->body->parts;
	struct row_list found = { 0 };

	for (const struct range *part = parts->at; part < parts->at + parts->n; part++) {
		for (size_t i = lines_first_from(table, part->start);
		     i < table->n_rows && table->rows[i].vaddr < part->end; i++) {
			const struct line_row *row = &table->rows[i];

			if (row->is_statement && !row->end_sequence &&
			    row->file == rows->at[0]->file && row->line != rows->at[0]->line &&
			    row->line >= rows->first_line && row->line < rows->end_line)
				*ARENA_PUSH(a, &found) = row;
		}
	}
	return found;
}

/* Not any statement will do, since gcc also repeats runs of markers within one pass. The head of a
 * loop shows by having several: for the statement, the test and the step. */
static void find_ends_of_passes(struct pass_walk *w, struct arena *a)
{
	struct row_list rows = other_statements(w, a);
	struct hash firsts = { 0 }, heads = { 0 };

	for (size_t i = 0; i < rows.n; i++) {
		const struct line_row **first =
			(const struct line_row **)hash_put_u64(&firsts, rows.at[i]->line);

		if (!*first)
			*first = rows.at[i];
		if ((*first)->column != rows.at[i]->column ||
		    rows.at[i]->line == w->rows->first_line)
			*hash_put_u64(&heads, rows.at[i]->line) = w;
	}
	for (size_t i = 0; i < rows.n; i++) {
		const struct body_insn *at = body_insn_at(w->body, rows.at[i]->vaddr);

		if (!at || !hash_get_u64(&heads, rows.at[i]->line))
			continue;
		struct others *others = &w->others[at - w->body->at];
		others->first = others->first ? others->first : rows.at[i];
		others->last = rows.at[i];
	}
	hash_free(&firsts);
	hash_free(&heads);
}

static bool may_lead_to(struct pass_walk *w, const struct line_row *from, const struct line_row *to)
{
	const struct body *b = w->body;
	const struct body_insn *start = body_insn_at(b, from->vaddr);
	bool are_copies = w->rows->are_markers && from->column == to->column;

	if (!start || from->vaddr == to->vaddr || (w->work += b->n) > MAX_WORK)
		return true;
	const struct line_row *last = w->others[start - b->at].last;
	if (are_copies && last && last > from)
		return false;

	flow_restart(&w->flow);
	flow_add_successors(&w->flow, start);
	for (const struct body_insn *at; (at = flow_next(&w->flow));) {
		const struct line_row *other = are_copies ? w->others[at - b->at].first : NULL;

		if (at->vaddr == to->vaddr && !(other && other < to))
			return true;
		if (!other && at->vaddr != w->entry)
			flow_add_successors(&w->flow, at);
	}
	return false;
}

/* gdb takes the lowest address. But a cold part may lie lower than the code that leads to it, and
 * of gcc's markers the leftmost is where the line begins. */
static uint64_t lateness(const struct pass_walk *w, const struct line_row *row)
{
	struct range hot = w->body->parts.at[0];
	uint64_t column = w->rows->are_markers ? row->column : 0;

	return column << 1 | (row->vaddr < hot.start || row->vaddr >= hot.end);
}

static void put_earliest_next(const struct pass_walk *w, struct line_rows *rows, size_t from)
{
	size_t best = from;

	for (size_t i = from + 1; i < rows->n; i++)
		if (lateness(w, rows->at[i]) < lateness(w, rows->at[best]))
			best = i;

	const struct line_row *row = rows->at[best];
	memmove(rows->at + from + 1, rows->at + from, (best - from) * sizeof(*rows->at));
	rows->at[from] = row;
}

/* A while loop begins with a jump to its test, which an `if` before it may pass over. */
static bool is_bypassed_jump(const struct body *b, const struct line_rows *rows,
			     const struct line_row *row)
{
	const struct body_insn *jump = body_insn_at(b, row->vaddr);
	bool leads_to_line = false, is_bypassed = false;

	if (!jump || jump->insn.kind != INSN_JUMP || jump->insn.target <= jump->vaddr)
		return false;
	for (size_t i = 0; i < rows->n; i++)
		leads_to_line |= rows->at[i]->vaddr == jump->insn.target;
	for (const struct body_insn *at = b->at; leads_to_line && at < jump; at++)
		is_bypassed |= at->insn.target == jump->insn.target;
	return is_bypassed;
}

/* Leaves rows of which no two can be met in one pass of the line. */
static void site_choose_rows(const struct body *b, struct line_rows *rows)
{
	struct arena scratch = { 0 };
	struct pass_walk w = { b, rows };
	size_t n_kept = 0;

	if (rows->n < 2)
		return;
	ranges_entry(&rows->copy, &w.entry);
	w.others = arena_array(&scratch, b->n, sizeof(*w.others));
	w.flow = flow_over(b, &scratch);
	if (rows->are_markers)
		find_ends_of_passes(&w, &scratch);
	for (size_t i = 0; i < rows->n && w.work <= MAX_WORK; i++) {
		size_t k = 0;

		put_earliest_next(&w, rows, i);
		if (!rows->are_markers && is_bypassed_jump(b, rows, rows->at[i]))
			continue;
		while (k < n_kept && !may_lead_to(&w, rows->at[k], rows->at[i]) &&
		       !may_lead_to(&w, rows->at[i], rows->at[k]))
			k++;
		if (k == n_kept)
			rows->at[n_kept++] = rows->at[i];
	}
	rows->n = n_kept;
	arena_free(&scratch);
}

/* The sites of source lines, by number or by pattern. */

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

/* Its lines lie among those of the function that it was written in. */
static bool is_go_closure(const struct die *function)
{
	const char *name = is_go_inlined(function) ? die_name(function) : NULL;

	return name && (strstr(name, ".func") || strstr(name, "-range"));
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
		    (q->function_line && declared_at && declared_at != q->function_line &&
		     !is_go_closure(copy)))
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

static bool is_join(const struct body *b, uint64_t vaddr)
{
	const struct body_insn *at = body_insn_at(b, vaddr);

	if (!at || !at->is_target || at == b->at || body_fall_through(b, at - 1) != at)
		return false;
	/* Markers from before a label come before its padding too. */
	return at[-1].insn.kind != INSN_NOP;
}

/* Whether a statement between line `after` and `row` is indented less. */
static bool is_nested(const struct line_table *table, const struct body *b,
		      const struct line_row *row, uint32_t after)
{
	for (const struct range *part = b->parts.at; part < b->parts.at + b->parts.n; part++) {
		for (size_t i = lines_first_from(table, part->start);
		     i < table->n_rows && table->rows[i].vaddr < part->end; i++) {
			const struct line_row *other = &table->rows[i];

			if (starts_statement(other) && other->file == row->file &&
			    other->line > after && other->line < row->line && other->column > 1 &&
			    other->column < row->column)
				return true;
		}
	}
	return false;
}

/* Whether a block ends between `row` and the statement `next`, other than the body of the function
 * or of a loop, whose last statement lies rightly on every path. */
static bool leaves_block(const struct line_table *table, const struct body *b,
			 const struct placed_row *placed, const struct line_row *next)
{
	const struct line_row *row = placed->row;
	bool is_loop_step = next->line < row->line, is_closing_brace = next->column == 1;

	if (is_loop_step)
		return is_nested(table, b, row, next->line);
	if (is_closing_brace)
		return is_nested(table, b, row, site_declaration(&placed->copy).line);
	return next->line > row->line && next->column && next->column < row->column;
}

/* Whether an instruction of the line follows its marker, before control can go elsewhere. The
 * scheduler may put another line's first. */
static bool has_code_ahead(const struct line_table *table, const struct body *b,
			   const struct line_row *row)
{
	for (const struct body_insn *at = body_insn_at(b, row->vaddr); at && at < b->at + b->n;
	     at++) {
		size_t after = lines_first_from(table, at->vaddr + 1);
		const struct line_row *owner = after ? &table->rows[after - 1] : NULL;

		if (owner && owner->file == row->file && owner->line == row->line)
			return true;
		if (at->insn.kind == INSN_BRANCH || at->insn.kind == INSN_JUMP ||
		    at->insn.kind == INSN_INDIRECT_JUMP || at->insn.kind == INSN_RETURN)
			break;
	}
	return false;
}

/* gcc marks a statement even if it leaves no instruction, as `break` mostly does. At the end of a
 * block, that marker has the address of what follows the block, where the other paths arrive. The
 * line table shows no labels, but its columns show the blocks. */
static bool ends_block_at_join(struct unit_query *u, const struct body *b,
			       const struct placed_row *placed)
{
	const struct line_row *row = placed->row, *end = u->table->rows + u->table->n_rows;

	if (!b || !placed->is_marker || !placed->copy.unit || !is_join(b, row->vaddr) ||
	    has_code_ahead(u->table, b, row))
		return false;
	for (const struct line_row *next = row + 1; next < end && next->vaddr == row->vaddr;
	     next++) {
		if (next->end_sequence || next->file != row->file ||
		    !(next->is_statement || next->column == 1) ||
		    !leaves_block(u->table, b, placed, next))
			continue;
		struct die_list scopes = site_row_scopes(&u->owners, next, &u->owners.arena);
		const struct die *owner = site_innermost_function(&scopes);

		if (owner && die_same(owner, &placed->copy))
			return true;
	}
	return false;
}

static void add_site(struct unit_query *u, const struct body *b, const struct placed_row *placed)
{
	struct site_search *s = u->query->search;
	struct site site = site_of_row(s->m, u->table, placed->row, placed->scopes, s->a);
	const struct body_insn *append =
		b && b->is_go ? go_append_start(b, site.vaddr, &u->owners.arena) : NULL;
	const struct line_row *row = append ? lines_at(u->table, append->vaddr) : NULL;

	if (row && row->line == placed->row->line && row->file == placed->row->file)
		site.vaddr = append->vaddr;
	site.is_shared = ends_block_at_join(u, b, placed);
	*ARENA_PUSH(&s->scratch, &s->found) = site;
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
				add_site(u, b, &placed[i]);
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
	struct source_text source;

	if (!source_text_read(module_root(s->m), q->path, s->options->source_prefix, &s->scratch,
			      &source, s->e))
		return false;
	for (size_t i = q->function_line ? q->function_line - 1 : 0; i < source.lines.n; i++)
		if (source_text_line_matches(s->spec->pattern, source.lines.at[i], &s->scratch))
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
	if (dwarf_damage(dw))
		return err_remedy(s->e, "%s", dwarf_damage(dw));
	return nearest.n && err_remedy(s->e, "%s", suggest_text(&nearest, &s->scratch));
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
	if (!dw && module_go_table(s->m) && s->spec->place == SPEC_LINE)
		return site_go_find_lines(s, &copies);
	if (!dw) {
		s->e->kind = copies.n ? ERR_UNSUPPORTED : ERR_NOT_FOUND;
		return false;
	}
	return copies.n ? search_functions(s, &copies) : search_source(s, dw);
}
