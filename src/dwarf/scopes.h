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

/* Appends the call sites in the function's own unit that name this very copy of it. */
void scopes_unit_calls(const struct die *function, struct arena *a, struct die_list *out);
