#include "perf/semaphore.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/notice.h"
#include "host/launch.h"
#include "host/proc.h"
#include "host/signals.h"
#include "perf/private.h"

/* Whether the kernel would raise a marker's semaphore in the right place. */

/* Where the first such mapping has that byte of the file, or 0. */
static uint64_t first_address(const struct mapping_list *mappings, uint64_t inode, uint64_t offset,
			      uint32_t prot)
{
	for (size_t i = 0; i < mappings->n; i++) {
		const struct mapping *m = &mappings->at[i];

		if (mapping_has_inode(m, inode) && m->prot & prot && offset >= m->offset &&
		    offset - m->offset < m->length)
			return m->start + (offset - m->offset);
	}
	return 0;
}

static enum semaphore_state semaphore_state_in(const struct semaphore *s, uint32_t pid)
{
	struct arena a = { 0 };
	struct mapping_list mappings = { 0 };
	struct err gone;

	proc_mappings(pid, &a, &mappings, &gone);

	uint64_t site = first_address(&mappings, s->inode, s->site_offset, PROT_EXEC),
		 raised = first_address(&mappings, s->inode, s->offset, PROT_WRITE);
	arena_free(&a);
	if (!site)
		return SEMAPHORE_ABSENT;
	return raised == site + s->distance ? SEMAPHORE_READY : SEMAPHORE_MISPLACED;
}

/* Keeps an event whose semaphore the kernel would misplace out of starting programs.
 *
 * The kernel sets a probe, and raises its semaphore, in each process that the event is open on, as
 * soon as that maps the file. So the event is opened only where loading is over, and an exec takes
 * it off. A fork is safe: the child is a copy, semaphore and all.
 *
 * The kernel goes on setting probes in a process that an event was opened on directly, until the
 * descriptor is closed. If that very process loads the file again, live/drift.c holds it back until
 * the probe is out. */

#define RELINK "link it with -Wl,-z,separate-loadable-segments"

static const struct channel *first_waiting(const struct tap *t)
{
	for (size_t i = 0; i < t->attached.events.n; i++)
		if (t->attached.events.at[i]->event.started_only &&
		    !t->attached.events.at[i]->handles.n)
			return t->attached.events.at[i];
	return NULL;
}

static bool refuse(const struct channel *c, const char *reason, const char *remedy, struct err *e)
{
	if (c->event.watchpoint) {
		*e = c->event.watchpoint->failure;
		return false;
	}
	err_set(e, ERR_UNSAFE,
		"the kernel mishandles the semaphore of marker %s in a starting program, because "
		"segments of %s share a page; and %s",
		c->event.name, c->event.semaphore.path, reason);
	return err_remedy(e, "%s%s" RELINK, remedy, *remedy ? ", or " : "");
}

bool started_check(const struct tap *t, struct err *e)
{
	const struct channel *c = first_waiting(t);

	if (c && c->event.watchpoint)
		return true;
	if (c && t->watched.is_all)
		return refuse(c, "any process may start it during the run",
			      "watch a command or -p PID", e);
	if (c && !perf_has(PERF_REMOVE_ON_EXEC))
		return refuse(c, "this kernel cannot take the probe off a process that execs",
			      "use Linux 5.13 or later", e);
	return true;
}

bool started_allows(struct channel *c, const struct tap_task *task)
{
	if (!c->event.started_only)
		return true;
	if (c->event.watchpoint) {
		struct watchpoint *w = c->event.watchpoint;

		if (c->checked_pid != task->pid && !w->locate(w, task->pid, &c->watched_address))
			c->watched_address = 0;
		c->checked_pid = task->pid;
		return c->watched_address != 0;
	}
	if (c->checked_pid != task->pid) {
		c->checked_pid = task->pid;
		c->checked_state = semaphore_state_in(&c->event.semaphore, task->pid);
		if (c->checked_state == SEMAPHORE_MISPLACED)
			NOTICE_FEW(notice_warning,
				   "marker %s is not traced in process %u, where the kernel "
				   "would raise the wrong word as its semaphore",
				   c->event.name, task->pid);
	}
	return c->checked_state == SEMAPHORE_READY;
}

static bool command_is_ready(void *tap)
{
	const struct tap *t = tap;

	for (size_t i = 0; i < t->attached.events.n; i++) {
		const struct tap_event *event = &t->attached.events.at[i]->event;
		struct watchpoint *w = event->watchpoint;

		if (w && !w->locate(w, (uint32_t)t->command.pid, &(uint64_t){ 0 }))
			return false;
		if (event->started_only && !w &&
		    semaphore_state_in(&event->semaphore, (uint32_t)t->command.pid) !=
			    SEMAPHORE_READY)
			return false;
	}
	return true;
}

static bool open_on_command(struct tap *t, struct err *e)
{
	struct tap_task task = { .tid = t->command.pid,
				 .pid = (uint32_t)t->command.pid,
				 .inherits = true };

	for (size_t i = 0; i < t->attached.events.n; i++) {
		struct channel *c = t->attached.events.at[i];

		if (!c->event.started_only)
			continue;
		c->checked_pid = 0;
		for (size_t cpu = 0; cpu < t->watched.cpus.n; cpu++)
			if (!channel_open(t, c, &task, cpu, e))
				return false;
		c->opened_at = clock_read_ns(t->schedule.clock) - (uint64_t)t->schedule.clock_shift;
		if (!t->schedule.is_delayed)
			channel_enable(c, true);
	}
	return true;
}

static bool release_in_two_steps(struct tap *t, const struct channel *waiting, struct err *e)
{
	switch (startup_run_until(&t->command, command_is_ready, t, e)) {
	case STARTUP_PAUSED:
		break;
	case STARTUP_MISSED:
		return signals_received() ||
		       refuse(waiting, "the command's start never made the earlier one read-only",
			      "", e);
	case STARTUP_ENDED:
		return true;
	case STARTUP_FAILED:
		if (waiting->event.watchpoint)
			return t->command.held &&
			       err_remedy(e, "attach with -p once the program runs");
		return t->command.held &&
		       refuse(waiting, e->cause, "attach with -p once the program runs", e);
	}
	if (!open_on_command(t, e)) {
		startup_abort(&t->command);
		return false;
	}
	startup_resume(&t->command);
	return true;
}

bool started_release(struct tap *t, struct err *e)
{
	const struct channel *waiting = first_waiting(t);

	if (waiting && t->watched.is_command)
		return release_in_two_steps(t, waiting, e);
	if (waiting)
		return refuse(waiting, "no watched process has it loaded in a way that is safe",
			      "attach once it is loaded", e);
	return !t->command.pid || launch_release(&t->command, e);
}

void started_note_mapping(struct tap *t, const struct record *r)
{
	for (size_t i = 0; i < t->attached.events.n && !t->told_of_late_load; i++) {
		const struct channel *c = t->attached.events.at[i];

		if (!c->event.started_only || c->event.watchpoint || !c->handles.n ||
		    r->time <= c->opened_at ||
		    !mapping_has_inode(&r->mapping, c->event.semaphore.inode))
			continue;
		notice_warning(
			"process %u loaded %s anew, so marker %s is not traced there; to trace "
			"programs that start later, " RELINK,
			r->pid, c->event.semaphore.path, c->event.name);
		t->told_of_late_load = true;
	}
}
