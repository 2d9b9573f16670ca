/* switches.h - --switch-on and --switch-off: events that decide when the others are kept. */
#pragma once

#include "cmd/cmd.h"
#include "event/source.h"

/* Ready when zeroed. */
struct switches_args {
	const char *on, *off; /* an event's name, with or without its group; or NULL */
	bool shows_switches;
};

/* For a `struct switches_args`, with OPT_INCLUDE. */
extern const struct opt switches_opts[];

/* Puts a stage over *source if a switch was asked for; `args` must outlive it. On failure *source
 * is as it was, and still the caller's to close. */
bool switches_wrap(struct source **source, const struct switches_args *args, struct err *e);
