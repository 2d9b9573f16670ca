/* abi.h - the kernel's perf_event interface, declared here because musl brings no kernel headers.
 */
#pragma once

#include "base/util.h"

enum {
	PERF_TYPE_HARDWARE,
	PERF_TYPE_SOFTWARE,
	PERF_TYPE_TRACEPOINT,
};

enum {
	PERF_RECORD_MMAP = 1,
	PERF_RECORD_LOST = 2,
	PERF_RECORD_COMM = 3,
	PERF_RECORD_EXIT = 4,
	PERF_RECORD_FORK = 7,
	PERF_RECORD_SAMPLE = 9,
	PERF_RECORD_MMAP2 = 10,
	PERF_RECORD_LOST_SAMPLES = 13,
	PERF_RECORD_CALLCHAIN_DEFERRED = 22,
};

/* A record's `misc`. */
enum {
	PERF_MISC_MODE_MASK = 7,
	PERF_MISC_KERNEL = 1,
	PERF_MISC_USER = 2,
	PERF_MISC_MMAP_DATA = 1 << 13,
	PERF_MISC_COMM_EXEC = 1 << 13,
	PERF_MISC_FORK_EXEC = 1 << 13,
	PERF_MISC_MMAP_BUILD_ID = 1 << 14,
	PERF_MISC_LOST_BY_FILTER = 1 << 15, /* perf's own: its BPF filter dropped them */
};

enum {
	PERF_SAMPLE_IP = 1 << 0,
	PERF_SAMPLE_TID = 1 << 1,
	PERF_SAMPLE_TIME = 1 << 2,
	PERF_SAMPLE_ADDR = 1 << 3,
	PERF_SAMPLE_READ = 1 << 4,
	PERF_SAMPLE_CALLCHAIN = 1 << 5,
	PERF_SAMPLE_ID = 1 << 6,
	PERF_SAMPLE_CPU = 1 << 7,
	PERF_SAMPLE_PERIOD = 1 << 8,
	PERF_SAMPLE_STREAM_ID = 1 << 9,
	PERF_SAMPLE_RAW = 1 << 10,
	PERF_SAMPLE_BRANCH_STACK = 1 << 11,
	PERF_SAMPLE_REGS_USER = 1 << 12,
	PERF_SAMPLE_STACK_USER = 1 << 13,
	PERF_SAMPLE_IDENTIFIER = 1 << 16,
};

enum {
	PERF_FORMAT_TIME_ENABLED = 1 << 0,
	PERF_FORMAT_TIME_RUNNING = 1 << 1,
	PERF_FORMAT_ID = 1 << 2,
	PERF_FORMAT_GROUP = 1 << 3,
	PERF_FORMAT_LOST = 1 << 4,
};

/* An attr's `flags`. */
enum {
	PERF_ATTR_DISABLED = 1 << 0,
	PERF_ATTR_INHERIT = 1 << 1,
	PERF_ATTR_EXCLUDE_USER = 1 << 4,
	PERF_ATTR_EXCLUDE_KERNEL = 1 << 5,
	PERF_ATTR_EXCLUDE_HV = 1 << 6,
	PERF_ATTR_MMAP = 1 << 8,
	PERF_ATTR_COMM = 1 << 9,
	PERF_ATTR_FREQ = 1 << 10,
	PERF_ATTR_INHERIT_STAT = 1 << 11,
	PERF_ATTR_ENABLE_ON_EXEC = 1 << 12,
	PERF_ATTR_TASK = 1 << 13,
	PERF_ATTR_WATERMARK = 1 << 14,
	PERF_ATTR_MMAP_DATA = 1 << 17,
	PERF_ATTR_SAMPLE_ID_ALL = 1 << 18,
	PERF_ATTR_EXCLUDE_GUEST = 1 << 20,
	PERF_ATTR_EXCLUDE_CALLCHAIN_KERNEL = 1 << 21,
	PERF_ATTR_EXCLUDE_CALLCHAIN_USER = 1 << 22,
	PERF_ATTR_MMAP2 = 1 << 23,
	PERF_ATTR_COMM_EXEC = 1 << 24,
	PERF_ATTR_USE_CLOCKID = 1 << 25,
	PERF_ATTR_WRITE_BACKWARD = 1 << 27,
};
#define PERF_ATTR_DEFER_CALLCHAIN (UINT64_C(1) << 38) /* too large for an enum */

/* In a callchain, these say whose addresses follow. */
#define PERF_CONTEXT_KERNEL ((uint64_t)-128)
#define PERF_CONTEXT_USER ((uint64_t)-512)
#define PERF_CONTEXT_USER_DEFERRED ((uint64_t)-640)
#define PERF_CONTEXT_LEAST ((uint64_t)-4095)

/* The 128-byte form: perf 6.1 rejects a longer one in a file. */
struct perf_event_attr {
	uint32_t type, size;
	uint64_t config;
	uint64_t sample_period; /* a frequency with PERF_ATTR_FREQ */
	uint64_t sample_type, read_format, flags;
	uint32_t wakeup; /* events, or bytes with PERF_ATTR_WATERMARK */
	uint32_t breakpoint_type;
	uint64_t config1, config2, branch_sample_type, sample_regs_user;
	uint32_t sample_stack_user;
	int32_t clockid;
	uint64_t sample_regs_intr;
	uint32_t aux_watermark;
	uint16_t sample_max_stack, reserved16;
	uint32_t aux_sample_size, reserved32;
	uint64_t signal_data;
};

_Static_assert(sizeof(struct perf_event_attr) == 128, "the kernel's layout");

struct perf_record_header {
	uint32_t type;
	uint16_t misc, size;
};
