/* member_names.h - gives each member of a struct a name of its own, as a JSON object needs. */
#pragma once

#include "base/arena.h"
#include "value/value.h"

/* A name that an earlier member has gets a number: `_`, `_2`, `_3`. Go may have several `_` fields,
 * C++ two bases of one name, and Rust a variant named `variant`. New names live in `a`. */
void member_names_make_unique(struct vtype_member *members, size_t n, struct arena *a);
