/* exits.h - how a function's returns can be seen without harm. */
#pragma once

#include "code/body.h"

enum exit_kind {
	EXIT_RETURN = 1, /* a return instruction of the function itself */
	EXIT_TAIL = 2, /* a jump to another function, from this one or from one that it jumps to */
	EXIT_CALLEE = 4,        /* the entry of a function that is jumped to */
	EXIT_CALLEE_RETURN = 8, /* a return instruction of such a function */
};

struct exit_point {
	uint64_t vaddr; /* has passed body_check(); the stack pointer is as it was on entry */
	unsigned kinds; /* one address appears once, with all that it is */
};

struct exits {
	struct exit_point *at;
	size_t n, cap;
	/* Why some returns cannot be seen ("it ends in a jump through a pointer"), or NULL. */
	const char *unseen;
};

/* Follows direct tail calls within the file. A function that never returns has no exits. */
bool exits_find(struct bodies *cache, const struct body *b, struct arena *a, struct exits *out,
		struct err *e);

/* Each gives the reason why the kernel's return probe could harm the program, or NULL. */

/* C++, Go, Rust, an unwinder or context switching, defined or imported. Loading code at run time
 * counts only with `may_load`: for a program whose libraries cannot be inspected. */
const char *exits_file_hazard(struct module *m, bool may_load, struct arena *a);

/* Recursion, no call to enter it by (_start), or use of its own return address (setjmp, vfork,
 * dlsym, getcontext...). */
const char *exits_function_hazard(const struct body *b, struct arena *a);

/* Whether direct calls lead back to the function, as far as a short search shows. */
bool exits_may_recurse(struct bodies *cache, const struct body *b);

/* False if the compiler may have dropped the function's result because no caller wants it, as it
 * can in a clone or a function that is not exported. */
bool dropped_result_is_kept(struct bodies *cache, const struct body *b);

/* The same for a result in two registers. LLVM drops either half, and puts the other first. */
bool dropped_result_keeps_second_word(struct bodies *cache, const struct body *b);
