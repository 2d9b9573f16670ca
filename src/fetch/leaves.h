/* leaves.h - the scalars that a type is made of, by which calling conventions place it. */
#pragma once

#include "fetch/ctype.h"

#define MAX_LEAVES 64

struct leaves {
	struct leaf {
		uint64_t offset, size;
		bool is_float, is_bit_field;
	} at[MAX_LEAVES];
	size_t n, n_visits;
	bool is_unknown, has_long_array;
	bool is_managed; /* C++ code must copy or destroy it, so it always lives in memory */
};

const struct leaves *leaves_of(struct ctype type, struct arena *a);
