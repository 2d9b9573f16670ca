/* The digits come from Steele and White's free-format method: the number is an exact fraction,
 * and digits are taken from it until what is left falls inside the interval that rounds to it. */
#include "view/real.h"

#define MAX_LIMBS 264 /* the 2^16494 under the least binary128, and some room */
#define MAX_DIGITS 40
#define FIXED_FROM (-3)
#define FIXED_UP_TO 16

/* Lets the compiler unroll the two-limb case, which covers most numbers. */
#define SPECIALISED static inline __attribute__((always_inline))

typedef unsigned __int128 wide;

static const struct layout {
	unsigned size, fraction_bits, exponent_bits;
	bool stores_leading_bit;
} layouts[] = {
	[REAL_BINARY32] = { 4, 23, 8, false },
	[REAL_BINARY64] = { 8, 52, 11, false },
	[REAL_X87] = { 10, 63, 15, true },
	[REAL_BINARY128] = { 16, 112, 15, false },
};

/* significand * 2^exponent */
struct binary {
	wide significand;
	int exponent;
	bool negative, infinite, nan;
	bool closer_below; /* at a power of two, the lower neighbour is half as far */
};

/* 0.DIGITS * 10^point */
struct decimal {
	char digits[MAX_DIGITS];
	int n, point;
};

static struct binary decode(enum real_format format, const uint8_t *bytes)
{
	const struct layout *l = &layouts[format];
	wide bits = load_le(bytes, l->size), leading = (wide)1 << l->fraction_bits;

	if (l->size > 8)
		bits |= (wide)load_le(bytes + 8, l->size - 8) << 64;

	unsigned significand_bits = l->fraction_bits + l->stores_leading_bit;
	int top = (1 << l->exponent_bits) - 1;
	int biased = (int)(bits >> significand_bits) & top;
	wide fraction = bits & (leading - 1);
	bool has_leading = l->stores_leading_bit ? (bits & leading) != 0 : biased != 0;

	return (struct binary){
		.significand = has_leading ? fraction | leading : fraction,
		.exponent = MAX(biased, 1) - top / 2 - (int)l->fraction_bits,
		.negative = bits >> (significand_bits + l->exponent_bits),
		.infinite = biased == top && !fraction,
		/* The x87 takes a large number without its leading bit as invalid. */
		.nan = (biased == top && fraction) || (biased && !has_leading),
		.closer_below = !fraction && biased > 1,
	};
}

SPECIALISED void big_set(uint64_t *big, size_t n, wide value, unsigned shift)
{
	for (size_t i = 0; i < n; i++) {
		long from = (long)i * 64 - shift;

		if (from <= -64 || from >= 128)
			big[i] = 0;
		else
			big[i] = (uint64_t)(from < 0 ? value << -from : value >> from);
	}
}

SPECIALISED void big_multiply(uint64_t *big, size_t n, uint64_t factor)
{
	wide carry = 0;

	for (size_t i = 0; i < n; i++, carry >>= 64) {
		carry += (wide)big[i] * factor;
		big[i] = (uint64_t)carry;
	}
}

SPECIALISED void big_scale(uint64_t *big, size_t n, int power_of_ten)
{
	uint64_t factor = 1;

	for (; power_of_ten >= 19; power_of_ten -= 19)
		big_multiply(big, n, UINT64_C(10000000000000000000));
	while (power_of_ten-- > 0)
		factor *= 10;
	big_multiply(big, n, factor);
}

SPECIALISED void big_subtract(uint64_t *big, const uint64_t *less, size_t n)
{
	uint64_t borrow = 0;

	for (size_t i = 0; i < n; i++) {
		wide difference = (wide)big[i] - less[i] - borrow;

		big[i] = (uint64_t)difference;
		borrow = (uint64_t)(difference >> 127);
	}
}

SPECIALISED int big_compare(const uint64_t *a, const uint64_t *b, size_t n)
{
	while (n--)
		if (a[n] != b[n])
			return a[n] < b[n] ? -1 : 1;
	return 0;
}

/* Compares a + b with c. */
SPECIALISED int big_compare_sum(const uint64_t *a, const uint64_t *b, const uint64_t *c, size_t n)
{
	wide carry = 0;
	int order = 0;

	for (size_t i = 0; i < n; i++, carry >>= 64) {
		carry += (wide)a[i] + b[i];
		if ((uint64_t)carry != c[i])
			order = (uint64_t)carry < c[i] ? -1 : 1;
	}
	return order;
}

static int bit_length(wide value)
{
	uint64_t high = (uint64_t)(value >> 64);

	return high ? 128 - __builtin_clzll(high) : 64 - __builtin_clzll((uint64_t)value);
}

/* The number is rest/unit; the midpoints to its neighbours lie above/unit and below/unit away.
 * `room` holds these four numbers, of `n` limbs each. */
SPECIALISED void find_digits(const struct binary *b, uint64_t *room, size_t n, struct decimal *d)
{
	uint64_t *rest = room, *unit = room + n, *above = room + 2 * n, *below = room + 3 * n;
	unsigned up = MAX(b->exponent, 0), down = MAX(-b->exponent, 0);
	/* A midpoint itself reads back as the even neighbour. */
	int slack = !(b->significand & 1);

	big_set(rest, n, b->significand, up + 2);
	big_set(unit, n, 4, down);
	big_set(above, n, 2, up);
	big_set(below, n, b->closer_below ? 1 : 2, up);

	/* Never too high, and raised below. */
	d->point = (int)((bit_length(b->significand) + b->exponent - 1) * 0.30102999566398120);
	big_scale(unit, n, d->point);
	big_scale(rest, n, -d->point);
	big_scale(above, n, -d->point);
	big_scale(below, n, -d->point);
	for (; big_compare_sum(rest, above, unit, n) + slack > 0; d->point++)
		big_multiply(unit, n, 10);

	for (bool done = false; !done && d->n < MAX_DIGITS;) {
		int digit = 0;

		big_multiply(rest, n, 10);
		big_multiply(above, n, 10);
		big_multiply(below, n, 10);
		for (; big_compare(rest, unit, n) >= 0; digit++)
			big_subtract(rest, unit, n);

		bool down_fits = big_compare(rest, below, n) - slack < 0;
		bool up_fits = big_compare_sum(rest, above, unit, n) + slack > 0;
		if (up_fits && (!down_fits || big_compare_sum(rest, rest, unit, n) + digit % 2 > 0))
			digit++;
		d->digits[d->n++] = (char)('0' + digit);
		done = down_fits || up_fits;
	}
}

static void to_decimal(const struct binary *b, struct decimal *d)
{
	uint64_t room[4 * MAX_LIMBS];
	int bits = MAX(bit_length(b->significand) + MAX(b->exponent, 0), -b->exponent) + 12;

	if (bits <= 128)
		find_digits(b, room, 2, d);
	else
		find_digits(b, room, (size_t)bits / 64 + 1, d);
}

static void print_scientific(struct out *o, const struct decimal *d)
{
	int exponent = d->point - 1;

	out_char(o, d->digits[0]);
	if (d->n > 1)
		out_char(o, '.');
	out_bytes(o, d->digits + 1, d->n - 1);
	out_str(o, exponent < 0 ? "e-" : "e+");
	out_padded(o, exponent < 0 ? -exponent : exponent, 2, '0');
}

static void print_decimal(struct out *o, const struct decimal *d)
{
	if (d->point < FIXED_FROM || d->point > MAX(FIXED_UP_TO, d->n)) {
		print_scientific(o, d);
	} else if (d->point <= 0) {
		out_str(o, "0.");
		out_repeat(o, '0', -d->point);
		out_bytes(o, d->digits, d->n);
	} else if (d->point >= d->n) {
		out_bytes(o, d->digits, d->n);
		out_repeat(o, '0', d->point - d->n);
	} else {
		out_bytes(o, d->digits, d->point);
		out_char(o, '.');
		out_bytes(o, d->digits + d->point, d->n - d->point);
	}
}

bool real_is_finite(enum real_format format, const uint8_t *bytes)
{
	struct binary b = decode(format, bytes);

	return !b.nan && !b.infinite;
}

void real_print(struct out *o, enum real_format format, const uint8_t *bytes)
{
	struct binary b = decode(format, bytes);
	struct decimal d = { 0 };

	if (b.negative && !b.nan)
		out_char(o, '-');
	if (b.nan || b.infinite) {
		out_str(o, b.nan ? "nan" : "inf");
	} else if (!b.significand) {
		out_char(o, '0');
	} else {
		to_decimal(&b, &d);
		print_decimal(o, &d);
	}
}
