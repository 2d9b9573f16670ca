/* progress.h - a line on a terminal for work that turns out to be slow. */
#pragma once

#include "base/util.h"

struct progress {
	const char *what, *subject; /* "reading", and a file's name or NULL */
	uint64_t next_ns;           /* when to show the line; 0 before the first step */
	bool is_shown;
};

/* Reads the clock, so a loop over small things calls it only now and then. A `total` of 0 is
 * unknown. */
void progress_step(struct progress *p, uint64_t done, uint64_t total);
void progress_end(struct progress *p);
