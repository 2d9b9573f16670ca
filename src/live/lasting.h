/* lasting.h - the probes that `probe --add` leaves, and their state files. */
#pragma once

#include <sys/types.h>

#include "base/out.h"
#include "live/binaries.h"
#include "tracefs/tracefs.h"

/* The files in /run/vartap, one for each lasting probe that vartap added.
 *
 * A file counts only if it and its folder belong to root or the caller, nobody else can change
 * them, and neither is a link. Whether it still describes the kernel's event is for the reader to
 * check. */

#define STATE_FOLDER "/run/vartap"

struct state {
	uint64_t event_id;
	struct strings lines; /* the event's, as tracefs_line() gives the kernel's listing */
	const char *values;   /* for a listing: "a b if a > 1" */
	const char *path;     /* of the binary, in its own root */
	uint64_t device, inode;
	struct bytes plan; /* as planfile_write() gives it; it holds the build-id */
};

void state_print(struct out *o, const struct state *state);
/* The result borrows from `text`. */
bool state_parse(struct bytes text, struct arena *a, struct state *out);

/* Creates the folder if need be. If state cannot be kept, says why. */
bool state_check_writable(struct err *e);

void state_remove(const char *group, const char *name);

/* Probes that outlive the command that added them.
 *
 * The kernel holds each as a named event with perf's fields, for perf and ftrace. Its whole plan
 * lies in a state file, and vartap's own commands run that plan as a temporary probe, so they show
 * all that `trace` would. */

/* Appends the event's plans, under the event's own group and name. False if it has no state that
 * can be trusted and that matches its lines and its binary; it is then read by its format. */
bool lasting_load(struct tracefs *t, const struct tracefs_probe_list *listed,
		  struct binaries *files, const char *group, const char *name, struct arena *a,
		  struct plan_list *out);

/* The binary that a probe line is on, as a path that we can open; NULL if that is not known. */
const char *lasting_path(const struct tracefs_probe *probe, struct arena *a);

/* Whether vartap added the line. */
bool lasting_is_ours(const struct tracefs_probe *probe, struct arena *a);

/* For a listing: the binary's path in its own root, and the values with their condition. Both are
 * left alone if the line has no state. */
void lasting_describe(const struct tracefs_probe *probe, struct arena *a, const char **path,
		      const char **values);

/* Keeps other vartaps from adding or deleting lasting probes until the result is closed. -1 if
 * that is not possible, which is no reason to stop. */
int lasting_lock(struct tracefs *t);

/* Records the plan of an event that was just added under the plan's group and name. `listed` is
 * what the kernel holds now. */
bool lasting_save(struct tracefs *t, const struct tracefs_probe_list *listed,
		  const struct plan *plan, struct err *e);

/* Removes the state of events that another tool has deleted. Needs the lock. */
void lasting_tidy(struct tracefs *t);
