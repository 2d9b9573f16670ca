/* overwrite_ring.c - rings in which the kernel overwrites the oldest hits, and that are read on
 * demand.
 *
 * The kernel writes them backward, so that the records can be walked from the newest. A position
 * here is a count of bytes written. The rings are not paused for a copy, as that drops hits; a
 * record counts only if the kernel was still well short of its place once it had been copied. */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/notice.h"
#include "host/signals.h"
#include "perf/private.h"

#define KB ((size_t)1024)
/* The head does not show a record that is being written, nor those of the interrupts over it. */
#define UNSEEN_BYTES (4 * RING_MAX_RECORD)
#define LEAST_RING_BYTES (1024 * KB)
#define MOST_RING_BYTES (KB * KB * KB)
#define LEAST_RINGS_ALLOWED 64 /* whatever history is asked for */
#define MOST_GLANCE_BYTES (4096 * KB)
#define HEADROOM 2    /* for the hits between a trigger and the copy */
#define BUSY_CPUS 4   /* more CPUs than these share the memory that these would have */
#define MEMORY_PART 8 /* root may lock any amount, but the rings take at most this part */
#define RATE_WINDOW_NS (20 * NS_PER_MS)
#define FAST_FILL_NS (200 * NS_PER_MS)

struct history {
	struct ring *rings;           /* by CPU index */
	uint64_t *recalled, *glanced; /* how far each has been read */
	struct merge copies;          /* forward, as the other rings are */
	uint64_t whole_from;          /* earlier records of some CPU are not in the copies */
	bool is_late, has_told_late, has_skipped;

	uint64_t measured_at, *measured; /* the positions then */
	bool fills_fast;
};

static void close_rings(const struct tap *t, struct history *h)
{
	for (size_t i = 0; i < t->watched.cpus.n; i++)
		ring_close(&h->rings[i]);
}

static bool map_rings(const struct tap *t, struct history *h, size_t size)
{
	struct perf_event_attr attr = perf_dummy_attr();

	attr.flags |= PERF_ATTR_WRITE_BACKWARD | PERF_ATTR_USE_CLOCKID;
	attr.clockid = t->schedule.clock;
	for (size_t i = 0; i < t->watched.cpus.n; i++) {
		if (!t->watched.cpus.at[i].watched)
			continue;

		int fd = perf_open(&attr, 0, t->watched.cpus.at[i].number, -1, false);
		if (fd >= 0 && ring_map_read_only(&h->rings[i], fd, size))
			continue;
		if (fd >= 0)
			close(fd);
		close_rings(t, h);
		return false;
	}
	notice_verbose("each CPU has a circular ring of %zu KB", size / KB);
	return true;
}

static size_t ring_size_for(uint64_t bytes)
{
	size_t size = LEAST_RING_BYTES;

	while (size < MIN(bytes, MOST_RING_BYTES))
		size *= 2;
	return size;
}

static uint64_t machine_bytes(void)
{
	return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

bool history_suits_cpus(uint64_t bytes, size_t n_cpus)
{
	return n_cpus <= MAX(LEAST_RINGS_ALLOWED, HEADROOM * BUSY_CPUS * bytes / LEAST_RING_BYTES);
}

const char *history_open(struct tap *t)
{
	uint64_t asked = MIN(t->options.history_bytes, MOST_RING_BYTES);
	size_t n = t->watched.cpus.n, n_watched = 0;

	if (!perf_has(PERF_WRITE_BACKWARD))
		return "this kernel has no circular rings";
	if (t->reader.sifts_by_family)
		return "on this kernel, vartap must sort out the hits of child processes";
	/* Their hits would push out the target's, and by a switch an id may have changed hands. */
	for (size_t i = 0; i < t->attached.events.n; i++)
		if (t->attached.events.at[i]->is_sifted)
			return "vartap must sort out the hits of other processes";
	for (size_t i = 0; i < n; i++)
		n_watched += t->watched.cpus.at[i].watched;
	n_watched = MAX(n_watched, 1);
	if (!history_suits_cpus(asked, n_watched))
		return "on this many CPUs, rings for it would lock far more memory than -m asks "
		       "for";

	struct history *h = ARENA_NEW(&t->arena, struct history);
	h->rings = arena_array(&t->arena, n, sizeof(*h->rings));
	h->recalled = arena_array(&t->arena, n, sizeof(*h->recalled));
	h->glanced = arena_array(&t->arena, n, sizeof(*h->glanced));
	h->measured = arena_array(&t->arena, n, sizeof(*h->measured));
	h->copies.n = n;
	h->copies.rings = arena_array(&t->arena, n, sizeof(*h->copies.rings));
	h->copies.heap = arena_array(&t->arena, n, sizeof(*h->copies.heap));
	for (size_t size = ring_size_for(HEADROOM * asked * MIN(n_watched, BUSY_CPUS) / n_watched);
	     size >= ring_size_for(asked / n_watched); size /= 2) {
		if (size * n_watched <= machine_bytes() / MEMORY_PART && map_rings(t, h, size)) {
			t->history = h;
			return NULL;
		}
	}
	return "rings for it are more memory than may be locked; see -m and 'ulimit -l'";
}

int history_ring_fd(const struct tap *t, size_t cpu_index)
{
	return t->history->rings[cpu_index].fd;
}

bool history_fills_fast(struct tap *t, uint64_t time)
{
	struct history *h = t->history;
	uint64_t elapsed = time - h->measured_at;

	if (elapsed < RATE_WINDOW_NS)
		return h->fills_fast;
	h->fills_fast = false;
	h->measured_at = time;
	for (size_t i = 0; i < t->watched.cpus.n; i++) {
		if (!h->rings[i].control)
			continue;

		uint64_t written = ring_written_backward(&h->rings[i]);
		double share = (double)(written - h->measured[i]) / (double)h->rings[i].size;
		h->fills_fast |= share * FAST_FILL_NS > (double)elapsed;
		h->measured[i] = written;
	}
	return h->fills_fast;
}

static void drop_copies(struct history *h)
{
	for (size_t i = 0; i < h->copies.n; i++) {
		free((void *)h->copies.rings[i].data);
		h->copies.rings[i] = (struct ring){ 0 };
	}
	h->copies.n_waiting = 0;
}

void history_close(struct tap *t)
{
	if (!t->history)
		return;
	drop_copies(t->history);
	close_rings(t, t->history);
}

static void put_wrapped(uint8_t *data, size_t size, uint64_t position, struct bytes record)
{
	size_t start = position & (size - 1), first = MIN(record.n, size - start);

	memcpy(data + start, record.at, first);
	memcpy(data, record.at + first, record.n - first);
}

/* Copies about `most` bytes of the records after *from that are no later than `until`, and moves
 * *from past them. Each has the same position in the copy. */
static void copy_ring(struct history *h, size_t cpu, uint64_t *from, uint64_t until, size_t most)
{
	const struct ring *ring = &h->rings[cpu];
	struct ring *copy = &h->copies.rings[cpu];
	uint64_t newest = ring_written_backward(ring), at = newest, end = newest, oldest_time = 0;
	uint8_t *data = heap_alloc(ring->size);

	while (at > *from && end - at < most) {
		size_t size = ring_word(ring, -at) >> 48;

		if (size < MERGE_SAMPLE_TIME_AT + 8 || size % 8 || size > at - *from)
			break;

		uint64_t time = ring_word(ring, -at + MERGE_SAMPLE_TIME_AT);
		bool is_wanted = at != end || time <= until;
		if (is_wanted)
			put_wrapped(data, ring->size, at - size,
				    (struct bytes){ ring_bytes(ring, -at, size, h->copies.joined),
						    size });
		if (ring_written_backward(ring) + UNSEEN_BYTES - (at - size) > ring->size)
			break;
		at -= size;
		end = is_wanted ? end : at;
		oldest_time = time;
	}
	*copy = (struct ring){ .data = data, .size = ring->size, .tail = at, .head = end };
	if (at > *from) {
		h->whole_from = MAX(h->whole_from, at == newest ? until : oldest_time);
		h->is_late |= end - at < newest - end || at == newest;
	}
	if (at != end)
		*from = end;
}

static void copy_rings(struct history *h, uint64_t *from, uint64_t until, size_t most)
{
	drop_copies(h);
	h->whole_from = 0;
	h->is_late = false;
	for (size_t i = 0; i < h->copies.n; i++)
		if (h->rings[i].control)
			copy_ring(h, i, &from[i], until, most);
	merge_look(&h->copies);
}

/* A thread moves from CPU to CPU, so what one ring has from before another's start has gaps. */
static bool next_copy(struct history *h, struct merge_record *raw)
{
	while (merge_next(&h->copies, UINT64_MAX, raw))
		if (load_le(raw->bytes.at, 4) == PERF_RECORD_SAMPLE &&
		    load_le(raw->bytes.at + MERGE_SAMPLE_TIME_AT, 8) >= h->whole_from)
			return true;
	drop_copies(h);
	return false;
}

void tap_recall(struct tap *t, uint64_t until)
{
	struct history *h = t->history;

	copy_rings(h, h->recalled, until, SIZE_MAX);
	h->has_skipped |= h->whole_from != 0;
	if (h->is_late && !h->has_told_late)
		notice_warning("hits from after the switch had overwritten most of those before "
			       "it; a larger -m helps");
	h->has_told_late |= h->is_late;
}

bool tap_next_recalled(struct tap *t, struct record *record, size_t *event)
{
	struct merge_record raw;

	signals_note_progress();
	while (next_copy(t->history, &raw))
		if (admit_record(t, &raw, record, event))
			return true;
	return false;
}

void tap_glance(struct tap *t, uint64_t span,
		void (*visit)(void *context, const struct record *, size_t event), void *context)
{
	struct history *h = t->history;
	struct merge_record raw;
	struct record record;

	copy_rings(h, h->glanced, UINT64_MAX, MOST_GLANCE_BYTES);
	h->whole_from = MAX(h->whole_from, t->schedule.reached - MIN(t->schedule.reached, span));
	while (next_copy(h, &raw)) {
		const struct tap_handle *handle = hash_get_u64(&t->attached.handles, raw.id);

		if (handle && record_parse(&handle->channel->attr, raw.bytes, &record))
			visit(context, &record, handle->channel->number);
	}
}

struct tap_history tap_history(const struct tap *t)
{
	const struct history *h = t->history;
	struct tap_history state = { .exists = h != NULL,
				     .obstacle = t->attached.history_obstacle,
				     .has_skipped = h && h->has_skipped };

	for (size_t i = 0; h && i < t->watched.cpus.n; i++)
		state.has_hits |= h->rings[i].control && ring_written_backward(&h->rings[i]);
	return state;
}
