/* cxx_types.h - the types of libstdc++ and libc++. Each function is false for any other type, and
 * for a layout that it does not know. */
#pragma once

#include "fetch/containers.h"
#include "fetch/content.h"

/* "vector" for std::vector<int>, in any inline namespace; "" for what is not the library's. */
const char *cxx_types_template(struct ctype type, struct arena *a);

bool cxx_types_container(struct builder *b, struct shape_part whole, struct container *out);
bool cxx_types_open(struct builder *b, struct shape_part whole, struct content *out);
bool cxx_types_length(struct builder *b, struct shape_part whole, node *length);

/* The size of a std::string whose members the debug info leaves out. */
bool cxx_types_string_size(struct ctype type, struct arena *a, uint64_t *size);

/* The vtable pointer of an object that has one. */
bool cxx_types_vtable(struct builder *b, struct ctype type, struct place place, node *vtable);

/* A spec may name a library's own members, and these must not show stale content either. Gives
 * `member`'s place, guarded if it is the storage of an optional or of a variant's alternative.
 * `*index` carries the variant's index from one member of a path to the next; it starts as
 * PROGRAM_NONE. */
struct place cxx_types_member(struct builder *b, struct ctype type, struct place place,
			      const struct type_member *member, node *index);

/* Whether it is the union inside a variant, which cannot tell by itself what it holds. */
bool cxx_types_is_variant_storage(struct ctype type, struct arena *a);
