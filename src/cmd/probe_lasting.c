/* probe_lasting.c - vartap probe -a, -D, -d and -l: lasting probes. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/notice.h"
#include "base/sort.h"
#include "cmd/probe.h"
#include "dwarf/lines.h"
#include "fetch/pausing.h"
#include "host/features.h"
#include "host/kernel_image.h"
#include "live/lasting.h"
#include "live/moving_code.h"
#include "tracefs/janitor.h"
#include "tracefs/named.h"

/* Names plans as kernel events, and adds them all or none; -D prints their lines. */

struct probe_batch {
	struct probe_context *context;
	struct tracefs *tracefs; /* NULL for -D, and for a dry run without access */
	struct kernel_limits limits;
	struct hash taken; /* "GROUP:NAME" */
	struct hash ours;  /* the plans' names in the spec at hand, each with its last suffix */
	struct hash plain; /* the same names, all known in advance, which no suffix may make */
	struct {
		struct named_event *at;
		size_t n, cap;
	} events;
	size_t n_added;
	const struct module *checked; /* the latest that was found not to move its code */
};

static const char *full_name(struct probe_batch *b, const char *group, const char *name)
{
	return arena_printf(b->context->arena, "%s:%s", group, name);
}

static const char *event_name(struct probe_batch *b, const struct named_event *event)
{
	return full_name(b, event->plan.group, event->plan.name);
}

static const char *join(const struct strings *words, struct arena *a)
{
	struct out o = { 0 };

	for (size_t i = 0; i < words->n; i++)
		out_printf(&o, "%s%s", i ? ", " : "", words->at[i]);
	return out_take(&o, a);
}

/* A spec's first site must get the plain name; its further ones get the next free numbers. */
static const char *choose_name(struct probe_batch *b, const struct plan *plan, struct err *e)
{
	const char *wanted = full_name(b, plan->group, plan->name);

	if (pausing_is_needed(&plan->program)) {
		err_format(e, ERR_USAGE,
			   "%s needs its thread paused, which a lasting probe cannot do", wanted);
		err_format_remedy(e, "give the spec or the plan to 'vartap record --pause'");
		return NULL;
	}
	size_t **number = (size_t **)hash_put_str(&b->ours, wanted);

	if (!*number && !b->context->args->force && hash_get_str(&b->taken, wanted)) {
		err_format(e, ERR_SYSTEM, "event \"%s\" already exists", wanted);
		err_format_remedy(e,
				  "delete it with 'vartap probe -d %s', add another with -f, or "
				  "choose a name: NAME=SPEC",
				  wanted);
		return NULL;
	}
	if (!*number)
		*number = ARENA_NEW(b->context->arena, size_t);
	for (;; ++**number) {
		const char *name = named_numbered(plan->name, **number, b->context->arena);
		const char *full = full_name(b, plan->group, name);

		if (!hash_get_str(&b->taken, full) &&
		    !(**number && hash_get_str(&b->plain, full))) {
			*hash_put_str(&b->taken, full) = b;
			return name;
		}
	}
}

static void begin_spec(struct probe_batch *b, const struct plan *plans, size_t n)
{
	hash_free(&b->ours);
	hash_free(&b->plain);
	/* Like perf's, -D describes each spec as if it came alone. */
	if (b->context->args->has_definition)
		hash_free(&b->taken);
	for (size_t i = 0; i < n && str_equal(plans[i].spec, plans->spec); i++)
		*hash_put_str(&b->plain, full_name(b, plans[i].group, plans[i].name)) = b;
}

static bool name_events(struct probe_batch *b, const struct plan_list *plans, struct err *e)
{
	struct arena *a = b->context->arena;

	for (size_t i = 0; i < plans->n; i++) {
		const struct plan *plan = &plans->at[i];

		if (!i || !str_equal(plan->spec, plan[-1].spec))
			begin_spec(b, plan, plans->n - i);
		if (janitor_is_group(plan->group))
			return err_set(e, ERR_USAGE, "the group %s is kept for temporary probes",
				       plan->group);

		const char *name = choose_name(b, plan, e);
		if (!name || !named_make(plan, name, &b->limits, a, ARENA_PUSH(a, &b->events), e))
			return false;
	}
	return true;
}

static void tell_what_perf_misses(struct probe_batch *b, const struct named_event *event)
{
	struct arena *a = b->context->arena;
	const struct program *p = &event->plan.program;
	const char *name = event_name(b, event);

	for (size_t i = 0; i < event->plan.n_shown; i++)
		if (p->values[i].never != VALUE_OK)
			NOTICE_FEW(notice, "%s has no field for %s: <%s>", name, p->fields[i].key,
				   value_reason(p->values[i].never));
	if (event->left_out.n)
		NOTICE_FEW(notice, "in %s, perf and ftrace will not see %s; vartap will", name,
			   notice_list(&event->left_out, a));
	if (event->raw.n)
		NOTICE_FEW(notice,
			   "in %s, perf and ftrace will see only the raw bits of %s, as NAME_raw; "
			   "vartap will show the value",
			   name, notice_list(&event->raw, a));
	if (event->plan.condition)
		NOTICE_FEW(notice,
			   "in %s, perf and ftrace will not see the condition, and get every hit; "
			   "vartap will apply it",
			   name);
	if (event->stands_at_entry)
		NOTICE_FEW(
			notice,
			"%s has no return instruction of its own, so perf and ftrace will get its "
			"hits as each call starts; vartap will see the returns",
			name);
	if (event->counts_loops)
		NOTICE_FEW(
			notice,
			"in %s, perf and ftrace will get a hit for each turn of a loop that starts "
			"at the entry; vartap will get one for each call",
			name);
	if (event->misses_tail_calls && !event->stands_at_entry)
		NOTICE_FEW(
			notice,
			"in %s, perf and ftrace will not see calls that end in a jump to another "
			"function; vartap will",
			name);
}

static void free_batch(struct probe_batch *b)
{
	hash_free(&b->taken);
	hash_free(&b->ours);
	hash_free(&b->plain);
}

bool probe_define(struct probe_context *c, struct err *e)
{
	struct probe_batch b = { .context = c, .limits = features_limits() };
	struct plan_list plans = { 0 };
	bool ok = probe_compile(c, &plans, e) && name_events(&b, &plans, e);

	for (size_t i = 0; ok && i < b.events.n; i++) {
		const struct named_event *event = &b.events.at[i];

		tell_what_perf_misses(&b, event);
		for (size_t j = 0; j < event->lines.n; j++) {
			out_safe(&c->out, tracefs_line(&event->lines.at[j], c->arena));
			out_char(&c->out, '\n');
		}
	}
	free_batch(&b);
	return ok;
}

/* What would be lost without the event's state, or NULL. */
static const char *needs_state(struct probe_batch *b, const struct named_event *event)
{
	struct strings lost = { 0 };
	struct arena *a = b->context->arena;

	for (size_t i = 0; i < event->left_out.n; i++)
		*ARENA_PUSH(a, &lost) = event->left_out.at[i];
	for (size_t i = 0; i < event->raw.n; i++)
		*ARENA_PUSH(a, &lost) = event->raw.at[i];
	if (event->plan.condition)
		*ARENA_PUSH(a, &lost) = "the condition";
	if (event->misses_tail_calls)
		*ARENA_PUSH(a, &lost) = "the returns after a tail call";
	if (event->counts_loops)
		*ARENA_PUSH(a, &lost) = "telling calls from turns of a loop";
	return lost.n ? join(&lost, a) : NULL;
}

/* `e` says why the event can have no state. True if it does without. */
static bool can_do_without_state(struct probe_batch *b, const struct named_event *event,
				 struct err *e)
{
	const char *lost = needs_state(b, event);

	if (!lost) {
		notice_verbose("%s has no state file: %s", event_name(b, event), e->cause);
		return true;
	}
	err_set(e, e->kind, "%s needs a state file for %s: %s", event_name(b, event), lost,
		e->cause);
	return err_remedy(e,
			  "leave that out, or use 'vartap trace' or 'record --probe', which need "
			  "no file");
}

static bool check_event(struct probe_batch *b, const struct named_event *event, struct err *e)
{
	const struct plan *plan = &event->plan;
	const char *name = event_name(b, event),
		   *instead = "use 'vartap trace' or 'record --probe'";

	if (plan->module->elf->arch != arch_host()) {
		err_set(e, ERR_UNSUPPORTED, "%s is built for %s, and cannot run on this host",
			plan->module->path, plan->module->elf->arch->name);
		return err_remedy(e, "--export writes a plan for a host where it can");
	}
	if (plan->module != b->checked && !plan->module->kernel &&
	    !b->context->args->run.code_stays && !moving_code_check_file(plan->module, e))
		return false;
	b->checked = plan->module;
	if (plan->semaphore_needs_started) {
		err_set(e, ERR_UNSAFE,
			"%s cannot be a lasting probe: in a starting %s, the kernel would raise "
			"the "
			"wrong word as the marker's semaphore",
			name, path_base(plan->module->path));
		return err_remedy(e,
				  "%s on a command or with -p, or link with "
				  "-z separate-loadable-segments",
				  instead);
	}
	if (b->tracefs && event->lines.n > 1 && !tracefs_has(b->tracefs, TRACEFS_MULTI_SITE)) {
		err_set(e, ERR_UNSUPPORTED,
			"%s has %zu exits, and this kernel allows one address for each event", name,
			event->lines.n);
		return err_remedy(e, "%s", instead);
	}
	return true;
}

static bool add_event(struct probe_batch *b, const struct named_event *event, struct err *e)
{
	for (size_t i = 0; i < event->lines.n; i++) {
		struct tracefs_probe line = event->lines.at[i];

		if (line.semaphore_offset && !tracefs_has(b->tracefs, TRACEFS_SEMAPHORES)) {
			NOTICE_FEW(notice_warning,
				   "this kernel cannot raise the semaphore of %s, so the program "
				   "may skip it",
				   event_name(b, event));
			line.semaphore_offset = 0;
		}
		if (!tracefs_add(b->tracefs, &line, event->plan.module->elf->fd, e))
			return false;
		b->n_added += !i;
	}
	return true;
}

static void roll_back(struct probe_batch *b)
{
	while (b->n_added) {
		const struct plan *plan = &b->events.at[--b->n_added].plan;
		struct err e;

		if (tracefs_delete(b->tracefs, plan->group, plan->name, &e))
			state_remove(plan->group, plan->name);
		else
			notice_warning("%s", e.cause);
	}
}

static const int ending_signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGALRM, SIGUSR1, SIGUSR2 };

static bool check_not_interrupted(struct err *e)
{
	struct sigaction action;
	sigset_t pending;

	sigpending(&pending);
	for (size_t i = 0; i < COUNT(ending_signals); i++)
		if (sigismember(&pending, ending_signals[i]) == 1 &&
		    sigaction(ending_signals[i], NULL, &action) == 0 &&
		    action.sa_handler != SIG_IGN)
			return err_set(e, ERR_SYSTEM, "interrupted; no probe was added");
	return true;
}

static bool add_and_save(struct probe_batch *b, struct err *e)
{
	struct tracefs_probe_list listed = { 0 };

	for (size_t i = 0; i < b->events.n; i++)
		if (!add_event(b, &b->events.at[i], e) || !check_not_interrupted(e))
			return false;
	if (!tracefs_list(b->tracefs, b->context->arena, &listed, e))
		return false;
	for (size_t i = 0; i < b->events.n; i++)
		if (!lasting_save(b->tracefs, &listed, &b->events.at[i].plan, e) &&
		    !can_do_without_state(b, &b->events.at[i], e))
			return false;
	return check_not_interrupted(e);
}

/* In the supervisor, which does not know how far the batch got. Its names were all free, and the
 * lock on lasting probes is still held. */
static void undo_if_killed(void *batch, bool is_orphaned)
{
	const struct probe_batch *b = batch;

	for (size_t i = 0; is_orphaned && i < b->events.n; i++) {
		const struct plan *plan = &b->events.at[i].plan;

		if (tracefs_try_delete(b->tracefs, plan->group, plan->name) != EBUSY)
			state_remove(plan->group, plan->name);
	}
}

/* A signal waits until the probes are all there or all gone. */
static bool add_all_or_none(struct probe_batch *b, struct err *e)
{
	struct supervisor *supervisor = supervisor_start(
		(struct supervisor_duty){ .context = b, .finish = undo_if_killed }, e);
	sigset_t held, before;

	if (!supervisor)
		return false;
	sigemptyset(&held);
	for (size_t i = 0; i < COUNT(ending_signals); i++)
		sigaddset(&held, ending_signals[i]);
	sigprocmask(SIG_BLOCK, &held, &before);

	bool ok = add_and_save(b, e);
	if (!ok)
		roll_back(b);
	supervisor_stop(supervisor);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return ok;
}

static void print_asked_value(struct out *o, const struct spec_value *value)
{
	const struct expr *member = value->expr;

	while (member->kind == EXPR_INDEX)
		member = member->of;
	out_char(o, ' ');
	if (value->alias)
		out_printf(o, "%s=", value->alias);
	else if (!value->type.text && (member->kind == EXPR_ARROW || member->kind == EXPR_MEMBER))
		out_printf(o, "%s=", member->name);
	out_str(o, value->expr->text);
	if (value->type.text)
		out_printf(o, ":%s", value->type.text);
}

/* perf moves the source file to the end: post:3@ledger.c, @ledger.c:36. */
static void print_asked_point(struct out *o, const struct spec *spec)
{
	const char *function = spec->function ? spec->function : "";

	if (spec->place == SPEC_MARKER)
		out_printf(o, "%%%s", spec->marker);
	else if (!spec->source || spec->place == SPEC_PATTERN)
		out_str(o, spec->point);
	else if (!spec->function)
		out_printf(o, "@%s:%u", spec->source, spec->line);
	else if (spec->place == SPEC_LINE)
		out_printf(o, "%s:%u@%s", function, spec->line, spec->source);
	else if (spec->place == SPEC_OFFSET)
		out_printf(o, "%s+%llu@%s", function, (unsigned long long)spec->offset,
			   spec->source);
	else
		out_printf(o, "%s%s@%s", function, spec->place == SPEC_RETURN ? "%return" : "",
			   spec->source);
}

static const char *describe(struct probe_batch *b, const struct named_event *event)
{
	struct arena *a = b->context->arena;
	struct out o = { 0 };
	struct spec spec;
	struct err ignored;

	if (!spec_parse(event->plan.spec, a, &spec, &ignored))
		spec = (struct spec){ .point = event->plan.name };
	out_printf(&o, "  %-20s (on ", event_name(b, event));
	print_asked_point(&o, &spec);
	if (!event->plan.module->kernel)
		out_printf(&o, " in %s", event->plan.module->path);
	out_str(&o, spec.values.n ? " with" : "");
	for (size_t i = 0; i < spec.values.n; i++)
		print_asked_value(&o, &spec.values.at[i]);
	if (spec.condition)
		out_printf(&o, " if %s", spec.condition_text);
	out_char(&o, ')');
	return out_take(&o, a);
}

static void report_added(struct probe_batch *b, struct out *o)
{
	bool several = b->events.n > 1;

	out_printf(o, "Added new event%s:\n", several ? "s" : "");
	for (size_t i = 0; i < b->events.n; i++) {
		out_safe(o, describe(b, &b->events.at[i]));
		out_char(o, '\n');
	}
	out_printf(o, "\nYou can now use %s in vartap and in perf, such as:\n\n",
		   several ? "them" : "it");
	out_printf(o, "\tvartap record -e %s -a sleep 1\n\n",
		   event_name(b, &b->events.at[b->events.n - 1]));
}

static bool probe_is_to_be_deleted(const struct probe_context *c,
				   const struct tracefs_probe *probe);

static bool learn_kernel(struct probe_batch *b, struct err *e)
{
	struct tracefs_probe_list listed = { 0 };

	if (!tracefs_list(b->tracefs, b->context->arena, &listed, e))
		return false;
	for (size_t i = 0; i < listed.n; i++) {
		const struct tracefs_probe *probe = &listed.at[i];

		if (!b->context->args->dry_run || !probe_is_to_be_deleted(b->context, probe))
			*hash_put_str(&b->taken, full_name(b, probe->group, probe->name)) = b;
	}
	return true;
}

/* Finding a feature means adding a trial probe, so only those that the lines use are tried. */
static bool kernel_lacks_a_feature(struct probe_batch *b)
{
	for (size_t i = 0; b->tracefs && i < b->events.n; i++) {
		const char *args = b->events.at[i].lines.at[0].args;

		if (strchr(args, '[') && !tracefs_has(b->tracefs, TRACEFS_ARRAYS))
			b->limits.has_arrays = false;
		if (strchr(args, '\\') && !tracefs_has(b->tracefs, TRACEFS_IMMEDIATES))
			b->limits.has_immediates = false;
	}
	return !b->limits.has_arrays || !b->limits.has_immediates;
}

static bool prepare_events(struct probe_batch *b, const struct plan_list *plans, struct err *e)
{
	if ((b->tracefs && !learn_kernel(b, e)) || !name_events(b, plans, e))
		return false;

	bool again = kernel_lacks_a_feature(b);
	for (size_t i = 0; i < b->events.n; i++) {
		struct named_event *event = &b->events.at[i];

		if (again && !named_make(&plans->at[i], event->plan.name, &b->limits,
					 b->context->arena, event, e))
			return false;
		if (!check_event(b, event, e))
			return false;
	}
	return true;
}

static bool add_plans(struct probe_context *c, struct tracefs *t, const struct plan_list *plans,
		      struct out *report, struct err *e)
{
	struct probe_batch b = { .context = c, .tracefs = t, .limits = features_limits() };
	bool ok = prepare_events(&b, plans, e) && (c->args->dry_run || add_all_or_none(&b, e));

	for (size_t i = 0; ok && i < b.events.n; i++) {
		for (size_t j = 0; j < b.events.at[i].lines.n; j++)
			notice_verbose("%s", tracefs_line(&b.events.at[i].lines.at[j], c->arena));
		tell_what_perf_misses(&b, &b.events.at[i]);
	}
	if (ok)
		report_added(&b, report);
	free_batch(&b);
	return ok;
}

static bool probe_delete(struct probe_context *c, struct tracefs *t, struct out *report,
			 struct err *e);

static bool change_probes(struct probe_context *c, struct tracefs *t, const struct plan_list *plans,
			  struct out *report, struct err *e)
{
	int lock = t ? lasting_lock(t) : -1;

	if (lock >= 0 && !c->args->dry_run)
		lasting_tidy(t);

	bool ok = !c->args->deletes.n || probe_delete(c, t, report, e);
	/* `-d NAME -a SPEC` replaces a probe, whether or not it is there. */
	if (plans->n && (ok || e->kind == ERR_NOT_FOUND))
		ok = add_plans(c, t, plans, report, e);
	if (lock >= 0)
		close(lock);
	return ok;
}

bool probe_change(struct probe_context *c, struct err *e)
{
	struct plan_list plans = { 0 };
	struct tracefs tracefs;
	struct out report = { 0 };

	if (!probe_compile(c, &plans, e))
		return false;

	bool has_access = tracefs_open(&tracefs, e) && tracefs_check_writable(&tracefs, e);
	bool ok = (has_access || (c->args->dry_run && !c->args->deletes.n)) &&
		  change_probes(c, has_access ? &tracefs : NULL, &plans, &report, e);
	tracefs_close(&tracefs);

	/* As perf's, the report goes to standard error. */
	const char *text = out_take(&report, c->arena);
	if (notice_level() != NOTICE_QUIET)
		file_write_all(STDERR_FILENO, text, strlen(text));
	if (ok && c->args->dry_run)
		notice("that was a dry run: nothing was changed");
	return ok;
}

/* Lists and deletes the kernel's uprobes, whichever tool added them. */

#define RETURN_SUFFIX "__return"
#define SHOWN_PATH_LENGTH 30

/* An event also goes by the names FUNC%return and GROUP:FUNC%return, on each of its sites. */
static const char *return_spelling(const char *name, struct arena *a)
{
	const char *suffix = strstr(name, RETURN_SUFFIX);
	const char *rest = suffix ? suffix + strlen(RETURN_SUFFIX) : "";

	if (!suffix || rest[strspn(rest, "_0123456789")])
		return name;
	return arena_printf(a, "%.*s%%return", (int)(suffix - name), name);
}

/* A run's temporary probes are its own, whatever the filter says. */
static bool is_chosen(const struct tracefs_probe *probe, const char *filter, struct arena *a)
{
	const char *as_return = return_spelling(probe->name, a);
	const char *const names[] = {
		probe->name,
		as_return,
		arena_printf(a, "%s:%s", probe->group, probe->name),
		arena_printf(a, "%s:%s", probe->group, as_return),
		NULL,
	};

	return !janitor_is_group(probe->group) &&
	       probe_filter_matches(filter + str_starts(filter, "%sdt_"), names);
}

static int by_name(const void *a, const void *b)
{
	const struct tracefs_probe *x = a, *y = b;
	int order = strcmp(x->group, y->group);

	return order ? order : strcmp(x->name, y->name);
}

/* perf's order, which is that of the lines' text. */
static int by_line(const void *a, const void *b)
{
	const struct tracefs_probe *x = a, *y = b;
	int order = x->is_return != y->is_return ? x->is_return - y->is_return : by_name(a, b);

	return order ? order : COMPARE(x->offset, y->offset);
}

/* Another tool's kprobe may guard the whole host, so no glob takes it unless -x kernel asks. */
static bool is_spared(const struct probe_context *c, const struct tracefs_probe *probe,
		      const char *filter)
{
	const char *file = c->args->first_file;

	return probe->is_kprobe && strpbrk(filter, "*?[!") && !lasting_is_ours(probe, c->arena) &&
	       !(file && (str_equal(file, "kernel") || str_equal(file, KERNEL_IMAGE_NAME)));
}

static bool probe_is_to_be_deleted(const struct probe_context *c, const struct tracefs_probe *probe)
{
	for (size_t i = 0; i < c->args->deletes.n; i++)
		if (is_chosen(probe, c->args->deletes.at[i], c->arena) &&
		    !is_spared(c, probe, c->args->deletes.at[i]))
			return true;
	return false;
}

static bool check_deletes(const struct strings *deletes, struct err *e)
{
	for (size_t i = 0; i < deletes->n; i++) {
		if (!*deletes->at[i])
			return err_set(e, ERR_USAGE, "--del needs the name of an event");
		if (!probe_filter_check(deletes->at[i], e))
			return false;
	}
	return true;
}

/* Its reports go to `report`. */
static bool probe_delete(struct probe_context *c, struct tracefs *t, struct out *report,
			 struct err *e)
{
	struct tracefs_probe_list listed = { 0 };
	size_t n_matched = 0;
	bool ok = true;

	if (!check_deletes(&c->args->deletes, e) || !tracefs_list(t, c->arena, &listed, e))
		return false;
	SORT_LIST(&listed, by_name);
	for (size_t i = 0; i < listed.n; i++) {
		const struct tracefs_probe *probe = &listed.at[i];
		struct err failure;

		if ((i && !by_name(probe, probe - 1)) || !probe_is_to_be_deleted(c, probe))
			continue;
		n_matched++;
		if (c->args->dry_run || tracefs_delete(t, probe->group, probe->name, &failure)) {
			if (!c->args->dry_run)
				state_remove(probe->group, probe->name);
			out_printf(report, "Removed event: %s:%s\n", probe->group, probe->name);
		} else if (ok && failure.kind != ERR_NOT_FOUND) {
			*e = failure;
			ok = false;
		}
	}
	if (n_matched)
		return ok;
	err_set(e, ERR_NOT_FOUND, "\"%s\" does not hit any event", c->args->deletes.at[0]);
	return err_remedy(e, "'vartap probe --list' shows the probes");
}

static const char *short_path(const char *path)
{
	size_t length = strlen(path);

	if (length <= SHOWN_PATH_LENGTH)
		return path;

	const char *slash = strchr(path + length - SHOWN_PATH_LENGTH, '/');
	return slash ? slash + 1 : path_base(path);
}

/* FUNC[:LINE][%return]@SRC, with the line counted from the function's first. */
static bool print_source_place(struct out *o, struct site *site, const char *kind, struct arena *a)
{
	if (site->vaddr == site->func_vaddr)
		site->scopes.n = MIN(site->scopes.n, 1);

	const struct die *function = site_innermost_function(&site->scopes);
	const char *name = function ? die_qualified_name(function, a) : NULL;
	const char *file = function ? lines_file_of(function, DW_AT_decl_file) : NULL;
	uint64_t first_line;

	if (!name || !file || !die_number(function, DW_AT_decl_line, &first_line))
		return false;
	if (site->vaddr == site->func_vaddr)
		site->line = (uint32_t)first_line;
	else if (!site->file || !str_equal(site->file, file) || site->line < first_line)
		return false;
	out_str(o, name);
	if (site->line > first_line)
		out_printf(o, ":%" PRIu64, site->line - first_line);
	out_printf(o, "%s@%s", kind, short_path(file));
	return true;
}

static const char *marker_at(struct module *m, uint64_t vaddr, struct arena *a)
{
	struct sdt_list markers = { 0 };
	struct err ignored;

	sdt_read(m->elf, a, &markers, &ignored);
	for (size_t i = 0; i < markers.n; i++)
		if (markers.at[i].vaddr == vaddr)
			return markers.at[i].name;
	return NULL;
}

static bool is_exit(const struct tracefs_probe *probe, struct module *m, uint64_t vaddr,
		    struct arena *a)
{
	struct insn insn;

	return return_spelling(probe->name, a) != probe->name &&
	       m->elf->arch->decode(elf_bytes_at(m->elf, vaddr), vaddr, &insn) &&
	       insn.kind == INSN_RETURN;
}

/* perf counts from the start of the kernel's code, and so does vartap for a shared name. */
static void print_kernel_place(struct probe_context *c, struct out *o,
			       const struct tracefs_probe *probe)
{
	bool is_from_start =
		str_starts(probe->path, "_text+") || str_starts(probe->path, "_stext+");
	struct err ignored;
	struct module *m = is_from_start ? binaries_kernel(c->files, NULL, &ignored) : NULL;
	uint64_t address = m ? kernel_image_address(m, probe->path) : 0;
	const struct symbol *symbol = address ? symbols_covering(module_symbols(m), address) : NULL;

	out_str(o, symbol ? symbol->name : probe->path);
	if (symbol && address != symbol->vaddr)
		out_printf(o, "+%" PRIu64, address - symbol->vaddr);
	out_str(o, probe->is_return ? "%return" : "");
}

static void print_place(struct probe_context *c, struct out *o, const struct tracefs_probe *probe)
{
	const char *kind = probe->is_return ? "%return" : "";
	const char *path = lasting_path(probe, c->arena), *marker = NULL;
	struct err ignored;
	struct module *m = path ? binaries_named(c->files, path, &ignored) : NULL;
	struct site site = { 0 };
	uint64_t vaddr = 0;

	if (m && elf_offset_to_vaddr(m->elf, probe->offset, &vaddr)) {
		site_at(m, vaddr, c->arena, &site);
		/* A return instruction of the function is listed as perf lists a uretprobe. */
		if (is_exit(probe, m, vaddr, c->arena) && site.func_vaddr) {
			vaddr = site.func_vaddr;
			kind = "%return";
			site_at(m, vaddr, c->arena, &site);
		}
		if (print_source_place(o, &site, kind, c->arena))
			return;
		marker = site.func ? NULL : marker_at(m, vaddr, c->arena);
	}

	const struct symbol *symbol = site.func ? symbols_covering(module_symbols(m), vaddr) : NULL;
	if (marker)
		out_printf(o, "%%%s", marker);
	else if (symbol && symbol->vaddr == vaddr)
		out_printf(o, "%s%s", site.func, kind);
	else if (symbol)
		out_printf(o, "%s+%" PRIu64 "%s", site.scopes.n > 1 ? symbol->name : site.func,
			   vaddr - symbol->vaddr, kind);
	else
		out_printf(o, "0x%" PRIx64 "%s", probe->offset, kind);
}

/* "a b" from "a=%di:s32 b=%si". */
static const char *field_names(const char *args, struct arena *a)
{
	struct out o = { 0 };

	while (*args) {
		out_printf(&o, "%s%.*s", o.len ? " " : "", (int)strcspn(args, "= "), args);
		args += strcspn(args, " ");
		args += strspn(args, " ");
	}
	return out_take(&o, a);
}

static void print_probe(struct probe_context *c, const struct tracefs_probe *probe)
{
	const char *path = probe->path, *values = field_names(probe->args, c->arena);
	struct out o = { 0 };

	lasting_describe(probe, c->arena, &path, &values);
	out_printf(&o, "  %-20s (on ", arena_printf(c->arena, "%s:%s", probe->group, probe->name));
	if (probe->is_kprobe) {
		print_kernel_place(c, &o, probe);
	} else {
		print_place(c, &o, probe);
		out_printf(&o, " in %s", path);
	}
	if (*values)
		out_printf(&o, " %s%s", str_starts(values, "if ") ? "" : "with ", values);
	out_safe(&c->out, out_take(&o, c->arena));
	out_str(&c->out, ")\n");
}

bool probe_list(struct probe_context *c, struct err *e)
{
	struct tracefs_probe_list listed = { 0 };
	struct tracefs tracefs;

	if (!probe_filter_check(c->args->list, e) || !tracefs_open(&tracefs, e))
		return false;

	int lock = lasting_lock(&tracefs);
	bool ok = tracefs_list(&tracefs, c->arena, &listed, e);
	if (lock >= 0) {
		lasting_tidy(&tracefs);
		close(lock);
	}
	tracefs_close(&tracefs);
	SORT_LIST(&listed, by_line);
	for (size_t i = 0; i < listed.n; i++)
		if (is_chosen(&listed.at[i], c->args->list, c->arena))
			print_probe(c, &listed.at[i]);
	return ok;
}
