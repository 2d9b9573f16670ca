/* expr.c - parses the values and the condition of a spec. */
#include <stdlib.h>

#include "spec/private.h"

/* Constants, as C writes them. */

static const struct {
	const char *word;
	int number;
} named[] = { { "true", 1 }, { "false", 0 }, { "NULL", 0 }, { "nullptr", 0 } };

static bool is_sign(char c)
{
	return c == '-' || c == '+';
}

static bool spec_starts_constant(const char *at)
{
	for (size_t i = 0; i < COUNT(named); i++)
		if (spec_has_word(at, named[i].word))
			return true;
	if (*at == '"' || *at == '\'')
		return true;

	const char *digits = at + is_sign(*at);
	/* -8(%sp) is a read of memory. */
	if (digits > at && *spec_after_name(digits) == '(')
		return false;
	return spec_is_digit(digits[*digits == '.']);
}

static void set_integer(struct expr *expr, uint64_t magnitude, bool is_negative)
{
	expr->kind = EXPR_INTEGER;
	expr->number = (int64_t)(is_negative ? -magnitude : magnitude);
	expr->name = is_negative && magnitude ? "-" : NULL;
}

static bool rule_number_end(struct spec_parser *p, const char *suffixes)
{
	p->at += strspn(p->at, suffixes);
	return !spec_is_name_char(*p->at) || spec_fail(p, p->at, "expected the end of the number");
}

static bool spec_rule_integer(struct spec_parser *p, struct expr *expr)
{
	const char *start = p->at;
	uint64_t magnitude;

	p->at += is_sign(*start);
	if (!spec_rule_number(p, 0, "a number", &magnitude))
		return false;
	if (*start == '-' && magnitude > UINT64_C(1) << 63)
		return spec_fail(p, start, "this number does not fit in 64 bits");
	set_integer(expr, magnitude, *start == '-');
	return rule_number_end(p, "uUlL");
}

static bool rule_number(struct spec_parser *p, struct expr *expr)
{
	const char *after = p->at + is_sign(*p->at);
	char *end;

	after += strspn(after, "0123456789");
	if (*after != '.' && *after != 'e' && *after != 'E')
		return spec_rule_integer(p, expr);
	expr->kind = EXPR_REAL;
	expr->real = strtod(p->at, &end);
	p->at = end;
	return rule_number_end(p, "fF");
}

static bool rule_escape_digits(struct spec_parser *p, const char *digits, size_t most, int base,
			       char *byte)
{
	char text[4] = "";
	size_t n = MIN(strspn(p->at, digits), most);

	memcpy(text, p->at, n);

	unsigned long code = strtoul(text, NULL, base);
	if (!n || code > UINT8_MAX)
		return spec_fail(p, p->at, "expected an escape such as \\n, \\\" or \\x1b");
	p->at += n;
	*byte = (char)code;
	return true;
}

/* What follows a backslash. */
static bool rule_escape(struct spec_parser *p, char *byte)
{
	static const char letters[] = "abefnrtv\\\"'", meanings[] = "\a\b\033\f\n\r\t\v\\\"'";
	const char *letter = *p->at ? strchr(letters, *p->at) : NULL;

	if (letter) {
		*byte = meanings[letter - letters];
		p->at++;
		return true;
	}
	if (spec_take(p, "x"))
		return rule_escape_digits(p, "0123456789abcdefABCDEF", 2, 16, byte);
	return rule_escape_digits(p, "01234567", 3, 8, byte);
}

/* As in the kernel's filters, single quotes may hold a string too. */
static bool rule_quoted(struct spec_parser *p, struct expr *expr)
{
	const char *opening = p->at++;
	char *text = arena_alloc(p->arena, strlen(opening));
	size_t n = 0;

	for (; *p->at != *opening; n++) {
		if (!*p->at)
			return spec_fail(p, opening, "this quote is never closed");
		text[n] = *p->at++;
		if (text[n] != '\\')
			continue;
		/* This backslash is a glob's. */
		if (*p->at && strchr("*?[]", *p->at))
			continue;
		if (!rule_escape(p, &text[n]))
			return false;
	}
	p->at++;
	if (*opening == '\'' && n == 1)
		set_integer(expr, (uint8_t)*text, false);
	else
		*expr = (struct expr){ .kind = EXPR_STRING, .name = text, .number = (int64_t)n };
	return true;
}

static bool spec_rule_constant(struct spec_parser *p, struct expr *expr)
{
	for (size_t i = 0; i < COUNT(named); i++) {
		if (spec_take_word(p, named[i].word)) {
			set_integer(expr, named[i].number, false);
			return true;
		}
	}
	return *p->at == '"' || *p->at == '\'' ? rule_quoted(p, expr) : rule_number(p, expr);
}

/* VALUE[:TYPE].
 *
 *   unary   = '*' unary | '&' unary | '(' type-name ')' unary | postfix
 *   postfix = primary { '.' member | '->' member | '[' unary ']' }
 *   primary = name | $word | kernel form | constant | '(' unary ')'
 */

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

/* CONDITION.
 *
 *   any  = all { '||' all }
 *   all  = term { '&&' term }
 *   term = '!' term | value [ relation value ] | '(' any ')' [ ('==' | '!=') integer ]
 */

#define MAX_TERMS 256

/* Longer ones first. */
static const struct relation {
	const char *token;
	enum cond_kind kind;
} relations[] = {
	{ "==", COND_EQ }, { "!=", COND_NE }, { "<=", COND_LE },  { ">=", COND_GE },
	{ "<", COND_LT },  { ">", COND_GT },  { "&", COND_BITS }, { "~", COND_GLOB },
};

static const struct cond *rule_any(struct spec_parser *p);

static const struct cond *make_cond(struct spec_parser *p, struct cond cond)
{
	if (++p->terms <= MAX_TERMS)
		return arena_copy(p->arena, &cond, sizeof(cond));
	spec_fail(p, p->at, "this condition is too long");
	return NULL;
}

static const struct cond *negate(struct spec_parser *p, const struct cond *cond)
{
	return cond ? make_cond(p, (struct cond){ COND_NOT, cond }) : NULL;
}

static const struct cond *join(struct spec_parser *p, enum cond_kind kind, const struct cond *left,
			       const struct cond *right)
{
	return left && right ? make_cond(p, (struct cond){ kind, left, right }) : NULL;
}

static bool take_operator(struct spec_parser *p, const char *token)
{
	p->at = spec_after_spaces(p->at);
	return spec_take(p, token);
}

/* Moves past spaces only. */
static const struct relation *peek_relation(struct spec_parser *p)
{
	p->at = spec_after_spaces(p->at);
	for (size_t i = 0; i < COUNT(relations) && !str_starts(p->at, "&&"); i++)
		if (str_starts(p->at, relations[i].token))
			return &relations[i];
	return NULL;
}

static bool rule_operand(struct spec_parser *p, struct spec_value *operand)
{
	p->at = spec_after_spaces(p->at);
	return spec_rule_typed_value(p, operand);
}

/* C would read a & 4 == 4 as a & (4 == 4), and !a == b as (!a) == b, which nobody means. */
static const struct cond *refuse_chain(struct spec_parser *p)
{
	spec_advise(p, p->at, "expected '&&' or '||' before another comparison",
		    "use brackets, as in (flags & 4) == 4 or !(a == b)");
	return NULL;
}

/* What follows a first operand. */
static const struct cond *rule_comparison(struct spec_parser *p, struct spec_value first,
					  bool is_negated)
{
	struct cond cond = { .kind = COND_TRUE, .a = first };
	const struct relation *relation = peek_relation(p);

	if (*p->at == '=' && !relation) {
		spec_fail(p, p->at, "expected '==' to compare");
		return NULL;
	}
	if (!relation)
		return make_cond(p, cond);
	if (is_negated)
		return refuse_chain(p);
	cond.kind = relation->kind;
	if (!spec_expect(p, relation->token) || !rule_operand(p, &cond.b))
		return NULL;
	return peek_relation(p) ? refuse_chain(p) : make_cond(p, cond);
}

static const struct cond *any_of_bits(struct spec_parser *p, struct spec_value of, uint64_t bits)
{
	struct expr *mask = ARENA_NEW(p->arena, struct expr);

	mask->kind = EXPR_INTEGER;
	mask->number = (int64_t)bits;
	mask->text = arena_printf(p->arena, "0x%llx", (unsigned long long)bits);
	return make_cond(p, (struct cond){ .kind = COND_BITS, .a = of, .b.expr = mask });
}

/* (a & mask) == wanted, from tests that the kernel's filters have too. */
static const struct cond *masked_equals(struct spec_parser *p, const struct cond *test,
					uint64_t wanted)
{
	uint64_t clear = (uint64_t)test->b.expr->number & ~wanted, lowest = wanted & -wanted;
	const struct cond *all = any_of_bits(p, test->a, lowest);

	for (wanted ^= lowest; wanted; wanted &= wanted - 1)
		all = join(p, COND_AND, all, any_of_bits(p, test->a, wanted & -wanted));
	return clear ? join(p, COND_AND, all, negate(p, any_of_bits(p, test->a, clear))) : all;
}

/* What follows "(a & mask)". */
static const struct cond *rule_masked(struct spec_parser *p, const struct cond *test)
{
	bool is_equal = spec_take(p, "==");
	struct spec_value operand = { 0 };

	if (!is_equal && !spec_take(p, "!=")) {
		spec_fail(p, p->at, "expected '==' or '!=' after a test of bits");
		return NULL;
	}

	const char *start = spec_after_spaces(p->at);
	if (!rule_operand(p, &operand))
		return NULL;

	const struct expr *mask = test->b.expr, *wanted = operand.expr;
	if (wanted->kind == EXPR_INTEGER && !wanted->number)
		return is_equal ? negate(p, test) : test;
	if (wanted->kind != EXPR_INTEGER || mask->kind != EXPR_INTEGER ||
	    wanted->number & ~mask->number) {
		spec_fail(p, start, "expected 0, or a number made of a constant mask's bits");
		return NULL;
	}
	test = masked_equals(p, test, (uint64_t)wanted->number);
	return is_equal ? test : negate(p, test);
}

/* After '('. */
static const struct cond *rule_group(struct spec_parser *p, bool is_negated)
{
	const struct cond *inside = rule_any(p);

	if (!inside || !spec_expect(p, ")"))
		return NULL;
	if (!peek_relation(p))
		return inside;
	return inside->kind == COND_BITS && !is_negated ? rule_masked(p, inside) : refuse_chain(p);
}

static const struct cond *rule_term(struct spec_parser *p, bool is_negated)
{
	const char *start = p->at = spec_after_spaces(p->at);
	const struct cond *term = NULL;
	struct spec_value first = { 0 };

	if (!spec_descend(p))
		return NULL;
	if (spec_take(p, "!")) {
		term = negate(p, rule_term(p, true));
	} else if (rule_operand(p, &first)) {
		p->mistake = NULL;
		term = rule_comparison(p, first, is_negated);
	} else if (*start == '(') {
		/* It was neither a cast nor a value in brackets. */
		p->at = start + 1;
		term = rule_group(p, is_negated);
	}
	p->depth--;
	return term;
}

static const struct cond *rule_all(struct spec_parser *p)
{
	const struct cond *all = rule_term(p, false);

	while (all && take_operator(p, "&&"))
		all = join(p, COND_AND, all, rule_term(p, false));
	return all;
}

static const struct cond *rule_any(struct spec_parser *p)
{
	const struct cond *any = rule_all(p);

	while (any && take_operator(p, "||"))
		any = join(p, COND_OR, any, rule_all(p));
	return any;
}

const struct cond *spec_rule_condition(struct spec_parser *p)
{
	p->is_enclosed = true;
	return rule_any(p);
}
