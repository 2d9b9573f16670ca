/* admit.c - decides which of the rings' records a tap gives, and counts hits and losses. */
#include <stdlib.h>

#include "base/notice.h"
#include "kernel/tap_private.h"

/* A thread that has an event twice writes each record twice, back to back on one CPU. For as long
 * as a thread keeps its turn there, only the descriptor that spoke first is heard. */
static bool is_second_copy(const struct tap_handle *h, const struct record *r)
{
	struct channel_turn *turn = &h->channel->turns[h->cpu_index];

	if (turn->handle && turn->tid == r->tid && turn->type == r->type)
		return turn->handle != h;
	*turn = (struct channel_turn){ r->tid, r->type, h };
	return false;
}

/* The thread's id may go to another, which has other descriptors. */
static void forget_thread(struct tap *t, uint32_t tid)
{
	counters_forget(t, tid);
	for (size_t i = 1; i < t->channels.n; i++) {
		struct channel *c = t->channels.at[i];

		hash_remove_u64(&c->taken_over, tid);
		for (size_t cpu = 0; c->overlaps && cpu < t->cpus.n; cpu++)
			if (c->turns[cpu].tid == tid)
				c->turns[cpu].handle = NULL;
	}
}

/* While both are open, a hit reaches the newer event and then the older. So a thread's first
 * sample from the successor is the point from which the older one's are copies. */
static bool is_superseded(const struct channel *c, uint32_t tid)
{
	for (c = c->successor; c; c = c->successor)
		if (hash_get_u64(&c->taken_over, tid))
			return true;
	return false;
}

static void count_for_thread(struct tap *t, struct channel *c, const struct record *r)
{
	void **slot = hash_put_u64(&c->by_thread, r->tid);

	if (!*slot) {
		struct tap_count *first = heap_alloc(sizeof(*first));
		const char *comm = hash_get_u64(&t->thread_names, r->tid);

		*first = (struct tap_count){ c->number, r->pid, r->tid };
		if (comm)
			memcpy(first->comm, comm, sizeof(first->comm));
		else
			process_comm(r->tid, first->comm);
		*slot = first;
	}
	((struct tap_count *)*slot)->count += r->period;
}

static bool admit_sample(struct tap *t, const struct tap_handle *h, struct record *r)
{
	struct channel *c = h->channel;

	if (c->in_group)
		counters_account(t, h, r);
	if (c->role != CHANNEL_EVENT || r->time < c->from_time || r->time > t->deadline ||
	    (t->sifts_by_family && !hash_get_u64(&t->family, r->tid)) || is_superseded(c, r->tid))
		return false;
	if (c->replaces && r->time <= c->replaces_until)
		*hash_put_u64(&c->taken_over, r->tid) = c;
	if (!(c->attr.sample_type & PERF_SAMPLE_PERIOD))
		r->period = c->attr.sample_period;
	c->given += r->period;
	if (t->options.per_thread)
		count_for_thread(t, c, r);
	return true;
}

/* A short-lived thread is gone from /proc before its first hit is read. */
static void follow_name(struct tap *t, const struct record *r)
{
	const char *name = r->comm;

	if (r->type == PERF_RECORD_EXIT)
		free(hash_remove_u64(&t->thread_names, r->tid));
	if (r->type == PERF_RECORD_FORK)
		name = hash_get_u64(&t->thread_names, r->parent_tid);
	if (!name)
		return;

	char *copy = heap_alloc(16);
	void **slot = hash_put_u64(&t->thread_names, r->tid);
	memcpy(copy, name, strnlen(name, 15));
	free(*slot);
	*slot = copy;
}

static bool admit_side_band(struct tap *t, const struct record *r)
{

	target_follow(t, r);
	if (t->options.per_thread)
		follow_name(t, r);
	if (r->type == PERF_RECORD_EXIT)
		forget_thread(t, r->tid);
	return r->type == PERF_RECORD_MMAP2 || r->type == PERF_RECORD_COMM ||
	       r->type == PERF_RECORD_FORK || r->type == PERF_RECORD_EXIT;
}

static bool admit_loss(struct tap *t, const struct channel *c, const struct record *r)
{
	if (c->role == CHANNEL_EVENT) {
		t->reported_lost += r->lost;
		t->totals.lost = t->reported_lost;
		return true;
	}
	if (!t->told_of_side_loss && (!t->options.counts_only || t->sifts_by_family))
		notice_warning("some records of forks and mappings were lost: %s",
			       t->options.counters.n ? "names and counters may be off"
			       : t->sifts_by_family  ? "new threads may be missed"
						     : "some names may be missing");
	t->told_of_side_loss = true;
	return false;
}

bool admit_record(struct tap *t, const struct merge_record *raw, struct record *r, size_t *event)
{
	const struct tap_handle *h = t->last_handle;

	if (!h || h->id != raw->id)
		h = t->last_handle = hash_get_u64(&t->handles, raw->id);
	if (!h || !record_parse(&h->channel->attr, raw->bytes, r))
		return false;

	struct channel *c = h->channel;
	r->cpu = (uint32_t)t->cpus.at[h->cpu_index].number;
	t->reached = MAX(t->reached, r->time);
	*event = c->number;
	if (r->type == PERF_RECORD_LOST)
		return admit_loss(t, c, r);
	c->seen += r->type == PERF_RECORD_SAMPLE;
	if (c->overlaps && is_second_copy(h, r))
		return false;
	if (r->type == PERF_RECORD_SAMPLE)
		return admit_sample(t, h, r);
	return c->role == CHANNEL_SIDE_BAND && admit_side_band(t, r);
}

/* Where the kernel keeps no count of losses, a uprobe's are its hits less its samples. */
static bool read_losses(const struct tap *t, const struct channel *c, uint64_t *lost)
{
	struct perf_reading sum;
	bool complete = channel_read(c, &sum);

	*lost = sum.lost;
	if (c->attr.read_format & PERF_FORMAT_LOST)
		return complete;
	if (!complete || t->phase != TAP_DRAINED || !c->event.is_uprobe || c->event.frequency ||
	    c->attr.sample_period != 1)
		return false;
	*lost = sum.count - MIN(sum.count, c->seen);
	return true;
}

void admit_settle_losses(struct tap *t)
{
	bool known = true, only_ours = !t->sifts_by_family;
	uint64_t total = 0, lost;

	for (size_t i = 0; i < t->events.n; i++) {
		const struct channel *c = t->events.at[i];

		if (!channel_is_sampled(c) || channel_is_on_demand(c))
			continue;
		known &= read_losses(t, c, &lost);
		only_ours &= !c->overlaps && !c->replaces;
		total += lost;
	}
	t->totals.lost = MAX(total, t->reported_lost);
	t->totals.lost_is_exact = known && (only_ours || !t->totals.lost);
}

static void append_by_thread(const struct channel *c, struct arena *a, struct tap_count_list *out)
{
	const struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(&c->by_thread, &position));)
		*ARENA_PUSH(a, out) = *(const struct tap_count *)entry->value;
}

/* A counter that is not sampled adds a new thread's share to that of the one it came from. */
static void append_by_task(const struct channel *c, struct arena *a, struct tap_count_list *out)
{
	for (size_t i = 0; i < c->handles.n; i++) {
		const struct tap_handle *h = c->handles.at[i];

		if (!i || h->task.tid != c->handles.at[i - 1]->task.tid) {
			struct tap_count *row = ARENA_PUSH(a, out);

			*row = (struct tap_count){ c->number, h->task.pid,
						   (uint32_t)MAX(h->task.tid, 0) };
			memcpy(row->comm, h->comm, sizeof(row->comm));
			if (row->tid)
				process_comm(row->tid, row->comm);
		}
		out->at[out->n - 1].count += h->reading.count;
	}
}

void tap_counts(struct tap *t, struct arena *a, struct tap_count_list *out)
{
	for (size_t i = 0; i < t->events.n; i++) {
		const struct channel *c = t->events.at[i];
		bool by_samples = c->attr.sample_period == 1 && !c->event.frequency;
		struct perf_reading sum = { 0 };

		if (by_samples) {
			read_losses(t, c, &sum.lost);
			sum.count = c->given + (c->overlaps || t->sifts_by_family ? 0 : sum.lost);
		} else {
			channel_read(c, &sum);
		}
		if (!t->options.per_thread)
			*ARENA_PUSH(a, out) = (struct tap_count){ c->number, .count = sum.count };
		else if (by_samples)
			append_by_thread(c, a, out);
		else
			append_by_task(c, a, out);
	}
}
