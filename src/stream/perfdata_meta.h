/* perfdata_meta.h - what a recording says of its events beyond what perf knows: lines of words,
 * kept in the tracing data. */
#pragma once

#include "base/out.h"
#include "stream/format.h"
#include "stream/source.h"

#define PERFDATA_VERSION 1

struct perfdata_kind {
	struct event_desc desc;
	struct format *format; /* for an event that is stored as the kernel gave it */
};

struct perfdata_meta {
	struct {
		struct perfdata_kind *at;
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
bool perfdata_meta_keeps_format(const struct source_info *info, const struct event_desc *desc);

void perfdata_meta_write(struct out *o, const struct source_info *info);

/* perf keeps other text in the same place. */
bool perfdata_meta_is_ours(struct bytes text);

/* `meta` starts zeroed. Fails on damage, and on a version that is newer than ours. */
bool perfdata_meta_read(struct bytes text, struct arena *a, struct perfdata_meta *meta,
			struct err *e);
