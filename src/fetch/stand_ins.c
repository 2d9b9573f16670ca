#include "fetch/stand_ins.h"

#define CALLERS_STACK_BYTES 512
#define NEAR_FRAME_POINTER 128 /* where unoptimised code has its scalars */

static bool is_callee_saved(const struct arch *arch, unsigned reg)
{
	return reg < ARCH_MAX_REGS && arch->callee_saved >> reg & 1 && reg != arch->sp;
}

void stand_ins_offer(struct lowering *l, struct locator *at)
{
	struct builder *b = l->builder;
	struct frame_row row;

	if (at->evaluator.entry != ENTRY_BY_COMPANION ||
	    !cfi_find(module_frames(at->site->module), at->vaddr, &row))
		return;

	node cfa = variable_cfa(at);
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++) {
		if (!is_callee_saved(b->elf->arch, reg) || !stand_ins_are_safe(at->site))
			continue;
		node word = builder_register(b, reg);
		if (row.regs[reg].kind == FRAME_AT_OFFSET)
			word = builder_read(
				b, builder_with(b, OP_ADD, cfa, (uint64_t)row.regs[reg].offset), 8);
		lower_offer_stand_in(l, word, PROGRAM_NONE);
	}
	lower_offer_stack_area(l, cfa, CALLERS_STACK_BYTES);
}

/* The caller's stack pointer is `shift` above that of the hit. */
static node base_of(struct builder *b, unsigned base, uint64_t shift)
{
	const struct arch *arch = b->elf->arch;
	node sp = builder_with(b, OP_ADD, builder_register(b, arch->sp), shift);

	if (base == ARCH_NO_REG)
		return builder_address(b, 0);
	if (base != arch->pc)
		return base == arch->sp ? sp : builder_register(b, base);
	return arch->link != ARCH_NO_REG ? builder_register(b, arch->link)
					 : builder_read(b, builder_with(b, OP_SUB, sp, 8), 8);
}

/* A probe on a return instruction sees the return address still on the stack, and a uretprobe does
 * not. Which one is used is decided later, so an address in the stack is offered for both. */
static void offer_source(struct lowering *l, struct argument_source source, node pointer)
{
	struct builder *b = l->builder;
	const struct arch *arch = b->elf->arch;
	bool is_by_stack = source.base == arch->sp || source.base == arch->pc;

	for (uint64_t shift = 0; shift <= (is_by_stack ? arch->entry_cfa_offset : 0); shift += 8) {
		node word = builder_with(b, OP_ADD, base_of(b, source.base, shift),
					 (uint64_t)source.offsets[0]);

		for (size_t i = 1; i <= source.n_loads; i++)
			word = builder_with(b, OP_ADD, builder_read(b, word, 8),
					    (uint64_t)source.offsets[i]);
		lower_offer_stand_in(l, word, pointer);
	}
}

void stand_ins_offer_at_return(struct lowering *l, bool with_registers)
{
	struct builder *b = l->builder;
	const struct arch *arch = b->elf->arch;
	bool was_at_entry = b->at_entry;

	b->at_entry = false;
	lower_offer_stack_area(l, builder_register(b, arch->sp), CALLERS_STACK_BYTES);
	for (unsigned reg = 0; with_registers && reg < ARCH_MAX_REGS; reg++)
		if (is_callee_saved(arch, reg))
			lower_offer_stand_in(l, builder_register(b, reg), PROGRAM_NONE);
	if (with_registers)
		lower_offer_stack_area(
			l,
			builder_with(b, OP_SUB, builder_register(b, arch->fp), NEAR_FRAME_POINTER),
			NEAR_FRAME_POINTER);
	b->at_entry = was_at_entry;
}

/* Where the function keeps what came in `reg`, or what lies at `place`, counted from the CFA. */
static bool find_own_slot(struct locator *entry, struct place place, unsigned reg, int64_t *offset)
{
	struct builder *b = entry->evaluator.builder;
	uint64_t slot, cfa;
	node address;

	if (place_address(b, place, 8, &address) &&
	    builder_split(b, address, &slot) == builder_split(b, variable_cfa(entry), &cfa)) {
		*offset = (int64_t)(slot - cfa);
		return true;
	}
	if (reg == ARCH_NO_REG || !entry->site->scopes.n)
		return false;

	struct prologue prologue = prologue_read(entry->body, &entry->site->scopes.at[0],
						 entry->body->entry, b->arena);
	for (size_t i = 0; i < prologue.stores.n; i++) {
		*offset = prologue.stores.at[i].cfa_offset;
		if (prologue.stores.at[i].entry_reg == reg && prologue.stores.at[i].has_cfa_offset)
			return true;
	}
	return false;
}

void stand_ins_offer_for_parameter(struct lowering *l, struct locator *entry, struct place place,
				   const struct call_arguments *calls)
{
	struct builder *b = l->builder;
	struct argument_source slot = { .base = b->elf->arch->sp, .n_loads = 1 };
	node pointer = place_word(b, place, 64);
	unsigned reg = ARCH_NO_REG;
	int64_t addend;

	if (builder_status(b, pointer) || !stand_ins_are_safe(entry->site))
		return;
	if (place.n && place.at->kind == PIECE_WORD)
		builder_as_register(b, place.at->word, &reg, &addend);

	bool has_slot = find_own_slot(entry, place, reg, slot.offsets), was_at_entry = b->at_entry;
	b->at_entry = false;
	if (has_slot)
		offer_source(l, slot, pointer);
	if (reg < ARCH_MAX_REGS) {
		lower_offer_stand_in(l, builder_register(b, reg), pointer);
		for (size_t i = 0; calls && i < calls->by_register[reg].n; i++)
			offer_source(l, calls->by_register[reg].at[i], pointer);
	}
	b->at_entry = was_at_entry;
}
