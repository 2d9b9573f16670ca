/* The outline of a spec, and the reporting of mistakes. Points, values, constants and conditions
 * each have a file of their own. */
#include "probe/spec_private.h"

#include <errno.h>
#include <stdlib.h>

#include "base/out.h"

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
	return spec_advise(p, p->at, "expected the end of the value",
			   strchr("<>&~", *p->at)
				   ? "write 'if' before a condition"
				   : "put spaces between values; they take no arithmetic");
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

static bool rule_whole_condition(struct spec_parser *p, const struct cond **condition)
{
	*condition = spec_rule_condition(p);
	return *condition && rule_end(p, "expected '&&', '||' or the end of the condition");
}

static const char *trimmed(const char *text, struct arena *a)
{
	const char *start = spec_after_spaces(text), *end = start + strlen(start);

	while (end > start && spec_is_space(end[-1]))
		end--;
	return arena_strndup(a, start, end - start);
}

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

static struct spec_parser parser_over(const char *text, struct arena *a)
{
	return (struct spec_parser){ .text = text, .at = spec_after_spaces(text), .arena = a };
}

bool spec_parse(const char *text, struct arena *a, struct spec *out, struct err *e)
{
	struct spec_parser p = parser_over(text, a);

	*out = (struct spec){ .text = arena_strdup(a, text) };
	return rule_spec(&p, out) || report(&p, e);
}

bool spec_parse_value(const char *text, struct arena *a, struct spec_value *out, struct err *e)
{
	struct spec_parser p = parser_over(text, a);

	*out = (struct spec_value){ 0 };
	return (rule_named_value(&p, out) && rule_end(&p, "expected only one value")) ||
	       report(&p, e);
}

bool spec_parse_condition(const char *text, struct arena *a, const struct cond **out, struct err *e)
{
	struct spec_parser p = parser_over(text, a);

	return rule_whole_condition(&p, out) || report(&p, e);
}

const char *spec_operand_key(const struct spec_value *operand, struct arena *a)
{
	if (!operand->type.text)
		return operand->expr->text;
	return arena_printf(a, "%s:%s", operand->expr->text, operand->type.text);
}
