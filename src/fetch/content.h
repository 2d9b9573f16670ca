/* content.h - what the types of standard libraries hold, apart from how they store it.
 *
 * Each is found by its name and its members' names in the debug info, and described on the graph of
 * plain loads, so it serves every reader. Whatever is not found here shows its members. Strings and
 * vectors are in containers.h, and Go's interfaces in go_types.h. */
#pragma once

#include "fetch/builder.h"
#include "fetch/ctype.h"

/* An object with the name that it goes by inside another. */
struct shape_part {
	const char *name;
	struct ctype type;
	struct place place;
};

enum content_kind {
	CONTENT_WRAPPER,  /* it stands for its one part: an atomic, a std::array, a duration */
	CONTENT_POINTER,  /* its one part is the plain pointer */
	CONTENT_OWNER,    /* the same, but it is never null and shows as its target */
	CONTENT_TUPLE,    /* its parts are named 0, 1... */
	CONTENT_OPTIONAL, /* it holds its one part where `live` is 0 */
	CONTENT_VARIANT,  /* it holds the part that `live` numbers */
	CONTENT_BITS,     /* its one part is the address of `length` bits */
};

struct content {
	enum content_kind kind;
	struct shape_part *at; /* not guarded: see content_part() */
	size_t n, cap;
	node live, length;
};

#define CONTENT_INDEX "index" /* the member that gives a variant's `live` */
#define CONTENT_SIZE "size"   /* the one that a map or a list is shown with */
#define CONTENT_CLASS "class" /* the member that names an object's real class */
#define CONTENT_TYPE "type"   /* and an interface's real type */

/* An address of this type is shown as the name of what lies there. */
extern const struct vtype content_named_address;

bool content_open(struct builder *b, struct ctype type, struct place place, struct content *out);

/* A part, which is missing at the hits where it is not held. */
struct shape_part content_part(struct builder *b, const struct content *c, size_t index);

/* A member that the type is shown with, but does not declare: t.0, v.index, err.type. */
bool content_member(struct builder *b, struct ctype type, struct place place, const char *name,
		    struct shape_part *out);

/* How many elements a map, a list, a channel or the like has. */
bool content_length(struct builder *b, struct ctype type, struct place place, node *length);

/* The word that is zero exactly when the object is nil or empty. False if it cannot be. */
bool content_handle(struct builder *b, struct ctype type, struct place place, node *word);

/* Element `index` of a CONTENT_BITS, as a bool. */
struct shape_part content_bit(struct builder *b, const struct content *c, node index);

/* `place` at the hits where `is_live` holds, and missing at the others. */
struct place content_guard(struct builder *b, struct place place, node is_live);

/* How a spec reaches the content of `text`, which has this type. NULL for a plain type. */
const char *content_advice(struct builder *b, struct ctype type, const char *text);

/* For the files of each language. */

/* The member that lies least deep in `whole` among those with one of `names`, which spaces
 * separate. Libraries move their members between bases and wrappers, but seldom rename them. */
bool content_find(struct builder *b, struct shape_part whole, const char *names,
		  struct shape_part *out);

/* The same, and then the first number or pointer inside that member. */
bool content_find_scalar(struct builder *b, struct shape_part whole, const char *names,
			 struct shape_part *out);
bool content_find_word(struct builder *b, struct shape_part whole, const char *names, node *word);

/* Makes `out` a content of one part. Always true. */
bool content_of_one(struct builder *b, enum content_kind kind, struct shape_part part,
		    struct content *out);

/* One of a template's type arguments, from 0. */
bool content_type_argument(struct ctype type, unsigned index, struct ctype *out);
