/* private.h - the pauser's own state.
 *
 *   pauser.c    its life: which threads it traces, and what it does at each kind of stop
 *   tripwire.c  the perf events that stop a thread
 *   capture.c   reading a stopped thread, and handing the result on
 *   watching.c  the same at a watchpoint */
#pragma once

#include "base/clock.h"
#include "host/tracee.h"
#include "pause/board.h"
#include "perf/ring.h"

struct held_process {
	uint32_t pid, n_threads;
	struct memory *memory; /* opened at the first pause */
	bool knows_tls;
	struct tls_process tls;
	uint64_t early_addresses[PAUSE_MOST_EARLY]; /* 0 while unknown */
};

struct tripwire {
	int fd;         /* only if `what` is set */
	uint64_t what;  /* the event's config, or the breakpoint's address; or 0 */
	uint64_t count; /* of a watchpoint's hits, as last seen */
};

/* What was read at a breakpoint, for the hit that is about to follow. */
struct early_reading {
	const struct pause_point *point; /* or NULL */
	uint64_t general[ARCH_MAX_REGS];
	struct out log;
};

struct held_thread {
	uint32_t tid;
	struct held_process *process;
	int signal; /* or 0 */
	struct ring ring;
	struct tripwire *wires; /* for each event, breakpoint and watchpoint, in that order */
	struct early_reading early[PAUSE_MOST_EARLY];
	uint64_t since; /* no earlier hit belongs to the next stop */

	unsigned calls_to_watch;
	uint64_t call_number;
	bool maps_code;
	uint64_t wait_resumed_at; /* first, in the current system call; or 0 */
};

struct pauser {
	const struct pause_setup *setup;
	struct hash threads, processes;
	uint64_t armed_from;
	struct out log;
	struct hash entries; /* snapshots from the entries of calls, by frame */
	size_t entry_bytes;
	uint64_t watch_read_at; /* when a watched variable was last read, and for which thread */
	uint32_t watch_reader;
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

size_t tripwire_count(const struct pauser *p);
/* Opens and closes the thread's events, as the board has it. */
void tripwire_update(struct pauser *p, struct held_thread *t);
void tripwire_close_all(struct pauser *p, struct held_thread *t);
void tripwire_choose_signal(struct pauser *p, struct held_thread *t, bool is_passing);
/* Looks for the breakpoints' addresses in the process's mappings. */
void tripwire_locate(struct pauser *p, struct held_process *process);

struct tripwire_sample {
	uint64_t time;
	const struct pause_point *point; /* or NULL */
	struct bytes raw;                /* holds until the next call */
	uint64_t general[ARCH_MAX_REGS]; /* before the probed instruction */
};

/* Takes the oldest from the thread's ring. */
bool tripwire_next(struct pauser *p, struct held_thread *t, struct tripwire_sample *out);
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
