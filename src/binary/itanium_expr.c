/* itanium_expr.c - the C++ grammar of operators and of expressions in template signatures. */
#include "binary/itanium.h"

#define UNARY(code, sign)                  \
	{                                  \
		code, sign, "e", sign "%A" \
	}
#define BINARY(code, sign)                       \
	{                                        \
		code, sign, "ee", "%A" sign "%B" \
	}

/* A code comes before any that is a prefix of it. */
static const struct form {
	const char *code;
	const char *sign; /* NULL if no function can have this name */
	const char *operands, *format;
} forms[] = {
	BINARY("aN", "&="),
	BINARY("aS", "="),
	BINARY("aa", "&&"),
	BINARY("an", "&"),
	BINARY("cm", ","),
	BINARY("dV", "/="),
	BINARY("ds", ".*"),
	BINARY("dv", "/"),
	BINARY("eO", "^="),
	BINARY("eo", "^"),
	BINARY("eq", "=="),
	BINARY("ge", ">="),
	BINARY("lS", "<<="),
	BINARY("le", "<="),
	BINARY("ls", "<<"),
	BINARY("lt", "<"),
	BINARY("mI", "-="),
	BINARY("mL", "*="),
	BINARY("mi", "-"),
	BINARY("ml", "*"),
	BINARY("ne", "!="),
	BINARY("oR", "|="),
	BINARY("oo", "||"),
	BINARY("or", "|"),
	BINARY("pL", "+="),
	BINARY("pl", "+"),
	BINARY("pm", "->*"),
	BINARY("rS", ">>="),
	BINARY("rs", ">>"),
	BINARY("ss", "<=>"),
	BINARY("pt", "->"),
	BINARY("dt", "."),
	UNARY("ad", "&"),
	UNARY("co", "~"),
	UNARY("de", "*"),
	UNARY("ng", "-"),
	UNARY("nt", "!"),
	UNARY("ps", "+"),
	{ "rM", "%=", "ee", "%A%%=%B" },
	{ "rm", "%", "ee", "%A%%%B" },
	{ "gt", ">", "ee", "(%A>%B)" },
	{ "pp_", NULL, "e", "++%A" },
	{ "pp", "++", "e", "%A++" },
	{ "mm_", NULL, "e", "--%A" },
	{ "mm", "--", "e", "%A--" },
	{ "cl", "()", "el", "%A(%b)" },
	{ "ix", "[]", "ee", "%A[%b]" },
	{ "qu", "?", "eee", "%A?%B : %C" },
	{ "aw", " co_await", "e", "co_await %A" },
	{ "dl", " delete", "e", "delete %A" },
	{ "da", " delete[]", "e", "delete[] %A" },
	{ "nw", " new" },
	{ "na", " new[]" },
	{ "st", NULL, "t", "sizeof (%a)" },
	{ "sz", NULL, "e", "sizeof %A" },
	{ "at", NULL, "t", "alignof (%a)" },
	{ "az", NULL, "e", "alignof %A" },
	{ "ti", NULL, "t", "typeid (%a)" },
	{ "te", NULL, "e", "typeid (%a)" },
	{ "nx", NULL, "e", "noexcept(%a)" },
	{ "tw", NULL, "e", "throw %A" },
	{ "tr", NULL, "", "throw" },
	{ "gs", NULL, "e", "::%a" },
	{ "sc", NULL, "te", "static_cast<%a>(%b)" },
	{ "dc", NULL, "te", "dynamic_cast<%a>(%b)" },
	{ "cc", NULL, "te", "const_cast<%a>(%b)" },
	{ "rc", NULL, "te", "reinterpret_cast<%a>(%b)" },
	{ "di", NULL, "se", ".%a=%B" },
	{ "dx", NULL, "ee", "[%a]=%B" },
	{ "dX", NULL, "eee", "[%a ... %b]=%C" },
	{ "u", NULL, "sA", "%a(%b)" },
};

static itanium_ref operator_sign(struct itanium_parser *p)
{
	for (size_t i = 0; i < COUNT(forms); i++)
		if (forms[i].sign && itanium_eat(p, forms[i].code))
			return itanium_text(p, IT_NAME, forms[i].sign, NULL);
	return itanium_fail(p);
}

itanium_ref itanium_operator_name(struct itanium_parser *p)
{
	itanium_eat(p, "on");
	if (itanium_eat(p, "cv")) {
		bool in_conversion = p->in_conversion;

		p->in_conversion = true;
		itanium_ref target = itanium_type(p);

		p->in_conversion = in_conversion;
		return itanium_text(p, IT_CONVERSION, "operator %a", target);
	}
	if (itanium_eat(p, "li"))
		return itanium_operands(p, "s", "operator\"\" %a");
	if (p->at[0] == 'v' && itanium_is_digit(p->at[1])) {
		p->at += 2;
		return itanium_operands(p, "s", "operator %a");
	}
	return itanium_text(p, IT_FORMAT, "operator%a", operator_sign(p));
}

static itanium_ref literal(struct itanium_parser *p)
{
	if (itanium_eat(p, "_Z") || itanium_eat(p, "Z")) {
		itanium_ref entity = itanium_encoding(p);

		itanium_expect(p, "E");
		return entity;
	}
	itanium_ref type = itanium_type(p);
	bool negative = itanium_eat(p, "n");
	const char *start = p->at;

	p->at += strcspn(start, "E");
	struct itanium_node *node = itanium_since(p, start);

	itanium_expect(p, "E");
	node->kind = IT_LITERAL;
	node->number = negative;
	node->a = type;
	return node->length ? node : type;
}

static itanium_ref unresolved_name(struct itanium_parser *p, itanium_ref scope)
{
	if (!itanium_eat(p, "dn"))
		return itanium_with_arguments(p, itanium_unqualified(p, scope));
	itanium_ref name = itanium_operands(p, itanium_is_digit(*p->at) ? "u" : "t", "~%a");

	return scope ? itanium_new(p, IT_SCOPED, scope, name) : name;
}

/* A::x is "sr1AE1x", but GCC before 11 wrote "sr1A1x". Only the rest of the symbol tells which it
 * is, so a symbol that fails is parsed again the old way. */
static itanium_ref scoped_name(struct itanium_parser *p)
{
	itanium_ref scope = NULL;

	if (p->old_scopes || !itanium_is_digit(*p->at))
		return unresolved_name(p, itanium_type(p));
	p->met_ambiguous_scope = true;
	while (itanium_until(p, "E"))
		scope = unresolved_name(p, scope);
	return unresolved_name(p, scope);
}

static itanium_ref function_parameter(struct itanium_parser *p)
{
	if (itanium_eat(p, "T"))
		return itanium_text(p, IT_NAME, "this", NULL);
	itanium_qualifiers(p);
	return itanium_numbered(p, "{parm#%n}", itanium_index(p) + 1);
}

/* Those that start with f. */
static itanium_ref parameter_or_fold(struct itanium_parser *p)
{
	struct itanium_node *node;

	if (itanium_sees(p, "L") && itanium_is_digit(p->at[1])) {
		p->at++;
		itanium_number(p); /* how many signatures out it is */
	}
	if (itanium_eat(p, "p"))
		return function_parameter(p);
	if (!itanium_sees_any(p, "lrLR"))
		return itanium_fail(p);
	char side = *p->at++;
	itanium_ref sign = operator_sign(p);

	if (itanium_is_lower(side))
		node = itanium_operands(p, "e", side == 'l' ? "(...%c%A)" : "(%A%c...)");
	else
		node = itanium_operands(p, "ee", "(%A%c...%c%B)");
	node->c = sign;
	return node;
}

static itanium_ref cast(struct itanium_parser *p)
{
	itanium_ref type = itanium_type(p);
	struct itanium_node *node = itanium_eat(p, "_") ? itanium_operands(p, "l", "(%b)(%a)")
							: itanium_operands(p, "e", "(%b)%A");

	node->b = type;
	return node;
}

static itanium_ref new_expression(struct itanium_parser *p)
{
	itanium_ref placement = itanium_list_until(p, "_", itanium_expression);
	struct itanium_node *node =
		itanium_operands(p, "t", placement ? "new (%c) %a%b" : "new %a%b");

	node->c = placement;
	if (itanium_eat(p, "pi"))
		node->b = itanium_operands(p, "l", "(%a)");
	else if (!itanium_eat(p, "E"))
		node->b = itanium_expression(p);
	return node;
}

static itanium_ref braced(struct itanium_parser *p, const char *operands, const char *format)
{
	struct itanium_node *node = itanium_operands(p, operands, format);

	node->kind = IT_PRIMARY;
	return node;
}

static itanium_ref operation(struct itanium_parser *p, const struct form *form)
{
	if (!form->operands)
		return new_expression(p);
	struct itanium_node *node = itanium_operands(p, form->operands, form->format);
	itanium_ref function = node->a && node->a->kind == IT_ENCODING ? node->a : NULL;

	/* A function that is called, or a method whose address is taken, shows no signature. */
	if (function && (str_equal(form->code, "cl") ||
			 (str_equal(form->code, "ad") && function->a->kind == IT_SCOPED &&
			  !function->b->number)))
		node->a = function->a;
	return node;
}

static itanium_ref expression(struct itanium_parser *p)
{
	if (itanium_eat(p, "L"))
		return literal(p);
	if (*p->at == 'T')
		return itanium_template_parameter(p);
	if (itanium_is_digit(*p->at) || itanium_sees(p, "on") || itanium_sees(p, "dn"))
		return unresolved_name(p, NULL);
	if (itanium_eat(p, "sr"))
		return scoped_name(p);
	if (itanium_eat(p, "sp"))
		return itanium_new(p, IT_EXPANSION, itanium_expression(p), NULL);
	if (itanium_eat(p, "sZ"))
		return itanium_new(p, IT_PACK_SIZE, itanium_expression(p), NULL);
	if (itanium_eat(p, "sP"))
		return itanium_new(p, IT_PACK_SIZE, NULL,
				   itanium_list_until(p, "E", itanium_argument));
	if (itanium_eat(p, "f"))
		return parameter_or_fold(p);
	if (itanium_eat(p, "cv"))
		return cast(p);
	if (itanium_eat(p, "il"))
		return braced(p, "l", "{%a}");
	if (itanium_eat(p, "tl"))
		return braced(p, "tl", "%a{%b}");
	for (size_t i = 0; i < COUNT(forms); i++)
		if (itanium_eat(p, forms[i].code))
			return operation(p, &forms[i]);
	return itanium_fail(p);
}

itanium_ref itanium_expression(struct itanium_parser *p)
{
	return itanium_descend(p, expression);
}
