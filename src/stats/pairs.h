/* pairs.h - a stage that pairs hits by a value, across the threads of a process, and knows which
 * spans are still open.
 *
 * Spans and unpaired hits come out as from spans_between(), but with the stack of the opening hit.
 * A span counts as open only while its end cannot have been missed. */
#pragma once

#include "event/spans.h"

struct pairs_options {
	const char *name; /* of the spans */
	spans_role *role;
	void *context;
	struct event_key *keys; /* with none, the thread or goroutine is the key */
	size_t n_keys;
	struct event_key *weight; /* of an opening hit; or NULL */
	bool counts_open;
	/* Open spans keep their values within this. In as much again they keep only their key, time
	 * and weight, and come out with `is_other`. Any more are unpaired. */
	size_t memory_limit;
};

#define PAIRS_MEMORY_LIMIT (SPANS_MEMORY_LIMIT / 2)

/* Takes over `beneath`, whose stacks may be lazy, and borrows what `options` points to. */
struct source *pairs_stage(struct source *beneath, const struct pairs_options *options);

/* The time of the latest hit that it has taken. */
uint64_t pairs_now(const struct source *stage);

typedef void pairs_visitor(void *context, const struct event *opening, double weight);

/* Shows the spans that were open at `time`, which is not before the last event but one. */
void pairs_each_open(struct source *stage, uint64_t time, pairs_visitor *visit, void *context);
