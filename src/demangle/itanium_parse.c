/* itanium_parse.c - parses a C++ symbol by the Itanium ABI's grammar. */
#include "demangle/itanium.h"

/* What every rule of the C++ grammar uses: tokens, nodes and bounds. */

#define MAX_DEPTH 128
#define MAX_NUMBER 100000000

static itanium_ref itanium_fail(struct itanium_parser *p)
{
	static const struct itanium_node placeholder = { .kind = IT_NAME, .text = "" };

	p->bad = true;
	p->at = "";
	return &placeholder;
}

static void itanium_expect(struct itanium_parser *p, const char *code)
{
	if (!itanium_eat(p, code))
		itanium_fail(p);
}

/* false once it has eaten `end` */
static bool itanium_until(struct itanium_parser *p, const char *end)
{
	if (!*p->at)
		itanium_fail(p);
	return !p->bad && !itanium_eat(p, end);
}

static itanium_ref itanium_descend(struct itanium_parser *p,
				   itanium_ref (*rule)(struct itanium_parser *))
{
	if (p->bad || p->depth == MAX_DEPTH)
		return itanium_fail(p);
	p->depth++;
	itanium_ref node = rule(p);

	p->depth--;
	return node;
}

static void itanium_append(struct itanium_parser *p, struct itanium_list *list, itanium_ref item);

static itanium_ref itanium_list_until(struct itanium_parser *p, const char *end,
				      itanium_ref (*rule)(struct itanium_parser *))
{
	struct itanium_list list = { 0 };

	while (itanium_until(p, end))
		itanium_append(p, &list, rule(p));
	return list.first;
}

static uint32_t itanium_number(struct itanium_parser *p)
{
	uint32_t value = 0;

	while (itanium_is_digit(*p->at)) {
		value = value * 10 + (*p->at++ - '0');
		if (value > MAX_NUMBER)
			itanium_fail(p);
	}
	return value;
}

/* "_" is 0, "0_" is 1 */
static uint32_t itanium_index(struct itanium_parser *p)
{
	uint32_t index = *p->at == '_' ? 0 : itanium_number(p) + 1;

	itanium_expect(p, "_");
	return index;
}

static struct itanium_node *itanium_new(struct itanium_parser *p, enum itanium_kind kind,
					itanium_ref a, itanium_ref b)
{
	struct itanium_node *node = ARENA_NEW(p->arena, struct itanium_node);

	*node = (struct itanium_node){ .kind = kind, .text = "", .a = a, .b = b };
	return node;
}

static struct itanium_node *itanium_text(struct itanium_parser *p, enum itanium_kind kind,
					 const char *text, itanium_ref a)
{
	struct itanium_node *node = itanium_new(p, kind, a, NULL);

	node->text = text;
	node->length = strlen(text);
	return node;
}

/* The input from `start` up to here, as a name. */
static struct itanium_node *itanium_since(struct itanium_parser *p, const char *start)
{
	struct itanium_node *node = itanium_new(p, IT_NAME, NULL, NULL);

	node->text = start;
	node->length = p->bad ? 0 : p->at - start;
	return node;
}

static itanium_ref itanium_numbered(struct itanium_parser *p, const char *format, uint32_t number)
{
	struct itanium_node *node = itanium_text(p, IT_PRIMARY, format, NULL);

	node->number = number;
	return node;
}

static void itanium_append(struct itanium_parser *p, struct itanium_list *list, itanium_ref item)
{
	struct itanium_node *cell = itanium_new(p, IT_LIST, item, NULL);

	if (list->last)
		list->last->b = cell;
	else
		list->first = cell;
	list->last = cell;
}

static itanium_ref itanium_remember(struct itanium_parser *p, itanium_ref node)
{
	*ARENA_PUSH(p->arena, &p->substitutions) = node;
	return node;
}

static itanium_ref itanium_expression(struct itanium_parser *p);
static itanium_ref itanium_with_arguments(struct itanium_parser *p, itanium_ref name);
static itanium_ref itanium_argument(struct itanium_parser *p);
static itanium_ref itanium_encoding(struct itanium_parser *p);
static itanium_ref itanium_unqualified(struct itanium_parser *p, itanium_ref scope);
static itanium_ref itanium_source_name(struct itanium_parser *p);

static itanium_ref operand(struct itanium_parser *p, char letter)
{
	switch (letter) {
	case 't':
		return itanium_type(p);
	case 'e':
		return itanium_expression(p);
	case 'l':
		return itanium_list_until(p, "E", itanium_expression);
	case 'n':
		return itanium_name(p);
	case 's':
		return itanium_source_name(p);
	case 'u':
		return itanium_with_arguments(p, itanium_unqualified(p, NULL));
	case 'a':
		return itanium_argument(p);
	case 'A':
		return itanium_list_until(p, "E", itanium_argument);
	default: /* 'f', a function */
		return itanium_encoding(p);
	}
}

/* Parses one operand for each letter: (t)ype, (e)xpression, (n)ame and so on. */
static struct itanium_node *itanium_operands(struct itanium_parser *p, const char *operands,
					     const char *format)
{
	struct itanium_node *node = itanium_text(p, IT_FORMAT, format, NULL);
	itanium_ref *slots[] = { &node->a, &node->b, &node->c };

	for (size_t i = 0; i < COUNT(slots) && operands[i]; i++)
		*slots[i] = operand(p, operands[i]);
	return node;
}

/* The C++ grammar of whole symbols and of names. */

static itanium_ref itanium_source_name(struct itanium_parser *p)
{
	static const char anonymous[] = "_GLOBAL__N";
	size_t length = itanium_number(p);
	const char *start = p->at;

	if (!length || strnlen(start, length) < length)
		return itanium_fail(p);
	bool is_anonymous = length >= strlen(anonymous) && itanium_sees(p, anonymous);

	p->at += length;
	p->last_name = is_anonymous ? itanium_text(p, IT_NAME, "(anonymous namespace)", NULL)
				    : itanium_since(p, start);
	return p->last_name;
}

static itanium_ref with_tags(struct itanium_parser *p, itanium_ref name)
{
	itanium_ref last_name = p->last_name;

	while (itanium_eat(p, "B"))
		name = itanium_new(p, IT_TAGGED, name, itanium_source_name(p));
	p->last_name = last_name;
	return name;
}

/* Tells apart the locals of one name in one function. It is not shown. */
static void skip_discriminator(struct itanium_parser *p)
{
	if (itanium_eat(p, "__")) {
		if (itanium_number(p) >= 10)
			itanium_expect(p, "_");
	} else if (p->at[0] == '_' && itanium_is_digit(p->at[1])) {
		p->at++;
		itanium_number(p);
	}
}

static itanium_ref structor(struct itanium_parser *p)
{
	bool destroys = *p->at++ == 'D', inherited = !destroys && itanium_eat(p, "I");

	if (!itanium_sees_any(p, "012345") || !p->last_name)
		return itanium_fail(p);
	p->at++;
	if (inherited)
		itanium_type(p);
	return itanium_text(p, IT_STRUCTOR, destroys ? "~%a" : "%a", p->last_name);
}

/* A lambda's own template parameters show in its signature as auto:N. */
static itanium_ref skip_parameter_declaration(struct itanium_parser *p)
{
	if (itanium_eat(p, "Tn"))
		itanium_type(p);
	else if (itanium_eat(p, "Tp"))
		itanium_descend(p, skip_parameter_declaration);
	else if (itanium_eat(p, "Tt"))
		while (itanium_until(p, "E"))
			itanium_descend(p, skip_parameter_declaration);
	else
		itanium_expect(p, "Ty");
	return NULL;
}

static itanium_ref itanium_parameters(struct itanium_parser *p);

static itanium_ref lambda(struct itanium_parser *p)
{
	while (p->at[0] == 'T' && itanium_is_lower(p->at[1]))
		skip_parameter_declaration(p);
	struct itanium_node *node = itanium_new(p, IT_LAMBDA, itanium_parameters(p), NULL);

	itanium_expect(p, "E");
	node->number = itanium_index(p) + 1;
	return node;
}

static itanium_ref itanium_operator_name(struct itanium_parser *p);

static itanium_ref bare_name(struct itanium_parser *p)
{
	if (itanium_is_digit(*p->at))
		return itanium_source_name(p);
	if (itanium_is_lower(*p->at))
		return itanium_operator_name(p);
	if (itanium_eat(p, "DC"))
		return itanium_text(p, IT_FORMAT, "[%a]",
				    itanium_list_until(p, "E", itanium_source_name));
	if (itanium_sees_any(p, "CD"))
		return structor(p);
	if (itanium_eat(p, "Ul"))
		return lambda(p);
	if (itanium_eat(p, "Ut"))
		return itanium_numbered(p, "{unnamed type#%n}", itanium_index(p) + 1);
	itanium_expect(p, "L"); /* internal linkage */
	itanium_ref name = itanium_source_name(p);

	skip_discriminator(p);
	return name;
}

static itanium_ref itanium_unqualified(struct itanium_parser *p, itanium_ref scope)
{
	itanium_ref name = with_tags(p, bare_name(p));

	return scope ? itanium_new(p, IT_SCOPED, scope, name) : name;
}

static itanium_ref abbreviation(struct itanium_parser *p)
{
	static const struct {
		const char *code, *text, *constructor;
	} rows[] = {
		{ "t", "std" },
		{ "a", "std::allocator", "allocator" },
		{ "b", "std::basic_string", "basic_string" },
		{ "s", "std::basic_string<char, std::char_traits<char>, std::allocator<char> >",
		  "basic_string" },
		{ "i", "std::basic_istream<char, std::char_traits<char> >", "basic_istream" },
		{ "o", "std::basic_ostream<char, std::char_traits<char> >", "basic_ostream" },
		{ "d", "std::basic_iostream<char, std::char_traits<char> >", "basic_iostream" },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		if (!itanium_eat(p, rows[i].code))
			continue;
		itanium_ref name = itanium_text(p, IT_NAME, rows[i].text, NULL);

		if (rows[i].constructor)
			p->last_name = itanium_text(p, IT_NAME, rows[i].constructor, NULL);
		return *p->at == 'B' ? itanium_remember(p, with_tags(p, name)) : name;
	}
	return itanium_fail(p);
}

/* Base 36, ended by "_", which alone is 0. */
static uint32_t sequence_number(struct itanium_parser *p)
{
	uint32_t value = 0;

	if (itanium_eat(p, "_"))
		return 0;
	while (itanium_until(p, "_")) {
		char c = *p->at++;

		if (value > UINT16_MAX || !(itanium_is_digit(c) || (c >= 'A' && c <= 'Z')))
			itanium_fail(p);
		value = value * 36 + (itanium_is_digit(c) ? c - '0' : c - 'A' + 10);
	}
	return value + 1;
}

static itanium_ref itanium_substitution(struct itanium_parser *p)
{
	itanium_expect(p, "S");
	if (itanium_is_lower(*p->at))
		return abbreviation(p);
	uint32_t index = sequence_number(p);

	return index < p->substitutions.n ? p->substitutions.at[index] : itanium_fail(p);
}

static itanium_ref itanium_template_parameter(struct itanium_parser *p);
static unsigned itanium_qualifiers(struct itanium_parser *p);

static itanium_ref nested_name(struct itanium_parser *p, unsigned *qualifiers)
{
	itanium_ref name = NULL;

	*qualifiers = itanium_qualifiers(p);
	if (itanium_sees_any(p, "RO"))
		*qualifiers |= *p->at++ == 'R' ? IT_REF_THIS : IT_RVALUE_THIS;
	if (*p->at == 'S')
		name = itanium_substitution(p);
	else if (*p->at == 'T' || itanium_sees(p, "Dt") || itanium_sees(p, "DT"))
		name = *p->at == 'T' ? itanium_remember(p, itanium_template_parameter(p))
				     : itanium_type(p);
	while (itanium_until(p, "E")) {
		if (itanium_eat(p, "M")) /* a lambda in a member's initialiser follows */
			continue;
		name = name && *p->at == 'I' ? itanium_with_arguments(p, name)
					     : itanium_unqualified(p, name);
		if (*p->at != 'E')
			itanium_remember(p, name);
	}
	return name ? name : itanium_fail(p);
}

static itanium_ref qualified_name(struct itanium_parser *p, unsigned *qualifiers);

static itanium_ref local_name(struct itanium_parser *p, unsigned *qualifiers)
{
	itanium_ref scope = itanium_encoding(p), entity;

	itanium_expect(p, "E");
	if (itanium_eat(p, "d"))
		scope = itanium_new(p, IT_LOCAL, scope,
				    itanium_numbered(p, "{default arg#%n}", itanium_index(p) + 1));
	if (itanium_eat(p, "s")) {
		entity = itanium_text(p, IT_NAME, "string literal", NULL);
	} else {
		p->depth++; /* the entity may be local in turn; itanium_encoding() checks */
		entity = qualified_name(p, qualifiers);
		p->depth--;
	}
	skip_discriminator(p);
	return itanium_new(p, IT_LOCAL, scope, entity);
}

/* `qualifiers` gets those of a method's `this`. */
static itanium_ref qualified_name(struct itanium_parser *p, unsigned *qualifiers)
{
	itanium_ref scope = NULL;

	if (itanium_eat(p, "N"))
		return nested_name(p, qualifiers);
	if (itanium_eat(p, "Z"))
		return local_name(p, qualifiers);
	if (itanium_sees(p, "St"))
		scope = itanium_substitution(p);
	else if (*p->at == 'S')
		return itanium_with_arguments(p, itanium_substitution(p));
	itanium_ref name = itanium_unqualified(p, scope);

	return *p->at == 'I' ? itanium_with_arguments(p, itanium_remember(p, name)) : name;
}

itanium_ref itanium_name(struct itanium_parser *p)
{
	unsigned qualifiers;

	return qualified_name(p, &qualifiers);
}

static void skip_offset(struct itanium_parser *p)
{
	itanium_eat(p, "n");
	itanium_number(p);
	itanium_expect(p, "_");
}

static void skip_call_offset(struct itanium_parser *p)
{
	if (itanium_eat(p, "v"))
		skip_offset(p);
	else
		itanium_expect(p, "h");
	skip_offset(p);
}

static struct itanium_node *thunk(struct itanium_parser *p)
{
	const char *format = *p->at == 'h' ? "non-virtual thunk to %a" : "virtual thunk to %a";

	if (itanium_eat(p, "c")) {
		format = "covariant return thunk to %a";
		skip_call_offset(p);
	}
	skip_call_offset(p);
	return itanium_operands(p, "f", format);
}

static struct itanium_node *special_name(struct itanium_parser *p)
{
	static const struct {
		const char *code, *operands, *format;
	} rows[] = {
		{ "TV", "t", "vtable for %a" },
		{ "TT", "t", "VTT for %a" },
		{ "TI", "t", "typeinfo for %a" },
		{ "TS", "t", "typeinfo name for %a" },
		{ "TH", "n", "TLS init function for %a" },
		{ "TW", "n", "TLS wrapper function for %a" },
		{ "TA", "a", "template parameter object for %a" },
		{ "GV", "n", "guard variable for %a" },
		{ "GA", "f", "hidden alias for %a" },
		{ "GTt", "f", "transaction clone for %a" },
		{ "GTn", "f", "non-transaction clone for %a" },
	};
	struct itanium_node *node;

	for (size_t i = 0; i < COUNT(rows); i++)
		if (itanium_eat(p, rows[i].code))
			return itanium_operands(p, rows[i].operands, rows[i].format);
	if (itanium_eat(p, "TC")) {
		node = itanium_operands(p, "t", "construction vtable for %b-in-%a");
		skip_offset(p);
		node->b = itanium_type(p);
	} else if (itanium_eat(p, "GR")) {
		node = itanium_operands(p, "n", "reference temporary #%n for %a");
		node->number = *p->at ? sequence_number(p) : 0;
	} else {
		itanium_expect(p, "T");
		node = thunk(p);
	}
	return node;
}

itanium_ref itanium_last_part(itanium_ref name)
{
	for (;;) {
		if (name->kind == IT_SCOPED || name->kind == IT_LOCAL)
			name = name->b;
		else if (name->kind == IT_TEMPLATE || name->kind == IT_TAGGED)
			name = name->a;
		else
			return name;
	}
}

itanium_ref itanium_template_of(itanium_ref name)
{
	while (name->kind == IT_LOCAL)
		name = name->b;
	return name->kind == IT_TEMPLATE ? name : NULL;
}

static bool has_return_type(itanium_ref name)
{
	enum itanium_kind kind = itanium_last_part(name)->kind;

	return itanium_template_of(name) && kind != IT_STRUCTOR && kind != IT_CONVERSION;
}

static itanium_ref encoding(struct itanium_parser *p)
{
	if (itanium_sees_any(p, "TG")) {
		struct itanium_node *special = special_name(p);

		special->kind = IT_SPECIAL;
		return special;
	}
	unsigned qualifiers = 0;
	itanium_ref name = qualified_name(p, &qualifiers);

	if (!*p->at || itanium_sees_any(p, "E."))
		return name;
	struct itanium_node *type = itanium_new(p, IT_FUNCTION, NULL, NULL);

	if (itanium_eat(p, "Ua9enable_ifI"))
		type->c = itanium_operands(p, "A", " [enable_if:%a]");
	if (has_return_type(name))
		type->a = itanium_type(p);
	type->b = itanium_parameters(p);
	type->number = qualifiers;
	return itanium_new(p, IT_ENCODING, name, type);
}

static itanium_ref itanium_encoding(struct itanium_parser *p)
{
	return itanium_descend(p, encoding);
}

static bool is_suffix_char(char c)
{
	return itanium_is_lower(c) || itanium_is_digit(c) || c == '_';
}

/* A word and any numbers after it: ".cold", ".isra.0". */
static itanium_ref clone_suffix(struct itanium_parser *p)
{
	const char *start = p->at++;

	while (is_suffix_char(*p->at))
		p->at++;
	while (p->at[0] == '.' && itanium_is_digit(p->at[1]))
		p->at += 1 + strspn(p->at + 1, "0123456789");
	return itanium_since(p, start);
}

itanium_ref itanium_symbol(struct itanium_parser *p)
{
	itanium_expect(p, "_Z");
	itanium_ref symbol = itanium_encoding(p);

	while (p->at[0] == '.' && is_suffix_char(p->at[1])) {
		struct itanium_node *clone = itanium_text(p, IT_CLONE, "%a [clone %b]", symbol);

		clone->b = clone_suffix(p);
		symbol = clone;
	}
	return *p->at ? itanium_fail(p) : symbol;
}

/* The C++ grammar of types and template arguments. */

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
	size_t letter = (size_t)(*p->at - 'a');

	if (letter < COUNT(builtins) && builtins[letter]) {
		struct itanium_node *node = itanium_text(p, IT_BUILTIN, builtins[letter], NULL);

		node->number = (uint8_t)*p->at++;
		return node;
	}
	for (size_t i = 0; *p->at == 'D' && i < COUNT(long_builtins); i++)
		if (itanium_eat(p, long_builtins[i].code))
			return itanium_text(p, IT_BUILTIN, long_builtins[i].text, NULL);
	return NULL;
}

static unsigned itanium_qualifiers(struct itanium_parser *p)
{
	unsigned qualifiers = itanium_eat(p, "r") ? IT_RESTRICT : 0;

	qualifiers |= itanium_eat(p, "V") ? IT_VOLATILE : 0;
	return qualifiers | (itanium_eat(p, "K") ? IT_CONST : 0);
}

static bool ends_parameters(const char *at)
{
	return !*at || *at == 'E' || *at == '.' || ((*at == 'R' || *at == 'O') && at[1] == 'E');
}

static itanium_ref itanium_parameters(struct itanium_parser *p)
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

static itanium_ref itanium_template_parameter(struct itanium_parser *p)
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

static itanium_ref itanium_argument(struct itanium_parser *p)
{
	if (itanium_eat(p, "J") || itanium_eat(p, "I")) /* I is from before GCC 4.7 */
		return itanium_descend(p, pack);
	if (!itanium_eat(p, "X"))
		return *p->at == 'L' ? itanium_expression(p) : itanium_type(p);
	itanium_ref node = itanium_expression(p);

	itanium_expect(p, "E");
	return node;
}

/* if any follow */
static itanium_ref itanium_with_arguments(struct itanium_parser *p, itanium_ref name)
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

/* The C++ grammar of operators and of expressions in template signatures. */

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

static itanium_ref itanium_operator_name(struct itanium_parser *p)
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

static itanium_ref itanium_expression(struct itanium_parser *p)
{
	return itanium_descend(p, expression);
}
