/* pauser.c - the process that holds threads at their hits.
 *
 * It traces the target's threads with PTRACE_SEIZE, which does not stop them, and has a probe's
 * event send a signal to the very thread that hit. A traced thread stops when it takes a signal:
 *
 *     thread:   hit, one instruction, stop . . . . . . . . . . . . runs on, with no signal
 *     pauser:                         runs the program, logging its reads (capture.c)
 *     main:     reads the hit's record, finds that log, and runs the program on it (pauses.c)
 *
 * The pauser prints nothing and never waits for the main process. It may die at any moment: the
 * kernel then lets every thread go, and delivers the signal that a thread was stopped for. So ours
 * is one that the program does not notice, and a stop for one of the program's own is only peeked
 * at, since collecting it would make the kernel forget the signal. */
#include "pause/pauser.h"

#include <dirent.h>
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/harmless_signal.h"
#include "pause/private.h"

#define PROCESS_NAME "vt-pauser"
#define TICK_US 5000
#define SYSCALL_STOP (SIGTRAP | 0x80)
#define EVENT_STOP 128
/* Between the two samples of one hit, at most. */
#define SAME_HIT_NS (2 * NS_PER_MS)
/* A thread that has not stopped this long after its hit is taken never to. */
#define PATIENCE_NS (500 * NS_PER_MS)
#define RECHECKED_PER_TICK 2
#define MOST_IN_BATCH 64

/* A program sets its handlers and blocks signals as it starts, too soon for a look now and then. */
#define CALLS_WATCHED_AFTER_EXEC 200
#define CALLS_WATCHED_IN_NEW_THREAD 8
/* Where it has hit with its signal blocked, it will do so again, and none may be left pending. */
#define CALLS_WATCHED_AFTER_BLOCKED_HIT 64

static volatile sig_atomic_t is_tick_due;

/* ---- Threads ---- */

static void forget_program(struct held_process *process)
{
	memory_close(process->memory);
	*process = (struct held_process){ .pid = process->pid, .n_threads = process->n_threads };
}

static struct held_thread *add_thread(struct pauser *p, uint32_t tid, uint32_t pid, bool is_new)
{
	void **slot = hash_put_u64(&p->processes, pid);
	struct held_thread *t = heap_alloc(sizeof(*t));
	bool is_first = !*slot;

	if (is_first)
		*slot = heap_alloc(sizeof(*t->process));
	*t = (struct held_thread){ .tid = tid,
				   .process = *slot,
				   .signal = harmless_signal_for(tid, p->setup->is_go, true) };
	t->process->pid = pid;
	t->process->n_threads++;
	*hash_put_u64(&p->threads, tid) = t;
	if (is_first)
		tripwire_locate(p, t->process);
	if (is_new && t->signal != HARMLESS_SIGNAL_OF_LIBC && !p->setup->is_go)
		t->calls_to_watch = CALLS_WATCHED_IN_NEW_THREAD;
	tripwire_update(p, t);
	p->setup->board->heartbeat = clock_now_ns();
	return t;
}

static void drop_thread(struct pauser *p, uint32_t tid)
{
	struct held_thread *t = hash_remove_u64(&p->threads, tid);

	if (!t)
		return;
	tripwire_close_all(p, t);
	if (!--t->process->n_threads) {
		forget_program(t->process);
		free(hash_remove_u64(&p->processes, t->process->pid));
	}
	for (size_t i = 0; i < COUNT(t->early); i++)
		free(t->early[i].log.buffer);
	free(t->wires);
	free(t);
}

/* True if the thread is new to us. */
static bool seize(struct pauser *p, uint32_t tid, uint32_t pid)
{
	const struct target *target = p->setup->target;
	bool follows_threads = !target->tids.n || target->pids.n;
	uintptr_t options =
		PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC |
		(follows_threads ? PTRACE_O_TRACECLONE : 0) |
		(follows_threads && !target->no_inherit ? PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK
							: 0);
	uint64_t tracer = 0, size;

	if (hash_get_u64(&p->threads, tid) || pid == (uint32_t)getpid() ||
	    pid == (uint32_t)getppid() || pid == (uint32_t)supervisor_pid(p->setup->supervisor))
		return false;
	if (tracee_request(PTRACE_SEIZE, tid, 0, options))
		return add_thread(p, tid, pid, false);
	/* It may have exited, or be a new thread of one that we trace already. */
	if (proc_status(tid, "VmSize:", 10, &size) && proc_status(tid, "TracerPid:", 10, &tracer) &&
	    tracer != (uint64_t)getpid())
		pauser_note_obstacle(p, tracer ? PAUSE_DEBUGGED : PAUSE_FORBIDDEN, tid);
	return false;
}

static bool seize_processes(struct pauser *p, struct id_list roots)
{
	struct id_list pids = { 0 };
	struct arena a = { 0 };
	bool has_found = false;

	for (size_t i = 0; i < roots.n; i++)
		*ARENA_PUSH(&a, &pids) = roots.at[i];
	if (!p->setup->target->no_inherit && !p->setup->board->command)
		proc_descendants_of_all(roots, &a, &pids);
	for (size_t i = 0; i < pids.n; i++) {
		struct id_list tids = { 0 };

		proc_threads(pids.at[i], &a, &tids);
		for (size_t j = 0; j < tids.n; j++)
			has_found |= seize(p, tids.at[j], pids.at[i]);
	}
	arena_free(&a);
	return has_found;
}

static void seize_target(struct pauser *p)
{
	const struct target *target = p->setup->target;
	uint32_t command = p->setup->board->command, pid;
	struct id_list roots = command ? (struct id_list){ .at = &command, .n = 1 } : target->pids;
	struct err gone;

	/* A thread may have started another just before it was seized. */
	for (int scans = 0; roots.n && scans < 4 && seize_processes(p, roots); scans++)
		continue;
	for (size_t i = 0; i < target->tids.n; i++)
		if (proc_of_thread(target->tids.at[i], &pid, &gone))
			seize(p, target->tids.at[i], pid);
}

/* ---- Stops ---- */

static void resume(const struct held_thread *t, int signal)
{
	tracee_request(t->calls_to_watch ? PTRACE_SYSCALL : PTRACE_CONT, t->tid, 0,
		       (uintptr_t)signal);
}

static void keep_waiting(const struct pauser *p, struct held_thread *t)
{
	uint64_t now = pauser_now(p->setup), first = t->wait_resumed_at ? t->wait_resumed_at : now;

	t->wait_resumed_at = tracee_resume_wait(t->tid, now - first) ? first : 0;
	if (t->wait_resumed_at)
		t->calls_to_watch = MAX(t->calls_to_watch, 1);
}

static void note_blocked_hit(struct pauser *p, struct held_thread *t)
{
	pauser_note_obstacle(p, PAUSE_NO_SIGNAL, t->tid);
	t->calls_to_watch = MAX(t->calls_to_watch, CALLS_WATCHED_AFTER_BLOCKED_HIT);
}

/* They must not be taken for the hit of a later stop. */
static void drop_hits(struct pauser *p, struct held_thread *t)
{
	struct tripwire_sample dropped;

	for (int i = 0; i < 1024 && tripwire_next(p, t, &dropped); i++)
		continue;
	t->since = pauser_now(p->setup);
}

/* A thread that has just blocked its signal will most likely unblock it soon. */
static void follow_signals(struct pauser *p, struct held_thread *t)
{
	bool had_signal = t->signal;

	tripwire_choose_signal(p, t, true);
	if (had_signal && !t->signal)
		t->calls_to_watch = MAX(t->calls_to_watch, CALLS_WATCHED_IN_NEW_THREAD);
	if (!had_signal && tripwire_oldest_time(t) != UINT64_MAX) {
		note_blocked_hit(p, t);
		drop_hits(p, t);
	}
}

static void follow_call(struct pauser *p, struct held_thread *t)
{
	struct tracee_call call;

	if (!tracee_call(t->tid, &call)) {
		t->calls_to_watch = 0;
	} else if (call.is_entry && call.number == SYS_ptrace &&
		   call.arguments[0] == PTRACE_TRACEME) {
		/* The child of a debugger: a thread can have only one tracer. */
		uint32_t tid = t->tid;

		drop_thread(p, tid);
		tracee_request(PTRACE_DETACH, tid, 0, 0);
		return;
	} else if (call.is_entry) {
		t->call_number = call.number;
		t->maps_code = call.number == SYS_mmap && call.arguments[2] & PROT_EXEC;
	} else {
		t->calls_to_watch -= t->calls_to_watch > 0;
		t->wait_resumed_at = call.result == -EINTR ? t->wait_resumed_at : 0;
		if (t->call_number == SYS_rt_sigprocmask || t->call_number == SYS_rt_sigaction)
			follow_signals(p, t);
		if (t->maps_code) {
			t->process->knows_tls = false;
			tripwire_locate(p, t->process);
			tripwire_update(p, t);
		}
	}
	resume(t, 0);
}

/* The thread that execs takes the number of its process, and the others are gone. */
static struct held_thread *follow_exec(struct pauser *p, uint32_t pid)
{
	struct held_process *process;
	unsigned long former = pid;

	tracee_request(PTRACE_GETEVENTMSG, pid, 0, (uintptr_t)&former);
	drop_thread(p, (uint32_t)former);
	drop_thread(p, pid);
	if ((process = hash_get_u64(&p->processes, pid))) {
		forget_program(process);
		tripwire_locate(p, process);
	}

	struct held_thread *t = add_thread(p, pid, pid, false);
	t->calls_to_watch = CALLS_WATCHED_AFTER_EXEC;
	return t;
}

static bool is_our_signal(uint32_t tid, int signal)
{
	siginfo_t info;

	return harmless_signal_is_candidate(signal) &&
	       tracee_request(PTRACE_GETSIGINFO, tid, 0, (uintptr_t)&info) &&
	       info.si_code == POLL_IN;
}

static struct held_thread *thread_of(struct pauser *p, uint32_t tid)
{
	struct held_thread *t = hash_get_u64(&p->threads, tid);
	uint64_t pid = tid;

	if (!t)
		proc_status(tid, "Tgid:", 10, &pid);
	return t ? t : add_thread(p, tid, (uint32_t)pid, true);
}

static void handle_other_stop(struct pauser *p, uint32_t tid, int status)
{
	int event = status >> 8, signal = status & 0xff;
	struct held_thread *t =
		event == PTRACE_EVENT_EXEC ? follow_exec(p, tid) : thread_of(p, tid);

	if (signal == SYSCALL_STOP) {
		follow_call(p, t);
		return;
	}
	if (event == EVENT_STOP && signal != SIGTRAP) { /* job control has stopped it */
		tracee_request(PTRACE_LISTEN, tid, 0, 0);
		return;
	}
	if (event == PTRACE_EVENT_CLONE)
		follow_signals(p, t);
	/* It may have come just ahead of ours. */
	if (!event || event == EVENT_STOP) {
		capture_stop(p, t, pauser_now(p->setup));
		keep_waiting(p, t);
	}
	resume(t, event ? 0 : signal);
}

struct pending_pause {
	uint32_t tid;
	int signal;
	uint64_t stopped_at;
};

static void serve_pause(struct pauser *p, const struct pending_pause *pause)
{
	struct held_thread *t = hash_get_u64(&p->threads, pause->tid);

	if (!t)
		return;
	if (tripwire_oldest_time(t) == UINT64_MAX)
		keep_waiting(p, t);
	if (!capture_stop(p, t, pause->stopped_at))
		note_blocked_hit(p, t);
	if (p->setup->n_early)
		tripwire_update(p, t);
	/* A SIGURG of Go's own may have merged with ours, and Go waits for it. */
	resume(t, p->setup->is_go && pause->signal == SIGURG ? SIGURG : 0);
}

static void collect(uint32_t tid, int kind)
{
	siginfo_t ignored;

	waitid(P_PID, tid, &ignored, kind | WNOHANG | __WALL);
}

/* The kernel reports the threads in a fixed order, so all that wait are gathered before any runs
 * on. Otherwise two busy ones could keep a third waiting. */
static void serve_stops(struct pauser *p)
{
	struct pending_pause batch[MOST_IN_BATCH];
	size_t n = 0;

	for (int flags = 0; n < COUNT(batch) && !is_tick_due; flags = WNOHANG) {
		siginfo_t change = { 0 };

		if (waitid(P_ALL, 0, &change, WEXITED | WSTOPPED | WNOWAIT | __WALL | flags) &&
		    errno == ECHILD && !flags)
			pause();
		if (!change.si_pid)
			break;

		uint32_t tid = (uint32_t)change.si_pid;
		if (change.si_code != CLD_TRAPPED && change.si_code != CLD_STOPPED) {
			drop_thread(p, tid);
			collect(tid, WEXITED);
		} else if (is_our_signal(tid, change.si_status)) {
			thread_of(p, tid);
			batch[n++] = (struct pending_pause){ .tid = tid,
							     .signal = change.si_status,
							     .stopped_at = pauser_now(p->setup) };
			if (p->threads.n == 1)
				break;
			collect(tid, WSTOPPED);
		} else {
			handle_other_stop(p, tid, change.si_status);
			if (n)
				break;
		}
	}
	for (size_t i = 0; i < n; i++)
		serve_pause(p, &batch[i]);
}

/* ---- Ticks ---- */

/* Gives the time of the thread's oldest hit that may yet lead to a stop. */
static uint64_t check_thread(struct pauser *p, struct held_thread *t, bool is_its_turn,
			     uint64_t now)
{
	uint64_t oldest = tripwire_oldest_time(t);
	bool is_late = oldest < now - SAME_HIT_NS, had_signal = t->signal;

	/* A hit that has led to no stop shows that the block is no passing one. */
	if (is_late || is_its_turn)
		tripwire_choose_signal(p, t, !is_late && had_signal);
	if (oldest == UINT64_MAX || (had_signal && t->signal && oldest + PATIENCE_NS > now))
		return oldest;
	if (!t->signal || !had_signal)
		pauser_note_obstacle(p, PAUSE_NO_SIGNAL, t->tid);
	drop_hits(p, t);
	return UINT64_MAX;
}

static void tick(struct pauser *p, uint64_t n_ticks)
{
	struct pause_board *board = p->setup->board;
	uint32_t n_changes = board->n_changes;
	uint64_t now = pauser_now(p->setup), settled = now, rank = 0;
	const struct hash_entry *entry;

	if (n_changes && !p->armed_from) {
		p->armed_from = now + p->setup->delay_ns;
		seize_target(p);
	}
	for (size_t position = 0; (entry = hash_next(&p->threads, &position)); rank++) {
		bool is_its_turn = (rank + n_ticks * RECHECKED_PER_TICK) % MAX(p->threads.n, 1) <
				   RECHECKED_PER_TICK;
		uint64_t oldest = check_thread(p, entry->value, is_its_turn, now);

		tripwire_update(p, entry->value);
		settled = MIN(settled, oldest);
	}
	board->settled_until = settled - SAME_HIT_NS;
	board->n_changes_seen = n_changes;
	board->heartbeat = clock_now_ns();
}

/* ---- Its life ---- */

static void note_tick(int signal)
{
	(void)signal;
	is_tick_due = true;
}

/* It must keep no pipe and no probe of the main process open. */
static void close_inherited(void)
{
	DIR *dir = opendir("/proc/self/fd");

	for (const struct dirent *entry; dir && (entry = readdir(dir));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (*entry->d_name != '.' && fd != dirfd(dir))
			close(fd);
	}
	if (dir)
		closedir(dir);
}

static void set_up_process(void)
{
	const struct timeval period = { .tv_usec = TICK_US };
	sigset_t all_but_tick;

	prctl(PR_SET_NAME, PROCESS_NAME);
	setsid();
	close_inherited();
	/* A thread of the program waits for all that it does. musl leaves this call out. */
	if (syscall(SYS_sched_setscheduler, 0L, (long)SCHED_FIFO,
		    &(struct sched_param){ .sched_priority = 1 }))
		setpriority(PRIO_PROCESS, 0, -20);
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP },
		  NULL);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = note_tick }, NULL);
	sigfillset(&all_but_tick);
	sigdelset(&all_but_tick, SIGALRM);
	sigprocmask(SIG_SETMASK, &all_but_tick, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ .it_interval = period, .it_value = period },
		  NULL);
}

_Noreturn void pauser_run(const struct pause_setup *setup, int main_pid)
{
	struct pauser p = { .setup = setup };
	const struct hash_entry *entry;

	set_up_process();
	for (uint64_t n_ticks = 0; getppid() == main_pid && !setup->board->is_over &&
				   !supervisor_has_ended(setup->supervisor);
	     n_ticks++) {
		tick(&p, n_ticks);
		/* However long a tick takes, the threads get their turn. */
		is_tick_due = false;
		while (!is_tick_due)
			serve_stops(&p);
	}

	/* The last hits are served. Detaching would have to interrupt each thread; exiting does
	 * not. */
	for (size_t position = 0; (entry = hash_next(&p.threads, &position));) {
		const struct held_thread *t = entry->value;

		for (size_t i = 0; i < tripwire_count(&p); i++)
			if (t->wires[i].what)
				perf_enable(t->wires[i].fd, false);
	}
	for (is_tick_due = false; !is_tick_due;)
		serve_stops(&p);
	setup->board->settled_until = UINT64_MAX;
	_exit(0);
}
