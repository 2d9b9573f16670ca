/* search.h - finds entries by name without indexing the file: the name's bytes are searched for
 * first, and only the units that may refer to them are decoded. */
#pragma once

#include "dwarf/dwarf.h"

/* `name` is a DW_AT_name, without namespaces; "f" also finds the templates "f<...>", and Go's
 * "f[...]". */

/* Appends every copy with code: DW_TAG_subprogram and DW_TAG_inlined_subroutine, in any unit.
 * With `is_glob`, `name` is a pattern. */
void search_function_entries(struct dwarf *dw, const char *name, bool is_glob, struct arena *a,
			     struct die_list *out);

/* The same, but it may leave out those that lie in no class or namespace named `scope`, which
 * may be NULL. Common names then cost no more than rare ones. */
void search_methods(struct dwarf *dw, const char *scope, const char *name, bool is_glob,
		    struct arena *a, struct die_list *out);

/* Whether some unit defines such a function, even if the linker kept no code for it. */
bool search_defines_function(struct dwarf *dw, const char *name);

/* Appends the variables outside functions that have a location or a constant value. */
void search_globals(struct dwarf *dw, const char *name, struct arena *a, struct die_list *out);

/* Appends the definitions, not declarations, of structs, classes, unions, enums, typedefs and
 * base types; it stops after `limit` of them. */
void search_types(struct dwarf *dw, const char *name, size_t limit, struct arena *a,
		  struct die_list *out);
