/* latency.h - what `latency` adds up: the durations of calls, by function and group. */
#pragma once

#include "stats/groups.h"

/* Set up `groups` and `counter_names`, and zero the rest. */
struct timings {
	struct groups groups;
	struct strings counter_names;

	struct {
		struct timings_function **at;
		size_t n, cap;
	} functions;
	struct hash by_desc, by_name;
	struct arena arena;
};

struct timings_style {
	bool json;
	bool every_histogram; /* one for each row, however many there are */
	bool is_interval;
	uint64_t interval_end; /* from the start of the run */
	uint64_t lost;
};

/* Makes a function known. One that is `always_shown` has a row even if it is never called. */
void latency_declare(struct timings *t, const struct event_desc *desc, bool always_shown);

/* Takes a return hit or an EVENT_UNPAIRED. */
void latency_add(struct timings *t, const struct event *event);

/* Prints the rows, by total time, and forgets them. */
void latency_print(struct timings *t, struct out *o, const struct timings_style *style);

void latency_free(struct timings *t);
