/* durations.h - the percentiles of any number of durations, within 1%, in at most 30 KiB.
 * Each power of two is cut into 64 equal slices, and a slice's middle stands for all of it. */
#pragma once

#include "base/arena.h"
#include "stream/histogram.h"

#define DURATIONS_SLICE_BITS 6
#define DURATIONS_PAGES (64 - DURATIONS_SLICE_BITS + 1)

/* Ready when zeroed. */
struct durations {
	uint64_t count, min, max;
	unsigned __int128 total;
	uint64_t *pages[DURATIONS_PAGES]; /* the slices of one power of two, made on first use */
};

void durations_add(struct durations *d, uint64_t ns, struct arena *a);

/* The least duration that `percent` of them do not exceed; 0 if there are none. */
uint64_t durations_percentile(const struct durations *d, unsigned percent);

/* Adds them all to `h`. */
void durations_to_histogram(const struct durations *d, struct histogram *h);
