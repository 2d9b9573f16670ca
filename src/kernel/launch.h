/* launch.h - starting a command in two steps, so that events are in place before its first
 * instruction. It starts as it would without vartap: same signals, limits and priority. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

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
/* Its two halves, for a caller with work to do in between. */
void launch_open_gate(struct launch *l);
bool launch_confirm(struct launch *l, struct err *e);

/* Whether the command has ended, waiting up to `wait_ms` for that. */
bool launch_has_ended(struct launch *l, unsigned wait_ms);

/* Reaps a child that is still held. A running command is left alone. */
void launch_close(struct launch *l);

/* Takes as many descriptors, and as much locked memory, as this process may have. */
void launch_raise_own_limits(void);

/* Puts this thread ahead of the programs that fill its rings, where that is allowed. */
void launch_raise_own_priority(void);
