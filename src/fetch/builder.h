/* builder.h - builds the graph of loads and arithmetic that becomes a value plan. */
#pragma once

#include "base/hash.h"
#include "dwarf/dwarf.h"
#include "elf/elf.h"
#include "fetch/program.h"

/* Writes a value plan. Callers say what to compute; this decides what the kernel can
 * fetch of it. A node is the number of an operation, and constants and missing operands fold. */

#define BUILD_MAX_STAND_INS 12

typedef uint32_t node;

struct build_node {
	struct op op;
	struct fetch chain; /* of a read; `size` is all that it may touch */
	uint32_t window;    /* of an index: the bytes that it can usefully span, or 0 */
	bool is_frame;      /* it points into the stack, so reads near it cannot fault */
};

/* Set the first three, zero the rest, and end with builder_finish(). */
struct builder {
	struct arena *arena;
	const struct elf *elf;
	uint32_t window; /* the most that is fetched for a variable index */
	bool at_entry;   /* registers and memory are now read at the call's entry */
	/* Words that the hit may find equal to a pointer which is known only from the entry. */
	node stand_ins[BUILD_MAX_STAND_INS];
	size_t n_stand_ins;
	node callers_stack; /* with them, the CFA, near which such a pointer often points; or 0 */
	struct {
		struct build_node *at;
		size_t n, cap;
	} nodes;
	struct {
		struct step *at;
		size_t n, cap;
	} steps;
	struct hash known;
};

node builder_constant(struct builder *b, uint64_t number);
node builder_missing(struct builder *b, enum value_status status);
node builder_register(struct builder *b, unsigned reg);
node builder_address(struct builder *b, uint64_t vaddr); /* where a link-time address lies */
node builder_unary(struct builder *b, enum op_code code, node x);
node builder_binary(struct builder *b, enum op_code code, node x, node y);
node builder_with(struct builder *b, enum op_code code, node x, uint64_t number);
node builder_select(struct builder *b, node condition, node x, node y);
node builder_extend(struct builder *b, node x, unsigned bits, bool is_signed);
node builder_read(struct builder *b, node address, uint32_t size);
node builder_peek(struct builder *b, node address, uint32_t size);

/* `index` elements on from `address`, in an array of `count` (0 if unknown). */
node builder_index(struct builder *b, node address, node index, uint64_t stride, uint64_t count);
void builder_mark_frame(struct builder *b, node address);

/* Why no hit can give it, or VALUE_OK. */
enum value_status builder_status(const struct builder *b, node x);
bool builder_is_constant(const struct builder *b, node x, uint64_t *number);

/* Whether x is one fetch plus a constant. */
bool builder_as_fetch(const struct builder *b, node x, struct fetch *fetch, int64_t *addend);

void builder_copy(struct builder *b, uint32_t offset, uint32_t size, node x);
void builder_step(struct builder *b, struct step step);

/* Describes the value that the steps from `first_step` on have filled. */
struct program_value builder_value(const struct builder *b, size_t first_step,
				   const struct field *field);

/* Fills the fetches, operations and steps of `p`, in `a`: only what the steps need, with
 * neighbouring reads joined into one fetch. Releases the builder. */
void builder_finish(struct builder *b, struct arena *a, struct program *p);

/* Where an object's bits are at a hit: in memory, or in pieces of several kinds. */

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

/* Its first 1 to 64 bits. The bits above them are not defined: see builder_extend(). */
node place_word(struct builder *b, struct place place, unsigned bits);

/* Whether its first `size` bytes lie together in memory. */
bool place_address(struct builder *b, struct place place, uint64_t size, node *address);

/* Adds the steps that copy its first `size` bytes to `offset` of the value. */
void place_copy(struct builder *b, struct place place, uint32_t offset, uint32_t size);
