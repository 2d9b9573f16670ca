#include "code/call_arguments.h"

#define MAX_CALLS 64
#define MAX_STEPS_BACK 32

static bool outlives_call(const struct arch *arch, unsigned reg)
{
	return reg == ARCH_NO_REG || reg == arch->sp || (reg < 64 && arch->callee_saved >> reg & 1);
}

/* Restates `source` in terms of the registers before `insn`, which writes its base. */
static bool step_back(const struct insn *insn, struct argument_source *source)
{
	if (insn->copy_to == source->base) {
		source->base = insn->copy_from;
		source->offset += insn->copy_addend;
	} else if (insn->constant_to == source->base) {
		source->base = ARCH_NO_REG;
		source->offset += (int64_t)insn->constant;
	} else if (insn->address.known && !insn->writes_memory && !source->is_loaded &&
		   !source->offset) {
		*source = (struct argument_source){ .base = insn->address.base,
						    .is_loaded = true,
						    .offset = insn->address.offset };
	} else {
		return false;
	}
	return true;
}

static bool find_source(const struct body *caller, const struct body_insn *call, unsigned reg,
			struct argument_source *source)
{
	const struct arch *arch = caller->module->elf->arch;
	const struct body_insn *at = call;
	int64_t pushed = 0; /* how far the stack pointer moves between `at` and the call */

	*source = (struct argument_source){ .base = (uint8_t)reg };
	while (!outlives_call(arch, source->base)) {
		if (at == caller->at || call - at == MAX_STEPS_BACK)
			return false;
		at--;
		if (at->insn.copy_to == arch->sp && at->insn.copy_from == arch->sp)
			pushed += at->insn.copy_addend;
		else if (source->base >= 64 || (at->insn.regs_written >> source->base & 1 &&
						!step_back(&at->insn, source)))
			return false;
	}
	if (source->base == arch->sp)
		source->offset -= pushed;
	return true;
}

static void add_source(struct argument_sources *all, struct argument_source one)
{
	for (size_t i = 0; i < all->n; i++)
		if (all->at[i].base == one.base && all->at[i].is_loaded == one.is_loaded &&
		    all->at[i].offset == one.offset)
			return;
	if (all->n < COUNT(all->at))
		all->at[all->n++] = one;
}

const struct call_arguments *call_arguments_find(struct references *r, struct bodies *cache,
						 const struct body *callee, struct arena *a)
{
	const struct arch *arch = callee->module->elf->arch;
	struct call_arguments *found = ARENA_NEW(a, struct call_arguments);
	struct call_sites calls = { 0 };
	struct argument_source source;
	struct err ignored;

	call_sites_find(r, cache, callee, a, &calls);
	for (size_t i = 0; i < MIN(calls.n, MAX_CALLS); i++) {
		const struct body *caller =
			body_around(cache, callee->module, calls.at[i].vaddr, &ignored);
		const struct body_insn *call =
			caller ? body_insn_at(caller, calls.at[i].vaddr) : NULL;

		for (size_t k = 0; call && k < arch->n_arg_regs; k++)
			if (find_source(caller, call, arch->arg_regs[k], &source))
				add_source(&found->by_register[arch->arg_regs[k]], source);
	}
	return found;
}
