/* order.h - puts the records of perf's own files in time order, and joins deferred callchains.
 *
 * perf copies one CPU's ring after another, and marks the end of each round. No later record can be
 * older than the newest of the round before last, so all up to that time may go.
 *
 * A sample taken in the kernel may end its callchain with PERF_CONTEXT_USER_DEFERRED and a cookie.
 * The program's frames then come when the thread returns to it, in a record with the same cookie.
 * Such a sample, and all after it, wait here for that record. */
#pragma once

#include "base/hash.h"
#include "base/out.h"
#include "perf/record.h"

struct order_chain_id {
	uint64_t tid, cookie;
};

struct order_entry {
	uint64_t time, position; /* in the file */
	uint32_t at, size;
	const struct header_attr *attr;
	struct order_chain_id awaited;
};

/* Ready when zeroed. */
struct order {
	struct order_entry *entries;
	size_t n, cap;
	size_t given, released; /* counts of leading entries */
	struct out bytes, spare;
	uint64_t newest, newest_of_last_round;
	struct hash chains; /* by id */
	struct hash passed; /* by thread: the cookie of its latest chain */
	struct out joined;
};

/* Add only when order_take() has nothing to give. A queue that grows too large releases
 * its older half, so memory is bounded even in a file with no rounds. */
void order_add(struct order *q, struct order_entry entry, struct bytes record);
void order_end_round(struct order *q);
void order_release_all(struct order *q);

/* The oldest released record, which holds until the next call; or NULL. */
const struct order_entry *order_take(struct order *q, struct bytes *record);

void order_free(struct order *q);

/* Keeps the frames of a PERF_RECORD_CALLCHAIN_DEFERRED. */
void order_keep_chain(struct order *q, uint32_t tid, struct bytes record);
/* Its turn in time has come, so the thread's chain before it is forgotten. This one is not: a
 * sample taken while the kernel wrote it is later, and has its cookie. */
void order_pass_chain(struct order *q, uint32_t tid, struct bytes record);

/* What a parsed sample waits for; its cookie is 0 if it waits for nothing. */
struct order_chain_id order_chain_of(const struct record *sample);

/* Completes the sample's callchain, which holds until the next call. If its rest never came, it
 * ends with the marker. */
void order_join_chain(struct order *q, struct record *sample);
