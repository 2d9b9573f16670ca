/* ring.h - one perf ring buffer, read in place. A `struct ring` owns its descriptor and mapping. */
#pragma once

#include "base/util.h"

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

/* Takes over `fd`, unless it fails (with errno set). */
bool ring_map(struct ring *r, int fd, size_t size);
/* The same, for one that the kernel overwrites when it is full. */
bool ring_map_read_only(struct ring *r, int fd, size_t size);
void ring_close(struct ring *r);

/* Brings `head` up to date. */
void ring_look(struct ring *r);

/* How many bytes a backward ring has been given, as of after all that was read from it so far. */
uint64_t ring_written_backward(const struct ring *r);

/* Gives the kernel back the room of what was read. */
void ring_release(struct ring *r);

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
