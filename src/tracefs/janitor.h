/* janitor.h - a run's temporary probes, and the promise that they go away.
 *
 * They live in the group vartap_PIDNS_PID_STARTTIME. The supervisor outlives a crash or kill -9
 * and deletes them; what even it leaves, the next run or `vartap clean` sweeps up. */
#pragma once

#include "perf/supervisor.h"
#include "tracefs/tracefs.h"

struct janitor {
	struct tracefs *tracefs;
	char group[64];
	struct supervisor *supervisor; /* for the run's tap */
	struct supervisor_duty duty;
};

/* Sweeps, and starts the supervisor, with `duty` besides that of deleting the group. */
bool janitor_open(struct janitor *s, struct tracefs *t, struct supervisor_duty duty, struct err *e);

/* Ends the supervisor, which deletes the group. The tap must be closed first. */
void janitor_close(struct janitor *s);

bool janitor_is_group(const char *group);

/* Deletes the probes of runs that can be shown to be dead, and appends their "GROUP:NAME"s. */
bool janitor_sweep(struct tracefs *t, struct arena *a, struct strings *removed, struct err *e);
