/* tailcalls.h - the functions that left a stack by jumping to the next one. A call site's debug
 * info names the function that was called; if another one is running, the jumps that lead from the
 * first to the second are known too, unless there are several ways. */
#pragma once

#include "stream/images.h"

#define TAILCALLS_MAX 8

struct tailcalls {
	/* Inside each jump, innermost first. All lie in the caller's or the callee's image. */
	struct image_address jumps[TAILCALLS_MAX];
	size_t n;
};

/* `call` is the last byte of a call, and `callee` any address in the frame above it. Both need a
 * module. */
struct tailcalls tailcalls_between(struct image_address call, struct image_address callee);
