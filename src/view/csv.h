/* csv.h - hits as a table: a row for each, and a column for every value that any event has. */
#pragma once

#include "base/out.h"
#include "event/source.h"

/* Writes the heading row. The table lives in `a`; release it with csv_close(). */
struct csv *csv_open(const struct source_info *info, bool has_time_of_day, struct out *o,
		     struct arena *a);
void csv_event(struct csv *c, struct out *o, const struct event *event);
void csv_close(struct csv *c);

/* One cell, without its comma. `text` is room to work in. */
void csv_value(struct out *o, const struct vtype *type, const struct value *v, struct out *text);
