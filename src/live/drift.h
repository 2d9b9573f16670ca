/* drift.h - notices when the host changes under a run's probes: a file is replaced, overwritten or
 * copied up by overlayfs, a CPU comes online, or a process starts that the probes would harm. */
#pragma once

#include "live/requests.h"

/* Before the probes are armed. NULL if they are not safe to arm. It lives in the requests' arena.
 */
struct drift *drift_open(const struct requests *r, struct err *e);

/* Once they are all armed: fails if no running process of the target has got their breakpoints.
 * Further calls do nothing. */
bool drift_confirm(struct drift *d, struct err *e);

/* For each record of a new mapping. */
void drift_follow(struct drift *d, const struct record *r);

/* At each tick. True if it has marked probes as removed; they must be out by the next call. */
bool drift_look(struct drift *d);

/* At the end of the run. `status` is the command's, or 0. */
void drift_end(struct drift *d, int status);

/* Once the probes are out. `d` may be NULL. The first takes out breakpoints that were copied. */
void drift_repair(struct drift *d);
void drift_close(struct drift *d);
