/* crowd.c - what many tasks cost a probe, and the remedy.
 *
 * At each hit the kernel asks whether the process is watched, by walking the probe's list of perf
 * events until it finds one of that process. The list has one for each task and CPU, so a hit
 * beside 2,000 idle children takes fifty times as long. Opening an event walks every process that
 * maps the file, too.
 *
 * One event on every task, even a disabled one, answers both questions at once. But then every
 * process that runs the file traps, so it is used only when all of those are watched anyway. The
 * guard answers for those that start later.
 *
 * A new task copies each of its parent's events. For a probe's event the kernel does that under
 * event_mutex, which any tracer's last close holds for some 50 ms. Events on each CPU are not
 * copied, so they are the remedy for that, on the same terms. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/notice.h"
#include "perf/descriptors.h"
#include "perf/private.h"

/* Beyond this many events, the walk costs more than the trap on any host. Below it, the guard's
 * measurement decides. */
#define LONG_WALK 512
#define MANY_FORKS 16
#define RETRY_NS NS_PER_SECOND

static size_t file_number(const struct tap *t, const struct mapping *m)
{
	size_t i = 0;

	while (i < t->options.files.n &&
	       !(m->prot & PROT_EXEC && mapping_has_inode(m, t->options.files.at[i])))
		i++;
	return i;
}

static bool runs_probed_file(const struct tap *t, uint32_t pid)
{
	struct arena a = { 0 };
	struct mapping_list mappings = { 0 };
	struct err gone;
	bool found = false;

	proc_mappings(pid, &a, &mappings, &gone);
	for (size_t i = 0; i < mappings.n && !found; i++)
		found = file_number(t, &mappings.at[i]) < t->options.files.n;
	arena_free(&a);
	return found;
}

static bool has_outsider(struct tap *t)
{
	struct arena a = { 0 };
	struct id_list all = { 0 };
	struct tap_task_list tasks = { 0 };
	struct hash watched = { 0 };
	bool found = false;

	/* In this order, a child that is born meanwhile is not taken for an outsider. */
	proc_all_unchecked(&a, &all);
	watched_scan(t, &a, &tasks);
	for (size_t i = 0; i < tasks.n; i++)
		*hash_put_u64(&watched, tasks.at[i].pid) = t;
	for (size_t i = 0; i < all.n && !found; i++)
		found = !hash_get_u64(&watched, all.at[i]) && runs_probed_file(t, all.at[i]);
	hash_free(&watched);
	arena_free(&a);
	return found;
}

static bool may_watch_every_task(const struct tap *t)
{
	struct perf_event_attr trial = perf_dummy_attr();
	int fd = perf_open(&trial, TAP_EVERY_TASK, t->watched.cpus.at[0].number, -1, false);

	if (fd >= 0)
		close(fd);
	return fd >= 0;
}

bool tap_is_alone(struct tap *t)
{
	if (tap_now(t) >= t->crowd.next_try) {
		t->crowd.is_alone = proc_sees_every_process() && !has_outsider(t);
		t->crowd.next_try = tap_now(t) + RETRY_NS;
	}
	return t->crowd.is_alone;
}

static bool is_open_uprobe(const struct channel *c)
{
	return c->event.is_uprobe && c->handles.n && c->handles.at[0]->fd >= 0;
}

void tap_shorten_walk(struct tap *t)
{
	bool can_gain = false;

	for (size_t i = 0; i < t->attached.events.n; i++)
		can_gain |= t->attached.events.at[i]->event.is_uprobe &&
			    t->attached.events.at[i]->keeper < 0 &&
			    !t->attached.events.at[i]->machine_wide &&
			    !t->attached.events.at[i]->event.target_only;
	if (t->crowd.is_everywhere || !can_gain || !t->options.files.n ||
	    !may_watch_every_task(t) || !tap_is_alone(t))
		return;
	t->crowd.is_everywhere = true;
	for (size_t i = 0; i < t->attached.events.n; i++)
		if (is_open_uprobe(t->attached.events.at[i]))
			channel_open_keeper(t, t->attached.events.at[i]);
	notice("hits are slow among this many processes, so the probes are now set in every "
	       "process "
	       "that runs their file; no other one does now, and its hits would be left out");
}

bool tap_stop_inheriting(struct tap *t)
{
	if (t->crowd.spares_forks || t->crowd.n_forks < MANY_FORKS || t->options.counters.n ||
	    !may_watch_every_task(t) || !tap_is_alone(t))
		return false;
	t->crowd.spares_forks = true;
	return true;
}

bool tap_can_stop_inheriting(const struct tap *t, size_t event)
{
	const struct channel *c = t->attached.events.at[event];

	return c->event.is_uprobe && !c->event.target_only && !c->machine_wide &&
	       channel_is_sampled(c) && c->event.reading != TAP_READ_ON_DEMAND;
}

void crowd_spare_forks(struct tap *t, struct channel *c)
{
	if (t->crowd.spares_forks && tap_can_stop_inheriting(t, c->number))
		c->machine_wide = c->is_sifted = t->crowd.sifts = true;
}

void crowd_survey(struct tap *t)
{
	struct arena a = { 0 };
	struct tap_task_list tasks = { 0 };

	t->crowd.mappings = arena_array(&t->arena, t->options.files.n, sizeof(uint64_t));
	if (t->watched.is_all)
		return;
	watched_scan(t, &a, &tasks);
	t->crowd.n_first_tasks = tasks.n;
	for (size_t i = 0; i < tasks.n; i++) {
		t->crowd.has_processes |= tasks.at[i].pid != tasks.at[0].pid;
		supervisor_watch(t->supervisor, tasks.at[i].pid);
	}
	if (t->crowd.has_processes && tasks.n * t->watched.cpus.n > LONG_WALK)
		tap_shorten_walk(t);
	arena_free(&a);
}

/* TIER_COUNT if it has to stay with the target. */
static enum descriptor_tier tier_of(const struct tap *t, const struct channel *c)
{
	if (c->in_group || c->event.target_only || c->event.watchpoint ||
	    channel_is_on_any_cpu(t, c) || (t->history && c->event.reading == TAP_READ_ON_DEMAND))
		return TIER_COUNT;
	if (c->role == CHANNEL_EVENT)
		return channel_is_sampled(c) ? TIER_EVENTS : TIER_COUNT;
	return c->role == CHANNEL_FAULTS ? TIER_FAULTS : TIER_SIDE_BAND;
}

static struct descriptor_demand demand_of(const struct tap *t, struct channel_list channels)
{
	struct descriptor_demand demand = {
		.n_tasks = t->schedule.start ? t->watched.family.n : t->crowd.n_first_tasks,
		.n_cpus = t->watched.cpus.n,
		.n_open = t->attached.anchors.n,
	};

	for (size_t i = 0; i < t->watched.cpus.n; i++)
		demand.n_unwatched_cpus += !t->watched.cpus.at[i].watched;
	for (size_t i = 0; i < t->attached.channels.n; i++) {
		const struct channel *c = t->attached.channels.at[i];

		demand.n_open += c->handles.n && c->handles.at[0]->fd >= 0 ? c->handles.n : 0;
	}
	for (size_t i = 0; i < channels.n; i++) {
		const struct channel *c = channels.at[i];

		if (c->machine_wide)
			demand.n_open += demand.n_cpus;
		else if (channel_is_on_any_cpu(t, c))
			demand.per_task++;
		else if (tier_of(t, c) == TIER_COUNT)
			demand.per_cpu_always++;
		else
			demand.per_cpu[tier_of(t, c)]++;
	}
	return demand;
}

/* A launched command starts as one task, and its threads inherit what they need. It has no guard,
 * so an event that it gets later leaves its threads only while no other process would trap. */
static bool may_widen(struct tap *t)
{
	return may_watch_every_task(t) &&
	       (!t->watched.is_command || (t->schedule.start && tap_is_alone(t)));
}

/* Those that are open already do not count, since a new event is often to replace one. */
static bool check_demand(struct tap *t, struct descriptor_demand demand, unsigned n_tiers,
			 struct err *e)
{
	const size_t own_files = 100;
	bool would_fit_as_root = false;

	demand.n_open = own_files + (RING_KIND_COUNT + 1) * demand.n_cpus;

	size_t needed = descriptors_needed(&demand, n_tiers);
	t->crowd.n_descriptors = needed;
	if (needed <= MAX(DESCRIPTORS_MOST, launch_own_descriptor_limit()))
		return true;
	if (!may_watch_every_task(t))
		would_fit_as_root = descriptors_needed(&demand, TIER_COUNT) <= DESCRIPTORS_MOST;
	err_set(e, ERR_UNSAFE,
		"%zu threads on %zu CPUs would need %zu descriptors, and the kernel's memory for "
		"each",
		demand.n_tasks, demand.n_cpus, needed);
	return err_remedy(e,
			  "%sname fewer threads with -t, or allow that many with 'ulimit -n %zu'",
			  would_fit_as_root ? "run vartap as root, " : "", needed);
}

bool crowd_bound_descriptors(struct tap *t, struct channel_list channels, struct err *e)
{
	struct descriptor_demand demand = demand_of(t, channels);
	unsigned n_tiers = descriptors_tiers_to_widen(&demand, (uint64_t)sysconf(_SC_OPEN_MAX));
	bool traps_others = false;

	if (n_tiers && !may_widen(t))
		n_tiers = 0;
	if (!check_demand(t, demand, n_tiers, e))
		return false;
	if (!n_tiers)
		return true;
	for (size_t i = 0; i < channels.n; i++) {
		struct channel *c = channels.at[i];

		if (c->machine_wide || tier_of(t, c) >= n_tiers)
			continue;
		c->machine_wide = c->is_sifted = true;
		traps_others |= c->event.is_uprobe;
	}
	if (!t->crowd.sifts)
		notice("%zu threads on %zu CPUs would need %zu descriptors, so vartap watches each "
		       "CPU "
		       "and leaves out other processes%s%s",
		       demand.n_tasks, demand.n_cpus, descriptors_needed(&demand, 0),
		       traps_others ? "; those that run the probed code will trap too" : "",
		       traps_others && t->options.is_metered
			       ? ", and the guard counts their hits as the target's"
			       : "");
	t->crowd.sifts = true;
	return true;
}

static uint64_t events_walked(const struct tap *t)
{
	for (size_t i = 0; t->crowd.has_processes && i < t->attached.events.n; i++)
		if (is_open_uprobe(t->attached.events.at[i]) &&
		    t->attached.events.at[i]->keeper < 0 && !t->attached.events.at[i]->machine_wide)
			return t->watched.family.n * (channel_is_sampled(t->attached.events.at[i])
							      ? t->watched.cpus.n
							      : 1);
	return 0;
}

static void follow_fork(struct tap *t, const struct record *r)
{
	bool copies_probe = false;

	for (size_t i = 0; i < t->attached.channels.n; i++) {
		const struct channel *c = t->attached.channels.at[i];

		if (!c->handles.n || c->handles.at[0]->fd < 0 || c->machine_wide)
			continue;
		t->crowd.inherited += channel_is_on_any_cpu(t, c) ? 1 : t->watched.cpus.n;
		copies_probe |= c->event.is_uprobe || c->event.is_kprobe;
	}
	t->crowd.n_forks += copies_probe;
	if (r->pid != r->tid)
		return;
	t->crowd.has_processes = true;
	supervisor_watch(t->supervisor, r->pid);
	if (events_walked(t) > LONG_WALK)
		tap_shorten_walk(t);
}

void crowd_follow(struct tap *t, const struct record *r)
{
	if (r->type == PERF_RECORD_FORK && hash_get_u64(&t->watched.family, r->tid))
		follow_fork(t, r);
	t->crowd.renames += r->type == PERF_RECORD_COMM;
	if (r->type != PERF_RECORD_MMAP2)
		return;
	t->crowd.maps++;

	size_t file = file_number(t, &r->mapping);
	/* The loader maps all of a library before it maps the code again, and both get probes. */
	if (file < t->options.files.n)
		t->crowd.mappings[file] += strstr(path_base(r->mapping.path), ".so") ? 2 : 1;
}

/* Looking in /proc is slow among many tasks, so a run of losses shares one look. */
void crowd_keep_schedule(struct tap *t, uint64_t time)
{
	if (!t->crowd.has_lost_forks || time < t->crowd.next_adoption)
		return;
	watched_adopt_all(t);
	t->crowd.has_lost_forks = false;
	t->crowd.next_adoption = tap_now(t) + RETRY_NS;
}

/* The records that were lost are taken to be of the cheapest kind. A fork may be among them. */
void crowd_note_loss(struct tap *t, uint64_t n_records)
{
	t->crowd.renames += n_records;
	t->crowd.has_lost_forks |= t->crowd.sifts || t->crowd.spares_forks;
	crowd_keep_schedule(t, tap_now(t));
}

struct tap_activity tap_activity(const struct tap *t)
{
	return (struct tap_activity){ .inherited = t->crowd.inherited,
				      .forks = t->crowd.n_forks,
				      .renames = t->crowd.renames,
				      .maps = t->crowd.maps,
				      .events_walked = events_walked(t),
				      .mappings = t->crowd.mappings,
				      .is_everywhere = t->crowd.is_everywhere };
}
