/* real.h - binary floating-point numbers as the shortest decimal that reads back as the same
 * number. Works on the bits alone, so the host's own long double plays no part. */
#pragma once

#include "base/out.h"

enum real_format {
	REAL_BINARY32,
	REAL_BINARY64,
	REAL_X87, /* 10 bytes */
	REAL_BINARY128,
};

bool real_is_finite(enum real_format format, const uint8_t *bytes);

/* As in 19.5, 100, -0, 0.001, 1e+16, 2.5e-07, inf, -inf, nan. */
void real_print(struct out *o, enum real_format format, const uint8_t *bytes);
