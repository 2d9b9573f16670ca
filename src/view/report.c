#include "view/report.h"

#include "base/sort.h"
#include "view/calltree.h"

#define MAX_COLUMNS (PROFILE_MAX_KEYS + 4)
#define TREE_MARGIN 12
#define MAX_PADDING 100 /* one long C++ name should not widen every line */

/* A stack that passes through a row, at its outermost such frame. */
struct visit {
	uint32_t stack; /* its number in the section */
	uint32_t frame : 31, is_self : 1;
};

struct report_row {
	const char *cells[PROFILE_MAX_KEYS];
	double self, total;
	uint64_t hits;
	const struct profile_stack *last_stack;
	struct visit *visits; /* NULL if it shows no tree */
	size_t n_visits;
};

struct report_table {
	const struct profile *profile;
	const struct profile_section *section;
	const struct report_style *style;
	bool has_children;
	struct hash by_cells;
	struct report_row **latest_rows; /* by frame number */
	struct {
		struct report_row **at;
		size_t n, cap;
	} rows;
	size_t n_numbers, n_columns; /* the numbers come first */
	size_t widths[MAX_COLUMNS];
	struct arena arena;
};

/* The running function's own row has the line that it was at, even inside an inlined copy. */
static struct report_row *row_of(struct report_table *t, const struct profile_stack *stack,
				 size_t frame, bool is_self)
{
	const struct profile *p = t->profile;
	const char *cells[PROFILE_MAX_KEYS];

	for (size_t i = 0; i < p->n_keys; i++) {
		enum profile_key_kind kind = p->keys[i].kind;
		bool is_source = kind == PROFILE_SRCLINE || kind == PROFILE_SRCFILE;

		cells[i] = kind == PROFILE_LABEL
				   ? stack->labels[i]
				   : stack->frames[is_self && is_source ? 0 : frame]->texts[kind];
	}

	size_t size = p->n_keys * sizeof(*cells);
	void **slot = hash_put(&t->by_cells, cells, size);
	if (!*slot) {
		struct report_row *row = ARENA_NEW(&t->arena, struct report_row);

		memcpy(row->cells, cells, size);
		*slot = *ARENA_PUSH(&t->arena, &t->rows) = row;
	}
	return *slot;
}

static bool has_labels(const struct profile *p, const struct report_row *row,
		       const struct profile_stack *stack)
{
	for (size_t i = 0; i < p->n_keys; i++)
		if (stack->labels[i] && stack->labels[i] != row->cells[i])
			return false;
	return true;
}

static struct report_row *row_of_caller(struct report_table *t, const struct profile_stack *stack,
					size_t frame)
{
	struct report_row **latest = &t->latest_rows[stack->frames[frame]->number];

	if (!*latest || !has_labels(t->profile, *latest, stack))
		*latest = row_of(t, stack, frame, false);
	return *latest;
}

static void count_visit(struct report_row *row, const struct profile_stack *stack, struct visit v)
{
	row->n_visits++;
	row->total += stack->weight;
	if (!v.is_self)
		return;
	row->self += stack->weight;
	row->hits += stack->hits;
}

static void note_visit(struct report_row *row, const struct profile_stack *stack, struct visit v)
{
	(void)stack;
	if (row->visits)
		row->visits[row->n_visits++] = v;
}

static void visit_all(struct report_table *t,
		      void (*take)(struct report_row *, const struct profile_stack *, struct visit))
{
	for (uint32_t number = 0; number < t->section->stacks.n; number++) {
		const struct profile_stack *stack = t->section->stacks.at[number];
		uint32_t self = (uint32_t)profile_self_index(stack);
		struct report_row *row = row_of(t, stack, self, true);

		row->last_stack = stack;
		take(row, stack, (struct visit){ .stack = number, .frame = self, .is_self = true });
		for (uint32_t i = (uint32_t)stack->n_frames; t->has_children && i--;) {
			/* A recursion counts once. */
			if (i == self || (row = row_of_caller(t, stack, i))->last_stack == stack)
				continue;
			row->last_stack = stack;
			take(row, stack, (struct visit){ .stack = number, .frame = i });
		}
	}
}

static int heaviest_first(const void *a, const void *b)
{
	const struct report_row *left = *(const struct report_row *const *)a,
				*right = *(const struct report_row *const *)b;
	int order = COMPARE(right->total, left->total);

	return order ? order : COMPARE(left->self, right->self);
}

static double percent_of(const struct report_table *t, double weight)
{
	return t->section->weight > 0 ? 100 * weight / t->section->weight : 0;
}

/* With no row, the headings. */
static void fill_cells(struct report_table *t, const struct report_row *row, const char **cells,
		       struct arena *a)
{
	const struct report_style *style = t->style;
	size_t n = 0;

	if (t->has_children)
		cells[n++] =
			row ? arena_printf(a, "%.2f%%", percent_of(t, row->total)) : "Children";
	if (row)
		cells[n++] = arena_printf(a, "%.2f%%", percent_of(t, row->self));
	else
		cells[n++] = t->has_children ? "Self" : "Overhead";
	if (style->shows_hits)
		cells[n++] =
			row ? arena_printf(a, "%llu", (unsigned long long)row->hits) : "Samples";
	if (style->shows_weight) {
		struct out text = { 0 };

		if (row)
			profile_print_weight(&text, row->self);
		else
			out_safe(&text, style->weight_name ? style->weight_name : "Period");
		cells[n++] = out_take(&text, a);
	}
	t->n_numbers = n;
	for (size_t i = 0; i < t->profile->n_keys; i++)
		cells[n++] = row ? row->cells[i] : t->profile->keys[i].heading;
	t->n_columns = n;
}

static size_t width_of(const char *text)
{
	size_t n = 0;

	for (; *text; text++)
		n += (*text & 0xc0) != 0x80;
	return n;
}

static void measure(struct report_table *t, const struct report_row *row)
{
	const char *cells[MAX_COLUMNS];

	fill_cells(t, row, cells, &t->arena);
	for (size_t i = 0; i < t->n_columns; i++) {
		size_t width = width_of(cells[i]), least = i < t->n_numbers ? 8 : 1;

		t->widths[i] = MAX(t->widths[i], MAX(least, MIN(width, MAX_PADDING)));
	}
}

/* As perf has it, a separator inside a cell becomes a dot. */
static void put_separated(struct out *o, const char *cell, const char *separator)
{
	for (const char *next; *separator && (next = strstr(cell, separator));) {
		out_bytes(o, cell, next - cell);
		out_char(o, '.');
		cell = next + strlen(separator);
	}
	out_str(o, cell);
}

static void print_row(struct out *o, struct report_table *t, const struct report_row *row)
{
	const char *cells[MAX_COLUMNS], *separator = t->style->separator;

	fill_cells(t, row, cells, &t->arena);
	out_str(o, !row ? "# " : separator ? "" : "  ");
	for (size_t i = 0; i < t->n_columns; i++) {
		size_t width = width_of(cells[i]);
		size_t padding = t->widths[i] - MIN(width, t->widths[i]);

		if (i)
			out_str(o, separator ? separator : "  ");
		if (separator) {
			put_separated(o, cells[i], separator);
			continue;
		}
		if (i < t->n_numbers)
			out_repeat(o, ' ', padding);
		out_str(o, cells[i]);
		if (i >= t->n_numbers && i + 1 < t->n_columns)
			out_repeat(o, ' ', padding);
	}
	out_char(o, '\n');
}

static void print_heading(struct out *o, struct report_table *t)
{
	out_printf(o, "#\n# Samples: %llu of event '%s'\n# ", (unsigned long long)t->section->hits,
		   t->section->name);
	if (t->style->weight_name) {
		out_str(o, "Sum of ");
		out_safe(o, t->style->weight_name);
		out_str(o, ": ");
	} else {
		out_str(o, "Event count (approx.): ");
	}
	profile_print_weight(o, t->section->weight);
	out_str(o, "\n#\n");
	print_row(o, t, NULL);
	if (t->style->separator)
		return;
	for (size_t i = 0; i < t->n_columns; i++) {
		out_str(o, i ? "  " : "# ");
		out_repeat(o, '.', t->widths[i]);
	}
	out_str(o, "\n#\n");
}

/* A visit on its way down a row's tree. */
struct tree_path {
	const struct profile_stack *stack;
	struct calltree_node *node;
	uint32_t next, end; /* frames; the one past the outermost stands for what was cut */
};

/* A row's own hits show their whole stack. The others show what the row called, or going
 * outwards, who called it. */
static struct tree_path path_of(const struct report_table *t, struct visit v)
{
	const struct profile_stack *stack = t->section->stacks.at[v.stack];
	uint32_t whole = (uint32_t)stack->n_frames + stack->is_cut;

	if (t->style->callers_first)
		return (struct tree_path){ .stack = stack,
					   .next = v.is_self ? whole : v.frame + 1u };
	return (struct tree_path){ .stack = stack, .next = v.is_self ? 0 : v.frame, .end = whole };
}

/* False at its end. */
static bool advance(struct calltree *tree, struct tree_path *path, bool callers_first)
{
	const struct profile_stack *stack = path->stack;

	if (path->next == path->end) {
		path->node->own_weight += stack->weight;
		return false;
	}

	uint32_t i = callers_first ? --path->next : path->next++;
	const char *name = i < stack->n_frames ? stack->frames[i]->tree_name : calltree_cut;
	path->node = calltree_descend(tree, path->node, name, stack->weight);
	return true;
}

/* The tree grows a level at a time, so that the many branches too light to show are never made. */
static void print_tree(struct out *o, const struct report_table *t, const struct report_row *row)
{
	const struct report_style *style = t->style;
	struct calltree_style drawn = { .margin = TREE_MARGIN,
					.total = t->section->weight,
					.min_percent = style->tree_min_percent,
					.is_relative = style->tree_is_relative };
	struct calltree tree = { .root = { .weight = row->total } };
	struct tree_path *paths = arena_array(&tree.arena, row->n_visits, sizeof(*paths));

	for (size_t i = 0; i < row->n_visits; i++) {
		paths[i] = path_of(t, row->visits[i]);
		paths[i].node = &tree.root;
	}
	for (size_t n = row->n_visits, n_left; n; n = n_left) {
		n_left = 0;
		for (struct tree_path *path = paths; path < paths + n; path++)
			if (calltree_shows(&drawn, path->node) &&
			    advance(&tree, path, style->callers_first))
				paths[n_left++] = *path;
	}
	calltree_print(o, &tree, &drawn);
	calltree_free(&tree);
}

/* A second pass, once it is known which rows have a tree, and how many visits each has. */
static void list_visits(struct report_table *t)
{
	for (size_t i = 0; i < t->rows.n; i++) {
		struct report_row *row = t->rows.at[i];

		if (percent_of(t, row->total) >= t->style->tree_min_percent)
			row->visits = arena_array(&t->arena, row->n_visits, sizeof(*row->visits));
		row->n_visits = 0;
		row->last_stack = NULL;
	}
	visit_all(t, note_visit);
}

static void print_section(struct out *o, struct report_table *t)
{
	const struct profile_section *section = t->section;

	t->latest_rows = arena_array(&t->arena, t->profile->frames.n, sizeof(void *));
	visit_all(t, count_visit);
	sort(t->rows.at, t->rows.n, sizeof(void *), heaviest_first);
	while (t->rows.n && percent_of(t, t->rows.at[t->rows.n - 1]->total) < t->style->min_percent)
		t->rows.n--;
	if (t->style->has_trees && section->has_stacks)
		list_visits(t);
	measure(t, NULL);
	for (size_t i = 0; i < t->rows.n; i++)
		measure(t, t->rows.at[i]);
	if (!t->style->no_heading)
		print_heading(o, t);
	for (size_t i = 0; i < t->rows.n; i++) {
		print_row(o, t, t->rows.at[i]);
		if (t->rows.at[i]->visits)
			print_tree(o, t, t->rows.at[i]);
	}
}

void report_print(struct out *o, const struct profile *p, const struct report_style *style)
{
	if (!style->no_heading)
		out_printf(o, "# Total Lost Samples: %llu\n", (unsigned long long)style->lost);
	for (size_t i = 0; i < p->sections.n; i++) {
		const struct profile_section *section = p->sections.at[i];
		struct report_table t = { .profile = p,
					  .section = section,
					  .style = style,
					  .has_children = style->children && section->has_stacks };

		if (i)
			out_char(o, '\n');
		print_section(o, &t);
		hash_free(&t.by_cells);
		arena_free(&t.arena);
	}
}
