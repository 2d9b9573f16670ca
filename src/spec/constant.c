/* constant.c - parses numbers, characters and strings, as C writes them, and units. */
#include <math.h>
#include <stdlib.h>

#include "spec/private.h"

static const struct {
	const char *word;
	int number;
} named[] = { { "true", 1 }, { "false", 0 }, { "NULL", 0 }, { "nullptr", 0 } };

static const struct {
	const char *word;
	uint64_t worth;
} units[] = {
	{ "ns", 1 },       { "us", 1000 },     { "ms", NS_PER_MS }, { "s", NS_PER_SECOND },
	{ "K", 1 << 10 },  { "KB", 1 << 10 },  { "KiB", 1 << 10 },  { "k", 1 << 10 },
	{ "M", 1 << 20 },  { "MB", 1 << 20 },  { "MiB", 1 << 20 },  { "G", 1 << 30 },
	{ "GB", 1 << 30 }, { "GiB", 1 << 30 },
};

static bool is_sign(char c)
{
	return c == '-' || c == '+';
}

bool constant_is_named(const char *at)
{
	for (size_t i = 0; i < COUNT(named); i++)
		if (spec_has_word(at, named[i].word))
			return true;
	return false;
}

bool constant_starts(const char *at)
{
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
	expr->is_negative = is_negative && magnitude;
	expr->size = magnitude <= INT32_MAX ? 4 : 8;
	expr->is_unsigned = magnitude > INT64_MAX && !is_negative;
}

static bool rule_number_end(struct spec_parser *p)
{
	return !spec_is_name_char(*p->at) ||
	       spec_advise(p, p->at, "expected the end of the number",
			   "the units are ns, us, ms and s for times, and K, M and G for sizes");
}

/* Gives what the unit is worth, or 0 if none stands there. */
static uint64_t take_unit(struct spec_parser *p)
{
	for (size_t i = 0; i < COUNT(units); i++)
		if (spec_take_word(p, units[i].word))
			return units[i].worth;
	return 0;
}

/* C gives a constant the first type that holds it. Only one in decimal avoids the unsigned ones. */
static void take_suffixes(struct spec_parser *p, uint64_t magnitude, bool is_decimal,
			  struct expr *expr)
{
	size_t n = strspn(p->at, "uUlL");
	bool is_unsigned = strcspn(p->at, "uU") < n, is_long = strcspn(p->at, "lL") < n;
	bool fits_unsigned = magnitude <= UINT32_MAX && (is_unsigned || !is_decimal);

	p->at += n;
	expr->size = !is_long && (magnitude <= INT32_MAX || fits_unsigned) ? 4 : 8;
	expr->is_unsigned |= is_unsigned || (expr->size == 4 && magnitude > INT32_MAX);
}

bool constant_rule_integer(struct spec_parser *p, struct expr *expr)
{
	const char *start = p->at;
	uint64_t magnitude;

	p->at += is_sign(*start);
	bool is_decimal = *p->at != '0';
	if (!spec_rule_number(p, 0, "a number", &magnitude))
		return false;

	uint64_t worth = take_unit(p);
	if ((worth && __builtin_mul_overflow(magnitude, worth, &magnitude)) ||
	    (*start == '-' && magnitude > UINT64_C(1) << 63))
		return spec_fail(p, start, "this number does not fit in 64 bits");
	set_integer(expr, magnitude, *start == '-');
	/* 2s*3 must not overflow. */
	if (worth)
		expr->size = 8;
	else
		take_suffixes(p, magnitude, is_decimal, expr);
	return rule_number_end(p);
}

static bool rule_number(struct spec_parser *p, struct expr *expr)
{
	const char *start = p->at, *after = start + is_sign(*start);
	char *end;

	after += strspn(after, "0123456789");
	if ((*after != '.' && *after != 'e' && *after != 'E') || str_starts(after, ".."))
		return constant_rule_integer(p, expr);

	double real = strtod(start, &end);
	p->at = end;
	uint64_t worth = take_unit(p);
	if (worth) {
		double magnitude = fabs(real) * (double)worth + 0.5;

		if (magnitude >= 0x1p63)
			return spec_fail(p, start, "this number does not fit in 64 bits");
		set_integer(expr, (uint64_t)magnitude, real < 0);
		expr->size = 8;
		return true;
	}
	bool is_single = spec_take(p, "f") || spec_take(p, "F");
	*expr = (struct expr){ .kind = EXPR_REAL, .real = real, .size = is_single ? 4 : 8 };
	return rule_number_end(p);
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

bool constant_rule(struct spec_parser *p, struct expr *expr)
{
	for (size_t i = 0; i < COUNT(named); i++) {
		if (spec_take_word(p, named[i].word)) {
			set_integer(expr, named[i].number, false);
			return true;
		}
	}
	return *p->at == '"' || *p->at == '\'' ? rule_quoted(p, expr) : rule_number(p, expr);
}
