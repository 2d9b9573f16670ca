/* locate.h - where a variable is at one address of a function. */
#pragma once

#include "probe/ctype.h"
#include "probe/evaluate.h"
#include "probe/prologue.h"
#include "probe/site.h"

struct locator {
	struct evaluator evaluator; /* first, so that its callbacks find the rest */
	const struct site *site;
	const struct body *body;
	uint64_t vaddr; /* where the probe goes: the site, or a later address that stands for it */

	/* Out: a later address, reached once for each pass, at which more has been stored; or 0. */
	uint64_t better_vaddr;

	bool has_prologue;
	struct prologue prologue;
	enum {
		STYLE_UNKNOWN,
		STYLE_OPTIMISED,
		STYLE_PLAIN
	} style;
	bool knows_tracking, is_untracked;
};

void locate_init(struct locator *l, struct builder *b, const struct site *site,
		 const struct body *body, uint64_t vaddr);

struct place locate_variable(struct locator *l, const struct die *variable);

/* Of data at a link-time address; `ev` is a locator's. */
node locate_address(struct evaluator *ev, uint64_t vaddr);

/* A variable that the debug info only declares. */
struct place locate_declared(struct locator *l, const struct die *variable);

/* A symbol of this file or, with no `symbol`, one that it imports as `name`. */
node locate_symbol(struct locator *l, const struct symbol *symbol, const char *name);

node locate_cfa(struct locator *l);

/* Lets the builder follow pointers that are known only from the call's entry. */
void locate_offer_stand_ins(struct locator *l);

/* The length of an array and the size of a type, which may vary from call to call. */
node locate_array_count(struct locator *l, struct ctype array);
node locate_size(struct locator *l, struct ctype type);

/* Whether the function keeps every variable in its frame, as unoptimised code does. */
bool locate_is_plain(struct locator *l);

/* Whether it is a copy whose parameters the compiler has changed. */
bool locate_is_clone(const struct locator *l);
