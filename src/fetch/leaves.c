#include "fetch/leaves.h"

#define MAX_DEPTH 16
#define MAX_VISITS 2000

static bool copies_own_class(const struct die *constructor, const struct die *class)
{
	struct die parameter;

	DIE_EACH_CHILD(parameter, constructor)
	{
		if (parameter.tag != DW_TAG_formal_parameter ||
		    die_flag(&parameter, DW_AT_artificial))
			continue;
		struct ctype type = ctype_of(&parameter);
		if (ctype_kind(type) != CTYPE_REFERENCE)
			return false;

		struct ctype target = ctype_target(type);
		struct die peeled = types_complete(&target.die);
		return die_same(&peeled, class);
	}
	return false;
}

/* clang says so outright. For gcc it follows from the special members that the user wrote. */
static bool is_managed(const struct die *class)
{
	const char *class_name = die_name(class) ? die_name(class) : "";
	size_t length = strcspn(class_name, "<");
	uint64_t number;
	struct die child;

	if (die_number(class, DW_AT_calling_convention, &number))
		return number == DW_CC_pass_by_reference;
	DIE_EACH_CHILD(child, class)
	{
		const char *name = child.tag == DW_TAG_subprogram ? die_name(&child) : NULL;

		if (die_number(&child, DW_AT_virtuality, &number) && number)
			return true;
		if (!name || die_flag(&child, DW_AT_deleted) ||
		    die_flag(&child, DW_AT_artificial) ||
		    (die_number(&child, DW_AT_defaulted, &number) && number == 1))
			continue;
		if (*name == '~' || (!strncmp(name, class_name, length) && !name[length] &&
				     copies_own_class(&child, class)))
			return true;
	}
	return false;
}

static void add_leaves(struct leaves *out, struct ctype type, uint64_t offset, unsigned depth,
		       struct arena *a);

static void add_members(struct leaves *out, struct ctype type, uint64_t offset, unsigned depth,
			struct arena *a)
{
	struct die die = types_complete(&type.die);
	struct type_member_list members = { 0 };

	out->is_managed |= is_managed(&die);
	out->is_unknown |= types_has_variants(&die);
	types_members(&die, a, &members);
	for (size_t i = 0; i < members.n && !out->is_unknown; i++) {
		size_t first = out->n;

		add_leaves(out, ctype_from_die(members.at[i].type),
			   offset + members.at[i].bit_offset / 8, depth + 1, a);
		if (members.at[i].bit_size && first < out->n)
			out->at[first] = (struct leaf){ out->at[first].offset, 1, false, true };
	}
}

static void add_leaves(struct leaves *out, struct ctype type, uint64_t offset, unsigned depth,
		       struct arena *a)
{
	enum ctype_kind kind = ctype_kind(type);
	struct die die = types_peel(&type.die);
	uint64_t size, stride, encoding = 0;

	if (!ctype_size(type, &size) || depth > MAX_DEPTH || ++out->n_visits > MAX_VISITS ||
	    out->n == MAX_LEAVES) {
		out->is_unknown = true;
	} else if (kind == CTYPE_STRUCT) {
		add_members(out, type, offset, depth, a);
	} else if (kind == CTYPE_ARRAY && !die_flag(&die, DW_AT_GNU_vector)) {
		out->has_long_array |= ctype_count(type) > 1;
		if (!ctype_size(ctype_target(type), &stride) || !stride)
			return;
		for (uint64_t at = 0; at < size && at < MAX_LEAVES && !out->is_unknown;
		     at += stride)
			add_leaves(out, ctype_target(type), offset + at, depth + 1, a);
	} else {
		die_number(&die, DW_AT_encoding, &encoding);
		out->at[out->n++] =
			(struct leaf){ offset, size,
				       kind == CTYPE_ARRAY || encoding == DW_ATE_float ||
					       encoding == DW_ATE_complex_float ||
					       encoding == DW_ATE_decimal_float };
	}
}

const struct leaves *leaves_of(struct ctype type, struct arena *a)
{
	struct leaves *leaves = ARENA_NEW(a, struct leaves);

	add_leaves(leaves, type, 0, 0, a);
	return leaves;
}
