/* containers.h - the strings and vectors of C++, Rust and Go, seen as their content. */
#pragma once

#include "fetch/builder.h"
#include "fetch/ctype.h"

struct container {
	struct ctype element;
	bool is_text;
	node data, count;
};

/* False if `type` is no container that we know, laid out as we know it. */
bool container_open(struct builder *b, struct ctype type, struct place place,
		    struct container *out);

/* The size of an element. False if it is unknown or 0. */
bool container_stride(struct ctype element, struct arena *a, uint64_t *stride);
