/* view.h - shows the hits of a live run or a recording one by one, in any of the formats. */
#pragma once

#include "view/perf_script.h"

enum view_format {
	VIEW_TEXT,
	VIEW_JSON,
	VIEW_CSV,
	VIEW_CHROME,
	VIEW_PERF_TEXT,
	VIEW_PYTHON,
};

struct view_options {
	enum view_format format;
	bool nanoseconds, relative_time, delta_time, wall, shows_lost, hexdump;
	bool shows_stacks; /* hits come through the stack stage */

	/* For perf's text and Python, which name each hit's address. */
	bool no_demangle;
	struct perf_script perf_text;
	const char *script;
	char **script_arguments;
};

/* The result lives in `a`, and borrows the other arguments. NULL on failure. */
struct view *view_open(const struct view_options *options, const struct source_info *info,
		       struct out *o, struct arena *a, struct err *e);

/* Takes events of every kind, and flushes at a tick. */
void view_event(struct view *v, const struct event *event);
void view_flush(struct view *v);

/* Whether nobody takes more: a write has failed, the pipe is closed or the script has ended. */
bool view_is_done(const struct view *v);

/* Completes the output, and gives a script's exit status, or 0. */
int view_close(struct view *v);
