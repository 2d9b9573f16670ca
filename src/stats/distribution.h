/* distribution.h - summaries of a series of numbers: extremes, histograms and percentiles. */
#pragma once

#include "base/out.h"
#include "value/value.h"

/* The last, least and greatest of a series of numbers, with their sum. */

/* An integer of 192 bits, in two's complement: room for any sum of 128-bit numbers. */
struct summary_integer {
	unsigned __int128 low;
	uint64_t high;
};

/* Ready when zeroed. The numbers mean nothing while `count` is 0. */
struct summary {
	uint64_t count;
	uint64_t missing; /* hits without a number; they are in no other field */
	struct value_number last, min, max;
	uint64_t last_order; /* the caller's: which of two merged summaries has the later `last` */
	bool has_floats;
	struct summary_integer integer_sum;
	long double float_sum; /* no sum of doubles overflows it */
};

void summary_add(struct summary *s, const struct value_number *number);
void summary_merge(struct summary *into, const struct summary *from);

/* Never below the least or above the greatest. Where a double would drop digits of an integer
 * mean, it is the nearest integer. */
struct value_number summary_mean(const struct summary *s);

double summary_real_sum(const struct summary *s);
/* Every digit of the sum, for a summary that has no floats. */
void summary_print_sum(struct out *o, const struct summary *s);

/* Whether values of this type are amounts. Pointers and enums are numbers, but have no mean. */
bool summary_takes(const struct vtype *type);

/* Counts numbers in bins whose edges are powers of two, on both sides of zero. */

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
void histogram_merge(struct histogram *into, const struct histogram *from);

/* The bins from the first that is in use to the last, in order. */
void histogram_list(const struct histogram *h, struct histogram_bins *out);

/* The percentiles of any number of durations, within 1%, in at most 30 KiB.
 * Each power of two is cut into 64 equal slices, and a slice's middle stands for all of it. */

#define DURATIONS_SLICE_BITS 6
#define DURATIONS_PAGES (64 - DURATIONS_SLICE_BITS + 1)

/* Ready when zeroed. */
struct durations {
	uint64_t count, min, max;
	unsigned __int128 total;
	uint64_t *pages[DURATIONS_PAGES]; /* the slices of one power of two, made on first use */
};

void durations_add(struct durations *d, uint64_t ns, struct arena *a);
void durations_merge(struct durations *into, const struct durations *from, struct arena *a);

/* The least duration that `percent` of them do not exceed; 0 if there are none. */
uint64_t durations_percentile(const struct durations *d, unsigned percent);

/* Adds them all to `h`. */
void durations_to_histogram(const struct durations *d, struct histogram *h);
