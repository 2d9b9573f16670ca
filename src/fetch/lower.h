/* lower.h - turns the plain loads of a graph into what a uprobe can fetch, and marks the rest. */
#pragma once

#include "fetch/builder.h"

/* The kernel cannot follow a pointer that it saw only at the call's entry. A stand-in is a word
 * that the kernel can follow at the hit, and that may still equal such a pointer: a callee-saved
 * register, say. We fetch through each, and use the one that is equal at that hit. */
struct stand_in {
	node word;
	node pointer; /* the one that it may equal, or PROGRAM_NONE for any */
};

struct lowering {
	/* For the caller to set. */
	struct builder *builder;
	uint32_t window;        /* the most bytes that are fetched for a variable index */
	uint32_t most_followed; /* how many pointers of an array a variable index can follow */

	struct {
		struct stand_in *at;
		size_t n, cap;
	} stand_ins;
	/* Parts of the caller's stack frame, into which a pointer from the entry may lead. */
	struct {
		struct stack_area {
			node start;
			uint32_t size;
		} * at;
		size_t n, cap;
	} stack_areas;

	bool has_guessed; /* some value is fetched in several ways; see enum lower_guesses */
	struct lowered_node *notes; /* by node */
	size_t n_notes;
};

void lower_offer_stand_in(struct lowering *l, node word, node pointer);
void lower_offer_stack_area(struct lowering *l, node start, uint32_t size);

/* Ways to read memory that work at some hits only. */
enum lower_guesses {
	LOWER_NO_GUESS = 0,
	LOWER_BY_STAND_IN = 1,
	LOWER_EACH_ELEMENT = 2,
	LOWER_ANY_GUESS = LOWER_BY_STAND_IN | LOWER_EACH_ELEMENT,
};

/* Why no uprobe can give x, or VALUE_OK. If x is a load, it may use only `guesses`. */
enum value_status lower_status(struct lowering *l, node x, enum lower_guesses guesses);

/* Makes the builder's steps from `first_step` on use fetches, and describes their value. */
struct program_value lower_value(struct lowering *l, size_t first_step, const struct field *field);

/* As builder_emit(), once every step is lowered. It also fills the fetches of `p`. */
void lower_emit(struct lowering *l, struct arena *a, struct program *p);

/* Whether x is one fetch plus a constant. */
bool lower_as_fetch(struct builder *b, node x, struct fetch *fetch, int64_t *addend);
