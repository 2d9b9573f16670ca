/* read.h - the perf.data reader. */
#pragma once

#include "base/out.h"
#include "event/source.h"

/* Puts the records of perf's own files in time order.
 *
 * perf copies one CPU's ring after another, and marks the end of each round. No later record can be
 * older than the newest of the round before last, so all up to that time may go. */

struct perfdata_queued {
	uint64_t time, position; /* in the file */
	uint32_t at, size;
	const struct perfdata_attr *attr;
};

/* Ready when zeroed. */
struct perfdata_queue {
	struct perfdata_queued *entries;
	size_t n, cap;
	size_t given, released; /* counts of leading entries */
	struct out bytes, spare;
	uint64_t newest, newest_of_last_round;
};

/* Add only when perfdata_queue_take() has nothing to give. A queue that grows too large releases
 * its older half, so memory is bounded even in a file with no rounds. */
void perfdata_queue_add(struct perfdata_queue *q, struct perfdata_queued entry,
			struct bytes record);
void perfdata_queue_end_round(struct perfdata_queue *q);
void perfdata_queue_release_all(struct perfdata_queue *q);

/* The oldest released record, which holds until the next call; or NULL. */
const struct perfdata_queued *perfdata_queue_take(struct perfdata_queue *q, struct bytes *record);

void perfdata_queue_free(struct perfdata_queue *q);

/* Reads perf.data: vartap's and perf's, in file and pipe form. */

/* "-" is standard input. NULL on failure. */
struct source *perfdata_open(const char *path, struct err *e);

/* `call` runs before each read from a pipe, so that a view of a live recording can flush. */
void perfdata_before_waiting(struct source *recording, void (*call)(void *), void *context);

/* For a view that leaves the terminal alone while it reads. */
void perfdata_show_progress(struct source *recording);

/* What to read when no file is named: as for perf, standard input if a recording is being piped to
 * it, and otherwise perf.data. */
const char *perfdata_default_path(void);

/* An event's `cpu` when perf did not record it. */
#define PERFDATA_NO_CPU UINT32_MAX
