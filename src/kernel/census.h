/* census.h - made-up COMM and MMAP2 records for processes that ran before their events were open.
 */
#pragma once

#include "kernel/process.h"

struct census_entry;

/* Ready when zeroed. */
struct census {
	struct arena arena;
	struct {
		struct census_entry *at;
		size_t n, cap;
	} entries;
	size_t next;
};

/* Reads /proc at once, since the process may be gone by the time its hits are read. Without
 * `data_mappings`, only executable ones are kept. */
void census_add(struct census *c, uint32_t pid, bool data_mappings);

/* The record holds until the next call. False at the end, when the census is freed. */
bool census_next(struct census *c, struct record *out);
void census_free(struct census *c);
