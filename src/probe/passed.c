#include "probe/passed.h"

#include "dwarf/scopes.h"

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

	if (!frame_find(module_frames(c->module), c->return_vaddr - 1, &row) ||
	    row.cfa.kind != FRAME_IN_REGISTER)
		return build_missing(b, VALUE_OPTIMIZED_OUT);
	return build_with(b, OP_ADD, build_register(b, row.cfa.reg),
			  (uint64_t)row.cfa.offset +
				  (row.cfa.reg == b->elf->arch->sp ? ev->sp_shift : 0));
}

static node global(struct evaluator *ev, uint64_t vaddr)
{
	return build_address(ev->builder, vaddr);
}

static node variable(struct evaluator *ev, const struct die *die)
{
	(void)die;
	return build_missing(ev->builder, VALUE_OPTIMIZED_OUT);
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
	node result = build_missing(b, VALUE_OPTIMIZED_OUT);
	node returns_to = arch->link == ARCH_NO_REG ? build_read(b, build_register(b, arch->sp), 8)
						    : build_register(b, arch->link);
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
		result = build_select(
			b, build_binary(b, OP_EQUAL, returns_to, build_address(b, c.return_vaddr)),
			evaluate_word(&c.evaluator, value.block, value.unit), result);
	}
	return result;
}
