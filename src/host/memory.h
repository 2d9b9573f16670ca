/* memory.h - reads the memory of a running process without harm to it: it never waits for a
 * userfaultfd, never touches a device, and brings in few pages. It needs only the right to read the
 * process, and does not stop it. */
#pragma once

#include "base/err.h"
#include "value/value.h"

/* `id` is a process or any of its threads. NULL on failure. It does not follow an exec. */
struct memory *memory_open(uint32_t id, struct err *e);
void memory_close(struct memory *m);

/* Reads go by way of another thread of the process, as is needed once the first has exited. */
void memory_use_thread(struct memory *m, uint32_t tid);

/* Pages are kept once read, so call this before each new look at the process. After `deadline_ns`
 * on the monotonic clock, unless that is 0, reads fail with VALUE_OUT_OF_TIME. */
void memory_forget(struct memory *m, uint64_t deadline_ns);

/* Gives how many of the first bytes were read; if not all, *why is the mark of the rest. */
size_t memory_read(struct memory *m, uint64_t address, void *to, size_t size,
		   enum value_status *why);
/* VALUE_OK, or the mark. */
enum value_status memory_read_word(struct memory *m, uint64_t address, uint64_t *word);
