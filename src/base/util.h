/* util.h - the small helpers that every layer uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)

/* Borrowed bytes. */
struct bytes {
	const uint8_t *at;
	size_t n;
};

struct strings {
	const char **at;
	size_t n, cap;
};

static inline bool str_equal(const char *a, const char *b)
{
	return strcmp(a, b) == 0;
}

/* musl's memcmp() goes a byte at a time. */
static inline bool bytes_equal(const void *a, const void *b, size_t n)
{
	const uint8_t *x = a, *y = b;
	size_t i = 0;

	while (i + 8 <= n && memcmp(x + i, y + i, 8) == 0)
		i += 8;
	while (i < n && x[i] == y[i])
		i++;
	return i == n;
}

/* musl's memcpy() is slow to start, and most copies are short. */
static inline void bytes_copy(void *to, const void *from, size_t n)
{
	uint8_t *x = to;
	const uint8_t *y = from;

	if (__builtin_constant_p(n) || n > 32) {
		memcpy(x, y, n);
	} else if (n >= 16) {
		memcpy(x, y, 16);
		memcpy(x + n - 16, y + n - 16, 16);
	} else if (n >= 8) {
		memcpy(x, y, 8);
		memcpy(x + n - 8, y + n - 8, 8);
	} else {
		for (size_t i = 0; i < n; i++)
			x[i] = y[i];
	}
}

static inline bool str_starts(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool str_ends(const char *text, const char *suffix)
{
	size_t n = strlen(text), tail = strlen(suffix);

	return n >= tail && str_equal(text + n - tail, suffix);
}

static inline const char *path_base(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

/* The low `bits` (0 to 64) of `value`. */
static inline uint64_t bits_low(uint64_t value, unsigned bits)
{
	return bits >= 64 ? value : value & ((UINT64_C(1) << bits) - 1);
}

static inline int64_t bits_signed(uint64_t value, unsigned bits)
{
	uint64_t sign = bits - 1 < 63 ? UINT64_C(1) << (bits - 1) : 0;

	return (int64_t)((bits_low(value, bits) ^ sign) - sign);
}

/* An unaligned number of up to 8 bytes. Every supported host and file is little-endian. */
static inline uint64_t load_le(const void *at, size_t size)
{
	const uint8_t *bytes = at;
	uint64_t value = 0;
	uint32_t half;

	if (size >= 8) {
		memcpy(&value, at, 8);
	} else if (size == 4) {
		memcpy(&half, at, 4);
		value = half;
	} else {
		while (size--)
			value = value << 8 | bytes[size];
	}
	return value;
}

static inline uint64_t round_up(uint64_t n, uint64_t step)
{
	return (n + step - 1) / step * step;
}
