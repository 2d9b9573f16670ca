/* Constants, as C writes them. */
#include "probe/spec_private.h"

#include <stdlib.h>

static const struct {
	const char *word;
	int number;
} named[] = { { "true", 1 }, { "false", 0 }, { "NULL", 0 }, { "nullptr", 0 } };

static bool is_sign(char c)
{
	return c == '-' || c == '+';
}

bool spec_starts_constant(const char *at)
{
	for (size_t i = 0; i < COUNT(named); i++)
		if (spec_has_word(at, named[i].word))
			return true;
	if (*at == '"' || *at == '\'')
		return true;

	const char *digits = at + is_sign(*at);
	/* -8(%sp) is a read of memory. */
	if (digits > at && *spec_after_name(digits) == '(')
		return false;
	return spec_is_digit(digits[*digits == '.']);
}

static void set_integer(struct expr *expr, uint64_t magnitude, bool is_negative)
{
	expr->kind = EXPR_INTEGER;
	expr->number = (int64_t)(is_negative ? -magnitude : magnitude);
	expr->name = is_negative && magnitude ? "-" : NULL;
}

static bool rule_number_end(struct spec_parser *p, const char *suffixes)
{
	p->at += strspn(p->at, suffixes);
	return !spec_is_name_char(*p->at) || spec_fail(p, p->at, "expected the end of the number");
}

bool spec_rule_integer(struct spec_parser *p, struct expr *expr)
{
	const char *start = p->at;
	uint64_t magnitude;

	p->at += is_sign(*start);
	if (!spec_rule_number(p, 0, "a number", &magnitude))
		return false;
	if (*start == '-' && magnitude > UINT64_C(1) << 63)
		return spec_fail(p, start, "this number does not fit in 64 bits");
	set_integer(expr, magnitude, *start == '-');
	return rule_number_end(p, "uUlL");
}

static bool rule_number(struct spec_parser *p, struct expr *expr)
{
	const char *after = p->at + is_sign(*p->at);
	char *end;

	after += strspn(after, "0123456789");
	if (*after != '.' && *after != 'e' && *after != 'E')
		return spec_rule_integer(p, expr);
	expr->kind = EXPR_REAL;
	expr->real = strtod(p->at, &end);
	p->at = end;
	return rule_number_end(p, "fF");
}

static bool rule_escape_digits(struct spec_parser *p, const char *digits, size_t most, int base,
			       char *byte)
{
	char text[4] = "";
	size_t n = MIN(strspn(p->at, digits), most);

	memcpy(text, p->at, n);

	unsigned long code = strtoul(text, NULL, base);
	if (!n || code > UINT8_MAX)
		return spec_fail(p, p->at, "expected an escape such as \\n, \\\" or \\x1b");
	p->at += n;
	*byte = (char)code;
	return true;
}

/* What follows a backslash. */
static bool rule_escape(struct spec_parser *p, char *byte)
{
	static const char letters[] = "abefnrtv\\\"'", meanings[] = "\a\b\033\f\n\r\t\v\\\"'";
	const char *letter = *p->at ? strchr(letters, *p->at) : NULL;

	if (letter) {
		*byte = meanings[letter - letters];
		p->at++;
		return true;
	}
	if (spec_take(p, "x"))
		return rule_escape_digits(p, "0123456789abcdefABCDEF", 2, 16, byte);
	return rule_escape_digits(p, "01234567", 3, 8, byte);
}

/* As in the kernel's filters, single quotes may hold a string too. */
static bool rule_quoted(struct spec_parser *p, struct expr *expr)
{
	const char *opening = p->at++;
	char *text = arena_alloc(p->arena, strlen(opening));
	size_t n = 0;

	for (; *p->at != *opening; n++) {
		if (!*p->at)
			return spec_fail(p, opening, "this quote is never closed");
		text[n] = *p->at++;
		if (text[n] != '\\')
			continue;
		/* This backslash is a glob's. */
		if (*p->at && strchr("*?[]", *p->at))
			continue;
		if (!rule_escape(p, &text[n]))
			return false;
	}
	p->at++;
	if (*opening == '\'' && n == 1)
		set_integer(expr, (uint8_t)*text, false);
	else
		*expr = (struct expr){ .kind = EXPR_STRING, .name = text, .number = (int64_t)n };
	return true;
}

bool spec_rule_constant(struct spec_parser *p, struct expr *expr)
{
	for (size_t i = 0; i < COUNT(named); i++) {
		if (spec_take_word(p, named[i].word)) {
			set_integer(expr, named[i].number, false);
			return true;
		}
	}
	return *p->at == '"' || *p->at == '\'' ? rule_quoted(p, expr) : rule_number(p, expr);
}
