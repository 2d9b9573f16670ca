/* abi.h - the layout of perf.data, and the notes that vartap keeps in it.
 * docs/format.md describes a whole file. */
#pragma once

#include "perf/abi.h"

#define PERFDATA_MAGIC "PERFILE2"
#define PERFDATA_PIPE_HEADER_SIZE 16
#define PERFDATA_TRACING_MAGIC "\x17\x08\x44tracing"
#define PERFDATA_RECORD_MAX 65528

struct perfdata_section {
	uint64_t offset, size;
};

struct perfdata_header {
	char magic[8];
	uint64_t size, attr_entry_size;
	struct perfdata_section attrs, data, unused;
	uint64_t features[4]; /* a section for each bit follows the data */
};

enum {
	PERFDATA_FEATURE_TRACING = 1,
	PERFDATA_FEATURE_ARCH = 6,
	PERFDATA_FEATURE_CPUS = 7,
	PERFDATA_FEATURE_EVENT_NAMES = 12,
	PERFDATA_FEATURE_DIRECTORY = 24,
	PERFDATA_FEATURE_CLOCK = 29,
};

/* Records that perf makes itself. */
enum {
	PERFDATA_ATTR = 64,
	PERFDATA_TRACING = 66, /* its content follows, outside its size */
	PERFDATA_ROUND = 68,
	PERFDATA_AUXTRACE = 71, /* this one's too */
	PERFDATA_EVENT_UPDATE = 78,
	PERFDATA_FEATURE = 80,
	PERFDATA_COMPRESSED = 81,
	PERFDATA_COMPRESSED2 = 83,
};

/* perf rejects a record type that it does not know, but looks at no more of a ROUND than its
 * header. A note is a ROUND with a body. */
struct perfdata_note {
	struct perf_record_header header;
	uint32_t magic, kind;
	uint64_t value;
};

#define PERFDATA_NOTE_MAGIC 0x70617476 /* "vtap" */

enum {
	PERFDATA_NOTE_START = 1, /* right after the file header: the pipe form's records follow */
	PERFDATA_NOTE_UNPAIRED,  /* the value is a desc's index */
	PERFDATA_NOTE_END,
	PERFDATA_NOTE_WALL, /* the value is the source's `wall_offset` */
	/* From here on, a gap's kind plus GAP_KINDS times its desc's index. The value is its time.
	 */
	PERFDATA_NOTE_GAPS = 256,
};
