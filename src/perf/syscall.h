/* syscall.h - the perf_event system calls, and what this kernel's can do. Failures set errno. */
#pragma once

#include "perf/abi.h"

#define PERF_ATTR_PINNED (1 << 2)
#define PERF_ATTR_INHERIT_THREAD (UINT64_C(1) << 35)
#define PERF_ATTR_REMOVE_ON_EXEC (UINT64_C(1) << 36)

#define PERF_SOFTWARE_CPU_CLOCK 0
#define PERF_SOFTWARE_TASK_CLOCK 1
#define PERF_SOFTWARE_PAGE_FAULTS 2
#define PERF_SOFTWARE_SWITCHES 3
#define PERF_SOFTWARE_MINOR_FAULTS 5
#define PERF_SOFTWARE_MAJOR_FAULTS 6
#define PERF_SOFTWARE_DUMMY 9

#define PERF_REFUSED_INSTRUCTION 524 /* the kernel's own ENOTSUPP, which has no name outside it */

enum perf_feature {
	PERF_LOST_COUNT,     /* read() tells how many samples were lost */
	PERF_INHERIT_READ,   /* inherit with PERF_SAMPLE_READ */
	PERF_INHERIT_THREAD, /* inherit, by new threads only */
	PERF_REMOVE_ON_EXEC,
	PERF_WRITE_BACKWARD,
};

/* Found by trying, once. $VARTAP_DISABLE takes lost-count, inherit-read, inherit-thread,
 * remove-on-exec and write-backward. */
bool perf_has(enum perf_feature feature);

/* An event that counts nothing, which any user may open on a process of their own. */
struct perf_event_attr perf_dummy_attr(void);

/* A close-on-exec descriptor, or -1. With `is_cgroup`, `tid` is a descriptor of a cgroup. */
int perf_open(const struct perf_event_attr *attr, int tid, int cpu, int leader, bool is_cgroup);

/* Whether the event can be opened on this process. */
bool perf_can_open(const struct perf_event_attr *attr);

void perf_enable(int fd, bool on);
bool perf_set_output(int fd, int ring_fd);
bool perf_set_filter(int fd, const char *filter);
bool perf_id(int fd, uint64_t *id);

struct perf_reading {
	uint64_t count, lost; /* with those of the tasks that inherited the event */
};

/* A count is scaled up if the format has the times and the event had to share its hardware.
 * `id` picks the member of a group, whose format must have ids and nothing else. */
bool perf_read(int fd, uint64_t format, uint64_t id, struct perf_reading *out);
