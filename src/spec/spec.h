/* spec.h - parses a probe spec. It looks at no file.
 *
 *   [[GROUP:]EVENT=]POINT [[NAME=]VALUE[:TYPE] ...] [if CONDITION]
 */
#pragma once

#include "base/arena.h"
#include "base/err.h"

enum expr_kind {
	EXPR_NAME,    /* name; it may be qualified: ns::v. main.v is a member of `main` here. */
	EXPR_MEMBER,  /* of.name */
	EXPR_ARROW,   /* of->name */
	EXPR_INDEX,   /* of[index] */
	EXPR_DEREF,   /* *of */
	EXPR_ADDRESS, /* &of */
	EXPR_CAST, /* (name *...)of: `name` is "struct s" or "unsigned long", with `number` stars */
	EXPR_ARG,  /* $argN: number, from 1 */
	EXPR_RETVAL,
	EXPR_PARAMS,
	EXPR_VARS,
	EXPR_COMM,
	EXPR_REGISTER,      /* %name */
	EXPR_MEMORY,        /* +number(of), -number(of), +unumber(of) */
	EXPR_STACK,         /* $stack */
	EXPR_STACK_SLOT,    /* $stackN: number */
	EXPR_ABSOLUTE,      /* @number */
	EXPR_FILE_RELATIVE, /* @+number */
	EXPR_INTEGER, /* \number; bare in an index or condition, 'c' too. name is "-" if negative.
		       */
	EXPR_REAL,    /* real, in a condition */
	EXPR_STRING,  /* "name", in a condition; `number` is its length */
};

struct expr {
	enum expr_kind kind;
	const char *text; /* as typed */
	const char *name;
	int64_t number;
	double real;
	const struct expr *of, *index;
};

enum spec_type_kind {
	SPEC_TYPE_NONE,
	SPEC_TYPE_UNSIGNED,
	SPEC_TYPE_SIGNED,
	SPEC_TYPE_HEX,
	SPEC_TYPE_FLOAT,
	SPEC_TYPE_CHAR,
	SPEC_TYPE_STRING, /* ustring too */
	SPEC_TYPE_BITS,   /* bWIDTH@SHIFT/SIZE */
};

struct spec_type {
	enum spec_type_kind kind;
	const char *text; /* as typed, or NULL */
	unsigned size;    /* in bytes; 0 for u, s and x, which keep the value's own */
	unsigned bit_width, bit_shift;
	unsigned count; /* TYPE[N], or 0 */
};

struct spec_value {
	const char *alias; /* NAME=, or NULL */
	const struct expr *expr;
	struct spec_type type;
};

enum cond_kind {
	COND_OR, /* left, right */
	COND_AND,
	COND_NOT,  /* left */
	COND_TRUE, /* `a` alone: it is not zero */
	COND_EQ,   /* a, b */
	COND_NE,
	COND_LT,
	COND_LE,
	COND_GT,
	COND_GE,
	COND_BITS, /* a & b is not zero */
	COND_GLOB, /* a ~ b */
};

struct cond {
	enum cond_kind kind;
	const struct cond *left, *right;
	struct spec_value a, b; /* they have no alias */
};

enum spec_place {
	SPEC_ENTRY, /* FUNC, FUNC@SRC */
	SPEC_RETURN,
	SPEC_OFFSET,  /* FUNC+offset */
	SPEC_LINE,    /* FUNC:line, counted from the function's first; SRC:line, with no function */
	SPEC_PATTERN, /* FUNC;pattern or SRC;pattern */
	SPEC_ADDRESS, /* 0xoffset; `0x...%return` is SPEC_RETURN with no function */
	SPEC_MARKER, /* provider, marker; both may be globs, and "sdt_" is taken off the provider */
};

struct spec {
	const char *text;          /* all of it */
	const char *point;         /* POINT as typed */
	const char *group, *event; /* each may be NULL */
	enum spec_place place;
	/* Without quotes or backslashes. It may be a glob, and may end in a parameter list. */
	const char *function;
	const char
		*version; /* FUNC@VERSION or FUNC@@VERSION where that is no file's name; or NULL */
	const char *source, *pattern, *provider, *marker;
	uint64_t offset;
	uint32_t line;
	struct {
		struct spec_value *at;
		size_t n, cap;
	} values;
	const struct cond *condition; /* or NULL */
	const char *condition_text;
};

/* A mistake is an ERR_USAGE whose cause shows the text with a caret under the place. */
bool spec_parse(const char *text, struct arena *a, struct spec *out, struct err *e);
bool spec_parse_value(const char *text, struct arena *a, struct spec_value *out, struct err *e);
bool spec_parse_condition(const char *text, struct arena *a, const struct cond **out,
			  struct err *e);

/* The text of a condition's operand, with its :TYPE: the key under which its value is found. */
const char *spec_operand_key(const struct spec_value *operand, struct arena *a);

static inline bool spec_is_constant(const struct expr *expr)
{
	return expr->kind == EXPR_INTEGER || expr->kind == EXPR_REAL || expr->kind == EXPR_STRING;
}
