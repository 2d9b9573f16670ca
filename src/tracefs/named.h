/* named.h - the named layout: one plan as one kernel event with perf's fields, which perf and
 * ftrace can read. A field has a variable's name only if its raw content is that variable's value.
 * Never touches the kernel. */
#pragma once

#include "plan/plan.h"
#include "tracefs/tracefs.h"

struct named_event {
	struct plan plan; /* under the event's own name */
	struct tracefs_probe_list lines;
	/* The keys of the values that only vartap can show: with no field, and with a raw one. */
	struct strings left_out, raw;
	bool misses_tail_calls; /* a return from a function that ours jumps to has no line */
	bool stands_at_entry;   /* no instruction is a return each time, so the line is the entry */
	bool counts_loops;      /* the line is hit again when a loop comes back to the entry */
};

/* `name` is the plan's, with a suffix if that one is taken. */
bool named_make(const struct plan *plan, const char *name, const struct kernel_limits *limits,
		struct arena *a, struct named_event *out, struct err *e);

/* "NAME_N", or NAME for 0, cut to what the kernel takes. */
const char *named_numbered(const char *name, size_t number, struct arena *a);
