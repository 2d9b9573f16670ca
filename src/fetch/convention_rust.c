/* convention_rust.c - where rustc puts results.
 *
 * Rust promises no convention, but rustc derives one from a type's layout, which the debug info
 * shows. A type that is one scalar comes back in one register. One that is two scalars, such as
 * `(u8, u32)`, `&str`, or `Option<u64>` with its tag, comes back in two. Any other is packed into a
 * register if it has at most 8 bytes, and else written to memory that the caller provides.
 *
 * The debug info does not show `extern "C"` or `#[repr(C)]`, and releases differ over some enums.
 * Where one of these could change the answer, the code must show which it is, or the value is
 * marked. */
#include "fetch/convention_rust.h"

#include "code/dropped_result.h"
#include "code/origins.h"
#include "fetch/convention.h"
#include "fetch/leaves.h"

#define MAX_DEPTH 16
#define MAX_VISITS 1000

struct rust_scalar {
	uint64_t offset, size;
	enum {
		RUST_UNSIGNED,
		RUST_SIGNED,
		RUST_POINTER,
		RUST_FLOAT
	} kind;
	bool is_one_bit; /* LLVM passes it as an i1, and leaves the other bits undefined */
};

struct rust_form {
	enum {
		FORM_EMPTY,
		FORM_SCALAR,
		FORM_PAIR,
		FORM_AGGREGATE,
		FORM_UNKNOWN
	} kind;
	struct rust_scalar scalars[2];
	bool may_be_aggregate; /* a scalar or pair only under some attributes or releases */
};

struct classifier {
	struct arena *arena;
	unsigned visits;
};

static struct rust_form form_of(struct classifier *c, struct die type, unsigned depth);

static uint64_t size_of(const struct die *type)
{
	uint64_t size = 0;

	types_size(type, &size);
	return size;
}

static bool has_only_zero_and_one(const struct die *enumeration)
{
	uint64_t value, seen = 0;
	struct die child;

	DIE_EACH_CHILD(child, enumeration)
	if (die_number(&child, DW_AT_const_value, &value))
		seen |= value < 2 ? 1u << value : 4;
	return seen == 3;
}

static struct rust_scalar scalar_of(const struct die *type)
{
	uint64_t encoding = 0, size = size_of(type);

	die_number(type, DW_AT_encoding, &encoding);
	return (struct rust_scalar){
		.size = size,
		.kind = type->tag == DW_TAG_pointer_type ? RUST_POINTER
			: encoding == DW_ATE_float       ? RUST_FLOAT
			: types_is_signed(type)          ? RUST_SIGNED
							 : RUST_UNSIGNED,
		.is_one_bit = encoding == DW_ATE_boolean ||
			      (size == 1 && type->tag == DW_TAG_enumeration_type &&
			       has_only_zero_and_one(type)),
	};
}

/* Tuples, references and the standard library's types are not there to be passed to C. */
static bool may_be_repr_c(const struct die *type, struct arena *a)
{
	static const char *const exempt[] = { "(", "&", "*", "core::", "alloc::", "std::" };
	const char *name = die_qualified_name(type, a);

	for (size_t i = 0; name && i < COUNT(exempt); i++)
		if (str_starts(name, exempt[i]))
			return false;
	return true;
}

static struct rust_form pair_of(struct rust_scalar x, struct rust_scalar y, uint64_t size)
{
	struct rust_scalar first = x.offset < y.offset ? x : y,
			   second = x.offset < y.offset ? y : x;
	bool is_laid_out_as_pair =
		second.size && !first.offset &&
		second.offset == round_up(first.size, second.size) &&
		size == round_up(second.offset + second.size, MAX(first.size, second.size));

	/* Releases differ in how they align 128-bit numbers. */
	is_laid_out_as_pair |= first.size > 8 || second.size > 8;
	return (struct rust_form){ .kind = is_laid_out_as_pair ? FORM_PAIR : FORM_AGGREGATE,
				   .scalars = { first, second } };
}

/* Of the members of a struct or variant together, at their offsets. The padding is not checked. */
static struct rust_form form_of_members(struct classifier *c, const struct die *type,
					unsigned depth)
{
	struct type_member_list members = { 0 };
	struct rust_form whole = { .kind = FORM_EMPTY };

	types_members(type, c->arena, &members);
	for (size_t i = 0; i < members.n && whole.kind != FORM_UNKNOWN; i++) {
		struct rust_form part = form_of(c, members.at[i].type, depth + 1);

		part.scalars[0].offset += members.at[i].bit_offset / 8;
		part.scalars[1].offset += members.at[i].bit_offset / 8;
		if (part.kind == FORM_EMPTY)
			continue;
		if (whole.kind == FORM_EMPTY || part.kind == FORM_UNKNOWN) {
			whole = part;
		} else if (whole.kind == FORM_SCALAR && part.kind == FORM_SCALAR) {
			whole.kind = FORM_PAIR;
			whole.scalars[1] = part.scalars[0];
			whole.may_be_aggregate |= part.may_be_aggregate;
		} else {
			whole.kind = FORM_AGGREGATE;
		}
	}
	return whole;
}

/* Packing or extra alignment makes an aggregate of anything. */
static struct rust_form if_it_fills(struct rust_form form, uint64_t size)
{
	if (form.kind == FORM_SCALAR && form.scalars[0].size != size)
		form.kind = FORM_AGGREGATE;
	if (form.kind != FORM_PAIR)
		return form;

	struct rust_form pair = pair_of(form.scalars[0], form.scalars[1], size);
	pair.may_be_aggregate = form.may_be_aggregate;
	return pair;
}

static struct rust_form form_of_struct(struct classifier *c, const struct die *type, unsigned depth)
{
	struct rust_form form = form_of_members(c, type, depth);
	struct type_member_list members = { 0 };
	size_t n_with_bytes = 0;

	types_members(type, c->arena, &members);
	for (size_t i = 0; i < members.n; i++)
		n_with_bytes += size_of(&members.at[i].type) != 0;
	/* With #[repr(C)], a wrapper does not take the form of what it wraps. */
	form.may_be_aggregate |= n_with_bytes == 1 && may_be_repr_c(type, c->arena);
	return if_it_fills(form, size_of(type));
}

/* The tag lies in spare values of the largest variant, which is the one without a number. */
static struct rust_form form_with_niche(struct classifier *c, const struct type_variants *variants,
					unsigned depth)
{
	struct rust_form form = { .kind = FORM_UNKNOWN };
	bool others_have_members = false;

	for (const struct type_variant *v = variants->at; v < variants->at + variants->n; v++) {
		struct rust_form members = form_of_members(c, &v->member.type, depth);

		if (v->is_default)
			form = members;
		else
			others_have_members |= members.kind != FORM_EMPTY;
	}
	form.may_be_aggregate |= others_have_members;
	for (size_t i = 0; i < 2 && variants->n > 1; i++)
		form.scalars[i].is_one_bit &=
			form.scalars[i].offset != variants->tag.bit_offset / 8;
	return form;
}

/* It is a pair if no variant holds more than one scalar, and those are all alike. */
static struct rust_form form_with_tag(struct classifier *c, const struct type_variants *variants,
				      unsigned depth)
{
	struct die tag_type = types_peel(&variants->tag.type);
	struct rust_form form = { .kind = FORM_SCALAR, .scalars = { scalar_of(&tag_type) } };
	struct rust_scalar *tag = &form.scalars[0], *payload = &form.scalars[1];

	tag->offset = variants->tag.bit_offset / 8;
	tag->is_one_bit = tag->size == 1 && variants->n == 2 && variants->at[0].tag < 2 &&
			  variants->at[1].tag < 2;
	for (const struct type_variant *v = variants->at; v < variants->at + variants->n; v++) {
		struct rust_form members = form_of_members(c, &v->member.type, depth);
		struct rust_scalar scalar = members.scalars[0];

		if (members.kind == FORM_EMPTY)
			continue;
		if (members.kind != FORM_SCALAR)
			return (struct rust_form){ members.kind == FORM_UNKNOWN ? FORM_UNKNOWN
										: FORM_AGGREGATE };
		if (form.kind == FORM_SCALAR)
			*payload = scalar;
		if (scalar.offset != payload->offset || scalar.size != payload->size ||
		    (scalar.kind == RUST_FLOAT) != (payload->kind == RUST_FLOAT))
			return (struct rust_form){ FORM_AGGREGATE };
		form.kind = FORM_PAIR;
		/* Only newer releases let signed, unsigned and pointer share a register. */
		form.may_be_aggregate |= members.may_be_aggregate || scalar.kind != payload->kind;
		payload->is_one_bit &= scalar.is_one_bit;
	}
	return form;
}

static struct rust_form form_of_enum(struct classifier *c, const struct die *type, unsigned depth)
{
	struct type_variants variants = { 0 };
	bool has_niche = false;

	if (!types_variants(type, c->arena, &variants) || variants.leaves_out_bytes)
		return (struct rust_form){ FORM_UNKNOWN };
	for (size_t i = 0; i < variants.n; i++)
		has_niche |= variants.at[i].is_default;
	return if_it_fills(has_niche ? form_with_niche(c, &variants, depth)
				     : form_with_tag(c, &variants, depth),
			   size_of(type));
}

static struct rust_form form_of(struct classifier *c, struct die type, unsigned depth)
{
	uint64_t size;

	type = types_complete(&type);
	if (!types_size(&type, &size) || depth > MAX_DEPTH || ++c->visits > MAX_VISITS)
		return (struct rust_form){ FORM_UNKNOWN };
	if (!size)
		return (struct rust_form){ FORM_EMPTY };
	switch (type.tag) {
	case DW_TAG_base_type:
	case DW_TAG_pointer_type:
	case DW_TAG_enumeration_type:
		return (struct rust_form){ .kind = FORM_SCALAR, .scalars = { scalar_of(&type) } };
	case DW_TAG_array_type:
		return (struct rust_form){ FORM_AGGREGATE };
	case DW_TAG_structure_type:
		return types_has_variants(&type) ? form_of_enum(c, &type, depth)
						 : form_of_struct(c, &type, depth);
	default:
		return (struct rust_form){ FORM_UNKNOWN };
	}
}

static struct place in_registers(struct builder *b, const struct rust_form *form)
{
	const struct arch *arch = b->elf->arch;
	struct place place = { 0 };
	unsigned n_integers = 0, n_floats = 0;
	uint64_t filled = 0;

	for (size_t i = 0; i < (form->kind == FORM_PAIR ? 2 : 1); i++) {
		const struct rust_scalar *scalar = &form->scalars[i];
		node word = builder_register(b, scalar->kind == RUST_FLOAT
							? arch->first_vector_reg + n_floats++
							: arch->result_regs[n_integers++]);

		if (scalar->size > 8)
			return place_missing(b, VALUE_UNSUPPORTED);
		place_append(b, &place, (struct place){ 0 }, (scalar->offset - filled) * 8);
		place_append(b, &place,
			     place_in_word(b, scalar->is_one_bit ? builder_with(b, OP_AND, word, 1)
								 : word),
			     scalar->size * 8);
		filled = scalar->offset + scalar->size;
	}
	return place;
}

/* LLVM need not hand the address back from a function whose callers it all sees, and C has no
 * address for up to 16 bytes. Unless the code settles both, each call must return what it got. */
static struct place in_memory(struct locator *l, uint64_t size, bool may_be_c)
{
	struct builder *b = l->evaluator.builder;
	const struct arch *arch = b->elf->arch;
	bool may_be_in_registers = size <= 16 && may_be_c;

	if (arch != &arch_x86_64)
		return convention_result_in_memory(l);
	if (!may_be_in_registers &&
	    (dropped_result_is_ruled_out(l->body) ||
	     origins_returns(variable_origins(l), arch->result_regs[0], arch->arg_regs[0])))
		return convention_result_in_memory(l);
	/* A function that calls nothing often leaves the address where it came. */
	if (size > 16 && origins_uses(l->body, arch->arg_regs[0], b->arena) &&
	    origins_returns(variable_origins(l), arch->arg_regs[0], arch->arg_regs[0]))
		return place_in_memory(b, builder_register(b, arch->arg_regs[0]));
	if (!prologue_keeps(l->body, l->vaddr, arch->arg_regs[0], b->arena))
		return place_missing(b, VALUE_OPTIMIZED_OUT);

	node returned = builder_register(b, arch->result_regs[0]);
	b->at_entry = true;
	node given = builder_register(b, arch->arg_regs[0]);
	b->at_entry = false;

	return place_in_memory(b,
			       builder_select(b, builder_binary(b, OP_EQUAL, returned, given),
					      returned, builder_missing(b, VALUE_OPTIMIZED_OUT)));
}

static bool has_float(struct ctype type, struct arena *a)
{
	const struct leaves *leaves = leaves_of(type, a);

	for (size_t i = 0; i < leaves->n; i++)
		if (leaves->at[i].is_float)
			return true;
	return false;
}

static bool uses_second_register(struct locator *l, bool needs_proof)
{
	struct bodies cache = { 0 };
	bool uses = needs_proof ? dropped_result_shows_second_word(&cache, l->body)
				: dropped_result_keeps_second_word(&cache, l->body);

	bodies_free(&cache);
	return uses;
}

static struct place as_pair(struct locator *l, const struct rust_form *form, bool may_be_c,
			    uint64_t size)
{
	struct builder *b = l->evaluator.builder;
	bool has_floats[] = { form->scalars[0].kind == RUST_FLOAT,
			      form->scalars[1].kind == RUST_FLOAT };
	/* C packs a pair of up to 8 bytes, and on arm64 passes a mixed one in general registers. */
	bool differs_in_c =
		size <= 8 || (b->elf->arch == &arch_arm64 && has_floats[0] != has_floats[1]);
	bool is_in_doubt = form->may_be_aggregate || (may_be_c && differs_in_c);
	bool is_there = has_floats[0] || has_floats[1] ? !is_in_doubt
						       : uses_second_register(l, is_in_doubt);

	return is_there ? in_registers(b, form)
			: place_missing(b, is_in_doubt ? VALUE_UNSUPPORTED : VALUE_OPTIMIZED_OUT);
}

struct place convention_rust_result(struct locator *l, struct ctype type)
{
	struct builder *b = l->evaluator.builder;
	struct rust_form form = form_of(&(struct classifier){ .arena = b->arena }, type.die, 0);
	struct die die = types_complete(&type.die);
	bool may_be_c = die.tag != DW_TAG_array_type && may_be_repr_c(&die, b->arena);
	uint64_t size = size_of(&die);

	if (form.kind == FORM_PAIR)
		return as_pair(l, &form, may_be_c, size);
	if (form.kind == FORM_SCALAR && form.scalars[0].size > 8)
		return form.may_be_aggregate ? place_missing(b, VALUE_UNSUPPORTED)
					     : convention_c_result(l, type);
	if (form.kind == FORM_SCALAR)
		return form.may_be_aggregate && form.scalars[0].kind == RUST_FLOAT
			       ? place_missing(b, VALUE_UNSUPPORTED)
			       : in_registers(b, &form);
	/* Up to 32 bytes could be a pair. */
	if (form.kind == FORM_UNKNOWN && size <= 32)
		return place_missing(b, VALUE_UNSUPPORTED);
	if (size > 8 && size <= 16 && may_be_c && uses_second_register(l, true))
		return place_missing(b, VALUE_UNSUPPORTED);
	if (size > 8)
		return in_memory(l, size, may_be_c);
	if (may_be_c && has_float(type, b->arena))
		return place_missing(b, VALUE_UNSUPPORTED);
	return place_in_word(b, builder_register(b, b->elf->arch->result_regs[0]));
}
