/* intervals.h - cuts a stream of events into intervals of equal length. A live run's time starts
 * with the run, and a recording's with its first hit. */
#pragma once

#include "event/source.h"

struct intervals_options {
	uint64_t length;     /* 0 makes the whole stream one interval */
	uint64_t count;      /* the stream ends after so many; 0 for no limit */
	uint64_t run_length; /* of a live run with a time limit, or 0 */
	bool only_counters;  /* no hits come: the kernel's counters are read at each end */
	/* Asks a live source for a tick at `time`. */
	void (*wake_at)(void *context, uint64_t time);
	void *context;
};

struct intervals {
	/* The interval that ended last, from the start of the stream. */
	uint64_t from, to, lost;

	struct source *source;
	struct intervals_options options;
	uint64_t start, now, lost_before, n_ended;
	struct event ahead;
	bool has_ahead, is_empty;
};

enum intervals_step {
	INTERVALS_EVENT,  /* a hit, or an unpaired call */
	INTERVALS_PAUSE,  /* time to flush output */
	INTERVALS_ENDED,  /* an interval has */
	INTERVALS_LAST,   /* so has the stream */
	INTERVALS_FAILED, /* the same, and `e` says why */
};

static inline bool intervals_ends_stream(enum intervals_step step)
{
	return step == INTERVALS_LAST || step == INTERVALS_FAILED;
}

static inline bool intervals_ends_one(enum intervals_step step)
{
	return step == INTERVALS_ENDED || intervals_ends_stream(step);
}

/* Borrows `source`, which must have been started. */
void intervals_init(struct intervals *v, struct source *source,
		    const struct intervals_options *options);
enum intervals_step intervals_next(struct intervals *v, struct event *event, struct err *e);
