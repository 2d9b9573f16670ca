/* outages.h - tells the user which probes were removed or off for a while, in a few lines however
 * many there are. */
#pragma once

#include "live/guard.h"
#include "perf/supervisor.h"

#define OUTAGES_NAMES_SHOWN 5

/* The first few names of a set of probes. */
struct probe_roll {
	const char *names[OUTAGES_NAMES_SHOWN];
	size_t n;
};

struct removed_probe {
	const char *name;
	bool is_callee; /* in a tree */
	struct guard_verdict verdict;
};

/* Ready when zeroed, but for `max_rate`. */
struct outages {
	uint64_t max_rate;
	unsigned n_lines; /* on removals */
	struct probe_roll untold, never_armed;
	struct probe_roll interrupted;
	enum disarm_cause cause; /* of the longest interruption */
	uint64_t longest_ns;
	uint64_t rested_ns, rested_until; /* the time for which a tree's roots were off */
	bool has_told_of_debugger, has_told_of_callees;
};

void outages_roll_add(struct probe_roll *roll, const char *name);

/* One judgement's verdicts. It reorders them. */
void outages_note_removed(struct outages *o, struct removed_probe *removed, size_t n);
void outages_note_disarming(struct outages *o, const struct disarming *disarming);
/* When a probe that the supervisor disarmed is back, or the run is over. */
void outages_note_interruption(struct outages *o, const char *name, enum disarm_cause cause,
			       uint64_t ns);
/* The same, for a root that the guard let rest. */
void outages_note_rest(struct outages *o, uint64_t from, uint64_t until);

/* Prints what has gathered. */
void outages_tell(struct outages *o);
/* At the end of a run that took `run_ns`. */
void outages_tell_rests(const struct outages *o, uint64_t run_ns);
