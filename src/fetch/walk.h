/* walk.h - goes through the elements of a container in a process's memory. It knows a few shapes,
 * and gets every offset as an argument, so it needs no debug info and serves any release of a
 * library. Whatever the memory holds, a walk ends. */
#pragma once

#include "fetch/finish.h"

/* Plan files store the numbers of these enums: add at the end only. */
enum walk_shape {
	WALK_LIST,
	WALK_TREE,       /* a binary one: std::map */
	WALK_BTREE,      /* Rust's */
	WALK_HASHBROWN,  /* Rust's HashMap: control bytes, with the slots below them, backwards */
	WALK_GO_BUCKETS, /* Go's map up to 1.23 */
	WALK_GO_SWISS,   /* and from 1.24 */
	WALK_SHAPE_COUNT,
};

/* A "node" is a list's or a tree's, a bucket, a group or a slot. */
enum walk_argument {
	WALK_SHAPE,
	WALK_COUNT,  /* of the elements, or WALK_UNCOUNTED */
	WALK_START,  /* the first node, the root, the control bytes, the buckets or the directory */
	WALK_EXTENT, /* a list's end, a B-tree's height, or how many slots, buckets or tables */
	WALK_NODE_SIZE,
	/* Offsets in a node, and the strides where it has several elements. */
	WALK_KEY,
	WALK_KEY_STRIDE,
	WALK_VALUE,
	WALK_VALUE_STRIDE,
	WALK_LINK,  /* the next node, the left child, the children, or the overflow bucket */
	WALK_RIGHT, /* the right child */
	WALK_USED,  /* a B-tree node's 16-bit length, or the control bytes of a bucket or group */
	WALK_SLOTS, /* how many elements a node has room for */
	/* The buckets that a growing Go map has yet to move, and their number. */
	WALK_OLD_START,
	WALK_OLD_EXTENT,
	/* Offsets in a Swiss table: of its groups, and of their number less one. */
	WALK_GROUPS,
	WALK_GROUPS_MASK,
	/* For a search by hash: which hashes_kind, its seeds, and the bytes of a key that is a
	 * number. Go's second seed is the address of its key schedule. */
	WALK_HASH,
	WALK_SEED,
	WALK_SECOND_SEED,
	WALK_KEY_SIZE,
	/* A list's hash table, in which each bucket has the node before its first. */
	WALK_BUCKETS,
	WALK_N_BUCKETS,
	WALK_ARGUMENTS,
};

#define WALK_UNCOUNTED UINT64_MAX
#define WALK_MAX_ROOM 1024 /* the elements that one OP_WALK keeps */

/* The addresses of an element. Without a value, as in a set or a list, both are the same. */
struct walk_item {
	uint64_t key, value;
};

enum walk_answer {
	WALK_GO_ON,
	WALK_STOP,
	/* In a search of a sorted tree: where the wanted key lies. */
	WALK_BEFORE,
	WALK_AFTER,
};

/* Text is `bytes` if that is set, and otherwise lies at the address `word`. */
struct walk_key {
	enum walk_key_kind {
		WALK_TEXT,
		WALK_UNSIGNED,
		WALK_SIGNED,
	} kind;
	uint64_t word, length; /* WALK_UNCOUNTED: up to a NUL */
	const uint8_t *bytes;
};

struct traversal {
	uint64_t arguments[WALK_ARGUMENTS];
	const struct finish_reader *reader;
	void *process;
	bool searches; /* a sorted tree, in which `visit` steers */
	enum walk_answer (*visit)(void *context, struct walk_item item);
	void *context;
	/* In a search for a key, which may go by its hash; else NULL. */
	const struct walk_key *wanted;
	bool (*key_of)(void *context, struct walk_item item, struct walk_key *out);

	/* Out. A visitor may add to `steps`, and set `status` to end the walk. */
	uint64_t n_visited, steps;
	enum value_status status;
	bool has_stopped;
};

void walk_run(struct traversal *w);

/* Less than, equal to or greater than 0, as from memcmp(). Only the reader of `w` is used. */
int walk_compare(struct traversal *w, struct walk_key x, struct walk_key y);
