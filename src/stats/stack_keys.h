/* stack_keys.h - `--by caller` and `--by stack`: keys that come from a hit's backtrace. */
#pragma once

#include "base/out.h"
#include "event/event.h"

/* EVENT_KEY_OF_VALUES for any other name. */
enum event_key_origin stack_keys_named(const char *name);

/* The place of the probed function in the backtrace. It is 0 unless the probe lies in code that was
 * inlined into that function. */
size_t stack_keys_probed_frame(const struct event *hit);

/* "parse", or "malloc < parse < main"; in JSON a string, or a list that starts with the innermost.
 * False, with nothing printed, if the backtrace does not show it. */
bool stack_keys_print(struct out *o, enum event_key_origin origin, const struct event *hit,
		      bool as_json);
