/* process.h - what /proc says of running processes. Ids are those of the caller's namespace. */
#pragma once

#include "base/arena.h"
#include "base/err.h"
#include "kernel/record.h"

struct id_list {
	uint32_t *at;
	size_t n, cap;
};

struct mapping_list {
	struct record_mapping *at;
	size_t n, cap;
};

/* Each appends. */
void process_all(struct arena *a, struct id_list *pids); /* no kernel threads */
void process_threads(uint32_t pid, struct arena *a, struct id_list *tids);
void process_descendants(uint32_t pid, struct arena *a, struct id_list *pids);

/* The process that a thread belongs to. False, with the next step, if there is no such thread. */
bool process_of_thread(uint32_t tid, uint32_t *pid, struct err *e);

/* False if it is gone. */
bool process_comm(uint32_t tid, char comm[16]);

/* In address order. A deleted file's path has no " (deleted)". It works after the main thread has
 * exited, too. */
bool process_mappings(uint32_t pid, struct arena *a, struct mapping_list *out, struct err *e);

/* A path that opens the very file that is mapped, even if it was deleted or replaced, or lies in
 * another mount namespace; NULL if there is none that the caller may use. */
const char *process_mapped_file(uint32_t pid, const struct record_mapping *m, struct arena *a);

/* "/proc/PID/root" if the process has another root or mount namespace than ours; else NULL. */
const char *process_root(uint32_t pid, struct arena *a);

bool process_has_seccomp_filter(uint32_t pid);
