/* decompress.h - the decoders for compressed debug data. Input is untrusted. */
#pragma once

#include "base/arena.h"

/* Each fills exactly `size` bytes of `to` and touches none beyond. False if the stream is damaged,
 * fails its checksum, or holds more or less than that. */
bool inflate_zlib(struct bytes from, uint8_t *to, size_t size);
bool zstd_decode(struct bytes from, uint8_t *to, size_t size);

/* An xz file states its size at its end. False if it is damaged or larger than `limit`. */
bool xz_decode(struct bytes from, size_t limit, struct arena *a, struct bytes *out);

/* The CRC of zlib, xz and .gnu_debuglink. Start with 0. */
uint32_t crc32_update(uint32_t crc, struct bytes data);
