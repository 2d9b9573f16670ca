/* runbook.h - a file of specs, one a line, as --specs takes. A # starts a comment where it begins
 * a word outside quotes. A BOM, CRLF, blank lines and stray spaces are passed over. */
#pragma once

#include "base/arena.h"
#include "base/err.h"

struct runbook_line {
	const char *spec;
	unsigned line;
};

struct runbook {
	struct runbook_line *at;
	size_t n, cap;
};

/* Appends the specs, unparsed. A file with none is an error. */
bool runbook_read(const char *path, struct arena *a, struct runbook *out, struct err *e);
