/* expr.c - parses an expression, be it a value or a condition.
 *
 *   choice  = binary [ '?' choice ':' choice ]
 *   binary  = operand { operator operand }                      with C's precedence
 *   operand = unary [ ':' TYPE ]
 *   unary   = ('*' | '&' | '-' | '+' | '~' | '!' | 'sizeof' | '(' type-name ')') unary | postfix
 *   postfix = primary { '.' member | '->' member | '[' choice [ '..' choice ] ']' }
 *   primary = name | $word | kernel form | constant | ['after' | 'len'] '(' choice ')'
 *
 * Outside brackets a space ends a value, a value takes no comparison, and its :TYPE is that of the
 * whole value. */
#include "spec/private.h"

#define ANONYMOUS_NAMESPACE "(anonymous namespace)"
#define MAX_ARGUMENT 128
#define MAX_STACK_SLOT (1 << 20)
#define MAX_ELEMENTS 4096
#define MAX_OPERATORS 512

/* How tightly operators bind, loosest first. */
enum precedence {
	BINDS_OR,
	BINDS_AND,
	BINDS_BIT_OR,
	BINDS_BIT_XOR,
	BINDS_BIT_AND,
	BINDS_EQUALITY,
	BINDS_ORDER,
	BINDS_SHIFT,
	BINDS_SUM,
	BINDS_PRODUCT,
	BINDS_UNARY,
};

/* Longer ones first. */
static const struct binary_operator {
	const char *token;
	enum expr_operator op;
	enum precedence binds;
	bool is_test; /* it gives true or false */
} binary_operators[] = {
	{ "||", OPERATOR_OR, BINDS_OR, true },
	{ "&&", OPERATOR_AND, BINDS_AND, true },
	{ "==", OPERATOR_EQ, BINDS_EQUALITY, true },
	{ "!=", OPERATOR_NE, BINDS_EQUALITY, true },
	{ "<=", OPERATOR_LE, BINDS_ORDER, true },
	{ ">=", OPERATOR_GE, BINDS_ORDER, true },
	{ "<<", OPERATOR_SHIFT_LEFT, BINDS_SHIFT },
	{ ">>", OPERATOR_SHIFT_RIGHT, BINDS_SHIFT },
	{ "<", OPERATOR_LT, BINDS_ORDER, true },
	{ ">", OPERATOR_GT, BINDS_ORDER, true },
	{ "~", OPERATOR_GLOB, BINDS_EQUALITY, true },
	{ "|", OPERATOR_BIT_OR, BINDS_BIT_OR },
	{ "^", OPERATOR_BIT_XOR, BINDS_BIT_XOR },
	{ "&", OPERATOR_BIT_AND, BINDS_BIT_AND },
	{ "+", OPERATOR_ADD, BINDS_SUM },
	{ "-", OPERATOR_SUB, BINDS_SUM },
	{ "*", OPERATOR_MUL, BINDS_PRODUCT },
	{ "/", OPERATOR_DIV, BINDS_PRODUCT },
	{ "%", OPERATOR_MOD, BINDS_PRODUCT },
};

static const struct {
	const char *token;
	enum expr_kind kind;
	enum expr_operator op;
} prefixes[] = {
	{ "*", EXPR_DEREF },
	{ "&", EXPR_ADDRESS },
	{ "-", EXPR_UNARY, OPERATOR_NEGATE },
	{ "+", EXPR_UNARY, OPERATOR_PLUS },
	{ "~", EXPR_UNARY, OPERATOR_BIT_NOT },
	{ "!", EXPR_UNARY, OPERATOR_NOT },
};

static const char *const c_type_words[] = {
	"char", "short", "int", "long", "signed", "unsigned", "float", "double", "bool", "_Bool",
};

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
	{ "hex", SPEC_TYPE_HEX_BYTES, 0 },
};

static const struct expr *rule_unary(struct spec_parser *p, enum precedence least);
static const struct expr *rule_choice(struct spec_parser *p);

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
	return !is_list(expr) || spec_fail(p, start, "$params and $vars must stand alone");
}

/* An expression inside brackets, and the spaces after it. */
static const struct expr *rule_inside(struct spec_parser *p)
{
	bool was_enclosed = p->is_enclosed, wanted_colon = p->wants_colon;
	const char *start = p->at = spec_after_spaces(p->at);

	p->is_enclosed = true;
	p->wants_colon = false;

	const struct expr *expr = rule_choice(p);
	p->is_enclosed = was_enclosed;
	p->wants_colon = wanted_colon;
	p->at = spec_after_spaces(p->at);
	return check_part(p, start, expr) ? expr : NULL;
}

/* What follows an opening bracket, and the closing one. */
static const struct expr *rule_enclosed(struct spec_parser *p, const char *closing)
{
	const struct expr *expr = rule_inside(p);

	return expr && spec_expect(p, closing) ? expr : NULL;
}

/* `at` itself unless template arguments start there. */
static const char *after_template(const char *at)
{
	size_t depth = 0;

	if (str_starts(at, "<<"))
		return at;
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

static bool starts_memory(const char *at)
{
	return (*at == '+' || *at == '-') && spec_is_digit(at[1 + (at[1] == 'u')]) &&
	       *spec_after_name(at + 1) == '(';
}

/* Without a bracket after it, `len` or `after` is a variable. */
static bool take_call(struct spec_parser *p, const char *word)
{
	return spec_has_word(p->at, word) && *next_token(p, p->at + strlen(word)) == '(' &&
	       spec_take(p, word) && take_token(p, "(");
}

/* After "list(". The name of the nodes' type, if it is given, is kept as a string in `index`. */
static bool rule_list(struct spec_parser *p, struct expr *expr)
{
	expr->kind = EXPR_LIST;
	if (!(expr->of = rule_enclosed(p, ",")))
		return false;

	p->at = spec_after_spaces(p->at);

	const char *comma = memrchr(p->at, ',', strcspn(p->at, ")"));
	if (comma) {
		struct expr type = { .kind = EXPR_STRING };

		for (type.number = comma - p->at;
		     type.number && spec_is_space(p->at[type.number - 1]);)
			type.number--;
		type.text = type.name = arena_strndup(p->arena, p->at, (size_t)type.number);
		expr->index = arena_copy(p->arena, &type, sizeof(type));
		p->at = spec_after_spaces(comma + 1);
	}

	const char *end = spec_after_name(p->at);
	while (*end == '.')
		end = spec_after_name(end + 1);
	if (!rule_name(p, end, "expected the member that points to the next node", expr))
		return false;
	p->at = spec_after_spaces(p->at);
	return spec_expect(p, ")");
}

static bool rule_atom(struct spec_parser *p, struct expr *expr)
{
	if (constant_starts(p->at) || (p->is_enclosed && constant_is_named(p->at)))
		return constant_rule(p, expr);
	if (starts_memory(p->at))
		return rule_memory(p, expr);
	if (take_call(p, "after")) {
		expr->kind = EXPR_AFTER;
		return (expr->of = rule_enclosed(p, ")"));
	}
	if (take_call(p, "list"))
		return rule_list(p, expr);
	if (take_call(p, "len")) {
		expr->kind = EXPR_LENGTH;
		return (expr->of = rule_enclosed(p, ")"));
	}
	if (spec_take(p, "$"))
		return rule_dollar(p, expr);
	if (spec_take(p, "@"))
		return rule_location(p, expr);
	if (spec_take(p, "\\")) {
		bool ok = constant_rule_integer(p, expr);

		/* The kernel's constants are signed words. */
		expr->size = 8;
		expr->is_unsigned = false;
		return ok;
	}
	if (spec_take(p, "%")) {
		expr->kind = EXPR_REGISTER;
		return rule_name(p, spec_after_name(p->at), "expected a register's name", expr);
	}
	if (!p->is_enclosed && (spec_is_space(*p->at) || (*p->at && strchr("/|^?", *p->at))))
		return spec_advise(p, p->at, "expected a value",
				   "spaces separate values, so write a+b or (a + b)");
	expr->kind = EXPR_NAME;
	return rule_name(p, after_qualified_name(p->at), "expected a value", expr);
}

/* Reads a Go type and its closing bracket, as in *net/http.Request), and gives what follows. */
static const char *after_go_type(struct spec_parser *p, const char *at, struct expr *cast)
{
	const char *name = at + strspn(at, "*"), *end = name + (str_starts(name, "[]") ? 2 : 0);

	while (spec_is_name_char(*end) || (end > name && *end && strchr("./-", *end)))
		end++;

	const char *close = spec_after_spaces(end);
	size_t stars = strspn(close, "*");
	if (end == name || spec_is_digit(*name) || close[stars] != ')' || (stars && name > at))
		return NULL;
	*cast = (struct expr){ .kind = EXPR_CAST,
			       .of = cast->of,
			       .name = arena_strndup(p->arena, name, (size_t)(end - name)),
			       .number = (int64_t)stars + (name - at) };
	/* The debug info knows no alias. */
	if (str_equal(cast->name, "[]byte"))
		cast->name = "[]uint8";
	return close + stars + 1;
}

/* Go's (*pkg.T)(x), which binds as tightly as a call. Gives what follows the second '('. */
static const char *after_go_conversion(struct spec_parser *p, struct expr *cast)
{
	const char *end = *p->at == '(' ? after_go_type(p, p->at + 1, cast) : NULL;

	return end && strchr(cast->name, '.') && end[-2] != '*' && *end == '(' ? end + 1 : NULL;
}

static const struct expr *rule_primary(struct spec_parser *p)
{
	const char *start = p->at;
	struct expr expr = { 0 }, cast = { 0 };
	const char *converted = after_go_conversion(p, &cast);

	if (converted) {
		p->at = converted;
		return (cast.of = rule_enclosed(p, ")")) ? make(p, start, cast) : NULL;
	}
	if (!str_starts(start, ANONYMOUS_NAMESPACE) && spec_take(p, "(")) {
		const struct expr *inside = rule_enclosed(p, ")");

		/* A key is the value as typed; in a condition, brackets only group. */
		return p->bracketed = inside && !p->is_enclosed ? make(p, start, *inside) : inside;
	}
	return rule_atom(p, &expr) ? make(p, start, expr) : NULL;
}

/* After '['. */
static bool rule_subscript(struct spec_parser *p, struct expr *outer)
{
	static const struct expr zero = { .kind = EXPR_INTEGER, .text = "0", .size = 4 };

	p->at = spec_after_spaces(p->at);
	outer->index = str_starts(p->at, "..") ? &zero : rule_inside(p);
	if (!outer->index)
		return false;
	if (!spec_take(p, ".."))
		return (*p->at != ':' ||
			spec_advise(p, p->at, "expected ']'", "write a range as [FROM..TO]")) &&
		       spec_expect(p, "]");
	outer->kind = EXPR_RANGE;
	return (outer->end = rule_enclosed(p, "]"));
}

/* Rust's tuples have members such as 0. */
static bool rule_member(struct spec_parser *p, struct expr *outer)
{
	const char *end = spec_after_name(p->at), *qualified = after_qualified_name(p->at);

	return rule_name(p, MAX(end, qualified), "expected a member's name", outer);
}

static const struct expr *rule_postfix(struct spec_parser *p)
{
	const char *start = p->at;
	const struct expr *expr = rule_primary(p);

	while (expr) {
		struct expr outer = { .of = expr };
		const char *asserted =
			str_starts(p->at, ".(") ? after_go_type(p, p->at + 2, &outer) : NULL;

		if (asserted) {
			if (!check_part(p, start, expr) || !spec_descend(p))
				return NULL;
			p->at = asserted;
			expr = make(p, start, outer);
			continue;
		}
		if (!str_starts(next_token(p, p->at), "..") && take_token(p, "."))
			outer.kind = EXPR_MEMBER;
		else if (take_token(p, "->"))
			outer.kind = EXPR_ARROW;
		else if (take_token(p, "["))
			outer.kind = EXPR_INDEX;
		else
			break;
		if (!check_part(p, start, expr) || !spec_descend(p))
			return NULL;
		if (!(outer.kind == EXPR_INDEX ? rule_subscript : rule_member)(p, &outer))
			return NULL;
		expr = make(p, start, outer);
	}
	return expr;
}

static bool is_qualifier(const char *at)
{
	return spec_has_word(at, "const") || spec_has_word(at, "volatile") ||
	       spec_has_word(at, "restrict");
}

/* Reads "(TYPE *)" into `cast`, and gives what follows it; NULL if no type could stand there. */
static const char *after_type_name(struct spec_parser *p, const char *at, struct expr *cast)
{
	unsigned words = 0;

	if (*at != '(' || str_starts(at, ANONYMOUS_NAMESPACE))
		return NULL;
	cast->name = "";
	for (at++; *(at = spec_after_spaces(at)) != ')';) {
		const char *end = after_qualified_name(at);

		if (*at == '*' && words) {
			cast->number++;
			at++;
		} else if (is_qualifier(at)) {
			at = end;
		} else if (end > at && !cast->number && words < 8 && !str_ends(cast->name, ">") &&
			   !spec_has_word(at, "sizeof")) {
			end = after_template(end);
			cast->name = arena_printf(p->arena, "%s%s%.*s", cast->name,
						  words ? " " : "", (int)(end - at), at);
			words++;
			at = end;
		} else {
			return NULL;
		}
	}
	return words ? at + 1 : NULL;
}

static bool is_surely_type(const struct expr *cast)
{
	for (size_t i = 0; i < COUNT(c_type_words); i++)
		if (str_equal(cast->name, c_type_words[i]))
			return true;
	return cast->number || strpbrk(cast->name, " .");
}

static const struct binary_operator *binary_operator_at(const char *at)
{
	for (size_t i = 0; i < COUNT(binary_operators); i++)
		if (str_starts(at, binary_operators[i].token))
			return &binary_operators[i];
	return NULL;
}

/* Whether (NAME) is a cast, to judge by what is `next`. Before an operator that could be binary it
 * seldom is, except in (T)*p and (T)-1. */
static bool is_cast_by_context(const struct spec_parser *p, const char *next, enum precedence least)
{
	if (spec_is_name_char(*next) || starts_memory(next))
		return true;
	if (*next == '*')
		return !spec_is_space(next[1]) && !constant_starts(next + 1);
	if (*next == '-') {
		const struct binary_operator *then =
			binary_operator_at(next_token(p, spec_after_name(next + 1)));

		return spec_is_digit(next[1]) && least <= BINDS_SUM &&
		       *spec_after_name(next + 1) != '.' && (!then || then->binds <= BINDS_SUM);
	}
	if (*next == '%')
		return isalpha((unsigned char)next[1]);
	if (*next == '~')
		return !constant_starts(spec_after_spaces(next + 1)) || spec_is_digit(next[1]);
	return *next && strchr("(@\\'!", *next) && !str_starts(next, "!=");
}

/* (pkg.T *)x and (pkg.T)x. Without an operand right behind it, (a.b) is a member. */
static bool take_go_cast(struct spec_parser *p, struct expr *out)
{
	struct expr cast = { 0 };
	const char *end = *p->at == '(' ? after_go_type(p, p->at + 1, &cast) : NULL;

	if (!end || !strchr(cast.name, '.') ||
	    !(end[-2] == '*' || spec_is_name_char(*end) || *end == '$'))
		return false;
	*out = cast;
	p->at = spec_after_spaces(end);
	return true;
}

static bool take_cast(struct spec_parser *p, enum precedence least, struct expr *out)
{
	struct expr cast = { .kind = EXPR_CAST };
	const char *end = after_type_name(p, p->at, &cast);

	if (!end)
		return take_go_cast(p, out);

	const char *next = next_token(p, end);
	bool is_named_as_type = str_ends(cast.name, "_t") && *next && strchr("+-~&", *next) &&
				!str_starts(next, "->") && !str_starts(next, "&&");
	if (!is_surely_type(&cast) && !is_named_as_type && !is_cast_by_context(p, next, least))
		return false;
	*out = cast;
	p->at = spec_after_spaces(end);
	return true;
}

/* What a cast that began at `start` means if its type turns out to be a variable, or NULL. */
static const struct expr *other_reading(struct spec_parser *p, const char *start,
					const struct expr *cast, enum precedence least)
{
	struct expr name = { .kind = EXPR_NAME, .text = cast->name, .name = cast->name };
	struct expr binary = { .kind = EXPR_BINARY, .op = OPERATOR_MUL, .right = cast->of->of };
	const struct expr *of = cast->of;

	if (is_surely_type(cast) || of == p->bracketed)
		return NULL;
	if (of->kind == EXPR_INTEGER && of->is_negative && least <= BINDS_SUM) {
		struct expr magnitude = *of;

		magnitude.number = (int64_t) - (uint64_t)of->number;
		magnitude.is_negative = false;
		binary.op = OPERATOR_SUB;
		binary.right = arena_copy(p->arena, &magnitude, sizeof(magnitude));
	} else if (of->kind == EXPR_REGISTER && least <= BINDS_PRODUCT) {
		struct expr divisor = { .kind = EXPR_NAME, .text = of->name, .name = of->name };

		binary.op = OPERATOR_MOD;
		binary.right = arena_copy(p->arena, &divisor, sizeof(divisor));
	} else if (*of->text != '*' || of->kind != EXPR_DEREF || least > BINDS_PRODUCT) {
		return NULL;
	}
	binary.of = arena_copy(p->arena, &name, sizeof(name));
	return make(p, start, binary);
}

/* In x/(a)*b or -(a)*b, the operand that `expr` ends in was taken for a cast. Gives `expr` up to
 * the name, and in `*rest` that name's own operation; or NULL. */
static const struct expr *up_to_doubtful_cast(struct spec_parser *p, const struct expr *expr,
					      const struct expr **rest)
{
	bool is_binary = expr->kind == EXPR_BINARY;
	const struct expr *last = is_binary ? expr->right : expr->of;

	if (expr->otherwise || expr == p->bracketed ||
	    !(is_binary || expr->kind == EXPR_UNARY || expr->kind == EXPR_DEREF ||
	      expr->kind == EXPR_CAST))
		return NULL;
	if (expr->kind == EXPR_CAST && (*rest = other_reading(p, p->at, expr, BINDS_PRODUCT)))
		return (*rest)->of;
	if (!(last = up_to_doubtful_cast(p, last, rest)))
		return NULL;

	struct expr shorter = *expr;
	size_t cut = strlen((*rest)->right->text) + 1;
	*(is_binary ? &shorter.right : &shorter.of) = last;
	shorter.text = arena_strndup(p->arena, expr->text,
				     strlen(expr->text) - MIN(cut, strlen(expr->text)));
	return arena_copy(p->arena, &shorter, sizeof(shorter));
}

/* `expr`, which began at `start`, with its other reading if it has one. */
static const struct expr *with_other_reading(struct spec_parser *p, const char *start,
					     const struct expr *expr)
{
	const struct expr *rest, *first = expr ? up_to_doubtful_cast(p, expr, &rest) : NULL;

	if (!first)
		return expr;

	struct expr both = *expr, other = *rest;
	other.of = first;
	both.otherwise = make(p, start, other);
	return arena_copy(p->arena, &both, sizeof(both));
}

/* After "sizeof". A single name in brackets may be a variable or a type. */
static const struct expr *rule_sizeof(struct spec_parser *p, const char *start)
{
	struct expr outer = { .kind = EXPR_SIZEOF };
	const char *end = after_type_name(p, p->at = spec_after_spaces(p->at), &outer);

	if (end && (is_surely_type(&outer) || strchr(outer.name, '<'))) {
		p->at = end;
		return make(p, start, outer);
	}
	outer = (struct expr){ .kind = EXPR_SIZEOF,
			       .of = *p->at == '(' ? rule_postfix(p) : rule_unary(p, BINDS_UNARY) };
	return check_part(p, start, outer.of) ? make(p, start, outer) : NULL;
}

static bool take_prefix(struct spec_parser *p, struct expr *outer)
{
	if (constant_starts(p->at) || starts_memory(p->at))
		return false;
	for (size_t i = 0; i < COUNT(prefixes); i++) {
		if (take_token(p, prefixes[i].token)) {
			*outer = (struct expr){ .kind = prefixes[i].kind, .op = prefixes[i].op };
			return true;
		}
	}
	return false;
}

static const struct expr *rule_operand(struct spec_parser *p, enum precedence least);

static const struct expr *rule_prefixed(struct spec_parser *p, enum precedence least)
{
	const char *start = p->at;
	struct expr outer = { 0 };

	if (spec_take_word(p, "sizeof"))
		return rule_sizeof(p, start);
	if (!take_prefix(p, &outer) && !take_cast(p, least, &outer))
		return rule_postfix(p);

	const char *inner = p->at;
	/* !a:u8 tests a:u8, but *p:u8 is a view of *p. */
	outer.of = (outer.op == OPERATOR_NOT ? rule_operand : rule_unary)(p, BINDS_UNARY);
	if (!check_part(p, inner, outer.of))
		return NULL;
	if (outer.kind == EXPR_CAST)
		outer.otherwise = other_reading(p, start, &outer, least);
	return make(p, start, outer);
}

/* `least` is the loosest binary operator that could take it as its left side. */
static const struct expr *rule_unary(struct spec_parser *p, enum precedence least)
{
	unsigned depth = p->depth;
	const struct expr *expr = spec_descend(p) ? rule_prefixed(p, least) : NULL;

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
	*type = (struct spec_type){
		.kind = SPEC_TYPE_BITS, .size = size / 8, .bit_width = width, .bit_shift = shift
	};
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
			   "use u8..u64, s8..s64, x8..x64, u, s, x, f32, f64, char, string, hex or "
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

static const struct expr *rule_operand(struct spec_parser *p, enum precedence least)
{
	const char *start = p->at;
	struct expr typed = { .kind = EXPR_TYPED, .of = rule_unary(p, least) };

	/* In p[a:b] the colon is a mistake that has a better message elsewhere. */
	if (!typed.of || !p->is_enclosed || p->wants_colon || *p->at != ':' ||
	    spec_is_digit(p->at[1]))
		return typed.of;
	if (!check_part(p, start, typed.of) || !spec_take(p, ":") || !rule_type(p, &typed.type))
		return NULL;
	typed.text = arena_printf(p->arena, "%s:%s", typed.of->text, typed.type.text);
	return arena_copy(p->arena, &typed, sizeof(typed));
}

bool spec_is_comparison(const struct expr *expr)
{
	for (size_t i = 0; i < COUNT(binary_operators); i++)
		if (binary_operators[i].op == expr->op)
			return binary_operators[i].is_test && !spec_is_logic(expr);
	return false;
}

bool spec_any_part(const struct expr *expr, bool (*holds)(const struct expr *part))
{
	return expr && (holds(expr) || spec_any_part(expr->of, holds) ||
			spec_any_part(expr->index, holds) || spec_any_part(expr->end, holds));
}

static bool is_bitwise(enum expr_operator op)
{
	return op == OPERATOR_BIT_AND || op == OPERATOR_BIT_OR || op == OPERATOR_BIT_XOR;
}

/* C reads a & 4 == 4 as a & (4 == 4), !a == b as (!a) == b, and a < b < c as (a < b) < c. Nobody
 * means those. `outer` is the operator on the left of `left`. */
static bool misleads(const struct spec_parser *p, enum expr_operator outer, const struct expr *left,
		     enum expr_operator op)
{
	bool is_bare = left != p->bracketed,
	     compares = spec_is_comparison(&(struct expr){ .op = op });

	if (compares && is_bitwise(outer))
		return true;
	if (is_bare && (compares || is_bitwise(op)) && spec_is_comparison(left))
		return true;
	return is_bare && left->op == OPERATOR_NOT && (compares || op == OPERATOR_BIT_AND);
}

/* C gives 1<<40 no meaning, and people mean 1L<<40. */
static bool is_wide_shift(const struct expr *binary)
{
	return binary->op == OPERATOR_SHIFT_LEFT && binary->of->kind == EXPR_INTEGER &&
	       binary->right->kind == EXPR_INTEGER && binary->right->number >= 32;
}

static bool count_operator(struct spec_parser *p)
{
	return ++p->operators <= MAX_OPERATORS ||
	       spec_fail(p, p->at, "this expression is too long");
}

/* Operators that bind at least as tightly as `least`. It is the right side of `outer`, if any. */
static const struct expr *rule_binary(struct spec_parser *p, enum precedence least,
				      enum expr_operator outer)
{
	const char *start = p->at;
	const struct expr *left = rule_operand(p, least);

	for (bool is_product = true; left;) {
		if (is_product && least <= BINDS_PRODUCT)
			left = with_other_reading(p, start, left);

		const char *at = next_token(p, p->at);
		const struct binary_operator *found = binary_operator_at(at);

		if (!found && *at == '=' && p->is_enclosed) {
			spec_fail(p, at, "expected '==' to compare");
			return NULL;
		}
		if (!found || found->binds < least || (found->is_test && !p->is_enclosed))
			break;
		if (misleads(p, outer, left, found->op)) {
			spec_advise(p, at, "expected '&&' or '||' before another comparison",
				    "use brackets, as in (flags & 4) == 4 or !(a == b)");
			return NULL;
		}
		if (!check_part(p, start, left) || !count_operator(p) ||
		    !take_token(p, found->token))
			return NULL;

		const char *right_start = p->at;
		struct expr binary = { .kind = EXPR_BINARY, .op = found->op, .of = left };
		binary.right = rule_binary(p, found->binds + 1, found->op);
		is_product = found->binds == BINDS_PRODUCT;
		if (binary.right && is_wide_shift(&binary)) {
			struct expr wide = *left;

			wide.size = 8;
			binary.of = arena_copy(p->arena, &wide, sizeof(wide));
		}
		left = check_part(p, right_start, binary.right) ? make(p, start, binary) : NULL;
	}
	return left;
}

static const struct expr *rule_branch(struct spec_parser *p, bool wants_colon)
{
	const char *start = p->at;
	bool wanted_colon = p->wants_colon;
	unsigned depth = p->depth;

	p->wants_colon |= wants_colon;
	const struct expr *branch = spec_descend(p) ? rule_choice(p) : NULL;
	p->wants_colon = wanted_colon;
	p->depth = depth;
	return check_part(p, start, branch) ? branch : NULL;
}

static const struct expr *rule_choice(struct spec_parser *p)
{
	const char *start = p->at;
	struct expr choice = { .kind = EXPR_CHOICE, .of = rule_binary(p, BINDS_OR, OPERATOR_NONE) };

	if (!choice.of || !p->is_enclosed || !take_token(p, "?"))
		return choice.of;
	if (!check_part(p, start, choice.of) || !count_operator(p) ||
	    !(choice.if_so = rule_branch(p, true)))
		return NULL;
	if (!take_token(p, ":")) {
		spec_fail(p, spec_after_spaces(p->at), "expected ':'");
		return NULL;
	}
	choice.if_not = rule_branch(p, false);
	return choice.if_not ? make(p, start, choice) : NULL;
}

bool spec_rule_typed_value(struct spec_parser *p, struct spec_value *value)
{
	const char *start = p->at;

	p->operators = 0;
	*value = (struct spec_value){ .alias = value->alias, .expr = rule_choice(p) };
	if (!value->expr || *p->at != ':')
		return value->expr;
	return check_part(p, start, value->expr) && spec_expect(p, ":") &&
	       rule_type(p, &value->type);
}

const struct expr *spec_rule_condition(struct spec_parser *p)
{
	p->operators = 0;
	return rule_inside(p);
}
