#include "fetch/variable.h"

#include "arch/vectors.h"
#include "base/cursor.h"
#include "code/address.h"
#include "dwarf/expr.h"
#include "dwarf/lines.h"
#include "dwarf/scopes.h"
#include "dwarf/types.h"
#include "fetch/convention.h"
#include "fetch/dwarf_location.h"
#include "fetch/leaves.h"
#include "fetch/signature.h"

/* Where a variable is at one address of a function. */

#define MAX_SLOT_BYTES 64

static struct builder *builder_of(const struct locator *l)
{
	return l->evaluator.builder;
}

static const struct die *function_of(const struct locator *l)
{
	return &l->site->scopes.at[0];
}

static bool is_from_gcc(const struct locator *l)
{
	return str_starts(function_of(l)->unit->producer, "GNU");
}

static const struct prologue *prologue_of(struct locator *l)
{
	if (!l->has_prologue)
		l->prologue = prologue_read(l->body, function_of(l), l->body->entry,
					    builder_of(l)->arena);
	l->has_prologue = true;
	return &l->prologue;
}

static bool is_single(const struct location_list *list)
{
	return list->n == 1 && list->at[0].range.start == 0 && list->at[0].range.end == UINT64_MAX;
}

/* The other end of the padding that starts or ends at `vaddr` and aligns a label; else `vaddr`. */
static uint64_t across_padding(const struct body *body, uint64_t vaddr)
{
	const struct body_insn *first = body_insn_at(body, vaddr), *label = first;

	if (!first)
		return vaddr;
	while (label + 1 < body->at + body->n && label->insn.kind == INSN_NOP && !label->is_target)
		label++;
	if (label > first)
		return label->is_target ? label->vaddr : vaddr;
	while (label->is_target && first > body->at && first[-1].insn.kind == INSN_NOP)
		first--;
	return first->vaddr;
}

enum order {
	IS_PAST,
	IS_AHEAD,
	IS_EITHER
};

/* Statements without code share an address, and gcc's views number them. Those at an aligned label
 * get the address of its padding in a location list, so there a number may mean either of two. */
static enum order order_of(const struct locator *l, uint64_t vaddr, uint32_t view)
{
	uint64_t other = across_padding(l->body, l->vaddr);
	enum order order = view <= l->site->view ? IS_PAST : IS_AHEAD;

	if (vaddr != l->vaddr && vaddr != MIN(other, l->vaddr))
		return vaddr < l->vaddr ? IS_PAST : IS_AHEAD;
	if (vaddr == MAX(other, l->vaddr) || !view || (order == IS_PAST) == (other < l->vaddr))
		return order;

	const struct line_table *table = lines_of(function_of(l)->unit);
	return view <= lines_first_from(table, other + 1) - lines_first_from(table, other)
		       ? IS_EITHER
		       : order;
}

static bool holds_here(const struct locator *l, const struct location *location)
{
	struct range range = location->range;

	if (l->site->has_view && l->site->scopes.n && l->vaddr == l->site->vaddr &&
	    (location->start_view || location->end_view))
		return order_of(l, range.start, location->start_view) == IS_PAST &&
		       order_of(l, range.end, location->end_view) == IS_AHEAD;
	/* As in gdb, an empty range at a function's entry says where an argument arrives. */
	return range.start <= l->vaddr &&
	       (l->vaddr < range.end || (range.start == l->vaddr && l->vaddr == l->body->entry));
}

static const struct location *location_at(const struct locator *l, const struct location_list *list)
{
	for (size_t i = 0; i < list->n; i++)
		if (holds_here(l, &list->at[i]))
			return &list->at[i];
	/* An inlined clone gets the parameters that it dropped just after the mark of its start. */
	for (size_t i = 0; l->site->is_inlined && l->site->has_view && i < list->n; i++)
		if (list->at[i].range.start == l->vaddr && l->vaddr == l->site->vaddr &&
		    list->at[i].start_view == l->site->view + 1)
			return &list->at[i];
	/* clang starts its ranges after a landing pad such as endbr64. */
	const struct body_insn *first =
		l->vaddr == l->body->entry ? body_insn_at(l->body, l->vaddr) : NULL;
	for (size_t i = 0; first && first->insn.kind == INSN_NOP && i < list->n; i++)
		if (list->at[i].range.start == l->vaddr + first->insn.length &&
		    body_next_in_step(l->body, first))
			return &list->at[i];
	return NULL;
}

static bool cfa_rule_at(const struct locator *l, uint64_t vaddr, struct frame_rule *rule)
{
	const struct arch *arch = l->site->module->elf->arch;
	struct frame_row row;

	if (cfi_find(module_frames(l->site->module), vaddr, &row))
		*rule = row.cfa;
	else if (vaddr == l->body->entry)
		*rule = (struct frame_rule){ .kind = FRAME_IN_REGISTER,
					     .reg = arch->sp,
					     .offset = arch->entry_cfa_offset };
	else
		return false;
	return true;
}

node variable_cfa(struct locator *l)
{
	struct builder *b = builder_of(l);
	struct frame_rule rule;
	node cfa;

	if (!cfa_rule_at(l, l->vaddr, &rule))
		return builder_missing(b, VALUE_UNSUPPORTED);
	if (rule.kind == FRAME_IN_REGISTER)
		cfa = builder_with(b, OP_ADD, builder_register(b, rule.reg), (uint64_t)rule.offset);
	else
		cfa = dwarf_location_word(&l->evaluator, rule.expression, NULL);
	builder_mark_frame(b, cfa);
	return cfa;
}

static node cfa(struct evaluator *ev)
{
	return variable_cfa((struct locator *)ev);
}

static const struct location *frame_base_of(struct locator *l, struct location_list *list)
{
	if (!l->site->scopes.n)
		return NULL;
	ranges_locations(function_of(l), DW_AT_frame_base, builder_of(l)->arena, list);
	return location_at(l, list);
}

static unsigned lone_register(struct bytes expression)
{
	struct expr_op op;

	return expr_matches(expression, NULL, (const unsigned[]){ DW_OP_regx }, 1, &op) &&
			       op.reg < 32
		       ? op.reg
		       : ARCH_NO_REG;
}

static bool is_frameless(const struct locator *l)
{
	struct frame_row row;

	return cfi_find(module_frames(l->site->module), l->body->entry, &row) &&
	       row.end >= row.function_end;
}

/* Whether `reg`, which is named as the frame's base for the whole function, has that value here.
 * It has not before the prologue is through, nor in an epilogue. */
static bool frame_is_up(struct locator *l, unsigned reg)
{
	const struct arch *arch = l->site->module->elf->arch;
	struct frame_rule here, in_body;

	if (!cfa_rule_at(l, l->vaddr, &here) || !cfa_rule_at(l, prologue_of(l)->end, &in_body))
		return l->vaddr >= prologue_of(l)->end || l->vaddr < l->body->entry;
	if (here.kind != FRAME_IN_REGISTER || here.reg != arch->sp)
		return here.reg == reg || l->vaddr >= prologue_of(l)->end ||
		       l->vaddr < l->body->entry;
	if (reg != arch->sp || in_body.kind != FRAME_IN_REGISTER || in_body.reg != arch->sp)
		return false;
	if (here.offset != arch->entry_cfa_offset)
		return here.offset >= in_body.offset;

	/* With no frame yet: right only in a function that never makes one. */
	return is_frameless(l);
}

static node frame_base(struct evaluator *ev)
{
	struct locator *l = (struct locator *)ev;
	struct location_list list = { 0 };
	const struct location *base = frame_base_of(l, &list);
	struct frame_rule in_body;

	if (!base)
		return builder_missing(ev->builder, VALUE_OPTIMIZED_OUT);

	unsigned reg = is_single(&list) ? lone_register(base->expression) : ARCH_NO_REG;
	if (reg != ARCH_NO_REG && !frame_is_up(l, reg)) {
		/* The CFA holds everywhere, and the base lies a fixed way below it. */
		if (prologue_of(l)->end == l->body->entry ||
		    !cfa_rule_at(l, prologue_of(l)->end, &in_body) ||
		    in_body.kind != FRAME_IN_REGISTER || in_body.reg != reg ||
		    in_body.offset == l->site->module->elf->arch->entry_cfa_offset)
			return builder_missing(ev->builder, VALUE_NOT_STORED_YET);
		return builder_with(ev->builder, OP_SUB, variable_cfa(l), (uint64_t)in_body.offset);
	}

	node word = dwarf_location_word(ev, base->expression, base->unit);
	builder_mark_frame(ev->builder, word);
	return word;
}

static node variable_word(struct evaluator *ev, const struct die *variable)
{
	struct die type = types_of(variable);
	uint64_t size;

	if (!types_size(&type, &size) || !size || size > 8)
		return builder_missing(ev->builder, VALUE_UNSUPPORTED);

	node word = place_word(ev->builder, variable_locate((struct locator *)ev, variable),
			       (unsigned)size * 8);
	return builder_extend(ev->builder, word, (unsigned)size * 8, types_is_signed(&type));
}

static bool bound_of(struct ctype array, struct attr *bound)
{
	struct die die = types_peel(&array.die), subrange;
	unsigned dimension = 0;

	DIE_EACH_CHILD(subrange, &die)
	if (dimension++ == array.dimension)
		return die_attr(&subrange, DW_AT_count, bound) ||
		       die_attr(&subrange, DW_AT_upper_bound, bound);
	return false;
}

node variable_array_count(struct locator *l, struct ctype array)
{
	struct builder *b = builder_of(l);
	struct die holder;
	struct attr bound;
	node word;

	if (ctype_count(array) != TYPE_UNKNOWN_COUNT)
		return builder_constant(b, ctype_count(array));
	if (!bound_of(array, &bound))
		return builder_missing(b, VALUE_OPTIMIZED_OUT);
	if (bound.class == ATTR_BLOCK)
		word = dwarf_location_word(&l->evaluator, bound.block, bound.unit);
	else if (bound.class == ATTR_REFERENCE && die_follow(&bound, &holder))
		word = variable_word(&l->evaluator, &holder);
	else
		return builder_missing(b, VALUE_OPTIMIZED_OUT);
	return builder_with(b, OP_ADD, word, bound.name == DW_AT_upper_bound);
}

node variable_size(struct locator *l, struct ctype type)
{
	struct builder *b = builder_of(l);
	node count = builder_constant(b, 1);
	uint64_t size;

	for (unsigned depth = 0; !ctype_size(type, &size); depth++, type = ctype_target(type)) {
		if (ctype_kind(type) != CTYPE_ARRAY || depth == TYPE_MAX_DIMENSIONS)
			return builder_missing(b, VALUE_UNSUPPORTED);
		count = builder_binary(b, OP_MUL, variable_array_count(l, type), count);
	}
	return builder_with(b, OP_MUL, count, size);
}

static node dropped_argument(struct evaluator *ev, const struct die *parameter)
{
	struct locator *l = (struct locator *)ev;
	bool was_at_entry = ev->builder->at_entry;

	if (ev->entry == ENTRY_UNKNOWN || !l->site->scopes.n)
		return builder_missing(ev->builder, VALUE_OPTIMIZED_OUT);
	ev->builder->at_entry |= ev->entry == ENTRY_BY_COMPANION;
	node word = passed_argument(ev, l->site->module, function_of(l), parameter);
	ev->builder->at_entry = was_at_entry;
	ev->fuel /= 2;
	return word;
}

static node variable_address(struct evaluator *ev, uint64_t vaddr);

static bool takes_companion(const struct body *body, const struct body_insn *first)
{
	if (first->insn.unprobeable && first->insn.kind == INSN_NOP)
		first = body_next_in_step(body, first);
	return first && !first->insn.unprobeable;
}

void variable_init(struct locator *l, struct builder *b, const struct site *site,
		   const struct body *body, uint64_t vaddr)
{
	const struct body_insn *first = body_insn_at(body, body->entry);

	*l = (struct locator){ .evaluator = { .builder = b,
					      .frame_base = frame_base,
					      .cfa = cfa,
					      .global = variable_address,
					      .variable = variable_word,
					      .entry = ENTRY_UNKNOWN,
					      .dropped_argument = dropped_argument },
			       .site = site,
			       .body = body,
			       .vaddr = vaddr };
	/* A loop back to the first instruction would pass for a new call, with other registers. */
	if (site->is_entry && vaddr == site->vaddr)
		l->evaluator.entry = ENTRY_IS_NOW;
	else if (first && !first->is_target && takes_companion(body, first) && !site->is_go)
		l->evaluator.entry = ENTRY_BY_COMPANION;
}

struct locator variable_at_entry(const struct locator *l)
{
	struct site *site = arena_copy(builder_of(l)->arena, l->site, sizeof(*site));
	struct locator at_entry;

	site->vaddr = l->body->entry;
	site->scopes.n = 1;
	site->is_entry = true;
	site->is_inlined = site->has_view = false;
	variable_init(&at_entry, builder_of(l), site, l->body, site->vaddr);
	at_entry.signature = l->signature;
	return at_entry;
}

const struct origins *variable_origins(struct locator *l)
{
	if (!l->origins) {
		struct origins traced = origins_trace(l->body, builder_of(l)->arena);

		l->origins = arena_copy(builder_of(l)->arena, &traced, sizeof(traced));
	}
	return l->origins;
}

bool variable_cfa_offset(struct locator *l, struct place place, int64_t *offset)
{
	int64_t addend;
	unsigned reg;
	node address;

	return place.n == 1 && place_address(builder_of(l), place, 0, &address) &&
	       builder_as_register(builder_of(l), address, &reg, &addend) &&
	       origins_cfa_offset(variable_origins(l), l->vaddr, reg, addend, offset);
}

bool variable_is_plain(struct locator *l)
{
	struct arena *a = builder_of(l)->arena;
	const struct arch *arch = l->site->module->elf->arch;
	const char *producer = function_of(l)->unit->producer, *level = strstr(producer, " -O");
	bool describes_calls = die_flag(function_of(l), DW_AT_call_all_calls) ||
			       die_flag(function_of(l), DW_AT_GNU_all_call_sites);
	struct die_list variables = { 0 };

	/* The last level on the command line is the one that counts. */
	while (level && strstr(level + 1, " -O"))
		level = strstr(level + 1, " -O");
	if (l->style != STYLE_UNKNOWN)
		return l->style == STYLE_PLAIN;

	/* gcc records its options. Others say that they optimised by describing the calls. */
	bool is_plain = (!level || level[3] == '0') && !l->site->is_go &&
			(str_starts(producer, "GNU") || !describes_calls);
	scopes_variables(function_of(l), a, &variables);
	for (size_t i = 0; is_plain && i < variables.n; i++) {
		struct location_list list = { 0 };

		if (!ranges_locations(&variables.at[i], DW_AT_location, a, &list))
			continue;
		unsigned reg = is_single(&list) ? lone_register(list.at[0].expression) : arch->sp;
		is_plain =
			is_single(&list) && (reg == ARCH_NO_REG || arch->callee_saved >> reg & 1);
	}
	l->style = is_plain ? STYLE_PLAIN : STYLE_OPTIMISED;
	return is_plain;
}

/* The slot that an expression starts from, if it is in the function's own frame. */
static bool own_slot_of(struct locator *l, struct bytes expression, struct slot *slot,
			bool *is_whole)
{
	const struct arch *arch = l->site->module->elf->arch;
	struct location_list list = { 0 };
	struct frame_rule in_body;
	struct expr_op op;

	if (!expr_first(expression, NULL, &op, is_whole))
		return false;
	*slot = (struct slot){ (uint8_t)op.reg, (int64_t)op.number };
	if (op.code == DW_OP_fbreg) {
		const struct location *base = frame_base_of(l, &list);

		if (!base)
			return false;
		/* Any other base is the CFA, or in old DWARF a list that follows it. */
		slot->base =
			(uint8_t)(is_single(&list) ? lone_register(base->expression) : ARCH_NO_REG);
	} else if (op.code != DW_OP_bregx || op.reg >= 32 ||
		   !(arch->callee_saved >> slot->base & 1)) {
		return false;
	}
	if (slot->base == ARCH_NO_REG)
		return slot->offset < 0 ||
		       (slot->offset < PASSING_MS_HOME_BYTES && signature_of(l)->is_ms_abi);
	return !cfa_rule_at(l, prologue_of(l)->end, &in_body) ||
	       in_body.kind != FRAME_IN_REGISTER || in_body.reg != slot->base ||
	       slot->offset < in_body.offset ||
	       (prologue_of(l)->end == l->body->entry && !is_frameless(l));
}

/* What the slot is about to hold, from the registers that will be stored there. Gives the address
 * after the last of those stores, or 0 if none was found. */
static uint64_t trace_stores(struct locator *l, const struct prologue *p, struct slot slot,
			     uint64_t size, struct place *coming)
{
	struct builder *b = builder_of(l);
	uint64_t stored_at = 0;

	for (int64_t byte = 0; (uint64_t)byte < MIN(size, MAX_SLOT_BYTES);) {
		struct place source = place_missing(b, VALUE_NOT_STORED_YET);
		int64_t length = 1, offset;

		for (size_t i = 0; i < p->stores.n; i++) {
			const struct prologue_store *store = &p->stores.at[i];
			struct slot here = { slot.base,
					     (int64_t)((uint64_t)slot.offset + (uint64_t)byte) };

			if (!prologue_store_hits(store, here, 1, &offset))
				continue;
			if (store->entry_reg != ARCH_NO_REG)
				source = place_after(
					b, place_in_word(b, builder_register(b, store->entry_reg)),
					(uint64_t)-offset * 8);
			length = store->size + offset;
			stored_at = MAX(stored_at, store->next);
			break;
		}
		place_append(b, coming, source, (uint64_t)length * 8);
		byte += length;
	}
	place_append(b, coming, place_missing(b, VALUE_NOT_STORED_YET), PLACE_UNBOUNDED);
	return stored_at;
}

static bool is_before(const struct locator *l, uint64_t vaddr)
{
	return l->vaddr >= l->body->entry && l->vaddr < vaddr;
}

static void propose(struct locator *l, uint64_t vaddr)
{
	const struct prologue *p = prologue_of(l);

	if (vaddr > p->last_in_step && !(vaddr == p->end && p->end_is_in_step))
		vaddr = p->last_in_step;
	l->better_vaddr = MAX(l->better_vaddr, vaddr);
}

/* In a large frame, clang stores the parameters through a scratch register, and its line table can
 * end the prologue amid those stores. */
static bool hides_stores(struct locator *l)
{
	const struct prologue *p = prologue_of(l);

	for (size_t i = 0; !is_from_gcc(l) && i < p->stores.n; i++)
		if (p->stores.at[i].next <= p->end && !p->stores.at[i].has_cfa_offset &&
		    !(l->site->module->elf->arch->callee_saved >> p->stores.at[i].slot.base & 1))
			return true;
	return false;
}

/* Whether a variable with one location for its whole life has yet to be put there. If so,
 * `instead` is the best that can be said of it. */
static bool is_not_stored(struct locator *l, const struct die *variable, struct bytes expression,
			  struct place *instead)
{
	struct builder *b = builder_of(l);
	struct die type = types_of(variable), owner;
	bool is_parameter = variable->tag == DW_TAG_formal_parameter, is_whole = false;
	bool is_inlined = die_parent(variable, &owner) && owner.tag == DW_TAG_inlined_subroutine;
	unsigned reg = lone_register(expression);
	struct place coming = { 0 };
	uint64_t size = 8, stored_at = 0;
	struct slot slot;

	*instead = place_missing(b, VALUE_NOT_STORED_YET);
	if (reg != ARCH_NO_REG ? !(b->elf->arch->callee_saved >> reg & 1) || l->site->is_go
			       : !own_slot_of(l, expression, &slot, &is_whole))
		return false;
	if (is_whole)
		types_size(&type, &size);
	bool is_outside = reg == ARCH_NO_REG && slot.base == ARCH_NO_REG &&
			  prologue_is_ahead(l->body, l->vaddr, slot.offset, b->arena);

	if (is_parameter && reg == ARCH_NO_REG && is_inlined && l->site->is_inlined &&
	    !variable_is_plain(l)) {
		struct prologue p = prologue_read(l->body, function_of(l), l->vaddr, b->arena);

		stored_at = trace_stores(l, &p, slot, size, &coming);
		return is_outside || (stored_at && stored_at <= p.last_in_step);
	}
	if (is_parameter && reg == ARCH_NO_REG && !is_inlined)
		stored_at = trace_stores(l, prologue_of(l), slot, size, &coming);
	if (stored_at && is_whole && l->evaluator.entry == ENTRY_IS_NOW)
		*instead = coming;

	uint64_t end = prologue_of(l)->end;
	if (variable_is_plain(l)) {
		/* With variable arguments, clang's line table can end the prologue too soon. */
		if (stored_at && is_whole && size <= 16)
			end = MAX(end, stored_at);
		propose(l, end);
		if (is_parameter && !stored_at && l->site->is_entry && hides_stores(l))
			return true;
		return is_before(l, stored_at && is_whole && size <= 8 ? stored_at : end);
	}
	if (stored_at)
		propose(l, stored_at);
	/* With no store in sight, only an address that the user chose gets gdb's trust. */
	return is_outside || is_before(l, stored_at ? stored_at : end) ||
	       (!stored_at && l->site->is_entry);
}

static struct place constant_place(struct builder *b, const struct attr *constant,
				   const struct die *variable)
{
	struct bytes bytes = constant->block;
	struct place place = { 0 };

	if (constant->class == ATTR_STRING)
		bytes = (struct bytes){ (const uint8_t *)constant->string,
					strlen(constant->string) + 1 };
	if (constant->class == ATTR_STRING || constant->class == ATTR_BLOCK)
		return place_of(
			b,
			(struct piece){ .kind = PIECE_BYTES, .bits = bytes.n * 8, .bytes = bytes });
	if (constant->class == ATTR_ADDRESS)
		return place_in_word(b, builder_address(b, constant->number));
	if (constant->class != ATTR_CONSTANT && constant->class != ATTR_FLAG)
		return place_missing(b, VALUE_UNSUPPORTED);

	struct die type = types_of(variable);
	bool is_negative = (int64_t)constant->number < 0 && !constant->size &&
			   constant->form != DW_FORM_udata && types_is_signed(&type);
	place_append(b, &place, place_in_word(b, builder_constant(b, constant->number)), 64);
	place_append(b, &place, place_in_word(b, builder_constant(b, is_negative ? UINT64_MAX : 0)),
		     64);
	return place;
}

static bool is_call_out(const struct body *body, const struct insn *insn)
{
	return insn->kind == INSN_INDIRECT_CALL ||
	       (insn->kind == INSN_CALL && address_is_plt(body->module, insn->target));
}

bool variable_has_frame_pointer(struct locator *l)
{
	struct frame_rule in_body;

	return cfa_rule_at(l, prologue_of(l)->end, &in_body) &&
	       in_body.reg == l->site->module->elf->arch->fp;
}

/* The register that the convention passes a one-word parameter in, or ARCH_NO_REG. */
static unsigned arrival_register(struct locator *l, const struct die *variable)
{
	const struct signature_parameter *p = signature_find(signature_of(l), variable);

	return p && p->passing.n_parts == 1 && !p->passing.is_indirect ? p->passing.parts[0].reg
								       : ARCH_NO_REG;
}

/* gcc can give up tracking a function's variables, and then names one register for each one's
 * whole life. That shows where the register cannot outlive a call, or is not the one passed. */
static bool is_untracked(struct locator *l)
{
	struct builder *b = builder_of(l);
	struct die_list variables = { 0 };
	bool has_scratch = false, is_misplaced = false;

	if (l->knows_tracking || !is_from_gcc(l))
		return l->is_untracked;
	l->knows_tracking = true;
	scopes_variables(function_of(l), b->arena, &variables);
	for (size_t i = 0; i < variables.n; i++) {
		struct location_list list = { 0 };

		if (!ranges_locations(&variables.at[i], DW_AT_location, b->arena, &list))
			continue;
		if (!is_single(&list))
			return false;

		unsigned reg = lone_register(list.at[0].expression);
		if (reg == ARCH_NO_REG || b->elf->arch->callee_saved >> reg & 1)
			continue;
		unsigned arrival = arrival_register(l, &variables.at[i]);
		has_scratch = true;
		is_misplaced |= arrival != ARCH_NO_REG && arrival != reg &&
				signature_of(l)->trust == TRUST_ALL;
	}
	l->is_untracked = is_misplaced;
	for (size_t i = 0; has_scratch && i + 1 < l->body->n; i++)
		l->is_untracked |= is_call_out(l->body, &l->body->at[i].insn);
	return l->is_untracked;
}

static bool changes_any(const struct locator *l, uint64_t regs)
{
	const struct arch *arch = l->site->module->elf->arch;

	for (size_t i = 0; i < l->body->n; i++)
		if (origins_changed(arch, &l->body->at[i].insn) & regs)
			return true;
	return false;
}

static bool are_successive_arguments(const struct arch *arch, unsigned first, unsigned second)
{
	for (size_t i = 1; i < arch->n_arg_regs; i++)
		if (arch->arg_regs[i - 1] == first && arch->arg_regs[i] == second)
			return true;
	return false;
}

/* gcc does not track some variables that fill several registers, 128-bit integers among them. It
 * names the registers that it once meant them to have, as if for their whole life. Those are right
 * only if the value arrives in them and they never change. */
static bool has_untracked_pieces(struct locator *l, const struct die *variable,
				 const struct location *location)
{
	struct cursor code = cursor_at(location->expression, 0);
	unsigned previous = ARCH_NO_REG;
	bool is_in_order = true;
	uint64_t regs = 0;

	for (struct expr_op op, last = { 0 }; expr_next(&code, location->unit, &op); last = op) {
		if (op.code != DW_OP_bit_piece || last.code != DW_OP_regx ||
		    last.reg >= ARCH_MAX_REGS)
			continue;
		is_in_order &= !regs || are_successive_arguments(l->site->module->elf->arch,
								 previous, last.reg);
		regs |= UINT64_C(1) << last.reg;
		previous = last.reg;
	}
	if (!regs || !is_from_gcc(l) || variable_is_plain(l))
		return false;

	const struct signature_parameter *p = signature_find(signature_of(l), variable);
	return !is_in_order || changes_any(l, regs) ||
	       (p && p->verdict == VERDICT_DISAGREES && signature_of(l)->trust == TRUST_ALL);
}

static bool is_loaded_later(struct locator *l, unsigned reg)
{
	struct arena *a = builder_of(l)->arena;
	const struct arch *arch = l->site->module->elf->arch;
	uint32_t vector = vectors_bit(arch, reg);
	uint64_t general = !vector && reg < ARCH_MAX_REGS ? UINT64_C(1) << reg : 0;
	bool is_loaded = false;

	for (const struct body_insn *at = l->body->at; at < l->body->at + l->body->n; at++) {
		bool is_ahead = is_before(l, at->vaddr + 1) && at->vaddr < prologue_of(l)->end;
		bool writes = general && at->insn.regs_written == general;

		/* Until then it may hold another argument. */
		if (is_ahead && (vector ? vectors_written(arch, address_at(l->site->module,
									   at->vaddr)) == vector
					: writes && !(at->insn.regs_read & general)))
			return true;
		is_loaded |= writes;
	}
	return is_loaded && prologue_keeps(l->body, l->vaddr, reg, a) &&
	       !origins_uses(l->body, reg, a);
}

/* LLVM names one register for the whole function even if the first instructions load it, with the
 * value, a piece of it or its address. */
static bool is_yet_to_be_loaded(struct locator *l, const struct location *location)
{
	uint64_t frame_regs = l->site->module->elf->arch->callee_saved;
	struct cursor code = cursor_at(location->expression, 0);

	for (struct expr_op op;
	     !l->site->is_go && !is_from_gcc(l) && expr_next(&code, location->unit, &op);) {
		bool is_address = op.code == DW_OP_bregx && op.reg < ARCH_MAX_REGS &&
				  !(frame_regs >> op.reg & 1);

		if ((op.code == DW_OP_regx || is_address) && is_loaded_later(l, op.reg))
			return true;
	}
	return false;
}

/* A parameter is still where it arrived so long as nothing has written to those registers. */
static struct place as_it_arrived(struct locator *l, const struct die *variable)
{
	struct builder *b = builder_of(l);
	const struct signature_parameter *p = signature_find(signature_of(l), variable);
	bool is_kept = p && p->is_confirmed && p->passing.kind == PASSING_REGISTERS &&
		       signature_of(l)->trust == TRUST_ALL && l->site->scopes.n == 1;

	for (size_t i = 0; is_kept && i < p->passing.n_parts; i++)
		is_kept = p->passing.parts[i].reg < ARCH_MAX_REGS &&
			  prologue_keeps(l->body, l->vaddr, p->passing.parts[i].reg, b->arena);
	return is_kept ? signature_place(b, &p->passing) : place_missing(b, VALUE_OPTIMIZED_OUT);
}

/* Whether the variable lies in a slot of the frame to which no path from the entry has written. */
static bool is_unwritten(struct locator *l, const struct die *variable, struct place place)
{
	struct arena *a = builder_of(l)->arena;
	int64_t offset;
	uint64_t size;

	return !l->site->is_go && ctype_size(ctype_of(variable), &size) &&
	       variable_cfa_offset(l, place, &offset) && offset < 0 &&
	       !origins_may_store(variable_origins(l), l->vaddr, offset, size, a) &&
	       leaves_of(ctype_of(variable), a)->n;
}

/* gcc may list a spill slot as the source of a value before the spill has happened. */
static bool reads_unwritten_slot(struct locator *l, const struct die *variable,
				 const struct location *location)
{
	struct cursor code = cursor_at(location->expression, 0);
	struct expr_op slot, read = { 0 };
	uint64_t size = 8;
	int64_t offset;

	if (!is_from_gcc(l) || !expr_next(&code, location->unit, &slot) || slot.code != DW_OP_fbreg)
		return false;
	if (!cursor_left(&code))
		ctype_size(ctype_of(variable), &size);
	else if (expr_next(&code, location->unit, &read) && read.code == DW_OP_deref_size)
		size = read.number;
	else if (read.code != DW_OP_deref)
		return false;

	struct builder *b = builder_of(l);
	node address = builder_with(b, OP_ADD, frame_base(&l->evaluator), slot.number);
	return size && variable_cfa_offset(l, place_in_memory(b, address), &offset) && offset < 0 &&
	       !origins_may_store(variable_origins(l), l->vaddr, offset, size, b->arena);
}

/* LLVM may give each piece of a variable a slot of its own, and fill them one by one. */
static struct place without_unwritten_pieces(struct locator *l, struct place place)
{
	struct builder *b = builder_of(l);
	struct place kept = { 0 };
	int64_t offset;

	for (size_t i = 0; i < place.n; i++) {
		struct place piece = place_of(b, place.at[i]);

		if (variable_cfa_offset(l, piece, &offset) && offset < 0 &&
		    !origins_may_store(variable_origins(l), l->vaddr, offset, place.at[i].bits / 8,
				       b->arena))
			piece = place_missing(b, VALUE_NOT_STORED_YET);
		place_append(b, &kept, piece, place.at[i].bits);
	}
	return kept;
}

/* The same for each member of a parameter, of which the optimiser may store only some. */
static struct place written_members(struct locator *l, const struct die *parameter,
				    struct place place)
{
	struct builder *b = builder_of(l);
	const struct leaves *leaves = leaves_of(ctype_of(parameter), b->arena);
	struct place written = { 0 };
	uint64_t end = 0;
	int64_t offset;

	if (leaves->n < 2 || l->site->is_go || !variable_cfa_offset(l, place, &offset) ||
	    offset >= 0)
		return place;
	for (const struct leaf *leaf = leaves->at; leaf < leaves->at + leaves->n; leaf++) {
		if (leaf->offset < end ||
		    origins_may_store(variable_origins(l), l->vaddr, offset + (int64_t)leaf->offset,
				      leaf->size, b->arena))
			continue;
		place_append(b, &written, place_after(b, place, end * 8), (leaf->offset - end) * 8);
		place_append(b, &written, place_missing(b, VALUE_NOT_STORED_YET), leaf->size * 8);
		end = leaf->offset + leaf->size;
	}
	if (!end)
		return place;
	place_append(b, &written, place_after(b, place, end * 8), PLACE_UNBOUNDED / 2);
	return written;
}

static bool address_arrives_in(struct locator *l, const struct die *parameter, unsigned reg)
{
	const struct signature_parameter *p = signature_find(signature_of(l), parameter);

	return p ? p->passing.is_indirect && p->passing.n_parts && p->passing.parts[0].reg == reg
		 : origins_uses(l->body, reg, builder_of(l)->arena);
}

/* For the address of a large argument, gcc may name one register for the whole function: also
 * before the address is loaded into it from the stack, and after it has been reused. */
static bool has_lost_address(struct locator *l, const struct die *parameter,
			     const struct location *location)
{
	struct expr_op op;

	return is_from_gcc(l) && expr_first(location->expression, location->unit, &op, NULL) &&
	       op.code == DW_OP_bregx && op.reg < ARCH_MAX_REGS &&
	       !(l->site->module->elf->arch->callee_saved >> op.reg & 1) &&
	       changes_any(l, UINT64_C(1) << op.reg) &&
	       !(address_arrives_in(l, parameter, op.reg) &&
		 prologue_keeps(l->body, l->vaddr, op.reg, builder_of(l)->arena));
}

/* On arm64, LLVM counts every stack address from the finished frame, even at instructions that run
 * without it, and its frame information does not follow the prologue step by step. Gives where the
 * location really is at such an instruction. */
static bool is_ahead_of_frame(struct locator *l, const struct die *variable,
			      const struct location *location, struct place *place)
{
	struct builder *b = builder_of(l);
	const struct arch *arch = b->elf->arch;
	struct location_list bases = { 0 };
	int64_t here, finished, sp;
	struct expr_op op;
	bool is_alone;

	if (arch != &arch_arm64 || is_from_gcc(l) || l->site->is_go ||
	    !expr_first(location->expression, location->unit, &op, &is_alone))
		return false;

	const struct location *base = op.code == DW_OP_fbreg ? frame_base_of(l, &bases) : NULL;
	unsigned reg = base                     ? lone_register(base->expression)
		       : op.code == DW_OP_bregx ? op.reg
						: ARCH_NO_REG;
	if ((reg != arch->sp && reg != arch->fp) ||
	    !origins_lowest(variable_origins(l), reg, &finished) ||
	    !origins_cfa_offset(variable_origins(l), l->vaddr, arch->sp, 0, &sp) ||
	    (origins_cfa_offset(variable_origins(l), l->vaddr, reg, 0, &here) && here == finished))
		return false;

	uint64_t offset = (uint64_t)finished + op.number;
	if ((int64_t)offset < 0 && base)
		return false;
	*place = (int64_t)offset < 0 || !is_alone
			 ? place_missing(b, VALUE_NOT_STORED_YET)
			 : place_in_memory(b, builder_with(b, OP_ADD, builder_register(b, arch->sp),
							   offset - (uint64_t)sp));
	if (base && is_alone)
		*place = convention_stack_argument(l, variable, *place);
	return true;
}

static bool is_stack_argument(struct locator *l, struct bytes expression)
{
	bool is_whole = false;
	struct expr_op op;
	struct slot slot;

	return l->site->scopes.n && expr_first(expression, NULL, &op, NULL) &&
	       op.code == DW_OP_fbreg && !own_slot_of(l, expression, &slot, &is_whole) && is_whole;
}

/* The register, if the location's value is computed from that one alone; else ARCH_NO_REG. */
static unsigned computed_from(const struct location *location)
{
	struct cursor code = cursor_at(location->expression, 0);
	struct expr_op first, op = { 0 };

	if (!expr_next(&code, location->unit, &first) || first.code != DW_OP_bregx)
		return ARCH_NO_REG;
	while (cursor_left(&code) && expr_next(&code, location->unit, &op))
		if (op.code == DW_OP_bregx || op.code == DW_OP_deref || op.code == DW_OP_deref_size)
			return ARCH_NO_REG;
	return op.code == DW_OP_stack_value ? first.reg : ARCH_NO_REG;
}

/* When clang spills the register that a value is computed from, it puts the slot's address in the
 * register's place. A pointer may well be such an address, unless it has just left a register. */
static bool lacks_read_of_spill(struct locator *l, const struct die *variable,
				const struct location_list *list, const struct location *location)
{
	const struct arch *arch = l->site->module->elf->arch;
	unsigned reg = computed_from(location);

	if (!strstr(location->unit->producer, "clang") || is_single(list) ||
	    !(reg == arch->sp || (reg == arch->fp && variable_has_frame_pointer(l))))
		return false;
	for (const struct location *other = list->at; other < list->at + list->n; other++)
		if (computed_from(other) != ARCH_NO_REG && computed_from(other) != reg)
			return true;
	return ctype_kind(ctype_of(variable)) == CTYPE_SCALAR;
}

static struct place variable_declared(struct locator *l, const struct die *variable);

/* On arm64, compilers give a thread-local no location, so only its symbol says where it is. */
static struct place unplaced(struct locator *l, const struct die *variable)
{
	struct builder *b = builder_of(l);
	const char *name =
		die_linkage_name(variable) ? die_linkage_name(variable) : die_name(variable);
	struct symbol_list named = { 0 };
	struct die parent;

	if (name && b->elf->arch == &arch_arm64 && elf_segment_of_type(b->elf, PT_TLS) &&
	    die_parent(variable, &parent) &&
	    (parent.tag == DW_TAG_compile_unit || parent.tag == DW_TAG_namespace))
		symbols_named(module_symbols(l->site->module), name, b->arena, &named);
	for (size_t i = 0; i < named.n; i++) {
		const struct symbol *s = named.at[i];
		bool is_of_its_file = s->source && parent.tag == DW_TAG_compile_unit &&
				      die_name(&parent) &&
				      str_equal(path_base(s->source), path_base(die_name(&parent)));

		if (s->kind == SYMBOL_TLS &&
		    (die_flag(variable, DW_AT_external) ? s->is_global || named.n == 1
							: is_of_its_file && named.n == 1))
			return place_in_memory(b, variable_symbol(l, s, name));
	}
	return place_missing(b, VALUE_OPTIMIZED_OUT);
}

struct place variable_described(struct locator *l, const struct die *variable)
{
	struct builder *b = builder_of(l);
	struct location_list list = { 0 };
	struct attr constant;
	struct place instead;

	if (!ranges_locations(variable, DW_AT_location, b->arena, &list) || !list.n) {
		if (die_attr(variable, DW_AT_const_value, &constant))
			return constant_place(b, &constant, variable);
		return die_flag(variable, DW_AT_declaration) ? variable_declared(l, variable)
							     : unplaced(l, variable);
	}

	const struct location *location = location_at(l, &list);
	if (!location || (l->site->scopes.n && lacks_read_of_spill(l, variable, &list, location)))
		return place_missing(b, VALUE_OPTIMIZED_OUT);
	if (l->site->scopes.n && is_ahead_of_frame(l, variable, location, &instead))
		return instead;
	if (is_single(&list) && l->site->scopes.n && variable->tag == DW_TAG_formal_parameter &&
	    has_lost_address(l, variable, location))
		return place_missing(b, VALUE_OPTIMIZED_OUT);

	unsigned reg = lone_register(location->expression);
	if (is_single(&list) && l->site->scopes.n && reg != ARCH_NO_REG && is_untracked(l) &&
	    (arrival_register(l, variable) != reg ||
	     !prologue_keeps(l->body, l->vaddr, reg, b->arena)))
		return place_missing(b, VALUE_OPTIMIZED_OUT);
	if (is_single(&list) && l->site->scopes.n && has_untracked_pieces(l, variable, location))
		return as_it_arrived(l, variable);
	if (is_single(&list) && l->site->scopes.n && is_yet_to_be_loaded(l, location))
		return place_missing(b, VALUE_NOT_STORED_YET);
	if (is_single(&list) && l->site->scopes.n &&
	    is_not_stored(l, variable, location->expression, &instead))
		return instead;

	struct place place =
		dwarf_location_place(&l->evaluator, location->expression, location->unit);
	if (l->site->is_go && place.n > 1)
		return convention_go_pieces(b, l->body, l->vaddr, variable, place);
	if (l->site->scopes.n && (is_single(&list) ? is_unwritten(l, variable, place)
						   : reads_unwritten_slot(l, variable, location)))
		return place_missing(b, VALUE_NOT_STORED_YET);
	if (is_single(&list) && l->site->scopes.n && place.n > 1)
		return without_unwritten_pieces(l, place);
	if (is_single(&list) && l->site->scopes.n && variable->tag == DW_TAG_formal_parameter)
		place = written_members(l, variable, place);
	return is_stack_argument(l, location->expression)
		       ? convention_stack_argument(l, variable, place)
		       : place;
}

/* An x87 register holds a float or a double in its own 80-bit form. */
static struct place as_its_type(struct builder *b, const struct die *variable, struct place place)
{
	const unsigned first_x87 = 33;
	int64_t addend;
	uint64_t size;
	unsigned reg;

	for (size_t i = 0; b->elf->arch == &arch_x86_64 && i < place.n; i++) {
		if (place.at[i].kind != PIECE_WORD ||
		    !builder_as_register(b, place.at[i].word, &reg, &addend) ||
		    reg - first_x87 >= 8)
			continue;
		if (place.n > 1 && place.at[i].bits > 64)
			continue;
		if (place.n > 1 || !ctype_size(ctype_of(variable), &size))
			return place_missing(b, VALUE_UNSUPPORTED);
		if (size > 8)
			break;

		struct op op = b->nodes.at[place.at->word].op;
		op.size = PROGRAM_X87_AS_DOUBLE;
		return place_in_word(
			b, size == 8 ? builder_node(b, op)
				     : builder_unary(b, OP_REAL_NARROW, builder_node(b, op)));
	}
	return place;
}

struct place variable_locate(struct locator *l, const struct die *variable)
{
	struct place passed;

	/* Go's debug info often lacks or misplaces what has only just arrived. */
	if (l->site->is_go && l->evaluator.entry == ENTRY_IS_NOW && l->site->scopes.n &&
	    convention_go_parameter(builder_of(l), l->site, variable, &passed))
		return passed;

	struct place described =
		as_its_type(builder_of(l), variable, variable_described(l, variable));
	bool is_arriving = variable->tag == DW_TAG_formal_parameter && l->site->scopes.n == 1 &&
			   l->evaluator.entry == ENTRY_IS_NOW && l->vaddr == l->body->entry;
	struct place place = is_arriving ? convention_parameter(l, variable, described) : described;
	return variable->tag == DW_TAG_formal_parameter
		       ? convention_filled_members(l, variable, place)
		       : place;
}

bool variable_is_clone(const struct locator *l)
{
	const struct symbol *symbol =
		symbols_covering(module_symbols(l->site->module), l->body->entry);
	uint64_t convention;

	if (!l->site->scopes.n || l->site->is_exact || !symbol)
		return false;
	return strstr(symbol->name, ".isra") || strstr(symbol->name, ".constprop") ||
	       strstr(symbol->name, ".part") ||
	       (die_number(function_of(l), DW_AT_calling_convention, &convention) &&
		convention == DW_CC_nocall);
}

/* Where a global variable lives at run time. */

static node read_slot(struct locator *l, const struct elf_reloc *slot)
{
	return builder_read(l->evaluator.builder,
			    builder_address(l->evaluator.builder, slot->vaddr), 8);
}

/* Of data at a link-time address; `ev` is a locator's.
 * A library reaches what it exports through its GOT, since the program may hold the live copy. */
static node variable_address(struct evaluator *ev, uint64_t vaddr)
{
	struct locator *l = (struct locator *)ev;
	struct module *m = l->site->module;
	const struct elf_segment *segment = elf_segment_at(m->elf, vaddr);
	size_t n = 0;

	/* The linker leaves 0 or -1 for what it dropped. */
	if (!segment || !vaddr)
		return vaddr && elf_segment_at(m->elf, vaddr - 1)
			       ? builder_address(ev->builder, vaddr)
			       : builder_missing(ev->builder, VALUE_OPTIMIZED_OUT);

	const struct elf_reloc *relocs = m->elf->is_library ? elf_relocs(m->elf, &n) : NULL;
	for (size_t i = 0; i < n; i++) {
		struct symbol_list named = { 0 };

		if (relocs[i].kind != ELF_RELOC_GOT || !relocs[i].symbol)
			continue;
		symbols_named(module_symbols(m), relocs[i].symbol, ev->builder->arena, &named);
		for (size_t j = 0; j < named.n; j++) {
			const struct symbol *s = named.at[j];

			if (s->is_exported && s->kind == SYMBOL_DATA && vaddr - s->vaddr < s->size)
				return builder_with(ev->builder, OP_ADD, read_slot(l, &relocs[i]),
						    vaddr - s->vaddr);
		}
	}
	return builder_address(ev->builder, vaddr);
}

node variable_symbol(struct locator *l, const struct symbol *symbol, const char *name)
{
	size_t n;

	if (symbol)
		return symbol->kind == SYMBOL_TLS
			       ? builder_thread_local(
					 l->evaluator.builder,
					 builder_constant(l->evaluator.builder, symbol->vaddr))
			       : variable_address(&l->evaluator, symbol->vaddr);

	const struct elf_reloc *relocs = elf_relocs(l->site->module->elf, &n);
	for (size_t i = 0; i < n; i++) {
		if (!relocs[i].symbol || !str_equal(relocs[i].symbol, name) || relocs[i].addend)
			continue;
		if (relocs[i].kind == ELF_RELOC_GOT)
			return read_slot(l, &relocs[i]);
	}
	return builder_missing(l->evaluator.builder, VALUE_OPTIMIZED_OUT);
}

/* A variable that the debug info only declares. */
static struct place variable_declared(struct locator *l, const struct die *variable)
{
	struct builder *b = l->evaluator.builder;
	const char *name =
		die_linkage_name(variable) ? die_linkage_name(variable) : die_name(variable);
	struct symbol_list named = { 0 };
	const struct symbol *symbol = NULL;

	if (!name || !die_flag(variable, DW_AT_external))
		return place_missing(b, VALUE_OPTIMIZED_OUT);
	symbols_named(module_symbols(l->site->module), name, b->arena, &named);
	for (size_t i = 0; i < named.n; i++)
		if (named.n == 1 || (named.at[i]->is_global && !named.at[i]->is_old_version))
			symbol = named.at[i];
	if (!symbol && named.n)
		return place_missing(b, VALUE_OPTIMIZED_OUT);
	return place_in_memory(b, variable_symbol(l, symbol, name));
}
