#include "perf/descriptors.h"

size_t descriptors_needed(const struct descriptor_demand *d, unsigned n_tiers)
{
	size_t n_watched = d->n_cpus - d->n_unwatched_cpus;
	size_t n = d->n_open + d->n_tasks * (d->per_task + n_watched * d->per_cpu_always);

	for (unsigned tier = 0; tier < TIER_COUNT; tier++)
		n += d->per_cpu[tier] * (tier == TIER_EVENTS ? n_watched : d->n_cpus) *
		     (tier < n_tiers ? 1 : d->n_tasks);
	/* Each task then needs another event against swapping; see anchor() in attach.c. */
	return n + (n_tiers && d->per_cpu[TIER_SIDE_BAND] ? d->n_tasks : 0);
}

unsigned descriptors_tiers_to_widen(const struct descriptor_demand *d, uint64_t limit)
{
	/* The last fifth is for the rings, and for probes that are armed later. */
	size_t bound = MIN(limit, DESCRIPTORS_MOST) / 5 * 4;
	unsigned best = 0;

	for (unsigned n = 1; n <= TIER_COUNT && descriptors_needed(d, best) > bound; n++)
		if (descriptors_needed(d, n) < descriptors_needed(d, best))
			best = n;
	return best;
}
