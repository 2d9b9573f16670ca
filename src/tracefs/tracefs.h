/* tracefs.h - defines, lists and deletes uprobes, and reads events' descriptions. */
#pragma once

#include "base/arena.h"
#include "base/err.h"

struct tracefs {
	int dir;          /* open on the mount */
	const char *path; /* for messages */
	unsigned features_tried, features_found;
};

enum tracefs_feature {
	TRACEFS_MULTI_SITE,
	TRACEFS_IMMEDIATES,
	TRACEFS_ARRAYS,
	TRACEFS_SEMAPHORES,
	TRACEFS_ERROR_LOG,
	TRACEFS_FILE_OFFSETS, /* @+OFFSET reads the right address */
	TRACEFS_SYMSTR,       /* a kprobe can fetch that type */
};

/* One line of uprobe_events or kprobe_events. */
struct tracefs_probe {
	const char *group, *name;
	const char *path; /* as it was written, which may be /proc/self/fd/N */
	uint64_t offset, semaphore_offset;
	bool is_return;
	const char *args; /* the rest of the line; "" if none */
	bool is_kprobe;   /* then `path` is its place, as in "vfs_read+4", and it has no offsets */
};

struct tracefs_probe_list {
	struct tracefs_probe *at;
	size_t n, cap;
};

/* Finds tracefs, or mounts it where that is allowed. */
bool tracefs_open(struct tracefs *t, struct err *e);
void tracefs_close(struct tracefs *t);

/* Found by trying, once. $VARTAP_DISABLE can hide a feature: see host/features.h. */
bool tracefs_has(struct tracefs *t, enum tracefs_feature feature);

/* The line that tracefs_add() would write, without its newline. */
const char *tracefs_line(const struct tracefs_probe *probe, struct arena *a);

/* Binds the probe to the open file `fd`. The line names `probe->path` if the kernel can parse that
 * and it is the same file, and otherwise the descriptor. So does a temporary probe whose path
 * another user could redirect. Nothing in `probe` can inject a line. */
bool tracefs_add(struct tracefs *t, const struct tracefs_probe *probe, int fd, struct err *e);

/* Every site of one event. ERR_NOT_FOUND if there is none; says so if it is in use. */
bool tracefs_delete(struct tracefs *t, const char *group, const char *name, struct err *e);

bool tracefs_list(struct tracefs *t, struct arena *a, struct tracefs_probe_list *out,
		  struct err *e);

/* Appends "GROUP:NAME" for each event of any kind that the globs match, sorted. */
bool tracefs_events(struct tracefs *t, const char *group, const char *name, struct arena *a,
		    struct strings *out, struct err *e);
/* Appends the groups that the glob matches. */
bool tracefs_groups(struct tracefs *t, const char *group, struct arena *a, struct strings *out,
		    struct err *e);
/* Appends the bare names of those in one group, which need not exist. */
bool tracefs_events_in(struct tracefs *t, const char *group, const char *name, struct arena *a,
		       struct strings *out, struct err *e);

/* A file of the mount, such as "events/header_page" or "events/GROUP/NAME/format"; or NULL. */
const char *tracefs_read(struct tracefs *t, const char *path, struct arena *a, struct err *e);

/* Hits so far, in any process, filtered ones too. The kernel gives names without groups. `visit`
 * is called for each site, in the order in which an event's sites were added, until it gives false.
 */
bool tracefs_profile(struct tracefs *t,
		     bool (*visit)(void *context, const char *name, uint64_t hits), void *context);

/* How many words of memory a line's arguments read at each hit. */
uint16_t tracefs_count_words(const char *args);

/* The number that perf_event_open() takes as `config`. */
bool tracefs_event_id(struct tracefs *t, const char *group, const char *name, uint64_t *id,
		      struct err *e);

/* As tracefs_delete(), but gives 0 or the errno: EBUSY while the event is open. */
int tracefs_try_delete(struct tracefs *t, const char *group, const char *name);

/* Whether this process may define probes; if not, why. */
bool tracefs_check_writable(struct tracefs *t, struct err *e);

/* The group for this process's temporary probes: vartap_PIDNS_PID_STARTTIME. */
void tracefs_own_group(char group[64]);
