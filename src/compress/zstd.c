/* zstd.c - the Zstandard decoder: entropy codes first, then blocks and frames. */
#include <stdlib.h>

#include "base/cursor.h"
#include "base/out.h"
#include "compress/compress.h"
#include "compress/match.h"

/* The FSE and Huffman codes of Zstandard (RFC 8878, section 4). */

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

#define WEIGHT_FSE_BITS 6
#define MAX_WEIGHTS 255 /* one more is implied */

static unsigned floor_log2(unsigned n)
{
	return 31 - __builtin_clz(n);
}

/* `shares` add up to 1 << bits, where -1 is a share of 1 that is rarer still. */
static void zstd_entropy_build_fse(struct zstd_fse *table, unsigned bits, const int16_t *shares,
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

/* Each is false on damage. */
static bool zstd_entropy_read_fse(struct zstd_fse *table, struct cursor *c, unsigned max_bits,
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

static bool zstd_entropy_read_huffman(struct zstd_huffman *table, struct cursor *c)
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

static bool zstd_entropy_decode_literals(const struct zstd_huffman *table, struct cursor *c,
					 bool four_streams, uint8_t *to, size_t n)
{
	if (four_streams)
		return decode_four_streams(table, c, to, n);
	return finish_stream(table, zstd_bits_open(cursor_bytes(c, cursor_left(c))), to, n);
}

/* Zstandard frames (RFC 8878), whole or as a stream, without dictionaries.
 * A block holds literals, then sequences: each copies some literals and then a match. */

#define FRAME_MAGIC 0xfd2fb528u
#define SKIPPABLE_MAGIC 0x184d2a50u /* and the 15 that follow */
#define MAX_BLOCK ((size_t)128 * 1024)
#define MAX_WINDOW ((size_t)128 << 20) /* that of the highest level */

enum {
	RAW,
	REPEATED_BYTE,
	COMPRESSED,
	SAME_TREE
};
enum {
	TABLE_PREDEFINED,
	TABLE_ONE_SYMBOL,
	TABLE_DESCRIBED,
	TABLE_AS_BEFORE
};
enum {
	LITERAL_LENGTH,
	OFFSET,
	MATCH_LENGTH,
	FIELDS
};

/* Each symbol's values start where those of the one before end (section 3.1.1.3.2). */
static const struct sequence_field {
	unsigned symbols, max_bits, least_value;
	uint8_t extra_bits[ZSTD_MAX_FSE_SYMBOLS];
	unsigned default_bits;
	int16_t default_shares[ZSTD_MAX_FSE_SYMBOLS];
} fields[FIELDS] = {
	[LITERAL_LENGTH] = {
		.symbols = 36, .max_bits = 9, .least_value = 0, .default_bits = 6,
		.extra_bits = { [16] = 1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14,
				15, 16 },
		.default_shares = { 4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2,
				    2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1 },
	},
	[OFFSET] = {
		.symbols = 32, .max_bits = 8, .least_value = 1, .default_bits = 5,
		.extra_bits = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18,
				19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31 },
		.default_shares = { 1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1,
				    1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1 },
	},
	[MATCH_LENGTH] = {
		.symbols = 53, .max_bits = 9, .least_value = 3, .default_bits = 6,
		.extra_bits = { [32] = 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13,
				14, 15, 16 },
		.default_shares = { 1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1,
				    1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
				    1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1 },
	},
};

/* What one block leaves to the next. */
struct frame {
	uint8_t *start;
	size_t recent_offsets[3];
	bool has_tree, has_tables;
};

struct zstd_decoder {
	uint8_t *out, *end;
	struct frame frame;
	struct zstd_huffman tree;
	struct zstd_fse tables[FIELDS];
	size_t literal_count;
	uint8_t literals[MAX_BLOCK + MATCH_SLACK];
};

static bool copy_plain(struct cursor *c, unsigned type, uint8_t *to, size_t n)
{
	const uint8_t *from = cursor_take(c, type == RAW ? n : 1);

	if (from && type == RAW)
		memcpy(to, from, n);
	else if (from)
		memset(to, *from, n);
	return from;
}

static bool read_literals(struct zstd_decoder *d, struct cursor *c)
{
	static const uint8_t size_bits[] = { 10, 10, 14, 18 };
	unsigned first = cursor_u8(c), type = first & 3, format = first >> 2 & 3;

	if (type == RAW || type == REPEATED_BYTE) {
		d->literal_count = format & 1 ? first >> 4 | cursor_uint(c, (format + 1) / 2) << 4
					      : first >> 3;
		return d->literal_count <= MAX_BLOCK &&
		       copy_plain(c, type, d->literals, d->literal_count);
	}
	unsigned bits = size_bits[format];
	uint64_t sizes = first >> 4 | cursor_uint(c, bits / 4) << 4;
	struct cursor coded = cursor_sub(c, sizes >> bits);

	d->literal_count = bits_low(sizes, bits);
	if (type == COMPRESSED)
		d->frame.has_tree = zstd_entropy_read_huffman(&d->tree, &coded);
	return d->frame.has_tree && d->literal_count <= MAX_BLOCK &&
	       zstd_entropy_decode_literals(&d->tree, &coded, format, d->literals,
					    d->literal_count);
}

static void give_values(struct zstd_fse *table, const struct sequence_field *field)
{
	uint32_t bases[ZSTD_MAX_FSE_SYMBOLS] = { field->least_value };

	for (unsigned s = 1; s < field->symbols; s++)
		bases[s] = bases[s - 1] + (1u << field->extra_bits[s - 1]);
	for (unsigned i = 0; i < 1u << table->bits; i++) {
		struct zstd_state *state = &table->states[i];

		state->extra_bits = field->extra_bits[state->value];
		state->value = bases[state->value];
	}
}

static bool read_table(struct zstd_fse *table, const struct sequence_field *field, unsigned mode,
		       struct cursor *c)
{
	if (mode == TABLE_PREDEFINED) {
		zstd_entropy_build_fse(table, field->default_bits, field->default_shares,
				       field->symbols);
	} else if (mode == TABLE_ONE_SYMBOL) {
		table->bits = 0;
		table->states[0] = (struct zstd_state){ .value = cursor_u8(c) };
		if (table->states[0].value >= field->symbols)
			return false;
	} else if (!zstd_entropy_read_fse(table, c, field->max_bits, field->symbols)) {
		return false;
	}
	give_values(table, field);
	return true;
}

static bool read_tables(struct zstd_decoder *d, struct cursor *c)
{
	unsigned modes = cursor_u8(c);

	for (int i = 0; i < FIELDS; i++) {
		unsigned mode = modes >> (6 - 2 * i) & 3;

		if (mode == TABLE_AS_BEFORE ? !d->frame.has_tables
					    : !read_table(&d->tables[i], &fields[i], mode, c))
			return false;
	}
	d->frame.has_tables = true;
	return !c->bad && !(modes & 3);
}

/* Values 1 to 3 name a recent offset (section 3.1.1.5). Damage may give 0. */
static inline size_t resolve_offset(size_t *recent, size_t value, bool no_literals)
{
	size_t rank = value > 3 ? 4 : value - 1 + no_literals, offset = value - 3;

	if (rank == 0)
		return recent[0];
	if (rank < 4)
		offset = rank == 1 ? recent[1] : rank == 2 ? recent[2] : recent[0] - 1;
	if (rank > 1)
		recent[2] = recent[1];
	recent[1] = recent[0];
	recent[0] = offset;
	return offset;
}

static inline void copy_sequence(uint8_t *out, size_t spare, const uint8_t *literals, size_t count,
				 size_t offset, size_t length)
{
	if (__builtin_expect(spare < MATCH_SLACK, 0)) {
		memcpy(out, literals, count);
		match_copy_exact(out + count, offset, length);
		return;
	}
	memcpy(out, literals, 16);
	for (size_t i = 16; i < count; i += 16)
		memcpy(out + i, literals + i, 16);
	match_copy_wide(out + count, offset, length);
}

static inline struct zstd_state first_state(const struct zstd_fse *table, struct zstd_bits *b)
{
	return table->states[zstd_bits_take(b, table->bits)];
}

static inline struct zstd_state next_state(const struct zstd_fse *table, struct zstd_state state,
					   struct zstd_bits *b)
{
	return table->states[state.next + zstd_bits_take(b, state.next_bits)];
}

static bool copy_literals(struct zstd_decoder *d, size_t used)
{
	size_t n = d->literal_count - used;

	if (n > (size_t)(d->end - d->out))
		return false;
	memcpy(d->out, d->literals + used, n);
	d->out += n;
	return true;
}

static bool run_sequences(struct zstd_decoder *d, struct bytes stream, size_t n)
{
	struct zstd_bits b = zstd_bits_open(stream);
	struct zstd_state counts = first_state(&d->tables[LITERAL_LENGTH], &b);
	struct zstd_state offsets = first_state(&d->tables[OFFSET], &b);
	struct zstd_state lengths = first_state(&d->tables[MATCH_LENGTH], &b);
	struct frame frame = d->frame;
	uint8_t *out = d->out;
	size_t used = 0;

	while (n--) {
		zstd_bits_refill(&b);
		size_t offset = offsets.value + zstd_bits_take(&b, offsets.extra_bits);
		size_t length = lengths.value + zstd_bits_take(&b, lengths.extra_bits);

		zstd_bits_refill(&b);
		size_t count = counts.value + zstd_bits_take(&b, counts.extra_bits);
		size_t room = d->end - out;

		if (n) {
			counts = next_state(&d->tables[LITERAL_LENGTH], counts, &b);
			lengths = next_state(&d->tables[MATCH_LENGTH], lengths, &b);
			offsets = next_state(&d->tables[OFFSET], offsets, &b);
		}
		offset = resolve_offset(frame.recent_offsets, offset, count == 0);
		if (used + count > d->literal_count || count + length > room ||
		    offset - 1 >= out - frame.start + count)
			return false;
		copy_sequence(out, room - count - length, d->literals + used, count, offset,
			      length);
		out += count + length;
		used += count;
	}
	d->out = out;
	d->frame = frame;
	return b.left == 0 && copy_literals(d, used);
}

static bool decode_compressed(struct zstd_decoder *d, struct cursor c)
{
	if (!read_literals(d, &c))
		return false;
	size_t n = cursor_u8(&c);

	if (n == 255)
		n = cursor_u16(&c) + 0x7f00;
	else if (n >= 128)
		n = (n - 128) << 8 | cursor_u8(&c);
	if (!n)
		return !c.bad && !cursor_left(&c) && copy_literals(d, 0);
	return read_tables(d, &c) && run_sequences(d, cursor_bytes(&c, cursor_left(&c)), n);
}

static bool decode_block(struct zstd_decoder *d, struct cursor *c, unsigned type, size_t size)
{
	if (c->bad || size > MAX_BLOCK || type > COMPRESSED)
		return false;
	if (type == COMPRESSED)
		return decode_compressed(d, cursor_sub(c, size));
	if (size > (size_t)(d->end - d->out) || !copy_plain(c, type, d->out, size))
		return false;
	d->out += size;
	return true;
}

#define PRIME1 UINT64_C(0x9e3779b185ebca87)
#define PRIME2 UINT64_C(0xc2b2ae3d27d4eb4f)
#define PRIME3 UINT64_C(0x165667b19e3779f9)
#define PRIME4 UINT64_C(0x85ebca77c2b2ae63)
#define PRIME5 UINT64_C(0x27d4eb2f165667c5)

static inline uint64_t rotate(uint64_t value, unsigned bits)
{
	return value << bits | value >> (64 - bits);
}

static inline uint64_t xxh64_round(uint64_t lane, uint64_t word)
{
	return rotate(lane + word * PRIME2, 31) * PRIME1;
}

static uint64_t xxh64_stripes(const uint8_t *at, size_t stripes)
{
	uint64_t lanes[4] = { PRIME1 + PRIME2, PRIME2, 0, -PRIME1 };

	for (; stripes--; at += 32)
#pragma GCC unroll 4
		for (int k = 0; k < 4; k++)
			lanes[k] = xxh64_round(lanes[k], load_le(at + 8 * k, 8));
	uint64_t hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) +
			rotate(lanes[3], 18);

	for (int k = 0; k < 4; k++)
		hash = (hash ^ xxh64_round(0, lanes[k])) * PRIME1 + PRIME4;
	return hash;
}

static uint64_t xxh64(const uint8_t *at, size_t n)
{
	uint64_t hash = (n >= 32 ? xxh64_stripes(at, n / 32) : PRIME5) + n;
	size_t i = n / 32 * 32;

	for (; i + 8 <= n; i += 8)
		hash = rotate(hash ^ xxh64_round(0, load_le(at + i, 8)), 27) * PRIME1 + PRIME4;
	for (; i + 4 <= n; i += 4)
		hash = rotate(hash ^ load_le(at + i, 4) * PRIME1, 23) * PRIME2 + PRIME3;
	for (; i < n; i++)
		hash = rotate(hash ^ at[i] * PRIME5, 11) * PRIME1;
	hash = (hash ^ hash >> 33) * PRIME2;
	hash = (hash ^ hash >> 29) * PRIME3;
	return hash ^ hash >> 32;
}

struct frame_header {
	uint64_t window, size;
	bool has_size, has_checksum;
};

static bool read_frame_header(struct cursor *c, struct frame_header *h)
{
	enum {
		HAS_CHECKSUM = 4,
		RESERVED = 8,
		SINGLE_SEGMENT = 32
	};
	unsigned flags = cursor_u8(c), window = flags & SINGLE_SEGMENT ? 0 : cursor_u8(c);
	size_t size_bytes = flags >> 6 ? 1u << (flags >> 6) : !!(flags & SINGLE_SEGMENT);
	uint64_t dictionary = cursor_uint(c, 1u << (flags & 3) >> 1);

	h->size = cursor_uint(c, size_bytes) + (size_bytes == 2 ? 256 : 0);
	h->window = flags & SINGLE_SEGMENT ? h->size
					   : (uint64_t)(8 + (window & 7)) << (7 + (window >> 3));
	h->has_size = size_bytes;
	h->has_checksum = flags & HAS_CHECKSUM;
	return !dictionary && !(flags & RESERVED);
}

static bool decode_frame(struct zstd_decoder *d, struct cursor *c)
{
	struct frame_header h;

	if (!read_frame_header(c, &h))
		return false;
	d->frame = (struct frame){ .start = d->out, .recent_offsets = { 1, 4, 8 } };
	for (uint32_t header = 0; !(header & 1);) {
		header = cursor_uint(c, 3);
		if (!decode_block(d, c, header >> 1 & 3, header >> 3))
			return false;
	}
	size_t size = d->out - d->frame.start;

	if (h.has_size && size != h.size)
		return false;
	return !h.has_checksum || cursor_u32(c) == (uint32_t)xxh64(d->frame.start, size);
}

bool zstd_decode(struct bytes from, uint8_t *to, size_t size)
{
	static uint8_t nowhere[1];
	struct cursor c = cursor_at(from, 0);
	struct zstd_decoder *d = heap_alloc(sizeof(*d));
	bool ok = true;

	d->out = size ? to : nowhere;
	d->end = d->out + size;
	do {
		uint32_t magic = cursor_u32(&c);

		if ((magic & ~15u) == SKIPPABLE_MAGIC)
			cursor_take(&c, cursor_u32(&c));
		else
			ok = magic == FRAME_MAGIC && decode_frame(d, &c);
	} while (ok && cursor_left(&c));
	ok = ok && !c.bad && d->out == d->end;
	free(d);
	return ok;
}

struct zstd_stream {
	struct zstd_decoder decoder;
	struct out input;
	size_t taken; /* of `input` */
	bool is_in_frame, is_damaged;
	struct frame_header header;
	uint64_t frame_size; /* so far */
	uint8_t *history;    /* the frame's latest output */
	size_t used, cap;
};

struct zstd_stream *zstd_stream_new(void)
{
	return heap_alloc(sizeof(struct zstd_stream));
}

void zstd_stream_free(struct zstd_stream *s)
{
	if (!s)
		return;
	free(s->input.buffer);
	free(s->history);
	free(s);
}

void zstd_stream_feed(struct zstd_stream *s, struct bytes piece)
{
	if (s->taken)
		memmove(s->input.buffer, s->input.buffer + s->taken, s->input.len - s->taken);
	s->input.len -= s->taken;
	s->taken = 0;
	out_bytes(&s->input, piece.at, piece.n);
}

bool zstd_stream_has_input(const struct zstd_stream *s)
{
	return s->taken < s->input.len;
}

/* The history grows to half as much again as the window, so that sliding it is rare. */
static void make_room_for_block(struct zstd_stream *s)
{
	size_t window = s->header.window, most = window + window / 2 + 2 * MAX_BLOCK;

	if (s->used + MAX_BLOCK > most) {
		memmove(s->history, s->history + s->used - window, window);
		s->used = window;
	}
	if (s->used + MAX_BLOCK > s->cap) {
		s->cap = MIN(2 * (s->used + MAX_BLOCK), most);
		s->history = heap_resize(s->history, s->cap);
	}
	s->decoder.frame.start = s->history;
	s->decoder.out = s->history + s->used;
	s->decoder.end = s->decoder.out + MAX_BLOCK;
}

/* Each of these two is false on damage. If the input runs out, it only leaves `c` bad. */

static bool stream_frame_header(struct zstd_stream *s, struct cursor *c)
{
	bool is_frame = cursor_u32(c) == FRAME_MAGIC, is_plain = read_frame_header(c, &s->header);

	if (c->bad)
		return true;
	s->is_in_frame = true;
	s->decoder.frame = (struct frame){ .start = NULL, .recent_offsets = { 1, 4, 8 } };
	s->used = s->frame_size = 0;
	return is_frame && is_plain && !s->header.has_checksum && s->header.window <= MAX_WINDOW;
}

static bool stream_block(struct zstd_stream *s, struct cursor *c, struct bytes *block)
{
	uint32_t header = cursor_uint(c, 3), type = header >> 1 & 3, size = header >> 3;
	struct cursor body = cursor_sub(c, type == REPEATED_BYTE ? 1 : size);

	if (c->bad)
		return size <= MAX_BLOCK;
	make_room_for_block(s);
	if (!decode_block(&s->decoder, &body, type, size))
		return false;
	block->at = s->history + s->used;
	block->n = s->decoder.out - block->at;
	s->used += block->n;
	s->frame_size += block->n;
	s->is_in_frame = !(header & 1);
	return s->is_in_frame || !s->header.has_size || s->frame_size == s->header.size;
}

enum zstd_step zstd_stream_next(struct zstd_stream *s, struct bytes *block)
{
	struct bytes input = { (const uint8_t *)s->input.buffer, s->input.len };

	*block = (struct bytes){ 0 };
	while (!s->is_damaged && !block->n) {
		if (!zstd_stream_has_input(s))
			return ZSTD_WANTS_INPUT;

		struct cursor c = cursor_at(input, s->taken);
		s->is_damaged =
			!(s->is_in_frame ? stream_block(s, &c, block) : stream_frame_header(s, &c));
		if (c.bad && !s->is_damaged)
			return ZSTD_WANTS_INPUT;
		s->taken = input.n - cursor_left(&c);
	}
	return s->is_damaged ? ZSTD_DAMAGED : ZSTD_BLOCK;
}
