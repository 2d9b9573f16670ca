#include "demangle/rust.h"

/* The characters beyond ASCII in Rust's symbols. */

#define MAX_CHAR 0x10ffff
#define MAX_IDENTIFIER 256

enum {
	RADIX = 36,
	LEAST_THRESHOLD = 1,
	MOST_THRESHOLD = 26
};

/* Appends a character as UTF-8. False if `code` is none, or is a control. */
static bool rust_put_char(struct out *text, uint64_t code)
{
	uint8_t bytes[4];
	size_t n = code < ' ' || (code >= 0x7f && code < 0xa0) ? 0 : out_encode_utf8(code, bytes);

	for (size_t i = 0; i < n; i++)
		out_char(text, (char)bytes[i]);
	return n;
}

static bool read_delta(const char **at, const char *end, int bias, uint64_t *delta)
{
	uint64_t weight = 1;

	*delta = 0;
	for (int k = RADIX; *at < end && weight <= UINT32_MAX; k += RADIX) {
		char c = *(*at)++;
		int threshold = MIN(MAX(k - bias, LEAST_THRESHOLD), MOST_THRESHOLD);
		int digit = c >= 'a' ? c - 'a' : c - '0' + 26;

		if (!(c >= 'a' && c <= 'z') && !(c >= '0' && c <= '9'))
			return false;
		*delta += digit * weight;
		if (digit < threshold)
			return true;
		weight *= RADIX - threshold;
	}
	return false;
}

static int next_bias(uint64_t delta, size_t length, bool is_first)
{
	const int span = RADIX - LEAST_THRESHOLD, damp = 700, skew = 38;
	int bias = 0;

	delta /= is_first ? damp : 2;
	for (delta += delta / length; delta > (uint64_t)span * MOST_THRESHOLD / 2; delta /= span)
		bias += RADIX;
	return bias + (int)((span + 1) * delta / (delta + skew));
}

/* Appends the identifier that Punycode (RFC 3492, with "_" for "-") spells. */
static bool rust_put_punycode(struct out *text, const char *encoded, size_t n)
{
	const char *end = encoded + n, *split = memrchr(encoded, '_', n);
	uint32_t chars[MAX_IDENTIFIER];
	uint64_t code = 0x80, place = 0, delta;
	size_t plain = split ? split - encoded : 0, length;
	int bias = 72;

	if (n > MAX_IDENTIFIER)
		return false;
	for (length = 0; length < plain; length++)
		chars[length] = (uint8_t)encoded[length];
	for (const char *at = split ? split + 1 : encoded; at < end; place++) {
		if (!read_delta(&at, end, bias, &delta))
			return false;
		length++;
		bias = next_bias(delta, length, length == plain + 1);
		code += (place + delta) / length;
		place = (place + delta) % length;
		if (code > MAX_CHAR)
			return false;
		memmove(chars + place + 1, chars + place, (length - 1 - place) * sizeof(*chars));
		chars[place] = code;
	}
	for (size_t i = 0; i < length; i++)
		if (!rust_put_char(text, chars[i]))
			return false;
	return true;
}

/* A C++ nested name whose parts hold escapes, and whose last part is a hash. */

#define HASH_DIGITS 16

/* Empty at the end of the parts. */
static struct bytes next_part(const char **at)
{
	size_t n = 0;

	while (**at >= '0' && **at <= '9' && n < DEMANGLE_MAX_TEXT)
		n = n * 10 + (*(*at)++ - '0');
	if (strnlen(*at, n) < n)
		n = 0;
	*at += n;
	return (struct bytes){ (const uint8_t *)*at - n, n };
}

static bool is_hash(struct bytes part)
{
	return part.n == 1 + HASH_DIGITS && part.at[0] == 'h' &&
	       strspn((const char *)part.at + 1, "0123456789abcdef") == HASH_DIGITS;
}

/* How many parts come before the hash; 0 if this is not Rust. */
static size_t count_parts(const char *at)
{
	struct bytes last = { 0 };
	size_t n = 0;

	for (; *at != 'E'; n++) {
		last = next_part(&at);
		if (!last.n)
			return 0;
	}
	return (!at[1] || at[1] == '.') && is_hash(last) ? n - 1 : 0;
}

/* `name` is what stands between two dollar signs. */
static bool put_escape(struct out *text, const char *name, size_t n)
{
	static const struct {
		char name[3], meaning;
	} escapes[] = { { "SP", '@' }, { "BP", '*' }, { "RF", '&' }, { "LT", '<' },
			{ "GT", '>' }, { "LP", '(' }, { "RP", ')' }, { "C", ',' } };
	uint64_t code = 0;

	for (size_t i = 0; i < COUNT(escapes); i++)
		if (n == strlen(escapes[i].name) && memcmp(name, escapes[i].name, n) == 0)
			return rust_put_char(text, (uint8_t)escapes[i].meaning);
	if (n > 7 || *name != 'u')
		return false;
	for (size_t i = 1; i < n; i++) {
		if (rust_hex_digit(name[i]) < 0)
			return false;
		code = code * 16 + rust_hex_digit(name[i]);
	}
	return rust_put_char(text, code);
}

static void put_part(struct out *text, struct bytes part)
{
	const char *at = (const char *)part.at, *end = at + part.n;

	if (part.n > 1 && str_starts(at, "_$"))
		at++;
	while (at < end) {
		const char *close = *at == '$' ? memchr(at + 1, '$', end - at - 1) : NULL;

		if (close && put_escape(text, at + 1, close - at - 1)) {
			at = close + 1;
		} else if (end - at > 1 && at[0] == '.' && at[1] == '.') {
			out_str(text, "::");
			at += 2;
		} else {
			out_char(text, *at++);
		}
	}
}

bool rust_legacy_demangle(const char *symbol, struct arena *a, struct demangled *out)
{
	if (!str_starts(symbol, "_ZN"))
		return false;
	const char *at = symbol + 3;
	size_t parts = count_parts(at), base = 0;
	struct out text = { 0 };

	if (!parts)
		return false;
	for (size_t i = 0; i < parts; i++) {
		out_str(&text, i ? "::" : "");
		base = text.len;
		put_part(&text, next_part(&at));
	}
	const char *name = out_take(&text, a);

	/* Only drop_in_place<T> has its arguments spelt out. */
	*out = (struct demangled){ .full = name,
				   .name = name,
				   .params = "",
				   .base = arena_strndup(
					   a, name + base,
					   name[base] ? 1 + strcspn(name + base + 1, "<") : 0) };
	return true;
}

/* The "_R" scheme of Rust's RFC 2603, printed as it is parsed.
 * A back reference parses earlier input again, so depth, steps and output are all bounded. */

#define MAX_DEPTH 192
#define MAX_STEPS 500000
#define MAX_BASE62_DIGITS 11

/* Failure sticks: the input then looks empty. */
struct rust_parser {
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

typedef void rule(struct rust_parser *p);

static rule value_path, type_path, type, constant;

static void fail(struct rust_parser *p)
{
	p->bad = true;
	p->at = "";
}

static bool eat(struct rust_parser *p, char c)
{
	bool found = *p->at == c;

	p->at += found;
	return found;
}

static char next(struct rust_parser *p)
{
	if (*p->at)
		return *p->at++;
	fail(p);
	return '\0';
}

static void put_bytes(struct rust_parser *p, const char *text, size_t n)
{
	if (p->text.len + n > DEMANGLE_MAX_TEXT)
		fail(p);
	if (!p->bad && !p->hidden)
		out_bytes(&p->text, text, n);
}

static void put(struct rust_parser *p, const char *text)
{
	put_bytes(p, text, strlen(text));
}

static void put_number(struct rust_parser *p, uint64_t number)
{
	if (!p->hidden)
		out_u64(&p->text, number);
}

static void descend(struct rust_parser *p, rule *parse)
{
	if (p->depth == MAX_DEPTH || ++p->steps > MAX_STEPS)
		fail(p);
	if (p->bad)
		return;
	p->depth++;
	parse(p);
	p->depth--;
}

static void skip(struct rust_parser *p, rule *parse)
{
	const char *from = p->at;

	p->hidden++;
	descend(p, parse);
	p->hidden--;
	if (!p->bad) /* the bound on output does not see this work */
		p->steps += p->at - from;
}

/* Items up to an E; gives their count. */
static size_t list(struct rust_parser *p, rule *item, const char *separator)
{
	size_t n = 0;

	for (; !p->bad && !eat(p, 'E'); n++) {
		put(p, n ? separator : "");
		descend(p, item);
	}
	return n;
}

static void tuple(struct rust_parser *p, rule *item)
{
	put(p, "(");
	put(p, list(p, item, ", ") == 1 ? ",)" : ")");
}

/* "_" is 0, "0_" is 1. */
static uint64_t base62(struct rust_parser *p)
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

static uint64_t optional_number(struct rust_parser *p, char tag)
{
	return eat(p, tag) ? base62(p) + 1 : 0;
}

/* After a B: moves to the earlier input, and gives the place to return to. */
static const char *jump_back(struct rust_parser *p)
{
	uint64_t here = p->at - 1 - p->start, target = base62(p);
	const char *resume = p->at;

	if (p->bad || target >= here)
		fail(p);
	else
		p->at = p->start + target;
	return resume;
}

static void back_reference(struct rust_parser *p, rule *parse)
{
	const char *resume = jump_back(p);

	if (!p->hidden)
		descend(p, parse);
	if (!p->bad)
		p->at = resume;
}

static struct identifier identifier(struct rust_parser *p)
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

static void put_identifier(struct rust_parser *p, struct identifier id)
{
	if (!id.is_punycode)
		put_bytes(p, id.at, id.n);
	else if (!p->hidden && !rust_put_punycode(&p->text, id.at, id.n))
		fail(p);
}

/* Index 1 is the innermost bound lifetime; 0 is an erased one. */
static void put_lifetime(struct rust_parser *p, uint64_t index)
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

static void with_binder(struct rust_parser *p, rule *parse)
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

static void generic_argument(struct rust_parser *p)
{
	if (eat(p, 'L'))
		put_lifetime(p, base62(p));
	else
		descend(p, eat(p, 'K') ? constant : type);
}

static void nested_path(struct rust_parser *p, rule *parent)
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

static void impl_path(struct rust_parser *p, char tag)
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

static void generic_path(struct rust_parser *p, rule *self)
{
	descend(p, self);
	size_t base_start = p->base_start, base_end = p->base_end;

	put(p, self == value_path ? "::<" : "<");
	list(p, generic_argument, ", ");
	put(p, ">");
	p->base_start = base_start;
	p->base_end = base_end;
}

static void path(struct rust_parser *p, rule *self)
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

static void value_path(struct rust_parser *p)
{
	path(p, value_path);
}

static void type_path(struct rust_parser *p)
{
	path(p, type_path);
}

static void function_type(struct rust_parser *p)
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
static bool sees_generic_path(const struct rust_parser *p)
{
	struct rust_parser ahead = { .start = p->start, .at = p->at };

	for (int i = 0; i < MAX_DEPTH && eat(&ahead, 'B'); i++)
		jump_back(&ahead);
	return *ahead.at == 'I';
}

/* Associated types join the trait's own arguments: Fn<(u8,), Output = u8>. */
static void dyn_trait(struct rust_parser *p)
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

static void dyn_traits(struct rust_parser *p)
{
	list(p, dyn_trait, " + ");
}

static void dyn_type(struct rust_parser *p)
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

static void reference_type(struct rust_parser *p, bool is_mutable)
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

static void array_type(struct rust_parser *p, bool has_length)
{
	put(p, "[");
	descend(p, type);
	if (has_length) {
		put(p, "; ");
		descend(p, constant);
	}
	put(p, "]");
}

static void type(struct rust_parser *p)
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

static void put_char_constant(struct rust_parser *p, uint64_t code)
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

static void scalar_constant(struct rust_parser *p, char tag)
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
static void constant(struct rust_parser *p)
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
	struct rust_parser p = { .start = symbol + 2, .at = symbol + 2 };

	descend(&p, value_path);
	size_t base_start = p.base_start, base_end = p.base_end;

	if (*p.at >= 'A' && *p.at <= 'Z') /* the crate that instantiated it */
		skip(&p, value_path);
	if (p.bad || !p.text.len || (*p.at && *p.at != '.' && *p.at != '$')) {
		out_close(&p.text, &(struct err){ 0 });
		return false;
	}
	const char *name = out_take(&p.text, a);

	*out = (struct demangled){ .full = name,
				   .name = name,
				   .params = "",
				   .base = arena_strndup(a, name + base_start,
							 base_end - base_start) };
	return true;
}
