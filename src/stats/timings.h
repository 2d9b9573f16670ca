/* timings.h - what `latency` adds up: the durations of calls, by function and group. */
#pragma once

#include "stats/distribution.h"
#include "stats/groups.h"

#define TIMINGS_MAX_COUNTERS COUNT(((struct record *)NULL)->counters)

/* A series' data. */
struct timings_function {
	const char *func, *event;
	bool always_shown;
	bool is_ambiguous; /* another event times the same function */

	/* After timings_finish(). */
	bool has_rows;
	uint64_t total;
	size_t rank;
};

/* A group's data. After timings_finish(), the group's weight is what `ranks_by` says. */
struct timings_row {
	struct durations durations;
	uint64_t unpaired;
	uint64_t counted; /* the calls that came with counters */
	uint64_t counters[TIMINGS_MAX_COUNTERS];
	uint64_t running, waiting;
	uint64_t open, oldest_open; /* the latter is an age */
	double open_weight;
};

enum timings_rank {
	TIMINGS_BY_TOTAL,
	TIMINGS_BY_OPEN,
	TIMINGS_BY_OPEN_WEIGHT,
};

struct timings {
	/* For the caller to set up. */
	struct groups groups;
	struct strings counter_names;
	enum timings_rank ranks_by;

	struct series_list functions;
	struct hash by_func;
	size_t n_uncalled; /* after timings_finish(): the functions that have no row for that reason
			    */
};

/* Makes a function known. One that is `always_shown` has a row even if it is never called. */
void timings_declare(struct timings *t, const struct event_desc *desc, bool always_shown);

/* Takes a return hit or an EVENT_UNPAIRED, and gives the row that it went to. */
const struct group *timings_add(struct timings *t, const struct event *event);
void timings_add_open(struct timings *t, const struct event *opening, uint64_t age, double weight);

uint64_t timings_total(const struct timings_row *row);

/* Puts `groups.rows` in order of weight. groups_reset() starts the next interval. */
void timings_finish(struct timings *t);

size_t timings_n_counters(const struct timings *t);
/* The place of task-clock among the counters, or their number. */
size_t timings_task_clock(const struct timings *t);

void timings_free(struct timings *t);
