/* opener.c - opens and closes the probes' events, in a thread of its own. Both need a kernel lock
 * that any tracer on the host holds for 50 ms as it removes a probe, and no pause may wait for it.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "pause/private.h"

struct opener_order {
	struct opener_job *job; /* NULL is the end */
	uintptr_t closes;
};

static int orders[2];

bool opener_start(void)
{
	return pipe(orders) == 0;
}

static void send_order(struct opener_order order)
{
	file_write_all(orders[1], &order, sizeof(order));
}

struct opener_job *opener_open(const struct perf_event_attr *attr, uint32_t tid, const char *filter)
{
	struct opener_job *job = heap_alloc(sizeof(*job));

	*job = (struct opener_job){ .attr = *attr, .tid = tid, .filter = filter };
	send_order((struct opener_order){ .job = job });
	return job;
}

void opener_close(struct opener_job *job)
{
	send_order((struct opener_order){ .job = job, .closes = true });
}

void opener_close_file(int fd, const struct ring *ring)
{
	struct opener_job *job = heap_alloc(sizeof(*job));

	job->fd = fd;
	if (ring)
		job->ring = *ring;
	opener_close(job);
}

void opener_end(void)
{
	send_order((struct opener_order){ 0 });
}

static void open_event(struct opener_job *job)
{
	job->fd = perf_open(&job->attr, (int)job->tid, -1, -1, false);
	job->error = errno;
	if (job->fd >= 0 && *job->filter && !perf_set_filter(job->fd, job->filter)) {
		job->error = errno;
		close(job->fd);
		job->fd = -1;
	}
	job->is_done = true;
	kill(getpid(), PAUSER_WAKE_SIGNAL);
}

void opener_serve(void)
{
	struct opener_order order;

	while (read(orders[0], &order, sizeof(order)) == sizeof(order) && order.job) {
		if (order.closes) {
			if (order.job->ring.control)
				ring_close(&order.job->ring);
			else
				close(order.job->fd);
			free(order.job);
		} else {
			open_event(order.job);
		}
	}
}
