/* select.h - the one stage that drops hits: by switches, by event and condition, and by when and
 * where they happened. */
#pragma once

#include "event/source.h"
#include "spec/request.h"

struct select_range {
	uint64_t first, last; /* both inside */
};

/* With no range, every number is inside. */
struct select_ranges {
	struct select_range *at;
	size_t n, cap;
};

/* Events that decide when the others are kept. */
struct select_switches {
	const char *on, *off; /* patterns for event_desc_matches(), or NULL */
	bool shows_switches;
};

struct select_scope {
	struct select_ranges times, pids, tids, cpus;
	struct strings comms;
};

/* Zeroed, it keeps everything. */
struct select_options {
	struct select_switches switches;
	struct request_list events; /* each text is a pattern, and may have a filter */
	bool as_calls;              /* see select_matches() */
	struct select_scope scope;
	uint64_t max_hits; /* the stream ends after so many */
	/* If set, it is asked to end the stream then, since a live one must be read to its end. */
	void (*stop)(void *context);
	void *stop_context;
};

bool select_is_in_scope(const struct select_scope *scope, const struct event *event);

/* With `as_calls`, a pattern also names a return by its entry's name or by its function. */
bool select_matches(const char *pattern, const struct event_desc *desc, bool as_calls);

/* Takes over `beneath`, and borrows what `options` points to. An event that lacks a value of its
 * filter is dropped. If every event of that request lacks it, its first hit is a failure. */
struct source *select_stage(struct source *beneath, const struct select_options *options);
