/* lookup.h - finds what a name means at one site: a variable, a symbol, a constant or a type. */
#pragma once

#include "base/suggest.h"
#include "fetch/ctype.h"
#include "site/site.h"

/* Innermost first, up to the function: an inlined copy does not see its caller's variables. Those
 * that an inner one of the same name hides go to `shadowed`, unless that is NULL. */
struct die_list lookup_locals(const struct site *site, struct arena *a, struct die_list *shadowed);

/* Whether it has one address for the program's whole life. */
bool lookup_is_static(const struct die *variable);

/* Each gives NULL if there is none. Statics of one name in other files are ambiguous. */
const struct die *lookup_global(const struct site *site, const char *name, struct arena *a,
				struct suggest *near, bool *is_ambiguous);
/* What `thread_local!` declares under that name, or NULL. */
const struct die *lookup_rust_thread_local(const struct site *site, const char *name,
					   struct arena *a, bool *is_ambiguous);
const struct symbol *lookup_symbol(const struct site *site, const char *name, struct arena *a,
				   bool *is_ambiguous);

/* The whole names of the Go globals that `name` may mean: "net/http.DefaultClient" for itself, or
 * for "http.DefaultClient". A whole name means only itself. */
struct strings lookup_go_globals(const struct site *site, const char *name, struct arena *a);

/* An enumerator or a Go constant of the site's unit, or a Go constant with its package; and a
 * function of its file. Each is false unless there is exactly one. */
bool lookup_constant(const struct site *site, const char *name, struct arena *a, uint64_t *value,
		     struct ctype *type);
bool lookup_function(const struct site *site, const char *name, struct arena *a, uint64_t *vaddr);

/* `text` is as a cast has it, without stars. `types`, unless NULL, is searched first. */
bool lookup_type(const struct site *site, struct module *types, const char *text, struct arena *a,
		 struct ctype *out, struct err *e);
