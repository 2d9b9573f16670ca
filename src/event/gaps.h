/* gaps.h - when probes were off. Hits in a gap are not even counted as lost, so whoever concludes
 * something from a hit's absence has to look here. */
#pragma once

#include "event/event.h"

/* Recordings store these numbers. */
enum gap_kind {
	GAP_BEGINS,  /* for one site; the gaps of an event's sites may overlap */
	GAP_ENDS,    /* one that began */
	GAP_FOREVER, /* the probe was removed */
	GAP_KINDS,
};

struct gap_change {
	enum gap_kind kind;
	const struct event_desc *desc;
	uint64_t time;
};

/* Ready when zeroed. A change is listed before any hit that follows it is given. */
struct gaps {
	struct gap_change *at;
	size_t n, cap;
};

void gaps_add(struct gaps *g, struct gap_change change, struct arena *a);

/* Gives the changes up to `time` one by one, from *position == 0; then NULL. */
static inline const struct gap_change *gaps_next(const struct gaps *g, size_t *position,
						 uint64_t time)
{
	return *position < g->n && g->at[*position].time <= time ? &g->at[(*position)++] : NULL;
}
