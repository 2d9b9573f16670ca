/* locate_global.c - where a global variable lives at run time. */
#include "probe/locate.h"

static node read_slot(struct locator *l, const struct elf_reloc *slot)
{
	return build_read(l->evaluator.builder, build_address(l->evaluator.builder, slot->vaddr),
			  8);
}

/* A library reaches what it exports through its GOT, since the program may hold the live copy. */
node locate_address(struct evaluator *ev, uint64_t vaddr)
{
	struct locator *l = (struct locator *)ev;
	struct module *m = l->site->module;
	const struct elf_segment *segment = elf_segment_at(m->elf, vaddr);
	size_t n = 0;

	/* The linker leaves 0 or -1 for what it dropped. */
	if (!segment || !vaddr)
		return vaddr && elf_segment_at(m->elf, vaddr - 1)
			       ? build_address(ev->builder, vaddr)
			       : build_missing(ev->builder, VALUE_OPTIMIZED_OUT);

	const struct elf_reloc *relocs = m->elf->is_library ? elf_relocs(m->elf, &n) : NULL;
	for (size_t i = 0; i < n; i++) {
		struct symbol_list named = { 0 };

		if (relocs[i].kind != ELF_RELOC_GOT || !relocs[i].symbol)
			continue;
		symbols_named(module_symbols(m), relocs[i].symbol, ev->builder->arena, &named);
		for (size_t j = 0; j < named.n; j++) {
			const struct symbol *s = named.at[j];

			if (s->is_exported && s->kind == SYMBOL_DATA && vaddr - s->vaddr < s->size)
				return build_with(ev->builder, OP_ADD, read_slot(l, &relocs[i]),
						  vaddr - s->vaddr);
		}
	}
	return build_address(ev->builder, vaddr);
}

node locate_symbol(struct locator *l, const struct symbol *symbol, const char *name)
{
	size_t n;

	if (symbol)
		return symbol->kind == SYMBOL_TLS
			       ? build_missing(l->evaluator.builder, VALUE_THREAD_LOCAL)
			       : locate_address(&l->evaluator, symbol->vaddr);

	const struct elf_reloc *relocs = elf_relocs(l->site->module->elf, &n);
	for (size_t i = 0; i < n; i++) {
		if (!relocs[i].symbol || !str_equal(relocs[i].symbol, name) || relocs[i].addend)
			continue;
		if (relocs[i].kind == ELF_RELOC_GOT)
			return read_slot(l, &relocs[i]);
	}
	return build_missing(l->evaluator.builder, VALUE_OPTIMIZED_OUT);
}

struct place locate_declared(struct locator *l, const struct die *variable)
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
	return place_in_memory(b, locate_symbol(l, symbol, name));
}
