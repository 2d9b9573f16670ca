/* match.h - the copy that every LZ77 decoder needs: repeat earlier output, which may overlap. */
#pragma once

#include "base/util.h"

/* How far past its end a wide copy may write. */
#define MATCH_SLACK 32

static inline void match_copy_exact(uint8_t *to, size_t distance, size_t length)
{
	const uint8_t *from = to - distance;

	for (size_t i = 0; i < length; i++)
		to[i] = from[i];
}

/* The caller has checked `distance`, and that there is room for `length` + MATCH_SLACK. */
static inline void match_copy_wide(uint8_t *to, size_t distance, size_t length)
{
	const uint8_t *from = to - distance, *end = to + length;

	if (distance >= 16) {
		do {
			memcpy(to, from, 16);
			memcpy(to + 16, from + 16, 16);
			to += 32;
			from += 32;
		} while (to < end);
		return;
	}
	if (distance < 8) {
		/* Once a word is out, a multiple of the period keeps whole words apart. */
		static const uint8_t widened[8] = { 0, 8, 8, 9, 8, 10, 12, 14 };

		match_copy_exact(to, distance, 8);
		to += 8;
		from = to - widened[distance];
	}
	do {
		memcpy(to, from, 8);
		memcpy(to + 8, from + 8, 8);
		to += 16;
		from += 16;
	} while (to < end);
}
