/* csv.h - hits as CSV. */
#pragma once

#include "base/arena.h"
#include "base/hash.h"
#include "base/out.h"
#include "event/source.h"

/* One list of names for events whose fields differ. */

/* Ready when zeroed; free `places` with hash_free(). */
struct columns {
	struct strings names; /* borrowed */
	struct hash places;
};

/* The name's place in the list, which is at the end if the name is new. */
size_t columns_place(struct columns *c, const char *name, struct arena *a);

/* Hits as a table: a row for each, and a column for every value that any event has. */

/* Writes the heading row. The table lives in `a`; release it with csv_close(). */
struct csv *csv_open(const struct source_info *info, bool has_time_of_day, struct out *o,
		     struct arena *a);
void csv_event(struct csv *c, struct out *o, const struct event *event);
void csv_close(struct csv *c);
