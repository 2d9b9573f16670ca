/* suggest.h - the names nearest to one that was not found. */
#pragma once

#include "base/arena.h"

#define SUGGEST_MAX 5

/* Ready with `wanted` alone. Offered names are borrowed. */
struct suggest {
	const char *wanted;
	const char *names[SUGGEST_MAX];
	unsigned distances[SUGGEST_MAX];
	size_t n;
};

void suggest_offer(struct suggest *s, const char *name);

/* "did you mean a, b or c?", or NULL if nothing was near. */
const char *suggest_text(const struct suggest *s, struct arena *a);
