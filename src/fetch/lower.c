/* A uprobe can read a register and then follow constant offsets, nothing else. With `order` in rdi,
 *
 *     order->items[2].price    is    load(load(rdi + 16) + 56)    and becomes    +56(+16(%di))
 *
 * That is a chain. What is no chain is fetched in several ways, and the finish picks one:
 *
 *     order->items[i].price    the first elements as one block, the window, and `i` beside them
 *     argv[i]->length          a chain through each of the first elements
 *     (x ? p : q)->length      a chain through p and one through q
 *     after(*out)              a chain through each stand-in of `out`; see lower.h
 *
 * Anything else becomes a missing value, with the reason. Lowered nodes are added to the same
 * builder, so they fold and are shared like any others. */
#include "fetch/lower.h"

#include "base/sort.h"
#include "fetch/kernel_limits.h"

/* How far from a frame's base a read is still taken to be in the stack. */
#define FRAME_REACH 16384
#define MOST_GAP 16    /* between reads that share a fetch */
#define MAX_CHOICES 64 /* of an address that depends on the hit */
#define MAX_TERMS 8    /* of a sum that is searched for its pointer */

struct lowered_node {
	bool is_lowered;
	node lowered;       /* of a plain node */
	struct fetch chain; /* of a read or peek; `size` is all that it may touch */
	node window_start;  /* of a read with a variable index: its address if that were 0 */
};

/* One load that is being lowered. */
struct reading {
	enum op_code code; /* OP_READ or OP_PEEK */
	uint32_t size;
	bool at_entry;
	enum lower_guesses guesses;
	unsigned choices_left;
	bool has_guessed;
};

/* The addresses that these three give hold only until the next node is made. */
static const struct op *op_of(const struct lowering *l, node x)
{
	return &l->builder->nodes.at[x].op;
}

static struct lowered_node *note_of(struct lowering *l, node x)
{
	if (x >= l->n_notes) {
		size_t n = l->builder->nodes.n * 2;
		struct lowered_node *notes = arena_array(l->builder->arena, n, sizeof(*notes));

		if (l->n_notes)
			memcpy(notes, l->notes, l->n_notes * sizeof(*notes));
		l->notes = notes;
		l->n_notes = n;
	}
	return &l->notes[x];
}

static const struct fetch *chain_of(const struct lowering *l, node read)
{
	return &l->notes[read].chain;
}

static bool is_fetched(const struct op *op)
{
	return op->code == OP_READ || op->code == OP_PEEK;
}

static node add_fetched(struct lowering *l, struct op op, const struct fetch *chain)
{
	op.at_entry = chain->at_entry;

	node made = builder_node(l->builder, op);
	note_of(l, made)->chain = *chain;
	return made;
}

static node out_of_reach(struct lowering *l)
{
	return builder_missing(l->builder, VALUE_OUT_OF_REACH);
}

static node sum_of(struct lowering *l, node x, node y)
{
	return builder_binary(l->builder, OP_ADD, x, y);
}

/* How many bytes the variable indexes in a sum can usefully span; 0 if it has none. */
static uint32_t window_of(const struct lowering *l, node sum, unsigned depth)
{
	const struct op *op = op_of(l, sum);

	if (op->code == OP_INDEX)
		return op->number ? (uint32_t)MIN(op->number, l->window) : l->window;
	if (op->code != OP_ADD || depth > MAX_TERMS)
		return 0;

	uint32_t left = window_of(l, op->a, depth + 1), right = window_of(l, op->b, depth + 1);
	return MAX(left, right);
}

/* Whether the kernel holds x's word at the moment of the read, and so can read through it. */
static bool is_followable(const struct lowering *l, node x, bool at_entry)
{
	const struct op *op = op_of(l, x);

	return op->code == OP_BIAS || (op->code == OP_READ && op->size == 8 &&
				       op->b == PROGRAM_NONE && op->at_entry == at_entry);
}

/* Finds a followable term of a sum, and adds the other terms to *index. */
static node find_pointer(struct lowering *l, node sum, bool at_entry, node *index, unsigned depth)
{
	struct op op = *op_of(l, sum);

	if (is_followable(l, sum, at_entry))
		return sum;
	if (op.code != OP_ADD || depth > MAX_TERMS)
		return PROGRAM_NONE;

	/* A register beside a global's address, or a term made by builder_index(), is the index. */
	bool second_first = op_of(l, op.b)->code == OP_BIAS || l->builder->nodes.at[op.b].is_frame;
	node first = second_first ? op.b : op.a, second = second_first ? op.a : op.b;
	node pointer = find_pointer(l, first, at_entry, index, depth + 1), other = second;
	if (pointer == PROGRAM_NONE && !window_of(l, second, 0)) {
		pointer = find_pointer(l, second, at_entry, index, depth + 1);
		other = first;
	}
	if (pointer != PROGRAM_NONE)
		*index = *index == PROGRAM_NONE ? other : sum_of(l, *index, other);
	return pointer;
}

static bool chain_through(const struct lowering *l, node pointer, uint64_t offset, bool at_entry,
			  struct fetch *chain)
{
	if (pointer == PROGRAM_NONE || op_of(l, pointer)->code == OP_BIAS) {
		*chain = (struct fetch){ .root = pointer == PROGRAM_NONE ? FETCH_ABSOLUTE
									 : FETCH_GLOBAL,
					 .at_entry = at_entry,
					 .address = offset };
		return true;
	}
	*chain = *chain_of(l, pointer);
	/* The kernel cuts an offset to 32 bits without a word. */
	if (chain->depth == FETCH_MAX_DEPTH || bits_signed(offset, 31) != (int64_t)offset)
		return false;
	chain->offsets[chain->depth++] = (int32_t)offset;
	return kernel_limits_hold_fetch(chain, l->builder->elf->arch);
}

static bool cannot_fault(const struct lowering *l, node pointer, uint64_t offset, uint32_t size)
{
	const struct builder *b = l->builder;

	if (pointer == PROGRAM_NONE)
		return false;
	if (op_of(l, pointer)->code == OP_BIAS)
		return elf_segment_at(b->elf, offset) && elf_segment_at(b->elf, offset + size - 1);
	return b->nodes.at[pointer].is_frame && op_of(l, pointer)->a == PROGRAM_NONE &&
	       offset + FRAME_REACH < 2 * FRAME_REACH;
}

/* As one chain, which may end in a window. */
static node read_chain(struct lowering *l, const struct reading *r, node address)
{
	struct builder *b = l->builder;
	uint64_t offset;
	node base = builder_split(b, address, &offset), pointer = PROGRAM_NONE,
	     index = PROGRAM_NONE;
	struct fetch chain;

	if (builder_status(b, address))
		return address;
	if (base == PROGRAM_NONE && offset < BUILDER_LEAST_ADDRESS)
		return builder_missing(b, VALUE_NULL);
	if (base != PROGRAM_NONE) {
		pointer = find_pointer(l, base, r->at_entry, &index, 0);
		if (pointer == PROGRAM_NONE)
			return out_of_reach(l);
	}
	if (!chain_through(l, pointer, offset, r->at_entry, &chain))
		return out_of_reach(l);

	struct op op = { .code = r->code, .a = address, .b = index, .c = pointer, .size = r->size };
	chain.size = r->size;
	if (pointer != PROGRAM_NONE && op_of(l, pointer)->code == OP_BIAS)
		op.c = PROGRAM_NONE;
	if (index == PROGRAM_NONE) {
		/* With no address to check, `number` keeps such reads apart. */
		if (cannot_fault(l, pointer, offset, r->size)) {
			op.a = op.c = PROGRAM_NONE;
			op.number = (uint64_t)address + ARCH_NO_REG;
		}
		return add_fetched(l, op, &chain);
	}

	uint32_t window = window_of(l, index, 0);
	chain.size = MAX(r->size, window ? window : l->window);
	/* A string may start at the end of the window, and run on past it. */
	if (r->code == OP_PEEK && window && window < l->window)
		chain.size = window + r->size;

	node start = builder_with(b, OP_ADD, pointer, offset), read = add_fetched(l, op, &chain);
	note_of(l, read)->window_start = start;
	return read;
}

static node lower(struct lowering *l, node x);
static node read_memory(struct lowering *l, struct reading *r, node address);

/* `otherwise`, unless the address lies in this part of the caller's frame. */
static node read_in_stack_area(struct lowering *l, const struct reading *r, node address,
			       struct stack_area area, node otherwise)
{
	struct builder *b = l->builder;
	uint32_t size = MIN(area.size, l->window), used = r->code == OP_PEEK ? 1 : r->size;

	if (used > size)
		return otherwise;

	node start = lower(l, area.start), distance = builder_binary(b, OP_SUB, address, start);
	if (r->code == OP_PEEK && size == l->window) {
		if (r->size > size)
			return otherwise;
		used = r->size;
	}
	return builder_status(b, start)
		       ? otherwise
		       : builder_select(
				 b, builder_with(b, OP_LESS_UNSIGNED, distance, size - used + 1),
				 read_chain(l, r, builder_index(b, start, distance, 1, size)),
				 otherwise);
}

/* `rest` past a pointer that was seen at the entry. */
static node read_by_stand_in(struct lowering *l, const struct reading *r, node pointer, node rest)
{
	struct builder *b = l->builder;
	node result = out_of_reach(l);

	for (size_t i = 0; i < l->stack_areas.n; i++)
		result = read_in_stack_area(l, r, sum_of(l, pointer, rest), l->stack_areas.at[i],
					    result);
	for (size_t i = 0; i < l->stand_ins.n; i++) {
		struct stand_in stand_in = l->stand_ins.at[i];
		uint64_t addend;

		if (stand_in.pointer != PROGRAM_NONE && lower(l, stand_in.pointer) != pointer)
			continue;
		node word = lower(l, stand_in.word), base = builder_split(b, word, &addend);
		if (base != PROGRAM_NONE && is_followable(l, base, false))
			result = builder_select(b, builder_binary(b, OP_EQUAL, pointer, word),
						read_chain(l, r, sum_of(l, word, rest)), result);
	}
	if (builder_status(b, result))
		return result;
	return builder_select(b, builder_with(b, OP_LESS_UNSIGNED, pointer, BUILDER_LEAST_ADDRESS),
			      builder_missing(b, VALUE_NULL), result);
}

/* `rest` past a pointer that a variable index picks from an array. */
static node read_by_each_element(struct lowering *l, struct reading *r, node picked, node rest)
{
	struct builder *b = l->builder;
	node index = op_of(l, picked)->b, start = note_of(l, picked)->window_start;
	struct op array = *op_of(l, index);
	struct reading of_pointer = { .code = OP_READ, .size = 8, .at_entry = r->at_entry };
	node result = builder_missing(b, VALUE_OUTSIDE_WINDOW);
	bool is_reached = false;

	if (array.code != OP_INDEX || array.size < 8)
		return out_of_reach(l);

	uint64_t count = array.number ? array.number / array.size : UINT64_MAX;
	for (uint64_t i = MIN(count, l->most_followed); i--;) {
		node pointer =
			read_chain(l, &of_pointer, builder_with(b, OP_ADD, start, i * array.size));
		node read = read_memory(l, r, sum_of(l, pointer, rest));

		is_reached |= !builder_status(b, read);
		result = builder_select(b, builder_with(b, OP_EQUAL, index, i * array.size), read,
					result);
	}
	return is_reached ? result : out_of_reach(l);
}

static node read_memory(struct lowering *l, struct reading *r, node address)
{
	struct builder *b = l->builder;
	node read = read_chain(l, r, address);
	uint64_t offset;

	if (builder_status(b, read) != VALUE_OUT_OF_REACH || builder_status(b, address) ||
	    !r->choices_left)
		return read;
	r->choices_left--;

	node base = builder_split(b, address, &offset), rest = builder_constant(b, offset);
	if (base == PROGRAM_NONE)
		return read;
	struct op op = *op_of(l, base);
	while (op.code == OP_ADD && window_of(l, op.b, 0)) {
		rest = sum_of(l, op.b, rest);
		op = *op_of(l, base = op.a);
	}
	if (op.code == OP_SELECT) {
		node if_so = read_memory(l, r, sum_of(l, op.b, rest));

		return builder_select(b, op.a, if_so, read_memory(l, r, sum_of(l, op.c, rest)));
	}
	if (op.code != OP_READ || op.size != 8)
		return read;
	r->has_guessed = true;
	if (op.at_entry && !r->at_entry && r->guesses & LOWER_BY_STAND_IN)
		return read_by_stand_in(l, r, base, rest);
	if (op.at_entry == r->at_entry && op.b != PROGRAM_NONE && r->guesses & LOWER_EACH_ELEMENT)
		return read_by_each_element(l, r, base, rest);
	return read;
}

static node lower_load(struct lowering *l, struct op load, enum lower_guesses guesses)
{
	struct reading r = { .code = load.code == OP_LOAD ? OP_READ : OP_PEEK,
			     .size = load.size,
			     .at_entry = load.at_entry,
			     .guesses = guesses,
			     .choices_left = MAX_CHOICES };

	node read = read_memory(l, &r, lower(l, load.a));

	l->has_guessed |= op_of(l, read)->code == OP_SELECT && r.has_guessed;
	return read;
}

static node lower_register(struct lowering *l, node x)
{
	struct op op = *op_of(l, x);
	struct fetch chain = { .root = FETCH_REGISTER,
			       .reg = (uint8_t)op.number,
			       .at_entry = op.at_entry,
			       .size = 8 };

	if (builder_is_vector(l->builder, x))
		return builder_missing(l->builder, VALUE_VECTOR_REGISTER);
	op.code = OP_READ;
	op.size = 8;
	return add_fetched(l, op, &chain);
}

static node lower_anew(struct lowering *l, node x)
{
	struct builder *b = l->builder;
	struct op op = *op_of(l, x);
	uint64_t known;

	switch (op.code) {
	case OP_CONSTANT:
	case OP_MISSING:
	case OP_BIAS:
		return x;
	case OP_REGISTER:
		return lower_register(l, x);
	case OP_LOAD:
	case OP_LOAD_SOME:
		return lower_load(l, op, LOWER_ANY_GUESS);
	case OP_THREAD_LOCAL:
		return builder_missing(b, VALUE_THREAD_LOCAL);
	default:
		break;
	}
	op.a = lower(l, op.a);
	op.b = lower(l, op.b);
	if (op.code == OP_SELECT)
		return builder_select(b, op.a, op.b, lower(l, op.c));
	if (op.code != OP_INDEX)
		return builder_compute(b, op.code, op.a, op.b, op.number);
	return builder_status(b, op.a) || builder_is_constant(b, op.a, &known)
		       ? op.a
		       : builder_node(b, op);
}

static node lower(struct lowering *l, node x)
{
	struct builder *b = l->builder;
	uint64_t offset;

	if (x == PROGRAM_NONE)
		return x;
	if (!note_of(l, x)->is_lowered) {
		node lowered = lower_anew(l, x);

		note_of(l, x)->lowered = lowered;
		note_of(l, x)->is_lowered = true;
	}
	if (b->nodes.at[x].is_frame) {
		node base = builder_split(b, note_of(l, x)->lowered, &offset);

		if (base != PROGRAM_NONE)
			b->nodes.at[base].is_frame = true;
	}
	return note_of(l, x)->lowered;
}

void lower_offer_stand_in(struct lowering *l, node word, node pointer)
{
	for (size_t i = 0; i < l->stand_ins.n; i++)
		if (l->stand_ins.at[i].word == word && l->stand_ins.at[i].pointer == pointer)
			return;
	*ARENA_PUSH(l->builder->arena, &l->stand_ins) =
		(struct stand_in){ .word = word, .pointer = pointer };
}

void lower_offer_stack_area(struct lowering *l, node start, uint32_t size)
{
	*ARENA_PUSH(l->builder->arena, &l->stack_areas) =
		(struct stack_area){ .start = start, .size = size };
}

enum value_status lower_status(struct lowering *l, node x, enum lower_guesses guesses)
{
	struct op op = *op_of(l, x);
	bool is_load = op.code == OP_LOAD || op.code == OP_LOAD_SOME;

	return builder_status(l->builder, is_load ? lower_load(l, op, guesses) : lower(l, x));
}

bool lower_as_fetch(struct builder *b, node x, struct fetch *fetch, int64_t *addend)
{
	struct lowering l = { .builder = b };
	uint64_t constant;
	node base = builder_split(b, lower(&l, x), &constant);

	if (base == PROGRAM_NONE || op_of(&l, base)->code != OP_READ ||
	    !is_followable(&l, base, b->at_entry))
		return false;
	*fetch = *chain_of(&l, base);
	*addend = (int64_t)constant;
	return true;
}

/* Whether the low `size` bytes of x are one fetch, or a bit field of one. */
static struct direct direct_of(const struct lowering *l, node x, uint32_t size)
{
	const struct builder *b = l->builder;
	struct direct direct = { 0 };
	const struct op *op = op_of(l, x);
	uint64_t shift;

	while ((op->code == OP_ZERO_EXTEND || op->code == OP_SIGN_EXTEND) && op->number >= size * 8)
		op = op_of(l, x = op->a);
	if (op->code == OP_ZERO_EXTEND) {
		direct.bit_size = (uint8_t)op->number;
		op = op_of(l, x = op->a);
		if (op->code == OP_SHIFT_RIGHT && builder_is_constant(b, op->b, &shift) &&
		    shift < 64) {
			direct.bit_shift = (uint8_t)shift;
			op = op_of(l, x = op->a);
		}
		for (size = 1; size * 8 < (unsigned)direct.bit_shift + direct.bit_size;)
			size *= 2;
	}
	if (!is_fetched(op))
		return (struct direct){ 0 };
	direct.fetch = *chain_of(l, x);
	direct.fetch.size = size;
	direct.exists =
		op->b == PROGRAM_NONE &&
		(op->size >= size || op->size * 8 >= direct.bit_shift + direct.bit_size +
							     (direct.bit_size ? 0 : size * 8));
	return direct.exists ? direct : (struct direct){ 0 };
}

struct program_value lower_value(struct lowering *l, size_t first_step, const struct field *field)
{
	struct builder *b = l->builder;

	for (size_t i = first_step; i < b->steps.n; i++) {
		struct step *step = &b->steps.at[i];

		step->op = lower(l, step->op);
		step->address = lower(l, step->address);
		step->count = lower(l, step->count);
	}

	struct program_value value = builder_value(b, first_step, field);
	if (value.n_steps != 1 || value.never)
		return value;

	const struct step *step = &b->steps.at[first_step];
	bool is_text =
		field->is_typed && (step->kind == STEP_STRING || field->type->kind == VT_TEXT);
	if (step->kind == STEP_COPY || (is_text && step->kind == STEP_STRING))
		value.direct =
			direct_of(l, step->op, is_text ? op_of(l, step->op)->size : step->size);
	else if (step->kind == STEP_STRING || step->kind == STEP_CODE)
		value.direct = direct_of(l, step->address, 8);
	value.direct.is_string =
		value.direct.exists && is_text &&
		(value.direct.fetch.depth || value.direct.fetch.root != FETCH_REGISTER);
	return value;
}

/* Reads that differ only in their last offset, and lie close together, share one fetch. */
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

/* Another argument would read each pointer on the way again, so a gap of as many words is free. */
static int64_t free_gap(const struct fetch *chain)
{
	int pointers_read = chain->depth - (chain->root == FETCH_REGISTER && chain->depth);

	return MIN(pointers_read * 8 + 7, MOST_GAP);
}

static void assign_fetches(const struct placed_read *reads, size_t n, bool saves_arguments,
			   struct program *p)
{
	p->n_fetches = 0;
	for (size_t first = 0, next; first < n; first = next) {
		struct fetch *fetch = &p->fetches[p->n_fetches];
		int64_t start = reads[first].start, end = reads[first].end;
		int64_t gap = saves_arguments ? MOST_GAP : free_gap(&reads[first].family);

		for (next = first + 1; next < n && reads[next].start <= end + gap &&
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

void lower_emit(struct lowering *l, struct arena *a, struct program *p)
{
	const node *origins = builder_emit(l->builder, a, p);
	struct placed_read *reads = arena_array(l->builder->arena, p->n_ops, sizeof(*reads));
	size_t n_reads = 0;

	for (size_t i = 0; i < p->n_ops; i++)
		if (is_fetched(&p->ops[i]))
			reads[n_reads++] = place_read(chain_of(l, origins[i]), &p->ops[i]);
	sort(reads, n_reads, sizeof(*reads), compare_reads);
	p->fetches = arena_array(a, n_reads, sizeof(*p->fetches));
	assign_fetches(reads, n_reads, false, p);
	if (!kernel_limits_hold_program(&kernel_limits_usual, p, l->builder->elf->arch))
		assign_fetches(reads, n_reads, true, p);
}
