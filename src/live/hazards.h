/* hazards.h - finds the memory in a run's processes that a fetch must not touch. */
#pragma once

#include "live/binaries.h"

struct hazard {
	enum value_status reason; /* VALUE_SPARED_USERFAULTFD or _DEVICE; VALUE_OK for none */
	const char *evidence;     /* a clause: "process 7 has a userfaultfd" */
};

/* Looks at the `probed` files, and at the target's processes that run them or will. The target must
 * outlive the result. */
struct hazards *hazards_open(const struct target *target, struct binaries *files,
			     struct module_list probed);
/* For hazards_sweep(), in a fork of the caller. It has looked at nothing yet. */
struct hazards *hazards_new(const struct target *target, struct module_list probed);
void hazards_close(struct hazards *h);

/* Takes each COMM, FORK, EXIT and MMAP2 record of the run, mappings of data included. */
void hazards_follow(struct hazards *h, const struct record *record);
/* Looks again, now and then, for what no record tells of. */
void hazards_poll(struct hazards *h);
/* Looks at all of the target's processes anew. */
void hazards_look_again(struct hazards *h);
/* The same for a caller who gets no records and has other duties: now and then, and a few
 * milliseconds at a time. True on a find, which it then forgets. */
bool hazards_sweep(struct hazards *h);

/* The first that was found. */
struct hazard hazards_found(const struct hazards *h);
