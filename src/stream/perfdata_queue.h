/* perfdata_queue.h - puts the records of perf's own files in time order.
 *
 * perf copies one CPU's ring after another, and marks the end of each round. No later record can be
 * older than the newest of the round before last, so all up to that time may go. */
#pragma once

#include "base/out.h"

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
