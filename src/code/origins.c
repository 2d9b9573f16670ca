#include "code/origins.h"

#include "arch/vectors.h"
#include "code/address.h"

#define MAX_INSTRUCTIONS 8000
#define MAX_INSN_BYTES 15
#define MAX_STORE_SIZE 512 /* of an instruction whose own is not known */

static const struct origin unknown = { .reg = ARCH_NO_REG };

static const struct arch *arch_of(const struct body *body)
{
	return body->module->elf->arch;
}

static bool is_call(const struct insn *insn)
{
	return insn->kind == INSN_CALL || insn->kind == INSN_INDIRECT_CALL;
}

uint64_t origins_changed(const struct arch *arch, const struct insn *insn)
{
	return is_call(insn) ? ~arch->callee_saved : insn->regs_written;
}

static struct origin plus(struct origin origin, int64_t addend)
{
	return origin.reg == ARCH_NO_REG ||
			       __builtin_add_overflow(origin.addend, addend, &origin.addend)
		       ? unknown
		       : origin;
}

struct origin_walk {
	struct origins *origins;
	struct arena *arena;
	struct {
		size_t *at;
		size_t n, cap;
	} todo;
};

/* Where paths join, a register keeps only an origin that it has on all of them. */
static void join(struct origin_walk *w, const struct body_insn *to, const struct origin *regs)
{
	if (!to)
		return;

	size_t index = (size_t)(to - w->origins->body->at);
	struct origin *known = w->origins->before[index];
	bool is_first = !w->origins->is_reached[index], has_changed = is_first;

	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++) {
		if (is_first) {
			known[reg] = regs[reg];
		} else if (known[reg].reg != ARCH_NO_REG &&
			   (known[reg].reg != regs[reg].reg ||
			    known[reg].addend != regs[reg].addend)) {
			known[reg] = unknown;
			has_changed = true;
		}
	}
	w->origins->is_reached[index] = true;
	if (has_changed)
		*ARENA_PUSH(w->arena, &w->todo) = index;
}

static void step(struct origin_walk *w, size_t index)
{
	const struct body *body = w->origins->body;
	const struct body_insn *at = &body->at[index];
	const struct origin *before = w->origins->before[index];
	uint64_t changed = origins_changed(arch_of(body), &at->insn);
	struct origin after[ARCH_MAX_REGS];

	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		after[reg] = changed >> reg & 1 ? unknown : before[reg];
	if (!is_call(&at->insn) && at->insn.copy_to < ARCH_MAX_REGS &&
	    at->insn.copy_from < ARCH_MAX_REGS)
		after[at->insn.copy_to] = plus(before[at->insn.copy_from], at->insn.copy_addend);

	join(w, body_fall_through(body, at), after);
	join(w, body_jump_target(body, at), after);
	for (size_t i = 0; at->is_switch && i < body->n; i++)
		if (body->at[i].is_switch_target || body->has_unknown_targets)
			join(w, &body->at[i], after);
}

struct origins origins_trace(const struct body *body, struct arena *a)
{
	struct origins o = { .body = body };
	struct origin_walk w = { .origins = &o, .arena = a };
	struct origin at_entry[ARCH_MAX_REGS];

	if (body->n > MAX_INSTRUCTIONS || !body->is_whole || body->is_fragment)
		return o;
	o.before = arena_array(a, body->n, sizeof(*o.before));
	o.is_reached = arena_array(a, body->n, sizeof(*o.is_reached));
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		at_entry[reg] = (struct origin){ .reg = (uint8_t)reg };
	join(&w, body_insn_at(body, body->entry), at_entry);
	while (w.todo.n)
		step(&w, w.todo.at[--w.todo.n]);
	return o;
}

static struct origin origin_of(const struct origins *o, const struct body_insn *at, unsigned reg)
{
	return o->before && at && reg < ARCH_MAX_REGS && o->is_reached[at - o->body->at]
		       ? o->before[at - o->body->at][reg]
		       : unknown;
}

static bool cfa_offset(const struct origins *o, const struct body_insn *at, unsigned reg,
		       int64_t addend, int64_t *offset)
{
	struct origin origin = plus(origin_of(o, at, reg), addend);

	*offset = (int64_t)origin.addend - arch_of(o->body)->entry_cfa_offset;
	return origin.reg == arch_of(o->body)->sp;
}

bool origins_cfa_offset(const struct origins *o, uint64_t vaddr, unsigned reg, int64_t addend,
			int64_t *offset)
{
	return cfa_offset(o, body_insn_at(o->body, vaddr), reg, addend, offset);
}

bool origins_lowest(const struct origins *o, unsigned reg, int64_t *offset)
{
	int64_t here;

	*offset = INT64_MAX;
	for (const struct body_insn *at = o->body->at; o->before && at < o->body->at + o->body->n;
	     at++) {
		if (cfa_offset(o, at, reg, 0, &here))
			*offset = MIN(*offset, here);
		else if (reg == arch_of(o->body)->sp && o->is_reached[at - o->body->at])
			return false;
	}
	return *offset != INT64_MAX;
}

static bool is_tail_call(const struct body *body, const struct body_insn *at)
{
	if (at->insn.kind == INSN_INDIRECT_JUMP)
		return !at->is_switch;
	return (at->insn.kind == INSN_JUMP || at->insn.kind == INSN_BRANCH) &&
	       !body_covers(body, at->insn.target);
}

bool origins_returns(const struct origins *o, unsigned reg, unsigned entry_reg)
{
	bool returns = false;

	for (const struct body_insn *at = o->body->at; at < o->body->at + o->body->n; at++) {
		struct origin origin = origin_of(o, at, reg);

		if (is_tail_call(o->body, at))
			return false;
		if (at->insn.kind != INSN_RETURN)
			continue;
		if (origin.reg != entry_reg || origin.addend)
			return false;
		returns = true;
	}
	return returns;
}

bool origins_holds(const struct origins *o, uint64_t vaddr, unsigned reg, unsigned entry_reg)
{
	const struct body_insn *at = NULL;

	for (uint64_t back = 0; !at && back < MAX_INSN_BYTES; back++)
		at = body_insn_at(o->body, vaddr - back);
	return origin_of(o, at, reg).reg == entry_reg;
}

bool origins_loads(const struct origins *o, unsigned entry_reg, uint64_t offset)
{
	for (const struct body_insn *at = o->body->at; at < o->body->at + o->body->n; at++) {
		const struct insn *insn = &at->insn;
		struct origin address =
			plus(origin_of(o, at, insn->address.base), insn->address.offset);

		if (address.reg == entry_reg && (uint64_t)address.addend == offset &&
		    insn->address.known && insn->kind != INSN_NOP && !insn->writes_memory &&
		    insn->copy_to == ARCH_NO_REG)
			return true;
	}
	return false;
}

static bool operand_offset(const struct origins *o, const struct body_insn *at, int64_t *offset)
{
	return cfa_offset(o, at, at->insn.address.base, at->insn.address.offset, offset);
}

static bool is_frame_register(const struct origins *o, unsigned reg)
{
	return reg == arch_of(o->body)->sp || reg == arch_of(o->body)->fp;
}

static bool copy_offset(const struct origins *o, const struct body_insn *at, int64_t *offset)
{
	return at->insn.copy_to != arch_of(o->body)->sp &&
	       cfa_offset(o, at, at->insn.copy_from, at->insn.copy_addend, offset);
}

static bool lies_in(int64_t at, int64_t offset, uint64_t size)
{
	return (uint64_t)at - (uint64_t)offset < size;
}

bool origins_touches(const struct origins *o, int64_t offset, uint64_t size)
{
	int64_t named;

	for (const struct body_insn *at = o->body->at; at < o->body->at + o->body->n; at++)
		if ((operand_offset(o, at, &named) && lies_in(named, offset, size)) ||
		    (copy_offset(o, at, &named) && lies_in(named, offset, size)))
			return true;
	return !o->before;
}

/* Once an address in the frame is in an ordinary register, any callee or store may write through
 * it, to the object that it points into. That is taken to reach up to the frame's end. */
static bool lets_address_out(const struct origins *o, const struct body_insn *at, int64_t end)
{
	const struct arch *arch = arch_of(o->body);
	const struct insn *insn = &at->insn;
	int64_t named;

	if (cfa_offset(o, at, insn->stored_reg, 0, &named) ||
	    cfa_offset(o, at, insn->second_stored_reg, 0, &named))
		return true;
	if (copy_offset(o, at, &named))
		return named < end && insn->copy_to != arch->fp;
	if (insn->copy_to == arch->sp || insn->writes_memory || !insn->regs_written)
		return false;
	/* Any other arithmetic on the frame's address, as with an index. */
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		if (insn->regs_read >> reg & 1 && cfa_offset(o, at, reg, 0, &named) &&
		    (reg != insn->address.base || insn->indexed))
			return true;
	return false;
}

static bool may_store(const struct origins *o, const struct body_insn *at, int64_t start,
		      int64_t end)
{
	const struct insn *insn = &at->insn;
	int64_t named;

	/* No path may reach padding, so its stack pointer is not known. */
	if (insn->kind == INSN_NOP)
		return false;
	if (!cfa_offset(o, at, arch_of(o->body)->sp, 0, &named) || lets_address_out(o, at, end))
		return true;
	if (!insn->writes_memory || is_call(insn))
		return false;
	if (!operand_offset(o, at, &named))
		return is_frame_register(o, insn->address.base);
	return insn->indexed ||
	       (named < end &&
		named + (insn->store_size ? insn->store_size : MAX_STORE_SIZE) > start);
}

bool origins_may_store(const struct origins *o, uint64_t vaddr, int64_t offset, uint64_t size,
		       struct arena *a)
{
	const struct body_insn *here = body_insn_at(o->body, vaddr);
	struct flow flow = flow_over(o->body, a);

	if (!o->before || !here || !o->is_reached[here - o->body->at] || size > INT32_MAX)
		return true;
	for (const struct body_insn *at = o->body->at; at < o->body->at + o->body->n; at++)
		if (may_store(o, at, offset, offset + (int64_t)size))
			flow_add_successors(&flow, at);
	for (const struct body_insn *at; (at = flow_next(&flow));) {
		if (at == here)
			return true;
		flow_add_successors(&flow, at);
	}
	return false;
}

bool origins_leaves_unread(const struct body *body, const struct body_insn *end, unsigned reg)
{
	const struct arch *arch = arch_of(body);
	uint32_t vector = vectors_bit(arch, reg);

	for (const struct body_insn *at = end;
	     (at = body_previous_in_step(body, at)) && !is_call(&at->insn);) {
		struct bytes code = address_at(body->module, at->vaddr);

		/* A pop may only be there to move the stack pointer. */
		if (vector ? vectors_written(arch, code) & vector
			   : at->insn.regs_written >> reg & 1)
			return at->insn.copy_to != arch->sp;
		if (vector ? vectors_read(arch, code) & vector
			   : at->insn.regs_read >> reg & 1 || !at->insn.reads_no_others)
			break;
	}
	return false;
}

bool origins_uses(const struct body *body, unsigned reg, struct arena *a)
{
	const struct arch *arch = arch_of(body);
	uint32_t vector = vectors_bit(arch, reg);
	struct flow flow = flow_over(body, a);

	if (vector || reg < ARCH_MAX_REGS)
		flow_add(&flow, body_insn_at(body, body->entry));
	for (const struct body_insn *at; (at = flow_next(&flow));) {
		struct bytes code =
			vector ? address_at(body->module, at->vaddr) : (struct bytes){ 0 };

		if (vector ? vectors_read(arch, code) & vector : at->insn.regs_read >> reg & 1)
			return true;

		bool is_changed =
			vector ? is_call(&at->insn) || vectors_written(arch, code) & vector
			       : origins_changed(arch, &at->insn) >> reg & 1;
		if (!is_changed && !(at->is_switch && body->has_unknown_targets))
			flow_add_successors(&flow, at);
	}
	return false;
}
