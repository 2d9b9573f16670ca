#include "kernel/ring.h"

#include <sys/mman.h>
#include <unistd.h>

#define USUAL_RECORD 512
#define LOST_RECORD 64

/* The part of the kernel's first page that matters here. */
struct ring_control {
	uint8_t unused[1024];
	uint64_t head, tail;
};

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

void ring_look(struct ring *r)
{
	r->head = read_head(r);
	r->ends_full = r->head && r->full_at == r->head;
}

uint64_t ring_written_backward(const struct ring *r)
{
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return -__atomic_load_n(&r->control->head, __ATOMIC_ACQUIRE);
}

void ring_release(struct ring *r)
{
	if (r->released == r->tail)
		return;
	__atomic_store_n(&r->control->tail, r->tail, __ATOMIC_RELEASE);
	read_head(r);
	r->released = r->tail;
}
