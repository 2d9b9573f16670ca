#include "stats/distribution.h"

#include <math.h>

/* The last, least and greatest of a series of numbers, with their sum. */

/* From here up, not every integer is a double. */
#define LEAST_SPARSE_DOUBLE ((unsigned __int128)1 << 53)
#define DIGITS_PER_WORD 19
#define WORD_OF_DIGITS UINT64_C(10000000000000000000)

static bool is_integer(const struct value_number *number)
{
	return !number->is_float || number->is_huge;
}

static bool is_less(const struct value_number *a, const struct value_number *b)
{
	if (!is_integer(a) || !is_integer(b))
		return a->real < b->real;
	return a->is_huge == b->is_huge ? a->integer < b->integer : b->is_huge;
}

static void add_integer(struct summary_integer *sum, struct summary_integer more)
{
	sum->high += more.high + __builtin_add_overflow(sum->low, more.low, &sum->low);
}

static bool is_negative(struct summary_integer n)
{
	return n.high >> 63;
}

static struct summary_integer magnitude_of(struct summary_integer n)
{
	struct summary_integer negated = { .low = -n.low, .high = ~n.high + !n.low };

	return is_negative(n) ? negated : n;
}

/* Divides a magnitude in place, and gives the remainder. */
static uint64_t divide(struct summary_integer *n, uint64_t by)
{
	unsigned __int128 middle = (unsigned __int128)(n->high % by) << 64 | n->low >> 64;
	unsigned __int128 bottom = (middle % by) << 64 | (uint64_t)n->low;

	n->high /= by;
	n->low = (middle / by) << 64 | bottom / by;
	return (uint64_t)(bottom % by);
}

/* A NaN has no place in the order, so the first real number replaces it. */
static void widen_bounds(struct summary *s, const struct value_number *least,
			 const struct value_number *greatest)
{
	if (!s->count || isnan(s->min.real) || is_less(least, &s->min))
		s->min = *least;
	if (!s->count || isnan(s->max.real) || is_less(&s->max, greatest))
		s->max = *greatest;
}

void summary_add(struct summary *s, const struct value_number *number)
{
	widen_bounds(s, number, number);
	if (is_integer(number)) {
		uint64_t sign = number->integer < 0 && !number->is_huge ? UINT64_MAX : 0;

		add_integer(&s->integer_sum,
			    (struct summary_integer){ .low = (unsigned __int128)number->integer,
						      .high = sign });
	} else {
		s->has_floats = true;
		s->float_sum += number->real;
	}
	s->last = *number;
	s->count++;
}

void summary_merge(struct summary *into, const struct summary *from)
{
	into->missing += from->missing;
	if (!from->count)
		return;
	widen_bounds(into, &from->min, &from->max);
	if (!into->count || from->last_order > into->last_order) {
		into->last = from->last;
		into->last_order = from->last_order;
	}
	add_integer(&into->integer_sum, from->integer_sum);
	into->has_floats |= from->has_floats;
	into->float_sum += from->float_sum;
	into->count += from->count;
}

static long double whole_sum(const struct summary *s)
{
	struct summary_integer n = magnitude_of(s->integer_sum);
	long double size = ldexpl((long double)n.high, 128) + (long double)n.low;

	return s->float_sum + (is_negative(s->integer_sum) ? -size : size);
}

double summary_real_sum(const struct summary *s)
{
	return (double)whole_sum(s);
}

static struct value_number integer_mean(const struct summary *s)
{
	struct summary_integer n = magnitude_of(s->integer_sum);
	uint64_t rest = divide(&n, s->count);
	bool negative = is_negative(s->integer_sum);

	if (rest && n.low < LEAST_SPARSE_DOUBLE) {
		double size = (double)n.low + (double)rest / (double)s->count;

		return (struct value_number){ .is_float = true, .real = negative ? -size : size };
	}
	n.low += rest >= s->count - rest;

	bool is_huge = !negative && n.low >> 127;
	return (struct value_number){ .is_float = is_huge,
				      .integer = (__int128)(negative ? -n.low : n.low),
				      .real = negative ? -(double)n.low : (double)n.low,
				      .is_huge = is_huge };
}

struct value_number summary_mean(const struct summary *s)
{
	if (!s->count)
		return (struct value_number){ 0 };
	if (!s->has_floats)
		return integer_mean(s);

	/* Each addition rounds, which can take the mean of equal numbers just past them. */
	struct value_number mean = { .is_float = true, .real = (double)(whole_sum(s) / s->count) };
	return is_less(&mean, &s->min) ? s->min : is_less(&s->max, &mean) ? s->max : mean;
}

void summary_print_sum(struct out *o, const struct summary *s)
{
	struct summary_integer n = magnitude_of(s->integer_sum);
	uint64_t words[4];
	size_t n_words = 0;

	do
		words[n_words++] = divide(&n, WORD_OF_DIGITS);
	while (n.low || n.high);
	out_str(o, is_negative(s->integer_sum) ? "-" : "");
	out_u64(o, words[--n_words]);
	while (n_words)
		out_padded(o, words[--n_words], DIGITS_PER_WORD, '0');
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
		h->has_floats |= !number->is_huge;
	}
}

void histogram_add_unsigned(struct histogram *h, uint64_t number, uint64_t times)
{
	h->counts[bin_of_integer(number)] += times;
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
	for (size_t i = 0; i < COUNT(into->counts); i++)
		into->counts[i] += from->counts[i];
	into->missing += from->missing;
	into->has_floats |= from->has_floats;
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
		struct histogram_bin bin = { .low = edge(h, i),
					     .high = edge(h, i + 1),
					     .count = h->counts[i] };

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

void durations_merge(struct durations *into, const struct durations *from, struct arena *a)
{
	if (!from->count)
		return;
	for (size_t page = 0; page < DURATIONS_PAGES; page++) {
		if (from->pages[page] && !into->pages[page])
			into->pages[page] = arena_array(a, SLICES, sizeof(uint64_t));
		for (size_t slice = 0; from->pages[page] && slice < SLICES; slice++)
			into->pages[page][slice] += from->pages[page][slice];
	}
	into->min = into->count ? MIN(into->min, from->min) : from->min;
	into->max = MAX(into->max, from->max);
	into->total += from->total;
	into->count += from->count;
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
