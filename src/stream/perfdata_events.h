/* perfdata_events.h - which events a perf.data file holds: their attrs, ids, formats and names.
 * The file form has these in sections and the pipe form in records; all of it is untrusted. */
#pragma once

#include "base/hash.h"
#include "stream/perfdata_hit.h"

struct perfdata_attr {
	struct perf_event_attr attr;
	const char *name;        /* as perf recorded it, or NULL */
	struct event_desc *desc; /* in perf's own files, once described */
	struct format *format;
};

/* Ready when zeroed. */
struct perfdata_events {
	struct arena arena;
	struct {
		struct perfdata_attr **at;
		size_t n, cap;
	} attrs;
	struct hash attr_by_id, format_by_id;
	size_t n_described, n_fields;
	struct {
		const struct event_desc **at;
		size_t n, cap;
	} descs;

	bool is_ours; /* then `meta` describes the events, and `hit` decodes them */
	struct perfdata_meta meta;
	struct perfdata_hit hit;
};

/* Each error's cause reads on from "cannot read FILE: ". */
bool perfdata_events_add(struct perfdata_events *ev, struct bytes attr, struct bytes ids,
			 struct err *e);
bool perfdata_events_read_tracing(struct perfdata_events *ev, struct bytes data, struct err *e);

/* Names are a nicety: damage to them is passed over. */
void perfdata_events_read_names(struct perfdata_events *ev, struct bytes section);
void perfdata_events_read_update(struct perfdata_events *ev, struct bytes body);

/* Makes a desc for each attr that has none yet, and brings `info` up to date. */
bool perfdata_events_describe(struct perfdata_events *ev, struct source_info *info, struct err *e);

/* Whose the kernel's record is; NULL for a sample that is no event's. */
const struct perfdata_attr *perfdata_events_find(const struct perfdata_events *ev,
						 struct bytes record);

void perfdata_events_free(struct perfdata_events *ev);
