/* prices.h - tells each event of a run what its probes add to a call, for the tree of calls. */
#pragma once

#include "live/calls.h"

struct run;

/* What some hits cost beyond the price of their trap. */
struct prices {
	uint64_t fault_ns, cold_start_ns;
	uint64_t latest_trap; /* its time */
};

/* After the probes are defined, and before they are armed. It measures this host, which takes
 * about a tenth of a second. */
void prices_set(struct run *run);

/* A branch around a timed call passes traps that time nothing. Such strays, and the costs of
 * `struct prices`, are added up for each thread, and go to the `stray_ns` of the innermost call
 * around them. `call` may be NULL. */
void prices_note_trap(struct run *run, const struct live_trap *trap, struct call *call, bool is_hit,
		      struct event *event);
