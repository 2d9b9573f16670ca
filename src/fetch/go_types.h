/* go_types.h - Go's strings, slices, maps, channels and interfaces. Each function is false for any
 * other type. */
#pragma once

#include "fetch/containers.h"
#include "fetch/content.h"

/* As in reflect.Kind. Both the debug info and the runtime's types have it. */
enum go_kind {
	GO_KIND_BOOL = 1,
	GO_KIND_INT = 2, /* then int8 to int64 */
	GO_KIND_INT64 = 6,
	GO_KIND_UINT = 7, /* then uint8 to uint64 */
	GO_KIND_UINTPTR = 12,
	GO_KIND_FLOAT32 = 13,
	GO_KIND_FLOAT64 = 14,
	GO_KIND_CHANNEL = 18,
	GO_KIND_FUNCTION = 19,
	GO_KIND_INTERFACE = 20,
	GO_KIND_MAP = 21,
	GO_KIND_POINTER = 22,
	GO_KIND_SLICE = 23,
	GO_KIND_STRING = 24,
	GO_KIND_STRUCT = 25,
};

bool go_types_container(struct builder *b, struct shape_part whole, struct container *out);
bool go_types_open(struct builder *b, struct shape_part whole, struct content *out);
bool go_types_is_map(struct ctype type);
bool go_types_length(struct builder *b, struct shape_part whole, node *length);

/* Whether its first word is zero exactly when it is nil: an interface or a slice. */
bool go_types_starts_with_handle(struct ctype type);

struct go_interface {
	node type; /* the address of the runtime's description of its real type; 0 for nil */
	node data;
	bool is_error, has_methods;
	struct dwarf_unit *unit; /* that has the program's types */
};

bool go_types_is_interface(struct ctype type);
bool go_types_interface(struct builder *b, struct ctype type, struct place place,
			struct go_interface *out);

/* The go_kind of its real type. */
node go_types_held_kind(struct builder *b, const struct go_interface *interface);

/* What it takes to compare an interface. */
struct go_identity {
	struct go_interface interface;
	node kind, integer; /* what it holds, if that is an integer or a bool */
};

struct go_identity go_types_identity(struct builder *b, const struct go_interface *interface);

/* Go's x == y. It is missing where that takes comparing two copies of a string, a float or a
 * struct. */
node go_types_equal(struct builder *b, struct go_identity x, struct go_identity y);

/* False if no interface of the program can hold that type. */
bool go_types_equals_constant(struct builder *b, struct go_identity x, struct ctype type,
			      uint64_t value, node *out);

/* A type that an interface may hold. */
struct go_candidate {
	struct ctype type;
	uint64_t vaddr; /* of the runtime's description */
};

/* False if the program has no such type, or never puts it in an interface. */
bool go_types_candidate(struct builder *b, struct dwarf_unit *unit, const char *name,
			struct go_candidate *out);

node go_types_holds(struct builder *b, const struct go_interface *interface,
		    const struct go_candidate *candidate);

/* Where the value is if it has that type. It is not guarded. */
struct place go_types_held(struct builder *b, const struct go_interface *interface,
			   struct ctype type);

/* x.(T): the value, which is missing at the hits where the interface holds another type. */
struct place go_types_assert(struct builder *b, const struct go_interface *interface,
			     struct ctype type);
