/* compress.h - the decoders for compressed debug data. Input is untrusted. */
#pragma once

#include "base/arena.h"
#include "base/progress.h"

/* Each fills exactly `size` bytes of `to` and touches none beyond. False if the stream is damaged,
 * fails its checksum, or holds more or less than that. `progress` may be NULL. */
bool inflate_zlib(struct bytes from, uint8_t *to, size_t size, struct progress *progress);
bool zstd_decode(struct bytes from, uint8_t *to, size_t size);

/* A zlib stream in stages, which end where its blocks do. */
#define INFLATE_HISTORY 32768

struct inflate_place {
	uint64_t bit;      /* of the input */
	size_t size;       /* of the output so far */
	uint32_t checksum; /* of that output */
	bool is_end;
};

bool inflate_begin(struct bytes from, struct inflate_place *place);
/* Goes on until `enough` more bytes are at `to`, or to the stream's end. The earlier output, up
 * to INFLATE_HISTORY bytes of it, must lie just before `to`. False on damage or too little room. */
bool inflate_more(struct bytes from, struct inflate_place *place, uint8_t *to, size_t enough,
		  size_t room);

/* zstd that comes in pieces and leaves in blocks, as perf writes it: a frame need not end. Memory
 * is bounded by the frame's window. One over 128 MB, or a frame with a checksum, counts as damage.
 */
enum zstd_step {
	ZSTD_BLOCK, /* it holds until the next call */
	ZSTD_WANTS_INPUT,
	ZSTD_DAMAGED,
};

struct zstd_stream *zstd_stream_new(void);
void zstd_stream_free(struct zstd_stream *s);
void zstd_stream_feed(struct zstd_stream *s, struct bytes piece); /* copies it */
enum zstd_step zstd_stream_next(struct zstd_stream *s, struct bytes *block);
bool zstd_stream_has_input(const struct zstd_stream *s); /* that is not decoded yet */

/* An xz file states its size at its end. False if it is damaged or larger than `limit`. */
bool xz_decode(struct bytes from, size_t limit, struct arena *a, struct bytes *out);

/* The CRC of zlib, xz and .gnu_debuglink. Start with 0. */
uint32_t crc32_update(uint32_t crc, struct bytes data);
