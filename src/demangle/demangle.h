/* demangle.h - linker names as the source spells them: Itanium C++, and Rust's legacy and v0. */
#pragma once

#include "base/arena.h"

struct demangled {
	const char *full; /* as c++filt prints it; for Rust, without hashes */
	const char *name; /* "ns::Class<int>::method": no return type, parameters or clone suffix */
	const char *params; /* "(int, char const*) const"; "" for data and for Rust */
	const char *base;   /* "method": the last part, without template arguments or ABI tags */
};

/* False if `symbol` is not mangled, is malformed, or passes the bounds on depth and length. */
bool demangle(const char *symbol, struct arena *a, struct demangled *out);

/* The longest symbol that is read, and the longest text that is given. */
#define DEMANGLE_MAX_TEXT 65536
