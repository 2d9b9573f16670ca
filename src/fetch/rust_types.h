/* rust_types.h - the types of Rust's standard library. Each function is false for any other type,
 * and for a layout that it does not know. */
#pragma once

#include "fetch/containers.h"
#include "fetch/content.h"

bool rust_types_container(struct builder *b, struct shape_part whole, struct container *out);
bool rust_types_open(struct builder *b, struct shape_part whole, struct content *out);
bool rust_types_length(struct builder *b, struct shape_part whole, node *length);
