#include "value/value.h"

#include <math.h>

#include "value/choice.h"

#define HEAD sizeof(struct value_head)

typedef unsigned __int128 wide;

const struct vtype value_duration = { .kind = VT_SIGNED, .size = 8, .form = FORM_DURATION };
const struct vtype value_character = { .kind = VT_UNSIGNED, .size = 4, .form = FORM_CHARACTER };

const char *value_reason(enum value_status status)
{
	static const char *const reasons[VALUE_STATUS_COUNT] = {
		[VALUE_OK] = "ok",
		[VALUE_OPTIMIZED_OUT] = "optimized out",
		[VALUE_NULL] = "null",
		[VALUE_UNREADABLE] = "unreadable",
		[VALUE_VECTOR_REGISTER] = "in a vector register",
		[VALUE_THREAD_LOCAL] = "thread-local",
		[VALUE_ENTRY_NOT_SEEN] = "entry not seen",
		[VALUE_OUTSIDE_WINDOW] = "outside the window",
		[VALUE_NOT_IN_SCOPE] = "not in scope",
		[VALUE_NOT_STORED_YET] = "not stored yet",
		[VALUE_TOO_LARGE] = "too large",
		[VALUE_UNSUPPORTED] = "unsupported",
		[VALUE_SYNTHETIC_POINTER] = "synthetic pointer",
		[VALUE_UNKNOWN] = "unknown",
		[VALUE_OUT_OF_REACH] = "out of reach",
		[VALUE_DIVISION_BY_ZERO] = "division by zero",
		[VALUE_ZERO_OR_UNREADABLE] = "zero or unreadable",
		[VALUE_SPARED_USERFAULTFD] = "not read: userfaultfd",
		[VALUE_OUT_OF_TIME] = "out of time",
		[VALUE_NOT_PAUSED] = "not paused",
		[VALUE_CHANGED_BY_STEP] = "changed before the pause",
		[VALUE_NEEDS_PAUSE] = "needs --pause",
		[VALUE_CHANGING] = "changing",
		[VALUE_NO_SUCH_KEY] = "no such key",
		[VALUE_CORRUPT] = "corrupt",
		[VALUE_NOT_SAMPLED] = "not in a register",
		[VALUE_SPARED_DEVICE] = "not read: device mapping",
		[VALUE_SPARED_UNTOUCHED] = "not read: untouched pages",
	};

	return reasons[(unsigned)status < VALUE_STATUS_COUNT ? status : VALUE_UNKNOWN];
}

static enum value_status first_mark(const uint8_t *marks, size_t n)
{
	for (size_t i = 0; marks && i < n; i++)
		if (marks[i] != VALUE_OK)
			return marks[i];
	return VALUE_OK;
}

/* An aggregate is missing as a whole only if all of it is, for one reason. */
static enum value_status common_mark(const uint8_t *marks, size_t n)
{
	for (size_t i = 1; i < n; i++)
		if (marks[i] != marks[0])
			return VALUE_OK;
	return n ? marks[0] : VALUE_OK;
}

static size_t text_length(const struct vtype *type, const uint8_t *bytes)
{
	return strnlen((const char *)bytes, type->size);
}

static size_t string_length(const struct vtype *type, const uint8_t *bytes)
{
	return MIN(value_head_at(bytes).length, type->size - HEAD);
}

/* Its status by its marks, leaving aside what a head points to. */
static enum value_status own_status(const struct vtype *type, const struct value *v)
{
	if (v->status != VALUE_OK || !v->marks)
		return v->status;
	switch (type->kind) {
	case VT_ARRAY:
	case VT_STRUCT:
		return common_mark(v->marks, type->size);
	case VT_TEXT:
		return first_mark(v->marks, MIN(text_length(type, v->bytes) + 1, type->size));
	case VT_STRING:
	case VT_CODE:
	case VT_SLICE:
		return first_mark(v->marks, HEAD);
	default:
		return first_mark(v->marks, type->size);
	}
}

enum value_status value_shown_status(const struct vtype *type, const struct value *v)
{
	if (choice_hides_others(type)) {
		struct value held = *v;
		const struct vtype *inner = choice_open(type, &held);

		return inner == type ? choice_status(type, v) : value_shown_status(inner, &held);
	}

	enum value_status status = own_status(type, v);

	if (status != VALUE_OK || (type->kind != VT_STRING && type->kind != VT_SLICE))
		return status;
	status = value_head_at(v->bytes).status;
	if (status == VALUE_OK && type->kind == VT_STRING && v->marks)
		return first_mark(v->marks + HEAD, string_length(type, v->bytes));
	return status;
}

wide value_bits(const struct vtype *type, const uint8_t *bytes)
{
	unsigned size = type->size;
	wide bits = load_le(bytes, size);

	if (size > 8)
		bits |= (wide)load_le(bytes + 8, size - 8) << 64;
	if (size && size < 16 && value_type_is_signed(type) && bytes[size - 1] >> 7)
		bits |= ~(wide)0 << size * 8;
	return bits;
}

/* x87 and binary128 share the 16 bits of sign and exponent, and differ in the significand. */
static double long_float(const uint8_t *bytes, unsigned size)
{
	unsigned top = (unsigned)load_le(bytes + size - 2, 2), biased = top & 0x7fff;
	unsigned fraction_bits = size == 10 ? 63 : 112;
	wide significand = load_le(bytes, 8), leading = (wide)1 << fraction_bits;
	double magnitude;

	if (size == 16)
		significand |= (wide)load_le(bytes + 8, 6) << 64 | (biased ? leading : 0);
	if (biased == 0x7fff || (biased && significand < leading))
		magnitude = significand == leading ? INFINITY : NAN;
	else
		magnitude = ldexp((double)significand, (int)biased - 16383 - (int)fraction_bits);
	return top >> 15 ? -magnitude : magnitude;
}

static double float_at(const uint8_t *bytes, unsigned size)
{
	float single;
	double real;

	if (size == sizeof(single)) {
		memcpy(&single, bytes, sizeof(single));
		return single;
	}
	if (size == sizeof(real)) {
		memcpy(&real, bytes, sizeof(real));
		return real;
	}
	return size == 10 || size == 16 ? long_float(bytes, size) : NAN;
}

bool value_number(const struct vtype *type, const struct value *v, struct value_number *out)
{
	struct value held = *v;
	wide bits;

	type = choice_open(type, &held);
	v = &held;
	if (own_status(type, v) != VALUE_OK)
		return false;
	switch (type->kind) {
	case VT_TEXT:
	case VT_ARRAY:
	case VT_SLICE:
	case VT_STRUCT:
		return false;
	case VT_FLOAT:
		*out = (struct value_number){ .is_float = true,
					      .integer = 0,
					      .real = float_at(v->bytes, type->size) };
		return true;
	case VT_STRING:
	case VT_CODE:
		bits = value_head_at(v->bytes).address;
		break;
	default:
		bits = value_bits(type, v->bytes);
	}
	if (bits >> 127 && !value_type_is_signed(type)) {
		*out = (struct value_number){ .is_float = true,
					      .integer = (__int128)bits,
					      .real = (double)bits,
					      .is_huge = true };
		return true;
	}
	__int128 integer = (__int128)bits;
	/* The narrow conversion is one instruction; the wide one is a call. */
	double real = integer == (int64_t)integer ? (double)(int64_t)integer : (double)integer;
	*out = (struct value_number){ .is_float = false, .integer = integer, .real = real };
	return true;
}

bool value_text(const struct vtype *type, const struct value *v, struct bytes *out)
{
	struct value held = *v;

	type = choice_open(type, &held);
	v = &held;
	if (value_shown_status(type, v) != VALUE_OK)
		return false;
	if (type->kind == VT_TEXT) {
		*out = (struct bytes){ v->bytes, text_length(type, v->bytes) };
		return true;
	}
	if (type->kind != VT_STRING && type->kind != VT_CODE)
		return false;
	*out = (struct bytes){ v->bytes + HEAD, string_length(type, v->bytes) };
	return type->kind == VT_STRING || (out->n && value_head_at(v->bytes).status == VALUE_OK);
}

size_t value_count(const struct vtype *type, const struct value *v)
{
	size_t count = type->count, room = type->size, each = type->element->size;

	if (type->kind == VT_SLICE) {
		count = MIN(count, value_head_at(v->bytes).length);
		room -= HEAD;
	}
	return count * each <= room ? count : room / each;
}

static struct value part_at(const struct value *v, size_t offset)
{
	return (struct value){ VALUE_OK, v->bytes + offset, v->marks ? v->marks + offset : NULL };
}

struct value value_element(const struct vtype *type, const struct value *v, size_t i)
{
	return part_at(v, (type->kind == VT_SLICE ? HEAD : 0) + i * type->element->size);
}

bool value_bytes(const struct vtype *type, const struct value *v, struct bytes *out)
{
	if (!value_type_is_bytes(type) || value_has_missing(type, v))
		return false;
	*out = (struct bytes){ value_element(type, v, 0).bytes, value_count(type, v) };
	return true;
}

struct value value_member(const struct vtype_member *member, const struct value *v,
			  uint8_t room[16])
{
	struct value part = part_at(v, member->offset);
	unsigned first = member->bit_shift, end = first + member->bit_size;

	if (!member->bit_size)
		return part;

	bool is_negative = value_type_is_signed(member->type) &&
			   part.bytes[(end - 1) / 8] >> (end - 1) % 8 & 1;
	wide bits = is_negative ? ~(wide)0 : 0;
	for (unsigned i = end; i-- > first;)
		bits = bits << 1 | (part.bytes[i / 8] >> i % 8 & 1);
	memcpy(room, &bits, sizeof(bits));

	const uint8_t *marks = part.marks ? part.marks + first / 8 : NULL;
	return (struct value){ first_mark(marks, (end + 7) / 8 - first / 8), room, NULL };
}

bool value_ends_early(const struct vtype *type, const struct value *v)
{
	struct value_head head;

	switch (type->kind) {
	case VT_TEXT:
		return type->is_cut && text_length(type, v->bytes) == type->size;
	case VT_ARRAY:
		return type->is_cut;
	case VT_STRING:
	case VT_CODE:
		head = value_head_at(v->bytes);
		return head.is_cut || head.length > type->size - HEAD;
	case VT_SLICE:
		head = value_head_at(v->bytes);
		return head.is_cut || head.length > value_count(type, v);
	default:
		return false;
	}
}

typedef bool value_test(const struct vtype *type, const struct value *v);

static bool any_part(const struct vtype *type, const struct value *v, value_test *test)
{
	if (choice_hides_others(type)) {
		struct value part;
		const struct vtype_member *live = choice_live(type, v, &part);

		return live && test(live->type, &part);
	}
	if (type->kind == VT_STRUCT) {
		for (uint32_t i = 0; i < type->count; i++) {
			uint8_t room[16];
			struct value part = value_member(&type->members[i], v, room);

			if (test(type->members[i].type, &part))
				return true;
		}
	} else if (type->kind == VT_ARRAY || type->kind == VT_SLICE) {
		for (size_t i = 0, n = value_count(type, v); i < n; i++) {
			struct value part = value_element(type, v, i);

			if (test(type->element, &part))
				return true;
		}
	}
	return false;
}

bool value_is_cut(const struct vtype *type, const struct value *v)
{
	return value_shown_status(type, v) == VALUE_OK &&
	       (value_ends_early(type, v) || any_part(type, v, value_is_cut));
}

bool value_has_missing(const struct vtype *type, const struct value *v)
{
	return value_shown_status(type, v) != VALUE_OK || any_part(type, v, value_has_missing);
}

const struct vtype *value_scalar_type(enum vtype_kind kind, unsigned size)
{
	static const struct vtype types[VT_POINTER + 1][5] = {
#define EVERY_SIZE(k) [k] = { { k, 1 }, { k, 2 }, { k, 4 }, { k, 8 }, { k, 16 } }
		EVERY_SIZE(VT_SIGNED),
		EVERY_SIZE(VT_UNSIGNED),
		EVERY_SIZE(VT_HEX),
		EVERY_SIZE(VT_BOOL),
#undef EVERY_SIZE
		[VT_CHAR] = { { VT_CHAR, 1 } },
		[VT_FLOAT] = { { VT_FLOAT, 4 },
			       { VT_FLOAT, 8 },
			       { VT_FLOAT, 10 },
			       { VT_FLOAT, 16 } },
		[VT_POINTER] = { { VT_POINTER, 4 }, { VT_POINTER, 8 } },
	};

	for (size_t i = 0; size && kind <= VT_POINTER && i < COUNT(types[0]); i++)
		if (types[kind][i].size == size)
			return &types[kind][i];
	return NULL;
}

static const char *unqualified(const char *name)
{
	const char *colon = strrchr(name, ':');

	return colon ? colon + 1 : name;
}

const struct vtype_enumerator *value_enumerator_named(const struct vtype *type, const char *name)
{
	for (uint32_t i = 0; type->kind == VT_ENUM && i < type->count; i++)
		if (str_equal(unqualified(type->enumerators[i].name), unqualified(name)))
			return &type->enumerators[i];
	return NULL;
}

static bool members_equal(const struct vtype_member *a, const struct vtype_member *b, size_t n)
{
	for (; n--; a++, b++)
		if (a->offset != b->offset || a->bit_shift != b->bit_shift ||
		    a->bit_size != b->bit_size || !str_equal(a->name, b->name) ||
		    !value_types_equal(a->type, b->type))
			return false;
	return true;
}

static bool enumerators_equal(const struct vtype *a, const struct vtype *b)
{
	for (uint32_t i = 0; i < a->count; i++)
		if (bits_low(a->enumerators[i].value ^ b->enumerators[i].value, a->size * 8) ||
		    !str_equal(a->enumerators[i].name, b->enumerators[i].name))
			return false;
	return true;
}

bool value_types_equal(const struct vtype *a, const struct vtype *b)
{
	if (a == b)
		return true;
	if (a->kind != b->kind || a->size != b->size || a->is_hex != b->is_hex ||
	    a->form != b->form || value_type_is_signed(a) != value_type_is_signed(b))
		return false;
	switch (a->kind) {
	case VT_ENUM:
		return a->count == b->count && enumerators_equal(a, b);
	case VT_TEXT:
		return a->is_cut == b->is_cut;
	case VT_ARRAY:
	case VT_SLICE:
		return a->is_cut == b->is_cut && a->count == b->count &&
		       value_types_equal(a->element, b->element);
	case VT_STRUCT:
		return a->count == b->count && members_equal(a->members, b->members, a->count);
	default:
		return true;
	}
}
