/* private.h - the pauser's own state.
 *
 *   pauser.c    its life, and what it does at each kind of stop
 *   tracing.c   which threads it traces
 *   waits.c     resuming a wait that an ignored signal has ended
 *   sparing.c   keeping such a signal from a call that cannot be resumed
 *   tripwire.c  the perf events that stop a thread
 *   opener.c    opening and closing those, which can take long
 *   capture.c   reading a stopped thread, and handing the result on
 *   watching.c  the same at a watchpoint */
#pragma once

#include <signal.h>

#include "base/clock.h"
#include "host/tracee.h"
#include "pause/board.h"
#include "perf/ring.h"

/* It starts each tick. A timer sends it, so a pauser that someone has stopped continues itself. */
#define PAUSER_WAKE_SIGNAL SIGCONT

struct held_process {
	uint32_t pid, n_threads;
	uint64_t layout;       /* changes at an exec */
	struct memory *memory; /* opened at the first pause */
	bool knows_tls, knows_mask_setter;
	bool maps_probes, is_bystander; /* the second if it cannot come to map them */
	uint64_t loader_from,
		loader_size;  /* of its code, while that runs in a program with no probe */
	uint64_t mask_setter; /* see harmless_signal_mask_setter() */
	struct tls_process tls;
	uint64_t early_addresses[PAUSE_MOST_EARLY]; /* 0 while unknown */
};

/* A probe's event, as the opener has it. */
struct opener_job {
	struct perf_event_attr attr;
	uint32_t tid;
	const char *filter;
	_Atomic bool is_done;
	int fd, error;
	struct ring ring; /* only for closing */
};

struct tripwire {
	struct opener_job *job; /* for a probe */
	bool is_opening;
	int fd;         /* only if `what` is set; -1 while it is opened, or if that failed */
	uint64_t what;  /* the event's config, or the breakpoint's address; or 0 */
	uint64_t count; /* of a watchpoint's hits, as last seen */
};

/* What was read at a breakpoint, for the hit that is about to follow. */
struct early_reading {
	const struct pause_point *point; /* or NULL */
	uint64_t general[ARCH_MAX_REGS];
	struct out log;
};

enum wait_phase {
	WAIT_NONE,
	WAIT_REWOUND, /* the thread is about to make the call again */
	WAIT_REPEATED,
	WAIT_FAILED_AGAIN,
	WAIT_IN_HANDLER, /* the program has its own EINTR coming */
};

struct resumed_wait {
	enum wait_phase phase;
	uint64_t call_number;
	unsigned n_repeats, n_calls_in_handler;
	uint64_t deadline; /* or 0 */
	int64_t result_at_deadline;
	uint64_t fill_size; /* of a request for zeros or random bytes; or 0 */
};

struct sleep_sighting {
	uint64_t first_at, n_sleeps;
	struct tracee_call call;
};

/* Why a thread is left in its stop while others are served. */
enum parking {
	PARKED_NOT,
	PARKED_FOR_EVENTS,
	PARKED_AT_EXIT,
	PARKED_AS_ZOMBIE,
};

enum sparing {
	SPARED_NOT,
	SPARED_IN_CALL,
	SPARED_FOR_GOOD,
};

struct held_thread {
	uint32_t tid;
	struct held_process *process;
	int signal; /* or 0 */
	struct ring ring;
	struct tripwire *wires; /* events, breakpoints, one at the mask setter, and watchpoints */
	struct early_reading early[PAUSE_MOST_EARLY];
	uint64_t since; /* no earlier hit belongs to the next stop */

	unsigned calls_to_watch;
	uint64_t call_number;
	bool maps_code, changes_signals; /* in the call that it has entered */
	bool awaits_first_signal;
	bool has_started; /* it has run with its calls not followed */
	struct resumed_wait wait;
	struct sleep_sighting seen_asleep;

	enum parking parking;
	uint64_t parked_at, child_reaped_at;
	bool may_have_unseen_child; /* from a fork that was under way when it was seized */
	bool has_forked, has_execed, is_exiting, makes_transfers;
	unsigned n_looks; /* that found it in a transfer since its last hit; or, if spared, running
			   */
	enum sparing sparing; /* a thread that is spared is not traced */
	uint64_t spared_call;
};

struct pauser {
	const struct pause_setup *setup;
	struct hash threads, processes;
	struct hash parents; /* by process: the tid of the thread that forked it */
	size_t n_parked, n_zombies, n_opening;
	size_t n_drawing; /* threads that draw signals, as of the last tick */
	struct {
		uint64_t layout, address;
	} last_mask_setter; /* a forked child has its parent's */
	struct tls_process last_tls;
	int main_pid, keeper;
	timer_t timer;
	bool wants_new_tracer;
	uint64_t armed_from, next_tick, n_ticks, served_at;
	struct out log;
	struct hash entries; /* snapshots from the entries of calls, by frame */
	size_t entry_bytes;
	uint64_t watch_read_at; /* when a watched variable was last read, and for which thread */
	uint32_t watch_reader;
	bool has_unasked_threads; /* the last reading had no time to ask them all */
};

static inline uint64_t pauser_now(const struct pause_setup *setup)
{
	return clock_read_ns(setup->clock) - (uint64_t)setup->clock_shift;
}

static inline void pauser_note_obstacle(const struct pauser *p, enum pause_obstacle obstacle,
					uint32_t tid)
{
	if (!p->setup->board->first_hindered[obstacle])
		p->setup->board->first_hindered[obstacle] = tid;
}

/* In a long walk over the threads: serves those that have stopped meanwhile. It may drop any. */
void pauser_keep_up(struct pauser *p);

/* Starts on the target, and adds what is new in it. */
void tracing_seize_target(struct pauser *p);
/* In a new tracer thread, once the old one is gone. */
void tracing_seize_again(struct pauser *p);
/* For a walk in which threads come and go. */
struct id_list tracing_list(const struct pauser *p, struct arena *a);
/* The thread that has reported a stop, which may be new. */
struct held_thread *tracing_thread(struct pauser *p, uint32_t tid);
struct held_thread *tracing_follow_exec(struct pauser *p, uint32_t pid);
/* At the first call that such a program makes itself. */
void tracing_end_loading(struct pauser *p, struct held_thread *t);
void tracing_follow_fork(struct pauser *p, struct held_thread *parent);
void tracing_seize_children(struct pauser *p, struct held_thread *t);
/* The thread that gets the SIGCHLD for a process; NULL if it is none of ours. */
struct held_thread *tracing_parent(const struct pauser *p, uint32_t pid);
void tracing_drop(struct pauser *p, uint32_t tid);
void tracing_resume(struct pauser *p, struct held_thread *t, int signal);
/* Reaps a thread that has exited, and drops it. */
void tracing_reap(struct pauser *p, uint32_t tid);
/* Keeps a stop from being reported again. The kernel then forgets its signal. */
void tracing_collect_stop(uint32_t tid);
void tracing_park(struct pauser *p, struct held_thread *t, enum parking parking);
/* Ends the sparing of a thread. */
void tracing_take_back(struct pauser *p, struct held_thread *t);

/* At a signal's stop, with the signal that is to be delivered, or 0. Says whether the thread had
 * better go on untraced. */
enum sparing waits_resume(const struct pauser *p, struct held_thread *t, int signal);
void waits_follow_call(const struct pauser *p, struct held_thread *t,
		       const struct tracee_call *call);
bool waits_would_fail(const struct tracee_call *call);
void waits_note_sleep(const struct pauser *p, struct held_thread *t,
		      const struct tracee_call *call);
void waits_end_if_due(const struct held_thread *t, uint64_t now);

/* The size of a call that a signal can end part-way; UINT64_MAX if unknown, 0 for any other call.
 */
uint64_t sparing_transfer_size(const struct tracee_call *call);
/* Lets go of a thread at a signal's stop. At a call's entry, that would interrupt the call. */
void sparing_detach(struct pauser *p, struct held_thread *t, enum sparing sparing, int signal);
/* At a tick, with the call that the thread sleeps in. */
void sparing_consider(struct pauser *p, struct held_thread *t, const struct tracee_call *call);
/* At a tick: takes a spared thread back once its call is over. It may drop the thread. */
void sparing_review(struct pauser *p, struct held_thread *t);
/* For a process that is parked at its exit or as a zombie: lets it go on, if its SIGCHLD would do
 * no harm now. It may drop `t`. False if the process has to wait. */
bool sparing_try_exit(struct pauser *p, struct held_thread *t);
/* Resumes a thread from a signal's stop, which is a good moment to reap a child of it. */
void sparing_resume(struct pauser *p, struct held_thread *t, int signal);

/* False with errno set. */
bool opener_start(void);
/* In the pauser's first thread, until opener_end(). */
void opener_serve(void);
void opener_end(void);
/* The pauser is woken when it is done. */
struct opener_job *opener_open(const struct perf_event_attr *attr, uint32_t tid,
			       const char *filter);
/* It need not be done yet. */
void opener_close(struct opener_job *job);
/* For any other event, with its ring or NULL. */
void opener_close_file(int fd, const struct ring *ring);

size_t tripwire_count(const struct pauser *p);
/* Opens and closes the thread's events, as the board has it. */
void tripwire_update(struct pauser *p, struct held_thread *t);
/* Where the thread stops before it changes its mask of signals; or 0. */
uint64_t tripwire_mask_setter(const struct pauser *p, const struct held_thread *t);
bool tripwire_is_opening(const struct pauser *p, const struct held_thread *t);
/* Has a hit signal the thread, or the pauser while the thread is spared. */
void tripwire_aim(const struct pauser *p, const struct held_thread *t);
void tripwire_close_all(struct pauser *p, struct held_thread *t);
void tripwire_choose_signal(struct pauser *p, struct held_thread *t, bool is_passing);
/* Looks for the probed files, and the breakpoints' addresses, in the process's mappings. */
void tripwire_locate(struct pauser *p, struct held_process *process);

struct tripwire_sample {
	uint64_t time;
	const struct pause_point *point; /* or NULL */
	struct bytes raw;                /* holds until the next call */
	uint64_t general[ARCH_MAX_REGS]; /* before the probed instruction */
};

/* Takes the oldest from the thread's ring. */
bool tripwire_next(struct pauser *p, struct held_thread *t, struct tripwire_sample *out);
/* So that they are not taken for the hit of a later stop. */
void tripwire_drop_hits(struct pauser *p, struct held_thread *t);
uint64_t tripwire_oldest_time(struct held_thread *t); /* UINT64_MAX if there is none */

/* Whether the thread has hit that watchpoint since the last call. */
bool tripwire_has_fired(const struct pauser *p, struct held_thread *t, size_t watch);

/* Whether it may have hit any since then. Reading a running thread's count interrupts its CPU,
 * which first takes the trap for any store that it has made. */
bool tripwire_may_have_fired(const struct pauser *p, const struct held_thread *t);

/* Gets the process's memory ready for a new look. */
bool capture_prepare(struct pauser *p, struct held_thread *t, uint64_t stopped_at);
void capture_publish(struct pauser *p, struct pause_note note, const struct out *log);

/* `general` has the thread's registers now. */
void watching_capture(struct pauser *p, struct held_thread *t, const uint64_t *general,
		      uint64_t hit_at, uint64_t stopped_at);

/* At any stop that a signal caused. False if it came too late for some hit. */
bool capture_stop(struct pauser *p, struct held_thread *t, uint64_t stopped_at);
