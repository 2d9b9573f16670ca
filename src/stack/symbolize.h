/* symbolize.h - gives the addresses of a backtrace their functions and lines. */
#pragma once

#include "event/source.h"
#include "stack/mapped_files.h"

/* The functions that left a stack by jumping to the next one. A call site's debug
 * info names the function that was called; if another one is running, the jumps that lead from the
 * first to the second are known too, unless there are several ways. */

#define TAILCALLS_MAX 8

struct tailcalls {
	/* Inside each jump, innermost first. All lie in the caller's or the callee's image. */
	struct image_address jumps[TAILCALLS_MAX];
	size_t n;
};

/* Names for the addresses of traced processes and of the kernel. Answers are
 * cached, and their strings hold until symbolizer_free(). */

#define SYMBOLIZER_KERNEL "[kernel.kallsyms]"

struct symbolizer *symbolizer_new(const struct source_info *info, bool no_demangle);
void symbolizer_free(struct symbolizer *s);

/* The function that starts exactly at `address`, or else its name by runtime_names.h; or NULL. */
const char *symbolizer_function(struct symbolizer *s, uint32_t pid, uint64_t address);

enum symbolizer_flags {
	/* The address follows a call, and it is the call that is meant. */
	SYMBOLIZER_AFTER_CALL = 1,
	/* Symbols alone: one frame with no line, and no debug info is read. */
	SYMBOLIZER_NO_LINES = 2,
};

/* Writes the frames at an address, innermost first: the inlined copies, then the function that
 * holds them. Gives how many there are, at least 1; only the first `room` are written. Where no
 * function is known, `func_offset` is the address in the file. */
size_t symbolizer_frames(struct symbolizer *s, uint32_t pid, uint64_t address, unsigned flags,
			 struct event_frame *out, size_t room);

/* The jumps by which the call before `return_address` reached the function at `callee`, as
 * addresses for symbolizer_frames(), innermost first. Gives how many. */
size_t symbolizer_tail_calls(struct symbolizer *s, uint32_t pid, uint64_t return_address,
			     uint64_t callee, uint64_t jumps[TAILCALLS_MAX]);

struct mapped_files *symbolizer_images(struct symbolizer *s);
