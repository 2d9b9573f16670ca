/* unwind.h - turns a sample's registers and stack into a backtrace. */
#pragma once

#include "arch/arch.h"
#include "event/event.h"
#include "perf/record.h"
#include "stack/mapped_files.h"

/* A thread's registers and the copy of its stack, as a sample has them, and DWARF
 * expressions evaluated on those. */

struct snapshot {
	const struct arch *arch;
	uint64_t regs[ARCH_MAX_REGS];
	uint64_t known; /* bit N is register N */
	uint64_t stack_address;
	struct bytes stack;
	bool ran_out; /* something beyond the copy was asked for */
};

static inline bool snapshot_knows(const struct snapshot *s, uint64_t reg)
{
	return reg < ARCH_MAX_REGS && (s->known >> reg & 1);
}

static inline void snapshot_set(struct snapshot *s, unsigned reg, uint64_t value)
{
	s->regs[reg] = value;
	s->known |= UINT64_C(1) << reg;
}

static inline bool snapshot_read(struct snapshot *s, uint64_t address, size_t size, uint64_t *value)
{
	uint64_t offset = address - s->stack_address;

	if (offset > s->stack.n || size > s->stack.n - offset) {
		s->ran_out |= address >= s->stack_address;
		return false;
	}
	*value = load_le(s->stack.at + offset, size);
	return true;
}

/* Evaluates an expression of call frame information. `cfa`, unless NULL, is pushed first. */
bool snapshot_evaluate(struct snapshot *s, struct bytes expression, const uint64_t *cfa,
		       uint64_t *result);

/* The addresses on a thread's stack, from a sample's registers, copy of the stack and
 * callchain. It stops rather than guess. */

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
struct unwinder *unwind_new(struct mapped_files *images);
void unwind_free(struct unwinder *u);

/* Walks the copy of the stack if the hit has one, and otherwise takes its callchain. */
void unwind_hit(struct unwinder *u, const struct event *hit, struct unwind_trail *trail);

/* Takes the callchain, and uses the copy only for the caller that frame pointers miss. */
void unwind_callchain(struct unwinder *u, const struct event *hit, struct unwind_trail *trail);

/* Notes the return address at a function's entry, before a return probe replaces it, and forgets it
 * at the return or the thread's exit. Give it every event if there are such probes. */
void unwind_observe(struct unwinder *u, const struct event *event);
