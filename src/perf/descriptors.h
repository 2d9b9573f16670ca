/* descriptors.h - how many perf descriptors a run needs, and how to stay within a bound.
 *
 * An event that follows a task needs a descriptor for each task and CPU: half a million for 2,048
 * threads on 256 CPUs. On every task of the machine it needs one for each CPU, and the target's
 * records are sifted out. That costs other processes something, so events move there in tiers, the
 * most harmless first, and only as far as the bound demands. */
#pragma once

#include "base/util.h"

#define DESCRIPTORS_MOST 20000

enum descriptor_tier {
	TIER_SIDE_BAND,
	TIER_FAULTS,
	TIER_EVENTS,
	TIER_COUNT,
};

struct descriptor_demand {
	size_t n_tasks, n_cpus, n_open;
	size_t n_unwatched_cpus;    /* they have only the side band and the page faults */
	size_t per_task;            /* events that need no ring, and so serve every CPU */
	size_t per_cpu_always;      /* events that must stay with the target */
	size_t per_cpu[TIER_COUNT]; /* the others */
};

/* With the first `n_tiers` on every task. */
size_t descriptors_needed(const struct descriptor_demand *demand, unsigned n_tiers);
/* The fewest tiers that stay well under both DESCRIPTORS_MOST and the process's `limit`, or else
 * the number that comes nearest. */
unsigned descriptors_tiers_to_widen(const struct descriptor_demand *demand, uint64_t limit);
