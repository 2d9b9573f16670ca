/* scan.h - searches through bytes with vector instructions; musl's go a word at a time at best. */
#pragma once

#include "base/util.h"

/* The first place from `from` on where `needle`, which is not empty, is; or hay.n. */
size_t scan_for(struct bytes hay, size_t from, struct bytes needle);

/* The first place that holds a NUL or `other`; or hay.n. */
size_t scan_for_nul_or(struct bytes hay, uint8_t other);
