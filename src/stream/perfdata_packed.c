#include "stream/perfdata_packed.h"

#include <stdlib.h>

#include "base/cursor.h"
#include "binary/decompress.h"
#include "stream/perfdata_abi.h"

void perfdata_packed_add(struct perfdata_packed *p, struct bytes record, uint64_t position)
{
	struct cursor c = cursor_at(record, sizeof(struct perf_record_header));
	bool is_padded = load_le(record.at, 4) == PERFDATA_COMPRESSED2;
	struct bytes piece = cursor_bytes(&c, is_padded ? cursor_u64(&c) : cursor_left(&c));

	if (!p->stream)
		p->stream = zstd_stream_new();
	p->position = position;
	p->is_damaged |= c.bad;
	if (!c.bad)
		zstd_stream_feed(p->stream, piece);
}

static bool unpack_block(struct perfdata_packed *p)
{
	struct bytes block;
	enum zstd_step step = zstd_stream_next(p->stream, &block);

	p->is_damaged |= step == ZSTD_DAMAGED;
	if (step != ZSTD_BLOCK)
		return false;
	if (p->given)
		memmove(p->plain.buffer, p->plain.buffer + p->given, p->plain.len - p->given);
	p->plain.len -= p->given;
	p->given = 0;
	out_bytes(&p->plain, block.at, block.n);
	return true;
}

static bool has_bytes(struct perfdata_packed *p, size_t n)
{
	while (p->plain.len - p->given < n)
		if (!unpack_block(p))
			return false;
	return true;
}

bool perfdata_packed_take(struct perfdata_packed *p, struct bytes *record)
{
	struct perf_record_header header;

	if (!p->stream || p->is_damaged || !has_bytes(p, sizeof(header)))
		return false;
	memcpy(&header, p->plain.buffer + p->given, sizeof(header));
	/* perf compresses only what the kernel wrote. */
	p->is_damaged = header.size < sizeof(header) || header.type >= PERFDATA_ATTR;
	if (p->is_damaged || !has_bytes(p, header.size))
		return false;
	*record = (struct bytes){ (const uint8_t *)p->plain.buffer + p->given, header.size };
	p->given += header.size;
	return true;
}

bool perfdata_packed_is_cut(const struct perfdata_packed *p)
{
	return p->stream && (p->given < p->plain.len || zstd_stream_has_input(p->stream));
}

void perfdata_packed_free(struct perfdata_packed *p)
{
	zstd_stream_free(p->stream);
	free(p->plain.buffer);
}
