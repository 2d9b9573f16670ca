#include "dwarf/expr.h"

static unsigned standard_code(unsigned code)
{
	switch (code) {
	case DW_OP_GNU_push_tls_address:
		return DW_OP_form_tls_address;
	case DW_OP_GNU_implicit_pointer:
		return DW_OP_implicit_pointer;
	case DW_OP_GNU_entry_value:
		return DW_OP_entry_value;
	case DW_OP_GNU_const_type:
		return DW_OP_const_type;
	case DW_OP_GNU_regval_type:
		return DW_OP_regval_type;
	case DW_OP_GNU_deref_type:
		return DW_OP_deref_type;
	case DW_OP_GNU_convert:
		return DW_OP_convert;
	case DW_OP_GNU_reinterpret:
		return DW_OP_reinterpret;
	case DW_OP_GNU_addr_index:
		return DW_OP_addrx;
	case DW_OP_GNU_const_index:
		return DW_OP_constx;
	default:
		return code;
	}
}

static unsigned read_register(struct cursor *c)
{
	uint64_t reg = cursor_uleb(c);

	return (unsigned)MIN(reg, ARCH_NO_REG);
}

static bool read_constant(struct cursor *c, struct dwarf_unit *unit, struct expr_op *op)
{
	unsigned code = op->code;

	if (code >= DW_OP_lit0 && code <= DW_OP_lit31) {
		op->number = code - DW_OP_lit0;
	} else if (code >= DW_OP_const1u && code <= DW_OP_const8s) {
		unsigned size = 1u << (code - DW_OP_const1u) / 2;
		bool is_signed = (code - DW_OP_const1u) % 2;

		op->number = cursor_uint(c, size);
		if (is_signed)
			op->number = (uint64_t)bits_signed(op->number, size * 8);
	} else if (code == DW_OP_constu) {
		op->number = cursor_uleb(c);
	} else if (code == DW_OP_consts) {
		op->number = (uint64_t)cursor_sleb(c);
	} else if (code == DW_OP_addr) {
		op->number = cursor_uint(c, unit ? unit->address_size : 8);
	} else if (code == DW_OP_addrx || code == DW_OP_constx) {
		uint64_t index = cursor_uleb(c);

		c->bad |= !unit || !dwarf_indexed_address(unit, index, &op->number);
	} else {
		return false;
	}
	op->code = code == DW_OP_addr || code == DW_OP_addrx ? DW_OP_addr : DW_OP_constu;
	return true;
}

static bool read_register_operation(struct cursor *c, struct expr_op *op)
{
	if (op->code >= DW_OP_reg0 && op->code <= DW_OP_reg31)
		*op = (struct expr_op){ .code = DW_OP_regx, .reg = op->code - DW_OP_reg0 };
	else if (op->code >= DW_OP_breg0 && op->code <= DW_OP_breg31)
		*op = (struct expr_op){ .code = DW_OP_bregx, .reg = op->code - DW_OP_breg0 };
	else if (op->code == DW_OP_regx || op->code == DW_OP_bregx)
		op->reg = read_register(c);
	else
		return false;
	if (op->code == DW_OP_bregx)
		op->number = (uint64_t)cursor_sleb(c);
	return true;
}

static void read_type(struct cursor *c, struct dwarf_unit *unit, struct die *type)
{
	uint64_t offset = cursor_uleb(c);

	c->bad |= offset && (!unit || !dwarf_die_in_unit(unit, offset, type));
}

static void read_reference(struct cursor *c, struct dwarf_unit *unit, struct die *die)
{
	size_t size = !unit ? 0 : unit->version == 2 ? unit->address_size : unit->offset_size;
	uint64_t offset = cursor_uint(c, size);

	c->bad |= !unit || !dwarf_die_in_section(unit, offset, die);
}

static bool read_referring_operation(struct cursor *c, struct dwarf_unit *unit, struct expr_op *op)
{
	switch (op->code) {
	case DW_OP_const_type:
		read_type(c, unit, &op->die);
		op->block = cursor_bytes(c, cursor_u8(c));
		return true;
	case DW_OP_regval_type:
		op->reg = read_register(c);
		read_type(c, unit, &op->die);
		return true;
	case DW_OP_deref_type:
		op->number = cursor_u8(c);
		read_type(c, unit, &op->die);
		return true;
	case DW_OP_convert:
	case DW_OP_reinterpret:
		read_type(c, unit, &op->die);
		return true;
	case DW_OP_implicit_pointer:
		read_reference(c, unit, &op->die);
		op->number = (uint64_t)cursor_sleb(c);
		return true;
	case DW_OP_GNU_variable_value:
		read_reference(c, unit, &op->die);
		return true;
	case DW_OP_GNU_parameter_ref:
		op->number = cursor_u32(c);
		c->bad |= !unit || !dwarf_die_in_unit(unit, op->number, &op->die);
		return true;
	default:
		return false;
	}
}

static bool read_other_operation(struct cursor *c, struct expr_op *op)
{
	switch (op->code) {
	case DW_OP_deref:
		*op = (struct expr_op){ .code = DW_OP_deref_size, .number = 8 };
		return true;
	case DW_OP_deref_size:
	case DW_OP_pick:
		op->number = cursor_u8(c);
		return true;
	case DW_OP_plus_uconst:
		op->number = cursor_uleb(c);
		return true;
	case DW_OP_fbreg:
		op->number = (uint64_t)cursor_sleb(c);
		return true;
	case DW_OP_skip:
	case DW_OP_bra:
		op->number = (uint64_t)bits_signed(cursor_u16(c), 16);
		op->number += c->pos;
		return true;
	case DW_OP_piece:
		op->code = DW_OP_bit_piece;
		op->number = cursor_uleb(c);
		c->bad |= op->number > UINT32_MAX;
		op->number *= 8;
		return true;
	case DW_OP_bit_piece:
		op->number = cursor_uleb(c);
		op->bit_offset = cursor_uleb(c);
		c->bad |= op->number > UINT32_MAX;
		return true;
	case DW_OP_implicit_value:
	case DW_OP_entry_value:
		op->block = cursor_bytes(c, cursor_uleb(c));
		return true;
	case DW_OP_nop:
	case DW_OP_push_object_address:
	case DW_OP_form_tls_address:
	case DW_OP_call_frame_cfa:
	case DW_OP_stack_value:
	case DW_OP_GNU_uninit:
		return true;
	default: /* stack shuffles, arithmetic and comparisons have no operand */
		return op->code >= DW_OP_dup && op->code <= DW_OP_ne;
	}
}

bool expr_next(struct cursor *c, struct dwarf_unit *unit, struct expr_op *op)
{
	if (!cursor_left(c))
		return false;
	*op = (struct expr_op){ .code = standard_code(cursor_u8(c)) };
	if (!read_register_operation(c, op) && !read_constant(c, unit, op) &&
	    !read_referring_operation(c, unit, op) && !read_other_operation(c, op))
		c->bad = true;
	return !c->bad;
}

bool expr_first(struct bytes expression, struct dwarf_unit *unit, struct expr_op *op,
		bool *is_alone)
{
	struct cursor c = cursor_at(expression, 0);
	bool exists = expr_next(&c, unit, op);

	if (is_alone)
		*is_alone = exists && !cursor_left(&c);
	return exists;
}

bool expr_matches(struct bytes expression, struct dwarf_unit *unit, const unsigned *codes, size_t n,
		  struct expr_op *ops)
{
	struct cursor c = cursor_at(expression, 0);

	for (size_t i = 0; i < n; i++)
		if (!expr_next(&c, unit, &ops[i]) || ops[i].code != codes[i])
			return false;
	return !cursor_left(&c);
}

uint64_t expr_registers(struct bytes expression, struct dwarf_unit *unit)
{
	struct cursor c = cursor_at(expression, 0);
	uint64_t registers = 0;

	for (struct expr_op op; expr_next(&c, unit, &op);) {
		bool names_one = op.code == DW_OP_regx || op.code == DW_OP_bregx ||
				 op.code == DW_OP_regval_type;

		if (names_one && op.reg < 64)
			registers |= UINT64_C(1) << op.reg;
	}
	return c.bad ? UINT64_MAX : registers;
}
