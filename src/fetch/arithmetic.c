#include "fetch/arithmetic.h"

#define INT_SIZE 4

static uint64_t constant(struct calculator *c, uint64_t number)
{
	return c->builder ? builder_constant(c->builder, number) : number;
}

static uint64_t compute(struct calculator *c, enum op_code code, uint64_t x, uint64_t y,
			uint64_t number)
{
	uint64_t result = 0;

	if (c->builder)
		return builder_compute(c->builder, code, (node)x, (node)y, number);
	if (!program_compute(code, x, y, number, &result) && !c->status)
		c->status = program_failure(code);
	return result;
}

static uint64_t unary(struct calculator *c, enum op_code code, uint64_t x)
{
	return compute(c, code, x, PROGRAM_NONE, 0);
}

static uint64_t binary(struct calculator *c, enum op_code code, uint64_t x, uint64_t y)
{
	return compute(c, code, x, y, 0);
}

static uint64_t with(struct calculator *c, enum op_code code, uint64_t x, uint64_t number)
{
	return compute(c, code, x, constant(c, number), 0);
}

static uint64_t choose(struct calculator *c, uint64_t test, uint64_t x, uint64_t y)
{
	if (c->builder)
		return builder_select(c->builder, (node)test, (node)x, (node)y);
	return test ? x : y;
}

static uint64_t extend(struct calculator *c, uint64_t x, unsigned bits, bool is_signed)
{
	if (c->builder)
		return builder_extend(c->builder, (node)x, bits, is_signed);
	return is_signed ? (uint64_t)bits_signed(x, bits) : bits_low(x, bits);
}

static bool is_float(const struct vtype *type)
{
	return type->kind == VT_FLOAT;
}

static const struct vtype *integer_type(bool is_signed, unsigned size)
{
	return value_scalar_type(is_signed ? VT_SIGNED : VT_UNSIGNED, size);
}

/* Cuts a result to what its type holds. */
static struct number fitted(struct calculator *c, const struct vtype *type, uint64_t word)
{
	if (!is_float(type))
		word = extend(c, word, type->size * 8, value_type_is_signed(type));
	else if (type->size == sizeof(float))
		word = unary(c, OP_REAL_WIDEN, unary(c, OP_REAL_NARROW, word));
	return (struct number){ .type = type, .word = word };
}

static struct number as_int(uint64_t word)
{
	return (struct number){ .type = integer_type(true, INT_SIZE), .word = word };
}

bool arithmetic_takes(const struct vtype *type)
{
	return type && value_type_is_number(type) && type->size && type->size <= 8;
}

bool arithmetic_needs_integers(enum expr_operator op)
{
	return op == OPERATOR_BIT_OR || op == OPERATOR_BIT_XOR || op == OPERATOR_BIT_AND ||
	       op == OPERATOR_BIT_NOT || op == OPERATOR_SHIFT_LEFT || op == OPERATOR_SHIFT_RIGHT ||
	       op == OPERATOR_MOD;
}

struct number arithmetic_number(struct calculator *c, const struct vtype *type, uint64_t bits)
{
	bool is_signed = value_type_is_signed(type);

	if (is_float(type))
		return (struct number){ .type = value_scalar_type(VT_FLOAT, type->size),
					.word = type->size == sizeof(float)
							? unary(c, OP_REAL_WIDEN, bits)
							: bits };
	return (struct number){ .type = integer_type(is_signed || type->size < INT_SIZE,
						     type->size <= INT_SIZE ? INT_SIZE : 8),
				.word = extend(c, bits, type->size * 8, is_signed) };
}

struct number arithmetic_constant(struct calculator *c, const struct expr *x)
{
	if (x->kind == EXPR_REAL)
		return fitted(c, value_scalar_type(VT_FLOAT, x->size),
			      constant(c, load_le(&x->real, 8)));
	return fitted(c, integer_type(!x->is_unsigned, x->size), constant(c, (uint64_t)x->number));
}

static struct number converted(struct calculator *c, struct number x, const struct vtype *to)
{
	if (x.type == to)
		return x;
	if (is_float(x.type) == is_float(to))
		return fitted(c, to, x.word);
	if (is_float(x.type))
		return fitted(c, to, unary(c, OP_REAL_TO_INTEGER, x.word));

	enum op_code code =
		value_type_is_signed(x.type) ? OP_REAL_FROM_SIGNED : OP_REAL_FROM_UNSIGNED;
	return (struct number){ .type = to,
				.word = compute(c, code, x.word, PROGRAM_NONE, to->size) };
}

static uint64_t is_zero(struct calculator *c, struct number x)
{
	return with(c, is_float(x.type) ? OP_REAL_EQUAL : OP_EQUAL, x.word, 0);
}

static uint64_t inverse(struct calculator *c, uint64_t truth)
{
	return with(c, OP_XOR, truth, 1);
}

uint64_t arithmetic_cast(struct calculator *c, struct number x, const struct vtype *type)
{
	if (type->kind == VT_BOOL)
		return inverse(c, is_zero(c, x));

	uint64_t word = converted(c, x, type).word;
	return is_float(type) && type->size == sizeof(float) ? unary(c, OP_REAL_NARROW, word)
							     : word;
}

/* C's usual arithmetic conversions. */
static const struct vtype *common_type(const struct vtype *x, const struct vtype *y)
{
	if (is_float(x) != is_float(y))
		return is_float(x) ? x : y;
	if (x->size != y->size)
		return x->size > y->size ? x : y;
	return value_type_is_signed(x) ? y : x;
}

struct number arithmetic_unary(struct calculator *c, enum expr_operator op, struct number x)
{
	if (op == OPERATOR_NOT)
		return as_int(is_zero(c, x));
	if (op == OPERATOR_BIT_NOT)
		return fitted(c, x.type, with(c, OP_XOR, x.word, UINT64_MAX));
	if (op != OPERATOR_NEGATE)
		return x;
	return fitted(c, x.type,
		      is_float(x.type) ? with(c, OP_XOR, x.word, UINT64_C(1) << 63)
				       : binary(c, OP_SUB, constant(c, 0), x.word));
}

/* The operation for each operator, on signed, unsigned and floating-point operands. */
static enum op_code code_for(enum expr_operator op, const struct vtype *type)
{
	static const enum op_code codes[][3] = {
		[OPERATOR_EQ] = { OP_EQUAL, OP_EQUAL, OP_REAL_EQUAL },
		[OPERATOR_LT] = { OP_LESS, OP_LESS_UNSIGNED, OP_REAL_LESS },
		[OPERATOR_BIT_OR] = { OP_OR, OP_OR },
		[OPERATOR_BIT_XOR] = { OP_XOR, OP_XOR },
		[OPERATOR_BIT_AND] = { OP_AND, OP_AND },
		[OPERATOR_SHIFT_LEFT] = { OP_SHIFT_LEFT, OP_SHIFT_LEFT },
		[OPERATOR_SHIFT_RIGHT] = { OP_SHIFT_RIGHT_SIGNED, OP_SHIFT_RIGHT },
		[OPERATOR_ADD] = { OP_ADD, OP_ADD, OP_REAL_ADD },
		[OPERATOR_SUB] = { OP_SUB, OP_SUB, OP_REAL_SUB },
		[OPERATOR_MUL] = { OP_MUL, OP_MUL, OP_REAL_MUL },
		[OPERATOR_DIV] = { OP_DIV, OP_DIV_UNSIGNED, OP_REAL_DIV },
		[OPERATOR_MOD] = { OP_MOD, OP_MOD_UNSIGNED },
	};

	return codes[op][is_float(type) ? 2 : !value_type_is_signed(type)];
}

/* "x <= y" is not "!(y < x)" where either is a NaN. */
static uint64_t compare(struct calculator *c, enum expr_operator op, struct number x,
			struct number y)
{
	bool swaps = op == OPERATOR_GT || op == OPERATOR_GE;
	uint64_t equal = binary(c, code_for(OPERATOR_EQ, x.type), x.word, y.word);

	if (op == OPERATOR_EQ || op == OPERATOR_NE)
		return op == OPERATOR_EQ ? equal : inverse(c, equal);

	uint64_t less = binary(c, code_for(OPERATOR_LT, x.type), swaps ? y.word : x.word,
			       swaps ? x.word : y.word);
	return op == OPERATOR_LT || op == OPERATOR_GT ? less : binary(c, OP_OR, less, equal);
}

/* C gives no meaning to a count that is negative, or as large as the operand is wide. */
static struct number shifted(struct calculator *c, enum expr_operator op, struct number x,
			     struct number count)
{
	uint64_t fits = with(c, OP_LESS_UNSIGNED, count.word, x.type->size * UINT64_C(8));
	uint64_t word = binary(c, code_for(op, x.type), x.word, count.word);

	if (c->builder)
		word = choose(c, fits, word, builder_missing(c->builder, VALUE_TOO_LARGE));
	else if (!fits && !c->status)
		c->status = VALUE_TOO_LARGE;
	return fitted(c, x.type, word);
}

struct number arithmetic_binary(struct calculator *c, enum expr_operator op, struct number x,
				struct number y)
{
	/* A choice, so that the right side may be missing where the left one settles it. */
	if (op == OPERATOR_AND)
		return as_int(choose(c, is_zero(c, x), constant(c, 0), inverse(c, is_zero(c, y))));
	if (op == OPERATOR_OR)
		return as_int(choose(c, is_zero(c, x), inverse(c, is_zero(c, y)), constant(c, 1)));
	if (op == OPERATOR_SHIFT_LEFT || op == OPERATOR_SHIFT_RIGHT)
		return shifted(c, op, x, y);

	const struct vtype *type = common_type(x.type, y.type);
	x = converted(c, x, type);
	y = converted(c, y, type);
	if (spec_is_comparison(&(struct expr){ .op = op }))
		return as_int(compare(c, op, x, y));
	return fitted(c, x.type, binary(c, code_for(op, x.type), x.word, y.word));
}

struct number arithmetic_choice(struct calculator *c, struct number test, struct number x,
				struct number y)
{
	const struct vtype *type = common_type(x.type, y.type);

	x = converted(c, x, type);
	y = converted(c, y, type);
	return (struct number){ .type = type, .word = choose(c, is_zero(c, test), y.word, x.word) };
}

const struct vtype *arithmetic_view_type(const struct spec_type *view, uint64_t own_size)
{
	static const enum vtype_kind kinds[] = {
		[SPEC_TYPE_UNSIGNED] = VT_UNSIGNED, [SPEC_TYPE_SIGNED] = VT_SIGNED,
		[SPEC_TYPE_HEX] = VT_HEX,           [SPEC_TYPE_HEX_BYTES] = VT_HEX,
		[SPEC_TYPE_FLOAT] = VT_FLOAT,       [SPEC_TYPE_CHAR] = VT_CHAR,
		[SPEC_TYPE_BITS] = VT_UNSIGNED,
	};
	uint64_t size = view->size ? view->size : own_size;

	if (view->kind == SPEC_TYPE_STRING || size > 16)
		return NULL;
	return value_scalar_type(kinds[view->kind], (unsigned)size);
}

uint64_t arithmetic_view(struct calculator *c, const struct spec_type *view,
			 const struct vtype *from, uint64_t bits)
{
	const struct vtype *to = arithmetic_view_type(view, from->size);

	if (is_float(from) && is_float(to) && from->size != to->size)
		return unary(c, to->size > from->size ? OP_REAL_WIDEN : OP_REAL_NARROW, bits);
	/* A wider type must not take in the bytes that happen to follow a narrower value. */
	if (to->size > from->size)
		bits = extend(c, bits, from->size * 8, value_type_is_signed(from));
	if (view->kind == SPEC_TYPE_BITS)
		bits = extend(c, with(c, OP_SHIFT_RIGHT, bits, view->bit_shift), view->bit_width,
			      false);
	return bits;
}
