/* requests.h - turns what the user asked for into probes and their descriptions. It changes
 * nothing in the kernel, so a mistake is found before anything is set. */
#pragma once

#include "base/hash.h"
#include "kernel/tracefs.h"
#include "stream/files.h"
#include "stream/live.h"

/* Set the first five and zero the rest. */
struct requests {
	const struct run_options *options;
	struct arena *arena;
	struct files *files;
	struct tracefs *tracefs;  /* opened on first need: see requests_tracefs() */
	struct source_info *info; /* gets the descriptions and context keys */

	struct live_probe_list probes;
	bool has_tracefs;
	struct plan_options plan_options;
	const struct request *current;
};

bool requests_resolve(struct requests *r, struct err *e);
bool requests_tracefs(struct requests *r, struct err *e);

/* For the parts that resolve one kind of request. */
struct live_probe *requests_add(struct requests *r, struct event_desc desc);
struct live_probe *requests_add_plan(struct requests *r, const struct plan *plan);
bool requests_plan(struct requests *r, const char *file, const char *spec, struct plan_list *plans,
		   struct err *e);

/* requests_plan() in the current request's file; with none, it looks everywhere for a marker. */
bool requests_plan_spec(struct requests *r, const char *spec, struct plan_list *plans,
			struct err *e);

/* -e: see requests_event.c. */
bool requests_add_events(struct requests *r, const char *name, struct err *e);
