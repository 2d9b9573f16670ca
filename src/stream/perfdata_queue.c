#include "stream/perfdata_queue.h"

#include <stdlib.h>

#include "base/sort.h"

#define MAX_HELD_BYTES (48 << 20)

static int by_time(const void *a, const void *b)
{
	return COMPARE(((const struct perfdata_queued *)a)->time,
		       ((const struct perfdata_queued *)b)->time);
}

static void release_up_to(struct perfdata_queue *q, uint64_t time)
{
	sort(q->entries, q->n, sizeof(*q->entries), by_time);
	while (q->released < q->n && q->entries[q->released].time <= time)
		q->released++;
}

void perfdata_queue_add(struct perfdata_queue *q, struct perfdata_queued entry, struct bytes record)
{
	if (q->n == q->cap) {
		q->cap = MAX(q->cap * 2, 1024);
		q->entries = heap_resize(q->entries, q->cap * sizeof(*q->entries));
	}
	entry.at = q->bytes.len;
	entry.size = record.n;
	q->entries[q->n++] = entry;
	out_bytes(&q->bytes, record.at, record.n);
	q->newest = MAX(q->newest, entry.time);
	if (q->bytes.len + q->n * sizeof(entry) > MAX_HELD_BYTES) {
		release_up_to(q, 0);
		q->released = MAX(q->released, q->n / 2);
	}
}

void perfdata_queue_end_round(struct perfdata_queue *q)
{
	release_up_to(q, q->newest_of_last_round);
	q->newest_of_last_round = q->newest;
}

void perfdata_queue_release_all(struct perfdata_queue *q)
{
	release_up_to(q, UINT64_MAX);
}

static void drop_given(struct perfdata_queue *q)
{
	struct out kept = q->spare;

	kept.len = 0;
	for (size_t i = q->given; i < q->n; i++) {
		struct perfdata_queued entry = q->entries[i];

		out_bytes(&kept, q->bytes.buffer + entry.at, entry.size);
		entry.at = kept.len - entry.size;
		q->entries[i - q->given] = entry;
	}
	q->spare = q->bytes;
	q->bytes = kept;
	q->n -= q->given;
	q->given = q->released = 0;
}

const struct perfdata_queued *perfdata_queue_take(struct perfdata_queue *q, struct bytes *record)
{
	if (q->given == q->released) {
		if (q->given)
			drop_given(q);
		return NULL;
	}

	const struct perfdata_queued *entry = &q->entries[q->given++];
	*record = (struct bytes){ (const uint8_t *)q->bytes.buffer + entry->at, entry->size };
	return entry;
}

void perfdata_queue_free(struct perfdata_queue *q)
{
	free(q->entries);
	free(q->bytes.buffer);
	free(q->spare.buffer);
}
