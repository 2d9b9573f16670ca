#include "fetch/leaves.h"

#define MAX_DEPTH 16
#define MAX_VISITS 2000

static void add_leaves(struct leaves *out, struct ctype type, uint64_t offset, unsigned depth,
		       struct arena *a);

static void add_members(struct leaves *out, struct ctype type, uint64_t offset, unsigned depth,
			struct arena *a)
{
	struct die die = types_complete(&type.die);
	struct type_member_list members = { 0 };

	out->has_union |= die.tag == DW_TAG_union_type;
	out->is_unknown |= types_has_variants(&die);
	types_members(&die, a, &members);
	for (size_t i = 0; i < members.n && !out->is_unknown; i++) {
		size_t first = out->n;

		add_leaves(out, ctype_from_die(members.at[i].type),
			   offset + members.at[i].bit_offset / 8, depth + 1, a);
		out->has_empty_member |= first == out->n;
		if (members.at[i].bit_size && first < out->n) {
			out->at[first].size =
				(members.at[i].bit_offset % 8 + members.at[i].bit_size + 7) / 8;
			out->at[first].is_bit_field = true;
		}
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
		     at += stride) {
			size_t first = out->n;

			add_leaves(out, ctype_target(type), offset + at, depth + 1, a);
			while (at && first < out->n)
				out->at[first++].is_repeat = true;
		}
	} else {
		die_number(&die, DW_AT_encoding, &encoding);
		out->at[out->n++] = (struct leaf){ .offset = offset,
						   .size = size,
						   .type = die,
						   .is_complex = encoding == DW_ATE_complex_float,
						   .is_float = kind == CTYPE_ARRAY ||
							       encoding == DW_ATE_float ||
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
