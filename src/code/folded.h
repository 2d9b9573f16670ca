/* folded.h - functions that share their code. Identical code folding (lld's and gold's --icf, gcc's
 * -fipa-icf, LLVM's mergefunc) keeps one copy of functions that compile alike, so a probe on one is
 * hit by calls of all, and a frame in one may be any. */
#pragma once

#include "dwarf/module.h"

/* The functions that start at `vaddr`, as the source spells them, if there are several; otherwise
 * none. Overloads give one name twice. An alias is no function of its own: in C only debug info
 * tells the two apart, and without it every name is taken for an alias. */
struct strings folded_functions(struct module *m, uint64_t vaddr, struct arena *a);

/* The first few of them, without `own`, which may be NULL. */
struct strings folded_others(struct module *m, uint64_t vaddr, const char *own, struct arena *a);
