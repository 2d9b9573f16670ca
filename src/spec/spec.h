/* spec.h - parses a probe spec. It looks at no file.
 *
 *   [[GROUP:]EVENT=]POINT [[NAME=]VALUE[:TYPE] ...] [if CONDITION]
 */
#pragma once

#include "base/arena.h"
#include "base/err.h"

enum spec_type_kind {
	SPEC_TYPE_NONE,
	SPEC_TYPE_UNSIGNED,
	SPEC_TYPE_SIGNED,
	SPEC_TYPE_HEX,
	SPEC_TYPE_FLOAT,
	SPEC_TYPE_CHAR,
	SPEC_TYPE_STRING,    /* ustring too */
	SPEC_TYPE_HEX_BYTES, /* :hex */
	SPEC_TYPE_BITS,      /* bWIDTH@SHIFT/SIZE */
};

struct spec_type {
	enum spec_type_kind kind;
	const char *text; /* as typed, or NULL */
	unsigned size;    /* in bytes; 0 for u, s and x, which keep the value's own */
	unsigned bit_width, bit_shift;
	unsigned count; /* TYPE[N], or 0 */
};

enum expr_kind {
	EXPR_NAME,    /* name; it may be qualified: ns::v. main.v is a member of `main` here. */
	EXPR_MEMBER,  /* of.name; the name may be qualified: Base::m */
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
	EXPR_INTEGER,       /* number: 5, -5, \5, 'c', 64K, 5ms */
	EXPR_REAL,          /* real */
	EXPR_STRING,        /* "name"; `number` is its length */
	EXPR_TYPED,         /* of:type, as an operand */
	EXPR_RANGE,         /* of[index..end] */
	EXPR_LIST,          /* list(of, name); the name may be a path: link.next */
	EXPR_AFTER,         /* after(of) */
	EXPR_LENGTH,        /* len(of) */
	EXPR_SIZEOF,        /* sizeof(of); with no `of`, of the type that a cast would name */
	EXPR_UNARY,         /* op of */
	EXPR_BINARY,        /* of op right */
	EXPR_CHOICE,        /* of ? if_so : if_not */
};

enum expr_operator {
	OPERATOR_NONE,
	OPERATOR_OR,
	OPERATOR_AND,
	OPERATOR_NOT,
	OPERATOR_EQ,
	OPERATOR_NE,
	OPERATOR_LT,
	OPERATOR_LE,
	OPERATOR_GT,
	OPERATOR_GE,
	OPERATOR_GLOB, /* a ~ b */
	OPERATOR_BIT_OR,
	OPERATOR_BIT_XOR,
	OPERATOR_BIT_AND,
	OPERATOR_BIT_NOT,
	OPERATOR_SHIFT_LEFT,
	OPERATOR_SHIFT_RIGHT,
	OPERATOR_ADD,
	OPERATOR_SUB,
	OPERATOR_MUL,
	OPERATOR_DIV,
	OPERATOR_MOD,
	OPERATOR_NEGATE,
	OPERATOR_PLUS,
};

/* One tree serves values and conditions. */
struct expr {
	enum expr_kind kind;
	enum expr_operator op;
	/* As typed. An event has the value under this key, so in a condition it leaves out the
	 * brackets that only group. */
	const char *text;
	const char *name;
	int64_t number;
	double real;
	/* A constant's type, by C's rules. */
	uint8_t size;
	bool is_unsigned, is_negative;
	struct spec_type type;
	const struct expr *of;
	union {
		const struct expr *index, *right, *if_so;
	};
	union {
		const struct expr *end, *if_not;
	};
	/* (a)*b is a cast only if `a` is a type, which the parser cannot know. This is what it
	 * means otherwise, or NULL. */
	const struct expr *otherwise;
};

struct spec_value {
	const char *alias; /* NAME=, or NULL */
	const struct expr *expr;
	struct spec_type type;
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
	const struct expr *condition; /* or NULL */
	const char *condition_text;
};

/* A mistake is an ERR_USAGE whose cause shows the text with a caret under the place. */
bool spec_parse(const char *text, struct arena *a, struct spec *out, struct err *e);
bool spec_parse_value(const char *text, struct arena *a, struct spec_value *out, struct err *e);
bool spec_parse_condition(const char *text, struct arena *a, const struct expr **out,
			  struct err *e);

/* A key of --by or its kin. As it stands alone, it needs no brackets around spaces. */
bool spec_parse_key(const char *text, struct arena *a, struct spec_value *out, struct err *e);

/* The text of a value with its :TYPE, which is its key where the plain text is taken. */
const char *spec_operand_key(const struct spec_value *operand, struct arena *a);

/* Whether `holds` is true of `expr`, which may be NULL, or of any part of it. */
bool spec_any_part(const struct expr *expr, bool (*holds)(const struct expr *part));

/* ==, !=, <, <=, >, >= or ~. */
bool spec_is_comparison(const struct expr *expr);

/* &&, || or !. */
static inline bool spec_is_logic(const struct expr *expr)
{
	return expr->op == OPERATOR_AND || expr->op == OPERATOR_OR || expr->op == OPERATOR_NOT;
}

/* Whether one of C's operators gives it, rather than the program or a constant. */
static inline bool spec_is_computed(const struct expr *expr)
{
	return expr->kind == EXPR_UNARY || expr->kind == EXPR_BINARY || expr->kind == EXPR_CHOICE;
}

static inline bool spec_is_nil(const struct expr *expr)
{
	return str_equal(expr->text, "nil") || str_equal(expr->text, "nullopt") ||
	       str_equal(expr->text, "std::nullopt");
}

static inline bool spec_is_constant(const struct expr *expr)
{
	return expr->kind == EXPR_INTEGER || expr->kind == EXPR_REAL || expr->kind == EXPR_STRING;
}

static inline bool spec_is_after(const struct expr *expr)
{
	return expr->kind == EXPR_AFTER;
}

/* A name, or Go's package.Name. */
static inline bool spec_may_be_constant(const struct expr *expr)
{
	return expr->kind == EXPR_NAME ||
	       (expr->kind == EXPR_MEMBER && expr->of->kind == EXPR_NAME);
}

/* The keys of two more values that a condition may need: an operand read as text, to compare it
 * with a string, and the function or enumerator that a name stands for if nothing else has it. */
static inline const char *spec_text_key(const struct expr *operand, struct arena *a)
{
	return arena_printf(a, "%s:string", operand->text);
}

static inline bool spec_is_equality(const struct expr *expr)
{
	return expr->op == OPERATOR_EQ || expr->op == OPERATOR_NE;
}

/* That of a comparison which only the compiler can make: one with a Go interface. */
static inline const char *spec_equality_key(const struct expr *comparison, struct arena *a)
{
	return arena_printf(a, "whether %s", comparison->text);
}

static inline const char *spec_constant_key(const struct expr *name, struct arena *a)
{
	return arena_printf(a, "constant %s", name->text);
}
