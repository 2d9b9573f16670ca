/* context.h - each thread's or goroutine's latest values of the --context probes. */
#pragma once

#include "base/arena.h"
#include "event/source.h"

/* `info` names the keys and must outlive the result. */
struct context *context_new(const struct source_info *info);
void context_free(struct context *c);

void context_set(struct context *c, const struct event *hit);
void context_clear(struct context *c, const struct event *hit);

/* Takes the records of threads that start, exec or end. */
void context_follow(struct context *c, const struct record *record);

/* After lost events no thread's context is known, until its next one is set or ended. */
void context_forget(struct context *c);

/* Gives the event the context of its thread or goroutine, which holds until that one's next
 * change. Every hit comes here first, those that go on to set or end a context too. */
void context_attach(struct context *c, struct event *event);
