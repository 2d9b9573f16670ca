/* condition.h - tests a condition against events. A comparison with a missing value is neither true
 * nor false, and neither is its negation; only true lets an event through. */
#pragma once

#include "event/event.h"
#include "spec/spec.h"

/* Values are looked up by spec_operand_key(), as event keys. A bare name that the event lacks,
 * compared with an enum, is an enumerator. */
struct condition *condition_new(const struct cond *condition, struct arena *a);

/* Fails, with the nearest names, if an operand is none of `desc`'s fields, `other_keys` or a
 * built-in, or if a comparison makes no sense for its types. */
bool condition_check(const struct condition *f, const struct event_desc *desc,
		     const struct strings *other_keys, struct err *e);

bool condition_matches(struct condition *f, const struct event *event);
