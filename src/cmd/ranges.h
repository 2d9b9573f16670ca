/* ranges.h - the lists of ids and the spans of time that choose a recording's hits. */
#pragma once

#include "base/opt.h"

struct closed_range {
	uint64_t first, last;
};

/* With none, every number is inside. */
struct ranges {
	struct closed_range *at;
	size_t n, cap;
};

/* A part of the time from a recording's first hit to its last, each end from 0 to 1. */
struct time_share {
	double from, to;
};

struct time_ranges {
	struct ranges ranges;
	struct {
		struct time_share *at;
		size_t n, cap;
	} shares;
};

opt_call ranges_add_ids;   /* "3,5-7", to a struct ranges */
opt_call ranges_add_times; /* perf's --time, to a struct time_ranges */

/* Turns shares into ranges, for which it reads the recording through. */
bool ranges_settle_times(struct time_ranges *times, const char *path, struct arena *a,
			 struct err *e);

static inline bool ranges_hold(const struct ranges *ranges, uint64_t number)
{
	for (size_t i = 0; i < ranges->n; i++)
		if (number >= ranges->at[i].first && number <= ranges->at[i].last)
			return true;
	return !ranges->n;
}
