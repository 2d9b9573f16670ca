/* demangle.c - picks the mangling scheme by a symbol's look. */
#include "demangle/demangle.h"
#include "demangle/itanium.h"
#include "demangle/rust.h"

static bool demangle_cxx(const char *symbol, struct arena *a, struct demangled *out)
{
	struct arena scratch = { 0 };
	struct itanium_parser parser = { .at = symbol, .arena = &scratch };
	itanium_ref tree = itanium_symbol(&parser);

	if (parser.bad && parser.met_ambiguous_scope) {
		parser = (struct itanium_parser){ .at = symbol,
						  .arena = &scratch,
						  .old_scopes = true };
		tree = itanium_symbol(&parser);
	}
	bool ok = !parser.bad && itanium_print(tree, a, out);

	arena_free(&scratch);
	return ok;
}

bool demangle(const char *symbol, struct arena *a, struct demangled *out)
{
	if (symbol[0] != '_' || strnlen(symbol, DEMANGLE_MAX_TEXT) == DEMANGLE_MAX_TEXT)
		return false;
	if (symbol[1] == 'R')
		return rust_v0_demangle(symbol, a, out);
	/* A legacy Rust symbol is also a valid C++ one. */
	return symbol[1] == 'Z' &&
	       (rust_legacy_demangle(symbol, a, out) || demangle_cxx(symbol, a, out));
}
