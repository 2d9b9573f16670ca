/* merge.h - many rings read as one, in time order, with no copy but that of a record that wraps.
 *
 * Each ring is in order by itself, so a heap of their oldest records is enough. Every event that
 * writes to one must have the layout below, which puts the time where it is found unparsed. */
#pragma once

#include "kernel/abi.h"
#include "kernel/ring.h"

/* With PERF_ATTR_SAMPLE_ID_ALL, and without PERF_SAMPLE_ID, _STREAM_ID or _CPU. */
#define MERGE_SAMPLE_TYPE \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
#define MERGE_SAMPLE_TIME_AT 32

struct merge_entry {
	uint64_t time;
	struct ring *ring;
};

/* The caller sets `rings`, `n`, and `heap` with room for `n` entries. Unmapped rings are skipped.
 */
struct merge {
	struct ring *rings;
	size_t n;
	struct merge_entry *heap;
	size_t n_waiting;
	uint8_t joined[RING_MAX_RECORD];
};

struct merge_record {
	struct bytes bytes; /* hold until the next call on the merge */
	uint64_t id;
	size_t ring;
	/* If its ring may have dropped records right after it, the time by which that was over:
	 * UINT64_MAX for "now". Otherwise 0. The kernel itself tells only once the gap has ended.
	 */
	uint64_t gap_until;
};

/* Takes in what the kernel has written. Gives how full the fullest ring is, in percent. */
unsigned merge_look(struct merge *m);

/* The oldest record that was there at the last look, unless it is later than `horizon`. */
bool merge_next(struct merge *m, uint64_t horizon, struct merge_record *out);

/* Lets the kernel overwrite every record given so far. */
void merge_release(struct merge *m);
