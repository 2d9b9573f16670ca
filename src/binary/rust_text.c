/* rust_text.c - the characters beyond ASCII in Rust's symbols. */
#include "binary/rust.h"

#define MAX_CHAR 0x10ffff
#define MAX_IDENTIFIER 256

enum {
	RADIX = 36,
	LEAST_THRESHOLD = 1,
	MOST_THRESHOLD = 26
};

bool rust_put_char(struct out *text, uint64_t code)
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	unsigned tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

	if (code < ' ' || (code >= 0x7f && code < 0xa0) || (code >= 0xd800 && code < 0xe000) ||
	    code > MAX_CHAR)
		return false;
	out_char(text, (char)(leads[tail] | code >> 6 * tail));
	while (tail--)
		out_char(text, (char)(0x80 | (code >> 6 * tail & 0x3f)));
	return true;
}

static bool read_delta(const char **at, const char *end, int bias, uint64_t *delta)
{
	uint64_t weight = 1;

	*delta = 0;
	for (int k = RADIX; *at < end && weight <= UINT32_MAX; k += RADIX) {
		char c = *(*at)++;
		int threshold = MIN(MAX(k - bias, LEAST_THRESHOLD), MOST_THRESHOLD);
		int digit = c >= 'a' ? c - 'a' : c - '0' + 26;

		if (!(c >= 'a' && c <= 'z') && !(c >= '0' && c <= '9'))
			return false;
		*delta += digit * weight;
		if (digit < threshold)
			return true;
		weight *= RADIX - threshold;
	}
	return false;
}

static int next_bias(uint64_t delta, size_t length, bool is_first)
{
	const int span = RADIX - LEAST_THRESHOLD, damp = 700, skew = 38;
	int bias = 0;

	delta /= is_first ? damp : 2;
	for (delta += delta / length; delta > (uint64_t)span * MOST_THRESHOLD / 2; delta /= span)
		bias += RADIX;
	return bias + (int)((span + 1) * delta / (delta + skew));
}

bool rust_put_punycode(struct out *text, const char *encoded, size_t n)
{
	const char *end = encoded + n, *split = memrchr(encoded, '_', n);
	uint32_t chars[MAX_IDENTIFIER];
	uint64_t code = 0x80, place = 0, delta;
	size_t plain = split ? split - encoded : 0, length;
	int bias = 72;

	if (n > MAX_IDENTIFIER)
		return false;
	for (length = 0; length < plain; length++)
		chars[length] = (uint8_t)encoded[length];
	for (const char *at = split ? split + 1 : encoded; at < end; place++) {
		if (!read_delta(&at, end, bias, &delta))
			return false;
		length++;
		bias = next_bias(delta, length, length == plain + 1);
		code += (place + delta) / length;
		place = (place + delta) % length;
		if (code > MAX_CHAR)
			return false;
		memmove(chars + place + 1, chars + place, (length - 1 - place) * sizeof(*chars));
		chars[place] = code;
	}
	for (size_t i = 0; i < length; i++)
		if (!rust_put_char(text, chars[i]))
			return false;
	return true;
}
