/* The graph has no loops, so a walk is one operation, and a chain of OP_ARGUMENT gives it its
 * description. To show a std::map<int, long> m:
 *
 *     w = walk(TREE, load(&m + 40), load(&m + 16), ...)     keeps the first elements' addresses
 *     load(item(w, 0).key)  load(item(w, 0).value)  load(item(w, 1).key) ...
 *
 * For m[7], the keys are compared by ordinary operations on a cursor, which finish.c runs again
 * for each element. So whatever containers.h can open as text is a key too.
 *
 *     load(find(arguments, order(7, load(cursor)), cursor)) */
#include "fetch/collection.h"

#include "fetch/collection_kinds.h"
#include "fetch/containers.h"

static bool open_by_language(struct builder *b, struct shape_part whole,
			     struct collection_layout *out)
{
	switch (whole.type.die.unit->language) {
	case DW_LANG_Go:
		return collection_kinds_go(b, whole, out);
	case DW_LANG_Rust:
		return collection_kinds_rust(b, whole, out);
	default:
		return collection_kinds_cxx(b, whole, out);
	}
}

static bool holds_nothing(struct ctype type, struct arena *a)
{
	struct type_member_list members = { 0 };
	uint64_t size;

	if (!ctype_size(type, &size) || size > 1)
		return false;
	if (!size || ctype_kind(type) != CTYPE_STRUCT || types_has_variants(&type.die))
		return !size;
	types_members(&type.die, a, &members);
	return !members.n;
}

bool collection_open(struct builder *b, struct ctype type, struct place place,
		     struct collection_layout *out)
{
	if (!type.die.unit || type.stars || type.dimension ||
	    !open_by_language(b, (struct shape_part){ .type = type, .place = place }, out))
		return false;
	/* That is how Go and Rust make a set. */
	if (out->kind == COLLECTION_MAP && holds_nothing(out->value, b->arena)) {
		out->kind = COLLECTION_SET;
		out->value = out->key;
		out->has_boxed_value = out->has_boxed_key;
		out->arguments[WALK_VALUE] = out->arguments[WALK_KEY];
		out->arguments[WALK_VALUE_STRIDE] = out->arguments[WALK_KEY_STRIDE];
	}
	return true;
}

struct collection_layout collection_of_shape(struct builder *b, enum walk_shape shape, node count)
{
	struct collection_layout c = { .blocks = PROGRAM_NONE };

	for (size_t i = 0; i < WALK_ARGUMENTS; i++)
		c.arguments[i] = builder_constant(b, 0);
	c.arguments[WALK_SHAPE] = builder_constant(b, shape);
	c.arguments[WALK_COUNT] = count;
	return c;
}

static node add(struct builder *b, struct op op)
{
	const node operands[] = { op.a, op.b, op.c };

	for (size_t i = 0; i < COUNT(operands); i++)
		if (operands[i] != PROGRAM_NONE && builder_status(b, operands[i]))
			return operands[i];
	op.at_entry = b->at_entry;
	return builder_node(b, op);
}

static node add_on(struct builder *b, enum op_code code, node x, uint32_t size, uint64_t number)
{
	return add(b, (struct op){ .code = code,
				   .a = x,
				   .b = PROGRAM_NONE,
				   .c = PROGRAM_NONE,
				   .size = size,
				   .number = number });
}

static node chain(struct builder *b, const node *arguments, size_t n)
{
	node rest = PROGRAM_NONE;

	while (n--)
		rest = add(b, (struct op){ .code = OP_ARGUMENT,
					   .a = rest,
					   .b = arguments[n],
					   .c = PROGRAM_NONE });
	return rest;
}

/* An empty container may lack what describes a walk: a nil Go map has no header at all. */
static node unless_empty(struct builder *b, const struct collection_layout *c, node walked,
			 node otherwise)
{
	return builder_select(b, c->arguments[WALK_COUNT], walked, otherwise);
}

static bool is_counted(const struct builder *b, const struct collection_layout *c)
{
	uint64_t count;

	return !builder_is_constant(b, c->arguments[WALK_COUNT], &count) || count != WALK_UNCOUNTED;
}

node collection_length(struct builder *b, const struct collection_layout *c)
{
	return is_counted(b, c) ? c->arguments[WALK_COUNT]
				: add_on(b, OP_WALK, chain(b, c->arguments, WALK_ARGUMENTS), 0, 0);
}

struct collection_head collection_head(struct builder *b, const struct collection_layout *c,
				       uint32_t room)
{
	if (c->is_indexed)
		return (struct collection_head){ .length = c->arguments[WALK_COUNT] };

	node walk = add_on(b, OP_WALK, chain(b, c->arguments, WALK_ARGUMENTS), room, 0);
	return (struct collection_head){ .walk = walk,
					 .length =
						 unless_empty(b, c, walk, builder_constant(b, 0)) };
}

static node indexed_address(struct builder *b, const struct collection_layout *c, node position)
{
	node index = builder_binary(b, OP_ADD, c->first, position), block = c->ring;

	if (c->blocks != PROGRAM_NONE) {
		node number = builder_binary(b, OP_DIV_UNSIGNED, index, c->per_block);

		block = builder_read(
			b, builder_binary(b, OP_ADD, c->blocks, builder_with(b, OP_MUL, number, 8)),
			8);
	}
	index = builder_binary(b, OP_MOD_UNSIGNED, index, c->per_block);
	return builder_binary(b, OP_ADD, block, builder_with(b, OP_MUL, index, c->stride));
}

struct place collection_at(struct builder *b, const struct collection_layout *c, node position)
{
	node address = c->is_indexed
			       ? indexed_address(b, c, position)
			       : add(b, (struct op){ .code = OP_WALK_FIND,
						     .a = chain(b, c->arguments, WALK_ARGUMENTS),
						     .b = position,
						     .c = PROGRAM_NONE });
	node is_inside = builder_binary(b, OP_LESS_UNSIGNED, position, c->arguments[WALK_COUNT]);

	return place_in_memory(
		b, builder_select(b, is_inside, address, builder_missing(b, VALUE_OUTSIDE_WINDOW)));
}

static struct place in_slot(struct builder *b, node slot, bool is_boxed)
{
	return place_in_memory(b, is_boxed ? builder_read(b, slot, 8) : slot);
}

struct place collection_item(struct builder *b, const struct collection_layout *c,
			     struct collection_head head, uint32_t index, bool is_value)
{
	if (c->is_indexed)
		return collection_at(b, c, builder_constant(b, index));
	return in_slot(b, add_on(b, OP_WALK_ITEM, head.walk, is_value, index),
		       is_value ? c->has_boxed_value : c->has_boxed_key);
}

bool collection_key_of(struct builder *b, struct ctype type, struct place place,
		       struct collection_key *out)
{
	enum ctype_kind kind = ctype_kind(type);
	struct container text;

	*out = (struct collection_key){ .is_text = true,
					.length = builder_constant(b, WALK_UNCOUNTED) };
	if (container_open(b, type, place, &text)) {
		out->word = text.data;
		out->length = text.count;
		return ctype_is_char(text.element, true);
	}
	if (kind == CTYPE_ARRAY)
		return ctype_is_char(ctype_target(type), false) &&
		       place_address(b, place, 0, &out->word);

	const struct vtype *scalar =
		kind == CTYPE_SCALAR || kind == CTYPE_POINTER ? ctype_scalar(type, b->arena) : NULL;
	if (!scalar || !value_type_is_integer(scalar) || scalar->size > 8)
		return false;
	out->is_text = kind == CTYPE_POINTER && ctype_is_char(ctype_target(type), false);
	out->is_signed = value_type_is_signed(scalar);
	out->word = builder_extend(b, place_word(b, place, scalar->size * 8), scalar->size * 8,
				   out->is_signed);
	return true;
}

/* See OP_WALK_ORDER. */
static node key_order(struct builder *b, const struct collection_key *wanted,
		      const struct collection_key *own)
{
	size_t n_words = (wanted->literal.n + 7) / 8, n = 0;
	node *arguments = arena_array(b->arena, 4 + n_words, sizeof(*arguments));

	arguments[n++] = own->word;
	arguments[n++] = own->length;
	arguments[n++] = wanted->literal.at ? builder_constant(b, 0) : wanted->word;
	arguments[n++] =
		wanted->literal.at ? builder_constant(b, wanted->literal.n) : wanted->length;
	for (size_t at = 0; wanted->literal.at && at < wanted->literal.n; at += 8)
		arguments[n++] = builder_constant(
			b, load_le(wanted->literal.at + at, MIN(wanted->literal.n - at, 8)));
	return add_on(b, OP_WALK_ORDER, chain(b, arguments, n),
		      own->is_text     ? WALK_TEXT
		      : own->is_signed ? WALK_SIGNED
				       : WALK_UNSIGNED,
		      wanted->literal.at != NULL);
}

struct place collection_find(struct builder *b, const struct collection_layout *c,
			     const struct collection_key *key)
{
	node arguments = chain(b, c->arguments, WALK_ARGUMENTS);
	/* A number of its own keeps it apart from every earlier cursor. */
	node cursor = add_on(b, OP_WALK_CURSOR, PROGRAM_NONE, 0, b->nodes.n);
	struct collection_key own;

	if (!collection_key_of(b, c->key, in_slot(b, cursor, c->has_boxed_key), &own))
		return place_missing(b, VALUE_UNSUPPORTED);

	/* Keys that are `char *` are sorted by their addresses. */
	bool is_sorted = c->is_sorted && !(own.is_text && ctype_kind(c->key) == CTYPE_POINTER);
	node found = add(b, (struct op){ .code = OP_WALK_FIND,
					 .a = arguments,
					 .b = key_order(b, key, &own),
					 .c = cursor,
					 .number = is_sorted });
	return in_slot(b, unless_empty(b, c, found, builder_missing(b, VALUE_NO_SUCH_KEY)),
		       c->has_boxed_value);
}
