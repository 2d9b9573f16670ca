/* go_append.h - whether Go's debug info shows a slice in the middle of an `append`. */
#pragma once

#include "code/body.h"

/* Where a word is kept: in `reg`, or in the slot at `offset` from it. */
struct go_home {
	uint8_t reg;
	bool is_slot;
	int64_t offset;
};

/* Whether, at `vaddr`, the slice with these two words may pair an `append`'s new array with the old
 * length or the reverse, or count elements that have yet to be stored. */
bool go_append_is_unfinished(const struct body *b, uint64_t vaddr, struct go_home array,
			     struct go_home length, struct arena *a);

/* The compiler may mark a statement's start in the middle of its `append`, where the slice is
 * neither old nor new. This gives the test of the capacity that comes before such a `vaddr`, and
 * runs as often; or NULL. */
const struct body_insn *go_append_start(const struct body *b, uint64_t vaddr, struct arena *a);
