/* perfwrite_past.h - what a file that begins in the middle of a run needs from before: the latest
 * records, in a circular buffer, and the threads and mappings as of the oldest of those. */
#pragma once

#include "kernel/record.h"

/* `attr` describes the records, and must outlive the result. The buffer has `size` bytes, and room
 * for any one record; with 0 there is none. */
struct perfwrite_past *perfwrite_past_new(const struct perf_event_attr *attr, size_t size);
void perfwrite_past_free(struct perfwrite_past *p);

/* For a record that is not held, but goes straight to a file. */
void perfwrite_past_learn(struct perfwrite_past *p, struct bytes record);

/* Overwrites the oldest records if it must. */
void perfwrite_past_hold(struct perfwrite_past *p, struct bytes record);

/* Until perfwrite_past_catch_up(), records may come from the time of those that are held, and take
 * their places among them. One from before a record that was overwritten is dropped. */
void perfwrite_past_rewind(struct perfwrite_past *p);
void perfwrite_past_catch_up(struct perfwrite_past *p);

/* Removes the oldest record, which holds until the next call. False if there is none. */
bool perfwrite_past_take(struct perfwrite_past *p, struct bytes *record);

/* Gives made-up COMM and MMAP2 records, at time 0, for all that came before the held records. */
void perfwrite_past_each_task(struct perfwrite_past *p,
			      void (*visit)(void *context, const struct record *), void *context);
