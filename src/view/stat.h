/* stat.h - counts as perf stat prints them: a table, separated fields, or JSON.
 * What perf lacks comes after perf's columns, or on lines that start with "#". */
#pragma once

#include "stats/counts.h"

struct stat_printer {
	/* For the caller to set. */
	struct out *out;
	const char *separator; /* or NULL */
	bool json;
	bool sparklines;
	bool clears; /* the terminal, before each interval */

	uint64_t n_intervals;
	struct hash sparks;
};

/* The time that some counts cover. */
struct stat_period {
	bool is_interval;
	uint64_t end, length; /* `end` counts from the start of the run */
	uint64_t lost;
	const char *time_of_day; /* of the end, or NULL */

	/* For the whole run. */
	const char *subject; /* "'ls -l'", "process id '42'" */
	bool marks_summary;  /* intervals came before, so the fields need a first column too */
	bool has_cpu_times;
	uint64_t user_ns, system_ns;
};

/* After counts_finish(). */
void stat_print(struct stat_printer *p, const struct counts *c, const struct stat_period *period);

void stat_print_end(struct stat_printer *p);
