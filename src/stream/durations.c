#include "stream/durations.h"

#define SLICES (UINT64_C(1) << DURATIONS_SLICE_BITS)

/* Page 0 holds 0 to 63 exactly. Page p starts at 64 << (p - 1), in slices of 1 << (p - 1). */
static uint64_t slice_middle(size_t page, size_t slice)
{
	if (page == 0)
		return slice;
	uint64_t width = UINT64_C(1) << (page - 1);
	return (SLICES + slice) * width + width / 2;
}

void durations_add(struct durations *d, uint64_t ns, struct arena *a)
{
	size_t page = ns < SLICES ? 0 : 64 - DURATIONS_SLICE_BITS - (size_t)__builtin_clzll(ns);
	size_t slice = page ? (ns >> (page - 1)) - SLICES : ns;

	if (!d->pages[page])
		d->pages[page] = arena_array(a, SLICES, sizeof(uint64_t));
	d->pages[page][slice]++;
	d->min = d->count ? MIN(d->min, ns) : ns;
	d->max = MAX(d->max, ns);
	d->total += ns;
	d->count++;
}

uint64_t durations_percentile(const struct durations *d, unsigned percent)
{
	uint64_t rank = (uint64_t)(((unsigned __int128)d->count * percent + 99) / 100), seen = 0;

	if (rank <= 1)
		return d->min;
	if (rank >= d->count)
		return d->max;
	for (size_t page = 0; page < DURATIONS_PAGES; page++) {
		for (size_t slice = 0; d->pages[page] && slice < SLICES; slice++) {
			seen += d->pages[page][slice];
			if (seen >= rank)
				return MIN(MAX(slice_middle(page, slice), d->min), d->max);
		}
	}
	return d->max;
}

void durations_to_histogram(const struct durations *d, struct histogram *h)
{
	for (size_t page = 0; page < DURATIONS_PAGES; page++)
		for (size_t slice = 0; d->pages[page] && slice < SLICES; slice++)
			histogram_add_unsigned(h, slice_middle(page, slice), d->pages[page][slice]);
}
