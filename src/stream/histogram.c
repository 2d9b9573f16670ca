#include "stream/histogram.h"

#include <math.h>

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
