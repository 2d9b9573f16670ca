#include "stats/distribution.h"

#include <math.h>

/* The last, least and greatest of a series of numbers, with their sum. */

static bool is_less(const struct value_number *a, const struct value_number *b)
{
	return a->is_float || b->is_float ? a->real < b->real : a->integer < b->integer;
}

static void add_to_sum(struct value_number *sum, const struct value_number *number)
{
	__int128 exact;

	if (!sum->is_float && !number->is_float &&
	    !__builtin_add_overflow(sum->integer, number->integer, &exact)) {
		sum->integer = exact;
		sum->real = (double)exact;
	} else {
		sum->is_float = true;
		sum->real += number->real;
	}
}

void summary_add(struct summary *s, const struct value_number *number)
{
	/* A NaN has no place in the order, so the first real number replaces it. */
	if (!s->count || isnan(s->min.real) || is_less(number, &s->min))
		s->min = *number;
	if (!s->count || isnan(s->max.real) || is_less(&s->max, number))
		s->max = *number;
	s->last = *number;
	add_to_sum(&s->sum, number);
	s->count++;
}

double summary_mean(const struct summary *s)
{
	return s->count ? s->sum.real / (double)s->count : 0;
}

bool summary_takes(const struct vtype *type)
{
	switch (type->kind) {
	case VT_SIGNED:
	case VT_UNSIGNED:
	case VT_HEX:
	case VT_BOOL:
	case VT_CHAR:
	case VT_FLOAT:
		return true;
	default:
		return false;
	}
}

/* Counts numbers in bins whose edges are powers of two, on both sides of zero. */

/* A bin's step is its distance from zero: 0 for the two bins that touch it. */
static size_t step_of_power(int power)
{
	return (size_t)MIN(MAX(power - HISTOGRAM_LEAST_POWER + 1, 0), HISTOGRAM_SIDE - 1);
}

static int power_of_integer(unsigned __int128 magnitude)
{
	return magnitude >> 64 ? HISTOGRAM_GREATEST_POWER
			       : 63 - __builtin_clzll((uint64_t)magnitude);
}

static size_t bin_of_integer(__int128 number)
{
	if (number == 0)
		return HISTOGRAM_SIDE;
	if (number > 0)
		return HISTOGRAM_SIDE + step_of_power(power_of_integer((unsigned __int128)number));
	/* -4 belongs with -3, since a bin holds its lower edge. */
	int power = number == -1 ? -1 : power_of_integer((unsigned __int128)~number);
	return HISTOGRAM_SIDE - 1 - step_of_power(power);
}

static size_t bin_of_real(double number)
{
	int exponent;

	if (number == 0)
		return HISTOGRAM_SIDE;
	if (isinf(number))
		return number > 0 ? HISTOGRAM_BINS - 1 : 0;
	double fraction = frexp(number, &exponent);
	if (number > 0)
		return HISTOGRAM_SIDE + step_of_power(exponent - 1);
	return HISTOGRAM_SIDE - 1 - step_of_power(exponent - (fraction == -0.5 ? 2 : 1));
}

void histogram_add(struct histogram *h, const struct value_number *number)
{
	if (!number->is_float) {
		h->counts[bin_of_integer(number->integer)]++;
	} else if (isnan(number->real)) {
		h->missing++;
	} else {
		h->counts[bin_of_real(number->real)]++;
		h->has_floats = true;
	}
}

void histogram_add_unsigned(struct histogram *h, uint64_t number, uint64_t times)
{
	h->counts[bin_of_integer(number)] += times;
}

/* The lower edge of a bin, or with HISTOGRAM_BINS the upper edge of the last. */
static double edge(const struct histogram *h, size_t bin)
{
	bool negative = bin < HISTOGRAM_SIDE;
	int step = (int)(negative ? HISTOGRAM_SIDE - bin : bin - HISTOGRAM_SIDE);
	int power = step - 1 + HISTOGRAM_LEAST_POWER;

	if (step == 0)
		return 0;
	if (power < 0 && !h->has_floats)
		return negative ? 0 : 1;
	double magnitude = step == HISTOGRAM_SIDE ? INFINITY : ldexp(1, power);
	return negative ? -magnitude : magnitude;
}

void histogram_list(const struct histogram *h, struct histogram_bins *out)
{
	size_t first = 0, end = COUNT(h->counts);

	while (first < end && !h->counts[first])
		first++;
	while (first < end && !h->counts[end - 1])
		end--;
	out->n = 0;
	for (size_t i = first; i < end; i++) {
		struct histogram_bin bin = { edge(h, i), edge(h, i + 1), h->counts[i] };

		if (bin.low < bin.high)
			out->at[out->n++] = bin;
	}
}

/* The percentiles of any number of durations, within 1%, in at most 30 KiB. */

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
