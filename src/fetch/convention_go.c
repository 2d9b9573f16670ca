#include "fetch/convention_go.h"

#include "dwarf/scopes.h"
#include "fetch/leaves.h"

struct place convention_go_argument(struct builder *b, uint64_t n)
{
	const struct arch *arch = b->elf->arch;

	return n <= arch->n_go_regs ? place_in_word(b, builder_register(b, arch->go_regs[n - 1]))
				    : place_missing(b, VALUE_UNSUPPORTED);
}

static bool is_empty_piece(const struct builder *b, const struct piece *piece)
{
	return piece->kind == PIECE_WORD && builder_status(b, piece->word) == VALUE_OPTIMIZED_OUT;
}

/* Takes the pieces as the scalars in turn, and pads between them. False if they are not. */
static bool pad_pieces(struct builder *b, const struct leaves *leaves, struct place pieces,
		       bool empty_is_padding, struct place *padded)
{
	uint64_t filled = 0;
	size_t n = 0;

	*padded = (struct place){ 0 };
	for (size_t i = 0; i < pieces.n; i++) {
		if (empty_is_padding && is_empty_piece(b, &pieces.at[i]))
			continue;
		if (n == leaves->n)
			return false;

		const struct leaf *leaf = &leaves->at[n++];
		if (leaf->offset < filled || leaf->size * 8 != pieces.at[i].bits)
			return false;
		place_append(b, padded, (struct place){ 0 }, (leaf->offset - filled) * 8);
		place_append(b, padded, place_of(b, pieces.at[i]), leaf->size * 8);
		filled = leaf->offset + leaf->size;
	}
	return n == leaves->n;
}

static bool starts_leaf(const struct leaves *leaves, uint64_t bit, uint64_t bits)
{
	for (size_t i = 0; i < leaves->n; i++)
		if (leaves->at[i].offset * 8 == bit && leaves->at[i].size * 8 == bits)
			return true;
	return false;
}

struct place convention_go_pieces(struct builder *b, const struct die *variable,
				  struct place pieces)
{
	const struct leaves *leaves = leaves_of(ctype_of(variable), b->arena);
	struct place padded;
	uint64_t bit = 0;

	if (pad_pieces(b, leaves, pieces, false, &padded) ||
	    pad_pieces(b, leaves, pieces, true, &padded))
		return padded;
	for (size_t i = 0; i < pieces.n; bit += pieces.at[i++].bits)
		if (!is_empty_piece(b, &pieces.at[i]) &&
		    !starts_leaf(leaves, bit, pieces.at[i].bits))
			return place_missing(b, VALUE_OPTIMIZED_OUT);
	return pieces;
}

/* Gives each scalar a register of its own, from regs[*used] on. False if they do not fit. */
static bool spread(struct builder *b, const struct leaves *leaves, const uint8_t *regs,
		   size_t n_regs, size_t *used, struct place *place)
{
	uint64_t filled = 0;
	size_t next = *used;

	for (size_t i = 0; i < leaves->n; i++) {
		const struct leaf *leaf = &leaves->at[i];

		if (leaf->offset < filled ||
		    (!leaf->is_float && (next == n_regs || leaf->size > 8)))
			return false;
		place_append(b, place, (struct place){ 0 }, (leaf->offset - filled) * 8);
		place_append(b, place,
			     leaf->is_float ? place_missing(b, VALUE_VECTOR_REGISTER)
					    : place_in_word(b, builder_register(b, regs[next++])),
			     leaf->size * 8);
		filled = leaf->offset + leaf->size;
	}
	*used = next;
	return !leaves->is_unknown && !leaves->has_long_array;
}

struct die_list convention_go_results(const struct die *function, struct arena *a)
{
	struct die_list all = { 0 }, results = { 0 };

	scopes_variables(function, a, &all);
	for (size_t i = 0; i < all.n; i++)
		if (die_flag(&all.at[i], DW_AT_variable_parameter))
			*ARENA_PUSH(a, &results) = all.at[i];
	return results;
}

struct place convention_go_result(struct builder *b, const struct die *function,
				  const struct die *result)
{
	const struct arch *arch = b->elf->arch;
	struct die_list results = convention_go_results(function, b->arena);
	size_t used = 0;

	for (size_t i = 0; strstr(function->unit->producer, "regabi") && i < results.n; i++) {
		const struct leaves *leaves = leaves_of(ctype_of(&results.at[i]), b->arena);
		struct place place = { 0 };
		size_t next = used;

		bool in_registers =
			spread(b, leaves, arch->go_regs, arch->n_go_regs, &next, &place);
		if (die_same(&results.at[i], result) && in_registers)
			return place;
		used = in_registers ? next : used;
	}
	return place_missing(b, VALUE_UNSUPPORTED);
}

bool convention_go_retval(struct builder *b, const struct die *function, struct ctype *type,
			  struct place *place)
{
	struct die_list results = convention_go_results(function, b->arena);

	if (!results.n)
		return false;
	*type = ctype_of(&results.at[0]);
	*place = convention_go_result(b, function, &results.at[0]);
	return true;
}
