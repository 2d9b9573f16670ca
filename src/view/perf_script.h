/* perf_script.h - hits as `perf script` prints them, except that no control character gets through.
 */
#pragma once

#include "base/out.h"
#include "event/source.h"

/* perf's -F fields. */
enum {
	PERF_SCRIPT_COMM = 1 << 0,
	PERF_SCRIPT_PID = 1 << 1,
	PERF_SCRIPT_TID = 1 << 2,
	PERF_SCRIPT_CPU = 1 << 3,
	PERF_SCRIPT_TIME = 1 << 4,
	PERF_SCRIPT_PERIOD = 1 << 5,
	PERF_SCRIPT_EVENT = 1 << 6,
	PERF_SCRIPT_TRACE = 1 << 7,
	PERF_SCRIPT_IP = 1 << 8,
	PERF_SCRIPT_SYM = 1 << 9,
	PERF_SCRIPT_SYMOFF = 1 << 10,
	PERF_SCRIPT_DSO = 1 << 11,
};

/* Changes to perf's default fields; zeroed, there are none. */
struct perf_script_fields {
	unsigned added, removed;
};

struct perf_script {
	/* For the caller to set. */
	const struct source_info *info;
	struct arena *arena;
	struct perf_script_fields traced, counted; /* for probes and tracepoints; for counters */
	bool nanoseconds, shows_stacks;

	struct perf_script_label *labels; /* by a desc's index */
	size_t n_labels;
};

/* Applies one -F argument: "comm,pid", "+ip,-cpu" or "trace:time,event". */
bool perf_script_choose_fields(struct perf_script *p, const char *list, struct err *e);

unsigned perf_script_fields_of(const struct perf_script *p, const struct event_desc *desc);

/* The `ip` field is the event's stack, or without `shows_stacks` its first frame. */
void perf_script_event(struct perf_script *p, struct out *o, const struct event *event);
void perf_script_lost(const struct perf_script *p, struct out *o, const struct event *event);

/* "GROUP:NAME", or a counter's name. */
void perf_script_event_name(struct out *o, const struct event_desc *desc);
