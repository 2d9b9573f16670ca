/* perfdata_packed.h - the records inside a file of `perf record -z`. Its COMPRESSED records are the
 * pieces of one zstd stream, cut with no regard for blocks or for the records within. */
#pragma once

#include "base/out.h"

/* Ready when zeroed. */
struct perfdata_packed {
	struct zstd_stream *stream;
	struct out plain;
	size_t given;      /* of `plain` */
	uint64_t position; /* in the file, of the latest piece */
	bool is_damaged;
};

/* Takes a whole COMPRESSED or COMPRESSED2 record, once perfdata_packed_take() has no more. */
void perfdata_packed_add(struct perfdata_packed *p, struct bytes record, uint64_t position);

/* The next record, which holds until the next call. False if it takes another piece, or on damage.
 */
bool perfdata_packed_take(struct perfdata_packed *p, struct bytes *record);

/* Whether the pieces so far end in the middle of something. */
bool perfdata_packed_is_cut(const struct perfdata_packed *p);

void perfdata_packed_free(struct perfdata_packed *p);
