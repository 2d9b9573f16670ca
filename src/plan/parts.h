/* parts.h - the second halves of functions that gcc has split, for a probe that must miss no call.
 *
 *     release(p):  if (p) release.part.0(p);
 *
 * The first half is inlined into the callers. Where they know that the test holds, nothing is left
 * of it but the call, often with no location for `p`, and without debug info it has no site. */
#pragma once

#include "code/body.h"
#include "site/site.h"

/* Appends the entry of each part of the functions that `sites` start. Its `func` is its symbol. */
void parts_find(const struct site_list *sites, const struct spec *spec, struct arena *a,
		struct site_list *out);

bool parts_belongs_to(const struct site *part, const struct site *site);

/* Whether the inlined copy at `site` does nothing else than call the part. */
bool parts_is_all_of_copy(const struct site *part, const struct site *site, struct bodies *cache);

/* What the function does before it calls the part, as its own copy among `sites` shows. */
struct first_half {
	bool keeps_arguments; /* in their registers */
	bool only_tests;      /* so a call that does not reach the part has done nothing */
};

struct first_half parts_first_half(const struct site *part, const struct site_list *sites,
				   struct bodies *cache);
