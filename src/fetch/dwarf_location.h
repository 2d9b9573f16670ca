/* dwarf_location.h - compiles DWARF location expressions into the graph. */
#pragma once

#include "dwarf/module.h"
#include "dwarf/ranges.h"
#include "fetch/builder.h"

/* Turns a DWARF expression into a place. It runs the stack machine on nodes instead
 * of numbers, so what comes out is the arithmetic that each hit will need. */

/* What an expression may ask of its surroundings. */
struct evaluator {
	struct builder *builder;
	node (*frame_base)(struct evaluator *ev);
	node (*cfa)(struct evaluator *ev);
	node (*global)(struct evaluator *ev, uint64_t vaddr);
	node (*variable)(struct evaluator *ev, const struct die *variable);
	/* How to get what the registers held when the call began. */
	enum {
		ENTRY_IS_NOW,
		ENTRY_BY_COMPANION,
		ENTRY_UNKNOWN
	} entry;
	/* An argument that a clone no longer takes, as its caller describes it. May be NULL. */
	node (*dropped_argument)(struct evaluator *ev, const struct die *parameter);
	uint8_t sp_shift;     /* added to the stack pointer, to see it as the caller had it */
	unsigned depth, fuel; /* shared by the expressions that one leads to */
};

/* What it cannot follow comes out as missing, never as a guess. `unit` may be NULL. */
struct place dwarf_location_place(struct evaluator *ev, struct bytes expression,
				  struct dwarf_unit *unit);

/* The expression's result as a number: an address, or what a register holds. */
node dwarf_location_word(struct evaluator *ev, struct bytes expression, struct dwarf_unit *unit);

/* An argument that gcc dropped from a clone, as the clone's callers describe it. */

/* Reads registers as they are at the entry of `function`, so the builder must be set for that.
 * The return address picks the call; one that does not describe the argument gives no value. */
node passed_argument(const struct evaluator *callee, struct module *m, const struct die *function,
		     const struct die *parameter);
