/* convention_rust.h - where rustc puts results. */
#pragma once

#include "fetch/builder.h"
#include "fetch/ctype.h"

struct place convention_rust_result(struct builder *b, struct ctype type);
