#include "fetch/containers.h"

#define MAX_WRAPPERS 32
#define GO_KIND_INTERFACE 20
#define GO_KIND_SLICE 23
#define GO_KIND_STRING 24

enum language {
	CXX,
	RUST,
	GO
};

/* Members are paths; a path to a struct means the first pointer inside it. */
static const struct container_layout {
	enum language language;
	const char *prefix; /* of the type's qualified name */
	unsigned go_kind;
	const char *data, *count, *end;
	bool is_text;
} layouts[] = {
	{ CXX, "std::__cxx11::basic_string<char,", 0, "_M_dataplus._M_p", "_M_string_length", NULL,
	  true },
	{ CXX, "std::basic_string_view<char,", 0, "_M_str", "_M_len", NULL, true },
	{ CXX, "std::vector<", 0, "_M_impl._M_start", NULL, "_M_impl._M_finish" },
	{ RUST, "&str", 0, "data_ptr", "length", NULL, true },
	{ RUST, "&mut str", 0, "data_ptr", "length", NULL, true },
	{ RUST, "&[", 0, "data_ptr", "length" },
	{ RUST, "&mut [", 0, "data_ptr", "length" },
	{ RUST, "alloc::boxed::Box<str,", 0, "data_ptr", "length", NULL, true },
	{ RUST, "alloc::boxed::Box<[", 0, "data_ptr", "length" },
	{ RUST, "alloc::string::String", 0, "vec.buf", "vec.len", NULL, true },
	{ RUST, "alloc::vec::Vec<", 0, "buf", "len" },
	{ GO, "", GO_KIND_STRING, "str", "len", NULL, true },
	{ GO, "", GO_KIND_SLICE, "array", "len" },
};

static bool find_path(struct die type, const char *path, struct arena *a, struct type_member *found)
{
	uint64_t offset = 0;

	for (char *rest = arena_strdup(a, path), *name; (name = strsep(&rest, "."));) {
		if (!types_find_member(&type, name, found) || found->is_virtual_base)
			return false;
		offset += found->bit_offset;
		type = found->type;
	}
	found->bit_offset = offset;
	return true;
}

/* Rust wraps a vector's pointer in structs that change from release to release. */
static bool unwrap_pointer(struct type_member *member, unsigned *budget, struct arena *a)
{
	struct die type = types_peel(&member->type);
	struct type_member_list inner = { 0 };

	if (type.tag == DW_TAG_pointer_type)
		return true;
	if (!*budget || type.tag != DW_TAG_structure_type)
		return false;
	--*budget;
	types_members(&type, a, &inner);
	for (size_t i = 0; i < inner.n; i++) {
		inner.at[i].bit_offset += member->bit_offset;
		if (unwrap_pointer(&inner.at[i], budget, a)) {
			*member = inner.at[i];
			return true;
		}
	}
	return false;
}

static struct ctype element_of(const struct container_layout *layout, const struct die *type,
			       const struct type_member *data)
{
	struct die child;

	/* A Vec's pointer may be to bytes, whatever it holds. */
	if (layout->language == RUST && !str_equal(layout->data, "data_ptr")) {
		DIE_EACH_CHILD(child, type)
		{
			if (child.tag == DW_TAG_template_type_parameter)
				return ctype_of(&child);
		}
	}
	return ctype_target(ctype_from_die(data->type));
}

static bool open_as(struct builder *b, const struct container_layout *layout, struct die type,
		    struct place place, struct container *out)
{
	struct type_member data = { 0 }, extent = { 0 };
	uint64_t stride;

	if (!find_path(type, layout->data, b->arena, &data) ||
	    !unwrap_pointer(&data, &(unsigned){ layout->language == RUST ? MAX_WRAPPERS : 0 },
			    b->arena) ||
	    !find_path(type, layout->count ? layout->count : layout->end, b->arena, &extent))
		return false;

	*out = (struct container){ element_of(layout, &type, &data), layout->is_text };
	if (!ctype_size(out->element, &stride) || !stride)
		return false;
	out->data = place_word(b, place_after(b, place, data.bit_offset), 64);
	out->count = place_word(b, place_after(b, place, extent.bit_offset), 64);
	if (layout->end)
		out->count = builder_with(b, OP_DIV_UNSIGNED,
					  builder_binary(b, OP_SUB, out->count, out->data), stride);
	return true;
}

/* clang leaves std::string's members to the library's debug info. Their places are in the ABI. */
static bool open_plain_string(struct builder *b, const char *name, struct place place,
			      struct container *out)
{
	if (!str_starts(name, layouts[0].prefix) || !str_ends(name, " std::allocator<char> >") ||
	    strstr(name, ">::"))
		return false;
	*out = (struct container){ .is_text = true };
	ctype_builtin("char", b->elf->arch, &out->element);
	out->data = place_word(b, place, 64);
	out->count = place_word(b, place_after(b, place, 64), 64);
	return true;
}

bool container_open(struct builder *b, struct ctype type, struct place place, struct container *out)
{
	if (ctype_kind(type) != CTYPE_STRUCT)
		return false;

	struct die die = types_complete(&type.die);
	const char *name = die_qualified_name(&die, b->arena);
	enum language language = die.unit->language == DW_LANG_Go     ? GO
				 : die.unit->language == DW_LANG_Rust ? RUST
								      : CXX;
	uint64_t go_kind = 0;

	die_number(&die, DW_AT_go_kind, &go_kind);
	for (size_t i = 0; name && i < COUNT(layouts); i++)
		if (layouts[i].language == language && layouts[i].go_kind == go_kind &&
		    str_starts(name, layouts[i].prefix))
			return open_as(b, &layouts[i], die, place, out) ||
			       open_plain_string(b, name, place, out);
	return false;
}

bool container_handle(struct builder *b, struct ctype type, struct place place, node *word)
{
	struct die die = type.die;
	uint64_t go_kind = 0;

	/* An interface is a typedef of a struct that starts with its type, a slice with its data.
	 */
	for (unsigned i = 0; i < MAX_WRAPPERS && die.unit && !go_kind; i++, die = types_of(&die))
		die_number(&die, DW_AT_go_kind, &go_kind);
	if (ctype_kind(type) != CTYPE_STRUCT ||
	    (go_kind != GO_KIND_INTERFACE && go_kind != GO_KIND_SLICE))
		return false;
	*word = place_word(b, place, 64);
	return true;
}
