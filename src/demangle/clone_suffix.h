/* clone_suffix.h - what compilers say about a function by adding to its linker name. */
#pragma once

#include "base/util.h"

struct symname {
	size_t length; /* without the suffixes of clones and parts: 4 for "bill.isra.0" */
	bool is_part;  /* the rest of a function whose start was split off or inlined */
	bool is_cold;  /* jumped to from its function, whose name is the first `owner_length` */
	size_t owner_length;
	bool is_clone; /* its parameters or its result may differ from the source's */
	bool is_thunk; /* it adjusts something and hands the call on */
};

/* Not for Go, whose names have dots of their own. */
struct symname clone_suffix_parse(const char *name);

/* Whether these are variants of one C++ constructor or destructor, of which `outer` may do its
 * work by calling `inner`. */
bool clone_suffix_wraps(const char *outer, const char *inner);
