/* btf_units.c - BTF has C's types and each function's prototype, but no addresses or locations.
 * With a symbol's address, and the registers of the calling convention,
 *
 *     FUNC vfs_read, FUNC_PROTO (file, buf, count, pos)
 *
 * becomes a subprogram whose parameters lie in rdi, rsi, rdx and rcx. The DWARF reader decodes a
 * unit at a time, so the entries are spread over many small ones. */
#include "dwarf/btf_units.h"

#include "dwarf/constants.h"

#define TYPES_PER_UNIT 256
#define FUNCTIONS_PER_UNIT 64
#define MAX_QUALIFIERS 32
#define INT_SIGNED 1
#define INT_BOOL 4

enum shape {
	SHAPE_UNIT,
	SHAPE_CODE_UNIT,
	SHAPE_BASE,
	SHAPE_POINTER,
	SHAPE_TYPEDEF,
	SHAPE_CONST,
	SHAPE_VOLATILE,
	SHAPE_RESTRICT,
	SHAPE_ARRAY,
	SHAPE_BOUND,
	SHAPE_NO_BOUND,
	SHAPE_STRUCT,
	SHAPE_UNION,
	SHAPE_DECLARED_STRUCT,
	SHAPE_DECLARED_UNION,
	SHAPE_MEMBER,
	SHAPE_BIT_FIELD,
	SHAPE_ENUM,
	SHAPE_SIGNED_ENUMERATOR,
	SHAPE_ENUMERATOR,
	SHAPE_PROTOTYPE,
	SHAPE_FUNCTION,
	SHAPE_PARAMETER,
	SHAPE_LOCATED_PARAMETER,
	SHAPE_ELLIPSIS,
};

/* Each has four abbreviations: with or without a name, and then a type, before these attributes. */
static const struct {
	uint8_t tag;
	bool has_children;
	uint8_t attributes[8];
} shapes[] = {
	[SHAPE_UNIT] = { DW_TAG_compile_unit,
			 true,
			 { DW_AT_producer, DW_FORM_string, DW_AT_language, DW_FORM_data1 } },
	[SHAPE_CODE_UNIT] = { DW_TAG_compile_unit,
			      true,
			      { DW_AT_producer, DW_FORM_string, DW_AT_language, DW_FORM_data1,
				DW_AT_low_pc, DW_FORM_addr, DW_AT_high_pc, DW_FORM_addr } },
	[SHAPE_BASE] = { DW_TAG_base_type,
			 false,
			 { DW_AT_byte_size, DW_FORM_udata, DW_AT_encoding, DW_FORM_udata } },
	[SHAPE_POINTER] = { DW_TAG_pointer_type, false, { DW_AT_byte_size, DW_FORM_udata } },
	[SHAPE_TYPEDEF] = { DW_TAG_typedef },
	[SHAPE_CONST] = { DW_TAG_const_type },
	[SHAPE_VOLATILE] = { DW_TAG_volatile_type },
	[SHAPE_RESTRICT] = { DW_TAG_restrict_type },
	[SHAPE_ARRAY] = { DW_TAG_array_type, true },
	[SHAPE_BOUND] = { DW_TAG_subrange_type, false, { DW_AT_count, DW_FORM_udata } },
	[SHAPE_NO_BOUND] = { DW_TAG_subrange_type },
	[SHAPE_STRUCT] = { DW_TAG_structure_type, true, { DW_AT_byte_size, DW_FORM_udata } },
	[SHAPE_UNION] = { DW_TAG_union_type, true, { DW_AT_byte_size, DW_FORM_udata } },
	[SHAPE_DECLARED_STRUCT] = { DW_TAG_structure_type,
				    false,
				    { DW_AT_declaration, DW_FORM_flag_present } },
	[SHAPE_DECLARED_UNION] = { DW_TAG_union_type,
				   false,
				   { DW_AT_declaration, DW_FORM_flag_present } },
	[SHAPE_MEMBER] = { DW_TAG_member, false, { DW_AT_data_member_location, DW_FORM_udata } },
	[SHAPE_BIT_FIELD] = { DW_TAG_member,
			      false,
			      { DW_AT_data_bit_offset, DW_FORM_udata, DW_AT_bit_size,
				DW_FORM_udata } },
	[SHAPE_ENUM] = { DW_TAG_enumeration_type,
			 true,
			 { DW_AT_byte_size, DW_FORM_udata, DW_AT_encoding, DW_FORM_udata } },
	[SHAPE_SIGNED_ENUMERATOR] = { DW_TAG_enumerator,
				      false,
				      { DW_AT_const_value, DW_FORM_sdata } },
	[SHAPE_ENUMERATOR] = { DW_TAG_enumerator, false, { DW_AT_const_value, DW_FORM_udata } },
	[SHAPE_PROTOTYPE] = { DW_TAG_subroutine_type,
			      true,
			      { DW_AT_prototyped, DW_FORM_flag_present } },
	[SHAPE_FUNCTION] = { DW_TAG_subprogram,
			     true,
			     { DW_AT_prototyped, DW_FORM_flag_present, DW_AT_external, DW_FORM_flag,
			       DW_AT_low_pc, DW_FORM_addr, DW_AT_high_pc, DW_FORM_addr } },
	[SHAPE_PARAMETER] = { DW_TAG_formal_parameter },
	[SHAPE_LOCATED_PARAMETER] = { DW_TAG_formal_parameter,
				      false,
				      { DW_AT_location, DW_FORM_exprloc } },
	[SHAPE_ELLIPSIS] = { DW_TAG_unspecified_parameters },
};

struct unit_writer {
	struct btf_units *units;
	struct out *info;
	const struct btf *btf;
	size_t strings_at, unit_at;
	uint32_t *entries; /* where each of its own types lies */
	/* The places that hold a type's number, until its entry has been written. */
	struct {
		uint32_t *at;
		size_t n, cap;
	} references;
	struct arena scratch;
};

static void put_fixed(struct out *o, uint64_t number, size_t size)
{
	memcpy(out_reserve(o, sizeof(number)), &number, sizeof(number));
	o->len += size;
}

static void put_unsigned(struct out *o, uint64_t number)
{
	for (; number >= 0x80; number >>= 7)
		out_char(o, (char)(number | 0x80));
	out_char(o, (char)number);
}

static void put_signed(struct out *o, int64_t number)
{
	for (; number < -0x40 || number >= 0x40; number >>= 7)
		out_char(o, (char)(number | 0x80));
	out_char(o, (char)(number & 0x7f));
}

static void patch(struct out *o, size_t at, uint32_t number)
{
	memcpy(o->buffer + at, &number, sizeof(number));
}

static void put_abbreviations(struct out *o)
{
	for (size_t code = 0; code < 4 * COUNT(shapes); code++) {
		const uint8_t *attributes = shapes[code / 4].attributes;

		put_unsigned(o, code + 1);
		put_unsigned(o, shapes[code / 4].tag);
		put_unsigned(o, shapes[code / 4].has_children);
		if (code & 1)
			out_bytes(o, (const uint8_t[]){ DW_AT_name, DW_FORM_strp }, 2);
		if (code & 2)
			out_bytes(o, (const uint8_t[]){ DW_AT_type, DW_FORM_ref_addr }, 2);
		out_bytes(o, attributes,
			  strnlen((const char *)attributes, sizeof(shapes->attributes)));
		put_fixed(o, 0, 2);
	}
	out_char(o, 0);
}

static bool is_type(enum btf_kind kind)
{
	return kind != BTF_VOID && kind != BTF_FUNCTION && kind != BTF_VARIABLE &&
	       kind != BTF_SECTION && kind != BTF_DECLARATION_TAG && kind != BTF_TYPE_TAG;
}

/* Without tags such as __user, which change no layout. 0 is void. */
static uint32_t untagged(const struct btf *btf, uint32_t number)
{
	for (int i = 0; number && i < MAX_QUALIFIERS; i++) {
		struct btf_type type = btf_type(btf, number);

		if (type.kind != BTF_TYPE_TAG)
			return is_type(type.kind) ? number : 0;
		number = type.size;
	}
	return 0;
}

static void begin_entry(struct unit_writer *w, enum shape shape, uint32_t name, uint32_t type)
{
	bool has_name = name && *btf_string(w->btf, name);
	uint32_t first = w->btf->first_string;

	type = untagged(w->btf, type);
	put_unsigned(w->info, 4 * shape + has_name + 2 * (type != 0) + 1);
	if (has_name)
		put_fixed(w->info, name < first ? name : w->strings_at + name - first, 4);
	if (!type)
		return;
	*ARENA_PUSH(&w->scratch, &w->references) = (uint32_t)w->info->len;
	put_fixed(w->info, type, 4);
}

static void end_children(struct unit_writer *w)
{
	out_char(w->info, 0);
}

static void begin_unit(struct unit_writer *w, enum shape shape)
{
	w->unit_at = w->info->len;
	put_fixed(w->info, 0, 4); /* its length */
	put_fixed(w->info, 4, 2); /* the version of DWARF */
	put_fixed(w->info, 0, 4); /* where its abbreviations start */
	put_fixed(w->info, 8, 1); /* the size of an address */
	begin_entry(w, shape, 0, 0);
	out_bytes(w->info, w->units->producer, strlen(w->units->producer) + 1);
	put_fixed(w->info, DW_LANG_C99, 1);
}

static void end_unit(struct unit_writer *w)
{
	end_children(w);
	patch(w->info, w->unit_at, (uint32_t)(w->info->len - w->unit_at - 4));
}

static void put_base(struct unit_writer *w, struct btf_type type)
{
	uint32_t traits = cursor_u32(&type.rest) >> 24;
	unsigned encoding = traits & INT_SIGNED ? DW_ATE_signed : DW_ATE_unsigned;

	if (type.kind == BTF_FLOAT)
		encoding = DW_ATE_float;
	else if (traits & INT_BOOL)
		encoding = DW_ATE_boolean;
	else if (type.size == 1)
		encoding = traits & INT_SIGNED ? DW_ATE_signed_char : DW_ATE_unsigned_char;
	begin_entry(w, SHAPE_BASE, type.name, 0);
	put_unsigned(w->info, type.size);
	put_unsigned(w->info, encoding);
}

static void put_array(struct unit_writer *w, struct btf_type type)
{
	begin_entry(w, SHAPE_ARRAY, 0, cursor_u32(&type.rest));
	cursor_u32(&type.rest); /* the type of its index */

	uint32_t count = cursor_u32(&type.rest);
	begin_entry(w, count ? SHAPE_BOUND : SHAPE_NO_BOUND, 0, 0);
	if (count)
		put_unsigned(w->info, count);
	end_children(w);
}

/* With the flag, a member's offset has the width of a bit field in its top byte. */
static void put_struct(struct unit_writer *w, struct btf_type type)
{
	begin_entry(w, type.kind == BTF_UNION ? SHAPE_UNION : SHAPE_STRUCT, type.name, 0);
	put_unsigned(w->info, type.size);
	for (uint32_t i = 0; i < type.n_items; i++) {
		uint32_t name = cursor_u32(&type.rest), member_type = cursor_u32(&type.rest);
		uint32_t offset = cursor_u32(&type.rest), width = type.flag ? offset >> 24 : 0;

		begin_entry(w, width ? SHAPE_BIT_FIELD : SHAPE_MEMBER, name, member_type);
		put_unsigned(w->info, width ? bits_low(offset, 24) : offset / 8);
		if (width)
			put_unsigned(w->info, width);
	}
	end_children(w);
}

/* The flag says that it is signed. */
static void put_enum(struct unit_writer *w, struct btf_type type)
{
	unsigned size = type.kind == BTF_ENUM64 ? 8 : 4;

	begin_entry(w, SHAPE_ENUM, type.name, 0);
	put_unsigned(w->info, type.size);
	put_unsigned(w->info, type.flag ? DW_ATE_signed : DW_ATE_unsigned);
	for (uint32_t i = 0; i < type.n_items; i++) {
		begin_entry(w, type.flag ? SHAPE_SIGNED_ENUMERATOR : SHAPE_ENUMERATOR,
			    cursor_u32(&type.rest), 0);
		if (type.flag)
			put_signed(w->info, bits_signed(cursor_uint(&type.rest, size), size * 8));
		else
			put_unsigned(w->info, cursor_uint(&type.rest, size));
	}
	end_children(w);
}

static bool is_void_or_one_word(const struct btf *btf, uint32_t number)
{
	for (int i = 0; number && i < MAX_QUALIFIERS; i++) {
		struct btf_type type = btf_type(btf, number);

		switch (type.kind) {
		case BTF_TYPEDEF:
		case BTF_CONST:
		case BTF_VOLATILE:
		case BTF_RESTRICT:
		case BTF_TYPE_TAG:
			number = type.size;
			break;
		case BTF_INT:
		case BTF_ENUM:
		case BTF_ENUM64:
			return type.size <= 8;
		case BTF_STRUCT: /* one that only wraps a number, as kuid_t does */
			return type.n_items == 1 && type.size && type.size <= 8;
		default:
			return type.kind == BTF_POINTER;
		}
	}
	return !number;
}

/* Of the parameter at `index`, where each before it takes one register or one word of the stack. */
static void put_location(struct unit_writer *w, size_t index)
{
	const struct arch *arch = w->units->arch;
	size_t length_at = w->info->len;

	out_char(w->info, 0);
	if (index < arch->n_arg_regs) {
		put_fixed(w->info, DW_OP_reg0 + arch->arg_regs[index], 1);
	} else {
		put_fixed(w->info, DW_OP_call_frame_cfa, 1);
		put_fixed(w->info, DW_OP_plus_uconst, 1);
		put_unsigned(w->info, 8 * (index - arch->n_arg_regs));
	}
	w->info->buffer[length_at] = (char)(w->info->len - length_at - 1);
}

/* From the first that is more than a word on, they have no location. */
static void put_parameters(struct unit_writer *w, struct btf_type prototype, bool are_located)
{
	for (uint32_t i = 0; i < prototype.n_items; i++) {
		uint32_t name = cursor_u32(&prototype.rest), type = cursor_u32(&prototype.rest);

		are_located = are_located && is_void_or_one_word(w->btf, type);
		if (!type) {
			begin_entry(w, SHAPE_ELLIPSIS, 0, 0);
		} else if (are_located) {
			begin_entry(w, SHAPE_LOCATED_PARAMETER, name, type);
			put_location(w, i);
		} else {
			begin_entry(w, SHAPE_PARAMETER, name, type);
		}
	}
	end_children(w);
}

static void put_type(struct unit_writer *w, struct btf_type type)
{
	static const enum shape modifiers[] = { [BTF_TYPEDEF] = SHAPE_TYPEDEF,
						[BTF_CONST] = SHAPE_CONST,
						[BTF_VOLATILE] = SHAPE_VOLATILE,
						[BTF_RESTRICT] = SHAPE_RESTRICT };

	switch (type.kind) {
	case BTF_INT:
	case BTF_FLOAT:
		put_base(w, type);
		break;
	case BTF_POINTER:
		begin_entry(w, SHAPE_POINTER, 0, type.size);
		put_unsigned(w->info, 8);
		break;
	case BTF_ARRAY:
		put_array(w, type);
		break;
	case BTF_STRUCT:
	case BTF_UNION:
		put_struct(w, type);
		break;
	case BTF_ENUM:
	case BTF_ENUM64:
		put_enum(w, type);
		break;
	case BTF_FORWARD:
		begin_entry(w, type.flag ? SHAPE_DECLARED_UNION : SHAPE_DECLARED_STRUCT, type.name,
			    0);
		break;
	case BTF_PROTOTYPE:
		begin_entry(w, SHAPE_PROTOTYPE, 0, type.size);
		put_parameters(w, type, false);
		break;
	case BTF_TYPEDEF:
	case BTF_CONST:
	case BTF_VOLATILE:
	case BTF_RESTRICT:
		begin_entry(w, modifiers[type.kind], type.name, type.size);
		break;
	default:
		break;
	}
}

/* clang changes a static function's parameters without renaming it, as gcc would. */
static void put_function(struct unit_writer *w, const struct btf_function *f)
{
	struct btf_type function = btf_type(w->btf, f->type);
	struct btf_type prototype = btf_type(w->btf, function.size);
	/* On x86-64, the address for a large result comes before the parameters. */
	bool follows_convention = (f->is_global || str_starts(w->units->producer, "GNU")) &&
				  is_void_or_one_word(w->btf, prototype.size);

	/* Many functions may share a prototype, so only this bounds what is written. */
	if (prototype.kind != BTF_PROTOTYPE || prototype.n_items > UINT8_MAX)
		return;
	begin_entry(w, SHAPE_FUNCTION, function.name, prototype.size);
	put_fixed(w->info, f->is_global, 1);
	put_fixed(w->info, f->vaddr, 8);
	put_fixed(w->info, f->vaddr + f->size, 8);
	put_parameters(w, prototype, follows_convention);
}

static void put_types(struct unit_writer *w)
{
	size_t n = w->btf->starts.n;

	for (size_t first = 0; first < n; first += TYPES_PER_UNIT) {
		begin_unit(w, SHAPE_UNIT);
		for (size_t i = first; i < MIN(n, first + TYPES_PER_UNIT); i++) {
			w->entries[i] = (uint32_t)w->info->len;
			put_type(w, btf_type(w->btf, w->btf->first_type + (uint32_t)i));
		}
		end_unit(w);
	}
}

static void put_functions(struct unit_writer *w, const struct btf_function *functions, size_t n)
{
	for (size_t first = 0; first < n; first += FUNCTIONS_PER_UNIT) {
		const struct btf_function *last =
			&functions[MIN(n, first + FUNCTIONS_PER_UNIT) - 1];

		begin_unit(w, SHAPE_CODE_UNIT);
		put_fixed(w->info, functions[first].vaddr, 8);
		put_fixed(w->info, last->vaddr + last->size, 8);
		for (const struct btf_function *f = &functions[first]; f <= last; f++)
			put_function(w, f);
		end_unit(w);
	}
}

void btf_units_add(struct btf_units *u, const struct btf *btf, const struct btf_function *functions,
		   size_t n_functions, struct arena *a)
{
	struct unit_writer w = { .units = u,
				 .info = &u->info,
				 .btf = btf,
				 .strings_at = u->strings.len,
				 .entries = arena_array(a, btf->starts.n, sizeof(*w.entries)) };

	if (!btf->base) {
		put_abbreviations(&u->abbreviations);
		u->base_entries = w.entries;
	}
	if (btf->strings.n)
		out_bytes(&u->strings, btf->strings.at, btf->strings.n);
	put_types(&w);
	put_functions(&w, functions, n_functions);
	for (size_t i = 0; i < w.references.n; i++) {
		uint64_t number = load_le(u->info.buffer + w.references.at[i], 4);

		patch(&u->info, w.references.at[i],
		      number < btf->first_type ? u->base_entries[number - 1]
					       : w.entries[number - btf->first_type]);
	}
	arena_free(&w.scratch);
}
