/* layout.h - turns an object, given its type and place, into a value's type and the steps that
 * fill it. Members lie one after another in the value, since a string takes more room there than
 * its pointer does in the program. */
#pragma once

#include "base/suggest.h"
#include "fetch/containers.h"
#include "fetch/content.h"
#include "fetch/lower.h"
#include "fetch/variable.h"

/* In bytes. What is longer is cut, or marked. */
struct shape_limits {
	uint32_t string;       /* arrays too */
	uint32_t inner_string; /* one inside a struct or array; with 0, only its pointer is shown */
	uint32_t aggregate;
	uint32_t elements; /* not in bytes: how many pointers of a range or an array are followed */
	bool has_stand_ins; /* see lower.h */
};

struct shaper {
	struct locator *locator;
	struct arena *types; /* owns the types that are made */
	struct shape_limits limits;
	struct lowering *lowering;  /* NULL for a reader that can follow any pointer */
	enum lower_guesses guesses; /* by which a `char *` may be shown as its text */
	uint32_t used;              /* of the value's bytes */
	uint32_t bytes_read;
	unsigned depth, parts;
	unsigned n_collections; /* that the object in hand lies in */
	unsigned visits;        /* unlike `parts`, never taken back */
	bool is_in_sequence, is_in_owner;
};

const struct vtype *layout_object(struct shaper *s, struct ctype type, struct place place);

/* Separate objects as the members of one struct. */
const struct vtype *layout_tuple(struct shaper *s, const struct shape_part *parts, size_t n);

/* These force a view of it, as :TYPE does. */
const struct vtype *layout_scalar(struct shaper *s, const struct vtype *type, struct place place);
const struct vtype *layout_string(struct shaper *s, struct place pointer, bool or_pointer);
const struct vtype *layout_text(struct shaper *s, struct place place, uint64_t size);
const struct vtype *layout_array(struct shaper *s, struct ctype element, struct place place,
				 uint64_t count);
const struct vtype *layout_container(struct shaper *s, const struct container *c);
const struct vtype *layout_hex(struct shaper *s, node data, node count);

/* The name of the function, the class or the Go type that lies where `pointer` leads. */
const struct vtype *layout_name(struct shaper *s, struct place pointer);

/* Gives the offset of the next `size` bytes of the value. */
uint32_t layout_take(struct shaper *s, uint32_t size);

/* What the steps from `first` on fill is missing at the hits where `is_live` does not hold. */
void layout_guard(struct builder *b, size_t first, node is_live);

/* A list of `count` elements. Between these two, lay out as many as it is to have room for. */
size_t layout_begin_list(struct shaper *s);
const struct vtype *layout_end_list(struct shaper *s, size_t head, node address, node count,
				    const struct vtype *element);

#define LAYOUT_VARIANT "variant"

/* A member of a Rust enum, as it is shown: LAYOUT_VARIANT, which names the live variant, or a
 * variant, which is missing unless it is live. If there is none, `near` has the likely names. */
bool layout_variant(struct builder *b, struct ctype type, struct place place, const char *name,
		    struct suggest *near, struct arena *types, struct shape_part *out);

/* What a pointer in `place` points to, even if the pointer itself was optimised away. */
struct place layout_pointee(struct locator *l, struct place place);

/* A member's place; a bit field's is its value, extended to a word. */
struct place layout_member(struct builder *b, struct place whole, const struct type_member *member);
