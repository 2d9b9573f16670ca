/* lasting.h - probes that outlive the command that added them.
 *
 * The kernel holds each as a named event with perf's fields, for perf and ftrace. Its whole plan
 * lies in a state file, and vartap's own commands run that plan as a temporary probe, so they show
 * all that `trace` would. */
#pragma once

#include "kernel/tracefs.h"
#include "stream/files.h"

/* Appends the event's plans, under the event's own group and name. False if it has no state that
 * can be trusted and that matches its lines and its binary; it is then read by its format. */
bool lasting_load(struct tracefs *t, const struct tracefs_probe_list *listed, struct files *files,
		  const char *group, const char *name, struct arena *a, struct plan_list *out);

/* The binary that a probe line is on, as a path that we can open; NULL if that is not known. */
const char *lasting_path(const struct tracefs_probe *probe, struct arena *a);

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
