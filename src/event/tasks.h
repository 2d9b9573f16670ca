/* tasks.h - the names and mappings of threads and processes, as of the latest record. */
#pragma once

#include <time.h>

#include "perf/record.h"

/* A live table also asks /proc for what the records have not told. */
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

/* Whether the process could read `address` at `time`, as far as is known. The kernel reports no
 * munmap, so a live table compares with /proc now and then, in tasks_tick(). */
bool tasks_is_readable(struct tasks *t, uint32_t pid, uint64_t address, uint64_t time);
void tasks_tick(struct tasks *t, uint64_t time);

/* Gives a made-up COMM record for each thread and an MMAP2 for each executable mapping. */
void tasks_each(struct tasks *t, void (*visit)(void *context, const struct record *),
		void *context);

/* For a live table: reads the process's threads and mappings now, and keeps it and its future
 * children among those that tasks_tick() compares, even while they are idle. */
void tasks_watch(struct tasks *t, uint32_t pid);

/* The clock of the records' times, if it is not CLOCK_MONOTONIC. */
void tasks_set_clock(struct tasks *t, clockid_t clock);
