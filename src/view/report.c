#include "view/report.h"

#include "base/sort.h"
#include "view/calltree.h"

#define MAX_COLUMNS (PROFILE_MAX_KEYS + 4)
#define TREE_MARGIN 12
#define MAX_PADDING 100 /* one long C++ name should not widen every line */

/* A stack that passes through a row, at its outermost such frame. */
struct visit {
	const struct profile_stack *stack;
	size_t frame;
	bool is_self;
};

struct report_row {
	const char *cells[PROFILE_MAX_KEYS];
	double self, total;
	uint64_t hits;
	struct {
		struct visit *at;
		size_t n, cap;
	} visits;
};

struct report_table {
	const struct profile *profile;
	const struct profile_section *section;
	const struct report_style *style;
	bool has_children;
	struct hash by_cells;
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

static struct report_row *visit(struct report_table *t, const struct profile_stack *stack,
				size_t frame, bool is_self)
{
	struct report_row *row = row_of(t, stack, frame, is_self);

	/* A recursion counts once. */
	if (row->visits.n && row->visits.at[row->visits.n - 1].stack == stack)
		return row;
	*ARENA_PUSH(&t->arena, &row->visits) = (struct visit){ stack, frame, is_self };
	row->total += stack->weight;
	return row;
}

static void add_stack(struct report_table *t, const struct profile_stack *stack)
{
	size_t self = profile_self_index(stack);
	struct report_row *row = visit(t, stack, self, true);

	row->self += stack->weight;
	row->hits += stack->hits;
	for (size_t i = stack->n_frames; t->has_children && i--;)
		if (i != self)
			visit(t, stack, i, false);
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

/* A row's own hits show their whole stack. The others show what the row called, or going
 * outwards, who called it. */
static void add_path(struct calltree *tree, const struct visit *v, bool callers_first)
{
	const struct profile_stack *stack = v->stack;
	struct calltree_node *node = &tree->root;
	double weight = stack->weight;

	node->weight += weight;
	if (callers_first) {
		if (v->is_self && stack->is_cut)
			node = calltree_descend(tree, node, calltree_cut, weight);
		for (size_t i = v->is_self ? stack->n_frames : v->frame + 1; i--;)
			node = calltree_descend(tree, node, stack->frames[i]->tree_name, weight);
	} else {
		for (size_t i = v->is_self ? 0 : v->frame; i < stack->n_frames; i++)
			node = calltree_descend(tree, node, stack->frames[i]->tree_name, weight);
		if (stack->is_cut)
			node = calltree_descend(tree, node, calltree_cut, weight);
	}
	node->own_weight += weight;
}

static void print_tree(struct out *o, const struct report_table *t, const struct report_row *row)
{
	const struct report_style *style = t->style;
	struct calltree_style drawn = { .margin = TREE_MARGIN,
					.total = t->section->weight,
					.min_percent = style->tree_min_percent,
					.is_relative = style->tree_is_relative };
	struct calltree tree = { 0 };

	if (percent_of(t, row->total) < style->tree_min_percent)
		return;
	for (size_t i = 0; i < row->visits.n; i++)
		add_path(&tree, &row->visits.at[i], style->callers_first);
	calltree_print(o, &tree, &drawn);
	calltree_free(&tree);
}

static void print_section(struct out *o, struct report_table *t)
{
	const struct profile_section *section = t->section;

	for (size_t i = 0; i < section->stacks.n; i++)
		add_stack(t, section->stacks.at[i]);
	sort(t->rows.at, t->rows.n, sizeof(void *), heaviest_first);
	while (t->rows.n && percent_of(t, t->rows.at[t->rows.n - 1]->total) < t->style->min_percent)
		t->rows.n--;
	measure(t, NULL);
	for (size_t i = 0; i < t->rows.n; i++)
		measure(t, t->rows.at[i]);
	if (!t->style->no_heading)
		print_heading(o, t);
	for (size_t i = 0; i < t->rows.n; i++) {
		print_row(o, t, t->rows.at[i]);
		if (t->style->has_trees && section->has_stacks)
			print_tree(o, t, t->rows.at[i]);
	}
}

void report_print(struct out *o, const struct profile *p, const struct report_style *style)
{
	if (!style->no_heading)
		out_printf(o, "# Total Lost Samples: %llu\n", (unsigned long long)style->lost);
	for (size_t i = 0; i < p->sections.n; i++) {
		const struct profile_section *section = p->sections.at[i];
		struct report_table t = { p, section, style,
					  style->children && section->has_stacks };

		if (i)
			out_char(o, '\n');
		print_section(o, &t);
		hash_free(&t.by_cells);
		arena_free(&t.arena);
	}
}
