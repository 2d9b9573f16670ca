#include "cmd/options.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/number.h"

#define MAX_ID (1 << 22)
#define MAX_CPUS 8192
#define MAX_COUNTERS 8
#define MAX_SPECS_FILE (1 << 20)
#define MAX_COPY 65528

/* Which events. */

static void add_request(struct input_args *args, enum request_kind kind, enum request_role role,
			const char *text, struct arena *a)
{
	*ARENA_PUSH(a, &args->run.requests) =
		(struct request){ .kind = kind, .role = role, .text = text, .file = args->file };
}

static bool add_one(void *args, enum request_kind kind, enum request_role role, const char *text,
		    struct arena *a)
{
	struct input_args *input = args;

	input->first_unfiltered = input->run.requests.n;
	add_request(input, kind, role, text, a);
	return true;
}

bool options_add_spec(void *args, const char *spec, struct arena *a, struct err *e)
{
	(void)e;
	return add_one(args, REQUEST_SPEC, REQUEST_SHOWN, spec, a);
}

bool options_add_watch(void *args, const char *text, struct arena *a, struct err *e)
{
	(void)e;
	return add_one(args, REQUEST_WATCH, REQUEST_SHOWN, text, a);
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

static void add_all(struct input_args *args, enum request_kind kind, struct strings texts,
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

void options_add_condition(const char **filter, const char *condition, struct arena *a)
{
	*filter = *filter ? arena_printf(a, "(%s) && (%s)", *filter, condition) : condition;
}

static bool add_filter(void *args, const char *condition, struct arena *a, struct err *e)
{
	struct input_args *input = args;

	(void)e;
	if (!input->run.requests.n)
		options_add_condition(&input->leading_filter, condition, a);
	for (size_t i = input->first_unfiltered; i < input->run.requests.n; i++)
		options_add_condition(&input->run.requests.at[i].filter, condition, a);
	return true;
}

/* Whom to watch, and how. */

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
	(void)a;
	*(bool *)field = str_equal(mode, "kernel");
	if (str_equal(mode, "kernel") || str_equal(mode, "exits") || str_equal(mode, "auto"))
		return true;
	return err_set(e, ERR_USAGE, "--return-mode takes auto, kernel or exits, not '%s'", mode);
}

static bool add_counters(void *field, const char *list, struct arena *a, struct err *e)
{
	struct strings *names = field;
	struct tap_event counter;

	opt_split_list(list, a, names);
	for (size_t i = 0; i < names->n; i++) {
		for (size_t k = 0; k < i; k++)
			if (str_equal(names->at[k], names->at[i]))
				return err_set(e, ERR_USAGE, "the counter '%s' is given twice",
					       names->at[i]);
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

/* Which hits of a recording. */

static bool add_ranges(void *field, const char *arg, struct arena *a, struct err *e)
{
	for (char *rest = arena_strdup(a, arg); rest;) {
		char *last = strsep(&rest, ","), *first = strsep(&last, "-");
		struct select_range *range = ARENA_PUSH(a, (struct select_ranges *)field);

		if (!number_parse(first, &range->first) ||
		    !number_parse(last ? last : first, &range->last) || range->last < range->first)
			return err_set(e, ERR_USAGE, "'%s' is not a list such as 3,5-7", arg);
	}
	return true;
}

static bool parse_time(const char *text, uint64_t *ns)
{
	return !text || !*text || number_parse_duration(text, NS_PER_SECOND, ns);
}

static bool add_spans(struct select_ranges *ranges, char *rest, struct arena *a)
{
	while (rest) {
		char *last = strsep(&rest, " "), *first = strsep(&last, ",");
		struct select_range range = { .last = UINT64_MAX };

		if (!parse_time(first, &range.first) || !parse_time(last, &range.last) ||
		    range.last < range.first)
			return false;
		if (*first || last)
			*ARENA_PUSH(a, ranges) = range;
	}
	return true;
}

static bool parse_percent(const char *text, double *percent)
{
	char *end;

	*percent = strtod(text, &end);
	return end != text && str_equal(end, "%");
}

/* "0%-10%", or "10%/2" for the second tenth. */
static bool parse_share(char *text, struct time_share *share)
{
	bool is_span = strchr(text, '-');
	char *second = text, *first = strsep(&second, is_span ? "-" : "/");
	double from = 0, to = 0;
	uint64_t slice = 1;

	if (is_span) {
		if (!parse_percent(first, &from) || !parse_percent(second, &to))
			return false;
	} else {
		if (!parse_percent(first, &to) || (second && !number_parse(second, &slice)))
			return false;
		from = to * ((double)slice - 1);
		to *= (double)slice;
	}
	*share = (struct time_share){ .from = from / 100, .to = to / 100 };
	return from >= 0 && from < to && to <= 100;
}

static bool add_shares(struct input_args *args, char *rest, struct arena *a)
{
	while (rest)
		if (!parse_share(strsep(&rest, ","), ARENA_PUSH(a, &args->time_shares)))
			return false;
	return true;
}

static bool add_times(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct input_args *args = field;
	char *copy = arena_strdup(a, arg);

	if (strchr(arg, '%') ? add_shares(args, copy, a) : add_spans(&args->scope.times, copy, a))
		return true;
	err_set(e, ERR_USAGE, "--time takes START,STOP in seconds, or a share, not '%s'", arg);
	return err_remedy(e, "use the times that script prints, of which either may be left out; "
			     "or 0%%-10%%, or 10%%/2 for the second tenth");
}

/* A thread's name may hold brackets and quotes. */
static bool add_comms(void *field, const char *arg, struct arena *a, struct err *e)
{
	(void)e;
	for (char *rest = arena_strdup(a, arg); rest;)
		*ARENA_PUSH(a, (struct strings *)field) = strsep(&rest, ",");
	return true;
}

/* What becomes of the hits. */

bool options_add_names(void *field, const char *arg, struct arena *a, struct err *e)
{
	(void)e;
	opt_split_list(arg, a, field);
	return true;
}

bool options_add_keys(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct strings given = { 0 }, *keys = field;

	opt_split_list(arg, a, &given);
	for (size_t i = 0; i < given.n; i++) {
		const char *key = given.at[i] + strspn(given.at[i], " ");

		if (!*key)
			return err_set(e, ERR_USAGE, "'%s' holds an empty key", arg);
		for (size_t k = 0; k < keys->n; k++)
			if (str_equal(keys->at[k], key))
				return err_set(e, ERR_USAGE, "the key '%s' is given twice", key);
		*ARENA_PUSH(a, keys) = key;
	}
	return true;
}

static bool set_rows(void *field, const char *arg, struct arena *a, struct err *e)
{
	uint64_t *rows = field;

	(void)a;
	return (number_parse(arg, rows) && *rows) ||
	       err_set(e, ERR_USAGE, "the number of rows must be 1 or more, not '%s'", arg);
}

static bool clear_flag(void *field, const char *arg, struct arena *a, struct err *e)
{
	(void)arg, (void)a, (void)e;
	*(bool *)field = false;
	return true;
}

bool options_settle_view(struct view_args *view, enum view_format usual, struct err *e)
{
	struct view_options *options = &view->options;

	if (view->json + view->csv + view->chrome > 1)
		return err_set(e, ERR_USAGE, "choose one of --json, --csv and --chrome");
	if (options->relative_time + options->delta_time + options->wall > 1)
		return err_set(e, ERR_USAGE, "choose one of --reltime, --deltatime and --wall");
	if (options->hexdump && (view->json || view->csv || view->chrome || usual != VIEW_TEXT))
		return err_set(e, ERR_USAGE,
			       "--hexdump goes only with the text of trace, or of script --pretty");
	if (options->wall && (view->chrome || usual == VIEW_PYTHON))
		return err_set(e, ERR_USAGE, "--wall does not go with --chrome or a script");
	if (view->chrome && (options->relative_time || options->delta_time))
		return err_set(e, ERR_USAGE,
			       "--chrome needs the recorded times, not --reltime or --deltatime");
	options->format = view->json     ? VIEW_JSON
			  : view->csv    ? VIEW_CSV
			  : view->chrome ? VIEW_CHROME
					 : usual;
	return true;
}

/* The tables. */

#define RUN(member) offsetof(struct run_options, member)

static const struct opt debug_opts[] = {
	{ 0, "symfs", "DIR", OPT_TEXT, RUN(debug.symfs),
	  "look for debug files and recorded binaries under DIR too" },
	{ 0, "debug-file", "FILE", OPT_TEXT, RUN(debug.debug_file), "take debug info from FILE" },
	{ 0, "no-demangle", NULL, OPT_FLAG, RUN(plan.sites.no_demangle), "use linker names" },
	{ 0, "demangle", NULL, OPT_CALL, RUN(plan.sites.no_demangle), NULL, clear_flag },
	{ 0 },
};

static const struct opt compile_opts[] = {
	{ 0, "code-stays", NULL, OPT_FLAG, RUN(code_stays),
	  "probe a program that can move its code, as it will not" },
	{ 0, "target-ns", "PID", OPT_NUMBER, RUN(target_ns),
	  "look for files in this process's mount namespace" },
	{ 0, "types", "FILE", OPT_TEXT, RUN(types_file),
	  "take the types for casts from any ELF file with debug info" },
	{ 0, "strsize", "BYTES", OPT_SIZE, RUN(plan.string_size),
	  "cut strings and arrays here (256)" },
	{ 0, "pause", NULL, OPT_FLAG, RUN(plan.may_pause),
	  "hold the thread that hit, for floats, thread-locals, maps and long strings" },
	{ 0, "max-probes", "N", OPT_NUMBER, RUN(plan.max_sites),
	  "the most sites that one spec may have (20000)" },
	{ 0, "no-inlines", NULL, OPT_FLAG, RUN(plan.sites.no_inlines), "leave inlined copies out" },
	{ 0, "return-mode", "MODE", OPT_CALL, RUN(plan.wants_uretprobes),
	  "exits (also called auto), or kernel for a uretprobe, which can crash the program",
	  set_return_mode },
	{ 0 },
};

const struct opt options_plan[] = {
	OPT_TABLE(debug_opts, 0),
	OPT_LIVE_TABLE(compile_opts, 0),
	{ 0 },
};

#define AT(member) offsetof(struct input_args, member)

static const struct opt probe_opts[] = {
	{ 'x', "exec", "FILE", OPT_TEXT, AT(file),
	  "the binary for the specs after it: a path, or a short name such as libc" },
	{ 0, "vmlinux", "FILE", OPT_TEXT, AT(run.debug.vmlinux),
	  "with -x kernel: its debug file, for lines and locals" },
	{ 0, "probe", "SPEC", OPT_CALL, 0, "a probe for this run only", options_add_spec },
	{ 0, "watch", "EXPR", OPT_CALL, 0,
	  "a watchpoint on a global, a path from one, or an address", options_add_watch },
	{ 0, "reads", NULL, OPT_FLAG, AT(run.watches_reads), "a watchpoint is hit by reads too" },
	{ 0, "scope", "FUNC", OPT_TEXT, AT(run.watch_scope),
	  "look a watched name up as this function does" },
	{ 0, "specs", "FILE", OPT_CALL, 0, "specs from a file, one a line", add_specs_file },
	{ 0, "plan", "PLAN", OPT_CALL, 0, "probes that 'probe --export' compiled", add_plan },
	{ 0, "context", "SPEC", OPT_CALL, 0,
	  "attach this probe's latest values to its thread's other events", add_context },
	{ 0, "context-end", "SPEC", OPT_CALL, 0, "where a thread's context ends", add_context_end },
	{ 0 },
};

static const struct opt event_opts[] = {
	{ 'e', "event", "EVENT,...", OPT_CALL, 0,
	  "lasting probes, markers, tracepoints, or a recording's events; globs work", add_events },
	{ 0, "filter", "CONDITION", OPT_CALL, 0, "keep only such hits of the events before it",
	  add_filter },
	{ 0, "max-hits", "N", OPT_NUMBER, AT(run.max_hits), "end after this many hits" },
	{ 0, "switch-on", "EVENT", OPT_TEXT, AT(switches.on), "drop hits until EVENT happens" },
	{ 0, "switch-off", "EVENT", OPT_TEXT, AT(switches.off),
	  "drop hits after EVENT, until the next --switch-on" },
	{ 0, "show-on-off-events", NULL, OPT_FLAG, AT(switches.shows_switches),
	  "keep the hits that flip the switch too" },
	{ 0, "max-stack", "N", OPT_NUMBER, AT(stacks.max_stack),
	  "keep at most N frames of a stack (127)" },
	{ 0 },
};

static const struct opt run_opts[] = {
	{ 'a', "all-cpus", NULL, OPT_FLAG, AT(run.target.all), "watch every process" },
	{ 'u', "uid", "USER", OPT_TEXT, AT(run.target.user), "watch this user's processes" },
	{ 'G', "cgroup", "NAME", OPT_TEXT, AT(run.target.cgroup),
	  "watch the processes of this cgroup" },
	{ 'i', "no-inherit", NULL, OPT_FLAG, AT(run.target.no_inherit),
	  "leave child processes out" },
	{ 0, "duration", "TIME", OPT_SECONDS, AT(run.tap.duration_ns),
	  "end after this long: 10s, 500ms" },
	{ 0, "max-rate", "N", OPT_CALL, AT(run),
	  "remove a probe that stays above N hits a second; 0 lifts the overhead guard",
	  set_max_rate },
	{ 'D', "delay", "MS", OPT_MILLIS, AT(run.tap.delay_ns), "wait this long before watching" },
	{ 0, "counters", "NAME,...", OPT_CALL, AT(run.tap.counters),
	  "read these with each hit; a return shows their change in the call", add_counters },
	{ 0, "follow-pointers", NULL, OPT_FLAG, AT(run.follows_pointers),
	  "even into userfaultfd memory, devices and untouched pages" },
	{ 0, "pause-limit", "MS", OPT_MILLIS, AT(run.pause_limit_ns),
	  "the longest that --pause reads one thread (5)" },
	{ 0, "exact-site", NULL, OPT_FLAG, AT(run.exact_site),
	  "never move a probe to a cheaper instruction" },
	{ 'm', "mmap-pages", "PAGES", OPT_CALL, AT(run.tap.ring_bytes),
	  "each CPU's ring, in pages or as a size such as 16M", set_ring_size },
	{ 'k', "clockid", "CLOCK", OPT_CALL, AT(run.tap),
	  "monotonic (the default) or monotonic_raw", set_clock },
	{ 0 },
};

const struct opt options_live[] = {
	OPT_LIVE_TABLE(probe_opts, 0),
	OPT_TABLE(event_opts, 0),
	{ 'p', "pid", "PID,...", OPT_CALL, AT(run.target.pids),
	  "watch these processes, with their threads and descendants", add_ids },
	{ 't', "tid", "TID,...", OPT_CALL, AT(run.target.tids), "watch these threads", add_ids },
	{ 'C', "cpu", "CPUS", OPT_CALL, AT(run.target.cpus), "watch only these CPUs: 0,2-3",
	  add_cpus },
	OPT_LIVE_TABLE(run_opts, 0),
	{ 'g', NULL, NULL, OPT_CALL, AT(stacks),
	  "take each hit's call stack; needs no frame pointers", want_stacks },
	{ 0, "call-graph", "fp|dwarf[,SIZE]", OPT_CALL, AT(stacks),
	  "follow frame pointers, or unwind a copy of SIZE bytes (8192)", parse_call_graph,
	  .only_for = OPT_LIVE },
	OPT_TABLE(options_plan, AT(run)),
	OPT_TABLE(cmd_notice_opts, 0),
	{ 0 },
};

static const struct opt scope_opts[] = {
	{ 0, "time", "START,STOP", OPT_CALL, 0,
	  "only a recording's hits in this span, in seconds; or in a share, as 10%/2 or 0%-10%",
	  add_times, .only_for = OPT_RECORDING },
	{ 'c', "comms", "LIST", OPT_CALL, AT(scope.comms),
	  "only a recording's threads with these names", add_comms, .only_for = OPT_RECORDING },
	{ 0 },
};

const struct opt options_recording[] = {
	{ 'i', "input", "FILE", OPT_TEXT, AT(recording),
	  "read FILE, not perf.data; - is standard input" },
	{ 'e', "event", "EVENT,...", OPT_CALL, 0, "only these events; globs work", add_events },
	OPT_TABLE(event_opts, 0),
	OPT_TABLE(scope_opts, 0),
	{ 0, "pid", "LIST", OPT_CALL, AT(scope.pids), "only these processes", add_ranges },
	{ 0, "tid", "LIST", OPT_CALL, AT(scope.tids), "only these threads", add_ranges },
	{ 'C', "cpu", "LIST", OPT_CALL, AT(scope.cpus), "only these CPUs", add_ranges },
	OPT_TABLE(debug_opts, AT(run)),
	OPT_TABLE(cmd_notice_opts, 0),
	{ 0 },
};

const struct opt options_either[] = {
	{ 'i', "input", "FILE", OPT_TEXT, AT(recording), "read a recording; - is standard input" },
	{ 'o', "output", "FILE", OPT_TEXT, AT(output), "write the results to FILE" },
	OPT_TABLE(scope_opts, 0),
	OPT_TABLE(options_live, 0),
	{ 0 },
};

#define SUMMARY(member) offsetof(struct summary_args, member)

const struct opt options_summary[] = {
	{ 0, "by", "KEY[,KEY]", OPT_CALL, SUMMARY(by.names),
	  "a row for each value of a variable, a context value, comm, pid, tid, cpu, func, "
	  "caller or stack",
	  options_add_keys },
	{ 0, "max-groups", "N", OPT_CALL, SUMMARY(max_groups),
	  "after N rows (10000), new values go to one row, (other)", set_rows },
	{ 0, "top", "N", OPT_CALL, SUMMARY(top), "show the N busiest rows; the rest go to (other)",
	  set_rows },
	{ 'I', "interval-print", "MS", OPT_MILLIS, SUMMARY(interval),
	  "print and start afresh this often" },
	{ 0, "interval", "MS", OPT_MILLIS, SUMMARY(interval) },
	{ 0, "interval-count", "N", OPT_NUMBER, SUMMARY(interval_count), "stop after N intervals" },
	{ 0, "wall", NULL, OPT_FLAG, SUMMARY(wall), "print times of day" },
	{ 0, "json", NULL, OPT_FLAG, SUMMARY(json), "print one JSON object a line" },
	{ 0 },
};

#define USUAL_TREE_DEPTH 3
#define MAX_TREE_DEPTH 32

static bool set_tree_depth(void *field, const char *text, struct arena *a, struct err *e)
{
	uint64_t depth = USUAL_TREE_DEPTH;

	(void)a;
	if (text && (!number_parse(text, &depth) || !depth || depth > MAX_TREE_DEPTH))
		return err_set(e, ERR_USAGE, "--tree takes a depth from 1 to %d, not '%s'",
			       MAX_TREE_DEPTH, text);
	*(unsigned *)field = (unsigned)depth;
	return true;
}

const struct opt options_tree[] = {
	{ 0, "tree", "[=DEPTH]", OPT_CALL, offsetof(struct run_options, tree_depth),
	  "time what the functions call too, DEPTH levels down (3)", set_tree_depth },
	{ 0 },
};

#define VIEW(member) offsetof(struct view_args, member)

const struct opt options_view[] = {
	{ 0, "json", NULL, OPT_FLAG, VIEW(json), "print a JSON object for each hit" },
	{ 0, "csv", NULL, OPT_FLAG, VIEW(csv), "print a table with a column for each value" },
	{ 0, "chrome", NULL, OPT_FLAG, VIEW(chrome),
	  "print Trace Event JSON, which Perfetto opens" },
	{ 0, "ns", NULL, OPT_FLAG, VIEW(options.nanoseconds), "print times to the nanosecond" },
	{ 0, "hexdump", NULL, OPT_FLAG, VIEW(options.hexdump),
	  "dump strings and bytes in hex below each hit" },
	{ 0, "wall", NULL, OPT_FLAG, VIEW(options.wall), "print times of day" },
	{ 0, "reltime", NULL, OPT_FLAG, VIEW(options.relative_time),
	  "count time from the first hit" },
	{ 0, "deltatime", NULL, OPT_FLAG, VIEW(options.delta_time),
	  "count time from the hit before" },
	{ 0 },
};
