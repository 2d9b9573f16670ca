/* builder.h - builds the graph of loads and arithmetic that computes values, and says where objects
 * lie in terms of it. The graph holds plain loads and any register, whoever is to read them:
 * lower.h turns it into what a uprobe can fetch. */
#pragma once

#include "base/hash.h"
#include "dwarf/dwarf.h"
#include "elf/go_runtime.h"
#include "fetch/program.h"

#define BUILDER_LEAST_ADDRESS 4096 /* Linux maps nothing below it */

/* The number of an operation in the graph. Equal operations share a node. Arithmetic on constants
 * gives a constant, and arithmetic on a missing value gives that missing value. */
typedef uint32_t node;

struct build_node {
	struct op op;
	bool is_frame; /* it points into the stack, so reads near it cannot fault */
};

/* Set `arena` and `elf`, and end with builder_free(). */
struct builder {
	struct arena *arena;
	const struct elf *elf;
	/* While this is set, new nodes read registers and memory as they were at the entry of the
	 * call, and not at the hit. */
	bool at_entry;
	struct {
		struct build_node *at;
		size_t n, cap;
	} nodes;
	struct {
		struct step *at;
		size_t n, cap;
	} steps;
	struct go_module go; /* found on first use, by go_types.c */
	struct hash known;   /* the node of each operation so far */
};

void builder_free(struct builder *b);

node builder_constant(struct builder *b, uint64_t number);
node builder_missing(struct builder *b, enum value_status status);
node builder_register(struct builder *b, unsigned reg);
node builder_address(struct builder *b, uint64_t vaddr); /* where a link-time address lies */
/* The address that lies `offset` into the thread's copy of this file's thread-local storage. */
node builder_thread_local(struct builder *b, node offset);

/* Arithmetic. `number` is that of struct op; builder_with() has a constant on its right. */
node builder_compute(struct builder *b, enum op_code code, node x, node y, uint64_t number);
node builder_unary(struct builder *b, enum op_code code, node x);
node builder_binary(struct builder *b, enum op_code code, node x, node y);
node builder_with(struct builder *b, enum op_code code, node x, uint64_t number);
node builder_select(struct builder *b, node condition, node x, node y);
node builder_extend(struct builder *b, node x, unsigned bits, bool is_signed);

/* Loads. A read needs all `size` bytes; a peek is for a string, which may end sooner. */
node builder_read(struct builder *b, node address, uint32_t size);
node builder_peek(struct builder *b, node address, uint32_t size);

/* `index` elements on from `address`, in an array of `count` (0 if unknown). */
node builder_index(struct builder *b, node address, node index, uint64_t stride, uint64_t count);
void builder_mark_frame(struct builder *b, node address);

/* The operation just as it is given, with no folding. */
node builder_node(struct builder *b, struct op op);

/* Why no reader can give it at any hit, or VALUE_OK. */
enum value_status builder_status(const struct builder *b, node x);
bool builder_is_constant(const struct builder *b, node x, uint64_t *number);

bool builder_is_vector(const struct builder *b, node x);

/* Whether x is a register plus a constant. */
bool builder_as_register(const struct builder *b, node x, unsigned *reg, int64_t *addend);

/* Splits x into a node plus a constant. The node is PROGRAM_NONE if x is all constant. */
node builder_split(const struct builder *b, node x, uint64_t *constant);

/* Steps copy the results of nodes into the bytes of a value. */
void builder_copy(struct builder *b, uint32_t offset, uint32_t size, node x);
void builder_step(struct builder *b, struct step step);

/* Describes the value that the steps from `first_step` on have filled. */
struct program_value builder_value(const struct builder *b, size_t first_step,
				   const struct field *field);

/* Fills the steps of `p`, and the operations that they need, in `a`. Gives the node that each
 * operation came from. */
const node *builder_emit(struct builder *b, struct arena *a, struct program *p);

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

/* The missing value that stands for the address of what is not in memory. */
node place_missing_reason(struct builder *b, struct place place);

/* Adds the steps that copy its first `size` bytes to `offset` of the value. */
void place_copy(struct builder *b, struct place place, uint32_t offset, uint32_t size);
