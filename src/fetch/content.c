#include "fetch/content.h"

#include "fetch/cxx_types.h"
#include "fetch/go_types.h"
#include "fetch/layout.h"
#include "fetch/rust_types.h"

#define MAX_SEARCHED 256 /* members, in one search */

const struct vtype content_named_address = { .kind = VT_POINTER, .size = 8 };

static bool is_among(const char *names, const char *name)
{
	for (size_t n; *names; names += n + (names[n] == ' ')) {
		n = strcspn(names, " ");
		if (strlen(name) == n && !memcmp(names, name, n))
			return true;
	}
	return false;
}

/* Breadth first. With no `names`, any number or pointer matches. */
static bool search(struct builder *b, struct shape_part whole, const char *names,
		   struct shape_part *out)
{
	struct type_member_list queue = { 0 };

	if (ctype_kind(whole.type) == CTYPE_STRUCT)
		types_members(&whole.type.die, b->arena, &queue);
	for (size_t i = 0; i < MIN(queue.n, MAX_SEARCHED); i++) {
		struct type_member member = queue.at[i];
		struct ctype type = ctype_from_die(member.type);
		size_t first = queue.n;

		if (member.is_virtual_base)
			continue;
		if (names ? member.name && !member.is_base && is_among(names, member.name)
			  : ctype_kind(type) == CTYPE_SCALAR || ctype_kind(type) == CTYPE_POINTER) {
			*out = (struct shape_part){ .name = member.name,
						    .type = type,
						    .place = layout_member(b, whole.place,
									   &member) };
			return true;
		}
		types_members(&member.type, b->arena, &queue);
		while (first < queue.n)
			queue.at[first++].bit_offset += member.bit_offset;
	}
	return false;
}

bool content_find(struct builder *b, struct shape_part whole, const char *names,
		  struct shape_part *out)
{
	return search(b, whole, names, out);
}

bool content_find_scalar(struct builder *b, struct shape_part whole, const char *names,
			 struct shape_part *out)
{
	if (!search(b, whole, names, out))
		return false;

	enum ctype_kind kind = ctype_kind(out->type);
	return kind == CTYPE_SCALAR || kind == CTYPE_POINTER || search(b, *out, NULL, out);
}

bool content_find_word(struct builder *b, struct shape_part whole, const char *names, node *word)
{
	struct shape_part found;
	uint64_t size;

	if (!content_find_scalar(b, whole, names, &found) || !ctype_size(found.type, &size) ||
	    !size || size > 8)
		return false;

	unsigned bits = (unsigned)size * 8;
	*word = builder_extend(b, place_word(b, found.place, bits), bits, false);
	return true;
}

bool content_of_one(struct builder *b, enum content_kind kind, struct shape_part part,
		    struct content *out)
{
	out->kind = kind;
	*ARENA_PUSH(b->arena, out) = part;
	return true;
}

bool content_type_argument(struct ctype type, unsigned index, struct ctype *out)
{
	struct die die = types_complete(&type.die), child;

	DIE_EACH_CHILD(child, &die)
	{
		if (child.tag == DW_TAG_template_type_parameter && !index--) {
			*out = ctype_of(&child);
			return true;
		}
	}
	return false;
}

struct place content_guard(struct builder *b, struct place place, node is_live)
{
	struct place guarded = { 0 };
	node gone = builder_missing(b, VALUE_NOT_IN_SCOPE);

	for (size_t i = 0; i < place.n; i++) {
		struct piece piece = place.at[i];

		if (piece.kind != PIECE_MEMORY && piece.kind != PIECE_WORD)
			piece = (struct piece){
				.kind = PIECE_WORD,
				.bits = piece.bits,
				.word = piece.bits <= 64 ? place_word(b, place_of(b, piece),
								      (unsigned)piece.bits)
							 : builder_missing(b, VALUE_UNSUPPORTED)
			};
		piece.word = builder_select(b, is_live, piece.word, gone);
		*ARENA_PUSH(b->arena, &guarded) = piece;
	}
	return guarded;
}

static unsigned language_of(struct ctype type)
{
	return type.die.unit && !type.stars && !type.dimension ? type.die.unit->language : 0;
}

bool content_open(struct builder *b, struct ctype type, struct place place, struct content *out)
{
	struct shape_part whole = { .type = type, .place = place };

	*out = (struct content){ 0 };
	switch (language_of(type)) {
	case DW_LANG_Go:
		return go_types_open(b, whole, out);
	case DW_LANG_Rust:
		return rust_types_open(b, whole, out);
	default:
		return cxx_types_open(b, whole, out);
	}
}

struct shape_part content_part(struct builder *b, const struct content *c, size_t index)
{
	struct shape_part part = c->at[index];

	if (c->kind == CONTENT_OPTIONAL || c->kind == CONTENT_VARIANT)
		part.place =
			content_guard(b, part.place, builder_with(b, OP_EQUAL, c->live, index));
	return part;
}

static bool word_part(struct builder *b, const struct vtype *type, node word,
		      struct shape_part *out)
{
	*out = (struct shape_part){ .type.scalar = type, .place = place_in_word(b, word) };
	return true;
}

bool content_member(struct builder *b, struct ctype type, struct place place, const char *name,
		    struct shape_part *out)
{
	struct go_interface interface;
	struct content c;
	node vtable, length;

	if (str_equal(name, CONTENT_SIZE) && content_length(b, type, place, &length)) {
		word_part(b, value_scalar_type(VT_SIGNED, 8), length, out);
		out->name = CONTENT_SIZE;
		return true;
	}
	if (str_equal(name, CONTENT_TYPE) && go_types_interface(b, type, place, &interface))
		return word_part(b, &content_named_address, interface.type, out);
	if (str_equal(name, CONTENT_CLASS) && cxx_types_vtable(b, type, place, &vtable))
		return word_part(b, &content_named_address, vtable, out);
	if (!content_open(b, type, place, &c))
		return false;
	if (c.kind == CONTENT_VARIANT && str_equal(name, CONTENT_INDEX))
		return word_part(b, value_scalar_type(VT_UNSIGNED, 1), c.live, out);
	for (size_t i = 0; (c.kind == CONTENT_TUPLE || c.kind == CONTENT_VARIANT) && i < c.n; i++) {
		if (str_equal(c.at[i].name, name)) {
			*out = content_part(b, &c, i);
			return true;
		}
	}
	return false;
}

bool content_length(struct builder *b, struct ctype type, struct place place, node *length)
{
	struct shape_part whole = { .type = type, .place = place };

	switch (language_of(type)) {
	case DW_LANG_Go:
		return go_types_length(b, whole, length);
	case DW_LANG_Rust:
		return rust_types_length(b, whole, length);
	default:
		return cxx_types_length(b, whole, length);
	}
}

bool content_handle(struct builder *b, struct ctype type, struct place place, node *word)
{
	struct content c;

	if (go_types_starts_with_handle(type)) {
		*word = place_word(b, place, 64);
		return true;
	}
	if (!content_open(b, type, place, &c) || c.kind != CONTENT_OPTIONAL)
		return false;
	*word = builder_with(b, OP_EQUAL, c.live, 0);
	return true;
}

struct shape_part content_bit(struct builder *b, const struct content *c, node index)
{
	node start = place_word(b, c->at->place, 64);
	node byte = builder_read(
		b, builder_index(b, start, builder_with(b, OP_SHIFT_RIGHT, index, 3), 1, 0), 1);
	node bit = builder_with(
		b, OP_AND,
		builder_binary(b, OP_SHIFT_RIGHT, byte, builder_with(b, OP_AND, index, 7)), 1);
	struct shape_part part;

	word_part(b, value_scalar_type(VT_BOOL, 1),
		  builder_select(b, builder_binary(b, OP_LESS_UNSIGNED, index, c->length), bit,
				 builder_missing(b, VALUE_OUTSIDE_WINDOW)),
		  &part);
	return part;
}

const char *content_advice(struct builder *b, struct ctype type, const char *text)
{
	struct place nowhere = place_missing(b, VALUE_UNSUPPORTED);
	struct type_variants variants = { 0 };
	struct arena *a = b->arena;
	struct container elements;
	struct content c;
	node length;

	if (go_types_is_interface(type))
		return arena_printf(a,
				    "%s.type names its real type; assert that, as in %s.(int) or "
				    "%s.(*pkg.T).MEMBER",
				    text, text, text);
	if (ctype_kind(type) == CTYPE_STRUCT && types_has_variants(&type.die) &&
	    types_variants(&type.die, a, &variants))
		return arena_printf(a, "name a variant and then its field, as in %s.%s.0", text,
				    variants.at[variants.n - 1].member.name);
	if (container_open(b, type, nowhere, &elements))
		return arena_printf(a, "%s[0] is an element, and len(%s) its length", text, text);
	if (content_length(b, type, nowhere, &length))
		return arena_printf(a, "len(%s) gives its length", text);
	if (!content_open(b, type, nowhere, &c))
		return NULL;
	if (c.kind == CONTENT_VARIANT || c.kind == CONTENT_TUPLE)
		return arena_printf(a, "its parts go by number, from %s.0 to %s.%zu", text, text,
				    c.n - 1);
	return arena_printf(a, "%s%s is what it holds", c.kind == CONTENT_WRAPPER ? "" : "*", text);
}
