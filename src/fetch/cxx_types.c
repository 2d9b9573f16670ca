/* Where two names stand together, as in "_M_ptr __ptr_", the first is libstdc++'s and the rest are
 * those of libc++'s releases. */
#include "fetch/cxx_types.h"

#include <stdlib.h>

#include "base/clock.h"
#include "fetch/layout.h"

#define MAX_PARTS 64
#define MAX_BASES 1024

const char *cxx_types_template(struct ctype type, struct arena *a)
{
	if (ctype_kind(type) != CTYPE_STRUCT)
		return "";

	struct die die = types_peel(&type.die);
	const char *own = die_name(&die);
	const char *full = own && strchr(own, '<') ? die_qualified_name(&die, a) : NULL;

	/* A class inside a template has a '<' before its own name. */
	if (!full || !str_starts(full, "std::") || strcspn(full, "<") + strlen(own) < strlen(full))
		return "";
	return arena_strndup(a, own, strcspn(own, "<"));
}

static bool is_template(struct ctype type, const char *name, struct arena *a)
{
	return str_equal(cxx_types_template(type, a), name);
}

static const char *arguments_of(struct ctype type)
{
	struct die die = types_peel(&type.die);
	const char *bracket = die_name(&die) ? strchr(die_name(&die), '<') : NULL;

	return bracket ? bracket + 1 : "";
}

/* Strings, vectors and views. */

static bool find_data(struct builder *b, struct shape_part whole, const char *names,
		      struct container *out)
{
	struct shape_part data;

	if (!content_find(b, whole, names, &data) || ctype_kind(data.type) != CTYPE_POINTER)
		return false;
	out->element = ctype_target(data.type);
	out->data = place_word(b, data.place, 64);
	return true;
}

static node address_of(struct builder *b, struct place place)
{
	node address;

	return place_address(b, place, 0, &address) ? address : place_missing_reason(b, place);
}

/* libc++ keeps a short string inside the object, in place of the pointer and the size. */
static void choose_short(struct builder *b, node is_long, struct place text, node size,
			 struct container *out)
{
	out->data = builder_select(b, is_long, out->data, address_of(b, text));
	out->count = builder_select(b, is_long, out->count, size);
}

static bool open_libcxx_string(struct builder *b, struct shape_part whole, struct container *out)
{
	struct shape_part long_form, short_form, text;
	struct type_member data;
	node size, is_long;

	if (!content_find(b, whole, "__l", &long_form) ||
	    !content_find(b, whole, "__s", &short_form) ||
	    !find_data(b, long_form, "__data_", out) ||
	    !content_find_word(b, long_form, "__size_", &out->count) ||
	    !content_find(b, short_form, "__data_", &text) ||
	    !content_find_word(b, short_form, "__size_", &size))
		return false;
	/* Before release 15 the flag is a bit of the size: the lowest, unless the data comes first.
	 */
	if (!content_find_word(b, short_form, "__is_long_", &is_long)) {
		bool is_data_first = types_find_member(&long_form.type.die, "__data_", &data) &&
				     !data.bit_offset;

		is_long = builder_with(b, OP_AND, size, is_data_first ? 0x80 : 1);
		size = builder_with(b, OP_SHIFT_RIGHT, size, !is_data_first);
	}
	choose_short(b, is_long, text.place, size, out);
	return true;
}

/* clang leaves std::string's members to the library's debug info. Their places are in the ABI that
 * the inline namespace names. */
#define LIBSTDCXX_STRING_SIZE 32
#define LIBCXX_STRING_SIZE 24

bool cxx_types_string_size(struct ctype type, struct arena *a, uint64_t *size)
{
	struct die die = types_peel(&type.die);
	const char *name = is_template(type, "basic_string", a) ? die_qualified_name(&die, a) : "";

	*size = str_starts(name, "std::__cxx11::basic_string<char,") ? LIBSTDCXX_STRING_SIZE
		: str_starts(name, "std::__1::basic_string<char,")   ? LIBCXX_STRING_SIZE
								     : 0;
	return *size && (str_ends(name, " std::allocator<char> >") ||
			 str_ends(name, " std::__1::allocator<char> >"));
}

static bool open_undescribed_string(struct builder *b, struct shape_part whole,
				    struct container *out)
{
	uint64_t size;

	if (!cxx_types_string_size(whole.type, b->arena, &size))
		return false;
	ctype_builtin("char", b->elf->arch, &out->element);
	out->count = place_word(b, place_after(b, whole.place, 64), 64);
	out->data = place_word(b, place_after(b, whole.place, size == LIBCXX_STRING_SIZE ? 128 : 0),
			       64);
	if (size == LIBCXX_STRING_SIZE) {
		node first = builder_extend(b, place_word(b, whole.place, 8), 8, false);

		choose_short(b, builder_with(b, OP_AND, first, 1), place_after(b, whole.place, 8),
			     builder_with(b, OP_SHIFT_RIGHT, first, 1), out);
	}
	return true;
}

static bool open_string(struct builder *b, struct shape_part whole, struct container *out)
{
	return (find_data(b, whole, "_M_p", out) &&
		content_find_word(b, whole, "_M_string_length", &out->count)) ||
	       open_libcxx_string(b, whole, out) || open_undescribed_string(b, whole, out);
}

static bool open_vector(struct builder *b, struct shape_part whole, struct container *out)
{
	uint64_t stride;
	node end;

	if (str_starts(arguments_of(whole.type), "bool,") ||
	    !find_data(b, whole, "_M_start __begin_", out) ||
	    !container_stride(out->element, b->arena, &stride))
		return false;
	if (!content_find_word(b, whole, "_M_finish __end_", &end))
		return content_find_word(b, whole, "__size_", &out->count);
	out->count =
		builder_with(b, OP_DIV_UNSIGNED, builder_binary(b, OP_SUB, end, out->data), stride);
	return true;
}

/* A span of fixed extent has it only as its last template argument. */
static bool open_view(struct builder *b, struct shape_part whole, struct container *out)
{
	const char *comma = strrchr(arguments_of(whole.type), ',');
	char *end;

	if (!find_data(b, whole, "_M_str _M_ptr _M_array __data_ __data __begin_", out))
		return false;
	if (content_find_word(b, whole, "_M_len _M_extent_value __size_ __size", &out->count))
		return true;
	if (!comma || !is_template(whole.type, "span", b->arena))
		return false;

	uint64_t extent = strtoull(comma + 1, &end, 10);
	out->count = builder_constant(b, extent);
	return end > comma + 1 && extent != UINT64_MAX;
}

/* An array of no elements has a stand-in for them, which libc++ makes an array of its own. */
static bool open_empty_array(struct builder *b, struct shape_part whole, struct container *out)
{
	const char *comma = strrchr(arguments_of(whole.type), ',');

	out->element = ctype_plain(VT_UNSIGNED, 1);
	out->data = out->count = builder_constant(b, 0);
	return comma && str_starts(comma, ", 0");
}

bool cxx_types_container(struct builder *b, struct shape_part whole, struct container *out)
{
	static const struct {
		const char *name;
		bool (*open)(struct builder *, struct shape_part, struct container *);
		bool may_be_text;
	} kinds[] = {
		{ "basic_string", open_string, true },    { "basic_string_view", open_view, true },
		{ "vector", open_vector, false },         { "span", open_view, false },
		{ "initializer_list", open_view, false }, { "array", open_empty_array, false },
	};
	const char *name = cxx_types_template(whole.type, b->arena);
	struct container found = { 0 };

	for (size_t i = 0; i < COUNT(kinds); i++) {
		if (!str_equal(name, kinds[i].name) || !kinds[i].open(b, whole, &found))
			continue;
		found.is_text = kinds[i].may_be_text && ctype_is_char(found.element, false);
		*out = found;
		return true;
	}
	return false;
}

/* Tuples, pointers and wrappers. */

static struct shape_part part_at(struct builder *b, struct shape_part whole,
				 const struct type_member *member)
{
	return (struct shape_part){ .type = ctype_from_die(member->type),
				    .place = layout_member(b, whole.place, member) };
}

/* Each element lies in a base class whose first template argument is its number. An empty element
 * may be a base of that class, and no member. */
static void add_elements(struct builder *b, struct shape_part whole, struct shape_part *elements,
			 unsigned *budget)
{
	const char *name = cxx_types_template(whole.type, b->arena);
	struct type_member_list members = { 0 };

	if (!*budget)
		return;
	--*budget;
	types_members(&whole.type.die, b->arena, &members);
	if (str_equal(name, "_Head_base") || str_equal(name, "__tuple_leaf")) {
		unsigned long number = strtoul(arguments_of(whole.type), NULL, 10);

		if (members.n == 1 && number < MAX_PARTS) {
			elements[number] = part_at(b, whole, members.at);
			elements[number].name = arena_printf(b->arena, "%lu", number);
		} else {
			*budget = 0;
		}
		return;
	}
	for (size_t i = 0; i < members.n; i++)
		add_elements(b, part_at(b, whole, &members.at[i]), elements, budget);
}

static bool open_tuple(struct builder *b, struct shape_part whole, struct content *out)
{
	unsigned budget = MAX_BASES;

	*out = (struct content){ .kind = CONTENT_TUPLE,
				 .at = arena_array(b->arena, MAX_PARTS, sizeof(*out->at)) };
	add_elements(b, whole, out->at, &budget);
	while (out->n < MAX_PARTS && out->at[out->n].name)
		out->n++;
	for (size_t i = out->n; i < MAX_PARTS; i++)
		if (out->at[i].name)
			return false;
	return out->n && budget;
}

static bool open_pointer(struct builder *b, struct shape_part whole, struct content *out)
{
	struct shape_part pointer;
	struct content pair;

	if (content_find(b, whole, "_M_t", &pointer) && open_tuple(b, pointer, &pair))
		pointer = pair.at[0];
	else if (!content_find(b, whole, "_M_ptr __ptr_", &pointer))
		return false;
	/* Before release 20, libc++ pairs the pointer with the deleter in two bases. */
	if (is_template(pointer.type, "__compressed_pair", b->arena) &&
	    !content_find(b, pointer, "__value_", &pointer))
		return false;
	return ctype_kind(pointer.type) == CTYPE_POINTER &&
	       content_of_one(b, CONTENT_POINTER, pointer, out);
}

static bool open_wrapper(struct builder *b, struct shape_part whole, struct content *out)
{
	struct shape_part inner;
	uint64_t size, inner_size;

	if (!content_find(b, whole, "_M_elems _M_i _M_p _M_fp __elems_ __a_value", &inner) ||
	    !ctype_size(whole.type, &size))
		return false;
	/* An atomic<shared_ptr> has such members too, among others. */
	return (ctype_kind(inner.type) == CTYPE_ARRAY ||
		(ctype_size(inner.type, &inner_size) && inner_size == size)) &&
	       content_of_one(b, CONTENT_WRAPPER, inner, out);
}

/* Time is counted in nanoseconds, as the units of a condition are. */
static bool nanoseconds_per_tick(struct ctype duration, uint64_t *factor)
{
	const char *ratio = strstr(arguments_of(duration), "ratio<");
	char *end;

	if (!ratio)
		return false;

	uint64_t numerator = strtoull(ratio + strlen("ratio<"), &end, 10);
	end += strcspn(end, ",>");

	uint64_t denominator = *end == ',' ? strtoull(end + 1, NULL, 10) : 1;
	if (!numerator || !denominator || numerator > INT64_MAX / NS_PER_SECOND ||
	    numerator * NS_PER_SECOND % denominator)
		return false;
	*factor = numerator * NS_PER_SECOND / denominator;
	return true;
}

static node scale_ticks(struct builder *b, const struct vtype *type, struct place place,
			uint64_t factor)
{
	node ticks = builder_extend(b, place_word(b, place, type->size * 8), type->size * 8,
				    value_type_is_signed(type));
	uint64_t most = INT64_MAX / factor;

	if (type->kind == VT_FLOAT) {
		node real = type->size == 4 ? builder_unary(b, OP_REAL_WIDEN, ticks) : ticks;
		node scale = builder_unary(b, OP_REAL_FROM_SIGNED, builder_constant(b, factor));
		node ns = builder_binary(b, OP_REAL_MUL, real, scale);
		/* Rounds to the nearest, by adding a half of the same sign. */
		node half = builder_with(b, OP_OR, builder_with(b, OP_AND, ns, UINT64_C(1) << 63),
					 UINT64_C(0x3fe0000000000000));
		node whole = builder_unary(b, OP_REAL_TO_INTEGER,
					   builder_binary(b, OP_REAL_ADD, ns, half));

		return builder_select(
			b, builder_with(b, OP_LESS, builder_binary(b, OP_XOR, whole, ns), 0),
			builder_select(b, whole, builder_missing(b, VALUE_TOO_LARGE), whole),
			whole);
	}
	if (factor == 1 && value_type_is_signed(type))
		return ticks;

	uint64_t least = value_type_is_signed(type) ? most : 0;
	return builder_select(b,
			      builder_with(b, OP_LESS_UNSIGNED,
					   builder_with(b, OP_ADD, ticks, least), least + most + 1),
			      builder_with(b, OP_MUL, ticks, factor),
			      builder_missing(b, VALUE_TOO_LARGE));
}

static bool open_duration(struct builder *b, struct shape_part whole, struct content *out)
{
	struct shape_part ticks;
	uint64_t factor;

	if (!content_find(b, whole, "__r __rep_", &ticks) ||
	    ctype_kind(ticks.type) != CTYPE_SCALAR || !nanoseconds_per_tick(whole.type, &factor))
		return false;

	const struct vtype *type = ctype_scalar(ticks.type, b->arena);
	if (!type || type->size > 8)
		return false;
	ticks.type = (struct ctype){ .scalar = &value_duration };
	ticks.place = place_in_word(b, scale_ticks(b, type, ticks.place, factor));
	return content_of_one(b, CONTENT_WRAPPER, ticks, out);
}

static bool open_time_point(struct builder *b, struct shape_part whole, struct content *out)
{
	struct shape_part since_epoch;

	if (!content_find(b, whole, "__d __d_", &since_epoch) ||
	    !open_duration(b, since_epoch, out))
		return false;
	out->at->type = ctype_plain(VT_SIGNED, 8);
	return true;
}

static bool open_bits(struct builder *b, struct shape_part whole, struct content *out)
{
	struct shape_part start, finish;
	node end, rest;

	if (!str_starts(arguments_of(whole.type), "bool,") ||
	    !content_find_scalar(b, whole, "_M_start __begin_", &start) ||
	    ctype_kind(start.type) != CTYPE_POINTER)
		return false;
	if (content_find(b, whole, "_M_finish", &finish) &&
	    content_find_word(b, finish, "_M_p", &end) &&
	    content_find_word(b, finish, "_M_offset", &rest)) {
		node bytes = builder_binary(b, OP_SUB, end, place_word(b, start.place, 64));

		out->length = builder_binary(b, OP_ADD, builder_with(b, OP_MUL, bytes, 8), rest);
	} else if (!content_find_word(b, whole, "__size_", &out->length)) {
		return false;
	}
	return content_of_one(b, CONTENT_BITS, start, out);
}

/* Optionals and variants. */

#define ENGAGED "_M_engaged __engaged_"
#define INDEX "_M_index __index __index_"

static bool open_optional(struct builder *b, struct shape_part whole, struct content *out)
{
	struct shape_part value;
	node is_engaged;

	if (!content_find_word(b, whole, ENGAGED, &is_engaged) ||
	    !content_find(b, whole, "_M_value __val_", &value))
		return false;
	value.name = "value";
	out->live = builder_with(b, OP_EQUAL, is_engaged, 0);
	return content_of_one(b, CONTENT_OPTIONAL, value, out);
}

bool cxx_types_is_variant_storage(struct ctype type, struct arena *a)
{
	const char *name = cxx_types_template(type, a);

	return str_equal(name, "_Variadic_union") || str_equal(name, "__union");
}

static bool own_member(struct builder *b, struct shape_part whole, const char *name,
		       struct shape_part *out)
{
	struct type_member member;

	if (!types_find_member(&whole.type.die, name, &member))
		return false;
	*out = part_at(b, whole, &member);
	return true;
}

/* The storage is a union of the first alternative and another such union. */
static bool open_variant(struct builder *b, struct shape_part whole, struct content *out)
{
	struct shape_part rest, head;

	out->kind = CONTENT_VARIANT;
	if (!content_find_word(b, whole, INDEX, &out->live) ||
	    !content_find(b, whole, "_M_u __data __data_", &rest))
		return false;
	while (own_member(b, rest, "_M_first", &head) || own_member(b, rest, "__head", &head)) {
		if (out->n == MAX_PARTS ||
		    !(own_member(b, head, "_M_storage", &head) ||
		      own_member(b, head, "__value", &head)) ||
		    !(own_member(b, rest, "_M_rest", &rest) ||
		      own_member(b, rest, "__tail", &rest)))
			return false;

		/* libstdc++ may keep what has a destructor in a buffer of bytes. */
		struct die storage = types_peel(&head.type.die);
		if (die_name(&storage) && str_starts(die_name(&storage), "__aligned_membuf<") &&
		    !content_type_argument(head.type, 0, &head.type))
			return false;
		head.name = arena_printf(b->arena, "%zu", out->n);
		*ARENA_PUSH(b->arena, out) = head;
	}

	struct die last = types_complete(&rest.type.die);
	return out->n &&
	       (!die_flag(&last, DW_AT_declaration) || !strpbrk(arguments_of(rest.type), "<"));
}

struct place cxx_types_member(struct builder *b, struct ctype type, struct place place,
			      const struct type_member *member, node *index)
{
	struct shape_part whole = { .type = type, .place = place };
	const char *name = member->name ? member->name : "";
	struct place part = layout_member(b, place, member);
	node outer = *index, is_engaged;

	*index = PROGRAM_NONE;
	if (member->is_base || (*name && *name != '_'))
		return part;

	const char *owner = cxx_types_template(type, b->arena);
	if (!*owner)
		return part;
	if ((str_equal(owner, "_Optional_payload_base") ||
	     str_equal(owner, "__optional_destruct_base")) &&
	    !strstr(name, "_engaged") && content_find_word(b, whole, ENGAGED, &is_engaged))
		return content_guard(b, part, is_engaged);
	if (!cxx_types_is_variant_storage(type, b->arena)) {
		if (cxx_types_is_variant_storage(ctype_from_die(member->type), b->arena))
			content_find_word(b, whole, INDEX, index);
	} else if (outer != PROGRAM_NONE) {
		if (!str_equal(name, "_M_rest") && !str_equal(name, "__tail"))
			return content_guard(b, part, builder_with(b, OP_EQUAL, outer, 0));
		*index = builder_with(b, OP_SUB, outer, 1);
	}
	return part;
}

bool cxx_types_open(struct builder *b, struct shape_part whole, struct content *out)
{
	static const struct {
		const char *name;
		bool (*open)(struct builder *, struct shape_part, struct content *);
	} kinds[] = {
		{ "array", open_wrapper },      { "atomic", open_wrapper },
		{ "unique_ptr", open_pointer }, { "shared_ptr", open_pointer },
		{ "optional", open_optional },  { "variant", open_variant },
		{ "duration", open_duration },  { "time_point", open_time_point },
		{ "tuple", open_tuple },        { "vector", open_bits },
	};
	const char *name = cxx_types_template(whole.type, b->arena);

	for (size_t i = 0; *name && i < COUNT(kinds); i++)
		if (str_equal(name, kinds[i].name))
			return kinds[i].open(b, whole, out);
	return false;
}

/* Lengths. */

/* libstdc++ keeps no count: it has two iterators, each a position in one of equal blocks. */
static bool deque_length(struct builder *b, struct shape_part whole, node *length)
{
	static const char *const ends[] = { "_M_start", "_M_finish" };
	node position[COUNT(ends)];
	uint64_t stride = 0;

	for (size_t i = 0; i < COUNT(ends); i++) {
		struct shape_part iterator;
		struct container current;
		node first, last, block;

		if (!content_find(b, whole, ends[i], &iterator) ||
		    !find_data(b, iterator, "_M_cur", &current) ||
		    !container_stride(current.element, b->arena, &stride) ||
		    !content_find_word(b, iterator, "_M_first", &first) ||
		    !content_find_word(b, iterator, "_M_last", &last) ||
		    !content_find_word(b, iterator, "_M_node", &block))
			return false;
		position[i] = builder_binary(
			b, OP_ADD, builder_binary(b, OP_SUB, current.data, first),
			builder_binary(b, OP_MUL, builder_with(b, OP_DIV_UNSIGNED, block, 8),
				       builder_binary(b, OP_SUB, last, first)));
	}
	*length = builder_with(b, OP_DIV_UNSIGNED,
			       builder_binary(b, OP_SUB, position[1], position[0]), stride);
	return true;
}

bool cxx_types_length(struct builder *b, struct shape_part whole, node *length)
{
	const char *name = cxx_types_template(whole.type, b->arena);
	struct container elements;
	struct content content = { 0 };

	if (str_equal(name, "stack") || str_equal(name, "queue") ||
	    str_equal(name, "priority_queue")) {
		if (!own_member(b, whole, "c", &whole))
			return false;
		name = cxx_types_template(whole.type, b->arena);
	}
	if (cxx_types_container(b, whole, &elements)) {
		*length = elements.count;
		return true;
	}
	if (cxx_types_open(b, whole, &content) && content.kind == CONTENT_BITS) {
		*length = content.length;
		return true;
	}
	if (str_starts(name, "unordered_"))
		return content_find_word(b, whole, "_M_element_count __p2_ __size_", length);
	if (str_equal(name, "map") || str_equal(name, "multimap") || str_equal(name, "set") ||
	    str_equal(name, "multiset"))
		return content_find_word(b, whole, "_M_node_count __pair3_ __size_", length);
	if (str_equal(name, "list"))
		return content_find_word(b, whole, "_M_size __size_alloc_ __size_", length);
	return str_equal(name, "deque") &&
	       (deque_length(b, whole, length) || content_find_word(b, whole, "__size_", length));
}

/* A class that has a vtable starts with the pointer to it. Compilers declare that member only in
 * the base that introduces it. */
static bool has_vtable(const struct die *class, unsigned depth, struct arena *a)
{
	struct type_member_list members = { 0 };

	types_members(class, a, &members);
	for (size_t i = 0; i < members.n; i++) {
		const struct type_member *m = &members.at[i];

		if (m->is_artificial && m->name && str_starts(m->name, "_vptr"))
			return true;
	}
	for (size_t i = 0; depth && i < members.n; i++)
		if (members.at[i].is_base && !members.at[i].bit_offset)
			return members.at[i].is_virtual_base ||
			       has_vtable(&members.at[i].type, depth - 1, a);
	return false;
}

bool cxx_types_vtable(struct builder *b, struct ctype type, struct place place, node *vtable)
{
	if (ctype_kind(type) != CTYPE_STRUCT)
		return false;

	struct die class = types_complete(&type.die), holder;
	if (!die_ref(&class, DW_AT_containing_type, &holder) &&
	    !has_vtable(&class, MAX_PARTS, b->arena))
		return false;
	*vtable = place_word(b, place, 64);
	return true;
}
