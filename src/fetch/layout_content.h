/* layout_content.h - lays out the types of content.h and Go's interfaces by what they hold. */
#pragma once

#include "fetch/layout.h"

/* NULL if the object is none of them. */
const struct vtype *layout_content(struct shaper *s, struct ctype type, struct place place);

/* Whether a copy of the object's own bytes would not show what it holds. With `only_if_wrong`,
 * whether such a copy could even show what it holds no longer. */
bool layout_content_is_hidden(struct builder *b, struct ctype type, bool only_if_wrong);
