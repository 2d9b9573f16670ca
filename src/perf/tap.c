#include "perf/tap.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/notice.h"
#include "host/signals.h"
#include "perf/private.h"

/* Decides which of the rings' records a tap gives, and counts hits and losses. */

/* A thread that has an event twice writes each record twice, back to back on one CPU. For as long
 * as a thread keeps its turn there, only the descriptor that spoke first is heard. */
static bool is_second_copy(const struct tap_handle *h, const struct record *r)
{
	struct channel_turn *turn = &h->channel->turns[h->cpu_index];

	if (turn->handle && turn->tid == r->tid && turn->type == r->type)
		return turn->handle != h;
	*turn = (struct channel_turn){ r->tid, r->type, h };
	return false;
}

/* The thread's id may go to another, which has other descriptors. */
static void forget_thread(struct tap *t, uint32_t tid)
{
	counters_forget(t, tid);
	for (size_t i = 1; i < t->attached.channels.n; i++) {
		struct channel *c = t->attached.channels.at[i];

		hash_remove_u64(&c->taken_over, tid);
		for (size_t cpu = 0; c->overlaps && cpu < t->watched.cpus.n; cpu++)
			if (c->turns[cpu].tid == tid)
				c->turns[cpu].handle = NULL;
	}
}

/* While both are open, a hit reaches the newer event and then the older. So a thread's first
 * sample from the successor is the point from which the older one's are copies. */
static bool is_superseded(const struct channel *c, uint32_t tid)
{
	for (c = c->successor; c; c = c->successor)
		if (hash_get_u64(&c->taken_over, tid))
			return true;
	return false;
}

static void count_for_thread(struct tap *t, struct channel *c, const struct record *r)
{
	void **slot = hash_put_u64(&c->by_thread, r->tid);

	if (!*slot) {
		struct tap_count *first = heap_alloc(sizeof(*first));
		const char *comm = hash_get_u64(&t->reader.thread_names, r->tid);

		*first = (struct tap_count){ .event = c->number, .pid = r->pid, .tid = r->tid };
		if (comm)
			memcpy(first->comm, comm, sizeof(first->comm));
		else
			proc_comm(r->tid, first->comm);
		*slot = first;
	}
	((struct tap_count *)*slot)->count += r->period;
}

static bool admit_sample(struct tap *t, const struct tap_handle *h, struct record *r)
{
	struct channel *c = h->channel;

	if (c->is_sifted && !watched_owns(t, r)) {
		if (c->role == CHANNEL_FAULTS)
			faults_note_foreign(t, h, r);
		return false;
	}
	if (c->role == CHANNEL_FAULTS)
		faults_note(t, h, r);
	else if (t->faults.is_on && c->event.is_uprobe && !channel_is_on_demand(c))
		faults_attach(t, h, r);
	if (c->in_group)
		counters_account(t, h, r);
	if (c->role != CHANNEL_EVENT || r->time < c->from_time || r->time > t->schedule.deadline ||
	    (t->reader.sifts_by_family && !hash_get_u64(&t->watched.family, r->tid)) ||
	    is_superseded(c, r->tid))
		return false;
	if (c->replaces && r->time <= c->replaces_until)
		*hash_put_u64(&c->taken_over, r->tid) = c;
	if (!(c->attr.sample_type & PERF_SAMPLE_PERIOD))
		r->period = c->attr.sample_period;
	c->given += r->period;
	if (t->watched.is_all && c->event.is_uprobe)
		supervisor_watch(t->supervisor, r->pid);
	if (t->options.per_thread)
		count_for_thread(t, c, r);
	return true;
}

/* A short-lived thread is gone from /proc before its first hit is read. */
static void follow_name(struct tap *t, const struct record *r)
{
	const char *name = r->comm;

	if (r->type == PERF_RECORD_EXIT)
		free(hash_remove_u64(&t->reader.thread_names, r->tid));
	if (r->type == PERF_RECORD_FORK)
		name = hash_get_u64(&t->reader.thread_names, r->parent_tid);
	if (!name)
		return;

	char *copy = heap_alloc(16);
	void **slot = hash_put_u64(&t->reader.thread_names, r->tid);
	memcpy(copy, name, strnlen(name, 15));
	free(*slot);
	*slot = copy;
}

static bool admit_side_band(struct tap *t, const struct channel *c, const struct record *r)
{
	/* A fork decides whether its task is ours. */
	if (r->type == PERF_RECORD_FORK)
		watched_follow(t, r);
	if (c->is_sifted && !watched_owns(t, r))
		return false;
	if (r->type != PERF_RECORD_FORK)
		watched_follow(t, r);
	crowd_follow(t, r);
	faults_follow(t, r);
	if (t->options.per_thread)
		follow_name(t, r);
	if (r->type == PERF_RECORD_EXIT)
		forget_thread(t, r->tid);
	return r->type == PERF_RECORD_MMAP2 || r->type == PERF_RECORD_COMM ||
	       r->type == PERF_RECORD_FORK || r->type == PERF_RECORD_EXIT;
}

static bool admit_loss(struct tap *t, const struct channel *c, const struct record *r)
{
	if (c->role == CHANNEL_EVENT) {
		t->reader.reported_lost += r->lost;
		t->reader.totals.lost = t->reader.reported_lost;
		return true;
	}
	if (c->role == CHANNEL_FAULTS) {
		faults_note_gap(t, r->time);
		return false;
	}
	crowd_note_loss(t, r->lost);

	bool sifts = t->reader.sifts_by_family || t->crowd.sifts;
	if (!t->reader.told_of_side_loss && (!t->options.counts_only || sifts))
		notice_warning("some records of forks and mappings were lost: %s",
			       t->options.counters.n ? "names and counters may be off"
			       : sifts               ? "new threads may be missed"
						     : "some names may be missing");
	t->reader.told_of_side_loss = true;
	return false;
}

bool admit_record(struct tap *t, const struct merge_record *raw, struct record *r, size_t *event)
{
	const struct tap_handle *h = t->reader.last_handle;

	if (!h || h->id != raw->id)
		h = t->reader.last_handle = hash_get_u64(&t->attached.handles, raw->id);
	if (!h || !record_parse(&h->channel->attr, raw->bytes, r))
		return false;

	struct channel *c = h->channel;
	r->cpu = (uint32_t)t->watched.cpus.at[h->cpu_index].number;
	t->schedule.reached = MAX(t->schedule.reached, r->time);
	*event = c->number;
	if (r->type == PERF_RECORD_LOST)
		return admit_loss(t, c, r);
	c->seen += r->type == PERF_RECORD_SAMPLE;
	if (c->overlaps && is_second_copy(h, r))
		return false;
	if (r->type == PERF_RECORD_SAMPLE)
		return admit_sample(t, h, r);
	return c->role == CHANNEL_SIDE_BAND && admit_side_band(t, c, r);
}

/* Where the kernel keeps no count of losses, a uprobe's are its hits less its samples. */
static bool read_losses(const struct tap *t, const struct channel *c, uint64_t *lost)
{
	struct perf_reading sum;
	bool complete = channel_read(t, c, &sum);

	*lost = sum.lost;
	if (c->attr.read_format & PERF_FORMAT_LOST)
		return complete;
	if (!complete || t->schedule.phase != TAP_DRAINED || !c->event.is_uprobe ||
	    c->event.frequency || c->attr.sample_period != 1)
		return false;
	*lost = sum.count - MIN(sum.count, c->seen);
	return true;
}

/* Works out totals.lost, once the rings are empty for good. */
static void admit_settle_losses(struct tap *t)
{
	bool known = true, only_ours = !t->reader.sifts_by_family, has_foreign = false;
	uint64_t total = 0, lost;

	for (size_t i = 0; i < t->attached.events.n; i++) {
		const struct channel *c = t->attached.events.at[i];

		if (!channel_is_sampled(c) || channel_is_on_demand(c))
			continue;
		known &= read_losses(t, c, &lost);
		only_ours &= !c->overlaps && !c->replaces && !c->is_sifted;
		has_foreign |= c->is_sifted;
		total += lost;
	}
	if (has_foreign && (total || t->reader.reported_lost))
		notice("the hits that were lost may include those of other processes");
	t->reader.totals.lost = MAX(total, t->reader.reported_lost);
	t->reader.totals.lost_is_exact = known && (only_ours || !t->reader.totals.lost);
}

static void append_by_thread(const struct channel *c, struct arena *a, struct tap_count_list *out)
{
	const struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(&c->by_thread, &position));)
		*ARENA_PUSH(a, out) = *(const struct tap_count *)entry->value;
}

/* A counter that is not sampled adds a new thread's share to that of the one it came from. */
static void append_by_task(const struct channel *c, struct arena *a, struct tap_count_list *out)
{
	for (size_t i = 0; i < c->handles.n; i++) {
		const struct tap_handle *h = c->handles.at[i];

		if (!i || h->task.tid != c->handles.at[i - 1]->task.tid) {
			struct tap_count *row = ARENA_PUSH(a, out);

			*row = (struct tap_count){ .event = c->number,
						   .pid = h->task.pid,
						   .tid = (uint32_t)MAX(h->task.tid, 0) };
			memcpy(row->comm, h->comm, sizeof(row->comm));
			if (row->tid)
				proc_comm(row->tid, row->comm);
		}
		out->at[out->n - 1].count += h->reading.count;
	}
}

void tap_counts(struct tap *t, struct arena *a, struct tap_count_list *out)
{
	for (size_t i = 0; i < t->attached.events.n; i++) {
		const struct channel *c = t->attached.events.at[i];
		bool by_samples = c->attr.sample_period == 1 && !c->event.frequency;
		struct perf_reading sum = { 0 };

		if (by_samples) {
			read_losses(t, c, &sum.lost);
			sum.count =
				c->given + (c->overlaps || c->is_sifted || t->reader.sifts_by_family
						    ? 0
						    : sum.lost);
		} else {
			channel_read(t, c, &sum);
		}
		if (!t->options.per_thread)
			*ARENA_PUSH(a, out) =
				(struct tap_count){ .event = c->number, .count = sum.count };
		else if (by_samples)
			append_by_thread(c, a, out);
		else
			append_by_task(c, a, out);
	}
}

/* A tap's run: start, rounds of reading, ticks, and the end.
 *
 * A round reads the clock, then looks at the rings, and gives the records up to a horizon just
 * before that time. Whatever caused one of them was in its ring by then, so cause always comes
 * before effect; the slack is for unrelated records that another CPU was still writing. */

#define NEVER UINT64_MAX
#define TICK_NS (20 * NS_PER_MS)
#define SLACK_NS (10 * NS_PER_MS)
#define SHORT_SLACK_NS NS_PER_MS
#define RECORDS_PER_PAUSE 32
#define COMMAND_GRACE_MS 150 /* for a command that got the same Ctrl-C */
#define SET_UP_GRACE_NS (150 * NS_PER_MS)
#define SYSCALL_PIDFD_OPEN 434

static uint64_t now(const struct tap *t)
{
	return clock_read_ns(t->schedule.clock) - (uint64_t)t->schedule.clock_shift;
}

static uint64_t later(uint64_t time, uint64_t by)
{
	return by > NEVER - time ? NEVER : time + by;
}

bool tap_needs_machine_wide(const struct target *target)
{
	return watched_inherits(target) && !perf_has(PERF_INHERIT_READ);
}

static bool choose_clock(struct tap *t, struct err *e)
{
	t->schedule.clock = t->options.has_clock ? t->options.clock : CLOCK_MONOTONIC;
	t->schedule.clock_shift = proc_clock_shift_ns("monotonic");
	if (t->schedule.clock == CLOCK_MONOTONIC || t->schedule.clock == CLOCK_MONOTONIC_RAW)
		return true;
	err_set(e, ERR_USAGE, "the kernel cannot time probe hits by that clock");
	return err_remedy(e, "use CLOCK_MONOTONIC or CLOCK_MONOTONIC_RAW");
}

static bool add_channels(struct tap *t, const struct tap_event *events, size_t n, struct err *e)
{
	t->reader.sifts_by_family = t->target.no_inherit && watched_inherits(&t->target) &&
				    !perf_has(PERF_INHERIT_THREAD);
	channel_add(t, CHANNEL_SIDE_BAND, NULL);
	if (!counters_add_channels(t, e))
		return false;
	t->reader.sifts_by_family |=
		t->options.counters.n && t->attached.channels.at[1]->machine_wide;
	if (t->options.is_metered)
		channel_add(t, CHANNEL_METER,
			    &(struct tap_event){ .name = "a count of page faults",
						 .type = PERF_TYPE_SOFTWARE,
						 .config = PERF_SOFTWARE_PAGE_FAULTS });
	faults_add_channels(t);
	for (size_t i = 0; i < n; i++)
		channel_add(t, CHANNEL_EVENT, &events[i]);
	return true;
}

/* Enabling takes a while, so samples count from when it is done. A task that is being forked just
 * then may copy the old state; enabling again a tick later reaches it. */
static void enable_events(struct tap *t, size_t first)
{
	/* Leaders last: a member that is enabled under a running leader may never be scheduled. */
	for (size_t i = t->attached.channels.n; i-- > first;)
		channel_enable(t->attached.channels.at[i], true);

	uint64_t time = now(t);
	for (size_t i = first; i < t->attached.channels.n; i++)
		if (t->attached.channels.at[i]->from_time == NEVER)
			t->attached.channels.at[i]->from_time = time;
}

static void enable_first_time(struct tap *t, size_t first)
{
	for (size_t i = first; i < t->attached.channels.n; i++)
		t->attached.channels.at[i]->from_time = NEVER;
	enable_events(t, first);
	t->schedule.enable_at = now(t) + TICK_NS;
}

static void end_after(struct tap *t, uint64_t ns)
{
	if (t->options.duration_ns)
		supervisor_end_at(t->supervisor, later(later(clock_now_ns(), t->options.delay_ns),
						       later(t->options.duration_ns, ns)));
}

static void begin(struct tap *t)
{
	bool by_exec = t->watched.is_command;

	/* No hit may come before the events that are needed to understand it. */
	for (size_t i = 0; !by_exec && i < t->attached.channels.n; i++)
		if (t->attached.channels.at[i]->role == CHANNEL_SIDE_BAND ||
		    t->attached.channels.at[i]->role == CHANNEL_FAULTS)
			channel_enable(t->attached.channels.at[i], true);
	if (t->attached.channels.at[0]->is_sifted)
		watched_adopt_all(t);
	if (!t->options.counts_only)
		watched_take_census(t);
	if (!t->options.delay_ns && !by_exec)
		enable_first_time(t, 1);
	for (size_t i = t->attached.channels.n; !t->options.delay_ns && by_exec && i-- > 0;)
		if (t->attached.channels.at[i]->machine_wide)
			channel_enable(t->attached.channels.at[i], true);

	t->schedule.start = t->schedule.last_tick = t->schedule.reached = now(t);
	t->schedule.is_delayed = t->options.delay_ns != 0;
	if (t->schedule.is_delayed)
		t->schedule.enable_at = later(t->schedule.start, t->options.delay_ns);
	if (t->options.duration_ns)
		t->schedule.deadline = later(later(t->schedule.start, t->options.delay_ns),
					     t->options.duration_ns);
	end_after(t, 0);
	t->reader.polled = arena_array(&t->arena, t->merge.n + 2, sizeof(*t->reader.polled));
}

static bool start(struct tap *t, const struct tap_event *events, size_t n, struct err *e)
{
	if (!watched_resolve(t, e) || !choose_clock(t, e) || !add_channels(t, events, n, e) ||
	    !started_check(t, e))
		return false;
	if (!t->supervisor && !(t->supervisor = supervisor_start((struct supervisor_duty){ 0 }, e)))
		return false;
	if (t->target.command && !launch_hold(&t->command, t->target.command, e))
		return false;
	/* A running target is probed from the first open on, however long the rest takes. */
	if (t->watched.is_command)
		supervisor_note_command(t->supervisor, (uint32_t)t->command.pid);
	else
		end_after(t, SET_UP_GRACE_NS);
	crowd_survey(t);
	/* Probes cost from the first open on, so the rest of the set-up must not be starved. */
	if (!t->options.counts_only)
		launch_raise_own_priority();
	if (!attach_channels(t, 0, e))
		return false;
	if (t->options.before_hits)
		t->options.before_hits(t->options.context,
				       t->watched.is_command ? (uint32_t)t->command.pid : 0);
	signals_catch();
	begin(t);
	if (t->command.pid)
		t->command_fd = (int)syscall(SYSCALL_PIDFD_OPEN, (long)t->command.pid, 0L);
	return t->options.holds_command || started_release(t, e);
}

bool tap_release_command(struct tap *t, struct err *e)
{
	return started_release(t, e);
}

struct tap *tap_open(const struct target *target, const struct tap_event *events, size_t n,
		     const struct tap_options *options, struct err *e)
{
	struct tap *t = heap_alloc(sizeof(*t));

	t->target = *target;
	t->options = *options;
	t->supervisor = options->supervisor;
	t->command_fd = -1;
	t->schedule.enable_at = t->schedule.deadline = t->schedule.wake_at = NEVER;
	if (target->command && !target->command[0])
		t->target.command = NULL;
	if (options->counts_only)
		t->options.counters.n = 0;
	if (start(t, events, n, e))
		return t;
	tap_close(t);
	return NULL;
}

/* An event hangs up once its task, and every task that inherited it, has exited. Gives the first
 * side-band descriptor that has not, or -1. */
static int first_live_descriptor(struct tap *t)
{
	const struct channel *side = t->attached.channels.at[0];

	for (; t->reader.first_alive < side->handles.n; t->reader.first_alive++) {
		struct pollfd watch = { side->handles.at[t->reader.first_alive]->fd };

		if (poll(&watch, 1, 0) <= 0 || !(watch.revents & POLLHUP))
			return watch.fd;
	}
	return -1;
}

static bool watches_running_tasks(const struct tap *t)
{
	return !t->watched.is_all && !t->watched.is_command;
}

static uint64_t next_due(const struct tap *t)
{
	uint64_t wake = later(t->schedule.wake_at, t->attached.has_hit_rings ? SHORT_SLACK_NS : 0);

	return MIN(MIN(t->schedule.last_tick + TICK_NS, wake),
		   MIN(t->schedule.enable_at, t->schedule.deadline));
}

static bool awaits_trigger(const struct tap *t)
{
	return t->history && t->options.has_triggers;
}

static void wait_for_work(struct tap *t)
{
	uint64_t time = now(t), due = next_due(t);
	size_t n = 0;

	if (due <= time || t->schedule.stop_wanted || signals_received())
		return;
	/* A trigger may be waiting for the horizon. Further ones need not wake us meanwhile. */
	bool naps = t->attached.wakes_at_once && t->merge.n_waiting;
	if (naps || (awaits_trigger(t) && history_fills_fast(t, time)))
		due = MIN(due, time + SHORT_SLACK_NS);
	for (size_t i = 0; i < t->merge.n && !(naps && t->reader.has_room); i++)
		if (t->merge.rings[i].control)
			t->reader.polled[n++] = (struct pollfd){ t->merge.rings[i].fd, POLLIN };
	t->reader.polled[n++] = (struct pollfd){ t->command_fd, POLLIN };
	if (watches_running_tasks(t))
		t->reader.polled[n++] = (struct pollfd){
			t->attached.channels.at[0]->handles.at[t->reader.first_alive]->fd
		};
	ppoll(t->reader.polled, n, &(struct timespec){ .tv_nsec = (long)MIN(due - time, TICK_NS) },
	      NULL);
}

static bool should_end(struct tap *t, uint64_t time)
{
	t->reader.totals.target_exited =
		watches_running_tasks(t) &&
		(t->attached.channels.at[0]->is_sifted ? watched_are_gone(t, time)
						       : first_live_descriptor(t) < 0);
	return t->schedule.stop_wanted || signals_received() || time >= t->schedule.deadline ||
	       supervisor_has_ended(t->supervisor) || t->reader.totals.target_exited ||
	       (t->command.pid && launch_has_ended(&t->command, 0));
}

static void stop_events(struct tap *t)
{
	for (size_t i = t->attached.channels.n; i-- > 0;)
		channel_enable(t->attached.channels.at[i], false);
	t->schedule.end = MIN(now(t), t->schedule.deadline);
	t->schedule.phase = TAP_DRAINING;
	supervisor_end_at(t->supervisor, 0);
	poll(NULL, 0, 1); /* a sample may be half written */
	merge_look(&t->merge);
	t->schedule.horizon = NEVER;
}

/* What has to happen on time, however far behind the reading is. */
static void keep_schedule(struct tap *t, uint64_t time)
{
	if (t->schedule.phase != TAP_RUNNING)
		return;
	faults_keep_schedule(t, time);
	crowd_keep_schedule(t, time);
	if (should_end(t, time)) {
		stop_events(t);
	} else if (time >= t->schedule.enable_at && t->schedule.is_delayed) {
		t->schedule.is_delayed = false;
		enable_first_time(t, 1);
	} else if (time >= t->schedule.enable_at) {
		t->schedule.enable_at = NEVER;
		enable_events(t, 0);
	}
}

static void begin_round(struct tap *t)
{
	uint64_t time = now(t);
	unsigned percent_full = merge_look(&t->merge);
	uint64_t slack = percent_full >= 50 || !t->attached.has_hit_rings ? 0
			 : percent_full >= 25 || awaits_trigger(t)        ? SHORT_SLACK_NS
									  : SLACK_NS;

	t->reader.has_room = percent_full < 10;
	t->schedule.horizon = MAX(t->schedule.horizon, time - slack);
	if (t->schedule.wake_at <= time - MIN(slack, SHORT_SLACK_NS))
		t->schedule.horizon = MAX(t->schedule.horizon, t->schedule.wake_at);
	keep_schedule(t, time);
}

static bool tick_if_due(struct tap *t, uint64_t time, struct record *record)
{
	if (time < t->schedule.last_tick + TICK_NS && t->schedule.reached < t->schedule.wake_at)
		return false;
	if (t->schedule.reached >= t->schedule.wake_at)
		t->schedule.wake_at = NEVER;
	t->schedule.last_tick = time;
	*record = (struct record){ .time = MIN(t->schedule.reached, t->schedule.deadline) };
	return true;
}

/* Between records: frees room in the rings, and keeps a slow reader on schedule. */
static bool pause_for_tick(struct tap *t, struct record *record)
{
	uint64_t time = now(t);

	t->reader.until_pause = RECORDS_PER_PAUSE;
	merge_release(&t->merge);
	if (!tick_if_due(t, time, record))
		return false;
	keep_schedule(t, time);
	return true;
}

static void settle_command(struct tap *t)
{
	if (!t->command.pid)
		return;
	t->reader.totals.has_status =
		launch_has_ended(&t->command, signals_received() ? COMMAND_GRACE_MS : 0);
	t->reader.totals.status = t->reader.totals.has_status ? t->command.status : 0;
	if (t->watched.is_command)
		t->reader.totals.target_exited = t->reader.totals.has_status;
}

/* The rings tell of a loss only with the next record that fits, so the last one is made up. */
static enum tap_step finish(struct tap *t, struct record *record)
{
	*record = (struct record){ .time = t->schedule.end };
	if (t->schedule.phase == TAP_DRAINED)
		return TAP_END;
	t->schedule.phase = TAP_DRAINED;
	merge_release(&t->merge);
	admit_settle_losses(t);
	settle_command(t);
	if (t->options.counts_only || t->reader.totals.lost == t->reader.reported_lost)
		return TAP_END;
	record->type = PERF_RECORD_LOST;
	record->time = MAX(t->schedule.end, t->schedule.reached);
	record->lost = t->reader.totals.lost - t->reader.reported_lost;
	return TAP_RECORD;
}

static void mark_gap(struct tap *t, const struct merge_record *raw, struct record *record)
{
	record->is_in_gap = record->time < t->schedule.gap_until;
	if (raw->gap_until && raw->ring / t->watched.cpus.n == RING_HITS)
		t->schedule.gap_until = MAX(t->schedule.gap_until, MIN(raw->gap_until, now(t)));
	if (raw->gap_until && raw->ring / t->watched.cpus.n == RING_FAULTS)
		faults_note_gap(t, MIN(raw->gap_until, now(t)));
}

static enum tap_step tick(struct tap *t, struct err *e)
{
	if (!supervisor_is_gone(t->supervisor))
		return TAP_TICK;
	err_format(e, ERR_SYSTEM, "the supervisor was killed, and no probe stays armed without it");
	err_format_remedy(e, "run vartap again; to end a run, signal vartap itself");
	return TAP_FAILED;
}

enum tap_step tap_next(struct tap *t, struct record *record, size_t *event, struct err *e)
{
	struct merge_record raw;

	signals_note_progress();
	*event = 0;
	if (t->watched.census.entries.n && census_next(&t->watched.census, record))
		return TAP_RECORD;
	for (;;) {
		if (!t->reader.until_pause-- && pause_for_tick(t, record))
			return tick(t, e);
		if (merge_next(&t->merge, t->schedule.horizon, &raw)) {
			bool is_wanted = admit_record(t, &raw, record, event);

			mark_gap(t, &raw, record);
			if (is_wanted && !t->options.counts_only)
				return TAP_RECORD;
			continue;
		}
		if (t->schedule.phase != TAP_RUNNING)
			return finish(t, record);
		merge_release(&t->merge);
		t->schedule.reached = MAX(t->schedule.reached, t->schedule.horizon);
		if (tick_if_due(t, now(t), record))
			return tick(t, e);
		wait_for_work(t);
		begin_round(t);
	}
}

void tap_wake_at(struct tap *t, uint64_t time)
{
	t->schedule.wake_at = MIN(t->schedule.wake_at, time);
}

void tap_stop(struct tap *t)
{
	t->schedule.stop_wanted = true;
	keep_schedule(t, now(t));
}

static void retire(struct tap *t, struct channel *c)
{
	struct perf_reading last;

	channel_enable(c, false);
	channel_read(t, c, &last);
	channel_close(t, c);
}

static struct channel *open_late(struct tap *t, const struct tap_event *event, struct err *e)
{
	size_t first = t->attached.channels.n;
	struct channel *c = channel_add(t, CHANNEL_EVENT, event);

	crowd_spare_forks(t, c);
	if (attach_channels(t, first, e))
		return c;
	channel_drop_latest(t);
	return NULL;
}

static void enable_latest(struct tap *t)
{
	if (!t->schedule.is_delayed && t->schedule.phase == TAP_RUNNING)
		enable_first_time(t, t->attached.channels.n - 1);
}

bool tap_add(struct tap *t, const struct tap_event *event, struct err *e)
{
	if (!open_late(t, event, e))
		return false;
	if (t->options.counters.n)
		NOTICE_FEW(notice_warning, "counters are no longer read with %s", event->name);
	enable_latest(t);
	return true;
}

struct disarming tap_disarming(struct tap *t, size_t event)
{
	struct disarming found =
		supervisor_disarming(t->supervisor, t->attached.events.at[event]->owner);
	uint64_t time = now(t);

	found.time = time - (clock_now_ns() - found.time);
	return found;
}

static bool open_successor(struct tap *t, struct channel *old, const struct tap_event *with,
			   struct err *e)
{
	struct channel *c = open_late(t, with, e);

	if (!c)
		return false;
	if (old->in_group)
		NOTICE_FEW(notice_warning, "counters are no longer read with %s", c->event.name);
	old->successor = c;
	c->replaces = true;
	/* Plain counts cannot be told apart, so they must not run side by side. */
	if (!channel_is_sampled(old) || !channel_is_sampled(c))
		channel_enable(old, false);
	enable_latest(t);
	poll(NULL, 0, 1); /* a hit that the successor was too late for is still on its way */
	return true;
}

bool tap_replace(struct tap *t, size_t event, const struct tap_event *with, struct err *e)
{
	if (event >= t->attached.events.n)
		return err_set(e, ERR_SYSTEM, "there is no event number %zu to replace", event);

	struct channel *old = t->attached.events.at[event];
	if (with && !open_successor(t, old, with, e))
		return false;
	retire(t, old);
	if (with)
		old->successor->replaces_until = now(t);
	return true;
}

struct tap_totals tap_totals(const struct tap *t)
{
	return t->reader.totals;
}

uint64_t tap_now(const struct tap *t)
{
	return now(t);
}

uint64_t tap_start_time(const struct tap *t)
{
	return t->schedule.start;
}

static void close_command(struct tap *t)
{
	launch_close(&t->command);
	if (t->command.pid && !launch_has_ended(&t->command, 0) && !t->watched.is_command) {
		kill(t->command.pid, SIGTERM);
		launch_has_ended(&t->command, COMMAND_GRACE_MS);
	}
	if (t->command_fd >= 0)
		close(t->command_fd);
}

void tap_close(struct tap *t)
{
	if (!t)
		return;
	/* The last close of a tracepoint is slow, and no probe may stay armed meanwhile. */
	for (size_t i = 0; i < t->attached.events.n; i++)
		if (t->attached.events.at[i]->event.is_uprobe ||
		    t->attached.events.at[i]->event.is_kprobe)
			channel_close(t, t->attached.events.at[i]);
	for (size_t i = t->attached.channels.n; i-- > 0;) {
		channel_close(t, t->attached.channels.at[i]);
		hash_free(&t->attached.channels.at[i]->taken_over);
		hash_free_values(&t->attached.channels.at[i]->by_thread);
	}
	if (t->supervisor)
		supervisor_dismiss(t->supervisor);
	attach_close(t);
	if (!t->options.supervisor)
		supervisor_stop(t->supervisor);
	close_command(t);
	watched_free(t);
	census_free(&t->watched.census);
	faults_free(t);
	hash_free(&t->attached.handles);
	hash_free_values(&t->thread_counters);
	hash_free_values(&t->reader.thread_names);
	arena_free(&t->arena);
	free(t);
}
