/* ring.h - the reader of perf_event_open's mmap rings. */
#pragma once

#include "base/util.h"
#include "perf/abi.h"

/* One perf ring buffer, read in place. A `struct ring` owns its descriptor and mapping. */

struct ring_control;

struct ring {
	int fd;
	struct ring_control *control;
	const uint8_t *data;
	size_t size;         /* a power of two */
	uint64_t tail, head; /* what is read, and how far the kernel had written at the last look */
	uint64_t released;   /* the tail that the kernel knows of */
	uint64_t largest;    /* of the records read so far */
	uint64_t full_at;    /* the latest head at which such a record would not have fitted */
	bool ends_full;      /* that is `head`, so records after it may have been dropped */
};

#define RING_MAX_RECORD 65536

/* Of each CPU's rings, in bytes. */
struct ring_sizes {
	size_t hits, side_band, faults;
};

/* The default. Without `may_lock`, the caller is held to the kernel's limit on locked memory. */
struct ring_sizes ring_sizes_for(size_t n_cpus, bool may_lock, bool side_band_is_busy);

/* Takes over `fd`, unless it fails (with errno set). */
bool ring_map(struct ring *r, int fd, size_t size);
/* The same, for one that the kernel overwrites when it is full. */
bool ring_map_read_only(struct ring *r, int fd, size_t size);
void ring_close(struct ring *r);

/* For a ring that is read by itself: its oldest record, with `spare` as for ring_bytes(). */
bool ring_peek(struct ring *r, uint8_t *spare, struct bytes *out);
void ring_consume(struct ring *r, size_t size);

/* How many bytes a backward ring has been given, as of after all that was read from it so far. */
uint64_t ring_written_backward(const struct ring *r);

/* The aligned word at a position; no such word is split by the ring's end. */
static inline uint64_t ring_word(const struct ring *r, uint64_t position)
{
	return load_le(r->data + (position & (r->size - 1)), 8);
}

/* `size` bytes in one piece: in place, or joined in `spare` if they wrap. */
static inline const uint8_t *ring_bytes(const struct ring *r, uint64_t position, size_t size,
					uint8_t *spare)
{
	size_t start = position & (r->size - 1), first = r->size - start;

	if (size <= first)
		return r->data + start;
	memcpy(spare, r->data + start, first);
	memcpy(spare + first, r->data, size - first);
	return spare;
}

/* Many rings read as one, in time order, with no copy but that of a record that wraps.
 *
 * Each ring is in order by itself, so a heap of their oldest records is enough. Every event that
 * writes to one must have the layout below, which puts the time where it is found unparsed. */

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
