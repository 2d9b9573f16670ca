/* scopes.h - the functions, inlined copies and blocks around an address, and what they declare. */
#pragma once

#include "dwarf/dwarf.h"

/* Appends the scopes that cover `vaddr`, outermost first: a DW_TAG_subprogram, then blocks and
 * inlined copies. False if no function covers it. Quick when asked often about one unit. */
bool scopes_at(struct dwarf *dw, uint64_t vaddr, struct arena *a, struct die_list *out);

/* Appends the scopes from the enclosing DW_TAG_subprogram down to `scope` itself. */
void scopes_around(const struct die *scope, struct arena *a, struct die_list *out);

/* Appends the named parameters and variables that `scope` itself declares, in the source's order.
 * A parameter pack's members count. What the compiler left out of this copy of the scope comes
 * from its abstract origin, and so has no location unless it is static or constant. */
void scopes_variables(const struct die *scope, struct arena *a, struct die_list *out);

/* Appends the variables at the top level of a unit, of its namespaces, and of the units that it
 * imports. A definition stands in for its declaration. */
void scopes_unit_variables(const struct die *root, struct arena *a, struct die_list *out);

/* Appends every DW_TAG_subprogram with code and every DW_TAG_inlined_subroutine of a unit. */
void scopes_unit_functions(const struct die *root, struct arena *a, struct die_list *out);

/* A call or tail call that the compiler described (DWARF 5, section 3.4, and GNU's earlier form).
 */
struct call_site {
	struct die die;
	struct die callee; /* zeroed for a call through a pointer */
	uint64_t vaddr;    /* inside the instruction, or 0; for a call, its last byte */
	bool is_tail_call;
};

struct call_site_list {
	struct call_site *at;
	size_t n, cap;
};

/* False if `die` is no call site. */
bool scopes_call_site(const struct die *die, struct call_site *out);

/* The expression that the call passes for `parameter`, in terms of the caller's frame. */
bool scopes_call_argument(const struct call_site *call, const struct die *parameter,
			  struct attr *value);

/* Appends the call sites in the function's own unit that name this very copy of it. */
void scopes_unit_calls(const struct die *function, struct arena *a, struct call_site_list *out);
