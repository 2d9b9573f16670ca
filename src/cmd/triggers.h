/* triggers.h - --switch-output and --switch-output-event: when a run goes on to its next file. */
#pragma once

#include "cmd/cmd.h"
#include "live/run.h"

/* Ready when zeroed. */
struct triggers {
	/* From the options. SIGUSR2 is a trigger whenever there is any. */
	bool has_any;
	struct strings events;
	uint64_t size, interval;

	bool *is_trigger; /* by a desc's index */
	clockid_t clock;
	uint64_t interval_end, signal_time; /* each 0 if there is none */
};

/* For a `struct triggers`, with OPT_INCLUDE. */
extern const struct opt triggers_opts[];

/* Call it before the run starts. False if a name is none of the run's events. */
bool triggers_prepare(struct triggers *t, const struct source_info *info,
		      const struct tap_options *tap, struct arena *a, struct err *e);

/* Whether a file ends before the event, because of a signal or the time. */
bool triggers_fire_before(struct triggers *t, const struct source_info *info,
			  const struct event *event);

/* Whether the event is the last of its file, which has `size` bytes with it. */
bool triggers_fire_after(const struct triggers *t, const struct event *event, uint64_t size);
