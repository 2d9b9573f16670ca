#include "event/gaps.h"

/* The news of a gap can come late. Those that were listed before it are then taken to begin as
 * early, so that they do not hold it back. */
void gaps_add(struct gaps *g, struct gap_change change, struct arena *a)
{
	for (size_t i = g->n; i-- && g->at[i].kind != GAP_ENDS && g->at[i].time > change.time;)
		g->at[i].time = change.time;
	*ARENA_PUSH(a, g) = change;
}
