/* perfhead.h - how a recording tells perf of its events: an attr and a format for each, in the
 * records of the pipe form and in the sections of the file form. */
#pragma once

#include "base/out.h"
#include "stream/perfdata_abi.h"
#include "stream/source.h"

/* An event as perf knows it. Descs that would have the same format share one. */
struct perfhead_event {
	struct perf_event_attr attr;
	uint64_t id;                /* in its samples */
	const char *group, *format; /* NULL for a counter */
	bool is_listed;             /* in the file form; a twin is only once it has been used */
};

struct perfhead {
	struct {
		struct perfhead_event **at;
		size_t n, cap;
	} events;
	/* By a desc's index. `twin` is NULL unless the format is ours. */
	struct perfhead_pair {
		struct perfhead_event *usual, *twin;
	} * pairs;
	const char *meta;
};

bool perfhead_init(struct perfhead *h, const struct source_info *info, struct arena *a,
		   struct err *e);

/* What comes between the pipe form's header and its data. */
void perfhead_put_lead(const struct perfhead *h, struct out *o);

/* What follows data that ends at `position`, and the header that goes with it. */
void perfhead_put_sections(const struct perfhead *h, uint64_t data_start, uint64_t position,
			   struct out *o, struct perfdata_header *header);

static inline void perfhead_put_u32(struct out *o, uint32_t number)
{
	out_bytes(o, &number, sizeof(number));
}

static inline void perfhead_put_u64(struct out *o, uint64_t number)
{
	out_bytes(o, &number, sizeof(number));
}
