/* collection.h - containers whose elements do not lie side by side: maps, sets, lists and deques.
 * Only a reader of live memory can go through them. collection_kinds.h knows each library's. */
#pragma once

#include "fetch/content.h"
#include "fetch/walk.h"

enum collection_kind {
	COLLECTION_SEQUENCE,
	COLLECTION_SET,
	COLLECTION_MAP,
};

struct collection_layout {
	enum collection_kind kind;
	struct ctype key, value;             /* the same, unless it is a map */
	bool is_sorted;                      /* by the plain order of numbers, or of bytes */
	bool has_boxed_key, has_boxed_value; /* a slot holds only its address */

	/* A deque needs no walk. Counted from the start of its storage, element N lies in block
	 * N / `per_block`; with no `blocks`, the storage is one ring of that size at `ring`. */
	bool is_indexed;
	node first, per_block, blocks, ring;
	uint64_t stride;

	node arguments[WALK_ARGUMENTS]; /* WALK_COUNT is set for every kind */
};

/* False if `type` is none that we know, laid out as we know it. */
bool collection_open(struct builder *b, struct ctype type, struct place place,
		     struct collection_layout *out);

/* For a file that describes one: every argument starts as 0. */
struct collection_layout collection_of_shape(struct builder *b, enum walk_shape shape, node count);

node collection_length(struct builder *b, const struct collection_layout *c);

/* The first elements, for showing them. */
struct collection_head {
	node walk;
	node length; /* where the container keeps no count, it may stop at one more than `room` */
};

struct collection_head collection_head(struct builder *b, const struct collection_layout *c,
				       uint32_t room);
/* Of the key or the value of one of those. */
struct place collection_item(struct builder *b, const struct collection_layout *c,
			     struct collection_head head, uint32_t index, bool is_value);

/* The element of a sequence at any position. */
struct place collection_at(struct builder *b, const struct collection_layout *c, node position);

/* What to look for: a number, or text that is a `literal` or else lies at `word`. */
struct collection_key {
	bool is_text;
	node word, length; /* WALK_UNCOUNTED: the text ends at a NUL */
	struct bytes literal;
	bool is_signed;
};

/* The key that an object is. False if it is neither text nor an integer, an enum or a pointer. */
bool collection_key_of(struct builder *b, struct ctype type, struct place place,
		       struct collection_key *out);

/* The value under `key`, which must be of the same kind as the keys of `c`. */
struct place collection_find(struct builder *b, const struct collection_layout *c,
			     const struct collection_key *key);
