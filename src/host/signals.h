/* signals.h - SIGINT, SIGTERM and SIGHUP as a request to end the run in good order.
 * A second signal, or output that stays blocked, exits at once and leaves the rest to the
 * supervisor. */
#pragma once

#include <signal.h>

#include "base/util.h"

/* May be called more than once. */
void signals_catch(void);

/* The signal that asked for the end, or 0. */
int signals_received(void);

/* From now on that signal is also stored there, for another process to see. NULL ends that. */
void signals_share(volatile sig_atomic_t *copy);

/* Shows that output is moving, however slowly. */
void signals_note_progress(void);

/* From now on SIGUSR2 does not end the process, but is noted. */
void signals_catch_nudges(void);

/* Whether one came since the last call. */
bool signals_take_nudge(void);

/* For a child that is about to exec: the dispositions and mask that vartap was started with. */
void signals_restore(void);
