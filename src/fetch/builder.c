#include "fetch/builder.h"

static const struct op *op_of(const struct builder *b, node x)
{
	return &b->nodes.at[x].op;
}

node builder_node(struct builder *b, struct op op)
{
	uint64_t key[] = { op.code, op.a, op.b, op.c, op.size, op.number, op.at_entry };
	void **known = hash_put(&b->known, key, sizeof(key));

	if (!*known) {
		node made = (node)b->nodes.n;

		*ARENA_PUSH(b->arena, &b->nodes) = (struct build_node){ .op = op };
		*known = arena_copy(b->arena, &made, sizeof(made));
	}
	return *(node *)*known;
}

static struct op op_on(enum op_code code, node x, node y)
{
	return (struct op){ .code = code, .a = x, .b = y, .c = PROGRAM_NONE };
}

static node add_op(struct builder *b, enum op_code code, node x, node y, uint64_t number)
{
	struct op op = op_on(code, x, y);

	op.number = number;
	return builder_node(b, op);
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
	struct op op = op_on(OP_REGISTER, PROGRAM_NONE, PROGRAM_NONE);

	if (!arch->reg_name(reg) && !arch->reg_is_vector(reg))
		return builder_missing(b, VALUE_UNSUPPORTED);
	op.number = reg;
	op.at_entry = b->at_entry;

	node made = builder_node(b, op);
	b->nodes.at[made].is_frame |= reg == arch->sp;
	return made;
}

bool builder_is_vector(const struct builder *b, node x)
{
	return op_of(b, x)->code == OP_REGISTER &&
	       b->elf->arch->reg_is_vector((unsigned)op_of(b, x)->number);
}

node builder_thread_local(struct builder *b, node offset)
{
	return builder_status(b, offset) ? offset
					 : add_op(b, OP_THREAD_LOCAL, offset, PROGRAM_NONE, 0);
}

node builder_address(struct builder *b, uint64_t vaddr)
{
	return builder_with(b, OP_ADD, add_op(b, OP_BIAS, PROGRAM_NONE, PROGRAM_NONE, 0), vaddr);
}

node builder_split(const struct builder *b, node x, uint64_t *constant)
{
	const struct op *op = op_of(b, x);

	if (builder_is_constant(b, x, constant))
		return PROGRAM_NONE;
	if (op->code == OP_ADD && builder_is_constant(b, op->b, constant))
		return op->a;
	*constant = 0;
	return x;
}

bool builder_as_register(const struct builder *b, node x, unsigned *reg, int64_t *addend)
{
	uint64_t constant;
	node base = builder_split(b, x, &constant);

	if (base == PROGRAM_NONE || op_of(b, base)->code != OP_REGISTER)
		return false;
	*reg = (unsigned)op_of(b, base)->number;
	*addend = (int64_t)constant;
	return true;
}

static node add_plain(struct builder *b, node x, node y)
{
	if (x == PROGRAM_NONE || y == PROGRAM_NONE)
		return x == PROGRAM_NONE ? y : x;
	return add_op(b, OP_ADD, x, y, 0);
}

/* Keeps a sum's constant outermost, where a fetch can take it as an offset. */
static node add(struct builder *b, node x, node y)
{
	uint64_t x_constant, y_constant;
	node x_rest = builder_split(b, x, &x_constant), y_rest = builder_split(b, y, &y_constant);
	node sum = add_plain(b, x_rest, y_rest);

	if (sum != PROGRAM_NONE && x_constant + y_constant == 0)
		return sum;
	return add_plain(b, sum, builder_constant(b, x_constant + y_constant));
}

static bool leaves_alone(enum op_code code, uint64_t right)
{
	switch (code) {
	case OP_MUL:
	case OP_DIV:
	case OP_DIV_UNSIGNED:
		return right == 1;
	case OP_OR:
	case OP_XOR:
	case OP_SHIFT_LEFT:
	case OP_SHIFT_RIGHT:
	case OP_SHIFT_RIGHT_SIGNED:
		return right == 0;
	default:
		return false;
	}
}

node builder_compute(struct builder *b, enum op_code code, node x, node y, uint64_t number)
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
			       : builder_missing(b, program_failure(code));
	if (code == OP_ADD)
		return add(b, x, y);
	if (y != PROGRAM_NONE && y_is_known) {
		if (code == OP_SUB)
			return add(b, x, builder_constant(b, -y_value));
		if (leaves_alone(code, y_value))
			return x;
	}
	return add_op(b, code, x, y, number);
}

node builder_unary(struct builder *b, enum op_code code, node x)
{
	return builder_compute(b, code, x, PROGRAM_NONE, 0);
}

node builder_binary(struct builder *b, enum op_code code, node x, node y)
{
	return builder_compute(b, code, x, y, 0);
}

node builder_with(struct builder *b, enum op_code code, node x, uint64_t number)
{
	return builder_compute(b, code, x, builder_constant(b, number), 0);
}

node builder_extend(struct builder *b, node x, unsigned bits, bool is_signed)
{
	const struct op *op = op_of(b, x);

	if (bits >= 64 || (!is_signed && op->code == OP_LOAD && op->size * 8 <= bits))
		return x;
	return builder_compute(b, is_signed ? OP_SIGN_EXTEND : OP_ZERO_EXTEND, x, PROGRAM_NONE,
			       bits);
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
		       : builder_node(
				 b,
				 (struct op){ .code = OP_SELECT, .a = condition, .b = x, .c = y });
}

node builder_index(struct builder *b, node address, node index, uint64_t stride, uint64_t count)
{
	node offset = builder_with(b, OP_MUL, index, stride);
	struct op op = op_on(OP_INDEX, offset, PROGRAM_NONE);

	if (op_of(b, offset)->code == OP_CONSTANT || builder_status(b, offset))
		return builder_binary(b, OP_ADD, address, offset);
	op.size = (uint32_t)MIN(stride, UINT32_MAX);
	op.number = count <= UINT32_MAX ? count * op.size : 0;
	return builder_binary(b, OP_ADD, address, builder_node(b, op));
}

void builder_mark_frame(struct builder *b, node address)
{
	uint64_t offset;
	node base = builder_split(b, address, &offset);

	if (base != PROGRAM_NONE)
		b->nodes.at[base].is_frame = true;
}

static node load(struct builder *b, enum op_code code, node address, uint32_t size)
{
	struct op op = op_on(code, address, PROGRAM_NONE);
	uint64_t known;

	if (builder_status(b, address))
		return address;
	if (builder_is_constant(b, address, &known) && known < BUILDER_LEAST_ADDRESS)
		return builder_missing(b, VALUE_NULL);
	op.size = size;
	op.at_entry = b->at_entry;
	return builder_node(b, op);
}

node builder_read(struct builder *b, node address, uint32_t size)
{
	return load(b, OP_LOAD, address, size);
}

node builder_peek(struct builder *b, node address, uint32_t size)
{
	return load(b, OP_LOAD_SOME, address, size);
}

void builder_step(struct builder *b, struct step step)
{
	*ARENA_PUSH(b->arena, &b->steps) = step;
}

void builder_copy(struct builder *b, uint32_t offset, uint32_t size, node x)
{
	builder_step(b, (struct step){ .kind = STEP_COPY,
				       .offset = offset,
				       .size = size,
				       .op = x,
				       .address = PROGRAM_NONE,
				       .count = PROGRAM_NONE });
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
	struct program_value value = { .first_step = (uint32_t)first_step,
				       .n_steps = (uint32_t)(b->steps.n - first_step) };
	bool has_parts = field->type->kind == VT_STRUCT || field->type->kind == VT_ARRAY;
	bool is_list =
		field->type->kind == VT_SLICE && !step_status(b, &b->steps.at[first_step], false);
	size_t n_missing = 0;

	for (size_t i = first_step; i < b->steps.n; i++) {
		enum value_status status = step_status(b, &b->steps.at[i], field->is_typed);

		n_missing += status != VALUE_OK;
		value.never = value.never ? value.never : status;
	}
	/* A null pointer or a division by zero is an answer, even where it is known beforehand. */
	if ((has_parts && n_missing < value.n_steps) || value.never == VALUE_NULL ||
	    value.never == VALUE_DIVISION_BY_ZERO || (is_list && n_missing + 1 < value.n_steps))
		value.never = VALUE_OK;
	return value;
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

static bool is_in_frame(const struct builder *b, node address)
{
	uint64_t offset;
	node base = builder_split(b, address, &offset);

	return base != PROGRAM_NONE && b->nodes.at[base].is_frame &&
	       op_of(b, base)->code == OP_REGISTER;
}

const node *builder_emit(struct builder *b, struct arena *a, struct program *p)
{
	bool *is_live = arena_array(b->arena, b->nodes.n, sizeof(*is_live));
	node *numbers = arena_array(b->arena, b->nodes.n, sizeof(*numbers));
	node *origins = arena_array(b->arena, b->nodes.n, sizeof(*origins));
	size_t n_live = 0;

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
		struct op op = b->nodes.at[i].op;

		if (op.code == OP_LOAD && is_in_frame(b, op.a))
			op.number = PROGRAM_IN_FRAME;
		renumber(numbers, &op.a, &op.b, &op.c);
		if (op.code == OP_INDEX) {
			numbers[i] = op.a;
			continue;
		}
		origins[p->n_ops] = (node)i;
		numbers[i] = (node)p->n_ops;
		p->ops[p->n_ops++] = op;
	}

	p->n_steps = b->steps.n;
	p->steps = arena_copy(a, b->steps.at, b->steps.n * sizeof(*p->steps));
	for (size_t i = 0; i < p->n_steps; i++)
		renumber(numbers, &p->steps[i].op, &p->steps[i].address, &p->steps[i].count);
	return origins;
}

void builder_free(struct builder *b)
{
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

	return place_of(b,
			(struct piece){ .kind = kind, .bits = PLACE_UNBOUNDED, .word = address });
}

struct place place_in_word(struct builder *b, node word)
{
	uint64_t bits =
		builder_status(b, word) || builder_is_vector(b, word) ? PLACE_UNBOUNDED : 64;

	return place_of(b, (struct piece){ .kind = PIECE_WORD, .bits = bits, .word = word });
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

/* A vector register is wider than a word. */
static node vector_word(struct builder *b, const struct piece *piece)
{
	struct op op = *op_of(b, piece->word);

	op.size += (uint32_t)(piece->skip / 64 * 8);
	return builder_with(b, OP_SHIFT_RIGHT, builder_node(b, op), piece->skip % 64);
}

static node piece_word(struct builder *b, const struct piece *piece, unsigned bits)
{
	unsigned shift = piece->skip % 8, size = (shift + bits + 7) / 8;
	node word;

	switch (piece->kind) {
	case PIECE_WORD:
		if (builder_is_vector(b, piece->word))
			return vector_word(b, piece);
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
	unsigned unit = place.at->kind == PIECE_WORD ? 64 : 8;
	unsigned here = (unsigned)MIN(MIN(place.at->bits, bits), 64 - place.at->skip % unit);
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

node place_missing_reason(struct builder *b, struct place place)
{
	node word = place_word(b, place, 8);

	return builder_status(b, word) ? word : builder_missing(b, VALUE_OPTIMIZED_OUT);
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
