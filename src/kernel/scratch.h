/* scratch.h - a run's temporary probes, and the promise that they go away.
 *
 * They live in the group vartap_PIDNS_PID_STARTTIME. A janitor process outlives a crash or kill -9
 * and deletes them; what even it leaves, the next run or `vartap clean` sweeps up. */
#pragma once

#include "kernel/tracefs.h"

struct scratch {
	struct tracefs *tracefs;
	char group[64];
	int janitor_pid, janitor_pipe;
};

/* Sweeps, and starts the janitor, which holds none of our other descriptors or rings. */
bool scratch_open(struct scratch *s, struct tracefs *t, struct err *e);

/* Deletes the group. Its perf events must be closed first. */
void scratch_close(struct scratch *s);

bool scratch_is_group(const char *group);

/* Deletes the probes of runs that can be shown to be dead, and appends their "GROUP:NAME"s. */
bool scratch_sweep(struct tracefs *t, struct arena *a, struct strings *removed, struct err *e);
