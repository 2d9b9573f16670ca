/* private.h - what the parts of the spec parser share. Each rule takes its text and moves on,
 * or notes a mistake and gives false or NULL. */
#pragma once

#include <ctype.h>

#include "spec/spec.h"

struct spec_parser {
	const char *text, *at;
	struct arena *arena;
	unsigned depth;
	unsigned operators; /* of the expression so far */
	bool is_enclosed;   /* in brackets or a condition, where spaces end nothing */
	bool wants_colon;   /* between the '?' and ':' of a choice, where ':' starts no type */
	const struct expr *bracketed; /* the latest expression that stood in brackets of its own */
	const char *mistake_at, *mistake, *remedy;
};

/* Of several tries at the same text, the mistake that got furthest is kept. */
void spec_note_mistake(struct spec_parser *p, const char *at, const char *mistake,
		       const char *remedy);

static inline bool spec_fail(struct spec_parser *p, const char *at, const char *mistake)
{
	spec_note_mistake(p, at, mistake, NULL);
	return false;
}

static inline bool spec_advise(struct spec_parser *p, const char *at, const char *mistake,
			       const char *remedy)
{
	spec_note_mistake(p, at, mistake, remedy);
	return false;
}

static inline bool spec_is_space(char c)
{
	return c == ' ' || (c >= '\t' && c <= '\r');
}

static inline bool spec_is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static inline bool spec_ends_word(char c)
{
	return !c || spec_is_space(c);
}

/* Go and Rust names may hold any letter. */
static inline bool spec_is_name_char(char c)
{
	return isalnum((unsigned char)c) || c == '_' || c == '$' || (unsigned char)c >= 0x80;
}

const char *spec_after_spaces(const char *at);
const char *spec_after_name(const char *at);

/* Whether `word` stands at `at`, and not as the start of a longer name. */
bool spec_has_word(const char *at, const char *word);

bool spec_take(struct spec_parser *p, const char *token);
bool spec_take_word(struct spec_parser *p, const char *word);
bool spec_expect(struct spec_parser *p, const char *token);

/* Goes one level down. The caller puts `depth` back. */
bool spec_descend(struct spec_parser *p);

/* The text from `start` to the parser's place. */
const char *spec_text_from(struct spec_parser *p, const char *start);

/* `base` is 10, or 0 for any of C's. `what` is for the message. */
bool spec_rule_number(struct spec_parser *p, int base, const char *what, uint64_t *number);

bool constant_starts(const char *at);
bool constant_is_named(const char *at); /* true, NULL... */
bool constant_rule(struct spec_parser *p, struct expr *expr);
bool constant_rule_integer(struct spec_parser *p, struct expr *expr);

bool spec_rule_typed_value(struct spec_parser *p, struct spec_value *value);
const struct expr *spec_rule_condition(struct spec_parser *p);
