/* watching.c - reads a watched variable while the thread that touched it is held.
 *
 * Other threads run on, and one of them may have written it again before it is read. Their own hits
 * show that, and the value is then left out. */
#include "pause/private.h"

/* Whether a value that was read just now is the thread's own. */
static enum value_status check_others(struct pauser *p, const struct held_thread *t,
				      uint64_t hit_at, uint64_t stopped_at)
{
	bool may_be_stale =
		p->has_unasked_threads || (p->watch_reader != t->tid && p->watch_read_at >= hit_at);
	const struct hash_entry *entry;

	/* Every thread is asked, so that all hits from before this reading have their times. Other
	 * processes count too, since they may share the memory. */
	p->has_unasked_threads = true;
	for (size_t position = 0; (entry = hash_next(&p->threads, &position));) {
		const struct held_thread *other = entry->value;

		if (other == t)
			continue;
		if (pauser_now(p->setup) > stopped_at + p->setup->limit_ns)
			return VALUE_OUT_OF_TIME;
		may_be_stale |= tripwire_may_have_fired(p, other);
	}
	p->has_unasked_threads = false;
	return may_be_stale ? VALUE_CHANGING : VALUE_OK;
}

void watching_capture(struct pauser *p, struct held_thread *t, const uint64_t *general,
		      uint64_t hit_at, uint64_t stopped_at)
{
	const struct pause_setup *setup = p->setup;
	uint64_t words[PAUSE_MOST_WATCHES] = { 0 };
	bool is_read[PAUSE_MOST_WATCHES] = { 0 };
	enum value_status why = VALUE_UNREADABLE;

	if (!capture_prepare(p, t, stopped_at))
		return;
	for (size_t i = 0; i < setup->n_watches; i++)
		is_read[i] = memory_read(t->process->memory, setup->board->watched[i], &words[i],
					 setup->watches[i].point->size, &why) != 0;

	enum value_status of_others = check_others(p, t, hit_at, stopped_at);
	p->watch_reader = t->tid;
	p->watch_read_at = pauser_now(setup);
	for (size_t i = 0; i < setup->n_watches; i++) {
		if (!tripwire_has_fired(p, t, i))
			continue;

		uint8_t status = (uint8_t)(is_read[i] ? of_others : why);
		p->log.len = 0;
		out_bytes(&p->log, &status, 1);
		out_bytes(&p->log, &words[i], sizeof(words[i]));
		setup->costs[setup->watches[i].payer].held_ns +=
			pauser_now(setup) + PAUSE_WAKING_NS - hit_at;
		capture_publish(p,
				(struct pause_note){
					.tid = t->tid,
					.trap = (uint32_t)(setup->n_traps + i),
					.since = t->since,
					.stopped_at = stopped_at,
					.resumed_at = pauser_now(setup),
					.record_hash = pause_watch_hash(setup->board->watched[i],
									general[arch_host()->pc]) },
				&p->log);
	}
}
