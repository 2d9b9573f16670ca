/* Sums, histograms and percentiles. */
#include "check.h"

#include <math.h>

#include "base/sort.h"
#include "stats/distribution.h"

static struct value_number integer(__int128 n)
{
	return (struct value_number){ .is_float = false, .integer = n, .real = (double)n };
}

static struct value_number real(double n)
{
	return (struct value_number){ .is_float = true, .integer = 0, .real = n };
}

static struct summary summarise(const struct value_number *numbers, size_t n)
{
	struct summary s = { 0 };

	for (size_t i = 0; i < n; i++)
		summary_add(&s, &numbers[i]);
	return s;
}

static const char *sum_text(struct test *t, const struct summary *s)
{
	struct out o = { 0 };

	summary_print_sum(&o, s);
	return out_take(&o, &t->arena);
}

static struct value_number number_of(enum vtype_kind kind, unsigned __int128 bits)
{
	struct value_number number = { 0 };

	value_number(value_scalar_type(kind, sizeof(bits)),
		     &(struct value){ .bytes = (const uint8_t *)&bits }, &number);
	return number;
}

TEST(sums_of_64_bit_numbers_are_exact)
{
	struct value_number numbers[] = { integer(UINT64_MAX), integer(INT64_MIN),
					  integer(UINT64_MAX - 1), integer(UINT64_MAX - 2) };
	struct summary s = summarise(numbers, COUNT(numbers));

	CHECK_STR(t, "sum", sum_text(t, &s), "46116860184273879034");
	CHECK(t, "min", s.min.integer == INT64_MIN);
	CHECK(t, "max", s.max.integer == UINT64_MAX);
	CHECK(t, "last", s.last.integer == UINT64_MAX - 2);
}

TEST(sums_of_128_bit_numbers_are_exact)
{
	struct value_number top = number_of(VT_UNSIGNED, ~(unsigned __int128)0);
	struct value_number bottom = number_of(VT_SIGNED, (unsigned __int128)1 << 127);
	struct summary tops = summarise((struct value_number[]){ top, top, top }, 3);
	struct summary bottoms = summarise((struct value_number[]){ bottom, bottom }, 2);

	CHECK_STR(t, "3 * (2^128 - 1)", sum_text(t, &tops),
		  "1020847100762815390390123822295304634365");
	CHECK_STR(t, "-2^128", sum_text(t, &bottoms), "-340282366920938463463374607431768211456");
	CHECK(t, "mean of the greatest",
	      summary_mean(&tops).is_huge && summary_mean(&tops).integer == -1);
	CHECK(t, "mean of the least", summary_mean(&bottoms).integer == bottom.integer);
}

/* Three neighbours at every magnitude: a double cannot tell the larger ones apart. */
TEST(a_mean_lies_between_the_least_and_the_greatest)
{
	for (unsigned power = 1; power < 128; power++) {
		for (int sign = -1; sign <= 1; sign += 2) {
			unsigned __int128 size = ((unsigned __int128)1 << power) + 1;
			unsigned __int128 least = sign < 0 ? 2 - size : size;
			enum vtype_kind kind = sign < 0 ? VT_SIGNED : VT_UNSIGNED;
			struct value_number numbers[] = { number_of(kind, least + 1),
							  number_of(kind, least),
							  number_of(kind, least + 1) };
			struct summary s = summarise(numbers, COUNT(numbers));
			struct value_number mean = summary_mean(&s);

			CHECK(t, "min", s.min.integer == (__int128)least);
			CHECK(t, "max", s.max.integer == (__int128)(least + 1));
			if (mean.is_float && !mean.is_huge)
				CHECK(t, "a fraction",
				      power <= 53 && mean.real >= s.min.real &&
					      mean.real <= s.max.real);
			else
				CHECK(t, "the nearest integer", mean.integer == s.max.integer);
		}
	}
}

TEST(the_mean_of_equal_floats_is_that_float)
{
	static const double values[] = { 0.1, 1e308, -1e308, 5e-324 };

	for (size_t i = 0; i < COUNT(values); i++) {
		struct value_number number = real(values[i]);
		struct summary s = { 0 };

		while (s.count < 100000)
			summary_add(&s, &number);
		CHECK(t, "mean", summary_mean(&s).real == values[i]);
	}
}

TEST(nan_is_neither_least_nor_greatest)
{
	struct value_number numbers[] = { real(NAN), real(2.5), integer(-1), real(NAN) };
	struct summary s = summarise(numbers, COUNT(numbers));

	CHECK(t, "min", s.min.real == -1);
	CHECK(t, "max", s.max.real == 2.5);
	CHECK(t, "sum", isnan(summary_real_sum(&s)));
}

static struct histogram_bin bin_of(struct test *t, struct value_number number)
{
	struct histogram h = { 0 };
	struct histogram_bins bins = { 0 };

	histogram_add(&h, &number);
	histogram_list(&h, &bins);
	CHECK_EQ(t, "one bin", bins.n, 1);
	return bins.at[0];
}

TEST(bins_have_these_edges)
{
	const struct {
		const char *name;
		struct value_number number;
		double low, high;
	} rows[] = {
		{ "0", integer(0), 0, 1 },
		{ "1", integer(1), 1, 2 },
		{ "7", integer(7), 4, 8 },
		{ "-1", integer(-1), -1, 0 },
		{ "-2", integer(-2), -2, -1 },
		{ "-3", integer(-3), -4, -2 },
		{ "-4", integer(-4), -4, -2 },
		{ "greatest u64", integer(UINT64_MAX), 0x1p63, 0x1p64 },
		{ "least s64", integer(INT64_MIN), -0x1p63, -0x1p62 },
		{ "over 64 bits", integer((__int128)1 << 100), 0x1p64, INFINITY },
		{ "0.3", real(0.3), 0.25, 0.5 },
		{ "-0.5", real(-0.5), -0.5, -0.25 },
		{ "tiny", real(1e-300), 0, 0x1p-32 },
		{ "minus infinity", real(-INFINITY), -INFINITY, -0x1p64 },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct histogram_bin bin = bin_of(t, rows[i].number);

		CHECK(t, rows[i].name, bin.low == rows[i].low && bin.high == rows[i].high);
	}
}

TEST(a_bin_holds_its_numbers)
{
	for (int i = 0; i < 5000; i++) {
		int64_t n = bits_signed(test_random(t), 1 + test_random(t) % 52);
		struct value_number number =
			i % 2 ? integer(n)
			      : real(ldexp((double)n, (int)(test_random(t) % 200) - 120));
		struct histogram_bin bin = bin_of(t, number);

		CHECK(t, "inside", bin.low <= number.real && number.real < bin.high);
	}
}

TEST(percentiles_are_within_one_percent)
{
	for (int round = 0; round < 200; round++) {
		size_t n = 1 + test_random(t) % 500;
		unsigned bits = 1 + round % 64, spread = 1 + test_random(t) % bits;
		uint64_t *all = arena_array(&t->arena, n, sizeof(*all));
		struct durations d = { 0 };
		unsigned __int128 total = 0;

		for (size_t i = 0; i < n; i++) {
			all[i] = bits_low(test_random(t), bits - test_random(t) % spread);
			total += all[i];
			durations_add(&d, all[i], &t->arena);
		}
		sort(all, n, sizeof(*all), sort_by_u64);
		CHECK(t, "total", d.total == total);
		CHECK_EQ(t, "min", durations_percentile(&d, 0), all[0]);
		CHECK_EQ(t, "max", durations_percentile(&d, 100), all[n - 1]);
		for (unsigned percent = 1; percent < 100; percent += 7) {
			uint64_t want = all[(n * percent + 99) / 100 - 1];
			uint64_t got = durations_percentile(&d, percent);

			CHECK(t, "error", (got > want ? got - want : want - got) <= want / 100);
		}
	}
}

TEST(durations_fill_the_same_bins_as_numbers)
{
	struct durations d = { 0 };
	struct histogram direct = { 0 }, derived = { 0 };

	for (int i = 0; i < 2000; i++) {
		uint64_t ns = bits_low(test_random(t), i % 65);

		durations_add(&d, ns, &t->arena);
		histogram_add_unsigned(&direct, ns, 1);
	}
	durations_to_histogram(&d, &derived);
	CHECK(t, "counts", memcmp(direct.counts, derived.counts, sizeof(direct.counts)) == 0);
}
