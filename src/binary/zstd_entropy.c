#include "binary/zstd_entropy.h"

#define WEIGHT_FSE_BITS 6
#define MAX_WEIGHTS 255 /* one more is implied */

static unsigned floor_log2(unsigned n)
{
	return 31 - __builtin_clz(n);
}

void zstd_entropy_build_fse(struct zstd_fse *table, unsigned bits, const int16_t *shares,
			    unsigned symbols)
{
	unsigned size = 1u << bits, common = size, place = 0;
	unsigned stride = size / 2 + size / 8 + 3;
	uint16_t rank[ZSTD_MAX_FSE_SYMBOLS] = { 0 };

	table->bits = bits;
	for (unsigned s = 0; s < symbols; s++) {
		rank[s] = shares[s] < 0 ? 1 : shares[s];
		if (shares[s] < 0)
			table->states[--common].value = s;
	}
	for (unsigned s = 0; s < symbols; s++) {
		for (int i = 0; i < shares[s]; i++) {
			table->states[place].value = s;
			do
				place = (place + stride) & (size - 1);
			while (place >= common);
		}
	}
	for (unsigned i = 0; i < size; i++) {
		struct zstd_state *state = &table->states[i];
		unsigned n = rank[state->value]++;

		state->next_bits = bits - floor_log2(n);
		state->next = (n << state->next_bits) - size;
	}
}

/* Unlike the streams, a table's description is read forwards. */
struct forward_bits {
	struct cursor *in;
	uint32_t bits;
	unsigned count;
};

static unsigned take_forward(struct forward_bits *f, unsigned n)
{
	for (; f->count < n; f->count += 8)
		f->bits |= (uint32_t)cursor_u8(f->in) << f->count;
	unsigned value = bits_low(f->bits, n);

	f->bits >>= n;
	f->count -= n;
	return value;
}

/* A number from 0 to `most`; the small ones take a bit less. */
static unsigned take_bounded(struct forward_bits *f, unsigned most)
{
	unsigned bits = floor_log2(most), spare = (2u << bits) - 1 - most;
	unsigned value = take_forward(f, bits);

	return value >= spare && take_forward(f, 1) ? value + (1u << bits) - spare : value;
}

bool zstd_entropy_read_fse(struct zstd_fse *table, struct cursor *c, unsigned max_bits,
			   unsigned max_symbols)
{
	struct forward_bits f = { c };
	int16_t shares[ZSTD_MAX_FSE_SYMBOLS] = { 0 };
	unsigned bits = 5 + take_forward(&f, 4), n = 0, left = 1u << bits;

	if (bits > max_bits)
		return false;
	while (left && n < max_symbols) {
		int share = (int)take_bounded(&f, left + 1) - 1;

		shares[n++] = share;
		left -= share < 0 ? 1 : share;
		for (unsigned zeros = 3; !share && zeros == 3; n += zeros)
			zeros = take_forward(&f, 2);
	}
	if (left || c->bad)
		return false;
	zstd_entropy_build_fse(table, bits, shares, n);
	return true;
}

/* Two states take turns until the bits run out. Gives the count, or 0. */
static unsigned read_coded_weights(struct cursor c, uint8_t *weights)
{
	struct zstd_fse table = { 0 };

	if (!zstd_entropy_read_fse(&table, &c, WEIGHT_FSE_BITS, ZSTD_HUFFMAN_BITS + 1))
		return 0;
	struct zstd_bits b = zstd_bits_open(cursor_bytes(&c, cursor_left(&c)));
	size_t turns[2];

	turns[0] = zstd_bits_take(&b, table.bits);
	turns[1] = zstd_bits_take(&b, table.bits);
	for (unsigned n = 0; n + 2 <= MAX_WEIGHTS && b.left >= 0; n++) {
		const struct zstd_state *state = &table.states[turns[n % 2]];

		weights[n] = state->value;
		zstd_bits_refill(&b);
		turns[n % 2] = state->next + zstd_bits_take(&b, state->next_bits);
		if (b.left < 0) {
			weights[n + 1] = table.states[turns[(n + 1) % 2]].value;
			return n + 2;
		}
	}
	return 0;
}

static unsigned read_weights(struct cursor *c, uint8_t *weights)
{
	unsigned header = cursor_u8(c);

	if (header < 128)
		return read_coded_weights(cursor_sub(c, header), weights);
	for (unsigned i = 0; i < header - 127; i += 2) {
		uint8_t pair = cursor_u8(c);

		weights[i] = pair >> 4;
		weights[i + 1] = pair & 15;
	}
	return c->bad ? 0 : header - 127;
}

bool zstd_entropy_read_huffman(struct zstd_huffman *table, struct cursor *c)
{
	uint8_t weights[MAX_WEIGHTS + 1] = { 0 };
	unsigned n = read_weights(c, weights), total = 0, place = 0;

	for (unsigned s = 0; s < n; s++)
		total += 1u << weights[s] >> 1;
	if (!total)
		return false;
	unsigned longest = floor_log2(total) + 1, rest = (1u << longest) - total;

	if (longest > ZSTD_HUFFMAN_BITS || (rest & (rest - 1)))
		return false;
	weights[n++] = floor_log2(rest) + 1;
	for (unsigned weight = 1; weight <= longest; weight++) {
		unsigned bits = longest + 1 - weight, span = 1u << (ZSTD_HUFFMAN_BITS - bits);

		for (unsigned s = 0; s < n; s++) {
			for (unsigned i = 0; weights[s] == weight && i < span; i++) {
				table->entries[place].symbol = s;
				table->entries[place++].bits = bits;
			}
		}
	}
	return true;
}

static inline uint8_t take_literal(const struct zstd_huffman *table, struct zstd_bits *b)
{
	size_t index = b->window >> (64 - ZSTD_HUFFMAN_BITS);

	zstd_bits_take(b, table->entries[index].bits);
	return table->entries[index].symbol;
}

static bool finish_stream(const struct zstd_huffman *table, struct zstd_bits b, uint8_t *to,
			  size_t n)
{
	if (!b.start)
		return false;
	for (size_t i = 0; i < n; i++) {
		zstd_bits_refill(&b);
		to[i] = take_literal(table, &b);
	}
	return b.left == 0;
}

/* The streams advance together, so that their look-ups overlap. */
static bool decode_four_streams(const struct zstd_huffman *table, struct cursor *c, uint8_t *to,
				size_t n)
{
	enum {
		PER_REFILL = 5
	};
	struct cursor sizes = cursor_sub(c, 6);
	struct zstd_bits b[4];
	size_t quarter = (n + 3) / 4, last = n - 3 * quarter, done = 0;
	bool ok = true;

	for (int k = 0; k < 4; k++)
		b[k] = zstd_bits_open(cursor_bytes(c, k < 3 ? cursor_u16(&sizes) : cursor_left(c)));
	if (c->bad || 3 * quarter > n)
		return false;
	for (; done + PER_REFILL <= last; done += PER_REFILL) {
#pragma GCC unroll 4
		for (int k = 0; k < 4; k++) {
			struct zstd_bits stream = b[k];

			zstd_bits_refill(&stream);
#pragma GCC unroll 5
			for (int i = 0; i < PER_REFILL; i++)
				to[k * quarter + done + i] = take_literal(table, &stream);
			b[k].left = stream.left;
		}
	}
	for (int k = 0; k < 4; k++)
		ok &= finish_stream(table, b[k], to + k * quarter + done,
				    (k < 3 ? quarter : last) - done);
	return ok;
}

bool zstd_entropy_decode_literals(const struct zstd_huffman *table, struct cursor *c,
				  bool four_streams, uint8_t *to, size_t n)
{
	if (four_streams)
		return decode_four_streams(table, c, to, n);
	return finish_stream(table, zstd_bits_open(cursor_bytes(c, cursor_left(c))), to, n);
}
