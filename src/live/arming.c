/* arming.c - the main process's side of keeping a run's events armed.
 *
 * Arming or disarming an event is one system call that nothing interrupts, so under the guard an
 * event has at most PACK_USUAL_SITES sites, and they are armed that many at a time. The next
 * stage waits until the guard has seen the target unhindered. Events that the supervisor has
 * disarmed come back in the same way.
 *
 * While any site of a probe is off, the probe has a gap, and no call is paired across that. */
#include "live/arming.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/notice.h"
#include "host/kernel_image.h"
#include "live/outages.h"
#include "live/patrol.h"
#include "live/private.h"

#define STAGE_PATIENCE_NS (150 * NS_PER_MS)
#define FEW_RETIRED 3
#define CAUGHT_UP_NS (50 * NS_PER_MS)
/* If most of this many probes had to go, so would the rest of their spec, stall after stall. */
#define TELLING_SAMPLE 256

enum event_state {
	EVENT_WAITING, /* for its stage */
	EVENT_ARMED,
	EVENT_DISARMED, /* by the supervisor */
	EVENT_DROPPED,  /* it has no probe left */
};

/* A pack, or an event that is not ours. */
struct armed_event {
	struct pack *pack;
	struct live_probe *probe;
	struct live_probe_list users; /* for each trap, those that share a line too */
	size_t n_kept_users;          /* as the guard was told */
	enum event_state state;
	struct disarming disarming;
	size_t first_channel, n_channels; /* while it is armed */
};

struct retired_event {
	const char *name;
	uint64_t config;
};

/* By probe number. */
struct probe_standing {
	uint32_t leader; /* the first probe of its name, which the guard charges for all */
	uint32_t n_sites_off;
	bool is_interrupted, is_listed_as_removed;
	struct guard_verdict verdict; /* a leader's own, or that of an exit which it shares */
};

struct tap_event_list {
	struct tap_event *at;
	size_t n, cap;
};

struct arming {
	struct run *run;
	struct supervisor *supervisor; /* NULL in a run with no uprobe, whose tap has its own */
	struct patrol *patrol;
	struct hazards *lookout; /* the supervisor uses its copy */
	struct guard_limits limits;
	struct outages outages;

	struct {
		struct armed_event *at;
		size_t n, cap;
	} events;
	struct {
		struct retired_event *at;
		size_t n, cap;
	} retired; /* waiting for their slow last close */
	struct probe_standing *standings;
	uint8_t *trap_kinds; /* enum guard_trap, by trap number */
	struct inode_list files;

	uint32_t news, n_judgements; /* as last seen */
	uint64_t changed_at;         /* of clock_now_ns() */
	uint64_t read_until;         /* on the events' clock */
	bool was_disturbed, has_told_of_costs, has_told_of_others, has_filters, has_stopped;
};

/* ---- What the guard is told ---- */

static uint32_t file_index(struct arming *a, uint64_t inode)
{
	for (size_t i = 0; i < a->files.n; i++)
		if (a->files.at[i] == inode)
			return (uint32_t)i;
	*ARENA_PUSH(&a->run->arena, &a->files) = inode;
	return (uint32_t)a->files.n - 1;
}

static uint32_t file_of(struct arming *a, const struct live_probe *probe)
{
	return file_index(a, probe->plan ? probe->plan->module->elf->inode : probe->foreign.inode);
}

/* x86-64 reaches a kprobe at a function's entry by a call. arm64 has breakpoints everywhere. */
static enum guard_trap kind_of_kprobe(bool is_return, bool is_at_entry)
{
	if (is_return)
		return GUARD_KRETPROBE;
	return is_at_entry || arch_host() == &arch_arm64 ? GUARD_KPROBE : GUARD_KPROBE_INSIDE;
}

enum guard_trap arming_kind_of_trap(const struct live_trap *trap)
{
	const struct elf *elf = trap->probe->plan->module->elf;
	uint64_t vaddr = trap->planned->vaddr;
	struct insn insn;

	if (trap->probe->plan->module->kernel)
		return kind_of_kprobe(trap->planned->is_kernel_return,
				      kernel_image_function_at(trap->probe->plan->module,
							       trap->planned->file_offset));
	if (trap->planned->is_kernel_return)
		return GUARD_URETPROBE;
	return elf->arch->decode(elf_bytes_at(elf, vaddr), vaddr, &insn) && insn.emulated
		       ? GUARD_EMULATED
		       : GUARD_STEPPED;
}

static bool is_root(const struct run *run, const struct live_probe *probe)
{
	const struct request *first = run->options->requests.at;

	if (!run->options->tree_depth)
		return false;
	while (first->role != REQUEST_SHOWN)
		first++;
	return probe->request == first;
}

static void describe_pack(struct arming *a, const struct pack *pack, struct patrol_event *out)
{
	for (size_t i = 0; i < pack->traps.n; i++) {
		const struct live_trap *line = pack->traps.at[i],
				       *trap = live_trap_in_use(pack->traps.at[i]);

		if (trap)
			out->sites[out->n_sites++] = (struct guard_site){
				.probe = a->standings[trap->probe->number].leader,
				.n_words = line->n_words,
				.trap = a->trap_kinds[trap->number],
				.depth = (uint8_t)trap->probe->plan->call.depth,
				.is_by_pointer = !trap->probe->plan->func,
				.is_root = is_root(a->run, trap->probe),
				.is_hit = trap->planned->roles & TRAP_MAY_HIT,
				.is_shared = live_trap_in_use(trap->sharer) != NULL,
				.number = trap->number,
				.file = file_of(a, trap->probe),
			};
	}
}

static const struct tap_event *tap_event_of(const struct armed_event *event)
{
	return event->pack ? &event->pack->event : &event->probe->counter;
}

static size_t count_kept(const struct armed_event *event)
{
	size_t n = 0;

	for (size_t i = 0; i < event->users.n; i++)
		n += !event->users.at[i]->is_removed;
	return n;
}

static size_t count_lines(const struct armed_event *event)
{
	size_t n = !event->pack;

	for (size_t i = 0; event->pack && i < event->pack->traps.n; i++)
		n += live_trap_in_use(event->pack->traps.at[i]) != NULL;
	return n;
}

bool arming_has_kprobes(const struct run *run)
{
	for (size_t i = 0; i < run->requests.probes.n; i++) {
		const struct live_probe *probe = run->requests.probes.at[i];

		if (probe->plan ? probe->plan->module->kernel != NULL : probe->counter.is_kprobe)
			return true;
	}
	return false;
}

static void tell_patrol(struct arming *a, struct armed_event *event)
{
	const struct live_probe *probe = event->probe;
	struct patrol_event sent = { .config = tap_event_of(event)->config,
				     .is_foreign = !event->pack && !probe->watch,
				     .is_watchpoint = !event->pack && probe->watch,
				     .is_filtered = tap_event_of(event)->filter != NULL };

	event->n_kept_users = count_kept(event);
	a->has_filters |= sent.is_filtered;
	if (!tap_event_traps(tap_event_of(event)))
		return;
	snprintf(sent.name, sizeof(sent.name), "%s",
		 event->pack ? event->pack->name : probe->full_desc.name);
	if (event->pack)
		describe_pack(a, event->pack, &sent);
	else
		sent.sites[sent.n_sites++] = (struct guard_site){
			.probe = a->standings[probe->number].leader,
			.n_words = probe->foreign.n_words,
			.trap = probe->counter.is_kprobe
					? kind_of_kprobe(probe->foreign.is_return, false)
				: probe->foreign.is_return ? GUARD_URETPROBE
							   : GUARD_STEPPED,
			.is_hit = true,
			.file = file_of(a, probe),
		};
	patrol_add(a->supervisor, &sent);
}

static void report_activity(struct arming *a)
{
	struct tap *tap = a->run->tap;
	struct tap_activity activity = tap_activity(tap);
	bool is_alone = activity.is_everywhere && a->has_filters && !a->limits.by_cost &&
			!a->has_told_of_others && tap_is_alone(tap);
	uint64_t now = tap_now(tap);

	patrol_report(a->patrol,
		      &(struct patrol_activity){
			      .read_until = clock_now_ns() - (now - MIN(a->read_until, now)),
			      .inherited = activity.inherited,
			      .forks = activity.forks,
			      .renames = activity.renames,
			      .maps = activity.maps,
			      .kernel_words = a->run->kernel_reads.words,
			      .kernel_faults = a->run->kernel_reads.faults,
			      .needs_lookout = a->run->spare && spare_needs_lookout(a->run->spare),
			      .events_walked = activity.events_walked,
			      .mappings = activity.mappings,
			      .is_everywhere = activity.is_everywhere,
			      .is_alone = is_alone,
		      });
}

void arming_note_thread(struct arming *a, uint32_t tid)
{
	patrol_note_thread(a->patrol, tid);
}

/* ---- Gaps ---- */

static void open_gap(struct arming *a, struct live_probe *probe, uint64_t time)
{
	struct probe_gap *gap = &probe->gap;

	/* Once the reading is past the last gap, only the calls from before it are left. */
	if (gap->until <= a->read_until)
		*gap = (struct probe_gap){ .calls_from = gap->until, .from = time };
	gap->from = MIN(gap->from, time);
	gap->until = UINT64_MAX;
	if (probe->request->role != REQUEST_SHOWN)
		a->run->context_known_from = UINT64_MAX;
}

static void list_gap(struct arming *a, enum gap_kind kind, const struct live_probe *probe,
		     uint64_t time)
{
	if (probe->request->role == REQUEST_SHOWN)
		gaps_add(&a->run->info.gaps,
			 (struct gap_change){ .kind = kind, .desc = probe->desc, .time = time },
			 &a->run->arena);
}

static void begin_outage(struct arming *a, const struct armed_event *event, uint64_t time)
{
	for (size_t i = 0; i < event->users.n; i++) {
		open_gap(a, event->users.at[i], time);
		if (!a->standings[event->users.at[i]->number].n_sites_off++)
			list_gap(a, GAP_BEGINS, event->users.at[i], time);
	}
}

static void note_interruption(struct arming *a, const struct armed_event *event, uint64_t until)
{
	for (size_t i = 0; event->disarming.cause && i < event->users.n; i++) {
		const struct live_probe *probe = event->users.at[i];
		struct probe_standing *name = &a->standings[a->standings[probe->number].leader];
		bool is_by_guard = event->disarming.cause == DISARM_COST;

		/* The trees themselves say when callees were off. */
		if (probe->is_removed || (is_by_guard && probe->desc->call.caller))
			continue;
		if (is_by_guard && patrol_has_rested(a->patrol)) {
			outages_note_rest(&a->outages, event->disarming.time, until);
			continue;
		}
		outages_note_interruption(
			&a->outages, name->is_interrupted ? NULL : probe->desc->name,
			event->disarming.cause, until - MIN(event->disarming.time, until));
		name->is_interrupted = true;
	}
}

static void end_outage(struct arming *a, struct armed_event *event)
{
	const struct live_probe_list *probes = &a->run->requests.probes;
	uint64_t now = tap_now(a->run->tap), context_until = 0;

	note_interruption(a, event, now);
	event->disarming = (struct disarming){ 0 };
	for (size_t i = 0; i < event->users.n; i++) {
		struct live_probe *probe = event->users.at[i];

		if (--a->standings[probe->number].n_sites_off)
			continue;
		list_gap(a, GAP_ENDS, probe, now);
		if (!probe->is_removed)
			probe->gap.until = now;
	}
	for (size_t i = 0; i < probes->n; i++)
		if (probes->at[i]->request->role != REQUEST_SHOWN)
			context_until = MAX(context_until, probes->at[i]->gap.until);
	a->run->context_known_from = context_until;
}

/* ---- Arming ---- */

static void add_channel(struct run *run, struct run_channel channel, struct tap_event event,
			struct tap_event_list *events)
{
	*ARENA_PUSH(&run->arena, &run->channels) = channel;
	*ARENA_PUSH(&run->arena, events) = event;
}

/* A counter for each name in the pack, whose filter picks that name's sites. */
static void add_counted(struct run *run, struct pack *pack, struct tap_event_list *events)
{
	for (size_t first = 0, next; first < pack->traps.n; first = next) {
		struct live_probe *probe = pack->traps.at[first]->probe;
		struct tap_event event = pack->event;

		for (next = first;
		     next < pack->traps.n && run_is_one_name(probe, pack->traps.at[next]->probe);)
			next++;
		if (next - first < pack->traps.n)
			event.filter = arena_printf(&run->arena, "s >= %u && s <= %u",
						    pack->traps.at[first]->number,
						    pack->traps.at[next - 1]->number);
		if (!probe->is_removed)
			add_channel(run, (struct run_channel){ .pack = pack, .probe = probe },
				    event, events);
	}
}

/* Appends the event's channels to the run's, and what the tap is to open for them to `events`. */
static void add_channels(struct run *run, struct armed_event *event, struct tap_event_list *events)
{
	event->first_channel = run->channels.n;
	if (event->pack && run->tap_options.counts_only)
		add_counted(run, event->pack, events);
	else
		add_channel(run, (struct run_channel){ .pack = event->pack, .probe = event->probe },
			    *tap_event_of(event), events);
	event->n_channels = run->channels.n - event->first_channel;
	event->state = EVENT_ARMED;
}

static bool is_outdated(const struct armed_event *event)
{
	for (size_t i = 0; event->pack && i < event->pack->traps.n; i++)
		if (event->pack->traps.at[i]->probe->is_stale)
			return true;
	return count_kept(event) < event->n_kept_users;
}

/* A site cannot leave an event, nor change, so a copy of the event takes over. */
static bool redefine(struct arming *a, struct armed_event *event, struct err *e)
{
	if (!event->pack)
		return true;
	*ARENA_PUSH(&a->run->arena, &a->retired) =
		(struct retired_event){ .name = event->pack->name,
					.config = event->pack->event.config };
	if (!count_kept(event))
		return true;
	if (!pack_define(&a->run->packer, event->pack, e))
		return false;
	tell_patrol(a, event);
	return true;
}

/* Gives the first disarming among the channels that were the event's. */
static struct disarming disarming_of(struct arming *a, const struct armed_event *event)
{
	struct disarming found = { 0 };

	for (size_t i = 0; i < event->n_channels && !found.cause; i++)
		found = tap_disarming(a->run->tap, event->first_channel + i);
	return found.cause == DISARM_END ? (struct disarming){ 0 } : found;
}

/* Has the pauser follow the events that are armed. */
static void tell_pauser(void *arming, uint32_t command)
{
	const struct arming *a = arming;

	for (size_t i = 0; i < a->events.n; i++)
		if (a->events.at[i].pack && a->events.at[i].state == EVENT_ARMED)
			pauses_note_armed(a->run->pauses, a->events.at[i].pack);
	pauses_commit(a->run->pauses, command);
}

/* Opens the event's channels, each in the place of the old one if that is open. */
static bool open_channels(struct arming *a, struct armed_event *event, struct err *e)
{
	struct run *run = a->run;
	struct armed_event old = *event;
	struct tap_event_list events = { 0 };
	size_t n_old = old.state == EVENT_ARMED ? old.n_channels : 0, next = 0;

	a->was_disturbed = true;
	if (count_kept(event))
		add_channels(run, event, &events);
	else
		event->state = EVENT_DROPPED;
	for (size_t i = old.first_channel; i < old.first_channel + n_old; i++) {
		bool goes_on =
			next < events.n && run->channels.at[event->first_channel + next].probe ==
						   run->channels.at[i].probe;

		if (!tap_replace(run->tap, i, goes_on ? &events.at[next++] : NULL, e))
			return false;
	}
	for (; next < events.n; next++)
		if (!tap_add(run->tap, &events.at[next], e))
			return false;

	if (event->pack && event->pack->pauses && run->pauses)
		tell_pauser(a, 0);

	/* The supervisor may have been quicker than the replacement. */
	if (n_old && (event->disarming = disarming_of(a, &old)).cause)
		begin_outage(a, event, event->disarming.time);
	if (!n_old || event->disarming.cause)
		end_outage(a, event);
	a->changed_at = clock_now_ns();
	return true;
}

static bool is_pending(const struct armed_event *event)
{
	return event->state == EVENT_WAITING || event->state == EVENT_DISARMED;
}

static bool has_pending(const struct arming *a)
{
	for (size_t i = 0; i < a->events.n; i++)
		if (is_pending(&a->events.at[i]))
			return true;
	return false;
}

/* Counters are read in a group, which takes no members later. */
static bool fits_stage(const struct arming *a, size_t n_sites)
{
	return n_sites <= PACK_USUAL_SITES || !a->limits.by_cost || a->run->tap_options.counters.n;
}

static bool may_arm(const struct arming *a)
{
	return supervisor_allows_arming(a->supervisor) &&
	       patrol_is_calm_since(a->patrol, a->changed_at);
}

static bool arm_stage(struct arming *a, struct err *e)
{
	size_t n_sites = 0;

	for (size_t i = 0; i < a->events.n; i++) {
		struct armed_event *event = &a->events.at[i];

		if (!is_pending(event))
			continue;
		n_sites += count_lines(event);
		if (!fits_stage(a, n_sites))
			break;
		if ((is_outdated(event) && !redefine(a, event, e)) || !open_channels(a, event, e))
			return false;
	}
	return true;
}

static void list_removals(struct arming *a)
{
	const struct live_probe_list *probes = &a->run->requests.probes;

	for (size_t i = 0; i < probes->n; i++) {
		if (probes->at[i]->is_removed && !a->standings[i].is_listed_as_removed)
			list_gap(a, GAP_FOREVER, probes->at[i], tap_now(a->run->tap));
		a->standings[i].is_listed_as_removed = probes->at[i]->is_removed;
	}
}

/* A stale probe is renewed at once wherever it is, since the mark does not last. */
bool arming_renew(struct arming *a, struct err *e)
{
	list_removals(a);
	for (size_t i = 0; i < a->events.n; i++) {
		struct armed_event *event = &a->events.at[i];
		bool is_needed = event->state == EVENT_ARMED || !count_kept(event);

		if (event->state == EVENT_DROPPED || !is_outdated(event))
			continue;
		if (!redefine(a, event, e) || (is_needed && !open_channels(a, event, e)))
			return false;
	}
	return true;
}

/* ---- Following the supervisor ---- */

static bool take_news(struct arming *a, struct err *e)
{
	bool has_hazard = false;

	a->news = supervisor_news(a->supervisor);
	for (size_t i = 0; i < a->events.n; i++) {
		struct armed_event *event = &a->events.at[i];

		if (event->state != EVENT_ARMED ||
		    !(event->disarming = disarming_of(a, event)).cause)
			continue;
		event->state = EVENT_DISARMED;
		a->was_disturbed = true;
		a->changed_at = clock_now_ns();
		begin_outage(a, event, event->disarming.time);
		outages_note_disarming(&a->outages, &event->disarming);
		has_hazard |= event->disarming.cause == DISARM_HAZARD;
		for (size_t j = 0; j < event->n_channels; j++)
			if (!tap_replace(a->run->tap, event->first_channel + j, NULL, e))
				return false;
	}
	if (has_hazard)
		spare_look_again(a->run->spare);
	return true;
}

static void remove_probe(struct arming *a, struct live_probe *probe)
{
	probe->is_removed = true;
	open_gap(a, probe, tap_now(a->run->tap));
}

static void give_up_waiting(struct arming *a, const struct request *request)
{
	const struct live_probe_list *probes = &a->run->requests.probes;

	for (size_t i = 0; i < a->events.n; i++) {
		const struct armed_event *event = &a->events.at[i];

		for (size_t j = 0; event->state == EVENT_WAITING && j < event->users.n; j++) {
			struct live_probe *probe = event->users.at[j];

			if (probe->is_removed || (request && probe->request != request))
				continue;
			if (a->standings[probe->number].leader == probe->number)
				outages_roll_add(&a->outages.never_armed, probe->desc->name);
			remove_probe(a, probe);
		}
	}
	for (size_t i = 0; i < probes->n; i++)
		probes->at[i]->is_removed |=
			probes->at[i]->owner && probes->at[i]->owner->is_removed;
}

/* One busy exit says nothing of the functions that do not have it. */
static size_t count_too_dear(const struct arming *a, const struct armed_event *event)
{
	size_t n = 0;

	for (size_t i = 0; i < event->users.n; i++) {
		const struct live_probe *probe = event->users.at[i];
		uint32_t leader = a->standings[probe->number].leader;

		n += probe->is_removed && !a->standings[leader].verdict.by_shared_exit;
	}
	return n;
}

static void give_up_hopeless_specs(struct arming *a)
{
	for (size_t i = 0; i < a->events.n; i++) {
		const struct armed_event *event = &a->events.at[i];
		size_t n = event->users.n;

		if (event->state == EVENT_WAITING || event->state == EVENT_DROPPED ||
		    n < TELLING_SAMPLE || 2 * count_too_dear(a, event) < n)
			continue;

		const struct live_probe *middle = event->users.at[n / 2];
		if (middle->is_removed)
			give_up_waiting(a, middle->request);
	}
}

static void stop_if_nothing_is_left(struct arming *a)
{
	const struct live_probe_list *probes = &a->run->requests.probes;

	for (size_t i = 0; i < probes->n; i++)
		if (!probes->at[i]->is_removed && probes->at[i]->request->role == REQUEST_SHOWN &&
		    !probes->at[i]->desc->call.caller)
			return;
	if (a->run->options->target.command || a->has_stopped)
		return;
	outages_tell(&a->outages);
	notice("no probe is left, so the run ends");
	tap_stop(a->run->tap);
	a->has_stopped = true;
}

bool arming_drop_removed(struct arming *a, struct err *e)
{
	if (!arming_renew(a, e))
		return false;
	stop_if_nothing_is_left(a);
	return true;
}

/* A shared exit costs the same as long as any probe has it, so they all go at once. */
static void collect_verdicts(struct arming *a)
{
	for (uint32_t i = 0; i < a->run->requests.probes.n; i++) {
		struct guard_verdict verdict = patrol_verdict(a->patrol, i);

		if (verdict.reason == GUARD_KEPT || a->standings[i].verdict.reason != GUARD_KEPT)
			continue;
		a->standings[i].verdict = verdict;
		if (!verdict.by_shared_exit)
			continue;
		for (const struct live_trap *trap = a->run->traps.at[verdict.trap]; trap;
		     trap = trap->sharer)
			a->standings[a->standings[trap->probe->number].leader].verdict = verdict;
	}
}

/* The events are renewed before anything is printed, which could block. */
static bool take_verdicts(struct arming *a, struct err *e)
{
	const struct live_probe_list *probes = &a->run->requests.probes;
	struct arena scratch = { 0 };
	struct {
		struct removed_probe *at;
		size_t n, cap;
	} removed = { 0 };

	a->n_judgements = patrol_n_judgements(a->patrol);
	collect_verdicts(a);
	for (size_t i = 0; i < probes->n; i++) {
		struct live_probe *probe = probes->at[i];
		uint32_t leader = a->standings[i].leader;
		struct guard_verdict verdict = a->standings[leader].verdict;

		if (probe->is_removed || verdict.reason == GUARD_KEPT)
			continue;
		remove_probe(a, probe);
		if (leader == i)
			*ARENA_PUSH(&scratch, &removed) =
				(struct removed_probe){ .name = probe->desc->name,
							.is_callee = probe->desc->call.caller,
							.verdict = verdict };
	}
	give_up_hopeless_specs(a);

	bool ok = take_news(a, e) && arming_renew(a, e);
	if (removed.n)
		outages_note_removed(&a->outages, removed.at, removed.n);
	stop_if_nothing_is_left(a);
	arena_free(&scratch);
	return ok;
}

bool arming_keep_up(struct arming *a, struct err *e)
{
	if (!a->patrol)
		return true;
	if (patrol_n_judgements(a->patrol) != a->n_judgements)
		return take_verdicts(a, e);
	return supervisor_news(a->supervisor) == a->news || take_news(a, e);
}

static void tell_outages(struct arming *a)
{
	for (size_t i = 0; a->outages.interrupted.n && i < a->run->requests.probes.n; i++)
		a->standings[i].is_interrupted = false;
	outages_tell(&a->outages);
}

static void tell_costs(struct arming *a)
{
	const struct guard_costs *c = patrol_costs(a->patrol);

	if (!c || a->has_told_of_costs)
		return;
	notice_verbose(
		"the guard's costs, in ns: trap %.0f, step %.0f, word %.0f, fault %.0f, KB of "
		"stack %.0f, event walked %.0f, breakpoint set %.0f, event inherited %.0f",
		c->trap, c->step, c->word, c->fault, c->stack_byte * 1024, c->walk, c->insertion,
		c->inherit);
	if (arming_has_kprobes(a->run))
		notice_verbose("and of kprobes: passed %.0f, return passed %.0f, record %.0f, word "
			       "%.0f, fault %.0f",
			       c->kprobe.pass, c->kprobe.return_pass, c->kprobe.record,
			       c->kprobe.word, c->kprobe.fault);
	a->has_told_of_costs = true;
}

/* The guard is blind during the last close of an event, so that waits for a calm moment. */
static void delete_one_retired(struct arming *a)
{
	const struct retired_event *retired = &a->retired.at[--a->retired.n];

	supervisor_release(a->supervisor, retired->config);
	tracefs_try_delete(&a->run->tracefs, a->run->scratch.group, retired->name);
	a->changed_at = clock_now_ns();
}

/* A copy of the event takes over, since the hits of two opens of one event come in no order. */
static bool spare_forks(struct arming *a, struct err *e)
{
	bool has_moved = false;

	for (size_t i = 0; i < a->events.n; i++) {
		struct armed_event *event = &a->events.at[i];

		if (event->state != EVENT_ARMED || !event->pack || !event->n_channels ||
		    !tap_can_stop_inheriting(a->run->tap, event->first_channel))
			continue;
		if (!redefine(a, event, e) || !open_channels(a, event, e))
			return false;
		has_moved = true;
	}
	if (has_moved)
		notice("other tracers were holding up the target's forks, so the probes are now "
		       "set in "
		       "every process that runs their file; no other one does now, and its hits "
		       "would be left out");
	return true;
}

bool arming_tick(struct arming *a, uint64_t time, struct err *e)
{
	struct run *run = a->run;

	if (!a->patrol)
		return true;
	if (patrol_wants_threads(a->patrol))
		flight_note_threads(run, time - MIN(a->read_until, time));
	a->read_until = time;
	report_activity(a);
	tell_costs(a);
	if (run->pauses)
		pauses_tell(run->pauses);
	if (patrol_has_spared_others(a->patrol) && !a->has_told_of_others) {
		notice("the probes were slowing another process, so they are now set only in the "
		       "watched ones, whose hits will be slower");
		a->has_told_of_others = true;
	}
	if (patrol_finds_walk_dear(a->patrol))
		tap_shorten_walk(run->tap);
	if (!may_arm(a) || tap_now(run->tap) > time + CAUGHT_UP_NS ||
	    (run->spare && spare_has_changes(run->spare)))
		return true;
	if (a->limits.by_cost && !run->pauses && patrol_finds_lock_busy(a->patrol) &&
	    tap_stop_inheriting(run->tap))
		return spare_forks(a, e);
	/* The lines of many retired events would make the guard's every round slow. */
	if (has_pending(a) && a->retired.n <= FEW_RETIRED)
		return arm_stage(a, e);
	if (!has_pending(a))
		tell_outages(a);
	if (a->retired.n)
		delete_one_retired(a);
	return true;
}

bool arming_is_whole(struct arming *a)
{
	return a->patrol && !a->was_disturbed && may_arm(a) && !has_pending(a) &&
	       !supervisor_news(a->supervisor);
}

bool arming_is_guarded(const struct arming *a)
{
	return a->limits.by_cost || a->limits.max_rate;
}

bool arming_was_disturbed(const struct arming *a)
{
	return a->was_disturbed;
}

void arming_end(struct arming *a)
{
	if (!a->patrol)
		return;
	give_up_waiting(a, NULL);
	for (size_t i = 0; i < a->events.n; i++)
		if (a->events.at[i].state == EVENT_DISARMED)
			note_interruption(a, &a->events.at[i], a->run->record.time);
	tell_outages(a);
	outages_tell_rests(&a->outages, a->run->record.time - a->run->info.start_time);
}

/* ---- Starting ---- */

static void find_leaders(struct arming *a)
{
	const struct live_probe_list *probes = &a->run->requests.probes;
	struct arena scratch = { 0 };
	struct hash by_name = { 0 };

	a->standings = arena_array(&a->run->arena, probes->n, sizeof(*a->standings));
	for (size_t i = 0; i < probes->n; i++) {
		const struct live_probe *probe =
			probes->at[i]->owner ? probes->at[i]->owner : probes->at[i];
		void **first = hash_put_str(
			&by_name, arena_printf(&scratch, "%s:%s %p", probe->desc->group,
					       probe->desc->name, (const void *)probe->request));

		*first = *first ? *first : probes->at[i];
		a->standings[i].leader = ((const struct live_probe *)*first)->number;
	}
	hash_free(&by_name);
	arena_free(&scratch);
}

static bool has_only_watchpoints(const struct arming *a)
{
	return a->files.n == 1 && a->files.at[0] == WATCH_NO_INODE;
}

static bool start_supervisor(struct arming *a, struct err *e)
{
	struct run *run = a->run;

	a->lookout = spare_new_lookout(&run->requests.probes, &run->options->target, &run->arena);

	struct patrol_options options = { .limits = a->limits,
					  .n_probes = run->requests.probes.n,
					  .n_files = a->files.n,
					  .has_kprobes = arming_has_kprobes(run),
					  .pauses = run->pauses,
					  .lookout = a->lookout,
					  .stack_bytes = run->tap_options.stack_bytes };

	a->patrol = patrol_new(&options, &run->scratch, &run->arena);
	if (!a->patrol)
		return err_errno(e, errno, "cannot start the guard");
	/* Without tracefs, the guard cannot measure what a trap costs, and assumes a slow host. */
	if (has_only_watchpoints(a) &&
	    !(requests_tracefs(&run->requests, e) && tracefs_check_writable(&run->tracefs, e))) {
		a->supervisor = run->scratch.supervisor =
			supervisor_start(patrol_duty(a->patrol), e);
		return a->supervisor != NULL;
	}
	if (!requests_tracefs(&run->requests, e) ||
	    !janitor_open(&run->scratch, &run->tracefs, patrol_duty(a->patrol), e))
		return false;
	a->supervisor = run->scratch.supervisor;
	return true;
}

struct arming *arming_open(struct run *run, struct err *e)
{
	const struct run_options *options = run->options;
	const struct live_probe_list *probes = &run->requests.probes;
	struct arming *a = ARENA_NEW(&run->arena, struct arming);

	*a = (struct arming){
		.run = run,
		.limits = { .by_cost =
				    !target_is_launched(&options->target) && !options->has_max_rate,
			    .max_rate = options->max_rate },
		.outages = { .max_rate = options->max_rate },
	};
	find_leaders(a);
	for (size_t i = 0; i < probes->n; i++)
		if (probes->at[i]->plan || tap_event_traps(&probes->at[i]->counter))
			file_of(a, probes->at[i]);
	/* A kprobe slows every process, and not only a command that was launched for the purpose.
	 */
	a->limits.by_cost |= arming_has_kprobes(run) && !options->has_max_rate;
	if (!a->files.n || start_supervisor(a, e))
		return a;
	arming_close(a);
	return NULL;
}

void arming_close(struct arming *a)
{
	if (!a)
		return;
	janitor_close(&a->run->scratch);
	patrol_free(a->patrol);
	hazards_close(a->lookout);
}

static void list_pack(struct arming *a, struct pack *pack)
{
	struct armed_event *event = ARENA_PUSH(&a->run->arena, &a->events);

	event->pack = pack;
	for (size_t i = 0; i < pack->traps.n; i++)
		for (const struct live_trap *trap = pack->traps.at[i]; trap; trap = trap->sharer)
			*ARENA_PUSH(&a->run->arena, &event->users) =
				trap->probe->owner ? trap->probe->owner : trap->probe;
}

/* The code is looked at now, since arming may put breakpoints into our own view of it. */
static void list_events(struct arming *a)
{
	struct run *run = a->run;
	const struct live_probe_list *probes = &run->requests.probes;

	a->trap_kinds = arena_alloc(&run->arena, run->traps.n);
	for (size_t i = 0; i < run->traps.n; i++)
		a->trap_kinds[i] = (uint8_t)arming_kind_of_trap(run->traps.at[i]);
	for (size_t i = 0; i < run->packer.packs.n; i++)
		list_pack(a, run->packer.packs.at[i]);
	for (size_t i = 0; i < probes->n; i++) {
		struct live_probe *probe = probes->at[i];

		if (probe->format)
			probe->counter.filter = pushdown_for_format(probe, &run->arena);
		if (!probe->plan)
			*ARENA_PUSH(&run->arena, &a->events) =
				(struct armed_event){ .probe = probe,
						      .users = { .at = &probes->at[i], .n = 1 } };
	}
}

/* While the target stays calm, the start waits for every stage, so that the run is complete from
 * its first line on. Otherwise the rest follows at the ticks. */
static bool arm_further_stages(struct arming *a, struct err *e)
{
	while (has_pending(a) && !supervisor_news(a->supervisor) &&
	       !patrol_n_judgements(a->patrol) &&
	       clock_now_ns() < a->changed_at + STAGE_PATIENCE_NS) {
		if (!may_arm(a))
			poll(NULL, 0, 1);
		else if (!arm_stage(a, e))
			return false;
	}
	if (has_pending(a))
		notice("some probes wait until the guard allows them, and miss the hits until "
		       "then");
	return true;
}

static void start_pauser(struct arming *a, struct tap_options *options)
{
	struct run *run = a->run;
	uint32_t *payers = arena_array(&run->arena, run->requests.probes.n, sizeof(*payers));

	for (size_t i = 0; i < run->requests.probes.n; i++)
		payers[i] = a->standings[i].leader;
	pauses_start(run->pauses,
		     &(struct pauses_request){ .supervisor = a->supervisor,
					       .packs = run->packer.packs,
					       .n_traps = run->traps.n,
					       .payers = payers,
					       .tap = options,
					       .limit_ns = run->options->pause_limit_ns });
	options->before_hits = tell_pauser;
	options->context = a;
}

bool arming_start(struct arming *a, struct err *e)
{
	struct run *run = a->run;
	struct tap_options options = run->tap_options;
	struct tap_event_list first_stage = { 0 };
	size_t n_sites = 0;

	list_events(a);
	for (size_t i = 0; i < a->events.n; i++) {
		struct armed_event *event = &a->events.at[i];

		tell_patrol(a, event);
		n_sites += count_lines(event);
		if (!event->pack || fits_stage(a, n_sites))
			add_channels(run, event, &first_stage);
		else
			begin_outage(a, event, 0);
	}
	options.supervisor = a->supervisor;
	options.is_metered = a->patrol && a->limits.by_cost;
	options.files = a->files;
	options.holds_command = run->target.command && has_pending(a);
	if (run->pauses)
		start_pauser(a, &options);
	run->tap = tap_open(&run->target, first_stage.at, first_stage.n, &options, e);
	if (!run->tap || !a->patrol)
		return run->tap != NULL;
	a->changed_at = clock_now_ns();
	a->read_until = tap_start_time(run->tap);
	report_activity(a);
	return arm_further_stages(a, e) &&
	       (!options.holds_command || tap_release_command(run->tap, e));
}
