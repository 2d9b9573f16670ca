/* patrol.c - the guard's rounds, which the supervisor makes.
 *
 * A round reads uprobe_profile, which counts the traps of each site, also those that a filter
 * drops or a ring loses. A site cannot leave an open event, and only the main process can define
 * a new one without it. So a verdict goes to the main process first, which swaps the events
 * without missing a hit of the other probes. If that takes too long, the whole event is disarmed,
 * and the main process arms the rest again when it can. */
#include "live/patrol.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "host/proc.h"
#include "live/costs.h"

#define BUSY_ROUND_NS (10 * NS_PER_MS)
#define IDLE_ROUND_NS (20 * NS_PER_MS)
#define GRACE_IN_STALL_NS (60 * NS_PER_MS)
#define GRACE_NS (150 * NS_PER_MS)
#define UNATTENDED_AFTER_NS (80 * NS_PER_MS)
/* A cost near the limit counts as calm only once it has stayed under it for this long. */
#define DOUBT_NS (60 * NS_PER_MS)
#define SETTLED_NS (500 * NS_PER_MS)
#define SLOW_LISTING_NS (10 * NS_PER_MS)
#define UNLISTED_COST_NS 10e6
#define SMOOTHING_NS 30e6
#define LIVELOCK_HITS_A_ROUND 16
#define THREAD_BUCKETS 61
#define DELETED_CONFIG UINT64_MAX

/* Fewer traps than this could matter only at a millisecond each, so nothing is measured yet. */
#define TRAPS_A_SECOND_TO_MEASURE 200
/* Below this share of one thread's time, the meters are not worth reading. */
#define SHARE_TO_METER 0.02
#define SHARE_TO_SPREAD 0.1
#define LEAST_RUNNING_PART 0.1
#define DEAR_WALK_OF_TRAP 0.25
#define RECORDS_A_SECOND_TO_MEASURE 20000
/* What the main process does beyond this, such as loading debug information, does not last. */
#define MOST_READING_NS_A_HIT 100e3
#define MOST_READING_NS_A_RECORD 1e3
#define LOCK_WAIT_NS (15 * NS_PER_MS)
#define LOCK_WAITS_WHEN_BUSY 2
/* Another tracer's few closes pass, and the main process may yet end the waits at no loss. */
#define FORK_DEBT_LIMIT_NS 300e6
#define FORK_MEMORY_NS 300e6
/* The main process waits for that lock too, while it moves the probes out of the forks' way. */
#define FORKS_UNREPORTED_AFTER_NS NS_PER_SECOND
#define FORK_SUSPICION_NS (2 * NS_PER_SECOND)

/* The shared memory. */
struct patrol_board {
	/* The main process writes these. */
	_Atomic uint64_t read_until, inherited, events_walked, forks, renames, maps;
	_Atomic uint64_t kernel_words, kernel_faults;
	_Atomic uint32_t noted[THREAD_BUCKETS];
	_Atomic bool is_everywhere, is_alone, needs_lookout;

	/* The supervisor writes these. */
	_Atomic uint32_t n_judgements, n_lock_waits;
	_Atomic uint64_t calm_since;
	_Atomic bool wants_threads, finds_walk_dear, has_costs, has_spared_others, has_rested;
	struct guard_costs costs;
};

struct patrolled_site {
	struct guard_site site;
	uint64_t traps, counted; /* as of this round, and of the last */
};

struct patrolled_event {
	uint64_t config;
	bool is_foreign, is_filtered, is_watchpoint, has_root, is_armed, was_read;
	struct guard_site dearest;
	uint64_t samples, fresh_samples;  /* as of the last glance, and since the one before */
	struct patrolled_event *namesake; /* the listing gives no groups */
	double uncounted;                 /* traps so far that were no hit of the target's */
	bool has_uncounted;
	/* Every process passes a kprobe, and the listing counts them all. */
	struct {
		double part;     /* of the traps */
		double all, own; /* the totals when that was worked out */
	} target;
	uint64_t watch_hits;   /* as of the last round */
	uint64_t condemned_at; /* when one of its probes was; or 0 */
	size_t n_sites, n_read;
	struct patrolled_site *sites;
};

/* The window's sums over all armed sites. */
struct traffic {
	double traps, words, n_sites;
	double shared_traps, bystander_traps;
	double lock_wait_ns;  /* of the listing, for other tracers */
	double renames, maps; /* side-band records */
};

/* Each process has a copy. */
struct patrol {
	struct patrol_options options;
	struct janitor *scratch;
	struct patrol_board *board;
	_Atomic uint64_t *mappings;     /* shared: by file */
	struct guard_verdict *verdicts; /* shared: by probe */
	size_t shared_bytes;

	/* Only the supervisor uses the rest. */
	struct arena arena;
	struct guard guard;
	struct hash by_name;
	struct {
		struct patrolled_event **at;
		size_t n, cap;
	} events;
	size_t n_unread; /* armed events that this round's listing has yet to complete */
	uint64_t window_start, busy_at, closed_at, next_round;
	uint64_t listing_ns, last_listing_ns; /* what reading uprobe_profile has lately taken */
	struct {
		uint64_t at, calm_at, starts;
		double cost_ns; /* since the last listing, at most */
	} glance;
	struct costs_probe measured[3]; /* a uprobe, a kprobe and a kretprobe */
	uint64_t kernel_words, kernel_faults;
	double recent_traps;

	struct guard_conditions conditions;
	struct guard_window window;
	struct meter_reading meter;
	uint64_t metered_at, waited_ns;
	double words_since_meter;
	uint32_t noted[THREAD_BUCKETS];
	double traps_since_spread;

	double *mappings_charged, *fresh_mappings, inherited_charged;
	double renames_charged, maps_charged;
	struct {
		uint64_t seen;
		double idle_ns;         /* since the window of the last one */
		double recent, free_ns; /* the time in which the lock was free for them */
		double debt_ns, unreported_debt_ns;
		uint64_t suspected_until; /* of forking, while the main process reports nothing */
	} forks;
	struct {
		uint64_t cpu_ns;
		uint32_t n_hits;
		double hit_ns, record_ns; /* what the target lost to each in this window */
	} reader;
	uint64_t machine_forks;
	double unattended_debt_ns, others_debt_ns;
};

/* ---- Counting traps ---- */

static void receive_event(void *context, const void *message)
{
	struct patrol *p = context;
	const struct patrol_event *sent = message;
	struct patrolled_event *event = ARENA_NEW(&p->arena, struct patrolled_event);

	*event = (struct patrolled_event){
		.config = sent->config,
		.is_foreign = sent->is_foreign,
		.is_filtered = sent->is_filtered,
		.is_watchpoint = sent->is_watchpoint,
		.dearest = { .trap = GUARD_STEPPED },
		.target = { .part = 1 },
		.namesake = hash_get_str(&p->by_name, sent->name),
		.n_sites = sent->n_sites,
		.sites = arena_array(&p->arena, sent->n_sites, sizeof(*event->sites)),
	};
	for (size_t i = 0; i < event->n_sites; i++) {
		event->sites[i].site = sent->sites[i];
		event->has_root |= sent->sites[i].is_root;
		if (guard_is_in_kernel(&sent->sites[i]))
			event->dearest.trap = sent->sites[i].trap;
		event->dearest.n_words = MAX(event->dearest.n_words, sent->sites[i].n_words);
	}
	/* The kernel gives the id of a deleted event to a new one. */
	for (size_t i = 0; i < p->events.n; i++)
		if (p->events.at[i]->config == sent->config)
			p->events.at[i]->config = DELETED_CONFIG;
	*hash_put_str(&p->by_name, sent->name) = *ARENA_PUSH(&p->arena, &p->events) = event;
	if (p->window_start)
		return;
	p->guard = guard_new(p->options.limits, p->options.n_probes, p->verdicts, &p->arena);
	p->mappings_charged = arena_array(&p->arena, p->options.n_files, sizeof(double));
	p->fresh_mappings = arena_array(&p->arena, p->options.n_files, sizeof(double));
	/* Arming a kprobe is slow, so this comes before there is anything to guard. */
	if (p->options.has_kprobes && p->options.limits.by_cost)
		costs_measure_kprobes(p->scratch, &p->measured[1], &p->arena, &p->board->costs);
	p->window_start = p->closed_at = clock_now_ns();
}

/* The kernel's time for the listing grows with the square of its length, so it is left as soon as
 * the armed events are through. A foreign event may have further lines anywhere. */
static bool count_line(void *context, const char *name, uint64_t traps)
{
	struct patrol *p = context;

	for (struct patrolled_event *event = hash_get_str(&p->by_name, name); event;
	     event = event->namesake) {
		if (event->is_foreign) {
			event->sites->traps = traps + (event->n_read++ ? event->sites->traps : 0);
		} else if (event->is_armed && event->n_read < event->n_sites) {
			event->sites[event->n_read++].traps = traps;
			p->n_unread -= event->n_read == event->n_sites;
		}
	}
	return p->n_unread != 0;
}

static double fresh_traps(const struct patrolled_site *s)
{
	return (double)(s->traps - MIN(s->counted, s->traps));
}

/* Another tool's event may have been hit long before the run. A listing that lacks lines, because
 * a deletion moved them while it was read, would put counts on the wrong sites. */
static void discard_unsound_counts(struct patrolled_event *event)
{
	for (struct patrolled_site *s = event->sites; s < event->sites + event->n_sites; s++) {
		if (event->n_read < event->n_sites)
			s->traps = s->counted;
		else if (event->is_foreign && !event->was_read)
			s->counted = s->traps;
	}
	event->was_read = true;
}

static void note_armed_events(struct patrol *p, const struct supervisor *s)
{
	p->n_unread = 0;
	for (size_t i = 0; i < p->events.n; i++) {
		struct patrolled_event *event = p->events.at[i];

		event->is_armed = supervisor_is_armed(s, event->config);
		event->n_read = event->is_watchpoint;
		p->n_unread += event->is_armed && !event->is_watchpoint;
		if (event->is_watchpoint)
			event->sites->traps = supervisor_count(s, event->config);
	}
}

/* The target's events count only its own hits, and not those that a filter drops. Reading them
 * interrupts the target, so that waits until the traps could matter. */
static void find_targets_part(struct patrol *p, const struct supervisor *s,
			      struct patrolled_event *event)
{
	double all = 0, fresh = 0;

	if (!guard_is_in_kernel(&event->dearest) || event->is_filtered)
		return;
	for (size_t i = 0; i < event->n_sites; i++) {
		all += (double)event->sites[i].traps;
		fresh += fresh_traps(&event->sites[i]);
	}
	/* Another tool's event may have been hit long before the run. */
	if (event->is_foreign && event->target.all == 0)
		event->target.all = all - fresh;
	if (fresh * guard_hit_cost(&p->board->costs, &event->dearest, &p->conditions) <=
	    SHARE_TO_METER * BUSY_ROUND_NS)
		return;

	double own = (double)supervisor_count(s, event->config);
	event->target.part = MIN(MAX(own - event->target.own, 0) / (all - event->target.all), 1);
	event->target.all = all;
	event->target.own = own;
}

static struct traffic count_traps(struct patrol *p, const struct supervisor *s)
{
	struct traffic sum = { 0 };
	uint64_t start = clock_now_ns(), cpu_start = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	if (p->n_unread)
		tracefs_profile(p->scratch->tracefs, count_line, p);

	/* A single slow listing has only waited for another tracer's close. */
	uint64_t took_ns = clock_now_ns() - start;
	uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_start;
	if (took_ns > cpu_ns + LOCK_WAIT_NS) {
		sum.lock_wait_ns = (double)(took_ns - cpu_ns);
		p->board->n_lock_waits++;
	}
	p->listing_ns = MIN(took_ns, p->last_listing_ns);
	p->last_listing_ns = took_ns;
	for (size_t i = 0; i < p->events.n; i++) {
		struct patrolled_event *event = p->events.at[i];

		if (!event->is_armed)
			continue;
		discard_unsound_counts(event);
		sum.n_sites += (double)event->n_sites;
		find_targets_part(p, s, event);
		for (size_t j = 0; j < event->n_sites; j++) {
			const struct guard_site *site = &event->sites[j].site;
			double traps = fresh_traps(&event->sites[j]) * event->target.part;

			sum.traps += traps;
			sum.bystander_traps += fresh_traps(&event->sites[j]) - traps;
			sum.shared_traps += site->is_shared ? traps : 0;
			sum.words += guard_is_in_kernel(site) ? 0 : traps * site->n_words;
		}
	}
	return sum;
}

/* ---- What the traps cost ---- */

static bool main_is_behind(const struct patrol *p, uint64_t now)
{
	return now > p->board->read_until + UNATTENDED_AFTER_NS;
}

/* With no guard on the target's cost, as for a launched command, others still need one. */
static bool guards_only_others(const struct patrol *p)
{
	return !p->options.limits.by_cost && p->board->is_everywhere &&
	       !p->board->has_spared_others;
}

static bool needs_costs(struct patrol *p, const struct traffic *traffic, double span_ns)
{
	const double memory_ns = 100e6;
	bool is_loaded = false;

	p->recent_traps = p->recent_traps * memory_ns / (memory_ns + span_ns) + traffic->traps +
			  traffic->bystander_traps;
	if (!p->options.limits.by_cost && !p->board->events_walked && !guards_only_others(p))
		return false;
	for (size_t i = 0; i < p->options.n_files; i++)
		is_loaded |= p->mappings[i] > 2;
	return p->recent_traps > TRAPS_A_SECOND_TO_MEASURE * memory_ns / 1e9 ||
	       (p->options.limits.by_cost &&
		(is_loaded || p->listing_ns >= SLOW_LISTING_NS ||
		 traffic->renames + traffic->maps > RECORDS_A_SECOND_TO_MEASURE * span_ns / 1e9 ||
		 p->board->inherited > TRAPS_A_SECOND_TO_MEASURE ||
		 (p->board->read_until && main_is_behind(p, clock_now_ns()))));
}

static double smoothed(double old, double fresh, double span_ns)
{
	return old + (fresh - old) * span_ns / (span_ns + SMOOTHING_NS);
}

/* A program that gets a tenth of a CPU is stalled by probes that take a tenth of a CPU. */
static void measure_waiting(struct patrol *p, uint32_t tid, double span_ns)
{
	uint64_t waited_ns = tid ? proc_waited_ns(tid) : 0;

	if (tid == p->meter.busiest_tid) {
		double running = 1 - (double)(waited_ns - MIN(p->waited_ns, waited_ns)) / span_ns;

		p->window.running_part =
			MAX(smoothed(p->window.running_part, running, span_ns), LEAST_RUNNING_PART);
	}
	p->waited_ns = waited_ns;
}

/* Faults that the program causes itself are counted too, but a word faults only once. */
static void read_meters(struct patrol *p, struct supervisor *s, uint64_t now)
{
	struct meter_reading meter = supervisor_meter(s);
	double faults = (double)(meter.faults - MIN(p->meter.faults, meter.faults));
	double span_ns = (double)(now - p->metered_at);

	if (p->words_since_meter > 0)
		p->conditions.faults_per_word =
			meter.has_faults ? MIN(faults / p->words_since_meter, 1) : 1;
	p->window.cpus_used = (double)(meter.cpu_ns - MIN(p->meter.cpu_ns, meter.cpu_ns)) / span_ns;
	meter.busiest_tid = meter.busiest_tid ? meter.busiest_tid : p->meter.busiest_tid;
	measure_waiting(p, meter.busiest_tid, span_ns);
	p->meter = meter;
	p->metered_at = now;
	p->words_since_meter = 0;
}

/* Traps are taken to be spread over the threads as the hits that the main process read. If it
 * reads few of them, all are taken to be one thread's. */
static void measure_spread(struct patrol *p, double traps, uint64_t now)
{
	const double enough = 64;
	uint32_t noted[THREAD_BUCKETS];
	double all = 0, most = 0;

	p->traps_since_spread += traps;
	for (size_t i = 0; i < THREAD_BUCKETS; i++) {
		noted[i] = p->board->noted[i];
		all += noted[i] - p->noted[i];
		most = MAX(most, noted[i] - p->noted[i]);
	}
	if (all >= enough)
		p->window.busiest_part = all * 8 < p->traps_since_spread ? 1 : most / all;
	else if (main_is_behind(p, now) || p->traps_since_spread < 16 * traps)
		return;
	else
		p->window.busiest_part = 1;
	memcpy(p->noted, noted, sizeof(noted));
	p->traps_since_spread = 0;
}

/* How likely the two are to be on one CPU, where all are busy. */
static double chance_to_meet(pid_t one, pid_t other)
{
	cpu_set_t first, second, both;

	if (sched_getaffinity(one, sizeof(first), &first) != 0 ||
	    sched_getaffinity(other, sizeof(second), &second) != 0)
		return 0;
	CPU_AND(&both, &first, &second);
	return (double)CPU_COUNT(&both) / (CPU_COUNT(&first) * CPU_COUNT(&second));
}

static double fresh_reader_cpu_ns(struct patrol *p)
{
	uint64_t before = p->reader.cpu_ns;
	clockid_t clock;
	struct timespec used;

	if (clock_getcpuclockid(getppid(), &clock) == 0 && clock_gettime(clock, &used) == 0)
		p->reader.cpu_ns = (uint64_t)used.tv_sec * NS_PER_SECOND + (uint64_t)used.tv_nsec;
	return before ? (double)(p->reader.cpu_ns - before) : 0;
}

static double fresh_hits_read(struct patrol *p)
{
	uint32_t before = p->reader.n_hits;

	p->reader.n_hits = 0;
	for (size_t i = 0; i < THREAD_BUCKETS; i++)
		p->reader.n_hits += p->board->noted[i];
	return p->reader.n_hits - before;
}

/* The main process reads at a raised priority. That is free while a CPU is idle. Otherwise its
 * work is part of the target's wait for one. */
static void price_reading(struct patrol *p, const struct traffic *traffic, double hits_read,
			  double cpu_ns)
{
	double records = traffic->renames + traffic->maps;
	double most_ns = hits_read * MOST_READING_NS_A_HIT + records * MOST_READING_NS_A_RECORD;

	if (most_ns <= 0 || !p->meter.busiest_tid)
		return;

	double taken_ns =
		MIN(cpu_ns, most_ns) * chance_to_meet(getppid(), (pid_t)p->meter.busiest_tid);
	double lost_ns = MIN(taken_ns, (1 - p->window.running_part) * p->window.span_ns);
	if (traffic->traps > 0)
		p->reader.hit_ns = lost_ns * hits_read * MOST_READING_NS_A_HIT / most_ns /
				   traffic->traps / guard_lost_per_cost(&p->window);
	p->reader.record_ns =
		lost_ns * MOST_READING_NS_A_RECORD / most_ns / guard_lost_per_cost(&p->window);
}

/* A kprobe's page faults raise no event, so they are known only from the values that were read. */
static void measure_kernel_faults(struct patrol *p, uint64_t now)
{
	uint64_t words = p->board->kernel_words, faults = p->board->kernel_faults;

	if (words > p->kernel_words)
		p->conditions.kernel_faults_per_word = MIN(
			(double)(faults - p->kernel_faults) / (double)(words - p->kernel_words), 1);
	else if (!words)
		p->conditions.kernel_faults_per_word =
			p->board->read_until && main_is_behind(p, now);
	p->kernel_words = words;
	p->kernel_faults = faults;
}

static void measure_conditions(struct patrol *p, struct supervisor *s,
			       const struct traffic *traffic, uint64_t now)
{
	const struct guard_costs *costs = &p->board->costs;
	struct guard_site stepped = { .trap = GUARD_STEPPED };
	double most_ns = traffic->traps * guard_hit_cost(costs, &stepped, &p->conditions) +
			 traffic->words * (costs->word + costs->fault);
	double hits_read = fresh_hits_read(p), reader_ns = fresh_reader_cpu_ns(p);
	bool is_reader_busy = reader_ns > SHARE_TO_SPREAD * p->window.span_ns;

	p->words_since_meter += traffic->words;
	p->board->wants_threads = most_ns > SHARE_TO_SPREAD * p->window.span_ns;
	if (most_ns > SHARE_TO_METER * p->window.span_ns || p->guard.share > SHARE_TO_METER ||
	    is_reader_busy)
		read_meters(p, s, now);
	measure_spread(p, traffic->traps, now);
	measure_kernel_faults(p, now);
	p->reader.hit_ns = p->reader.record_ns = 0;
	if (is_reader_busy)
		price_reading(p, traffic, hits_read, reader_ns);
}

/* The main process reports in bursts, which are spread over the next few windows. */
static double take_fresh(uint64_t total, double *charged, double span_ns)
{
	double before = *charged;

	*charged = smoothed(before, (double)total, span_ns);
	return *charged - before;
}

/* A shared exit cannot say whose call it ends. But each such call has trapped at its entry too,
 * so those traps pay for it, and the probe that has the line pays only for what is left. */
static double traps_to_pay_for(const struct patrolled_site *s, const struct traffic *traffic)
{
	double own = traffic->traps - traffic->shared_traps,
	       moved = MIN(own, traffic->shared_traps);

	if (moved <= 0)
		return fresh_traps(s);
	return fresh_traps(s) *
	       (s->site.is_shared ? 1 - moved / traffic->shared_traps : 1 + moved / own);
}

/* As a charge for starts, which is taken to be one thread's. These records may be any thread's. */
static double side_band_cost(const struct patrol *p, const struct traffic *traffic)
{
	const struct guard_costs *costs = &p->board->costs;

	return (traffic->renames * (costs->rename + p->reader.record_ns) +
		traffic->maps * (costs->map + p->reader.record_ns)) /
	       MAX(p->window.cpus_used, 1);
}

/* While the listing waited for the kernel's lock, so did the target, from its next fork on. */
static double fork_wait_cost(struct patrol *p, const struct traffic *traffic)
{
	double span_ns = p->window.span_ns, fading = FORK_MEMORY_NS / (FORK_MEMORY_NS + span_ns);
	uint64_t forks = p->board->forks;

	p->forks.recent = p->forks.recent * fading + (double)(forks - p->forks.seen);
	p->forks.free_ns = p->forks.free_ns * fading + MAX(span_ns - traffic->lock_wait_ns, 0);
	p->forks.idle_ns = forks != p->forks.seen ? 0 : p->forks.idle_ns + span_ns;
	p->forks.seen = forks;

	double lost_ns =
		p->forks.recent < 1 || p->forks.idle_ns > FORK_MEMORY_NS / 2
			? 0
			: MAX(traffic->lock_wait_ns - p->forks.free_ns / p->forks.recent, 0);
	p->forks.debt_ns = guard_owe(p->forks.debt_ns, lost_ns / span_ns, span_ns);
	return p->forks.debt_ns > FORK_DEBT_LIMIT_NS ? lost_ns * p->window.running_part : 0;
}

static void charge_probes(struct patrol *p, const struct traffic *traffic)
{
	const struct guard_costs *costs = &p->board->costs;
	double span_ns = p->window.span_ns;
	double inherit_ns = take_fresh(p->board->inherited, &p->inherited_charged, span_ns) *
			    costs->inherit / MAX(traffic->n_sites, 1);
	double fork_wait_ns = fork_wait_cost(p, traffic) / MAX(traffic->n_sites, 1);
	double side_band_ns = side_band_cost(p, traffic) / MAX(traffic->n_sites, 1);

	for (size_t i = 0; i < p->options.n_files; i++)
		p->fresh_mappings[i] = take_fresh(p->mappings[i], &p->mappings_charged[i], span_ns);
	p->window.is_side_band_dear = side_band_ns * traffic->n_sites >
				      SHARE_TO_SPREAD * span_ns * p->window.running_part;
	for (size_t i = 0; i < p->events.n; i++) {
		struct patrolled_event *event = p->events.at[i];

		for (size_t j = 0; event->is_armed && j < event->n_sites; j++) {
			struct patrolled_site *s = &event->sites[j];
			double hit_ns = traps_to_pay_for(s, traffic) * event->target.part *
					(guard_hit_cost(costs, &s->site, &p->conditions) +
					 p->reader.hit_ns);

			guard_note_site(&p->guard, &s->site, hit_ns);
			guard_charge(&p->guard, s->site.probe, s->site.is_hit ? fresh_traps(s) : 0,
				     hit_ns,
				     p->fresh_mappings[s->site.file] * costs->insertion +
					     inherit_ns + fork_wait_ns + side_band_ns);
			guard_charge_bystanders(&p->guard, s->site.probe,
						fresh_traps(s) * (1 - event->target.part) *
							guard_pass_cost(costs, &s->site));
			s->counted = s->traps;
		}
	}
	for (uint32_t i = 0; p->options.pauses && i < p->options.n_probes; i++)
		guard_charge(&p->guard, i, 0, (double)pauses_take_cost(p->options.pauses, i, false),
			     (double)pauses_take_cost(p->options.pauses, i, true));
}

/* ---- Acting ---- */

/* While the main process reads nothing, nobody sees the target start programs. Any new task on
 * the machine might then be one, as far as the target has used the CPU time for it. */
static bool may_be_too_dear_unseen(struct patrol *p, struct supervisor *s,
				   const struct traffic *traffic, uint64_t now)
{
	uint64_t before = p->machine_forks;

	p->machine_forks = p->board->read_until && main_is_behind(p, now) ? proc_forks() : 0;
	if (!before || !p->machine_forks) {
		p->unattended_debt_ns = 0;
		return false;
	}

	double most_ns =
		(double)(p->machine_forks - before) * traffic->n_sites * p->board->costs.insertion;
	if (most_ns > SHARE_TO_METER * p->window.span_ns && p->metered_at != now)
		read_meters(p, s, now);
	p->unattended_debt_ns =
		guard_owe(p->unattended_debt_ns,
			  MIN(most_ns / p->window.span_ns, p->window.cpus_used), p->window.span_ns);
	return p->unattended_debt_ns > GUARD_DEBT_LIMIT_NS;
}

/* Before the listing, which ends only when the lock is free, and the fork goes on. */
static void look_for_unreported_fork(struct patrol *p, const struct supervisor *s, uint64_t now)
{
	if (!p->options.limits.by_cost || !p->board->read_until ||
	    now < p->board->read_until + FORKS_UNREPORTED_AFTER_NS)
		p->forks.suspected_until = 0;
	else if (patrol_finds_lock_busy(p) && supervisor_sees_fork(s))
		p->forks.suspected_until = now + FORK_SUSPICION_NS;
}

/* A child's exit needs the lock too, so a target that forks is taken to share every wait. */
static bool forks_wait_unseen(struct patrol *p, const struct traffic *traffic, uint64_t now)
{
	double span_ns = p->window.span_ns;

	p->forks.unreported_debt_ns = now < p->forks.suspected_until
					      ? guard_owe(p->forks.unreported_debt_ns,
							  traffic->lock_wait_ns / span_ns, span_ns)
					      : 0;
	return p->forks.unreported_debt_ns > FORK_DEBT_LIMIT_NS;
}

static double fresh_uncounted(const struct supervisor *s, struct patrolled_event *event)
{
	double before = event->uncounted;
	bool is_first = !event->has_uncounted;

	event->uncounted = -(double)supervisor_count(s, event->config);
	for (size_t i = 0; i < event->n_sites; i++)
		event->uncounted += (double)event->sites[i].traps;
	event->has_uncounted = true;
	return is_first ? 0 : event->uncounted - before;
}

/* A trap that the target's events did not count was another process's, or else was filtered out.
 * The main process tells those apart, by looking for such a process. */
static void guard_others(struct patrol *p, struct supervisor *s, uint64_t now)
{
	bool is_vouched_for = p->board->is_alone && !main_is_behind(p, now);
	struct guard_conditions conditions = { .faults_per_word = 1 };
	double cost_ns = 0;

	for (size_t i = 0; i < p->events.n; i++) {
		struct patrolled_event *event = p->events.at[i];
		double traps = event->is_armed ? fresh_uncounted(s, event) : 0;

		if (!guard_is_in_kernel(&event->dearest) &&
		    (!event->is_filtered || !is_vouched_for))
			cost_ns += traps *
				   guard_hit_cost(&p->board->costs, &event->dearest, &conditions);
	}
	p->others_debt_ns =
		guard_owe(p->others_debt_ns, cost_ns / p->window.span_ns, p->window.span_ns);
	if (p->others_debt_ns < GUARD_DEBT_LIMIT_NS)
		return;
	supervisor_drop_shortcuts(s);
	p->board->has_spared_others = true;
}

static bool is_large(const struct patrolled_event *event)
{
	return event->n_sites > PACK_USUAL_SITES / 4;
}

static size_t count_condemned(const struct patrol *p, const struct patrolled_event *event)
{
	size_t n = 0;

	for (size_t i = 0; i < event->n_sites; i++)
		n += p->verdicts[event->sites[i].site.probe].reason != GUARD_KEPT;
	return n;
}

/* Gives whether any condemned probe is still armed. */
static bool enforce(struct patrol *p, struct supervisor *s)
{
	bool is_stall = p->guard.share >= GUARD_STALL_SHARE;
	uint64_t grace = is_stall ? GRACE_IN_STALL_NS : GRACE_NS;
	bool is_waiting = false;

	for (size_t i = 0; p->board->n_judgements && i < p->events.n; i++) {
		struct patrolled_event *event = p->events.at[i];
		size_t n_condemned = event->is_armed ? count_condemned(p, event) : 0;
		uint64_t now = clock_now_ns();

		if (!n_condemned)
			continue;
		event->condemned_at = event->condemned_at ? event->condemned_at : now;
		/* The main process takes longer over a large event than the target can wait. */
		if (n_condemned == event->n_sites || now - event->condemned_at >= grace ||
		    (is_stall && is_large(event)))
			supervisor_disarm(s, event->config, DISARM_COST);
		else
			is_waiting = true;
	}
	return is_waiting;
}

static void judge_window(struct patrol *p, struct supervisor *s, const struct traffic *traffic,
			 uint64_t now)
{
	const struct guard_costs *costs = &p->board->costs;

	p->conditions.events_walked = (double)p->board->events_walked;
	p->board->finds_walk_dear =
		p->conditions.events_walked * costs->walk > DEAR_WALK_OF_TRAP * costs->trap;
	if (p->options.limits.by_cost && p->board->has_costs) {
		measure_conditions(p, s, traffic, now);
		if (may_be_too_dear_unseen(p, s, traffic, now) ||
		    forks_wait_unseen(p, traffic, now))
			for (size_t i = 0; i < p->events.n; i++)
				supervisor_disarm(s, p->events.at[i]->config, DISARM_UNATTENDED);
	}
	if (guards_only_others(p) && p->board->has_costs &&
	    (traffic->traps > 0 || p->others_debt_ns > 0))
		guard_others(p, s, now);
	charge_probes(p, traffic);
	if (guard_judge(&p->guard, &p->window))
		p->board->n_judgements++;
	p->board->has_rested |= p->guard.wants_rest;
	for (size_t i = 0; p->guard.wants_rest && i < p->events.n; i++)
		if (p->events.at[i]->has_root)
			supervisor_disarm(s, p->events.at[i]->config, DISARM_COST);
}

/* What the hits since the last glance cost at most. Negative if a glance cannot tell. */
static double glance_at_counts(struct patrol *p, const struct supervisor *s)
{
	uint64_t starts = p->board->inherited;
	double cost_ns = 0;

	for (size_t i = 0; i < p->events.n; i++) {
		struct patrolled_event *event = p->events.at[i];
		uint64_t samples = event->is_armed ? supervisor_count(s, event->config) : 0;

		if (event->is_armed && (event->is_filtered || guard_is_in_kernel(&event->dearest)))
			return -1;
		event->fresh_samples = samples - MIN(event->samples, samples);
		event->samples = samples;
		cost_ns += (double)event->fresh_samples *
			   guard_hit_cost(&p->board->costs, &event->dearest, &p->conditions);
	}
	for (size_t i = 0; i < p->options.n_files; i++)
		starts += p->mappings[i];
	p->glance.cost_ns += starts != p->glance.starts ? UNLISTED_COST_NS : 0;
	p->glance.starts = starts;
	return cost_ns;
}

/* With 19,000 sites the listing takes 80 ms, and disarming them 120. So the events' own counts are
 * watched instead. They cannot name a site: in a stall, the busy events are disarmed first, and
 * the listing then says which probes must not come back. */
static bool can_skip_listing(struct patrol *p, struct supervisor *s, uint64_t now)
{
	if (p->listing_ns < SLOW_LISTING_NS || !p->board->has_costs || !p->options.limits.by_cost)
		return false;

	double span_ns = (double)(now - p->glance.at), cost_ns = glance_at_counts(p, s);
	double share = cost_ns * guard_lost_per_cost(&p->window) / span_ns;
	uint64_t stalled_since = MAX(p->glance.calm_at, p->window_start);

	p->glance.at = now;
	p->glance.cost_ns += cost_ns;
	if (share < GUARD_STALL_SHARE / 2) {
		p->glance.calm_at = now;
		return cost_ns >= 0 && p->glance.cost_ns < UNLISTED_COST_NS &&
		       p->guard.strain_ns == 0 && !main_is_behind(p, now);
	}
	if ((double)(now - stalled_since) < GUARD_DEBT_LIMIT_NS)
		return true;
	for (size_t i = 0; i < p->events.n; i++)
		if (p->events.at[i]->fresh_samples)
			supervisor_disarm(s, p->events.at[i]->config, DISARM_COST);
	/* A stalled program has yet to reach the rest of its code, and would stall anew in each
	 * part. */
	for (size_t i = 0; i < p->events.n; i++)
		if (is_large(p->events.at[i]))
			supervisor_disarm(s, p->events.at[i]->config, DISARM_COST);
	p->window_start = stalled_since;
	p->window.is_last_straw = true;
	return false;
}

/* Only the main process can define a probe without its pointers, so until it does, they are off. */
static void look_out(struct patrol *p, struct supervisor *s)
{
	bool reads_memory = false;

	if (!p->board->needs_lookout || !main_is_behind(p, clock_now_ns()))
		return;
	for (size_t i = 0; i < p->events.n; i++)
		reads_memory |= p->events.at[i]->dearest.n_words &&
				supervisor_is_armed(s, p->events.at[i]->config);
	if (!reads_memory || !hazards_sweep(p->options.lookout))
		return;
	for (size_t i = 0; i < p->events.n; i++)
		if (p->events.at[i]->dearest.n_words && !p->events.at[i]->is_foreign)
			supervisor_disarm(s, p->events.at[i]->config, DISARM_HAZARD);
}

/* On arm64, a watchpoint makes an exclusive store fail each time that it is tried again. Only the
 * main process can tell that from other hits, so without it a busy watchpoint has to go. */
static void free_livelocked(struct patrol *p, struct supervisor *s, uint64_t now)
{
	for (size_t i = 0; arch_host() == &arch_arm64 && i < p->events.n; i++) {
		struct patrolled_event *event = p->events.at[i];
		uint64_t before = event->watch_hits;

		if (!event->is_watchpoint)
			continue;
		event->watch_hits = supervisor_count(s, event->config);
		if (event->watch_hits >= before + LIVELOCK_HITS_A_ROUND && main_is_behind(p, now))
			supervisor_disarm(s, event->config, DISARM_UNATTENDED);
	}
}

static uint64_t make_round(struct patrol *p, struct supervisor *s)
{
	const struct guard_limits *limits = &p->options.limits;
	bool has_work = limits->by_cost || limits->max_rate || guards_only_others(p) ||
			(p->board->events_walked && !p->board->finds_walk_dear);
	uint64_t start = clock_now_ns();

	look_out(p, s);
	free_livelocked(p, s, start);
	if (!p->window_start || !has_work)
		return IDLE_ROUND_NS;

	note_armed_events(p, s);
	if (can_skip_listing(p, s, start)) {
		bool is_calm = p->glance.calm_at == start;

		p->board->calm_since = is_calm ? start : p->board->calm_since;
		return BUSY_ROUND_NS;
	}

	look_for_unreported_fork(p, s, start);

	uint64_t disarmed_at = clock_now_ns();
	struct traffic traffic = count_traps(p, s);
	uint64_t now = clock_now_ns();
	p->glance.cost_ns = 0;
	p->window.span_ns =
		(double)((p->window.is_last_straw ? disarmed_at : now) - p->window_start);
	p->metered_at = p->metered_at ? p->metered_at : p->window_start;
	p->window_start = now;
	traffic.renames = take_fresh(p->board->renames, &p->renames_charged, p->window.span_ns);
	traffic.maps = take_fresh(p->board->maps, &p->maps_charged, p->window.span_ns);
	if (!p->board->has_costs && needs_costs(p, &traffic, p->window.span_ns)) {
		costs_measure(p->scratch, &p->measured[0], &p->arena, &p->board->costs);
		p->board->has_costs = true;
		p->busy_at = now;
	}
	judge_window(p, s, &traffic, now);
	p->window.is_last_straw = false;

	bool is_calm = !enforce(p, s) && p->guard.strain_ns == 0;
	if (!is_calm)
		p->busy_at = now;
	else if (p->guard.share < SHARE_TO_SPREAD)
		p->board->calm_since = start;
	else if (now > p->busy_at + DOUBT_NS)
		p->board->calm_since = start - DOUBT_NS;
	/* No round is made during that slow close, so it waits for things to settle. */
	for (size_t i = 0; i < COUNT(p->measured); i++) {
		if (p->measured[i].is_open && now > MAX(p->busy_at, p->closed_at) + SETTLED_NS) {
			costs_remove_probe(p->scratch, &p->measured[i]);
			p->closed_at = now;
		}
	}
	if (!is_calm || traffic.traps + traffic.bystander_traps > 0 ||
	    p->listing_ns >= SLOW_LISTING_NS)
		return BUSY_ROUND_NS;
	return IDLE_ROUND_NS;
}

/* The pauser is looked at more often than the rounds come. */
static uint64_t do_what_is_due(void *context, struct supervisor *s)
{
	struct patrol *p = context;

	if (clock_now_ns() >= p->next_round) {
		uint64_t rest = make_round(p, s);

		p->next_round = clock_now_ns() + rest;
	}

	uint64_t rest = p->options.pauses ? pauses_patrol(p->options.pauses, s) : UINT64_MAX;
	uint64_t now = clock_now_ns();
	return MIN(rest, p->next_round - MIN(p->next_round, now));
}

static void finish(void *context, bool is_orphaned)
{
	struct patrol *p = context;

	(void)is_orphaned;
	for (size_t i = 0; i < COUNT(p->measured); i++)
		costs_remove_probe(p->scratch, &p->measured[i]);
}

struct supervisor_duty patrol_duty(struct patrol *p)
{
	return (struct supervisor_duty){
		.context = p, .patrol = do_what_is_due, .receive = receive_event, .finish = finish
	};
}

/* ---- The main process ---- */

struct patrol *patrol_new(const struct patrol_options *options, struct janitor *scratch,
			  struct arena *a)
{
	struct patrol *p = ARENA_NEW(a, struct patrol);
	size_t bytes = sizeof(*p->board) + options->n_files * sizeof(*p->mappings) +
		       options->n_probes * sizeof(*p->verdicts);
	struct patrol_board *board =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (board == MAP_FAILED)
		return NULL;
	*p = (struct patrol){
		.options = *options,
		.scratch = scratch,
		.board = board,
		.mappings = (_Atomic uint64_t *)(board + 1),
		.shared_bytes = bytes,
		.conditions = { .stack_bytes = options->stack_bytes },
		.window = { .cpus_used = 1, .busiest_part = 1, .running_part = 1 },
	};
	p->verdicts = (struct guard_verdict *)(p->mappings + options->n_files);
	return p;
}

void patrol_free(struct patrol *p)
{
	if (p)
		munmap(p->board, p->shared_bytes);
}

_Static_assert(sizeof(struct patrol_event) <= SUPERVISOR_MESSAGE_BYTES, "it is one message");

void patrol_add(struct supervisor *s, const struct patrol_event *event)
{
	supervisor_send(s, event,
			offsetof(struct patrol_event, sites) +
				event->n_sites * sizeof(*event->sites));
}

void patrol_report(struct patrol *p, const struct patrol_activity *activity)
{
	p->board->read_until = activity->read_until;
	p->board->inherited = activity->inherited;
	p->board->forks = activity->forks;
	p->board->renames = activity->renames;
	p->board->maps = activity->maps;
	p->board->kernel_faults = activity->kernel_faults;
	p->board->kernel_words = activity->kernel_words;
	p->board->needs_lookout = activity->needs_lookout;
	p->board->events_walked = activity->events_walked;
	p->board->is_everywhere = activity->is_everywhere;
	p->board->is_alone = activity->is_alone;
	for (size_t i = 0; i < p->options.n_files; i++)
		p->mappings[i] = activity->mappings[i];
}

/* There is one writer, so each hit is spared a locked instruction. */
void patrol_note_thread(struct patrol *p, uint32_t tid)
{
	_Atomic uint32_t *noted = &p->board->noted[tid % THREAD_BUCKETS];

	atomic_store_explicit(noted, atomic_load_explicit(noted, memory_order_relaxed) + 1,
			      memory_order_relaxed);
}

uint32_t patrol_n_judgements(const struct patrol *p)
{
	return p->board->n_judgements;
}

struct guard_verdict patrol_verdict(const struct patrol *p, uint32_t probe)
{
	return p->verdicts[probe];
}

bool patrol_is_calm_since(const struct patrol *p, uint64_t time)
{
	return !p->options.limits.by_cost || p->board->calm_since >= time;
}

bool patrol_wants_threads(const struct patrol *p)
{
	return p->board->wants_threads;
}

bool patrol_finds_walk_dear(const struct patrol *p)
{
	return p->board->finds_walk_dear;
}

bool patrol_has_spared_others(const struct patrol *p)
{
	return p->board->has_spared_others;
}

bool patrol_has_rested(const struct patrol *p)
{
	return p->board->has_rested;
}

bool patrol_finds_lock_busy(const struct patrol *p)
{
	return p->board->n_lock_waits >= LOCK_WAITS_WHEN_BUSY;
}

const struct guard_costs *patrol_costs(const struct patrol *p)
{
	return p->board->has_costs ? &p->board->costs : NULL;
}
