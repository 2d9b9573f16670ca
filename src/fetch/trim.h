/* trim.h - makes a stored value plan fit a kernel whose records are smaller than those that it was
 * compiled for. With no debug info at hand, it can only cut: strings get shorter, and what lies
 * beyond the cut in other values is marked as too large. */
#pragma once

#include "fetch/kernel_limits.h"

/* Returns whether anything was cut. The changed parts are copies in `a`. */
bool trim_program(struct program *p, const struct kernel_limits *limits, struct arena *a);
