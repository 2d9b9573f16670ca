/* convention_rust.h - where rustc puts results. */
#pragma once

#include "fetch/variable.h"

struct place convention_rust_result(struct locator *l, struct ctype type);

/* Whether `result` is such a result in memory, whose address needs no further proof. */
bool convention_rust_is_checked(const struct site *site, struct place result);
