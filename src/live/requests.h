/* requests.h - turns what the user asked for into probes and their descriptions. It changes
 * nothing in the kernel, so a mistake is found before anything is set. */
#pragma once

#include "base/hash.h"
#include "live/binaries.h"
#include "live/run.h"
#include "tracefs/probe.h"
#include "tracefs/tracefs.h"

struct requests {
	/* For the caller to set. */
	const struct run_options *options;
	struct arena *arena;
	struct binaries *files;
	struct tracefs *tracefs;  /* opened on first need: see requests_tracefs() */
	struct source_info *info; /* gets the descriptions and context keys */
	bool is_lasting; /* for `vartap probe`, which wants only plans, and has no `info` */

	struct live_probe_list probes;
	bool has_tracefs;
	struct plan_options plan_options;
	const struct request *current;
};

/* For a run: makes the probes of all the options' requests. */
bool requests_resolve(struct requests *r, struct err *e);

/* For plans alone: requests_begin(), and then requests_plan() for each spec or plan file. */
bool requests_begin(struct requests *r, struct err *e);
bool requests_plan(struct requests *r, const struct request *request, struct plan_list *plans,
		   struct err *e);

bool requests_tracefs(struct requests *r, struct err *e);
