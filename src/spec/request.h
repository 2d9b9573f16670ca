/* request.h - one thing that the user asked to see, as typed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum request_kind {
	REQUEST_SPEC,  /* a temporary probe */
	REQUEST_EVENT, /* -e: a lasting probe, marker, tracepoint or counter; globs work */
	REQUEST_PLAN,  /* a plan file */
	REQUEST_WATCH, /* a watchpoint */
};

enum request_role {
	REQUEST_SHOWN,
	REQUEST_CONTEXT,
	REQUEST_CONTEXT_END,
};

struct request {
	enum request_kind kind;
	enum request_role role;
	const char *text;
	const char *file;    /* -x, or NULL */
	const char *filter;  /* --filter, or NULL */
	bool must_miss_none; /* it ends the spans of --open, so a missed hit would show as a leak */
	bool is_switch;      /* it is there to flip the switch, not to be timed */
};

struct request_list {
	struct request *at;
	size_t n, cap;
};
