#include "check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "value/print.h"

static const char *show(struct test *t, enum real_format format, const void *bytes)
{
	struct out o = { 0 };

	real_print(&o, format, bytes);
	return out_take(&o, &t->arena);
}

TEST(doubles)
{
	static const struct {
		double value;
		const char *want;
	} rows[] = {
		{ 0.0, "0" },
		{ -0.0, "-0" },
		{ 19.5, "19.5" },
		{ 100, "100" },
		{ 0.1, "0.1" },
		{ 0.1 + 0.2, "0.30000000000000004" },
		{ 0.0001, "0.0001" },
		{ 0.00001, "1e-05" },
		{ 1e15, "1000000000000000" },
		{ 1e16, "1e+16" },
		{ 1e23, "1e+23" },
		{ 5e-324, "5e-324" },
		{ -1.7976931348623157e308, "-1.7976931348623157e+308" },
		{ 2.2250738585072014e-308, "2.2250738585072014e-308" },
		{ -INFINITY, "-inf" },
		{ NAN, "nan" },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_STR(t, rows[i].want, show(t, REAL_BINARY64, &rows[i].value), rows[i].want);
}

TEST(other_formats)
{
	static const struct {
		enum real_format format;
		const char *hex, *want;
	} rows[] = {
		{ REAL_BINARY32, "cdcccc3d", "0.1" },
		{ REAL_BINARY32, "ffff7f7f", "3.4028235e+38" },
		{ REAL_X87, "cdcccccccccccccc fb3f", "0.1" },
		{ REAL_X87, "0000000000000080 ff7f", "inf" },
		{ REAL_X87, "0000000000000040 ff3f", "nan" },
		{ REAL_X87, "0100000000000000 0000", "4e-4951" },
		{ REAL_BINARY128, "9a99999999999999 999999999999fb3f", "0.1" },
		{ REAL_BINARY128, "0100000000000000 000000000000ff3f",
		  "1.0000000000000000000000000000000002" },
		{ REAL_BINARY128, "0100000000000000 0000000000000000", "6e-4966" },
		{ REAL_BINARY128, "ffffffffffffffff fffffffffffffe7f",
		  "1.189731495357231765085759326628007e+4932" },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_STR(t, rows[i].hex, show(t, rows[i].format, test_cursor(t, rows[i].hex).base),
			  rows[i].want);
}

static int count_digits(const char *text)
{
	int n = 0, last_nonzero = 0;

	for (; *text && *text != 'e'; text++) {
		if (*text >= '1' && *text <= '9')
			last_nonzero = ++n;
		else if (*text == '0' && n)
			n++;
	}
	return last_nonzero;
}

TEST(random_numbers_read_back_and_no_shorter_form_does)
{
	for (int i = 0; i < 20000; i++) {
		double significand = (double)(test_random(t) >> test_random(t) % 64 | 1);
		int range = i % 8 ? 150 : 950, power = (int)(test_random(t) % (2 * range)) - range;
		double value = ldexp(significand, power);
		float single = (float)value;
		const char *text = show(t, REAL_BINARY64, &value);
		char shorter[320];

		CHECK(t, text, strtod(text, NULL) == value);
		snprintf(shorter, sizeof(shorter), "%.*g", count_digits(text) - 1, value);
		CHECK(t, text, count_digits(text) == 1 || strtod(shorter, NULL) != value);
		text = show(t, REAL_BINARY32, &single);
		CHECK(t, text, strtof(text, NULL) == single);
	}
}

TEST(long_doubles_read_back)
{
	enum real_format format = __LDBL_MANT_DIG__ == 64 ? REAL_X87 : REAL_BINARY128;

	for (int i = 0; i < 200; i++) {
		long double value = ldexpl(test_random(t), (int)(test_random(t) % 32700) - 16440);
		const char *text = show(t, format, &value);

		CHECK(t, text, strtold(text, NULL) == value);
	}
}
