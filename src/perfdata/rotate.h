/* rotate.h - the files of a run that writes several. Each is written as BASE-PID.part, and is named
 * BASE.TIMESTAMP once it is whole. No file is ever replaced. */
#pragma once

#include <limits.h>
#include <time.h>

#include "event/source.h"

struct rotation {
	/* For the caller to set. */
	const char *base;
	uint64_t max_files; /* 0 keeps them all */

	char path[PATH_MAX]; /* of the latest file, under its present name */
	uint64_t last_stamp;
	struct rotate_file *oldest, *newest; /* only with `max_files` */
	uint64_t n_files;
};

/* Whether files can be made there. Leaves none. */
bool rotate_try(struct rotation *d, struct err *e);

/* A descriptor for the caller to close, or -1. */
int rotate_create(struct rotation *d, struct err *e);

/* Names the latest file, and deletes the run's oldest if there are too many. */
bool rotate_publish(struct rotation *d, struct err *e);

void rotate_free(struct rotation *d);

/* When a run goes on to its next file. */
struct rotate_triggers {
	/* From the options. SIGUSR2 is a trigger whenever there is any. */
	bool has_any;
	struct strings events;
	uint64_t size, interval;

	bool *is_trigger; /* by a desc's index */
	clockid_t clock;
	uint64_t interval_end, signal_time; /* each 0 if there is none */
};

/* Call it before the run starts, with the clock of its events. False if a name is none of them. */
bool rotate_prepare(struct rotate_triggers *t, const struct source_info *info, clockid_t clock,
		    struct arena *a, struct err *e);

/* Whether a file ends before the event, because of a signal or the time. */
bool rotate_is_due_before(struct rotate_triggers *t, const struct source_info *info,
			  const struct event *event);

/* Whether the event is the last of its file, which has `size` bytes with it. */
bool rotate_is_due_after(const struct rotate_triggers *t, const struct event *event, uint64_t size);
