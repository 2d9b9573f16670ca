/* lzma2.h - the compression inside an xz block. */
#pragma once

#include "base/cursor.h"

/* Reads chunks up to the end mark. False unless they fill exactly `size` bytes of `to`. */
bool lzma2_decode(struct cursor *c, uint8_t *to, size_t size);
