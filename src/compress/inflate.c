/* inflate.c - the zlib decoder, with its checksum. */
#include "compress/compress.h"
#include "compress/match.h"

/* RFC 1950's checksum: the sum of the bytes, and the sum of those sums. */

#define MODULUS 65521
#define COLUMNS 32
#define MAX_ROWS 2048   /* keeps a column's sum of sums within 32 bits */
#define ROWS_PER_RUN 16 /* and within 16 */

struct adler {
	uint64_t sum, sum_of_sums;
};

typedef uint16_t halves __attribute__((vector_size(COLUMNS)));
typedef uint32_t words __attribute__((vector_size(COLUMNS)));

/* Treats the bytes as rows, and adds up each column on its own. Column 4i + k is lane i of [k]. */
static inline __attribute__((always_inline)) void add_runs(struct adler *adler, const uint8_t *at,
							   size_t n_runs)
{
	words sums[4] = { { 0 } }, earlier[4] = { { 0 } };

	for (size_t run = 0; run < n_runs; run++) {
		halves even = { 0 }, odd = { 0 }, even_earlier = { 0 }, odd_earlier = { 0 }, row;

		for (size_t i = 0; i < ROWS_PER_RUN; i++, at += COLUMNS) {
			memcpy(&row, at, COLUMNS);
			even_earlier += even;
			odd_earlier += odd;
			even += row & 0xff;
			odd += row >> 8;
		}
		earlier[0] += sums[0] * ROWS_PER_RUN + ((words)even_earlier & 0xffff);
		earlier[1] += sums[1] * ROWS_PER_RUN + ((words)odd_earlier & 0xffff);
		earlier[2] += sums[2] * ROWS_PER_RUN + ((words)even_earlier >> 16);
		earlier[3] += sums[3] * ROWS_PER_RUN + ((words)odd_earlier >> 16);
		sums[0] += (words)even & 0xffff;
		sums[1] += (words)odd & 0xffff;
		sums[2] += (words)even >> 16;
		sums[3] += (words)odd >> 16;
	}
	adler->sum_of_sums += adler->sum * n_runs * ROWS_PER_RUN * COLUMNS;
	for (uint64_t column = 0; column < COLUMNS; column++) {
		uint64_t sum = sums[column % 4][column / 4];

		adler->sum += sum;
		adler->sum_of_sums += (uint64_t)COLUMNS * earlier[column % 4][column / 4] +
				      (COLUMNS - column) * sum;
	}
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void add_runs_avx2(struct adler *adler, const uint8_t *at,
							  size_t n_runs)
{
	add_runs(adler, at, n_runs);
}
#endif

static void add_bulk(struct adler *adler, const uint8_t *at, size_t n_runs)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2")) {
		add_runs_avx2(adler, at, n_runs);
		return;
	}
#endif
	add_runs(adler, at, n_runs);
}

/* The checksum of a zlib stream. Start with 1. */
static uint32_t adler32_update(uint32_t checksum, struct bytes data)
{
	const size_t run_size = (size_t)ROWS_PER_RUN * COLUMNS;
	struct adler adler = { checksum & 0xffff, checksum >> 16 };

	for (size_t at = 0; at < data.n;) {
		size_t n_runs = MIN((data.n - at) / run_size, MAX_ROWS / ROWS_PER_RUN);

		add_bulk(&adler, data.at + at, n_runs);
		for (at += n_runs * run_size; at < data.n && data.n - at < run_size; at++) {
			adler.sum += data.at[at];
			adler.sum_of_sums += adler.sum;
		}
		adler.sum %= MODULUS;
		adler.sum_of_sums %= MODULUS;
	}
	return (uint32_t)(adler.sum_of_sums << 16 | adler.sum);
}

/* Zlib (RFC 1950) around DEFLATE (RFC 1951), from memory to memory.
 *
 * One table look-up gives a symbol's meaning and how many bits it takes, extra bits included.
 * Codes longer than a table's index continue in a subtable. Far from the ends of both buffers a
 * loop runs without bounds checks; a careful one finishes the block.
 *
 * In debug info, literals and short matches take turns in no order that a processor can predict.
 * So a further table, of shortcuts, describes both alike, and one look-up decodes a whole match.
 * It serves over nine symbols in ten, with no branch on their kind. */

enum {
	MAX_CODE_BITS = 15,
	MAX_MATCH = 258,
	END_OF_BLOCK = 256,
	LITLEN_SYMBOLS = 288,
	DISTANCE_SYMBOLS = 32,
	PRECODE_SYMBOLS = 19,
	LITLEN_BITS = 11,
	DISTANCE_BITS = 8,
	PRECODE_BITS = 7,
	SHORTCUT_BITS = 12,
	SHORTCUT_COPY = 16,
	SHORTCUTS_PER_REFILL = 3,
	FAST_INPUT = 32,
	FAST_OUTPUT = SHORTCUTS_PER_REFILL * SHORTCUT_COPY + MAX_MATCH + MATCH_SLACK,
};

/* An entry: bits 0-7 count all its bits, 8-11 those of the code alone (or of a subtable's index),
 * and 16-31 hold the literal, the base value or the subtable's place. */
enum {
	IS_INVALID = 1 << 12,
	IS_END = 1 << 13,
	IS_LINK = 1 << 14,
	IS_LITERAL = 1 << 15,
};

#define TABLE_SIZE(bits, symbols) ((1 << (bits)) + ((symbols) << (MAX_CODE_BITS - (bits))))

struct bit_reader {
	const uint8_t *at, *end;
	uint64_t bits;
	unsigned count;
	size_t padding; /* zero bytes made up past the end */
};

/* Each one copies SHORTCUT_COPY bytes, and stores the low byte of its distance after the first
 * `length` of them. For a match, later output overwrites that byte. A literal is that byte, after a
 * match of length 0. */
struct shortcut {
	_Alignas(4) uint16_t distance; /* less its extra bits */
	uint8_t code_bits;             /* those before the distance's extra bits */
	uint8_t length;
};

#define NO_SHORTCUT UINT8_MAX

struct inflater {
	struct bit_reader in;
	uint8_t *start, *out, *end;
	bool has_fixed_tables;
	/* All the bits of each shortcut. The next look-up waits for these, so they lie apart. */
	uint8_t shortcut_bits[1 << SHORTCUT_BITS];
	struct shortcut shortcuts[1 << SHORTCUT_BITS];
	uint32_t litlen[TABLE_SIZE(LITLEN_BITS, LITLEN_SYMBOLS)];
	uint32_t distance[TABLE_SIZE(DISTANCE_BITS, DISTANCE_SYMBOLS)];
};

/* Both refills leave at least 56 bits: enough for a length and a distance. */
static inline void refill_fast(struct bit_reader *r)
{
	r->bits |= load_le(r->at, 8) << r->count;
	r->at += (63 - r->count) >> 3;
	r->count |= 56;
}

static void refill(struct bit_reader *r)
{
	for (; r->count < 56; r->count += 8) {
		if (r->at < r->end)
			r->bits |= (uint64_t)*r->at++ << r->count;
		else
			r->padding++;
	}
}

static bool ran_out(const struct bit_reader *r)
{
	return r->padding * 8 > r->count;
}

static inline uint32_t peek(const struct bit_reader *r, unsigned n)
{
	return (uint32_t)r->bits & ((1u << n) - 1);
}

static inline void drop(struct bit_reader *r, unsigned n)
{
	r->bits >>= n;
	r->count -= n;
}

static uint32_t take(struct bit_reader *r, unsigned n)
{
	if (r->count < n)
		refill(r);
	uint32_t value = peek(r, n);

	drop(r, n);
	return value;
}

/* Whole bytes from the next byte boundary on, or NULL. */
static const uint8_t *take_bytes(struct bit_reader *r, size_t n)
{
	if (ran_out(r))
		return NULL;
	const uint8_t *at = r->at - (r->count / 8 - r->padding);

	if (n > (size_t)(r->end - at))
		return NULL;
	*r = (struct bit_reader){ .at = at + n, .end = r->end };
	return at;
}

static inline uint32_t follow_link(struct bit_reader *r, const uint32_t *table, uint32_t entry)
{
	drop(r, entry & 63);
	return table[(entry >> 16) + peek(r, entry >> 8 & 15)];
}

static inline uint32_t look_up(struct bit_reader *r, const uint32_t *table, unsigned bits)
{
	uint32_t entry = table[peek(r, bits)];

	return __builtin_expect(entry & IS_LINK, 0) ? follow_link(r, table, entry) : entry;
}

static inline uint32_t take_value(struct bit_reader *r, uint32_t entry)
{
	uint32_t extra = peek(r, entry & 31) >> (entry >> 8 & 15);

	drop(r, entry & 63);
	return (entry >> 16) + extra;
}

/* Entries, less the length of the code (RFC 1951, 3.2.5). */
static uint32_t litlen_meaning(unsigned symbol)
{
	if (symbol <= END_OF_BLOCK)
		return symbol == END_OF_BLOCK ? IS_END : symbol << 16 | IS_LITERAL;
	if (symbol >= 285)
		return symbol == 285 ? MAX_MATCH << 16 : IS_INVALID;
	unsigned rank = symbol - 257, extra = rank < 4 ? 0 : rank / 4 - 1;

	return (3 + (rank < 4 ? rank : (4 + rank % 4) << extra)) << 16 | extra;
}

static uint32_t distance_meaning(unsigned symbol)
{
	if (symbol >= 30)
		return IS_INVALID;
	unsigned extra = symbol < 2 ? 0 : symbol / 2 - 1;

	return (1 + (symbol < 2 ? symbol : (2 + symbol % 2) << extra)) << 16 | extra;
}

static uint32_t precode_meaning(unsigned symbol)
{
	return symbol << 16;
}

/* Codes are read lowest bit first, so they are counted with their bits reversed. */
static unsigned next_code(unsigned code, unsigned length)
{
	unsigned zeros = code ^ ((1u << length) - 1);
	unsigned top = zeros ? 1u << (31 - __builtin_clz(zeros)) : 0;

	return top ? (code & (top - 1)) | top : 0;
}

struct code_order {
	unsigned count[MAX_CODE_BITS + 1], ends[MAX_CODE_BITS + 1], longest;
	uint16_t symbols[LITLEN_SYMBOLS]; /* by length, the unused first */
	uint16_t codes[LITLEN_SYMBOLS];   /* by symbol, for those that need no subtable */
};

/* False unless the code is complete. Like zlib, allows a code of one bit or none. */
static bool order_codes(const uint8_t *lengths, unsigned n, struct code_order *order)
{
	unsigned *place = order->ends, space = 0;

	*order = (struct code_order){ 0 };
	for (unsigned i = 0; i < n; i++)
		order->count[lengths[i]]++;
	for (unsigned length = 1; length <= MAX_CODE_BITS; length++) {
		place[length] = place[length - 1] + order->count[length - 1];
		space += order->count[length] << (MAX_CODE_BITS - length);
		if (order->count[length])
			order->longest = length;
	}
	for (unsigned i = 0; i < n; i++)
		order->symbols[place[lengths[i]]++] = i;
	return space == 1u << MAX_CODE_BITS || (order->longest <= 1 && order->count[1] <= 1);
}

static bool build_table(uint32_t *table, unsigned bits, const uint8_t *lengths, unsigned n,
			uint32_t (*meaning)(unsigned), struct code_order *order)
{
	if (!order_codes(lengths, n, order))
		return false;
	unsigned i = order->count[0], code = 0, used = 1u << bits;

	/* The table doubles with each length, which repeats the shorter codes. */
	table[0] = IS_INVALID;
	for (unsigned length = 1; length <= bits; length++) {
		memcpy(table + (1u << (length - 1)), table, sizeof(*table) << (length - 1));
		for (unsigned k = 0; k < order->count[length]; k++) {
			order->codes[order->symbols[i]] = code;
			table[code] = meaning(order->symbols[i++]) + length * 0x101;
			code = next_code(code, length);
		}
	}
	for (; i < n; i++) {
		unsigned rest = lengths[order->symbols[i]] - bits, width = order->longest - bits;
		uint32_t *link = &table[bits_low(code, bits)];

		if (!(*link & IS_LINK)) {
			*link = used << 16 | IS_LINK | width << 8 | bits;
			used += 1u << width;
		}
		for (unsigned k = code >> bits; k < 1u << width; k += 1u << rest)
			table[(*link >> 16) + k] = meaning(order->symbols[i]) + rest * 0x101;
		code = next_code(code, bits + rest);
	}
	return true;
}

/* A match's length, as the input spells it: a code and perhaps an extra bit. */
struct length_prefix {
	unsigned value, n_bits, length;
};

/* Lists the lengths that one copy covers. Gives how many have a code. */
static size_t list_short_lengths(struct bytes code_lengths, const struct code_order *order,
				 struct length_prefix out[SHORTCUT_COPY])
{
	size_t n = 0;

	for (unsigned symbol = END_OF_BLOCK + 1; symbol < code_lengths.n; symbol++) {
		unsigned least = litlen_meaning(symbol) >> 16, extra = litlen_meaning(symbol) & 63;
		unsigned n_bits = code_lengths.at[symbol];

		if (least + (1u << extra) - 1 > SHORTCUT_COPY)
			break;
		for (unsigned k = 0; n_bits && k < 1u << extra; k++)
			out[n++] =
				(struct length_prefix){ .value = order->codes[symbol] | k << n_bits,
							.n_bits = n_bits + extra,
							.length = least + k };
	}
	return n;
}

/* Adds the matches of one length whose codes take `code_bits` together. */
static void add_match_shortcuts(struct inflater *z, struct length_prefix prefix,
				const struct code_order *distances, unsigned code_bits)
{
	if (prefix.n_bits >= code_bits || code_bits - prefix.n_bits > DISTANCE_BITS)
		return;
	const unsigned *end = &distances->ends[code_bits - prefix.n_bits];

	for (unsigned i = end[-1]; i < *end; i++) {
		unsigned symbol = distances->symbols[i], meaning = distance_meaning(symbol);
		unsigned index = prefix.value | distances->codes[symbol] << prefix.n_bits;

		/* One copy cannot repeat its own output. An invalid symbol has a distance of 0. */
		if (meaning >> 16 < prefix.length)
			continue;
		z->shortcut_bits[index] = code_bits + (meaning & 63);
		z->shortcuts[index] = (struct shortcut){ .distance = meaning >> 16,
							 .code_bits = code_bits,
							 .length = prefix.length };
	}
}

static void build_shortcuts(struct inflater *z, struct bytes code_lengths,
			    const struct code_order *litlens, const struct code_order *distances)
{
	/* What a literal copies is not used, but must not wait for a recent store. */
	const uint16_t settled_distance = 1024;
	struct length_prefix prefixes[SHORTCUT_COPY];
	size_t n_prefixes = list_short_lengths(code_lengths, litlens, prefixes);

	z->shortcut_bits[0] = NO_SHORTCUT;
	for (unsigned bits = 1, half = 1; bits <= SHORTCUT_BITS; bits++, half *= 2) {
		memcpy(z->shortcut_bits + half, z->shortcut_bits, half);
		memcpy(z->shortcuts + half, z->shortcuts, half * sizeof(*z->shortcuts));
		for (unsigned i = litlens->ends[bits - 1];
		     bits <= LITLEN_BITS && i < litlens->ends[bits] &&
		     litlens->symbols[i] < END_OF_BLOCK;
		     i++) {
			unsigned literal = litlens->symbols[i], index = litlens->codes[literal];

			z->shortcut_bits[index] = bits;
			z->shortcuts[index] =
				(struct shortcut){ .distance = settled_distance + literal,
						   .code_bits = bits };
		}
		for (size_t i = 0; i < n_prefixes; i++)
			add_match_shortcuts(z, prefixes[i], distances, bits);
	}
}

static bool build_tables(struct inflater *z, const uint8_t *lengths, unsigned n_litlens,
			 unsigned n_distances)
{
	struct code_order litlens, distances;

	if (!build_table(z->litlen, LITLEN_BITS, lengths, n_litlens, litlen_meaning, &litlens) ||
	    !build_table(z->distance, DISTANCE_BITS, lengths + n_litlens, n_distances,
			 distance_meaning, &distances))
		return false;
	build_shortcuts(z, (struct bytes){ lengths, n_litlens }, &litlens, &distances);
	return true;
}

static bool use_fixed_tables(struct inflater *z)
{
	uint8_t lengths[LITLEN_SYMBOLS + DISTANCE_SYMBOLS];

	if (z->has_fixed_tables)
		return true;
	z->has_fixed_tables = true;
	memset(lengths, 8, LITLEN_SYMBOLS);
	memset(lengths + 144, 9, 256 - 144);
	memset(lengths + 256, 7, 280 - 256);
	memset(lengths + LITLEN_SYMBOLS, 5, DISTANCE_SYMBOLS);
	return build_tables(z, lengths, LITLEN_SYMBOLS, DISTANCE_SYMBOLS);
}

static bool read_lengths(struct bit_reader *r, const uint32_t *precode, uint8_t *lengths,
			 unsigned n)
{
	static const struct {
		uint8_t least, bits;
	} runs[] = { { 3, 2 }, { 3, 3 }, { 11, 7 } };

	for (unsigned i = 0; i < n;) {
		refill(r);
		uint32_t entry = precode[peek(r, PRECODE_BITS)], symbol = take_value(r, entry);

		if (entry & IS_INVALID)
			return false;
		if (symbol < 16) {
			lengths[i++] = symbol;
			continue;
		}
		unsigned run = runs[symbol - 16].least + take(r, runs[symbol - 16].bits);

		if (run > n - i || (symbol == 16 && i == 0))
			return false;
		memset(lengths + i, symbol == 16 ? lengths[i - 1] : 0, run);
		i += run;
	}
	return true;
}

static bool read_tables(struct inflater *z)
{
	static const uint8_t order[PRECODE_SYMBOLS] = { 16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
							11, 4,  12, 3, 13, 2, 14, 1, 15 };
	uint8_t lengths[LITLEN_SYMBOLS + DISTANCE_SYMBOLS] = { 0 };
	uint32_t precode[1 << PRECODE_BITS];
	struct code_order unused;
	unsigned litlens = 257 + take(&z->in, 5);
	unsigned distances = 1 + take(&z->in, 5);
	unsigned listed = 4 + take(&z->in, 4);

	z->has_fixed_tables = false;
	for (unsigned i = 0; i < listed; i++)
		lengths[order[i]] = take(&z->in, 3);
	return build_table(precode, PRECODE_BITS, lengths, PRECODE_SYMBOLS, precode_meaning,
			   &unused) &&
	       read_lengths(&z->in, precode, lengths, litlens + distances) &&
	       build_tables(z, lengths, litlens, distances);
}

enum block_state {
	UNFINISHED,
	FINISHED,
	DAMAGED
};

/* False at a symbol that has none, or that needs more bits than are left. Each may reach back as
 * far as INFLATE_HISTORY. */
static inline __attribute__((always_inline)) bool
take_shortcuts(const struct inflater *z, struct bit_reader *r, uint8_t **out)
{
	if (__builtin_expect(r->count < SHORTCUT_BITS, 0))
		refill_fast(r);
#pragma GCC unroll 3
	for (int i = 0; i < SHORTCUTS_PER_REFILL; i++) {
		size_t index = peek(r, SHORTCUT_BITS);
		unsigned n_bits = z->shortcut_bits[index];
		const struct shortcut *s = &z->shortcuts[index];
		uint8_t copy[SHORTCUT_COPY];

		if (i == 0)
			refill_fast(r); /* after the look-up, which then need not wait for it */
		if (__builtin_expect(n_bits > r->count, 0))
			return false;
		size_t distance = s->distance + (peek(r, n_bits) >> s->code_bits);
		size_t length = s->length;

		drop(r, n_bits);
		memcpy(copy, *out - distance, sizeof(copy));
		memcpy(*out, copy, sizeof(copy));
		(*out)[length] = (uint8_t)distance;
		*out += length + !length;
	}
	return true;
}

/* Works on copies, which the compiler can keep in registers across the stores of bytes. */
static inline __attribute__((always_inline)) enum block_state decode_fast(struct inflater *z)
{
	if (z->in.end - z->in.at <= FAST_INPUT || z->end - z->out <= FAST_OUTPUT)
		return UNFINISHED;
	struct bit_reader r = z->in;
	uint8_t *out = z->out;
	const uint8_t *start = z->start, *in_limit = r.end - FAST_INPUT;
	const uint8_t *out_limit = z->end - FAST_OUTPUT;
	enum block_state state = UNFINISHED;

	do {
		if (out - start >= INFLATE_HISTORY && take_shortcuts(z, &r, &out))
			continue;
		refill_fast(&r);
		uint32_t entry = look_up(&r, z->litlen, LITLEN_BITS);
		size_t value = take_value(&r, entry);

		if (entry & IS_LITERAL) {
			*out++ = value;
			continue;
		}
		if (entry & (IS_END | IS_INVALID)) {
			state = entry & IS_END ? FINISHED : DAMAGED;
			break;
		}
		size_t distance = take_value(&r, look_up(&r, z->distance, DISTANCE_BITS));

		/* An invalid entry gives a distance of 0. */
		if (distance - 1 >= (size_t)(out - start))
			return DAMAGED;
		match_copy_wide(out, distance, value);
		out += value;
	} while (r.at < in_limit && out < out_limit);
	z->in = r;
	z->out = out;
	return state;
}

#ifdef __x86_64__
/* Shifts and masks by a variable count are most of the work, and BMI2 does each in one step. */
__attribute__((target("bmi2"))) static enum block_state decode_fast_bmi2(struct inflater *z)
{
	return decode_fast(z);
}
#endif

static enum block_state decode_bulk(struct inflater *z)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("bmi2"))
		return decode_fast_bmi2(z);
#endif
	return decode_fast(z);
}

static enum block_state decode_one(struct inflater *z)
{
	refill(&z->in);
	uint32_t entry = look_up(&z->in, z->litlen, LITLEN_BITS);
	size_t value = take_value(&z->in, entry), room = z->end - z->out;

	if (entry & IS_END)
		return FINISHED;
	if ((entry & IS_INVALID) || ran_out(&z->in) || !room)
		return DAMAGED;
	if (entry & IS_LITERAL) {
		*z->out++ = value;
		return UNFINISHED;
	}
	size_t distance = take_value(&z->in, look_up(&z->in, z->distance, DISTANCE_BITS));

	if (distance - 1 >= (size_t)(z->out - z->start) || value > room)
		return DAMAGED;
	match_copy_exact(z->out, distance, value);
	z->out += value;
	return UNFINISHED;
}

static bool decode_symbols(struct inflater *z)
{
	enum block_state state = decode_bulk(z);

	while (state == UNFINISHED)
		state = decode_one(z);
	return state == FINISHED;
}

static bool copy_stored(struct inflater *z)
{
	const uint8_t *header = take_bytes(&z->in, 4);

	if (!header)
		return false;
	size_t n = load_le(header, 2);
	const uint8_t *data = take_bytes(&z->in, n);

	if (!data || (n ^ load_le(header + 2, 2)) != 0xffff || n > (size_t)(z->end - z->out))
		return false;
	memcpy(z->out, data, n);
	z->out += n;
	return true;
}

static bool decode_block(struct inflater *z)
{
	switch (take(&z->in, 2)) {
	case 0:
		return copy_stored(z);
	case 1:
		return use_fixed_tables(z) && decode_symbols(z);
	case 2:
		return read_tables(z) && decode_symbols(z);
	default:
		return false;
	}
}

static bool decode_blocks(struct inflater *z, struct inflate_place *place, size_t enough)
{
	const uint8_t *first = z->out;

	while (!place->is_end && (size_t)(z->out - first) < enough) {
		struct bytes block = { z->out };

		place->is_end = take(&z->in, 1);
		if (!decode_block(z) || ran_out(&z->in))
			return false;
		block.n = (size_t)(z->out - block.at);
		place->size += block.n;
		place->checksum = adler32_update(place->checksum, block); /* while it is cached */
	}
	if (!place->is_end)
		return true;
	const uint8_t *stated = take_bytes(&z->in, 4);

	return stated && __builtin_bswap32(load_le(stated, 4)) == place->checksum;
}

bool inflate_begin(struct bytes from, struct inflate_place *place)
{
	*place = (struct inflate_place){ .bit = 16, .checksum = 1 };
	if (from.n < 2)
		return false;
	uint8_t method = from.at[0], flags = from.at[1];
	bool needs_dictionary = flags & 0x20;

	return (method & 0x8f) == 8 && (method << 8 | flags) % 31 == 0 && !needs_dictionary;
}

bool inflate_more(struct bytes from, struct inflate_place *place, uint8_t *to, size_t enough,
		  size_t room)
{
	struct inflater z; /* its tables are large, and mostly stay untouched */

	z.in = (struct bit_reader){ .at = from.at + place->bit / 8, .end = from.at + from.n };
	take(&z.in, place->bit % 8);
	z.start = to - MIN(place->size, INFLATE_HISTORY);
	z.out = to;
	z.end = to + room;
	z.has_fixed_tables = false;
	bool ok = decode_blocks(&z, place, enough);

	place->bit = 8 * ((uint64_t)(z.in.at - from.at) + z.in.padding) - z.in.count;
	return ok;
}

bool inflate_zlib(struct bytes from, uint8_t *to, size_t size, struct progress *progress)
{
	const size_t stage = 1 << 20;
	struct inflate_place place;
	bool is_sound = inflate_begin(from, &place);

	while (is_sound && !place.is_end) {
		if (progress)
			progress_step(progress, place.size, size);
		is_sound = inflate_more(from, &place, to + place.size, stage, size - place.size);
	}
	return is_sound && place.size == size;
}
