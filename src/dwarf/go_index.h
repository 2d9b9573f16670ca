/* go_index.h - a Go program's types by name. Its linker puts them all in one unit, which is indexed
 * on first use. */
#pragma once

#include "dwarf/dwarf.h"

/* `name` is as Go spells it, as in "*net/http.Request", or "*http.Request" if only one package
 * fits. `unit` is that of any of the program's types. */
bool go_index_find(struct dwarf_unit *unit, const char *name, struct die *out);

/* The named types of one package, in the order of the debug info. */
struct die_list go_index_package(struct dwarf_unit *unit, const char *package);
