/* itanium_type.c - the C++ grammar of types and template arguments. */
#include "binary/itanium.h"

static const char *const builtins[26] = {
	['a' - 'a'] = "signed char", ['b' - 'a'] = "bool",
	['c' - 'a'] = "char",        ['d' - 'a'] = "double",
	['e' - 'a'] = "long double", ['f' - 'a'] = "float",
	['g' - 'a'] = "__float128",  ['h' - 'a'] = "unsigned char",
	['i' - 'a'] = "int",         ['j' - 'a'] = "unsigned int",
	['l' - 'a'] = "long",        ['m' - 'a'] = "unsigned long",
	['n' - 'a'] = "__int128",    ['o' - 'a'] = "unsigned __int128",
	['s' - 'a'] = "short",       ['t' - 'a'] = "unsigned short",
	['v' - 'a'] = "void",        ['w' - 'a'] = "wchar_t",
	['x' - 'a'] = "long long",   ['y' - 'a'] = "unsigned long long",
	['z' - 'a'] = "...",
};

static const struct {
	const char *code, *text;
} long_builtins[] = {
	{ "Da", "auto" },         { "Dc", "decltype(auto)" },    { "Dd", "decimal64" },
	{ "De", "decimal128" },   { "Df", "decimal32" },         { "Dh", "half" },
	{ "Di", "char32_t" },     { "Dn", "decltype(nullptr)" }, { "Ds", "char16_t" },
	{ "Du", "char8_t" },      { "DF16_", "_Float16" },       { "DF16b", "std::bfloat16_t" },
	{ "DF32_", "_Float32" },  { "DF32x", "_Float32x" },      { "DF64_", "_Float64" },
	{ "DF64x", "_Float64x" }, { "DF128_", "_Float128" },
};

/* NULL if something else is next. */
static itanium_ref builtin(struct itanium_parser *p)
{
	char code = *p->at;

	if (itanium_is_lower(code) && builtins[code - 'a']) {
		struct itanium_node *node = itanium_text(p, IT_BUILTIN, builtins[code - 'a'], NULL);

		node->number = (uint8_t)*p->at++;
		return node;
	}
	for (size_t i = 0; code == 'D' && i < COUNT(long_builtins); i++)
		if (itanium_eat(p, long_builtins[i].code))
			return itanium_text(p, IT_BUILTIN, long_builtins[i].text, NULL);
	return NULL;
}

unsigned itanium_qualifiers(struct itanium_parser *p)
{
	unsigned qualifiers = itanium_eat(p, "r") ? IT_RESTRICT : 0;

	qualifiers |= itanium_eat(p, "V") ? IT_VOLATILE : 0;
	return qualifiers | (itanium_eat(p, "K") ? IT_CONST : 0);
}

static bool ends_parameters(const char *at)
{
	return !*at || *at == 'E' || *at == '.' || ((*at == 'R' || *at == 'O') && at[1] == 'E');
}

itanium_ref itanium_parameters(struct itanium_parser *p)
{
	struct itanium_list list = { 0 };

	if (*p->at == 'v' && ends_parameters(p->at + 1)) {
		p->at++;
		return NULL;
	}
	do
		itanium_append(p, &list, itanium_type(p));
	while (!ends_parameters(p->at));
	return list.first;
}

static bool sees_function(const struct itanium_parser *p)
{
	return *p->at == 'F' || (*p->at == 'D' && p->at[1] && strchr("oOwx", p->at[1]));
}

static itanium_ref exception_specification(struct itanium_parser *p)
{
	itanium_ref node = NULL;

	if (itanium_eat(p, "Do")) {
		node = itanium_text(p, IT_NAME, " noexcept", NULL);
	} else if (itanium_eat(p, "DO")) {
		node = itanium_operands(p, "e", " noexcept(%a)");
		itanium_expect(p, "E");
	} else if (itanium_eat(p, "Dw")) {
		node = itanium_text(p, IT_FORMAT, " throw(%a)",
				    itanium_list_until(p, "E", itanium_type));
	}
	return itanium_eat(p, "Dx") ? itanium_text(p, IT_FORMAT, " transaction_safe%a", node)
				    : node;
}

static itanium_ref function_type(struct itanium_parser *p, unsigned qualifiers)
{
	struct itanium_node *node = itanium_new(p, IT_FUNCTION, NULL, NULL);

	node->c = exception_specification(p);
	itanium_expect(p, "F");
	itanium_eat(p, "Y"); /* extern "C" */
	node->a = itanium_type(p);
	node->b = itanium_parameters(p);
	if (itanium_sees_any(p, "RO"))
		qualifiers |= *p->at++ == 'R' ? IT_REF_THIS : IT_RVALUE_THIS;
	node->number = qualifiers;
	itanium_expect(p, "E");
	return node;
}

static itanium_ref qualified_type(struct itanium_parser *p)
{
	unsigned qualifiers = itanium_qualifiers(p);

	if (sees_function(p))
		return function_type(p, qualifiers);
	struct itanium_node *node = itanium_new(p, IT_QUALIFIED, itanium_type(p), NULL);

	node->number = qualifiers;
	return node;
}

static itanium_ref dimension(struct itanium_parser *p)
{
	const char *start = p->at;

	p->at += strspn(start, "0123456789");
	itanium_ref bound = *p->at == '_' ? itanium_since(p, start) : itanium_expression(p);

	itanium_expect(p, "_");
	return bound;
}

itanium_ref itanium_template_parameter(struct itanium_parser *p)
{
	struct itanium_node *node = itanium_new(p, IT_PARAMETER, NULL, NULL);

	itanium_expect(p, "T");
	node->number = itanium_index(p);
	return node;
}

static itanium_ref parameter_type(struct itanium_parser *p)
{
	itanium_ref node = itanium_template_parameter(p);

	/* Arguments after "operator T" are those of the operator. */
	if (*p->at != 'I' || p->in_conversion)
		return node;
	return itanium_with_arguments(p, itanium_remember(p, node));
}

/* Those that start with D. */
static itanium_ref extended_type(struct itanium_parser *p)
{
	struct itanium_node *node;

	if (itanium_eat(p, "Dp"))
		return itanium_new(p, IT_EXPANSION, itanium_type(p), NULL);
	if (itanium_eat(p, "Dv")) {
		itanium_eat(p, "_");
		node = itanium_text(p, IT_FORMAT, "%b __vector(%a)", dimension(p));
		node->b = itanium_type(p);
		return node;
	}
	if (itanium_eat(p, "Dt") || itanium_eat(p, "DT")) {
		node = itanium_operands(p, "e", "decltype (%a)");
		itanium_expect(p, "E");
		return node;
	}
	return function_type(p, 0);
}

/* Those whose first letter has been taken. */
static itanium_ref derived_type(struct itanium_parser *p, char code)
{
	itanium_ref first;

	switch (code) {
	case 'P':
		return itanium_new(p, IT_POINTER, itanium_type(p), NULL);
	case 'R':
		return itanium_new(p, IT_LVALUE, itanium_type(p), NULL);
	case 'O':
		return itanium_new(p, IT_RVALUE, itanium_type(p), NULL);
	case 'A':
		first = dimension(p);
		return itanium_new(p, IT_ARRAY, itanium_type(p), first);
	case 'M':
		first = itanium_type(p);
		return itanium_new(p, IT_MEMBER, itanium_type(p), first);
	case 'C':
		return itanium_operands(p, "t", "%a _Complex");
	case 'G':
		return itanium_operands(p, "t", "%a _Imaginary");
	case 'U': /* a vendor's qualifier */
		return itanium_operands(p, "ut", "%b %a");
	default: /* 'u', a vendor's type */
		return itanium_operands(p, "u", "%a");
	}
}

static itanium_ref compound_type(struct itanium_parser *p)
{
	if (itanium_sees_any(p, "PROAMCGUu"))
		return derived_type(p, *p->at++);
	if (itanium_sees_any(p, "rVKF"))
		return qualified_type(p);
	if (*p->at == 'D')
		return extended_type(p);
	if (itanium_eat(p, "Ts") || itanium_eat(p, "Tu") || itanium_eat(p, "Te"))
		return itanium_name(p);
	if (*p->at == 'T')
		return parameter_type(p);
	return itanium_is_lower(*p->at) ? itanium_fail(p) : itanium_name(p);
}

/* All but builtins and bare substitutions become candidates for substitution. */
static itanium_ref type(struct itanium_parser *p)
{
	itanium_ref node = builtin(p);

	if (node)
		return node;
	if (*p->at != 'S' || p->at[1] == 't')
		return itanium_remember(p, compound_type(p));
	node = itanium_substitution(p);
	return *p->at == 'I' ? itanium_remember(p, itanium_with_arguments(p, node)) : node;
}

itanium_ref itanium_type(struct itanium_parser *p)
{
	return itanium_descend(p, type);
}

static itanium_ref pack(struct itanium_parser *p)
{
	return itanium_new(p, IT_PACK, itanium_list_until(p, "E", itanium_argument), NULL);
}

itanium_ref itanium_argument(struct itanium_parser *p)
{
	if (itanium_eat(p, "J") || itanium_eat(p, "I")) /* I is from before GCC 4.7 */
		return itanium_descend(p, pack);
	if (!itanium_eat(p, "X"))
		return *p->at == 'L' ? itanium_expression(p) : itanium_type(p);
	itanium_ref node = itanium_expression(p);

	itanium_expect(p, "E");
	return node;
}

itanium_ref itanium_with_arguments(struct itanium_parser *p, itanium_ref name)
{
	itanium_ref last_name = p->last_name;
	bool in_conversion = p->in_conversion;

	if (!itanium_eat(p, "I"))
		return name;
	p->in_conversion = false;
	name = itanium_new(p, IT_TEMPLATE, name, itanium_list_until(p, "E", itanium_argument));
	p->in_conversion = in_conversion;
	p->last_name = last_name;
	return name;
}
