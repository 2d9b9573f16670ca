/* collection_kinds.h - describes the collections of libstdc++, libc++, Go and Rust from their debug
 * info. Each function is false for any other type, and for a layout that it does not know. */
#pragma once

#include "fetch/collection.h"

bool collection_kinds_cxx(struct builder *b, struct shape_part whole,
			  struct collection_layout *out);
bool collection_kinds_go(struct builder *b, struct shape_part whole, struct collection_layout *out);
bool collection_kinds_rust(struct builder *b, struct shape_part whole,
			   struct collection_layout *out);
