/* traps.h - the addresses that a plan needs probed: its site, or a function's exits, and the
 * companion at the function's entry. */
#pragma once

#include "code/exits.h"
#include "plan/plan.h"

struct traps_request {
	const struct site *site;
	const struct site_list *all_sites; /* of the spec */
	const struct body *body;
	const struct plan_options *options;
	struct exit_request exits;
	uint64_t vaddr; /* where the program was compiled for */
	bool may_move;
};

/* Fills `plan->traps` for `plan->program`. */
bool traps_make(const struct traps_request *request, struct plan *plan, struct arena *a,
		struct err *e);

/* Readies the plan of a return that was stored. A uretprobe gives way to exits, unless `options`
 * ask for one. */
bool traps_renew(struct plan *plan, const struct plan_options *options, struct exit_request search,
		 struct arena *a, struct err *e);

/* A plan that has only the places in `m` which `plan`'s function returns to after a tail call.
 * False if there are none. */
bool traps_in_other_file(const struct plan *plan, struct module *m, struct exit_request search,
			 struct arena *a, struct plan *out);

/* Fills `plan->traps` so as to time the call instruction `at`, or to see the tail call `at` made.
 * False if there is no safe place for them. */
bool traps_of_call(struct bodies *cache, const struct body *body, const struct body_insn *at,
		   struct plan *plan, struct arena *a);
