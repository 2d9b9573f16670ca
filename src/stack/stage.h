/* stage.h - a stage that gives each hit its stack. */
#pragma once

#include "event/source.h"

#define CALLERS_MAX_FRAMES 8192

struct callers_options {
	size_t max_frames;
	bool by_frame_pointers; /* live: the copy of the stack is only for the direct caller */
	bool is_lazy;           /* no stack until stack_stage_fill() is called */
	bool names_every_hit;   /* one with no stack gets the frames at its own address */
	bool no_lines;          /* symbols alone: no files, lines or inlined frames */
	bool no_inlines;        /* a function has the line of the copy inlined into it */
	bool no_demangle;
};

/* Takes over `source`. The records of a live run
 * come out fit for a recording: perf shows each frame of theirs once. */
struct source *stack_stage_wrap(struct source *source, const struct callers_options *options);

/* Works out the stack of the latest event, if that was left for later. */
void stack_stage_fill(struct event *event);
