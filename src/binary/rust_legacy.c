/* rust_legacy.c - a C++ nested name whose parts hold escapes, and whose last part is a hash. */
#include "binary/rust.h"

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
	*out = (struct demangled){
		name, name, "",
		arena_strndup(a, name + base, name[base] ? 1 + strcspn(name + base + 1, "<") : 0)
	};
	return true;
}
