/* classes.h - finds members and base classes by the rules of C++. A C struct is a class with no
 * bases. */
#pragma once

#include "dwarf/types.h"

#define CLASSES_MAX_DEPTH 16

/* The way from a class down to one of its parts: through base classes, and last the part. */
struct class_path {
	struct type_member steps[CLASSES_MAX_DEPTH + 1];
	size_t n;
};

enum class_match {
	CLASS_NO_MATCH,
	CLASS_MATCH,
	CLASS_AMBIGUOUS, /* several bases have it; the path leads to the first */
};

/* `name` may say which base it means: Base::m. */
enum class_match classes_find_member(const struct die *type, const char *name, struct arena *a,
				     struct class_path *out);

/* The path is empty if the two are the same class. */
enum class_match classes_find_base(const struct die *type, const struct die *base, struct arena *a,
				   struct class_path *out);
