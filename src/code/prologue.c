#include "code/prologue.h"

#include "code/body.h"
#include "dwarf/lines.h"

#define MAX_INSTRUCTIONS 400

/* The low `size` bytes are those of `reg` at the start, plus `addend`. Size 0 is unknown. */
struct value_origin {
	uint8_t reg, size;
	int64_t addend;
};

struct prologue_walk {
	const struct arch *arch;
	struct value_origin regs[ARCH_MAX_REGS];
	struct frame_rule cfa; /* at the start */
};

static uint64_t end_by_lines(const struct body *body, const struct die *function)
{
	const struct line_table *table = lines_of(function->unit);
	uint64_t second_row = body->entry;

	for (size_t i = lines_first_from(table, body->entry); i < table->n_rows; i++) {
		const struct line_row *row = &table->rows[i];

		if (row->end_sequence && row->vaddr == body->entry)
			continue;
		if (row->end_sequence || !body_insn_at(body, row->vaddr))
			break;
		if (row->prologue_end)
			return row->vaddr;
		if (second_row == body->entry && row->is_statement)
			second_row = row->vaddr;
	}
	return second_row;
}

/* A prologue may branch, as for variable arguments, so long as control neither leaves nor returns.
 */
static bool is_reached_once(const struct body *body, uint64_t start, uint64_t end)
{
	for (size_t i = 0; i < body->n; i++) {
		const struct insn *insn = &body->at[i].insn;
		bool from_inside = body->at[i].vaddr >= start && body->at[i].vaddr < end;

		if (insn->kind == INSN_JUMP || insn->kind == INSN_BRANCH) {
			if (from_inside != (insn->target >= start && insn->target <= end))
				return false;
		} else if (from_inside &&
			   (insn->kind == INSN_RETURN || insn->kind == INSN_INDIRECT_JUMP)) {
			return false;
		}
	}
	return true;
}

static void note_store(const struct prologue_walk *w, const struct body_insn *at, unsigned reg,
		       unsigned size, int64_t skip, struct arena *a, struct prologue *p)
{
	const struct insn_address *address = &at->insn.address;
	struct value_origin base = w->regs[address->base];
	struct value_origin stored =
		reg < ARCH_MAX_REGS ? w->regs[reg] : (struct value_origin){ 0 };

	*ARENA_PUSH(a, &p->stores) = (struct prologue_store){
		.slot = { address->base, address->offset + skip },
		.has_cfa_offset = base.size == 8 && w->cfa.kind == FRAME_IN_REGISTER &&
				  base.reg == w->cfa.reg,
		.cfa_offset = base.addend + address->offset + skip - w->cfa.offset,
		.size = (uint8_t)size,
		.entry_reg = stored.size >= size && !stored.addend ? stored.reg : ARCH_NO_REG,
		.next = at->vaddr + at->insn.length,
	};
}

static void note_stores(const struct prologue_walk *w, const struct body_insn *at, struct arena *a,
			struct prologue *p)
{
	const struct insn *insn = &at->insn;
	bool is_pair = insn->second_stored_reg != ARCH_NO_REG;
	unsigned size = insn->store_size / (is_pair ? 2 : 1);
	/* A push saves a register or passes an argument on; it fills no variable. */
	bool is_push = w->arch->link == ARCH_NO_REG && insn->regs_written >> w->arch->sp & 1;

	if (!size || !insn->address.known || insn->address.base >= ARCH_MAX_REGS || is_push)
		return;
	note_store(w, at, insn->stored_reg, size, 0, a, p);
	if (is_pair)
		note_store(w, at, insn->second_stored_reg, size, size, a, p);
}

static void forget(struct prologue_walk *w, uint64_t regs)
{
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		if (regs >> reg & 1)
			w->regs[reg].size = 0;
}

static void apply(struct prologue_walk *w, const struct insn *insn)
{
	bool is_call = insn->kind == INSN_CALL || insn->kind == INSN_INDIRECT_CALL;
	struct value_origin copy = { 0 };
	unsigned to = ARCH_NO_REG;

	if (insn->copy_to < ARCH_MAX_REGS && insn->copy_from < ARCH_MAX_REGS) {
		to = insn->copy_to;
		copy = w->regs[insn->copy_from];
		copy.addend += insn->copy_addend;
	} else if (insn->narrow_size && insn->narrow_from < ARCH_MAX_REGS) {
		to = insn->narrow_to;
		copy = w->regs[insn->narrow_from];
		copy.size = MIN(copy.size, insn->narrow_size);
	}
	forget(w, is_call ? ~w->arch->callee_saved : insn->regs_written);
	if (to < ARCH_MAX_REGS)
		w->regs[to] = copy;
}

struct prologue prologue_read(const struct body *body, const struct die *function, uint64_t start,
			      struct arena *a)
{
	struct prologue p = { .start = start, .end = start, .last_in_step = start };
	struct prologue_walk w = { body->module->elf->arch, .cfa.kind = FRAME_UNDEFINED };
	const struct body_insn *at = body_insn_at(body, start), *last = body->at + body->n - 1;
	struct frame_row row;

	if (!at)
		return p;
	if (start == body->entry) {
		p.end = end_by_lines(body, function);
		w.cfa = (struct frame_rule){ .kind = FRAME_IN_REGISTER,
					     .reg = w.arch->sp,
					     .offset = w.arch->entry_cfa_offset };
	} else if (cfi_find(module_frames(body->module), start, &row)) {
		w.cfa = row.cfa;
	}
	p.end_is_in_step = is_reached_once(body, start, p.end);
	for (const struct body_insn *next = at; next; next = body_next_in_step(body, next))
		p.last_in_step = next->vaddr;

	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		w.regs[reg] = (struct value_origin){ (uint8_t)reg, 8, 0 };
	for (size_t n = 0; n < MAX_INSTRUCTIONS; n++, at++) {
		enum insn_kind kind = at->insn.kind;

		/* Where paths join, only the frame is known to be the same on all of them. */
		if (n && at->is_target)
			forget(&w, ~(UINT64_C(1) << w.arch->sp | UINT64_C(1) << w.arch->fp));
		note_stores(&w, at, a, &p);
		apply(&w, &at->insn);
		if (at == last || at[1].vaddr != at->vaddr + at->insn.length || kind == INSN_JUMP ||
		    kind == INSN_INDIRECT_JUMP || kind == INSN_RETURN || kind == INSN_TRAP)
			break;
	}
	return p;
}

bool prologue_store_hits(const struct prologue_store *store, struct slot slot, uint64_t size,
			 int64_t *offset)
{
	if (slot.base == ARCH_NO_REG ? !store->has_cfa_offset : slot.base != store->slot.base)
		return false;
	*offset = (int64_t)((uint64_t)(slot.base == ARCH_NO_REG ? store->cfa_offset
								: store->slot.offset) -
			    (uint64_t)slot.offset);
	return *offset > -(int64_t)store->size && (*offset < 0 || (uint64_t)*offset < size);
}

/* `row` is kept between calls, since it mostly holds for the next instruction too. */
static bool lacks_slot(const struct body *body, uint64_t vaddr, int64_t offset,
		       struct frame_row *row)
{
	if ((vaddr < row->start || vaddr >= row->end) &&
	    !cfi_find(module_frames(body->module), vaddr, row))
		return false;
	return row->cfa.kind == FRAME_IN_REGISTER && row->cfa.reg == body->module->elf->arch->sp &&
	       offset < 0 && -(uint64_t)offset > (uint64_t)row->cfa.offset;
}

bool prologue_is_ahead(const struct body *body, uint64_t vaddr, int64_t offset, struct arena *a)
{
	struct frame_row row = { 0 };
	bool is_reached = false, grows = false;

	if (!lacks_slot(body, vaddr, offset, &row))
		return false;

	struct flow flow = flow_over(body, a);
	flow_add(&flow, body_insn_at(body, body->entry));
	for (const struct body_insn *at; (at = flow_next(&flow));) {
		is_reached |= at->vaddr == vaddr;
		if (lacks_slot(body, at->vaddr, offset, &row))
			flow_add_successors(&flow, at);
		else
			grows = true;
	}
	/* A frame that never grows so far has the slot in the red zone. */
	return is_reached && grows;
}

bool prologue_keeps(const struct body *body, uint64_t vaddr, unsigned reg, struct arena *a)
{
	struct flow flow = flow_over(body, a);

	for (size_t i = 0; i < body->n; i++) {
		const struct insn *insn = &body->at[i].insn;

		if (insn->regs_written >> reg & 1 || insn->kind == INSN_CALL ||
		    insn->kind == INSN_INDIRECT_CALL)
			flow_add_successors(&flow, &body->at[i]);
	}
	for (const struct body_insn *at; (at = flow_next(&flow));) {
		if (at->vaddr == vaddr)
			return false;
		flow_add_successors(&flow, at);
	}
	return true;
}
