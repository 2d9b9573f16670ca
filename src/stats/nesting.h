/* nesting.h - puts the timed calls of each thread or goroutine inside one another, in bounded
 * memory. */
#pragma once

#include "base/hash.h"
#include "event/source.h"

#define NESTING_MEMORY_LIMIT (64 << 20)
/* A walk of a tree goes no deeper. */
#define NESTING_MAX_LEVELS 64

struct nested_call {
	struct nested_call *earlier;     /* the one before it, in the same caller */
	struct nested_call *last_callee; /* the others hang on that one */
	const struct event_desc *desc;
	const char *func; /* equal names are one pointer; NULL for a pointer with no name */
	const char *via;  /* its caller, if that has no line because the guard removed it */
	struct held *hit; /* of a function that a spec names; otherwise NULL */
	uint64_t start, end;
	uint64_t probe_ns; /* what probes took of its duration */
	uint64_t cost_ns;  /* and of its caller's, which includes all of its own probes */
	void *shown_in;    /* the user's, for a root */
	bool is_root, is_by_pointer;
	bool has_caller;                /* for a tail call: its end is known */
	bool holds_root, holds_further; /* below it lies a root, or another named function */
};

struct nesting {
	/* For the caller to set. */
	const struct source_info *info;
	size_t memory_limit;
	/* Gets each call of a root, a nested one too. It stays valid only during the call. */
	void (*take_root)(void *context, struct nested_call *root, bool is_whole);
	void *context;

	struct arena arena;
	struct hash names, tracks;
	struct hash removed; /* `struct removed_call` lists, by the caller's name */
	struct hash untimed; /* the callees in those lists, by name */
	struct held_pool pool;
	struct nested_call *spare;
	size_t n_calls;
	struct nested_call *waiting; /* a root that has ended, and its track */
	struct call_track *waiting_in;
	size_t next_gap;
	uint64_t n_off, whole_from;
	uint64_t forgotten_until; /* in the tracks that are gone */
};

/* A callee that is no longer timed. */
struct removed_call {
	struct removed_call *next;
	const char *func; /* NULL for the calls through pointers */
};

/* Takes a return, or the hit of a tail call. */
void nesting_add(struct nesting *n, const struct event *hit, bool is_root);
/* Gives out the root that may still be waiting. */
void nesting_flush(struct nesting *n);
/* Takes note of the probes that were off or removed until then. */
void nesting_follow_gaps(struct nesting *n, uint64_t time);

/* `caller` is a nested call's `func`. */
const struct removed_call *nesting_removed_from(const struct nesting *n, const char *caller);

void nesting_free(struct nesting *n);
