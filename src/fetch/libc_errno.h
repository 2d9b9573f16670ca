/* libc_errno.h - `errno`, which is a macro and so is in no program's debug info. */
#pragma once

#include "fetch/builder.h"

extern const struct vtype libc_errno_type;

struct place libc_errno_place(struct builder *b);
