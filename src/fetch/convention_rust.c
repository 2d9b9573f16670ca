#include "fetch/convention_rust.h"

#include "fetch/convention.h"
#include "fetch/leaves.h"

/* Rust promises no convention. Scalars, pairs of words and large results are steady in practice. */
struct place convention_rust_result(struct builder *b, struct ctype type)
{
	const struct leaves *leaves = leaves_of(type, b->arena);
	struct die die = types_peel(&type.die);
	uint64_t alignment, size = 0;

	ctype_size(type, &size);
	bool is_pair_of_words =
		size == 16 && leaves->n == 2 && leaves->at[0].size == 8 && leaves->at[1].size == 8;

	if (!leaves->is_unknown && !leaves->has_long_array && (leaves->n == 1 || is_pair_of_words))
		return convention_c_result(b, type);
	/* A pair that holds a 128-bit number has come back in three registers. */
	if (size > 16 && die_number(&die, DW_AT_alignment, &alignment) && alignment <= 8)
		return convention_result_in_memory(b);
	return place_missing(b, VALUE_UNSUPPORTED);
}
