#include "fetch/layout_collection.h"

#include "fetch/collection.h"

/* Each element has steps of its own, so these bound the size of a program. */
#define USUAL_ROOM 64
#define STRING_BYTES_PER_ELEMENT 16 /* a larger --strsize shows more */
#define ROOM_AS_MEMBER 16
#define ROOM_AS_ELEMENT 4
#define MAX_NESTING 2
#define MAX_STEPS 8192
#define LEAST_STRING 64
#define LONGEST_STRING 1024

static uint32_t room_for(const struct shaper *s)
{
	if (s->n_collections || s->is_in_sequence)
		return ROOM_AS_ELEMENT;
	if (s->depth)
		return ROOM_AS_MEMBER;
	return MIN(MAX(s->limits.string / STRING_BYTES_PER_ELEMENT, USUAL_ROOM), WALK_MAX_ROOM);
}

static const struct vtype *shape_element(struct shaper *s, const struct collection_layout *c,
					 struct collection_head head, uint32_t index)
{
	struct builder *b = s->locator->evaluator.builder;
	struct shape_part parts[] = {
		{ .name = "key",
		  .type = c->key,
		  .place = collection_item(b, c, head, index, false) },
		{ .name = "value",
		  .type = c->value,
		  .place = collection_item(b, c, head, index, true) },
	};

	return c->kind == COLLECTION_MAP ? layout_tuple(s, parts, COUNT(parts))
					 : layout_object(s, parts->type, parts->place);
}

const struct vtype *layout_collection(struct shaper *s, struct ctype type, struct place place)
{
	struct builder *b = s->locator->evaluator.builder;
	const struct vtype *first = NULL;
	struct collection_layout c;

	/* With no inner strings, it may be a member of a union that holds something else. */
	if (s->lowering || s->n_collections == MAX_NESTING ||
	    (s->depth && !s->limits.inner_string) || !collection_open(b, type, place, &c))
		return NULL;

	uint32_t room = room_for(s);
	struct collection_head head = collection_head(b, &c, room);
	size_t list = layout_begin_list(s);
	struct shaper outside = *s, inside = *s;

	inside.depth++;
	inside.n_collections++;
	inside.limits.string = inside.limits.inner_string =
		MIN(MAX(s->limits.string / 4, MIN(s->limits.string, LEAST_STRING)), LONGEST_STRING);
	/* Every element starts with the same allowance, and so comes out as the same type. */
	for (uint32_t i = 0; i < room && b->steps.n - list < MAX_STEPS; i++) {
		size_t n_steps = b->steps.n;

		*s = inside;
		const struct vtype *element = shape_element(s, &c, head, i);
		first = first ? first : element;
		if (!value_types_equal(first, element)) {
			b->steps.n = n_steps;
			break;
		}
		inside.used = s->used;
	}
	outside.used = inside.used;
	outside.parts = s->parts;
	outside.visits = s->visits;
	*s = outside;
	return layout_end_list(s, list, builder_constant(b, 0), head.length, first);
}
