/* itanium_name.c - the C++ grammar of whole symbols and of names. */
#include "binary/itanium.h"

itanium_ref itanium_source_name(struct itanium_parser *p)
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

static itanium_ref lambda(struct itanium_parser *p)
{
	while (p->at[0] == 'T' && itanium_is_lower(p->at[1]))
		skip_parameter_declaration(p);
	struct itanium_node *node = itanium_new(p, IT_LAMBDA, itanium_parameters(p), NULL);

	itanium_expect(p, "E");
	node->number = itanium_index(p) + 1;
	return node;
}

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

itanium_ref itanium_unqualified(struct itanium_parser *p, itanium_ref scope)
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

itanium_ref itanium_substitution(struct itanium_parser *p)
{
	itanium_expect(p, "S");
	if (itanium_is_lower(*p->at))
		return abbreviation(p);
	uint32_t index = sequence_number(p);

	return index < p->substitutions.n ? p->substitutions.at[index] : itanium_fail(p);
}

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

itanium_ref itanium_encoding(struct itanium_parser *p)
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
