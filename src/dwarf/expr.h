/* expr.h - decodes the operations of a DWARF expression (DWARF 5, sections 2.5 and 2.6).
 *
 * DWARF spells one operation in many ways. Here each family has one code, so that a reader needs
 * one case for it:
 *
 *     DW_OP_constu   litN, constNu, constNs, consts, constx   number
 *     DW_OP_addr     addrx                                    number
 *     DW_OP_regx     regN                                     reg
 *     DW_OP_bregx    bregN                                    reg, number (the offset)
 *     DW_OP_deref_size   deref                                number (the size)
 *     DW_OP_bit_piece    piece                                number and bit_offset, in bits
 *
 * GNU's early forms get the codes that DWARF 5 gave them. */
#pragma once

#include "base/cursor.h"
#include "dwarf/dwarf.h"

struct expr_op {
	unsigned code;
	unsigned reg;        /* ARCH_NO_REG for a number that no processor has */
	uint64_t number;     /* a signed operand is sign-extended; a jump's is its target */
	uint64_t bit_offset; /* of a piece */
	struct bytes block;  /* a constant's bytes, or an entry value's expression */
	struct die die;      /* a base type, variable or parameter; zeroed for the generic type */
};

/* Decodes the next operation. False at the end, and with `c->bad` set for one that is unknown or
 * damaged. Without a `unit`, as in call frame information, those that refer to one are unknown. */
bool expr_next(struct cursor *c, struct dwarf_unit *unit, struct expr_op *op);

/* Decodes the first operation. `is_alone`, unless NULL, says whether there is no other. */
bool expr_first(struct bytes expression, struct dwarf_unit *unit, struct expr_op *op,
		bool *is_alone);

/* Whether the expression consists of exactly the `n` operations `codes`, which fill `ops`. */
bool expr_matches(struct bytes expression, struct dwarf_unit *unit, const unsigned *codes, size_t n,
		  struct expr_op *ops);

/* A bit for each of the registers below 64 that it names; all of them if it cannot be decoded. */
uint64_t expr_registers(struct bytes expression, struct dwarf_unit *unit);
