#include "probe/evaluate.h"

#include "base/cursor.h"
#include "probe/typed.h"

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

struct machine {
	struct evaluator *ev;
	struct builder *b;
	struct dwarf_unit *unit;
	struct cursor code;
	struct typed stack[MAX_STACK];
	size_t n;
	enum outcome outcome;
	struct piece piece;
};

static void push(struct machine *m, struct typed value)
{
	if (m->n == MAX_STACK)
		m->outcome = FAILED;
	else
		m->stack[m->n++] = value;
}

static void push_word(struct machine *m, node word)
{
	push(m, typed_generic(word));
}

static struct typed peek(struct machine *m, size_t depth)
{
	if (depth < m->n)
		return m->stack[m->n - 1 - depth];
	m->outcome = FAILED;
	return typed_generic(build_missing(m->b, VALUE_UNSUPPORTED));
}

static struct typed pop(struct machine *m)
{
	struct typed top = peek(m, 0);

	m->n -= m->n > 0;
	return top;
}

/* clang converts a bool through a type of one bit, to which it gives no bytes. */
static bool is_one_bit_next(const struct machine *m)
{
	struct cursor ahead = m->code;
	uint64_t offset = cursor_uleb(&ahead);
	struct die die;

	return offset && m->unit && dwarf_die_in_unit(m->unit, offset, &die) && die_name(&die) &&
	       str_equal(die_name(&die), "DW_ATE_unsigned_1");
}

static struct base_type read_type(struct machine *m)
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

static bool read_reference(struct machine *m, struct die *die)
{
	if (!m->unit)
		return false;
	uint64_t offset = cursor_uint(&m->code, m->unit->version == 2 ? m->unit->address_size
								      : m->unit->offset_size);
	return dwarf_die_in_section(m->unit, offset, die);
}

static bool is_thread_local_next(const struct machine *m)
{
	struct cursor ahead = m->code;
	unsigned code = cursor_u8(&ahead);

	return code == DW_OP_form_tls_address || code == DW_OP_GNU_push_tls_address;
}

static bool run_constant(struct machine *m, unsigned code)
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
							    : build_constant(m->b, number));
	return true;
}

static bool run_register(struct machine *m, unsigned code)
{
	bool is_place = code == DW_OP_regx || (code >= DW_OP_reg0 && code <= DW_OP_reg0 + 31);
	bool is_based = code == DW_OP_bregx || (code >= DW_OP_breg0 && code <= DW_OP_breg0 + 31);
	bool is_typed = code == DW_OP_regval_type || code == DW_OP_GNU_regval_type;

	if (!is_place && !is_based && !is_typed)
		return false;

	uint64_t reg = code >= DW_OP_regx ? cursor_uleb(&m->code) : (code - DW_OP_reg0) % 32;
	node word = build_register(m->b, (unsigned)MIN(reg, ARCH_NO_REG));
	if (reg == m->b->elf->arch->sp)
		word = build_with(m->b, OP_ADD, word, m->ev->sp_shift);
	if (is_typed)
		push(m, typed_read(m->b, place_in_word(m->b, word), read_type(m)));
	else
		push_word(m,
			  is_based ? build_with(m->b, OP_ADD, word, (uint64_t)cursor_sleb(&m->code))
				   : word);
	if (is_place)
		m->outcome = IS_VALUE;
	return true;
}

static bool run_stack(struct machine *m, unsigned code)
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

static bool run_arithmetic(struct machine *m, unsigned code)
{
	if (code == DW_OP_abs || code == DW_OP_neg || code == DW_OP_not) {
		push(m, typed_unary(m->b, code, pop(m)));
	} else if (code == DW_OP_plus_uconst) {
		struct typed x = pop(m),
			     y = typed_generic(build_constant(m->b, cursor_uleb(&m->code)));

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
static bool is_slot_address(const struct machine *m, node word)
{
	struct fetch fetch;
	int64_t offset;

	return m->unit && strstr(m->unit->producer, "clang") &&
	       build_as_fetch(m->b, word, &fetch, &offset) && fetch.root == FETCH_REGISTER &&
	       !fetch.depth &&
	       (fetch.reg == m->b->elf->arch->sp || (fetch.reg == m->b->elf->arch->fp && offset));
}

static void run_convert(struct machine *m)
{
	struct base_type type = { BASE_UNSIGNED, 1 };
	struct typed x = pop(m);

	if (x.type.kind == BASE_GENERIC && is_slot_address(m, x.word))
		x.word = build_missing(m->b, VALUE_OPTIMIZED_OUT);
	if (is_one_bit_next(m)) {
		cursor_uleb(&m->code);
		x.word = build_extend(m->b, x.word, 1, false);
	} else {
		type = read_type(m);
	}
	push(m, typed_convert(m->b, x, type));
}

static bool run_typed(struct machine *m, unsigned code)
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

static void run(struct machine *m);

static struct typed entry_value(struct machine *m)
{
	struct evaluator *ev = m->ev;
	struct machine *inner = ARENA_NEW(m->b->arena, struct machine);
	bool was_at_entry = m->b->at_entry;

	*inner = (struct machine){ ev, m->b, m->unit, cursor_sub(&m->code, cursor_uleb(&m->code)) };
	if (ev->entry == ENTRY_UNKNOWN)
		return typed_generic(build_missing(m->b, VALUE_OPTIMIZED_OUT));
	m->b->at_entry |= ev->entry == ENTRY_BY_COMPANION;
	run(inner);
	m->b->at_entry = was_at_entry;
	if (inner->outcome == FAILED || inner->n != 1)
		m->outcome = FAILED;
	return peek(inner, 0);
}

static bool run_context(struct machine *m, unsigned code)
{
	struct builder *b = m->b;
	struct die die;

	switch (code) {
	case DW_OP_fbreg:
		push_word(m, build_with(b, OP_ADD, m->ev->frame_base(m->ev),
					(uint64_t)cursor_sleb(&m->code)));
		return true;
	case DW_OP_call_frame_cfa:
		push_word(m, m->ev->cfa(m->ev));
		return true;
	case DW_OP_form_tls_address:
	case DW_OP_GNU_push_tls_address:
		pop(m);
		push_word(m, build_missing(b, VALUE_THREAD_LOCAL));
		return true;
	case DW_OP_entry_value:
	case DW_OP_GNU_entry_value:
		push(m, entry_value(m));
		return true;
	case DW_OP_GNU_parameter_ref:
		if (!m->unit || !dwarf_die_in_unit(m->unit, cursor_u32(&m->code), &die))
			return false;
		push_word(m, m->ev->dropped_argument ? m->ev->dropped_argument(m->ev, &die)
						     : build_missing(b, VALUE_OPTIMIZED_OUT));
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

static bool run_ending(struct machine *m, unsigned code)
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
static void run_both_ways(struct machine *m, node condition, uint64_t target)
{
	struct machine *taken = arena_copy(m->b->arena, m, sizeof(*m));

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

static bool run_jump(struct machine *m, unsigned code)
{
	if (code != DW_OP_skip && code != DW_OP_bra)
		return false;

	int64_t distance = bits_signed(cursor_u16(&m->code), 16);
	uint64_t target = m->code.pos + (uint64_t)distance, is_taken = 1;
	if (code == DW_OP_bra) {
		node condition = typed_is_nonzero(m->b, pop(m));

		if (!build_is_constant(m->b, condition, &is_taken)) {
			run_both_ways(m, condition, target);
			return true;
		}
	}
	if (is_taken)
		cursor_seek(&m->code, target);
	return true;
}

static bool at_piece(const struct machine *m)
{
	unsigned code = m->code.base[m->code.pos];

	return code == DW_OP_piece || code == DW_OP_bit_piece;
}

/* Runs up to the next piece operator, or the end. */
static void run(struct machine *m)
{
	static bool (*const groups[])(struct machine *, unsigned) = {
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

static struct place result_of(struct machine *m)
{
	if (m->outcome == IS_PIECE)
		return place_of(m->b, m->piece);
	if (!m->n)
		return place_missing(m->b, VALUE_OPTIMIZED_OUT);
	return m->outcome == IS_VALUE ? typed_place(m->b, pop(m))
				      : place_in_memory(m->b, pop(m).word);
}

struct place evaluate_place(struct evaluator *ev, struct bytes expression, struct dwarf_unit *unit)
{
	struct machine *m = ARENA_NEW(ev->builder->arena, struct machine);
	struct place whole = { 0 };

	*m = (struct machine){ ev, ev->builder, unit, cursor_at(expression, 0) };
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

node evaluate_word(struct evaluator *ev, struct bytes expression, struct dwarf_unit *unit)
{
	struct place place = evaluate_place(ev, expression, unit);
	node address;

	return place_address(ev->builder, place, 0, &address) ? address
							      : place_word(ev->builder, place, 64);
}
