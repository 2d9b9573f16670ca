/* run.h - a live run, from set-up to clean-up, as a source of events. */
#pragma once

#include "elf/debugfile.h"
#include "event/source.h"
#include "perf/tap.h"
#include "plan/plan.h"
#include "spec/request.h"

struct run_options {
	struct request_list requests;
	struct target target;
	struct tap_options tap; /* `counts_only` is a wish: see run_counts_only() */
	struct debug_search debug;
	const char *types_file;
	uint64_t target_ns;
	struct plan_options plan; /* what the user chose; the rest is worked out for each spec */
	uint64_t max_hits;        /* 0 for no limit */
	bool has_max_rate;
	uint64_t max_rate;
	bool follows_pointers; /* even where that can do harm */
	bool watches_reads;
	const char *watch_scope; /* see reading_plan() */
	uint64_t pause_limit_ns; /* 0 is the default */
	bool exact_site;
	bool code_stays; /* the user vouches that no program moves its code */
	uint64_t sample_frequency, sample_period; /* for counters that are sampled */

	unsigned tree_depth; /* of the calls that are timed below each shown return; or 0 */

	/* What the command wants of every shown spec. */
	bool as_returns; /* an entry becomes FUNC%return, with its duration */
	const char *entry_values, *return_values; /* for a spec that names none; or NULL */
	struct strings extra_values; /* added wherever they can be read, as --by needs */

	/* Called, unless NULL, once the probes are known to be good and before a command starts:
	 * the moment to create an output file, so that a mistake overwrites nothing. */
	bool (*before_start)(void *context, struct err *e);
	void *before_start_context;
};

struct run_count {
	const struct event_desc *desc; /* the first of its name */
	uint32_t pid, tid;             /* with `per_thread` */
	const char *comm;
	uint64_t count;
};

struct run_count_list {
	struct run_count *at;
	size_t n, cap;
};

/* Works out the events, and changes nothing. NULL on failure. `options` must outlive the run. */
struct run *run_open(const struct run_options *options, struct err *e);

/* Its events. Closing the source closes the run. */
struct source *run_source(struct run *run);

/* Sets the probes and starts the command. After a failure, closing the source leaves nothing. */
bool run_start(struct run *run, struct err *e);

/* For a flight recorder, before run_start(): leaves the latest `bytes` of hits in the kernel, for
 * the events that allow it. `triggers` is by a desc's index. With an `obstacle`, none does. */
void run_keep_history(struct run *run, uint64_t bytes, const bool *triggers, const char *obstacle);

/* A source of those hits, or NULL if the kernel keeps none; close it before the run. After each
 * run_recall() it gives the ones since the last, and an end. They have no `comm`. */
struct source *flight_open(struct run *run);
void run_recall(struct run *run, uint64_t until);

/* Whether the kernel's counters are enough. Then the source gives only ticks and its end, and
 * run_counts() gives the totals so far, for each event's name. */
bool run_counts_only(const struct run *run);
void run_counts(struct run *run, struct arena *a, struct run_count_list *out);

/* Which request an event came from. */
size_t run_request_of(const struct run *run, const struct event_desc *desc);

void run_wake_at(struct run *run, uint64_t time);
/* Ends the run: what has happened so far is still given. */
void run_stop(struct run *run);
