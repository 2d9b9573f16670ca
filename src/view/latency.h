/* latency.h - the durations of calls as a table with histograms, or as JSON. */
#pragma once

#include "stats/timings.h"

struct latency_style {
	bool json;
	bool every_histogram; /* one for each row, however many there are */
	bool is_interval;
	uint64_t interval_end;   /* from the start of the run */
	const char *time_of_day; /* of the end, or NULL */
	uint64_t lost;
	/* Unless NULL, prints a row's merged tree: in JSON as members of the row. */
	void (*print_tree)(void *context, struct out *o, const struct group *row, bool as_json);
	void *context;
};

/* After timings_finish(). */
void latency_print(const struct timings *t, struct out *o, const struct latency_style *style);
