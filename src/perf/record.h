/* record.h - the records of a perf ring or a perf.data file, parsed. */
#pragma once

#include "host/proc.h"
#include "perf/abi.h"

/* A page fault in kernel mode. */
struct fault {
	uint64_t address, kernel_ip;
	bool is_major;
};

/* Those that a uprobe's fetches caused, in order. A read that failed has one. */
struct fetch_faults {
	bool are_observed;
	bool are_complete; /* they are observed, and none can have been lost */
	const struct fault *failed, *served;
	size_t n_failed, n_served;
};

/* What a record lacks is zero. Everything is borrowed from the record's bytes. */
struct record {
	uint32_t type; /* PERF_RECORD_*; an MMAP is given as an MMAP2 */
	uint16_t misc;
	uint64_t time, id;
	uint32_t pid, tid, cpu;

	/* SAMPLE */
	uint64_t ip, address, period;
	struct bytes raw;
	struct bytes callchain; /* u64s, with the PERF_CONTEXT_ markers */
	uint64_t regs_mask;
	struct bytes regs;    /* a u64 for each bit of the mask; empty if there are none */
	struct bytes stack;   /* the valid part of the copy */
	uint64_t counters[8]; /* the group's members after its leader */
	size_t n_counters;
	struct fetch_faults faults; /* live only */

	const char *comm;                /* COMM; `misc` says whether it is an exec */
	uint32_t parent_pid, parent_tid; /* FORK, EXIT */
	struct mapping mapping;          /* MMAP2 */
	uint64_t lost;                   /* LOST, LOST_SAMPLES */
	bool is_in_gap; /* live only: hits just before it may be lost, with no word of that yet */
};

/* `bytes` is one whole record. False if it is malformed; an unknown type is not. */
bool record_parse(const struct perf_event_attr *attr, struct bytes bytes, struct record *out);

/* The id that says which event's attr describes the record, for events that all put it where
 * `attr` does. False if it has none. */
bool record_peek_id(const struct perf_event_attr *attr, struct bytes bytes, uint64_t *id);
