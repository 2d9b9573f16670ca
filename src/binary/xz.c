/* xz.c - the xz container, as in .gnu_debugdata: streams of blocks, each stream ended by an index
 * of their sizes. It is walked from the end, once to add up the size and once to decode.
 * A SHA-256 check is refused rather than left unverified. */
#include <pthread.h>

#include "binary/decompress.h"
#include "binary/lzma2.h"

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

struct filter {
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

	return (struct cursor){ part.at, 0, part.n, !intact };
}

static bool rest_is_zero(struct cursor c)
{
	while (cursor_left(&c))
		if (cursor_u8(&c))
			return false;
	return !c.bad;
}

/* Gives how many filters come before LZMA2, or -1. */
static int read_block_header(struct cursor *block, size_t size, struct filter *filters)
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
		filters[i] = (struct filter){ id, cursor_u32(&properties) };
	}
	return rest_is_zero(c) ? n : -1;
}

/* `stored` counts the header, the data and the check, but not the padding before the check. */
static bool decode_block(struct stream *s, uint64_t stored, uint8_t *to, size_t size)
{
	size_t check_size = s->check == CHECK_CRC64 ? 8 : s->check == CHECK_CRC32 ? 4 : 0;
	struct cursor block = cursor_sub(&s->blocks, stored - check_size);
	struct filter filters[MAX_FILTERS];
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
