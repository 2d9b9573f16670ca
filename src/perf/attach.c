/* attach.c - opens a tap's perf events and rings on its target. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/notice.h"
#include "host/features.h"
#include "host/permission.h"
#include "perf/private.h"

/* One event of a tap: its attr, and a descriptor for each task and CPU. */

#define MAX_STACK_BYTES 65528

static void describe_side_band(const struct tap *t, struct perf_event_attr *attr)
{
	attr->flags |= PERF_ATTR_TASK | PERF_ATTR_COMM | PERF_ATTR_COMM_EXEC | PERF_ATTR_MMAP |
		       PERF_ATTR_MMAP2 | (t->options.data_mappings ? PERF_ATTR_MMAP_DATA : 0);

	/* When a task hands its CPU to a relative, the kernel may swap their events to save time,
	 * and later takes the breakpoints out of the wrong process. One event like this among a
	 * task's stops the swapping for all of them. */
	if (watched_inherits(&t->target) && perf_has(PERF_INHERIT_READ))
		attr->sample_type |= PERF_SAMPLE_READ;
}

/* Most users may not count in the kernel. The kernel's tracepoints fire nowhere else. */
static void include_kernel(const struct tap_event *event, struct perf_event_attr *attr)
{
	struct perf_event_attr trial = perf_dummy_attr();

	trial.flags &= ~(uint64_t)PERF_ATTR_EXCLUDE_KERNEL;
	attr->flags |= event->kernel_only ? PERF_ATTR_EXCLUDE_USER : 0;
	if (!event->is_uprobe && !event->user_only &&
	    (event->type == PERF_TYPE_TRACEPOINT || event->kernel_only || perf_can_open(&trial)))
		attr->flags &= ~(uint64_t)(PERF_ATTR_EXCLUDE_KERNEL | PERF_ATTR_EXCLUDE_HV);
	/* These kernels take a uprobe's hits for their own, and would drop them all. */
	if (event->is_uprobe &&
	    (features_linux_is_before(5, 3) || features_is_disabled("user-hits")))
		attr->flags &= ~(uint64_t)PERF_ATTR_EXCLUDE_KERNEL;
}

/* Clocks and hardware have no hits, and are sampled only at a rate. */
static bool has_hits(const struct tap_event *event)
{
	return event->type == PERF_TYPE_TRACEPOINT || event->watchpoint ||
	       (event->type == PERF_TYPE_SOFTWARE && event->config > PERF_SOFTWARE_TASK_CLOCK);
}

static void describe_stack(const struct tap_options *options, const struct tap_event *event,
			   struct perf_event_attr *attr)
{
	attr->flags |= event->is_uprobe ? PERF_ATTR_EXCLUDE_CALLCHAIN_KERNEL : 0;
	attr->sample_type |= (options->callchain ? PERF_SAMPLE_CALLCHAIN : 0) |
			     (options->regs_mask ? PERF_SAMPLE_REGS_USER : 0) |
			     (options->stack_bytes ? PERF_SAMPLE_STACK_USER : 0);
	attr->sample_regs_user = options->regs_mask;
	attr->sample_stack_user = (uint32_t)MIN(round_up(options->stack_bytes, 8), MAX_STACK_BYTES);
}

static void describe_rate(const struct tap_event *event, struct perf_event_attr *attr)
{
	attr->sample_period = event->frequency ? event->frequency : MAX(event->period, 1);
	attr->flags |= event->frequency ? PERF_ATTR_FREQ : 0;
	attr->read_format = perf_has(PERF_LOST_COUNT) ? PERF_FORMAT_LOST : 0;
	/* Some tracepoints count many at a time; with this field that is still one sample. */
	if (event->frequency || (!event->is_uprobe && attr->sample_period == 1))
		attr->sample_type |= PERF_SAMPLE_PERIOD;
}

static bool channel_count_by_samples(struct channel *c);

static void describe_event(const struct tap *t, struct channel *c)
{
	const struct tap_event *event = &c->event;

	if (t->options.counts_only || !(has_hits(event) || event->frequency || event->period)) {
		if (event->type == PERF_TYPE_HARDWARE && !t->target.cpus.n)
			c->attr.read_format = PERF_FORMAT_TIME_ENABLED | PERF_FORMAT_TIME_RUNNING;
		if (t->options.per_thread || t->reader.sifts_by_family)
			channel_count_by_samples(c);
		return;
	}
	describe_rate(event, &c->attr);
	if (event->type == PERF_TYPE_TRACEPOINT)
		c->attr.sample_type |= PERF_SAMPLE_RAW;
	if (event->wants_stack)
		describe_stack(&t->options, event, &c->attr);
}

static void join_group(const struct tap *t, struct channel *c)
{
	c->in_group = true;
	/* Where an inherited group cannot be read, every task is watched, and the family sifted. */
	c->machine_wide = watched_inherits(&t->target) && !perf_has(PERF_INHERIT_READ);
	if (c->role == CHANNEL_COUNTER)
		return;
	c->attr.sample_type |= PERF_SAMPLE_READ;
	c->attr.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID;
}

struct channel *channel_add(struct tap *t, enum channel_role role, const struct tap_event *event)
{
	struct channel *c = ARENA_NEW(&t->arena, struct channel);

	*c = (struct channel){
		.role = role,
		.owner = t->attached.n_owners++,
		.event = { .name = "a perf event" },
		.attr = perf_dummy_attr(),
		.keeper = -1,
		.turns = arena_array(&t->arena, t->watched.cpus.n, sizeof(*c->turns)),
	};
	c->attr.sample_type = MERGE_SAMPLE_TYPE;
	c->attr.flags |= PERF_ATTR_SAMPLE_ID_ALL | PERF_ATTR_USE_CLOCKID;
	c->attr.clockid = t->schedule.clock;
	*ARENA_PUSH(&t->arena, &t->attached.channels) = c;
	if (role == CHANNEL_SIDE_BAND) {
		describe_side_band(t, &c->attr);
		return c;
	}

	c->event = *event;
	c->event.name = arena_strdup(&t->arena, event->name ? event->name : "an event");
	c->event.filter = event->filter ? arena_strdup(&t->arena, event->filter) : NULL;
	c->attr.type = event->type;
	c->attr.config = event->config;
	c->attr.flags |= event->started_only ? PERF_ATTR_REMOVE_ON_EXEC : 0;
	c->event.target_only |= event->started_only;
	include_kernel(event, &c->attr);
	if (role == CHANNEL_FAULTS) {
		faults_describe(&c->attr);
		return c;
	}
	if (role == CHANNEL_METER) {
		c->attr.flags |= PERF_ATTR_EXCLUDE_USER;
		c->attr.flags &= ~(uint64_t)PERF_ATTR_DISABLED;
		c->attr.read_format = PERF_FORMAT_TIME_RUNNING;
		return c;
	}
	if (role == CHANNEL_SWITCHES) {
		c->attr.sample_period = 1;
		c->attr.flags |= PERF_ATTR_PINNED;
		c->attr.flags &= ~(uint64_t)PERF_ATTR_EXCLUDE_KERNEL;
	} else if (role == CHANNEL_EVENT) {
		describe_event(t, c);
		if (event->watchpoint)
			watchpoint_describe(event->watchpoint, &c->attr);
		c->number = t->attached.events.n;
		*ARENA_PUSH(&t->arena, &t->attached.events) = c;
	}

	/* A group that tasks have inherited can take no more members. */
	bool reads_counters = t->options.counters.n && channel_is_sampled(c) && !t->schedule.start;
	if (role != CHANNEL_EVENT || reads_counters)
		join_group(t, c);
	return c;
}

void channel_drop_latest(struct tap *t)
{
	channel_close(t, t->attached.channels.at[--t->attached.channels.n]);
	t->attached.events.n--;
}

bool channel_is_sampled(const struct channel *c)
{
	return c->attr.sample_period != 0;
}

bool channel_is_on_any_cpu(const struct tap *t, const struct channel *c)
{
	return c->role == CHANNEL_METER ||
	       (c->role == CHANNEL_EVENT && !channel_is_sampled(c) && !t->target.cpus.n);
}

/* Turns a plain count into samples, which can be told apart by thread. False if it cannot be. */
static bool channel_count_by_samples(struct channel *c)
{
	if (!has_hits(&c->event))
		return false;
	c->event.frequency = c->event.period = 0;
	describe_rate(&c->event, &c->attr);
	return true;
}

uint64_t tap_highest_sample_rate(void)
{
	struct arena a = { 0 };
	const char *text = file_read(&a, "/proc/sys/kernel/perf_event_max_sample_rate", 64, NULL);
	uint64_t rate = text ? strtoull(text, NULL, 10) : UINT64_MAX;

	arena_free(&a);
	return rate;
}

static bool explain_open(const struct channel *c, int code, int tid, struct err *e)
{
	const char *name = c->event.name;

	if (c->event.watchpoint && watchpoint_explain(name, code, tid, e))
		return false;
	if (c->event.is_uprobe && (code == PERF_REFUSED_INSTRUCTION || code == ENOEXEC)) {
		err_set(e, ERR_UNSUPPORTED, "the kernel cannot probe the instruction at %s", name);
		return err_remedy(e, "probe a line or an offset next to it");
	}
	if (c->event.is_uprobe && code == EINVAL) {
		err_set(e, ERR_UNSUPPORTED,
			"the kernel cannot arm %s: it refuses the instruction, the offset lies "
			"outside the file, or another probe there has a different semaphore",
			name);
		return err_remedy(e, "probe a line next to it; 'vartap probe --list' shows others");
	}
	if (c->event.frequency > tap_highest_sample_rate() && code == EINVAL) {
		err_set(e, ERR_USAGE, "this kernel takes at most %llu samples a second",
			(unsigned long long)tap_highest_sample_rate());
		return err_remedy(e, "ask for fewer, or raise kernel.perf_event_max_sample_rate");
	}
	if (c->attr.type == PERF_TYPE_HARDWARE &&
	    (code == ENOENT || code == EOPNOTSUPP || code == ENODEV || code == EINVAL)) {
		err_set(e, ERR_UNSUPPORTED, "this machine cannot count %s%s", name,
			code == EINVAL ? " along with the others" : "");
		return err_remedy(e, "leave it out; task-clock and cpu-clock work everywhere");
	}
	if (c->role == CHANNEL_SWITCHES && code == EACCES) {
		err_set(e, ERR_PERMISSION,
			"no permission to follow counters from CPU to CPU: "
			"kernel.perf_event_paranoid is %d",
			permission_read().paranoid);
		return err_remedy(e, "run vartap as root, or leave out --counters");
	}
	return permission_explain_event(code, name, tid, e);
}

static struct perf_event_attr attr_for(const struct tap *t, const struct channel *c,
				       const struct tap_task *task)
{
	struct perf_event_attr attr = c->attr;
	bool waits_for_delay =
		t->options.delay_ns && c->role != CHANNEL_SIDE_BAND && c->role != CHANNEL_FAULTS;

	if (task->inherits)
		attr.flags |= PERF_ATTR_INHERIT;
	if (task->inherits && t->target.no_inherit && perf_has(PERF_INHERIT_THREAD))
		attr.flags |= PERF_ATTR_INHERIT_THREAD;
	if (t->watched.is_command && t->command.held && !c->machine_wide && !waits_for_delay)
		attr.flags |= PERF_ATTR_ENABLE_ON_EXEC;
	if (c->role == CHANNEL_COUNTER) /* it runs whenever its leader does */
		attr.flags &= ~(uint64_t)PERF_ATTR_DISABLED;
	return attr;
}

static bool connect_handle(struct tap *t, struct tap_handle *h, struct err *e)
{
	const struct channel *c = h->channel;

	if (c->event.filter && !perf_set_filter(h->fd, c->event.filter)) {
		err_set(e, ERR_USAGE, "the kernel refused the filter '%s' for %s", c->event.filter,
			c->event.name);
		return err_remedy(e, "a filter compares the event's fields with constants, "
				     "as in: n > 5 && comm == \"db\"");
	}
	if (c->role != CHANNEL_SIDE_BAND && !channel_is_sampled(c))
		return true;

	int ring = channel_is_on_demand(c) ? history_ring_fd(t, h->cpu_index)
					   : tap_ring(t, h->cpu_index, channel_ring_kind(c))->fd;
	if (!perf_id(h->fd, &h->id) || !perf_set_output(h->fd, ring))
		return err_errno(e, errno, "cannot connect %s to its ring", c->event.name);
	*hash_put_u64(&t->attached.handles, h->id) = h;
	return true;
}

/* With -u, a process that the caller may not watch does not stop the others. */
static bool can_skip(const struct tap *t, const struct channel *c, int code)
{
	bool is_offline = code == ENODEV && c->machine_wide && c->attr.type != PERF_TYPE_HARDWARE;

	return code == ESRCH || code == ECANCELED || is_offline ||
	       (code == EACCES && t->target.user && perf_can_open(&c->attr));
}

static bool is_supervised(const struct channel *c)
{
	return c->role == CHANNEL_EVENT || c->role == CHANNEL_METER;
}

static int open_descriptor(struct tap *t, const struct channel *c, struct supervised_open request)
{
	request.owner = c->owner;
	request.kind = c->role == CHANNEL_METER     ? SUPERVISED_METER
		       : tap_event_traps(&c->event) ? SUPERVISED_UPROBE
						    : SUPERVISED_OTHER;
	if (is_supervised(c))
		return supervisor_open(t->supervisor, &request);
	return perf_open(&request.attr, request.tid, request.cpu, request.leader,
			 request.is_cgroup);
}

void channel_open_keeper(struct tap *t, struct channel *c)
{
	struct supervised_open request = { .attr = perf_dummy_attr(),
					   .tid = TAP_EVERY_TASK,
					   .cpu = t->watched.cpus.at[0].number,
					   .leader = -1,
					   .is_shortcut = !tap_needs_machine_wide(&t->target) };

	request.attr.type = c->attr.type;
	request.attr.config = c->attr.config;
	if (c->event.is_uprobe && !c->event.target_only && c->keeper < 0)
		c->keeper = open_descriptor(t, c, request);
}

bool channel_open(struct tap *t, struct channel *c, const struct tap_task *task, size_t cpu_index,
		  struct err *e)
{
	struct tap_cpu *cpu = &t->watched.cpus.at[cpu_index];
	struct perf_event_attr attr = attr_for(t, c, task);
	bool is_member = c->in_group && c->role != CHANNEL_SWITCHES;
	bool on_any_cpu = channel_is_on_any_cpu(t, c) && task->tid != TAP_EVERY_TASK;
	/* A thread can come to a watched CPU between a fault and its hit. */
	bool is_on_every_cpu = c->role == CHANNEL_SIDE_BAND || c->role == CHANNEL_FAULTS ||
			       c->role == CHANNEL_METER;

	if ((on_any_cpu && cpu_index) || (!cpu->watched && !is_on_every_cpu) ||
	    (is_member && cpu->leader < 0) || !started_allows(c, task))
		return true;
	if (c->event.watchpoint)
		attr.config1 = c->watched_address;

	int fd = open_descriptor(
		t, c,
		(struct supervised_open){
			.attr = attr,
			.tid = t->watched.cgroup >= 0 ? t->watched.cgroup : task->tid,
			.cpu = on_any_cpu ? -1 : cpu->number,
			.leader = is_member ? cpu->leader : -1,
			.is_cgroup = t->watched.cgroup >= 0,
		});
	int code = errno;
	if (c->role == CHANNEL_SWITCHES)
		cpu->leader = fd;
	if (fd < 0 && t->watched.cgroup >= 0 && c->role == CHANNEL_SIDE_BAND &&
	    (code == ENOENT || code == EBADF || code == EINVAL)) {
		err_set(e, ERR_UNSUPPORTED, "the cgroup %s has no perf_event controller",
			t->target.cgroup);
		return err_remedy(
			e, "name one in the hierarchy that has it, or its processes with -p");
	}
	/* Fewer CPUs, which is the usual advice, would save almost nothing. */
	if (fd < 0 && code == EMFILE && t->crowd.sifts && !t->schedule.start) {
		err_set(e, ERR_SYSTEM,
			"the target's threads still need more than the %ld descriptors that are "
			"allowed",
			sysconf(_SC_OPEN_MAX));
		return err_remedy(
			e, "name fewer threads with -t, or allow enough with 'ulimit -n %zu'",
			t->crowd.n_descriptors);
	}
	if (fd < 0)
		return can_skip(t, c, code) || explain_open(c, code, task->tid, e);

	struct tap_handle *h = ARENA_NEW(&t->arena, struct tap_handle);
	*h = (struct tap_handle){ .channel = c, .task = *task, .fd = fd, .cpu_index = cpu_index };
	*ARENA_PUSH(&t->arena, &c->handles) = h;
	if (t->options.per_thread && task->tid != TAP_EVERY_TASK)
		proc_comm((uint32_t)task->tid, h->comm);
	return connect_handle(t, h, e) || supervisor_disarming(t->supervisor, c->owner).cause;
}

void channel_enable(const struct channel *c, bool on)
{
	for (size_t i = 0; i < c->handles.n; i++)
		if (c->handles.at[i]->fd >= 0)
			perf_enable(c->handles.at[i]->fd, on);
}

bool channel_read(const struct tap *t, const struct channel *c, struct perf_reading *sum)
{
	struct perf_reading fresh;
	bool complete = true;

	*sum = (struct perf_reading){ 0 };
	for (size_t i = 0; i < c->handles.n; i++) {
		struct tap_handle *h = c->handles.at[i];

		if (h->fd >= 0 && (perf_read(h->fd, c->attr.read_format, h->id, &fresh) ||
				   supervisor_last_reading(t->supervisor, c->owner, h->fd, &fresh)))
			h->reading = fresh;
		else if (h->fd >= 0)
			complete = false;
		sum->count += h->reading.count;
		sum->lost += h->reading.lost;
	}
	return complete;
}

void channel_close(struct tap *t, struct channel *c)
{
	bool is_open = c->keeper >= 0 || (c->handles.n && c->handles.at[c->handles.n - 1]->fd >= 0);
	bool is_closed =
		!is_open || (is_supervised(c) && supervisor_close(t->supervisor, c->owner));

	for (size_t i = 0; i < c->handles.n; i++) {
		if (!is_closed && c->handles.at[i]->fd >= 0)
			close(c->handles.at[i]->fd);
		c->handles.at[i]->fd = -1;
	}
	if (!is_closed && c->keeper >= 0)
		close(c->keeper);
	c->keeper = -1;
}

/* Makes the rings, and opens channels on a target that keeps running meanwhile.
 *
 * A task that starts after its parent's events were opened inherits them; one that started just
 * before does not, and nothing tells the two apart. So every task that a later scan finds gets
 * events of its own, and the channel is marked as overlapping: tap.c drops the second copy of
 * each record. Plain counts have no records, so they are opened anew until no task turns up. */

#define KB ((size_t)1024)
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
	attr.clockid = t->schedule.clock;
	attr.wakeup = (uint32_t)MIN(size / 4, MOST_WATERMARK);
	return perf_open(&attr, 0, cpu, -1, false);
}

static void close_rings(struct tap *t, enum ring_kind kind)
{
	for (size_t i = 0; t->merge.n && i < t->watched.cpus.n; i++)
		ring_close(tap_ring(t, i, kind));
}

void attach_close(struct tap *t)
{
	for (size_t i = 0; i < t->attached.anchors.n; i++)
		close((int)t->attached.anchors.at[i]);
	for (enum ring_kind kind = 0; kind < RING_KIND_COUNT; kind++)
		close_rings(t, kind);
	history_close(t);
}

enum mapped {
	MAPPED,
	MAPPED_NO_ROOM,
	MAPPED_FAILED,
};

static enum mapped map_rings(struct tap *t, enum ring_kind kind, size_t size, struct err *e)
{
	for (size_t i = 0; i < t->watched.cpus.n; i++) {
		if (kind == RING_HITS && !t->watched.cpus.at[i].watched)
			continue;

		int fd = open_ring_owner(t, t->watched.cpus.at[i].number, size);
		if (fd < 0) {
			permission_explain_event(errno, "a perf event", 0, e);
			return MAPPED_FAILED;
		}
		if (!ring_map(tap_ring(t, i, kind), fd, size)) {
			permission_explain_ring(errno, size, t->watched.cpus.n, e);
			close(fd);
			close_rings(t, kind);
			return MAPPED_NO_ROOM;
		}
	}
	return MAPPED;
}

/* Halves the size, down to `least`, until the user may lock it. */
static bool make_rings(struct tap *t, enum ring_kind kind, size_t size, size_t least, struct err *e)
{
	enum mapped outcome;

	size = power_of_two_above(size);
	least = power_of_two_above(least);
	while ((outcome = map_rings(t, kind, size, e)) == MAPPED_NO_ROOM && size > least)
		size /= 2;
	if (outcome == MAPPED && kind == RING_HITS)
		notice_verbose("each CPU has a ring of %zu KB", size / KB);
	return outcome == MAPPED;
}

static struct ring_sizes usual_sizes(const struct tap *t)
{
	return ring_sizes_for(t->watched.cpus.n, permission_read().ipc_lock,
			      t->options.counters.n || t->options.data_mappings);
}

static bool make_side_rings(struct tap *t, struct err *e)
{
	t->merge.n = RING_KIND_COUNT * t->watched.cpus.n;
	t->merge.rings = arena_array(&t->arena, t->merge.n, sizeof(*t->merge.rings));
	t->merge.heap = arena_array(&t->arena, t->merge.n, sizeof(*t->merge.heap));
	return make_rings(t, RING_SIDE_BAND, usual_sizes(t).side_band, LEAST_RING_BYTES, e);
}

static bool make_fault_rings(struct tap *t, struct err *e)
{
	return !t->faults.is_on ||
	       make_rings(t, RING_FAULTS, usual_sizes(t).faults, LEAST_RING_BYTES, e);
}

static bool make_hit_rings(struct tap *t, struct err *e)
{
	size_t asked = t->options.ring_bytes, largest_record = t->options.stack_bytes;

	if (asked > LARGEST_ASKED_BYTES)
		return err_set(e, ERR_USAGE, "a ring can have at most 1 GB");
	if (asked && power_of_two_above(asked) <= largest_record) {
		err_set(e, ERR_USAGE, "a ring of %zu bytes cannot hold one stack of %zu", asked,
			largest_record);
		return err_remedy(e, "ask for larger rings with -m");
	}
	t->attached.has_hit_rings = true;
	if (asked)
		return make_rings(t, RING_HITS, asked, asked, e);
	return make_rings(t, RING_HITS, MAX(usual_sizes(t).hits, 2 * largest_record),
			  MAX(LEAST_RING_BYTES, 2 * largest_record), e);
}

/* Stand-ins keep some of the memory that may be locked for the rings of the other events. */
static void make_history(struct tap *t)
{
	size_t n_on_demand = 0;
	struct err ignored;

	for (size_t i = 0; i < t->attached.events.n; i++)
		n_on_demand += t->attached.events.at[i]->event.reading == TAP_READ_ON_DEMAND;
	if (!n_on_demand)
		return;
	if (n_on_demand < t->attached.events.n)
		map_rings(t, RING_HITS, RESERVED_RING_BYTES, &ignored);
	t->attached.history_obstacle = history_open(t);
	close_rings(t, RING_HITS);
}

static void settle_reading(struct tap *t, struct channel *c)
{
	if (t->history && c->event.reading == TAP_READ_ON_DEMAND)
		c->attr.flags |= PERF_ATTR_WRITE_BACKWARD;
	if (t->history && c->event.reading == TAP_READ_AT_ONCE) {
		c->attr.wakeup = 1;
		t->attached.wakes_at_once = true;
	}
}

static bool provide_rings(struct tap *t, struct err *e)
{
	bool wanted = false;

	if (!t->merge.n) {
		if (!make_side_rings(t, e) || !make_fault_rings(t, e))
			return false;
		make_history(t);
	}
	for (size_t i = 0; i < t->attached.events.n; i++) {
		struct channel *c = t->attached.events.at[i];

		settle_reading(t, c);
		wanted |= channel_is_sampled(c) && !channel_is_on_demand(c);
	}
	return !wanted || t->attached.has_hit_rings || make_hit_rings(t, e);
}

/* Kernels that swap the events of relatives take breakpoints out of the wrong process. They leave
 * them alone while an event on every task exists, even a disabled one. */
static void keep_breakpoints(struct tap *t, struct channel *c)
{
	if (!c->event.is_uprobe || !tap_needs_machine_wide(&t->target))
		return;
	channel_open_keeper(t, c);
	if (c->keeper < 0 && supervisor_disarming(t->supervisor, c->owner).cause)
		return;
	if (c->keeper >= 0 && !t->attached.told_of_fork_remedy)
		notice("on this kernel, other processes that run the probed code will trap too; "
		       "their hits are left out");
	if (c->keeper < 0 && !t->attached.told_of_fork_risk)
		NOTICE_FEW(notice_warning,
			   "on this kernel, hits of %s may go missing, uncounted, if the program "
			   "forks or its main thread exits first: %s",
			   c->event.name,
			   c->event.target_only ? "the remedy is unsafe for other processes"
						: "run vartap as root to prevent that");
	t->attached.told_of_fork_remedy |= c->keeper >= 0;
	t->attached.told_of_fork_risk |= c->keeper < 0;
}

/* The lesser remedy, which anyone may use: a task with an event that is not inherited never swaps
 * with its own threads and children. Their children are not covered. */
static void anchor(struct tap *t, const struct tap_task *task)
{
	struct perf_event_attr attr = perf_dummy_attr();
	bool is_lesser = tap_needs_machine_wide(&t->target);

	if (t->schedule.start || !task->inherits ||
	    (!is_lesser && !t->attached.channels.at[0]->is_sifted))
		return;
	/* The full remedy is the side band's, unless that is not on the task. */
	if (!is_lesser) {
		attr.flags |= PERF_ATTR_INHERIT;
		attr.sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_TID;
	}

	int fd = perf_open(&attr, task->tid, -1, -1, false);
	if (fd >= 0)
		*ARENA_PUSH(&t->arena, &t->attached.anchors) = (uint32_t)fd;
}

static bool open_on_task(struct tap *t, struct channel_list channels, const struct tap_task *task,
			 bool machine_wide, struct err *e)
{
	for (size_t cpu = 0; cpu < t->watched.cpus.n; cpu++)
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

	watched_scan(t, &a, &tasks);
	*found = false;
	for (size_t i = 0; ok && i < tasks.n; i++) {
		void **slot = hash_put_u64(&go->seen, (uint32_t)tasks.at[i].tid);

		if (*slot)
			continue;
		*slot = t;
		*found = true;
		ok = open_on_task(t, is_late ? go->for_late : go->channels, &tasks.at[i], false, e);
		watched_adopt(t, &tasks.at[i]);
		anchor(t, &tasks.at[i]);
	}
	go->found_late |= is_late && *found;
	arena_free(&a);
	return ok;
}

static bool open_everywhere(struct tap *t, struct attempt *go, struct err *e)
{
	bool can_grow = watched_inherits(&t->target) && !(t->watched.is_command && t->command.held);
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
		struct attempt go = { .channels = channels,
				      .for_late = select_channels(t, channels, false) };

		for (size_t i = 0; t->crowd.is_everywhere && i < channels.n; i++)
			channel_open_keeper(t, channels.at[i]);
		if (!provide_rings(t, e) || !open_everywhere(t, &go, e))
			return false;
		if (!go.found_late || attempts > QUIET_ATTEMPTS)
			break;
		channels = select_channels(t, channels, true);
		for (size_t i = 0; i < channels.n; i++) {
			channel_close(t, channels.at[i]);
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
	struct channel_list channels = { t->attached.channels.at + first,
					 t->attached.channels.n - first };

	if (!crowd_bound_descriptors(t, channels, e) || !check_machine_wide(channels, e) ||
	    !open_without_double_counts(t, channels, e) ||
	    !open_on_task(t, channels, &(struct tap_task){ .tid = TAP_EVERY_TASK }, true, e))
		return false;
	if (!t->attached.channels.at[0]->handles.n ||
	    (channels.n && channels.at[0]->role == CHANNEL_SIDE_BAND && channels.at[0]->is_sifted &&
	     !t->watched.family.n)) {
		err_set(e, ERR_NOT_FOUND, "nothing is left to watch: the target has exited%s",
			t->target.user ? ", or is not this user's to watch" : "");
		return err_remedy(e, "name a running process, or start one with -- COMMAND");
	}
	for (size_t i = 0; i < channels.n; i++)
		keep_breakpoints(t, channels.at[i]);
	return true;
}
