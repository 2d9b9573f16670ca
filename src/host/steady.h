/* steady.h - reads a value from a process that runs on meanwhile, and may be changing it. */
#pragma once

#include "host/inspect.h"

/* `p` is from compile_plain(), has one field, and must outlive the result. */
struct steady *steady_new(const struct program *p, struct arena *a);
void steady_free(struct steady *s);

/* The value as it was at one moment. Parts that never held still are marked VALUE_CHANGING. It
 * holds until the next call. */
struct value steady_read(struct steady *s, struct inspection how);
