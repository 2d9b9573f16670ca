/* board.h - what the main process, the supervisor and the pauser share. See pauser.c. */
#pragma once

#include <stdatomic.h>

#include "host/tls.h"
#include "tracefs/packed.h"

#define PAUSE_QUEUE_BYTES (16 << 20)
#define PAUSE_MOST_EARLY 4 /* the processor's breakpoints */

#define PAUSE_MOST_WATCHES 4
/* Waking the thread again, which the pauser cannot time. */
#define PAUSE_WAKING_NS 5000
/* Between two heartbeats of the pauser. */
#define PAUSE_TICK_NS (4 * NS_PER_MS)

/* One pack whose traps pause. */
struct pause_event {
	_Atomic uint64_t config; /* 0 while it is not armed; the supervisor may clear it */
	char filter[4096];
};

enum pause_obstacle {
	PAUSE_DEBUGGED,
	PAUSE_FORBIDDEN,
	PAUSE_NO_SIGNAL,
	PAUSE_NO_EVENT,
	PAUSE_NO_WATCHPOINT,
	PAUSE_QUEUE_FULL,
	PAUSE_SPARED,
	PAUSE_LATE_EVENT,
	PAUSE_OBSTACLE_COUNT,
};

/* The result of one pause, which its snapshot follows. It belongs to the hit of that thread and
 * trap which came between the two times, and had the same record. */
struct pause_note {
	uint32_t size; /* up to the next note; with a `tid` of 0 it only fills the queue's end */
	uint32_t tid, trap, snapshot_size;
	uint64_t since, stopped_at, resumed_at, record_hash;
};

/* Times are on the events' clock. */
struct pause_board {
	/* The main process writes these. */
	_Atomic uint32_t n_changes, command;
	_Atomic bool is_over, wants_early[PAUSE_MOST_EARLY];
	_Atomic uint64_t released;
	_Atomic uint64_t watched[PAUSE_MOST_WATCHES]; /* each watchpoint's address */
	_Atomic bool is_watching[PAUSE_MOST_WATCHES]; /* the supervisor keeps these up to date */

	/* The pauser writes these. */
	_Atomic uint32_t n_changes_seen, first_hindered[PAUSE_OBSTACLE_COUNT]; /* a thread, or 0 */
	_Atomic uint32_t tracer; /* its thread that holds the others */
	_Atomic uint64_t written, settled_until, heartbeat;

	_Alignas(64) uint8_t queue[PAUSE_QUEUE_BYTES];
};

/* A trap that pauses. */
struct pause_point {
	const struct live_trap *trap;
	const struct live_probe *probe; /* whose program runs */
	size_t event;
	uint32_t payer; /* the probe that the guard charges */
	bool reads_at_entry, reads_at_hit;
	struct insn insn; /* which runs before the stop */
	uint32_t vectors_written;
	struct tls_recipe tls;
	int early; /* its breakpoint, or -1 */
};

/* A watchpoint that pauses. Its notes have the trap numbers after the last trap's. */
struct pause_watch {
	const struct watchpoint *point;
	uint64_t config;
	uint32_t payer;
};

/* The time for which threads were held: for hits, and as threads and programs started. */
struct pause_cost {
	_Atomic uint64_t held_ns, starting_ns;
};

/* Fixed before the pauser starts; only what the three pointers at the end lead to is shared. */
struct pause_setup {
	const struct target *target;
	struct supervisor *supervisor;
	int clock;
	int64_t clock_shift;
	uint64_t limit_ns, delay_ns;
	bool is_go, reads_thread_locals, probes_library;
	struct pack_list packs;      /* by event */
	struct pause_point **points; /* by trap number; NULL for one that does not pause */
	size_t n_traps, n_early;
	const struct pause_point *early[PAUSE_MOST_EARLY];
	struct pause_watch watches[PAUSE_MOST_WATCHES];
	size_t n_watches;

	struct pause_board *board;
	struct pause_event *events;
	struct pause_cost *costs; /* by probe number */
};

static inline uint64_t pause_record_hash(const struct live_trap *trap, struct bytes raw)
{
	return hash_bytes(raw.at + trap->ip_at,
			  MIN(raw.n, MAX(trap->size, trap->ip_at)) - trap->ip_at);
}

/* In place of that for a watchpoint. `next` is the address of the instruction after the access. */
static inline uint64_t pause_watch_hash(uint64_t address, uint64_t next)
{
	const uint64_t both[] = { address, next };

	return hash_bytes(both, sizeof(both));
}
