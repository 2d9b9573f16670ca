/* readable.h - the lines near a site at which a value can be read. */
#pragma once

#include "site/site.h"

#define READABLE_MAX_LINES 3

/* One search serves all the values of a site. */
struct readable_search {
	/* For the caller to set. */
	const struct site *from;
	struct arena *arena;
	bool skips_own_line;

	bool has_candidates;
	struct site_list candidates; /* nearest first */
};

typedef bool readable_test(void *context, const struct site *site);

/* Writes the nearest lines of the site's function and file that pass `test`, and gives how many. */
size_t readable_lines(struct readable_search *s, readable_test *test, void *context,
		      uint64_t lines[READABLE_MAX_LINES]);
