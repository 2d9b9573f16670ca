/* unwind_rules.h - how to get from one address to its caller: by call frame information, and where
 * there is none, by reading the code. */
#pragma once

#include "stream/images.h"

struct unwind_rule {
	unsigned reg;
	struct frame_rule rule;
};

struct unwind_rules {
	bool is_known;          /* otherwise only the frame pointer can help */
	bool is_read_from_code; /* which a call that never returns can mislead */
	bool is_signal_frame, is_outermost;
	unsigned return_reg;
	uint64_t function_start;
	struct frame_rule cfa;
	size_t n;
	struct unwind_rule at[]; /* for the registers that do not stay the same */
};

/* Never NULL; kept in the image and in `a`. `at` lies inside the instruction that is running, which
 * for a caller is the last byte of the call. */
const struct unwind_rules *unwind_rules_at(struct image_address at, bool is_after_call,
					   const struct arch *arch, struct arena *a);

/* Whether `at` is the last byte of a call, as the byte before a return address must be. */
bool unwind_rules_ends_call(struct image_address at);
