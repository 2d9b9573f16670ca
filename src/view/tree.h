/* tree.h - a tree of calls as indented text, as JSON, or as part of a flame graph. */
#pragma once

#include "stats/branches.h"
#include "view/calltree.h"

struct tree_style {
	const struct nesting *nesting; /* knows what the guard has removed */
	bool is_merged;                /* the heaviest callee comes first, not the earliest */
	bool knows_probes;             /* what they cost */
	const char *margin;
};

/* `label` follows the top line's name. */
void tree_print(struct out *o, struct tree_line *top, const char *label,
		const struct tree_style *style);

/* The members from "self_ns" on, each with a comma before it. */
void tree_print_json(struct out *o, struct tree_line *top, const struct tree_style *style);

/* "f", "(pointer) f" or "(pointer)", made safe. */
void tree_print_name(struct out *o, const char *func, bool is_by_pointer, const char *via);

/* Adds the tree below `parent`, weighed by time. `names` keeps equal names at one address. */
void tree_add_to_flame(struct calltree *flame, struct hash *names, struct calltree_node *parent,
		       const struct tree_line *line, const char *label);
