/* calls.h - pairs the traps of one call, in bounded memory. Never touches the kernel.
 *
 * A call is known by its frame, not by its thread or by counting. So recursion, fibers that change
 * thread and goroutines that move stack pair rightly. */
#pragma once

#include "base/hash.h"
#include "tracefs/probe.h"

struct call_key {
	uint64_t frame;
	uint32_t pid, probe;
};

/* What tells apart two calls that have one frame, as coroutines do that share a stack by copying
 * it. It is taken at the entry, and again at the exit. */
struct witness {
	uint64_t regs[PLAN_WITNESS_REGS];   /* which the call must preserve; the unused are 0 */
	uint64_t words[PLAN_WITNESS_WORDS]; /* of its caller's stack, which it seldom changes */
};

enum call_state {
	CALL_OWN,
	CALL_JUMPING,
	CALL_HANDED_OVER,
};

struct call {
	struct call_key key;
	struct call *older, *newer;
	struct call *rival; /* the one before it that had this frame, and did not return */
	const struct live_trap *entry;
	uint64_t time, counters[8];
	uint64_t returned_at;    /* when a call in this frame last returned, if it had rivals */
	uint64_t outer_stray_ns; /* see live/prices.h */
	uint32_t tid, cpu;
	enum call_state state;
	bool has_marks, has_witness;
	bool is_outer; /* tail calls have led from it to a further call, and both end at once */
	bool has_lost_rival; /* one was forgotten that may be waiting */
	bool is_displaced;   /* its frame has been used since */
	bool is_given_up;    /* it was reported as abandoned, and stays only as a rival */
	struct witness witness;
	uint8_t raw[]; /* the entry's record, and then its marks */
};

struct calls {
	/* For the caller to set. */
	void (*abandoned)(void *context, const struct call *call);
	void *context;

	struct hash open, spare;
	struct hash turning; /* the keys of frames that are on their way back to their entry */
	struct hash shared;  /* the keys of frames in which a displaced call went on */
	struct call *oldest, *newest;
	size_t bytes;
};

/* One pass of a trap. */
struct passage {
	struct call_key key;
	const struct live_trap *trap;
	const struct record *record;
	const uint8_t *marks;          /* from reads_check(), or NULL */
	const struct witness *witness; /* or NULL */
};

/* Plays the trap's roles. True if that makes a hit. *call is then its call, or NULL if that is not
 * known, and holds until the next passage. */
bool calls_follow(struct calls *c, const struct passage *passage, struct call **call);

/* Whether the latest return ended a further call, which following it again gives. */
bool calls_has_outer(const struct calls *c, struct call_key key);

/* What the entry's trap fetched; nothing for NULL. */
struct fetched calls_fetched(const struct call *call);

/* How many of the thread's open calls wait for a uretprobe, up to and with `call`. It looks at
 * recent calls only, and so may say too few. */
size_t calls_uretprobe_depth(const struct call *call);

size_t calls_size(const struct call *call);

#define CALLS_EVERY_PROCESS UINT32_MAX
void calls_abandon_process(struct calls *c, uint32_t pid);
/* At an exec, which the kernel's own calls outlive. */
void calls_abandon_program(struct calls *c, uint32_t pid);
void calls_free(struct calls *c);
