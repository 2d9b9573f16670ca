/* source.h - a stream of events in time order: a live run, a recording, or a stage over either. */
#pragma once

#include "base/err.h"
#include "event/event.h"
#include "event/gaps.h"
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
	struct module_table *modules; /* the binaries, for naming addresses */
	struct global_names *globals; /* for showing addresses by name; or NULL */
	bool is_live;
	uint64_t start_time;  /* of a live run */
	uint64_t wall_offset; /* from an event's time to nanoseconds since 1970; 0 if unknown */

	/* What each sample of a live run holds for a stack. */
	bool has_callchain;
	uint64_t regs_mask;
	uint32_t stack_bytes;

	struct gaps gaps;
	uint64_t hits, lost;  /* so far; final after EVENT_END */
	uint64_t undecided;   /* hits that a condition dropped because a value was missing */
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

/* The pattern for event_desc_matches() that `name`, given with `option`, stands for: itself, or
 * NAME__return, which is what the spec NAME=FUNC%return makes. NULL, with the nearest names, if it
 * matches no event. */
const char *source_find_event(const struct source_info *info, const char *option, const char *name,
			      struct arena *a, struct err *e);

struct source_key_query {
	const char *option;
	/* Unless it is NULL, only the events that it accepts are searched. */
	bool (*is_searched)(const void *context, const struct event_desc *desc);
	const void *context;
	bool (*is_number)(const struct vtype *type); /* unless NULL, the value must be one */
	struct strings other_names;                  /* what else the option takes, to suggest */
};

/* Sets up `key` for the value `name`. Fails, with the nearest names, if no event can have it. */
bool source_find_key(const struct source_info *info, const struct source_key_query *query,
		     const char *name, struct event_key *key, struct arena *a, struct err *e);
