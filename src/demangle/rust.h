/* rust.h - rustc's two mangling schemes. Private to demangling. */
#pragma once

#include "base/out.h"
#include "demangle/demangle.h"

/* As demangle(). A suffix such as ".llvm.123" is dropped. */
bool rust_legacy_demangle(const char *symbol, struct arena *a, struct demangled *out);
bool rust_v0_demangle(const char *symbol, struct arena *a, struct demangled *out);

/* The value of a lowercase hexadecimal digit, or -1. */
static inline int rust_hex_digit(char c)
{
	if (c >= '0' && c <= '9')
		return c - '0';
	return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}
