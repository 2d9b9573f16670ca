/* gate.h - holds a process that is about to open or execute a file, until vartap has taken out the
 * probes that would harm it. It uses fanotify's permission events.
 *
 * A process of its own answers the kernel, so that nobody waits for a vartap that is busy or
 * stopped. If that process dies, the kernel lets everyone pass. */
#pragma once

#include "base/util.h"

struct gate_file {
	int fd;
	bool is_program; /* only an exec counts, and no other open */
};

/* Runs in the gate's process, on its copy of `context`, while the thread waits in its system call.
 */
typedef bool gate_judge(void *context, size_t file, uint32_t tid);

struct gate_arrival {
	size_t file;
	uint32_t tid;
};

/* NULL if the kernel or this user's rights do not allow it. */
struct gate *gate_open(const struct gate_file *files, size_t n, gate_judge *must_wait,
		       void *context);
void gate_close(struct gate *g); /* may be NULL */

/* Never blocks. Call gate_admit() for each arrival within a second; otherwise the gate ends the
 * run by SIGTERM before it lets the thread pass. */
bool gate_next(struct gate *g, struct gate_arrival *out);
void gate_admit(struct gate *g);
