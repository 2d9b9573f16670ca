/* number.h - numbers, durations and sizes as users type them. Each parser takes the whole text. */
#pragma once

#include "base/util.h"

/* Decimal, or hex after 0x. */
bool number_parse(const char *text, uint64_t *value);
bool number_parse_signed(const char *text, int64_t *value);

/* "1.5s", "20ms", "3us", "7ns", "2m", "1h", "1d". A bare number counts `bare_unit_ns` each. */
bool number_parse_duration(const char *text, uint64_t bare_unit_ns, uint64_t *ns);

/* "512", "64K", "1.5M", "2G", with an optional B; powers of 1024. */
bool number_parse_size(const char *text, uint64_t *bytes);
