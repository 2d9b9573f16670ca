/* expression.h - gives an expression of a spec its type and place at one site. */
#pragma once

#include "code/call_arguments.h"
#include "fetch/layout.h"

#define RESOLVE_LIST_ROOM 64 /* the nodes of list() that can be bound */

struct object {
	struct ctype type;
	struct place place;
	bool is_untyped; /* a register, a raw address or a bare symbol: `type` is only a default */
	bool is_symbol, is_marker_argument;
	uint64_t symbol_size;
	const node
		*variant_index; /* inside the storage of a std::variant; see cxx_types_member() */
	uint32_t bit_size;      /* of a bit field, or 0 */
	const struct spec_type *view; /* a :TYPE inside the expression that is left to the layout */

	/* If this is set, the object is `count` elements, and `type` and `place` are the first's.
	 */
	const struct expr *range;
	node count;
	bool is_text;
	bool is_scattered; /* the elements do not lie side by side */
};

/* What follows a range applies to each element. So the expression is resolved once for each, with
 * the range bound to that element. */
struct range_binding {
	const struct expr *range;
	uint64_t element; /* counted from the range's start */
	struct range_binding *outer;
	/* Set by resolve_expr(). */
	node count;
	struct ctype element_type;
};

struct resolver {
	struct locator hit;
	struct locator entry; /* for a return, where its arguments are read */
	bool is_return;
	bool has_lost_result;               /* the compiler dropped the function's result */
	bool lacks_second_word;             /* or half of it, if it has two words */
	struct module *types;               /* --types, or NULL */
	struct arena *kept;                 /* owns the types that outlive the builder */
	uint32_t string_size;               /* the longest string that len() can measure */
	struct lowering *lowering;          /* to which after() offers stand-ins; or NULL */
	const struct call_arguments *calls; /* for the same; or NULL */
	bool takes_any_stand_in;            /* see stand_ins_offer_at_return() */

	/* The locator of the expression in hand: an argument of a return takes all that is read
	 * through it to the entry. */
	struct locator *current;
	struct range_binding *bindings;
	bool is_after, has_after; /* inside after(); and whether any value so far had one */
};

/* The innermost unbound range of `expr` to which something is applied, or NULL. There must be none
 * when `expr` is resolved. */
const struct expr *resolve_open_range(const struct resolver *r, const struct expr *expr);

bool resolve_expr(struct resolver *r, const struct expr *expr, struct object *out, struct err *e);
struct object resolve_variable(struct resolver *r, const struct die *variable);

/* What the object shows as: the target of a reference or a Box, the value of an atomic or of an
 * optional. */
struct object resolve_content(struct resolver *r, struct object object);

/* An enumerator, a Go constant or a function's address. False if there is none. */
bool resolve_constant(struct resolver *r, const char *name, struct object *out);

/* == or != between a Go interface and another, or a constant of a named type. False otherwise. */
bool resolve_interface_equality(struct resolver *r, const struct expr *expr, struct object *out);

/* The object under a :TYPE that is one number. False if the type is none, or needs a size that the
 * object lacks. */
bool resolve_view(struct resolver *r, struct object of, const struct spec_type *view,
		  struct object *out);

/* Whether :string and :TYPE[N] mean what the object points to, rather than the object itself. */
bool resolve_holds_pointer(struct resolver *r, struct object object);

/* A register, the stack or $argN, which mean the site itself even if the probe moves on. */
bool resolve_names_machine_state(const struct expr *expr);

bool resolve_is_parameter(const struct die *variable); /* Go's results are none */

/* Appends the parameters, and with `locals` every variable in scope, as $params and $vars mean. */
void resolve_visible(const struct site *site, bool locals, struct arena *a, struct die_list *out);
