/* expression.h - gives an expression of a spec its type and place at one site. */
#pragma once

#include "fetch/layout.h"

struct object {
	struct ctype type;
	struct place place;
	bool is_untyped; /* a register, a raw address or a bare symbol: `type` is only a default */
	bool is_symbol;
	uint64_t symbol_size;
};

struct resolver {
	struct locator hit;
	struct locator entry; /* for a return, where its arguments are read */
	bool is_return;
	bool has_lost_result;   /* the compiler dropped the function's result */
	bool lacks_second_word; /* or half of it, if it has two words */
	struct module *types;   /* --types, or NULL */

	/* The locator of the expression in hand: an argument of a return takes all that is read
	 * through it to the entry. */
	struct locator *current;
};

bool resolve_expr(struct resolver *r, const struct expr *expr, struct object *out, struct err *e);
struct object resolve_variable(struct resolver *r, const struct die *variable);

/* Appends the parameters, and with `locals` every variable in scope, as $params and $vars mean. */
void resolve_visible(const struct site *site, bool locals, struct arena *a, struct die_list *out);
