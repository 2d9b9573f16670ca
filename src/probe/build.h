/* build.h - writes a value plan. Callers say what to compute; this decides what the kernel can
 * fetch of it. A node is the number of an operation, and constants and missing operands fold. */
#pragma once

#include "base/hash.h"
#include "binary/elf.h"
#include "probe/program.h"

#define BUILD_MAX_STAND_INS 12

typedef uint32_t node;

struct build_node {
	struct op op;
	struct fetch chain; /* of a read; `size` is all that it may touch */
	uint32_t window;    /* of an index: the bytes that it can usefully span, or 0 */
	bool is_frame;      /* it points into the stack, so reads near it cannot fault */
};

/* Set the first three, zero the rest, and end with build_finish(). */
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

node build_constant(struct builder *b, uint64_t number);
node build_missing(struct builder *b, enum value_status status);
node build_register(struct builder *b, unsigned reg);
node build_address(struct builder *b, uint64_t vaddr); /* where a link-time address lies */
node build_unary(struct builder *b, enum op_code code, node x);
node build_binary(struct builder *b, enum op_code code, node x, node y);
node build_with(struct builder *b, enum op_code code, node x, uint64_t number);
node build_select(struct builder *b, node condition, node x, node y);
node build_extend(struct builder *b, node x, unsigned bits, bool is_signed);
node build_read(struct builder *b, node address, uint32_t size);
node build_peek(struct builder *b, node address, uint32_t size);

/* `index` elements on from `address`, in an array of `count` (0 if unknown). */
node build_index(struct builder *b, node address, node index, uint64_t stride, uint64_t count);
void build_mark_frame(struct builder *b, node address);

/* Why no hit can give it, or VALUE_OK. */
enum value_status build_status(const struct builder *b, node x);
bool build_is_constant(const struct builder *b, node x, uint64_t *number);

/* Whether x is one fetch plus a constant. */
bool build_as_fetch(const struct builder *b, node x, struct fetch *fetch, int64_t *addend);

void build_copy(struct builder *b, uint32_t offset, uint32_t size, node x);
void build_step(struct builder *b, struct step step);

/* Describes the value that the steps from `first_step` on have filled. */
struct program_value build_value(const struct builder *b, size_t first_step,
				 const struct field *field);

/* Fills the fetches, operations and steps of `p`, in `a`: only what the steps need, with
 * neighbouring reads joined into one fetch. Releases the builder. */
void build_finish(struct builder *b, struct arena *a, struct program *p);
