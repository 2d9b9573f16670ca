/* lookup.h - finds what a name means at one site: a variable, a symbol or a type. */
#pragma once

#include "base/suggest.h"
#include "probe/ctype.h"
#include "probe/site.h"

/* Innermost first, up to the function: an inlined copy does not see its caller's variables. */
struct die_list lookup_locals(const struct site *site, struct arena *a);

/* Whether it has one address for the program's whole life. */
bool lookup_is_static(const struct die *variable);

/* Each gives NULL if there is none. Statics of one name in other files are ambiguous. */
const struct die *lookup_global(const struct site *site, const char *name, struct arena *a,
				struct suggest *near, bool *is_ambiguous);
const struct symbol *lookup_symbol(const struct site *site, const char *name, struct arena *a,
				   bool *is_ambiguous);

/* `text` is as a cast has it, without stars. `types`, unless NULL, is searched first. */
bool lookup_type(const struct site *site, struct module *types, const char *text, struct arena *a,
		 struct ctype *out, struct err *e);
