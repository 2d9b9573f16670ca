#include "base/cursor.h"

uint64_t cursor_uleb_long(struct cursor *c)
{
	uint64_t value = 0;

	/* Up to nine bytes cannot overflow. */
	for (size_t i = 0, n = MIN(cursor_left(c), 9); i < n; i++) {
		uint8_t byte = c->base[c->pos + i];

		value |= (uint64_t)(byte & 0x7f) << 7 * i;
		if (byte < 0x80) {
			c->pos += i + 1;
			return value;
		}
	}
	value = 0;
	for (unsigned shift = 0; !c->bad; shift = MIN(shift + 7, 64)) {
		uint8_t byte = cursor_u8(c);
		uint64_t bits = byte & 0x7f;

		if (shift < 64 ? bits << shift >> shift != bits : bits != 0)
			c->bad = true;
		else if (shift < 64)
			value |= bits << shift;
		if (!(byte & 0x80))
			break;
	}
	return c->bad ? 0 : value;
}

int64_t cursor_sleb(struct cursor *c)
{
	uint64_t value = 0;
	unsigned shift = 0;
	uint8_t byte;

	do {
		byte = cursor_u8(c);
		if (shift < 64)
			value |= (uint64_t)(byte & 0x7f) << shift;
		shift = MIN(shift + 7, 64);
	} while (byte & 0x80);
	return c->bad ? 0 : bits_signed(value, shift);
}

const char *cursor_string(struct cursor *c)
{
	size_t left = cursor_left(c);
	const uint8_t *end = left ? memchr(c->base + c->pos, 0, left) : NULL;

	if (!end) {
		c->bad = true;
		return "";
	}
	const char *text = (const char *)c->base + c->pos;
	c->pos = (size_t)(end - c->base) + 1;
	return text;
}
