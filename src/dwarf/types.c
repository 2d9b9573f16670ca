#include "dwarf/types.h"

#include <ctype.h>

#include <inttypes.h>

#include "dwarf/expr.h"
#include "dwarf/private.h"

/* Questions about DWARF types. */

#define MAX_INSPECTED 200 /* entries, to tell whether a type has values */
#define MAX_DEPTH 64
#define MAX_MEMBERS_SEARCHED 100000
/* In C++ one name has one definition, so a few that agree are enough. */
#define ENOUGH_CXX_DEFINITIONS 4

struct die types_of(const struct die *die)
{
	struct die type = { 0 };

	die_ref(die, DW_AT_type, &type);
	return type;
}

static bool is_wrapper(unsigned tag)
{
	switch (tag) {
	case DW_TAG_typedef:
	case DW_TAG_template_alias:
	case DW_TAG_const_type:
	case DW_TAG_volatile_type:
	case DW_TAG_restrict_type:
	case DW_TAG_atomic_type:
	case DW_TAG_immutable_type:
	case DW_TAG_packed_type:
	case DW_TAG_shared_type:
		return true;
	default:
		return false;
	}
}

struct die types_peel(const struct die *type)
{
	struct die peeled = *type;

	for (int depth = 0; is_wrapper(peeled.tag); depth++)
		peeled = depth < MAX_DEPTH ? types_of(&peeled) : (struct die){ 0 };
	return peeled;
}

static bool is_record(unsigned tag)
{
	return tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type;
}

static bool constant_of(const struct die *die, unsigned name, uint64_t *value)
{
	struct attr attr;

	if (!die_attr(die, name, &attr) || attr.class != ATTR_CONSTANT)
		return false;
	*value = attr.number;
	return true;
}

/* False if the offset is more than a constant, as a virtual base's is. */
static bool byte_offset_of(const struct die *member, uint64_t *offset)
{
	struct attr attr;

	*offset = 0;
	if (!die_attr(member, DW_AT_data_member_location, &attr))
		return true;
	if (attr.class == ATTR_CONSTANT) {
		*offset = attr.number;
		return true;
	}

	struct expr_op ops[2];
	if (!expr_matches(attr.block, attr.unit, (const unsigned[]){ DW_OP_plus_uconst }, 1, ops) &&
	    !expr_matches(attr.block, attr.unit, (const unsigned[]){ DW_OP_constu, DW_OP_plus }, 2,
			  ops))
		return false;
	*offset = ops[0].number;
	return true;
}

static bool size_of(const struct die *type, bool may_search, uint64_t *size);

static bool place_member(const struct die *die, struct type_member *member)
{
	uint64_t offset, bits = 0, from_top, storage;

	constant_of(die, DW_AT_bit_size, &bits);
	member->bit_size = (uint32_t)bits;
	if (bits > UINT32_MAX)
		return false;
	if (constant_of(die, DW_AT_data_bit_offset, &member->bit_offset))
		return true;
	if (!byte_offset_of(die, &offset))
		return false;
	member->bit_offset = offset * 8;

	/* The older way counts from the top bit of a storage unit. In a packed struct the count
	 * may be negative, and the sum wraps to the right place. */
	if (!constant_of(die, DW_AT_bit_offset, &from_top))
		return true;
	if (!constant_of(die, DW_AT_byte_size, &storage) &&
	    !size_of(&member->type, false, &storage))
		return false;
	member->bit_offset += storage * 8 - from_top - bits;
	return true;
}

/* The Itanium ABI's expression: dup, deref, a constant, minus, deref, plus. */
static uint64_t vtable_slot_of(const struct die *inheritance)
{
	static const unsigned codes[] = { DW_OP_dup,   DW_OP_deref_size, DW_OP_constu,
					  DW_OP_minus, DW_OP_deref_size, DW_OP_plus };
	struct expr_op ops[COUNT(codes)];
	struct attr attr;

	if (!die_attr(inheritance, DW_AT_data_member_location, &attr) || attr.class != ATTR_BLOCK)
		return 0;
	return expr_matches(attr.block, attr.unit, codes, COUNT(codes), ops) ? ops[2].number : 0;
}

static void place_virtual_base(const struct die *inheritance, struct type_member *member)
{
	uint64_t whole, own;
	struct die holder;

	member->bit_offset = 0;
	member->virtual_base.slot = vtable_slot_of(inheritance);
	if (die_parent(inheritance, &holder) && size_of(&holder, false, &whole) &&
	    size_of(&member->type, false, &own) && own <= whole)
		member->virtual_base.guess = whole - own;
}

static bool read_member(const struct die *die, struct type_member *member)
{
	bool is_base = die->tag == DW_TAG_inheritance;

	if (!is_base && (die->tag != DW_TAG_member || die_flag(die, DW_AT_declaration) ||
			 die_flag(die, DW_AT_external)))
		return false;
	*member = (struct type_member){ .name = die_name(die),
					.type = types_of(die),
					.is_base = is_base,
					.is_artificial = die_flag(die, DW_AT_artificial) };
	bool is_placed = place_member(die, member);
	if (!is_base)
		return is_placed;

	struct die base = types_peel(&member->type);
	member->name = die_name(&base);
	member->is_virtual_base = !is_placed || die_flag(die, DW_AT_virtuality);
	if (member->is_virtual_base)
		place_virtual_base(die, member);
	return true;
}

static void add_members(const struct die *record, struct arena *a, struct type_member_list *out)
{
	struct type_member member;
	struct die child;

	DIE_EACH_CHILD(child, record)
	if (read_member(&child, &member))
		*ARENA_PUSH(a, out) = member;
}

static uint64_t mix(uint64_t digest, uint64_t value)
{
	uint64_t pair[] = { digest, value };

	return hash_bytes(pair, sizeof(pair));
}

static uint64_t mix_name(uint64_t digest, const char *name)
{
	return mix(digest, name ? hash_bytes(name, strlen(name)) : 0);
}

/* Sums up the size, and each member's name, place and kind of type. */
static uint64_t layout_digest(const struct die *type)
{
	struct type_member member;
	uint64_t digest = 0;
	struct die child;

	constant_of(type, DW_AT_byte_size, &digest);
	DIE_EACH_CHILD(child, type)
	{
		uint64_t value = 0;

		if (child.tag == DW_TAG_enumerator) {
			constant_of(&child, DW_AT_const_value, &value);
			digest = mix(mix_name(digest, die_name(&child)), value);
		} else if (read_member(&child, &member)) {
			struct die peeled = types_peel(&member.type);

			digest = mix(mix(mix_name(digest, member.name), member.bit_offset),
				     member.bit_size);
			if (peeled.tag == DW_TAG_base_type) {
				constant_of(&peeled, DW_AT_encoding, &value);
				digest = mix(digest, value);
				constant_of(&peeled, DW_AT_byte_size, &value);
			} else {
				value = is_record(peeled.tag) ? DW_TAG_structure_type : peeled.tag;
			}
			digest = mix(digest, value);
		}
	}
	return digest;
}

static bool types_is_cxx(const struct dwarf_unit *unit)
{
	switch (unit->language) {
	case DW_LANG_C_plus_plus:
	case DW_LANG_C_plus_plus_03:
	case DW_LANG_C_plus_plus_11:
	case DW_LANG_C_plus_plus_14:
	case DW_LANG_C_plus_plus_17:
	case DW_LANG_C_plus_plus_20:
	case DW_LANG_C_plus_plus_23:
		return true;
	default:
		return false;
	}
}

struct completion {
	struct arena scratch;
	const char *name; /* qualified */
	unsigned tag;
	size_t n_agreeing, enough;
	uint64_t digest;
	struct die definition;
};

static unsigned kind_of(unsigned tag)
{
	return tag == DW_TAG_class_type ? DW_TAG_structure_type : tag;
}

static bool consider_definition(const struct die *type, void *context)
{
	struct completion *c = context;
	struct die parent;

	if (kind_of(type->tag) != c->tag ||
	    !str_equal(die_qualified_name(type, &c->scratch), c->name))
		return true;
	if (die_parent(type, &parent) &&
	    (parent.tag == DW_TAG_subprogram || parent.tag == DW_TAG_lexical_block))
		return true;

	uint64_t digest = layout_digest(type);
	if (!c->n_agreeing++) {
		c->definition = *type;
		c->digest = digest;
	} else if (digest != c->digest) {
		c->definition = (struct die){ 0 };
		return false;
	}
	return c->n_agreeing < c->enough;
}

struct die types_complete(const struct die *type)
{
	struct die peeled = types_peel(type);

	if ((!is_record(peeled.tag) && peeled.tag != DW_TAG_enumeration_type) ||
	    !die_flag(&peeled, DW_AT_declaration) || !die_name(&peeled))
		return peeled;

	struct dwarf *dw = peeled.unit->dwarf;
	struct completion c = { .tag = kind_of(peeled.tag), .enough = SIZE_MAX };
	c.name = die_qualified_name(&peeled, &c.scratch);
	const char *key = arena_printf(&c.scratch, "%u %s", c.tag, c.name);
	struct die *known = hash_get_str(&dw->definitions, key);

	if (!known) {
		if (types_is_cxx(peeled.unit) && !strstr(c.name, "(anonymous namespace)"))
			c.enough = ENOUGH_CXX_DEFINITIONS;
		search_each_type(dw, die_name(&peeled), consider_definition, &c);
		known = arena_copy(&dw->arena, &c.definition, sizeof(c.definition));
		*hash_put_str(&dw->definitions, key) = known;
	}
	arena_free(&c.scratch);
	return known->unit ? *known : peeled;
}

static uint64_t subrange_count(const struct die *subrange)
{
	uint64_t count, lower = 0;
	struct attr attr;

	if (constant_of(subrange, DW_AT_count, &count))
		return count;
	if (die_attr(subrange, DW_AT_lower_bound, &attr) &&
	    !constant_of(subrange, DW_AT_lower_bound, &lower))
		return TYPE_UNKNOWN_COUNT;
	/* An upper bound of -1 wraps to an empty array. */
	return constant_of(subrange, DW_AT_upper_bound, &count) ? count - lower + 1
								: TYPE_UNKNOWN_COUNT;
}

size_t types_dimensions(const struct die *array, uint64_t counts[TYPE_MAX_DIMENSIONS])
{
	struct die peeled = types_peel(array), child;
	size_t n = 0;

	if (peeled.tag != DW_TAG_array_type)
		return 0;
	DIE_EACH_CHILD(child, &peeled)
	{
		if (child.tag != DW_TAG_subrange_type && child.tag != DW_TAG_enumeration_type)
			continue;
		/* Further dimensions fold into the last, which keeps the strides before it right.
		 */
		uint64_t count = subrange_count(&child);
		if (n < TYPE_MAX_DIMENSIONS)
			counts[n++] = count;
		else if (__builtin_mul_overflow(counts[n - 1], count, &counts[n - 1]))
			counts[n - 1] = TYPE_UNKNOWN_COUNT;
	}
	if (!n)
		counts[n++] = TYPE_UNKNOWN_COUNT;
	return n;
}

static bool multiply_by_dimensions(const struct die *array, uint64_t *factor)
{
	uint64_t counts[TYPE_MAX_DIMENSIONS];

	for (size_t i = types_dimensions(array, counts); i--;)
		if (counts[i] == TYPE_UNKNOWN_COUNT ||
		    __builtin_mul_overflow(*factor, counts[i], factor))
			return false;
	return true;
}

/* The size of what compilers state none for, or 0. */
static uint64_t implied_size(const struct die *type)
{
	struct die target;

	switch (type->tag) {
	case DW_TAG_pointer_type:
	case DW_TAG_reference_type:
	case DW_TAG_rvalue_reference_type:
		return type->unit->address_size;
	case DW_TAG_unspecified_type: /* decltype(nullptr) */
		return types_is_cxx(type->unit) ? type->unit->address_size : 0;
	case DW_TAG_ptr_to_member_type:
		target = types_of(type);
		target = types_peel(&target);
		return type->unit->address_size * (target.tag == DW_TAG_subroutine_type ? 2u : 1u);
	default:
		return 0;
	}
}

static bool size_of(const struct die *type, bool may_search, uint64_t *size)
{
	struct die die = *type;
	uint64_t factor = 1, own;

	for (int depth = 0; depth < MAX_DEPTH; depth++) {
		die = types_peel(&die);
		if (may_search && !constant_of(&die, DW_AT_byte_size, &own))
			die = types_complete(&die);
		if (constant_of(&die, DW_AT_byte_size, &own) || (own = implied_size(&die)))
			return !__builtin_mul_overflow(factor, own, size);
		if (die.tag == DW_TAG_array_type) {
			if (!multiply_by_dimensions(&die, &factor))
				break;
		} else if (die.tag != DW_TAG_enumeration_type && die.tag != DW_TAG_subrange_type) {
			break;
		}
		die = types_of(&die);
	}
	return false;
}

bool types_size(const struct die *type, uint64_t *size)
{
	return size_of(type, true, size);
}

void types_members(const struct die *type, struct arena *a, struct type_member_list *out)
{
	struct die record = types_complete(type);

	if (is_record(record.tag))
		add_members(&record, a, out);
}

bool types_has_variants(const struct die *type)
{
	struct die record = types_complete(type), child;

	DIE_EACH_CHILD(child, &record)
	if (child.tag == DW_TAG_variant_part)
		return true;
	return false;
}

/* A tag of 128 bits is given as a block. False unless its upper half is 0. */
static bool tag_of(const struct die *variant, uint64_t *tag)
{
	struct attr attr;

	if (!die_attr(variant, DW_AT_discr_value, &attr) || attr.class != ATTR_BLOCK)
		return constant_of(variant, DW_AT_discr_value, tag);
	if (attr.block.n != 16)
		return false;
	*tag = load_le(attr.block.at, 8);
	return !load_le(attr.block.at + 8, 8);
}

/* Whether no value of it can exist, as of Rust's `!` or an enum without variants. */
static bool is_uninhabited(const struct die *type, unsigned *budget)
{
	struct die child, inner, field;

	if (type->tag != DW_TAG_structure_type)
		return die_name(type) && str_equal(die_name(type), "!");
	DIE_EACH_CHILD(child, type)
	{
		if (!*budget)
			return false;
		--*budget;
		if (child.tag == DW_TAG_member && die_ref(&child, DW_AT_type, &inner) &&
		    is_uninhabited(&inner, budget))
			return true;
		if (child.tag != DW_TAG_variant_part)
			continue;
		DIE_EACH_CHILD(inner, &child)
		{
			if (inner.tag != DW_TAG_variant)
				continue;
			if (!die_child(&inner, &field))
				return false;
			field = types_of(&field);
			if (!is_uninhabited(&field, budget))
				return false;
		}
		return true;
	}
	return false;
}

static bool has_sized_member(const struct die *type, struct arena *a)
{
	struct type_member_list members = { 0 };
	uint64_t size;

	types_members(type, a, &members);
	for (size_t i = 0; i < members.n; i++)
		if (!types_size(&members.at[i].type, &size) || size)
			return true;
	return false;
}

bool types_variants(const struct die *type, struct arena *a, struct type_variants *out)
{
	struct die record = types_complete(type), part = { 0 }, child, field;
	struct attr list;

	DIE_EACH_CHILD(child, &record)
	if (child.tag == DW_TAG_variant_part)
		part = child;
	if (die_ref(&part, DW_AT_discr, &field) && !read_member(&field, &out->tag))
		return false;
	DIE_EACH_CHILD(child, &part)
	{
		struct type_variant variant = { 0 };

		if (child.tag != DW_TAG_variant)
			continue;
		variant.is_default = !die_own_attr(&child, DW_AT_discr_value, &list);
		if (die_own_attr(&child, DW_AT_discr_list, &list) || !die_child(&child, &field) ||
		    !read_member(&field, &variant.member) || !variant.member.name ||
		    (!variant.is_default && !tag_of(&child, &variant.tag)))
			return false;
		/* The states of a future are numbered, and only their types have names. */
		if (isdigit((unsigned char)*variant.member.name) && die_name(&variant.member.type))
			variant.member.name = die_name(&variant.member.type);
		/* rustc may give a variant that cannot exist the tag of one that can. */
		if (!is_uninhabited(&variant.member.type, &(unsigned){ MAX_INSPECTED }))
			*ARENA_PUSH(a, out) = variant;
		else
			out->leaves_out_bytes |= has_sized_member(&variant.member.type, a);
	}
	return out->n == 1 || (out->n && out->tag.type.unit);
}

struct member_search {
	const char *name;
	size_t budget; /* damaged types can hold themselves many times over */
};

static bool find_member(struct member_search *s, const struct die *type, int depth,
			struct type_member *out);

/* Makes the place of `inner`, which is inside `outer`, count from where that of `outer` does. */
static void move_outward(struct type_member *inner, const struct type_member *outer)
{
	if (!inner->is_virtual_base) {
		inner->bit_offset += outer->bit_offset;
		inner->is_virtual_base = outer->is_virtual_base;
		inner->virtual_base = outer->virtual_base;
	} else if (outer->is_virtual_base) {
		inner->virtual_base.slot = 0;
	} else {
		inner->virtual_base.holder_offset += outer->bit_offset / 8;
	}
}

/* Looks in the record's own members and anonymous ones, or else in its bases. */
static bool find_among(struct member_search *s, const struct die *record, bool in_bases, int depth,
		       struct type_member *out)
{
	struct type_member member;
	struct die child;

	DIE_EACH_CHILD(child, record)
	{
		if (!s->budget)
			break;
		s->budget--;
		if (!read_member(&child, &member) || member.is_base != in_bases)
			continue;
		if (member.name && str_equal(member.name, s->name)) {
			*out = member;
			return true;
		}
		if ((in_bases || !member.name) && find_member(s, &member.type, depth + 1, out)) {
			move_outward(out, &member);
			return true;
		}
	}
	return false;
}

static bool find_member(struct member_search *s, const struct die *type, int depth,
			struct type_member *out)
{
	struct die record = types_complete(type);

	return depth < MAX_DEPTH && is_record(record.tag) &&
	       (find_among(s, &record, false, depth, out) ||
		find_among(s, &record, true, depth, out));
}

bool types_find_member(const struct die *type, const char *name, struct type_member *out)
{
	struct member_search s = { name, MAX_MEMBERS_SEARCHED };

	return find_member(&s, type, 0, out);
}

static bool has_negative_enumerator(const struct die *type)
{
	struct attr value;
	struct die child;

	DIE_EACH_CHILD(child, type)
	if (die_own_attr(&child, DW_AT_const_value, &value) && value.class == ATTR_CONSTANT &&
	    !value.size && value.form != DW_FORM_udata && (int64_t)value.number < 0)
		return true;
	return false;
}

bool types_is_signed(const struct die *type)
{
	struct die die = types_peel(type);
	uint64_t encoding;

	for (int depth = 0; depth < MAX_DEPTH; depth++) {
		if (constant_of(&die, DW_AT_encoding, &encoding))
			return encoding == DW_ATE_signed || encoding == DW_ATE_signed_char ||
			       encoding == DW_ATE_signed_fixed;
		if (die.tag != DW_TAG_enumeration_type && die.tag != DW_TAG_subrange_type)
			break;
		struct die underlying = types_of(&die);
		if (!underlying.unit)
			return has_negative_enumerator(&die);
		die = types_peel(&underlying);
	}
	return false;
}

/* Spells a type from the outside in: each step wraps the declarator, until a named type ends it. */

#define MAX_STEPS 200
#define MAX_NAME 4096

struct speller {
	struct arena scratch;
	int steps;
};

static const char *spell(struct speller *s, struct die type);

static const char *spaced(struct speller *s, const char *left, const char *right)
{
	return arena_printf(&s->scratch, "%s%s%s", left, *left && *right ? " " : "", right);
}

static const char *qualifier_word(unsigned tag)
{
	switch (tag) {
	case DW_TAG_const_type:
		return "const";
	case DW_TAG_volatile_type:
		return "volatile";
	case DW_TAG_restrict_type:
		return "restrict";
	case DW_TAG_atomic_type:
		return "_Atomic";
	default:
		return NULL;
	}
}

static const char *keyword_of(unsigned tag)
{
	switch (tag) {
	case DW_TAG_structure_type:
		return "struct";
	case DW_TAG_class_type:
		return "class";
	case DW_TAG_union_type:
		return "union";
	case DW_TAG_enumeration_type:
		return "enum";
	default:
		return "";
	}
}

static bool has_own_names(const struct dwarf_unit *unit)
{
	return unit->language == DW_LANG_Rust || unit->language == DW_LANG_Go;
}

static const char *spell_named(struct speller *s, const struct die *type)
{
	if (!type->unit)
		return "void";
	const char *name = die_qualified_name(type, &s->scratch), *keyword = keyword_of(type->tag);

	if (!name)
		return *keyword ? spaced(s, keyword, "{...}") : "?";
	name = arena_strndup(&s->scratch, name, MAX_NAME);
	return types_is_cxx(type->unit) || has_own_names(type->unit) ? name
								     : spaced(s, keyword, name);
}

/* NULL if the type is no kind of pointer. */
static const char *pointer_sign(struct speller *s, const struct die *type)
{
	struct die owner = { 0 };

	switch (type->tag) {
	case DW_TAG_pointer_type:
		return "*";
	case DW_TAG_reference_type:
		return "&";
	case DW_TAG_rvalue_reference_type:
		return "&&";
	case DW_TAG_ptr_to_member_type:
		die_ref(type, DW_AT_containing_type, &owner);
		return arena_printf(&s->scratch, "%s::*", spell_named(s, &owner));
	default:
		return NULL;
	}
}

static const char *spell_dimensions(struct speller *s, const struct die *array)
{
	uint64_t counts[TYPE_MAX_DIMENSIONS];
	const char *text = "";

	for (size_t i = 0, n = types_dimensions(array, counts); i < n; i++)
		text = counts[i] == TYPE_UNKNOWN_COUNT
			       ? arena_printf(&s->scratch, "%s[]", text)
			       : arena_printf(&s->scratch, "%s[%" PRIu64 "]", text, counts[i]);
	return text;
}

static const char *spell_parameters(struct speller *s, const struct die *function)
{
	bool is_prototyped = die_flag(function, DW_AT_prototyped);
	const char *list = "";
	struct die child;

	DIE_EACH_CHILD(child, function)
	{
		const char *item;

		if (++s->steps > MAX_STEPS)
			break;
		if (child.tag == DW_TAG_formal_parameter && !die_flag(&child, DW_AT_artificial))
			item = spell(s, types_of(&child));
		else if (child.tag == DW_TAG_unspecified_parameters &&
			 (is_prototyped || types_is_cxx(child.unit)))
			item = "...";
		else
			continue;
		list = arena_printf(&s->scratch, "%s%s%s", list, *list ? ", " : "", item);
	}
	return arena_printf(&s->scratch, "(%s)", !*list && is_prototyped ? "void" : list);
}

static const char *spell(struct speller *s, struct die type)
{
	const char *declarator = "", *qualifiers = "", *part;
	bool is_pointer = false;

	for (; type.unit; type = types_of(&type)) {
		if (++s->steps > MAX_STEPS)
			return "...";
		if (has_own_names(type.unit) && die_name(&type))
			break;
		if ((part = qualifier_word(type.tag))) {
			/* gcc qualifies both an array and its elements. */
			if (strstr(qualifiers, part))
				continue;
			qualifiers = type.tag == DW_TAG_const_type ? spaced(s, part, qualifiers)
								   : spaced(s, qualifiers, part);
		} else if ((part = pointer_sign(s, &type))) {
			declarator =
				arena_printf(&s->scratch, "%s%s%s", part, *qualifiers ? " " : "",
					     spaced(s, qualifiers, declarator));
			qualifiers = "";
			is_pointer = true;
		} else if (type.tag == DW_TAG_array_type || type.tag == DW_TAG_subroutine_type ||
			   type.tag == DW_TAG_subprogram) {
			part = type.tag == DW_TAG_array_type ? spell_dimensions(s, &type)
							     : spell_parameters(s, &type);
			declarator = is_pointer
					     ? arena_printf(&s->scratch, "(%s)%s", declarator, part)
					     : arena_printf(&s->scratch, "%s%s", declarator, part);
			is_pointer = false;
		} else {
			break;
		}
	}
	return spaced(s, spaced(s, qualifiers, spell_named(s, &type)), declarator);
}

const char *types_name(const struct die *type, struct arena *a)
{
	struct speller s = { 0 };
	const char *name = arena_strdup(a, spell(&s, *type));

	arena_free(&s.scratch);
	return name;
}
