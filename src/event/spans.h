/* spans.h - stages that time what lies between two hits of one thread, or in Go of one goroutine.
 *
 * A span comes out as a return hit with a duration. It holds the values of both hits, the first
 * one's first; a key that both have is "to.KEY" for the second. A hit that has no partner comes out
 * as EVENT_UNPAIRED, with its values if it would have opened a span. Other hits are dropped. The
 * descs that come out are the stage's own, and are not in the source's list. Each stage takes over
 * the source beneath it. */
#pragma once

#include "event/source.h"

/* Hits that wait for a partner take no more than this; past it they count as unpaired. */
#define SPANS_MEMORY_LIMIT (UINT64_C(128) << 20)

#define SPANS_RETURN_SUFFIX "__return"

enum {
	SPANS_OPENS = 1,
	SPANS_CLOSES = 2, /* with both, a hit closes one span and opens the next */
};

/* Gives SPANS_ bits. It is asked once for each desc. */
typedef unsigned spans_role(void *context, const struct event_desc *desc);

/* From a thread's latest opening hit to its next closing one. `name` is the spans' name and func.
 */
struct source *spans_between(struct source *beneath, const char *name, spans_role *role,
			     void *context);

/* From NAME to NAME__return, as perf names them. A return that has a duration keeps it. Nothing in
 * the others says which entry is theirs, so nested calls are given only when the outermost has
 * returned, which shows that no return was missed. */
struct source *spans_of_calls(struct source *beneath);

/* The desc of a span of `kind` that has the values of both hits. */
struct event_desc *spans_join_descs(const struct event_desc *kind, const struct event_desc *from,
				    const struct event_desc *to, struct arena *a);
