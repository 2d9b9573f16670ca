/* exits.h - where a call can be seen to end, without touching the stack. */
#pragma once

#include "code/call_sites.h"

enum exit_kind {
	EXIT_RETURN = 1, /* each pass is a return of the function */
	EXIT_TAIL = 2, /* a jump to another function, from this one or from one that it jumps to */
	EXIT_CALLEE = 4,        /* the entry of a function that is jumped to */
	EXIT_CALLEE_RETURN = 8, /* a return instruction of such a function */
	EXIT_RETURNED = 16,     /* where control goes on after the call */
	EXIT_OUTSIDE = 32,      /* another way there, which no running call takes */
	EXIT_TURN = 64,         /* a loop may go back from here to the first instruction */
	EXIT_STRAIGHT = 128,    /* it did not */
};

/* The frame has to be looked up in the call frame information. */
#define EXIT_FRAME_VARIES INT64_MIN

struct exit_place {
	uint64_t vaddr; /* has passed body_check() */
	unsigned kinds;
	int64_t frame; /* the call's CFA minus the stack pointer here */
};

struct exits {
	struct exit_place *at; /* by address */
	size_t n, cap;
	/* Why some returns may not be seen ("it ends in a jump through a pointer"), or NULL. */
	const char *unseen;
	bool needs_other_files; /* callers there would have to be probed too */
};

struct exit_request {
	struct bodies *bodies;
	struct references *references;
	bool is_one_of_many; /* other functions are timed too, and should not pay for this one */
	bool reads_stack;    /* a value needs the stack pointer as a return instruction has it */
};

/* A function that never returns has no exits. */
bool exits_find(const struct exit_request *request, const struct body *b, struct arena *a,
		struct exits *out, struct err *e);

/* Where each of `sites`, which lie in `m`, returns to. */
void exits_after_calls(struct bodies *cache, struct module *m, const struct call_sites *sites,
		       struct arena *a, struct exits *out);

/* The same for the calls of `b`, if the file shows them all and each pass there is a return. */
bool exits_in_callers(const struct exit_request *request, const struct body *b, struct arena *a,
		      struct exits *out);

/* The code of one call of a function: out of line, or inlined. */
struct exit_region {
	const struct body *body;
	uint64_t start;
	struct range_list ranges;
	bool starts_with_loop;
	const uint64_t *other_starts; /* of further calls in the same ranges, as after unrolling */
	size_t n_other_starts;
};

/* Where control leaves an inlined copy. */
void exits_of_inlined(const struct exit_request *request, const struct exit_region *region,
		      struct arena *a, struct exits *out);

/* What tells a call in the region that comes to `head`, as a further turn of a loop does, from a
 * new call there. False if nothing can. */
bool exits_of_turns(const struct exit_region *region, uint64_t head, struct arena *a,
		    struct exits *out);
