#include "fetch/ctype.h"

#define MAX_ENUMERATORS 4096

struct ctype ctype_from_die(struct die type)
{
	return (struct ctype){ .die = type };
}

struct ctype ctype_of(const struct die *variable)
{
	return ctype_from_die(types_of(variable));
}

struct ctype ctype_plain(enum vtype_kind kind, unsigned size)
{
	return (struct ctype){ .scalar = value_scalar_type(kind, size) };
}

struct ctype ctype_pointer_to(struct ctype type)
{
	type.stars++;
	return type;
}

bool ctype_builtin(const char *name, const struct arch *arch, struct ctype *out)
{
	static const struct {
		const char *names; /* each between bars */
		enum vtype_kind kind;
		unsigned size;
	} builtins[] = {
		{ "|char|", VT_CHAR, 1 },
		{ "|bool|_Bool|", VT_BOOL, 1 },
		{ "|signed char|int8_t|", VT_SIGNED, 1 },
		{ "|unsigned char|uint8_t|", VT_UNSIGNED, 1 },
		{ "|short|short int|signed short|int16_t|", VT_SIGNED, 2 },
		{ "|unsigned short|unsigned short int|uint16_t|", VT_UNSIGNED, 2 },
		{ "|int|signed|signed int|int32_t|", VT_SIGNED, 4 },
		{ "|unsigned|unsigned int|uint32_t|", VT_UNSIGNED, 4 },
		{ "|long|long int|long long|long long int|signed "
		  "long|int64_t|ssize_t|intptr_t|ptrdiff_t|",
		  VT_SIGNED, 8 },
		{ "|unsigned long|unsigned long int|unsigned long long|long unsigned "
		  "int|uint64_t|size_t|uintptr_t|",
		  VT_UNSIGNED, 8 },
		{ "|float|", VT_FLOAT, 4 },
		{ "|double|", VT_FLOAT, 8 },
	};
	static const struct vtype unsigned_char = { .kind = VT_CHAR, .size = 1 },
				  signed_char = { VT_CHAR, 1, true };
	size_t length = strlen(name);

	*out = (struct ctype){ 0 };
	for (size_t i = 0; i < COUNT(builtins); i++) {
		for (const char *bar = builtins[i].names; bar[1]; bar = strchr(bar + 1, '|')) {
			if (strncmp(bar + 1, name, length) != 0 || bar[1 + length] != '|')
				continue;
			*out = ctype_plain(builtins[i].kind, builtins[i].size);
			if (builtins[i].kind == VT_CHAR)
				out->scalar = arch == &arch_arm64 ? &unsigned_char : &signed_char;
			return true;
		}
	}
	return str_equal(name, "void");
}

enum ctype_kind ctype_kind(struct ctype type)
{
	if (type.stars)
		return CTYPE_POINTER;
	if (type.scalar)
		return CTYPE_SCALAR;

	switch (types_peel(&type.die).tag) {
	case 0:
		return CTYPE_VOID;
	case DW_TAG_base_type:
	case DW_TAG_subrange_type:
	case DW_TAG_enumeration_type:
		return CTYPE_SCALAR;
	case DW_TAG_unspecified_type: /* nullptr's */
	case DW_TAG_pointer_type:
		return CTYPE_POINTER;
	case DW_TAG_reference_type:
	case DW_TAG_rvalue_reference_type:
		return CTYPE_REFERENCE;
	case DW_TAG_array_type:
		return CTYPE_ARRAY;
	case DW_TAG_structure_type:
	case DW_TAG_class_type:
	case DW_TAG_union_type:
		return CTYPE_STRUCT;
	case DW_TAG_subroutine_type:
		return CTYPE_FUNCTION;
	default:
		return CTYPE_OTHER;
	}
}

struct ctype ctype_target(struct ctype type)
{
	uint64_t counts[TYPE_MAX_DIMENSIONS];

	if (type.stars) {
		type.stars--;
		return type;
	}
	struct die peeled = types_peel(&type.die);
	if (peeled.tag == DW_TAG_array_type &&
	    type.dimension + 1u < types_dimensions(&peeled, counts)) {
		type.dimension++;
		return type;
	}
	return ctype_of(&peeled);
}

uint64_t ctype_count(struct ctype type)
{
	struct die array = types_peel(&type.die);
	uint64_t counts[TYPE_MAX_DIMENSIONS];

	return type.dimension < types_dimensions(&array, counts) ? counts[type.dimension]
								 : TYPE_UNKNOWN_COUNT;
}

bool ctype_size(struct ctype type, uint64_t *size)
{
	enum ctype_kind kind = ctype_kind(type);

	if (kind == CTYPE_POINTER || kind == CTYPE_REFERENCE || type.scalar) {
		*size = kind == CTYPE_SCALAR ? type.scalar->size : 8;
		return true;
	}
	if (!type.dimension)
		return kind != CTYPE_VOID && types_size(&type.die, size);

	uint64_t count = ctype_count(type);
	return count != TYPE_UNKNOWN_COUNT && ctype_size(ctype_target(type), size) &&
	       !__builtin_mul_overflow(*size, count, size);
}

bool ctype_is_char(struct ctype type, bool or_byte)
{
	struct die base = types_peel(&type.die);
	uint64_t size;

	if (ctype_kind(type) != CTYPE_SCALAR || !ctype_size(type, &size) || size != 1)
		return false;
	if (or_byte || type.scalar)
		return or_byte || type.scalar->kind == VT_CHAR;

	const char *name = die_name(&base);
	return name && (str_equal(name, "char") || str_equal(name, "char8_t"));
}

static const struct vtype *enum_type(const struct die *die, uint32_t size, struct arena *a)
{
	struct vtype *type = ARENA_NEW(a, struct vtype);
	struct {
		struct vtype_enumerator *at;
		size_t n, cap;
	} list = { 0 };
	struct die child;
	uint64_t value;

	DIE_EACH_CHILD(child, die)
	{
		if (child.tag == DW_TAG_enumerator && die_name(&child) &&
		    list.n < MAX_ENUMERATORS && die_number(&child, DW_AT_const_value, &value))
			*ARENA_PUSH(a, &list) =
				(struct vtype_enumerator){ arena_strdup(a, die_name(&child)),
							   bits_low(value, size * 8) };
	}
	*type = (struct vtype){ .kind = VT_ENUM,
				.size = size,
				.is_signed = types_is_signed(die),
				.count = (uint32_t)list.n,
				.enumerators = list.at };
	return type;
}

static const struct vtype *float_type(const struct die *die, uint64_t size)
{
	const char *name = die_name(die) ? die_name(die) : "";

	/* x86 keeps an 80-bit number in 16 bytes, and only its name tells it from a real quad. */
	if (size == 16 && !strstr(name, "128") && dwarf_arch(die->unit->dwarf) == &arch_x86_64)
		size = 10;
	return value_scalar_type(VT_FLOAT, (unsigned)size);
}

const struct vtype *ctype_scalar(struct ctype type, struct arena *a)
{
	static const struct vtype chars[] = { { VT_CHAR, 1, false }, { VT_CHAR, 1, true } };
	uint64_t size, encoding = 0;

	if (ctype_kind(type) != CTYPE_SCALAR)
		return value_scalar_type(VT_POINTER, 8);
	if (type.scalar)
		return type.scalar;

	struct die die = types_complete(&type.die);
	if (!types_size(&die, &size) || !size || size > 16)
		return NULL;
	if (die.tag == DW_TAG_enumeration_type && size <= 8)
		return enum_type(&die, (uint32_t)size, a);
	if (ctype_is_char(type, false))
		return &chars[types_is_signed(&die)];

	if (size == 8 && die_name(&die) && str_equal(die_name(&die), "time.Duration"))
		return &value_duration;

	die_number(&die, DW_AT_encoding, &encoding);
	if (encoding == DW_ATE_UTF && size == 4 && die.unit->language == DW_LANG_Rust)
		return &value_character;
	switch (encoding) {
	case DW_ATE_float:
		return float_type(&die, size);
	case DW_ATE_boolean:
		return value_scalar_type(VT_BOOL, (unsigned)size);
	case DW_ATE_address:
		return value_scalar_type(VT_HEX, (unsigned)size);
	case 0:
	case DW_ATE_signed:
	case DW_ATE_signed_char:
	case DW_ATE_unsigned:
	case DW_ATE_unsigned_char:
	case DW_ATE_UTF:
		return value_scalar_type(types_is_signed(&die) ? VT_SIGNED : VT_UNSIGNED,
					 (unsigned)size);
	default:
		return NULL;
	}
}

const char *ctype_name(struct ctype type, struct arena *a)
{
	if (type.stars)
		return arena_printf(a, "%s *", ctype_name(ctype_target(type), a));
	return type.scalar ? "a plain number" : types_name(&type.die, a);
}
