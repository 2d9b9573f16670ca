/* call_sites.h - the calls in one file that may reach a function, and so where it returns to. */
#pragma once

#include "code/body.h"

struct calling_insn {
	uint64_t vaddr;  /* of a call instruction, in a function that was decoded */
	bool is_certain; /* it always calls this very function */
};

struct call_sites {
	struct calling_insn *at;
	size_t n, cap;
	/* How the function may be reached, other than by name from its own file. */
	bool by_other_files;
	bool by_table;   /* through a table of pointers, whose calls seem to be among the sites */
	bool by_pointer; /* through any other pointer, which may have gone anywhere */
};

/* Who refers to what in one file. Ready when zeroed, and built on first use. */
struct references {
	struct arena arena;
	struct references_private *private;
};

void call_sites_free_references(struct references *r);

/* A caller's callers count too, where it reaches the function by a tail call. */
void call_sites_find(struct references *r, struct bodies *cache, const struct body *b,
		     struct arena *a, struct call_sites *out);

/* The same in `m`, for the function that `home` has at `entry`. With `by_pointer`, `m` may also
 * have been handed its address. False if `m` has no way to call it. */
bool call_sites_of_import(struct references *r, struct bodies *cache, struct module *m,
			  struct module *home, uint64_t entry, bool by_pointer, struct arena *a,
			  struct call_sites *out);
