/* chrome.h - a stream as Trace Event JSON, which Perfetto and chrome://tracing open: calls as
 * slices, other hits as instants, and numbers as counter tracks. */
#pragma once

#include "base/out.h"
#include "event/event.h"

/* `o` must outlive the result. */
struct chrome *chrome_begin(struct out *o);

/* Takes every kind of event. */
void chrome_event(struct chrome *c, const struct event *event);

/* Completes the JSON, and frees `c`. */
void chrome_end(struct chrome *c);
