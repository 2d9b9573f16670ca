/* latency.c - times calls, or the span between two points in a thread. */
#include <ctype.h>

#include "base/glob.h"
#include "cmd/feed.h"
#include "event/spans.h"
#include "spec/spec.h"
#include "view/json.h"
#include "view/latency.h"
#include "view/text.h"

#define NOT_GIVEN UINT64_MAX

/* --from or --to. */
struct endpoint {
	const char *text;
	size_t request;
};

struct latency_args {
	struct feed_args feed; /* first, for options_add_spec() */
	struct endpoint from, to;
	uint64_t over;
	bool each, every_histogram;
};

struct timer {
	struct latency_args *args;
	struct feed feed;
	struct timings timings;
	struct out out;
	struct text_style style;
	const char *span_name;
	bool has_printed_calls;
};

/* GROUP:NAME, as against a spec's FUNC:LINE, SRC:LINE or ns::func. */
static bool names_an_event(const char *text)
{
	const char *colon = strchr(text, ':');

	return colon && colon != text && colon[1] && !isdigit((unsigned char)colon[1]) &&
	       !strchr(colon + 1, ':') && !strpbrk(text, " \t=%@;+(<\"");
}

static bool add_endpoint(struct latency_args *args, struct endpoint *end, const char *text,
			 struct arena *a, struct err *e)
{
	const struct endpoint *other = end == &args->from ? &args->to : &args->from;
	struct run_options *run = &args->feed.select.run;

	if (end->text)
		return err_set(e, ERR_USAGE, "--from and --to may each be given once");
	/* One probe serves as both ends, which times the gaps between its hits. */
	if (other->text && str_equal(other->text, text)) {
		*end = *other;
		return true;
	}
	*end = (struct endpoint){ text, run->requests.n };
	if (!options_add_spec(&args->feed.select, text, a, e))
		return false;
	if (names_an_event(text))
		run->requests.at[end->request].kind = REQUEST_EVENT;
	return true;
}

static bool set_from(void *args, const char *text, struct arena *a, struct err *e)
{
	return add_endpoint(args, &((struct latency_args *)args)->from, text, a, e);
}

static bool set_to(void *args, const char *text, struct arena *a, struct err *e)
{
	return add_endpoint(args, &((struct latency_args *)args)->to, text, a, e);
}

#define ARG(field) offsetof(struct latency_args, field)

static const struct opt latency_opts[] = {
	{ 0, "each", NULL, OPT_FLAG, ARG(each), "print every call, with its values and duration" },
	{ 0, "over", "TIME", OPT_MILLIS, ARG(over), "print the calls that take longer than TIME" },
	{ 0, "from", "SPEC", OPT_CALL, 0, "time from this probe or event...", set_from },
	{ 0, "to", "SPEC", OPT_CALL, 0, "...to the thread's next hit of this one", set_to },
	{ 0, "hist", NULL, OPT_FLAG, ARG(every_histogram), "draw a histogram for every row" },
	{ .kind = OPT_INCLUDE, .offset = ARG(feed), .table = feed_opts },
	{ 0 },
};

static void latency_init(void *args)
{
	struct latency_args *latency = args;

	feed_init(&latency->feed);
	latency->over = NOT_GIVEN;
}

static bool check_args(const struct latency_args *args, struct err *e)
{
	const struct run_options *run = &args->feed.select.run;
	size_t n_others = 0;

	if (!args->from.text != !args->to.text)
		return err_set(e, ERR_USAGE, "--from and --to go together");
	if (args->from.text && args->feed.select.stacks.mode != STACKS_NONE)
		return err_set(e, ERR_USAGE,
			       "-g shows the stacks of calls, not of --from and --to");
	for (size_t i = 0; i < run->requests.n; i++)
		n_others +=
			run->requests.at[i].role == REQUEST_SHOWN &&
			(!args->from.text || (i != args->from.request && i != args->to.request));
	if (args->from.text && n_others)
		return err_set(e, ERR_USAGE,
			       "name functions, or give --from and --to, but not both");
	if (!args->from.text && !n_others && !args->feed.input) {
		err_set(e, ERR_USAGE, "no function to time");
		return err_remedy(e, "name one: vartap latency FUNCTION -- COMMAND");
	}
	return true;
}

static bool open_output(void *timer, struct err *e)
{
	struct timer *t = timer;
	bool ok = out_open(&t->out, t->args->feed.output, e);

	t->style.colour = out_has_colour(&t->out);
	return ok;
}

static void state_wishes(struct timer *t)
{
	struct latency_args *args = t->args;
	struct run_options *run = &args->feed.select.run;

	run->before_start = open_output;
	run->before_start_context = t;
	run->file_means_all = true;
	if (args->from.text)
		return;
	run->as_returns = true;
	if (args->each || args->over != NOT_GIVEN)
		run->return_values = "$params $retval";
	if (args->over != NOT_GIVEN)
		*ARENA_PUSH(t->feed.arena, &run->extra_values) = "$retval";
}

static bool is_endpoint(const struct timer *t, const struct endpoint *end,
			const struct event_desc *desc)
{
	const struct run *run = t->feed.source->info->run;

	return run ? run_request_of(run, desc) == end->request
		   : event_desc_matches(desc, end->text);
}

static unsigned role_in_span(void *timer, const struct event_desc *desc)
{
	const struct timer *t = timer;

	return (is_endpoint(t, &t->args->from, desc) ? SPANS_OPENS : 0) |
	       (is_endpoint(t, &t->args->to, desc) ? SPANS_CLOSES : 0);
}

static bool has_lasting_events(const struct run_options *run)
{
	for (size_t i = 0; i < run->requests.n; i++)
		if (run->requests.at[i].kind != REQUEST_SPEC)
			return true;
	return false;
}

/* A spec's name or point, without its values. */
static const char *short_name(const char *text, struct arena *a)
{
	struct spec spec;
	struct err ignored;

	if (names_an_event(text) || !spec_parse(text, a, &spec, &ignored))
		return text;
	return spec.event ? spec.event : spec.point;
}

static void add_stages(struct timer *t)
{
	const struct latency_args *args = t->args;
	struct feed *f = &t->feed;

	if (args->from.text) {
		t->span_name =
			arena_printf(f->arena, "%s -> %s", short_name(args->from.text, f->arena),
				     short_name(args->to.text, f->arena));
		feed_choose(f);
		f->source = spans_between(f->source, t->span_name, role_in_span, t);
		return;
	}
	if (args->feed.input || has_lasting_events(&args->feed.select.run))
		f->source = spans_of_calls(f->source);
	/* After pairing, since a call whose entry was filtered out would mislead the others. */
	feed_choose(f);
}

/* A function that was named has a row without calls too; one of a glob's many has not. */
static bool was_named_alone(const struct timer *t, const struct event_desc *desc)
{
	const struct run_options *options = &t->args->feed.select.run;
	const struct run *run = t->feed.source->info->run;
	size_t request = run ? run_request_of(run, desc) : SIZE_MAX;

	return request >= options->requests.n ||
	       !glob_has_wildcard(short_name(options->requests.at[request].text, t->feed.arena));
}

static bool declare_functions(struct timer *t, struct err *e)
{
	const struct source_info *info = t->feed.source->info;

	t->timings.counter_names = info->counter_names;
	if (t->span_name) {
		struct event_desc *span = ARENA_NEW(t->feed.arena, struct event_desc);

		*span = (struct event_desc){ .group = "",
					     .name = t->span_name,
					     .func = t->span_name };
		latency_declare(&t->timings, span, true);
		return true;
	}
	for (size_t i = 0; i < info->n_descs; i++)
		if (info->descs[i]->is_return && feed_wants(&t->feed, info->descs[i]))
			latency_declare(&t->timings, info->descs[i],
					was_named_alone(t, info->descs[i]));
	if (t->timings.functions.n)
		return true;
	err_set(e, ERR_NOT_FOUND, "none of the events is a function's return");
	return err_remedy(e, "a call is timed from NAME to NAME" SPANS_RETURN_SUFFIX
			     "; --from and --to time between any two events");
}

static void take_event(struct timer *t, const struct event *event)
{
	const struct latency_args *args = t->args;

	if (event->kind == EVENT_HIT && !event->desc->is_return)
		return;
	latency_add(&t->timings, event);
	if (event->kind != EVENT_HIT || !event->has_duration ||
	    (args->over == NOT_GIVEN ? !args->each : event->duration <= args->over))
		return;

	struct event call = *event;
	stack_stage_fill(&call);
	if (args->feed.json)
		json_event(&t->out, &call);
	else
		text_event(&t->out, &t->style, &call);
	t->has_printed_calls = true;
}

static void print_summary(struct timer *t)
{
	const struct feed_args *args = &t->args->feed;
	struct timings_style style = { args->json, t->args->every_histogram, args->interval,
				       t->feed.to, t->feed.lost };

	if (t->has_printed_calls && !args->json)
		out_char(&t->out, '\n');
	t->has_printed_calls = false;
	latency_print(&t->timings, &t->out, &style);
}

static bool time_calls(struct timer *t, struct err *e)
{
	struct event event;
	enum feed_step step;

	do {
		step = feed_next(&t->feed, &event, e);
		if (step == FEED_EVENT)
			take_event(t, &event);
		if (step >= FEED_INTERVAL)
			print_summary(t);
		if (step != FEED_EVENT)
			out_flush(&t->out);
	} while (step < FEED_END && !t->out.error);
	return step != FEED_FAILED;
}

static bool run_timer(struct timer *t, struct cmd_call *call, struct err *e)
{
	state_wishes(t);
	t->args->feed.select.stacks.is_lazy = true;
	if (!feed_open(&t->feed, call->rest, e))
		return false;
	add_stages(t);

	bool has_run = feed_start(&t->feed, e) && declare_functions(t, e) &&
		       feed_groups(&t->feed, &t->timings.groups, e);
	bool ok = has_run && time_calls(t, e);
	call->status = feed_close(&t->feed, has_run);
	return ok;
}

static bool latency_run(struct cmd_call *call, struct err *e)
{
	struct latency_args *args = call->args;
	struct timer t = { .args = args, .feed = { &args->feed, call->arena, .as_calls = true } };
	struct err write_error;

	if (!check_args(args, e))
		return false;

	bool ok = run_timer(&t, call, e);
	latency_free(&t.timings);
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
		"vartap latency -p 4242 'db_*' -I 1000\n"
		"vartap latency -p 4242 charge --over 5ms --counters task-clock\n"
		"vartap latency -p 4242 --from 'enqueue job->kind' --to run_job --by 'job->kind'\n",
	.opts = latency_opts,
	.args_size = sizeof(struct latency_args),
	.init = latency_init,
	.word = options_add_spec,
	.run = latency_run,
};
