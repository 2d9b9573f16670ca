/* census.h - made-up COMM and MMAP2 records for processes that ran before their events were open.
 * One process is read at a time, so memory does not grow with the machine. */
#pragma once

#include "kernel/process.h"

/* Set `pids` (borrowed), zero the rest. */
struct census {
	struct id_list pids;
	bool data_mappings; /* otherwise only executable ones */

	size_t next_pid, next_thread, next_mapping;
	struct arena arena;
	struct id_list threads;
	struct mapping_list mappings;
	char comm[16];
};

/* The record holds until the next call. False at the end. */
bool census_next(struct census *c, struct record *out);
void census_free(struct census *c);
