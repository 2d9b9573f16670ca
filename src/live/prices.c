#include "live/prices.h"

#include "live/costs.h"
#include "live/private.h"

static double price_of(const struct run *run, const struct guard_costs *costs,
		       const struct live_trap *trap)
{
	struct guard_site site = { .n_words = trap->n_words, .trap = arming_kind_of_trap(trap) };
	struct guard_conditions conditions = { .stack_bytes = run->tap_options.stack_bytes };

	return guard_hit_cost(costs, &site, &conditions);
}

/* A call passes its entry and one of its exits. The timestamps are taken about halfway through
 * their traps, and before any single step, so only the entry's step lies inside the duration. */
void prices_set(struct run *run)
{
	struct arena scratch = { 0 };
	struct costs_probe measured[3] = { 0 };
	struct guard_costs costs = { 0 };
	struct {
		double entry, exits, n_exits;
	} *sums = arena_array(&scratch, run->requests.probes.n, sizeof(*sums));
	bool is_measured = costs_measure(&run->scratch, &measured[0], &scratch, &costs);

	if (is_measured)
		run->prices = (struct prices){ .fault_ns = (uint64_t)costs.fault,
					       .cold_start_ns = (uint64_t)costs_of_cold_start() };
	if (arming_has_kprobes(run))
		costs_measure_kprobes(&run->scratch, &measured[1], &scratch, &costs);
	for (size_t i = 0; i < COUNT(measured); i++)
		costs_remove_probe(&run->scratch, &measured[i]);
	for (size_t i = 0; i < run->traps.n; i++) {
		struct live_trap *trap = run->traps.at[i];

		trap->price_ns = is_measured ? (uint32_t)price_of(run, &costs, trap) : 0;
		if (trap->planned->roles & TRAP_ENTRY) {
			sums[trap->probe->number].entry = trap->price_ns;
		} else if (trap->planned->roles & TRAP_MAY_HIT) {
			sums[trap->probe->number].exits += trap->price_ns;
			sums[trap->probe->number].n_exits++;
		}
	}
	for (size_t i = 0; i < run->requests.probes.n; i++) {
		const struct live_probe *probe = run->requests.probes.at[i];
		struct event_desc *desc = (struct event_desc *)probe->desc; /* the run's own */

		if (probe->owner)
			continue;
		desc->probe_ns.inside = (uint32_t)sums[i].entry;
		desc->probe_ns.whole =
			(uint32_t)(sums[i].entry + sums[i].exits / MAX(sums[i].n_exits, 1));
	}
	arena_free(&scratch);
}

void prices_note_trap(struct run *run, const struct live_trap *trap, struct call *call, bool is_hit,
		      struct event *event)
{
	void **slot = hash_put_u64(&run->stray_ns, event->tid);
	uint64_t stray_ns = (uintptr_t)*slot;
	struct prices *prices = &run->prices;

	/* Fetches come before the timestamp. Traps that share a record pay for them once. */
	if (event->time != prices->latest_trap)
		stray_ns += event->record->faults.n_failed * prices->fault_ns;
	if (!call) {
		stray_ns += trap->price_ns;
	} else if (is_hit) {
		/* A goroutine that has changed thread left its strays behind. */
		event->stray_ns = call->tid == event->tid ? stray_ns : 0;
		stray_ns = call->outer_stray_ns;
	} else {
		call->outer_stray_ns = stray_ns;
		stray_ns = 0;
	}
	if (event->time >= prices->latest_trap + COSTS_COLD_AFTER_NS)
		stray_ns += prices->cold_start_ns;
	prices->latest_trap = event->time;
	*slot = (void *)(uintptr_t)stray_ns;
}
