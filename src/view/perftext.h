/* perftext.h - hits as `perf script` prints them, except that no control character gets through. */
#pragma once

#include "base/out.h"
#include "stream/source.h"

/* perf's -F fields. */
enum {
	PERFTEXT_COMM = 1 << 0,
	PERFTEXT_PID = 1 << 1,
	PERFTEXT_TID = 1 << 2,
	PERFTEXT_CPU = 1 << 3,
	PERFTEXT_TIME = 1 << 4,
	PERFTEXT_PERIOD = 1 << 5,
	PERFTEXT_EVENT = 1 << 6,
	PERFTEXT_TRACE = 1 << 7,
	PERFTEXT_IP = 1 << 8,
	PERFTEXT_SYM = 1 << 9,
	PERFTEXT_SYMOFF = 1 << 10,
	PERFTEXT_DSO = 1 << 11,
};

/* Changes to perf's default fields; zeroed, there are none. */
struct perftext_fields {
	unsigned added, removed;
};

/* Set the first group, and zero the rest. */
struct perftext {
	const struct source_info *info;
	struct arena *arena;
	struct perftext_fields traced, counted; /* for probes and tracepoints; for counters */
	bool nanoseconds, shows_stacks;

	struct perftext_label *labels; /* by a desc's index */
	size_t n_labels;
};

/* Applies one -F argument: "comm,pid", "+ip,-cpu" or "trace:time,event". */
bool perftext_choose_fields(struct perftext *p, const char *list, struct err *e);

unsigned perftext_fields_of(const struct perftext *p, const struct event_desc *desc);

/* The `ip` field is the event's stack, or without `shows_stacks` its first frame. */
void perftext_event(struct perftext *p, struct out *o, const struct event *event);
void perftext_lost(const struct perftext *p, struct out *o, const struct event *event);

/* The pieces, which a recording stores so that perf prints the same. */
void perftext_value(struct out *o, const struct field *field, const struct value *v);
void perftext_between_quotes(struct out *o, const struct vtype *type, const struct value *v);
void perftext_context(struct out *o, const struct event *event); /* " NAME=VALUE" for each */

/* With _ for each character that perf allows in no name. */
void perftext_identifier(struct out *o, const char *name);

/* "GROUP:NAME", or a counter's name. */
void perftext_event_name(struct out *o, const struct event_desc *desc);
