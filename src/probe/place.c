#include "probe/place.h"

struct place place_of(struct builder *b, struct piece piece)
{
	return (struct place){ arena_copy(b->arena, &piece, sizeof(piece)), 1, 1 };
}

struct place place_in_memory(struct builder *b, node address)
{
	enum piece_kind kind = build_status(b, address) ? PIECE_WORD : PIECE_MEMORY;

	return place_of(b, (struct piece){ kind, PLACE_UNBOUNDED, .word = address });
}

struct place place_in_word(struct builder *b, node word)
{
	uint64_t bits = build_status(b, word) ? PLACE_UNBOUNDED : 64;

	return place_of(b, (struct piece){ PIECE_WORD, bits, .word = word });
}

struct place place_missing(struct builder *b, enum value_status status)
{
	return place_in_word(b, build_missing(b, status));
}

void place_append(struct builder *b, struct place *whole, struct place part, uint64_t bits)
{
	for (size_t i = 0; bits; i++) {
		struct piece piece =
			i < part.n ? part.at[i] : place_missing(b, VALUE_OPTIMIZED_OUT).at[0];

		piece.bits = MIN(piece.bits, bits);
		bits -= piece.bits;
		*ARENA_PUSH(b->arena, whole) = piece;
	}
}

struct place place_after(struct builder *b, struct place place, uint64_t bits)
{
	for (; place.n && bits >= place.at->bits; place.at++, place.n--)
		bits -= place.at->bits;
	if (!place.n)
		return place_missing(b, VALUE_OPTIMIZED_OUT);

	struct piece *pieces = arena_copy(b->arena, place.at, place.n * sizeof(*pieces));
	pieces->skip += bits;
	pieces->bits -= bits;
	return (struct place){ pieces, place.n, place.n };
}

static node piece_word(struct builder *b, const struct piece *piece, unsigned bits)
{
	unsigned shift = piece->skip % 8, size = (shift + bits + 7) / 8;
	node word;

	switch (piece->kind) {
	case PIECE_WORD:
		return build_with(b, OP_SHIFT_RIGHT, piece->word, piece->skip);
	case PIECE_MEMORY:
		word = build_read(b, build_with(b, OP_ADD, piece->word, piece->skip / 8), size);
		break;
	case PIECE_BYTES:
		word = build_constant(b, load_le(piece->bytes.at + piece->skip / 8, size));
		break;
	default:
		return build_missing(b, VALUE_SYNTHETIC_POINTER);
	}
	return build_with(b, OP_SHIFT_RIGHT, word, shift);
}

node place_word(struct builder *b, struct place place, unsigned bits)
{
	if (!place.n)
		return build_missing(b, VALUE_OPTIMIZED_OUT);

	/* A packed bit field can span nine bytes, which is one more than a word holds. */
	unsigned here = (unsigned)MIN(MIN(place.at->bits, bits), 64 - place.at->skip % 8);
	node low = here ? piece_word(b, place.at, here) : build_constant(b, 0);
	if (here == bits || build_status(b, low))
		return low;

	node high = place_word(b, place_after(b, place, here), bits - here);
	return build_binary(b, OP_OR, build_extend(b, low, here, false),
			    build_with(b, OP_SHIFT_LEFT, high, here));
}

bool place_address(struct builder *b, struct place place, uint64_t size, node *address)
{
	if (!place.n || place.at->kind != PIECE_MEMORY || place.at->skip % 8 ||
	    place.at->bits / 8 < size)
		return false;
	*address = build_with(b, OP_ADD, place.at->word, place.at->skip / 8);
	return true;
}

void place_copy(struct builder *b, struct place place, uint32_t offset, uint32_t size)
{
	while (size) {
		uint32_t part = MIN(size, 8);
		node address, word;

		if (place_address(b, place, size, &address)) {
			build_copy(b, offset, size, build_read(b, address, size));
			return;
		}
		word = place_word(b, place, part * 8);
		if (build_status(b, word) && place.n && place.at->kind == PIECE_WORD &&
		    place.at->bits / 8 >= size)
			part = size;
		build_copy(b, offset, part, word);
		place = place_after(b, place, (uint64_t)part * 8);
		offset += part;
		size -= part;
	}
}
