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
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/harmless_signal.h"
#include "host/launch.h"
#include "pause/private.h"

#define PROCESS_NAME "vt-pauser"
#define KEEPER_NAME "vt-keeper"
#define STACK_BYTES (8 << 20)
#define ROOM_FOR_FILES 65536
#define SYSCALL_STOP (SIGTRAP | 0x80)
#define EVENT_STOP 128
/* Between looks at the threads that are parked. */
#define HURRIED_NS 250000
/* A launched command has yet to do anything, so it can wait longer than a pause for its events. */
#define COMMAND_PATIENCE_NS NS_PER_SECOND
/* Between the two samples of one hit, at most. */
#define SAME_HIT_NS (2 * NS_PER_MS)
/* A thread that has not stopped this long after its hit is taken never to. */
#define PATIENCE_NS (500 * NS_PER_MS)
#define RECHECKED_PER_TICK 2
/* Stopping, waking the pauser, and being woken. */
#define BARE_STOP_NS (3 * PAUSE_WAKING_NS)
#define MOST_IN_BATCH 64

#define CALLS_WATCHED_AFTER_BLOCK 8
/* Where it has hit with its signal blocked, it will do so again, and none may be left pending. */
#define CALLS_WATCHED_AFTER_BLOCKED_HIT 64

static volatile sig_atomic_t is_woken;

/* ---- Stops ---- */

/* The guard counts stops that belong to no hit against the first probe that is left. */
static void charge_stop(const struct pauser *p, const struct held_thread *t, uint64_t stopped_at)
{
	for (size_t i = 0; i < p->setup->n_traps; i++) {
		const struct pause_point *point = p->setup->points[i];

		if (point && p->setup->events[point->event].config) {
			struct pause_cost *cost = &p->setup->costs[point->payer];

			*(t->has_started ? &cost->held_ns : &cost->starting_ns) +=
				pauser_now(p->setup) - stopped_at + BARE_STOP_NS;
			return;
		}
	}
}

static void note_blocked_hit(struct pauser *p, struct held_thread *t)
{
	pauser_note_obstacle(p, PAUSE_NO_SIGNAL, t->tid);
	t->calls_to_watch = MAX(t->calls_to_watch, CALLS_WATCHED_AFTER_BLOCKED_HIT);
}

/* A thread that has just blocked its signal will most likely unblock it soon. */
static void follow_signals(struct pauser *p, struct held_thread *t)
{
	bool had_signal = t->signal;

	tripwire_choose_signal(p, t, true);
	if (t->awaits_first_signal && t->signal) {
		t->awaits_first_signal = false;
		t->calls_to_watch = MIN(t->calls_to_watch, CALLS_WATCHED_AFTER_BLOCK);
	}
	if (had_signal && !t->signal)
		t->calls_to_watch = MAX(t->calls_to_watch, CALLS_WATCHED_AFTER_BLOCK);
	if (!had_signal && tripwire_oldest_time(t) != UINT64_MAX) {
		note_blocked_hit(p, t);
		tripwire_drop_hits(p, t);
	}
}

static bool may_change_signal(const struct tracee_call *call)
{
	if (call->number == SYS_rt_sigaction)
		return harmless_signal_is_candidate((int)call->arguments[0]);
	return call->number == SYS_rt_sigprocmask || call->number == SYS_rt_sigreturn;
}

static void follow_call(struct pauser *p, struct held_thread *t)
{
	uint64_t stopped_at = pauser_now(p->setup);
	bool is_charged = t->calls_to_watch;
	struct tracee_call call;

	if (!tracee_call(t->tid, &call)) {
		t->calls_to_watch = 0;
		t->wait.phase = WAIT_NONE;
	} else if (call.is_entry && call.number == SYS_ptrace &&
		   call.arguments[0] == PTRACE_TRACEME) {
		/* The child of a debugger: a thread can have only one tracer. */
		uint32_t tid = t->tid;

		tracing_drop(p, tid);
		tracee_request(PTRACE_DETACH, tid, 0, 0);
		return;
	} else if (call.is_entry) {
		waits_follow_call(p, t, &call);
		if (t->process->loader_size &&
		    call.pc - t->process->loader_from >= t->process->loader_size)
			tracing_end_loading(p, t);
		t->call_number = call.number;
		t->changes_signals = may_change_signal(&call);
		t->maps_code = call.number == SYS_mmap && call.arguments[2] & PROT_EXEC;
	} else {
		waits_follow_call(p, t, &call);
		t->calls_to_watch -= t->calls_to_watch > 0;
		if (t->changes_signals)
			follow_signals(p, t);
		if (t->maps_code)
			t->process->knows_tls = false;
		if (t->maps_code && p->setup->n_early)
			tripwire_locate(p, t->process);
		if (t->maps_code || !t->calls_to_watch)
			tripwire_update(p, t);
	}
	tracing_resume(p, t, 0);
	if (is_charged)
		charge_stop(p, t, stopped_at);
}

static bool is_our_signal(uint32_t tid, int signal)
{
	siginfo_t info;

	return harmless_signal_is_candidate(signal) &&
	       tracee_request(PTRACE_GETSIGINFO, tid, 0, (uintptr_t)&info) &&
	       info.si_code == POLL_IN;
}

/* A new thread or program must not run before its events are open. */
static void resume_when_wired(struct pauser *p, struct held_thread *t)
{
	bool is_command = t->tid == p->setup->board->command;
	uint64_t patience_ns =
		MAX(p->setup->limit_ns, is_command ? COMMAND_PATIENCE_NS : PAUSE_TICK_NS);

	if (!tripwire_is_opening(p, t)) {
		tracing_resume(p, t, 0);
	} else if (!t->parking) {
		tracing_collect_stop(t->tid);
		tracing_park(p, t, PARKED_FOR_EVENTS);
	} else if (pauser_now(p->setup) - t->parked_at >= patience_ns) {
		pauser_note_obstacle(p, PAUSE_LATE_EVENT, t->tid);
		tracing_resume(p, t, 0);
	}
}

static void handle_exit_stop(struct pauser *p, struct held_thread *t)
{
	t->is_exiting = true;
	if (t->tid != t->process->pid) {
		tracing_resume(p, t, 0);
		return;
	}
	tracing_park(p, t, PARKED_AT_EXIT);
	if (!sparing_try_exit(p, t))
		tracing_collect_stop(t->tid);
}

static void handle_death(struct pauser *p, uint32_t tid)
{
	struct held_thread *t = hash_get_u64(&p->threads, tid);

	if (!t || tid != t->process->pid) {
		tracing_reap(p, tid);
		return;
	}
	tracing_park(p, t, PARKED_AS_ZOMBIE);
	sparing_try_exit(p, t);
}

static bool has_died(uint32_t tid)
{
	siginfo_t change = { 0 };

	waitid(P_PID, tid, &change, WEXITED | WNOWAIT | WNOHANG | __WALL);
	return change.si_pid && change.si_code != CLD_TRAPPED;
}

/* One zombie at a time, since its parent is about to stop for the SIGCHLD. */
static void retry_exits(struct pauser *p)
{
	struct arena a = { 0 };
	struct id_list tids = tracing_list(p, &a);
	size_t n_threads = p->threads.n;

	for (size_t i = 0; i < tids.n && p->threads.n == n_threads; i++) {
		struct held_thread *t = hash_get_u64(&p->threads, tids.at[i]);

		if (t->parking == PARKED_AT_EXIT || t->parking == PARKED_AS_ZOMBIE)
			sparing_try_exit(p, t);
		else if (p->n_zombies && t->is_exiting && has_died(t->tid))
			handle_death(p, t->tid);
	}
	arena_free(&a);
}

/* `signal` is one of the program's, or 0 for a new thread's first stop and the like. */
static void handle_signal_stop(struct pauser *p, struct held_thread *t, int signal)
{
	/* It may have come just ahead of ours. */
	capture_stop(p, t, pauser_now(p->setup));

	enum sparing sparing = waits_resume(p, t, signal);
	/* A handler can run with any signal blocked, so the thread stops again as it enters one. */
	if (tripwire_mask_setter(p, t) && !signal)
		follow_signals(p, t);
	else if (tripwire_mask_setter(p, t) && !sparing)
		tracee_request(PTRACE_INTERRUPT, t->tid, 0, 0);
	if (sparing)
		sparing_detach(p, t, sparing, signal);
	else if (signal)
		sparing_resume(p, t, signal);
	else
		resume_when_wired(p, t);
}

static void handle_other_stop(struct pauser *p, uint32_t tid, int status)
{
	int event = status >> 8, signal = status & 0xff;
	struct held_thread *t =
		event == PTRACE_EVENT_EXEC ? tracing_follow_exec(p, tid) : tracing_thread(p, tid);

	if (signal == SYSCALL_STOP) {
		follow_call(p, t);
	} else if (event == EVENT_STOP && signal != SIGTRAP) { /* job control has stopped it */
		tracee_request(PTRACE_LISTEN, tid, 0, 0);
	} else if (event == PTRACE_EVENT_EXIT) {
		handle_exit_stop(p, t);
	} else if (event == PTRACE_EVENT_EXEC) {
		resume_when_wired(p, t);
	} else if (event == PTRACE_EVENT_CLONE) {
		follow_signals(p, t);
		tracing_resume(p, t, 0);
	} else if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK) {
		tracing_follow_fork(p, t);
		tracing_resume(p, t, 0);
	} else {
		handle_signal_stop(p, t, event ? 0 : signal);
	}
}

struct pending_pause {
	uint32_t tid;
	int signal;
	uint64_t stopped_at;
};

static void follow_mask_setter(struct pauser *p, struct held_thread *t, uint64_t stopped_at)
{
	uint64_t address = tripwire_mask_setter(p, t);
	struct tracee_registers registers;

	if (!address || !tracee_read(t->tid, &registers) ||
	    registers.general[arch_host()->pc] != address)
		return;
	t->calls_to_watch = MAX(t->calls_to_watch, 1);
	charge_stop(p, t, stopped_at);
}

/* Once the thread is surely past any fork. */
static void find_unseen_child(struct pauser *p, struct held_thread *t)
{
	tracing_seize_children(p, t);
	t->may_have_unseen_child = false;
}

static void serve_pause(struct pauser *p, const struct pending_pause *pause)
{
	struct held_thread *t = hash_get_u64(&p->threads, pause->tid);
	/* A SIGURG of Go's own may have merged with ours, and Go waits for it. */
	int delivered = p->setup->is_go && pause->signal == SIGURG ? SIGURG : 0;

	if (!t)
		return;
	if (tripwire_oldest_time(t) == UINT64_MAX) {
		waits_resume(p, t, delivered);
		follow_mask_setter(p, t, pause->stopped_at);
	}
	if (!capture_stop(p, t, pause->stopped_at))
		note_blocked_hit(p, t);
	if (p->setup->n_early)
		tripwire_update(p, t);
	if (t->may_have_unseen_child)
		find_unseen_child(p, t);
	t->n_looks = 0;
	sparing_resume(p, t, delivered);
}

/* The kernel reports the threads in a fixed order, so all that wait are gathered before any runs
 * on. Otherwise two busy ones could keep a third waiting. */
static void serve_stops(struct pauser *p, int flags)
{
	struct pending_pause batch[MOST_IN_BATCH];
	size_t n = 0;

	do {
		/* A parked zombie would be reported again and again. */
		int kinds = WSTOPPED | (p->n_zombies ? 0 : WEXITED);
		siginfo_t change = { 0 };

		if (waitid(P_ALL, 0, &change, kinds | WNOWAIT | __WALL | __WNOTHREAD | flags) &&
		    errno == ECHILD && !flags)
			pause();
		if (!change.si_pid)
			break;

		uint32_t tid = (uint32_t)change.si_pid;
		if (change.si_code != CLD_TRAPPED && change.si_code != CLD_STOPPED) {
			handle_death(p, tid);
		} else if (is_our_signal(tid, change.si_status)) {
			tracing_thread(p, tid);
			batch[n++] = (struct pending_pause){ .tid = tid,
							     .signal = change.si_status,
							     .stopped_at = pauser_now(p->setup) };
			if (p->threads.n == 1)
				break;
			tracing_collect_stop(tid);
		} else {
			handle_other_stop(p, tid, change.si_status);
			if (n)
				break;
		}
		flags = WNOHANG;
	} while (n < COUNT(batch) && !is_woken);
	for (size_t i = 0; i < n; i++)
		serve_pause(p, &batch[i]);
}

void pauser_keep_up(struct pauser *p)
{
	if (pauser_now(p->setup) < p->served_at + HURRIED_NS || p->wants_new_tracer)
		return;
	is_woken = false;
	serve_stops(p, WNOHANG);
	p->served_at = pauser_now(p->setup);
	p->setup->board->heartbeat = clock_now_ns();
}

/* ---- Ticks ---- */

/* Gives the time of the thread's oldest hit that may yet lead to a stop. */
static uint64_t check_hits(struct pauser *p, struct held_thread *t, bool is_its_turn, uint64_t now)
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
	tripwire_drop_hits(p, t);
	return UINT64_MAX;
}

/* Signals for the whole process are aimed at its main thread, and SIGCHLD at the one that forked.
 */
static bool draws_signals(const struct held_thread *t)
{
	return t->tid == t->process->pid || t->has_forked;
}

static void check_sleep(struct pauser *p, struct held_thread *t)
{
	struct tracee_call call;

	tracee_sleeping_call(t->tid, &call);
	waits_note_sleep(p, t, &call);
	if (draws_signals(t) && t->may_have_unseen_child && tracee_status(t->tid).state == 'S')
		find_unseen_child(p, t);
	if (draws_signals(t))
		sparing_consider(p, t, &call);
}

static bool has_turn(const struct pauser *p, size_t rank, size_t among)
{
	return (rank + p->n_ticks * RECHECKED_PER_TICK) % MAX(among, 1) < RECHECKED_PER_TICK;
}

static void tick(struct pauser *p, struct id_list tids, uint64_t now)
{
	uint64_t settled = now;
	size_t n_drawing = 0;

	for (size_t i = 0; i < tids.n; i++) {
		struct held_thread *t = hash_get_u64(&p->threads, tids.at[i]);
		bool is_its_turn = has_turn(p, i, tids.n);

		if (t && t->sparing) {
			sparing_review(p, t);
		} else if (t && !t->is_exiting) {
			bool looks_sooner =
				draws_signals(t) && has_turn(p, n_drawing++, p->n_drawing);
			uint64_t oldest = check_hits(p, t, is_its_turn, now);

			settled = MIN(settled, oldest);
			if (is_its_turn || looks_sooner)
				check_sleep(p, t);
			waits_end_if_due(t, now);
		}
	}
	p->n_drawing = n_drawing;
	p->n_ticks++;
	p->next_tick = now + PAUSE_TICK_NS;
	p->setup->board->settled_until = settled - SAME_HIT_NS;
}

/* What may have woken the pauser: an event that is open now, or a hit of a spared thread. */
static void attend_to(struct pauser *p, struct held_thread *t)
{
	tripwire_update(p, t);
	if (t->parking == PARKED_FOR_EVENTS)
		resume_when_wired(p, t);
	if (t->sparing == SPARED_FOR_GOOD)
		tripwire_drop_hits(p, t);
	else if (t->sparing && tripwire_oldest_time(t) != UINT64_MAX)
		tracing_take_back(p, t);
}

static void make_round(struct pauser *p)
{
	struct pause_board *board = p->setup->board;
	uint32_t n_changes = board->n_changes;
	uint64_t now = pauser_now(p->setup);
	struct arena a = { 0 };

	p->served_at = now;
	if (n_changes && !p->armed_from) {
		p->armed_from = now + p->setup->delay_ns;
		tracing_seize_target(p);
	}
	if (p->n_parked)
		retry_exits(p);

	struct id_list tids = tracing_list(p, &a);
	for (size_t i = 0; i < tids.n; i++) {
		struct held_thread *t = hash_get_u64(&p->threads, tids.at[i]);

		if (t)
			attend_to(p, t);
		pauser_keep_up(p);
	}
	if (now >= p->next_tick)
		tick(p, tids, now);
	if (!p->n_opening)
		board->n_changes_seen = n_changes;
	board->heartbeat = clock_now_ns();
	arena_free(&a);
}

/* ---- The thread that traces ---- */

static void serve_until_woken(struct pauser *p)
{
	bool is_hurried = p->n_parked;
	uint64_t now = pauser_now(p->setup);
	long period_ns = is_hurried ? HURRIED_NS : PAUSE_TICK_NS;
	/* However long a round takes, the threads get their turn. */
	long wait_ns = (long)MAX(p->next_tick - MIN(p->next_tick, now), HURRIED_NS);

	timer_settime(p->timer, 0,
		      &(struct itimerspec){ .it_value.tv_nsec = MIN(wait_ns, period_ns),
					    .it_interval.tv_nsec = period_ns },
		      NULL);
	is_woken = false;
	while (!is_woken && !p->wants_new_tracer && (is_hurried || !p->n_parked))
		serve_stops(p, 0);
}

/* Its join would return too soon: a thread lets its tracees go only as its very last act. */
static void await_end_of(uint32_t tid)
{
	while (tid && !syscall(SYS_tgkill, (long)getpid(), (long)tid, 0L))
		nanosleep(&(struct timespec){ .tv_nsec = 10000 }, NULL);
}

static bool start_tracer(struct pauser *p);

/* Detaching would have to interrupt each thread; exiting does not. */
static void *trace(void *pauser)
{
	struct pauser *p = pauser;
	struct pause_board *board = p->setup->board;
	const struct hash_entry *entry;
	sigset_t wake;

	await_end_of(board->tracer);
	board->tracer = (uint32_t)gettid();
	sigemptyset(&wake);
	sigaddset(&wake, PAUSER_WAKE_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &wake, NULL);
	tracing_seize_again(p);
	while (getppid() == p->main_pid && !board->is_over &&
	       !supervisor_has_ended(p->setup->supervisor)) {
		make_round(p);
		serve_until_woken(p);
		if (!p->wants_new_tracer)
			continue;
		serve_stops(p, WNOHANG);
		p->wants_new_tracer = false;
		if (start_tracer(p))
			return NULL;
		break;
	}

	/* The last hits are served. */
	for (size_t position = 0; (entry = hash_next(&p->threads, &position));) {
		const struct held_thread *t = entry->value;

		for (size_t i = 0; i < tripwire_count(p); i++)
			if (t->wires[i].what)
				perf_enable(t->wires[i].fd, false);
	}
	for (p->next_tick = pauser_now(p->setup) + PAUSE_TICK_NS;
	     pauser_now(p->setup) < p->next_tick && !p->wants_new_tracer;)
		serve_until_woken(p);
	board->settled_until = UINT64_MAX;
	opener_end();
	return NULL;
}

static bool start_tracer(struct pauser *p)
{
	pthread_attr_t attr;
	pthread_t thread;

	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, STACK_BYTES);
	pthread_attr_setdetachstate(&attr, PTHREAD_CREATE_DETACHED);
	return pthread_create(&thread, &attr, trace, p) == 0;
}

/* ---- Its life ---- */

static void note_waking(int signal)
{
	(void)signal;
	is_woken = true;
}

static void for_each_file(int (*act)(int fd))
{
	DIR *dir = opendir("/proc/self/fd");

	for (const struct dirent *entry; dir && (entry = readdir(dir));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (*entry->d_name != '.' && fd != dirfd(dir))
			act(fd);
	}
	if (dir)
		closedir(dir);
}

static void set_up_process(void)
{
	sigset_t all;

	prctl(PR_SET_NAME, PROCESS_NAME);
	setsid();
	launch_grow_descriptor_table(ROOM_FOR_FILES);
	for_each_file(close); /* no pipe and no probe of the main process may stay open */
	/* A thread of the program waits for all that it does. musl leaves this call out. */
	if (syscall(SYS_sched_setscheduler, 0L, (long)SCHED_FIFO,
		    &(struct sched_param){ .sched_priority = 1 }))
		setpriority(PRIO_PROCESS, 0, -20);
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP },
		  NULL);
	sigaction(PAUSER_WAKE_SIGNAL, &(struct sigaction){ .sa_handler = note_waking }, NULL);
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
}

static int stop_signalling(int fd)
{
	return fcntl(fd, F_SETFL, 0);
}

/* A dying tracer closes its files before it lets its threads go, and each event's close can take
 * 50 ms or more. So a second process shares the files, and closes them afterwards. */
static int start_keeper(void)
{
	int pauser = getpid();
	int keeper = (int)syscall(SYS_clone, (long)(CLONE_FILES | SIGCHLD), 0L, 0L, 0L, 0L);
	sigset_t wake;

	if (keeper)
		return keeper;
	prctl(PR_SET_NAME, KEEPER_NAME);
	prctl(PR_SET_PDEATHSIG, PAUSER_WAKE_SIGNAL);
	sigemptyset(&wake);
	sigaddset(&wake, PAUSER_WAKE_SIGNAL);
	while (getppid() == pauser)
		sigwaitinfo(&wake, NULL);
	for_each_file(stop_signalling);
	_exit(0);
}

_Noreturn void pauser_run(const struct pause_setup *setup, int main_pid)
{
	struct pauser p = { .setup = setup, .main_pid = main_pid };
	struct sigevent waking = { .sigev_notify = SIGEV_SIGNAL,
				   .sigev_signo = PAUSER_WAKE_SIGNAL };

	set_up_process();
	p.keeper = start_keeper();
	setup->board->tracer = 0;
	if (timer_create(CLOCK_MONOTONIC, &waking, &p.timer) || !opener_start() ||
	    !start_tracer(&p))
		_exit(1);
	opener_serve();
	/* Closing the events can take long, and no thread may be held meanwhile. */
	await_end_of(setup->board->tracer);
	if (p.keeper > 0 && !kill(p.keeper, SIGKILL))
		waitpid(p.keeper, NULL, 0);
	_exit(0);
}
