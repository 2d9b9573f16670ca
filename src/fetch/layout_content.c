#include "fetch/layout_content.h"

#include "dwarf/go_index.h"
#include "fetch/collection.h"
#include "fetch/cxx_types.h"
#include "fetch/go_errors.h"
#include "value/choice.h"

#define HEAD ((uint32_t)sizeof(struct value_head))
#define MAX_BITS 64
#define MAX_ALTERNATIVES 64
#define MAX_INSPECTED 200
/* Each type that an interface may hold costs fetches at every hit. */
#define MAX_PACKAGE_STRUCTS 12
#define MAX_HELD_STRUCT 128
#define HELD_STRING_BYTES 64

static struct builder *builder_of(const struct shaper *s)
{
	return s->locator->evaluator.builder;
}

static const struct vtype *keep(struct shaper *s, struct vtype type)
{
	return arena_copy(s->types, &type, sizeof(type));
}

static const struct vtype *with_form(struct shaper *s, const struct vtype *type,
				     enum vtype_form form)
{
	struct vtype formed = *type;

	formed.form = form;
	return keep(s, formed);
}

/* Optionals and variants. */

/* A selector, and then each alternative. */
struct alternatives {
	struct vtype_member *members;
	uint32_t n, start;
	size_t selector_step, first_step;
	node live;
};

static struct alternatives begin_alternatives(struct shaper *s, size_t most)
{
	struct builder *b = builder_of(s);
	struct alternatives all = { .members =
					    arena_array(s->types, most + 1, sizeof(*all.members)),
				    .n = 1,
				    .start = layout_take(s, 1),
				    .selector_step = b->steps.n,
				    .first_step = b->steps.n + 1,
				    .live = builder_constant(b, UINT8_MAX) };

	all.members[0] = (struct vtype_member){ .name = CONTENT_INDEX,
						.type = value_scalar_type(VT_UNSIGNED, 1) };
	builder_copy(b, all.start, 1, all.live);
	return all;
}

/* `type` is what was laid out last. Where several are live, the one that was added last wins. */
static void add_alternative(struct shaper *s, struct alternatives *all, const char *name,
			    node is_live, const struct vtype *type)
{
	struct builder *b = builder_of(s);

	if (all->first_step < b->steps.n && b->steps.at[all->first_step].kind != STEP_APPEND)
		layout_guard(b, all->first_step, is_live);
	all->first_step = b->steps.n;
	all->live = builder_select(b, is_live, builder_constant(b, all->n - 1), all->live);
	all->members[all->n++] =
		(struct vtype_member){ .name = arena_strdup(s->types, name),
				       .type = type,
				       .offset = s->used - type->size - all->start };
}

static const struct vtype *end_alternatives(struct shaper *s, const struct alternatives *all,
					    enum vtype_form form)
{
	builder_of(s)->steps.at[all->selector_step].op = all->live;
	return keep(s, (struct vtype){ .kind = VT_STRUCT,
				       .form = form,
				       .size = s->used - all->start,
				       .count = all->n,
				       .members = all->members });
}

static const struct vtype *shape_choice(struct shaper *s, const struct content *c)
{
	struct alternatives all = begin_alternatives(s, c->n);

	for (size_t i = 0; i < c->n; i++)
		add_alternative(s, &all, c->at[i].name,
				builder_with(builder_of(s), OP_EQUAL, c->live, i),
				layout_object(s, c->at[i].type, c->at[i].place));
	return end_alternatives(s, &all,
				c->kind == CONTENT_OPTIONAL ? FORM_OPTIONAL : FORM_VARIANT);
}

/* Go's interfaces. */

static void add_scalar(struct shaper *s, struct alternatives *all, const char *name, node is_live,
		       const struct vtype *type, node word)
{
	add_alternative(s, all, name, is_live,
			layout_scalar(s, type, place_in_word(builder_of(s), word)));
}

/* The kinds from `first` on are a word, and then 8, 16, 32 and 64 bits. */
static node integer_of_kind(struct builder *b, node kind, enum go_kind first, node word)
{
	node result = word;

	for (unsigned i = 0; i < 3; i++)
		result = builder_select(b, builder_with(b, OP_EQUAL, kind, first + 1 + i),
					builder_extend(b, word, 8u << i, first == GO_KIND_INT),
					result);
	return result;
}

static node is_between(struct builder *b, node kind, enum go_kind first, enum go_kind last)
{
	return builder_with(b, OP_LESS_UNSIGNED, builder_with(b, OP_SUB, kind, first),
			    last - first + 1);
}

/* Numbers and strings are told by their kind, whatever their type's name. */
static void add_basic_kinds(struct shaper *s, struct alternatives *all,
			    const struct go_interface *interface)
{
	struct builder *b = builder_of(s);
	node kind = go_types_held_kind(b, interface), word = builder_read(b, interface->data, 8);
	struct go_candidate duration;

	add_scalar(s, all, "bool", builder_with(b, OP_EQUAL, kind, GO_KIND_BOOL),
		   value_scalar_type(VT_BOOL, 1), word);
	add_scalar(s, all, "int", is_between(b, kind, GO_KIND_INT, GO_KIND_INT64),
		   value_scalar_type(VT_SIGNED, 8), integer_of_kind(b, kind, GO_KIND_INT, word));
	add_scalar(s, all, "uint", is_between(b, kind, GO_KIND_UINT, GO_KIND_UINTPTR),
		   value_scalar_type(VT_UNSIGNED, 8), integer_of_kind(b, kind, GO_KIND_UINT, word));
	add_scalar(s, all, "float32", builder_with(b, OP_EQUAL, kind, GO_KIND_FLOAT32),
		   value_scalar_type(VT_FLOAT, 4), word);
	add_scalar(s, all, "float64", builder_with(b, OP_EQUAL, kind, GO_KIND_FLOAT64),
		   value_scalar_type(VT_FLOAT, 8), word);
	if (go_types_candidate(b, interface->unit, "time.Duration", &duration))
		add_scalar(s, all, "duration", go_types_holds(b, interface, &duration),
			   &value_duration, word);
	if (!interface->has_methods || interface->is_error || !s->depth) {
		struct container string = {
			.is_text = true,
			.data = word,
			.count = builder_read(b, builder_with(b, OP_ADD, interface->data, 8), 8),
		};

		add_alternative(s, all, "string", builder_with(b, OP_EQUAL, kind, GO_KIND_STRING),
				layout_container(s, &string));
	}
}

static const char *package_of(const struct site *site, struct arena *a)
{
	const char *name = site->func ? site->func : "";
	const char *base = path_base(arena_strndup(a, name, strcspn(name, "[(")));
	size_t n = strcspn(name, "[(") - strlen(base) + strcspn(base, ".");

	return arena_strndup(a, name, n);
}

/* A struct is shown only if its type is foreseen: one of a small package, where the probe is. */
static void add_package_structs(struct shaper *s, struct alternatives *all,
				const struct go_interface *interface)
{
	struct builder *b = builder_of(s);
	struct die_list types =
		go_index_package(interface->unit, package_of(s->locator->site, b->arena));
	struct shape_limits limits = s->limits;
	size_t n_structs = 0;

	for (size_t i = 0; i < types.n; i++)
		n_structs += types.at[i].tag == DW_TAG_structure_type;
	s->limits.inner_string = MIN(limits.inner_string, HELD_STRING_BYTES);
	for (size_t i = 0; n_structs <= MAX_PACKAGE_STRUCTS && i < types.n; i++) {
		struct ctype type = ctype_from_die(types.at[i]);
		const char *name = die_name(&type.die);
		uint64_t size;

		if (type.die.tag != DW_TAG_structure_type || !ctype_size(type, &size) ||
		    size > MAX_HELD_STRUCT)
			continue;
		for (int stars = 0; stars < 2; stars++) {
			const char *spelled =
				arena_printf(b->arena, "%s%s", stars ? "*" : "", name);
			struct go_candidate candidate;

			if (!go_types_candidate(b, interface->unit, spelled, &candidate))
				continue;

			/* A nil pointer shows as one. */
			node holds = go_types_holds(b, interface, &candidate);
			if (stars)
				holds = builder_select(b, holds, interface->data, holds);
			add_alternative(s, all, spelled, holds,
					layout_object(s, type,
						      stars ? place_in_memory(b, interface->data)
							    : go_types_held(b, interface, type)));
		}
	}
	s->limits = limits;
}

static void add_error_text(struct shaper *s, struct alternatives *all,
			   const struct go_interface *error)
{
	uint32_t room = s->depth ? s->limits.inner_string : s->limits.string;
	struct go_error_text text = { .module = s->locator->site->module,
				      .offset = layout_take(s, HEAD + room),
				      .size = HEAD + room,
				      .follows_wrapped = room >= HELD_STRING_BYTES &&
							 s->depth < 2 && !s->is_in_sequence };
	node is_known = go_errors_write(builder_of(s), error, text);

	add_alternative(s, all, CHOICE_ERROR_TEXT, is_known,
			keep(s, (struct vtype){ .kind = VT_STRING, .size = text.size }));
}

static const struct vtype *shape_interface(struct shaper *s, const struct go_interface *interface)
{
	struct builder *b = builder_of(s);
	struct vtype_member *members = arena_array(s->types, 2, sizeof(*members));
	uint32_t start = s->used;

	members[0] =
		(struct vtype_member){ .name = CONTENT_TYPE,
				       .type = layout_name(s, place_in_word(b, interface->type)) };

	struct alternatives all = begin_alternatives(s, MAX_ALTERNATIVES);
	add_scalar(s, &all, "data", interface->type, value_scalar_type(VT_POINTER, 8),
		   interface->data);
	if (!s->depth || s->limits.inner_string) {
		node is_set = interface->type;

		add_basic_kinds(s, &all, interface);
		if (!s->depth && s->limits.inner_string)
			add_package_structs(s, &all, interface);
		if (interface->is_error)
			add_error_text(s, &all, interface);
		all.live = builder_select(b, is_set, all.live, builder_constant(b, UINT8_MAX));
	}
	members[1] = (struct vtype_member){ .name = "value",
					    .type = end_alternatives(s, &all, FORM_VARIANT),
					    .offset = all.start - start };
	return keep(s, (struct vtype){ .kind = VT_STRUCT,
				       .form = FORM_INTERFACE,
				       .size = s->used - start,
				       .count = 2,
				       .members = members });
}

/* The rest. */

static const struct vtype *shape_bits(struct shaper *s, const struct content *c)
{
	struct builder *b = builder_of(s);
	const struct vtype *type = value_scalar_type(VT_BOOL, 1);
	size_t head = layout_begin_list(s);
	unsigned parts = s->parts;

	for (unsigned i = 0; i < MAX_BITS; i++)
		layout_scalar(s, type, content_bit(b, c, builder_constant(b, i)).place);
	s->parts = parts;
	return layout_end_list(s, head, place_word(b, c->at->place, 64), c->length, type);
}

/* Only the outermost is followed, since a type can own others of its kind. */
static const struct vtype *shape_owner(struct shaper *s, struct shape_part pointer)
{
	struct builder *b = builder_of(s);
	struct ctype target = ctype_target(pointer.type);
	struct place place = layout_pointee(s->locator, pointer.place);

	if (s->is_in_owner || (s->depth && !s->limits.inner_string) ||
	    (s->lowering &&
	     lower_status(s->lowering, place_word(b, place, 8), s->guesses) == VALUE_OUT_OF_REACH))
		return layout_scalar(s, value_scalar_type(VT_POINTER, 8), pointer.place);
	s->is_in_owner = true;

	const struct vtype *type = layout_object(s, target, place);
	s->is_in_owner = false;
	return type;
}

static const struct vtype *shape_content(struct shaper *s, const struct content *c)
{
	switch (c->kind) {
	case CONTENT_WRAPPER:
		return layout_object(s, c->at->type, c->at->place);
	case CONTENT_POINTER:
		return layout_scalar(s, value_scalar_type(VT_POINTER, 8), c->at->place);
	case CONTENT_OWNER:
		return shape_owner(s, *c->at);
	case CONTENT_TUPLE:
		return with_form(s, layout_tuple(s, c->at, c->n), FORM_TUPLE);
	case CONTENT_BITS:
		return shape_bits(s, c);
	default:
		return shape_choice(s, c);
	}
}

const struct vtype *layout_content(struct shaper *s, struct ctype type, struct place place)
{
	struct builder *b = builder_of(s);
	struct go_interface interface;
	struct shape_part length;
	struct content content;

	if (type.scalar == &content_named_address)
		return layout_name(s, place);
	if (go_types_interface(b, type, place, &interface))
		return shape_interface(s, &interface);
	if (content_open(b, type, place, &content))
		return shape_content(s, &content);
	if (cxx_types_is_variant_storage(type, b->arena))
		return layout_scalar(s, value_scalar_type(VT_HEX, 1),
				     place_missing(b, VALUE_UNSUPPORTED));
	if (ctype_kind(type) == CTYPE_STRUCT &&
	    content_member(b, type, place, CONTENT_SIZE, &length))
		return layout_tuple(s, &length, 1);
	return NULL;
}

static bool is_hidden(struct builder *b, struct ctype type, bool only_if_wrong, unsigned *budget)
{
	struct place nowhere = place_missing(b, VALUE_UNSUPPORTED);
	struct type_member_list members = { 0 };
	struct container container;
	struct content content;

	if (!*budget)
		return false;
	--*budget;
	if (content_open(b, type, nowhere, &content) &&
	    (!only_if_wrong || content.kind == CONTENT_OPTIONAL || content.kind == CONTENT_VARIANT))
		return true;
	if (!only_if_wrong && ctype_kind(type) == CTYPE_STRUCT &&
	    collection_open(b, type, nowhere, &(struct collection_layout){ 0 }))
		return true;
	if (ctype_kind(type) == CTYPE_ARRAY)
		return is_hidden(b, ctype_target(type), only_if_wrong, budget);
	if (ctype_kind(type) != CTYPE_STRUCT)
		return false;
	if (!only_if_wrong && (types_has_variants(&type.die) || go_types_is_interface(type) ||
			       container_open(b, type, nowhere, &container)))
		return true;
	types_members(&type.die, b->arena, &members);
	for (size_t i = 0; i < members.n; i++)
		if (is_hidden(b, ctype_from_die(members.at[i].type), only_if_wrong, budget))
			return true;
	return false;
}

bool layout_content_is_hidden(struct builder *b, struct ctype type, bool only_if_wrong)
{
	return is_hidden(b, type, only_if_wrong, &(unsigned){ MAX_INSPECTED });
}
