/* itanium.h - the tree that a C++ symbol is parsed into and printed from. Private to demangling.
 *
 * The grammar is that of the Itanium C++ ABI, section 5.1. A substitution shares an earlier node,
 * so the tree has no cycles but may print exponentially large: the printer has a budget.
 * Template parameters are resolved while printing, as one node can serve several templates. */
#pragma once

#include "base/out.h"
#include "demangle/demangle.h"

enum itanium_kind {
	IT_NAME,       /* text */
	IT_BUILTIN,    /* text; `number` is its one-letter code, if any */
	IT_FORMAT,     /* text, with directives for a, b and c: see itanium_print.c */
	IT_SCOPED,     /* a::b */
	IT_LOCAL,      /* b, inside function a */
	IT_TEMPLATE,   /* a<b> */
	IT_TAGGED,     /* a[abi:b] */
	IT_STRUCTOR,   /* a format, as are the next four */
	IT_CONVERSION, /* operator a */
	IT_SPECIAL,    /* a table, thunk or guard */
	IT_CLONE,      /* a, with suffix b */
	IT_PRIMARY,    /* an expression that needs no parentheses */
	IT_LAMBDA,     /* parameters a, ordinal `number` */
	IT_ENCODING,   /* function named a, of type b */
	IT_LIST,       /* a, then the list b; NULL is the empty list */
	IT_PACK,       /* the list a */
	IT_EXPANSION,  /* a, for each element of the pack in it */
	IT_PACK_SIZE,  /* of the pack in a, or of the list b */
	IT_PARAMETER,  /* template argument `number` */
	IT_FUNCTION,   /* returns a, takes b, throws c; `number` holds qualifiers */
	IT_ARRAY,      /* of a, with bound b */
	IT_QUALIFIED,  /* a, with qualifiers `number` */
	IT_POINTER,    /* to a */
	IT_LVALUE,     /* reference to a */
	IT_RVALUE,     /* reference to a */
	IT_MEMBER,     /* pointer to a member of b, of type a */
	IT_LITERAL,    /* text, of type a; negative if `number` */
};

enum {
	IT_CONST = 1,
	IT_VOLATILE = 2,
	IT_RESTRICT = 4,
	IT_REF_THIS = 8,
	IT_RVALUE_THIS = 16,
};

struct itanium_node {
	enum itanium_kind kind;
	uint32_t number;
	const char *text;
	size_t length;
	const struct itanium_node *a, *b, *c;
};

typedef const struct itanium_node *itanium_ref;

/* Failure sticks: the input then looks empty, and rules give a placeholder rather than NULL. */
struct itanium_parser {
	const char *at;
	struct arena *arena;
	struct {
		itanium_ref *at;
		size_t n, cap;
	} substitutions;
	itanium_ref last_name; /* what a constructor would be called */
	unsigned depth;
	bool bad, in_conversion;
	bool old_scopes, met_ambiguous_scope; /* see scoped_name() in itanium_parse.c */
};

struct itanium_list {
	struct itanium_node *first, *last;
};

static inline bool itanium_is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static inline bool itanium_is_lower(char c)
{
	return c >= 'a' && c <= 'z';
}

static inline bool itanium_sees(const struct itanium_parser *p, const char *code)
{
	for (size_t i = 0; code[i]; i++)
		if (p->at[i] != code[i])
			return false;
	return true;
}

static inline bool itanium_sees_any(const struct itanium_parser *p, const char *letters)
{
	return *p->at && strchr(letters, *p->at);
}

static inline bool itanium_eat(struct itanium_parser *p, const char *code)
{
	if (!itanium_sees(p, code))
		return false;
	p->at += strlen(code);
	return true;
}

itanium_ref itanium_symbol(struct itanium_parser *p);
itanium_ref itanium_name(struct itanium_parser *p);
itanium_ref itanium_last_part(itanium_ref name);   /* without scope, arguments or tags */
itanium_ref itanium_template_of(itanium_ref name); /* NULL unless it ends in arguments */

itanium_ref itanium_type(struct itanium_parser *p);

bool itanium_print(itanium_ref symbol, struct arena *a, struct demangled *out);
