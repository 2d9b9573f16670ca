/* counts.h - what `stat` adds up: hits by event and group, with a summary of each number. */
#pragma once

#include "stats/distribution.h"
#include "stats/groups.h"

struct counts_column {
	const char *key;
	bool is_single; /* every site has it as a 32-bit float */
};

/* A series' data. */
struct counts_columns {
	struct counts_column *at;
	size_t n, cap;
};

/* A group's data. Its count is the group's weight. */
struct counts_row {
	struct summary *summaries; /* for the first columns of its series */
	size_t n_summaries;
	struct histogram *histograms; /* one for each of `histogram_keys` that it had; or NULL */
};

struct counts {
	/* For the caller to set up. */
	struct groups groups;
	struct event_key *histogram_keys;
	size_t n_histograms;
	bool has_no_values; /* the kernel counts, so there is nothing to summarise */

	struct series_list series;
	struct hash routes; /* by desc */
	uint64_t n_hits;
};

/* Gives the event a row even if it has no hits. */
void counts_declare(struct counts *c, const struct event_desc *desc);

void counts_add_hit(struct counts *c, const struct event *event);

/* Hits that the kernel counted. Only the event's desc and thread are read. */
void counts_add_many(struct counts *c, const struct event *event, uint64_t n);

/* Puts `groups.rows` in the order in which they print. groups_reset() starts the next interval. */
void counts_finish(struct counts *c);

void counts_free(struct counts *c);
