/* reads.h - which bytes of a uprobe's record were really read from the program's memory. */
#pragma once

#include "fetch/program.h"
#include "perf/record.h"

/* One argument of a uprobe's line. The kernel follows its chain of pointers from the start. */
struct kernel_argument {
	struct fetch fetch; /* exactly what the kernel reads, padding and all */
	uint16_t offset;    /* in the record */
	uint32_t index;     /* of the program's fetch that it is a part of, or PROGRAM_NONE */
	bool is_proof; /* a kprobe's: it gives no value, but shows whether the word could be read */
	bool is_repeat; /* for the kernel's filter: it gives no value, but may fault once more */
};

struct kernel_argument_list {
	struct kernel_argument *at;
	size_t n, cap;
};

/* A fetch that could do harm, and whose slot the kernel fills from the stack instead. */
struct spared_fetch {
	enum value_status reason; /* VALUE_OK if it has always been fetched */
	uint64_t from, until;     /* the times of the hits that may lack it */
	bool is_resumed;          /* it is fetched again */
};

/* Whether the fetch reads through a pointer of the program's, and not from a frame or a global. */
bool reads_follows_pointer(const struct program *p, const struct fetch *fetch);
bool reads_follows_any_pointer(const struct program *p);
/* The same, or it reads a global. */
bool reads_can_fail(const struct program *p);

/* `start` is added to the arguments' offsets. */
struct reads_checker *reads_new(const struct program *p, struct kernel_argument_list arguments,
				uint16_t start, struct arena *a);

/* The arguments are a kprobe's. */
void reads_move_to_kernel(struct reads_checker *r);

/* A value_status for each byte that the arguments fill in the raw data, or NULL if all are good.
 * They hold until the next check. `spared` has an entry for each of the program's fetches. */
const uint8_t *reads_check(struct reads_checker *r, const struct record *hit, uint64_t bias,
			   const struct spared_fetch *spared);

/* After a check that gave marks: how many words the kernel may have failed to read. */
size_t reads_count_failed(const struct reads_checker *r);

/* After a check: the program's fetch that read `address`, or PROGRAM_NONE; and the reverse, or 0.
 */
uint32_t reads_fetch_at(const struct reads_checker *r, uint64_t address);
uint64_t reads_address_of(const struct reads_checker *r, uint32_t fetch);
