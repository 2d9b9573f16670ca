/* histogram.h - counts numbers in bins whose edges are powers of two, on both sides of zero. */
#pragma once

#include "probe/value.h"

#define HISTOGRAM_LEAST_POWER (-32)
#define HISTOGRAM_GREATEST_POWER 64
/* Each side has a bin between each two powers, one next to zero, and one without an end. */
#define HISTOGRAM_SIDE (HISTOGRAM_GREATEST_POWER - HISTOGRAM_LEAST_POWER + 2)
#define HISTOGRAM_BINS (2 * HISTOGRAM_SIDE)

/* Ready when zeroed. */
struct histogram {
	uint64_t counts[HISTOGRAM_BINS];
	uint64_t missing; /* NaNs, and whatever the caller counts here */
	bool has_floats;  /* otherwise no bin is narrower than 1 */
};

/* low <= number < high. An outer edge may be infinite. */
struct histogram_bin {
	double low, high;
	uint64_t count;
};

struct histogram_bins {
	struct histogram_bin at[HISTOGRAM_BINS];
	size_t n;
};

void histogram_add(struct histogram *h, const struct value_number *number);
void histogram_add_unsigned(struct histogram *h, uint64_t number, uint64_t times);

/* The bins from the first that is in use to the last, in order. */
void histogram_list(const struct histogram *h, struct histogram_bins *out);
