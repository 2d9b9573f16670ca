/* zstd_stream FILE PIECE - feeds FILE to the streaming decoder, PIECE bytes at a time, and writes
 * what comes out. The status is 3 for damage, and 4 if input is left over. */
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "compress/compress.h"

static int decode(struct zstd_stream *s, struct bytes packed, size_t piece)
{
	for (size_t at = 0; at < packed.n; at += piece) {
		enum zstd_step step;
		struct bytes block;

		zstd_stream_feed(s, (struct bytes){ packed.at + at, MIN(piece, packed.n - at) });
		while ((step = zstd_stream_next(s, &block)) == ZSTD_BLOCK)
			if (!file_write_all(STDOUT_FILENO, block.at, block.n))
				return 2;
		if (step == ZSTD_DAMAGED)
			return 3;
	}
	return zstd_stream_has_input(s) ? 4 : 0;
}

int main(int argc, char **argv)
{
	struct arena a = { 0 };
	struct bytes packed = { 0 };

	if (argc != 3)
		return 2;
	packed.at = (const uint8_t *)file_read(&a, argv[1], INT32_MAX, &packed.n);

	struct zstd_stream *s = zstd_stream_new();
	int status = packed.at ? decode(s, packed, strtoul(argv[2], NULL, 10)) : 2;
	zstd_stream_free(s);
	arena_free(&a);
	return status;
}
