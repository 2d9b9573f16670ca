/* launch.h - starts a command under vartap's control. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

/* Starting a command in two steps, so that events are in place before its first
 * instruction. It starts as it would without vartap: same signals, limits and priority. */

/* Zeroed, it stands for no command. */
struct launch {
	pid_t pid;
	const char *name; /* borrowed */
	int gate;         /* open while `held` */
	bool held, ended;
	int status; /* once `ended`, as a shell reports it */
};

/* Forks a child that waits. If vartap dies first, the child exits without running anything. */
bool launch_hold(struct launch *l, char *const *argv, struct err *e);

/* Lets the child exec, and fails if it could not. */
bool launch_release(struct launch *l, struct err *e);

/* Whether the command has ended, waiting up to `wait_ms` for that. */
bool launch_has_ended(struct launch *l, unsigned wait_ms);

/* Reaps a child that is still held. A running command is left alone. */
void launch_close(struct launch *l);

/* Takes as many descriptors, and as much locked memory, as this process may have. */
void launch_raise_own_limits(void);
/* Once the table is shared, each doubling of it waits some 12 ms for an RCU grace period. A fork
 * does not keep its size. */
void launch_grow_descriptor_table(unsigned size);
/* What `ulimit -n` was before that. */
uint64_t launch_own_descriptor_limit(void);

/* Puts this thread ahead of the programs that fill its rings, where that is allowed. */
void launch_raise_own_priority(void);

/* Pausing a launched command while it is being loaded.
 *
 * The command is stopped at system calls, by ptrace. Nothing is written to it and no signal is
 * made up, so if vartap dies meanwhile it just runs on. */

enum startup_outcome {
	STARTUP_PAUSED, /* `is_ready` held; startup_resume() or startup_abort() must follow */
	STARTUP_MISSED, /* loading ended without that; the command was ended before it did more */
	STARTUP_ENDED,  /* the command ended by itself, as when a library is missing */
	STARTUP_FAILED,
};

/* In the place of launch_release(). `is_ready` is asked whenever the mappings have changed. */
enum startup_outcome startup_run_until(struct launch *l, bool (*is_ready)(void *context),
				       void *context, struct err *e);
void startup_resume(struct launch *l);
void startup_abort(struct launch *l);
