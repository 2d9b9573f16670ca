/* typed.h - the arithmetic of DWARF's stack, whose entries have base types of up to 16 bytes. */
#pragma once

#include "probe/place.h"

struct base_type {
	enum {
		BASE_GENERIC,
		BASE_SIGNED,
		BASE_UNSIGNED,
		BASE_FLOAT
	} kind;
	uint8_t size;
};

/* An integer is kept extended to a word, and a float as its own bits. */
struct typed {
	struct base_type type;
	node word;
	node high; /* where the size is over 8 */
};

static inline struct typed typed_generic(node word)
{
	return (struct typed){ { BASE_GENERIC, 8 }, word, PROGRAM_NONE };
}

struct typed typed_read(struct builder *b, struct place place, struct base_type type);
struct place typed_place(struct builder *b, struct typed x);
struct typed typed_convert(struct builder *b, struct typed x, struct base_type to);

/* `code` is a DW_OP_ constant. */
struct typed typed_unary(struct builder *b, unsigned code, struct typed x);
struct typed typed_binary(struct builder *b, unsigned code, struct typed x, struct typed y);

node typed_is_nonzero(struct builder *b, struct typed x);
struct typed typed_select(struct builder *b, node condition, struct typed x, struct typed y);
