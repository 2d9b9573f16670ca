/* select.h - a stage that keeps the hits of a recording that -e and --filter ask for. */
#pragma once

#include "event/source.h"
#include "spec/request.h"

/* Each request's text is an event's name or a glob. With `as_calls` it also names a return by its
 * entry's name or its function. */
bool select_matches(const struct request *request, const struct event_desc *desc, bool as_calls);

/* Takes over `beneath`, and borrows the requests. A filter that is wrong for an event fails at the
 * event's first hit. */
struct source *select_stage(struct source *beneath, const struct request *requests, size_t n,
			    bool as_calls);
