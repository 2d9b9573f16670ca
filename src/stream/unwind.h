/* unwind.h - the addresses on a thread's stack, from a sample's registers, copy of the stack and
 * callchain. It stops rather than guess. */
#pragma once

#include "stream/event.h"
#include "stream/images.h"

struct unwind_frame {
	uint64_t address;
	bool is_after_call;
	bool is_signal;    /* where a handler returns to */
	bool has_returned; /* the start of a function whose return the kernel reported */
};

enum unwind_end {
	UNWIND_WHOLE,
	UNWIND_FULL,       /* there was no room for more */
	UNWIND_SHORT_COPY, /* the stack is deeper than the sample's copy of it */
	UNWIND_TRAMPOLINE, /* a return probe of the kernel's hides the next caller */
	UNWIND_LOST,       /* neither frame information nor a frame pointer leads on */
};

/* The caller sets `at` and `room`. */
struct unwind_trail {
	struct unwind_frame *at; /* innermost first: the kernel's, then the program's */
	size_t n, room;
	enum unwind_end end;
};

/* `images` must outlive the result. */
struct unwinder *unwind_new(struct images *images);
void unwind_free(struct unwinder *u);

/* Walks the copy of the stack if the hit has one, and otherwise takes its callchain. */
void unwind_hit(struct unwinder *u, const struct event *hit, struct unwind_trail *trail);

/* Takes the callchain, and uses the copy only for the caller that frame pointers miss. */
void unwind_callchain(struct unwinder *u, const struct event *hit, struct unwind_trail *trail);

/* Notes the return address at a function's entry, before a return probe replaces it, and forgets it
 * at the return or the thread's exit. Give it every event if there are such probes. */
void unwind_observe(struct unwinder *u, const struct event *event);

/* Whether the hit is the kernel's report of a return, made when the caller is running again. */
bool unwind_is_after_return(const struct event *hit, uint64_t pc);
