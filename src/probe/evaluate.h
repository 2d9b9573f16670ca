/* evaluate.h - turns a DWARF expression into a place. It runs the stack machine on nodes instead
 * of numbers, so what comes out is the arithmetic that each hit will need. */
#pragma once

#include "dwarf/ranges.h"
#include "probe/place.h"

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
struct place evaluate_place(struct evaluator *ev, struct bytes expression, struct dwarf_unit *unit);

/* The expression's result as a number: an address, or what a register holds. */
node evaluate_word(struct evaluator *ev, struct bytes expression, struct dwarf_unit *unit);
