#include "fetch/dwarf_location.h"

#include "base/cursor.h"
#include "dwarf/expr.h"
#include "dwarf/scopes.h"
#include "fetch/builder.h"

/* The arithmetic of DWARF's stack, whose entries have base types of up to 16 bytes. */

struct base_type {
	enum {
		BASE_GENERIC,
		BASE_SIGNED,
		BASE_UNSIGNED,
		BASE_FLOAT
	} kind;
	uint8_t size;
};

/* An integer is kept extended to a word, and a float as its own bits. */
struct typed {
	struct base_type type;
	node word;
	node high; /* where the size is over 8 */
};

static inline struct typed typed_generic(node word)
{
	return (struct typed){ { BASE_GENERIC, 8 }, word, PROGRAM_NONE };
}

static bool is_wide(struct base_type type)
{
	return type.size > 8;
}

static bool is_signed(struct base_type type)
{
	return type.kind == BASE_SIGNED || type.kind == BASE_GENERIC;
}

static struct typed make(struct builder *b, struct base_type type, node word, node high)
{
	word = builder_extend(b, word, type.size * 8u, type.kind == BASE_SIGNED);
	return (struct typed){ type, word, is_wide(type) ? high : PROGRAM_NONE };
}

/* What is missing already keeps its own reason. */
static struct typed unsupported(struct builder *b, struct base_type type, struct typed x)
{
	node missing = builder_status(b, x.word) ? x.word : builder_missing(b, VALUE_UNSUPPORTED);

	return make(b, type, missing, missing);
}

static struct typed typed_read(struct builder *b, struct place place, struct base_type type)
{
	node high = is_wide(type) ? place_word(b, place_after(b, place, 64), type.size * 8u - 64)
				  : PROGRAM_NONE;

	return make(b, type, place_word(b, place, MIN(type.size, 8) * 8u), high);
}

static struct place typed_place(struct builder *b, struct typed x)
{
	struct place place = { 0 };

	if (!is_wide(x.type))
		return place_in_word(b, x.word);
	place_append(b, &place, place_in_word(b, x.word), 64);
	place_append(b, &place, place_in_word(b, x.high), 64);
	return place;
}

static bool is_plain_float(struct base_type type)
{
	return type.kind == BASE_FLOAT && (type.size == 4 || type.size == 8);
}

static node as_double(struct builder *b, struct typed x)
{
	return x.type.size == 4 ? builder_unary(b, OP_REAL_WIDEN, x.word) : x.word;
}

static struct typed from_double(struct builder *b, struct base_type type, node real)
{
	return make(b, type, type.size == 4 ? builder_unary(b, OP_REAL_NARROW, real) : real,
		    PROGRAM_NONE);
}

static node high_word(struct builder *b, struct typed x)
{
	if (is_wide(x.type))
		return x.high;
	return x.type.kind == BASE_SIGNED ? builder_with(b, OP_SHIFT_RIGHT_SIGNED, x.word, 63)
					  : builder_constant(b, 0);
}

static struct typed typed_convert(struct builder *b, struct typed x, struct base_type to)
{
	bool from_float = x.type.kind == BASE_FLOAT, to_float = to.kind == BASE_FLOAT;

	if (!from_float && !to_float)
		return make(b, to, x.word, is_wide(to) ? high_word(b, x) : PROGRAM_NONE);
	if (is_wide(x.type) || is_wide(to) || (from_float && !is_plain_float(x.type)) ||
	    (to_float && !is_plain_float(to)))
		return unsupported(b, to, x);

	node real = from_float ? as_double(b, x)
			       : builder_unary(b,
					       x.type.kind == BASE_SIGNED ? OP_REAL_FROM_SIGNED
									  : OP_REAL_FROM_UNSIGNED,
					       x.word);
	return to_float ? from_double(b, to, real)
			: make(b, to, builder_unary(b, OP_REAL_TO_INTEGER, real), PROGRAM_NONE);
}

static node typed_is_nonzero(struct builder *b, struct typed x)
{
	return is_wide(x.type) ? builder_binary(b, OP_OR, x.word, x.high) : x.word;
}

static struct typed typed_select(struct builder *b, node condition, struct typed x, struct typed y)
{
	if (x.type.size != y.type.size ||
	    (x.type.kind == BASE_FLOAT) != (y.type.kind == BASE_FLOAT))
		return unsupported(b, x.type, x);
	return (struct typed){ x.type, builder_select(b, condition, x.word, y.word),
			       is_wide(x.type) ? builder_select(b, condition, x.high, y.high)
					       : PROGRAM_NONE };
}

static struct typed typed_binary(struct builder *b, unsigned code, struct typed x, struct typed y);

/* `code` is a DW_OP_ constant. */
static struct typed typed_unary(struct builder *b, unsigned code, struct typed x)
{
	if (x.type.kind == BASE_FLOAT) {
		if (!is_plain_float(x.type) || code == DW_OP_not)
			return unsupported(b, x.type, x);

		uint64_t sign = UINT64_C(1) << (x.type.size * 8 - 1);
		return make(b, x.type,
			    code == DW_OP_neg ? builder_with(b, OP_XOR, x.word, sign)
					      : builder_with(b, OP_AND, x.word, ~sign),
			    PROGRAM_NONE);
	}
	if (code == DW_OP_not)
		return make(b, x.type, builder_with(b, OP_XOR, x.word, UINT64_MAX),
			    is_wide(x.type) ? builder_with(b, OP_XOR, x.high, UINT64_MAX)
					    : PROGRAM_NONE);

	struct typed zero = typed_convert(b, typed_generic(builder_constant(b, 0)), x.type);
	struct typed negated = typed_binary(b, DW_OP_minus, zero, x);
	return code == DW_OP_neg
		       ? negated
		       : typed_select(b, typed_binary(b, DW_OP_lt, x, zero).word, negated, x);
}

static node is_equal(struct builder *b, struct typed x, struct typed y)
{
	if (x.type.kind == BASE_FLOAT)
		return builder_binary(b, OP_REAL_EQUAL, as_double(b, x), as_double(b, y));

	node low = builder_binary(b, OP_EQUAL, x.word, y.word);
	return is_wide(x.type)
		       ? builder_binary(b, OP_AND, low, builder_binary(b, OP_EQUAL, x.high, y.high))
		       : low;
}

static node is_less(struct builder *b, struct typed x, struct typed y)
{
	enum op_code less = is_signed(x.type) ? OP_LESS : OP_LESS_UNSIGNED;

	if (x.type.kind == BASE_FLOAT)
		return builder_binary(b, OP_REAL_LESS, as_double(b, x), as_double(b, y));
	if (!is_wide(x.type))
		return builder_binary(b, less, x.word, y.word);
	return builder_select(b, builder_binary(b, OP_EQUAL, x.high, y.high),
			      builder_binary(b, OP_LESS_UNSIGNED, x.word, y.word),
			      builder_binary(b, less, x.high, y.high));
}

static node compare(struct builder *b, unsigned code, struct typed x, struct typed y)
{
	if (code == DW_OP_eq || code == DW_OP_ne)
		return builder_with(b, OP_XOR, is_equal(b, x, y), code == DW_OP_ne);

	node strictly = code == DW_OP_lt || code == DW_OP_le ? is_less(b, x, y) : is_less(b, y, x);
	return code == DW_OP_lt || code == DW_OP_gt
		       ? strictly
		       : builder_binary(b, OP_OR, strictly, is_equal(b, x, y));
}

static const struct {
	unsigned code;
	enum op_code if_signed, if_unsigned, if_real;
} operators[] = {
	{ DW_OP_plus, OP_ADD, OP_ADD, OP_REAL_ADD },
	{ DW_OP_minus, OP_SUB, OP_SUB, OP_REAL_SUB },
	{ DW_OP_mul, OP_MUL, OP_MUL, OP_REAL_MUL },
	{ DW_OP_div, OP_DIV, OP_DIV_UNSIGNED, OP_REAL_DIV },
	{ DW_OP_mod, OP_MOD, OP_MOD_UNSIGNED },
	{ DW_OP_and, OP_AND, OP_AND },
	{ DW_OP_or, OP_OR, OP_OR },
	{ DW_OP_xor, OP_XOR, OP_XOR },
	{ DW_OP_shl, OP_SHIFT_LEFT, OP_SHIFT_LEFT },
	{ DW_OP_shr, OP_SHIFT_RIGHT, OP_SHIFT_RIGHT },
	{ DW_OP_shra, OP_SHIFT_RIGHT_SIGNED, OP_SHIFT_RIGHT_SIGNED },
};

static struct typed shift_wide(struct builder *b, enum op_code op, struct typed x, uint64_t count)
{
	bool left = op == OP_SHIFT_LEFT;
	node from = left ? x.word : x.high, into = left ? x.high : x.word;

	if (count >= 64)
		into = builder_with(b, op, from, count - 64);
	else
		into = builder_binary(
			b, OP_OR, builder_with(b, left ? op : OP_SHIFT_RIGHT, into, count),
			builder_with(b, left ? OP_SHIFT_RIGHT : OP_SHIFT_LEFT, from, 64 - count));
	from = builder_with(b, op, from, count);
	return make(b, x.type, left ? from : into, left ? into : from);
}

/* Compilers divide by a constant with a 128-bit product, and describe it so. */
static struct typed compute_wide(struct builder *b, enum op_code op, struct typed x, struct typed y)
{
	node low = builder_binary(b, op, x.word, y.word), y_high = high_word(b, y), high;
	uint64_t count;

	if ((op == OP_SHIFT_LEFT || op == OP_SHIFT_RIGHT || op == OP_SHIFT_RIGHT_SIGNED) &&
	    builder_is_constant(b, y.word, &count))
		return shift_wide(b, op, x, count);
	if (op == OP_MUL) {
		high = builder_binary(b, OP_ADD, builder_binary(b, OP_MUL, x.word, y_high),
				      builder_binary(b, OP_MUL, x.high, y.word));
		high = builder_binary(b, OP_ADD, high,
				      builder_binary(b, OP_MUL_HIGH, x.word, y.word));
	} else if (op == OP_ADD || op == OP_SUB) {
		node carry = op == OP_ADD ? builder_binary(b, OP_LESS_UNSIGNED, low, x.word)
					  : builder_binary(b, OP_LESS_UNSIGNED, x.word, y.word);

		high = builder_binary(b, op, builder_binary(b, op, x.high, y_high), carry);
	} else if (op == OP_AND || op == OP_OR || op == OP_XOR) {
		high = builder_binary(b, op, x.high, y_high);
	} else {
		return unsupported(b, x.type, x);
	}
	return make(b, x.type, low, high);
}

static struct typed typed_binary(struct builder *b, unsigned code, struct typed x, struct typed y)
{
	bool is_real = x.type.kind == BASE_FLOAT;
	size_t i = 0;

	if (is_real != (y.type.kind == BASE_FLOAT) ||
	    (is_real && (!is_plain_float(x.type) || !is_plain_float(y.type))))
		return unsupported(b, x.type, x);
	if (code >= DW_OP_eq && code <= DW_OP_ne)
		return typed_generic(
			compare(b, code, x, is_real ? y : typed_convert(b, y, x.type)));

	while (i < COUNT(operators) && operators[i].code != code)
		i++;
	if (i == COUNT(operators) || (is_real && !operators[i].if_real))
		return unsupported(b, x.type, x);
	if (is_real)
		return from_double(
			b, x.type,
			builder_binary(b, operators[i].if_real, as_double(b, x), as_double(b, y)));

	/* Untyped entries divide as signed numbers, but take their remainder as unsigned ones. */
	bool as_signed = code == DW_OP_mod ? x.type.kind == BASE_SIGNED : is_signed(x.type);
	enum op_code op = as_signed ? operators[i].if_signed : operators[i].if_unsigned;
	if (is_wide(x.type))
		return compute_wide(b, op, x, y);
	if (code == DW_OP_shr || code == DW_OP_shra)
		x.word = builder_extend(b, x.word, x.type.size * 8u, code == DW_OP_shra);
	return make(b, x.type, builder_binary(b, op, x.word, y.word), PROGRAM_NONE);
}

/* An argument that gcc dropped from a clone, as the clone's callers describe it. */

#define MAX_CALLS 48

struct caller {
	struct evaluator evaluator; /* first, so that its callbacks find the rest */
	struct module *module;
	uint64_t return_vaddr;
};

static node cfa(struct evaluator *ev)
{
	const struct caller *c = (struct caller *)ev;
	struct builder *b = ev->builder;
	struct frame_row row;

	if (!cfi_find(module_frames(c->module), c->return_vaddr - 1, &row) ||
	    row.cfa.kind != FRAME_IN_REGISTER)
		return builder_missing(b, VALUE_OPTIMIZED_OUT);
	return builder_with(b, OP_ADD, builder_register(b, row.cfa.reg),
			    (uint64_t)row.cfa.offset +
				    (row.cfa.reg == b->elf->arch->sp ? ev->sp_shift : 0));
}

static node global(struct evaluator *ev, uint64_t vaddr)
{
	return builder_address(ev->builder, vaddr);
}

static node variable(struct evaluator *ev, const struct die *die)
{
	(void)die;
	return builder_missing(ev->builder, VALUE_OPTIMIZED_OUT);
}

node passed_argument(const struct evaluator *callee, struct module *m, const struct die *function,
		     const struct die *parameter)
{
	struct builder *b = callee->builder;
	const struct arch *arch = b->elf->arch;
	node result = builder_missing(b, VALUE_OPTIMIZED_OUT);
	node returns_to = arch->link == ARCH_NO_REG
				  ? builder_read(b, builder_register(b, arch->sp), 8)
				  : builder_register(b, arch->link);
	struct call_site_list calls = { 0 };
	struct attr value;

	scopes_unit_calls(function, b->arena, &calls);
	for (size_t i = 0; i < MIN(calls.n, MAX_CALLS); i++) {
		/* A jump leaves no return address, and the one after it may be another call's. */
		if (calls.at[i].is_tail_call || !calls.at[i].vaddr ||
		    !scopes_call_argument(&calls.at[i], parameter, &value))
			continue;

		/* gcc's frame base is the CFA. */
		struct caller c = { { .builder = b,
				      .frame_base = cfa,
				      .cfa = cfa,
				      .global = global,
				      .variable = variable,
				      .entry = ENTRY_UNKNOWN,
				      .sp_shift = arch->entry_cfa_offset,
				      .depth = callee->depth,
				      .fuel = callee->fuel / MAX_CALLS },
				    m,
				    calls.at[i].vaddr + 1 };
		result = builder_select(
			b,
			builder_binary(b, OP_EQUAL, returns_to, builder_address(b, c.return_vaddr)),
			dwarf_location_word(&c.evaluator, value.block, value.unit), result);
	}
	return result;
}

/* Turns a DWARF expression into a place. */

#define MAX_STACK 32
#define MAX_DEPTH 12
#define MAX_OPERATIONS 4000
#define MAX_PIECES 512

enum outcome {
	IN_MEMORY, /* the top of the stack is its address */
	IS_VALUE,
	IS_PIECE, /* `piece` says all */
	FAILED,
};

struct location_machine {
	struct evaluator *ev;
	struct builder *b;
	struct dwarf_unit *unit;
	struct cursor code;
	struct typed stack[MAX_STACK];
	size_t n;
	enum outcome outcome;
	struct piece piece;
};

static void push(struct location_machine *m, struct typed value)
{
	if (m->n == MAX_STACK)
		m->outcome = FAILED;
	else
		m->stack[m->n++] = value;
}

static void push_word(struct location_machine *m, node word)
{
	push(m, typed_generic(word));
}

static struct typed peek(struct location_machine *m, size_t depth)
{
	if (depth < m->n)
		return m->stack[m->n - 1 - depth];
	m->outcome = FAILED;
	return typed_generic(builder_missing(m->b, VALUE_UNSUPPORTED));
}

static struct typed pop(struct location_machine *m)
{
	struct typed top = peek(m, 0);

	m->n -= m->n > 0;
	return top;
}

static struct base_type base_type_of(struct location_machine *m, const struct die *die)
{
	uint64_t encoding = 0, size = 0;

	if (!die->unit)
		return (struct base_type){ BASE_GENERIC, 8 };
	if (!die_number(die, DW_AT_encoding, &encoding) ||
	    !die_number(die, DW_AT_byte_size, &size) || size > 16)
		m->outcome = FAILED;

	bool is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
	if (!size || encoding == DW_ATE_complex_float || encoding == DW_ATE_decimal_float)
		m->outcome = FAILED;
	return (struct base_type){ encoding == DW_ATE_float ? BASE_FLOAT
				   : is_signed              ? BASE_SIGNED
							    : BASE_UNSIGNED,
				   (uint8_t)MIN(MAX(size, 1), 16) };
}

static bool comes_next(const struct location_machine *m, unsigned code)
{
	struct cursor ahead = m->code;
	struct expr_op op;

	return expr_next(&ahead, m->unit, &op) && op.code == code;
}

static bool run_constant(struct location_machine *m, const struct expr_op *op)
{
	if (op->code == DW_OP_addr && !comes_next(m, DW_OP_form_tls_address))
		push_word(m, m->ev->global(m->ev, op->number));
	else if (op->code == DW_OP_addr || op->code == DW_OP_constu)
		push_word(m, builder_constant(m->b, op->number));
	else
		return false;
	return true;
}

static bool run_register(struct location_machine *m, const struct expr_op *op)
{
	if (op->code != DW_OP_regx && op->code != DW_OP_bregx && op->code != DW_OP_regval_type)
		return false;

	node word = builder_register(m->b, op->reg);
	if (op->reg == m->b->elf->arch->sp)
		word = builder_with(m->b, OP_ADD, word, m->ev->sp_shift);
	if (op->code == DW_OP_regval_type)
		push(m, typed_read(m->b, place_in_word(m->b, word), base_type_of(m, &op->die)));
	else if (op->code == DW_OP_bregx)
		push_word(m, builder_with(m->b, OP_ADD, word, op->number));
	else
		push_word(m, word);
	if (op->code == DW_OP_regx)
		m->outcome = IS_VALUE;
	return true;
}

static bool run_stack(struct location_machine *m, const struct expr_op *op)
{
	struct typed top, second, third;

	switch (op->code) {
	case DW_OP_dup:
		push(m, peek(m, 0));
		return true;
	case DW_OP_over:
		push(m, peek(m, 1));
		return true;
	case DW_OP_pick:
		push(m, peek(m, op->number));
		return true;
	case DW_OP_drop:
		pop(m);
		return true;
	case DW_OP_swap:
		top = pop(m);
		second = pop(m);
		push(m, top);
		push(m, second);
		return true;
	case DW_OP_rot:
		top = pop(m);
		second = pop(m);
		third = pop(m);
		push(m, top);
		push(m, third);
		push(m, second);
		return true;
	default:
		return false;
	}
}

static bool run_arithmetic(struct location_machine *m, const struct expr_op *op)
{
	unsigned code = op->code;

	if (code == DW_OP_abs || code == DW_OP_neg || code == DW_OP_not) {
		push(m, typed_unary(m->b, code, pop(m)));
	} else if (code == DW_OP_plus_uconst) {
		struct typed x = pop(m), y = typed_generic(builder_constant(m->b, op->number));

		push(m, typed_binary(m->b, DW_OP_plus, x, typed_convert(m->b, y, x.type)));
	} else if ((code >= DW_OP_and && code <= DW_OP_xor) ||
		   (code >= DW_OP_eq && code <= DW_OP_ne)) {
		struct typed y = pop(m), x = pop(m);

		push(m, typed_binary(m->b, code, x, y));
	} else {
		return false;
	}
	return true;
}

/* When clang spills a value that it then converts, it leaves out the read of the slot. */
static bool is_slot_address(const struct location_machine *m, node word)
{
	unsigned reg;
	int64_t offset;

	return m->unit && strstr(m->unit->producer, "clang") &&
	       builder_as_register(m->b, word, &reg, &offset) &&
	       (reg == m->b->elf->arch->sp || (reg == m->b->elf->arch->fp && offset));
}

static void run_convert(struct location_machine *m, const struct die *to)
{
	/* clang converts a bool through a type of one bit, to which it gives no bytes. */
	bool is_one_bit = to->unit && die_name(to) && str_equal(die_name(to), "DW_ATE_unsigned_1");
	struct base_type type =
		is_one_bit ? (struct base_type){ BASE_UNSIGNED, 1 } : base_type_of(m, to);
	struct typed x = pop(m);

	if (x.type.kind == BASE_GENERIC && is_slot_address(m, x.word))
		x.word = builder_missing(m->b, VALUE_OPTIMIZED_OUT);
	if (is_one_bit)
		x.word = builder_extend(m->b, x.word, 1, false);
	push(m, typed_convert(m->b, x, type));
}

static bool run_typed(struct location_machine *m, const struct expr_op *op)
{
	struct builder *b = m->b;
	struct place place;

	switch (op->code) {
	case DW_OP_deref_size:
		if (!op->number || op->number > 8)
			return false;
		place = place_in_memory(b, pop(m).word);
		push_word(m, typed_read(b, place,
					(struct base_type){ BASE_UNSIGNED, (uint8_t)op->number })
				     .word);
		return true;
	case DW_OP_convert:
		run_convert(m, &op->die);
		return true;
	case DW_OP_deref_type:
		place = place_in_memory(b, pop(m).word);
		break;
	case DW_OP_const_type:
		place = place_of(b, (struct piece){ .kind = PIECE_BYTES,
						    .bits = op->block.n * 8,
						    .bytes = op->block });
		break;
	case DW_OP_reinterpret:
		place = typed_place(b, pop(m));
		break;
	default:
		return false;
	}
	push(m, typed_read(b, place, base_type_of(m, &op->die)));
	return true;
}

static void run(struct location_machine *m);

static struct typed entry_value(struct location_machine *m, struct bytes expression)
{
	struct evaluator *ev = m->ev;
	struct location_machine *inner = ARENA_NEW(m->b->arena, struct location_machine);
	bool was_at_entry = m->b->at_entry;

	*inner = (struct location_machine){
		.ev = ev, .b = m->b, .unit = m->unit, .code = cursor_at(expression, 0)
	};
	if (ev->entry == ENTRY_UNKNOWN)
		return typed_generic(builder_missing(m->b, VALUE_OPTIMIZED_OUT));
	m->b->at_entry |= ev->entry == ENTRY_BY_COMPANION;
	run(inner);
	m->b->at_entry = was_at_entry;
	if (inner->outcome == FAILED || inner->n != 1)
		m->outcome = FAILED;
	return peek(inner, 0);
}

static bool run_context(struct location_machine *m, const struct expr_op *op)
{
	struct builder *b = m->b;

	switch (op->code) {
	case DW_OP_fbreg:
		push_word(m, builder_with(b, OP_ADD, m->ev->frame_base(m->ev), op->number));
		return true;
	case DW_OP_call_frame_cfa:
		push_word(m, m->ev->cfa(m->ev));
		return true;
	case DW_OP_form_tls_address:
		push_word(m, builder_thread_local(b, pop(m).word));
		return true;
	case DW_OP_entry_value:
		push(m, entry_value(m, op->block));
		return true;
	case DW_OP_GNU_parameter_ref:
		push_word(m, m->ev->dropped_argument ? m->ev->dropped_argument(m->ev, &op->die)
						     : builder_missing(b, VALUE_OPTIMIZED_OUT));
		return true;
	case DW_OP_GNU_variable_value:
		push_word(m, m->ev->variable(m->ev, &op->die));
		return true;
	default:
		return false;
	}
}

static bool run_ending(struct location_machine *m, const struct expr_op *op)
{
	switch (op->code) {
	case DW_OP_nop:
		return true;
	case DW_OP_GNU_uninit:
		m->piece = place_missing(m->b, VALUE_OPTIMIZED_OUT).at[0];
		break;
	case DW_OP_stack_value:
		m->outcome = IS_VALUE;
		return true;
	case DW_OP_implicit_value:
		m->piece = (struct piece){ .kind = PIECE_BYTES,
					   .bits = op->block.n * 8,
					   .bytes = op->block };
		break;
	case DW_OP_implicit_pointer:
		m->piece = (struct piece){ .kind = PIECE_POINTER,
					   .bits = 64,
					   .target = op->die,
					   .offset = (int64_t)op->number };
		break;
	default:
		return false;
	}
	m->outcome = IS_PIECE;
	return true;
}

/* A branch that depends on the hit: both ways run to the end, and the hit picks between them. */
static void run_both_ways(struct location_machine *m, node condition, uint64_t target)
{
	struct location_machine *taken = arena_copy(m->b->arena, m, sizeof(*m));

	cursor_seek(&taken->code, target);
	run(taken);
	run(m);
	if (taken->outcome != m->outcome || m->outcome == IS_PIECE ||
	    taken->code.pos != m->code.pos || !taken->n || !m->n) {
		m->outcome = FAILED;
		return;
	}
	struct typed if_so = pop(taken), if_not = pop(m);
	push(m, typed_select(m->b, condition, if_so, if_not));
}

static bool run_jump(struct location_machine *m, const struct expr_op *op)
{
	if (op->code != DW_OP_skip && op->code != DW_OP_bra)
		return false;

	uint64_t target = op->number, is_taken = 1;
	if (op->code == DW_OP_bra) {
		node condition = typed_is_nonzero(m->b, pop(m));

		if (!builder_is_constant(m->b, condition, &is_taken)) {
			run_both_ways(m, condition, target);
			return true;
		}
	}
	if (is_taken)
		cursor_seek(&m->code, target);
	return true;
}

/* Runs up to the next piece operator, or the end. */
static void run(struct location_machine *m)
{
	static bool (*const groups[])(struct location_machine *, const struct expr_op *) = {
		run_register,   run_constant, run_context, run_ending,
		run_arithmetic, run_typed,    run_stack,   run_jump,
	};

	if (++m->ev->depth > MAX_DEPTH)
		m->outcome = FAILED;
	for (struct expr_op op; m->outcome != FAILED && !comes_next(m, DW_OP_bit_piece) &&
				expr_next(&m->code, m->unit, &op);) {
		bool has_ended = m->outcome != IN_MEMORY;
		size_t group = 0;

		if (!m->ev->fuel ||
		    (has_ended && op.code != DW_OP_GNU_uninit && op.code != DW_OP_nop)) {
			m->outcome = FAILED;
			break;
		}
		m->ev->fuel--;
		while (group < COUNT(groups) && !groups[group](m, &op))
			group++;
		if (group == COUNT(groups))
			m->outcome = FAILED;
	}
	if (m->code.bad)
		m->outcome = FAILED;
	m->ev->depth--;
}

static struct place result_of(struct location_machine *m)
{
	if (m->outcome == IS_PIECE)
		return place_of(m->b, m->piece);
	if (!m->n)
		return place_missing(m->b, VALUE_OPTIMIZED_OUT);
	return m->outcome == IS_VALUE ? typed_place(m->b, pop(m))
				      : place_in_memory(m->b, pop(m).word);
}

struct place dwarf_location_place(struct evaluator *ev, struct bytes expression,
				  struct dwarf_unit *unit)
{
	struct location_machine *m = ARENA_NEW(ev->builder->arena, struct location_machine);
	struct place whole = { 0 };

	*m = (struct location_machine){
		.ev = ev, .b = ev->builder, .unit = unit, .code = cursor_at(expression, 0)
	};
	if (!ev->depth)
		ev->fuel = MAX_OPERATIONS;
	do {
		m->n = 0;
		m->outcome = IN_MEMORY;
		run(m);
		if (m->outcome == FAILED || whole.n > MAX_PIECES || !ev->fuel)
			return place_missing(m->b, VALUE_UNSUPPORTED);

		struct place part = result_of(m);
		struct expr_op piece;
		if (!expr_next(&m->code, unit, &piece))
			return whole.n ? whole : part;
		ev->fuel -= ev->fuel > 0;
		place_append(m->b, &whole, place_after(m->b, part, piece.bit_offset), piece.number);
	} while (cursor_left(&m->code));
	return whole;
}

node dwarf_location_word(struct evaluator *ev, struct bytes expression, struct dwarf_unit *unit)
{
	struct place place = dwarf_location_place(ev, expression, unit);
	node address;

	return place_address(ev->builder, place, 0, &address) ? address
							      : place_word(ev->builder, place, 64);
}
