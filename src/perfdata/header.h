/* header.h - what a perf.data file says of its events, for reading and for writing. */
#pragma once

#include "base/arena.h"
#include "base/hash.h"
#include "base/out.h"
#include "event/kernel_format.h"
#include "event/source.h"
#include "perf/record.h"
#include "perfdata/abi.h"
#include "perfdata/sample.h"

/* What a recording says of its events beyond what perf knows: lines of words,
 * kept in the tracing data. */

#define PERFDATA_VERSION 2

struct header_kind {
	struct event_desc desc;
	struct format *format; /* for an event that is stored as the kernel gave it */
};

struct header_meta {
	struct {
		struct header_kind *at;
		size_t n, cap;
	} kinds;
	struct {
		const struct field **at;
		size_t n, cap;
	} context_fields;
	struct strings context_keys, counter_names;
};

/* Whether hits keep the kernel's format and bytes. A probe gets a format of ours when there is
 * context to show with it. */
bool header_meta_keeps_format(const struct source_info *info, const struct event_desc *desc);

/* The build-ids that perf lists at the end of a recording, by path. */

#define PERFDATA_FEATURE_BUILD_IDS 2

/* Fills `by_path` from that feature's section, as far as it is whole. The ids are kept in `a`. */
void header_builds_read(struct bytes section, struct arena *a, struct hash *by_path);

/* Gives a mapping that has no build-id the one that is listed for its file. */
void header_builds_apply(const struct hash *by_path, struct mapping *m);

/* Which events a perf.data file holds: their attrs, ids, formats and names.
 * The file form has these in sections and the pipe form in records; all of it is untrusted. */

struct header_attr {
	struct perf_event_attr attr;
	const char *name;        /* as perf recorded it, or NULL */
	struct event_desc *desc; /* in perf's own files, once described */
	struct format *format;
};

/* Ready when zeroed. */
struct header_events {
	struct arena arena;
	struct {
		struct header_attr **at;
		size_t n, cap;
	} attrs;
	struct hash attr_by_id, format_by_id;
	size_t n_described, n_fields;
	struct {
		const struct event_desc **at;
		size_t n, cap;
	} descs;

	bool is_ours; /* then `meta` describes the events, and `hit` decodes them */
	struct header_meta meta;
	struct sample_reader hit;
};

/* Each error's cause reads on from "cannot read FILE: ". */
bool header_events_add(struct header_events *ev, struct bytes attr, struct bytes ids,
		       struct err *e);
bool header_events_read_tracing(struct header_events *ev, struct bytes data, struct err *e);

/* Names are a nicety: damage to them is passed over. */
void header_events_read_names(struct header_events *ev, struct bytes section);
void header_events_read_update(struct header_events *ev, struct bytes body);

/* Makes a desc for each attr that has none yet, and brings `info` up to date. */
bool header_events_describe(struct header_events *ev, struct source_info *info, struct err *e);

/* Whose the kernel's record is; NULL for a sample that is no event's. */
const struct header_attr *header_events_find(const struct header_events *ev, struct bytes record);

void header_events_free(struct header_events *ev);

/* How a recording tells perf of its events: an attr and a format for each, in the
 * records of the pipe form and in the sections of the file form. */

/* An event as perf knows it. Descs that would have the same format share one. */
struct header_event {
	struct perf_event_attr attr;
	uint64_t id;                /* in its samples */
	const char *group, *format; /* NULL for a counter */
	bool is_listed;             /* in the file form; a twin is only once it has been used */
};

struct header {
	struct {
		struct header_event **at;
		size_t n, cap;
	} events;
	/* By a desc's index. `twin` is NULL unless the format is ours. */
	struct header_pair {
		struct header_event *usual, *twin;
	} * pairs;
	const char *meta;
	uint64_t wall_offset;
	uint32_t n_cpus; /* at least, going by the hits; they may come from another host */
};

bool header_init(struct header *h, const struct source_info *info, struct arena *a, struct err *e);

/* What comes between the pipe form's header and its data. */
void header_put_lead(const struct header *h, struct out *o);

/* What follows data that ends at `position`, and the header that goes with it. */
void header_put_sections(const struct header *h, uint64_t data_start, uint64_t position,
			 struct out *o, struct perfdata_header *header);

static inline void header_put_u32(struct out *o, uint32_t number)
{
	out_bytes(o, &number, sizeof(number));
}

static inline void header_put_u64(struct out *o, uint64_t number)
{
	out_bytes(o, &number, sizeof(number));
}
