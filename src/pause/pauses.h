/* pauses.h - --pause, as the main process and the supervisor see it. pauser.c has the primer. */
#pragma once

#include "tracefs/packed.h"

#define PAUSES_DEFAULT_LIMIT_NS (5 * NS_PER_MS)

struct event;
struct pauses;

/* Before the supervisor starts. *out is NULL if no probe needs a pause. */
bool pauses_open(const struct live_probe_list *probes, const struct target *target, struct arena *a,
		 struct pauses **out, struct err *e);
/* Each takes NULL. The first lets the threads go; the second comes after the supervisor's end. */
void pauses_end(struct pauses *p);
void pauses_close(struct pauses *p);

struct pauses_request {
	struct supervisor *supervisor;
	struct pack_list packs; /* defined already */
	size_t n_traps;
	const uint32_t *payers; /* by probe number; see pauses_take_cost() */
	const struct tap_options *tap;
	uint64_t limit_ns; /* 0 is the default */
};

/* Starts the pauser. If it cannot, it says why, and the values are marked. */
void pauses_start(struct pauses *p, const struct pauses_request *request);

/* Once the pack's event is open, each time. pauses_commit() waits until the pauser has followed;
 * `command` is the launched process, or 0. */
void pauses_note_armed(struct pauses *p, const struct pack *pack);
void pauses_commit(struct pauses *p, uint32_t command);

/* Says what has kept threads from being paused, once each. */
void pauses_tell(struct pauses *p);
/* An obstacle that passes is told only once it has cost a hit some value. */
void pauses_note_shown(struct pauses *p, const struct event *event);

/* A call, as live/calls.h knows it. */
struct pauses_call {
	uint64_t frame, time;
	uint32_t pid, probe;
};

/* Keeps what the trap read for a call that has just begun there. */
void pauses_keep_entry(struct pauses *p, const struct live_trap *trap, const struct record *record,
		       const struct pauses_call *call);

/* finish_run() with what the pauses read. `call` is NULL if it is not known, and `trap` for a call
 * that never returned. *held_ns is how long the call's entry was held. */
const struct value *pauses_finish(struct pauses *p, const struct live_probe *probe,
				  const struct live_trap *trap, const struct record *record,
				  const struct pauses_call *call, struct finish_input input,
				  uint64_t *held_ns);

/* A command is traced while it is loaded, to find a watched address, and can have only one tracer.
 * So with a watchpoint, pauses_commit() leaves it alone, and this must follow once it runs. */
void pauses_follow_command(struct pauses *p);

/* The bytes that the pause at a watchpoint's hit read. `next` is the address of the instruction
 * after the access. */
enum value_status pauses_watched(struct pauses *p, const struct watchpoint *w,
				 const struct record *record, uint64_t next, uint8_t *to);

/* In the supervisor: ends the pauses of disarmed events, and a pauser that is stuck. Gives the time
 * until it wants the next call. */
uint64_t pauses_patrol(struct pauses *p, const struct supervisor *s);
/* The time for which the probe has held threads since the last call, at hits or as they started. */
uint64_t pauses_take_cost(struct pauses *p, uint32_t probe, bool of_starts);

/* For doctor: whether a thread can be stopped in that way here. */
bool pauses_are_permitted(struct err *e);
