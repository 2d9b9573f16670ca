/* counters.c - counters by name, and their totals for each thread.
 *
 * The counters and the sampled events form one group, so each sample reads them. But a group counts
 * on one CPU only. Its leader therefore samples context switches, which gives the reading at which
 * a thread left each CPU; the thread's total is the sum of the steps between readings. */
#include <stdlib.h>

#include "base/suggest.h"
#include "perf/private.h"

#define MAX_COUNTERS COUNT((struct record){ 0 }.counters)

static const struct {
	const char *name;
	uint32_t type, config;
} known[] = {
	{ "cpu-clock", PERF_TYPE_SOFTWARE, PERF_SOFTWARE_CPU_CLOCK },
	{ "task-clock", PERF_TYPE_SOFTWARE, PERF_SOFTWARE_TASK_CLOCK },
	{ "page-faults", PERF_TYPE_SOFTWARE, 2 },
	{ "faults", PERF_TYPE_SOFTWARE, 2 },
	{ "context-switches", PERF_TYPE_SOFTWARE, PERF_SOFTWARE_SWITCHES },
	{ "cs", PERF_TYPE_SOFTWARE, PERF_SOFTWARE_SWITCHES },
	{ "cpu-migrations", PERF_TYPE_SOFTWARE, 4 },
	{ "migrations", PERF_TYPE_SOFTWARE, 4 },
	{ "minor-faults", PERF_TYPE_SOFTWARE, 5 },
	{ "major-faults", PERF_TYPE_SOFTWARE, 6 },
	{ "alignment-faults", PERF_TYPE_SOFTWARE, 7 },
	{ "emulation-faults", PERF_TYPE_SOFTWARE, 8 },
	{ "cycles", PERF_TYPE_HARDWARE, 0 },
	{ "cpu-cycles", PERF_TYPE_HARDWARE, 0 },
	{ "instructions", PERF_TYPE_HARDWARE, 1 },
	{ "cache-references", PERF_TYPE_HARDWARE, 2 },
	{ "cache-misses", PERF_TYPE_HARDWARE, 3 },
	{ "branches", PERF_TYPE_HARDWARE, 4 },
	{ "branch-instructions", PERF_TYPE_HARDWARE, 4 },
	{ "branch-misses", PERF_TYPE_HARDWARE, 5 },
	{ "bus-cycles", PERF_TYPE_HARDWARE, 6 },
	{ "stalled-cycles-frontend", PERF_TYPE_HARDWARE, 7 },
	{ "stalled-cycles-backend", PERF_TYPE_HARDWARE, 8 },
	{ "ref-cycles", PERF_TYPE_HARDWARE, 9 },
};

const char *tap_counter_name(size_t index)
{
	return index < COUNT(known) ? known[index].name : NULL;
}

bool tap_counter_named(const char *name, struct tap_event *out)
{
	for (size_t i = 0; i < COUNT(known); i++) {
		if (!str_starts(name, known[i].name))
			continue;

		const char *modifier = name + strlen(known[i].name);
		bool user_only = str_equal(modifier, ":u"), kernel_only = str_equal(modifier, ":k");
		if (*modifier && !user_only && !kernel_only)
			continue;
		*out = (struct tap_event){ .name = known[i].name,
					   .type = known[i].type,
					   .config = known[i].config,
					   .user_only = user_only,
					   .kernel_only = kernel_only };
		return true;
	}
	return false;
}

bool tap_counter_works(const struct tap_event *counter)
{
	struct perf_event_attr attr = perf_dummy_attr();

	attr.type = counter->type;
	attr.config = counter->config;
	return perf_can_open(&attr);
}

static bool refuse_name(struct tap *t, const char *name, struct err *e)
{
	struct suggest near = { .wanted = name };

	for (size_t i = 0; i < COUNT(known); i++)
		suggest_offer(&near, known[i].name);
	err_set(e, ERR_USAGE, "there is no counter '%s'", name);
	return err_remedy(e, "%s",
			  near.n ? suggest_text(&near, &t->arena)
				 : "try task-clock, page-faults, context-switches or cycles");
}

bool counters_add_channels(struct tap *t, struct err *e)
{
	const struct strings *names = &t->options.counters;
	struct tap_event counter = { .name = "counters",
				     .type = PERF_TYPE_SOFTWARE,
				     .config = PERF_SOFTWARE_SWITCHES };

	if (!names->n)
		return true;
	if (names->n > MAX_COUNTERS)
		return err_set(e, ERR_USAGE, "at most %zu counters can be read", MAX_COUNTERS);
	channel_add(t, CHANNEL_SWITCHES, &counter);
	for (size_t i = 0; i < names->n; i++) {
		if (!tap_counter_named(names->at[i], &counter))
			return refuse_name(t, names->at[i], e);
		channel_add(t, CHANNEL_COUNTER, &counter);
	}
	return true;
}

struct thread_counters {
	int group_tid; /* a thread that has two groups is followed through one */
	uint64_t totals[MAX_COUNTERS];
	uint64_t readings[]; /* the last of each counter, CPU by CPU */
};

static struct thread_counters *find_thread(struct tap *t, const struct tap_handle *h, uint32_t tid)
{
	struct thread_counters *thread = hash_get_u64(&t->thread_counters, tid);
	bool shared = h->task.tid == TAP_EVERY_TASK;

	/* Of all the threads on the machine, only those with a hit are worth following. */
	if (thread || (shared && h->channel->role == CHANNEL_SWITCHES))
		return thread;

	size_t n_readings = shared ? 0 : t->watched.cpus.n * t->options.counters.n;
	thread = heap_alloc(sizeof(*thread) + n_readings * sizeof(uint64_t));
	thread->group_tid = h->task.tid;
	*hash_put_u64(&t->thread_counters, tid) = thread;
	return thread;
}

/* The channels begin with the side band and the leader. */
static bool counts_switches(const struct tap *t, size_t counter)
{
	const struct tap_event *event = &t->attached.channels.at[2 + counter]->event;

	return event->type == PERF_TYPE_SOFTWARE && event->config == PERF_SOFTWARE_SWITCHES;
}

void counters_account(struct tap *t, const struct tap_handle *h, struct record *sample)
{
	struct thread_counters *thread = find_thread(t, h, sample->tid);
	size_t n = t->options.counters.n;
	uint64_t *last = t->watched.cpus.at[h->cpu_index].counters;

	if (sample->n_counters < n || (thread && thread->group_tid != h->task.tid)) {
		sample->n_counters = 0;
		return;
	}
	if (thread && h->task.tid != TAP_EVERY_TASK)
		last = thread->readings + h->cpu_index * n;
	for (size_t i = 0; i < n; i++) {
		uint64_t step = sample->counters[i] - last[i];

		last[i] = sample->counters[i];
		/* The leader may read this counter before it has counted the same switch. */
		if (counts_switches(t, i))
			step = h->channel->role == CHANNEL_SWITCHES;
		if (thread)
			sample->counters[i] = thread->totals[i] += step;
	}
	sample->n_counters = n;
}

void counters_forget(struct tap *t, uint32_t tid)
{
	free(hash_remove_u64(&t->thread_counters, tid));
}
