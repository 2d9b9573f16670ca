/* costs.h - measures what probes cost on this host, by probing the calling process. */
#pragma once

#include "live/guard.h"
#include "tracefs/janitor.h"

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
void costs_remove_probe(struct janitor *scratch, struct costs_probe *probe);
