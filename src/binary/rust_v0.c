/* rust_v0.c - the "_R" scheme of Rust's RFC 2603, printed as it is parsed.
 * A back reference parses earlier input again, so depth, steps and output are all bounded. */
#include "binary/rust.h"

#define MAX_DEPTH 192
#define MAX_STEPS 500000
#define MAX_BASE62_DIGITS 11

/* Failure sticks: the input then looks empty. */
struct parser {
	const char *start, *at;
	struct out text;
	size_t base_start, base_end; /* of the last path segment in `text` */
	uint64_t lifetimes;          /* how many are bound here */
	unsigned depth, steps, hidden;
	bool bad;
};

struct identifier {
	const char *at;
	size_t n;
	bool is_punycode;
};

typedef void rule(struct parser *p);

static rule value_path, type_path, type, constant;

static void fail(struct parser *p)
{
	p->bad = true;
	p->at = "";
}

static bool eat(struct parser *p, char c)
{
	bool found = *p->at == c;

	p->at += found;
	return found;
}

static char next(struct parser *p)
{
	if (*p->at)
		return *p->at++;
	fail(p);
	return '\0';
}

static void put_bytes(struct parser *p, const char *text, size_t n)
{
	if (p->text.len + n > DEMANGLE_MAX_TEXT)
		fail(p);
	if (!p->bad && !p->hidden)
		out_bytes(&p->text, text, n);
}

static void put(struct parser *p, const char *text)
{
	put_bytes(p, text, strlen(text));
}

static void put_number(struct parser *p, uint64_t number)
{
	if (!p->hidden)
		out_u64(&p->text, number);
}

static void descend(struct parser *p, rule *parse)
{
	if (p->depth == MAX_DEPTH || ++p->steps > MAX_STEPS)
		fail(p);
	if (p->bad)
		return;
	p->depth++;
	parse(p);
	p->depth--;
}

static void skip(struct parser *p, rule *parse)
{
	const char *from = p->at;

	p->hidden++;
	descend(p, parse);
	p->hidden--;
	if (!p->bad) /* the bound on output does not see this work */
		p->steps += p->at - from;
}

/* Items up to an E; gives their count. */
static size_t list(struct parser *p, rule *item, const char *separator)
{
	size_t n = 0;

	for (; !p->bad && !eat(p, 'E'); n++) {
		put(p, n ? separator : "");
		descend(p, item);
	}
	return n;
}

static void tuple(struct parser *p, rule *item)
{
	put(p, "(");
	put(p, list(p, item, ", ") == 1 ? ",)" : ")");
}

/* "_" is 0, "0_" is 1. */
static uint64_t base62(struct parser *p)
{
	static const char digits[] =
		"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
	uint64_t value = 0;

	if (eat(p, '_'))
		return 0;
	for (int n = 0; !p->bad && !eat(p, '_'); n++) {
		const char *digit = strchr(digits, next(p));

		if (!digit || n == MAX_BASE62_DIGITS || __builtin_mul_overflow(value, 62, &value) ||
		    __builtin_add_overflow(value, digit - digits, &value))
			fail(p);
	}
	return value + 1;
}

static uint64_t optional_number(struct parser *p, char tag)
{
	return eat(p, tag) ? base62(p) + 1 : 0;
}

/* After a B: moves to the earlier input, and gives the place to return to. */
static const char *jump_back(struct parser *p)
{
	uint64_t here = p->at - 1 - p->start, target = base62(p);
	const char *resume = p->at;

	if (p->bad || target >= here)
		fail(p);
	else
		p->at = p->start + target;
	return resume;
}

static void back_reference(struct parser *p, rule *parse)
{
	const char *resume = jump_back(p);

	if (!p->hidden)
		descend(p, parse);
	if (!p->bad)
		p->at = resume;
}

static struct identifier identifier(struct parser *p)
{
	struct identifier id = { .is_punycode = eat(p, 'u') };

	if (*p->at < '0' || *p->at > '9')
		fail(p);
	if (!eat(p, '0'))
		while (*p->at >= '0' && *p->at <= '9' && id.n < DEMANGLE_MAX_TEXT)
			id.n = id.n * 10 + (*p->at++ - '0');
	eat(p, '_');
	if (strnlen(p->at, id.n) < id.n) {
		fail(p);
		id.n = 0;
	}
	id.at = p->at;
	p->at += id.n;
	return id;
}

static void put_identifier(struct parser *p, struct identifier id)
{
	if (!id.is_punycode)
		put_bytes(p, id.at, id.n);
	else if (!p->hidden && !rust_put_punycode(&p->text, id.at, id.n))
		fail(p);
}

/* Index 1 is the innermost bound lifetime; 0 is an erased one. */
static void put_lifetime(struct parser *p, uint64_t index)
{
	uint64_t rank = p->lifetimes - index;

	if (index > p->lifetimes) {
		fail(p);
	} else if (index && rank < 26) {
		put_bytes(p, (char[]){ '\'', (char)('a' + rank) }, 2);
	} else {
		put(p, "'_");
		if (index)
			put_number(p, rank);
	}
}

static void with_binder(struct parser *p, rule *parse)
{
	uint64_t n = optional_number(p, 'G'), outer = p->lifetimes;

	for (uint64_t i = 0; i < n && !p->bad; i++) {
		if (++p->steps > MAX_STEPS)
			fail(p);
		put(p, i ? ", " : "for<");
		p->lifetimes++;
		put_lifetime(p, 1);
	}
	put(p, n ? "> " : "");
	parse(p);
	p->lifetimes = outer;
}

static void generic_argument(struct parser *p)
{
	if (eat(p, 'L'))
		put_lifetime(p, base62(p));
	else
		descend(p, eat(p, 'K') ? constant : type);
}

static void nested_path(struct parser *p, rule *parent)
{
	char space = next(p);

	descend(p, parent);
	uint64_t ordinal = optional_number(p, 's');
	struct identifier id = identifier(p);
	bool is_special = space >= 'A' && space <= 'Z';

	if (!is_special && !id.n)
		return;
	put(p, "::");
	p->base_start = p->text.len;
	if (is_special) {
		put(p, "{");
		if (space == 'C' || space == 'S')
			put(p, space == 'C' ? "closure" : "shim");
		else
			put_bytes(p, &space, 1);
		put(p, id.n ? ":" : "");
	}
	put_identifier(p, id);
	if (is_special) {
		put(p, "#");
		put_number(p, ordinal);
		put(p, "}");
	}
	p->base_end = p->text.len;
}

static void impl_path(struct parser *p, char tag)
{
	if (tag != 'Y') { /* where the impl block is */
		optional_number(p, 's');
		skip(p, type_path);
	}
	put(p, "<");
	descend(p, type);
	if (tag != 'M') {
		put(p, " as ");
		descend(p, type_path);
	}
	put(p, ">");
}

static void generic_path(struct parser *p, rule *self)
{
	descend(p, self);
	size_t base_start = p->base_start, base_end = p->base_end;

	put(p, self == value_path ? "::<" : "<");
	list(p, generic_argument, ", ");
	put(p, ">");
	p->base_start = base_start;
	p->base_end = base_end;
}

static void path(struct parser *p, rule *self)
{
	char tag = next(p);

	switch (tag) {
	case 'C':
		optional_number(p, 's');
		p->base_start = p->text.len;
		put_identifier(p, identifier(p));
		p->base_end = p->text.len;
		break;
	case 'N':
		nested_path(p, self);
		break;
	case 'M':
	case 'X':
	case 'Y':
		impl_path(p, tag);
		break;
	case 'I':
		generic_path(p, self);
		break;
	case 'B':
		back_reference(p, self);
		break;
	default:
		fail(p);
	}
}

static void value_path(struct parser *p)
{
	path(p, value_path);
}

static void type_path(struct parser *p)
{
	path(p, type_path);
}

static void function_type(struct parser *p)
{
	put(p, eat(p, 'U') ? "unsafe " : "");
	if (eat(p, 'K')) {
		struct identifier abi = eat(p, 'C') ? (struct identifier){ "C", 1 } : identifier(p);

		put(p, "extern \"");
		for (size_t i = 0; i < abi.n; i++)
			put_bytes(p, abi.at[i] == '_' ? "-" : abi.at + i, 1);
		put(p, "\" ");
	}
	put(p, "fn(");
	list(p, type, ", ");
	put(p, ")");
	if (!eat(p, 'u')) {
		put(p, " -> ");
		descend(p, type);
	}
}

/* Looks through back references, without moving. */
static bool sees_generic_path(const struct parser *p)
{
	struct parser ahead = { .start = p->start, .at = p->at };

	for (int i = 0; i < MAX_DEPTH && eat(&ahead, 'B'); i++)
		jump_back(&ahead);
	return *ahead.at == 'I';
}

/* Associated types join the trait's own arguments: Fn<(u8,), Output = u8>. */
static void dyn_trait(struct parser *p)
{
	bool has_arguments = sees_generic_path(p);

	descend(p, type_path);
	for (; eat(p, 'p'); has_arguments = true) {
		if (has_arguments && !p->hidden)
			p->text.len--;
		put(p, has_arguments ? ", " : "<");
		put_identifier(p, identifier(p));
		put(p, " = ");
		descend(p, eat(p, 'K') ? constant : type);
		put(p, ">");
	}
}

static void dyn_traits(struct parser *p)
{
	list(p, dyn_trait, " + ");
}

static void dyn_type(struct parser *p)
{
	put(p, "dyn ");
	with_binder(p, dyn_traits);
	if (!eat(p, 'L'))
		fail(p);
	uint64_t lifetime = base62(p);

	if (lifetime) {
		put(p, " + ");
		put_lifetime(p, lifetime);
	}
}

static void reference_type(struct parser *p, bool is_mutable)
{
	uint64_t lifetime = eat(p, 'L') ? base62(p) : 0;

	put(p, "&");
	if (lifetime) {
		put_lifetime(p, lifetime);
		put(p, " ");
	}
	put(p, is_mutable ? "mut " : "");
	descend(p, type);
}

static void array_type(struct parser *p, bool has_length)
{
	put(p, "[");
	descend(p, type);
	if (has_length) {
		put(p, "; ");
		descend(p, constant);
	}
	put(p, "]");
}

static void type(struct parser *p)
{
	static const char *const basic[26] = {
		"i8",    "bool", "char", "f64", "str",  "f32",  NULL,  "u8", "isize",
		"usize", NULL,   "i32",  "u32", "i128", "u128", "_",   NULL, NULL,
		"i16",   "u16",  "()",   "...", NULL,   "i64",  "u64", "!",
	};
	char tag = next(p);

	if (tag >= 'a' && tag <= 'z' && basic[tag - 'a']) {
		put(p, basic[tag - 'a']);
	} else if (tag == 'R' || tag == 'Q') {
		reference_type(p, tag == 'Q');
	} else if (tag == 'P' || tag == 'O') {
		put(p, tag == 'P' ? "*const " : "*mut ");
		descend(p, type);
	} else if (tag == 'A' || tag == 'S') {
		array_type(p, tag == 'A');
	} else if (tag == 'T') {
		tuple(p, type);
	} else if (tag == 'F') {
		with_binder(p, function_type);
	} else if (tag == 'D') {
		dyn_type(p);
	} else if (tag == 'B') {
		back_reference(p, type);
	} else if (tag) {
		p->at--;
		type_path(p);
	}
}

static void put_char_constant(struct parser *p, uint64_t code)
{
	static const char plain[] = "\t\n\r\\'", escaped[] = "tnr\\'";
	const char *special = code && code < 0x80 ? strchr(plain, (int)code) : NULL;

	if (p->hidden)
		return;
	put(p, "'");
	if (special) {
		put_bytes(p, (char[]){ '\\', escaped[special - plain] }, 2);
	} else if (!rust_put_char(&p->text, code)) {
		put(p, "\\u{");
		out_hex(&p->text, code);
		put(p, "}");
	}
	put(p, "'");
}

static void scalar_constant(struct parser *p, char tag)
{
	put(p, eat(p, 'n') ? "-" : "");
	const char *digits = p->at;
	uint64_t value = 0;

	while (rust_hex_digit(*p->at) >= 0)
		value = value << 4 | rust_hex_digit(*p->at++);
	size_t n = p->at - digits;

	if (!eat(p, '_') || (tag == 'b' && value > 1)) {
		fail(p);
	} else if (n > 16) {
		put(p, "0x");
		put_bytes(p, digits, n);
	} else if (tag == 'b') {
		put(p, value ? "true" : "false");
	} else if (tag == 'c') {
		put_char_constant(p, value);
	} else {
		put_number(p, value);
	}
}

/* Constants of structured types are not in stable Rust, and are refused. */
static void constant(struct parser *p)
{
	char tag = next(p);

	if (tag == 'p')
		put(p, "_");
	else if (tag == 'B')
		back_reference(p, constant);
	else if (strchr("abchijlmnostxy", tag))
		scalar_constant(p, tag);
	else
		fail(p);
}

bool rust_v0_demangle(const char *symbol, struct arena *a, struct demangled *out)
{
	struct parser p = { .start = symbol + 2, .at = symbol + 2 };

	descend(&p, value_path);
	size_t base_start = p.base_start, base_end = p.base_end;

	if (*p.at >= 'A' && *p.at <= 'Z') /* the crate that instantiated it */
		skip(&p, value_path);
	if (p.bad || !p.text.len || (*p.at && *p.at != '.' && *p.at != '$')) {
		out_close(&p.text, &(struct err){ 0 });
		return false;
	}
	const char *name = out_take(&p.text, a);

	*out = (struct demangled){ name, name, "",
				   arena_strndup(a, name + base_start, base_end - base_start) };
	return true;
}
