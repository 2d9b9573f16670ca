/* trace.c - sets probes, prints their hits as they happen, and removes them. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>

#include "cmd/options.h"
#include "view/json.h"
#include "view/text.h"

struct trace_args {
	struct select_args select;
	const char *output;
	bool json, nanoseconds;
	struct out out;
};

static const struct opt trace_opts[] = {
	{ 'o', "output", "FILE", OPT_TEXT, offsetof(struct trace_args, output),
	  "write the hits to FILE" },
	{ 0, "json", NULL, OPT_FLAG, offsetof(struct trace_args, json), "one JSON object a line" },
	{ 0, "ns", NULL, OPT_FLAG, offsetof(struct trace_args, nanoseconds),
	  "times to the nanosecond" },
	{ .kind = OPT_INCLUDE, .table = select_opts },
	{ 0 },
};

/* So that `trace | head` ends even if no further hit comes to fail a write. */
static bool reader_is_gone(const struct out *o)
{
	struct pollfd watch = { .fd = o->fd };

	return o->error || (poll(&watch, 1, 0) > 0 && watch.revents & POLLERR);
}

static bool print_hits(const struct trace_args *args, struct source *source, struct out *o,
		       struct err *e)
{
	struct text_style style = { out_has_colour(o), args->nanoseconds };
	struct event event;

	while (source->next(source, &event, e)) {
		if (event.kind == EVENT_END)
			return true;
		if (event.kind == EVENT_HIT && args->json) {
			json_event(o, &event);
		} else if (event.kind == EVENT_HIT) {
			text_event(o, &style, &event);
		} else if (event.kind == EVENT_TICK) {
			out_flush(o);
			if (reader_is_gone(o))
				run_stop(source->info->run);
		}
	}
	return false;
}

static bool open_output(void *context, struct err *e)
{
	struct trace_args *args = context;

	return out_open(&args->out, args->output, e);
}

static bool run_trace(struct cmd_call *call, struct err *e)
{
	struct trace_args *args = call->args;
	struct err write_error;

	args->select.run.entry_values = "$params";
	args->select.run.return_values = "$params $retval";
	args->select.run.file_means_all = true;
	args->select.run.before_start = open_output;
	args->select.run.before_start_context = args;

	struct source *source = options_open(&args->select, call->rest, e);
	bool ok = source && print_hits(args, source, &args->out, e);
	if (!out_close(&args->out, &write_error) && ok) {
		*e = write_error;
		ok = false;
	}
	if (source)
		call->status = options_finish(source);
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
