/* source.h - a stream of events in time order: a live run, a recording, or a stage over either. */
#pragma once

#include "base/err.h"
#include "event/event.h"
#include "event/tasks.h"

/* What all the stages over one stream share. */
struct source_info {
	/* Complete when the source opens, except for perf's pipe form, where it can grow. */
	const struct event_desc **descs;
	size_t n_descs;
	struct strings context_keys;         /* the context values that events may carry */
	const struct field **context_fields; /* one for each key */
	struct strings counter_names;
	struct tasks *tasks;
	struct run *run;     /* NULL for a recording */
	uint64_t start_time; /* of a live run */

	/* What each sample of a live run holds for a stack. */
	bool has_callchain;
	uint64_t regs_mask;
	uint32_t stack_bytes;

	uint64_t hits, lost;  /* so far; final after EVENT_END */
	bool has_unread_hits; /* the kernel overwrote some, which are in neither count */
	int exit_status;      /* a launched command's, after EVENT_END */
};

struct source {
	struct source_info *info;
	/* Fills `event`; EVENT_END is the last. False on failure, after all that was whole. */
	bool (*next)(struct source *s, struct event *event, struct err *e);
	/* Releases everything, the source beneath too; for a live run, its probes. */
	void (*close)(struct source *s);
};
