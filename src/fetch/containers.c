#include "fetch/containers.h"

#include "fetch/cxx_types.h"
#include "fetch/go_types.h"
#include "fetch/rust_types.h"

bool container_open(struct builder *b, struct ctype type, struct place place, struct container *out)
{
	struct shape_part whole = { .type = type, .place = place };

	if (ctype_kind(type) != CTYPE_STRUCT)
		return false;
	switch (type.die.unit->language) {
	case DW_LANG_Go:
		return go_types_container(b, whole, out);
	case DW_LANG_Rust:
		return rust_types_container(b, whole, out);
	default:
		return cxx_types_container(b, whole, out);
	}
}

bool container_stride(struct ctype element, struct arena *a, uint64_t *stride)
{
	return (ctype_size(element, stride) && *stride) ||
	       cxx_types_string_size(element, a, stride);
}
