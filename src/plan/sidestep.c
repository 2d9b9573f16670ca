#include "plan/sidestep.h"

#include "fetch/pausing.h"

#define MAX_STEPS 12

static bool stores_in_frame(const struct body *body, const struct body_insn *at)
{
	const struct insn_address *to = &at->insn.address;
	struct frame_row row;

	if (!to->known || !at->insn.store_size)
		return false;
	return to->base == body->module->elf->arch->sp ||
	       (cfi_find(module_frames(body->module), at->vaddr, &row) &&
		row.cfa.kind == FRAME_IN_REGISTER && row.cfa.reg == to->base);
}

/* A store into the frame changes no global and no other slot. A pointer may lead anywhere. */
static bool may_overwrite(const struct body *body, const struct body_insn *at,
			  const struct fetch *f)
{
	const struct insn *insn = &at->insn;
	const struct insn_address *to = &insn->address;

	if (f->root != FETCH_REGISTER)
		return f->depth || !stores_in_frame(body, at);
	if (!f->depth)
		return false;
	if (f->depth > 1 || !to->known || !insn->store_size || to->base != f->reg)
		return true;
	return to->offset < (int64_t)f->offsets[0] + f->size &&
	       f->offsets[0] < to->offset + insn->store_size;
}

static bool changes(const struct body *body, const struct body_insn *at, const struct fetch *f)
{
	const struct arch *arch = body->module->elf->arch;
	const struct insn *insn = &at->insn;

	if (f->root == FETCH_REGISTER && (f->reg == arch->pc || insn->regs_written >> f->reg & 1))
		return true;
	return insn->writes_memory && may_overwrite(body, at, f);
}

bool sidestep_disturbs_pause(const struct body *body, const struct body_insn *at,
			     const struct program *program, const struct trap *trap)
{
	const struct elf *elf = body->module->elf;

	for (int at_entry = 0; at_entry < 2; at_entry++) {
		struct pausing_reads reads = pausing_reads(program, elf->arch, at_entry);

		if (trap->roles & (at_entry ? TRAP_ENTRY : TRAP_MAY_HIT) &&
		    pausing_is_disturbed(&reads, elf->arch, &at->insn,
					 elf_bytes_at(elf, at->vaddr)))
			return true;
	}
	return false;
}

static bool keeps_fetches(const struct body *body, const struct body_insn *at,
			  const struct program *program, const struct trap *trap)
{
	for (size_t i = 0; i < program->n_fetches; i++) {
		const struct fetch *f = &program->fetches[i];

		if (trap->roles & (f->at_entry ? TRAP_ENTRY : ~(unsigned)TRAP_ENTRY) &&
		    changes(body, at, f))
			return false;
	}
	return !trap->frame.size || !changes(body, at, &trap->frame);
}

static bool can_cross(const struct body *body, const struct body_insn *at,
		      const struct program *program, const struct trap *trap)
{
	return keeps_fetches(body, at, program, trap) &&
	       !sidestep_disturbs_pause(body, at, program, trap);
}

/* Forward it passes only nops: a hit must be seen even if the site's instruction crashes. */
static const struct body_insn *neighbour(const struct body *body, const struct body_insn *site,
					 const struct program *program, const struct trap *trap)
{
	const struct body_insn *at = site;

	for (int n = 0;
	     at && n < MAX_STEPS && at->insn.kind == INSN_NOP && can_cross(body, at, program, trap);
	     n++) {
		at = body_next_in_step(body, at);
		if (at && !body_avoids(body, at))
			return at;
	}
	at = site;
	for (int n = 0; n < MAX_STEPS; n++) {
		at = body_previous_in_step(body, at);
		if (!at || !can_cross(body, at, program, trap))
			break;
		if (!body_avoids(body, at))
			return at;
	}
	return NULL;
}

void sidestep_trap(const struct body *body, const struct program *program, struct trap *trap)
{
	const struct body_insn *site = body_insn_at(body, trap->vaddr);
	const struct body_insn *to = site && body_avoids(body, site) && !trap->is_kernel_return &&
						     !(trap->roles & (TRAP_RETURNED | TRAP_OUTSIDE))
					     ? neighbour(body, site, program, trap)
					     : NULL;

	if (to) {
		trap->file_offset += to->vaddr - trap->vaddr;
		trap->vaddr = to->vaddr;
	}
}

static bool has_trap_at(const struct plan *plan, uint64_t vaddr)
{
	for (size_t i = 0; i < plan->traps.n; i++)
		if (plan->traps.at[i].vaddr == vaddr && !plan->traps.at[i].is_kernel_return)
			return true;
	return false;
}

/* A pause takes general registers from the hit. A call or a push stores below every object. */
static bool spoils_pause(const struct body *body, const struct body_insn *at,
			 const struct program *program)
{
	const struct elf *elf = body->module->elf;
	struct pausing_reads reads = pausing_reads(program, elf->arch, false);

	reads.regs = 0;
	return at->insn.kind == INSN_PLAIN && !(at->insn.regs_written >> elf->arch->sp & 1) &&
	       pausing_is_disturbed(&reads, elf->arch, &at->insn, elf_bytes_at(elf, at->vaddr));
}

void sidestep_ahead_of_pause(const struct body *body, struct plan *plan)
{
	for (struct trap *trap = plan->traps.at; trap < plan->traps.at + plan->traps.n; trap++) {
		const struct body_insn *at = body_insn_at(body, trap->vaddr);

		if (trap->roles != TRAP_HIT || plan->is_return || !at ||
		    !spoils_pause(body, at, &plan->program))
			continue;
		at = body_previous_in_step(body, at);
		if (!at || body_avoids(body, at) || has_trap_at(plan, at->vaddr) ||
		    !keeps_fetches(body, at, &plan->program, trap) ||
		    (plan->is_go &&
		     at->insn.regs_written >> body->module->elf->arch->goroutine_reg & 1))
			continue;
		trap->file_offset -= at->insn.length;
		trap->vaddr = at->vaddr;
		trap->is_ahead = true;
	}
}

void sidestep_plan(struct plan *plan, struct bodies *cache)
{
	struct err ignored;

	for (size_t i = 0; i < plan->traps.n; i++) {
		struct trap moved = plan->traps.at[i];
		const struct body *body = body_around(cache, plan->module, moved.vaddr, &ignored);

		if (body)
			sidestep_trap(body, &plan->program, &moved);
		/* The order of two traps at one address is not known. */
		if (!has_trap_at(plan, moved.vaddr))
			plan->traps.at[i] = moved;
	}
}
