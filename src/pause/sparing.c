/* sparing.c - keeps ignored signals from a transfer: a blocking write, a sendfile, or a receive
 * with MSG_WAITALL.
 *
 * Such a signal would make it return a short count. Nothing can mend that safely, since the pauser
 * may be killed while the rest is under way. But the kernel drops the signal if the thread that it
 * is aimed at is not traced. So a thread is spared, which is to say let go, until its call returns:
 *
 *   - when a child of it exits. The child stops first, and its SIGCHLD is sent only once the pauser
 *     has reaped it, so that can wait for a good moment.
 *   - when it has slept in a large transfer for some ticks, for signals that cannot be foreseen.
 *
 * PTRACE_DETACH needs a stop, which would cut the call short as well. A tracer's exit needs none.
 * So the thread that traces exits, and a new one seizes all the others again. */
#include <limits.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "pause/private.h"

#define LOOKS_AT_STALLED_TRANSFER 4
#define LONGEST_WAIT_FOR_SLEEP_NS (50 * NS_PER_MS)
#define LONGEST_WAIT_FOR_TRANSFER_NS NS_PER_SECOND

enum readiness {
	PARENT_READY,
	PARENT_RUNNING,     /* perhaps in a transfer, or on its way into one */
	PARENT_PASSED_OVER, /* the kernel would wake another of its threads */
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
	t->n_looks = 0;
	tripwire_aim(p, t);
	pauser_note_obstacle(p, PAUSE_SPARED, t->tid);
}

void sparing_detach(struct pauser *p, struct held_thread *t, enum sparing sparing, int signal)
{
	spare(p, t, sparing, t->wait.call_number);
	tracee_request(PTRACE_DETACH, t->tid, 0, (uintptr_t)signal);
}

/* A tracer's exit would pass a zombie on while its parent is still traced. */
static bool has_zombie_coming(const struct pauser *p)
{
	const struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(&p->threads, &position));) {
		const struct held_thread *t = entry->value;

		if (t->is_exiting && t->parking != PARKED_AT_EXIT && t->process->n_threads == 1)
			return true;
	}
	return p->n_zombies;
}

static void spare_in_call(struct pauser *p, struct held_thread *t, const struct tracee_call *call)
{
	if (has_zombie_coming(p))
		return;
	spare(p, t, SPARED_IN_CALL, call->number);
	p->wants_new_tracer = true;
}

/* A small write to a pipe is all or nothing, and a small receive mostly waits for its first byte.
 */
void sparing_consider(struct pauser *p, struct held_thread *t, const struct tracee_call *call)
{
	t->makes_transfers |= sparing_transfer_size(call) > PIPE_BUF;
	if (sparing_transfer_size(call) <= PIPE_BUF)
		t->n_looks = 0;
	else if (tracee_status(t->tid).state == 'S' && ++t->n_looks >= LOOKS_AT_STALLED_TRANSFER)
		spare_in_call(p, t, call);
}

/* A transfer runs whenever it can move some bytes, so one look is not enough to tell its end. */
void sparing_review(struct pauser *p, struct held_thread *t)
{
	struct tracee_call call;

	if (t->sparing == SPARED_FOR_GOOD) {
		if (!proc_is_running(t->tid))
			tracing_drop(p, t->tid);
		return;
	}

	bool is_asleep = tracee_sleeping_call(t->tid, &call);
	t->n_looks = is_asleep ? 0 : t->n_looks + 1;
	if (is_asleep ? call.number != t->spared_call : t->n_looks >= LOOKS_AT_STALLED_TRANSFER)
		tracing_take_back(p, t);
}

/* The kernel passes over a thread that is stopped, or has yet to run since its last signal. */
static enum readiness readiness_of(const struct held_thread *parent, uint64_t now,
				   struct tracee_call *call)
{
	bool is_asleep = tracee_sleeping_call(parent->tid, call);
	struct tracee_status status = tracee_status(parent->tid);

	if (tracee_set_has(status.caught | status.blocked | status.ignored, SIGCHLD)) {
		call->number = UINT64_MAX;
		return PARENT_READY;
	}
	if (sparing_transfer_size(call))
		return PARENT_IN_TRANSFER;
	if (is_asleep && status.state != 'R' && status.state != 't')
		return PARENT_READY;
	return parent->process->n_threads > 1 &&
			       (status.state == 't' ||
				now < parent->child_reaped_at + LONGEST_WAIT_FOR_SLEEP_NS)
		       ? PARENT_PASSED_OVER
		       : PARENT_RUNNING;
}

static uint64_t patience_ns(const struct pauser *p, const struct held_thread *parent,
			    enum readiness readiness, bool is_zombie)
{
	if (readiness == PARENT_READY)
		return 0;
	if (readiness == PARENT_IN_TRANSFER || (readiness == PARENT_PASSED_OVER && is_zombie))
		return LONGEST_WAIT_FOR_TRANSFER_NS;
	return parent->makes_transfers ? LONGEST_WAIT_FOR_SLEEP_NS
				       : MIN(p->setup->limit_ns / 2, LONGEST_WAIT_FOR_SLEEP_NS);
}

bool sparing_try_exit(struct pauser *p, struct held_thread *t)
{
	struct held_thread *parent = tracing_parent(p, t->tid);
	bool is_zombie = t->parking == PARKED_AS_ZOMBIE;
	struct tracee_call call = { .number = UINT64_MAX };
	uint64_t now = pauser_now(p->setup);

	/* The tracer's exit resumes the child too. */
	if (p->wants_new_tracer)
		return false;

	enum readiness readiness =
		!parent || parent->sparing ? PARENT_READY : readiness_of(parent, now, &call);
	if (readiness == PARENT_IN_TRANSFER)
		parent->makes_transfers = true;
	if (!is_zombie && readiness == PARENT_IN_TRANSFER)
		spare_in_call(p, parent, &call);
	if (now - t->parked_at < patience_ns(p, parent, readiness, is_zombie))
		return false;
	if (!is_zombie) {
		tracing_resume(p, t, 0);
		return true;
	}
	tracing_reap(p, t->tid);
	if (!parent)
		return true;
	/* Another thread can take the signal that has woken this one, which must stop even so. */
	if (waits_would_fail(&call) && parent->process->n_threads > 1)
		tracee_request(PTRACE_INTERRUPT, parent->tid, 0, 0);
	parent->child_reaped_at = now;
	return true;
}

static uint32_t zombie_of(const struct pauser *p, const struct held_thread *parent)
{
	const struct hash_entry *entry;

	for (size_t position = 0; p->n_zombies && (entry = hash_next(&p->threads, &position));) {
		const struct held_thread *t = entry->value;

		if (t->parking == PARKED_AS_ZOMBIE && tracing_parent(p, t->tid) == parent)
			return t->tid;
	}
	return 0;
}

/* The thread takes the SIGCHLD before it is back in its own code. */
void sparing_resume(struct pauser *p, struct held_thread *t, int signal)
{
	uint32_t zombie = zombie_of(p, t);
	bool would_be_passed_over = t->process->n_threads > 1;

	if (would_be_passed_over)
		tracing_resume(p, t, signal);
	if (zombie) {
		tracing_reap(p, zombie);
		t->child_reaped_at = pauser_now(p->setup);
	}
	if (!would_be_passed_over)
		tracing_resume(p, t, signal);
}
