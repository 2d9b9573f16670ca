#include "cmd/options.h"

#include <errno.h>
#include <inttypes.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/notice.h"
#include "base/number.h"

/* The options that say whom to watch and which events, shared by every live command. */

#define MAX_ID (1 << 22)
#define MAX_CPUS 8192
#define MAX_COUNTERS 8
#define MAX_SPECS_FILE (1 << 20)

static void add_request(struct select_args *args, enum request_kind kind, enum request_role role,
			const char *text, struct arena *a)
{
	*ARENA_PUSH(a, &args->run.requests) = (struct request){ kind, role, text, args->file };
}

static bool add_one(void *args, enum request_kind kind, enum request_role role, const char *text,
		    struct arena *a)
{
	struct select_args *select = args;

	select->first_unfiltered = select->run.requests.n;
	add_request(select, kind, role, text, a);
	return true;
}

bool options_add_spec(void *args, const char *spec, struct arena *a, struct err *e)
{
	(void)e;
	return add_one(args, REQUEST_SPEC, REQUEST_SHOWN, spec, a);
}

static bool add_context(void *args, const char *spec, struct arena *a, struct err *e)
{
	(void)e;
	return add_one(args, REQUEST_SPEC, REQUEST_CONTEXT, spec, a);
}

static bool add_context_end(void *args, const char *spec, struct arena *a, struct err *e)
{
	(void)e;
	return add_one(args, REQUEST_SPEC, REQUEST_CONTEXT_END, spec, a);
}

static bool add_plan(void *args, const char *path, struct arena *a, struct err *e)
{
	(void)e;
	return add_one(args, REQUEST_PLAN, REQUEST_SHOWN, path, a);
}

static void add_all(struct select_args *args, enum request_kind kind, struct strings texts,
		    struct arena *a)
{
	args->first_unfiltered = args->run.requests.n;
	for (size_t i = 0; i < texts.n; i++)
		add_request(args, kind, REQUEST_SHOWN, texts.at[i], a);
}

/* Braces ask perf to schedule counters together, which changes nothing for probes. */
static bool add_events(void *args, const char *list, struct arena *a, struct err *e)
{
	struct strings names = { 0 };
	char *plain = arena_strdup(a, list), *to = plain;

	for (const char *from = list; *from; from++)
		if (*from != '{' && *from != '}' && *from != ' ')
			*to++ = *from;
	*to = '\0';
	opt_split_list(plain, a, &names);
	for (size_t i = 0; i < names.n; i++)
		if (!*names.at[i])
			return err_set(e, ERR_USAGE, "an event's name is missing in '%s'", list);
	add_all(args, REQUEST_EVENT, names, a);
	return true;
}

static const char *without_comment(char *line)
{
	bool is_quoted = false;
	char *end = line;

	for (; *end && (is_quoted || *end != '#' || (end > line && !strchr(" \t", end[-1])));
	     end++) {
		is_quoted ^= *end == '"';
		end += end[0] == '\\' && end[1];
	}
	while (end > line && strchr(" \t", end[-1]))
		end--;
	*end = '\0';
	return line + strspn(line, " \t");
}

bool options_read_specs(const char *path, struct arena *a, struct strings *specs, struct err *e)
{
	size_t size, first = specs->n;
	char *text = file_read(a, path, MAX_SPECS_FILE, &size);

	if (!text)
		return err_errno(e, errno, "cannot read the specs in %s", path);
	if (strlen(text) != size) {
		err_set(e, ERR_BAD_FILE, "%s is not plain text", path);
		return err_remedy(e, "save it as UTF-8, with one spec a line");
	}
	text += str_starts(text, "\xef\xbb\xbf") ? 3 : 0;
	if (str_starts(text, "vartap-plan ")) {
		err_set(e, ERR_USAGE, "%s is a plan, not a file of specs", path);
		return err_remedy(e, "use --plan %s", path);
	}
	for (char *line; (line = strsep(&text, "\r\n"));) {
		const char *spec = without_comment(line);

		if (*spec)
			*ARENA_PUSH(a, specs) = spec;
	}
	if (specs->n > first)
		return true;
	err_set(e, ERR_BAD_FILE, "%s holds no spec", path);
	return err_remedy(e, "write one spec a line; # starts a comment");
}

static bool add_specs_file(void *args, const char *path, struct arena *a, struct err *e)
{
	struct strings specs = { 0 };

	if (!options_read_specs(path, a, &specs, e))
		return false;
	add_all(args, REQUEST_SPEC, specs, a);
	return true;
}

static bool add_filter(void *args, const char *condition, struct arena *a, struct err *e)
{
	struct select_args *select = args;

	if (!select->run.requests.n) {
		err_set(e, ERR_USAGE,
			"--filter applies to the events before it, and there are none");
		return err_remedy(e, "write -e EVENT --filter '%s'", condition);
	}
	for (size_t i = select->first_unfiltered; i < select->run.requests.n; i++) {
		const char **filter = &select->run.requests.at[i].filter;

		*filter = *filter ? arena_printf(a, "(%s) && (%s)", *filter, condition) : condition;
	}
	return true;
}

static bool add_ids(void *ids, const char *list, struct arena *a, struct err *e)
{
	struct strings words = { 0 };
	uint64_t id;

	opt_split_list(list, a, &words);
	for (size_t i = 0; i < words.n; i++) {
		if (!number_parse(words.at[i], &id) || !id || id > MAX_ID) {
			err_set(e, ERR_USAGE, "'%s' is no process or thread id", words.at[i]);
			return err_remedy(e, "give numbers with commas between them, as in -p "
					     "\"$(pgrep -d, NAME)\"");
		}
		*ARENA_PUSH(a, (struct id_list *)ids) = (uint32_t)id;
	}
	return true;
}

static bool add_cpus(void *cpus, const char *list, struct arena *a, struct err *e)
{
	struct strings words = { 0 };
	uint64_t first, last;

	opt_split_list(list, a, &words);
	for (size_t i = 0; i < words.n; i++) {
		const char *word = words.at[i], *dash = strchr(word, '-');

		if (!number_parse(arena_strndup(a, word, strcspn(word, "-")), &first) ||
		    !number_parse(dash ? dash + 1 : word, &last) || last < first ||
		    last >= MAX_CPUS)
			return err_set(e, ERR_USAGE, "-C takes CPUs such as 0,2-3, not '%s'", list);
		while (first <= last)
			*ARENA_PUSH(a, (struct id_list *)cpus) = (uint32_t)first++;
	}
	return true;
}

static bool set_clock(void *field, const char *name, struct arena *a, struct err *e)
{
	static const struct {
		const char *name, *short_name, *number;
		clockid_t id;
	} clocks[] = { { "monotonic", "mono", "1", CLOCK_MONOTONIC },
		       { "monotonic_raw", "raw", "4", CLOCK_MONOTONIC_RAW } };
	const char *bare = name + (strncasecmp(name, "CLOCK_", 6) ? 0 : 6);
	struct tap_options *tap = field;

	(void)a;
	for (size_t i = 0; i < COUNT(clocks); i++) {
		if (!strcasecmp(bare, clocks[i].name) || !strcasecmp(bare, clocks[i].short_name) ||
		    str_equal(bare, clocks[i].number)) {
			tap->has_clock = true;
			tap->clock = clocks[i].id;
			return true;
		}
	}
	err_set(e, ERR_USAGE, "the kernel cannot stamp probe hits with the clock '%s'", name);
	return err_remedy(e, "-k takes monotonic or monotonic_raw");
}

static bool set_ring_size(void *field, const char *size, struct arena *a, struct err *e)
{
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), pages, bytes, *ring = field;

	(void)a;
	if (number_parse(size, &pages) && pages <= UINT32_MAX)
		bytes = pages * page;
	else if (!number_parse_size(size, &bytes))
		bytes = 0;
	if (!bytes || bytes > UINT64_C(1) << 32)
		return err_set(e, ERR_USAGE,
			       "-m takes a number of pages, or a size from 4K to 4G, not '%s'",
			       size);
	for (*ring = page; *ring < bytes;)
		*ring *= 2;
	return true;
}

static bool set_max_rate(void *field, const char *rate, struct arena *a, struct err *e)
{
	struct run_options *run = field;

	(void)a;
	run->has_max_rate = true;
	return number_parse(rate, &run->max_rate) ||
	       err_set(e, ERR_USAGE, "--max-rate takes hits a second, not '%s'", rate);
}

static bool set_return_mode(void *field, const char *mode, struct arena *a, struct err *e)
{
	static const char *const names[] = {
		[RETURN_AUTO] = "auto", [RETURN_KERNEL] = "kernel", [RETURN_EXITS] = "exits"
	};

	(void)a;
	for (size_t i = 0; i < COUNT(names); i++) {
		if (str_equal(mode, names[i])) {
			*(enum return_mode *)field = (enum return_mode)i;
			return true;
		}
	}
	return err_set(e, ERR_USAGE, "--return-mode takes auto, kernel or exits, not '%s'", mode);
}

static bool add_counters(void *field, const char *list, struct arena *a, struct err *e)
{
	struct strings *names = field;
	struct tap_event counter;

	opt_split_list(list, a, names);
	for (size_t i = 0; i < names->n; i++) {
		if (!tap_counter_named(names->at[i], &counter)) {
			err_set(e, ERR_USAGE, "there is no counter '%s'", names->at[i]);
			return err_remedy(e,
					  "some are task-clock, page-faults, context-switches, "
					  "cycles, instructions, cache-misses and branch-misses");
		}
	}
	return names->n <= MAX_COUNTERS ||
	       err_set(e, ERR_USAGE, "--counters takes up to %d counters", MAX_COUNTERS);
}

#define AT(member) offsetof(struct select_args, member)

const struct opt select_opts[] = {
	{ 'x', "exec", "FILE", OPT_TEXT, AT(file),
	  "the binary for the specs after it: a path, or a short name such as libc" },
	{ 'e', "event", "EVENT,...", OPT_CALL, 0,
	  "lasting probes, markers or tracepoints; globs work", add_events },
	{ 0, "probe", "SPEC", OPT_CALL, 0, "a probe for this run only", options_add_spec },
	{ 0, "specs", "FILE", OPT_CALL, 0, "specs from a file, one a line", add_specs_file },
	{ 0, "plan", "PLAN", OPT_CALL, 0, "probes that 'probe --export' compiled", add_plan },
	{ 0, "filter", "CONDITION", OPT_CALL, 0, "keep only such hits of the events before it",
	  add_filter },
	{ 0, "context", "SPEC", OPT_CALL, 0,
	  "attach this probe's latest values to its thread's other events", add_context },
	{ 0, "context-end", "SPEC", OPT_CALL, 0, "where a thread's context ends", add_context_end },

	{ 'p', "pid", "PID,...", OPT_CALL, AT(run.target.pids),
	  "watch these processes, with their threads and descendants", add_ids },
	{ 't', "tid", "TID,...", OPT_CALL, AT(run.target.tids), "watch these threads", add_ids },
	{ 'a', "all-cpus", NULL, OPT_FLAG, AT(run.target.all), "watch every process" },
	{ 'C', "cpu", "CPUS", OPT_CALL, AT(run.target.cpus), "watch only these CPUs: 0,2-3",
	  add_cpus },
	{ 'u', "uid", "USER", OPT_TEXT, AT(run.target.user), "watch this user's processes" },
	{ 'G', "cgroup", "NAME", OPT_TEXT, AT(run.target.cgroup),
	  "watch the processes of this cgroup" },
	{ 'i', "no-inherit", NULL, OPT_FLAG, AT(run.target.no_inherit),
	  "leave child processes out" },
	{ 0, "target-ns", "PID", OPT_NUMBER, AT(run.target_ns),
	  "look for files in this process's mount namespace" },

	{ 0, "duration", "TIME", OPT_SECONDS, AT(run.tap.duration_ns),
	  "end after this long: 10s, 500ms" },
	{ 0, "max-hits", "N", OPT_NUMBER, AT(run.max_hits), "end after this many hits" },
	{ 0, "max-rate", "N", OPT_CALL, AT(run),
	  "remove a probe that stays above N hits a second; 0 lifts the overhead guard",
	  set_max_rate },
	{ 'D', "delay", "MS", OPT_MILLIS, AT(run.tap.delay_ns), "wait this long before watching" },
	{ .kind = OPT_INCLUDE, .offset = AT(switches), .table = switches_opts },
	{ .kind = OPT_INCLUDE, .offset = AT(stacks), .table = stacks_opts },
	{ 0, "counters", "NAME,...", OPT_CALL, AT(run.tap.counters),
	  "read these with each hit; a return shows their change in the call", add_counters },

	{ 0, "symfs", "DIR", OPT_TEXT, AT(run.debug.symfs), "look for debug files under DIR" },
	{ 0, "debug-file", "FILE", OPT_TEXT, AT(run.debug.debug_file),
	  "take debug info from FILE" },
	{ 0, "types", "FILE", OPT_TEXT, AT(run.types_file),
	  "take the types for casts from any ELF file with debug info" },
	{ 0, "strsize", "BYTES", OPT_SIZE, AT(run.string_size),
	  "cut strings and arrays here (256)" },
	{ 0, "max-probes", "N", OPT_NUMBER, AT(run.max_sites),
	  "the most sites that one spec may have (20000)" },
	{ 0, "no-inlines", NULL, OPT_FLAG, AT(run.no_inlines), "leave inlined copies out" },
	{ 0, "no-demangle", NULL, OPT_FLAG, AT(run.no_demangle), "use linker names" },
	{ 0, "return-mode", "MODE", OPT_CALL, AT(run.return_mode),
	  "see returns by the kernel's return probe or at the function's exits: auto, kernel, "
	  "exits",
	  set_return_mode },
	{ 0, "exact-site", NULL, OPT_FLAG, AT(run.exact_site),
	  "never move a probe to a cheaper instruction" },
	{ 'm', "mmap-pages", "PAGES", OPT_CALL, AT(run.tap.ring_bytes),
	  "each CPU's ring, in pages or as a size such as 16M", set_ring_size },
	{ 'k', "clockid", "CLOCK", OPT_CALL, AT(run.tap),
	  "monotonic (the default) or monotonic_raw", set_clock },
	{ .kind = OPT_INCLUDE, .table = cmd_notice_opts },
	{ 0 },
};

/* With one -x, users mean it for every spec, wherever it stands on the line. */
static void settle_files(struct select_args *args)
{
	struct run_options *run = &args->run;

	for (size_t i = 0; i < run->requests.n; i++)
		if (run->requests.at[i].file)
			return;
	for (size_t i = 0; i < run->requests.n; i++)
		run->requests.at[i].file = args->file;
}

static bool settle_target(struct select_args *args, char **command, struct err *e)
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
	target->all = names_events || (args->file && args->run.file_means_all);
	if (target->all)
		return true;
	err_set(e, ERR_USAGE, "there is nobody to watch");
	return err_remedy(
		e, "add -p PID, or -- COMMAND, or -x FILE -a for every process that runs FILE");
}

/* Whoever waits for this line can count on the probes, and on the target's files being held. */
static struct source *announce(const struct select_args *args, struct source *source)
{
	size_t n = source->info->n_descs;

	if (!args->run.target.command && n)
		notice("tracing %s%s; Ctrl-C ends it", source->info->descs[0]->name,
		       n > 1 ? " and more" : "");
	return source;
}

static void options_stacks_prepare(const struct stacks_args *args, struct run_options *run);

struct source *options_open(struct select_args *args, char **command, struct err *e)
{
	bool shows_anything = false;

	for (size_t i = 0; i < args->run.requests.n; i++)
		shows_anything |= args->run.requests.at[i].role == REQUEST_SHOWN;
	if (!shows_anything) {
		err_set(e, ERR_USAGE, "no probe or event was named");
		return NULL;
	}
	settle_files(args);
	if (!settle_target(args, command, e))
		return NULL;
	args->stacks.no_demangle = args->run.no_demangle;
	options_stacks_prepare(&args->stacks, &args->run);
	args->run.tap.counts_only &= !args->switches.on && !args->switches.off;

	struct source *source = run_open(&args->run, e);
	if (!source)
		return NULL;
	if (switches_wrap(&source, &args->switches, e) &&
	    (!args->check || args->check(args->check_context, source, e)) &&
	    run_start(source->info->run, e))
		return announce(args, options_stacks_wrap(source, &args->stacks, &args->run.debug));
	source->close(source);
	return NULL;
}

int options_finish(struct source *source)
{
	struct source_info info = *source->info;
	bool was_counting = info.run && run_counts_only(info.run);

	source->close(source);
	if (info.run && !was_counting)
		notice("%s%" PRIu64 " %s, %" PRIu64 " lost",
		       info.has_unread_hits ? "more than " : "", info.hits,
		       info.hits == 1 ? "hit" : "hits", info.lost);
	if (info.run && info.lost)
		notice_warning("%" PRIu64 " events were lost, as they came faster than they were "
			       "read; a larger -m or a narrower condition helps",
			       info.lost);
	return info.exit_status;
}

/* The options that ask for call stacks. */

#define DEFAULT_MAX_STACK 127
#define DEFAULT_COPY 8192
#define MAX_COPY 65528
/* Enough for the return address of a function that has no frame, or is still setting it up. */
#define FRAME_POINTER_COPY 256

static bool want_stacks(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct stacks_args *args = field;

	(void)arg, (void)a, (void)e;
	if (args->mode == STACKS_NONE)
		args->mode = STACKS_DWARF;
	return true;
}

static bool parse_call_graph(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct stacks_args *args = field;
	const char *comma = strchr(arg, ',');
	const char *mode = arena_strndup(a, arg, comma ? (size_t)(comma - arg) : strlen(arg));
	uint64_t size = 0;

	if (!str_equal(mode, "fp") && !str_equal(mode, "dwarf")) {
		err_set(e, ERR_USAGE, "--call-graph has no mode '%s'", mode);
		return err_remedy(e, "use dwarf[,SIZE], or fp for code with frame pointers");
	}
	if (comma && (!number_parse_size(comma + 1, &size) || !size || size > MAX_COPY))
		return err_set(e, ERR_USAGE,
			       "--call-graph %s takes a number from 1 to %d, not '%s'", mode,
			       MAX_COPY, comma + 1);
	args->mode = str_equal(mode, "fp") ? STACKS_FRAME_POINTERS : STACKS_DWARF;
	/* After fp, perf takes the number as a depth. */
	if (args->mode == STACKS_DWARF)
		args->copy_bytes = round_up(size, 8);
	else if (size)
		args->max_stack = size;
	return true;
}

const struct opt stacks_opts[] = {
	{ 'g', NULL, NULL, OPT_CALL, 0, "take each hit's call stack; needs no frame pointers",
	  want_stacks },
	{ 0, "call-graph", "fp|dwarf[,SIZE]", OPT_CALL, 0,
	  "follow frame pointers, or unwind a copy of SIZE bytes (8192)", parse_call_graph },
	{ 0, "max-stack", "N", OPT_NUMBER, offsetof(struct stacks_args, max_stack),
	  "keep at most N frames of a stack (127)" },
	{ 0 },
};

/* Makes the samples of a live run carry what the unwinder needs. */
static void options_stacks_prepare(const struct stacks_args *args, struct run_options *run)
{
	if (args->mode == STACKS_NONE)
		return;
	run->tap.callchain = true;
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++) {
		int bit = arch_host()->reg_perf_index(reg);

		if (bit >= 0)
			run->tap.regs_mask |= UINT64_C(1) << bit;
	}
	if (args->mode == STACKS_FRAME_POINTERS)
		run->tap.stack_bytes = FRAME_POINTER_COPY;
	else
		run->tap.stack_bytes = args->copy_bytes ? (uint32_t)args->copy_bytes : DEFAULT_COPY;
}

struct source *options_stacks_wrap(struct source *source, const struct stacks_args *args,
				   const struct debug_search *search)
{
	struct callers_options options = {
		.max_frames = args->max_stack ? args->max_stack : DEFAULT_MAX_STACK,
		.by_frame_pointers = args->mode == STACKS_FRAME_POINTERS,
		.is_lazy = args->is_lazy,
		.names_every_hit = args->names_every_hit,
		.no_lines = args->no_lines,
		.no_inlines = args->no_inlines,
		.no_demangle = args->no_demangle,
	};

	if (source->info->run && args->mode == STACKS_NONE)
		return source;
	return stack_stage_wrap(source, &options, search);
}
