#include "fetch/rust_types.h"

#include "fetch/layout.h"

static const char *name_of(struct ctype type, struct arena *a)
{
	struct die die = types_peel(&type.die);
	const char *name = die.unit ? die_qualified_name(&die, a) : NULL;

	return name ? name : "";
}

static bool is_shared(const char *name)
{
	return str_starts(name, "alloc::rc::Rc<") || str_starts(name, "alloc::sync::Arc<");
}

/* An Rc or an Arc points to its counts, and the value follows them. `pointer` may be a fat one's
 * first half. */
static bool find_shared_value(struct builder *b, struct shape_part pointer, struct ctype *type,
			      node *address)
{
	struct ctype inner = ctype_target(pointer.type);
	struct type_member value;

	if (ctype_kind(pointer.type) != CTYPE_POINTER || ctype_kind(inner) != CTYPE_STRUCT ||
	    !(types_find_member(&inner.die, "value", &value) ||
	      types_find_member(&inner.die, "data", &value)))
		return false;
	*type = ctype_from_die(value.type);
	*address = builder_with(b, OP_ADD, place_word(b, pointer.place, 64), value.bit_offset / 8);
	return true;
}

static bool open_slice(struct builder *b, struct shape_part whole, struct container *out)
{
	struct shape_part data;

	if (!content_find(b, whole, "data_ptr", &data) || ctype_kind(data.type) != CTYPE_POINTER)
		return false;
	out->element = ctype_target(data.type);
	out->data = place_word(b, data.place, 64);
	return content_find_word(b, whole, "length", &out->count);
}

static bool open_shared_slice(struct builder *b, struct shape_part whole, struct container *out)
{
	struct shape_part data;
	uint64_t size;

	/* Rc<[T; N]> has a name of the same form, but is a thin pointer. */
	return ctype_size(whole.type, &size) && size == 16 &&
	       content_find(b, whole, "data_ptr", &data) &&
	       find_shared_value(b, data, &out->element, &out->data) &&
	       content_find_word(b, whole, "length", &out->count);
}

/* A Vec's pointer may be to bytes, whatever it holds. */
static bool open_vec(struct builder *b, struct shape_part whole, struct container *out)
{
	return content_type_argument(whole.type, 0, &out->element) &&
	       content_find_word(b, whole, "ptr", &out->data) &&
	       content_find_word(b, whole, "len", &out->count);
}

static bool open_string(struct builder *b, struct shape_part whole, struct container *out)
{
	return content_find(b, whole, "vec", &whole) && open_vec(b, whole, out);
}

bool rust_types_container(struct builder *b, struct shape_part whole, struct container *out)
{
	static const struct {
		const char *prefix;
		bool (*open)(struct builder *, struct shape_part, struct container *);
		bool is_text;
	} kinds[] = {
		{ "&str", open_slice, true },
		{ "&mut str", open_slice, true },
		{ "&[", open_slice, false },
		{ "&mut [", open_slice, false },
		{ "alloc::boxed::Box<str,", open_slice, true },
		{ "alloc::boxed::Box<[", open_slice, false },
		{ "alloc::rc::Rc<str", open_shared_slice, true },
		{ "alloc::sync::Arc<str", open_shared_slice, true },
		{ "alloc::rc::Rc<[", open_shared_slice, false },
		{ "alloc::sync::Arc<[", open_shared_slice, false },
		{ "alloc::string::String", open_string, true },
		{ "alloc::vec::Vec<", open_vec, false },
	};
	const char *name = name_of(whole.type, b->arena);
	uint64_t stride;

	for (size_t i = 0; i < COUNT(kinds); i++) {
		struct container found = { .is_text = kinds[i].is_text };

		if (!str_starts(name, kinds[i].prefix) || !kinds[i].open(b, whole, &found) ||
		    !container_stride(found.element, b->arena, &stride) ||
		    (found.is_text && stride != 1))
			continue;
		*out = found;
		return true;
	}
	return false;
}

static bool is_wrapper(const char *name)
{
	return str_starts(name, "core::sync::atomic::Atomic") ||
	       str_starts(name, "core::cell::Cell<") ||
	       str_starts(name, "core::cell::UnsafeCell<") ||
	       str_starts(name, "core::mem::manually_drop::ManuallyDrop<") ||
	       str_starts(name, "core::mem::maybe_dangling::MaybeDangling<");
}

bool rust_types_open(struct builder *b, struct shape_part whole, struct content *out)
{
	const char *name = name_of(whole.type, b->arena);
	struct shape_part pointer;
	struct ctype target;
	uint64_t size;
	node address;

	if (ctype_kind(whole.type) == CTYPE_POINTER && str_starts(name, "alloc::boxed::Box<")) {
		whole.type = ctype_pointer_to(ctype_target(whole.type));
		return content_of_one(b, CONTENT_OWNER, whole, out);
	}
	if (is_wrapper(name))
		return content_find(b, whole, "v p value __0", &whole) &&
		       content_of_one(b, CONTENT_WRAPPER, whole, out);
	/* Behind a fat pointer, the value's place depends on its real type. */
	if (!is_shared(name) || !ctype_size(whole.type, &size) || size != 8 ||
	    !content_find_scalar(b, whole, "ptr", &pointer) ||
	    !find_shared_value(b, pointer, &target, &address))
		return false;
	pointer = (struct shape_part){ .type = ctype_pointer_to(target),
				       .place = place_in_word(b, address) };
	return content_of_one(b, CONTENT_OWNER, pointer, out);
}

bool rust_types_length(struct builder *b, struct shape_part whole, node *length)
{
	static const struct {
		const char *prefix, *member;
	} kinds[] = {
		{ "std::collections::hash::map::HashMap<", "items" },
		{ "std::collections::hash::set::HashSet<", "items" },
		{ "alloc::collections::btree::map::BTreeMap<", "length" },
		{ "alloc::collections::btree::set::BTreeSet<", "length" },
		{ "alloc::collections::vec_deque::VecDeque<", "len" },
		{ "alloc::collections::linked_list::LinkedList<", "len" },
		{ "alloc::collections::binary_heap::BinaryHeap<", "len" },
	};
	const char *name = name_of(whole.type, b->arena);

	for (size_t i = 0; i < COUNT(kinds); i++)
		if (str_starts(name, kinds[i].prefix))
			return content_find_word(b, whole, kinds[i].member, length);
	return false;
}

bool rust_types_is_async_argument(const struct die *variable)
{
	struct die body;

	return variable->unit->language == DW_LANG_Rust && variable->tag == DW_TAG_variable &&
	       die_name(variable) && !str_equal(die_name(variable), "_task_context") &&
	       die_parent(variable, &body) && die_name(&body) &&
	       str_starts(die_name(&body), "{async_fn#");
}

/* Each state of the future is a variant, and the first is that before any poll. The first poll
 * moves an argument to a local of its name. Later states still list the arguments after their
 * locals, at places that are stale or wrong. */
static node address_in_future(struct builder *b, struct ctype future, node start, const char *name)
{
	node address = builder_missing(b, VALUE_NOT_IN_SCOPE);
	struct type_variants states = { 0 };
	struct type_member_list arguments = { 0 };
	struct type_member captured;
	struct shape_part state;

	if (!types_variants(&future.die, b->arena, &states) ||
	    !types_find_member(&states.at[0].member.type, name, &captured) ||
	    !layout_variant(b, future, place_in_memory(b, start), LAYOUT_VARIANT, NULL, b->arena,
			    &state))
		return builder_missing(b, VALUE_OPTIMIZED_OUT);
	types_members(&states.at[0].member.type, b->arena, &arguments);
	for (size_t i = 0; i < states.n; i++) {
		struct type_member_list members = { 0 };
		const struct type_member *found = NULL;
		size_t n_found = 0;

		types_members(&states.at[i].member.type, b->arena, &members);
		for (size_t k = 0; k + (i ? arguments.n : 0) < members.n; k++) {
			if (members.at[k].name && str_equal(members.at[k].name, name)) {
				found = &members.at[k];
				n_found++;
			}
		}
		/* Another local may shadow the argument. */
		if (n_found == 1 && die_same(&found->type, &captured.type))
			address = builder_select(
				b, builder_with(b, OP_EQUAL, place_word(b, state.place, 8), i),
				builder_with(b, OP_ADD, start,
					     (states.at[i].member.bit_offset + found->bit_offset) /
						     8),
				address);
	}
	return address;
}

struct place rust_types_async_argument(struct locator *l, const struct die *variable)
{
	struct builder *b = l->evaluator.builder;
	struct die body, pinned;
	struct shape_part pointer;

	die_parent(variable, &body);
	DIE_EACH_CHILD(pinned, &body)
	{
		if (pinned.tag != DW_TAG_formal_parameter)
			continue;
		pointer = (struct shape_part){ .type = ctype_of(&pinned),
					       .place = variable_locate(l, &pinned) };
		if (!content_find(b, pointer, "pointer __pointer", &pointer))
			break;
		return place_in_memory(b, address_in_future(b, ctype_target(pointer.type),
							    place_word(b, pointer.place, 64),
							    die_name(variable)));
	}
	return place_missing(b, VALUE_OPTIMIZED_OUT);
}
