/* waits.c - resumes a wait that an ignored signal has ended.
 *
 * The kernel drops a signal that a thread ignores, unless the thread is traced. Then it is woken,
 * and most calls restart unnoticed, but some fail with EINTR. The thread is made to repeat those.
 *
 * The repeated call has its whole timeout again. Its arguments must stay as they are, since the
 * pauser may not live to put them back. So the call is interrupted when the first would have timed
 * out, and is given the result of a timeout. */
#include <errno.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pause/private.h"

#define SYSCALL_URING_ENTER 426
#define SYSCALL_EPOLL_PWAIT2 441
#define RESTART_ALWAYS 513 /* the kernel's ERESTARTNOINTR */
#define MOST_REPEATS_OF_HIDDEN_TIMEOUT 2
/* One that makes more has most likely left by longjmp(). */
#define MOST_CALLS_IN_HANDLER 64
/* The kernel looks for signals between blocks of this size, or a multiple. */
#define FILL_BLOCK_BYTES 64
#define LONGEST_TIMEOUT_SECONDS (1 << 30)

enum timeout_form {
	TIMEOUT_NONE,
	TIMEOUT_MS,
	TIMEOUT_TIMESPEC,
	TIMEOUT_HIDDEN, /* as in a socket's options */
};

/* The calls that the kernel never resumes, and that have done nothing when they fail so. */
static const struct wait_kind {
	short number;
	uint8_t form, argument;
	int8_t result_at_timeout;
} kinds[] = {
#ifdef SYS_epoll_wait
	{ .number = SYS_epoll_wait, .form = TIMEOUT_MS, .argument = 3 },
#endif
	{ .number = SYS_epoll_pwait, .form = TIMEOUT_MS, .argument = 3 },
	{ .number = SYSCALL_EPOLL_PWAIT2, .form = TIMEOUT_TIMESPEC, .argument = 3 },
	{ .number = SYS_io_getevents, .form = TIMEOUT_TIMESPEC, .argument = 4 },
	{ .number = SYS_rt_sigtimedwait,
	  .form = TIMEOUT_TIMESPEC,
	  .argument = 2,
	  .result_at_timeout = -EAGAIN },
	{ .number = SYS_semtimedop,
	  .form = TIMEOUT_TIMESPEC,
	  .argument = 3,
	  .result_at_timeout = -EAGAIN },
	{ .number = SYS_semop, .form = TIMEOUT_NONE },
};

static const struct wait_kind *kind_of(uint64_t number)
{
	static const struct wait_kind hidden = { .form = TIMEOUT_HIDDEN };
	static const short with_hidden[] = {
		SYS_read,   SYS_readv,   SYS_recvfrom, SYS_recvmsg,  SYS_recvmmsg,
		SYS_write,  SYS_writev,  SYS_sendto,   SYS_sendmsg,  SYS_sendmmsg,
		SYS_accept, SYS_accept4, SYS_connect,  SYS_sendfile, SYSCALL_URING_ENTER,
	};

	for (size_t i = 0; i < COUNT(kinds); i++)
		if (number == (uint64_t)kinds[i].number)
			return &kinds[i];
	for (size_t i = 0; i < COUNT(with_hidden); i++)
		if (number == (uint64_t)with_hidden[i])
			return &hidden;
	return NULL;
}

bool waits_would_fail(const struct tracee_call *call)
{
	return kind_of(call->number);
}

static bool shows_timeout(const struct wait_kind *kind)
{
	return kind && (kind->form == TIMEOUT_MS || kind->form == TIMEOUT_TIMESPEC);
}

/* 0 if it has none. */
static uint64_t timeout_ns(uint32_t tid, const struct wait_kind *kind,
			   const struct tracee_call *call)
{
	uint64_t argument = call->arguments[kind->argument], seconds, ns;

	if (kind->form == TIMEOUT_MS)
		return (uint64_t)MAX((int)argument, 0) * NS_PER_MS;
	if (kind->form == TIMEOUT_TIMESPEC && argument && tracee_peek(tid, argument, &seconds) &&
	    tracee_peek(tid, argument + 8, &ns) && seconds < LONGEST_TIMEOUT_SECONDS)
		return seconds * NS_PER_SECOND + ns;
	return 0;
}

void waits_note_sleep(const struct pauser *p, struct held_thread *t, const struct tracee_call *call)
{
	struct sleep_sighting *seen = &t->seen_asleep;

	if (!shows_timeout(kind_of(call->number)))
		return;

	struct tracee_status status = tracee_status(t->tid);
	if (status.state == 'S' && (!seen->first_at || status.n_sleeps != seen->n_sleeps))
		*seen = (struct sleep_sighting){ .first_at = pauser_now(p->setup),
						 .n_sleeps = status.n_sleeps,
						 .call = *call };
}

/* The kernel does not tell when a wait began. It is the sleep that a tick saw if the thread's only
 * sleep since is this stop, and if that one would not have timed out by now. */
static struct resumed_wait begin_wait(const struct pauser *p, const struct held_thread *t,
				      const struct tracee_call *call, uint64_t n_sleeps)
{
	const struct wait_kind *kind = kind_of(call->number);
	const struct sleep_sighting *seen = &t->seen_asleep;
	uint64_t now = pauser_now(p->setup), timeout = timeout_ns(t->tid, kind, call);
	bool was_seen = seen->first_at && seen->first_at + timeout > now &&
			seen->n_sleeps + 1 == n_sleeps && seen->call.number == call->number &&
			bytes_equal(seen->call.arguments + 1, call->arguments + 1,
				    sizeof(call->arguments) - sizeof(*call->arguments));

	return (struct resumed_wait){
		.deadline = timeout ? (was_seen ? seen->first_at : now) + timeout : 0,
		.call_number = call->number,
		.result_at_deadline = kind->result_at_timeout
	};
}

/* A write that its reader's exit has cut short raises SIGPIPE itself. */
static bool was_cut_short(const struct tracee_call *call, int signal,
			  const struct tracee_status *status)
{
	bool is_ignored = tracee_set_has(status->ignored, signal) || signal == SIGCHLD ||
			  signal == SIGURG || signal == SIGWINCH;

	return is_ignored && signal != SIGPIPE && call->result > 0 &&
	       (uint64_t)call->result < sparing_transfer_size(call);
}

static bool is_endless_device(uint32_t tid, uint64_t fd)
{
	char path[64], name[16] = "";

	snprintf(path, sizeof(path), "/proc/%u/fd/%d", tid, (int)fd);
	return readlink(path, name, sizeof(name) - 1) > 0 &&
	       (str_equal(name, "/dev/zero") || str_equal(name, "/dev/urandom") ||
		str_equal(name, "/dev/random"));
}

/* The size of a request for zeros or random bytes that has ended early, or 0. Such a call never
 * sleeps, so it cannot be spared in time, but nothing is lost if it starts over. On arm64 its
 * result has replaced its first argument. */
static uint64_t unfinished_fill(uint32_t tid, const struct tracee_call *call)
{
	bool is_read = call->number == SYS_read;
	uint64_t size = call->arguments[is_read ? 2 : 1];

	if (arch_host() != &arch_x86_64 || call->result <= 0 || (uint64_t)call->result >= size)
		return 0;
	if (!is_read)
		return call->number == SYS_getrandom ? size : 0;
	return call->result % FILL_BLOCK_BYTES == 0 && is_endless_device(tid, call->arguments[0])
		       ? size
		       : 0;
}

/* A steady stream of signals would keep it from ever finishing. */
static enum sparing repeat_fill(struct held_thread *t, uint64_t size)
{
	bool is_second_repeat = t->wait.phase == WAIT_FAILED_AGAIN;

	/* Even after a handler, where the program would have had a count and not EINTR. */
	tracee_set_result(t->tid, -RESTART_ALWAYS);
	t->wait = (struct resumed_wait){ .phase = WAIT_REWOUND, .fill_size = size };
	return is_second_repeat ? SPARED_FOR_GOOD : SPARED_NOT;
}

enum sparing waits_resume(const struct pauser *p, struct held_thread *t, int signal)
{
	struct tracee_call call;

	if (!tracee_last_call(t->tid, &call) ||
	    (!kind_of(call.number) && !unfinished_fill(t->tid, &call)))
		return SPARED_NOT;

	struct tracee_status status = tracee_status(t->tid);
	if (tracee_set_has(status.caught, signal)) {
		if (t->wait.phase == WAIT_REWOUND)
			tracee_cancel_repeat(t->tid);
		t->wait =
			(struct resumed_wait){ .phase = arch_host() == &arch_arm64 ? WAIT_IN_HANDLER
										   : WAIT_NONE };
		return SPARED_NOT;
	}
	if (t->wait.phase == WAIT_IN_HANDLER)
		return SPARED_NOT;
	if (was_cut_short(&call, signal, &status))
		return SPARED_FOR_GOOD;

	uint64_t fill_size = unfinished_fill(t->tid, &call);
	if (fill_size)
		return repeat_fill(t, fill_size);
	if (call.result != -EINTR || !tracee_repeat_call(t->tid))
		return SPARED_NOT;
	if (t->wait.phase != WAIT_FAILED_AGAIN)
		t->wait = begin_wait(p, t, &call, status.n_sleeps);
	t->wait.phase = WAIT_REWOUND;
	/* A steady stream of signals would keep it from ever timing out. */
	return kind_of(call.number)->form == TIMEOUT_HIDDEN &&
			       ++t->wait.n_repeats == MOST_REPEATS_OF_HIDDEN_TIMEOUT
		       ? SPARED_IN_CALL
		       : SPARED_NOT;
}

/* On arm64, a stop just after the handler's return would look like one after the call. */
static bool is_still_in_handler(struct held_thread *t)
{
	return t->wait.phase == WAIT_IN_HANDLER &&
	       !(t->wait.n_calls_in_handler && t->call_number == SYS_rt_sigreturn) &&
	       ++t->wait.n_calls_in_handler < MOST_CALLS_IN_HANDLER;
}

void waits_follow_call(const struct pauser *p, struct held_thread *t,
		       const struct tracee_call *call)
{
	struct resumed_wait *wait = &t->wait;

	/* This stop counts as a sleep too. */
	t->seen_asleep.n_sleeps += !call->is_entry && call->result == -EINTR;
	if (call->is_entry && wait->phase == WAIT_REWOUND) {
		wait->phase = WAIT_REPEATED;
	} else if (call->is_entry) {
		wait->phase = is_still_in_handler(t) ? WAIT_IN_HANDLER : WAIT_NONE;
	} else if (wait->phase == WAIT_REPEATED) {
		bool is_due = wait->deadline && pauser_now(p->setup) >= wait->deadline;
		bool is_cut = call->result == -EINTR || (uint64_t)call->result < wait->fill_size;

		if (is_cut && is_due)
			tracee_set_result(t->tid, wait->result_at_deadline);
		wait->phase = is_cut && !is_due ? WAIT_FAILED_AGAIN : WAIT_NONE;
		/* It must stop once more, even if another thread has taken the signal. */
		if (wait->phase)
			tracee_request(PTRACE_INTERRUPT, t->tid, 0, 0);
	}
}

/* The thread stops at the call's exit, so this cannot reach any later call. */
void waits_end_if_due(const struct held_thread *t, uint64_t now)
{
	if (t->wait.phase == WAIT_REPEATED && t->wait.deadline && now >= t->wait.deadline)
		tracee_request(PTRACE_INTERRUPT, t->tid, 0, 0);
}
