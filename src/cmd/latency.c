/* latency.c - times calls, or the span between two points. */
#include "view/latency.h"
#include "base/glob.h"
#include "cmd/ends.h"
#include "cmd/trees.h"
#include "spec/spec.h"
#include "stats/pairs.h"

#define NOT_GIVEN UINT64_MAX

struct latency_args {
	struct input_args input; /* first, for options_add_spec() */
	struct summary_args rows;
	struct view_options view;
	struct ends ends;
	struct trees_args trees;
	uint64_t over;
	bool each, every_histogram;
};

struct timer {
	struct latency_args *args;
	struct arena *arena;
	struct input input;
	struct intervals intervals;
	struct timings timings;
	struct trees trees; /* with --tree */
	struct out out;
	struct view *view; /* for single calls */
	uint64_t now;      /* for the age of open spans */
	bool has_printed_calls;
};

#define ARG(field) offsetof(struct latency_args, field)

static const struct opt latency_opts[] = {
	{ 0, "each", NULL, OPT_FLAG, ARG(each), "print every call, with its values and duration" },
	{ 0, "over", "TIME", OPT_MILLIS, ARG(over), "print the calls that take longer than TIME" },
	OPT_TABLE(options_tree, ARG(input.run)),
	OPT_TABLE(trees_opts, ARG(trees)),
	OPT_TABLE(ends_opts, ARG(ends)),
	{ 0, "hist", NULL, OPT_FLAG, ARG(every_histogram), "draw a histogram for every row" },
	{ 0, "ns", NULL, OPT_FLAG, ARG(view.nanoseconds),
	  "print the calls' times to the nanosecond" },
	OPT_TABLE(options_summary, ARG(rows)),
	OPT_TABLE(options_either, ARG(input)),
	{ 0 },
};

static void latency_init(void *field)
{
	struct latency_args *args = field;

	args->over = NOT_GIVEN;
	args->ends.input_args = &args->input;
}

static bool check_args(const struct latency_args *args, struct err *e)
{
	const struct run_options *run = &args->input.run;
	size_t n_shown = 0;

	if (run->tree_depth && args->ends.name)
		return err_set(e, ERR_USAGE, "--tree shows the calls of a function, not a span");
	if (!trees_check(&args->trees, run->tree_depth, args->rows.json, e))
		return false;
	for (size_t i = 0; i < run->requests.n; i++)
		n_shown += run->requests.at[i].role == REQUEST_SHOWN;
	if (!n_shown && !args->input.recording) {
		err_set(e, ERR_USAGE, "no function to time");
		return err_remedy(e, "name one: vartap latency FUNCTION -- COMMAND");
	}
	return true;
}

static bool has_trees(const struct timer *t)
{
	return t->args->input.run.tree_depth != 0;
}

static bool open_output(void *timer, struct err *e)
{
	struct timer *t = timer;

	return out_open(&t->out, t->args->input.output, e) && trees_open_files(&t->trees, e);
}

static void state_wishes(struct timer *t)
{
	struct latency_args *args = t->args;
	struct run_options *run = &args->input.run;

	args->input.file_means_all = true;
	args->view.format = args->rows.json ? VIEW_JSON : VIEW_TEXT;
	args->view.wall = args->rows.wall;
	args->view.shows_stacks = args->input.stacks.mode != STACKS_NONE;
	if (args->ends.name)
		return;
	run->as_returns = true;
	if (args->each || args->over != NOT_GIVEN || has_trees(t))
		run->return_values = "$params $retval";
	if (args->over != NOT_GIVEN)
		*ARENA_PUSH(t->arena, &run->extra_values) = "$retval";
}

static bool has_lasting_events(const struct run_options *run)
{
	for (size_t i = 0; i < run->requests.n; i++)
		if (run->requests.at[i].kind != REQUEST_SPEC)
			return true;
	return false;
}

static struct source *pair_hits(void *timer, struct source *hits)
{
	struct timer *t = timer;

	return t->args->ends.name ? ends_pair(&t->args->ends, hits) : spans_of_calls(hits);
}

/* A run pairs the calls of its own specs by their frames, so those need no stage. */
static void choose_pairing(struct timer *t)
{
	const struct latency_args *args = t->args;

	if (args->ends.name || args->input.recording || has_lasting_events(&args->input.run))
		t->input.pair = pair_hits;
	/* The ends of a span have a filter each, while a call's filter sees both ends' values. */
	t->input.filters_before_pairing = args->ends.name;
}

/* A function that was named has a row without calls too; one of a glob's many has not. */
static bool was_named_alone(const struct timer *t, const struct event_desc *desc)
{
	const struct request *request = input_request_of(&t->input, desc);
	struct spec spec;
	struct err ignored;

	if (!request)
		return true;
	if (request->kind != REQUEST_SPEC || !spec_parse(request->text, t->arena, &spec, &ignored))
		return !glob_has_wildcard(request->text);
	return spec.event || !glob_has_wildcard(spec.point);
}

static bool has_row(const struct timer *t, const struct event_desc *desc)
{
	return desc->is_return && !desc->call.caller && input_wants(&t->input, desc) &&
	       (!has_trees(t) || trees_is_root(&t->input, desc));
}

static bool declare_functions(struct timer *t, struct err *e)
{
	const struct source_info *info = t->input.source->info;
	const struct ends *ends = &t->args->ends;

	t->timings.counter_names = info->counter_names;
	if (ends->counts_open)
		t->timings.ranks_by = ends->weight ? TIMINGS_BY_OPEN_WEIGHT : TIMINGS_BY_OPEN;
	if (ends->name) {
		struct event_desc *span = ARENA_NEW(t->arena, struct event_desc);

		*span = (struct event_desc){ .group = "", .name = ends->name, .func = ends->name };
		timings_declare(&t->timings, span, true);
		return true;
	}
	for (size_t i = 0; i < info->n_descs; i++)
		if (has_row(t, info->descs[i]))
			timings_declare(&t->timings, info->descs[i],
					was_named_alone(t, info->descs[i]));
	if (t->timings.functions.n)
		return true;
	err_set(e, ERR_NOT_FOUND, "none of the events is a function's return");
	return err_remedy(e, "a call is timed from NAME to NAME" SPANS_RETURN_SUFFIX
			     "; --from and --to time between any two events");
}

static void take_event(struct timer *t, struct event *event)
{
	const struct latency_args *args = t->args;

	if (event->kind == EVENT_HIT && !event->desc->is_return)
		return;
	if (has_trees(t))
		trees_add(&t->trees, event);
	if (has_trees(t) || event->desc->call.caller)
		return;
	timings_add(&t->timings, event);
	if (event->kind != EVENT_HIT || !event->has_duration ||
	    (args->over == NOT_GIVEN ? !args->each : event->duration <= args->over))
		return;
	/* Only --by may have asked for it. */
	event->n_stack = args->view.shows_stacks ? event->n_stack : 0;
	event->stack_is_cut &= args->view.shows_stacks;
	view_event(t->view, event);
	t->has_printed_calls = true;
}

static void add_open_span(void *timer, const struct event *opening, double weight)
{
	struct timer *t = timer;

	if (!t->input.recording || select_is_in_scope(&t->args->input.scope, opening))
		timings_add_open(&t->timings, opening, t->now - MIN(opening->time, t->now), weight);
}

static void add_open_spans(struct timer *t, bool is_last)
{
	const struct intervals *v = &t->intervals;

	t->now = MAX(v->start + v->to, is_last ? pairs_now(t->args->ends.pairs) : 0);
	pairs_each_open(t->args->ends.pairs, t->now, add_open_span, t);
}

static void print_summary(struct timer *t)
{
	const struct summary_args *args = &t->args->rows;
	struct latency_style style = {
		.json = args->json,
		.every_histogram = t->args->every_histogram,
		.is_interval = args->interval,
		.interval_end = t->intervals.to,
		.time_of_day = input_time_of_day(&t->input, args, &t->intervals),
		.lost = t->intervals.lost,
	};

	if (t->has_printed_calls && !args->json)
		out_char(&t->out, '\n');
	t->has_printed_calls = false;
	if (has_trees(t))
		trees_begin_summary(&t->trees, t->intervals.start + t->intervals.to, &style);
	timings_finish(&t->timings);
	if (!t->args->trees.chrome)
		latency_print(&t->timings, &t->out, &style);
	trees_end_summary(&t->trees);
	groups_reset(&t->timings.groups);
}

static bool time_calls(struct timer *t, struct err *e)
{
	struct event event;
	enum intervals_step step;

	t->view = view_open(&t->args->view, t->input.source->info, &t->out, t->arena, e);
	if (!t->view)
		return false;
	input_set_up_groups(&t->args->rows, &t->timings.groups);
	input_intervals(&t->input, &t->args->rows, &t->intervals);
	if (has_trees(t))
		trees_begin(&t->trees, t->view);
	do {
		step = intervals_next(&t->intervals, &event, e);
		if (step == INTERVALS_EVENT)
			take_event(t, &event);
		else
			trees_flush(&t->trees);
		if (intervals_ends_one(step) && t->args->ends.counts_open)
			add_open_spans(t, intervals_ends_stream(step) && !t->intervals.has_ahead);
		if (intervals_ends_one(step))
			print_summary(t);
		if (step != INTERVALS_EVENT)
			out_flush(&t->out);
	} while (!intervals_ends_stream(step) && !t->out.error);
	view_close(t->view);
	return step != INTERVALS_FAILED;
}

static bool run_timer(struct timer *t, struct cmd_call *call, struct err *e)
{
	state_wishes(t);
	choose_pairing(t);
	if (!input_open_summary(&t->input, &t->args->rows, call, e))
		return false;

	bool has_run = ends_find_keys(&t->args->ends, e) && declare_functions(t, e) &&
		       input_start(&t->input, e);
	bool ok = has_run && time_calls(t, e);
	call->status = input_close(&t->input, has_run);
	return ok;
}

static bool latency_run(struct cmd_call *call, struct err *e)
{
	struct latency_args *args = call->args;
	struct timer t = {
		.args = args,
		.arena = call->arena,
		.input = { .args = &args->input,
			   .as_calls = !args->ends.list.n,
			   .open_output = open_output,
			   .context = &t },
		.trees = { .args = &args->trees,
			   .input = &t.input,
			   .timings = &t.timings,
			   .options = &args->view,
			   .out = &t.out,
			   .least_ns = args->over == NOT_GIVEN ? 0 : args->over + 1 },
	};
	struct err write_error;

	if (!ends_prepare(&args->ends, &t.input, t.arena, e) || !check_args(args, e))
		return false;

	bool ok = run_timer(&t, call, e);
	ok = trees_end(&t.trees, ok ? e : &write_error) && ok;
	timings_free(&t.timings);
	return out_close(&t.out, ok ? e : &write_error) && ok;
}

const struct cmd cmd_latency = {
	.name = "latency",
	.summary = "time calls: percentiles, a histogram, the slow ones with their arguments",
	.usage = "vartap latency [OPTION...] SPEC... {-- COMMAND | -p PID | -t TID | -a}\n"
		 "vartap latency [OPTION...] --from SPEC --to SPEC {-- COMMAND | -p PID | -t TID | "
		 "-a}\n"
		 "vartap latency [OPTION...] -i FILE [EVENT...]\n",
	.examples =
		"vartap latency --each 'add_with_sleep sleep_us' -- ./code\n"
		"vartap latency -p 4242 --tree --over 5ms 'handle_request req->path'\n"
		"vartap latency -p 4242 'db_*' -I 1000\n"
		"vartap latency -p 4242 charge --over 5ms --counters task-clock\n"
		"vartap latency -p 4242 --from 'enqueue job->kind' --to run_job --by 'job->kind'\n"
		"vartap latency -p 4242 --from 'malloc%return p=$retval size' --to 'free p=ptr' "
		"\\\n"
		"    --key p --open --weight size --by caller\n",
	.opts = latency_opts,
	.args_size = sizeof(struct latency_args),
	.init = latency_init,
	.word = options_add_spec,
	.run = latency_run,
};
