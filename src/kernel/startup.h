/* startup.h - pausing a launched command while it is being loaded.
 *
 * The command is stopped at system calls, by ptrace. Nothing is written to it and no signal is
 * made up, so if vartap dies meanwhile it just runs on. */
#pragma once

#include "kernel/launch.h"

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
