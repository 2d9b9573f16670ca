/* callees.h - plans that time what some functions call, as found in their code. */
#pragma once

#include "dwarf/module_table.h"
#include "plan/plan.h"

#define CALLEES_MAX_CALLS 2000

struct callees_request {
	struct plan_list roots; /* of returns */
	unsigned depth;
	struct module_list files; /* in the order in which the loader searches them */
	bool no_demangle;
};

/* Appends a plan for each call instruction and tail call, level by level. */
void callees_plan(const struct callees_request *request, struct arena *a, struct plan_list *out);
