#include "perf/ring.h"

#include <sys/mman.h>
#include <unistd.h>

/* One perf ring buffer, read in place. */

#define USUAL_RECORD 512
#define LOST_RECORD 64

/* The part of the kernel's first page that matters here. */
struct ring_control {
	uint8_t unused[1024];
	uint64_t head, tail;
};

#define KB ((size_t)1024)
#define MB (1024 * KB)

/* A CPU's part of `total`, as a power of two. */
static size_t share_of(size_t total, size_t n_cpus)
{
	size_t size = 16 * KB;

	while (2 * size * n_cpus <= total)
		size *= 2;
	return size;
}

/* Rings are locked memory, so on a large host they shrink to stay under 128 MB together. */
struct ring_sizes ring_sizes_for(size_t n_cpus, bool may_lock, bool side_band_is_busy)
{
	size_t hits = MAX(MIN(share_of(16 * MB, n_cpus), 8 * MB), MB);
	/* Every user may lock 516 KB for each CPU, and most of that should go to hits. */
	size_t side_band = !may_lock ? 128 * KB : side_band_is_busy ? MB : 256 * KB;
	size_t faults = MAX(may_lock ? share_of(8 * MB, n_cpus) : 0, 64 * KB);

	return (struct ring_sizes){ .hits = MIN(hits, share_of(64 * MB, n_cpus)),
				    .side_band = MIN(side_band, share_of(32 * MB, n_cpus)),
				    .faults = MIN(faults, share_of(16 * MB, n_cpus)) };
}

static size_t page_size(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

static bool map(struct ring *r, int fd, size_t size, int protection)
{
	void *at = mmap(NULL, page_size() + size, protection, MAP_SHARED, fd, 0);

	if (at == MAP_FAILED)
		return false;
	*r = (struct ring){
		.fd = fd, .control = at, .data = (uint8_t *)at + page_size(), .size = size
	};
	return true;
}

bool ring_map(struct ring *r, int fd, size_t size)
{
	return map(r, fd, size, PROT_READ | PROT_WRITE);
}

bool ring_map_read_only(struct ring *r, int fd, size_t size)
{
	return map(r, fd, size, PROT_READ);
}

void ring_close(struct ring *r)
{
	if (!r->control)
		return;
	munmap(r->control, page_size() + r->size);
	close(r->fd);
	*r = (struct ring){ 0 };
}

static uint64_t read_head(struct ring *r)
{
	uint64_t head = __atomic_load_n(&r->control->head, __ATOMIC_ACQUIRE);

	if (head - r->released + MAX(r->largest, USUAL_RECORD) + LOST_RECORD >= r->size)
		r->full_at = head;
	return head;
}

/* Brings `head` up to date. */
static void ring_look(struct ring *r)
{
	r->head = read_head(r);
	r->ends_full = r->head && r->full_at == r->head;
}

uint64_t ring_written_backward(const struct ring *r)
{
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return -__atomic_load_n(&r->control->head, __ATOMIC_ACQUIRE);
}

/* Gives the kernel back the room of what was read. */
static void ring_release(struct ring *r)
{
	if (r->released == r->tail)
		return;
	__atomic_store_n(&r->control->tail, r->tail, __ATOMIC_RELEASE);
	read_head(r);
	r->released = r->tail;
}

bool ring_peek(struct ring *r, uint8_t *spare, struct bytes *out)
{
	ring_look(r);
	if (r->tail == r->head)
		return false;
	out->n = ring_word(r, r->tail) >> 48;
	out->at = ring_bytes(r, r->tail, out->n, spare);
	return true;
}

void ring_consume(struct ring *r, size_t size)
{
	r->tail += size;
	ring_release(r);
}

/* Many rings read as one, in time order, with no copy but that of a record that wraps. */

#define SAMPLE_ID_AT 8
#define TRAILER_ID_FROM_END 8
#define TRAILER_TIME_FROM_END 16
#define LEAST_RECORD 32 /* a header and a trailer */

static struct perf_record_header header_at_tail(const struct ring *r)
{
	uint64_t word = ring_word(r, r->tail);

	return (struct perf_record_header){ (uint32_t)word, (uint16_t)(word >> 32),
					    (uint16_t)(word >> 48) };
}

/* False if the ring is empty. */
static bool peek_time(struct ring *r, uint64_t *time)
{
	if (r->tail == r->head)
		return false;

	struct perf_record_header header = header_at_tail(r);
	if (header.size < LEAST_RECORD || header.size % 8 || header.size > r->head - r->tail) {
		r->tail = r->head; /* there is no finding the next record after a broken one */
		return false;
	}
	*time = ring_word(r, r->tail + (header.type == PERF_RECORD_SAMPLE
						? MERGE_SAMPLE_TIME_AT
						: header.size - TRAILER_TIME_FROM_END));
	return true;
}

static void sift_down(struct merge *m, size_t at)
{
	struct merge_entry moving = m->heap[at];

	for (size_t child; (child = 2 * at + 1) < m->n_waiting; at = child) {
		if (child + 1 < m->n_waiting && m->heap[child + 1].time < m->heap[child].time)
			child++;
		if (m->heap[child].time >= moving.time)
			break;
		m->heap[at] = m->heap[child];
	}
	m->heap[at] = moving;
}

unsigned merge_look(struct merge *m)
{
	uint64_t fullest = 0, time;

	m->n_waiting = 0;
	for (struct ring *r = m->rings; r < m->rings + m->n; r++) {
		if (!r->data)
			continue;
		if (r->control) /* a copy has none */
			ring_look(r);
		fullest = MAX(fullest, (r->head - r->tail) * 100 / r->size);
		if (peek_time(r, &time))
			m->heap[m->n_waiting++] = (struct merge_entry){ time, r };
	}
	for (size_t i = m->n_waiting / 2; i-- > 0;)
		sift_down(m, i);
	return (unsigned)fullest;
}

bool merge_next(struct merge *m, uint64_t horizon, struct merge_record *out)
{
	if (!m->n_waiting || m->heap[0].time > horizon)
		return false;

	struct ring *r = m->heap[0].ring;
	struct perf_record_header header = header_at_tail(r);
	size_t id_at = header.type == PERF_RECORD_SAMPLE ? SAMPLE_ID_AT
							 : header.size - TRAILER_ID_FROM_END;

	out->bytes = (struct bytes){ ring_bytes(r, r->tail, header.size, m->joined), header.size };
	out->id = ring_word(r, r->tail + id_at);
	out->ring = (size_t)(r - m->rings);
	r->tail += header.size;
	r->largest = MAX(r->largest, header.size);
	if (peek_time(r, &m->heap[0].time)) {
		out->gap_until = header_at_tail(r).type == PERF_RECORD_LOST ? m->heap[0].time : 0;
	} else {
		out->gap_until = r->ends_full ? UINT64_MAX : 0;
		m->heap[0] = m->heap[--m->n_waiting];
	}
	sift_down(m, 0);
	return true;
}

void merge_release(struct merge *m)
{
	for (size_t i = 0; i < m->n; i++)
		ring_release(&m->rings[i]);
}
