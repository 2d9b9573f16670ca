/* sparing.c - keeps ignored signals from a transfer: a blocking write, a sendfile, or a receive
 * with MSG_WAITALL.
 *
 * Such a signal would make it return a short count. Nothing can mend that safely, since the pauser
 * may be killed while the rest is under way. But the kernel drops the signal if the thread that it
 * is aimed at is not traced. So a thread is spared, which is to say let go, until its call returns:
 *
 *   - when a child of it exits. The child stops first, and its SIGCHLD is sent only once the pauser
 *     has reaped it, so that can wait for a good moment.
 *   - when it has slept in a large transfer for two ticks, for signals that cannot be foreseen.
 *
 * PTRACE_DETACH needs a stop, which would cut the call short as well. A tracer's exit needs none.
 * So the thread that traces exits, and a new one seizes all the others again. */
#include <limits.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "pause/private.h"

#define LONGEST_WAIT_FOR_SLEEP_NS (50 * NS_PER_MS)
#define LONGEST_WAIT_FOR_TRANSFER_NS NS_PER_SECOND

enum readiness {
	PARENT_READY,
	PARENT_RUNNING, /* perhaps in a transfer, or on its way into one */
	PARENT_IN_TRANSFER,
};

uint64_t sparing_transfer_size(const struct tracee_call *call)
{
	const uint64_t *arguments = call->arguments;

	switch (call->number) {
	case SYS_write:
	case SYS_sendto:
		return arguments[2];
	case SYS_sendfile:
		return arguments[3];
	case SYS_recvfrom:
		return arguments[3] & MSG_WAITALL ? arguments[2] : 0;
	case SYS_recvmsg:
		return arguments[2] & MSG_WAITALL ? UINT64_MAX : 0;
	case SYS_writev:
	case SYS_sendmsg:
	case SYS_sendmmsg:
		return UINT64_MAX;
	default:
		return 0;
	}
}

static void spare(struct pauser *p, struct held_thread *t, enum sparing sparing, uint64_t call)
{
	t->sparing = sparing;
	t->spared_call = call;
	t->wait.phase = WAIT_NONE;
	t->was_seen_in_transfer = true;
	tripwire_aim(p, t);
	pauser_note_obstacle(p, PAUSE_SPARED, t->tid);
}

void sparing_detach(struct pauser *p, struct held_thread *t, enum sparing sparing, int signal)
{
	spare(p, t, sparing, t->wait.call_number);
	tracee_request(PTRACE_DETACH, t->tid, 0, (uintptr_t)signal);
}

static void spare_in_call(struct pauser *p, struct held_thread *t, const struct tracee_call *call)
{
	spare(p, t, SPARED_IN_CALL, call->number);
	p->wants_new_tracer = true;
}

/* A small write to a pipe is all or nothing, and a small receive mostly waits for its first byte.
 * A tracer's exit would pass a zombie on while its parent is still traced. */
void sparing_consider(struct pauser *p, struct held_thread *t, const struct tracee_call *call)
{
	bool was_seen = t->was_seen_in_transfer;

	t->was_seen_in_transfer =
		sparing_transfer_size(call) > PIPE_BUF && tracee_status(t->tid).state == 'S';
	if (was_seen && t->was_seen_in_transfer && !p->n_zombies)
		spare_in_call(p, t, call);
}

/* A transfer runs whenever it can move some bytes, so one look is not enough to tell its end. */
void sparing_review(struct pauser *p, struct held_thread *t)
{
	struct tracee_call call;
	bool was_seen = t->was_seen_in_transfer;

	if (t->sparing == SPARED_FOR_GOOD) {
		if (!proc_is_running(t->tid))
			tracing_drop(p, t->tid);
		return;
	}

	bool is_asleep = tracee_sleeping_call(t->tid, &call);
	t->was_seen_in_transfer = is_asleep && call.number == t->spared_call;
	if (!t->was_seen_in_transfer && (is_asleep || !was_seen))
		tracing_take_back(p, t);
}

static enum readiness readiness_of(const struct held_thread *parent, struct tracee_call *call)
{
	struct tracee_status status = tracee_status(parent->tid);

	if (tracee_set_has(status.caught | status.blocked | status.ignored, SIGCHLD))
		return PARENT_READY;
	if (!tracee_sleeping_call(parent->tid, call))
		return PARENT_RUNNING;
	if (sparing_transfer_size(call))
		return PARENT_IN_TRANSFER;
	/* For one that is in a stop, the kernel would wake another thread. */
	return status.state == 't' && parent->process->n_threads > 1 ? PARENT_RUNNING
								     : PARENT_READY;
}

bool sparing_try_exit(struct pauser *p, struct held_thread *t, uint32_t resumed)
{
	struct held_thread *parent = tracing_parent(p, t->tid);
	uint64_t waited_ns = pauser_now(p->setup) - t->parked_at;
	bool is_zombie = t->parking == PARKED_AS_ZOMBIE;
	struct tracee_call call;

	if (resumed && parent && parent->tid != resumed)
		return false;

	enum readiness readiness =
		!parent || parent->sparing || resumed ? PARENT_READY : readiness_of(parent, &call);
	if (readiness == PARENT_RUNNING &&
	    waited_ns < MIN(p->setup->limit_ns / 2, LONGEST_WAIT_FOR_SLEEP_NS))
		return false;
	if (readiness == PARENT_IN_TRANSFER && !is_zombie) {
		spare_in_call(p, parent, &call); /* the tracer's exit resumes the child too */
		return false;
	}
	if (readiness == PARENT_IN_TRANSFER && waited_ns < LONGEST_WAIT_FOR_TRANSFER_NS)
		return false;
	if (is_zombie)
		tracing_reap(p, t->tid);
	else
		tracing_resume(p, t, 0);
	return true;
}
