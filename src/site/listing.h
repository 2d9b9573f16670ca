/* listing.h - which lines of a function or a source file have code, and so can take a probe. */
#pragma once

#include "site/site.h"

/* One function, or one file. */
struct listing {
	const char *path, *function;
	uint32_t base; /* the line that counts as 0 */
	struct {
		uint64_t *at;
		size_t n, cap;
	} lines; /* with code */
};

struct listing_list {
	struct listing *at;
	size_t n, cap;
};

/* `place` is FUNC[@SRC]. Each fails if it finds no line. */
bool listing_of_functions(struct module *m, const char *place, const struct site_options *options,
			  struct arena *a, struct listing_list *all, struct err *e);
bool listing_of_files(struct module *m, const char *wanted, struct arena *a,
		      struct listing_list *all, struct err *e);
