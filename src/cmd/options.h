/* options.h - the option tables that several commands share. */
#pragma once

#include "cmd/cmd.h"
#include "cmd/switches.h"
#include "live/run.h"
#include "stack/stage.h"

/* The options that ask for call stacks. */

enum stacks_mode {
	STACKS_NONE,
	STACKS_DWARF,
	STACKS_FRAME_POINTERS,
};

/* Ready when zeroed. */
struct stacks_args {
	enum stacks_mode mode;
	uint64_t copy_bytes, max_stack; /* 0 is the default */

	/* For the command to set. With `is_lazy`, a hit has no stack until stack_stage_fill(event).
	 */
	bool is_lazy, no_demangle, no_lines, no_inlines, names_every_hit;
};

/* For a `struct stacks_args`, with OPT_INCLUDE: -g, --call-graph and --max-stack. */
extern const struct opt stacks_opts[];

/* Takes over `source`. A live run is left as it is unless stacks were asked for; a recording's hits
 * get whatever stacks it holds. The strings of `search` must outlive the result. */
struct source *options_stacks_wrap(struct source *source, const struct stacks_args *args,
				   const struct debug_search *search);

/* The options that say whom to watch and which events, shared by every live command. */

struct select_args {
	struct run_options run; /* a command may set its wishes here before options_open() */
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
opt_call options_add_spec;

/* Appends the specs of a runbook: one a line, with # for comments. */
bool options_read_specs(const char *path, struct arena *a, struct strings *specs, struct err *e);

/* `command` may be empty. NULL on failure. */
struct source *options_open(struct select_args *args, char **command, struct err *e);

/* Closes the source after printing, for a live one, the closing count of hits and losses. Gives
 * the exit status for a command that succeeded. */
int options_finish(struct source *source);
