/* itanium_print.c - a parsed C++ symbol as text, spaced as c++filt and gdb space it.
 *
 * A declarator wraps around its name, as in "void (*name)(int)", so a type is printed in two
 * passes: what stands left of the name, and what stands right of it.
 *
 * A substituted "T&" takes its meaning from the signature that it now stands in. c++filt keeps the
 * first meaning, and so misprints some functions that are instantiated on a lambda. */
#include "demangle/itanium.h"

#define MAX_DEPTH 192
#define MAX_STEPS 500000
#define WHOLE_PACK UINT32_MAX

/* The templates whose signatures are being printed, innermost first. */
struct template_scope {
	itanium_ref arguments;
	const struct template_scope *outer;
};

/* A node, with the scope that gives its template parameters their meaning. */
struct bound {
	itanium_ref node;
	const struct template_scope *scope;
};

struct printer {
	struct out text;
	char last;
	unsigned depth, steps;
	uint32_t pack_index;
	bool bad, in_lambda, hides_signature;
};

static const struct itanium_node nothing = { .kind = IT_NAME, .text = "" };

static void print(struct printer *p, struct bound b);
static void print_left(struct printer *p, struct bound b);
static void print_right(struct printer *p, struct bound b);

static struct bound child(struct bound parent, itanium_ref node)
{
	return (struct bound){ node ? node : &nothing, parent.scope };
}

static bool step(struct printer *p)
{
	if (++p->steps > MAX_STEPS || p->depth > MAX_DEPTH)
		p->bad = true;
	return !p->bad;
}

static void put_bytes(struct printer *p, const char *text, size_t n)
{
	if (p->text.len + n > DEMANGLE_MAX_TEXT)
		p->bad = true;
	if (p->bad || !n)
		return;
	out_bytes(&p->text, text, n);
	p->last = text[n - 1];
}

static void put(struct printer *p, const char *text)
{
	put_bytes(p, text, strlen(text));
}

static void put_number(struct printer *p, uint64_t number)
{
	out_u64(&p->text, number);
	p->last = '0';
}

static itanium_ref list_item(struct printer *p, itanium_ref list, uint32_t index)
{
	for (; list && index && step(p); index--)
		list = list->b;
	if (!list)
		p->bad = true;
	return list ? list->a : &nothing;
}

static uint32_t list_length(struct printer *p, itanium_ref list)
{
	uint32_t n = 0;

	for (; list && step(p); list = list->b)
		n++;
	return n;
}

/* What a template parameter stands for; any other node as it is. */
static struct bound resolve(struct printer *p, struct bound b)
{
	while (b.node->kind == IT_PARAMETER && !p->in_lambda) {
		if (!b.scope || !step(p)) {
			p->bad = true;
			return child(b, NULL);
		}
		b.node = list_item(p, b.scope->arguments, b.node->number);
		b.scope = b.scope->outer;
		if (b.node->kind == IT_PACK && p->pack_index != WHOLE_PACK)
			b.node = list_item(p, b.node->a, p->pack_index);
	}
	return b;
}

static struct bound inner_type(struct printer *p, struct bound b)
{
	return resolve(p, child(b, b.node->a));
}

/* The first pack that a parameter in `node` stands for, or NULL. */
static itanium_ref find_pack(struct printer *p, itanium_ref node,
			     const struct template_scope *scope)
{
	itanium_ref pack = NULL;

	if (!scope || p->in_lambda)
		return NULL;
	p->depth++;
	for (; node && !pack && step(p); node = node->b) {
		if (node->kind == IT_EXPANSION || node->kind == IT_LAMBDA)
			break;
		if (node->kind == IT_PARAMETER)
			pack = list_item(p, scope->arguments, node->number);
		else if (node->kind != IT_ENCODING && node->kind != IT_LOCAL)
			pack = find_pack(p, node->a, scope);
		else
			break;
		if (!pack || pack->kind != IT_PACK)
			pack = find_pack(p, node->c, scope);
	}
	p->depth--;
	return pack;
}

static void print_operand(struct printer *p, struct bound b)
{
	enum itanium_kind kind = b.node->kind;
	bool bare = kind == IT_NAME || kind == IT_SCOPED || kind == IT_PRIMARY;

	put(p, bare ? "" : "(");
	print(p, b);
	put(p, bare ? "" : ")");
}

static struct bound format_child(struct bound b, int index)
{
	return child(b, index == 0 ? b.node->a : index == 1 ? b.node->b : b.node->c);
}

/* %a, %b and %c are the children, in capitals as operands; %n is the number. */
static void print_format(struct printer *p, struct bound b, const char *format)
{
	for (const char *at = format; *at; at++) {
		if (*at != '%' || *++at == '%')
			put_bytes(p, at, 1);
		else if (*at == 'n')
			put_number(p, b.node->number);
		else if (itanium_is_lower(*at))
			print(p, format_child(b, *at - 'a'));
		else
			print_operand(p, format_child(b, *at - 'A'));
	}
}

/* Like c++filt, drops the commas of empty packs only at the end, and leaves `last` a space. */
static void print_list(struct printer *p, struct bound b)
{
	size_t end = p->text.len;

	for (itanium_ref cell = b.node; cell && !p->bad; cell = cell->b) {
		put(p, cell == b.node ? "" : ", ");
		size_t start = p->text.len;

		print(p, child(b, cell->a));
		if (p->text.len > start)
			end = p->text.len;
	}
	p->text.len = end;
}

static void print_expansion(struct printer *p, struct bound b)
{
	itanium_ref pack = find_pack(p, b.node->a, b.scope);
	uint32_t outer_index = p->pack_index;

	if (!pack) {
		print_format(p, b, "%A...");
		return;
	}
	for (uint32_t i = 0, n = list_length(p, pack->a); i < n; i++) {
		p->pack_index = i;
		print_format(p, b, i ? ", %a" : "%a");
	}
	p->pack_index = outer_index;
}

static void print_pack_size(struct printer *p, struct bound b)
{
	itanium_ref pack = find_pack(p, b.node->a, b.scope);
	uint64_t n = pack ? list_length(p, pack->a) : 0;

	if (b.node->a && !pack) {
		print_format(p, b, "sizeof...(%a)");
		return;
	}
	for (itanium_ref cell = b.node->b; cell && step(p); cell = cell->b) {
		pack = cell->a->kind == IT_EXPANSION ? find_pack(p, cell->a->a, b.scope) : NULL;
		n += pack ? list_length(p, pack->a) : 1;
	}
	put_number(p, n);
}

static void print_template(struct printer *p, struct bound b)
{
	struct template_scope own = { b.node->b, b.scope };
	itanium_ref name = b.node->a;

	/* The target of a conversion is spelt with the operator's own parameters. */
	if (name->kind == IT_SCOPED && name->b->kind == IT_CONVERSION) {
		print_format(p, child(b, name), "%a::");
		print(p, (struct bound){ name->b, &own });
	} else {
		print(p, child(b, name));
	}
	print_format(p, b, p->last == '<' ? " <%b" : "<%b");
	put(p, p->last == '>' ? " >" : ">");
}

static void print_literal(struct printer *p, struct bound b)
{
	static const char integers[] = "ijlmxy";
	static const char *const suffixes[] = { "", "u", "l", "ul", "ll", "ull" };
	itanium_ref node = b.node;
	int code = node->a->kind == IT_BUILTIN && node->a->number ? (int)node->a->number : '?';
	const char *integer = strchr(integers, code);
	bool is_float = strchr("defg", code);

	if (code == 'b' && node->length == 1 && !node->number && strchr("01", *node->text)) {
		put(p, *node->text == '1' ? "true" : "false");
		return;
	}
	print_format(p, b, integer ? "" : "(%a)");
	put(p, node->number ? "-" : "");
	put(p, is_float ? "[" : "");
	put_bytes(p, node->text, node->length);
	put(p, is_float ? "]" : "");
	put(p, integer ? suffixes[integer - integers] : "");
}

static void print_lambda(struct printer *p, struct bound b)
{
	bool in_lambda = p->in_lambda;

	p->in_lambda = true;
	print_format(p, b, "{lambda(%a)#%n}");
	p->in_lambda = in_lambda;
}

static void put_qualifiers(struct printer *p, unsigned qualifiers)
{
	static const char *const words[] = { " const", " volatile", " restrict", " &", " &&" };

	for (size_t i = 0; i < COUNT(words); i++)
		if (qualifiers >> i & 1)
			put(p, words[i]);
}

static void print_signature(struct printer *p, struct bound function)
{
	print_format(p, function, "(%b)%c");
	put_qualifiers(p, function.node->number);
}

static bool is_reference(struct bound b)
{
	return b.node->kind == IT_LVALUE || b.node->kind == IT_RVALUE;
}

static bool is_indirect(struct bound b)
{
	return is_reference(b) || b.node->kind == IT_POINTER || b.node->kind == IT_MEMBER;
}

static struct bound unqualified(struct printer *p, struct bound b, unsigned *qualifiers)
{
	for (; b.node->kind == IT_QUALIFIED && step(p); b = inner_type(p, b))
		*qualifiers |= b.node->number;
	return b;
}

static enum itanium_kind unqualified_kind(struct printer *p, struct bound b)
{
	unsigned qualifiers = 0;

	return unqualified(p, b, &qualifiers).node->kind;
}

static bool has_right_part(struct printer *p, struct bound b)
{
	while ((is_indirect(b) || b.node->kind == IT_QUALIFIED) && step(p))
		b = inner_type(p, b);
	return b.node->kind == IT_FUNCTION || b.node->kind == IT_ARRAY;
}

/* What `b` points or refers to. References to references collapse, which `kind` reflects. */
static struct bound target_of(struct printer *p, struct bound b, enum itanium_kind *kind)
{
	struct bound target = inner_type(p, b);

	*kind = b.node->kind;
	for (; is_reference(b) && is_reference(target) && step(p); target = inner_type(p, target))
		if (target.node->kind == IT_LVALUE)
			*kind = IT_LVALUE;
	return target;
}

static void open_declarator(struct printer *p, bool spaced)
{
	put(p, p->last != ' ' && (spaced || (p->last != '(' && p->last != '*')) ? " (" : "(");
}

static void print_qualified_left(struct printer *p, struct bound b)
{
	unsigned inner = 0;
	struct bound type = inner_type(p, b);

	print_left(p, type);
	if (type.node->kind == IT_FUNCTION)
		open_declarator(p, true);
	/* Through a template parameter, the same qualifier can come twice. */
	while ((type = unqualified(p, type, &inner)).node->kind == IT_ARRAY && step(p))
		type = inner_type(p, type);
	put_qualifiers(p, b.node->number & ~inner);
}

static void print_indirect_left(struct printer *p, struct bound b)
{
	enum itanium_kind kind;
	struct bound target = target_of(p, b, &kind);

	print_left(p, target);
	if (unqualified_kind(p, target) == IT_ARRAY)
		put(p, " (");
	else if (target.node->kind == IT_FUNCTION)
		open_declarator(p, kind == IT_MEMBER);
	if (kind == IT_MEMBER)
		print_format(p, b, p->last == '(' ? "%b::*" : " %b::*");
	else if (kind == IT_POINTER)
		put(p, "*");
	else
		put(p, kind == IT_LVALUE ? "&" : "&&");
}

static void print_result_left(struct printer *p, struct bound function)
{
	struct bound result = inner_type(p, function);

	print_left(p, result);
	put(p, has_right_part(p, result) ? "" : " ");
}

enum {
	SHOW_RESULT = 1,
	SHOW_NAME = 2,
	SHOW_SIGNATURE = 4
};

static void print_function(struct printer *p, struct bound b, unsigned parts)
{
	itanium_ref template = itanium_template_of(b.node->a);
	struct template_scope own = { template ? template->b : NULL, b.scope };
	struct bound type = { b.node->b, template ? &own : b.scope };
	bool has_result = (parts & SHOW_RESULT) && type.node->a, in_lambda = p->in_lambda;

	p->in_lambda = in_lambda && !template;
	if (has_result)
		print_result_left(p, type);
	if (parts & SHOW_NAME) {
		p->in_lambda = in_lambda;
		print(p, child(b, b.node->a));
		p->in_lambda = in_lambda && !template;
	}
	if (parts & SHOW_SIGNATURE)
		print_signature(p, type);
	if (has_result)
		print_right(p, inner_type(p, type));
	p->in_lambda = in_lambda;
}

static void print_local(struct printer *p, struct bound b)
{
	if (b.node->a->kind == IT_ENCODING)
		print_function(p, child(b, b.node->a), SHOW_NAME | SHOW_SIGNATURE);
	else
		print(p, child(b, b.node->a));
	print_format(p, b, "::%b");
}

static void print_encoding(struct printer *p, struct bound b)
{
	bool hides_signature = p->hides_signature;

	p->hides_signature = false;
	print_function(p, b,
		       hides_signature ? SHOW_NAME : SHOW_RESULT | SHOW_NAME | SHOW_SIGNATURE);
}

static void print_own_format(struct printer *p, struct bound b)
{
	print_format(p, b, b.node->text);
}

static void print_text(struct printer *p, struct bound b)
{
	put_bytes(p, b.node->text, b.node->length);
}

static void print_auto(struct printer *p, struct bound b)
{
	put(p, "auto:");
	put_number(p, b.node->number + 1);
}

static void print_array_left(struct printer *p, struct bound b)
{
	print_left(p, inner_type(p, b));
}

static void print_left(struct printer *p, struct bound b)
{
	static const struct {
		void (*print)(struct printer *p, struct bound b);
		const char *format;
	} rules[] = {
		[IT_NAME] = { print_text },
		[IT_BUILTIN] = { print_text },
		[IT_FORMAT] = { print_own_format },
		[IT_SCOPED] = { .format = "%a::%b" },
		[IT_LOCAL] = { print_local },
		[IT_TEMPLATE] = { print_template },
		[IT_TAGGED] = { .format = "%a[abi:%b]" },
		[IT_STRUCTOR] = { print_own_format },
		[IT_CONVERSION] = { print_own_format },
		[IT_SPECIAL] = { print_own_format },
		[IT_CLONE] = { print_own_format },
		[IT_PRIMARY] = { print_own_format },
		[IT_LAMBDA] = { print_lambda },
		[IT_ENCODING] = { print_encoding },
		[IT_LIST] = { print_list },
		[IT_PACK] = { .format = "%a" },
		[IT_EXPANSION] = { print_expansion },
		[IT_PACK_SIZE] = { print_pack_size },
		[IT_PARAMETER] = { print_auto }, /* unresolved only in a lambda's signature */
		[IT_FUNCTION] = { print_result_left },
		[IT_ARRAY] = { print_array_left },
		[IT_QUALIFIED] = { print_qualified_left },
		[IT_POINTER] = { print_indirect_left },
		[IT_LVALUE] = { print_indirect_left },
		[IT_RVALUE] = { print_indirect_left },
		[IT_MEMBER] = { print_indirect_left },
		[IT_LITERAL] = { print_literal },
	};

	if (!step(p))
		return;
	p->depth++;
	if (rules[b.node->kind].print)
		rules[b.node->kind].print(p, b);
	else
		print_format(p, b, rules[b.node->kind].format);
	p->depth--;
}

static void print_right(struct printer *p, struct bound b)
{
	for (bool in_array = false; step(p);) {
		enum itanium_kind kind = b.node->kind;
		struct bound next;

		if (kind == IT_FUNCTION)
			print_signature(p, b);
		else if (kind == IT_ARRAY)
			print_format(p, b, in_array ? "[%b]" : " [%b]");
		else if (kind != IT_QUALIFIED && !is_indirect(b))
			return;
		next = target_of(p, b, &kind);
		if (kind != IT_QUALIFIED)
			in_array = kind == IT_ARRAY;
		if ((is_indirect(b) && unqualified_kind(p, next) == IT_ARRAY) ||
		    ((is_indirect(b) || kind == IT_QUALIFIED) && next.node->kind == IT_FUNCTION))
			put(p, ")");
		b = next;
	}
}

static void print(struct printer *p, struct bound b)
{
	b = resolve(p, b);
	print_left(p, b);
	p->depth++;
	print_right(p, b);
	p->depth--;
}

static const char *take_text(struct printer *p, struct arena *a)
{
	const char *text =
		p->text.len && !p->bad ? arena_strndup(a, p->text.buffer, p->text.len) : "";

	p->text.len = p->steps = 0;
	p->last = '\0';
	return text;
}

static void print_base(struct printer *p, itanium_ref name)
{
	itanium_ref template = itanium_template_of(name);
	struct template_scope own = { template ? template->b : NULL };

	print(p, (struct bound){ itanium_last_part(name), &own });
}

bool itanium_print(itanium_ref symbol, struct arena *a, struct demangled *out)
{
	struct printer p = { .pack_index = WHOLE_PACK };
	struct demangled parts;

	print(&p, (struct bound){ symbol });
	parts.full = take_text(&p, a);

	while (symbol->kind == IT_CLONE)
		symbol = symbol->a;
	itanium_ref subject = symbol->kind == IT_SPECIAL ? symbol->a : symbol;
	bool is_function = subject->kind == IT_ENCODING;

	p.hides_signature = is_function;
	print(&p, (struct bound){ symbol });
	parts.name = parts.base = take_text(&p, a);

	if (is_function)
		print_function(&p, (struct bound){ subject }, SHOW_SIGNATURE);
	parts.params = take_text(&p, a);

	/* A thunk or a table must not be taken for what it serves. */
	if (symbol->kind != IT_SPECIAL) {
		print_base(&p, is_function ? symbol->a : symbol);
		parts.base = take_text(&p, a);
	}
	out_close(&p.text, &(struct err){ 0 });
	if (!p.bad)
		*out = parts;
	return !p.bad;
}
