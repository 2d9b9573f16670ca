/* losses.h - how many hits a run has lost, as opposed to records. */
#pragma once

#include "tracefs/packed.h"

/* Ready when zeroed. */
struct losses {
	uint64_t records, hits; /* that were read, and what those stood for */
	uint64_t lost_records;
	uint64_t broken_calls; /* counted at their entry, and then cut off by a loss */
};

/* Counts a record that was read. `trap` is NULL for an event that vartap did not plan. */
void losses_note_record(struct losses *l, struct live_trap *trap);

/* How many hits that many records probably were. It errs low, so that the end can add the rest. */
uint64_t losses_estimate(const struct losses *l, uint64_t records);

struct loss_account {
	uint64_t hits;    /* that were lost in the whole run */
	uint64_t unheard; /* traps that the kernel counted, and that were neither read nor lost */
};

/* Call it once all records have been read, while the packs still exist. */
struct loss_account losses_settle(const struct losses *l, const struct packer *packer);
