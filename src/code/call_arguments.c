#include "code/call_arguments.h"

#define MAX_CALLS 64
#define MAX_STEPS_BACK 32

static bool outlives_call(const struct arch *arch, unsigned reg)
{
	return reg == ARCH_NO_REG || reg == arch->sp || (reg < 64 && arch->callee_saved >> reg & 1);
}

static bool load_base_from(struct insn_address address, struct argument_source *source)
{
	if (!address.known || source->n_loads == CALL_ARGUMENTS_MAX_LOADS)
		return false;
	memmove(source->offsets + 1, source->offsets, ++source->n_loads * sizeof(*source->offsets));
	source->base = address.base;
	source->offsets[0] = address.offset;
	return true;
}

/* If `insn` puts the base of `source` away for after the call, that copy becomes the base. */
static void take_kept_copy(const struct arch *arch, const struct insn *insn, uint64_t spoiled,
			   struct argument_source *source)
{
	if (insn->copy_from == source->base && insn->copy_to < 64 &&
	    (arch->callee_saved & ~spoiled) >> insn->copy_to & 1) {
		source->base = insn->copy_to;
		source->offsets[0] -= insn->copy_addend;
	} else if (insn->stored_reg == source->base && insn->store_size == 8 &&
		   insn->copy_to != arch->sp &&
		   (insn->address.base == arch->sp || insn->address.base == arch->fp)) {
		load_base_from(insn->address, source);
	}
}

/* Restates `source` in terms of the registers before `insn`, which writes its base. */
static bool step_back(const struct insn *insn, struct argument_source *source)
{
	if (insn->copy_to == source->base) {
		source->base = insn->copy_from;
		source->offsets[0] += insn->copy_addend;
	} else if (insn->constant_to == source->base) {
		source->base = ARCH_NO_REG;
		source->offsets[0] += (int64_t)insn->constant;
	} else {
		return !insn->writes_memory && load_base_from(insn->address, source);
	}
	return true;
}

static bool find_source(const struct body *caller, const struct body_insn *call, unsigned reg,
			struct argument_source *source)
{
	const struct arch *arch = caller->module->elf->arch;
	const struct body_insn *at = call;
	int64_t pushed = 0;   /* how far the stack pointer moves between `at` and the call */
	uint64_t spoiled = 0; /* the registers that change on the way */

	*source = (struct argument_source){ .base = (uint8_t)reg };
	while (!outlives_call(arch, source->base)) {
		if (source->base >= 64 || at == caller->at || call - at == MAX_STEPS_BACK)
			return false;
		at--;
		if (at->insn.copy_to == arch->sp && at->insn.copy_from == arch->sp)
			pushed += at->insn.copy_addend;
		else if (!(at->insn.regs_written >> source->base & 1))
			take_kept_copy(arch, &at->insn, spoiled, source);
		else if (!step_back(&at->insn, source))
			return false;
		spoiled |= at->insn.regs_written;
	}
	if (source->base == arch->sp)
		source->offsets[0] -= pushed;
	return true;
}

static void add_source(struct argument_sources *all, struct argument_source one)
{
	for (size_t i = 0; i < all->n; i++)
		if (all->at[i].base == one.base && all->at[i].n_loads == one.n_loads &&
		    !memcmp(all->at[i].offsets, one.offsets, sizeof(one.offsets)))
			return;
	if (all->n < COUNT(all->at))
		all->at[all->n++] = one;
}

static void add_calls(struct call_arguments *found, struct bodies *cache, struct module *m,
		      const struct call_sites *calls, bool is_callees_file)
{
	const struct arch *arch = m->elf->arch;
	struct argument_source source;
	struct err ignored;

	for (size_t i = 0; i < MIN(calls->n, MAX_CALLS); i++) {
		const struct body *caller = body_around(cache, m, calls->at[i].vaddr, &ignored);
		const struct body_insn *call =
			caller ? body_insn_at(caller, calls->at[i].vaddr) : NULL;

		for (size_t k = 0; call && k < arch->n_arg_regs; k++) {
			if (!find_source(caller, call, arch->arg_regs[k], &source))
				continue;
			if (source.base == ARCH_NO_REG && !is_callees_file) {
				source.base = arch->pc;
				source.offsets[0] -= (int64_t)(call->vaddr + call->insn.length);
			}
			add_source(&found->by_register[arch->arg_regs[k]], source);
		}
	}
}

const struct call_arguments *call_arguments_find(struct references *r, struct bodies *cache,
						 const struct body *callee,
						 struct module_list files, struct arena *a)
{
	struct call_arguments *found = ARENA_NEW(a, struct call_arguments);
	struct call_sites calls = { 0 };

	/* A library's function is mostly called from outside, so those calls get their places
	 * first. */
	for (size_t i = 0; i < files.n; i++) {
		struct references theirs = { 0 };
		struct bodies decoded = { 0 };

		if (call_sites_of_import(&theirs, &decoded, files.at[i], callee->module,
					 callee->entry, false, a, &calls))
			add_calls(found, &decoded, files.at[i], &calls, false);
		bodies_free(&decoded);
		call_sites_free_references(&theirs);
	}
	call_sites_find(r, cache, callee, a, &calls);
	add_calls(found, cache, callee->module, &calls, true);
	return found;
}
