#include "cmd/input.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/notice.h"
#include "perfdata/reader.h"
#include "stack/globals.h"
#include "stack/stage.h"
#include "stats/distribution.h"
#include "stats/stack_keys.h"

#define DEFAULT_MAX_STACK 127
#define DEFAULT_COPY 8192
/* Enough for the return address of a function that has no frame, or is still setting it up. */
#define FRAME_POINTER_COPY 256
/* For --by caller, which needs one frame, and the inlined copies in the probed one. */
#define CALLER_COPY 1024
#define CALLER_MAX_STACK 8

/* A live run. */

/* With one -x, users mean it for every spec, wherever it stands on the line. */
static void settle_files(struct input_args *args)
{
	struct request_list *requests = &args->run.requests;

	for (size_t i = 0; i < requests->n; i++)
		if (requests->at[i].file)
			return;
	for (size_t i = 0; i < requests->n; i++)
		requests->at[i].file = args->file;
}

static bool settle_target(struct input_args *args, char **command, struct err *e)
{
	struct target *target = &args->run.target;
	bool has_ids = target->pids.n || target->tids.n || target->user;
	bool names_events = false;

	target->command = command && *command ? command : NULL;
	target->all |= (target->cpus.n || target->cgroup) && !has_ids;
	if (target->all && has_ids) {
		notice("-p, -t and -u override -a");
		target->all = false;
	}
	for (size_t i = 0; i < args->run.requests.n; i++)
		names_events |= args->run.requests.at[i].kind != REQUEST_SPEC;
	if (target->all || has_ids || target->command)
		return true;

	/* perf, too, watches every process when it is given no target. */
	target->all = names_events || (args->file && args->file_means_all);
	if (target->all)
		return true;
	err_set(e, ERR_USAGE, "there is nobody to watch");
	return err_remedy(
		e, "add -p PID, or -- COMMAND, or -x FILE -a for every process that runs FILE");
}

/* Makes the samples carry what the unwinder needs. */
static void sample_stacks(const struct stacks_args *stacks, struct tap_options *tap)
{
	tap->callchain = true;
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++) {
		int bit = arch_host()->reg_perf_index(reg);

		if (bit >= 0)
			tap->regs_mask |= UINT64_C(1) << bit;
	}
	if (stacks->mode == STACKS_FRAME_POINTERS)
		tap->stack_bytes = FRAME_POINTER_COPY;
	else
		tap->stack_bytes = stacks->copy_bytes ? (uint32_t)stacks->copy_bytes : DEFAULT_COPY;
}

static bool check_live_options(const struct input_args *args, const struct cmd_call *call,
			       struct err *e)
{
	bool shows_anything = false;

	if (call->first_only_for[OPT_RECORDING]) {
		err_set(e, ERR_USAGE, "%s chooses among the hits of a recording",
			call->first_only_for[OPT_RECORDING]);
		return err_remedy(e, "name one with -i FILE; --filter and --duration bound a run");
	}
	if (args->leading_filter) {
		err_set(e, ERR_USAGE,
			"--filter applies to the events before it, and there are none");
		return err_remedy(e, "write -e EVENT --filter '%s'", args->leading_filter);
	}
	for (size_t i = 0; i < args->run.requests.n; i++)
		shows_anything |= args->run.requests.at[i].role == REQUEST_SHOWN;
	return shows_anything || err_set(e, ERR_USAGE, "no probe or event was named");
}

/* The kernel stamps events outside any time namespace. */
static uint64_t wall_offset(const struct tap_options *tap)
{
	uint64_t now = clock_read_ns(tap->has_clock ? tap->clock : CLOCK_MONOTONIC);

	return clock_read_ns(CLOCK_REALTIME) - now + (uint64_t)proc_clock_shift_ns("monotonic");
}

static bool is_named(const struct spec *spec, const char *name)
{
	const char *colon = name ? strchr(name, ':') : NULL;

	return name && spec->event && str_equal(spec->event, colon ? colon + 1 : name);
}

static void settle_live_selection(struct input *in)
{
	const struct select_switches *switches = &in->args->switches;
	struct run_options *run = &in->args->run;
	struct spec spec;
	struct err ignored;

	if (!switches->on && !switches->off && !(in->as_calls && run->tree_depth))
		return;
	run->tap.counts_only = false;
	/* The run would also count the hits that the switch drops, and a tree's callees. */
	in->max_selected_hits = run->max_hits;
	run->max_hits = 0;
	for (struct request *r = run->requests.at; r < run->requests.at + run->requests.n; r++)
		r->is_switch = r->kind == REQUEST_SPEC &&
			       spec_parse(r->text, in->arena, &spec, &ignored) &&
			       (is_named(&spec, switches->on) || is_named(&spec, switches->off));
}

static bool open_run(struct input *in, struct cmd_call *call, struct err *e)
{
	struct input_args *args = in->args;

	settle_files(args);
	if (!check_live_options(args, call, e) || !settle_target(args, call->rest, e))
		return false;
	if (args->stacks.mode != STACKS_NONE)
		sample_stacks(&args->stacks, &args->run.tap);
	settle_live_selection(in);
	args->run.before_start = in->open_output;
	args->run.before_start_context = in->context;
	in->run = run_open(&args->run, e);
	if (!in->run)
		return false;
	in->source = run_source(in->run);
	in->source->info->wall_offset = wall_offset(&args->run.tap);
	return true;
}

/* A recording. */

/* Damage is left for the reading that follows to report. */
static struct select_range span_of_hits(struct source *source)
{
	struct select_range span = { .first = UINT64_MAX };
	struct event event;
	struct err ignored;

	while (source->next(source, &event, &ignored) && event.kind != EVENT_END) {
		if (event.kind == EVENT_HIT) {
			span.first = MIN(span.first, event.time);
			span.last = MAX(span.last, event.time);
		}
	}
	span.first = MIN(span.first, span.last);
	return span;
}

static uint64_t time_at(struct select_range span, double share)
{
	double length = (double)(span.last - span.first), offset = share * length + 0.5;

	return offset < length ? span.first + (uint64_t)offset : span.last;
}

/* Turns the shares of --time into times, for which it reads the recording through. */
static bool settle_times(struct input_args *args, struct arena *a, struct err *e)
{
	const char *path = args->recording;
	struct stat st;

	if (!args->time_shares.n)
		return true;
	if (str_equal(path, "-") || (stat(path, &st) == 0 && !S_ISREG(st.st_mode))) {
		err_set(e, ERR_USAGE, "--time with a share needs a file that can be read twice");
		return err_remedy(e, "name one with -i, or give the times in seconds");
	}

	struct source *source = reader_open(path, e);
	if (!source)
		return false;

	struct select_range span = span_of_hits(source);
	source->close(source);
	for (size_t i = 0; i < args->time_shares.n; i++) {
		struct select_range range = { .first = time_at(span, args->time_shares.at[i].from),
					      .last = time_at(span, args->time_shares.at[i].to) };

		/* Neighbouring shares have no hit in common. */
		range.last -= range.last > range.first && range.last != span.last;
		*ARENA_PUSH(a, &args->scope.times) = range;
	}
	return true;
}

static void add_ranges(const struct id_list *ids, struct select_ranges *ranges, struct arena *a)
{
	for (size_t i = 0; i < ids->n; i++)
		*ARENA_PUSH(a, ranges) =
			(struct select_range){ .first = ids->at[i], .last = ids->at[i] };
}

/* A --filter before any -e applies to every event. */
static void settle_selection(struct input_args *args, struct arena *a)
{
	const struct target *target = &args->run.target;
	struct request_list *requests = &args->run.requests;

	add_ranges(&target->pids, &args->scope.pids, a);
	add_ranges(&target->tids, &args->scope.tids, a);
	add_ranges(&target->cpus, &args->scope.cpus, a);
	if (args->leading_filter && !requests->n)
		*ARENA_PUSH(a, requests) = (struct request){ .kind = REQUEST_EVENT, .text = "*" };
	for (size_t i = 0; args->leading_filter && i < requests->n; i++)
		options_add_condition(&requests->at[i].filter, args->leading_filter, a);
}

static bool check_recording_options(const struct input_args *args, const struct cmd_call *call,
				    struct err *e)
{
	const char *misfit = *call->rest ? "a command" : call->first_only_for[OPT_LIVE];

	if (args->recording[0] == '-' && args->recording[1]) {
		err_set(e, ERR_USAGE, "-i takes a recording, not '%s'", args->recording);
		return err_remedy(e, "perf's -i is --no-inherit here");
	}
	if (misfit) {
		err_set(e, ERR_USAGE, "-i reads a recording, so %s does not apply", misfit);
		return err_remedy(
			e, "choose events with -e and --filter; perf's -i is --no-inherit here");
	}
	return cmd_spares_recording(args->recording, "-o", args->output, e);
}

static bool open_recording(struct input *in, struct cmd_call *call, struct err *e)
{
	struct input_args *args = in->args;

	if (!check_recording_options(args, call, e) || !settle_times(args, in->arena, e))
		return false;
	settle_selection(args, in->arena);
	in->source = in->recording = reader_open(args->recording, e);
	if (!in->source)
		return false;
	in->recorded_modules.search = args->run.debug;
	in->source->info->modules = &in->recorded_modules;
	return true;
}

static bool find_recorded(struct input *in, struct request *request, struct err *e)
{
	const struct source_info *info = in->source->info;

	for (size_t i = 0; i < info->n_descs; i++)
		if (select_matches(request->text, info->descs[i], in->as_calls))
			return true;
	request->text = source_find_event(info, "-e", request->text, in->arena, e);
	if (!request->text && !in->unknown_is_usage)
		e->kind = ERR_NOT_FOUND;
	return request->text;
}

/* Either. */

static bool find_switch(struct input *in, const char *option, const char **name, struct err *e)
{
	return !*name || (*name = source_find_event(in->source->info, option, *name, in->arena, e));
}

static bool check_against_events(struct input *in, struct err *e)
{
	struct input_args *args = in->args;

	for (size_t i = 0; in->recording && i < args->run.requests.n; i++)
		if (!find_recorded(in, &args->run.requests.at[i], e))
			return false;
	if (in->recording && args->stacks.mode != STACKS_NONE && !in->source->info->has_callchain) {
		err_set(e, ERR_NOT_FOUND, "%s: the recording holds no stacks",
			args->stacks.groups_hits ? "--by" : "-g");
		return err_remedy(e, "make it with 'vartap record -g'");
	}
	return find_switch(in, "--switch-on", &args->switches.on, e) &&
	       find_switch(in, "--switch-off", &args->switches.off, e);
}

bool input_open(struct input *in, struct cmd_call *call, struct err *e)
{
	in->arena = call->arena;
	if (!(in->args->recording ? open_recording(in, call, e) : open_run(in, call, e)))
		return false;

	struct source_info *info = in->source->info;
	info->globals = globals_new(info);
	if (check_against_events(in, e))
		return true;
	input_close(in, false);
	return false;
}

struct source *input_add_stacks(const struct input *in, struct source *source)
{
	const struct stacks_args *stacks = &in->args->stacks;
	struct callers_options options = {
		.max_frames = stacks->max_stack ? stacks->max_stack : DEFAULT_MAX_STACK,
		.by_frame_pointers = stacks->mode == STACKS_FRAME_POINTERS,
		/* Pairing holds hits back, past the moment at which they could be unwound. */
		.is_lazy = in->pair ? in->pair_fills_stacks : !stacks->groups_hits,
		.names_every_hit = stacks->names_every_hit,
		.no_lines = stacks->no_lines,
		.no_inlines = stacks->no_inlines,
		.no_demangle = in->args->run.plan.sites.no_demangle,
	};

	if (stacks->mode == STACKS_NONE)
		return source;
	return stack_stage_wrap(source, &options);
}

static void stop_run(void *run)
{
	run_stop(run);
}

/* A run has chosen its hits already. In a recording they are chosen after any pairing, since a hit
 * that was dropped would leave its partner to another. */
static void add_stages(struct input *in)
{
	const struct input_args *args = in->args;
	struct select_options before = { .switches = args->switches, .as_calls = in->as_calls };
	struct select_options after = { .as_calls = in->as_calls };

	if (in->recording) {
		*(in->filters_before_pairing ? &before.events : &after.events) = args->run.requests;
		after.scope = args->scope;
		after.max_hits = args->run.max_hits;
	} else {
		before.max_hits = in->max_selected_hits;
		before.stop = stop_run;
		before.stop_context = in->run;
	}
	in->source = select_stage(input_add_stacks(in, in->source), &before);
	if (in->pair)
		in->source = in->pair(in->context, in->source);
	in->source = select_stage(in->source, &after);
}

bool input_start(struct input *in, struct err *e)
{
	const struct source_info *info = in->source->info;

	if (in->run ? !run_start(in->run, e) : in->open_output && !in->open_output(in->context, e))
		return false;
	add_stages(in);
	/* Whoever waits for this line can count on the probes, and on the target's files being
	 * held. */
	if (in->run && !in->args->run.target.command && info->n_descs)
		notice("tracing %s%s; Ctrl-C ends it", info->descs[0]->name,
		       info->n_descs > 1 ? " and more" : "");
	return true;
}

static void tell_totals(const struct source_info *info, bool was_counting)
{
	char dropped[96] = "";

	if (info->undecided)
		snprintf(dropped, sizeof(dropped),
			 ", %" PRIu64 " dropped by a condition whose value was missing",
			 info->undecided);
	if (!was_counting)
		notice("%s%" PRIu64 " %s, %" PRIu64 " lost%s",
		       info->has_unread_hits ? "more than " : "", info->hits,
		       info->hits == 1 ? "hit" : "hits", info->lost, dropped);
	if (info->lost)
		notice_warning("%" PRIu64 " events were lost, as they came faster than they were "
			       "read; a larger -m or a narrower condition helps",
			       info->lost);
}

int input_close(struct input *in, bool has_run)
{
	struct source_info info = *in->source->info;
	bool was_counting = input_only_counts(in);

	globals_free(info.globals);
	in->source->close(in->source);
	module_table_free(&in->recorded_modules);
	if (has_run && info.is_live)
		tell_totals(&info, was_counting);
	else if (has_run && info.lost)
		notice_warning("%" PRIu64 " hits were lost while this was recorded", info.lost);
	return has_run ? info.exit_status : 0;
}

const struct request *input_request_of(const struct input *in, const struct event_desc *desc)
{
	const struct request_list *requests = &in->args->run.requests;
	size_t i = in->run ? run_request_of(in->run, desc) : SIZE_MAX;

	return i < requests->n ? &requests->at[i] : NULL;
}

bool input_wants(const struct input *in, const struct event_desc *desc)
{
	const struct request_list *requests = &in->args->run.requests;

	if (in->run) {
		const struct request *request = input_request_of(in, desc);

		return !request || request->role == REQUEST_SHOWN;
	}
	for (size_t i = 0; i < requests->n; i++)
		if (select_matches(requests->at[i].text, desc, in->as_calls))
			return true;
	return !requests->n;
}

bool input_only_counts(const struct input *in)
{
	return in->run && run_counts_only(in->run);
}

/* Showing hits. */

static void flush_view(void *view)
{
	view_flush(view);
}

/* A pipe may lead to a pager. */
static bool leaves_terminal_alone(const struct out *o)
{
	return lseek(o->fd, 0, SEEK_CUR) >= 0 && !out_is_terminal(o);
}

/* A run is read to its end even when nobody looks, for its totals and its command's status. */
static bool show_events(struct input *in, struct view *view, struct err *e)
{
	struct event event;

	while (in->source->next(in->source, &event, e)) {
		view_event(view, &event);
		if (event.kind == EVENT_END || (in->recording && view_is_done(view)))
			return true;
		if (in->run && event.kind == EVENT_TICK && view_is_done(view))
			run_stop(in->run);
	}
	return false;
}

bool input_show(struct input *in, const struct view_options *options, struct out *o, int *status,
		struct err *e)
{
	struct view *view = view_open(options, in->source->info, o, in->arena, e);

	if (!view)
		return false;
	/* A recording that is piped in may be live. */
	if (in->recording)
		reader_before_waiting(in->recording, flush_view, view);
	if (in->recording && options->format != VIEW_PYTHON && leaves_terminal_alone(o))
		reader_show_progress(in->recording);

	bool ok = show_events(in, view, e);
	*status = view_close(view);
	return ok;
}

/* Adding hits up. */

void input_fetch_key(struct input *in, const char *name, struct arena *a)
{
	if (!event_key_is_builtin(name))
		*ARENA_PUSH(a, &in->args->run.extra_values) = name;
}

static void fetch_keys(struct input *in, const struct strings *names, struct arena *a)
{
	for (size_t i = 0; i < names->n; i++)
		if (!stack_keys_named(names->at[i]))
			input_fetch_key(in, names->at[i], a);
}

/* At a function's entry or return, little of its frame lies above the return address. */
static bool probes_only_calls(const struct request_list *requests, struct arena *a)
{
	struct spec spec;
	struct err ignored;

	for (size_t i = 0; i < requests->n; i++)
		if (requests->at[i].kind != REQUEST_SPEC ||
		    !spec_parse(requests->at[i].text, a, &spec, &ignored) ||
		    (spec.place != SPEC_ENTRY && spec.place != SPEC_RETURN))
			return false;
	return true;
}

static void sample_stacks_for_keys(struct input_args *args, const struct strings *names,
				   struct arena *a)
{
	struct stacks_args *stacks = &args->stacks;
	bool wants_all = false;

	for (size_t i = 0; i < names->n; i++) {
		stacks->groups_hits |= stack_keys_named(names->at[i]) != EVENT_KEY_OF_VALUES;
		wants_all |= stack_keys_named(names->at[i]) == EVENT_KEY_OF_STACK;
	}
	if (!stacks->groups_hits || stacks->mode != STACKS_NONE)
		return;
	stacks->mode = STACKS_DWARF;
	if (wants_all || stacks->max_stack || args->recording ||
	    !probes_only_calls(&args->run.requests, a))
		return;
	stacks->copy_bytes = CALLER_COPY;
	stacks->max_stack = CALLER_MAX_STACK;
}

/* A call has its entry's values, though only its return need be named. */
static bool has_keys(const void *input, const struct event_desc *desc)
{
	const struct input *in = input;

	return in->as_calls || input_wants(in, desc);
}

static bool find_keys(struct input *in, struct source_key_query query, struct summary_keys *keys,
		      struct err *e)
{
	query.is_searched = has_keys;
	query.context = in;
	keys->at = arena_array(in->arena, keys->names.n, sizeof(*keys->at));
	for (size_t i = 0; i < keys->names.n; i++) {
		const char *name = keys->names.at[i];

		if (source_find_key(in->source->info, &query, name, &keys->at[i], in->arena, e))
			continue;
		if (query.is_number || !stack_keys_named(name))
			return false;
		keys->at[i] = (struct event_key){ .name = name, .origin = stack_keys_named(name) };
	}
	return true;
}

bool input_open_summary(struct input *in, struct summary_args *summary, struct cmd_call *call,
			struct err *e)
{
	const struct source_key_query by = {
		.option = "--by",
		.other_names = { .at = (const char *[]){ "caller", "stack" }, .n = 2 },
	};
	const struct source_key_query histograms = { .option = "--hist",
						     .is_number = summary_takes };

	if (summary->interval && summary->interval < NS_PER_MS)
		return err_set(e, ERR_USAGE, "-I takes 1 ms or more");
	if (summary->interval_count && !summary->interval)
		return err_set(e, ERR_USAGE, "--interval-count needs -I");
	fetch_keys(in, &summary->by.names, call->arena);
	for (size_t i = 0; i < summary->histograms.names.n; i++)
		input_fetch_key(in, summary->histograms.names.at[i], call->arena);
	sample_stacks_for_keys(in->args, &summary->by.names, call->arena);
	if (!input_open(in, call, e))
		return false;
	summary->globals = in->source->info->globals;
	if ((!summary->wall || wall_check(in->source->info, e)) &&
	    find_keys(in, by, &summary->by, e) &&
	    find_keys(in, histograms, &summary->histograms, e))
		return true;
	input_close(in, false);
	return false;
}

void input_set_up_groups(const struct summary_args *summary, struct groups *groups)
{
	groups->keys = summary->by.at;
	groups->n_keys = summary->by.names.n;
	groups->limit = summary->max_groups ? summary->max_groups : GROUPS_DEFAULT_LIMIT;
	groups->top = summary->top;
	groups->globals = summary->globals;
}

static void wake_run(void *run, uint64_t time)
{
	run_wake_at(run, time);
}

void input_intervals(struct input *in, const struct summary_args *summary, struct intervals *out)
{
	const struct tap_options *tap = &in->args->run.tap;
	struct intervals_options options = {
		.length = summary->interval,
		.count = summary->interval_count,
		.run_length = tap->duration_ns ? tap->delay_ns + tap->duration_ns : 0,
		.only_counters = input_only_counts(in),
		.wake_at = wake_run,
		.context = in->run,
	};

	intervals_init(out, in->source, &options);
}

const char *input_time_of_day(struct input *in, const struct summary_args *summary,
			      const struct intervals *v)
{
	/* A recording with no hit has no start. */
	if (!summary->wall || !v->start)
		return NULL;
	return wall_text(&in->wall, in->source->info, v->start + v->to, false);
}
