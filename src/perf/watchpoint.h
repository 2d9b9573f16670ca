/* watchpoint.h - a hardware watchpoint as a perf event. Its address may differ from process to
 * process, so it is asked for as the event is opened on each. */
#pragma once

#include "base/err.h"
#include "perf/abi.h"

#define PERF_TYPE_BREAKPOINT 5

struct watchpoint {
	uint8_t size; /* 1, 2, 4 or 8 */
	bool sees_reads, pauses;
	uint64_t regs_mask; /* what each sample holds, with or without a stack */
	/* False, with `failure` set, if there is nothing to watch in that process, or not yet. */
	bool (*locate)(struct watchpoint *w, uint32_t pid, uint64_t *address);
	struct err failure;
	uint64_t first_address; /* that `locate` has given, or 0. Pauses are made only there. */
};

/* Completes an attr that has all else but the address, which goes in `config1`. */
void watchpoint_describe(const struct watchpoint *w, struct perf_event_attr *attr);

/* False if `code`, from perf_event_open(), is nothing particular to watchpoints. */
bool watchpoint_explain(const char *name, int code, int tid, struct err *e);
