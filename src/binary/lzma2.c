/* lzma2.c - chunks of LZMA: LZ77 whose every decision is a bit from a range coder, each with an
 * adaptive probability chosen by context. The output itself serves as the dictionary. */
#include "binary/lzma2.h"

#include <stdlib.h>

#include "base/arena.h"
#include "binary/match.h"

enum {
	CHANCE_BITS = 11,
	ADAPT_SHIFT = 5,
	STATES = 12,
	FIRST_MATCH_STATE = 7, /* in those below, the last packet was a literal */
	POSITIONS = 16,
	MAX_CONTEXT_BITS = 4,
	MIN_MATCH = 2,
	FIRST_DIRECT_SLOT = 14,
	ALIGN_BITS = 4,
};

typedef uint16_t chance;

struct length_model {
	chance beyond_short, beyond_medium;
	chance shorts[POSITIONS][8], mediums[POSITIONS][8], longs[256];
};

struct model {
	chance is_match[STATES][POSITIONS], is_whole_repeat[STATES][POSITIONS];
	chance is_repeat[STATES], is_older[3][STATES];
	chance slots[4][64], low_bits[FIRST_DIRECT_SLOT][32], aligned[1 << ALIGN_BITS];
	struct length_model match_length, repeat_length;
	chance literals[1 << MAX_CONTEXT_BITS][3][256];
};

struct range_coder {
	struct cursor in;
	uint32_t range, code;
};

struct decoder {
	uint8_t *dictionary, *out; /* `dictionary` is NULL until the first reset */
	bool has_properties;
	unsigned context_bits, literal_position_bits, position_bits;
	unsigned state;
	uint32_t recent[4]; /* distances, less one */
	union {
		struct model model;
		chance chances[sizeof(struct model) / sizeof(chance)];
	};
};

static inline void normalize(struct range_coder *r)
{
	if (r->range < 1u << 24) {
		r->range <<= 8;
		r->code = r->code << 8 | cursor_u8(&r->in);
	}
}

static inline unsigned take_bit(struct range_coder *r, chance *of_zero)
{
	uint32_t split = (r->range >> CHANCE_BITS) * *of_zero;
	unsigned bit = r->code >= split;

	if (bit) {
		r->code -= split;
		r->range -= split;
		*of_zero -= *of_zero >> ADAPT_SHIFT;
	} else {
		r->range = split;
		*of_zero += ((1 << CHANCE_BITS) - *of_zero) >> ADAPT_SHIFT;
	}
	normalize(r);
	return bit;
}

/* Highest bit first; the bits so far choose the next one's chance. */
static inline unsigned take_tree(struct range_coder *r, chance *tree, unsigned bits)
{
	unsigned node = 1;

	while (node >> bits == 0)
		node = node << 1 | take_bit(r, &tree[node]);
	return node - (1u << bits);
}

static unsigned take_reversed_tree(struct range_coder *r, chance *tree, unsigned bits)
{
	unsigned forward = take_tree(r, tree, bits), value = 0;

	for (; bits--; forward >>= 1)
		value = value << 1 | (forward & 1);
	return value;
}

static uint32_t take_even_bits(struct range_coder *r, unsigned bits)
{
	uint32_t value = 0;

	while (bits--) {
		r->range >>= 1;
		uint32_t bit = r->code >= r->range;

		r->code -= r->range & -bit;
		value = value << 1 | bit;
		normalize(r);
	}
	return value;
}

static size_t take_length(struct range_coder *r, struct length_model *m, unsigned position)
{
	if (!take_bit(r, &m->beyond_short))
		return MIN_MATCH + take_tree(r, m->shorts[position], 3);
	if (!take_bit(r, &m->beyond_medium))
		return MIN_MATCH + 8 + take_tree(r, m->mediums[position], 3);
	return MIN_MATCH + 16 + take_tree(r, m->longs, 8);
}

static uint32_t take_distance(struct range_coder *r, struct model *m, size_t length)
{
	unsigned slot = take_tree(r, m->slots[MIN(length - MIN_MATCH, 3)], 6);

	if (slot < 4)
		return slot;
	unsigned bits = slot / 2 - 1;
	uint32_t distance = (2 | (slot & 1)) << bits;

	if (slot < FIRST_DIRECT_SLOT)
		return distance + take_reversed_tree(r, m->low_bits[slot], bits);
	distance += take_even_bits(r, bits - ALIGN_BITS) << ALIGN_BITS;
	return distance + take_reversed_tree(r, m->aligned, ALIGN_BITS);
}

static uint8_t take_literal(struct decoder *d, struct range_coder *r)
{
	size_t done = d->out - d->dictionary;
	unsigned previous = done ? d->out[-1] : 0, node = 1;
	size_t context = bits_low(done, d->literal_position_bits) << d->context_bits |
			 previous >> (8 - d->context_bits);
	chance(*trees)[256] = d->model.literals[context];

	/* After a match, the byte that would have continued it predicts until the two differ. */
	if (d->state >= FIRST_MATCH_STATE) {
		unsigned expected = *(d->out - d->recent[0] - 1);

		for (int i = 7; i >= 0; i--) {
			unsigned guess = expected >> i & 1;

			node = node << 1 | take_bit(r, &trees[1 + guess][node]);
			if ((node & 1) != guess)
				break;
		}
	}
	while (node < 256)
		node = node << 1 | take_bit(r, &trees[0][node]);
	d->state -= d->state < 4 ? d->state : d->state < 10 ? 3 : 6;
	return (uint8_t)node;
}

static void put_first(uint32_t *recent, unsigned replaced, uint32_t distance)
{
	for (; replaced; replaced--)
		recent[replaced] = recent[replaced - 1];
	recent[0] = distance;
}

/* Gives the length, and leaves the distance first among the recent ones. */
static size_t take_match(struct decoder *d, struct range_coder *r, unsigned position)
{
	struct model *m = &d->model;
	unsigned state = d->state, rank = 0;
	bool after_literal = state < FIRST_MATCH_STATE;

	if (!take_bit(r, &m->is_repeat[state])) {
		size_t length = take_length(r, &m->match_length, position);

		put_first(d->recent, 3, take_distance(r, m, length));
		d->state = after_literal ? 7 : 10;
		return length;
	}
	while (rank < 3 && take_bit(r, &m->is_older[rank][state]))
		rank++;
	if (!rank && !take_bit(r, &m->is_whole_repeat[state][position])) {
		d->state = after_literal ? 9 : 11;
		return 1;
	}
	put_first(d->recent, rank, d->recent[rank]);
	d->state = after_literal ? 8 : 11;
	return take_length(r, &m->repeat_length, position);
}

static bool decode_packets(struct decoder *d, struct cursor in, const uint8_t *end)
{
	if (cursor_u8(&in) != 0)
		return false;
	uint32_t code = __builtin_bswap32(cursor_u32(&in));
	struct range_coder r = { in, UINT32_MAX, code };

	while (d->out < end && !r.in.bad) {
		size_t done = d->out - d->dictionary, room = end - d->out;
		unsigned position = bits_low(done, d->position_bits);

		if (!take_bit(&r, &d->model.is_match[d->state][position])) {
			*d->out = take_literal(d, &r);
			d->out++;
			continue;
		}
		size_t length = take_match(d, &r, position), distance = (size_t)d->recent[0] + 1;

		if (distance > done || length > room)
			return false;
		if (room - length >= MATCH_SLACK)
			match_copy_wide(d->out, distance, length);
		else
			match_copy_exact(d->out, distance, length);
		d->out += length;
	}
	return !r.in.bad && !cursor_left(&r.in) && r.code == 0;
}

static void set_properties(struct decoder *d, unsigned packed)
{
	d->context_bits = packed % 9;
	d->literal_position_bits = packed / 9 % 5;
	d->position_bits = packed / 45;
	d->has_properties = d->context_bits + d->literal_position_bits <= MAX_CONTEXT_BITS &&
			    1u << d->position_bits <= POSITIONS;
}

static void reset_state(struct decoder *d)
{
	d->state = 0;
	memset(d->recent, 0, sizeof(d->recent));
	for (size_t i = 0; i < COUNT(d->chances); i++)
		d->chances[i] = 1 << (CHANCE_BITS - 1);
}

/* A chunk's first byte. Each of the last three also does what those before it do. */
enum {
	STORED_WITH_RESET = 1,
	STORED = 2,
	CODED = 0x80,
	RESETS_STATE = 0xa0,
	SETS_PROPERTIES = 0xc0,
	RESETS_DICTIONARY = 0xe0,
};

static size_t chunk_size(struct cursor *c)
{
	return (size_t)__builtin_bswap16(cursor_u16(c)) + 1;
}

static bool decode_chunk(struct decoder *d, struct cursor *c, unsigned control, size_t room)
{
	size_t size = chunk_size(c) + (control >= CODED ? (control & 31) << 16 : 0);

	if (control == STORED_WITH_RESET || control >= RESETS_DICTIONARY) {
		d->dictionary = d->out;
		d->has_properties = false;
	}
	if (!d->dictionary || size > room)
		return false;
	if (control < CODED) {
		const uint8_t *from = cursor_take(c, size);

		if (!from || control > STORED)
			return false;
		memcpy(d->out, from, size);
		d->out += size;
		return true;
	}
	size_t coded_size = chunk_size(c);

	if (control >= SETS_PROPERTIES)
		set_properties(d, cursor_u8(c));
	if (control >= RESETS_STATE)
		reset_state(d);
	return d->has_properties && decode_packets(d, cursor_sub(c, coded_size), d->out + size);
}

bool lzma2_decode(struct cursor *c, uint8_t *to, size_t size)
{
	struct decoder *d = heap_alloc(sizeof(*d));
	bool ok = true;

	d->out = to;
	for (unsigned control; ok && (control = cursor_u8(c));)
		ok = decode_chunk(d, c, control, to + size - d->out);
	ok = ok && !c->bad && d->out == to + size;
	free(d);
	return ok;
}
