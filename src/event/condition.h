/* condition.h - evaluates an expression on the finished values of events, live or recorded. A
 * comparison with a missing value is neither true nor false, and neither is its negation; only true
 * lets an event through. */
#pragma once

#include "event/event.h"
#include "spec/spec.h"

/* In this order, "and" is the lesser of two and "or" the greater. */
enum condition_truth {
	CONDITION_FALSE,
	CONDITION_UNKNOWN,
	CONDITION_TRUE,
};

/* Each part of the tree is first looked up by its text, as an event key, and else computed from its
 * own parts. A bare name that the event lacks may be an enumerator, a variant, a function or nil.
 */
struct condition *condition_new(const struct expr *expr, struct arena *a);

/* Fails, with the nearest names, if an operand is none of `desc`'s fields, `other_keys` or a
 * built-in, or if an operator makes no sense for its types. */
bool condition_check(struct condition *f, const struct event_desc *desc,
		     const struct strings *other_keys, struct err *e);

/* With no condition, every event passes. */
enum condition_truth condition_test(struct condition *f, const struct event *event);

static inline bool condition_matches(struct condition *f, const struct event *event)
{
	return condition_test(f, event) == CONDITION_TRUE;
}

/* The same two for an expression that is wanted as a value, as by --by. `type` is NULL where only
 * an event can tell. The value holds until the next call. */
bool condition_check_value(struct condition *f, const struct event_desc *desc,
			   const struct strings *other_keys, const struct vtype **type,
			   struct err *e);
bool condition_value(struct condition *f, const struct event *event, const struct vtype **type,
		     struct value *value);
