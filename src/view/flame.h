/* flame.h - a profile as folded stacks, and as a flame graph. A path runs from the event, if there
 * are several, through the labels to the frames, outermost first. */
#pragma once

#include "stats/profile.h"
#include "view/calltree.h"

struct flame_style {
	const char *title;
	const char *weight_name; /* the value that gives the widths; with NULL, hits are counted */
};

/* "shop;main;charge 12", a line for each path, in the order of their names. */
void flame_print_folded(struct out *o, const struct profile *p, const struct flame_style *style);

/* One SVG file that loads nothing. */
void flame_print_svg(struct out *o, const struct profile *p, const struct flame_style *style);

/* The same from a tree that the caller grows. Names must be fit for a terminal. */
struct calltree_node *flame_add_function(struct calltree *t, struct calltree_node *parent,
					 const char *name, double weight);
void flame_print_tree(struct out *o, struct calltree *t, const struct flame_style *style);
