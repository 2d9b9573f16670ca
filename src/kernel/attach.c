/* attach.c - makes the rings, and opens channels on a target that keeps running meanwhile.
 *
 * A task that starts after its parent's events were opened inherits them; one that started just
 * before does not, and nothing tells the two apart. So every task that a later scan finds gets
 * events of its own, and the channel is marked as overlapping: admit.c drops the second copy of
 * each record. Plain counts have no records, so they are opened anew until no task turns up. */
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "base/notice.h"
#include "kernel/permission.h"
#include "kernel/tap_private.h"

#define KB ((size_t)1024)
#define ALL_RINGS_BYTES (16384 * KB)
#define MOST_RING_BYTES (8192 * KB)
#define USUAL_LEAST_RING_BYTES (1024 * KB)
#define LEAST_RING_BYTES (16 * KB)
#define LARGEST_ASKED_BYTES (KB * KB * KB)
#define RESERVED_RING_BYTES (256 * KB)
#define MOST_WATERMARK (256 * KB)

#define MAX_SCANS 16
#define QUIET_ATTEMPTS 3
#define SETTLE_MS 3 /* for a fork that was under way to show in /proc */

static size_t power_of_two_above(size_t n)
{
	size_t size = (size_t)sysconf(_SC_PAGESIZE);

	while (size < n)
		size *= 2;
	return size;
}

static int open_ring_owner(const struct tap *t, int cpu, size_t size)
{
	struct perf_event_attr attr = perf_dummy_attr();

	attr.flags |= PERF_ATTR_WATERMARK | PERF_ATTR_USE_CLOCKID;
	attr.clockid = t->options.clock;
	attr.wakeup = (uint32_t)MIN(size / 4, MOST_WATERMARK);
	return perf_open(&attr, 0, cpu, -1, false);
}

static void close_rings(struct tap *t, bool for_hits)
{
	for (size_t i = 0; i < t->merge.n / 2; i++)
		ring_close(tap_ring(t, i, for_hits));
}

void attach_close(struct tap *t)
{
	for (size_t i = 0; i < t->anchors.n; i++)
		close((int)t->anchors.at[i]);
	close_rings(t, true);
	close_rings(t, false);
	history_close(t);
}

enum mapped {
	MAPPED,
	MAPPED_NO_ROOM,
	MAPPED_FAILED,
};

static enum mapped map_rings(struct tap *t, bool for_hits, size_t size, struct err *e)
{
	for (size_t i = 0; i < t->cpus.n; i++) {
		if (for_hits && !t->cpus.at[i].watched)
			continue;

		int fd = open_ring_owner(t, t->cpus.at[i].number, size);
		if (fd < 0) {
			permission_explain_event(errno, "a perf event", 0, e);
			return MAPPED_FAILED;
		}
		if (!ring_map(tap_ring(t, i, for_hits), fd, size)) {
			permission_explain_ring(errno, size, t->cpus.n, e);
			close(fd);
			close_rings(t, for_hits);
			return MAPPED_NO_ROOM;
		}
	}
	return MAPPED;
}

/* Halves the size, down to `least`, until the user may lock it. */
static bool make_rings(struct tap *t, bool for_hits, size_t size, size_t least, struct err *e)
{
	enum mapped outcome;

	size = power_of_two_above(size);
	least = power_of_two_above(least);
	while ((outcome = map_rings(t, for_hits, size, e)) == MAPPED_NO_ROOM && size > least)
		size /= 2;
	if (outcome == MAPPED && for_hits)
		notice_verbose("each CPU has a ring of %zu KB", size / KB);
	return outcome == MAPPED;
}

static bool make_side_rings(struct tap *t, struct err *e)
{
	bool is_busy = t->options.counters.n || t->options.data_mappings;

	t->merge.n = 2 * t->cpus.n;
	t->merge.rings = arena_array(&t->arena, t->merge.n, sizeof(*t->merge.rings));
	t->merge.heap = arena_array(&t->arena, t->merge.n, sizeof(*t->merge.heap));
	/* Every user may lock 516 KB for each CPU, and most of that should go to hits. */
	if (!permission_read().ipc_lock)
		return make_rings(t, false, 128 * KB, LEAST_RING_BYTES, e);
	return make_rings(t, false, is_busy ? 1024 * KB : 256 * KB, LEAST_RING_BYTES, e);
}

static bool make_hit_rings(struct tap *t, struct err *e)
{
	size_t asked = t->options.ring_bytes, largest_record = t->options.stack_bytes;
	size_t share = power_of_two_above(ALL_RINGS_BYTES / t->cpus.n + 1) / 2;

	if (asked > LARGEST_ASKED_BYTES)
		return err_set(e, ERR_USAGE, "a ring can have at most 1 GB");
	if (asked && power_of_two_above(asked) <= largest_record) {
		err_set(e, ERR_USAGE, "a ring of %zu bytes cannot hold one stack of %zu", asked,
			largest_record);
		return err_remedy(e, "ask for larger rings with -m");
	}
	t->has_hit_rings = true;
	if (asked)
		return make_rings(t, true, asked, asked, e);
	return make_rings(t, true, MAX(MIN(share, MOST_RING_BYTES), USUAL_LEAST_RING_BYTES),
			  MAX(LEAST_RING_BYTES, 2 * largest_record), e);
}

/* Stand-ins keep some of the memory that may be locked for the rings of the other events. */
static void make_history(struct tap *t)
{
	size_t n_on_demand = 0;
	struct err ignored;

	for (size_t i = 0; i < t->events.n; i++)
		n_on_demand += t->events.at[i]->event.reading == TAP_READ_ON_DEMAND;
	if (!n_on_demand)
		return;
	if (n_on_demand < t->events.n)
		map_rings(t, true, RESERVED_RING_BYTES, &ignored);
	t->history_obstacle = history_open(t);
	close_rings(t, true);
}

static void settle_reading(struct tap *t, struct channel *c)
{
	if (t->history && c->event.reading == TAP_READ_ON_DEMAND)
		c->attr.flags |= PERF_ATTR_WRITE_BACKWARD;
	if (t->history && c->event.reading == TAP_READ_AT_ONCE) {
		c->attr.wakeup = 1;
		t->wakes_at_once = true;
	}
}

static bool provide_rings(struct tap *t, struct err *e)
{
	bool wanted = false;

	if (!t->merge.n) {
		if (!make_side_rings(t, e))
			return false;
		make_history(t);
	}
	for (size_t i = 0; i < t->events.n; i++) {
		struct channel *c = t->events.at[i];

		settle_reading(t, c);
		wanted |= channel_is_sampled(c) && !channel_is_on_demand(c);
	}
	return !wanted || t->has_hit_rings || make_hit_rings(t, e);
}

/* Kernels that swap the events of relatives take breakpoints out of the wrong process. They leave
 * them alone while an event on every task exists, even a disabled one. */
static void keep_breakpoints(struct tap *t, struct channel *c)
{
	struct perf_event_attr attr = perf_dummy_attr();

	if (!c->event.is_uprobe || !tap_needs_machine_wide(&t->target))
		return;
	attr.type = c->attr.type;
	attr.config = c->attr.config;
	if (!c->event.target_only)
		c->keeper = perf_open(&attr, TAP_EVERY_TASK, t->cpus.at[0].number, -1, false);
	if (c->keeper >= 0 && !t->told_of_fork_remedy)
		notice("on this kernel, other processes that run the probed code will trap too; "
		       "their hits are left out");
	if (c->keeper < 0 && !t->told_of_fork_risk)
		notice_warning(
			"on this kernel, hits of %s may go missing, uncounted, if the program "
			"forks or its main thread exits first: %s",
			c->event.name,
			c->event.target_only ? "the remedy is unsafe for other processes"
					     : "run vartap as root to prevent that");
	t->told_of_fork_remedy |= c->keeper >= 0;
	t->told_of_fork_risk |= c->keeper < 0;
}

/* The lesser remedy, which anyone may use: a task with an event that is not inherited never swaps
 * with its own threads and children. Their children are not covered. */
static void anchor(struct tap *t, const struct tap_task *task)
{
	struct perf_event_attr attr = perf_dummy_attr();

	if (t->start || !task->inherits || !tap_needs_machine_wide(&t->target))
		return;

	int fd = perf_open(&attr, task->tid, -1, -1, false);
	if (fd >= 0)
		*ARENA_PUSH(&t->arena, &t->anchors) = (uint32_t)fd;
}

static bool open_on_task(struct tap *t, struct channel_list channels, const struct tap_task *task,
			 bool machine_wide, struct err *e)
{
	for (size_t cpu = 0; cpu < t->cpus.n; cpu++)
		for (size_t i = 0; i < channels.n; i++)
			if (channels.at[i]->machine_wide == machine_wide &&
			    !channel_open(t, channels.at[i], task, cpu, e))
				return false;
	return true;
}

static bool is_plain_count(const struct channel *c)
{
	return c->role == CHANNEL_EVENT && !channel_is_sampled(c);
}

/* One go at opening channels on every task. */
struct attempt {
	struct channel_list channels;
	struct channel_list for_late; /* those of them whose duplicates can be dropped */
	struct hash seen;
	bool found_late;
};

static bool open_on_new_tasks(struct tap *t, struct attempt *go, bool *found, struct err *e)
{
	struct arena a = { 0 };
	struct tap_task_list tasks = { 0 };
	bool is_late = go->seen.n != 0, ok = true;

	target_scan(t, &a, &tasks);
	*found = false;
	for (size_t i = 0; ok && i < tasks.n; i++) {
		void **slot = hash_put_u64(&go->seen, (uint32_t)tasks.at[i].tid);

		if (*slot)
			continue;
		*slot = t;
		*found = true;
		ok = open_on_task(t, is_late ? go->for_late : go->channels, &tasks.at[i], false, e);
		target_adopt(t, &tasks.at[i]);
		anchor(t, &tasks.at[i]);
	}
	go->found_late |= is_late && *found;
	arena_free(&a);
	return ok;
}

static bool open_everywhere(struct tap *t, struct attempt *go, struct err *e)
{
	bool can_grow = target_inherits(&t->target) && !(t->watches_command && t->command.held);
	bool found, ok = open_on_new_tasks(t, go, &found, e);

	if (ok && can_grow)
		poll(NULL, 0, SETTLE_MS);
	for (int scans = 1; ok && can_grow && found && scans < MAX_SCANS; scans++)
		ok = open_on_new_tasks(t, go, &found, e);
	for (size_t i = 0; i < go->for_late.n; i++)
		go->for_late.at[i]->overlaps = go->found_late;
	hash_free(&go->seen);
	return ok;
}

static struct channel_list select_channels(struct tap *t, struct channel_list from, bool plain)
{
	struct channel_list chosen = { 0 };

	for (size_t i = 0; i < from.n; i++)
		if (is_plain_count(from.at[i]) == plain)
			*ARENA_PUSH(&t->arena, &chosen) = from.at[i];
	return chosen;
}

static bool open_without_double_counts(struct tap *t, struct channel_list channels, struct err *e)
{
	for (int attempts = 1; channels.n; attempts++) {
		struct attempt go = { channels, select_channels(t, channels, false) };

		if (!provide_rings(t, e) || !open_everywhere(t, &go, e))
			return false;
		if (!go.found_late || attempts > QUIET_ATTEMPTS)
			break;
		channels = select_channels(t, channels, true);
		for (size_t i = 0; i < channels.n; i++) {
			channel_close(channels.at[i]);
			channels.at[i]->handles.n = 0;
			if (attempts == QUIET_ATTEMPTS)
				channel_count_by_samples(channels.at[i]);
		}
	}
	return true;
}

static bool check_machine_wide(struct channel_list channels, struct err *e)
{
	for (size_t i = 0; i < channels.n; i++) {
		if (!channels.at[i]->machine_wide || !channels.at[i]->event.target_only)
			continue;
		err_set(e, ERR_UNSAFE,
			"on this kernel, counters need %s in every process, where it is not safe",
			channels.at[i]->event.name);
		return err_remedy(e, "name threads with -t, or leave out --counters");
	}
	return true;
}

bool attach_channels(struct tap *t, size_t first, struct err *e)
{
	struct channel_list channels = { t->channels.at + first, t->channels.n - first };

	if (!check_machine_wide(channels, e) || !open_without_double_counts(t, channels, e) ||
	    !open_on_task(t, channels, &(struct tap_task){ TAP_EVERY_TASK }, true, e))
		return false;
	if (!t->channels.at[0]->handles.n) {
		err_set(e, ERR_NOT_FOUND, "nothing is left to watch: the target has exited%s",
			t->target.user ? ", or is not this user's to watch" : "");
		return err_remedy(e, "name a running process, or start one with -- COMMAND");
	}
	for (size_t i = 0; i < channels.n; i++)
		keep_breakpoints(t, channels.at[i]);
	return true;
}
