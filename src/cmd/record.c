/* record.c - saves hits as perf.data. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/notice.h"
#include "base/number.h"
#include "cmd/input.h"
#include "host/signals.h"
#include "perfdata/rotate.h"
#include "perfdata/stamps.h"
#include "perfdata/writer.h"

#define STATUS_INTERVAL_NS (200 * NS_PER_MS)
#define USUAL_HOLD_BYTES (8 << 20)

struct record_args {
	struct input_args input;
	uint64_t max_size, max_files;
	struct rotate_triggers triggers;
	bool overwrites, has_timestamps;
};

struct recorder {
	struct record_args *args;
	struct arena *arena;
	struct input input;
	struct source *history; /* the hits that the kernel keeps, or NULL */
	struct writer *writer;
	struct writer_options file;
	struct rotation dumps; /* with `has_timestamps` */
	size_t hold_bytes;     /* with `overwrites` */
	bool is_writing;
	uint64_t status_shown_at;
};

#define ARG(member) offsetof(struct record_args, member)

static bool set_frequency(void *field, const char *text, struct arena *a, struct err *e)
{
	uint64_t *frequency = field;

	(void)a;
	if (!str_equal(text, "max"))
		return number_parse(text, frequency) ||
		       err_set(e, ERR_USAGE,
			       "-F takes a number of samples a second or max, not '%s'", text);
	*frequency = tap_highest_sample_rate();
	if (*frequency != UINT64_MAX)
		return true;
	err_set(e, ERR_SYSTEM, "cannot read kernel.perf_event_max_sample_rate for -F max");
	return err_remedy(e, "give -F a number");
}

/* The unit tells the two apart: 10M is a size, and 10m a time. */
static bool set_switch_mode(void *field, const char *mode, struct arena *a, struct err *e)
{
	struct rotate_triggers *t = field;

	(void)a;
	t->has_any = true;
	if (!mode || str_equal(mode, "signal"))
		return true;

	unsigned char unit = *mode ? mode[strlen(mode) - 1] : 0;
	if (isupper(unit) && number_parse_size(mode, &t->size) && t->size)
		return true;
	if (islower(unit) && number_parse_duration(mode, 1, &t->interval) && t->interval)
		return true;
	err_set(e, ERR_USAGE, "--switch-output does not take '%s'", mode);
	return err_remedy(e, "give signal, a size such as 100M, or a time such as 30s or 10m");
}

static bool add_triggers(void *field, const char *list, struct arena *a, struct err *e)
{
	struct rotate_triggers *t = field;

	(void)e;
	t->has_any = true;
	opt_split_list(list, a, &t->events);
	return true;
}

static const struct opt perf_opts[] = {
	OPT_IGNORE("-R/--raw-samples -B/--no-buildid -N/--no-buildid-cache -P/--period "
		   "-T/--timestamp --affinity= --aio[=] --buildid-all --buildid-mmap "
		   "--mmap-flush= --no-bpf-event --no-buffering --num-thread-synthesize= "
		   "--proc-map-timeout= --sample-cpu --sample-identifier --tail-synthesize "
		   "--timestamp-boundary"),
	OPT_REFUSE("-b/--branch-any -d/--data -j/--branch-filter -S/--snapshot -W/--weight "
		   "--aux-sample --code-page-size --data-page-size --phys-data --transaction",
		   "vartap records no hardware trace or sample detail; use perf for this"),
	OPT_REFUSE("-I/--intr-regs --user-regs", "name the register in the probe, as in %di"),
	OPT_REFUSE("-n/--no-samples", "'vartap stat' counts without recording"),
	OPT_REFUSE("-r/--realtime", "start vartap with chrt"),
	OPT_REFUSE("-s/--stat", "use 'vartap stat --per-thread'"),
	OPT_REFUSE("-z/--compression-level", "pipe '-o -' into a compressor"),
	OPT_REFUSE("--all-cgroups --namespaces --switch-events",
		   "vartap records only hits, threads and mappings; use perf for this"),
	OPT_REFUSE("--clang-opt --clang-path --off-cpu", "vartap uses no BPF"),
	OPT_REFUSE("--control", "-D delays the start, and --duration sets the end"),
	OPT_REFUSE("--debuginfod", "fetch the file, and name it with --debug-file"),
	OPT_REFUSE("--dry-run", "'vartap probe -D SPEC' shows what would be set"),
	OPT_REFUSE("--exclude-perf", "use --filter 'comm != \"vartap\"'"),
	OPT_REFUSE("--group", "--counters reads counters at each hit"),
	OPT_REFUSE("--per-thread", "-t TID with -i watches one thread alone"),
	OPT_REFUSE("--all-kernel --all-user --kcore --kernel-callchains --running-time "
		   "--strict-freq --synth --threads --user-callchains",
		   NULL),
	{ 0 },
};

static const struct opt record_opts[] = {
	{ 'o', "output", "FILE", OPT_TEXT, ARG(input.output),
	  "write to FILE, not perf.data; - is standard output" },
	{ 0, "max-size", "SIZE", OPT_SIZE, ARG(max_size),
	  "end the run before the file outgrows SIZE, such as 100M" },
	{ 0, "overwrite", NULL, OPT_FLAG, ARG(overwrites),
	  "keep the latest hits in memory (-m, 8M), and write them at a switch or the end" },
	{ 0, "switch-output", "[=WHEN]", OPT_CALL, ARG(triggers),
	  "write FILE.TIMESTAMP at each SIGUSR2, or size (100M), or time (30s)", set_switch_mode },
	{ 0, "switch-output-event", "EVENT,...", OPT_CALL, ARG(triggers),
	  "write FILE.TIMESTAMP at each hit of these selected events", add_triggers },
	{ 0, "switch-max-files", "N", OPT_NUMBER, ARG(max_files),
	  "keep only the latest N of this run's files" },
	{ 0, "timestamp-filename", NULL, OPT_FLAG, ARG(has_timestamps),
	  "write FILE.TIMESTAMP, not FILE" },
	{ 'F', "freq", "HZ", OPT_CALL, ARG(input.run.sample_frequency),
	  "sample a counter, such as -e cpu-clock, this often; or max", set_frequency },
	{ 'c', "count", "N", OPT_NUMBER, ARG(input.run.sample_period),
	  "sample a counter at every Nth count" },
	OPT_TABLE(options_tree, ARG(input.run)),
	OPT_TABLE(options_live, ARG(input)),
	OPT_TABLE(perf_opts, 0),
	{ 0 },
};

static bool samples_a_counter(const struct run_options *run)
{
	struct tap_event counter;

	for (size_t i = 0; i < run->requests.n; i++)
		if (run->requests.at[i].kind == REQUEST_EVENT &&
		    tap_counter_named(run->requests.at[i].text, &counter))
			return true;
	return false;
}

/* As in perf, a run that names no event samples the CPU. */
static void sample_by_default(struct run_options *run, struct arena *a)
{
	struct tap_event cycles;

	if (run->requests.n)
		return;

	bool has_cycles = tap_counter_named("cycles", &cycles) && tap_counter_works(&cycles);
	*ARENA_PUSH(a, &run->requests) =
		(struct request){ .kind = REQUEST_EVENT,
				  .text = has_cycles ? "cycles" : "cpu-clock" };
}

static bool check_sampling(const struct run_options *run, struct err *e)
{
	if ((!run->sample_frequency && run->sample_period <= 1) || samples_a_counter(run))
		return true;
	err_set(e, ERR_USAGE, "-F and -c are for counters; every hit of a probe is recorded");
	return err_remedy(e, "--filter keeps fewer hits");
}

static bool check_switching(const struct record_args *args, struct err *e)
{
	if (args->max_files && !args->triggers.has_any)
		return err_set(e, ERR_USAGE,
			       "--switch-max-files needs --switch-output or --switch-output-event");
	if (args->overwrites && (args->triggers.size || args->max_size)) {
		err_set(e, ERR_USAGE, "with --overwrite no file grows, so %s has no meaning",
			args->max_size ? "--max-size" : "--switch-output=SIZE");
		return err_remedy(e, "-m sets how much is kept");
	}
	if (args->max_size && args->triggers.has_any) {
		err_set(e, ERR_USAGE, "--max-size is for a run that writes one file");
		return err_remedy(e, "--switch-output=SIZE with --switch-max-files bounds several");
	}
	return true;
}

/* The command must not write into the recording, so its standard output becomes standard error. */
static bool take_standard_output(struct writer_options *file, struct err *e)
{
	if (isatty(STDOUT_FILENO)) {
		err_set(e, ERR_USAGE, "-o - would write a recording to the terminal");
		return err_remedy(e, "pipe it into 'vartap script', or name a file");
	}
	file->name = "standard output";
	file->is_stream = file->has_magic = true;
	file->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
	return (file->fd >= 0 && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0 &&
		writer_magic(file->fd)) ||
	       err_errno(e, errno, "cannot write to standard output");
}

/* Finds out that the file can be written before anything is started, but leaves an earlier
 * recording alone until the run is under way. Only a device or a FIFO stays open. */
static bool try_output(struct writer_options *file, struct err *e)
{
	struct stat st;

	if (str_equal(file->name, "-"))
		return take_standard_output(file, e);

	bool exists = lstat(file->name, &st) == 0, is_replaced = exists && S_ISREG(st.st_mode);
	int fd = file_create(file->name, exists ? 0 : O_EXCL, e);
	if (fd < 0)
		return is_replaced && e->kind != ERR_UNSAFE;
	if (fstat(fd, &st) == 0 && !S_ISREG(st.st_mode)) {
		file->fd = fd;
		return true;
	}
	close(fd);
	if (!exists)
		unlink(file->name);
	return true;
}

static bool create_output(struct writer_options *file, struct arena *a, struct err *e)
{
	const char *old = arena_printf(a, "%s.old", file->name);
	struct stat st;

	if (file->fd >= 0)
		return true;

	bool exists = lstat(file->name, &st) == 0, is_link = exists && S_ISLNK(st.st_mode);
	if (exists && !is_link && (st.st_size ? rename(file->name, old) : unlink(file->name)) != 0)
		return err_errno(e, errno, "cannot keep the earlier %s as %s", file->name, old);
	file->fd = file_create(file->name, is_link ? O_TRUNC : O_EXCL, e);
	return file->fd >= 0 && (fchmod(file->fd, 0600) == 0 || !is_link ||
				 err_errno(e, errno, "cannot make %s private", file->name));
}

static double megabytes(uint64_t size)
{
	return (double)size / (1 << 20);
}

static void show_status(struct recorder *r)
{
	const struct source_info *info = r->input.source->info;
	struct writer_totals totals = writer_totals(r->writer);

	if (clock_now_ns() - r->status_shown_at < STATUS_INTERVAL_NS)
		return;
	r->status_shown_at = clock_now_ns();
	if (r->is_writing)
		notice_progress("recording: %llu hits, %llu lost, %.1f MB",
				(unsigned long long)totals.hits, (unsigned long long)totals.lost,
				megabytes(totals.size));
	else if (r->history)
		notice_progress("recording in the kernel and in memory: %llu hits read, %llu lost",
				(unsigned long long)info->hits, (unsigned long long)info->lost);
	else
		notice_progress("recording in memory: %llu hits, %llu lost",
				(unsigned long long)info->hits, (unsigned long long)info->lost);
}

static bool begin_file(struct recorder *r, struct err *e)
{
	if (r->args->has_timestamps) {
		r->file.fd = rotate_create(&r->dumps, e);
		r->file.name = r->dumps.path;
	} else if (!create_output(&r->file, r->arena, e)) {
		return false;
	}
	r->is_writing = r->file.fd >= 0 && writer_begin(r->writer, &r->file, e);
	return r->is_writing;
}

static bool end_file(struct recorder *r, struct err *e)
{
	struct writer_totals totals;
	bool ok = writer_end(r->writer, &totals, e);

	notice_progress_end();
	if (close(r->file.fd) != 0 && ok)
		ok = err_errno(e, errno, "cannot write to %s", r->file.name);
	r->file.fd = -1;
	r->is_writing = false;
	if (!ok || (r->args->has_timestamps && !rotate_publish(&r->dumps, e)))
		return false;
	if (totals.is_full && r->file.max_size)
		notice_warning("%s reached --max-size, which ended the run", r->file.name);
	notice("wrote %llu hit%s to %s (%.3f MB)", (unsigned long long)totals.hits,
	       totals.hits == 1 ? "" : "s", r->file.name, megabytes(totals.size));
	return true;
}

/* Puts all that has been recorded since the last file, up to `time`, into a finished one. */
static bool dump(struct recorder *r, uint64_t time, struct err *e)
{
	if (r->history) {
		run_recall(r->input.run, time);
		if (!writer_merge(r->writer, r->history, e))
			return false;
	}
	return (r->is_writing || begin_file(r, e)) && end_file(r, e);
}

static bool switch_output(struct recorder *r, uint64_t time, struct err *e)
{
	return dump(r, time, e) && (r->args->overwrites || begin_file(r, e));
}

static bool add_event(struct recorder *r, const struct event *event, struct err *e)
{
	struct rotate_triggers *triggers = &r->args->triggers;

	if (rotate_is_due_before(triggers, r->input.source->info, event) &&
	    !switch_output(r, event->time, e))
		return false;
	if (!writer_add(r->writer, event, e))
		return false;
	return !rotate_is_due_after(triggers, event, writer_totals(r->writer).size) ||
	       switch_output(r, event->time, e);
}

static bool copy_events(struct recorder *r, struct err *e)
{
	struct event event = { 0 };
	bool is_stopping = false;
	struct err later;

	while (event.kind != EVENT_END) {
		if (!r->input.source->next(r->input.source, &event, e)) {
			dump(r, UINT64_MAX, &later);
			return false;
		}
		if (!add_event(r, &event, e))
			return false;
		if (event.kind == EVENT_TICK)
			show_status(r);
		if (!is_stopping && writer_totals(r->writer).is_full) {
			run_stop(r->input.run);
			is_stopping = true;
		}
	}
	return dump(r, UINT64_MAX, e);
}

static struct source *open_history(const struct recorder *r)
{
	struct source *history = flight_open(r->input.run);

	return history ? stamps_wrap(input_add_stacks(&r->input, history)) : NULL;
}

static bool record_source(struct recorder *r, struct err *e)
{
	r->writer = writer_new(r->input.source->info, r->hold_bytes, e);
	if (!r->writer)
		return false;
	r->history = open_history(r);

	bool ok = (r->args->overwrites || begin_file(r, e)) && copy_events(r, e);
	notice_progress_end();
	if (r->history)
		r->history->close(r->history);
	writer_free(r->writer);
	return ok;
}

/* Why the stages over the run must see every hit as it comes, or NULL. */
static const char *history_obstacle(const struct input_args *input)
{
	if (input->switches.on || input->switches.off)
		return "--switch-on and --switch-off decide on each hit";
	if (input->stacks.mode == STACKS_FRAME_POINTERS)
		return "--call-graph fp mends each stack by the mappings of the moment";
	return NULL;
}

static bool start_run(struct recorder *r, struct err *e)
{
	struct record_args *args = r->args;
	const struct source_info *info = r->input.source->info;
	const struct tap_options *tap = &args->input.run.tap;

	if (r->file.max_size && !writer_has_room(&r->file, info, e))
		return false;
	if (!rotate_prepare(&args->triggers, info, tap->has_clock ? tap->clock : CLOCK_MONOTONIC,
			    r->arena, e))
		return false;
	if (args->overwrites)
		run_keep_history(r->input.run, r->hold_bytes, args->triggers.is_trigger,
				 history_obstacle(&args->input));
	if (!input_start(&r->input, e))
		return false;
	r->input.source = stamps_wrap(r->input.source);
	return true;
}

static void settle_options(struct recorder *r)
{
	struct record_args *args = r->args;
	struct tap_options *tap = &args->input.run.tap;

	/* The file keeps what a stack is made from; its reader does the unwinding. */
	tap->data_mappings = args->input.stacks.mode == STACKS_DWARF;
	sample_by_default(&args->input.run, r->arena);
	args->has_timestamps |= args->triggers.has_any;
	/* A short history must not make the rings that pass hits on lose any. */
	if (args->overwrites) {
		r->hold_bytes = tap->ring_bytes ? tap->ring_bytes : USUAL_HOLD_BYTES;
		tap->ring_bytes = 0;
	}
}

static bool record_run(struct cmd_call *call, struct err *e)
{
	struct record_args *args = call->args;
	const char *name = args->input.output ? args->input.output : "perf.data";
	struct recorder r = {
		.args = args,
		.arena = call->arena,
		.input = { .args = &args->input },
		.file = { .name = name, .fd = -1, .max_size = args->max_size },
		.dumps = { .base = name, .max_files = args->max_files },
	};

	settle_options(&r);
	if (args->overwrites || args->triggers.has_any)
		signals_catch_nudges();

	bool is_open = check_sampling(&args->input.run, e) && check_switching(args, e) &&
		       (args->has_timestamps ? rotate_try(&r.dumps, e) : try_output(&r.file, e)) &&
		       input_open(&r.input, call, e);
	bool ok = is_open && start_run(&r, e) && record_source(&r, e);
	if (r.file.fd >= 0)
		close(r.file.fd);
	rotate_free(&r.dumps);
	if (is_open)
		call->status = input_close(&r.input, ok);
	return ok;
}

const struct cmd cmd_record = {
	.name = "record",
	.summary = "save hits to a file, as perf record does",
	.usage = "vartap record [OPTION...] -e EVENT... [COMMAND...]\n"
		 "vartap record [OPTION...] [-x FILE] --probe SPEC... [COMMAND...]\n",
	.examples = "vartap record -e psm:nobj -e psm:nused -a\n"
		    "vartap record --probe 'charge units order->price' ./shop\n"
		    "vartap record -p 4242 --probe 'charge%return $retval' --duration 10s\n"
		    "vartap record -p 4242 --probe 'charge units' --overwrite \\\n"
		    "    --probe 'fail=commit%return $retval if $retval < 0' --switch-output-event "
		    "fail\n"
		    "vartap record -o - -e 'probe_shop:*' ./shop | vartap script\n",
	.opts = record_opts,
	.args_size = sizeof(struct record_args),
	.run = record_run,
};
