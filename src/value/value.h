/* value.h - a finished value: bytes, a status, and a type that needs no debug info. */
#pragma once

#include "base/util.h"

/* Recordings and plan files store these numbers: add at the end only. */
enum value_status {
	VALUE_OK,
	VALUE_OPTIMIZED_OUT,
	VALUE_NULL,
	VALUE_UNREADABLE,
	VALUE_VECTOR_REGISTER,
	VALUE_THREAD_LOCAL,
	VALUE_ENTRY_NOT_SEEN, /* it needs the call's entry, which came before tracing or was lost */
	VALUE_OUTSIDE_WINDOW,
	VALUE_NOT_IN_SCOPE,
	VALUE_NOT_STORED_YET, /* the prologue has not filled its slot */
	VALUE_TOO_LARGE,
	VALUE_UNSUPPORTED,
	VALUE_SYNTHETIC_POINTER,
	VALUE_UNKNOWN,      /* context, after lost events */
	VALUE_OUT_OF_REACH, /* its address is known only after the hit, or lies too many pointers
			       deep */
	VALUE_ZERO_OR_UNREADABLE, /* it read as zero, and failed reads could not be observed */
	/* Its pointer is not followed, since the read could do harm. */
	VALUE_SPARED_USERFAULTFD,
	VALUE_SPARED_DEVICE,
	VALUE_SPARED_UNTOUCHED,
	VALUE_DIVISION_BY_ZERO,
	VALUE_OUT_OF_TIME,     /* a pause or a walk reached its bound */
	VALUE_NOT_PAUSED,      /* it needs a pause, and the thread could not be held */
	VALUE_CHANGED_BY_STEP, /* the probed instruction overwrote it before the pause */
	VALUE_NEEDS_PAUSE,     /* only a reader of live memory can walk to it */
	VALUE_CHANGING,        /* the program kept changing it while it was read */
	VALUE_NO_SUCH_KEY,
	VALUE_CORRUPT,     /* a container whose links loop, or disagree with its size */
	VALUE_NOT_SAMPLED, /* the registers at a watchpoint do not show it */
	VALUE_STATUS_COUNT,
};

/* Stored too: add at the end only. */
enum vtype_kind {
	VT_SIGNED, /* 1 to 16 bytes */
	VT_UNSIGNED,
	VT_HEX,
	VT_BOOL,
	VT_CHAR,  /* one byte: a number in JSON, quoted in text */
	VT_FLOAT, /* 4, 8, 10 (x87) or 16 bytes */
	VT_POINTER,
	VT_ENUM,
	VT_TEXT,   /* char[size]: up to the first NUL */
	VT_STRING, /* a value_head, then `length` bytes, which may hold NULs */
	VT_CODE,   /* a function pointer: a value_head, then its name if known */
	VT_ARRAY,  /* `count` elements */
	VT_SLICE,  /* a value_head, then `length` elements; there is room for `count` */
	VT_STRUCT, /* unions too */
	VT_KIND_COUNT,
};

/* What a VT_STRUCT, or for a duration a VT_SIGNED, stands for. See choice.h. */
enum vtype_form {
	FORM_PLAIN,
	FORM_DURATION, /* nanoseconds */
	FORM_TUPLE,
	/* The first member numbers the live one among the rest, from 0; any other number means
	 * none. */
	FORM_OPTIONAL,
	FORM_VARIANT,
	FORM_RUST_ENUM, /* an enum that names the live variant, and those variants that have fields
			 */
	FORM_INTERFACE, /* the name of its real type, whose address is 0 for nil; and its value */
	FORM_CHARACTER, /* a Unicode code point */
	FORM_COUNT,
};

/* Starts a value whose content lies behind a pointer. It is not aligned: use value_head_at(). */
struct value_head {
	uint64_t address;
	uint32_t length;
	uint8_t is_cut;
	uint8_t status; /* of the content; the address is good whatever this says */
	uint8_t unused[2];
};

struct vtype_member {
	const char *name; /* "" if anonymous: its members then count as the outer type's */
	const struct vtype *type;
	uint32_t offset;             /* in bytes */
	uint8_t bit_shift, bit_size; /* a bit field, from `offset`; bit_size is 0 for others */
};

struct vtype_enumerator {
	const char *name;
	uint64_t value; /* the low `size` bytes count */
};

struct vtype {
	enum vtype_kind kind;
	uint32_t size;  /* in a finished value, head and all */
	bool is_signed; /* VT_CHAR, VT_ENUM */
	bool is_cut;    /* VT_TEXT, VT_ARRAY: the program's is longer. Text with a NUL is whole. */
	uint32_t count; /* of elements, members or enumerators */
	const struct vtype *element;
	const struct vtype_member *members;
	const struct vtype_enumerator *enumerators;
	bool is_hex; /* VT_STRING: its text is two hex digits for each byte of the program's */
	enum vtype_form form;
};

extern const struct vtype value_duration, value_character;

struct field {
	const char *key;  /* its NAME, or else the expression as typed, without :TYPE */
	const char *name; /* a C identifier, unique in its event: what perf would call it */
	const struct vtype *type;
	/* :TYPE was given. Without it, perf's text has unsigned numbers and `char *` in hex. */
	bool is_typed;
	bool is_on_entry; /* at a return: it holds memory as it was when the call began */
};

struct value {
	enum value_status status;
	const uint8_t *bytes; /* type->size of them, if the status is VALUE_OK */
	/* For an aggregate with parts missing, a value_status for each byte; otherwise NULL. */
	const uint8_t *marks;
};

/* A scalar, for comparing, grouping and summing. */
struct value_number {
	bool is_float;
	__int128 integer;
	double real; /* set for integers too */
	/* An unsigned value from 2^127 up is given as a float, and `integer` holds its bits. */
	bool is_huge;
};

static inline struct value_head value_head_at(const uint8_t *bytes)
{
	struct value_head head;

	memcpy(&head, bytes, sizeof(head));
	return head;
}

/* "optimized out", "null", "unreadable", "in a vector register", "thread-local"... */
const char *value_reason(enum value_status status);

/* Its status, or for a string or slice that of its content. */
enum value_status value_shown_status(const struct vtype *type, const struct value *v);

/* False if it is missing or no scalar. A string or function pointer gives its address. */
bool value_number(const struct vtype *type, const struct value *v, struct value_number *out);

/* The content of text or a string, or a function pointer's name. False if there is none. */
bool value_text(const struct vtype *type, const struct value *v, struct bytes *out);

/* The content of an array or slice of one-byte integers. False if it is none, or any is missing. */
bool value_bytes(const struct vtype *type, const struct value *v, struct bytes *out);

/* Whether it, or any part of it, was cut. */
bool value_is_cut(const struct vtype *type, const struct value *v);

/* A shared type for a plain scalar: VT_SIGNED to VT_POINTER. NULL if there is no such size.
 * Its VT_CHAR is unsigned. */
const struct vtype *value_scalar_type(enum vtype_kind kind, unsigned size);

/* Either name may be qualified, as in State::OPEN. NULL if the type has none such, or is no enum.
 */
const struct vtype_enumerator *value_enumerator_named(const struct vtype *type, const char *name);

bool value_types_equal(const struct vtype *a, const struct vtype *b);

/* Whether it, or any part of it, is missing. */
bool value_has_missing(const struct vtype *type, const struct value *v);

/* The functions below take a value whose shown status is VALUE_OK. */

/* Whether it was cut itself, whatever its parts were. */
bool value_ends_early(const struct vtype *type, const struct value *v);

/* The bits of an integer, character, pointer or enum, sign-extended if its type is signed. */
unsigned __int128 value_bits(const struct vtype *type, const uint8_t *bytes);

/* The parts of an array or slice. */
size_t value_count(const struct vtype *type, const struct value *v);
struct value value_element(const struct vtype *type, const struct value *v, size_t i);

/* A bit field is widened into `room`. */
struct value value_member(const struct vtype_member *member, const struct value *v,
			  uint8_t room[16]);

static inline bool value_type_is_signed(const struct vtype *type)
{
	return type->kind == VT_SIGNED ||
	       (type->is_signed && (type->kind == VT_CHAR || type->kind == VT_ENUM));
}

/* Characters, enums and pointers count. */
static inline bool value_type_is_integer(const struct vtype *type)
{
	return type->kind == VT_SIGNED || type->kind == VT_UNSIGNED || type->kind == VT_HEX ||
	       type->kind == VT_BOOL || type->kind == VT_CHAR || type->kind == VT_POINTER ||
	       type->kind == VT_ENUM;
}

static inline bool value_type_is_number(const struct vtype *type)
{
	return type->kind == VT_FLOAT || value_type_is_integer(type);
}

static inline bool value_type_is_bytes(const struct vtype *type)
{
	return (type->kind == VT_SLICE || type->kind == VT_ARRAY) && type->element->size == 1 &&
	       value_type_is_integer(type->element);
}

static inline bool value_member_is_flattened(const struct vtype_member *member)
{
	return !*member->name && member->type->kind == VT_STRUCT;
}
