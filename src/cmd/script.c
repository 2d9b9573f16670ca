/* script.c - prints a recording's hits, or hands them to a Python script. */

#include <unistd.h>

#include "base/notice.h"
#include "cmd/options.h"
#include "cmd/ranges.h"
#include "cmd/switches.h"
#include "perfdata/read.h"
#include "stack/symbolize.h"
#include "view/chrome.h"
#include "view/csv.h"
#include "view/json.h"
#include "view/perf_script.h"
#include "view/python.h"
#include "view/text.h"

#define STARTER "perf-script.py"

struct script_args {
	const char *input, *output, *script, *language;
	struct perf_script text;
	struct stacks_args stacks;
	struct switches_args switches;
	struct debug_search debug;
	struct time_ranges times;
	struct ranges pids, tids, cpus;
	struct strings comms;
	bool pretty, json, csv, chrome;
	bool relative_time, delta_time, shows_lost, hides_stacks;
};

struct script {
	struct script_args *args;
	struct source *source;
	struct out out;
	struct text_style style;
	struct csv *csv;
	struct chrome *chrome;
	struct python *python;
	struct symbolizer *symbolizer;
	struct event_frame place;
	bool has_origin, is_done;
	uint64_t origin; /* what a shown time counts from */
};

static bool add_comms(void *field, const char *arg, struct arena *a, struct err *e)
{
	(void)e;
	for (char *rest = arena_strdup(a, arg); rest;)
		*ARENA_PUSH(a, (struct strings *)field) = strsep(&rest, ",");
	return true;
}

static bool choose_fields(void *field, const char *arg, struct arena *a, struct err *e)
{
	(void)a;
	return perf_script_choose_fields(field, arg, e);
}

#define ARG(member) offsetof(struct script_args, member)
#define NO_TRACE "vartap decodes no hardware trace; use perf script for this"
#define NO_KERNEL "vartap names no kernel or guest addresses; use perf script for this"
#define NO_RECORDS "vartap shows only hits and losses; use perf script for this"

static const struct opt perf_opts[] = {
	{ 'f', "force", NULL, OPT_IGNORED },
	{ 'a', "all-cpus", NULL, OPT_IGNORED },
	{ 0, "demangle", NULL, OPT_IGNORED },

	{ 'd', "debug-mode", NULL, OPT_REFUSED },
	{ 'D', "dump-raw-trace", NULL, OPT_REFUSED, 0, NO_RECORDS },
	{ 'I', "show-info", NULL, OPT_REFUSED, 0, "'vartap evlist -v' describes the events" },
	{ 'k', "vmlinux", NULL, OPT_REFUSED, 0, NO_KERNEL },
	{ 'L', "Latency", NULL, OPT_REFUSED },
	{ 'l', "list", NULL, OPT_REFUSED, 0, "vartap brings no scripts; -g python writes one" },
	{ 'S', "symbols", NULL, OPT_REFUSED },
	{ 0, "addr-range", NULL, OPT_REFUSED },
	{ 0, "call-ret-trace", NULL, OPT_REFUSED, 0, NO_TRACE },
	{ 0, "call-trace", NULL, OPT_REFUSED, 0, NO_TRACE },
	{ 0, "demangle-kernel", NULL, OPT_REFUSED, 0, NO_KERNEL },
	{ 0, "dlarg", NULL, OPT_REFUSED },
	{ 0, "dlfilter", NULL, OPT_REFUSED, 0, "filter in a Python script, with -s" },
	{ 0, "dsos", NULL, OPT_REFUSED },
	{ 0, "dump-unsorted-raw-trace", NULL, OPT_REFUSED, 0, NO_RECORDS },
	{ 0, "full-source-path", NULL, OPT_REFUSED },
	{ 0, "graph-function", NULL, OPT_REFUSED, 0, NO_TRACE },
	{ 0, "guest-code", NULL, OPT_REFUSED, 0, NO_KERNEL },
	{ 0, "guestkallsyms", NULL, OPT_REFUSED, 0, NO_KERNEL },
	{ 0, "guestmodules", NULL, OPT_REFUSED, 0, NO_KERNEL },
	{ 0, "guestmount", NULL, OPT_REFUSED, 0, NO_KERNEL },
	{ 0, "guestvmlinux", NULL, OPT_REFUSED, 0, NO_KERNEL },
	{ 0, "header", NULL, OPT_REFUSED, 0, "'vartap evlist -v' describes the events" },
	{ 0, "header-only", NULL, OPT_REFUSED, 0, "'vartap evlist -v' describes the events" },
	{ 0, "inline", NULL, OPT_REFUSED },
	{ 0, "insn-trace", NULL, OPT_REFUSED, 0, NO_TRACE },
	{ 0, "itrace", NULL, OPT_REFUSED, 0, NO_TRACE },
	{ 0, "kallsyms", NULL, OPT_REFUSED, 0, NO_KERNEL },
	{ 0, "list-dlfilters", NULL, OPT_REFUSED },
	{ 0, "max-blocks", NULL, OPT_REFUSED, 0, NO_TRACE },
	{ 0, "no-inline", NULL, OPT_REFUSED },
	{ 0, "per-event-dump", NULL, OPT_REFUSED },
	{ 0, "show-bpf-events", NULL, OPT_REFUSED, 0, NO_RECORDS },
	{ 0, "show-cgroup-events", NULL, OPT_REFUSED, 0, NO_RECORDS },
	{ 0, "show-kernel-path", NULL, OPT_REFUSED, 0, NO_KERNEL },
	{ 0, "show-mmap-events", NULL, OPT_REFUSED, 0, NO_RECORDS },
	{ 0, "show-namespace-events", NULL, OPT_REFUSED, 0, NO_RECORDS },
	{ 0, "show-round-events", NULL, OPT_REFUSED, 0, NO_RECORDS },
	{ 0, "show-switch-events", NULL, OPT_REFUSED, 0, NO_RECORDS },
	{ 0, "show-task-events", NULL, OPT_REFUSED, 0, NO_RECORDS },
	{ 0, "show-text-poke-events", NULL, OPT_REFUSED, 0, NO_RECORDS },
	{ 0, "stitch-lbr", NULL, OPT_REFUSED, 0, NO_TRACE },
	{ 0, "stop-bt", NULL, OPT_REFUSED },
	{ 0, "xed", NULL, OPT_REFUSED, 0, NO_TRACE },
	{ 0 },
};

static const struct opt script_opts[] = {
	{ 'i', "input", "FILE", OPT_TEXT, ARG(input),
	  "read FILE, not perf.data; - is standard input" },
	{ 'o', "output", "FILE", OPT_TEXT, ARG(output), "write to FILE" },
	{ 0, "pretty", NULL, OPT_FLAG, ARG(pretty), "print values by type, as trace does" },
	{ 0, "json", NULL, OPT_FLAG, ARG(json), "print a JSON object for each hit" },
	{ 0, "csv", NULL, OPT_FLAG, ARG(csv), "print a table with a column for each value" },
	{ 0, "chrome", NULL, OPT_FLAG, ARG(chrome),
	  "print Trace Event JSON, which Perfetto opens" },
	{ 'F', "fields", "LIST", OPT_CALL, ARG(text),
	  "choose among comm, pid, tid, cpu, time, period, event, trace, ip, sym, symoff and dso; "
	  "+FIELD adds, -FIELD removes",
	  choose_fields },
	{ 0, "ns", NULL, OPT_FLAG, ARG(text.nanoseconds), "print times to the nanosecond" },
	{ 0, "reltime", NULL, OPT_FLAG, ARG(relative_time), "count time from the first hit" },
	{ 0, "deltatime", NULL, OPT_FLAG, ARG(delta_time), "count time from the hit before" },
	{ 0, "time", "START,STOP", OPT_CALL, ARG(times),
	  "only hits in this span, in seconds; or in a share, as 10%/2 or 0%-10%",
	  ranges_add_times },
	{ 0, "pid", "LIST", OPT_CALL, ARG(pids), "only these processes", ranges_add_ids },
	{ 0, "tid", "LIST", OPT_CALL, ARG(tids), "only these threads", ranges_add_ids },
	{ 'c', "comms", "LIST", OPT_CALL, ARG(comms), "only threads with these names", add_comms },
	{ 'C', "cpu", "LIST", OPT_CALL, ARG(cpus), "only these CPUs", ranges_add_ids },
	{ 'G', "hide-call-graph", NULL, OPT_FLAG, ARG(hides_stacks), "leave out callchains" },
	{ 0, "max-stack", "N", OPT_NUMBER, ARG(stacks.max_stack), "show at most N frames (127)" },
	{ 0, "no-demangle", NULL, OPT_FLAG, ARG(stacks.no_demangle),
	  "show linker names in stacks" },
	{ 0, "symfs", "DIR", OPT_TEXT, ARG(debug.symfs),
	  "look for the recorded programs under DIR" },
	{ .kind = OPT_INCLUDE, .offset = ARG(switches), .table = switches_opts },
	{ 0, "show-lost-events", NULL, OPT_FLAG, ARG(shows_lost), "show where hits were lost" },
	{ 'g', "gen-script", "python", OPT_TEXT, ARG(language),
	  "write " STARTER ", with a handler for each event" },
	{ 's', "script", "FILE", OPT_TEXT, ARG(script), "run the handlers in FILE, with python3" },
	{ .kind = OPT_INCLUDE, .table = cmd_notice_opts },
	{ .kind = OPT_INCLUDE, .table = perf_opts },
	{ 0 },
};

static bool is_wanted(const struct script_args *args, const struct event *event)
{
	bool has_comm = !args->comms.n;

	for (size_t i = 0; i < args->comms.n; i++)
		has_comm |= str_equal(args->comms.at[i], event->comm);
	return has_comm && ranges_hold(&args->times.ranges, event->time) &&
	       ranges_hold(&args->pids, event->pid) && ranges_hold(&args->tids, event->tid) &&
	       ranges_hold(&args->cpus, event->cpu);
}

static void shift_time(struct script *s, struct event *event)
{
	uint64_t time = event->time;

	if (!s->args->relative_time && !s->args->delta_time)
		return;
	event->time = s->has_origin ? time - MIN(time, s->origin) : 0;
	if (event->kind == EVENT_HIT && (!s->has_origin || s->args->delta_time)) {
		s->origin = time;
		s->has_origin = true;
	}
}

static bool is_perf_text(const struct script_args *args)
{
	return !args->pretty && !args->json && !args->csv && !args->chrome && !args->script;
}

static const struct event_frame *name_address(struct script *s, const struct event *event)
{
	if (!s->symbolizer) {
		s->symbolizer = symbolizer_new(s->source->info->tasks, &s->args->debug, false,
					       s->args->stacks.no_demangle);
		if (s->python)
			mapped_files_be_quiet(symbolizer_images(s->symbolizer));
	}
	symbolizer_frames(s->symbolizer, event->pid, event->record->ip, SYMBOLIZER_NO_LINES,
			  &s->place, 1);
	return &s->place;
}

static void show_hit(struct script *s, struct event *event)
{
	struct script_args *args = s->args;

	if (args->text.shows_stacks) {
		stack_stage_fill(event);
	} else if (is_perf_text(args) &&
		   perf_script_fields_of(&args->text, event->desc) & PERF_SCRIPT_IP) {
		event->stack = name_address(s, event);
		event->n_stack = 1;
	}

	if (s->python)
		s->is_done = !python_event(s->python, event, name_address(s, event));
	else if (s->chrome)
		chrome_event(s->chrome, event);
	else if (s->csv)
		csv_event(s->csv, &s->out, event);
	else if (args->json)
		json_event(&s->out, event);
	else if (args->pretty)
		text_event(&s->out, &s->style, event);
	else
		perf_script_event(&args->text, &s->out, event);
}

static void show_loss(struct script *s, const struct event *event)
{
	unsigned long long lost = event->record->lost, time = event->time;

	if (s->chrome)
		chrome_event(s->chrome, event);
	else if (s->args->json)
		out_printf(&s->out, "{\"time_ns\":%llu,\"lost\":%llu}\n", time, lost);
	else
		perf_script_lost(&s->args->text, &s->out, event);
}

static bool show_events(struct script *s, struct err *e)
{
	struct event event = { 0 };

	while (event.kind != EVENT_END && !s->is_done && !s->out.error) {
		if (!s->source->next(s->source, &event, e))
			return false;
		if (event.kind == EVENT_HIT && is_wanted(s->args, &event)) {
			shift_time(s, &event);
			show_hit(s, &event);
		} else if (event.kind == EVENT_LOST && (s->args->shows_lost || s->chrome) &&
			   ranges_hold(&s->args->times.ranges, event.time)) {
			shift_time(s, &event);
			show_loss(s, &event);
		}
	}
	return true;
}

/* A recording that is piped in may be live. */
static void flush_output(void *context)
{
	struct script *s = context;

	out_flush(&s->out);
	if (s->python)
		python_flush(s->python);
}

static bool open_view(struct script *s, struct cmd_call *call, struct err *e)
{
	struct script_args *args = s->args;
	const struct source_info *info = s->source->info;

	if (!out_open(&s->out, args->output, e))
		return false;
	s->style = (struct text_style){ out_has_colour(&s->out), args->text.nanoseconds };
	args->text.info = info;
	args->text.arena = call->arena;
	if (args->csv)
		s->csv = csv_open(info, &s->out, call->arena);
	if (args->chrome)
		s->chrome = chrome_begin(&s->out);
	if (args->script)
		s->python = python_start(args->script, call->rest, info, call->arena, e);
	return !args->script || s->python;
}

static bool add_stages(struct script *s, struct err *e)
{
	struct script_args *args = s->args;
	const struct source_info *info = s->source->info;

	perfdata_before_waiting(s->source, flush_output, s);
	args->text.shows_stacks = info->has_callchain && !args->hides_stacks && !args->csv;
	args->stacks.is_lazy = true;
	args->stacks.no_lines = is_perf_text(args) && !info->regs_mask;
	if (args->text.shows_stacks)
		s->source = options_stacks_wrap(s->source, &args->stacks, &args->debug);
	return switches_wrap(&s->source, &args->switches, e);
}

/* A pipe may lead to a pager. */
static bool leaves_terminal_alone(const struct out *o)
{
	return lseek(o->fd, 0, SEEK_CUR) >= 0 && !out_is_terminal(o);
}

/* Closes the source. */
static bool show_recording(struct source *source, struct cmd_call *call, struct err *e)
{
	struct script s = { call->args, source };
	struct err later;

	bool ok = add_stages(&s, e) && open_view(&s, call, e);
	if (ok && !s.python && leaves_terminal_alone(&s.out))
		perfdata_show_progress(source);
	ok = ok && show_events(&s, e);
	if (s.python)
		call->status = python_finish(s.python);
	if (s.csv)
		csv_close(s.csv);
	if (s.chrome)
		chrome_end(s.chrome);
	if (s.symbolizer)
		symbolizer_free(s.symbolizer);
	ok = out_close(&s.out, ok ? e : &later) && ok;
	if (source->info->lost)
		notice_warning("%llu hits were lost while this was recorded",
			       (unsigned long long)source->info->lost);
	s.source->close(s.source);
	return ok;
}

static bool write_starter(const struct source_info *info, struct cmd_call *call, struct err *e)
{
	const struct script_args *args = call->args;
	const char *path = args->output ? args->output : STARTER;
	struct python_handlers handlers;
	struct out o;

	if (!out_open(&o, path, e))
		return false;
	python_handlers_init(&handlers, info, call->arena);
	python_handlers_put_starter(&handlers, &o, call->arena);
	if (!out_close(&o, e))
		return false;
	notice("generated Python script: %s", path);
	return true;
}

/* perf takes "python:FILE" as well as a name that ends in .py. */
static bool settle_script(struct script_args *args, struct err *e)
{
	static const char *const prefixes[] = { "python:", "Python:", "py:" };
	bool is_python = !args->language;

	for (size_t i = 0; i < COUNT(prefixes); i++) {
		if (args->script && str_starts(args->script, prefixes[i]))
			args->script += strlen(prefixes[i]);
		if (args->language && strlen(args->language) + 1 == strlen(prefixes[i]))
			is_python |= str_starts(prefixes[i], args->language);
	}
	if (!is_python || (args->script &&
			   (str_ends(args->script, ".pl") || str_starts(args->script, "perl:")))) {
		err_set(e, ERR_USAGE, "the only script language is python");
		return err_remedy(e, "other languages can read 'vartap script --json'");
	}
	return true;
}

static bool check_options(struct script_args *args, char **rest, struct err *e)
{
	bool has_fields = args->text.traced.added || args->text.traced.removed ||
			  args->text.counted.added || args->text.counted.removed;

	if (args->pretty + args->json + args->csv + args->chrome + !!args->script +
		    !!args->language >
	    1)
		return err_set(e, ERR_USAGE,
			       "choose one of --pretty, --json, --csv, --chrome, -s and -g");
	if (has_fields && !is_perf_text(args))
		return err_set(e, ERR_USAGE, "-F chooses the fields of perf's text only");
	if (args->shows_lost && (args->csv || args->script))
		return err_set(e, ERR_USAGE, "--show-lost-events does not go with --csv or -s");
	if (args->output && args->script)
		return err_set(e, ERR_USAGE,
			       "-o does not go with -s; redirect the script's output");
	if (args->relative_time && args->delta_time)
		return err_set(e, ERR_USAGE, "choose one of --reltime and --deltatime");
	if (args->chrome && (args->relative_time || args->delta_time))
		return err_set(e, ERR_USAGE,
			       "--chrome needs the recorded times, not --reltime or --deltatime");
	if (*rest && !args->script) {
		err_set(e, ERR_USAGE, "unexpected word '%s'", *rest);
		return err_remedy(e, "name a recording with -i, and a script with -s");
	}
	return settle_script(args, e);
}

static bool script_run(struct cmd_call *call, struct err *e)
{
	struct script_args *args = call->args;

	if (!check_options(args, call->rest, e))
		return false;

	const char *path = args->input ? args->input : perfdata_default_path();
	if (!cmd_spares_recording(path, "-o", args->output, e) ||
	    !ranges_settle_times(&args->times, path, call->arena, e))
		return false;

	struct source *source = perfdata_open(path, e);
	if (!source)
		return false;
	if (!args->language)
		return show_recording(source, call, e);

	bool ok = write_starter(source->info, call, e);
	source->close(source);
	return ok;
}

const struct cmd cmd_script = {
	.name = "script",
	.summary = "print a recording, as perf script does",
	.usage = "vartap script [-i FILE] [OPTION...]\n"
		 "vartap script [-i FILE] -g python\n"
		 "vartap script [-i FILE] -s SCRIPT [ARGUMENT...]\n",
	.examples = "vartap script\n"
		    "vartap script --pretty --reltime --pid 4242\n"
		    "vartap script --json | jq .values\n"
		    "vartap script -g python && vartap script -s " STARTER "\n",
	.opts = script_opts,
	.args_size = sizeof(struct script_args),
	.run = script_run,
};
