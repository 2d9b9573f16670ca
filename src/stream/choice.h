/* choice.h - a stage that keeps the hits of a recording that -e and --filter ask for. */
#pragma once

#include "stream/run.h"

/* Each request's text is an event's name or a glob. With `as_calls` it also names a return by its
 * entry's name or its function. */
bool choice_matches(const struct request *request, const struct event_desc *desc, bool as_calls);

/* Takes over `beneath`, and borrows the requests. A filter that is wrong for an event fails at the
 * event's first hit. */
struct source *choice_open(struct source *beneath, const struct request *requests, size_t n,
			   bool as_calls);
