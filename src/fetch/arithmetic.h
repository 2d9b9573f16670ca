/* arithmetic.h - C's operators and conversions, and what :TYPE does to a number. The same rules
 * serve the compiler, which makes nodes with them, and conditions, which compute at once. */
#pragma once

#include "fetch/builder.h"
#include "spec/spec.h"

/* With a builder, each word below is a node. Without one it is the bits themselves. */
struct calculator {
	struct builder *builder;
	enum value_status status; /* without a builder: why some result could not be computed */
};

/* An operand after C's promotions: an integer of 4 or 8 bytes, extended to a word, or a float of 4
 * or 8 bytes, as the bits of a double. */
struct number {
	const struct vtype *type;
	uint64_t word;
};

/* Whether values of this type are numbers of at most a word. A pointer counts as unsigned. */
bool arithmetic_takes(const struct vtype *type);
bool arithmetic_needs_integers(enum expr_operator op);

/* From the low bytes of `bits`, which hold a value of `type`. */
struct number arithmetic_number(struct calculator *c, const struct vtype *type, uint64_t bits);
struct number arithmetic_constant(struct calculator *c, const struct expr *constant);

/* The bits of x after a C cast to `type`. */
uint64_t arithmetic_cast(struct calculator *c, struct number x, const struct vtype *type);

/* A comparison or a logical operator gives an int. */
struct number arithmetic_unary(struct calculator *c, enum expr_operator op, struct number x);
struct number arithmetic_binary(struct calculator *c, enum expr_operator op, struct number x,
				struct number y);
struct number arithmetic_choice(struct calculator *c, struct number test, struct number x,
				struct number y);

/* What a value of `own_size` bytes, or one element of it, is under :TYPE; NULL if that is no
 * number. */
const struct vtype *arithmetic_view_type(const struct spec_type *view, uint64_t own_size);

/* The bits of a value of `from` under :TYPE. Unlike a cast it keeps the bits, except that it
 * converts one float to another. Neither type may be wider than a word. */
uint64_t arithmetic_view(struct calculator *c, const struct spec_type *view,
			 const struct vtype *from, uint64_t bits);
