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

/* The word that is zero exactly when the object is nil. False if it cannot be compared with nil. */
bool container_handle(struct builder *b, struct ctype type, struct place place, node *word);
