/* xz.c - the xz decoder: LZMA2 first, then the container around it. */
#include <pthread.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/cursor.h"
#include "compress/compress.h"
#include "compress/match.h"

/* The compression inside an xz block. */

/* Chunks of LZMA: LZ77 whose every decision is a bit from a range coder, each with an
 * adaptive probability chosen by context. The output itself serves as the dictionary. */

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

struct lzma_decoder {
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

static uint8_t take_literal(struct lzma_decoder *d, struct range_coder *r)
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
static size_t take_match(struct lzma_decoder *d, struct range_coder *r, unsigned position)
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

static bool decode_packets(struct lzma_decoder *d, struct cursor in, const uint8_t *end)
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

static void set_properties(struct lzma_decoder *d, unsigned packed)
{
	d->context_bits = packed % 9;
	d->literal_position_bits = packed / 9 % 5;
	d->position_bits = packed / 45;
	d->has_properties = d->context_bits + d->literal_position_bits <= MAX_CONTEXT_BITS &&
			    1u << d->position_bits <= POSITIONS;
}

static void reset_state(struct lzma_decoder *d)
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

static bool decode_chunk(struct lzma_decoder *d, struct cursor *c, unsigned control, size_t room)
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

/* Reads chunks up to the end mark. False unless they fill exactly `size` bytes of `to`. */
static bool lzma2_decode(struct cursor *c, uint8_t *to, size_t size)
{
	struct lzma_decoder *d = heap_alloc(sizeof(*d));
	bool ok = true;

	d->out = to;
	for (unsigned control; ok && (control = cursor_u8(c));)
		ok = decode_chunk(d, c, control, to + size - d->out);
	ok = ok && !c->bad && d->out == to + size;
	free(d);
	return ok;
}

/* The xz container, as in .gnu_debugdata: streams of blocks, each stream ended by an index
 * of their sizes. It is walked from the end, once to add up the size and once to decode.
 * A SHA-256 check is refused rather than left unverified. */

#define HEADER_SIZE 12
#define FOOTER_SIZE 12
#define MAX_FILTERS 4
#define CRC64_POLYNOMIAL UINT64_C(0xc96c5795d7870f42)

enum {
	CHECK_NONE = 0,
	CHECK_CRC32 = 1,
	CHECK_CRC64 = 4
};
enum {
	FILTER_X86 = 0x04,
	FILTER_ARM64 = 0x0a,
	FILTER_LZMA2 = 0x21
};

struct stream {
	unsigned check;
	struct cursor blocks, records;
	uint64_t count;
	size_t size; /* decoded */
};

struct xz_filter {
	uint64_t id;
	uint32_t start_address;
};

static uint64_t crc64_tables[8][256];

static void fill_crc64_tables(void)
{
	for (unsigned byte = 0; byte < 256; byte++) {
		uint64_t crc = byte;

		for (size_t k = 0; k < COUNT(crc64_tables); k++) {
			for (int bit = 0; bit < 8; bit++)
				crc = crc >> 1 ^ (crc & 1 ? CRC64_POLYNOMIAL : 0);
			crc64_tables[k][byte] = crc;
		}
	}
}

static uint64_t crc64(struct bytes data)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint64_t crc = UINT64_MAX;
	size_t i = 0;

	pthread_once(&once, fill_crc64_tables);
	for (; i + 8 <= data.n; i += 8) {
		uint64_t word = crc ^ load_le(data.at + i, 8);

		crc = 0;
#pragma GCC unroll 8
		for (int k = 0; k < 8; k++)
			crc ^= crc64_tables[7 - k][word >> 8 * k & 0xff];
	}
	for (; i < data.n; i++)
		crc = crc >> 8 ^ crc64_tables[0][(crc ^ data.at[i]) & 0xff];
	return ~crc;
}

static bool is_sign_byte(uint8_t byte)
{
	return byte == 0 || byte == 0xff;
}

/* The branch filters made the targets of calls absolute, so that they repeat. On x86, bytes that
 * only look like a call or jump are told apart by those that were left alone just before. */
static void undo_x86(uint8_t *code, size_t n, uint32_t address)
{
	unsigned left_alone = 0; /* bit k: an opcode k bytes back */

	for (size_t i = 0; i + 5 <= n; i++, left_alone = left_alone << 1 & 0xe) {
		if ((code[i] & 0xfe) != 0xe8)
			continue;
		unsigned back = left_alone ? __builtin_ctz(left_alone) : 0;

		if (!is_sign_byte(code[i + 4]) || (left_alone & (left_alone - 1)) ||
		    (back && is_sign_byte(code[i + 4 - back]))) {
			left_alone |= 1;
			continue;
		}
		uint32_t next = address + i + 5, target = load_le(code + i + 1, 4) - next;

		if (back && is_sign_byte(target >> (24 - 8 * back)))
			target = (target ^ UINT32_MAX >> 8 * back) - next;
		target = bits_signed(target, 25);
		memcpy(code + i + 1, &target, 4);
		i += 4;
		left_alone = 0;
	}
}

/* BL, and ADRP within 512 MiB. */
static void undo_arm64(uint8_t *code, size_t n, uint32_t address)
{
	for (size_t i = 0; i + 4 <= n; i += 4, address += 4) {
		uint32_t word = load_le(code + i, 4);
		int64_t page = bits_signed((word >> 29 & 3) | (word >> 5 << 2), 21);

		if (word >> 26 == 0x25) {
			word = 0x94000000 | bits_low(word - address / 4, 26);
		} else if ((word & 0x9f000000) == 0x90000000 && page == bits_signed(page, 18)) {
			uint32_t relative = bits_signed(page - (address >> 12), 18);

			word = (word & 0x9000001f) | (relative & 3) << 29 |
			       bits_low(relative >> 2, 19) << 5;
		}
		memcpy(code + i, &word, 4);
	}
}

/* The next `n` bytes, which their CRC must follow. */
static struct cursor take_checked(struct cursor *c, uint64_t n)
{
	struct bytes part = cursor_bytes(c, n);
	bool intact = cursor_u32(c) == crc32_update(0, part) && !c->bad;

	return (struct cursor){ .base = part.at, .pos = 0, .len = part.n, .bad = !intact };
}

static bool rest_is_zero(struct cursor c)
{
	while (cursor_left(&c))
		if (cursor_u8(&c))
			return false;
	return !c.bad;
}

/* Gives how many filters come before LZMA2, or -1. */
static int read_block_header(struct cursor *block, size_t size, struct xz_filter *filters)
{
	enum {
		RESERVED = 0x3c,
		HAS_CODED_SIZE = 0x40,
		HAS_SIZE = 0x80
	};
	struct cursor ahead = *block, c = take_checked(block, cursor_u8(&ahead) * 4);

	cursor_u8(&c);
	int flags = cursor_u8(&c), n = flags & (MAX_FILTERS - 1);

	if (flags & HAS_CODED_SIZE)
		cursor_uleb(&c); /* the index has it too */
	if ((flags & RESERVED) || ((flags & HAS_SIZE) && cursor_uleb(&c) != size))
		return -1;
	for (int i = 0; i <= n; i++) {
		uint64_t id = cursor_uleb(&c);
		struct cursor properties = cursor_sub(&c, cursor_uleb(&c));

		if (i == n ? id != FILTER_LZMA2 : id != FILTER_X86 && id != FILTER_ARM64)
			return -1;
		filters[i] = (struct xz_filter){ id, cursor_u32(&properties) };
	}
	return rest_is_zero(c) ? n : -1;
}

/* `stored` counts the header, the data and the check, but not the padding before the check. */
static bool decode_block(struct stream *s, uint64_t stored, uint8_t *to, size_t size)
{
	size_t check_size = s->check == CHECK_CRC64 ? 8 : s->check == CHECK_CRC32 ? 4 : 0;
	struct cursor block = cursor_sub(&s->blocks, stored - check_size);
	struct xz_filter filters[MAX_FILTERS];
	int n = read_block_header(&block, size, filters);

	if (n < 0 || !lzma2_decode(&block, to, size) || cursor_left(&block) ||
	    !rest_is_zero(cursor_sub(&s->blocks, -stored % 4)))
		return false;
	while (n--)
		(filters[n].id == FILTER_X86 ? undo_x86 : undo_arm64)(to, size,
								      filters[n].start_address);
	uint64_t stated = cursor_uint(&s->blocks, check_size);
	struct bytes data = { to, size };

	return s->check == CHECK_NONE ||
	       stated == (s->check == CHECK_CRC32 ? crc32_update(0, data) : crc64(data));
}

static bool decode_stream(struct stream *s, uint8_t *to)
{
	size_t left = s->size;

	for (uint64_t i = 0; i < s->count; i++) {
		uint64_t stored = cursor_uleb(&s->records), size = cursor_uleb(&s->records);

		if (size > left || !decode_block(s, stored, to, size))
			return false;
		to += size;
		left -= size;
	}
	return !left;
}

/* Removes the last `n` bytes of `file`, and gives them. */
static struct cursor take_last(struct bytes *file, uint64_t n)
{
	if (n > file->n)
		return (struct cursor){ .bad = true };
	file->n -= n;
	return cursor_over(file->at + file->n, n);
}

static bool read_index(struct stream *s, struct cursor index, struct bytes *file, size_t limit)
{
	struct cursor c = take_checked(&index, index.len - 4);
	uint64_t blocks_size = 0;

	if (cursor_u8(&c) != 0)
		return false;
	s->count = cursor_uleb(&c);
	s->records = c;
	for (uint64_t i = 0; i < s->count; i++) {
		uint64_t stored = cursor_uleb(&c), size = cursor_uleb(&c);

		if (c.bad || stored > file->n || blocks_size > file->n || size > limit - s->size)
			return false;
		blocks_size += round_up(stored, 4);
		s->size += size;
	}
	s->blocks = take_last(file, blocks_size);
	return rest_is_zero(c) && !s->blocks.bad;
}

static bool take_last_stream(struct bytes *file, size_t limit, struct stream *s)
{
	while (file->n >= 4 && load_le(file->at + file->n - 4, 4) == 0)
		file->n -= 4;
	struct cursor footer = take_last(file, FOOTER_SIZE);
	uint32_t crc = cursor_u32(&footer);
	struct bytes fields = cursor_bytes(&footer, 6);

	if (cursor_u16(&footer) != load_le("YZ", 2) || crc != crc32_update(0, fields))
		return false;
	struct cursor c = cursor_at(fields, 0);
	uint64_t index_size = ((uint64_t)cursor_u32(&c) + 1) * 4;
	unsigned flags = cursor_u16(&c);

	*s = (struct stream){ .check = flags >> 8 };
	if ((flags & 0xff) || !read_index(s, take_last(file, index_size), file, limit))
		return false;
	struct cursor header = take_last(file, HEADER_SIZE);

	if (cursor_uint(&header, 6) != load_le("\3757zXZ", 6))
		return false;
	c = take_checked(&header, 2);
	return cursor_u16(&c) == flags && !c.bad &&
	       (s->check == CHECK_NONE || s->check == CHECK_CRC32 || s->check == CHECK_CRC64);
}

bool xz_decode(struct bytes from, size_t limit, struct arena *a, struct bytes *out)
{
	struct bytes rest = from;
	struct stream s;
	size_t size = 0;

	do {
		if (!take_last_stream(&rest, limit - size, &s))
			return false;
		size += s.size;
	} while (rest.n);
	uint8_t *data = arena_alloc(a, size);
	size_t left = size;

	for (rest = from; rest.n; left -= s.size)
		if (!take_last_stream(&rest, left, &s) || !decode_stream(&s, data + left - s.size))
			return false;
	*out = (struct bytes){ data, size };
	return true;
}
