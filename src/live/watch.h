/* watch.h - the hits of a hardware watchpoint on one variable: who touched it, and its value. */
#pragma once

#include "event/source.h"
#include "live/statics.h"
#include "pause/pauses.h"

/* For the guard, which charges probes for each mapping of their file. */
#define WATCH_NO_INODE UINT64_MAX

struct watch_request {
	const char *text; /* [NAME=]EXPR[:TYPE] [if CONDITION] */
	struct statics_search search;
	const struct target *target;
	const struct source_info *info; /* of the run, which need not have started */
	bool sees_reads, no_demangle;
	uint32_t number; /* unique in the run */
};

/* What the run needs to know of a watch. */
struct watch_event {
	struct watch *watch;
	struct event_desc desc;
	struct tap_event counter;
	const struct expr *condition; /* or NULL */
};

/* Looks at no process yet. The result lives in `a`, until watch_close(). */
bool watch_open(const struct watch_request *request, struct arena *a, struct watch_event *out,
		struct err *e);
void watch_close(struct watch *w);

/* Whether it was hit by one of arm64's exclusive accesses, which cannot succeed until it is gone.
 */
bool watch_has_blocked(const struct watch *w);

/* The text of a watch for -e watch:EXPR, and for perf's -e mem:ADDRESS[/LENGTH][:rw]. NULL if
 * `name` is neither. */
const char *watch_named(const char *name, bool *sees_reads, struct arena *a);

/* Gives the values to an event that has its record. False if it is no hit: the process has gone on
 * to run another program. `pauses` may be NULL. */
bool watch_finish(struct watch *w, struct event *event, struct pauses *pauses);
