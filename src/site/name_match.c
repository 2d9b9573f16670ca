#include "site/name_match.h"

#include <ctype.h>

#include "base/glob.h"

#define MAX_LENGTH 8192 /* longer names are compared as they are */
#define ANONYMOUS "(anonymous namespace)"

static bool is_word_char(char c)
{
	return isalnum((unsigned char)c) || c == '_' || c == '$' || c & 0x80;
}

static bool is_one_of(const char *token, const char *characters)
{
	return token[0] && !token[1] && strchr(characters, token[0]);
}

static int nesting_of(char c)
{
	return (c == '<' || c == '(' || c == '[' || c == '{') -
	       (c == '>' || c == ')' || c == ']' || c == '}');
}

/* Normal form */

/* How much of `at` says nothing about which function is meant. */
static size_t noise_length(const char *at)
{
	static const char *const noise[] = { " ",       "\t",     "__cxx11::", "__1::",
					     "struct ", "class ", "enum ",     "union " };

	if (str_starts(at, "[abi:") && strchr(at, ']'))
		return strcspn(at, "]") + 1;
	if (str_starts(at, "::<")) /* Rust's f::<T> */
		return 2;
	for (size_t i = 0; i < COUNT(noise); i++)
		if (*at == *noise[i] && str_starts(at, noise[i]))
			return strlen(noise[i]);
	return 0;
}

/* Mangled names know no typedefs. */
static const char *without_typedef(const char *word)
{
	static const char *const meanings[][2] = {
		{ "size_t", "unsigned long" },    { "ssize_t", "long" },
		{ "uint64_t", "unsigned long" },  { "int64_t", "long" },
		{ "uint32_t", "unsigned int" },   { "int32_t", "int" },
		{ "uint16_t", "unsigned short" }, { "int16_t", "short" },
		{ "uint8_t", "unsigned char" },   { "int8_t", "signed char" },
	};

	for (size_t i = 0; i < COUNT(meanings); i++)
		if (*word == *meanings[i][0] && str_equal(word, meanings[i][0]))
			return meanings[i][1];
	return word;
}

static struct strings tokens_of(const char *at, struct arena *a)
{
	struct strings tokens = { 0 };

	for (size_t n; *at; at += n) {
		if ((n = noise_length(at)))
			continue;
		while (is_word_char(at[n]))
			n++;
		n = MAX(n, 1);

		size_t digits = strspn(at, "0123456789");
		bool has_suffix = digits && digits + strspn(at + digits, "uUlL") == n;
		*ARENA_PUSH(a, &tokens) =
			without_typedef(arena_strndup(a, at, has_suffix ? digits : n));
	}
	return tokens;
}

/* "const T *" becomes "T const *". */
static void move_const(struct strings *tokens, size_t i)
{
	const char *qualifier = tokens->at[i];

	for (int depth = 0; i + 1 < tokens->n; i++) {
		const char *next = tokens->at[i + 1];

		if (!depth && is_one_of(next, "*&,)>(["))
			break;
		depth += nesting_of(*next);
		tokens->at[i] = next;
	}
	tokens->at[i] = qualifier;
}

/* gcc's "long unsigned int" is "unsigned long". Gives the index after the type's words. */
static size_t join_integer(struct strings *tokens, size_t i, struct arena *a)
{
	enum {
		UNSIGNED,
		SIGNED,
		SHORT,
		LONG,
		CHAR,
		INT,
		N_WORDS
	};
	static const char *const words[] = { "unsigned", "signed", "short", "long", "char", "int" };
	static const char *const longs[] = { "int", "long", "long long" };
	unsigned counts[N_WORDS] = { 0 };
	size_t end = i;

	for (; end < tokens->n; end++) {
		size_t word = 0;

		while (word < N_WORDS && !str_equal(tokens->at[end], words[word]))
			word++;
		if (word == N_WORDS)
			break;
		counts[word]++;
		tokens->at[end] = "";
	}
	if (end == i)
		return i + 1;

	const char *size = counts[SHORT] ? "short" : longs[MIN(counts[LONG], 2)];
	const char *sign = counts[SIGNED] && counts[CHAR] ? "signed " : "";
	tokens->at[i] = arena_printf(a, "%s%s", counts[UNSIGNED] ? "unsigned " : sign,
				     counts[CHAR] ? "char" : size);
	return end;
}

/* The new text is never the longer. */
static void replace_all(char *text, const char *old, const char *new)
{
	size_t old_length = strlen(old), new_length = strlen(new);

	for (char *at = text; (at = strstr(at, old)); at += new_length) {
		memmove(at + new_length, at + old_length, strlen(at + old_length) + 1);
		for (size_t i = 0; i < new_length; i++)
			at[i] = new[i];
	}
}

static char *join(const struct strings *tokens, struct arena *a)
{
	size_t size = 1, n = 0;

	for (size_t i = 0; i < tokens->n; i++)
		size += strlen(tokens->at[i]) + 1;
	char *text = arena_alloc(a, size);
	for (size_t i = 0; i < tokens->n; i++) {
		if (n && is_word_char(text[n - 1]) && is_word_char(*tokens->at[i]))
			text[n++] = ' ';
		n = (size_t)(stpcpy(text + n, tokens->at[i]) - text);
	}
	return text;
}

static const char *normalise(const char *text, struct arena *a)
{
	static const char *const shorter[][2] = {
		{ "basic_string<char,std::char_traits<char>,std::allocator<char>>const",
		  "string const" },
		{ "basic_string<char,std::char_traits<char>,std::allocator<char>>", "string" },
		{ "basic_string_view<char,std::char_traits<char>>", "string_view" },
		{ "basic_ostream<char,std::char_traits<char>>", "ostream" },
		{ "basic_istream<char,std::char_traits<char>>", "istream" },
		{ "std::unsigned ", "unsigned " }, /* std::size_t */
		{ "(void)", "()" },
		{ " const,", "," }, /* a parameter's own const is no part of the function's type */
		{ " const)", ")" },
		{ "*const,", "*," },
		{ "*const)", "*)" },
	};

	if (!strpbrk(text, " <([_") || strlen(text) > MAX_LENGTH)
		return text;
	struct strings tokens = tokens_of(text, a);
	for (size_t i = 1; i < tokens.n; i++)
		if (str_equal(tokens.at[i], "const") && is_one_of(tokens.at[i - 1], "(,<"))
			move_const(&tokens, i);
	for (size_t i = 0; i < tokens.n;)
		i = join_integer(&tokens, i, a);

	char *joined = join(&tokens, a);
	for (size_t i = 0; i < COUNT(shorter); i++)
		replace_all(joined, shorter[i][0], shorter[i][1]);
	return joined;
}

/* Parts of a name */

static bool is_operator(const char *part)
{
	return str_starts(part, "operator") && !is_word_char(part[strlen("operator")]);
}

/* The first `needle` outside brackets, or the end. */
static const char *find_outside(const char *text, const char *needle)
{
	int depth = 0;

	for (const char *at = text;; at++) {
		if (!*at || (!depth && *at == *needle && str_starts(at, needle)))
			return at;
		if (*at != '>' || at == text || at[-1] != '-')
			depth += nesting_of(*at);
	}
}

static const char *end_of_part(const char *part)
{
	const char *brackets = is_operator(part) ? part + strlen("operator") : NULL;

	/* Only a call operator can be followed by a name: that of something local to it. */
	return brackets && *brackets != '(' ? part + strlen(part) : find_outside(part, "::");
}

static struct strings parts_of(const char *name, struct arena *a)
{
	struct strings parts = { 0 };

	for (const char *end;; name = end + 2) {
		end = end_of_part(name);
		*ARENA_PUSH(a, &parts) = arena_strndup(a, name, (size_t)(end - name));
		if (!*end)
			return parts;
	}
}

static const char *without_arguments(const char *part, struct arena *a)
{
	size_t n = is_operator(part) ? 0 : strcspn(part, "<");

	return n ? arena_strndup(a, part, n) : part;
}

/* A Rust method as it is called: "<T as Trait>::f" and "m::<impl Trait for T>::f" are "T::f". */
static const char *by_self_type(const char *name, struct arena *a)
{
	const char *impl = strstr(name, "<impl "), *open = *name == '<' ? name : impl;

	if (!open)
		return NULL;
	const char *close = find_outside(open + 1, ">::");
	if (!*close)
		return NULL;

	const char *type = open == impl ? open + strlen("<impl ") : open + 1;
	type = arena_strndup(a, type, (size_t)(MAX(close, type) - type));
	const char *after_trait = find_outside(type, " for ");
	if (*after_trait)
		type = after_trait + strlen(" for ");
	return arena_printf(a, "%.*s%s", (int)(find_outside(type, " as ") - type), type, close + 1);
}

static const char *without_brackets(const char *name, struct arena *a)
{
	const char *open = strchr(name, '['), *close = strrchr(name, ']');

	return open && close > open ? arena_printf(a, "%.*s%s", (int)(open - name), name, close + 1)
				    : name;
}

const char *name_match_base(const char *name, bool is_go, struct arena *a)
{
	if (is_go) {
		name = without_brackets(name, a);
		return strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
	}
	if (!strpbrk(name, ":<"))
		return name;

	struct strings parts = parts_of(name, a);
	if (parts.n > 1 && *parts.at[parts.n - 1] == '<')
		parts.n--;
	return without_arguments(parts.at[parts.n - 1], a);
}

/* Where the parameter list starts, or NULL. */
static const char *find_params(const char *text)
{
	const char *at = strrchr(text, ')');
	int depth = 0;

	if (!at || at[1 + strspn(at + 1, " &constvlaie")])
		return NULL;
	for (; at > text; at--) {
		depth += (*at == ')') - (*at == '(');
		if (!depth)
			break;
	}

	const char *end = at;
	while (end > text && end[-1] == ' ')
		end--;
	size_t n = strlen("operator");
	bool is_call_operator = (size_t)(end - text) >= n && is_operator(end - n) &&
				(end - n == text || !is_word_char(end[-(ptrdiff_t)n - 1]));
	return end == text || is_call_operator ? NULL : at;
}

/* The star of a Go receiver is no wildcard. */
static const char *quote_receiver(const char *glob, struct arena *a)
{
	const char *at = strstr(glob, ".(*");

	if (!at || !is_word_char(at[3]))
		return glob;
	return arena_printf(a, "%.*s\\%s", (int)(at + 2 - glob), glob, at + 2);
}

struct name_pattern name_match_parse(const char *text, bool as_glob, struct arena *a)
{
	struct name_pattern out = { .text = text, .is_glob = as_glob };
	const char *params = find_params(text);
	size_t n = params ? (size_t)(params - text) : strlen(text);

	while (n && text[n - 1] == ' ')
		n--;
	out.name = arena_strndup(a, text, n);
	out.params = params ? normalise(params, a) : NULL;
	out.is_anchored = str_starts(out.name, "::");
	if (out.is_anchored)
		out.name += 2;
	if (as_glob)
		out.name = quote_receiver(out.name, a);
	out.parts = parts_of(normalise(out.name, a), a);
	out.base = without_arguments(out.parts.at[out.parts.n - 1], a);
	return out;
}

/* Matching */

static bool part_matches(const char *wanted, const char *part)
{
	size_t n = strlen(wanted);

	if (!n)
		return false;
	/* The standard library's templates end in arguments that nobody writes. */
	if (wanted[n - 1] == '>' && strncmp(wanted, part, n - 1) == 0 &&
	    str_starts(part + n - 1, ",std::"))
		return true;
	if (strncmp(wanted, part, n) != 0)
		return false;

	const char *rest = part + n;
	if (*rest == '<') /* "operator<<" is no template of "operator<" */
		return str_ends(rest, ">") && rest[1] != '<' && rest[1] != '=';
	return !*rest || (*rest == '(' && !is_operator(part));
}

static enum name_match match_parts(const struct name_pattern *wanted, const char *name,
				   struct arena *a)
{
	struct strings parts = parts_of(normalise(name, a), a);
	size_t left = wanted->parts.n;

	for (; parts.n; parts.n--) {
		const char *part = parts.at[parts.n - 1];

		if (left && part_matches(wanted->parts.at[left - 1], part))
			left--;
		else if (!str_equal(part, ANONYMOUS))
			break;
	}
	if (left || (parts.n && wanted->is_anchored))
		return SPELLING_NONE;
	return parts.n ? SPELLING_TAIL : SPELLING_WHOLE;
}

static enum name_match match_glob(const struct name_pattern *wanted, const char *name)
{
	if (glob_match(wanted->name, name))
		return SPELLING_WHOLE;
	for (const char *at = name; !wanted->is_anchored && *(at = end_of_part(at));) {
		at += 2;
		if (glob_match(wanted->name, at))
			return at == name + strlen(ANONYMOUS "::") && *name == '(' ? SPELLING_WHOLE
										   : SPELLING_TAIL;
	}
	return SPELLING_NONE;
}

static enum name_match match_name(const struct name_pattern *wanted, const char *name,
				  struct arena *a)
{
	if (str_equal(wanted->name, name))
		return SPELLING_WHOLE;
	if (wanted->is_glob)
		return match_glob(wanted, name);
	return strpbrk(name, ":<[ ") ? match_parts(wanted, name, a) : SPELLING_NONE;
}

enum name_match name_match(const struct name_pattern *wanted, const char *name, struct arena *a)
{
	enum name_match match = match_name(wanted, name, a);
	const char *method = match == SPELLING_WHOLE ? NULL : by_self_type(name, a);
	enum name_match as_method = method ? match_name(wanted, method, a) : SPELLING_NONE;

	return MAX(match, as_method);
}

static bool is_spelled(const struct name_pattern *wanted, const char *name)
{
	return wanted->is_glob ? glob_match(wanted->name, name) : str_equal(wanted->name, name);
}

static enum name_match match_go(const struct name_pattern *wanted, const char *name,
				struct arena *a)
{
	if (is_spelled(wanted, name))
		return SPELLING_WHOLE;
	name = without_brackets(name, a);
	if (is_spelled(wanted, name))
		return SPELLING_WHOLE;
	for (const char *at = name; (at = strpbrk(at, "/."));)
		if (is_spelled(wanted, ++at))
			return SPELLING_TAIL;
	return SPELLING_NONE;
}

/* The linker writes the package gopkg.in/yaml.v3 as gopkg.in/yaml%2ev3. */
enum name_match name_match_go(const struct name_pattern *wanted, const char *name, struct arena *a)
{
	enum name_match match = match_go(wanted, name, a);

	if (match == SPELLING_WHOLE || !strstr(name, "%2e") || strlen(name) > MAX_LENGTH)
		return match;

	char *as_imported = arena_strdup(a, name);
	replace_all(as_imported, "%2e", ".");

	enum name_match other = match_go(wanted, as_imported, a);
	return MAX(match, other);
}

bool name_match_params(const struct name_pattern *wanted, const char *params, struct arena *a)
{
	params = normalise(params, a);
	return str_ends(wanted->params, ")") ? str_starts(params, wanted->params)
					     : str_equal(params, wanted->params);
}
