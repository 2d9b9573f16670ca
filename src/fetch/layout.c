#include "fetch/layout.h"

#include "code/address.h"
#include "dwarf/search.h"
#include "fetch/cxx_types.h"
#include "fetch/layout_collection.h"
#include "fetch/layout_content.h"
#include "value/member_names.h"

#define MAX_DEPTH 8
#define MAX_PARTS 600
#define MAX_PLAIN_PARTS 4000 /* where no kernel record has to hold them */
#define MAX_VISITS 20000
#define MAX_VARIANTS 64
#define VIRTUAL_BASE_WINDOW 256
#define ELEMENT_STRING_BYTES 64
#define MAX_RICH_ELEMENTS 8 /* in a longer array, strings and functions show as their pointers */
#define FUNCTION_NAME_BYTES 240
#define X87_OPCODES 0xd8
#define HEAD ((uint32_t)sizeof(struct value_head))

static struct builder *builder_of(const struct shaper *s)
{
	return s->locator->evaluator.builder;
}

static unsigned most_parts(const struct shaper *s)
{
	return s->lowering ? MAX_PARTS : MAX_PLAIN_PARTS;
}

static const struct vtype *keep(struct shaper *s, struct vtype type)
{
	return arena_copy(s->types, &type, sizeof(type));
}

static const struct vtype *keep_struct(struct shaper *s, uint32_t size,
				       struct vtype_member *members, size_t n)
{
	member_names_make_unique(members, n, s->types);
	return keep(s, (struct vtype){ .kind = VT_STRUCT,
				       .size = size,
				       .count = (uint32_t)n,
				       .members = members });
}

uint32_t layout_take(struct shaper *s, uint32_t size)
{
	s->used += size;
	s->parts++;
	return s->used - size;
}

struct place layout_pointee(struct locator *l, struct place place)
{
	struct builder *b = l->evaluator.builder;

	if (place.n && place.at->kind == PIECE_POINTER && !place.at->skip && place.at->offset >= 0)
		return place_after(b, variable_locate(l, &place.at->target),
				   (uint64_t)place.at->offset * 8);
	return place_in_memory(b, place_word(b, place, 64));
}

/* The kernel can follow a virtual base's pointers only where the base lies as guessed. */
static struct place virtual_base_of(struct builder *b, struct place whole,
				    const struct type_member *member)
{
	struct place holder = place_after(b, whole, member->virtual_base.holder_offset * 8);
	node vtable = place_word(b, holder, 64), address;
	uint64_t guess = member->virtual_base.guess;

	if (builder_status(b, vtable))
		return place_in_word(b, vtable);
	if (!member->virtual_base.slot || !place_address(b, holder, 0, &address))
		return place_missing(b, VALUE_OUT_OF_REACH);

	node offset =
		builder_read(b, builder_with(b, OP_SUB, vtable, member->virtual_base.slot), 8);
	return place_in_memory(b, builder_select(b, builder_with(b, OP_EQUAL, offset, guess),
						 builder_with(b, OP_ADD, address, guess),
						 builder_index(b, address, offset, 1,
							       guess + VIRTUAL_BASE_WINDOW)));
}

struct place layout_member(struct builder *b, struct place whole, const struct type_member *member)
{
	struct place place =
		place_after(b, member->is_virtual_base ? virtual_base_of(b, whole, member) : whole,
			    member->bit_offset);

	if (!member->bit_size)
		return place;
	if (member->bit_size > 64)
		return place_missing(b, VALUE_UNSUPPORTED);

	node bits = place_word(b, place, member->bit_size);
	return place_in_word(
		b, builder_extend(b, bits, member->bit_size, types_is_signed(&member->type)));
}

const struct vtype *layout_scalar(struct shaper *s, const struct vtype *type, struct place place)
{
	place_copy(builder_of(s), place, layout_take(s, type->size), type->size);
	s->bytes_read += type->size;
	return type;
}

static const struct vtype *shape_missing(struct shaper *s, enum value_status status)
{
	return layout_scalar(s, value_scalar_type(VT_HEX, 1), place_missing(builder_of(s), status));
}

static uint32_t string_limit(const struct shaper *s)
{
	return s->depth ? s->limits.inner_string : s->limits.string;
}

/* Why the reader cannot give x. What a uprobe cannot reach may be shown in a plainer way. */
static enum value_status reader_status(const struct shaper *s, node x, enum lower_guesses guesses)
{
	return s->lowering ? lower_status(s->lowering, x, guesses)
			   : builder_status(builder_of(s), x);
}

const struct vtype *layout_text(struct shaper *s, struct place place, uint64_t size)
{
	struct builder *b = builder_of(s);
	uint32_t kept = (uint32_t)MIN(size, s->limits.string);
	node address;

	/* Of unknown length, it may end just before memory that cannot be read. */
	if (size == TYPE_UNKNOWN_COUNT && place_address(b, place, kept, &address))
		return layout_string(s, place_in_word(b, address), false);
	if (place.n == 1 && place.at->kind == PIECE_BYTES && place.at->bits / 8 < kept)
		size = kept = (uint32_t)(place.at->bits / 8);
	if (!kept)
		return shape_missing(s, VALUE_UNSUPPORTED);
	return layout_scalar(
		s, keep(s, (struct vtype){ .kind = VT_TEXT, .size = kept, .is_cut = kept < size }),
		place);
}

const struct vtype *layout_string(struct shaper *s, struct place pointer, bool or_pointer)
{
	struct builder *b = builder_of(s);
	uint32_t room = string_limit(s);

	if (pointer.n && pointer.at->kind == PIECE_POINTER) {
		struct place target = layout_pointee(s->locator, pointer);

		if (target.n == 1 && target.at->kind == PIECE_BYTES)
			return layout_text(s, target, s->limits.string);
	}

	/* A guess may fail, and a sure pointer is better than a string that is often missing. */
	node address = place_word(b, pointer, 64), content = builder_peek(b, address, room + 1);
	enum lower_guesses guesses = s->depth ? LOWER_NO_GUESS : s->guesses;
	if (or_pointer && (!room || reader_status(s, content, guesses) == VALUE_OUT_OF_REACH))
		return layout_scalar(s, value_scalar_type(VT_POINTER, 8), pointer);
	builder_step(b, (struct step){ .kind = STEP_STRING,
				       .offset = layout_take(s, HEAD + room),
				       .size = HEAD + room,
				       .op = content,
				       .address = address,
				       .count = PROGRAM_NONE });
	return keep(s, (struct vtype){ .kind = VT_STRING, .size = HEAD + room });
}

const struct vtype *layout_name(struct shaper *s, struct place pointer)
{
	uint32_t size = HEAD + FUNCTION_NAME_BYTES;
	node address = place_word(builder_of(s), pointer, 64);

	builder_step(builder_of(s), (struct step){ .kind = STEP_CODE,
						   .offset = layout_take(s, size),
						   .size = size,
						   .op = PROGRAM_NONE,
						   .address = address,
						   .count = PROGRAM_NONE });
	return keep(s, (struct vtype){ .kind = VT_CODE, .size = size });
}

static const struct vtype *as_laid_out(struct shaper *s, struct ctype type, unsigned depth);

static const struct vtype *struct_as_laid_out(struct shaper *s, const struct die *die,
					      uint32_t size, unsigned depth)
{
	struct type_member_list members = { 0 };

	types_members(die, builder_of(s)->arena, &members);
	struct vtype_member *out = arena_array(s->types, members.n, sizeof(*out));
	uint32_t n = 0;

	for (size_t i = 0; i < members.n; i++) {
		const struct type_member *m = &members.at[i];
		const struct vtype *type = as_laid_out(s, ctype_from_die(m->type), depth + 1);
		uint64_t offset = m->bit_offset / 8,
			 bits = m->bit_size ? m->bit_offset % 8 + m->bit_size
				: type      ? type->size * 8
					    : 0;

		if (!type || m->is_virtual_base || offset + (bits + 7) / 8 > size ||
		    (m->bit_size && bits > 64))
			return NULL;
		if (!m->is_base || type->count)
			out[n++] = (struct vtype_member){
				.name = arena_strdup(s->types,
						     m->name && !m->is_base ? m->name : ""),
				.type = type,
				.offset = (uint32_t)offset,
				.bit_shift = (uint8_t)(m->bit_offset % 8),
				.bit_size = (uint8_t)m->bit_size
			};
	}
	return keep_struct(s, size, out, n);
}

/* The type in the program's own layout, for elements that are copied in bulk; or NULL. */
static const struct vtype *as_laid_out(struct shaper *s, struct ctype type, unsigned depth)
{
	enum ctype_kind kind = ctype_kind(type);
	const struct vtype *inner;
	uint64_t size;

	if (!ctype_size(type, &size) || !size || size > s->limits.aggregate || depth > MAX_DEPTH ||
	    ++s->parts > most_parts(s) || ++s->visits > MAX_VISITS)
		return NULL;
	if (kind == CTYPE_STRUCT) {
		struct die die = types_complete(&type.die);

		return types_has_variants(&die) ||
				       layout_content_is_hidden(builder_of(s), type, true)
			       ? NULL
			       : struct_as_laid_out(s, &die, (uint32_t)size, depth);
	}
	if (kind != CTYPE_ARRAY) {
		inner = kind == CTYPE_OTHER ? NULL : ctype_scalar(type, s->types);
		return inner && inner->size == size ? inner : NULL;
	}
	if (ctype_is_char(ctype_target(type), false))
		return keep(s, (struct vtype){ .kind = VT_TEXT, .size = (uint32_t)size });
	inner = as_laid_out(s, ctype_target(type), depth + 1);
	if (!inner || size % inner->size)
		return NULL;
	return keep(s, (struct vtype){ .kind = VT_ARRAY,
				       .size = (uint32_t)size,
				       .count = (uint32_t)(size / inner->size),
				       .element = inner });
}

static const struct vtype *each_element(struct shaper *s, struct ctype element, struct place place,
					uint64_t stride, uint32_t count);

static void take_back(struct shaper *s, struct shaper before, size_t n_steps)
{
	before.visits = s->visits;
	*s = before;
	builder_of(s)->steps.n = n_steps;
}

/* The first few of a vector whose elements hold more than their own bytes show, each by its
 * content; or NULL. */
static const struct vtype *shape_nested(struct shaper *s, const struct container *c)
{
	struct builder *b = builder_of(s);
	struct place first = place_in_memory(b, c->data);
	struct shaper before = *s;
	size_t head = b->steps.n;
	uint64_t stride;

	if (s->is_in_sequence || !container_stride(c->element, b->arena, &stride) ||
	    !layout_content_is_hidden(b, c->element, !s->limits.inner_string))
		return NULL;
	layout_begin_list(s);
	s->is_in_sequence = true;
	s->limits.inner_string = MIN(s->limits.inner_string, ELEMENT_STRING_BYTES);

	const struct vtype *element = each_element(s, c->element, first, stride, MAX_RICH_ELEMENTS);
	if (!element) {
		take_back(s, before, head);
		return NULL;
	}
	s->is_in_sequence = false;
	s->limits = before.limits;
	return layout_end_list(s, head, c->data, c->count, element);
}

/* As many elements as the limit allows, and no more than there are. */
static uint32_t room_for(const struct shaper *s, node count, uint32_t stride)
{
	uint32_t fits = MAX(MAX(string_limit(s), 16) / stride, 1);
	uint64_t known;

	return builder_is_constant(builder_of(s), count, &known)
		       ? (uint32_t)MIN(MAX(known, 1), fits)
		       : fits;
}

const struct vtype *layout_hex(struct shaper *s, node data, node count)
{
	struct builder *b = builder_of(s);
	uint32_t room = room_for(s, count, 1), size = HEAD + 2 * room;

	builder_step(b, (struct step){ .kind = STEP_HEX,
				       .offset = layout_take(s, size),
				       .size = size,
				       .op = builder_peek(b, data, room),
				       .address = data,
				       .count = count,
				       .stride = 2 });
	return keep(s, (struct vtype){ .kind = VT_STRING, .size = size, .is_hex = true });
}

size_t layout_begin_list(struct shaper *s)
{
	struct builder *b = builder_of(s);

	builder_step(b, (struct step){ .kind = STEP_LENGTH,
				       .offset = layout_take(s, HEAD),
				       .op = PROGRAM_NONE });
	return b->steps.n - 1;
}

const struct vtype *layout_end_list(struct shaper *s, size_t head, node address, node count,
				    const struct vtype *element)
{
	struct step *step = &builder_of(s)->steps.at[head];

	step->address = address;
	step->count = count;
	step->size = s->used - step->offset;
	step->stride = element->size;
	return keep(s, (struct vtype){ .kind = VT_SLICE,
				       .size = step->size,
				       .count = (step->size - HEAD) / element->size,
				       .element = element });
}

const struct vtype *layout_container(struct shaper *s, const struct container *c)
{
	struct builder *b = builder_of(s);
	const struct vtype *nested = c->is_text ? NULL : shape_nested(s, c);

	if (nested)
		return nested;

	const struct vtype *element = c->is_text ? NULL : as_laid_out(s, c->element, s->depth + 1);
	uint32_t stride = element ? element->size : 1, count = room_for(s, c->count, stride);
	uint32_t size = HEAD + count * stride;

	if (!c->is_text && !element)
		return shape_missing(s, VALUE_UNSUPPORTED);
	builder_step(b, (struct step){ .kind = STEP_SEQUENCE,
				       .offset = layout_take(s, size),
				       .size = size,
				       .op = builder_peek(b, c->data, count * stride),
				       .address = c->data,
				       .count = c->count,
				       .stride = stride });
	return keep(s, element ? (struct vtype){ .kind = VT_SLICE,
						 .size = size,
						 .count = count,
						 .element = element }
			       : (struct vtype){ .kind = VT_STRING, .size = size });
}

/* Each element gets its own steps. NULL if they do not all come out as one type. */
static const struct vtype *each_element(struct shaper *s, struct ctype element, struct place place,
					uint64_t stride, uint32_t count)
{
	struct shaper before = *s;
	size_t n_steps = builder_of(s)->steps.n;
	const struct vtype *first = NULL;

	s->depth++;
	for (uint32_t i = 0; i < count; i++) {
		const struct vtype *type = layout_object(
			s, element, place_after(builder_of(s), place, i * stride * 8));

		first = first ? first : type;
		if (!value_types_equal(first, type)) {
			take_back(s, before, n_steps);
			return NULL;
		}
	}
	s->depth--;
	return first;
}

const struct vtype *layout_array(struct shaper *s, struct ctype element, struct place place,
				 uint64_t count)
{
	uint64_t stride;
	node address;

	if (ctype_is_char(element, false))
		return layout_text(s, place, count);
	/* Nothing says where an array of unknown length ends, so it shows as its address, as in
	 * gdb. */
	if ((count == TYPE_UNKNOWN_COUNT || !count) &&
	    place_address(builder_of(s), place, 0, &address))
		return layout_scalar(s, value_scalar_type(VT_POINTER, 8),
				     place_in_word(builder_of(s), address));
	if (count == TYPE_UNKNOWN_COUNT || !count)
		return layout_scalar(s, value_scalar_type(VT_POINTER, 8),
				     place_missing(builder_of(s), VALUE_OPTIMIZED_OUT));
	if (!container_stride(element, builder_of(s)->arena, &stride) || stride > UINT32_MAX)
		return shape_missing(s, VALUE_UNSUPPORTED);

	uint32_t kept = (uint32_t)MIN(count, MAX(s->limits.string / stride, 1));
	bool is_together = place_address(builder_of(s), place, kept * stride, &address);
	bool is_plain = ctype_kind(element) == CTYPE_SCALAR || kept > MAX_RICH_ELEMENTS;
	const struct vtype *type =
		is_together && is_plain ? NULL : each_element(s, element, place, stride, kept);

	if (!type) {
		type = as_laid_out(s, element, s->depth + 1);
		if (type)
			layout_scalar(s, &(struct vtype){ .size = kept * type->size }, place);
		else
			type = each_element(s, element, place, stride, kept);
	}
	if (!type)
		return shape_missing(s, VALUE_TOO_LARGE);
	return keep(s, (struct vtype){ .kind = VT_ARRAY,
				       .size = kept * type->size,
				       .is_cut = kept < count,
				       .count = kept,
				       .element = type });
}

static bool has_member(const struct vtype_member *members, size_t n, const char *name)
{
	for (size_t i = 0; i < n; i++)
		if (*members[i].name ? str_equal(members[i].name, name)
				     : members[i].type->kind == VT_STRUCT &&
					       has_member(members[i].type->members,
							  members[i].type->count, name))
			return true;
	return false;
}

/* Inherited members show among the class's own, unless one of them would be hidden by that. */
static const char *member_name(const struct type_member_list *members, size_t index,
			       const struct vtype *type, const struct vtype_member *earlier,
			       size_t n_earlier)
{
	const struct type_member *m = &members->at[index];
	bool is_flat = m->is_base && type->kind == VT_STRUCT;

	for (size_t i = 0; is_flat && i < members->n; i++)
		is_flat = members->at[i].is_base || !members->at[i].name ||
			  !has_member(type->members, type->count, members->at[i].name);
	for (size_t i = 0; is_flat && i < type->count; i++)
		is_flat = !*type->members[i].name ||
			  !has_member(earlier, n_earlier, type->members[i].name);
	if (is_flat)
		return "";
	return m->name ? m->name : type->kind == VT_STRUCT ? "" : "_";
}

const struct vtype *layout_tuple(struct shaper *s, const struct shape_part *parts, size_t n)
{
	struct vtype_member *out = arena_array(s->types, n, sizeof(*out));
	uint32_t start = s->used;

	s->depth++;
	for (size_t i = 0; i < n; i++) {
		out[i] = (struct vtype_member){ .name = arena_strdup(s->types, parts[i].name),
						.offset = s->used - start };
		out[i].type = layout_object(s, parts[i].type, parts[i].place);
	}
	s->depth--;
	return keep_struct(s, s->used - start, out, n);
}

/* Which of the variants is the live one, counting from 0. */
static node live_variant(struct builder *b, const struct type_variants *variants,
			 struct place place)
{
	node index = builder_missing(b, VALUE_UNREADABLE);
	uint64_t size;

	if (variants->n == 1)
		return builder_constant(b, 0);
	if (!types_size(&variants->tag.type, &size) || !size || (size > 8 && size != 16))
		return builder_missing(b, VALUE_UNSUPPORTED);

	unsigned bits = (unsigned)MIN(size, 8) * 8;
	struct place at = layout_member(b, place, &variants->tag);
	node tag = builder_extend(b, place_word(b, at, bits), bits, false);
	for (size_t i = 0; i < variants->n; i++)
		if (variants->at[i].is_default)
			index = builder_constant(b, i);

	node otherwise = index;
	for (size_t i = 0; i < variants->n; i++)
		if (!variants->at[i].is_default)
			index = builder_select(
				b,
				builder_with(b, OP_EQUAL, tag, bits_low(variants->at[i].tag, bits)),
				builder_constant(b, i), index);
	/* No variant's own number has an upper half. */
	return size == 16 ? builder_select(b, place_word(b, place_after(b, at, 64), 64), otherwise,
					   index)
			  : index;
}

void layout_guard(struct builder *b, size_t first, node is_live)
{
	for (size_t i = first; i < b->steps.n; i++) {
		node *part = b->steps.at[i].kind == STEP_COPY ? &b->steps.at[i].op
							      : &b->steps.at[i].address;

		*part = builder_select(b, is_live, *part, builder_missing(b, VALUE_NOT_IN_SCOPE));
	}
}

/* Names the variants by their index. */
static const struct vtype *variant_names(const struct type_variants *variants, struct arena *a)
{
	struct vtype_enumerator *names = arena_array(a, variants->n, sizeof(*names));
	struct vtype type = {
		.kind = VT_ENUM, .size = 1, .count = (uint32_t)variants->n, .enumerators = names
	};

	for (size_t i = 0; i < variants->n; i++)
		names[i] = (struct vtype_enumerator){
			.name = arena_strdup(a, variants->at[i].member.name), .value = i
		};
	return arena_copy(a, &type, sizeof(type));
}

bool layout_variant(struct builder *b, struct ctype type, struct place place, const char *name,
		    struct suggest *near, struct arena *types, struct shape_part *out)
{
	struct type_variants variants = { 0 };

	if (!types_variants(&type.die, b->arena, &variants) || variants.n > MAX_VARIANTS)
		return false;

	node live = live_variant(b, &variants, place);
	if (str_equal(name, LAYOUT_VARIANT)) {
		*out = (struct shape_part){ .type.scalar = variant_names(&variants, types),
					    .place = place_in_word(b, live) };
		return true;
	}
	suggest_offer(near, LAYOUT_VARIANT);
	for (size_t i = 0; i < variants.n; i++) {
		const struct type_member *variant = &variants.at[i].member;

		suggest_offer(near, variant->name);
		if (!str_equal(variant->name, name))
			continue;
		*out = (struct shape_part){ .type = ctype_from_die(variant->type),
					    .place = content_guard(
						    b, layout_member(b, place, variant),
						    builder_with(b, OP_EQUAL, live, i)) };
		return true;
	}
	return false;
}

/* A Rust enum: the live variant's name, then the fields of each variant that has any. */
static const struct vtype *shape_variants(struct shaper *s, const struct die *die,
					  struct place place)
{
	struct builder *b = builder_of(s);
	struct type_variants variants = { 0 };

	if (!types_variants(die, b->arena, &variants) || variants.n > MAX_VARIANTS)
		return shape_missing(s, VALUE_UNSUPPORTED);

	const struct vtype *names = variant_names(&variants, s->types);
	struct vtype_member *out = arena_array(s->types, variants.n + 1, sizeof(*out));
	node live = live_variant(b, &variants, place);
	uint32_t start = s->used, n = 1;

	out[0] = (struct vtype_member){ .name = LAYOUT_VARIANT,
					.type = layout_scalar(s, names, place_in_word(b, live)) };
	s->depth++;
	for (size_t i = 0; i < variants.n; i++) {
		const struct type_member *variant = &variants.at[i].member;
		struct type_member_list fields = { 0 };
		size_t first_step = b->steps.n;

		types_members(&variant->type, b->arena, &fields);
		if (!fields.n)
			continue;
		out[n] = (struct vtype_member){ .name = names->enumerators[i].name,
						.offset = s->used - start };
		out[n++].type = layout_object(s, ctype_from_die(variant->type),
					      layout_member(b, place, variant));
		layout_guard(b, first_step, builder_with(b, OP_EQUAL, live, i));
	}
	s->depth--;
	return keep(s, (struct vtype){ .kind = VT_STRUCT,
				       .form = FORM_RUST_ENUM,
				       .size = s->used - start,
				       .count = n,
				       .members = out });
}

static const struct vtype *shape_struct(struct shaper *s, struct ctype type, struct place place)
{
	struct builder *b = builder_of(s);
	struct die die = types_complete(&type.die);
	struct type_member_list members = { 0 };
	uint32_t start = s->used, n = 0;

	if (die_flag(&die, DW_AT_declaration))
		return shape_missing(s, VALUE_UNSUPPORTED);
	if (types_has_variants(&die))
		return shape_variants(s, &die, place);
	types_members(&die, b->arena, &members);
	if (members.n > MAX_VISITS - s->visits)
		return shape_missing(s, VALUE_TOO_LARGE);

	struct vtype_member *out = arena_array(s->types, members.n + 1, sizeof(*out));
	uint32_t inner_string = s->limits.inner_string;
	node vtable;

	/* A member's class is known from its declaration. */
	if (!s->depth && cxx_types_vtable(b, type, place, &vtable))
		out[n++] =
			(struct vtype_member){ .name = CONTENT_CLASS,
					       .type = layout_name(s, place_in_word(b, vtable)) };
	/* Only one of a union's members is real: the others' bytes must not be followed as
	 * pointers. */
	if (die.tag == DW_TAG_union_type)
		s->limits.inner_string = 0;
	s->depth++;
	for (size_t i = 0; i < members.n; i++) {
		uint32_t offset = s->used - start;
		const struct vtype *member = layout_object(
			s, ctype_from_die(members.at[i].type),
			cxx_types_member(b, type, place, &members.at[i], &(node){ PROGRAM_NONE }));

		out[n] = (struct vtype_member){
			.name = arena_strdup(s->types, member_name(&members, i, member, out, n)),
			.type = member,
			.offset = offset
		};
		n++;
	}
	s->depth--;
	s->limits.inner_string = inner_string;
	if (!n)
		builder_copy(b, layout_take(s, 1), 1, builder_constant(b, 0));
	return keep_struct(s, s->used - start, out, n);
}

/* On x86-64, each half is an 80-bit number in 16 bytes. */
static const struct vtype *shape_wide_complex(struct shaper *s, const struct die *die,
					      struct place place)
{
	struct builder *b = builder_of(s);
	bool is_x87 =
		b->elf->arch == &arch_x86_64 && !strstr(die_name(die) ? die_name(die) : "", "128");
	const struct vtype *half = value_scalar_type(VT_FLOAT, is_x87 ? 10 : 16);

	layout_scalar(s, half, place);
	layout_scalar(s, half, place_after(b, place, 128));
	return keep(
		s, (struct vtype){
			   .kind = VT_ARRAY, .size = 2 * half->size, .count = 2, .element = half });
}

/* clang calls both _Complex long double and _Complex __float128 "complex". It is the first in a
 * function that works with the x87, unless the file names __float128 or computes with it. */
static bool means_x87(const struct locator *l, struct arena *a)
{
	static const char *const quad_routines[] = { "__addtf3",     "__subtf3",     "__multf3",
						     "__divtf3",     "__multc3",     "__divtc3",
						     "__trunctfxf2", "__extendxftf2" };
	struct symbols *symbols = module_symbols(l->site->module);
	struct symbol_list routines = { 0 };
	struct die_list quads = { 0 };
	bool uses_x87 = false;

	for (size_t i = 0; l->body && i < l->body->n; i++)
		uses_x87 |= (*address_at(l->site->module, l->body->at[i].vaddr).at & 0xf8) ==
			    X87_OPCODES;
	for (size_t i = 0; uses_x87 && i < COUNT(quad_routines); i++) {
		symbols_named(symbols, quad_routines[i], a, &routines);
		if (routines.n || symbols_imports(symbols, quad_routines[i]))
			return false;
	}
	if (uses_x87)
		search_types(module_dwarf(l->site->module, NULL), "__float128", 1, a, &quads);
	return uses_x87 && !quads.n;
}

static const struct vtype *shape_number(struct shaper *s, struct ctype type, struct place place)
{
	const struct vtype *scalar = ctype_scalar(type, s->types);
	uint64_t encoding, size;

	if (scalar)
		return layout_scalar(s, scalar, place);

	struct die die = types_peel(&type.die);
	if (!die_number(&die, DW_AT_encoding, &encoding) || encoding != DW_ATE_complex_float ||
	    !ctype_size(type, &size))
		return shape_missing(s, VALUE_UNSUPPORTED);
	if (size == 8 || size == 16)
		return layout_array(s, ctype_plain(VT_FLOAT, (unsigned)size / 2), place, 2);
	bool is_told = builder_of(s)->elf->arch != &arch_x86_64 ||
		       (die_name(&die) && !str_equal(die_name(&die), "complex")) ||
		       means_x87(s->locator, builder_of(s)->arena);
	return size == 32 && is_told ? shape_wide_complex(s, &die, place)
				     : shape_missing(s, VALUE_UNSUPPORTED);
}

static const struct vtype *shape_declared_array(struct shaper *s, struct ctype type,
						struct place place)
{
	struct builder *b = builder_of(s);
	struct container elements = { .element = ctype_target(type) };
	uint64_t stride;

	if (ctype_count(type) == TYPE_UNKNOWN_COUNT && !ctype_is_char(elements.element, false) &&
	    ctype_size(elements.element, &stride) && place_address(b, place, 0, &elements.data)) {
		elements.count = variable_array_count(s->locator, type);
		if (!reader_status(s, elements.count, LOWER_ANY_GUESS) &&
		    !reader_status(s, builder_peek(b, elements.data, 1), LOWER_ANY_GUESS))
			return layout_container(s, &elements);
	}
	return layout_array(s, elements.element, place, ctype_count(type));
}

/* An offset, or for a method two words. */
static const struct vtype *shape_member_pointer(struct shaper *s, struct ctype type,
						struct place place)
{
	uint64_t size;

	if (types_peel(&type.die).tag != DW_TAG_ptr_to_member_type || !ctype_size(type, &size))
		return shape_missing(s, VALUE_UNSUPPORTED);
	return size > 8 ? layout_array(s, ctype_plain(VT_HEX, 8), place, 2)
			: layout_scalar(s, value_scalar_type(VT_HEX, 8), place);
}

const struct vtype *layout_object(struct shaper *s, struct ctype type, struct place place)
{
	struct container container;

	if (s->depth > MAX_DEPTH || s->parts > most_parts(s) || ++s->visits > MAX_VISITS ||
	    s->bytes_read >= s->limits.aggregate)
		return shape_missing(s, VALUE_TOO_LARGE);

	if (container_open(builder_of(s), type, place, &container))
		return layout_container(s, &container);

	const struct vtype *content = layout_collection(s, type, place);
	if (content || (content = layout_content(s, type, place)))
		return content;
	switch (ctype_kind(type)) {
	case CTYPE_SCALAR:
		return shape_number(s, type, place);
	case CTYPE_ARRAY:
		return shape_declared_array(s, type, place);
	case CTYPE_REFERENCE:
		if (s->depth || ctype_kind(ctype_target(type)) == CTYPE_REFERENCE)
			break;
		return layout_object(s, ctype_target(type), layout_pointee(s->locator, place));
	case CTYPE_POINTER:
		if (ctype_is_char(ctype_target(type), false))
			return layout_string(s, place, true);
		if (ctype_kind(ctype_target(type)) == CTYPE_FUNCTION)
			return layout_name(s, place);
		break;
	case CTYPE_STRUCT:
		return shape_struct(s, type, place);
	default:
		return shape_member_pointer(s, type, place);
	}
	return layout_scalar(s, value_scalar_type(VT_POINTER, 8), place);
}
