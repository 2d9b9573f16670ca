/* channel.c - one event of a tap: its attr, and a descriptor for each task and CPU. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "kernel/permission.h"
#include "kernel/tap_private.h"

#define MAX_STACK_BYTES 65528

static void describe_side_band(const struct tap *t, struct perf_event_attr *attr)
{
	attr->flags |= PERF_ATTR_TASK | PERF_ATTR_COMM | PERF_ATTR_COMM_EXEC | PERF_ATTR_MMAP |
		       PERF_ATTR_MMAP2 | (t->options.data_mappings ? PERF_ATTR_MMAP_DATA : 0);

	/* When a task hands its CPU to a relative, the kernel may swap their events to save time,
	 * and later takes the breakpoints out of the wrong process. One event like this among a
	 * task's stops the swapping for all of them. */
	if (target_inherits(&t->target) && perf_has(PERF_INHERIT_READ))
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
}

/* Clocks and hardware have no hits, and are sampled only at a rate. */
static bool has_hits(const struct tap_event *event)
{
	return event->type == PERF_TYPE_TRACEPOINT ||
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

static void describe_event(const struct tap *t, struct channel *c)
{
	const struct tap_event *event = &c->event;

	if (t->options.counts_only || !(has_hits(event) || event->frequency || event->period)) {
		if (event->type == PERF_TYPE_HARDWARE && !t->target.cpus.n)
			c->attr.read_format = PERF_FORMAT_TIME_ENABLED | PERF_FORMAT_TIME_RUNNING;
		if (t->options.per_thread || t->sifts_by_family)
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
	c->machine_wide = target_inherits(&t->target) && !perf_has(PERF_INHERIT_READ);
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
		.event = { .name = "a perf event" },
		.attr = perf_dummy_attr(),
		.keeper = -1,
		.turns = arena_array(&t->arena, t->cpus.n, sizeof(*c->turns)),
	};
	c->attr.sample_type = MERGE_SAMPLE_TYPE;
	c->attr.flags |= PERF_ATTR_SAMPLE_ID_ALL | PERF_ATTR_USE_CLOCKID;
	c->attr.clockid = t->options.clock;
	*ARENA_PUSH(&t->arena, &t->channels) = c;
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
	if (role == CHANNEL_SWITCHES) {
		c->attr.sample_period = 1;
		c->attr.flags |= PERF_ATTR_PINNED;
		c->attr.flags &= ~(uint64_t)PERF_ATTR_EXCLUDE_KERNEL;
	} else if (role == CHANNEL_EVENT) {
		describe_event(t, c);
		c->number = t->events.n;
		*ARENA_PUSH(&t->arena, &t->events) = c;
	}

	/* A group that tasks have inherited can take no more members. */
	bool reads_counters = t->options.counters.n && channel_is_sampled(c) && !t->start;
	if (role != CHANNEL_EVENT || reads_counters)
		join_group(t, c);
	return c;
}

bool channel_is_sampled(const struct channel *c)
{
	return c->attr.sample_period != 0;
}

bool channel_count_by_samples(struct channel *c)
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
	bool waits_for_delay = t->options.delay_ns && c->role != CHANNEL_SIDE_BAND;

	if (task->inherits)
		attr.flags |= PERF_ATTR_INHERIT;
	if (task->inherits && t->target.no_inherit && perf_has(PERF_INHERIT_THREAD))
		attr.flags |= PERF_ATTR_INHERIT_THREAD;
	if (t->watches_command && t->command.held && !c->machine_wide && !waits_for_delay)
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

	int ring = channel_is_on_demand(c)
			   ? history_ring_fd(t, h->cpu_index)
			   : tap_ring(t, h->cpu_index, c->role == CHANNEL_EVENT)->fd;
	if (!perf_id(h->fd, &h->id) || !perf_set_output(h->fd, ring))
		return err_errno(e, errno, "cannot connect %s to its ring", c->event.name);
	*hash_put_u64(&t->handles, h->id) = h;
	return true;
}

/* With -u, a process that the caller may not watch does not stop the others. */
static bool can_skip(const struct tap *t, const struct channel *c, int code)
{
	return code == ESRCH || (code == EACCES && t->target.user && perf_can_open(&c->attr));
}

bool channel_open(struct tap *t, struct channel *c, const struct tap_task *task, size_t cpu_index,
		  struct err *e)
{
	struct tap_cpu *cpu = &t->cpus.at[cpu_index];
	struct perf_event_attr attr = attr_for(t, c, task);
	bool is_member = c->in_group && c->role != CHANNEL_SWITCHES;
	/* A plain count on a task needs no ring, so one descriptor serves every CPU. */
	bool on_any_cpu = c->role == CHANNEL_EVENT && !channel_is_sampled(c) &&
			  task->tid != TAP_EVERY_TASK && !t->target.cpus.n;

	if ((on_any_cpu && cpu_index) || (!cpu->watched && c->role != CHANNEL_SIDE_BAND) ||
	    (is_member && cpu->leader < 0) || !started_allows(c, task))
		return true;

	int fd = perf_open(&attr, t->cgroup >= 0 ? t->cgroup : task->tid,
			   on_any_cpu ? -1 : cpu->number, is_member ? cpu->leader : -1,
			   t->cgroup >= 0);
	int code = errno;
	if (c->role == CHANNEL_SWITCHES)
		cpu->leader = fd;
	if (fd < 0 && t->cgroup >= 0 && c->role == CHANNEL_SIDE_BAND &&
	    (code == ENOENT || code == EBADF || code == EINVAL)) {
		err_set(e, ERR_UNSUPPORTED, "the cgroup %s has no perf_event controller",
			t->target.cgroup);
		return err_remedy(
			e, "name one in the hierarchy that has it, or its processes with -p");
	}
	if (fd < 0)
		return can_skip(t, c, code) || explain_open(c, code, task->tid, e);

	struct tap_handle *h = ARENA_NEW(&t->arena, struct tap_handle);
	*h = (struct tap_handle){ .channel = c, .task = *task, .fd = fd, .cpu_index = cpu_index };
	*ARENA_PUSH(&t->arena, &c->handles) = h;
	if (t->options.per_thread && task->tid != TAP_EVERY_TASK)
		process_comm((uint32_t)task->tid, h->comm);
	return connect_handle(t, h, e);
}

void channel_enable(const struct channel *c, bool on)
{
	for (size_t i = 0; i < c->handles.n; i++)
		if (c->handles.at[i]->fd >= 0)
			perf_enable(c->handles.at[i]->fd, on);
}

bool channel_read(const struct channel *c, struct perf_reading *sum)
{
	struct perf_reading fresh;
	bool complete = true;

	*sum = (struct perf_reading){ 0 };
	for (size_t i = 0; i < c->handles.n; i++) {
		struct tap_handle *h = c->handles.at[i];

		if (h->fd >= 0 && perf_read(h->fd, c->attr.read_format, h->id, &fresh))
			h->reading = fresh;
		else if (h->fd >= 0)
			complete = false;
		sum->count += h->reading.count;
		sum->lost += h->reading.lost;
	}
	return complete;
}

void channel_close(struct channel *c)
{
	/* While the keeper is open, the kernel need not revisit the breakpoints at each close. */
	for (size_t i = 0; i < c->handles.n; i++) {
		if (c->handles.at[i]->fd >= 0)
			close(c->handles.at[i]->fd);
		c->handles.at[i]->fd = -1;
	}
	if (c->keeper >= 0)
		close(c->keeper);
	c->keeper = -1;
}
