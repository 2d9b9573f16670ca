/* arming.h - the main process's side of keeping a run's events armed: in stages at first, without
 * the probes that the guard condemns, and again after the supervisor has disarmed them. */
#pragma once

#include "base/err.h"
#include "live/guard.h"

struct live_trap;
struct run;

/* Starts the supervisor, before any probe is defined. NULL on failure. */
struct arming *arming_open(struct run *run, struct err *e);
/* After the tap is closed. Deletes the run's probes. */
void arming_close(struct arming *a);

/* Opens the run's tap on the packs, which must be defined, and on the other events. */
bool arming_start(struct arming *a, struct err *e);

/* Before each record is used. It is cheap unless the supervisor has acted. */
bool arming_keep_up(struct arming *a, struct err *e);
/* At each tick; `time` is how far the records have been read. */
bool arming_tick(struct arming *a, uint64_t time, struct err *e);
/* Defines anew the events that have a stale or a removed probe. */
bool arming_renew(struct arming *a, struct err *e);
/* The same after probes were marked as removed; it ends a run that has none left. */
bool arming_drop_removed(struct arming *a, struct err *e);
/* At the end of the run: says what has not been said yet. */
void arming_end(struct arming *a);

/* Whether every stage is armed, and nothing was ever disarmed. */
bool arming_is_whole(struct arming *a);
/* Whether any event was replaced or off for a while. */
bool arming_was_disturbed(const struct arming *a);

/* Tells the guard in which thread a probe trapped. */
void arming_note_thread(struct arming *a, uint32_t tid);

/* Only before arming, which may put breakpoints into our own view of the code. */
enum guard_trap arming_kind_of_trap(const struct live_trap *trap);
bool arming_has_kprobes(const struct run *run);

/* Whether a probe may be taken out for its cost or its rate. */
bool arming_is_guarded(const struct arming *a);
