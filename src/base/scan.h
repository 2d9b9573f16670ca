/* scan.h - searches through bytes with vector instructions; musl's go a word at a time at best. */
#pragma once

#include "base/util.h"

/* The first place from `from` on where `needle`, which is not empty, is; or hay.n. */
size_t scan_for(struct bytes hay, size_t from, struct bytes needle);

/* A filter for many needles at once, by their first bytes. Ready when zeroed. */
#define SCAN_FILTER_BYTES 4

struct scan_filter {
	/* The needles are dealt into eight groups. For each place in a needle, and for each value
	 * of the low and the high half of a byte, a bit for each group that has it there. */
	uint8_t groups[SCAN_FILTER_BYTES][2][16];
};

/* `group` is below 8. The filter is sharpest if a group's needles resemble each other. */
void scan_filter_add(struct scan_filter *f, const uint8_t *needle, unsigned group);
/* The first place from `from` on where a needle may be; or hay.n. */
size_t scan_filter_next(const struct scan_filter *f, struct bytes hay, size_t from);

/* The first place that holds a NUL or `other`; or hay.n. */
size_t scan_for_nul_or(struct bytes hay, uint8_t other);
