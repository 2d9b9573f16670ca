/* proc.h - what /proc says of running processes. Ids are those of the caller's namespace. */
#pragma once

#include "base/arena.h"
#include "base/err.h"

struct id_list {
	uint32_t *at;
	size_t n, cap;
};

struct mapping {
	uint64_t start, length, offset;
	uint64_t inode;
	uint32_t major, minor;
	uint32_t prot;         /* PROT_ bits */
	uint32_t flags;        /* MAP_SHARED or MAP_PRIVATE */
	struct bytes build_id; /* empty if unknown */
	const char *path;
};

/* `inode` is as stat gives it. With xino, overlayfs puts the layer's number into its top bits, and
 * a mapping may lack them. */
static inline bool mapping_has_inode(const struct mapping *m, uint64_t inode)
{
	return m->inode == inode || m->inode == bits_low(inode, 52);
}

struct mapping_list {
	struct mapping *at;
	size_t n, cap;
};

/* Each appends. */
void proc_all(struct arena *a, struct id_list *pids); /* no kernel threads */
/* Quicker, but with the kernel's threads. */
void proc_all_unchecked(struct arena *a, struct id_list *pids);
bool proc_is_running(uint32_t tid); /* it exists, and is no zombie */
void proc_threads(uint32_t pid, struct arena *a, struct id_list *tids);
void proc_own_descendants(struct arena *a, struct id_list *pids);
void proc_descendants_of_all(struct id_list roots, struct arena *a, struct id_list *pids);
/* Appends the process of each thread that still exists, unless `pids` has it. */
void proc_of_threads(struct id_list tids, struct arena *a, struct id_list *pids);

/* The process that a thread belongs to. False, with the next step, if there is no such thread. */
bool proc_of_thread(uint32_t tid, uint32_t *pid, struct err *e);

/* False if it is gone. */
bool proc_comm(uint32_t tid, char comm[16]);

/* In address order. A deleted file's path has no " (deleted)". It works after the main thread has
 * exited, too. */
bool proc_mappings(uint32_t pid, struct arena *a, struct mapping_list *out, struct err *e);

/* A path that opens the very file that is mapped, even if it was deleted or replaced, or lies in
 * another mount namespace; NULL if there is none that the caller may use. */
const char *proc_mapped_file(uint32_t pid, const struct mapping *m, struct arena *a);

/* A character device, a PCI resource or a VFIO device, where a read can have effects. */
bool proc_is_device_mapping(uint32_t pid, const struct mapping *m);
bool proc_has_userfaultfd(uint32_t pid);
/* Whether `pid` has /proc's file of the memory of `other` open. */
bool proc_has_memory_open(uint32_t pid, uint32_t other);
bool proc_is_younger(uint32_t pid, uint32_t other);
/* Whether one of its first few threads waits in a system call that starts a process or a thread. */
bool proc_waits_in_fork(uint32_t pid);

/* "/proc/PID/root" if the process has another root or mount namespace than ours; else NULL. */
const char *proc_root(uint32_t pid, struct arena *a);

/* False if the process is gone, or the caller may not see which root it has. */
bool proc_check_root(uint32_t pid, struct err *e);

/* A process's root and mounts, kept in being after it has exited. */
struct held_root {
	uint32_t pid;
	int folder, mounts;
	const char *path;    /* opens it */
	const char *outside; /* what /proc puts before the paths of a process under chroot */
};

/* False if its root is ours, or out of reach. */
bool proc_hold_root(uint32_t pid, struct arena *a, struct held_root *out);
void proc_release_root(const struct held_root *root);

/* A descriptor of the mapped file, or -1 if that root has none or another at its path. */
int proc_open_in_root(const struct held_root *root, const struct mapping *m);

/* The number after `key` (such as "Seccomp:") in /proc/PID/status; of several, the last. A `pid` of
 * 0 is the caller. */
bool proc_status(uint32_t pid, const char *key, int base, uint64_t *value);

/* The effective user. False if it is gone. */
bool proc_owner(uint32_t pid, uint32_t *uid);

/* Names one process for as long as the machine is up, from any namespace. */
struct process_identity {
	uint64_t pid_namespace, start_ticks;
	uint32_t pid; /* in its own namespace */
};

struct process_identity proc_self(void);

/* True only if it can be shown to be gone, or a zombie. */
bool proc_is_dead(const struct process_identity *who);

/* False inside a pid namespace, or for a user who cannot read other users' mappings. */
bool proc_sees_every_process(void);

/* Where a function of the running program lies in its file. */
uint64_t proc_own_file_offset(uintptr_t function);

/* How long the thread has waited for a CPU so far; 0 if the kernel does not say. */
uint64_t proc_waited_ns(uint32_t tid);

/* How many processes and threads have been started since the machine was. */
uint64_t proc_forks(void);

/* The CPUs that sysfs lists as "online" or as "present". */
struct id_list proc_cpus(const char *state, struct arena *a);

/* How far our time namespace sets "monotonic" or "boottime" ahead of the kernel's own. */
int64_t proc_clock_shift_ns(const char *clock);

/* Offers every mapping of every process that we may look at, until `test` accepts one. */
typedef bool proc_mapping_test(void *context, uint32_t pid, const struct mapping *m);
bool proc_find_mapping(proc_mapping_test *test, void *context);
