/* VALUE[:TYPE].
 *
 *   unary   = '*' unary | '&' unary | '(' type-name ')' unary | postfix
 *   postfix = primary { '.' member | '->' member | '[' unary ']' }
 *   primary = name | $word | kernel form | constant | '(' unary ')'
 */
#include "probe/spec_private.h"

#define ANONYMOUS_NAMESPACE "(anonymous namespace)"
#define MAX_ARGUMENT 128
#define MAX_STACK_SLOT (1 << 20)
#define MAX_ELEMENTS 4096

static const struct {
	const char *word;
	enum expr_kind kind;
} dollar_words[] = {
	{ "retval", EXPR_RETVAL }, { "params", EXPR_PARAMS }, { "vars", EXPR_VARS },
	{ "comm", EXPR_COMM },     { "COMM", EXPR_COMM },     { "stack", EXPR_STACK },
};

static const struct {
	const char *word;
	enum spec_type_kind kind;
	unsigned size;
} types[] = {
	{ "u", SPEC_TYPE_UNSIGNED, 0 },    { "u8", SPEC_TYPE_UNSIGNED, 1 },
	{ "u16", SPEC_TYPE_UNSIGNED, 2 },  { "u32", SPEC_TYPE_UNSIGNED, 4 },
	{ "u64", SPEC_TYPE_UNSIGNED, 8 },  { "s", SPEC_TYPE_SIGNED, 0 },
	{ "s8", SPEC_TYPE_SIGNED, 1 },     { "s16", SPEC_TYPE_SIGNED, 2 },
	{ "s32", SPEC_TYPE_SIGNED, 4 },    { "s64", SPEC_TYPE_SIGNED, 8 },
	{ "x", SPEC_TYPE_HEX, 0 },         { "x8", SPEC_TYPE_HEX, 1 },
	{ "x16", SPEC_TYPE_HEX, 2 },       { "x32", SPEC_TYPE_HEX, 4 },
	{ "x64", SPEC_TYPE_HEX, 8 },       { "f32", SPEC_TYPE_FLOAT, 4 },
	{ "f64", SPEC_TYPE_FLOAT, 8 },     { "char", SPEC_TYPE_CHAR, 1 },
	{ "string", SPEC_TYPE_STRING, 0 }, { "ustring", SPEC_TYPE_STRING, 0 },
};

static const struct expr *rule_unary(struct spec_parser *p);

static const char *next_token(const struct spec_parser *p, const char *at)
{
	return p->is_enclosed ? spec_after_spaces(at) : at;
}

/* Leaves the spaces alone unless `token` follows them, so that no text ends in one. */
static bool take_token(struct spec_parser *p, const char *token)
{
	const char *at = next_token(p, p->at);

	if (!str_starts(at, token))
		return false;
	p->at = next_token(p, at + strlen(token));
	return true;
}

static const struct expr *make(struct spec_parser *p, const char *start, struct expr expr)
{
	expr.text = spec_text_from(p, start);
	return arena_copy(p->arena, &expr, sizeof(expr));
}

static bool is_list(const struct expr *expr)
{
	return expr->kind == EXPR_PARAMS || expr->kind == EXPR_VARS;
}

/* Whether `expr`, which began at `start`, can be part of a larger value. */
static bool check_part(struct spec_parser *p, const char *start, const struct expr *expr)
{
	if (!expr)
		return false;
	if (is_list(expr))
		return spec_fail(p, start, "$params and $vars must stand alone");
	return (expr->kind != EXPR_REAL && expr->kind != EXPR_STRING) ||
	       spec_fail(p, start, "expected a variable or an integer");
}

static const struct expr *rule_part(struct spec_parser *p)
{
	const char *start = p->at;
	const struct expr *expr = rule_unary(p);

	return check_part(p, start, expr) ? expr : NULL;
}

/* What follows an opening bracket, and the closing one. */
static const struct expr *rule_enclosed(struct spec_parser *p, const char *closing)
{
	bool was_enclosed = p->is_enclosed;

	p->is_enclosed = true;
	p->at = spec_after_spaces(p->at);

	const struct expr *expr = rule_part(p);
	p->is_enclosed = was_enclosed;
	p->at = spec_after_spaces(p->at);
	return expr && spec_expect(p, closing) ? expr : NULL;
}

/* `at` itself unless template arguments start there. */
static const char *after_template(const char *at)
{
	size_t depth = 0;

	for (const char *end = at; *at == '<' && *end && !strchr("|=\"", *end); end++) {
		depth += *end == '<';
		if (*end == '>' && !--depth)
			return end + 1;
	}
	return at;
}

/* ns::Class<int>::name. Only the "::" after a '>' tells template arguments from a comparison. */
static const char *after_qualified_name(const char *at)
{
	for (const char *end = at, *part = at + (str_starts(at, "::") ? 2 : 0);;) {
		if (str_starts(part, ANONYMOUS_NAMESPACE "::")) {
			part += strlen(ANONYMOUS_NAMESPACE "::");
			continue;
		}
		if (!spec_is_name_char(*part) || spec_is_digit(*part) || *part == '$')
			return end;
		end = spec_after_name(part);
		part = after_template(end);
		if (!str_starts(part, "::"))
			return end;
		part += 2;
	}
}

static bool rule_numbered(struct spec_parser *p, const char *what, uint64_t least, uint64_t most,
			  uint64_t *number)
{
	const char *start = p->at;

	if (!spec_rule_number(p, 10, what, number))
		return false;
	return (*number >= least && *number <= most) ||
	       spec_fail(p, start,
			 arena_printf(p->arena, "expected %s from %u to %u", what, (unsigned)least,
				      (unsigned)most));
}

/* After '$'. */
static bool rule_dollar(struct spec_parser *p, struct expr *expr)
{
	uint64_t number = 0;
	bool ok;

	for (size_t i = 0; i < COUNT(dollar_words); i++) {
		if (spec_take_word(p, dollar_words[i].word)) {
			expr->kind = dollar_words[i].kind;
			return true;
		}
	}
	if (spec_take(p, "arg")) {
		expr->kind = EXPR_ARG;
		ok = rule_numbered(p, "an argument's number", 1, MAX_ARGUMENT, &number);
	} else if (spec_take(p, "stack")) {
		expr->kind = EXPR_STACK_SLOT;
		ok = rule_numbered(p, "a slot's number", 0, MAX_STACK_SLOT, &number);
	} else {
		ok = spec_fail(p, p->at - 1,
			       "expected $argN, $retval, $params, $vars, $comm, $stack or $stackN");
	}
	expr->number = (int64_t)number;
	return ok;
}

static bool rule_name(struct spec_parser *p, const char *end, const char *mistake,
		      struct expr *expr)
{
	const char *start = p->at;

	p->at = end;
	expr->name = spec_text_from(p, start);
	return end > start || spec_fail(p, start, mistake);
}

/* +8(VALUE), -8(VALUE), +u8(VALUE) */
static bool rule_memory(struct spec_parser *p, struct expr *expr)
{
	const char *start = p->at++;
	uint64_t offset;

	spec_take(p, "u");
	if (!spec_rule_number(p, 0, "an offset, as in +8(%si)", &offset))
		return false;
	/* The kernel would drop the high bits without a word. */
	if (offset > (uint64_t)INT32_MAX + (*start == '-'))
		return spec_fail(p, start, "this offset does not fit in 32 bits");
	expr->kind = EXPR_MEMORY;
	expr->number = *start == '-' ? -(int64_t)offset : (int64_t)offset;
	return spec_expect(p, "(") && (expr->of = rule_enclosed(p, ")"));
}

/* After '@'. */
static bool rule_location(struct spec_parser *p, struct expr *expr)
{
	bool is_relative = spec_take(p, "+"), is_negative = is_relative && spec_take(p, "-");
	uint64_t number;

	if (!spec_is_digit(*p->at))
		return spec_advise(p, p->at, "expected an address",
				   "name a global without the '@'");
	if (!spec_rule_number(p, 0, "an address", &number))
		return false;
	expr->kind = is_relative ? EXPR_FILE_RELATIVE : EXPR_ABSOLUTE;
	expr->number = (int64_t)(is_negative ? -number : number);
	return true;
}

static bool rule_atom(struct spec_parser *p, struct expr *expr)
{
	if (p->is_enclosed && spec_starts_constant(p->at))
		return spec_rule_constant(p, expr);
	if (*p->at == '+' || *p->at == '-')
		return rule_memory(p, expr);
	if (spec_take(p, "$"))
		return rule_dollar(p, expr);
	if (spec_take(p, "@"))
		return rule_location(p, expr);
	if (spec_take(p, "\\"))
		return spec_rule_integer(p, expr);
	if (spec_take(p, "%")) {
		expr->kind = EXPR_REGISTER;
		return rule_name(p, spec_after_name(p->at), "expected a register's name", expr);
	}
	if (spec_is_digit(*p->at))
		return spec_advise(p, p->at, "expected a value", "write a constant as \\5");
	expr->kind = EXPR_NAME;
	return rule_name(p, after_qualified_name(p->at), "expected a value", expr);
}

static const struct expr *rule_primary(struct spec_parser *p)
{
	const char *start = p->at;
	struct expr expr = { 0 };

	if (!str_starts(start, ANONYMOUS_NAMESPACE) && spec_take(p, "(")) {
		const struct expr *inside = rule_enclosed(p, ")");

		/* A key is the value as typed; in a condition, brackets only group. */
		return inside && !p->is_enclosed ? make(p, start, *inside) : inside;
	}
	return rule_atom(p, &expr) ? make(p, start, expr) : NULL;
}

static const struct expr *rule_postfix(struct spec_parser *p)
{
	const char *start = p->at;
	const struct expr *expr = rule_primary(p);

	while (expr) {
		struct expr outer = { .of = expr };

		if (take_token(p, "."))
			outer.kind = EXPR_MEMBER;
		else if (take_token(p, "->"))
			outer.kind = EXPR_ARROW;
		else if (take_token(p, "["))
			outer.kind = EXPR_INDEX;
		else
			break;
		if (!check_part(p, start, expr) || !spec_descend(p))
			return NULL;
		if (outer.kind == EXPR_INDEX) {
			outer.index = rule_enclosed(p, "]");
			if (!outer.index)
				return NULL;
		} else if (!rule_name(p, spec_after_name(p->at), "expected a member's name",
				      &outer)) {
			return NULL;
		}
		expr = make(p, start, outer);
	}
	return expr;
}

static bool is_qualifier(const char *at)
{
	return spec_has_word(at, "const") || spec_has_word(at, "volatile") ||
	       spec_has_word(at, "restrict");
}

/* Takes "(TYPE *)" if it is there. With one word and no star, only what follows tells it from a
 * name in brackets. */
static bool take_cast(struct spec_parser *p, struct expr *cast)
{
	unsigned words = 0;

	if (*p->at != '(' || str_starts(p->at, ANONYMOUS_NAMESPACE))
		return false;
	*cast = (struct expr){ .kind = EXPR_CAST, .name = "" };

	const char *at = p->at + 1;
	while (*(at = spec_after_spaces(at)) != ')') {
		const char *end = after_qualified_name(at);

		if (*at == '*' && words) {
			cast->number++;
			at++;
		} else if (is_qualifier(at)) {
			at = end;
		} else if (end > at && !cast->number && words < 8) {
			end = after_template(end);
			cast->name = arena_printf(p->arena, "%s%s%.*s", cast->name,
						  words ? " " : "", (int)(end - at), at);
			words++;
			at = end;
		} else {
			return false;
		}
	}

	const char *next = next_token(p, at + 1);
	bool has_operand = spec_is_name_char(*next) ||
			   (*next && strchr("(*%@\\+-", *next) && !str_starts(next, "->"));
	if (!cast->number && words < 2 && !(words && has_operand))
		return false;
	p->at = spec_after_spaces(at + 1);
	return true;
}

static const struct expr *rule_prefixed(struct spec_parser *p)
{
	const char *start = p->at;
	struct expr outer = { 0 };

	if (take_token(p, "*"))
		outer.kind = EXPR_DEREF;
	else if (take_token(p, "&"))
		outer.kind = EXPR_ADDRESS;
	else if (!take_cast(p, &outer))
		return rule_postfix(p);
	outer.of = rule_part(p);
	return outer.of ? make(p, start, outer) : NULL;
}

static const struct expr *rule_unary(struct spec_parser *p)
{
	unsigned depth = p->depth;
	const struct expr *expr = spec_descend(p) ? rule_prefixed(p) : NULL;

	p->depth = depth;
	return expr;
}

/* After 'b': WIDTH@SHIFT/SIZE */
static bool rule_bits(struct spec_parser *p, struct spec_type *type)
{
	const char *start = p->at;
	uint64_t width, shift, size;

	if (!rule_numbered(p, "a width", 1, 64, &width) || !spec_expect(p, "@") ||
	    !rule_numbered(p, "a shift", 0, 63, &shift) || !spec_expect(p, "/"))
		return false;

	const char *size_at = p->at;
	if (!spec_rule_number(p, 10, "a size in bits", &size))
		return false;
	if (size != 8 && size != 16 && size != 32 && size != 64)
		return spec_fail(p, size_at, "expected a size of 8, 16, 32 or 64 bits");
	if (width + shift > size)
		return spec_fail(p, start, "the width and the shift add up to more than the size");
	*type = (struct spec_type){ SPEC_TYPE_BITS, NULL, size / 8, width, shift };
	return true;
}

static bool rule_element_type(struct spec_parser *p, struct spec_type *type)
{
	if (*p->at == 'b' && spec_is_digit(p->at[1]) && spec_take(p, "b"))
		return rule_bits(p, type);
	for (size_t i = 0; i < COUNT(types); i++) {
		if (spec_take_word(p, types[i].word)) {
			*type = (struct spec_type){ .kind = types[i].kind, .size = types[i].size };
			return true;
		}
	}
	return spec_advise(p, p->at, "expected a type",
			   "use u8..u64, s8..s64, x8..x64, u, s, x, f32, f64, char, string or "
			   "bWIDTH@SHIFT/SIZE");
}

static bool rule_type(struct spec_parser *p, struct spec_type *type)
{
	const char *start = p->at;
	uint64_t count = 0;

	if (!rule_element_type(p, type))
		return false;
	if (spec_take(p, "[") &&
	    !(rule_numbered(p, "a count", 1, MAX_ELEMENTS, &count) && spec_expect(p, "]")))
		return false;
	type->count = (unsigned)count;
	type->text = spec_text_from(p, start);
	return true;
}

bool spec_rule_typed_value(struct spec_parser *p, struct spec_value *value)
{
	const char *start = p->at;

	*value = (struct spec_value){ .alias = value->alias, .expr = rule_unary(p) };
	if (!value->expr)
		return false;
	if (*p->at != ':' && !(p->is_enclosed && is_list(value->expr)))
		return true;
	return check_part(p, start, value->expr) && spec_expect(p, ":") &&
	       rule_type(p, &value->type);
}
