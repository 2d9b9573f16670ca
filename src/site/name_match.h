/* name_match.h - whether what a user typed names a function. Spaces, the place of const, and the
 * ways to write a built-in type make no difference. */
#pragma once

#include "base/arena.h"

/* Only the best kind that a file has counts. */
enum name_match {
	SPELLING_NONE,
	SPELLING_TAIL, /* it leaves out namespaces, classes or a package's path */
	SPELLING_WHOLE,
};

struct name_pattern {
	const char *text;
	const char *name;   /* the text without its parameter list */
	const char *params; /* normalised, or NULL for every overload */
	const char *base;   /* the last part, without template arguments */
	bool is_glob;
	bool is_anchored;     /* it starts with :: */
	struct strings parts; /* normalised */
};

/* A * or [ may belong to a name (operator*, a Go method), so the caller chooses how to read it. */
struct name_pattern name_match_parse(const char *text, bool as_glob, struct arena *a);

/* `name` is a C, C++ or Rust name with its namespaces. `a` is for scratch. */
enum name_match name_match(const struct name_pattern *wanted, const char *name, struct arena *a);
enum name_match name_match_go(const struct name_pattern *wanted, const char *name, struct arena *a);

/* `params` is "(int, char const*) const". */
bool name_match_params(const struct name_pattern *wanted, const char *params, struct arena *a);

/* "method" for "ns::Class<int>::method<long>", and for Go's "pkg.(*T).method". */
const char *name_match_base(const char *name, bool is_go, struct arena *a);
