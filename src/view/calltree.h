/* calltree.h - weighted paths merged into a tree, and perf's drawing of one. */
#pragma once

#include "base/hash.h"
#include "base/out.h"

/* Stands for the callers of a stack that was cut. */
extern const char calltree_cut[];

struct calltree_node {
	const char *name;
	double weight, own_weight; /* of the paths through it, and of those that end at it */
	unsigned kind;             /* the caller's */
	struct {
		struct calltree_node **at;
		size_t n, cap;
	} children;
};

/* Ready when zeroed. */
struct calltree {
	struct calltree_node root;
	struct hash edges;
	struct arena arena;
};

/* Adds `weight` to the child of that name, which is made if need be. Names are borrowed, and
 * compared by their address. Not for a tree that has been sorted or printed. */
struct calltree_node *calltree_descend(struct calltree *t, struct calltree_node *parent,
				       const char *name, double weight);
void calltree_free(struct calltree *t);

void calltree_sort_by_name(struct calltree_node *node);

struct calltree_style {
	size_t margin;
	double total;       /* what 100% is */
	double min_percent; /* of the total; lighter branches are left out */
	bool is_relative;   /* show a branch's share of its parent */
};

/* Whether the node is heavy enough. If not, what lies below it makes no difference. */
bool calltree_shows(const struct calltree_style *style, const struct calltree_node *node);

/* Heaviest first. Prints nothing if no branch is heavy enough. */
void calltree_print(struct out *o, struct calltree *t, const struct calltree_style *style);
