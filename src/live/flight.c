/* flight.c - which events of a flight recorder the kernel can keep, and their hits later on.
 *
 * Such a hit is finished long after it happened, and its neighbours may never be read. So it must
 * need nothing but its own record. */
#include <stdlib.h>

#include "base/notice.h"
#include "fetch/pausing.h"
#include "live/private.h"

static bool follows_calls(const struct plan *plan)
{
	for (size_t i = 0; i < plan->traps.n; i++)
		if (plan->traps.at[i].roles != TRAP_HIT || plan->traps.at[i].frame.size)
			return true;
	return false;
}

static const char *obstacle_in_plan(const struct plan *plan)
{
	const struct program *p = &plan->program;

	if (follows_calls(plan))
		return "its hits are paired with the entries of their calls";
	if (reads_follows_any_pointer(p))
		return "its reads are checked against the page faults before each hit";
	for (size_t i = 0; i < p->n_steps; i++)
		if (p->steps[i].kind == STEP_CODE || p->steps[i].kind == STEP_COMM)
			return "it shows a function's or a thread's name as of the moment";
	return NULL;
}

static bool kernel_tests_condition(const struct live_probe *probe)
{
	struct arena a = { 0 };

	if (!probe->conditions[0] && !probe->conditions[1])
		return true;
	if (probe->plan ? probe->plan->is_return || follows_calls(probe->plan) ||
				  reads_follows_any_pointer(&probe->plan->program)
			: !probe->format)
		return false;

	struct pushdown pushdown = pushdown_of(probe, false, &a);
	arena_free(&a);
	return pushdown.test && !pushdown.is_partial;
}

static const char *obstacle_in_run(const struct run *run)
{
	if (run->info.context_keys.n)
		return "a hit takes its context from those before it";
	if (run->tap_options.counters.n)
		return "counters are added up from hit to hit";
	return run->options->max_hits ? "--max-hits counts each hit" : NULL;
}

static const char *obstacle_of(const struct run *run, const struct live_probe *probe)
{
	const char *obstacle = obstacle_in_run(run);

	if (probe->request->role != REQUEST_SHOWN)
		return "it sets or ends a context";
	if (probe->plan && pausing_is_needed(&probe->plan->program))
		return "it pauses";
	if (!obstacle && probe->plan)
		obstacle = obstacle_in_plan(probe->plan);
	/* Hits that fail it would push out those that pass. */
	if (!obstacle && !kernel_tests_condition(probe))
		obstacle = "the kernel cannot test all of its condition";
	return obstacle;
}

static bool is_trigger(const struct live_probe *probe, const bool *triggers)
{
	return probe->request->role == REQUEST_SHOWN && triggers[probe->desc->index];
}

void run_keep_history(struct run *run, uint64_t bytes, const bool *triggers, const char *obstacle)
{
	const struct live_probe_list *probes = &run->requests.probes;
	bool keeps_any = false;

	run->tap_options.history_bytes = bytes;
	for (size_t i = 0; i < probes->n; i++) {
		struct live_probe *probe = probes->at[i];

		probe->why_read = is_trigger(probe, triggers) ? "it is a trigger"
				  : obstacle                  ? obstacle
							      : obstacle_of(run, probe);
		probe->counter.reading = probe->why_read ? TAP_READ_SOON : TAP_READ_ON_DEMAND;
		keeps_any |= !probe->why_read;
	}
	for (size_t i = 0; keeps_any && i < probes->n; i++) {
		if (!is_trigger(probes->at[i], triggers))
			continue;
		run->tap_options.has_triggers = true;
		/* Waking vartap costs the program about as much as the trap: too much for a maybe.
		 */
		if (kernel_tests_condition(probes->at[i]))
			probes->at[i]->counter.reading = TAP_READ_AT_ONCE;
	}
}

void flight_explain(const struct run *run)
{
	const struct live_probe_list *probes = &run->requests.probes;

	for (size_t i = 0; run->tap_options.history_bytes && i < probes->n; i++) {
		const struct live_probe *probe = probes->at[i];
		const char *name = probe->full_desc.name;
		const char *why =
			probe->why_read ? probe->why_read : tap_history(run->tap).obstacle;

		if (i && probes->at[i - 1]->desc == probe->desc &&
		    probes->at[i - 1]->why_read == probe->why_read)
			continue;
		if (why)
			notice_verbose("%s is kept in vartap's memory: %s", name, why);
		else
			notice_verbose("%s is kept in the kernel: its hits stand alone", name);
	}
}

static void note_thread(void *context, const struct record *record, size_t channel)
{
	struct run *run = context;

	if (run_channel_is_uprobe(&run->channels.at[channel]))
		arming_note_thread(run->arming, record->tid);
}

void flight_note_threads(struct run *run, uint64_t span)
{
	if (tap_history(run->tap).exists)
		tap_glance(run->tap, span, note_thread, run);
}

struct recall {
	struct source source;
	struct run *run;
	struct record record;
};

static bool recall_next(struct source *source, struct event *event, struct err *e)
{
	struct record *record = &((struct recall *)source)->record;
	struct run *run = ((struct recall *)source)->run;
	size_t channel;

	(void)e;
	while (tap_next_recalled(run->tap, record, &channel)) {
		if (hits_sample(run, channel, record, NULL, event)) {
			run->info.hits++;
			return true;
		}
	}
	run->info.has_unread_hits = tap_history(run->tap).has_skipped;
	*event = (struct event){ .kind = EVENT_END };
	return true;
}

static void recall_close(struct source *source)
{
	free(source);
}

struct source *flight_open(struct run *run)
{
	if (!tap_history(run->tap).exists)
		return NULL;

	struct recall *recall = heap_alloc(sizeof(*recall));
	recall->source = (struct source){ &run->info, recall_next, recall_close };
	recall->run = run;
	return &recall->source;
}

void run_recall(struct run *run, uint64_t until)
{
	tap_recall(run->tap, until);
}
