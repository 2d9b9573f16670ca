/* costs.h - measures what probes cost on this host, by probing the calling process. */
#pragma once

#include "live/guard.h"
#include "tracefs/janitor.h"

#define COSTS_COLD_AFTER_NS 10000000

/* The probe that was measured. Its last close is slow, so the caller picks the time for that. */
struct costs_probe {
	bool is_open;
	int fd;
	const char *name;
};

/* Takes a few milliseconds. A caller who may not define probes gets a slow virtual machine's
 * costs, and false. */
bool costs_measure(struct janitor *scratch, struct costs_probe *probe, struct arena *a,
		   struct guard_costs *out);
/* After a costs_measure() that succeeded: what the first few hits after COSTS_COLD_AFTER_NS without
 * any take more, since the kernel's code has left the caches. It sleeps that long several times. */
double costs_of_cold_start(void);
/* Sets only `out->kprobe`, by kprobes on system calls that are seldom used. One probe is left for
 * the entries, and one for the return. */
void costs_measure_kprobes(struct janitor *scratch, struct costs_probe probes[2], struct arena *a,
			   struct guard_costs *out);
void costs_remove_probe(struct janitor *scratch, struct costs_probe *probe);
