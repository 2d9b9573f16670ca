#include "cmd/feed.h"

#include <inttypes.h>

#include "base/notice.h"
#include "base/suggest.h"
#include "event/select.h"
#include "perfdata/read.h"
#include "spec/spec.h"
#include "stats/distribution.h"

/* A longer silence in a recording is skipped: a wrong timestamp must not fill the disk. */
#define MOST_EMPTY_INTERVALS 1000

#define ARG(field) offsetof(struct feed_args, field)

const struct opt feed_opts[] = {
	{ 0, "by", "KEY[,KEY]", OPT_CALL, ARG(by),
	  "a row for each value of a variable, a context value, comm, pid, tid, cpu or func",
	  feed_add_keys },
	{ 0, "max-groups", "N", OPT_NUMBER, ARG(max_groups),
	  "after N rows (10000), new values go to one row, (other)" },
	{ 'I', "interval-print", "MS", OPT_MILLIS, ARG(interval),
	  "print and start afresh this often" },
	{ 0, "interval", "MS", OPT_MILLIS, ARG(interval) },
	{ 0, "interval-count", "N", OPT_NUMBER, ARG(interval_count), "stop after N intervals" },
	{ 'i', "input", "FILE", OPT_TEXT, ARG(input), "read a recording; - is standard input" },
	{ 'o', "output", "FILE", OPT_TEXT, ARG(output), "write the results to FILE" },
	{ 0, "json", NULL, OPT_FLAG, ARG(json), "print one JSON object a line" },
	{ .kind = OPT_INCLUDE, .offset = ARG(select), .table = select_opts },
	{ 0 },
};

bool feed_add_keys(void *field, const char *arg, struct arena *a, struct err *e)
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

void feed_init(struct feed_args *args)
{
	args->max_groups = GROUPS_DEFAULT_LIMIT;
}

static void want_keys(struct feed *f, const struct strings *keys)
{
	for (size_t i = 0; i < keys->n; i++)
		if (!event_key_is_builtin(keys->at[i]))
			*ARENA_PUSH(f->arena, &f->args->select.run.extra_values) = keys->at[i];
}

/* The first thing given that only a live run can do, or NULL. */
static const char *live_only(const struct feed *f, char **command)
{
	const struct run_options *run = &f->args->select.run;
	const struct target *target = &run->target;
	const struct {
		bool is_given;
		const char *name;
	} options[] = {
		{ *command, "a command" },
		{ target->pids.n, "-p" },
		{ target->tids.n, "-t" },
		{ target->cpus.n, "-C" },
		{ target->all, "-a" },
		{ target->user, "-u" },
		{ target->cgroup, "-G" },
		{ target->no_inherit, "--no-inherit" },
		{ run->tap.delay_ns, "--delay" },
		{ run->tap.duration_ns, "a time limit" },
		{ run->tap.counters.n, "--counters" },
		{ run->max_hits, "--max-hits" },
		{ f->args->select.file, "--exec" },
		{ f->args->select.stacks.mode != STACKS_NONE, "-g" },
	};

	for (size_t i = 0; i < COUNT(options); i++)
		if (options[i].is_given)
			return options[i].name;
	for (size_t i = 0; i < run->requests.n; i++) {
		const struct request *request = &run->requests.at[i];

		if (request->role != REQUEST_SHOWN)
			return "--context";
		if (request->kind == REQUEST_PLAN)
			return "--plan";
		if (request->kind == REQUEST_SPEC && !f->as_calls)
			return "--probe";
	}
	return NULL;
}

static struct source *open_recording(struct feed *f, char **command, struct err *e)
{
	const char *path = f->args->input, *misfit = live_only(f, command);

	if (path[0] == '-' && path[1]) {
		err_set(e, ERR_USAGE, "-i takes a recording, not '%s'", path);
		err_remedy(e, "perf's -i is --no-inherit here");
		return NULL;
	}
	if (misfit) {
		err_set(e, ERR_USAGE, "-i reads a recording, so %s does not apply", misfit);
		err_remedy(e, "choose events with -e and --filter; perf's -i is --no-inherit here");
		return NULL;
	}
	if (!cmd_spares_recording(path, "-o", f->args->output, e))
		return NULL;

	const struct select_args *select = &f->args->select;
	struct source *source = perfdata_open(path, e);
	if (!source || (switches_wrap(&source, &select->switches, e) &&
			select->run.before_start(select->run.before_start_context, e)))
		return source;
	source->close(source);
	return NULL;
}

static bool check_keys(void *feed, struct source *source, struct err *e)
{
	struct feed *f = feed;

	f->source = source;
	return feed_keys(f, "--by", &f->args->by, false, e) &&
	       feed_keys(f, "--hist", &f->args->histograms, true, e);
}

bool feed_open(struct feed *f, char **command, struct err *e)
{
	struct feed_args *args = f->args;

	if (args->interval && args->interval < NS_PER_MS)
		return err_set(e, ERR_USAGE, "-I takes 1 ms or more");
	if (args->interval_count && !args->interval)
		return err_set(e, ERR_USAGE, "--interval-count needs -I");
	if (!args->max_groups)
		return err_set(e, ERR_USAGE, "--max-groups takes 1 or more");
	want_keys(f, &args->by);
	want_keys(f, &args->histograms);
	args->select.check = check_keys;
	args->select.check_context = f;
	f->source = args->input ? open_recording(f, command, e)
				: options_open(&args->select, command, e);
	return f->source;
}

void feed_choose(struct feed *f)
{
	const struct run_options *run = &f->args->select.run;

	if (f->args->input && run->requests.n)
		f->source = select_stage(f->source, run->requests.at, run->requests.n, f->as_calls);
}

bool feed_wants(const struct feed *f, const struct event_desc *desc)
{
	const struct run_options *run = &f->args->select.run;
	const struct run *live = f->source->info->run;

	if (live) {
		size_t i = run_request_of(live, desc);

		return i >= run->requests.n || run->requests.at[i].role == REQUEST_SHOWN;
	}
	for (size_t i = 0; i < run->requests.n; i++)
		if (select_matches(&run->requests.at[i], desc, f->as_calls))
			return true;
	return !run->requests.n;
}

static bool check_recorded(struct feed *f, const struct request *request, struct err *e)
{
	const struct source_info *info = f->source->info;
	struct suggest near = { .wanted = request->text };

	for (size_t i = 0; i < info->n_descs; i++) {
		const struct event_desc *desc = info->descs[i];

		if (select_matches(request, desc, f->as_calls))
			return true;
		suggest_offer(&near,
			      strchr(request->text, ':')
				      ? arena_printf(f->arena, "%s:%s", desc->group, desc->name)
				      : desc->name);
	}
	err_set(e, ERR_NOT_FOUND, "%s holds no event '%s'", f->args->input, request->text);
	return err_remedy(e, "%s",
			  near.n ? suggest_text(&near, f->arena)
				 : "'vartap evlist' lists its events");
}

static void wake_for_interval(struct feed *f)
{
	struct run *run = f->source->info->run;

	if (run && f->args->interval)
		run_wake_at(run, f->start + f->to + f->args->interval);
}

bool feed_start(struct feed *f, struct err *e)
{
	const struct run_options *run = &f->args->select.run;

	if (!f->args->input) {
		f->start = f->now = f->source->info->start_time;
		wake_for_interval(f);
		return true;
	}
	/* A pipe has described all its events by the time of its first hit, when time starts. */
	do {
		if (!f->source->next(f->source, &f->ahead, e))
			return false;
	} while (f->ahead.kind == EVENT_TASK || f->ahead.kind == EVENT_LOST);
	f->has_ahead = true;
	for (size_t i = 0; i < run->requests.n; i++)
		if (!check_recorded(f, &run->requests.at[i], e))
			return false;
	return true;
}

/* A search for a key among all the values that hits can have. */
struct key_lookup {
	const char *name;
	bool is_found, is_number;
	struct suggest near;
	struct strings known;
	struct arena *arena;
};

static void consider(struct key_lookup *l, const struct field *field)
{
	size_t i = 0;

	if (str_equal(field->key, l->name) || str_equal(field->name, l->name)) {
		l->is_found = true;
		l->is_number |= summary_takes(field->type);
	}
	while (i < l->known.n && !str_equal(l->known.at[i], field->key))
		i++;
	if (i == l->known.n && l->known.n < 20)
		*ARENA_PUSH(l->arena, &l->known) = field->key;
	suggest_offer(&l->near, field->key);
}

static struct key_lookup look_up(const struct feed *f, const char *name)
{
	const struct source_info *info = f->source->info;
	struct key_lookup l = { .name = name, .near.wanted = name, .arena = f->arena };

	for (size_t i = 0; i < info->n_descs; i++) {
		const struct event_desc *desc = info->descs[i];
		/* A call has its entry's values, though only its return need be named. */
		bool counts = f->as_calls || feed_wants(f, desc);

		for (size_t k = 0; counts && k < desc->n_fields; k++)
			consider(&l, &desc->fields[k]);
	}
	for (size_t i = 0; i < info->context_keys.n; i++)
		consider(&l, info->context_fields[i]);
	for (size_t i = 0; event_builtin_name(i); i++) {
		const char *builtin = event_builtin_name(i);

		if (builtin[0] != '$' && !str_starts(builtin, "common_"))
			consider(&l,
				 &(struct field){ builtin, builtin, event_builtin_type(builtin) });
	}
	if (!l.is_found && event_key_is_builtin(name))
		consider(&l, &(struct field){ name, name, event_builtin_type(name) });
	return l;
}

static bool no_such_key(const struct key_lookup *l, const char *option, struct err *e)
{
	struct out known = { 0 };

	err_set(e, ERR_NOT_FOUND, "%s: no event has a value '%s'", option, l->name);
	if (l->near.n)
		return err_remedy(e, "%s", suggest_text(&l->near, l->arena));
	for (size_t i = 0; i < l->known.n; i++)
		out_printf(&known, "%s%s", i ? ", " : "", l->known.at[i]);
	return err_remedy(e, "these can be used: %s", out_take(&known, l->arena));
}

struct event_key *feed_keys(struct feed *f, const char *option, const struct strings *names,
			    bool numbers_only, struct err *e)
{
	struct event_key *keys = arena_array(f->arena, names->n, sizeof(*keys));

	for (size_t i = 0; i < names->n; i++) {
		struct key_lookup l = look_up(f, names->at[i]);
		struct spec_value value;
		struct err ignored;

		/* The key of NAME=VALUE:TYPE is less than its text. */
		if (!l.is_found && spec_parse_value(l.name, f->arena, &value, &ignored))
			l = look_up(f, value.alias ? value.alias : value.expr->text);
		if (!l.is_found) {
			no_such_key(&l, option, e);
			return NULL;
		}
		if (numbers_only && !l.is_number) {
			err_set(e, ERR_USAGE, "%s takes a number, which '%s' is not", option,
				l.name);
			err_remedy(e, "--by %s counts the hits for each of its values", l.name);
			return NULL;
		}
		event_key_init(&keys[i], l.name);
	}
	return keys;
}

bool feed_groups(struct feed *f, struct groups *groups, struct err *e)
{
	groups->keys = feed_keys(f, "--by", &f->args->by, false, e);
	groups->n_keys = f->args->by.n;
	groups->limit = f->args->max_groups;
	return groups->keys;
}

static void end_interval(struct feed *f, uint64_t to)
{
	uint64_t lost = f->source->info->lost;

	f->from = f->to;
	f->to = MAX(to, f->to);
	f->lost = lost - MIN(f->lost_before, lost);
	f->lost_before = lost;
}

/* Whether the latest event lies beyond the current interval, which is then ended. */
static bool passes_interval(struct feed *f)
{
	const struct run *run = f->source->info->run;
	const struct tap_options *tap = &f->args->select.run.tap;
	uint64_t length = f->args->interval, elapsed = f->now - f->start;

	if (!length || elapsed < f->to || elapsed - f->to < length)
		return false;
	/* An interval that ends with the run is left to be its last. */
	if (tap->duration_ns && f->to + length >= tap->delay_ns + tap->duration_ns)
		return false;
	uint64_t n_passed = (elapsed - f->to) / length;
	/* The kernel's counters can only be read for the present. */
	bool leaps = (run && run_counts_only(run)) ||
		     (n_passed > MOST_EMPTY_INTERVALS && f->interval_is_empty);
	end_interval(f, f->to + (leaps ? n_passed : 1) * length);
	f->interval_is_empty = true;
	f->n_intervals++;
	wake_for_interval(f);
	return true;
}

static void advance_clock(struct feed *f, const struct event *event)
{
	bool is_live = !f->args->input;

	if (event->kind == EVENT_UNPAIRED || (!is_live && event->kind != EVENT_HIT))
		return;
	if (!is_live && !f->start)
		f->start = event->time;
	f->now = MAX(f->now, event->time);
}

enum feed_step feed_next(struct feed *f, struct event *event, struct err *e)
{
	for (;;) {
		if (f->has_ahead) {
			*event = f->ahead;
			f->has_ahead = false;
		} else if (!f->source->next(f->source, event, e)) {
			end_interval(f, f->now - f->start);
			return FEED_FAILED;
		}
		advance_clock(f, event);
		if (passes_interval(f)) {
			f->ahead = *event;
			f->has_ahead = true;
			return f->n_intervals == f->args->interval_count ? FEED_END : FEED_INTERVAL;
		}
		switch (event->kind) {
		case EVENT_HIT:
		case EVENT_UNPAIRED:
			f->interval_is_empty = false;
			return FEED_EVENT;
		case EVENT_TICK:
			return FEED_PAUSE;
		case EVENT_END:
			end_interval(f, f->now - f->start);
			return FEED_END;
		default:
			break;
		}
	}
}

int feed_close(struct feed *f, bool has_run)
{
	const struct source_info *info = f->source->info;

	if (has_run && info->run)
		return options_finish(f->source);
	if (has_run && info->lost)
		notice_warning("%" PRIu64 " hits were lost while %s was recorded", info->lost,
			       f->args->input);
	f->source->close(f->source);
	return 0;
}
