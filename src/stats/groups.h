/* groups.h - groups hits into rows, and counts them. */
#pragma once

#include "base/hash.h"
#include "base/out.h"
#include "event/event.h"
#include "stats/distribution.h"

/* Sorts events into rows by the values of some keys. Values that print alike share a
 * row, so two copies of a string do, and so do values that are missing for the same reason. */

#define GROUPS_DEFAULT_LIMIT 10000

struct group_value {
	const char *text, *json;
	const char *missing;  /* the reason, or NULL */
	struct bytes content; /* a string's own bytes; otherwise `text` */
	bool is_cut;
};

struct group {
	const void *series; /* what the caller counts apart: an event or a function */
	uint32_t tid;       /* with `per_thread` */
	char comm[16];
	const struct group_value *values; /* one for each key; NULL in a series' bare row */
	bool is_other;                    /* all of the series that came after the limit */
	struct bytes identity;            /* equal for the same row after a reset */
	void *data;                       /* the caller's; NULL in a new row */
	uint64_t series_rank, weight;     /* the caller's too, for groups_sort() */
};

/* Set the first four, and zero the rest. */
struct groups {
	struct event_key *keys;
	size_t n_keys;
	bool per_thread;
	uint64_t limit; /* on the rows that keys and threads make, over all series */

	struct {
		struct group **at;
		size_t n, cap;
	} rows;             /* in the order of their first events */
	struct arena arena; /* for the caller's data too: it lasts until the next reset */
	struct hash index;
	struct out identity;
	uint64_t n_limited;
};

/* With `has_values` false, as for an unpaired call, every key is absent. */
struct group *groups_find(struct groups *g, const void *series, const struct event *event,
			  bool has_values);

/* The row that a series has when there are no keys. */
struct group *groups_bare(struct groups *g, const void *series);

/* By series_rank, then the heaviest first and a series' other row last. Ties keep their order. */
void groups_sort(struct groups *g);

/* Forgets every row, and frees all memory. */
void groups_reset(struct groups *g);

/* state=OPEN rate=<optimized out>, or (other); nothing for a bare row. */
void groups_print(struct out *o, const struct groups *g, const struct group *row);

/* "by":{...}, and where they apply "missing":{...}, "truncated":[...] and "other":true. */
void groups_print_json(struct out *o, const struct groups *g, const struct group *row);

/* What `stat` adds up: hits by event and group, with a summary of each number. */

struct counts_column {
	const char *key;
	bool is_single; /* every site has it as a 32-bit float */
};

/* The descs that share a group and name. */
struct counts_series {
	const struct event_desc *desc; /* the first */
	const char *name;              /* GROUP:NAME */
	size_t rank;
	struct {
		struct counts_column *at;
		size_t n, cap;
	} columns;
};

/* A group's data. Its count is the group's weight. */
struct counts_row {
	struct summary *summaries; /* for the first columns of its series */
	size_t n_summaries;
	struct histogram *histograms; /* one for each of `histogram_keys` that it had; or NULL */
};

/* Set up `groups` and the histograms' keys, and zero the rest. */
struct counts {
	struct groups groups;
	struct event_key *histogram_keys;
	size_t n_histograms;
	bool has_no_values; /* the kernel counts, so there is nothing to summarise */

	struct {
		struct counts_series **at;
		size_t n, cap;
	} series;
	struct hash by_desc, by_name;
	struct arena arena;
};

/* Gives the event a row even if it has no hits. */
void counts_declare(struct counts *c, const struct event_desc *desc);

void counts_add_hit(struct counts *c, const struct event *event);

/* Hits that the kernel counted. Only the event's desc and thread are read. */
void counts_add_many(struct counts *c, const struct event *event, uint64_t n);

/* Puts `groups.rows` in the order in which they print. groups_reset() starts the next interval. */
void counts_finish(struct counts *c);

void counts_free(struct counts *c);
