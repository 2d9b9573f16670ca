/* decompress FORMAT PLAIN PACKED MUTATIONS - checks that PACKED decodes to PLAIN and to no other
 * size, then decodes damaged copies and prints how many gave other bytes without failing. */
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "compress/compress.h"
#include "compress/inflate_index.h"

enum outcome {
	REFUSED,
	SAME,
	DIFFERENT
};

static uint64_t next_random(void)
{
	static uint64_t state = 1;

	state = state * UINT64_C(6364136223846793005) + 1;
	return state >> 33;
}

static bool decode_xz(struct bytes from, uint8_t *to, size_t size)
{
	struct arena a = { 0 };
	struct bytes got;
	bool ok = xz_decode(from, size, &a, &got) && got.n == size;

	if (ok)
		memcpy(to, got.at, size);
	arena_free(&a);
	return ok;
}

static bool copy_piece(void *copy, uint64_t offset, struct bytes piece)
{
	memcpy((uint8_t *)copy + offset, piece.at, piece.n);
	return next_random() % 3 == 0;
}

/* What the visitor saw must equal what was kept and what is filled in later, in any order. */
static bool decode_sparsely(struct bytes from, uint8_t *to, size_t size)
{
	uint8_t *seen = heap_alloc(size);
	struct inflate_index *s =
		inflate_index_sweep((struct sparse_source){ .packed = from,
							    .is_mapped_file = false,
							    .to = to,
							    .size = size,
							    .piece_size = 1000 },
				    UINT64_MAX, (struct sparse_visitor){ copy_piece, seen });
	bool is_whole = s;

	for (int i = 4; s && i--;) {
		size_t start = i ? next_random() % size : 0,
		       n = i ? next_random() % (size - start) : size;

		if (!inflate_index_fill(s, start, start + n) ||
		    memcmp(to + start, seen + start, n) != 0)
			abort();
	}
	inflate_index_free(s);
	free(seen);
	return is_whole;
}

static bool decode_zlib(struct bytes from, uint8_t *to, size_t size)
{
	static unsigned turn;

	return size && turn++ % 2 ? decode_sparsely(from, to, size)
				  : inflate_zlib(from, to, size, NULL);
}

/* Each buffer ends where its allocation does, so that the sanitiser sees any overrun. */
static enum outcome attempt(const char *format, struct bytes packed, struct bytes plain,
			    size_t size)
{
	uint8_t *from = heap_alloc(packed.n + 1), *to = heap_alloc(size + 1);
	struct bytes input = { memcpy(from + 1, packed.at, packed.n), packed.n };
	bool ok = str_equal(format, "zlib")   ? decode_zlib(input, to + 1, size)
		  : str_equal(format, "zstd") ? zstd_decode(input, to + 1, size)
					      : decode_xz(input, to + 1, size);
	bool same = size == plain.n && memcmp(to + 1, plain.at, size) == 0;

	free(from);
	free(to);
	return !ok ? REFUSED : same ? SAME : DIFFERENT;
}

static struct bytes damage(struct arena *a, struct bytes packed)
{
	uint8_t *copy = arena_copy(a, packed.at, packed.n);

	if (next_random() % 8 == 0)
		return (struct bytes){ copy, next_random() % packed.n };
	do { /* half of the time in the headers and tables at the start */
		size_t span = next_random() % 2 ? packed.n : MIN(packed.n, 128);
		size_t place = next_random() % span;

		copy[place] ^= next_random() % 2 ? 1u << next_random() % 8 : next_random();
	} while (next_random() % 3 == 0);
	return (struct bytes){ copy, packed.n };
}

static struct bytes load(struct arena *a, const char *path)
{
	size_t n = 0;
	const char *data = file_read(a, path, INT32_MAX, &n);

	if (!data) {
		perror(path);
		exit(2);
	}
	return (struct bytes){ (const uint8_t *)data, n };
}

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;
	struct arena a = { 0 };
	const char *format = argv[1];
	struct bytes plain = load(&a, argv[2]), packed = load(&a, argv[3]);
	unsigned wrong = 0;

	bool is_decoded = true;
	for (int i = str_equal(format, "zlib") ? 2 : 1; i--;)
		is_decoded &= attempt(format, packed, plain, plain.n) == SAME;
	if (!is_decoded) {
		puts("not decoded");
	} else if (attempt(format, packed, plain, plain.n + 1) != REFUSED ||
		   (plain.n && attempt(format, packed, plain, plain.n - 1) != REFUSED)) {
		puts("another size was accepted");
	} else {
		for (long i = strtol(argv[4], NULL, 10); i > 0 && packed.n; i--)
			wrong += attempt(format, damage(&a, packed), plain, plain.n) == DIFFERENT;
		printf("%u wrong\n", wrong);
	}
	arena_free(&a);
	return 0;
}
