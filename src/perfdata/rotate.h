/* rotate.h - the files of a run that writes several. Each is written as BASE-PID.part, and is named
 * BASE.TIMESTAMP once it is whole. No file is ever replaced. */
#pragma once

#include <limits.h>

#include "base/err.h"

/* Set the first two, and zero the rest. */
struct rotation {
	const char *base;
	uint64_t max_files; /* 0 keeps them all */

	char path[PATH_MAX]; /* of the latest file, under its present name */
	uint64_t last_stamp;
	struct dumps_file *oldest, *newest; /* only with `max_files` */
	uint64_t n_files;
};

/* Whether files can be made there. Leaves none. */
bool rotate_try(struct rotation *d, struct err *e);

/* A descriptor for the caller to close, or -1. */
int rotate_create(struct rotation *d, struct err *e);

/* Names the latest file, and deletes the run's oldest if there are too many. */
bool rotate_publish(struct rotation *d, struct err *e);

void rotate_free(struct rotation *d);
