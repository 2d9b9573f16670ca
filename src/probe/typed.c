#include "probe/typed.h"

static bool is_wide(struct base_type type)
{
	return type.size > 8;
}

static bool is_signed(struct base_type type)
{
	return type.kind == BASE_SIGNED || type.kind == BASE_GENERIC;
}

static struct typed make(struct builder *b, struct base_type type, node word, node high)
{
	word = build_extend(b, word, type.size * 8u, type.kind == BASE_SIGNED);
	return (struct typed){ type, word, is_wide(type) ? high : PROGRAM_NONE };
}

/* What is missing already keeps its own reason. */
static struct typed unsupported(struct builder *b, struct base_type type, struct typed x)
{
	node missing = build_status(b, x.word) ? x.word : build_missing(b, VALUE_UNSUPPORTED);

	return make(b, type, missing, missing);
}

struct typed typed_read(struct builder *b, struct place place, struct base_type type)
{
	node high = is_wide(type) ? place_word(b, place_after(b, place, 64), type.size * 8u - 64)
				  : PROGRAM_NONE;

	return make(b, type, place_word(b, place, MIN(type.size, 8) * 8u), high);
}

struct place typed_place(struct builder *b, struct typed x)
{
	struct place place = { 0 };

	if (!is_wide(x.type))
		return place_in_word(b, x.word);
	place_append(b, &place, place_in_word(b, x.word), 64);
	place_append(b, &place, place_in_word(b, x.high), 64);
	return place;
}

static bool is_plain_float(struct base_type type)
{
	return type.kind == BASE_FLOAT && (type.size == 4 || type.size == 8);
}

static node as_double(struct builder *b, struct typed x)
{
	return x.type.size == 4 ? build_unary(b, OP_REAL_WIDEN, x.word) : x.word;
}

static struct typed from_double(struct builder *b, struct base_type type, node real)
{
	return make(b, type, type.size == 4 ? build_unary(b, OP_REAL_NARROW, real) : real,
		    PROGRAM_NONE);
}

static node high_word(struct builder *b, struct typed x)
{
	if (is_wide(x.type))
		return x.high;
	return x.type.kind == BASE_SIGNED ? build_with(b, OP_SHIFT_RIGHT_SIGNED, x.word, 63)
					  : build_constant(b, 0);
}

struct typed typed_convert(struct builder *b, struct typed x, struct base_type to)
{
	bool from_float = x.type.kind == BASE_FLOAT, to_float = to.kind == BASE_FLOAT;

	if (!from_float && !to_float)
		return make(b, to, x.word, is_wide(to) ? high_word(b, x) : PROGRAM_NONE);
	if (is_wide(x.type) || is_wide(to) || (from_float && !is_plain_float(x.type)) ||
	    (to_float && !is_plain_float(to)))
		return unsupported(b, to, x);

	node real = from_float ? as_double(b, x)
			       : build_unary(b,
					     x.type.kind == BASE_SIGNED ? OP_REAL_FROM_SIGNED
									: OP_REAL_FROM_UNSIGNED,
					     x.word);
	return to_float ? from_double(b, to, real)
			: make(b, to, build_unary(b, OP_REAL_TO_INTEGER, real), PROGRAM_NONE);
}

node typed_is_nonzero(struct builder *b, struct typed x)
{
	return is_wide(x.type) ? build_binary(b, OP_OR, x.word, x.high) : x.word;
}

struct typed typed_select(struct builder *b, node condition, struct typed x, struct typed y)
{
	if (x.type.size != y.type.size ||
	    (x.type.kind == BASE_FLOAT) != (y.type.kind == BASE_FLOAT))
		return unsupported(b, x.type, x);
	return (struct typed){ x.type, build_select(b, condition, x.word, y.word),
			       is_wide(x.type) ? build_select(b, condition, x.high, y.high)
					       : PROGRAM_NONE };
}

struct typed typed_unary(struct builder *b, unsigned code, struct typed x)
{
	if (x.type.kind == BASE_FLOAT) {
		if (!is_plain_float(x.type) || code == DW_OP_not)
			return unsupported(b, x.type, x);

		uint64_t sign = UINT64_C(1) << (x.type.size * 8 - 1);
		return make(b, x.type,
			    code == DW_OP_neg ? build_with(b, OP_XOR, x.word, sign)
					      : build_with(b, OP_AND, x.word, ~sign),
			    PROGRAM_NONE);
	}
	if (code == DW_OP_not)
		return make(b, x.type, build_with(b, OP_XOR, x.word, UINT64_MAX),
			    is_wide(x.type) ? build_with(b, OP_XOR, x.high, UINT64_MAX)
					    : PROGRAM_NONE);

	struct typed zero = typed_convert(b, typed_generic(build_constant(b, 0)), x.type);
	struct typed negated = typed_binary(b, DW_OP_minus, zero, x);
	return code == DW_OP_neg
		       ? negated
		       : typed_select(b, typed_binary(b, DW_OP_lt, x, zero).word, negated, x);
}

static node is_equal(struct builder *b, struct typed x, struct typed y)
{
	if (x.type.kind == BASE_FLOAT)
		return build_binary(b, OP_REAL_EQUAL, as_double(b, x), as_double(b, y));

	node low = build_binary(b, OP_EQUAL, x.word, y.word);
	return is_wide(x.type)
		       ? build_binary(b, OP_AND, low, build_binary(b, OP_EQUAL, x.high, y.high))
		       : low;
}

static node is_less(struct builder *b, struct typed x, struct typed y)
{
	enum op_code less = is_signed(x.type) ? OP_LESS : OP_LESS_UNSIGNED;

	if (x.type.kind == BASE_FLOAT)
		return build_binary(b, OP_REAL_LESS, as_double(b, x), as_double(b, y));
	if (!is_wide(x.type))
		return build_binary(b, less, x.word, y.word);
	return build_select(b, build_binary(b, OP_EQUAL, x.high, y.high),
			    build_binary(b, OP_LESS_UNSIGNED, x.word, y.word),
			    build_binary(b, less, x.high, y.high));
}

static node compare(struct builder *b, unsigned code, struct typed x, struct typed y)
{
	if (code == DW_OP_eq || code == DW_OP_ne)
		return build_with(b, OP_XOR, is_equal(b, x, y), code == DW_OP_ne);

	node strictly = code == DW_OP_lt || code == DW_OP_le ? is_less(b, x, y) : is_less(b, y, x);
	return code == DW_OP_lt || code == DW_OP_gt
		       ? strictly
		       : build_binary(b, OP_OR, strictly, is_equal(b, x, y));
}

static const struct {
	unsigned code;
	enum op_code if_signed, if_unsigned, if_real;
} operators[] = {
	{ DW_OP_plus, OP_ADD, OP_ADD, OP_REAL_ADD },
	{ DW_OP_minus, OP_SUB, OP_SUB, OP_REAL_SUB },
	{ DW_OP_mul, OP_MUL, OP_MUL, OP_REAL_MUL },
	{ DW_OP_div, OP_DIV, OP_DIV_UNSIGNED, OP_REAL_DIV },
	{ DW_OP_mod, OP_MOD, OP_MOD_UNSIGNED },
	{ DW_OP_and, OP_AND, OP_AND },
	{ DW_OP_or, OP_OR, OP_OR },
	{ DW_OP_xor, OP_XOR, OP_XOR },
	{ DW_OP_shl, OP_SHIFT_LEFT, OP_SHIFT_LEFT },
	{ DW_OP_shr, OP_SHIFT_RIGHT, OP_SHIFT_RIGHT },
	{ DW_OP_shra, OP_SHIFT_RIGHT_SIGNED, OP_SHIFT_RIGHT_SIGNED },
};

static struct typed shift_wide(struct builder *b, enum op_code op, struct typed x, uint64_t count)
{
	bool left = op == OP_SHIFT_LEFT;
	node from = left ? x.word : x.high, into = left ? x.high : x.word;

	if (count >= 64)
		into = build_with(b, op, from, count - 64);
	else
		into = build_binary(
			b, OP_OR, build_with(b, left ? op : OP_SHIFT_RIGHT, into, count),
			build_with(b, left ? OP_SHIFT_RIGHT : OP_SHIFT_LEFT, from, 64 - count));
	from = build_with(b, op, from, count);
	return make(b, x.type, left ? from : into, left ? into : from);
}

/* Compilers divide by a constant with a 128-bit product, and describe it so. */
static struct typed compute_wide(struct builder *b, enum op_code op, struct typed x, struct typed y)
{
	node low = build_binary(b, op, x.word, y.word), y_high = high_word(b, y), high;
	uint64_t count;

	if (op >= OP_SHIFT_LEFT && op <= OP_SHIFT_RIGHT_SIGNED &&
	    build_is_constant(b, y.word, &count))
		return shift_wide(b, op, x, count);
	if (op == OP_MUL) {
		high = build_binary(b, OP_ADD, build_binary(b, OP_MUL, x.word, y_high),
				    build_binary(b, OP_MUL, x.high, y.word));
		high = build_binary(b, OP_ADD, high, build_binary(b, OP_MUL_HIGH, x.word, y.word));
	} else if (op == OP_ADD || op == OP_SUB) {
		node carry = op == OP_ADD ? build_binary(b, OP_LESS_UNSIGNED, low, x.word)
					  : build_binary(b, OP_LESS_UNSIGNED, x.word, y.word);

		high = build_binary(b, op, build_binary(b, op, x.high, y_high), carry);
	} else if (op == OP_AND || op == OP_OR || op == OP_XOR) {
		high = build_binary(b, op, x.high, y_high);
	} else {
		return unsupported(b, x.type, x);
	}
	return make(b, x.type, low, high);
}

struct typed typed_binary(struct builder *b, unsigned code, struct typed x, struct typed y)
{
	bool is_real = x.type.kind == BASE_FLOAT;
	size_t i = 0;

	if (is_real != (y.type.kind == BASE_FLOAT) ||
	    (is_real && (!is_plain_float(x.type) || !is_plain_float(y.type))))
		return unsupported(b, x.type, x);
	if (code >= DW_OP_eq && code <= DW_OP_ne)
		return typed_generic(
			compare(b, code, x, is_real ? y : typed_convert(b, y, x.type)));

	while (i < COUNT(operators) && operators[i].code != code)
		i++;
	if (i == COUNT(operators) || (is_real && !operators[i].if_real))
		return unsupported(b, x.type, x);
	if (is_real)
		return from_double(
			b, x.type,
			build_binary(b, operators[i].if_real, as_double(b, x), as_double(b, y)));

	/* Untyped entries divide as signed numbers, but take their remainder as unsigned ones. */
	bool as_signed = code == DW_OP_mod ? x.type.kind == BASE_SIGNED : is_signed(x.type);
	enum op_code op = as_signed ? operators[i].if_signed : operators[i].if_unsigned;
	if (is_wide(x.type))
		return compute_wide(b, op, x, y);
	if (code == DW_OP_shr || code == DW_OP_shra)
		x.word = build_extend(b, x.word, x.type.size * 8u, code == DW_OP_shra);
	return make(b, x.type, build_binary(b, op, x.word, y.word), PROGRAM_NONE);
}
