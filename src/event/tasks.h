/* tasks.h - the names and mappings of threads and processes, as of the latest record. */
#pragma once

#include "perf/record.h"

/* A live table also asks /proc for what the records have not told, and keeps only the
 * mappings of code. */
struct tasks *tasks_new(bool is_live);
void tasks_free(struct tasks *t);

/* Takes COMM, FORK, EXIT and MMAP2 records, and passes over the others. Memory is bounded by the
 * tasks that are alive. */
void tasks_update(struct tasks *t, const struct record *record);

/* As perf has it: ":TID" if unknown, "swapper" for 0. Holds until the next update. */
const char *tasks_comm(struct tasks *t, uint32_t pid, uint32_t tid);

/* The mapping that holds `address`, or NULL. Holds until the next update; its path and build-id
 * hold until tasks_free(), and equal paths are the same pointer. */
const struct mapping *tasks_mapping(struct tasks *t, uint32_t pid, uint64_t address);

/* The start of the nearest executable mapping that starts at or below `address`, or 0. */
uint64_t tasks_code_before(struct tasks *t, uint32_t pid, uint64_t address);

/* Gives a made-up COMM record for each thread and an MMAP2 for each executable mapping, whose
 * path and build-id hold only until the next update. */
void tasks_each(struct tasks *t, void (*visit)(void *context, const struct record *),
		void *context);

/* For a live table: reads the process's threads and mappings now. */
void tasks_watch(struct tasks *t, uint32_t pid);
