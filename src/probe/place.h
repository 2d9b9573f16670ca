/* place.h - where an object's bits are at a hit: in memory, or in pieces of several kinds. */
#pragma once

#include "dwarf/dwarf.h"
#include "probe/build.h"

#define PLACE_UNBOUNDED (UINT64_C(1) << 62)

enum piece_kind {
	PIECE_MEMORY,  /* `word` is the address */
	PIECE_WORD,    /* `word` is the value, or is missing */
	PIECE_BYTES,   /* a constant */
	PIECE_POINTER, /* a pointer that was optimised away, to `offset` bytes into `target` */
};

struct piece {
	enum piece_kind kind;
	uint64_t bits, skip; /* its size, and how many bits of its source come before it */
	node word;
	struct bytes bytes;
	struct die target;
	int64_t offset;
};

/* The pieces in order. What lies past the last one is optimised out. */
struct place {
	struct piece *at;
	size_t n, cap;
};

struct place place_of(struct builder *b, struct piece piece);
struct place place_in_memory(struct builder *b, node address);
struct place place_in_word(struct builder *b, node word);
struct place place_missing(struct builder *b, enum value_status status);

/* Appends the first `bits` of `part`. */
void place_append(struct builder *b, struct place *whole, struct place part, uint64_t bits);

/* What lies from `bits` on. */
struct place place_after(struct builder *b, struct place place, uint64_t bits);

/* Its first 1 to 64 bits. The bits above them are not defined: see build_extend(). */
node place_word(struct builder *b, struct place place, unsigned bits);

/* Whether its first `size` bytes lie together in memory. */
bool place_address(struct builder *b, struct place place, uint64_t size, node *address);

/* Adds the steps that copy its first `size` bytes to `offset` of the value. */
void place_copy(struct builder *b, struct place place, uint32_t offset, uint32_t size);
