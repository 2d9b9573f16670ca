#include "fetch/go_types.h"

#include "dwarf/go_index.h"
#include "elf/go_runtime.h"
#include "fetch/leaves.h"

#define MAX_TYPEDEFS 32
#define KIND_MASK 31

/* A named type is a chain of typedefs, and any link may have the kind. */
static uint64_t kind_of(struct ctype type)
{
	struct die die = type.stars ? (struct die){ 0 } : type.die;
	uint64_t kind = 0;

	for (unsigned i = 0; i < MAX_TYPEDEFS && die.unit && !kind; i++, die = types_of(&die))
		if ((!die_number(&die, DW_AT_go_kind, &kind) || !kind) && die.tag != DW_TAG_typedef)
			break;
	return kind;
}

bool go_types_container(struct builder *b, struct shape_part whole, struct container *out)
{
	uint64_t kind = kind_of(whole.type), stride;
	struct shape_part data;
	node count;

	if ((kind != GO_KIND_STRING && kind != GO_KIND_SLICE) ||
	    !content_find(b, whole, "str array", &data) ||
	    !content_find_word(b, whole, "len", &count) ||
	    !container_stride(ctype_target(data.type), b->arena, &stride))
		return false;
	*out = (struct container){ .element = ctype_target(data.type),
				   .is_text = kind == GO_KIND_STRING,
				   .data = place_word(b, data.place, 64),
				   .count = count };
	return true;
}

/* A func points to a closure, which starts with the address of the code. */
bool go_types_open(struct builder *b, struct shape_part whole, struct content *out)
{
	if (kind_of(whole.type) != GO_KIND_FUNCTION)
		return false;

	node closure = place_word(b, whole.place, 64);
	whole.type = (struct ctype){ .scalar = &content_named_address };
	whole.place =
		place_in_word(b, builder_select(b, closure, builder_read(b, closure, 8), closure));
	return content_of_one(b, CONTENT_WRAPPER, whole, out);
}

bool go_types_is_map(struct ctype type)
{
	return kind_of(type) == GO_KIND_MAP;
}

bool go_types_length(struct builder *b, struct shape_part whole, node *length)
{
	uint64_t kind = kind_of(whole.type);

	if ((kind != GO_KIND_MAP && kind != GO_KIND_CHANNEL) ||
	    ctype_kind(whole.type) != CTYPE_POINTER)
		return false;

	node pointer = place_word(b, whole.place, 64);
	struct shape_part header = { .type = ctype_target(whole.type),
				     .place = place_in_memory(b, pointer) };
	/* A map counts in `used` from Go 1.24. */
	if (!content_find_word(b, header, kind == GO_KIND_MAP ? "count used" : "qcount", length))
		return false;
	*length = builder_select(b, pointer, *length, builder_constant(b, 0));
	return true;
}

bool go_types_is_interface(struct ctype type)
{
	return ctype_kind(type) == CTYPE_STRUCT && kind_of(type) == GO_KIND_INTERFACE;
}

bool go_types_starts_with_handle(struct ctype type)
{
	return go_types_is_interface(type) || kind_of(type) == GO_KIND_SLICE;
}

static bool is_error(struct ctype type)
{
	struct die die = type.die;

	for (unsigned i = 0; i < MAX_TYPEDEFS && die.tag == DW_TAG_typedef; i++) {
		if (die_name(&die) && str_equal(die_name(&die), "error"))
			return true;
		die = types_of(&die);
	}
	return false;
}

bool go_types_interface(struct builder *b, struct ctype type, struct place place,
			struct go_interface *out)
{
	struct shape_part whole = { .type = type, .place = place }, table;

	if (!go_types_is_interface(type))
		return false;
	*out = (struct go_interface){ .is_error = is_error(type),
				      .unit = types_peel(&type.die).unit };
	if (!content_find_word(b, whole, "data", &out->data))
		return false;
	out->has_methods = content_find(b, whole, "tab", &table);
	if (!out->has_methods)
		return content_find_word(b, whole, "_type", &out->type);

	node pointer = place_word(b, table.place, 64);
	table = (struct shape_part){ .type = ctype_target(table.type),
				     .place = place_in_memory(b, pointer) };
	if (!content_find_word(b, table, "_type Type", &out->type))
		return false;
	out->type = builder_select(b, pointer, out->type, builder_constant(b, 0));
	return true;
}

node go_types_held_kind(struct builder *b, const struct go_interface *interface)
{
	node address = builder_with(b, OP_ADD, interface->type, GO_TYPE_KIND_AT);

	return builder_with(b, OP_AND, builder_read(b, address, 1), KIND_MASK);
}

/* "Request" for "*net/http.Request". */
static struct bytes last_name(struct bytes name)
{
	size_t start = name.n;

	while (start && !strchr("*.", name.at[start - 1]))
		start--;
	return (struct bytes){ .at = name.at + start, .n = name.n - start };
}

/* Releases differ in whether the attribute is an address or counts from the first type, so the name
 * that is found there decides. */
static bool find_runtime_type(struct builder *b, const struct die *type, uint64_t *vaddr)
{
	struct elf *elf = (struct elf *)b->elf;
	const char *name = die_name(type);
	struct attr attr;

	if (!name || !die_own_attr(type, DW_AT_go_runtime_type, &attr) || !attr.number ||
	    (!b->go.table && !go_runtime_module(elf, &b->go)))
		return false;

	struct bytes wanted =
		last_name((struct bytes){ .at = (const uint8_t *)name, .n = strlen(name) });
	uint64_t guesses[] = { b->go.types_start + attr.number, attr.number };
	for (size_t i = 0; i < COUNT(guesses); i++) {
		struct bytes found = last_name(go_runtime_type_name(elf, &b->go, guesses[i]));

		*vaddr = guesses[i];
		if (found.n && found.n == wanted.n && !memcmp(found.at, wanted.at, found.n))
			return true;
	}
	return false;
}

bool go_types_candidate(struct builder *b, struct dwarf_unit *unit, const char *name,
			struct go_candidate *out)
{
	*out = (struct go_candidate){ 0 };
	return go_index_find(unit, name, &out->type.die) &&
	       find_runtime_type(b, &out->type.die, &out->vaddr);
}

node go_types_holds(struct builder *b, const struct go_interface *interface,
		    const struct go_candidate *candidate)
{
	return builder_binary(b, OP_EQUAL, interface->type, builder_address(b, candidate->vaddr));
}

/* What consists of one pointer is the interface's data word itself. */
struct place go_types_held(struct builder *b, const struct go_interface *interface,
			   struct ctype type)
{
	uint64_t size;

	if (ctype_kind(type) == CTYPE_POINTER)
		return place_in_word(b, interface->data);
	if (ctype_size(type, &size) && size == 8) {
		const struct leaves *leaves = leaves_of(type, b->arena);

		if (leaves->n == 1 && leaves->at[0].type.tag == DW_TAG_pointer_type)
			return leaves->has_empty_member ? place_missing(b, VALUE_UNSUPPORTED)
							: place_in_word(b, interface->data);
	}
	return place_in_memory(b, interface->data);
}

struct place go_types_assert(struct builder *b, const struct go_interface *interface,
			     struct ctype type)
{
	const char *name = type.die.unit ? die_name(&type.die) : NULL;
	struct go_candidate candidate;

	if (!name || type.stars > 1 ||
	    !go_types_candidate(b, interface->unit,
				arena_printf(b->arena, "%s%s", type.stars ? "*" : "", name),
				&candidate))
		return place_missing(b, VALUE_UNSUPPORTED);
	return content_guard(b, go_types_held(b, interface, type),
			     go_types_holds(b, interface, &candidate));
}

struct go_identity go_types_identity(struct builder *b, const struct go_interface *interface)
{
	/* A type's description starts with its size. */
	node bits = builder_with(b, OP_MUL, builder_read(b, interface->type, 8), 8);
	node beyond = builder_binary(b, OP_SHIFT_LEFT, builder_constant(b, UINT64_MAX), bits);

	return (struct go_identity){
		.interface = *interface,
		.kind = go_types_held_kind(b, interface),
		.integer = builder_binary(b, OP_AND, builder_read(b, interface->data, 8),
					  builder_with(b, OP_XOR, beyond, UINT64_MAX)),
	};
}

node go_types_equal(struct builder *b, struct go_identity x, struct go_identity y)
{
	node no = builder_constant(b, 0), yes = builder_constant(b, 1);
	node copies =
		builder_select(b, builder_with(b, OP_LESS_UNSIGNED, y.kind, GO_KIND_UINTPTR + 1),
			       builder_binary(b, OP_EQUAL, x.integer, y.integer),
			       builder_missing(b, VALUE_UNSUPPORTED));
	node values = builder_select(
		b, builder_binary(b, OP_EQUAL, x.interface.data, y.interface.data), yes,
		builder_select(b, builder_with(b, OP_EQUAL, y.kind, GO_KIND_POINTER), no, copies));

	return builder_select(b, builder_binary(b, OP_EQUAL, x.interface.type, y.interface.type),
			      builder_select(b, y.interface.type, values, yes), no);
}

bool go_types_equals_constant(struct builder *b, struct go_identity x, struct ctype type,
			      uint64_t value, node *out)
{
	struct go_candidate candidate;
	uint64_t size;

	if (!die_name(&type.die) || !ctype_size(type, &size) || !size || size > 8 ||
	    !go_types_candidate(b, x.interface.unit, die_name(&type.die), &candidate))
		return false;
	*out = builder_select(
		b, go_types_holds(b, &x.interface, &candidate),
		builder_with(b, OP_EQUAL, x.integer, bits_low(value, (unsigned)size * 8)),
		builder_constant(b, 0));
	return true;
}
