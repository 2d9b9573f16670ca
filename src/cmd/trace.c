/* trace.c - sets probes, prints their hits as they happen, and removes them. `watch` does the
 * same with watchpoints. */
#include "cmd/input.h"

struct trace_args {
	struct input_args input; /* first, for options_add_spec() */
	struct view_args view;
	struct out out;
};

#define ARG(member) offsetof(struct trace_args, member)

static const struct opt trace_opts[] = {
	{ 'o', "output", "FILE", OPT_TEXT, ARG(input.output), "write the hits to FILE" },
	OPT_TABLE(options_view, ARG(view)),
	OPT_TABLE(options_live, ARG(input)),
	{ 0 },
};

static bool open_output(void *context, struct err *e)
{
	struct trace_args *args = context;

	return out_open(&args->out, args->input.output, e);
}

static bool run_trace(struct cmd_call *call, struct err *e)
{
	struct trace_args *args = call->args;
	struct input in = { .args = &args->input, .open_output = open_output, .context = args };
	struct err later;

	args->input.run.entry_values = "$params";
	args->input.run.return_values = "$params $retval";
	args->input.file_means_all = true;
	args->view.options.shows_stacks = args->input.stacks.mode != STACKS_NONE;
	if (args->view.csv && args->view.options.shows_stacks) {
		err_set(e, ERR_USAGE, "a stack does not fit the columns of --csv");
		return err_remedy(e, "use --json");
	}
	if (!options_settle_view(&args->view, VIEW_TEXT, e) || !input_open(&in, call, e))
		return false;

	bool has_run = input_start(&in, e);
	bool ok = has_run && input_show(&in, &args->view.options, &args->out, &call->status, e);
	ok = out_close(&args->out, ok ? e : &later) && ok;
	call->status = input_close(&in, has_run);
	return ok;
}

const struct cmd cmd_trace = {
	.name = "trace",
	.summary = "set probes, print hits as they happen, remove the probes",
	.usage = "vartap trace [OPTION...] SPEC... -- COMMAND [ARGUMENT...]\n"
		 "vartap trace [OPTION...] -p PID SPEC...\n"
		 "vartap trace [OPTION...] -x FILE SPEC...\n"
		 "\n"
		 "SPEC is [EVENT=]POINT [[NAME=]VALUE[:TYPE]...] [if CONDITION]; see 'vartap help "
		 "specs'.\n"
		 "With no values it shows the parameters, and for a return the result.\n",
	.examples = "vartap trace 'charge units order->price' -- ./shop\n"
		    "vartap trace -p 4242 'charge%return units $retval if $retval < 0'\n"
		    "vartap trace -p 4242 --json --duration 10s 'shop.c:42 $vars'\n"
		    "vartap trace -x libc -p 4242 -g 'malloc size=$arg1:u64 if size > 1000000'\n",
	.opts = trace_opts,
	.args_size = sizeof(struct trace_args),
	.word = options_add_spec,
	.run = run_trace,
};

static bool run_watch(struct cmd_call *call, struct err *e)
{
	struct trace_args *args = call->args;

	if (!args->input.run.requests.n)
		return err_set(e, ERR_USAGE, "no variable was named");
	/* A --filter means the watches, wherever it stands on the line. */
	for (size_t i = 0; args->input.leading_filter && i < args->input.run.requests.n; i++)
		options_add_condition(&args->input.run.requests.at[i].filter,
				      args->input.leading_filter, call->arena);
	args->input.leading_filter = NULL;
	return run_trace(call, e);
}

const struct cmd cmd_watch = {
	.name = "watch",
	.summary = "show who changes a variable, by a hardware watchpoint",
	.usage = "vartap watch [OPTION...] EXPR... -p PID\n"
		 "vartap watch [OPTION...] EXPR... -- COMMAND [ARGUMENT...]\n"
		 "\n"
		 "EXPR is a global, a path from one, or an address, of up to 8 bytes:\n"
		 "[NAME=]EXPR[:TYPE] [if CONDITION].\n",
	.examples = "vartap watch limit -p 4242 -g\n"
		    "vartap watch 'config->retries if config->retries == 0' -p 4242\n"
		    "vartap watch --reads 0x55d0c0de4018:u32 -p 4242\n",
	.opts = trace_opts,
	.args_size = sizeof(struct trace_args),
	.word = options_add_watch,
	.run = run_watch,
};
