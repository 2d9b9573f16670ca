/* report.h - the table and call trees of `vartap report`. */
#pragma once

#include "base/hash.h"
#include "base/out.h"
#include "stats/profile.h"

/* Weighted paths merged into a tree, and perf's drawing of one. */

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
 * compared by their address. */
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

/* A profile as perf report's table, with a call tree under each row. */

struct overhead_style {
	bool children; /* a row also counts the hits of what it called */
	bool shows_hits, shows_weight, no_heading;
	const char *separator;   /* between cells, which are then not padded; or NULL */
	const char *weight_name; /* the value that hits were weighed by, or NULL */
	double min_percent;
	uint64_t lost;

	bool has_trees, callers_first, tree_is_relative;
	double tree_min_percent;
};

void report_print(struct out *o, const struct profile *p, const struct overhead_style *style);
