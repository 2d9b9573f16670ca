/* leaves.h - the scalars that a type is made of, by which calling conventions place it. */
#pragma once

#include "fetch/ctype.h"

#define MAX_LEAVES 64

struct leaves {
	struct leaf {
		uint64_t offset, size;
		bool is_float, is_complex, is_bit_field;
		bool is_repeat;  /* it lies in an array, past the first element */
		struct die type; /* without typedefs */
	} at[MAX_LEAVES];
	size_t n, n_visits;
	bool is_unknown, has_long_array, has_union, has_empty_member;
};

const struct leaves *leaves_of(struct ctype type, struct arena *a);
