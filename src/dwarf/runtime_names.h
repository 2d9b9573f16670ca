/* runtime_names.h - names that a program keeps for its own use, and that a value refers to. They
 * need the binary, but no debug info. */
#pragma once

#include "dwarf/module.h"

/* The C++ class whose vtable is at the address, the Go type that is described there, or the text of
 * that entry in Go's table of errno values. NULL for anything else. */
const char *runtime_names_at(struct module *m, uint64_t vaddr, struct arena *a);
