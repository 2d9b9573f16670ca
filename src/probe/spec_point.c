/* POINT: where a probe goes. The hard part is the end of a name, since C++, Rust and Go names hold
 * the very characters that the grammar uses. */
#include "probe/spec_private.h"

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
		} else if (!name.depth && strchr(":;@+%=", *p->at)) {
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

/* A file's name, or a version's. */
static bool rule_path(struct spec_parser *p, const char **path)
{
	struct name name = name_begin(p);

	while (!spec_ends_word(*p->at) && !strchr(":;@%", *p->at) &&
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

bool spec_rule_point(struct spec_parser *p, struct spec *spec)
{
	const char *start = p->at;
	bool is_address = str_starts(start, "0x") || str_starts(start, "0X");

	if (!(starts_marker(start) ? rule_marker : is_address ? rule_address : rule_code)(p, spec))
		return false;
	spec->point = spec_text_from(p, start);
	return spec_ends_word(*p->at) ||
	       spec_fail(p, p->at, "expected a space after the probe point");
}
