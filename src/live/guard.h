/* guard.h - finds the probes that cost a program too much. The cost is estimated from the kernel's
 * own count of traps, so hits that a filter dropped or a ring lost count too. */
#pragma once

#include "tracefs/packed.h"

struct guard_limits {
	bool by_cost;      /* of temporary probes */
	uint64_t max_rate; /* hits a second, of any probe; 0 for no limit */
};

/* `probes` is indexed by their numbers. All must outlive the result, which lives in `a`. */
struct guard *guard_new(struct guard_limits limits, const struct live_probe_list *probes,
			const struct packer *packer, struct arena *a);

/* Notes in which thread a probe trapped. */
void guard_note(struct guard *g, const struct live_probe *probe, uint32_t tid);

/* For hits that are not read as they come. `look` is to note those of the last `span` ns; it is
 * called only when the probes would cost too much if all were in one thread. */
void guard_look_with(struct guard *g, void (*look)(void *context, uint64_t span), void *context);

/* Marks as removed, with a warning, what has stayed over a limit. True if it marked any. */
bool guard_check(struct guard *g);
