#include "fetch/dwarf_location.h"

#include "base/cursor.h"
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

	if (op >= OP_SHIFT_LEFT && op <= OP_SHIFT_RIGHT_SIGNED &&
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

/* DWARF 5 renamed what was GNU's. */
static bool either_attr(const struct die *die, unsigned name, unsigned gnu_name, struct attr *out)
{
	return die_own_attr(die, name, out) || die_own_attr(die, gnu_name, out);
}

static bool refers_to(const struct die *die, unsigned name, const struct die *wanted)
{
	struct attr attr;
	struct die found;

	return either_attr(die, name, DW_AT_abstract_origin, &attr) && die_follow(&attr, &found) &&
	       die_same(&found, wanted);
}

static bool describes(const struct die *call, const struct die *parameter, struct attr *value)
{
	struct die child;

	DIE_EACH_CHILD(child, call)
	if (refers_to(&child, DW_AT_call_parameter, parameter))
		return either_attr(&child, DW_AT_call_value, DW_AT_GNU_call_site_value, value);
	return false;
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
	struct die_list calls = { 0 };
	struct attr value, return_pc;

	scopes_unit_calls(function, b->arena, &calls);
	for (size_t i = 0; i < MIN(calls.n, MAX_CALLS); i++) {
		/* A jump leaves no return address, and the one after it may be another call's. */
		if (!describes(&calls.at[i], parameter, &value) ||
		    die_flag(&calls.at[i], DW_AT_call_tail_call) ||
		    die_flag(&calls.at[i], DW_AT_GNU_tail_call) ||
		    !either_attr(&calls.at[i], DW_AT_call_return_pc, DW_AT_low_pc, &return_pc))
			continue;

		/* gcc's frame base is the CFA. */
		struct caller c = { { b, cfa, cfa, global, variable, ENTRY_UNKNOWN,
				      .sp_shift = arch->entry_cfa_offset, .depth = callee->depth,
				      .fuel = callee->fuel / MAX_CALLS },
				    m,
				    return_pc.number };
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

/* clang converts a bool through a type of one bit, to which it gives no bytes. */
static bool is_one_bit_next(const struct location_machine *m)
{
	struct cursor ahead = m->code;
	uint64_t offset = cursor_uleb(&ahead);
	struct die die;

	return offset && m->unit && dwarf_die_in_unit(m->unit, offset, &die) && die_name(&die) &&
	       str_equal(die_name(&die), "DW_ATE_unsigned_1");
}

static struct base_type read_type(struct location_machine *m)
{
	uint64_t offset = cursor_uleb(&m->code), encoding = 0, size = 0;
	struct die die;

	if (!offset)
		return (struct base_type){ BASE_GENERIC, 8 };
	if (!m->unit || !dwarf_die_in_unit(m->unit, offset, &die) ||
	    !die_number(&die, DW_AT_encoding, &encoding) ||
	    !die_number(&die, DW_AT_byte_size, &size) || size > 16)
		m->outcome = FAILED;

	bool is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
	if (!size || encoding == DW_ATE_complex_float || encoding == DW_ATE_decimal_float)
		m->outcome = FAILED;
	return (struct base_type){ encoding == DW_ATE_float ? BASE_FLOAT
				   : is_signed              ? BASE_SIGNED
							    : BASE_UNSIGNED,
				   (uint8_t)MIN(MAX(size, 1), 16) };
}

static bool read_reference(struct location_machine *m, struct die *die)
{
	if (!m->unit)
		return false;
	uint64_t offset = cursor_uint(&m->code, m->unit->version == 2 ? m->unit->address_size
								      : m->unit->offset_size);
	return dwarf_die_in_section(m->unit, offset, die);
}

static bool is_thread_local_next(const struct location_machine *m)
{
	struct cursor ahead = m->code;
	unsigned code = cursor_u8(&ahead);

	return code == DW_OP_form_tls_address || code == DW_OP_GNU_push_tls_address;
}

static bool run_constant(struct location_machine *m, unsigned code)
{
	struct cursor *c = &m->code;
	uint64_t number = 0;
	bool is_address = code == DW_OP_addr || code == DW_OP_addrx || code == DW_OP_GNU_addr_index;

	if (code >= DW_OP_lit0 && code <= DW_OP_lit0 + 31) {
		number = code - DW_OP_lit0;
	} else if (code >= DW_OP_const1u && code <= DW_OP_const8s) {
		unsigned size = 1u << (code - DW_OP_const1u) / 2;

		number = cursor_uint(c, size);
		if ((code - DW_OP_const1u) % 2)
			number = (uint64_t)bits_signed(number, size * 8);
	} else if (code == DW_OP_constu || code == DW_OP_consts) {
		number = code == DW_OP_constu ? cursor_uleb(c) : (uint64_t)cursor_sleb(c);
	} else if (code == DW_OP_addr) {
		number = cursor_u64(c);
	} else if (is_address || code == DW_OP_constx || code == DW_OP_GNU_const_index) {
		if (!m->unit || !dwarf_indexed_address(m->unit, cursor_uleb(c), &number))
			m->outcome = FAILED;
	} else {
		return false;
	}
	push_word(m, is_address && !is_thread_local_next(m) ? m->ev->global(m->ev, number)
							    : builder_constant(m->b, number));
	return true;
}

static bool run_register(struct location_machine *m, unsigned code)
{
	bool is_place = code == DW_OP_regx || (code >= DW_OP_reg0 && code <= DW_OP_reg0 + 31);
	bool is_based = code == DW_OP_bregx || (code >= DW_OP_breg0 && code <= DW_OP_breg0 + 31);
	bool is_typed = code == DW_OP_regval_type || code == DW_OP_GNU_regval_type;

	if (!is_place && !is_based && !is_typed)
		return false;

	uint64_t reg = code >= DW_OP_regx ? cursor_uleb(&m->code) : (code - DW_OP_reg0) % 32;
	node word = builder_register(m->b, (unsigned)MIN(reg, ARCH_NO_REG));
	if (reg == m->b->elf->arch->sp)
		word = builder_with(m->b, OP_ADD, word, m->ev->sp_shift);
	if (is_typed)
		push(m, typed_read(m->b, place_in_word(m->b, word), read_type(m)));
	else
		push_word(m, is_based ? builder_with(m->b, OP_ADD, word,
						     (uint64_t)cursor_sleb(&m->code))
				      : word);
	if (is_place)
		m->outcome = IS_VALUE;
	return true;
}

static bool run_stack(struct location_machine *m, unsigned code)
{
	struct typed top, second, third;

	switch (code) {
	case DW_OP_dup:
		push(m, peek(m, 0));
		return true;
	case DW_OP_over:
		push(m, peek(m, 1));
		return true;
	case DW_OP_pick:
		push(m, peek(m, cursor_u8(&m->code)));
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

static bool run_arithmetic(struct location_machine *m, unsigned code)
{
	if (code == DW_OP_abs || code == DW_OP_neg || code == DW_OP_not) {
		push(m, typed_unary(m->b, code, pop(m)));
	} else if (code == DW_OP_plus_uconst) {
		struct typed x = pop(m),
			     y = typed_generic(builder_constant(m->b, cursor_uleb(&m->code)));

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
	struct fetch fetch;
	int64_t offset;

	return m->unit && strstr(m->unit->producer, "clang") &&
	       builder_as_fetch(m->b, word, &fetch, &offset) && fetch.root == FETCH_REGISTER &&
	       !fetch.depth &&
	       (fetch.reg == m->b->elf->arch->sp || (fetch.reg == m->b->elf->arch->fp && offset));
}

static void run_convert(struct location_machine *m)
{
	struct base_type type = { BASE_UNSIGNED, 1 };
	struct typed x = pop(m);

	if (x.type.kind == BASE_GENERIC && is_slot_address(m, x.word))
		x.word = builder_missing(m->b, VALUE_OPTIMIZED_OUT);
	if (is_one_bit_next(m)) {
		cursor_uleb(&m->code);
		x.word = builder_extend(m->b, x.word, 1, false);
	} else {
		type = read_type(m);
	}
	push(m, typed_convert(m->b, x, type));
}

static bool run_typed(struct location_machine *m, unsigned code)
{
	struct builder *b = m->b;
	struct base_type type = { BASE_UNSIGNED, 8 };
	struct place place;

	switch (code) {
	case DW_OP_deref:
	case DW_OP_deref_size:
		type.size = code == DW_OP_deref ? 8 : cursor_u8(&m->code);
		if (!type.size || type.size > 8)
			return false;
		push_word(m, typed_read(b, place_in_memory(b, pop(m).word), type).word);
		return true;
	case DW_OP_deref_type:
	case DW_OP_GNU_deref_type:
		cursor_u8(&m->code);
		place = place_in_memory(b, pop(m).word);
		push(m, typed_read(b, place, read_type(m)));
		return true;
	case DW_OP_const_type:
	case DW_OP_GNU_const_type: {
		type = read_type(m);
		struct bytes bytes = cursor_bytes(&m->code, cursor_u8(&m->code));
		place = place_of(b, (struct piece){ PIECE_BYTES, bytes.n * 8, .bytes = bytes });
		push(m, typed_read(b, place, type));
		return true;
	}
	case DW_OP_convert:
	case DW_OP_GNU_convert:
		run_convert(m);
		return true;
	case DW_OP_reinterpret:
	case DW_OP_GNU_reinterpret:
		place = typed_place(b, pop(m));
		push(m, typed_read(b, place, read_type(m)));
		return true;
	default:
		return false;
	}
}

static void run(struct location_machine *m);

static struct typed entry_value(struct location_machine *m)
{
	struct evaluator *ev = m->ev;
	struct location_machine *inner = ARENA_NEW(m->b->arena, struct location_machine);
	bool was_at_entry = m->b->at_entry;

	*inner = (struct location_machine){ ev, m->b, m->unit,
					    cursor_sub(&m->code, cursor_uleb(&m->code)) };
	if (ev->entry == ENTRY_UNKNOWN)
		return typed_generic(builder_missing(m->b, VALUE_OPTIMIZED_OUT));
	m->b->at_entry |= ev->entry == ENTRY_BY_COMPANION;
	run(inner);
	m->b->at_entry = was_at_entry;
	if (inner->outcome == FAILED || inner->n != 1)
		m->outcome = FAILED;
	return peek(inner, 0);
}

static bool run_context(struct location_machine *m, unsigned code)
{
	struct builder *b = m->b;
	struct die die;

	switch (code) {
	case DW_OP_fbreg:
		push_word(m, builder_with(b, OP_ADD, m->ev->frame_base(m->ev),
					  (uint64_t)cursor_sleb(&m->code)));
		return true;
	case DW_OP_call_frame_cfa:
		push_word(m, m->ev->cfa(m->ev));
		return true;
	case DW_OP_form_tls_address:
	case DW_OP_GNU_push_tls_address:
		pop(m);
		push_word(m, builder_missing(b, VALUE_THREAD_LOCAL));
		return true;
	case DW_OP_entry_value:
	case DW_OP_GNU_entry_value:
		push(m, entry_value(m));
		return true;
	case DW_OP_GNU_parameter_ref:
		if (!m->unit || !dwarf_die_in_unit(m->unit, cursor_u32(&m->code), &die))
			return false;
		push_word(m, m->ev->dropped_argument ? m->ev->dropped_argument(m->ev, &die)
						     : builder_missing(b, VALUE_OPTIMIZED_OUT));
		return true;
	case DW_OP_GNU_variable_value:
		if (!read_reference(m, &die))
			return false;
		push_word(m, m->ev->variable(m->ev, &die));
		return true;
	default:
		return false;
	}
}

static bool run_ending(struct location_machine *m, unsigned code)
{
	switch (code) {
	case DW_OP_nop:
		return true;
	case DW_OP_GNU_uninit:
		m->piece = place_missing(m->b, VALUE_OPTIMIZED_OUT).at[0];
		break;
	case DW_OP_stack_value:
		m->outcome = IS_VALUE;
		return true;
	case DW_OP_implicit_value:
		m->piece = (struct piece){ PIECE_BYTES,
					   .bytes = cursor_bytes(&m->code, cursor_uleb(&m->code)) };
		m->piece.bits = m->piece.bytes.n * 8;
		break;
	case DW_OP_implicit_pointer:
	case DW_OP_GNU_implicit_pointer:
		m->piece = (struct piece){ PIECE_POINTER, 64 };
		if (!read_reference(m, &m->piece.target))
			return false;
		m->piece.offset = cursor_sleb(&m->code);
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

static bool run_jump(struct location_machine *m, unsigned code)
{
	if (code != DW_OP_skip && code != DW_OP_bra)
		return false;

	int64_t distance = bits_signed(cursor_u16(&m->code), 16);
	uint64_t target = m->code.pos + (uint64_t)distance, is_taken = 1;
	if (code == DW_OP_bra) {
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

static bool at_piece(const struct location_machine *m)
{
	unsigned code = m->code.base[m->code.pos];

	return code == DW_OP_piece || code == DW_OP_bit_piece;
}

/* Runs up to the next piece operator, or the end. */
static void run(struct location_machine *m)
{
	static bool (*const groups[])(struct location_machine *, unsigned) = {
		run_register,   run_constant, run_context, run_ending,
		run_arithmetic, run_typed,    run_stack,   run_jump,
	};

	if (++m->ev->depth > MAX_DEPTH)
		m->outcome = FAILED;
	while (m->outcome != FAILED && cursor_left(&m->code) && !at_piece(m)) {
		unsigned code = cursor_u8(&m->code);
		bool has_ended = m->outcome != IN_MEMORY;
		size_t group = 0;

		if (!m->ev->fuel || (has_ended && code != DW_OP_GNU_uninit && code != DW_OP_nop)) {
			m->outcome = FAILED;
			break;
		}
		m->ev->fuel--;
		while (group < COUNT(groups) && !groups[group](m, code))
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

	*m = (struct location_machine){ ev, ev->builder, unit, cursor_at(expression, 0) };
	if (!ev->depth)
		ev->fuel = MAX_OPERATIONS;
	do {
		m->n = 0;
		m->outcome = IN_MEMORY;
		run(m);
		if (m->outcome == FAILED || whole.n > MAX_PIECES || !ev->fuel)
			return place_missing(m->b, VALUE_UNSUPPORTED);

		struct place part = result_of(m);
		if (!cursor_left(&m->code))
			return whole.n ? whole : part;

		bool in_bits = cursor_u8(&m->code) == DW_OP_bit_piece;
		uint64_t size = cursor_uleb(&m->code), skip = in_bits ? cursor_uleb(&m->code) : 0;
		if (m->code.bad || size > UINT32_MAX)
			return place_missing(m->b, VALUE_UNSUPPORTED);
		ev->fuel -= ev->fuel > 0;
		place_append(m->b, &whole, place_after(m->b, part, skip),
			     in_bits ? size : size * 8);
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
