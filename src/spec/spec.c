#include "spec/spec.h"

#include <errno.h>
#include <stdlib.h>

#include "base/out.h"
#include "spec/private.h"

/* The outline of a spec, and the reporting of mistakes. Expressions are in expr.c. */

#define MAX_DEPTH 64
#define MAX_EVENT_NAME 63
#define MAX_ALIAS 32
#define SHOWN_AROUND_MISTAKE 100

void spec_note_mistake(struct spec_parser *p, const char *at, const char *mistake,
		       const char *remedy)
{
	if (p->mistake && at < p->mistake_at)
		return;
	p->mistake_at = at;
	p->mistake = mistake;
	p->remedy = remedy;
}

const char *spec_after_spaces(const char *at)
{
	while (spec_is_space(*at))
		at++;
	return at;
}

const char *spec_after_name(const char *at)
{
	while (spec_is_name_char(*at))
		at++;
	return at;
}

bool spec_has_word(const char *at, const char *word)
{
	return str_starts(at, word) && !spec_is_name_char(at[strlen(word)]);
}

bool spec_take(struct spec_parser *p, const char *token)
{
	if (!str_starts(p->at, token))
		return false;
	p->at += strlen(token);
	return true;
}

bool spec_take_word(struct spec_parser *p, const char *word)
{
	return spec_has_word(p->at, word) && spec_take(p, word);
}

bool spec_expect(struct spec_parser *p, const char *token)
{
	return spec_take(p, token) ||
	       spec_fail(p, p->at, arena_printf(p->arena, "expected '%s'", token));
}

bool spec_descend(struct spec_parser *p)
{
	return ++p->depth <= MAX_DEPTH || spec_fail(p, p->at, "this is nested too deeply");
}

const char *spec_text_from(struct spec_parser *p, const char *start)
{
	return arena_strndup(p->arena, start, p->at - start);
}

bool spec_rule_number(struct spec_parser *p, int base, const char *what, uint64_t *number)
{
	char *end;

	if (!spec_is_digit(*p->at))
		return spec_fail(p, p->at, arena_printf(p->arena, "expected %s", what));
	errno = 0;
	*number = strtoull(p->at, &end, base);
	if (errno)
		return spec_fail(p, p->at, "this number does not fit in 64 bits");
	p->at = end;
	return true;
}

/* Writes a column for each character, so that a caret can be lined up; gives their number. */
static size_t put_columns(struct out *o, const char *at, const char *end)
{
	size_t columns = 0;

	for (; at < end; columns++) {
		size_t length = out_printable_utf8((const uint8_t *)at, end - at);

		out_bytes(o, at, length);
		if (!length)
			out_char(o, spec_is_space(*at) ? ' ' : '?');
		at += MAX(length, 1);
	}
	return columns;
}

static bool report(const struct spec_parser *p, struct err *e)
{
	const char *at = p->mistake_at, *end = at + strnlen(at, SHOWN_AROUND_MISTAKE);
	const char *start = at - MIN(at - p->text, SHOWN_AROUND_MISTAKE);
	struct out shown = { 0 };

	out_str(&shown, start > p->text ? "  ..." : "  ");
	size_t column = shown.len;
	column += put_columns(&shown, start, at);
	put_columns(&shown, at, end);
	out_str(&shown, *end ? "...\n" : "\n");
	out_repeat(&shown, ' ', column);
	err_format(e, ERR_USAGE, "%s\n%s^", p->mistake, out_take(&shown, p->arena));
	return p->remedy ? err_remedy(e, "%s", p->remedy) : false;
}

/* A name that the kernel is given, which runs up to `end`; one character follows it. */
static bool rule_label(struct spec_parser *p, const char *end, const char *what, int most,
		       const char **label)
{
	const char *at = p->at;

	while (at < end &&
	       (isalpha((unsigned char)*at) || *at == '_' || (at > p->at && spec_is_digit(*at))))
		at++;
	if (at < end || at == p->at)
		return spec_advise(p, at, arena_printf(p->arena, "%s must be a C identifier", what),
				   "use letters, digits and '_', and do not start with a digit");
	if (end - p->at > most)
		return spec_fail(
			p, p->at + most,
			arena_printf(p->arena, "%s may have at most %d characters", what, most));
	*label = arena_strndup(p->arena, p->at, end - p->at);
	p->at = end + 1;
	return true;
}

/* The '=' after a label at `at`, or NULL. One in a pattern, a bracket or a quote is not it. */
static const char *label_end(const char *at)
{
	at += strcspn(at, "=;([<>\"'\\ \t\n\r");
	return *at == '=' ? at : NULL;
}

static bool ends_in_operator(const char *start, const char *end)
{
	const ptrdiff_t length = strlen("operator");

	while (end > start && strchr("+-*/%^&|!", end[-1]))
		end--;
	return end - start >= length && str_starts(end - length, "operator") &&
	       (end - start == length || end[-length - 1] == ':' || end[-length - 1] == '*');
}

/* [[GROUP:]EVENT=] */
static bool rule_event_name(struct spec_parser *p, struct spec *spec)
{
	const char *end = label_end(p->at);

	if (!end || ends_in_operator(p->at, end))
		return true;

	const char *colon = memchr(p->at, ':', end - p->at);
	if (colon && !rule_label(p, colon, "a group's name", MAX_EVENT_NAME, &spec->group))
		return false;
	return rule_label(p, end, "an event's name", MAX_EVENT_NAME, &spec->event);
}

/* [NAME=]VALUE[:TYPE] */
static bool rule_named_value(struct spec_parser *p, struct spec_value *value)
{
	const char *start = p->at, *end = label_end(p->at);

	if (end && (end[1] == '=' || (end > start && end[-1] == '!')))
		return spec_advise(p, end, "expected a value, not a comparison",
				   "write 'if' before a condition");
	if (end && !rule_label(p, end, "a value's name", MAX_ALIAS, &value->alias))
		return false;
	if (!spec_rule_typed_value(p, value))
		return false;
	if (value->alias && (value->expr->kind == EXPR_PARAMS || value->expr->kind == EXPR_VARS))
		return spec_fail(p, start, "$params and $vars cannot be given a name");
	if (spec_ends_word(*p->at))
		return true;
	return spec_advise(
		p, p->at, "expected the end of the value",
		strchr("<>&|~", *p->at) || str_starts(p->at, "==") || str_starts(p->at, "!=")
			? "write 'if' before a condition, or put a comparison in brackets"
		: *p->at == '?' ? "put a choice in brackets: (x ? a : b)"
		: *p->at == '(' ? "nothing can be called but len(), after() and sizeof()"
				: "put spaces between values");
}

static bool is_alias_taken(const struct spec *spec, const char *alias)
{
	for (size_t i = 0; i < spec->values.n; i++)
		if (spec->values.at[i].alias && str_equal(spec->values.at[i].alias, alias))
			return true;
	return false;
}

static bool rule_end(struct spec_parser *p, const char *mistake)
{
	p->at = spec_after_spaces(p->at);
	return !*p->at || spec_fail(p, p->at, mistake);
}

static bool rule_whole_condition(struct spec_parser *p, const struct expr **condition)
{
	*condition = spec_rule_condition(p);
	return *condition && rule_end(p, "expected an operator or the end of the condition");
}

static const char *trimmed(const char *text, struct arena *a)
{
	const char *start = spec_after_spaces(text), *end = start + strlen(start);

	while (end > start && spec_is_space(end[-1]))
		end--;
	return arena_strndup(a, start, end - start);
}

static bool spec_rule_point(struct spec_parser *p, struct spec *spec);

static bool rule_spec(struct spec_parser *p, struct spec *spec)
{
	if (!rule_event_name(p, spec) || !spec_rule_point(p, spec))
		return false;
	while (*(p->at = spec_after_spaces(p->at))) {
		struct spec_value value = { 0 };
		const char *start = p->at;

		if (spec_take_word(p, "if")) {
			spec->condition_text = trimmed(p->at, p->arena);
			return rule_whole_condition(p, &spec->condition);
		}
		if (!rule_named_value(p, &value))
			return false;
		if (value.alias && is_alias_taken(spec, value.alias))
			return spec_fail(p, start, "an earlier value has this name");
		*ARENA_PUSH(p->arena, &spec->values) = value;
	}
	return true;
}

/* What comes along when a spec is copied from a web page or a terminal. It cannot be seen, or looks
 * like something else, and would pass for part of a name. */
static const char *pasted_character(const char *at)
{
	static const struct {
		const char *bytes, *name;
	} strangers[] = {
		{ "\033", "a terminal's colour code (ESC)" },
		{ "\u00a0", "a no-break space (U+00A0)" },
		{ "\u202f", "a narrow no-break space (U+202F)" },
		{ "\u2007", "a no-break figure space (U+2007)" },
		{ "\u2009", "a thin space (U+2009)" },
		{ "\u3000", "an ideographic space (U+3000)" },
		{ "\u200b", "a zero-width space (U+200B)" },
		{ "\ufeff", "a byte order mark (U+FEFF)" },
		{ "\u00ad", "a soft hyphen (U+00AD)" },
		{ "\u2013", "a dash (U+2013), not '-'" },
		{ "\u2014", "a dash (U+2014), not '-'" },
		{ "\u2212", "a minus sign (U+2212), not '-'" },
		{ "\u2018", "a curly quote (U+2018)" },
		{ "\u2019", "a curly quote (U+2019)" },
		{ "\u201c", "a curly quote (U+201C)" },
		{ "\u201d", "a curly quote (U+201D)" },
	};

	for (size_t i = 0; i < COUNT(strangers); i++)
		if (str_starts(at, strangers[i].bytes))
			return strangers[i].name;
	return NULL;
}

/* In quotes, in a source pattern or in a file's name, any character may be meant. */
static bool rule_plain_text(struct spec_parser *p, const char *from, const char *to)
{
	char quote = 0;

	for (const char *at = from; *at && at != to; at++) {
		const char *name = quote ? NULL : pasted_character(at);

		if (name) {
			p->mistake = NULL;
			return spec_advise(
				p, at, arena_printf(p->arena, "this is %s", name),
				"it was probably pasted in; delete it, and type that part again");
		}
		if (*at == '\\' && at[1] && at + 1 != to)
			at++;
		else if (quote ? *at == quote : *at == '"' || *at == '\'')
			quote = (char)(quote ? 0 : *at);
	}
	return true;
}

/* Such a character is the likelier cause of any other mistake, so it is looked for in any case. */
static bool rule_plain_spec(struct spec_parser *p, struct spec *spec)
{
	bool ok = rule_spec(p, spec);
	const char *point =
		ok && (spec->pattern || spec->source) ? strstr(p->text, spec->point) : NULL;

	if (!point)
		return rule_plain_text(p, p->text, NULL) && ok;
	return rule_plain_text(p, p->text, point + (pasted_character(point) != NULL)) &&
	       rule_plain_text(p, point + strlen(spec->point), NULL);
}

static struct spec_parser parser_over(const char *text, struct arena *a)
{
	return (struct spec_parser){ .text = text, .at = spec_after_spaces(text), .arena = a };
}

bool spec_parse(const char *text, struct arena *a, struct spec *out, struct err *e)
{
	struct spec_parser p = parser_over(text, a);

	*out = (struct spec){ .text = arena_strdup(a, text) };
	return rule_plain_spec(&p, out) || report(&p, e);
}

bool spec_parse_value(const char *text, struct arena *a, struct spec_value *out, struct err *e)
{
	struct spec_parser p = parser_over(text, a);

	*out = (struct spec_value){ 0 };
	return (rule_plain_text(&p, text, NULL) && rule_named_value(&p, out) &&
		rule_end(&p, "expected only one value")) ||
	       report(&p, e);
}

bool spec_parse_condition(const char *text, struct arena *a, const struct expr **out, struct err *e)
{
	struct spec_parser p = parser_over(text, a);

	return (rule_plain_text(&p, text, NULL) && rule_whole_condition(&p, out)) || report(&p, e);
}

bool spec_parse_key(const char *text, struct arena *a, struct spec_value *out, struct err *e)
{
	if (spec_parse_value(text, a, out, e))
		return true;
	*out = (struct spec_value){ 0 };
	return spec_parse_condition(text, a, &out->expr, e);
}

const char *spec_operand_key(const struct spec_value *operand, struct arena *a)
{
	if (!operand->type.text)
		return operand->expr->text;
	return arena_printf(a, "%s:%s", operand->expr->text, operand->type.text);
}

/* POINT: where a probe goes. The hard part is the end of a name, since C++, Rust and Go names hold
 * the very characters that the grammar uses. */

#define MAX_BRACKETS 128
#define MAX_LINE 0x7fffffff

/* Not .f, .d, .s or .m, which more often end a Go function's name: main.f. */
static const char *const source_endings[] = {
	".c",   ".h",   ".cc",  ".cpp", ".cxx", ".c++", ".C",   ".hh", ".hpp", ".hxx", ".h++",
	".inc", ".inl", ".ipp", ".tcc", ".def", ".S",   ".asm", ".go", ".rs",  ".zig", ".f90",
};

/* Longer ones first. */
static const char *const operators[] = {
	"<=>", "<<=", ">>=", "->*", "()", "[]", "->", "++", "--", "<<", ">>", "<=", ">=",
	"==",  "!=",  "&&",  "||",  "+=", "-=", "*=", "/=", "%=", "^=", "&=", "|=", "+",
	"-",   "*",   "/",   "%",   "^",  "&",  "|",  "~",  "!",  "=",  "<",  ">",  ",",
};

static const char *const type_words[] = {
	"const", "volatile", "signed", "unsigned", "char", "short", "int", "long", "double",
};

/* A name being gathered, without its quotes and backslashes. */
struct name {
	char *text;
	size_t n;
	const char *open[MAX_BRACKETS];
	size_t depth;
	bool is_conversion; /* after "operator", whose type may be several words */
};

static struct name name_begin(struct spec_parser *p)
{
	return (struct name){ .text = arena_alloc(p->arena, strlen(p->at) + 1) };
}

static void keep(struct spec_parser *p, struct name *name, size_t n)
{
	memcpy(name->text + name->n, p->at, n);
	name->n += n;
	p->at += n;
}

static void keep_one_space(struct spec_parser *p, struct name *name)
{
	name->text[name->n++] = ' ';
	p->at = spec_after_spaces(p->at);
}

static bool is_quote(char c)
{
	return c == '"' || c == '\'';
}

/* One character, which a backslash may precede. The backslash stays before one of `special`. */
static bool rule_character(struct spec_parser *p, struct name *name, const char *special)
{
	if (*p->at == '\\') {
		if (!p->at[1])
			return spec_fail(p, p->at + 1, "expected a character after the backslash");
		if (strchr(special, p->at[1]))
			keep(p, name, 1);
		else
			p->at++;
	}
	keep(p, name, 1);
	return true;
}

static bool rule_quoted(struct spec_parser *p, struct name *name, const char *special)
{
	const char *opening = p->at++;

	while (*p->at != *opening) {
		if (!*p->at)
			return spec_fail(p, opening, "this quote is never closed");
		if (!rule_character(p, name, special))
			return false;
	}
	p->at++;
	return true;
}

static bool rule_literal(struct spec_parser *p, struct name *name)
{
	return is_quote(*p->at) ? rule_quoted(p, name, "") : rule_character(p, name, "");
}

static bool starts_operator(const struct spec_parser *p, const struct name *name)
{
	return spec_has_word(p->at, "operator") &&
	       (!name->n || strchr(":*", name->text[name->n - 1]));
}

static void rule_operator(struct spec_parser *p, struct name *name)
{
	bool is_member = name->n > 0;

	keep(p, name, strlen("operator"));

	const char *next = spec_after_spaces(p->at);
	if (str_starts(p->at, "\"\"")) {
		keep(p, name, 2);
		if (spec_is_space(*p->at))
			keep_one_space(p, name);
		return;
	}
	if (next > p->at && spec_is_name_char(*next) &&
	    (is_member || spec_has_word(next, "new") || spec_has_word(next, "delete"))) {
		keep_one_space(p, name);
		name->is_conversion = true;
		return;
	}
	for (size_t i = 0; i < COUNT(operators); i++) {
		size_t length = strlen(operators[i]);

		/* In operator++4 and operator<<int>, the last sign belongs to what follows. */
		if (!str_starts(next, operators[i]) || spec_is_name_char(next[length]))
			continue;
		p->at = next;
		keep(p, name, length);
		if (spec_is_space(*p->at) && *spec_after_spaces(p->at) == '<')
			keep_one_space(p, name);
		return;
	}
}

/* Whether the name goes on after the spaces at `at`, rather than a value starting there. */
static bool continues_after_spaces(const char *at, const struct name *name)
{
	const char *next = spec_after_spaces(at);

	for (size_t i = 0; name->is_conversion && i < COUNT(type_words); i++)
		if (spec_has_word(next, type_words[i]))
			return true;
	if (!strchr(name->text, ')'))
		return false;
	if (*next == '&') {
		next += strspn(next, "&");
		return spec_ends_word(*next) || strchr(":;@+%", *next);
	}
	return spec_has_word(next, "const") || spec_has_word(next, "volatile");
}

static bool track_bracket(struct spec_parser *p, struct name *name)
{
	static const char openers[] = "<([{", closers[] = ">)]}";
	const char *closer = strchr(closers, *p->at);

	if (strchr(openers, *p->at)) {
		if (name->depth == MAX_BRACKETS)
			return spec_fail(p, p->at, "this is nested too deeply");
		name->open[name->depth++] = p->at;
	}
	if (!closer || (*closer == '>' && name->n && name->text[name->n - 1] == '-'))
		return true;
	/* Inside other brackets, '<' and '>' may be comparisons. */
	while (*closer != '>' && name->depth > 1 && *name->open[name->depth - 1] == '<')
		name->depth--;
	if (name->depth && *name->open[name->depth - 1] == openers[closer - closers])
		name->depth--;
	else if (*closer != '>' || !name->depth)
		return spec_fail(p, p->at, "this closes no bracket");
	return true;
}

/* Go's linker writes a dot in a package's name so. */
static bool is_escaped_dot(const char *at)
{
	return str_starts(at, "%2e");
}

static bool rule_function(struct spec_parser *p, struct spec *spec)
{
	struct name name = name_begin(p);

	while (*p->at) {
		if (*p->at == '\\' || (!name.depth && is_quote(*p->at))) {
			if (!rule_literal(p, &name))
				return false;
		} else if (str_starts(p->at, "::")) {
			keep(p, &name, 2);
		} else if (!name.depth && starts_operator(p, &name)) {
			rule_operator(p, &name);
		} else if (!name.depth && spec_is_space(*p->at)) {
			if (!continues_after_spaces(p->at, &name))
				break;
			keep_one_space(p, &name);
		} else if (!name.depth && strchr(":;@+%=", *p->at) && !is_escaped_dot(p->at)) {
			break;
		} else if (track_bracket(p, &name)) {
			keep(p, &name, 1);
		} else {
			return false;
		}
	}
	if (name.depth)
		return spec_fail(p, name.open[name.depth - 1], "this bracket is never closed");
	spec->function = name.text;
	return name.n ||
	       spec_advise(p, p->at, "expected a function, FILE:LINE, an address or a marker",
			   "for example: 'charge units', 'shop.c:40' or 'charge%return $retval'");
}

/* As in the path of a Go dependency's source: gopkg.in/yaml.v3@v3.0.1/yaml.go. */
static bool is_module_version(const char *at)
{
	if (!str_starts(at, "@v") || !spec_is_digit(at[2]))
		return false;

	size_t n = strcspn(at, " \t:;%"), slash = strcspn(at, "/");
	return strcspn(at, ".") < slash && slash < n && str_starts(at + n - 3, ".go");
}

/* A file's name, or a version's. */
static bool rule_path(struct spec_parser *p, const char **path)
{
	struct name name = name_begin(p);

	while (!spec_ends_word(*p->at) &&
	       (!strchr(":;@%", *p->at) || is_escaped_dot(p->at) || is_module_version(p->at)) &&
	       !(*p->at == '+' && spec_is_digit(p->at[1])))
		if (!rule_literal(p, &name))
			return false;
	*path = name.text;
	return name.n || spec_fail(p, p->at, "expected a source file or a version");
}

static bool has_source_ending(const char *path)
{
	for (size_t i = 0; i < COUNT(source_endings); i++)
		if (str_ends(path, source_endings[i]))
			return true;
	return false;
}

/* A Go function's name holds slashes too, but always a dot after the last. */
static bool looks_like_source(const char *path)
{
	if (has_source_ending(path) || *path == '/' || str_starts(path, "./") ||
	    str_starts(path, "../"))
		return true;
	return strchr(path, '/') && !strchr(path_base(path), '.') && !strpbrk(path, "(<[") &&
	       !strstr(path, "operator/");
}

/* GLIBC_2.2.5, GLIBC_PRIVATE, libfoo_1.0. */
static bool looks_like_version(const char *text)
{
	const char *dot = strrchr(text, '.');

	if (strpbrk(text, "/*?"))
		return false;
	return dot ? spec_is_digit(dot[1])
		   : isupper((unsigned char)*text) || strpbrk(text, "0123456789");
}

/* @SRC, @VERSION or @@VERSION */
static bool rule_origin(struct spec_parser *p, struct spec *spec)
{
	const char *start = p->at++, *text;
	bool is_default_version = spec_take(p, "@");

	if (!rule_path(p, &text))
		return false;

	bool is_version = spec->function && (is_default_version || looks_like_version(text));
	const char **slot = is_version ? &spec->version : &spec->source;
	if (*slot)
		return spec_fail(p, start, "the file or version was given already");
	*slot = text;
	return true;
}

/* Takes a source file if one stands where a function could. */
static bool rule_leading_source(struct spec_parser *p, struct spec *spec)
{
	struct spec_parser ahead = *p;
	const char *path;

	if (*p->at == '@')
		return rule_origin(p, spec);
	if (!rule_path(&ahead, &path) || !looks_like_source(path) || str_starts(ahead.at, "::"))
		return true;
	/* With no line after it, a quoted name or one like main.h can only be a function. */
	bool may_be_function = is_quote(*p->at) || str_ends(path, ".h") || str_ends(path, ".C") ||
			       str_ends(path, ".S") || *ahead.at == '@';
	if (*ahead.at == ':' || *ahead.at == ';' || !may_be_function) {
		spec->source = path;
		p->at = ahead.at;
	}
	return true;
}

static bool rule_line(struct spec_parser *p, struct spec *spec)
{
	const char *start = p->at;
	uint64_t line;

	if (!spec_rule_number(p, 10, "a line number", &line))
		return false;
	if (line > MAX_LINE)
		return spec_fail(p, start, "this line number is too large");
	if (!line && !spec->function)
		return spec_fail(p, start, "a file's lines count from 1");
	spec->line = (uint32_t)line;
	spec->place = line ? SPEC_LINE : SPEC_ENTRY;
	return true;
}

/* Source text has quotes of its own, so only one at the start quotes the pattern. */
static bool rule_pattern(struct spec_parser *p, struct spec *spec)
{
	static const char glob_signs[] = "*?[]\\";
	struct name name = name_begin(p);

	if (is_quote(*p->at) && !rule_quoted(p, &name, glob_signs))
		return false;
	while (!spec_ends_word(*p->at))
		if (!rule_character(p, &name, glob_signs))
			return false;
	spec->place = SPEC_PATTERN;
	spec->pattern = name.text;
	return name.n || spec_fail(p, p->at, "expected a pattern for a source line");
}

static bool rule_return(struct spec_parser *p, struct spec *spec)
{
	spec->place = SPEC_RETURN;
	return spec_take_word(p, "return") || spec_fail(p, p->at, "expected 'return' after '%'");
}

/* :LINE, ;PATTERN, +OFFSET or %return */
static bool rule_place(struct spec_parser *p, struct spec *spec)
{
	if (spec_take(p, ":"))
		return rule_line(p, spec);
	if (spec_take(p, ";"))
		return rule_pattern(p, spec);
	if (!spec->function)
		return spec_advise(p, p->at, "expected :LINE or ;PATTERN after a source file",
				   "if this is a function's name, put it in quotes");
	if (spec_take(p, "+")) {
		spec->place = SPEC_OFFSET;
		return spec_rule_number(p, 0, "an offset in bytes", &spec->offset);
	}
	return !spec_take(p, "%") || rule_return(p, spec);
}

static bool rule_origins(struct spec_parser *p, struct spec *spec)
{
	while (*p->at == '@')
		if (!rule_origin(p, spec))
			return false;
	return true;
}

static bool rule_code(struct spec_parser *p, struct spec *spec)
{
	if (!rule_leading_source(p, spec) || (!spec->source && !rule_function(p, spec)))
		return false;
	/* As in perf, @SRC may come after the place too. */
	if (!rule_origins(p, spec) || !rule_place(p, spec) || !rule_origins(p, spec))
		return false;
	if (*p->at && strchr(":;+%", *p->at))
		return spec_fail(p, p->at,
				 "only one of :LINE, ;PATTERN, +OFFSET and %return may be given");
	return true;
}

static bool rule_address(struct spec_parser *p, struct spec *spec)
{
	if (!isxdigit((unsigned char)p->at[2]))
		return spec_fail(p, p->at + 2, "expected an address in hex");
	spec->place = SPEC_ADDRESS;
	return spec_rule_number(p, 0, "an address", &spec->offset) &&
	       (!spec_take(p, "%") || rule_return(p, spec));
}

static bool rule_marker_part(struct spec_parser *p, const char *mistake, const char **part)
{
	const char *start = p->at;

	while (*p->at && (spec_is_name_char(*p->at) || strchr("*?[]!^-.", *p->at)))
		p->at++;
	*part = spec_text_from(p, start);
	return p->at > start || spec_fail(p, start, mistake);
}

static bool rule_marker(struct spec_parser *p, struct spec *spec)
{
	spec->place = SPEC_MARKER;
	spec_take(p, "%");
	spec_take(p, "sdt_");
	if (!rule_marker_part(p, "expected a marker's provider", &spec->provider))
		return false;
	if (!spec_take(p, ":"))
		return spec_advise(p, p->at, "expected ':' and a marker's name",
				   "write a marker as %PROVIDER:NAME, and a return as FUNC%return");
	return rule_marker_part(p, "expected a marker's name", &spec->marker);
}

/* sdt_open:3 is a line of a function. */
static bool starts_marker(const char *at)
{
	const char *colon = at + strcspn(at, ":;@. \t\n");

	return *at == '%' || (str_starts(at, "sdt_") && *colon == ':' && colon[1] != ':' &&
			      !spec_is_digit(colon[1]));
}

static bool spec_rule_point(struct spec_parser *p, struct spec *spec)
{
	const char *start = p->at;
	bool is_address = str_starts(start, "0x") || str_starts(start, "0X");

	if (!(starts_marker(start) ? rule_marker : is_address ? rule_address : rule_code)(p, spec))
		return false;
	spec->point = spec_text_from(p, start);
	return spec_ends_word(*p->at) ||
	       spec_fail(p, p->at, "expected a space after the probe point");
}
