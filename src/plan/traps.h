/* traps.h - the addresses that a plan needs probed: its site, or a function's exits, and the
 * companion at the function's entry. */
#pragma once

#include "plan/plan.h"

struct points_request {
	const struct site *site;
	const struct body *body;
	struct bodies *bodies;
	const struct plan_options *options;
	uint64_t vaddr; /* where the program was compiled for */
	bool may_move;
	/* Out, for a return: why some cannot be seen, or NULL. */
	const char *unseen;
};

/* Fills `plan->traps` for `plan->program`. */
bool traps_make(struct points_request *request, struct plan *plan, struct arena *a, struct err *e);

bool traps_use_kernel_return(const struct plan *plan);

/* For a stored plan that has the kernel's return probe: changes to exits if that probe is unsafe
 * on this host, or for this target. */
bool traps_judge_again(struct plan *plan, const struct plan_options *options, struct bodies *cache,
		       struct arena *a, struct err *e);
