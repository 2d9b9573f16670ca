/* tap.c - a tap's run: start, rounds of reading, ticks, and the end.
 *
 * A round reads the clock, then looks at the rings, and gives the records up to a horizon just
 * before that time. Whatever caused one of them was in its ring by then, so cause always comes
 * before effect; the slack is for unrelated records that another CPU was still writing. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/notice.h"
#include "kernel/interrupt.h"
#include "kernel/tap_private.h"

#define NEVER UINT64_MAX
#define TICK_NS (20 * NS_PER_MS)
#define SLACK_NS (10 * NS_PER_MS)
#define SHORT_SLACK_NS NS_PER_MS
#define RECORDS_PER_PAUSE 32
#define COMMAND_GRACE_MS 150 /* for a command that got the same Ctrl-C */
#define SYSCALL_PIDFD_OPEN 434

static uint64_t now(const struct tap *t)
{
	return clock_read_ns(t->options.clock) - (uint64_t)t->clock_shift;
}

static uint64_t later(uint64_t time, uint64_t by)
{
	return by > NEVER - time ? NEVER : time + by;
}

void tap_free_table(struct hash *table)
{
	const struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(table, &position));)
		free(entry->value);
	hash_free(table);
}

bool tap_needs_machine_wide(const struct target *target)
{
	return target_inherits(target) && !perf_has(PERF_INHERIT_READ);
}

static bool choose_clock(struct tap *t, struct err *e)
{
	if (!t->options.has_clock)
		t->options.clock = CLOCK_MONOTONIC;
	t->clock_shift = process_clock_shift_ns("monotonic");
	if (t->options.clock == CLOCK_MONOTONIC || t->options.clock == CLOCK_MONOTONIC_RAW)
		return true;
	err_set(e, ERR_USAGE, "the kernel cannot time probe hits by that clock");
	return err_remedy(e, "use CLOCK_MONOTONIC or CLOCK_MONOTONIC_RAW");
}

static bool add_channels(struct tap *t, const struct tap_event *events, size_t n, struct err *e)
{
	t->sifts_by_family = t->target.no_inherit && target_inherits(&t->target) &&
			     !perf_has(PERF_INHERIT_THREAD);
	channel_add(t, CHANNEL_SIDE_BAND, NULL);
	if (!counters_add_channels(t, e))
		return false;
	for (size_t i = 0; i < n; i++)
		channel_add(t, CHANNEL_EVENT, &events[i]);
	return true;
}

/* Enabling takes a while, so samples count from when it is done. A task that is being forked just
 * then may copy the old state; enabling again a tick later reaches it. */
static void enable_events(struct tap *t, size_t first)
{
	/* Leaders last: a member that is enabled under a running leader may never be scheduled. */
	for (size_t i = t->channels.n; i-- > first;)
		channel_enable(t->channels.at[i], true);

	uint64_t time = now(t);
	for (size_t i = first; i < t->channels.n; i++)
		if (t->channels.at[i]->from_time == NEVER)
			t->channels.at[i]->from_time = time;
}

static void enable_first_time(struct tap *t, size_t first)
{
	for (size_t i = first; i < t->channels.n; i++)
		t->channels.at[i]->from_time = NEVER;
	enable_events(t, first);
	t->enable_at = now(t) + TICK_NS;
}

static void begin(struct tap *t)
{
	bool by_exec = t->watches_command;

	if (!by_exec)
		channel_enable(t->channels.at[0], true);
	if (!t->options.counts_only)
		target_take_census(t);
	if (!t->options.delay_ns && !by_exec)
		enable_first_time(t, 1);
	for (size_t i = t->channels.n; !t->options.delay_ns && by_exec && i-- > 0;)
		if (t->channels.at[i]->machine_wide)
			channel_enable(t->channels.at[i], true);

	t->start = t->last_tick = t->reached = now(t);
	t->is_delayed = t->options.delay_ns != 0;
	if (t->is_delayed)
		t->enable_at = later(t->start, t->options.delay_ns);
	if (t->options.duration_ns)
		t->deadline = later(later(t->start, t->options.delay_ns), t->options.duration_ns);
	t->polled = arena_array(&t->arena, t->merge.n + 2, sizeof(*t->polled));
}

static bool start(struct tap *t, const struct tap_event *events, size_t n, struct err *e)
{
	if (!choose_clock(t, e) || !target_resolve(t, e) || !add_channels(t, events, n, e) ||
	    !started_check(t, e))
		return false;
	if (t->target.command && !launch_hold(&t->command, t->target.command, e))
		return false;
	launch_raise_own_limits();
	if (!attach_channels(t, 0, e))
		return false;
	if (t->has_hit_rings)
		launch_raise_own_priority();
	interrupt_catch();
	begin(t);
	if (t->command.pid)
		t->command_fd = (int)syscall(SYSCALL_PIDFD_OPEN, (long)t->command.pid, 0L);
	return started_release(t, e);
}

struct tap *tap_open(const struct target *target, const struct tap_event *events, size_t n,
		     const struct tap_options *options, struct err *e)
{
	struct tap *t = heap_alloc(sizeof(*t));

	t->target = *target;
	t->options = *options;
	t->cgroup = t->command_fd = -1;
	t->enable_at = t->deadline = t->wake_at = NEVER;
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
	const struct channel *side = t->channels.at[0];

	for (; t->first_alive < side->handles.n; t->first_alive++) {
		struct pollfd watch = { side->handles.at[t->first_alive]->fd };

		if (poll(&watch, 1, 0) <= 0 || !(watch.revents & POLLHUP))
			return watch.fd;
	}
	return -1;
}

static bool watches_running_tasks(const struct tap *t)
{
	return !t->watches_all && !t->watches_command;
}

static uint64_t next_due(const struct tap *t)
{
	uint64_t wake = later(t->wake_at, t->has_hit_rings ? SHORT_SLACK_NS : 0);

	return MIN(MIN(t->last_tick + TICK_NS, wake), MIN(t->enable_at, t->deadline));
}

static bool awaits_trigger(const struct tap *t)
{
	return t->history && t->options.has_triggers;
}

static void wait_for_work(struct tap *t)
{
	uint64_t time = now(t), due = next_due(t);
	size_t n = 0;

	if (due <= time || t->stop_wanted || interrupt_signal())
		return;
	/* A trigger may be waiting for the horizon. Further ones need not wake us meanwhile. */
	bool naps = t->wakes_at_once && t->merge.n_waiting;
	if (naps || (awaits_trigger(t) && history_fills_fast(t, time)))
		due = MIN(due, time + SHORT_SLACK_NS);
	for (size_t i = 0; i < t->merge.n && !(naps && t->has_room); i++)
		if (t->merge.rings[i].control)
			t->polled[n++] = (struct pollfd){ t->merge.rings[i].fd, POLLIN };
	t->polled[n++] = (struct pollfd){ t->command_fd, POLLIN };
	if (watches_running_tasks(t))
		t->polled[n++] =
			(struct pollfd){ t->channels.at[0]->handles.at[t->first_alive]->fd };
	ppoll(t->polled, n, &(struct timespec){ .tv_nsec = (long)MIN(due - time, TICK_NS) }, NULL);
}

static bool should_end(struct tap *t, uint64_t time)
{
	t->totals.target_exited = watches_running_tasks(t) && first_live_descriptor(t) < 0;
	return t->stop_wanted || interrupt_signal() || time >= t->deadline ||
	       t->totals.target_exited || (t->command.pid && launch_has_ended(&t->command, 0));
}

static void stop_events(struct tap *t)
{
	for (size_t i = t->channels.n; i-- > 0;)
		channel_enable(t->channels.at[i], false);
	t->end = MIN(now(t), t->deadline);
	t->phase = TAP_DRAINING;
	poll(NULL, 0, 1); /* a sample may be half written */
	merge_look(&t->merge);
	t->horizon = NEVER;
}

/* What has to happen on time, however far behind the reading is. */
static void keep_schedule(struct tap *t, uint64_t time)
{
	if (t->phase != TAP_RUNNING)
		return;
	if (should_end(t, time)) {
		stop_events(t);
	} else if (time >= t->enable_at && t->is_delayed) {
		t->is_delayed = false;
		enable_first_time(t, 1);
	} else if (time >= t->enable_at) {
		t->enable_at = NEVER;
		enable_events(t, 0);
	}
}

static void begin_round(struct tap *t)
{
	uint64_t time = now(t);
	unsigned percent_full = merge_look(&t->merge);
	uint64_t slack = percent_full >= 50 || !t->has_hit_rings   ? 0
			 : percent_full >= 25 || awaits_trigger(t) ? SHORT_SLACK_NS
								   : SLACK_NS;

	t->has_room = percent_full < 10;
	t->horizon = MAX(t->horizon, time - slack);
	if (t->wake_at <= time - MIN(slack, SHORT_SLACK_NS))
		t->horizon = MAX(t->horizon, t->wake_at);
	keep_schedule(t, time);
}

static bool tick_if_due(struct tap *t, uint64_t time, struct record *record)
{
	if (time < t->last_tick + TICK_NS && t->reached < t->wake_at)
		return false;
	if (t->reached >= t->wake_at)
		t->wake_at = NEVER;
	t->last_tick = time;
	*record = (struct record){ .time = MIN(t->reached, t->deadline) };
	return true;
}

/* Between records: frees room in the rings, and keeps a slow reader on schedule. */
static bool pause_for_tick(struct tap *t, struct record *record)
{
	uint64_t time = now(t);

	t->until_pause = RECORDS_PER_PAUSE;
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
	t->totals.has_status =
		launch_has_ended(&t->command, interrupt_signal() ? COMMAND_GRACE_MS : 0);
	t->totals.status = t->totals.has_status ? t->command.status : 0;
	if (t->watches_command)
		t->totals.target_exited = t->totals.has_status;
}

/* The rings tell of a loss only with the next record that fits, so the last one is made up. */
static enum tap_step finish(struct tap *t, struct record *record)
{
	*record = (struct record){ .time = t->end };
	if (t->phase == TAP_DRAINED)
		return TAP_END;
	t->phase = TAP_DRAINED;
	merge_release(&t->merge);
	admit_settle_losses(t);
	settle_command(t);
	if (t->options.counts_only || t->totals.lost == t->reported_lost)
		return TAP_END;
	record->type = PERF_RECORD_LOST;
	record->time = MAX(t->end, t->reached);
	record->lost = t->totals.lost - t->reported_lost;
	return TAP_RECORD;
}

static void mark_gap(struct tap *t, const struct merge_record *raw, struct record *record)
{
	record->is_in_gap = record->time < t->gap_until;
	if (raw->gap_until && &t->merge.rings[raw->ring] == tap_ring(t, raw->ring / 2, true))
		t->gap_until = MAX(t->gap_until, MIN(raw->gap_until, now(t)));
}

enum tap_step tap_next(struct tap *t, struct record *record, size_t *event, struct err *e)
{
	struct merge_record raw;

	(void)e;
	interrupt_note_progress();
	*event = 0;
	if (t->census.entries.n && census_next(&t->census, record))
		return TAP_RECORD;
	for (;;) {
		if (!t->until_pause-- && pause_for_tick(t, record))
			return TAP_TICK;
		if (merge_next(&t->merge, t->horizon, &raw)) {
			bool is_wanted = admit_record(t, &raw, record, event);

			mark_gap(t, &raw, record);
			if (is_wanted && !t->options.counts_only)
				return TAP_RECORD;
			continue;
		}
		if (t->phase != TAP_RUNNING)
			return finish(t, record);
		merge_release(&t->merge);
		t->reached = MAX(t->reached, t->horizon);
		if (tick_if_due(t, now(t), record))
			return TAP_TICK;
		wait_for_work(t);
		begin_round(t);
	}
}

void tap_wake_at(struct tap *t, uint64_t time)
{
	t->wake_at = MIN(t->wake_at, time);
}

void tap_stop(struct tap *t)
{
	t->stop_wanted = true;
	keep_schedule(t, now(t));
}

static void retire(struct channel *c)
{
	struct perf_reading last;

	channel_enable(c, false);
	channel_read(c, &last);
	channel_close(c);
}

static bool open_successor(struct tap *t, struct channel *old, const struct tap_event *with,
			   struct err *e)
{
	size_t first = t->channels.n;
	struct channel *c = channel_add(t, CHANNEL_EVENT, with);

	if (!attach_channels(t, first, e)) {
		channel_close(c);
		t->channels.n--;
		t->events.n--;
		return false;
	}
	if (old->in_group)
		notice_warning("counters are no longer read with %s", c->event.name);
	old->successor = c;
	c->replaces = true;
	/* Plain counts cannot be told apart, so they must not run side by side. */
	if (!channel_is_sampled(old) || !channel_is_sampled(c))
		channel_enable(old, false);
	if (!t->is_delayed && t->phase == TAP_RUNNING)
		enable_first_time(t, first);
	poll(NULL, 0, 1); /* a hit that the successor was too late for is still on its way */
	return true;
}

bool tap_replace(struct tap *t, size_t event, const struct tap_event *with, struct err *e)
{
	if (event >= t->events.n)
		return err_set(e, ERR_SYSTEM, "there is no event number %zu to replace", event);

	struct channel *old = t->events.at[event];
	if (with && !open_successor(t, old, with, e))
		return false;
	retire(old);
	if (with)
		old->successor->replaces_until = now(t);
	return true;
}

struct tap_totals tap_totals(const struct tap *t)
{
	return t->totals;
}

uint64_t tap_start_time(const struct tap *t)
{
	return t->start;
}

static void close_command(struct tap *t)
{
	launch_close(&t->command);
	if (t->command.pid && !launch_has_ended(&t->command, 0) && !t->watches_command) {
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
	for (size_t i = t->channels.n; i-- > 0;) {
		channel_close(t->channels.at[i]);
		hash_free(&t->channels.at[i]->taken_over);
		tap_free_table(&t->channels.at[i]->by_thread);
	}
	attach_close(t);
	close_command(t);
	target_free(t);
	census_free(&t->census);
	hash_free(&t->handles);
	tap_free_table(&t->thread_counters);
	tap_free_table(&t->thread_names);
	arena_free(&t->arena);
	free(t);
}
