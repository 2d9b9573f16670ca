#include <stdlib.h>

#include "base/notice.h"
#include "base/progress.h"
#include "fetch/pausing.h"
#include "host/kernel_memory.h"
#include "live/prices.h"
#include "live/private.h"

/* Each counted name is a perf event of its own, whose filter every hit must try. */
#define MAX_COUNTED_NAMES 16
#define MAX_COUNTED_SITES 200

bool run_is_one_name(const struct live_probe *a, const struct live_probe *b)
{
	return a->request == b->request && str_equal(a->desc->group, b->desc->group) &&
	       str_equal(a->desc->name, b->desc->name);
}

static bool has_values(const struct live_probe *probe)
{
	return probe->desc->class == EVENT_PROBE && probe->desc->n_fields;
}

static bool needs_samples(const struct live_probe *probe)
{
	if (probe->request->role != REQUEST_SHOWN || probe->conditions[0] || probe->conditions[1])
		return true;
	if (probe->watch) /* see watch_finish() and watch_has_blocked() */
		return !perf_has(PERF_REMOVE_ON_EXEC) || arch_host() == &arch_arm64;
	if (probe->plan && (plan_needs_pairing(probe->plan) || probe->plan->misses_returns ||
			    plan_has_role(probe->plan, TRAP_TURN)))
		return true;
	return probe->request->kind != REQUEST_EVENT && has_values(probe);
}

static bool choose_counting(struct run *run, struct err *e)
{
	const struct live_probe_list *probes = &run->requests.probes;
	bool *counts_only = &run->tap_options.counts_only, was_wished = *counts_only;
	const char *counter = NULL, *valued = NULL;
	size_t n_names = 0, n_points = 0;

	*counts_only &= !run->options->max_hits;
	for (size_t i = 0; i < probes->n; i++) {
		const struct live_probe *probe = probes->at[i];

		*counts_only &= !needs_samples(probe);
		n_names += probe->plan && (!i || !run_is_one_name(probes->at[i - 1], probe));
		n_points += probe->plan ? probe->plan->traps.n : 0;
		counter = probe->desc->class == EVENT_COUNTER ? probe->desc->name : counter;
		valued = has_values(probe) ? probe->desc->name : valued;
	}
	*counts_only &= n_names <= MAX_COUNTED_NAMES && n_points <= MAX_COUNTED_SITES;
	/* Values that merely come with an event of -e give way, so that perf's command line works.
	 */
	*counts_only &= counter || !valued;
	if (*counts_only && valued)
		notice("beside %s, hits are only counted; leave it out to see the values of %s",
		       counter, valued);
	if (!was_wished || *counts_only || !counter)
		return true;
	err_set(e, ERR_USAGE,
		"%s cannot be counted in a run that reads each hit, for its values or a condition",
		counter);
	return err_remedy(
		e, "count it in a run of its own, or per call with 'vartap latency --counters %s'",
		counter);
}

static void choose_counters(struct run *run)
{
	struct strings wanted = run->tap_options.counters, *kept = &run->info.counter_names;
	struct tap_event counter;

	for (size_t i = 0; i < wanted.n; i++) {
		if (tap_counter_named(wanted.at[i], &counter) && tap_counter_works(&counter))
			*ARENA_PUSH(&run->arena, kept) = wanted.at[i];
		else
			notice_warning("this machine has no counter %s, so it is left out",
				       wanted.at[i]);
	}
	run->tap_options.counters = *kept;
}

static bool check_plan(struct run *run, const struct plan *plan, struct err *e)
{
	const struct target *target = &run->options->target;
	const struct elf *elf = plan->module->elf;
	bool has_semaphore = false;

	for (size_t i = 0; i < plan->traps.n; i++)
		has_semaphore |= plan->traps.at[i].semaphore_offset != 0;
	if (pausing_is_needed(&plan->program) && !run->options->plan.may_pause) {
		err_set(e, ERR_USAGE, "the plan for %s has values that need their thread paused",
			plan->name);
		return err_remedy(e, "add --pause, or export the plan without it");
	}
	if (elf->arch != arch_host()) {
		err_set(e, ERR_UNSUPPORTED, "%s is built for %s, and this host is %s",
			plan->module->path, elf->arch->name, arch_host()->name);
		return err_remedy(
			e, "'vartap probe --export PLAN' makes a plan to use on such a host");
	}
	if (plan->module->kernel && reads_follows_any_pointer(&plan->program) &&
	    !kernel_memory_is_known())
		notice_verbose(
			"without /proc/kcore, most of what %s reads through a pointer is <unknown>",
			plan->name);
	if (has_semaphore && !tracefs_has(&run->tracefs, TRACEFS_SEMAPHORES)) {
		err_set(e, ERR_UNSUPPORTED,
			"marker %s fires only while its semaphore is raised, which this kernel "
			"cannot do",
			plan->name);
		return err_remedy(
			e, "that takes Linux 4.20; probe the function around the marker instead");
	}
	if (has_semaphore && plan->semaphore_needs_started && target_is_launched(target) &&
	    !binaries_is_in_target(run->requests.files, plan->module)) {
		err_set(e, ERR_UNSAFE,
			"%s does not load %s at its start; when it is loaded later, the kernel "
			"would "
			"raise the wrong word as the semaphore of marker %s",
			target->command[0], plan->module->path, plan->name);
		return err_remedy(e, "attach with -p once it is loaded, or link it with "
				     "-Wl,-z,separate-loadable-segments");
	}
	return true;
}

static void add_points(struct run *run, struct live_probe *probe)
{
	const struct plan *plan = probe->plan;

	if (plan->module->kernel)
		run->kernel = plan->module;
	for (size_t i = 0; i < plan->traps.n; i++) {
		if (run->tap_options.counts_only && !(plan->traps.at[i].roles & TRAP_HIT))
			continue;

		struct live_trap *point = ARENA_NEW(&run->arena, struct live_trap);
		*point = (struct live_trap){ .probe = probe,
					     .planned = &plan->traps.at[i],
					     .number = (uint32_t)run->traps.n,
					     .offsets = arena_array(&run->arena,
								    plan->program.n_fetches,
								    sizeof(*point->offsets)) };
		*ARENA_PUSH(&run->arena, &run->traps) = point;
		pack_add(&run->packer, point);
	}
	if (run->tap_options.counts_only || !reads_can_fail(&plan->program))
		return;
	probe->spared = arena_array(&run->arena, plan->program.n_fetches, sizeof(*probe->spared));
	run->tap_options.observes_faults |=
		probe->counter.reading != TAP_READ_ON_DEMAND && !plan->module->kernel;
}

static bool start_packer(struct run *run, struct err *e)
{
	struct tracefs *t = &run->tracefs;

	if (!tracefs_check_writable(t, e))
		return false;
	run->packer = (struct packer){ .arena = &run->arena,
				       .scratch = &run->scratch,
				       .limits = *run->requests.plan_options.limits,
				       .has_symstr = arming_has_kprobes(run) &&
						     tracefs_has(t, TRACEFS_SYMSTR),
				       .has_multi_site = tracefs_has(t, TRACEFS_MULTI_SITE) &&
							 tracefs_has(t, TRACEFS_IMMEDIATES) };
	if (!run->packer.limits.has_arrays)
		notice("this kernel cannot fetch arrays, so fewer long values fit in a hit");
	if (!run->packer.has_multi_site)
		notice("this kernel needs an event for each site, so many sites are slow to "
		       "remove");
	return true;
}

/* Probes that share an address fire in this order, and within a rank as they were given. */
#define N_RANKS 6

static unsigned rank_of(const struct live_probe *probe)
{
	static const unsigned by_role[] = {
		[REQUEST_CONTEXT] = 0, [REQUEST_SHOWN] = 1, [REQUEST_CONTEXT_END] = 2
	};

	return by_role[probe->request->role] + (probe->plan->is_return ? COUNT(by_role) : 0);
}

/* The kernel runs the probe that came last first. Counts have no order to keep. */
static void pack_probes(struct run *run)
{
	const struct live_probe_list *probes = &run->requests.probes;

	if (run->tap_options.counts_only) {
		for (size_t i = 0; i < probes->n; i++)
			if (probes->at[i]->plan)
				add_points(run, probes->at[i]);
		return;
	}
	for (unsigned rank = N_RANKS; rank--;)
		for (size_t i = probes->n; i--;)
			if (probes->at[i]->plan && rank_of(probes->at[i]) == rank)
				add_points(run, probes->at[i]);
}

static bool define_probes(struct run *run, struct err *e)
{
	const struct live_probe_list *probes = &run->requests.probes;
	struct progress progress = { .what = "checking probes" };
	size_t n_traps = 0;

	for (size_t i = 0; i < probes->n; i++) {
		progress_step(&progress, i, probes->n);
		if (probes->at[i]->plan && ((!run->packer.arena && !start_packer(run, e)) ||
					    !check_plan(run, probes->at[i]->plan, e)))
			return false;
		n_traps += probes->at[i]->plan ? probes->at[i]->plan->traps.n : 0;
	}
	progress_end(&progress);
	if (!arming_is_guarded(run->arming))
		pack_allow_large(&run->packer, n_traps);
	pack_probes(run);
	for (size_t i = 0; i < probes->n && !run->tap_options.counts_only; i++)
		run->tap_options.observes_faults |= probes->at[i]->foreign_reads != NULL;
	if (!run->options->follows_pointers)
		run->spare = spare_open(probes, &run->options->target, run->requests.files);
	run->tap_options.data_mappings |= run->spare != NULL;
	return !run->packer.packs.n || pack_define_all(&run->packer, e);
}

/* A thread may change CPU within a call. If an entry or a return went unseen for that, the next
 * return could be paired with an older call. */
static void widen_cpus(struct run *run)
{
	bool follows_calls = false;

	for (size_t i = 0; i < run->traps.n; i++)
		follows_calls |= run->traps.at[i]->planned->roles != TRAP_HIT;
	if (!follows_calls || run->tap_options.counts_only)
		return;
	run->shown_cpus = run->options->target.cpus;
	run->target.cpus = (struct id_list){ 0 };
}

static bool start_tap(struct run *run, struct err *e)
{
	const struct run_options *options = run->options;

	widen_cpus(run);
	if (options->tree_depth)
		prices_set(run);
	run->info.tasks = tasks_new(true);
	for (size_t i = 0; i < options->target.pids.n; i++)
		tasks_watch(run->info.tasks, options->target.pids.at[i]);
	if (run->info.context_keys.n)
		run->context = context_new(&run->info);
	run->info.has_callchain = options->tap.callchain;
	run->info.regs_mask = options->tap.regs_mask;
	run->info.stack_bytes = options->tap.stack_bytes;

	if (options->before_start && !options->before_start(options->before_start_context, e))
		return false;
	if (!arming_start(run->arming, e))
		return false;
	run->info.start_time = tap_start_time(run->tap);
	flight_explain(run);
	return true;
}

static void close_run(struct source *source)
{
	struct run *run = (struct run *)source;

	pauses_end(run->pauses);
	if (run->tap)
		tap_close(run->tap);
	drift_repair(run->drift); /* during the supervisor's last close */
	arming_close(run->arming);
	pauses_close(run->pauses);
	drift_close(run->drift);
	if (run->requests.has_tracefs)
		tracefs_close(&run->tracefs);
	for (size_t i = 0; i < run->requests.probes.n; i++)
		if (run->requests.probes.at[i]->watch)
			watch_close(run->requests.probes.at[i]->watch);
	if (run->symbolizer)
		symbolizer_free(run->symbolizer);
	if (run->info.tasks)
		tasks_free(run->info.tasks);
	spare_close(run->spare);
	context_free(run->context);
	calls_free(&run->calls);
	hash_free(&run->stray_ns);
	hash_free(&run->packer.latest);
	hash_free(&run->packer.shareable);
	out_take(&run->unpaired, &run->arena);
	out_take(&run->unpaired_values, &run->arena);
	binaries_close(run->requests.files);
	arena_free(&run->arena);
	free(run);
}

struct run *run_open(const struct run_options *options, struct err *e)
{
	struct run *run = heap_alloc(sizeof(*run));

	*run = (struct run){
		.source = { &run->info, hits_next, close_run },
		.info = { .is_live = true },
		.options = options,
		.tap_options = options->tap,
		.target = options->target,
		.calls = { .abandoned = hits_abandoned, .context = run },
	};
	run->requests = (struct requests){
		.options = options,
		.arena = &run->arena,
		.files = binaries_open(&run->options->target, &options->debug,
				       (uint32_t)options->target_ns),
		.tracefs = &run->tracefs,
		.info = &run->info,
	};
	run->info.modules = binaries_table(run->requests.files);
	if (requests_resolve(&run->requests, e) && choose_counting(run, e)) {
		choose_counters(run);
		return run;
	}
	close_run(&run->source);
	return NULL;
}

struct source *run_source(struct run *run)
{
	return &run->source;
}

bool run_start(struct run *run, struct err *e)
{
	if (!run->tap_options.counts_only &&
	    !pauses_open(&run->requests.probes, &run->options->target, &run->arena, &run->pauses,
			 e))
		return false;
	run->drift = drift_open(&run->requests, e);
	run->arming = run->drift ? arming_open(run, e) : NULL;
	return run->arming && define_probes(run, e) && start_tap(run, e) &&
	       (!arming_is_whole(run->arming) || drift_confirm(run->drift, e));
}

/* True also where that cannot be told. */
static bool target_has_file(struct run *run, const struct module *m)
{
	const struct target *target = &run->options->target;

	if (m->kernel)
		return true;
	if (target->all)
		return target->command || binaries_is_running(m);
	return target->user || binaries_is_in_target(run->requests.files, m);
}

void run_explain_silence(struct run *run)
{
	const struct live_probe_list *probes = &run->requests.probes;
	const struct target *target = &run->options->target;
	const struct module *absent = NULL;
	bool has_file = false;

	for (size_t i = 0; i < probes->n; i++) {
		const struct live_probe *probe = probes->at[i];

		if (probe->is_removed)
			return;
		if (probe->plan && !probe->owner && !has_file && probe->plan->module != absent) {
			has_file = target_has_file(run, probe->plan->module);
			absent = has_file ? NULL : probe->plan->module;
		}
	}
	if (absent && target->all)
		notice("no process runs %s now; a copy of that file is not probed", absent->path);
	else if (absent && (target->pids.n || target->tids.n))
		notice("the target had not loaded %s; without -x, vartap looks in the files that "
		       "it "
		       "has",
		       absent->path);
	else if (absent)
		notice("%s does not load %s at its start; a copy of that file, if one ran, "
		       "is not probed",
		       target->command[0], absent->path);
}

bool run_counts_only(const struct run *run)
{
	return run->tap_options.counts_only;
}

void run_counts(struct run *run, struct arena *a, struct run_count_list *out)
{
	struct tap_count_list counts = { 0 };
	size_t first = out->n;

	tap_counts(run->tap, a, &counts);
	run->info.hits = 0;
	for (size_t i = 0; i < counts.n; i++) {
		const struct tap_count *count = &counts.at[i];
		const struct live_probe *probe = run->channels.at[count->event].probe;
		size_t row = first;

		while (probe->number &&
		       run_is_one_name(probe, run->requests.probes.at[probe->number - 1]))
			probe = run->requests.probes.at[probe->number - 1];
		while (row < out->n &&
		       (out->at[row].desc != probe->desc || out->at[row].tid != count->tid))
			row++;
		if (row == out->n)
			*ARENA_PUSH(a, out) =
				(struct run_count){ .desc = probe->desc,
						    .pid = count->pid,
						    .tid = count->tid,
						    .comm = arena_strndup(a, count->comm,
									  sizeof(count->comm)) };
		out->at[row].count += count->count;
		run->info.hits += probe->desc->class == EVENT_COUNTER ? 0 : count->count;
	}
}

size_t run_request_of(const struct run *run, const struct event_desc *desc)
{
	const struct live_probe_list *probes = &run->requests.probes;

	for (size_t i = 0; i < probes->n; i++)
		if (probes->at[i]->desc == desc && !desc->call.caller)
			return (size_t)(probes->at[i]->request - run->options->requests.at);
	return SIZE_MAX;
}

void run_wake_at(struct run *run, uint64_t time)
{
	tap_wake_at(run->tap, time);
}

void run_stop(struct run *run)
{
	tap_stop(run->tap);
}
