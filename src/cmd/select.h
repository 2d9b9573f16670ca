/* select.h - the options that say whom to watch and which events, shared by every live command. */
#pragma once

#include "cmd/cmd.h"
#include "cmd/stacks.h"
#include "cmd/switches.h"
#include "stream/run.h"

struct select_args {
	struct run_options run; /* a command may set its wishes here before select_open() */
	const char *file;       /* the latest -x */
	struct stacks_args stacks;
	struct switches_args switches;
	size_t first_unfiltered; /* the requests from here on are those that a --filter follows */

	/* Called, unless NULL, once the events are known and before anything is set or started. */
	bool (*check)(void *context, struct source *source, struct err *e);
	void *check_context;
};

/* For a `struct select_args`, with OPT_INCLUDE:
 *   -p -t -a -C -u/--uid -G -i/--no-inherit -D/--delay -k -m --duration --max-hits --max-rate
 *   -x/--exec -e --probe --filter --specs --plan --context --context-end
 *   --symfs --debug-file --types --target-ns --strsize --max-probes --no-inlines --no-demangle
 *   --return-mode --exact-site --counters -g --call-graph --max-stack
 *   --switch-on --switch-off -q -v
 * A command that has its own use for a letter lists that row before this table. */
extern const struct opt select_opts[];

/* Adds a spec, for the latest -x. As `word`, it needs the select_args first in the command's. */
opt_call select_add_spec;

/* Appends the specs of a runbook: one a line, with # for comments. */
bool select_read_specs(const char *path, struct arena *a, struct strings *specs, struct err *e);

/* `command` may be empty. NULL on failure. */
struct source *select_open(struct select_args *args, char **command, struct err *e);

/* Closes the source after printing, for a live one, the closing count of hits and losses. Gives
 * the exit status for a command that succeeded. */
int select_finish(struct source *source);
