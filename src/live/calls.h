/* calls.h - the calls that have been entered and not yet left, in bounded memory.
 *
 * A call is known by its frame, not by its thread or by counting. So recursion, fibers that change
 * thread and goroutines that move stack pair rightly, and a call that an exception or longjmp
 * abandoned is found out when its frame is used again. */
#pragma once

#include "base/hash.h"
#include "tracefs/probe.h"

struct call_key {
	uint64_t frame;
	uint32_t pid, probe;
};

struct call {
	struct call_key key;
	struct call *older, *newer;
	const struct live_trap *entry;
	uint64_t time, counters[8];
	uint32_t tid, cpu;
	enum {
		CALL_OWN,
		CALL_JUMPING,
		CALL_HANDED_OVER
	} state;
	bool has_marks;
	uint8_t raw[]; /* the entry's record, and then its marks */
};

/* Set `abandoned` and `context`, and zero the rest. */
struct calls {
	void (*abandoned)(void *context, const struct call *call);
	void *context;
	struct hash open, spare;
	struct hash turning; /* the keys of frames that are on their way back to their entry */
	struct call *oldest, *newest;
	size_t bytes;
};

struct call *calls_find(const struct calls *c, struct call_key key);

/* Abandons the call that had this frame before, and the oldest if memory is short. */
struct call *calls_enter(struct calls *c, struct call_key key, const struct live_trap *entry,
			 const struct record *record);

/* Keeps what reads_check() said of the entry's record. */
void calls_keep_marks(struct call *call, const uint8_t *marks);
struct fetched calls_fetched(const struct call *call); /* `call` may be NULL */

/* The call's memory holds until the next calls_enter(). */
void calls_leave(struct calls *c, struct call *call);
void calls_abandon(struct calls *c, struct call *call);

/* How many of the thread's open calls wait for the kernel's return probe, up to and with `call`.
 * It looks at recent calls only, and so may say too few. */
size_t calls_kernel_depth(const struct call *call);

size_t calls_size(const struct call *call);

#define CALLS_EVERY_PROCESS UINT32_MAX
void calls_abandon_process(struct calls *c, uint32_t pid);
void calls_free(struct calls *c);
