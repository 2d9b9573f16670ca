/* zstd_entropy.h - the FSE and Huffman codes of Zstandard (RFC 8878, section 4). */
#pragma once

#include "base/cursor.h"

#define ZSTD_MAX_FSE_BITS 9
#define ZSTD_MAX_FSE_SYMBOLS 53
#define ZSTD_HUFFMAN_BITS 11

/* Reads from the last byte towards the first. Past the first it gives zeros, and `left` falls
 * below 0, so one test at the end finds any overrun. */
struct zstd_bits {
	const uint8_t *start;
	int64_t left;
	uint64_t window; /* the next bit is the highest */
};

/* Makes 57 bits ready. */
static inline void zstd_bits_refill(struct zstd_bits *b)
{
	if (__builtin_expect(b->left > 56, 1))
		b->window = load_le(b->start + ((b->left - 57) >> 3), 8) << (-b->left & 7);
	else if (b->left > 0)
		b->window = load_le(b->start, (b->left + 7) >> 3) << (64 - b->left);
	else
		b->window = 0;
}

/* The highest set bit of the last byte marks the start. */
static inline struct zstd_bits zstd_bits_open(struct bytes data)
{
	struct zstd_bits b = { data.at, -1 };

	if (data.n && data.at[data.n - 1])
		b.left = (int64_t)(data.n - 1) * 8 + 31 - __builtin_clz(data.at[data.n - 1]);
	zstd_bits_refill(&b);
	return b;
}

static inline size_t zstd_bits_take(struct zstd_bits *b, unsigned n)
{
	uint64_t value = b->window >> 1 >> (63 - n);

	b->window <<= n;
	b->left -= n;
	return value;
}

struct zstd_state {
	uint32_t value; /* the symbol, until the table's user turns it into a base value */
	uint16_t next;
	uint8_t next_bits, extra_bits;
};

struct zstd_fse {
	unsigned bits;
	struct zstd_state states[1 << ZSTD_MAX_FSE_BITS];
};

struct zstd_huffman {
	struct {
		uint8_t symbol, bits;
	} entries[1 << ZSTD_HUFFMAN_BITS];
};

/* `shares` add up to 1 << bits, where -1 is a share of 1 that is rarer still. */
void zstd_entropy_build_fse(struct zstd_fse *table, unsigned bits, const int16_t *shares,
			    unsigned symbols);

/* Each is false on damage. */
bool zstd_entropy_read_fse(struct zstd_fse *table, struct cursor *c, unsigned max_bits,
			   unsigned max_symbols);
bool zstd_entropy_read_huffman(struct zstd_huffman *table, struct cursor *c);
bool zstd_entropy_decode_literals(const struct zstd_huffman *table, struct cursor *c,
				  bool four_streams, uint8_t *to, size_t n);
