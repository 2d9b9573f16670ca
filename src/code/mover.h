/* mover.h - finds code that puts new, executable memory in the place of a mapping. That is how a
 * program moves its text to huge pages, and it takes any breakpoints along. */
#pragma once

#include "dwarf/module.h"

/* The place in `m` that does so, for a message; NULL if there is none. */
const char *mover_find(struct module *m, struct arena *a);
