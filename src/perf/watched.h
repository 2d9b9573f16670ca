/* watched.h - made-up COMM and MMAP2 records for processes that ran before their events were open.
 */
#pragma once

#include "host/proc.h"
#include "perf/record.h"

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

/* The record holds until the next call. False at the end, when the census is freed. */
bool census_next(struct census *c, struct record *out);
void census_free(struct census *c);
