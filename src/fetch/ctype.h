/* ctype.h - the type of an expression. Casts, & and indexing make types that no debug info has. */
#pragma once

#include "dwarf/types.h"
#include "value/value.h"

struct ctype {
	struct die die;             /* zeroed for void, and where `scalar` is set */
	const struct vtype *scalar; /* a type that needs no debug info */
	uint8_t dimension;          /* how many of an array's dimensions have been indexed */
	uint8_t stars;              /* it is so many pointers to the above */
};

enum ctype_kind {
	CTYPE_VOID,
	CTYPE_SCALAR,
	CTYPE_POINTER,
	CTYPE_REFERENCE,
	CTYPE_ARRAY,
	CTYPE_STRUCT, /* classes and unions too */
	CTYPE_FUNCTION,
	CTYPE_OTHER,
};

struct ctype ctype_of(const struct die *variable);
struct ctype ctype_from_die(struct die type);
struct ctype ctype_plain(enum vtype_kind kind, unsigned size);
struct ctype ctype_pointer_to(struct ctype type);

/* A type of C's own, such as "unsigned long" or "uint8_t". False if it is none. */
bool ctype_builtin(const char *name, const struct arch *arch, struct ctype *out);

enum ctype_kind ctype_kind(struct ctype type);
bool ctype_size(struct ctype type, uint64_t *size);

/* What a pointer or reference points to, or an array's element. */
struct ctype ctype_target(struct ctype type);

/* An array's length, or TYPE_UNKNOWN_COUNT. */
uint64_t ctype_count(struct ctype type);

/* A CTYPE_SCALAR or a pointer as a value's type; NULL if no value can hold it. */
const struct vtype *ctype_scalar(struct ctype type, struct arena *a);

/* Plain `char`, whose arrays and pointers are text. With `or_byte`, any one-byte integer. */
bool ctype_is_char(struct ctype type, bool or_byte);

const char *ctype_name(struct ctype type, struct arena *a);
