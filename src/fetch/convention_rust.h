/* convention_rust.h - where rustc puts results. */
#pragma once

#include "fetch/variable.h"

struct place convention_rust_result(struct locator *l, struct ctype type);
