/* layout_collection.h - shows a map, a set, a list or a deque as the list of its first elements. */
#pragma once

#include "fetch/layout.h"

/* NULL if it is none, or the reader cannot walk. */
const struct vtype *layout_collection(struct shaper *s, struct ctype type, struct place place);
