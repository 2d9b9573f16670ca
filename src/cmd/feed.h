/* feed.h - what `stat` and `latency` share: hits from a live run or a recording, cut into
 * intervals, and the keys that name their values. */
#pragma once

#include "cmd/options.h"
#include "stats/groups.h"

struct feed_args {
	struct select_args select; /* first, for options_add_spec() */
	const char *input, *output;
	struct strings by, histograms;
	uint64_t max_groups;
	uint64_t interval, interval_count;
	bool json;
};

/* For a `struct feed_args`: -i -o -I --interval-count --by --max-groups --json, and select_opts. */
extern const struct opt feed_opts[];

/* An opt_call that appends the names in KEY[,KEY] to a `struct strings`. */
opt_call feed_add_keys;

void feed_init(struct feed_args *args);

enum feed_step {
	FEED_EVENT,    /* a hit, or an unpaired call */
	FEED_PAUSE,    /* time to flush output */
	FEED_INTERVAL, /* one has ended */
	FEED_END,      /* so have the run and its last interval */
	FEED_FAILED,   /* the same, and `e` says why */
};

/* Set `args`, `arena` and `as_calls`, and zero the rest. */
struct feed {
	struct feed_args *args;
	struct arena *arena;
	bool as_calls; /* see select_matches() */

	struct source *source; /* stages may be put over it before feed_start() */

	/* The interval that ended last, from the start of the run. */
	uint64_t from, to, lost;

	uint64_t start, now, lost_before, n_intervals;
	struct event ahead;
	bool has_ahead, interval_is_empty;
};

/* The run options' `before_start` must be set: it opens the output, for a recording too. */
bool feed_open(struct feed *f, char **command, struct err *e);

/* Puts a stage over a recording that drops the events that were not asked for. */
void feed_choose(struct feed *f);

/* After this the source's descs are complete, and each name given for a recording matches one. */
bool feed_start(struct feed *f, struct err *e);

/* Whether the user asked for the event. */
bool feed_wants(const struct feed *f, const struct event_desc *desc);

/* A key for each name; NULL, with the nearest names, if no event has one of them. */
struct event_key *feed_keys(struct feed *f, const char *option, const struct strings *names,
			    bool numbers_only, struct err *e);

/* Sets up `groups` for --by. */
bool feed_groups(struct feed *f, struct groups *groups, struct err *e);

enum feed_step feed_next(struct feed *f, struct event *event, struct err *e);

/* Gives the exit status for a command that succeeded. Without `has_run`, nothing is printed. */
int feed_close(struct feed *f, bool has_run);
