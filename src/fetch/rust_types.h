/* rust_types.h - the types of Rust's standard library. Each function is false for any other type,
 * and for a layout that it does not know. */
#pragma once

#include "fetch/containers.h"
#include "fetch/content.h"
#include "fetch/variable.h"

bool rust_types_container(struct builder *b, struct shape_part whole, struct container *out);
bool rust_types_open(struct builder *b, struct shape_part whole, struct content *out);
bool rust_types_length(struct builder *b, struct shape_part whole, node *length);

/* The body of an async fn is a function that is called for each poll. Its arguments are variables
 * there, and lie in the future. */
bool rust_types_is_async_argument(const struct die *variable);

/* Where such an argument is as a poll begins. It is missing once the future has dropped it. */
struct place rust_types_async_argument(struct locator *l, const struct die *variable);
