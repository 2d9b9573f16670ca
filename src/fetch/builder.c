#include "fetch/builder.h"

#include "base/sort.h"
#include "fetch/kernel_limits.h"

/* Writes a value plan. */

/* How far from a frame's base a read is still taken to be in the stack. */
#define FRAME_REACH 16384
/* Fetching a short gap costs less than another argument. */
#define JOINABLE_GAP 16
#define CALLERS_STACK_BYTES 512
#define LEAST_ADDRESS 4096
#define MAX_CHOICES 64 /* of an address that depends on the hit */

static const struct op *op_of(const struct builder *b, node x)
{
	return &b->nodes.at[x].op;
}

static node add_node(struct builder *b, struct op op, const struct fetch *chain)
{
	/* A read's address says all that its chain does, except for a register's. */
	uint64_t key[] = {
		op.code, op.a, op.b, op.c, op.size, op.number, chain && chain->at_entry
	};
	void **known = hash_put(&b->known, key, sizeof(key));

	if (!*known) {
		node made = (node)b->nodes.n;

		*ARENA_PUSH(b->arena, &b->nodes) =
			(struct build_node){ op, chain ? *chain : (struct fetch){ 0 } };
		*known = arena_copy(b->arena, &made, sizeof(made));
	}
	return *(node *)*known;
}

static node add_op(struct builder *b, enum op_code code, node x, node y, uint64_t number)
{
	return add_node(b, (struct op){ code, x, y, PROGRAM_NONE, .number = number }, NULL);
}

node builder_constant(struct builder *b, uint64_t number)
{
	return add_op(b, OP_CONSTANT, PROGRAM_NONE, PROGRAM_NONE, number);
}

node builder_missing(struct builder *b, enum value_status status)
{
	return add_op(b, OP_MISSING, PROGRAM_NONE, PROGRAM_NONE, status);
}

enum value_status builder_status(const struct builder *b, node x)
{
	return op_of(b, x)->code == OP_MISSING ? (enum value_status)op_of(b, x)->number : VALUE_OK;
}

bool builder_is_constant(const struct builder *b, node x, uint64_t *number)
{
	*number = op_of(b, x)->number;
	return op_of(b, x)->code == OP_CONSTANT;
}

node builder_register(struct builder *b, unsigned reg)
{
	const struct arch *arch = b->elf->arch;

	if (!arch->reg_name(reg))
		return builder_missing(b, arch->reg_is_vector(reg) ? VALUE_VECTOR_REGISTER
								   : VALUE_UNSUPPORTED);

	struct fetch chain = { FETCH_REGISTER, (uint8_t)reg, .at_entry = b->at_entry, .size = 8 };
	struct op op = {
		OP_READ, PROGRAM_NONE, PROGRAM_NONE, PROGRAM_NONE, .size = 8, .number = reg
	};
	node made = add_node(b, op, &chain);
	b->nodes.at[made].is_frame |= reg == arch->sp;
	return made;
}

node builder_address(struct builder *b, uint64_t vaddr)
{
	return builder_with(b, OP_ADD, add_op(b, OP_BIAS, PROGRAM_NONE, PROGRAM_NONE, 0), vaddr);
}

/* Splits x into a node and a constant. The node is PROGRAM_NONE if x is all constant. */
static node split_constant(const struct builder *b, node x, uint64_t *constant)
{
	const struct op *op = op_of(b, x);

	if (builder_is_constant(b, x, constant))
		return PROGRAM_NONE;
	if (op->code == OP_ADD && builder_is_constant(b, op->b, constant))
		return op->a;
	*constant = 0;
	return x;
}

static node add_plain(struct builder *b, node x, node y)
{
	if (x == PROGRAM_NONE || y == PROGRAM_NONE)
		return x == PROGRAM_NONE ? y : x;

	uint32_t window = MAX(b->nodes.at[x].window, b->nodes.at[y].window);
	node sum = add_op(b, OP_ADD, x, y, 0);
	b->nodes.at[sum].window = window;
	return sum;
}

/* Keeps a sum's constant outermost, where a fetch can take it as an offset. */
static node add(struct builder *b, node x, node y)
{
	uint64_t x_constant, y_constant;
	node x_rest = split_constant(b, x, &x_constant), y_rest = split_constant(b, y, &y_constant);
	node sum = add_plain(b, x_rest, y_rest);

	if (sum != PROGRAM_NONE && x_constant + y_constant == 0)
		return sum;
	return add_plain(b, sum, builder_constant(b, x_constant + y_constant));
}

static node fold(struct builder *b, enum op_code code, node x, node y, uint64_t number)
{
	uint64_t x_value, y_value = 0, result;

	if (builder_status(b, x))
		return x;
	if (y != PROGRAM_NONE && builder_status(b, y))
		return y;

	bool y_is_known = y == PROGRAM_NONE || builder_is_constant(b, y, &y_value);
	if (builder_is_constant(b, x, &x_value) && y_is_known)
		return program_compute(code, x_value, y_value, number, &result)
			       ? builder_constant(b, result)
			       : builder_missing(b, VALUE_UNREADABLE);
	if (code == OP_ADD)
		return add(b, x, y);
	if (y != PROGRAM_NONE && y_is_known) {
		if (code == OP_SUB)
			return add(b, x, builder_constant(b, -y_value));
		if (code == OP_MUL ? y_value == 1
				   : !y_value && code >= OP_OR && code <= OP_SHIFT_RIGHT_SIGNED)
			return x;
	}
	return add_op(b, code, x, y, number);
}

node builder_unary(struct builder *b, enum op_code code, node x)
{
	return fold(b, code, x, PROGRAM_NONE, 0);
}

node builder_binary(struct builder *b, enum op_code code, node x, node y)
{
	return fold(b, code, x, y, 0);
}

node builder_with(struct builder *b, enum op_code code, node x, uint64_t number)
{
	return fold(b, code, x, builder_constant(b, number), 0);
}

node builder_extend(struct builder *b, node x, unsigned bits, bool is_signed)
{
	const struct op *op = op_of(b, x);

	if (bits >= 64 || (!is_signed && op->code == OP_READ && op->size * 8 <= bits))
		return x;
	return fold(b, is_signed ? OP_SIGN_EXTEND : OP_ZERO_EXTEND, x, PROGRAM_NONE, bits);
}

node builder_select(struct builder *b, node condition, node x, node y)
{
	uint64_t known;

	if (builder_status(b, condition))
		return condition;
	if (builder_is_constant(b, condition, &known))
		return known ? x : y;
	return x == y || (builder_status(b, x) && builder_status(b, y))
		       ? x
		       : add_node(b, (struct op){ OP_SELECT, condition, x, y }, NULL);
}

node builder_index(struct builder *b, node address, node index, uint64_t stride, uint64_t count)
{
	node offset = builder_with(b, OP_MUL, index, stride);

	/* The same word may be a pointer elsewhere, so the window goes on a node of its own. */
	if (op_of(b, offset)->code == OP_READ || op_of(b, offset)->code == OP_ADD)
		offset = add_op(b, OP_MUL, offset, builder_constant(b, 1), 0);
	if (op_of(b, offset)->code == OP_CONSTANT || builder_status(b, offset))
		return builder_binary(b, OP_ADD, address, offset);
	if (count && count < b->window && stride < b->window) {
		uint32_t *window = &b->nodes.at[offset].window;

		*window = MAX(*window, (uint32_t)(count * stride));
	} else {
		b->nodes.at[offset].window = b->window;
	}
	return builder_binary(b, OP_ADD, address, offset);
}

void builder_mark_frame(struct builder *b, node address)
{
	uint64_t offset;
	node base = split_constant(b, address, &offset);

	if (base != PROGRAM_NONE)
		b->nodes.at[base].is_frame = true;
}

/* Whether the kernel holds x's word at the moment of the read, and so can read through it. */
static bool is_followable(const struct builder *b, node x)
{
	const struct build_node *n = &b->nodes.at[x];

	return n->op.code == OP_BIAS ||
	       (n->op.code == OP_READ && n->op.size == 8 && n->op.b == PROGRAM_NONE &&
		n->chain.at_entry == b->at_entry);
}

/* Finds a followable term of a sum, and adds the other terms to *index. */
static node find_pointer(struct builder *b, node sum, node *index, unsigned depth)
{
	struct op op = *op_of(b, sum);

	if (is_followable(b, sum))
		return sum;
	if (op.code != OP_ADD || depth > 8)
		return PROGRAM_NONE;

	/* A register beside a global's address, or a term made by builder_index(), is the index. */
	bool second_first = op_of(b, op.b)->code == OP_BIAS || b->nodes.at[op.b].is_frame;
	node first = second_first ? op.b : op.a, second = second_first ? op.a : op.b;
	node pointer = find_pointer(b, first, index, depth + 1), other = second;
	if (pointer == PROGRAM_NONE && !b->nodes.at[second].window) {
		pointer = find_pointer(b, second, index, depth + 1);
		other = first;
	}
	if (pointer != PROGRAM_NONE)
		*index = add_plain(b, *index, other);
	return pointer;
}

static bool chain_through(const struct builder *b, node pointer, uint64_t offset,
			  struct fetch *chain)
{
	if (pointer == PROGRAM_NONE || op_of(b, pointer)->code == OP_BIAS) {
		*chain = (struct fetch){ pointer == PROGRAM_NONE ? FETCH_ABSOLUTE : FETCH_GLOBAL,
					 .at_entry = b->at_entry, .address = offset };
		return true;
	}
	*chain = b->nodes.at[pointer].chain;
	/* The kernel cuts an offset to 32 bits without a word. */
	if (chain->depth == FETCH_MAX_DEPTH || bits_signed(offset, 31) != (int64_t)offset)
		return false;
	chain->offsets[chain->depth++] = (int32_t)offset;
	return kernel_limits_hold_fetch(chain, b->elf->arch);
}

static bool cannot_fault(const struct builder *b, node pointer, uint64_t offset, uint32_t size)
{
	if (pointer == PROGRAM_NONE)
		return false;
	if (op_of(b, pointer)->code == OP_BIAS)
		return elf_segment_at(b->elf, offset) && elf_segment_at(b->elf, offset + size - 1);
	return b->nodes.at[pointer].is_frame && op_of(b, pointer)->a == PROGRAM_NONE &&
	       offset + FRAME_REACH < 2 * FRAME_REACH;
}

static node read_chain(struct builder *b, enum op_code code, node address, uint32_t size)
{
	uint64_t offset;
	node base = split_constant(b, address, &offset), pointer = PROGRAM_NONE,
	     index = PROGRAM_NONE;
	struct fetch chain;

	if (builder_status(b, address))
		return address;
	if (base == PROGRAM_NONE && offset < LEAST_ADDRESS)
		return builder_missing(b, VALUE_NULL);
	if (base != PROGRAM_NONE) {
		pointer = find_pointer(b, base, &index, 0);
		if (pointer == PROGRAM_NONE)
			return builder_missing(b, VALUE_OUT_OF_REACH);
	}
	if (!chain_through(b, pointer, offset, &chain))
		return builder_missing(b, VALUE_OUT_OF_REACH);

	chain.size = size;
	if (index != PROGRAM_NONE) {
		uint32_t window = b->nodes.at[index].window;

		chain.size = MAX(size, window ? MIN(window, b->window) : b->window);
	}
	struct op op = { code, address, index, pointer, .size = size };
	if (pointer != PROGRAM_NONE && op_of(b, pointer)->code == OP_BIAS)
		op.c = PROGRAM_NONE;
	if (index == PROGRAM_NONE && cannot_fault(b, pointer, offset, size))
		op = (struct op){ code,         PROGRAM_NONE,
				  index,        PROGRAM_NONE,
				  .size = size, .number = (uint64_t)address + ARCH_NO_REG };
	return add_node(b, op, &chain);
}

struct reading {
	enum op_code code;
	uint32_t size;
	unsigned choices_left;
};

static node read_in_callers_stack(struct builder *b, const struct reading *r, node address)
{
	node unreached = builder_missing(b, VALUE_OUT_OF_REACH);

	if (!b->n_stand_ins || !b->callers_stack || r->size > CALLERS_STACK_BYTES)
		return unreached;

	node distance = builder_binary(b, OP_SUB, address, b->callers_stack);
	node near = builder_index(b, b->callers_stack, distance, 1, CALLERS_STACK_BYTES);
	return builder_select(
		b, builder_with(b, OP_LESS_UNSIGNED, distance, CALLERS_STACK_BYTES - r->size + 1),
		read_chain(b, r->code, near, r->size), unreached);
}

/* The kernel cannot follow a word that it took at the entry. But callers tend to keep what they
 * pass in a register that is saved, so read through each of those, and use the one that equals it.
 */
static node read_by_stand_in(struct builder *b, const struct reading *r, node pointer, node rest)
{
	node result = read_in_callers_stack(b, r, builder_binary(b, OP_ADD, pointer, rest));

	for (size_t i = 0; i < b->n_stand_ins; i++)
		result = builder_select(b, builder_binary(b, OP_EQUAL, pointer, b->stand_ins[i]),
					read_chain(b, r->code,
						   builder_binary(b, OP_ADD, b->stand_ins[i], rest),
						   r->size),
					result);
	if (builder_status(b, result))
		return result;
	return builder_select(b, builder_with(b, OP_LESS_UNSIGNED, pointer, LEAST_ADDRESS),
			      builder_missing(b, VALUE_NULL), result);
}

/* Where the hit decides between addresses, each is fetched, and the hit picks the result. */
static node read_memory(struct builder *b, struct reading *r, node address)
{
	node read = read_chain(b, r->code, address, r->size);
	uint64_t offset;

	if (builder_status(b, read) != VALUE_OUT_OF_REACH || builder_status(b, address) ||
	    !r->choices_left)
		return read;
	r->choices_left--;

	node base = split_constant(b, address, &offset), rest = builder_constant(b, offset);
	if (base == PROGRAM_NONE)
		return read;
	struct op op = *op_of(b, base);
	if (op.code == OP_ADD && b->nodes.at[op.b].window) {
		rest = builder_binary(b, OP_ADD, op.b, rest);
		op = *op_of(b, base = op.a);
	}
	if (op.code == OP_SELECT) {
		node if_so = read_memory(b, r, builder_binary(b, OP_ADD, op.b, rest));

		return builder_select(b, op.a, if_so,
				      read_memory(b, r, builder_binary(b, OP_ADD, op.c, rest)));
	}
	return op.code == OP_READ && op.size == 8 && b->nodes.at[base].chain.at_entry &&
			       !b->at_entry
		       ? read_by_stand_in(b, r, base, rest)
		       : read;
}

node builder_read(struct builder *b, node address, uint32_t size)
{
	return read_memory(b, &(struct reading){ OP_READ, size, MAX_CHOICES }, address);
}

node builder_peek(struct builder *b, node address, uint32_t size)
{
	return read_memory(b, &(struct reading){ OP_PEEK, size, MAX_CHOICES }, address);
}

bool builder_as_fetch(const struct builder *b, node x, struct fetch *fetch, int64_t *addend)
{
	uint64_t constant;
	node base = split_constant(b, x, &constant);

	if (base == PROGRAM_NONE || op_of(b, base)->code != OP_READ || !is_followable(b, base))
		return false;
	*fetch = b->nodes.at[base].chain;
	*addend = (int64_t)constant;
	return true;
}

void builder_step(struct builder *b, struct step step)
{
	*ARENA_PUSH(b->arena, &b->steps) = step;
}

void builder_copy(struct builder *b, uint32_t offset, uint32_t size, node x)
{
	builder_step(b, (struct step){ STEP_COPY, offset, size, x, PROGRAM_NONE, PROGRAM_NONE });
}

static struct direct direct_of(const struct builder *b, node x, uint32_t size)
{
	struct direct direct = { 0 };
	const struct op *op = op_of(b, x);
	uint64_t shift;

	while ((op->code == OP_ZERO_EXTEND || op->code == OP_SIGN_EXTEND) && op->number >= size * 8)
		op = op_of(b, x = op->a);
	if (op->code == OP_ZERO_EXTEND) {
		direct.bit_size = (uint8_t)op->number;
		op = op_of(b, x = op->a);
		if (op->code == OP_SHIFT_RIGHT && builder_is_constant(b, op->b, &shift) &&
		    shift < 64) {
			direct.bit_shift = (uint8_t)shift;
			op = op_of(b, x = op->a);
		}
		for (size = 1; size * 8 < (unsigned)direct.bit_shift + direct.bit_size;)
			size *= 2;
	}
	direct.fetch = b->nodes.at[x].chain;
	direct.fetch.size = size;
	direct.exists =
		(op->code == OP_READ || op->code == OP_PEEK) && op->b == PROGRAM_NONE &&
		!direct.fetch.at_entry &&
		(op->size >= size || op->size * 8 >= direct.bit_shift + direct.bit_size +
							     (direct.bit_size ? 0 : size * 8));
	return direct.exists ? direct : (struct direct){ 0 };
}

static enum value_status step_status(const struct builder *b, const struct step *step,
				     bool needs_content)
{
	node parts[] = { step->address, step->count,
			 step->kind == STEP_COPY || needs_content ? step->op : PROGRAM_NONE };

	for (size_t i = 0; i < COUNT(parts); i++)
		if (parts[i] != PROGRAM_NONE && builder_status(b, parts[i]))
			return builder_status(b, parts[i]);
	return VALUE_OK;
}

struct program_value builder_value(const struct builder *b, size_t first_step,
				   const struct field *field)
{
	struct program_value value = { (uint32_t)first_step, (uint32_t)(b->steps.n - first_step) };
	bool has_parts = field->type->kind == VT_STRUCT || field->type->kind == VT_ARRAY;
	size_t n_missing = 0;

	for (size_t i = first_step; i < b->steps.n; i++) {
		enum value_status status = step_status(b, &b->steps.at[i], field->is_typed);

		n_missing += status != VALUE_OK;
		value.never = value.never ? value.never : status;
	}
	/* A null pointer is an answer, even where it is known beforehand. */
	if ((has_parts && n_missing < value.n_steps) || value.never == VALUE_NULL)
		value.never = VALUE_OK;
	if (value.n_steps != 1 || n_missing)
		return value;

	const struct step *step = &b->steps.at[first_step];
	bool is_text =
		field->is_typed && (step->kind == STEP_STRING || field->type->kind == VT_TEXT);
	if (step->kind == STEP_COPY || (is_text && step->kind == STEP_STRING))
		value.direct =
			direct_of(b, step->op, is_text ? op_of(b, step->op)->size : step->size);
	else if (step->kind == STEP_STRING || step->kind == STEP_CODE)
		value.direct = direct_of(b, step->address, 8);
	value.direct.is_string =
		value.direct.exists && is_text &&
		(value.direct.fetch.depth || value.direct.fetch.root != FETCH_REGISTER);
	return value;
}

struct placed_read {
	struct fetch family; /* the chain without its last offset or size */
	int64_t start, end;
	struct op *op;
};

static struct placed_read place_read(const struct fetch *chain, struct op *op)
{
	struct placed_read read = { .family = *chain, .op = op };

	if (chain->depth) {
		read.start = chain->offsets[chain->depth - 1];
		read.family.offsets[chain->depth - 1] = 0;
	} else {
		read.start = (int64_t)(chain->address & INT64_MAX / 2);
		read.family.address -= (uint64_t)read.start;
	}
	read.end = read.start + chain->size;
	return read;
}

static int compare_families(const struct fetch *x, const struct fetch *y)
{
	uint64_t x_key[] = { x->at_entry, x->root, x->reg, x->depth, x->address };
	uint64_t y_key[] = { y->at_entry, y->root, y->reg, y->depth, y->address };
	int order = memcmp(x_key, y_key, sizeof(x_key));

	return order ? order : memcmp(x->offsets, y->offsets, sizeof(x->offsets));
}

static int compare_reads(const void *a, const void *b)
{
	const struct placed_read *x = a, *y = b;
	int order = compare_families(&x->family, &y->family);

	return order ? order : COMPARE(x->start, y->start);
}

static void assign_fetches(struct placed_read *reads, size_t n, struct arena *a, struct program *p)
{
	sort(reads, n, sizeof(*reads), compare_reads);
	p->fetches = arena_array(a, n, sizeof(*p->fetches));
	for (size_t first = 0, next; first < n; first = next) {
		struct fetch *fetch = &p->fetches[p->n_fetches];
		int64_t start = reads[first].start, end = reads[first].end;

		for (next = first + 1; next < n && reads[next].start <= end + JOINABLE_GAP &&
				       !compare_families(&reads[first].family, &reads[next].family);
		     next++)
			end = MAX(end, reads[next].end);
		/* Whole words, so that no member is torn between two of the kernel's copies. */
		if (next > first + 1)
			start &= ~INT64_C(7);

		*fetch = reads[first].family;
		fetch->size = (uint32_t)round_up((uint64_t)(end - start), 8);
		if (fetch->depth)
			fetch->offsets[fetch->depth - 1] = (int32_t)start;
		else
			fetch->address += (uint64_t)start;
		for (size_t i = first; i < next; i++) {
			reads[i].op->fetch = (uint32_t)p->n_fetches;
			reads[i].op->number = (uint64_t)(reads[i].start - start);
		}
		p->n_fetches++;
	}
}

static void mark(bool *is_live, node x, node y, node z)
{
	node all[] = { x, y, z };

	for (size_t i = 0; i < COUNT(all); i++)
		if (all[i] != PROGRAM_NONE)
			is_live[all[i]] = true;
}

static void renumber(const node *numbers, node *x, node *y, node *z)
{
	node *all[] = { x, y, z };

	for (size_t i = 0; i < COUNT(all); i++)
		if (*all[i] != PROGRAM_NONE)
			*all[i] = numbers[*all[i]];
}

void builder_finish(struct builder *b, struct arena *a, struct program *p)
{
	bool *is_live = arena_array(b->arena, b->nodes.n, sizeof(*is_live));
	node *numbers = arena_array(b->arena, b->nodes.n, sizeof(*numbers));
	struct placed_read *reads = arena_array(b->arena, b->nodes.n, sizeof(*reads));
	size_t n_live = 0, n_reads = 0;

	for (size_t i = 0; i < b->steps.n; i++)
		mark(is_live, b->steps.at[i].op, b->steps.at[i].address, b->steps.at[i].count);
	for (size_t i = b->nodes.n; i--;) {
		if (is_live[i])
			mark(is_live, b->nodes.at[i].op.a, b->nodes.at[i].op.b,
			     b->nodes.at[i].op.c);
		n_live += is_live[i];
	}

	p->ops = arena_array(a, n_live, sizeof(*p->ops));
	for (size_t i = 0; i < b->nodes.n; i++) {
		if (!is_live[i])
			continue;
		struct op *op = &p->ops[p->n_ops];

		numbers[i] = (node)p->n_ops++;
		*op = b->nodes.at[i].op;
		renumber(numbers, &op->a, &op->b, &op->c);
		if (op->code == OP_READ || op->code == OP_PEEK)
			reads[n_reads++] = place_read(&b->nodes.at[i].chain, op);
	}
	assign_fetches(reads, n_reads, a, p);

	p->n_steps = b->steps.n;
	p->steps = arena_copy(a, b->steps.at, b->steps.n * sizeof(*p->steps));
	for (size_t i = 0; i < p->n_steps; i++)
		renumber(numbers, &p->steps[i].op, &p->steps[i].address, &p->steps[i].count);
	hash_free(&b->known);
}

/* Where an object's bits are at a hit: in memory, or in pieces of several kinds. */

struct place place_of(struct builder *b, struct piece piece)
{
	return (struct place){ arena_copy(b->arena, &piece, sizeof(piece)), 1, 1 };
}

struct place place_in_memory(struct builder *b, node address)
{
	enum piece_kind kind = builder_status(b, address) ? PIECE_WORD : PIECE_MEMORY;

	return place_of(b, (struct piece){ kind, PLACE_UNBOUNDED, .word = address });
}

struct place place_in_word(struct builder *b, node word)
{
	uint64_t bits = builder_status(b, word) ? PLACE_UNBOUNDED : 64;

	return place_of(b, (struct piece){ PIECE_WORD, bits, .word = word });
}

struct place place_missing(struct builder *b, enum value_status status)
{
	return place_in_word(b, builder_missing(b, status));
}

void place_append(struct builder *b, struct place *whole, struct place part, uint64_t bits)
{
	for (size_t i = 0; bits; i++) {
		struct piece piece =
			i < part.n ? part.at[i] : place_missing(b, VALUE_OPTIMIZED_OUT).at[0];

		piece.bits = MIN(piece.bits, bits);
		bits -= piece.bits;
		*ARENA_PUSH(b->arena, whole) = piece;
	}
}

struct place place_after(struct builder *b, struct place place, uint64_t bits)
{
	for (; place.n && bits >= place.at->bits; place.at++, place.n--)
		bits -= place.at->bits;
	if (!place.n)
		return place_missing(b, VALUE_OPTIMIZED_OUT);

	struct piece *pieces = arena_copy(b->arena, place.at, place.n * sizeof(*pieces));
	pieces->skip += bits;
	pieces->bits -= bits;
	return (struct place){ pieces, place.n, place.n };
}

static node piece_word(struct builder *b, const struct piece *piece, unsigned bits)
{
	unsigned shift = piece->skip % 8, size = (shift + bits + 7) / 8;
	node word;

	switch (piece->kind) {
	case PIECE_WORD:
		return builder_with(b, OP_SHIFT_RIGHT, piece->word, piece->skip);
	case PIECE_MEMORY:
		word = builder_read(b, builder_with(b, OP_ADD, piece->word, piece->skip / 8), size);
		break;
	case PIECE_BYTES:
		word = builder_constant(b, load_le(piece->bytes.at + piece->skip / 8, size));
		break;
	default:
		return builder_missing(b, VALUE_SYNTHETIC_POINTER);
	}
	return builder_with(b, OP_SHIFT_RIGHT, word, shift);
}

node place_word(struct builder *b, struct place place, unsigned bits)
{
	if (!place.n)
		return builder_missing(b, VALUE_OPTIMIZED_OUT);

	/* A packed bit field can span nine bytes, which is one more than a word holds. */
	unsigned here = (unsigned)MIN(MIN(place.at->bits, bits), 64 - place.at->skip % 8);
	node low = here ? piece_word(b, place.at, here) : builder_constant(b, 0);
	if (here == bits || builder_status(b, low))
		return low;

	node high = place_word(b, place_after(b, place, here), bits - here);
	return builder_binary(b, OP_OR, builder_extend(b, low, here, false),
			      builder_with(b, OP_SHIFT_LEFT, high, here));
}

bool place_address(struct builder *b, struct place place, uint64_t size, node *address)
{
	if (!place.n || place.at->kind != PIECE_MEMORY || place.at->skip % 8 ||
	    place.at->bits / 8 < size)
		return false;
	*address = builder_with(b, OP_ADD, place.at->word, place.at->skip / 8);
	return true;
}

void place_copy(struct builder *b, struct place place, uint32_t offset, uint32_t size)
{
	while (size) {
		uint32_t part = MIN(size, 8);
		node address, word;

		if (place_address(b, place, size, &address)) {
			builder_copy(b, offset, size, builder_read(b, address, size));
			return;
		}
		word = place_word(b, place, part * 8);
		if (builder_status(b, word) && place.n && place.at->kind == PIECE_WORD &&
		    place.at->bits / 8 >= size)
			part = size;
		builder_copy(b, offset, part, word);
		place = place_after(b, place, (uint64_t)part * 8);
		offset += part;
		size -= part;
	}
}
