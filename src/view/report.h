/* report.h - a profile as perf report's table, with a call tree under each row. */
#pragma once

#include "stats/profile.h"

struct report_style {
	bool children; /* a row also counts the hits of what it called */
	bool shows_hits, shows_weight, no_heading;
	const char *separator;   /* between cells, which are then not padded; or NULL */
	const char *weight_name; /* the value that hits were weighed by, or NULL */
	double min_percent;
	uint64_t lost;

	bool has_trees, callers_first, tree_is_relative;
	double tree_min_percent;
};

void report_print(struct out *o, const struct profile *p, const struct report_style *style);
