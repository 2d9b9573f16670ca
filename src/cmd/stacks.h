/* stacks.h - the options that ask for call stacks. */
#pragma once

#include "cmd/cmd.h"
#include "stream/callers.h"
#include "stream/run.h"

enum stacks_mode {
	STACKS_NONE,
	STACKS_DWARF,
	STACKS_FRAME_POINTERS,
};

/* Ready when zeroed. */
struct stacks_args {
	enum stacks_mode mode;
	uint64_t copy_bytes, max_stack; /* 0 is the default */

	/* For the command to set. With `is_lazy`, a hit has no stack until callers_fill(event). */
	bool is_lazy, no_demangle, no_lines, no_inlines, names_every_hit;
};

/* For a `struct stacks_args`, with OPT_INCLUDE: -g, --call-graph and --max-stack. */
extern const struct opt stacks_opts[];

/* Makes the samples of a live run carry what the unwinder needs. */
void stacks_prepare(const struct stacks_args *args, struct run_options *run);

/* Takes over `source`. A live run is left as it is unless stacks were asked for; a recording's hits
 * get whatever stacks it holds. The strings of `search` must outlive the result. */
struct source *stacks_wrap(struct source *source, const struct stacks_args *args,
			   const struct debug_search *search);
