/* semaphore.h - whether the kernel would raise a marker's semaphore in the right place.
 *
 * It is told a file offset, and takes the first writable mapping of it. Where two segments share
 * that page, this is the wrong one until the loader has made it read-only. */
#pragma once

#include "base/util.h"

struct semaphore {
	const char *path; /* borrowed, for messages */
	uint64_t inode;
	uint64_t offset, site_offset; /* in the file: its own, and that of a site of its marker */
	uint64_t distance;            /* in memory, from that site to it */
};

enum semaphore_state {
	SEMAPHORE_ABSENT, /* the process does not run that file */
	SEMAPHORE_MISPLACED,
	SEMAPHORE_READY,
};
