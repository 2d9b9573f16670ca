/* perfdata_frames.h - names the addresses of a recorded sample, from the files that were mapped. A
 * file that is gone, or is no longer the one that ran, names nothing. */
#pragma once

#include "base/arena.h"
#include "base/hash.h"
#include "stream/source.h"

/* Set `tasks`, and zero the rest. */
struct perfdata_frames {
	struct tasks *tasks;
	struct arena arena;
	struct hash files;
	struct {
		struct event_frame *at;
		size_t n, cap;
	} stack;
};

/* Each sets the event's stack, which holds until the next call: to the sample's own address, or to
 * its callchain. As in perf's text, a callchain's addresses are offsets into their files. */
void perfdata_frames_of_ip(struct perfdata_frames *f, struct event *event);
void perfdata_frames_of_callchain(struct perfdata_frames *f, struct event *event);

void perfdata_frames_free(struct perfdata_frames *f);
