/* types.h - questions about DWARF types. A zeroed entry stands for void. */
#pragma once

#include "dwarf/dwarf.h"

struct type_member {
	const char *name; /* NULL for an anonymous member; a base class goes by its type's name */
	struct die type;
	uint64_t bit_offset; /* from the start of the outer type, in every DWARF version */
	uint32_t bit_size;   /* 0 unless it is a bit field */
	bool is_base, is_artificial;
	bool is_virtual_base; /* it is or lies in one, and `bit_offset` counts from that base */
	struct {
		uint64_t holder_offset; /* in bytes, of the class whose vtable places the base */
		uint64_t slot;  /* the base's offset lies so many bytes before that vtable; 0 if
				   unknown */
		uint64_t guess; /* the offset where the base is the last thing in a complete holder
				 */
	} virtual_base;
};

struct type_member_list {
	struct type_member *at;
	size_t n, cap;
};

#define TYPE_MAX_DIMENSIONS 8
#define TYPE_UNKNOWN_COUNT UINT64_MAX /* a flexible or variable-length array */

/* The DW_AT_type of a variable, function or type. */
struct die types_of(const struct die *die);

/* Without typedefs and qualifiers. */
struct die types_peel(const struct die *type);

/* Peeled, and if it is only declared here, its definition from another unit. It stays a
 * declaration if there is none, or if definitions of that name disagree about their layout. */
struct die types_complete(const struct die *type);

/* False if unknown. */
bool types_size(const struct die *type, uint64_t *size);

/* Appends the data members and base classes of a struct, class or union; no static members. */
void types_members(const struct die *type, struct arena *a, struct type_member_list *out);

/* Whether a struct has a variant part, as a Rust enum does. types_members() leaves that out. */
bool types_has_variants(const struct die *type);

struct type_variant {
	struct type_member member; /* a struct of the variant's fields */
	bool is_default;           /* it holds for any tag that no other has */
	uint64_t tag;
};

struct type_variants {
	struct type_member tag; /* zeroed where there is only one variant */
	struct type_variant *at;
	size_t n, cap;
	/* Variants that cannot exist are left out, but their fields still shape the layout. */
	bool leaves_out_bytes;
};

/* False if the variants are of a form that is not understood. */
bool types_variants(const struct die *type, struct arena *a, struct type_variants *out);

/* Looks through anonymous members and base classes too, adding up the offsets. */
bool types_find_member(const struct die *type, const char *name, struct type_member *out);

/* An array's element counts, outermost first; gives how many dimensions it has. */
size_t types_dimensions(const struct die *array, uint64_t counts[TYPE_MAX_DIMENSIONS]);

/* Whether an enum's or integer's values are signed. */
bool types_is_signed(const struct die *type);

/* As C spells it: "const char *", "struct order *", "int [4]", "void (*)(int)". */
const char *types_name(const struct die *type, struct arena *a);
