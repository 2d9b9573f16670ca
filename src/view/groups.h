/* groups.h - sorts events into rows by the values of some keys. Values that print alike share a
 * row, so two copies of a string do, and so do values that are missing for the same reason. */
#pragma once

#include "base/hash.h"
#include "base/out.h"
#include "stream/event.h"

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
