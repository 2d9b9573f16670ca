/* stat.c - counts hits as perf stat does, and summarises their values. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/notice.h"
#include "cmd/input.h"
#include "elf/loader.h"
#include "stats/stack_keys.h"
#include "view/stat.h"

struct stat_args {
	struct input_args input;
	struct summary_args rows;
	const char *separator;
	uint64_t timeout, log_fd;
	bool per_thread, append, summary, no_csv_summary, interval_clear;
};

struct tally {
	struct stat_args *args;
	struct arena *arena;
	struct input input;
	struct intervals intervals;
	struct stat_printer printer;
	struct counts interval, whole; /* each is filled only if it will be printed */
	bool has_intervals, has_whole;
	struct hash counted; /* the kernel's totals as last read, by event and thread */
};

#define ARG(field) offsetof(struct stat_args, field)

static const struct opt perf_only_opts[] = {
	OPT_IGNORE("-B/--big-num --no-big-num --scale --no-merge --hybrid-merge "
		   "--metric-no-group --metric-no-merge"),
	OPT_REFUSE("-g/--group", "leave it out; for stacks, use --by caller or --by stack"),
	OPT_REFUSE("--no-scale", "leave it out: counts of probes are never scaled"),
	OPT_REFUSE("-A/--no-aggr --per-core --per-die --per-node --per-socket "
		   "--percore-show-thread",
		   "--by cpu gives a row for each CPU"),
	OPT_REFUSE("-M/--metrics --metric-only --topdown --td-level --smi-cost --iostat "
		   "-T/--transaction",
		   "vartap computes no metrics; perf stat does"),
	OPT_REFUSE("-d/--detailed", "name the counters with -e"),
	OPT_REFUSE("-n/--null", "time(1) times a command"),
	OPT_REFUSE("-r/--repeat", "repeat the command in a shell: sh -c 'for ...'"),
	OPT_REFUSE("--table", "it belongs to --repeat, which vartap lacks too"),
	OPT_REFUSE("-S/--sync", "run sync first"),
	OPT_REFUSE("--pre", "run that command first"),
	OPT_REFUSE("--post", "run that command afterwards"),
	OPT_REFUSE("--control", "--delay and --duration bound a run"),
	OPT_REFUSE("--for-each-cgroup", "-G watches one cgroup"),
	OPT_REFUSE("--cputype", "-C chooses CPUs"),
	OPT_REFUSE("--counters", "name counters with -e; 'vartap latency' counts inside calls"),
	OPT_REFUSE("--all-kernel --all-user", NULL),
	{ 0 },
};

static const struct opt stat_opts[] = {
	{ 0, "hist", "KEY[,KEY]", OPT_CALL, ARG(rows.histograms.names),
	  "draw a histogram of a number", options_add_keys },
	{ 0, "per-thread", NULL, OPT_FLAG, ARG(per_thread), "a row for each thread" },
	{ 0, "timeout", "MS", OPT_MILLIS, ARG(timeout), "stop after this time, and end the command",
	  .only_for = OPT_LIVE },
	{ 'x', "field-separator", "SEP", OPT_TEXT, ARG(separator),
	  "print fields with SEP between them" },
	{ 'j', "json-output", NULL, OPT_FLAG, ARG(rows.json) },
	{ 0, "append", NULL, OPT_FLAG, ARG(append), "add to the file of -o" },
	{ 0, "log-fd", "N", OPT_NUMBER, ARG(log_fd), "write to descriptor N, not standard error" },
	{ 0, "summary", NULL, OPT_FLAG, ARG(summary), "with -I, print the whole run's counts too" },
	{ 0, "no-csv-summary", NULL, OPT_FLAG, ARG(no_csv_summary) },
	{ 0, "interval-clear", NULL, OPT_FLAG, ARG(interval_clear),
	  "with -I, clear the terminal before each interval" },
	OPT_TABLE(perf_only_opts, 0),
	OPT_TABLE(options_summary, ARG(rows)),
	OPT_TABLE(options_either, ARG(input)),
	{ 0 },
};

static void stat_init(void *args)
{
	((struct stat_args *)args)->log_fd = STDERR_FILENO;
}

static bool groups_by_stack(const struct strings *keys)
{
	for (size_t i = 0; i < keys->n; i++)
		if (stack_keys_named(keys->at[i]))
			return true;
	return false;
}

static bool check_args(const struct stat_args *args, char **command, struct arena *a, struct err *e)
{
	if (command[0] && (str_equal(command[0], "record") || str_equal(command[0], "report"))) {
		err_set(e, ERR_USAGE, "perf's 'stat %s' is not supported", command[0]);
		return err_remedy(e, "use 'vartap record', then 'vartap stat -i perf.data'");
	}
	if (command[0] && !args->input.run.requests.n && !args->input.recording &&
	    (strpbrk(command[0], " %") || args->input.run.target.pids.n) &&
	    !loader_find_command(command[0], a)) {
		err_set(e, ERR_USAGE,
			"'%s' is no command, and stat takes a spec only after --probe", command[0]);
		return err_remedy(e, "write --probe '%s'", command[0]);
	}
	if ((args->input.stacks.mode != STACKS_NONE || args->input.stacks.max_stack) &&
	    !groups_by_stack(&args->rows.by.names))
		return err_set(e, ERR_USAGE,
			       "--call-graph and --max-stack need --by caller or --by stack");
	if (args->separator && !*args->separator)
		return err_set(e, ERR_USAGE, "-x needs a separator that is not empty");
	if (args->separator && strchr(args->separator, '/') && args->separator[1]) {
		err_set(e, ERR_USAGE, "in stat, -x takes a field separator, not '%s'",
			args->separator);
		return err_remedy(e, "name a file with --exec");
	}
	if (args->separator && args->rows.json)
		return err_set(e, ERR_USAGE, "choose one of -x and --json");
	if (args->separator && args->rows.histograms.names.n) {
		err_set(e, ERR_USAGE, "a histogram does not fit the fields of -x");
		return err_remedy(e, "use --json");
	}
	return true;
}

static bool open_stream(const struct stat_args *args, struct out *o, struct err *e)
{
	const char *path = args->input.output;
	time_t now = time(NULL);

	if (!path) {
		if (args->log_fd > INT_MAX || fcntl((int)args->log_fd, F_GETFD) < 0)
			return err_set(e, ERR_USAGE, "descriptor %" PRIu64 " is not open",
				       args->log_fd);
		out_to_fd(o, (int)args->log_fd,
			  args->log_fd == STDERR_FILENO ? "standard error" : "the log descriptor");
		return true;
	}
	if (str_equal(path, "-"))
		return out_open(o, path, e);

	int fd = file_create(path, args->append ? O_APPEND : O_TRUNC, e);
	if (fd < 0)
		return false;
	out_to_fd(o, fd, path);
	o->owns_fd = true;
	if (!args->rows.json)
		out_printf(o, "# started on %s\n", ctime(&now));
	return true;
}

static bool open_output(void *tally, struct err *e)
{
	struct tally *t = tally;

	if (!open_stream(t->args, t->printer.out, e))
		return false;
	t->printer.sparklines = out_is_terminal(t->printer.out);
	t->printer.clears = t->args->interval_clear && t->printer.sparklines;
	return true;
}

/* perf's choice when no event is named, less what this machine cannot count. */
static void add_default_counters(struct run_options *run, struct arena *a)
{
	static const char *const names[] = {
		"task-clock", "context-switches", "cpu-migrations", "page-faults",
		"cycles",     "instructions",     "branches",       "branch-misses",
	};
	struct tap_event counter;

	for (size_t i = 0; i < COUNT(names); i++)
		if (tap_counter_named(names[i], &counter) && tap_counter_works(&counter))
			*ARENA_PUSH(a, &run->requests) =
				(struct request){ .kind = REQUEST_EVENT, .text = names[i] };
}

static bool is_absent_counter(const struct request *request)
{
	struct tap_event counter;

	return request->kind == REQUEST_EVENT && tap_counter_named(request->text, &counter) &&
	       !tap_counter_works(&counter);
}

/* As in perf, they do not stop the other events. With no other, the run refuses them. */
static void drop_absent_counters(struct run_options *run)
{
	size_t n_absent = 0, n_kept = 0;

	for (size_t i = 0; i < run->requests.n; i++)
		n_absent += is_absent_counter(&run->requests.at[i]);
	if (!n_absent || n_absent == run->requests.n)
		return;
	for (size_t i = 0; i < run->requests.n; i++) {
		if (is_absent_counter(&run->requests.at[i]))
			notice_warning("this machine has no counter %s, so it is left out",
				       run->requests.at[i].text);
		else
			run->requests.at[n_kept++] = run->requests.at[i];
	}
	run->requests.n = n_kept;
}

static void state_wishes(struct tally *t, char **command)
{
	struct stat_args *args = t->args;
	struct run_options *run = &args->input.run;

	if (args->timeout)
		run->tap.duration_ns = args->timeout;
	run->tap.counts_only = !args->rows.by.names.n && !args->rows.histograms.names.n;
	run->tap.per_thread = args->per_thread;
	if (!args->input.recording)
		drop_absent_counters(run);
	if (!args->input.recording && !run->requests.n && run->tap.counts_only &&
	    (*command || run->target.pids.n || run->target.tids.n || run->target.all))
		add_default_counters(run, t->arena);
}

static void set_up_counts(struct tally *t, struct counts *c)
{
	const struct source_info *info = t->input.source->info;

	input_set_up_groups(&t->args->rows, &c->groups);
	c->groups.per_thread = t->args->per_thread;
	c->has_no_values = input_only_counts(&t->input);
	c->n_histograms = t->args->rows.histograms.names.n;
	c->histogram_keys = t->args->rows.histograms.at;
	for (size_t i = 0; i < info->n_descs; i++)
		if (input_wants(&t->input, info->descs[i]))
			counts_declare(c, info->descs[i]);
}

static const char *list_ids(const char *what, const struct id_list *ids, struct arena *a)
{
	struct out o = { 0 };

	out_printf(&o, "%s id '", what);
	for (size_t i = 0; i < ids->n; i++)
		out_printf(&o, "%s%" PRIu32, i ? "," : "", ids->at[i]);
	out_char(&o, '\'');
	return out_take(&o, a);
}

static const char *name_subject(const struct tally *t)
{
	const struct target *target = &t->args->input.run.target;
	struct arena *a = t->arena;
	struct out o = { 0 };

	if (t->args->input.recording)
		return arena_printf(a, "'%s'", t->args->input.recording);
	if (target->pids.n)
		return list_ids("process", &target->pids, a);
	if (target->tids.n)
		return list_ids("thread", &target->tids, a);
	if (!target_is_launched(target))
		return "'system wide'";
	for (size_t i = 0; target->command[i]; i++)
		out_printf(&o, "%c%s", i ? ' ' : '\'', target->command[i]);
	out_char(&o, '\'');
	return out_take(&o, a);
}

static uint64_t timeval_ns(struct timeval time)
{
	return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_usec * 1000;
}

static void print_whole(struct tally *t)
{
	struct stat_period period = {
		.length = t->intervals.to,
		.lost = t->input.source->info->lost,
		.time_of_day = input_time_of_day(&t->input, &t->args->rows, &t->intervals),
		.subject = name_subject(t),
		.marks_summary = t->has_intervals && !t->args->no_csv_summary,
	};
	struct rusage usage;

	/* Only a command that has ended and was waited for has any. */
	if (target_is_launched(&t->args->input.run.target) &&
	    getrusage(RUSAGE_CHILDREN, &usage) == 0 && usage.ru_maxrss) {
		period.has_cpu_times = true;
		period.user_ns = timeval_ns(usage.ru_utime);
		period.system_ns = timeval_ns(usage.ru_stime);
	}
	counts_finish(&t->whole);
	stat_print(&t->printer, &t->whole, &period);
}

static void print_interval(struct tally *t)
{
	const struct intervals *v = &t->intervals;
	struct stat_period period = {
		.is_interval = true,
		.end = v->to,
		.length = v->to - v->from,
		.lost = v->lost,
		.time_of_day = input_time_of_day(&t->input, &t->args->rows, v),
	};

	counts_finish(&t->interval);
	stat_print(&t->printer, &t->interval, &period);
	groups_reset(&t->interval.groups);
	out_flush(t->printer.out);
}

/* Adds what the kernel has counted since the last call. */
static void read_counters(struct tally *t)
{
	struct run_count_list totals = { 0 };
	struct arena a = { 0 };

	run_counts(t->input.run, &a, &totals);
	for (size_t i = 0; i < totals.n; i++) {
		const struct run_count *total = &totals.at[i];
		struct event event = { .desc = total->desc,
				       .tid = total->tid,
				       .comm = total->comm };
		uint64_t key[] = { total->desc->index, total->tid };
		uint64_t **before = (uint64_t **)hash_put(&t->counted, key, sizeof(key));

		if (!*before)
			*before = ARENA_NEW(t->arena, uint64_t);
		if (total->count <= **before)
			continue;
		if (t->has_intervals)
			counts_add_many(&t->interval, &event, total->count - **before);
		if (t->has_whole)
			counts_add_many(&t->whole, &event, total->count - **before);
		**before = total->count;
	}
	arena_free(&a);
}

static bool count_hits(struct tally *t, struct err *e)
{
	struct event event;
	enum intervals_step step;

	set_up_counts(t, &t->interval);
	set_up_counts(t, &t->whole);
	input_intervals(&t->input, &t->args->rows, &t->intervals);
	do {
		step = intervals_next(&t->intervals, &event, e);
		if (step == INTERVALS_EVENT && event.kind == EVENT_HIT) {
			if (t->has_intervals)
				counts_add_hit(&t->interval, &event);
			if (t->has_whole)
				counts_add_hit(&t->whole, &event);
		} else if (intervals_ends_one(step)) {
			if (input_only_counts(&t->input))
				read_counters(t);
			if (t->has_intervals)
				print_interval(t);
		}
	} while (!intervals_ends_stream(step) && !t->printer.out->error);
	if (t->has_whole)
		print_whole(t);
	out_flush(t->printer.out);
	return step != INTERVALS_FAILED;
}

/* As in perf, --timeout ends the command. By now it is the only child that can be left. */
static void end_command(struct arena *a)
{
	struct id_list family = { 0 };

	proc_own_descendants(a, &family);
	for (size_t i = 0; i < family.n; i++)
		if (waitpid((pid_t)family.at[i], NULL, WNOHANG) == 0)
			kill((pid_t)family.at[i], SIGTERM);
}

static bool run_tally(struct tally *t, struct cmd_call *call, struct err *e)
{
	state_wishes(t, call->rest);
	if (!input_open_summary(&t->input, &t->args->rows, call, e))
		return false;

	bool has_run = input_start(&t->input, e);
	bool ok = has_run && count_hits(t, e);
	call->status = input_close(&t->input, has_run);
	if (*call->rest && t->args->timeout && t->intervals.to >= t->args->timeout)
		end_command(call->arena);
	return ok;
}

static bool stat_run(struct cmd_call *call, struct err *e)
{
	struct stat_args *args = call->args;
	struct out o = { 0 };
	struct err write_error;

	if (!check_args(args, call->rest, call->arena, e))
		return false;
	if (args->separator && str_equal(args->separator, "\\t"))
		args->separator = "\t";
	/* Programs read perf's standard error, and expect nothing but rows there. */
	if (!args->input.output && args->log_fd == STDERR_FILENO &&
	    (args->separator || args->rows.json) && notice_level() == NOTICE_NORMAL)
		notice_set_level(NOTICE_QUIET);

	struct tally t = {
		.args = args,
		.arena = call->arena,
		.input = { .args = &args->input, .open_output = open_output, .context = &t },
		.printer = { .out = &o, .separator = args->separator, .json = args->rows.json },
		.has_intervals = args->rows.interval,
		.has_whole = !args->rows.interval || args->summary,
	};
	bool ok = run_tally(&t, call, e);
	stat_print_end(&t.printer);
	counts_free(&t.interval);
	counts_free(&t.whole);
	hash_free(&t.counted);
	return out_close(&o, ok ? e : &write_error) && ok;
}

const struct cmd cmd_stat = {
	.name = "stat",
	.summary = "count hits, and summarise their values",
	.usage = "vartap stat [OPTION...] {-e EVENT | --probe SPEC}... COMMAND [ARGUMENT...]\n"
		 "vartap stat [OPTION...] {-e EVENT | --probe SPEC}... {-p PID | -t TID | -a}\n"
		 "vartap stat [OPTION...] -i FILE\n",
	.examples = "vartap stat -a -e psm:nobj -I 1000\n"
		    "vartap stat -p 4242 --probe 'charge units' --by 'order->state'\n"
		    "vartap stat --probe 'malloc size=$arg1:u64' --hist size -- ./server\n"
		    "vartap stat -i perf.data --by comm --json\n",
	.opts = stat_opts,
	.args_size = sizeof(struct stat_args),
	.init = stat_init,
	.run = stat_run,
};
