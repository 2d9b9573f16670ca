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
	struct costs_probe measured;
	struct guard_costs costs;
	struct {
		double entry, exits, n_exits;
	} *sums = arena_array(&scratch, run->requests.probes.n, sizeof(*sums));
	bool is_measured = costs_measure(&run->scratch, &measured, &scratch, &costs);

	costs_remove_probe(&run->scratch, &measured);
	for (size_t i = 0; i < run->traps.n; i++) {
		const struct live_trap *trap = run->traps.at[i];

		if (trap->planned->roles & TRAP_ENTRY) {
			sums[trap->probe->number].entry = price_of(run, &costs, trap);
		} else if (trap->planned->roles & TRAP_MAY_HIT) {
			sums[trap->probe->number].exits += price_of(run, &costs, trap);
			sums[trap->probe->number].n_exits++;
		}
	}
	for (size_t i = 0; is_measured && i < run->requests.probes.n; i++) {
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
