/* summary.h - the last, least and greatest of a series of numbers, with their sum. */
#pragma once

#include "probe/value.h"

/* Ready when zeroed. The numbers mean nothing while `count` is 0. */
struct summary {
	uint64_t count;
	uint64_t missing; /* hits without a number; they are in no other field */
	struct value_number last, min, max;
	/* Exact while every number is an integer and the sum fits in 128 bits; a float after that.
	 */
	struct value_number sum;
};

void summary_add(struct summary *s, const struct value_number *number);
double summary_mean(const struct summary *s);

/* Whether values of this type are amounts. Pointers and enums are numbers, but have no mean. */
bool summary_takes(const struct vtype *type);
