/* branches.h - nested calls, added up by the path that leads to them: the lines of one call's tree,
 * or of the merged tree of many. */
#pragma once

#include "base/out.h"
#include "stats/nesting.h"

struct tree_line {
	const char *func, *via; /* as in a nested call */
	bool is_by_pointer;
	const struct event *hit; /* has the values that all of its calls had; or NULL */
	uint64_t calls, total_ns, self_ns, probe_ns;
	uint64_t first_start;
	unsigned n_value_lines; /* that its function has beside it */
	struct {
		struct tree_line **at;
		size_t n, cap;
	} callees;
};

struct branches {
	/* For the caller to set. */
	unsigned depth;    /* below a root, and anew below each further function */
	bool keeps_values; /* calls with other values get other lines; those borrow from the calls
			    */

	struct arena arena;
	struct hash index;
	struct out key;
};

/* The top line for `label`, which is any address. Adds nothing to it. */
struct tree_line *branches_top(struct branches *b, const void *label, const char *func);
struct tree_line *branches_find_top(const struct branches *b, const void *label); /* or NULL */

void branches_add(struct branches *b, struct tree_line *top, const struct nested_call *root);
/* Undoes branches_add(). Lines may be left with no calls. */
void branches_subtract(struct branches *b, struct tree_line *top, const struct nested_call *root);

/* Calls `visit` for the calls that a tree of that depth shows right below `call`, the latest first,
 * with the depth that is left for each. `level` counts from 0 at the root. */
struct branches_place {
	unsigned depth_left, level;
};
typedef void branches_visitor(void *context, const struct nested_call *callee,
			      struct branches_place place);
void branches_each_callee(const struct nested_call *call, struct branches_place place,
			  unsigned depth, branches_visitor *visit, void *context);

/* Forgets every line, and frees all memory. */
void branches_reset(struct branches *b);
