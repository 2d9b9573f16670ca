/* variable.h - where a variable is. */
#pragma once

#include "code/origins.h"
#include "code/prologue.h"
#include "fetch/ctype.h"
#include "fetch/dwarf_location.h"
#include "site/site.h"

/* Where a variable is at one address of a function. */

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
	const struct signature *signature; /* these two are NULL until they are needed */
	const struct origins *origins;
};

void variable_init(struct locator *l, struct builder *b, const struct site *site,
		   const struct body *body, uint64_t vaddr);

struct place variable_locate(struct locator *l, const struct die *variable);

/* By the debug info alone, without the calling convention's help. */
struct place variable_described(struct locator *l, const struct die *variable);

/* A locator for the first instruction of the out-of-line function around the site. */
struct locator variable_at_entry(const struct locator *l);

const struct origins *variable_origins(struct locator *l);

/* Where the place starts, counted from the CFA, if it is in the stack. */
bool variable_cfa_offset(struct locator *l, struct place place, int64_t *offset);

/* A symbol of this file or, with no `symbol`, one that it imports as `name`. */
node variable_symbol(struct locator *l, const struct symbol *symbol, const char *name);

node variable_cfa(struct locator *l);

/* The length of an array and the size of a type, which may vary from call to call. */
node variable_array_count(struct locator *l, struct ctype array);
node variable_size(struct locator *l, struct ctype type);

/* Whether the function keeps every variable in its frame, as unoptimised code does. */
bool variable_is_plain(struct locator *l);

bool variable_has_frame_pointer(struct locator *l);

/* Whether it is a copy whose parameters the compiler has changed. */
bool variable_is_clone(const struct locator *l);
