/* source_text.h - the text of the source files that debug info names. */
#pragma once

#include "base/arena.h"
#include "base/err.h"

struct source_text {
	const char *path;     /* where it was found */
	struct strings lines; /* line N is at[N - 1], without its end */
};

/* With a `prefix`, looks under that folder for `path` and then for ever shorter tails of it.
 * With NULL, looks at `path` itself, and then likewise under the current folder.
 * A container's file, which has a `root`, can name nothing outside that or `prefix`. */
bool source_text_read(const char *root, const char *path, const char *prefix, struct arena *a,
		      struct source_text *out, struct err *e);

/* Whether the glob `pattern` matches the whole line, with the spaces of both left out. */
bool source_text_line_matches(const char *pattern, const char *line, struct arena *scratch);
