/* python.h - runs a Python script on hits, as `perf script -s` does. */
#pragma once

#include "base/arena.h"
#include "base/out.h"
#include "event/source.h"

/* A script to start from, with a handler for each event. */
void python_put_starter(const struct source_info *info, struct out *o, struct arena *a);

/* Hands hits to a script in the host's python3. They cross a pipe as JSON, so nothing in
 * them is ever code. */

/* `arguments` ends with a NULL. The result lives in `a`; NULL on failure. */
struct python *python_start(const char *script, char **arguments, const struct source_info *info,
			    struct arena *a, struct err *e);

/* `place` names the address of the hit. False once the script has ended. */
bool python_event(struct python *p, const struct event *event, const struct event_frame *place);
void python_flush(struct python *p);

/* Lets the script finish, and gives its exit status. */
int python_finish(struct python *p);
