/* cursor.h - the one checked reader for untrusted bytes. Failure sticks: later reads give 0, so a
 * caller reads a whole record and tests `bad` once. */
#pragma once

#include "base/util.h"

struct cursor {
	const uint8_t *base;
	size_t pos, len;
	bool bad;
};

static inline struct cursor cursor_over(const void *at, size_t n)
{
	return (struct cursor){ .base = at, .len = n };
}

static inline struct cursor cursor_at(struct bytes bytes, uint64_t pos)
{
	bool past = pos > bytes.n;

	return (struct cursor){
		.base = bytes.at, .pos = past ? bytes.n : pos, .len = bytes.n, .bad = past
	};
}

static inline size_t cursor_left(const struct cursor *c)
{
	return c->bad ? 0 : c->len - c->pos;
}

static inline void cursor_seek(struct cursor *c, uint64_t pos)
{
	if (pos > c->len)
		c->bad = true;
	else
		c->pos = pos;
}

static inline const uint8_t *cursor_take(struct cursor *c, uint64_t n)
{
	if (c->bad || n > c->len - c->pos) {
		c->bad = true;
		return NULL;
	}
	c->pos += n;
	return c->base ? c->base + (c->pos - n) : NULL;
}

static inline struct bytes cursor_bytes(struct cursor *c, uint64_t n)
{
	const uint8_t *at = cursor_take(c, n);

	return (struct bytes){ at, at ? n : 0 };
}

/* The next `n` bytes as a cursor of their own. */
static inline struct cursor cursor_sub(struct cursor *c, uint64_t n)
{
	struct bytes part = cursor_bytes(c, n);

	return (struct cursor){ .base = part.at, .pos = 0, .len = part.n, .bad = c->bad };
}

static inline uint64_t cursor_uint(struct cursor *c, size_t size)
{
	const uint8_t *at = cursor_take(c, size);

	return at ? load_le(at, size) : 0;
}

static inline uint8_t cursor_u8(struct cursor *c)
{
	return (uint8_t)cursor_uint(c, 1);
}

static inline uint16_t cursor_u16(struct cursor *c)
{
	return (uint16_t)cursor_uint(c, 2);
}

static inline uint32_t cursor_u32(struct cursor *c)
{
	return (uint32_t)cursor_uint(c, 4);
}

static inline uint64_t cursor_u64(struct cursor *c)
{
	return cursor_uint(c, 8);
}

uint64_t cursor_uleb_long(struct cursor *c);

static inline uint64_t cursor_uleb(struct cursor *c)
{
	if (cursor_left(c) && c->base[c->pos] < 0x80)
		return c->base[c->pos++];

	struct cursor copy = *c; /* lets the caller's stay in registers */
	uint64_t value = cursor_uleb_long(&copy);
	*c = copy;
	return value;
}

int64_t cursor_sleb(struct cursor *c);

/* A NUL-terminated string in place; "" on failure. */
const char *cursor_string(struct cursor *c);
