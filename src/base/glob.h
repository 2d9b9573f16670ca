/* glob.h - shell-style patterns: * ? [a-z] [!a-z], and \ to quote. */
#pragma once

#include "base/util.h"

bool glob_match(const char *pattern, const char *text);
/* `text` need not end in a NUL. */
bool glob_match_bytes(const char *pattern, const char *text, size_t n);
bool glob_has_wildcard(const char *pattern);
