/* input.h - where a command's events come from: a live run or a recording, behind the same stages.
 *
 *     run or perf.data -> stacks -> switches -> the command's pairing -> events, filters, scope
 *
 * input_open() works out the events and changes nothing, so that a command can check its options
 * against them. input_start() then sets the probes and builds the stages. */
#pragma once

#include "cmd/options.h"
#include "dwarf/module_table.h"
#include "view/wall.h"

struct input {
	/* For the command to set before input_open(). */
	struct input_args *args;
	bool as_calls;         /* a name stands for a call: see select_matches() */
	bool unknown_is_usage; /* an event that a recording lacks makes a wrong call */
	/* Each may be NULL, and gets `context`. `open_output` runs once the probes are known to be
	 * good and before a command starts, so that a mistake overwrites nothing. */
	bool (*open_output)(void *context, struct err *e);
	struct source *(*pair)(void *context, struct source *hits);
	void *context;
	bool filters_before_pairing;
	bool pair_fills_stacks; /* of the hits that it holds back */

	struct arena *arena;
	struct source *source;      /* the topmost stage */
	struct source *recording;   /* the bottom, or NULL */
	struct run *run;            /* or NULL */
	uint64_t max_selected_hits; /* --max-hits, where a stage counts them for the run */
	struct module_table recorded_modules;
	struct wall wall;
};

/* Reads `args->recording` if that is set, and otherwise prepares a run. After a failure there is
 * nothing to close. */
bool input_open(struct input *in, struct cmd_call *call, struct err *e);
bool input_start(struct input *in, struct err *e);

/* With `has_run`, it prints the closing count of hits and losses. Gives the exit status for a
 * command that succeeded. */
int input_close(struct input *in, bool has_run);

/* Whether the user asked for the event, and with which request; that is NULL for a recording. */
bool input_wants(const struct input *in, const struct event_desc *desc);
const struct request *input_request_of(const struct input *in, const struct event_desc *desc);

/* Whether the kernel's counters are enough, so that no hits come: see run_counts(). */
bool input_only_counts(const struct input *in);

/* Puts the stack stage over another source of the same run, if stacks are wanted. */
struct source *input_add_stacks(const struct input *in, struct source *source);

/* Gives every event to a new view, until the end or until nobody reads them. A script's exit
 * status goes to `status`. */
bool input_show(struct input *in, const struct view_options *options, struct out *o, int *status,
		struct err *e);

/* For the commands that add hits up. */

/* Before input_open(): has each spec read the value `name`, where it can. */
void input_fetch_key(struct input *in, const char *name, struct arena *a);

/* input_open(), which also fetches the values that `summary` names, and checks them. */
bool input_open_summary(struct input *in, struct summary_args *summary, struct cmd_call *call,
			struct err *e);
void input_set_up_groups(const struct summary_args *summary, struct groups *groups);
void input_intervals(struct input *in, const struct summary_args *summary, struct intervals *out);

/* With --wall, the time of day at which the latest interval ended; otherwise NULL. */
const char *input_time_of_day(struct input *in, const struct summary_args *summary,
			      const struct intervals *v);
