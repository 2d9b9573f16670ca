/* requests.h - turns what the user asked for into probes and their descriptions. It changes
 * nothing in the kernel, so a mistake is found before anything is set. */
#pragma once

#include "base/hash.h"
#include "live/binaries.h"
#include "live/run.h"
#include "tracefs/probe.h"
#include "tracefs/tracefs.h"

/* Set the first five and zero the rest. */
struct requests {
	const struct run_options *options;
	struct arena *arena;
	struct binaries *files;
	struct tracefs *tracefs;  /* opened on first need: see requests_tracefs() */
	struct source_info *info; /* gets the descriptions and context keys */

	struct live_probe_list probes;
	bool has_tracefs;
	struct plan_options plan_options;
	const struct request *current;
};

bool requests_resolve(struct requests *r, struct err *e);
bool requests_tracefs(struct requests *r, struct err *e);
