#include "live/requests.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/glob.h"
#include "base/notice.h"
#include "base/suggest.h"
#include "code/folded.h"
#include "fetch/marker.h"
#include "fetch/trim.h"
#include "fetch/variable.h"
#include "host/features.h"
#include "live/lasting.h"
#include "live/watch.h"
#include "plan/callees.h"
#include "plan/planfile.h"
#include "plan/traps.h"
#include "tracefs/janitor.h"
#include "tracefs/kprobes.h"
#include "tracefs/packed.h"

/* What -e NAME means: a counter, events that the kernel has, or markers. */

#define DEFAULT_SAMPLE_FREQUENCY 4000
#define CONFIG_CYCLES 0

struct event_lookup {
	struct requests *requests;
	struct arena *arena;
	const char *text, *group, *name;
	struct tracefs_probe_list lines;
	size_t first_probe;
};

static const struct tracefs_probe *line_of(const struct event_lookup *l, const char *group,
					   const char *name)
{
	for (size_t i = 0; i < l->lines.n; i++)
		if (str_equal(l->lines.at[i].group, group) && str_equal(l->lines.at[i].name, name))
			return &l->lines.at[i];
	return NULL;
}

static bool is_added(const struct requests *r, const char *group, const char *name)
{
	for (size_t i = 0; i < r->probes.n; i++) {
		const struct live_probe *probe = r->probes.at[i];

		if (probe->request->kind == REQUEST_EVENT &&
		    probe->request->role == r->current->role &&
		    str_equal(probe->full_desc.group, group) &&
		    str_equal(probe->full_desc.name, name))
			return true;
	}
	return false;
}

static struct module *module_of(const struct event_lookup *l, const struct tracefs_probe *line)
{
	const char *path = lasting_path(line, l->arena);
	struct err ignored;

	return path ? binaries_of_build(l->requests->files, path, "", &ignored) : NULL;
}

static void name_function(const struct event_lookup *l, const struct tracefs_probe *line,
			  struct event_desc *desc)
{
	struct module *m = module_of(l, line);
	const struct symbol *symbol = NULL;
	uint64_t vaddr;

	if (m && elf_offset_to_vaddr(m->elf, line->offset, &vaddr))
		symbol = symbols_covering(module_symbols(m), vaddr);
	if (!symbol)
		return;
	desc->func = symbol->name;
	desc->shared_with = folded_others(m, symbol->vaddr, symbol->name, l->arena);
}

static void describe_foreign(const struct event_lookup *l, const struct tracefs_probe *line,
			     struct live_probe *probe)
{
	const struct module *m = module_of(l, line);

	probe->foreign.inode = m ? m->elf->inode : 0;
	probe->foreign.n_words = tracefs_count_words(line->args);
	probe->foreign.is_return = line->is_return;
}

/* Another tool may have made the event, with no thought for the file's layout. */
static void guard_semaphore(const struct event_lookup *l, const struct tracefs_probe *line,
			    struct tap_event *event)
{
	const struct module *m = module_of(l, line);

	event->started_only = m && marker_semaphore_is_shared(m->elf, line->semaphore_offset);
	if (event->started_only)
		event->semaphore = pack_semaphore(m, line->offset, line->semaphore_offset);
}

static struct live_probe *requests_add_plan(struct requests *r, const struct plan *plan);
static struct live_probe *requests_add(struct requests *r, struct event_desc desc);

/* Plan files and lasting probes may hold a uretprobe that this run has not asked for. */
static bool renew_returns(struct requests *r, struct plan_list *plans, size_t first, struct err *e)
{
	struct references references = { 0 };
	struct bodies bodies = { 0 };
	struct exit_request search = { .bodies = &bodies, .references = &references };
	struct plan_options options = r->plan_options;
	bool ok = true;

	options.may_return_in_callers = false;
	for (size_t i = first; ok && i < plans->n; i++)
		ok = !plans->at[i].is_return || plans->at[i].module->kernel ||
		     traps_renew(&plans->at[i], &options, search, r->arena, e);
	call_sites_free_references(&references);
	bodies_free(&bodies);
	return ok;
}

static bool add_existing(struct event_lookup *l, const char *group, const char *name, struct err *e)
{
	struct requests *r = l->requests;
	const struct tracefs_probe *line = line_of(l, group, name);
	struct plan_list plans = { 0 };
	struct err ignored;

	if (is_added(r, group, name))
		return true;
	if (line && tracefs_check_writable(r->tracefs, &ignored) &&
	    lasting_load(r->tracefs, &l->lines, r->files, group, name, l->arena, &plans)) {
		if (!renew_returns(r, &plans, 0, e))
			return false;
		for (size_t i = 0; i < plans.n; i++)
			requests_add_plan(r, &plans.at[i])->is_lasting = true;
		return true;
	}

	const char *text =
		tracefs_read(r->tracefs, arena_printf(l->arena, "events/%s/%s/format", group, name),
			     l->arena, e);
	struct format *format = text ? kernel_format_parse(group, text, l->arena, e) : NULL;
	if (!format)
		return false;

	if (line && line->is_kprobe)
		format->desc.class = EVENT_TRACEPOINT;

	struct live_probe *probe = requests_add(r, format->desc);
	probe->format = format;
	probe->foreign_reads = foreign_reads_new(&format->desc, &l->lines, l->arena);
	probe->is_lasting = true;
	if (line)
		name_function(l, line, &probe->full_desc);
	probe->counter = (struct tap_event){
		.name = arena_printf(l->arena, "%s:%s", group, name),
		.type = PERF_TYPE_TRACEPOINT,
		.config = format->id,
		.is_uprobe = line && !line->is_kprobe,
		.is_kprobe = line && line->is_kprobe,
		.target_only =
			line && !line->is_kprobe && (line->is_return || line->semaphore_offset),
		.wants_stack = true,
	};
	if (line)
		describe_foreign(l, line, probe);
	if (line && line->semaphore_offset)
		guard_semaphore(l, line, &probe->counter);
	return true;
}

static bool is_same_file(const struct module *a, const struct module *b)
{
	return a && a->elf->device == b->elf->device && a->elf->inode == b->elf->inode;
}

/* The event that is on this very site already, or NULL. */
static const struct tracefs_probe *line_at(const struct event_lookup *l, const char *group,
					   const struct module *m, uint64_t offset)
{
	for (size_t i = 0; i < l->lines.n; i++) {
		const struct tracefs_probe *line = &l->lines.at[i];

		if (line->offset == offset && !line->is_return && str_equal(line->group, group) &&
		    is_same_file(module_of(l, line), m))
			return line;
	}
	return NULL;
}

static const char *free_name(const struct event_lookup *l, const struct plan *plan)
{
	const char *name = plan->name;

	for (unsigned n = 1;
	     line_of(l, plan->group, name) || is_added(l->requests, plan->group, name); n++)
		name = arena_printf(l->arena, "%s_%u", plan->name, n);
	return name;
}

static bool is_planned(const struct requests *r, const struct plan *plan)
{
	for (size_t i = 0; i < r->probes.n; i++) {
		const struct live_probe *probe = r->probes.at[i];

		if (probe->request->kind == REQUEST_EVENT && probe->plan &&
		    is_same_file(probe->plan->module, plan->module) &&
		    probe->plan->vaddr == plan->vaddr && probe->plan->is_marker)
			return true;
	}
	return false;
}

static bool is_everywhere(const struct requests *r)
{
	const struct target *target = &r->options->target;

	return !r->current->file && !target->pids.n && !target->tids.n &&
	       (target->all || !target->command);
}

static bool plan_in_file(struct requests *r, const char *file, const char *text,
			 struct plan_list *plans, struct err *e);

static void plan_in_probed_files(struct requests *r, const char *text, const struct spec *spec,
				 struct plan_list *plans)
{
	struct event_lookup l = { .requests = r, .arena = r->arena };
	struct hash tried = { 0 };
	struct err ignored;

	if (requests_tracefs(r, &ignored))
		tracefs_list(r->tracefs, r->arena, &l.lines, &ignored);
	for (size_t i = 0; i < l.lines.n; i++) {
		const struct tracefs_probe *line = &l.lines.at[i];
		const char *path =
			janitor_is_group(line->group) ? NULL : lasting_path(line, r->arena);

		if (!path || hash_get_str(&tried, path))
			continue;
		*hash_put_str(&tried, path) = r;

		struct module *m = module_of(&l, line);
		if (m && site_in_symbols(m, spec))
			plan_in_file(r, path, text, plans, &ignored);
	}
	hash_free(&tried);
}

static void drop_repeats(struct plan_list *plans, size_t first)
{
	size_t n = first;

	for (size_t i = first; i < plans->n; i++) {
		bool is_repeat = false;

		for (size_t j = first; j < n && !is_repeat; j++)
			is_repeat = plans->at[j].vaddr == plans->at[i].vaddr &&
				    is_same_file(plans->at[j].module, plans->at[i].module);
		if (!is_repeat)
			plans->at[n++] = plans->at[i];
	}
	plans->n = n;
}

/* Only a search of one file tells which of its markers have similar names. */
static void suggest_from_program(struct requests *r, const char *text, struct err *e)
{
	struct module_list files = binaries_of_target(r->files, false);
	struct plan_list none = { 0 };
	struct err own;

	if (files.n && !plan_in_file(r, files.at[0]->path, text, &none, &own) &&
	    str_starts(own.remedy, "did you mean"))
		err_format_remedy(e, "%s\n  %s", own.remedy, e->remedy);
}

/* plan_in_file() in the current request's file; with none, it looks everywhere for a marker. */
static bool requests_plan_spec(struct requests *r, const char *text, struct plan_list *plans,
			       struct err *e)
{
	size_t first = plans->n;
	struct spec spec;

	if (r->current->file || !spec_parse(text, r->arena, &spec, e) || spec.place != SPEC_MARKER)
		return plan_in_file(r, r->current->file, text, plans, e);
	if (is_everywhere(r))
		plan_in_probed_files(r, text, &spec, plans);
	/* A lasting probe goes into other files only if none that is probed has the marker. */
	if (r->is_lasting && plans->n > first)
		return true;
	if (!plan_in_file(r, NULL, text, plans, e) && e->kind == ERR_NOT_FOUND)
		suggest_from_program(r, text, e);
	drop_repeats(plans, first);
	return plans->n > first;
}

/* An event of that name may be left from another copy or build of the program. */
static bool is_elsewhere(const struct event_lookup *l, const struct tracefs_probe *line)
{
	struct requests *r = l->requests;
	struct err ignored;

	if (!line || !str_starts(l->group, "sdt_") || is_everywhere(r))
		return false;

	const struct module *own = module_of(l, line);
	if (r->current->file) {
		const struct module *named = binaries_named(r->files, r->current->file, &ignored);

		return named && !is_same_file(own, named);
	}

	struct module_list files = binaries_of_target(r->files, false);
	for (size_t i = 0; i < files.n; i++)
		if (is_same_file(own, files.at[i]))
			return false;
	return true;
}

static bool add_markers(struct event_lookup *l, struct err *e)
{
	const char *spec = arena_printf(l->arena, "%%%s:%s", l->group, l->name);
	struct plan_list plans = { 0 };

	if (!requests_plan_spec(l->requests, spec, &plans, e))
		return false;
	for (size_t i = 0; i < plans.n; i++) {
		struct plan plan = plans.at[i];
		const struct tracefs_probe *line =
			line_at(l, plan.group, plan.module, plan.traps.at[0].file_offset);

		if (line && !add_existing(l, line->group, line->name, e))
			return false;
		if (line || is_planned(l->requests, &plan))
			continue;
		plan.name = free_name(l, &plan);
		requests_add_plan(l->requests, &plan);
	}
	return true;
}

static bool is_site_chosen(const struct event_lookup *l, const char *group, const struct module *m,
			   const struct sdt_marker *marker)
{
	uint64_t offset;
	const struct tracefs_probe *line = elf_vaddr_to_offset(m->elf, marker->vaddr, &offset)
						   ? line_at(l, group, m, offset)
						   : NULL;

	return line && is_added(l->requests, line->group, line->name);
}

/* Events that exist may cover only some of a marker's sites. */
static void warn_of_other_sites(const struct event_lookup *l, const struct tracefs_probe *line,
				struct hash *warned)
{
	struct module *m = module_of(l, line);
	struct sdt_list markers = { 0 };
	const struct sdt_marker *own = NULL;
	size_t n_sites = 0, n_chosen = 0;
	struct err ignored;
	uint64_t vaddr;

	if (!m || !elf_offset_to_vaddr(m->elf, line->offset, &vaddr) ||
	    !sdt_read(m->elf, l->arena, &markers, &ignored))
		return;
	for (size_t i = 0; i < markers.n; i++)
		own = markers.at[i].vaddr == vaddr ? &markers.at[i] : own;
	for (size_t i = 0; own && i < markers.n; i++) {
		if (str_equal(markers.at[i].provider, own->provider) &&
		    str_equal(markers.at[i].name, own->name)) {
			n_sites++;
			n_chosen += is_site_chosen(l, line->group, m, &markers.at[i]);
		}
	}
	if (n_chosen == n_sites || hash_get_str(warned, own->name))
		return;
	*hash_put_str(warned, own->name) = m;
	NOTICE_FEW(notice_warning,
		   "marker %s:%s has %zu sites, and %s leaves %zu of them out; the spec "
		   "%%%s:%s takes them all",
		   own->provider, own->name, n_sites, l->text, n_sites - n_chosen, own->provider,
		   own->name);
}

static void report_markers(const struct event_lookup *l, bool by_existing_events)
{
	const struct live_probe_list *probes = &l->requests->probes;
	struct hash warned = { 0 };

	if (probes->n - l->first_probe > 1)
		notice_warning("Recording on %zu occurrences of %s", probes->n - l->first_probe,
			       l->text);
	for (size_t i = l->first_probe; by_existing_events && i < probes->n; i++) {
		const struct tracefs_probe *line =
			line_of(l, probes->at[i]->full_desc.group, probes->at[i]->full_desc.name);

		if (line)
			warn_of_other_sites(l, line, &warned);
	}
	hash_free(&warned);
}

static bool not_found(struct event_lookup *l, struct err *e)
{
	struct suggest near = { .wanted = l->text };
	struct strings all = { 0 };

	tracefs_events(l->requests->tracefs, "*", "*", l->arena, &all, e);
	for (size_t i = 0; i < all.n; i++)
		suggest_offer(&near, all.at[i]);
	for (size_t i = 0; tap_counter_name(i); i++)
		suggest_offer(&near, tap_counter_name(i));
	err_set(e, ERR_NOT_FOUND, "there is no event '%s'", l->text);
	if (near.n)
		return err_remedy(e, "%s", suggest_text(&near, l->arena));
	return err_remedy(e, "'vartap list' shows the events; 'vartap probe' adds one, and --probe "
			     "SPEC sets one for this run");
}

static bool add_counter(struct requests *r, const char *name, struct tap_event counter,
			struct err *e)
{
	bool samples_cycles = !r->options->tap.counts_only && counter.type == PERF_TYPE_HARDWARE &&
			      counter.config == CONFIG_CYCLES;

	/* As in perf. */
	if (samples_cycles && !tap_counter_works(&counter)) {
		name = arena_printf(r->arena, "cpu-clock%s", name + strcspn(name, ":"));
		tap_counter_named(name, &counter);
		notice("this machine cannot count cycles, so %s is sampled", name);
	}
	if (!tap_counter_works(&counter)) {
		err_set(e, ERR_UNSUPPORTED, "this machine cannot count %s", name);
		return err_remedy(e, "cpu-clock, task-clock, page-faults and context-switches need "
				     "no hardware counters");
	}

	struct live_probe *probe =
		requests_add(r, (struct event_desc){ .index = 0,
						     .class = EVENT_COUNTER,
						     .group = "",
						     .name = name,
						     .counter_type = counter.type,
						     .counter_config = counter.config });
	probe->counter = counter;
	probe->counter.wants_stack = true;
	probe->counter.period = r->options->sample_period;
	if (!probe->counter.period)
		probe->counter.frequency = r->options->sample_frequency
						   ? r->options->sample_frequency
						   : DEFAULT_SAMPLE_FREQUENCY;
	return true;
}

static void split_name(struct event_lookup *l)
{
	const char *text = l->text + (*l->text == '%'), *colon = strchr(text, ':');

	l->group = colon ? arena_strndup(l->arena, text, (size_t)(colon - text)) : "*";
	l->name = colon ? colon + 1 : text;
	if (*l->text == '%' && !str_starts(l->group, "sdt_"))
		l->group = arena_printf(l->arena, "sdt_%s", l->group);
	if (str_ends(l->name, "%return"))
		l->name =
			arena_printf(l->arena, "%.*s__return", (int)strcspn(l->name, "%"), l->name);
}

static bool has_modifiers(const char *text, struct arena *a)
{
	const char *colon = strchr(text, ':');
	struct tap_event counter;

	return strchr(text, '/') ||
	       (colon &&
		(strchr(colon + 1, ':') ||
		 tap_counter_named(arena_strndup(a, text, (size_t)(colon - text)), &counter)));
}

static bool requests_add_events(struct requests *r, const char *text, struct err *e)
{
	struct event_lookup l = {
		.requests = r, .arena = r->arena, .text = text, .first_probe = r->probes.n
	};
	struct strings existing = { 0 };
	struct tap_event counter;
	struct err ignored;
	size_t n_matches = 0, n_elsewhere = 0;

	if (tap_counter_named(text, &counter))
		return add_counter(r, text, counter, e);
	if (has_modifiers(text, r->arena)) {
		err_set(e, ERR_USAGE, "perf's modifiers and terms, as in '%s', are not supported",
			text);
		return err_remedy(e, "a counter takes :u or :k; -g and -F apply to all events");
	}
	split_name(&l);
	if (!requests_tracefs(r, e) ||
	    !tracefs_events(r->tracefs, l.group, l.name, l.arena, &existing, e))
		return false;
	tracefs_list(r->tracefs, l.arena, &l.lines, &ignored);

	for (size_t i = 0; i < existing.n; i++) {
		const char *colon = strchr(existing.at[i], ':'),
			   *group = arena_strndup(l.arena, existing.at[i],
						  (size_t)(colon - existing.at[i]));

		/* ftrace's own events cannot be opened, and another run's are its own business. */
		if (janitor_is_group(group) ||
		    (str_equal(group, "ftrace") && !str_equal(l.group, group)))
			continue;
		n_matches++;
		n_elsewhere += is_elsewhere(&l, line_of(&l, group, colon + 1));
		if (!add_existing(&l, group, colon + 1, e))
			return false;
	}
	if (!str_starts(l.group, "sdt_"))
		return n_matches || not_found(&l, e);
	if (!n_matches && !add_markers(&l, e))
		return false;
	/* Those are kept, since the target may yet load or start their file. */
	if (n_matches && n_elsewhere == n_matches)
		add_markers(&l, &ignored);
	report_markers(&l, n_matches > 0);
	return true;
}

/* Turns what the user asked for into probes and their descriptions. */

bool requests_tracefs(struct requests *r, struct err *e)
{
	r->has_tracefs = r->has_tracefs || tracefs_open(r->tracefs, e);
	return r->has_tracefs;
}

/* For the parts that resolve one kind of request. */
static struct live_probe *requests_add(struct requests *r, struct event_desc desc)
{
	struct live_probe *probe = ARENA_NEW(r->arena, struct live_probe);

	*probe = (struct live_probe){ .request = r->current,
				      .full_desc = desc,
				      .number = (uint32_t)r->probes.n };
	*ARENA_PUSH(r->arena, &r->probes) = probe;
	return probe;
}

/* A marker states its arguments' types, so perf's text has the unsigned ones in decimal. */
static const struct field *fields_of(const struct plan *plan, struct arena *a)
{
	size_t n = plan->program.n_fields;

	if (!plan->is_marker || !n)
		return plan->program.fields;

	struct field *fields = arena_copy(a, plan->program.fields, n * sizeof(*fields));
	for (size_t i = 0; i < n; i++)
		fields[i].is_typed |= fields[i].type->kind == VT_UNSIGNED;
	return fields;
}

static struct live_probe *requests_add_plan(struct requests *r, const struct plan *plan)
{
	struct live_probe *probe =
		requests_add(r, (struct event_desc){ .index = 0,
						     .class = EVENT_PROBE,
						     .group = plan->group,
						     .name = plan->name,
						     .func = plan->func,
						     .is_return = plan->is_return,
						     .fields = fields_of(plan, r->arena),
						     .n_fields = plan->program.n_fields });
	struct plan *own = arena_copy(r->arena, plan, sizeof(*plan));

	if (trim_program(&own->program, r->plan_options.limits, r->arena))
		NOTICE_FEW(notice, "this kernel's records are small, so long values of %s are cut",
			   plan->name);
	probe->plan = own;
	probe->is_counted_at_entry = plan_needs_pairing(own);
	probe->full_desc.shared_with = plan->shared_with;
	probe->full_desc.call.caller = plan->call.caller;
	probe->full_desc.call.is_tail = plan->call.is_tail;
	probe->finish = finish_new(&probe->plan->program, r->arena);
	return probe;
}

static bool make_return(struct spec *spec, struct err *e)
{
	if (spec->place == SPEC_ENTRY)
		spec->place = SPEC_RETURN;
	if (spec->place == SPEC_RETURN)
		return true;
	err_set(e, ERR_USAGE, "%s is no whole function, so it has no duration", spec->point);
	return err_remedy(e, "time the span between two points with --from SPEC --to SPEC");
}

/* A return shows its duration, unless it only sets a context or is only counted. */
static bool needs_durations(const struct requests *r, const struct spec *spec)
{
	const char *filter = r->current->filter;

	if (strstr(spec->text, "duration_ns") || (filter && strstr(filter, "duration_ns")))
		return true;
	return r->current->role == REQUEST_SHOWN &&
	       (!r->options->tap.counts_only || spec->values.n);
}

static struct module_list list_files(void *files)
{
	return binaries_of_target(files, false);
}

static bool plan_in_file(struct requests *r, const char *file, const char *text,
			 struct plan_list *plans, struct err *e)
{
	const struct run_options *options = r->options;
	struct plan_options plan_options = r->plan_options;
	struct spec *spec = ARENA_NEW(r->arena, struct spec);
	enum request_role role = r->current->role;

	if (!spec_parse(text, r->arena, spec, e) ||
	    (role == REQUEST_SHOWN && options->as_returns && !r->current->is_switch &&
	     !make_return(spec, e)))
		return false;
	if (role == REQUEST_SHOWN) {
		plan_options.default_values =
			spec->place == SPEC_RETURN ? options->return_values : options->entry_values;
		plan_options.extra_values = options->extra_values;
	} else if (role == REQUEST_CONTEXT) {
		plan_options.default_values = "$params";
	}
	plan_options.needs_every_call = r->current->must_miss_none;
	plan_options.has_no_filter = !r->current->filter;
	plan_options.needs_no_durations = !needs_durations(r, spec);
	plan_options.list_files = list_files;
	plan_options.target = r->files;

	size_t first = plans->n;
	struct err ignored;
	if (!binaries_plan(r->files, file, spec, &plan_options, r->arena, plans, e))
		return false;
	/* One function that cannot be probed must not stop the others of a glob. */
	if (plans->n < first + 2 || (r->is_lasting && !options->target.all) ||
	    !plans->at[first].module->kernel || !requests_tracefs(r, &ignored) ||
	    faccessat(r->tracefs->dir, "kprobe_events", W_OK, 0) != 0)
		return true;
	return kprobes_drop_refused(r->tracefs, plans, first, e);
}

static bool is_same_build(const struct elf *a, const struct elf *b)
{
	return a == b || (a->build_id && b->build_id && str_equal(a->build_id, b->build_id));
}

/* A run looks among its target's files first, and a lasting probe has no target. The plan's reader
 * checks that the file of -x is the same build. */
static struct module *open_planned(void *requests, const char *path, const char *build_id,
				   struct err *e)
{
	struct requests *r = requests;
	const char *file = r->current->file;
	struct module *m =
		file && r->is_lasting ? NULL : binaries_of_build(r->files, path, build_id, e);

	return m || !file ? m : binaries_named(r->files, file, e);
}

static bool read_plan_file(struct requests *r, const char *path, struct plan_list *plans,
			   struct err *e)
{
	const char *file = r->current->file;
	const struct module *named = file ? binaries_named(r->files, file, e) : NULL;
	size_t first = plans->n;

	if ((file && !named) || !planfile_load(path, open_planned, r, r->arena, plans, e) ||
	    !renew_returns(r, plans, first, e))
		return false;
	for (size_t i = 0; named && i < plans->n; i++)
		if (is_same_build(plans->at[i].module->elf, named->elf))
			return true;
	if (!named)
		return true;
	err_set(e, ERR_BAD_FILE, "the plan %s is for another build than %s", path, named->path);
	return err_remedy(e, "export it again from that build, or leave -x out");
}

bool requests_plan(struct requests *r, const struct request *request, struct plan_list *plans,
		   struct err *e)
{
	r->current = request;
	return request->kind == REQUEST_PLAN ? read_plan_file(r, request->text, plans, e)
					     : requests_plan_spec(r, request->text, plans, e);
}

static bool add_watch(struct requests *r, const char *text, bool sees_reads, struct err *e)
{
	struct watch_request request = { .text = text,
					 .search = { .files = r->files,
						     .file = r->current->file,
						     .scope = r->options->watch_scope,
						     .options = &r->plan_options },
					 .target = &r->options->target,
					 .info = r->info,
					 .sees_reads = sees_reads,
					 .no_demangle = r->plan_options.sites.no_demangle,
					 .number = (uint32_t)r->probes.n };
	struct watch_event event;

	if (!watch_open(&request, r->arena, &event, e))
		return false;

	struct live_probe *probe = requests_add(r, event.desc);
	probe->watch = event.watch;
	probe->counter = event.counter;
	probe->conditions[0] = event.condition;
	probe->foreign.inode = WATCH_NO_INODE;
	return true;
}

static bool add_request(struct requests *r, const struct request *request, struct err *e)
{
	struct plan_list plans = { 0 };
	bool sees_reads = r->options->watches_reads;
	const char *watched = request->kind == REQUEST_EVENT
				      ? watch_named(request->text, &sees_reads, r->arena)
				      : NULL;

	r->current = request;
	if (watched || request->kind == REQUEST_WATCH)
		return add_watch(r, watched ? watched : request->text, sees_reads, e);
	if (request->kind == REQUEST_EVENT)
		return requests_add_events(r, request->text, e);
	if (!requests_plan(r, request, &plans, e))
		return false;
	for (size_t i = 0; i < plans.n; i++)
		requests_add_plan(r, &plans.at[i]);
	return true;
}

static bool add_callees(struct requests *r, struct err *e)
{
	static const struct request request = { .kind = REQUEST_SPEC, .text = "--tree" };
	struct callees_request search = { .depth = r->options->tree_depth,
					  .files = binaries_of_target(r->files, false),
					  .no_demangle = r->plan_options.sites.no_demangle };
	struct plan_list plans = { 0 };

	for (size_t i = 0; i < r->probes.n; i++) {
		const struct live_probe *probe = r->probes.at[i];

		if (probe->plan && probe->plan->is_return && probe->request->role == REQUEST_SHOWN)
			*ARENA_PUSH(r->arena, &search.roots) = *probe->plan;
	}
	if (!search.roots.n) {
		err_set(e, ERR_USAGE, "--tree needs a function of a program whose calls are timed");
		return err_remedy(e, "name one, as in --probe 'FUNC%%return'");
	}
	callees_plan(&search, r->arena, &plans);
	r->current = &request;
	for (size_t i = 0; i < plans.n; i++)
		requests_add_plan(r, &plans.at[i]);
	return true;
}

/* After a tail call, a function of one file may return straight to a caller in another. */
static void add_callers_in_other_files(struct requests *r)
{
	size_t n_probes = r->probes.n;
	struct references references = { 0 };
	struct bodies bodies = { 0 };
	struct exit_request search = { .bodies = &bodies, .references = &references };
	bool is_needed = false;

	for (size_t i = 0; i < n_probes; i++)
		is_needed |= r->probes.at[i]->plan && r->probes.at[i]->plan->returns_to_other_files;

	struct module_list files =
		is_needed ? binaries_of_target(r->files, false) : (struct module_list){ 0 };
	for (size_t k = 0; k < files.n; k++) {
		for (size_t i = 0; i < n_probes; i++) {
			struct live_probe *owner = r->probes.at[i];
			struct plan plan;

			if (!owner->plan || !owner->plan->returns_to_other_files ||
			    is_same_file(owner->plan->module, files.at[k]) ||
			    !traps_in_other_file(owner->plan, files.at[k], search, r->arena, &plan))
				continue;

			struct live_probe *probe = arena_copy(r->arena, owner, sizeof(*owner));
			probe->plan = arena_copy(r->arena, &plan, sizeof(plan));
			probe->number = (uint32_t)r->probes.n;
			probe->owner = owner;
			owner->is_counted_at_entry = true;
			*ARENA_PUSH(r->arena, &r->probes) = probe;
		}
		bodies_free(&bodies);
	}
	call_sites_free_references(&references);
}

static size_t n_shown(const struct live_probe *probe)
{
	return probe->plan ? probe->plan->n_shown : probe->full_desc.n_fields;
}

static void list_context_keys(struct requests *r)
{
	struct strings *keys = &r->info->context_keys;
	struct {
		const struct field **at;
		size_t n, cap;
	} fields = { 0 };

	for (size_t i = 0; i < r->probes.n; i++) {
		const struct live_probe *probe = r->probes.at[i];

		for (size_t j = 0; probe->request->role == REQUEST_CONTEXT && j < n_shown(probe);
		     j++) {
			const struct field *field = &probe->full_desc.fields[j];
			size_t known = 0;

			while (known < keys->n && !str_equal(keys->at[known], field->key))
				known++;
			if (known < keys->n)
				continue;
			*ARENA_PUSH(r->arena, keys) = field->key;
			*ARENA_PUSH(r->arena, &fields) = field;
		}
	}
	r->info->context_fields = fields.at;
}

static bool attach_filters(struct requests *r, struct live_probe *probe, struct err *e)
{
	if (probe->plan)
		probe->conditions[0] = probe->plan->condition_tree;
	if (probe->request->filter &&
	    !spec_parse_condition(probe->request->filter, r->arena, &probe->conditions[1], e))
		return false;
	for (size_t i = 0; i < COUNT(probe->conditions); i++) {
		if (!probe->conditions[i])
			continue;
		probe->filters[i] = condition_new(probe->conditions[i], r->arena);
		if (!condition_check(probe->filters[i], &probe->full_desc, &r->info->context_keys,
				     e))
			return false;
	}
	return true;
}

/* A site that lacks what a condition names can never pass it, and is left out. It is a mistake
 * only if that leaves a request with no site. */
static bool check_conditions(struct requests *r, struct err *e)
{
	size_t n_kept = 0, n_before = 0;

	for (size_t i = 0; i < r->probes.n; i++) {
		struct live_probe *probe = r->probes.at[i];
		bool is_last =
			i + 1 == r->probes.n || r->probes.at[i + 1]->request != probe->request;

		if (attach_filters(r, probe, e)) {
			probe->number = (uint32_t)n_kept;
			r->probes.at[n_kept++] = probe;
		}
		if (is_last && n_kept == n_before)
			return false;
		n_before = is_last ? n_kept : n_before;
	}
	r->probes.n = n_kept;
	return true;
}

static const char *signature(const struct live_probe *probe, struct arena *a)
{
	const struct event_desc *desc = &probe->full_desc;
	struct out text = { 0 };

	out_printf(&text, "%p %d %s:%s %s", (const void *)probe->request, desc->is_return,
		   desc->group, desc->name, desc->func ? desc->func : "");
	for (size_t i = 0; i < desc->shared_with.n; i++)
		wordfile_put(&text, desc->shared_with.at[i]);
	for (size_t i = 0; i < n_shown(probe); i++)
		wordfile_put_field(&text, &desc->fields[i]);
	return out_take(&text, a);
}

static void list_descriptions(struct requests *r)
{
	const struct event_desc **descs = arena_array(r->arena, r->probes.n, sizeof(*descs));
	struct arena scratch = { 0 };
	struct hash alike = { 0 };

	for (size_t i = 0; i < r->probes.n; i++) {
		struct live_probe *probe = r->probes.at[i];
		void **slot = hash_put_str(&alike, signature(probe, &scratch));

		if (!*slot) {
			struct event_desc *desc = *slot =
				arena_copy(r->arena, &probe->full_desc, sizeof(*desc));

			desc->n_fields = n_shown(probe);
			desc->index = r->info->n_descs;
			if (probe->request->role == REQUEST_SHOWN)
				descs[r->info->n_descs++] = desc;
		}
		probe->desc = *slot;
	}
	r->info->descs = descs;
	hash_free(&alike);
	arena_free(&scratch);
}

bool requests_begin(struct requests *r, struct err *e)
{
	const char *types_file = r->options->types_file;

	r->plan_options = r->options->plan;
	if (types_file)
		r->plan_options.types = binaries_types(r->files, types_file, e);
	return !types_file || r->plan_options.types;
}

static const struct kernel_limits *limits_of_host(struct requests *r)
{
	struct kernel_limits limits = features_limits();
	struct err ignored;

	/* Without the right to ask, the run fails later; a mistake in a spec is told first. */
	if (requests_tracefs(r, &ignored) && tracefs_check_writable(r->tracefs, &ignored))
		limits.has_arrays = tracefs_has(r->tracefs, TRACEFS_ARRAYS);
	return arena_copy(r->arena, &limits, sizeof(limits));
}

bool requests_resolve(struct requests *r, struct err *e)
{
	if (!requests_begin(r, e))
		return false;
	r->plan_options.has_exact_sites = r->options->exact_site;
	r->plan_options.may_slide = !r->options->exact_site;
	r->plan_options.may_return_in_callers =
		r->plan_options.may_slide && !r->options->tree_depth &&
		!r->options->tap.callchain && !r->options->tap.stack_bytes;
	r->plan_options.limits = limits_of_host(r);
	for (size_t i = 0; i < r->options->requests.n; i++)
		if (!add_request(r, &r->options->requests.at[i], e))
			return false;
	list_context_keys(r);
	if (!check_conditions(r, e) || (r->options->tree_depth && !add_callees(r, e)))
		return false;
	list_descriptions(r);
	add_callers_in_other_files(r);
	return true;
}
