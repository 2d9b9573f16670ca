/* groups.h - sorts events into rows by the values of some keys. Values that print alike share a
 * row, so two copies of a string do, and so do values that are missing for the same reason. */
#pragma once

#include "base/hash.h"
#include "base/out.h"
#include "stats/series.h"

#define GROUPS_DEFAULT_LIMIT 10000

struct group_value {
	const char *text, *json;
	const char *missing;  /* the reason, or NULL */
	struct bytes content; /* a string's own bytes; otherwise `text`, without `symbol` */
	const char *symbol;   /* the global that it points into, or NULL */
	bool is_cut;
};

struct group {
	const struct series *series;
	uint32_t tid; /* with `per_thread` */
	char comm[16];
	const struct group_value *values; /* one for each key; NULL in a series' bare row */
	bool is_other;         /* all of the series that came after the limit, or below the top */
	struct bytes identity; /* equal for the same row after a reset */
	void *data;            /* the caller's; NULL in a new row */
	uint64_t series_rank, weight; /* the caller's too, for groups_sort() */
};

struct groups {
	/* For the caller to set. */
	struct event_key *keys;
	size_t n_keys;
	struct global_names *globals; /* or NULL */
	bool per_thread;
	uint64_t limit; /* on the rows that keys and threads make, over all series */
	uint64_t top;   /* how many rows groups_keep_top() keeps; 0 for all */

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
struct group *groups_find(struct groups *g, const struct series *series, const struct event *event,
			  bool has_values);

/* The row that a series has when there are no keys. */
struct group *groups_bare(struct groups *g, const struct series *series);

typedef void groups_merge(void *context, struct group *into, const struct group *from);

/* Keeps the `top` heaviest rows, and those of counters, whose weights are no hits. `merge` adds
 * each of the rest to its series' other row, or where no row of that series is left, to the other
 * row of a series "(other)", which is put into `list`. */
void groups_keep_top(struct groups *g, struct series_list *list, groups_merge *merge,
		     void *context);
bool groups_is_the_rest(const struct series *series);

/* By series_rank, then the heaviest first and a series' other row last. Ties keep their order. */
void groups_sort(struct groups *g);

/* Forgets every row, and frees all memory. */
void groups_reset(struct groups *g);

/* Whether groups_print() has anything to add to the name of the row's series. */
bool groups_has_label(const struct groups *g, const struct group *row);

/* state=OPEN rate=<optimized out>, or (other); nothing for a bare row. */
void groups_print(struct out *o, const struct groups *g, const struct group *row);

/* "by":{...}, and where they apply "missing":{...}, "truncated":[...] and "other":true. */
void groups_print_json(struct out *o, const struct groups *g, const struct group *row);
