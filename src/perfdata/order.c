#include "perfdata/order.h"

#include <stdlib.h>

#include "base/cursor.h"
#include "base/sort.h"

#define MAX_HELD_BYTES (48 << 20)

struct kept_chain {
	size_t size;
	uint8_t frames[];
};

static int by_time(const void *a, const void *b)
{
	return COMPARE(((const struct order_entry *)a)->time,
		       ((const struct order_entry *)b)->time);
}

static void sort_entries(struct order *q)
{
	sort(q->entries, q->n, sizeof(*q->entries), by_time);
}

static bool waits(const struct order *q, const struct order_entry *entry)
{
	return entry->awaited.cookie &&
	       !hash_get(&q->chains, &entry->awaited, sizeof(entry->awaited));
}

void order_add(struct order *q, struct order_entry entry, struct bytes record)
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
		sort_entries(q);
		q->released = MAX(q->released, q->n / 2);
	}
}

void order_end_round(struct order *q)
{
	uint64_t until = q->newest_of_last_round;

	q->newest_of_last_round = q->newest;
	/* A thread may sleep through many rounds, and sorting at each would be slow. */
	if (q->n && waits(q, &q->entries[0]))
		return;
	sort_entries(q);
	while (q->released < q->n && q->entries[q->released].time <= until &&
	       !waits(q, &q->entries[q->released]))
		q->released++;
}

void order_release_all(struct order *q)
{
	sort_entries(q);
	q->released = q->n;
}

static void drop_given(struct order *q)
{
	struct out kept = q->spare;

	kept.len = 0;
	for (size_t i = q->given; i < q->n; i++) {
		struct order_entry entry = q->entries[i];

		out_bytes(&kept, q->bytes.buffer + entry.at, entry.size);
		entry.at = kept.len - entry.size;
		q->entries[i - q->given] = entry;
	}
	q->spare = q->bytes;
	q->bytes = kept;
	q->n -= q->given;
	q->given = q->released = 0;
}

const struct order_entry *order_take(struct order *q, struct bytes *record)
{
	if (q->given == q->released) {
		if (q->given)
			drop_given(q);
		return NULL;
	}

	const struct order_entry *entry = &q->entries[q->given++];
	*record = (struct bytes){ (const uint8_t *)q->bytes.buffer + entry->at, entry->size };
	return entry;
}

void order_free(struct order *q)
{
	hash_free_values(&q->chains);
	hash_free_values(&q->passed);
	free(q->joined.buffer);
	free(q->entries);
	free(q->bytes.buffer);
	free(q->spare.buffer);
}

/* After the header come the cookie, a count, and so many addresses. */
static struct order_chain_id parse_chain(uint32_t tid, struct bytes record, struct bytes *frames)
{
	struct cursor c = cursor_at(record, sizeof(struct perf_record_header));
	uint64_t cookie = cursor_u64(&c), n = cursor_u64(&c);

	*frames = cursor_bytes(&c, 8 * MIN(n, UINT16_MAX));
	return (struct order_chain_id){ .tid = tid, .cookie = c.bad ? 0 : cookie };
}

void order_keep_chain(struct order *q, uint32_t tid, struct bytes record)
{
	struct bytes frames;
	struct order_chain_id id = parse_chain(tid, record, &frames);

	if (!id.cookie)
		return;

	void **slot = hash_put(&q->chains, &id, sizeof(id));
	struct kept_chain *chain = *slot = heap_resize(*slot, sizeof(*chain) + frames.n);
	chain->size = frames.n;
	if (frames.n)
		memcpy(chain->frames, frames.at, frames.n);
}

void order_pass_chain(struct order *q, uint32_t tid, struct bytes record)
{
	struct bytes frames;
	struct order_chain_id id = parse_chain(tid, record, &frames);
	uint64_t **latest = (uint64_t **)hash_put_u64(&q->passed, tid);

	if (!*latest)
		*latest = heap_alloc(sizeof(**latest));

	struct order_chain_id before = { .tid = tid, .cookie = **latest };
	if (before.cookie != id.cookie)
		free(hash_remove(&q->chains, &before, sizeof(before)));
	**latest = id.cookie;
}

struct order_chain_id order_chain_of(const struct record *sample)
{
	struct bytes chain = sample->callchain;

	if (chain.n < 16 || load_le(chain.at + chain.n - 16, 8) != PERF_CONTEXT_USER_DEFERRED)
		return (struct order_chain_id){ 0 };
	return (struct order_chain_id){ .tid = sample->tid,
					.cookie = load_le(chain.at + chain.n - 8, 8) };
}

void order_join_chain(struct order *q, struct record *sample)
{
	static const uint64_t user = PERF_CONTEXT_USER;
	struct order_chain_id id = order_chain_of(sample);

	if (!id.cookie)
		return;

	const struct kept_chain *rest = hash_get(&q->chains, &id, sizeof(id));
	if (!rest) {
		sample->callchain.n -= 8;
		return;
	}
	q->joined.len = 0;
	out_bytes(&q->joined, sample->callchain.at, sample->callchain.n - 16);
	out_bytes(&q->joined, &user, sizeof(user));
	out_bytes(&q->joined, rest->frames, rest->size);
	sample->callchain = (struct bytes){ (const uint8_t *)q->joined.buffer, q->joined.len };
}
