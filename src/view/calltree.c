#include "view/calltree.h"

#include "base/sort.h"

#define BAR "|          "
#define GAP "           "

/* Most functions call few others, and those are found quicker without the table of edges. */
#define FEW_CHILDREN 8

const char calltree_cut[] = "[truncated]";

static struct calltree_node *find_child(const struct calltree *t,
					const struct calltree_node *parent, const char *name)
{
	const void *edge[] = { parent, name };

	for (size_t i = 0; i < MIN(parent->children.n, FEW_CHILDREN); i++)
		if (parent->children.at[i]->name == name)
			return parent->children.at[i];
	return parent->children.n > FEW_CHILDREN ? hash_get(&t->edges, edge, sizeof(edge)) : NULL;
}

struct calltree_node *calltree_descend(struct calltree *t, struct calltree_node *parent,
				       const char *name, double weight)
{
	struct calltree_node *node = find_child(t, parent, name);

	if (!node) {
		const void *edge[] = { parent, name };

		node = ARENA_NEW(&t->arena, struct calltree_node);
		node->name = name;
		*ARENA_PUSH(&t->arena, &parent->children) = node;
		if (parent->children.n > FEW_CHILDREN)
			*hash_put(&t->edges, edge, sizeof(edge)) = node;
	}
	node->weight += weight;
	return node;
}

void calltree_free(struct calltree *t)
{
	hash_free(&t->edges);
	arena_free(&t->arena);
}

static int by_name(const void *a, const void *b)
{
	const struct calltree_node *const *left = a, *const *right = b;

	return strcmp((*left)->name, (*right)->name);
}

static int by_weight(const void *a, const void *b)
{
	const struct calltree_node *const *left = a, *const *right = b;
	int order = COMPARE((*right)->weight, (*left)->weight);

	return order ? order : by_name(a, b);
}

static void sort_children(struct calltree_node *node, int (*compare)(const void *, const void *))
{
	if (node->children.n > 1)
		sort(node->children.at, node->children.n, sizeof(void *), compare);
}

void calltree_sort_by_name(struct calltree_node *node)
{
	sort_children(node, by_name);
}

struct drawing {
	struct out *o;
	const struct calltree_style *style;
	struct out prefix; /* what starts each line: the margin, and the bars of open branches */
};

static void start_line(struct drawing *d)
{
	out_bytes(d->o, d->prefix.buffer, d->prefix.len);
}

bool calltree_shows(const struct calltree_style *style, const struct calltree_node *node)
{
	return node->weight >= style->total * style->min_percent / 100 && node->weight > 0;
}

static size_t count_shown(const struct drawing *d, struct calltree_node *node)
{
	size_t n = 0;

	sort_children(node, by_weight);
	while (n < node->children.n && calltree_shows(d->style, node->children.at[n]))
		n++;
	return n;
}

static bool has_sole_heir(const struct calltree_node *node)
{
	return node->children.n == 1 && node->own_weight == 0;
}

static void draw_branches(struct drawing *d, struct calltree_node *parent);

/* The line is begun already. Calls that do not branch go one below the other. */
static void draw_chain(struct drawing *d, struct calltree_node *node, const char *indent)
{
	size_t outer = d->prefix.len;

	out_str(&d->prefix, indent);
	for (;; node = node->children.at[0]) {
		out_str(d->o, node->name);
		out_char(d->o, '\n');
		if (!has_sole_heir(node))
			break;
		start_line(d);
	}
	draw_branches(d, node);
	d->prefix.len = outer;
}

static void draw_branches(struct drawing *d, struct calltree_node *parent)
{
	double whole = d->style->is_relative ? parent->weight : d->style->total;
	size_t n = count_shown(d, parent);

	for (size_t i = 0; i < n; i++) {
		struct calltree_node *node = parent->children.at[i];
		bool is_last = i + 1 == n;

		start_line(d);
		out_str(d->o, "|\n");
		start_line(d);
		out_printf(d->o, "%c--%.2f%%--", is_last ? ' ' : '|', 100 * node->weight / whole);
		draw_chain(d, node, is_last ? GAP : BAR);
	}
}

void calltree_print(struct out *o, struct calltree *t, const struct calltree_style *style)
{
	struct drawing d = { o, style };

	if (!count_shown(&d, &t->root))
		return;
	out_repeat(&d.prefix, ' ', style->margin);
	if (has_sole_heir(&t->root)) {
		start_line(&d);
		out_str(o, "|\n");
		start_line(&d);
		out_str(o, "---");
		draw_chain(&d, t->root.children.at[0], "   ");
	} else {
		draw_branches(&d, &t->root);
	}
	out_char(o, '\n');
	out_take(&d.prefix, &t->arena);
}
