/* ifunc.h - the implementations that an IFUNC's resolver chooses from. */
#pragma once

#include "probe/body.h"

struct ifunc_list {
	uint64_t *at;
	size_t n, cap;
};

/* Appends the entry of each function whose address the resolver takes, once. */
void ifunc_implementations(struct bodies *cache, struct module *m, uint64_t resolver,
			   struct arena *a, struct ifunc_list *out);
