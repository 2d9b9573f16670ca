/* state.h - the files in /run/vartap, one for each lasting probe that vartap added.
 *
 * A file counts only if it and its folder belong to root or the caller, nobody else can change
 * them, and neither is a link. Whether it still describes the kernel's event is for the reader to
 * check. */
#pragma once

#include <sys/types.h>

#include "base/out.h"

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

/* False if there is none that can be trusted. */
bool state_read(const char *group, const char *name, struct arena *a, struct state *out);

/* Creates the folder if need be. If state cannot be kept, says why. */
bool state_check_writable(struct err *e);

/* Atomic. The members of `readers` may read the file, if the caller can give it to that group. */
bool state_write(const char *group, const char *name, const struct state *state, gid_t readers,
		 struct err *e);

void state_remove(const char *group, const char *name);

/* Removes every file whose "GROUP:EVENT" `keep` refuses. Nobody may be writing meanwhile. */
void state_sweep(bool (*keep)(void *context, const char *event), void *context);
