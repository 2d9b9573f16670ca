#include "plan/parts.h"

#include "demangle/clone_suffix.h"
#include "demangle/demangle.h"

#define MAX_STEPS 16

/* The site of the function that the symbol is a part of, or NULL. */
static const struct site *find_whole(const struct symbol *symbol, const struct site_list *sites,
				     struct arena *a)
{
	struct symname parsed = clone_suffix_parse(symbol->name);
	struct demangled demangled;

	if (!parsed.is_part || parsed.is_cold)
		return NULL;

	const char *name = arena_strndup(a, symbol->name, parsed.length);
	if (demangle(name, a, &demangled))
		name = demangled.name;
	for (size_t i = 0; i < sites->n; i++)
		if (sites->at[i].func && str_equal(sites->at[i].func, name))
			return &sites->at[i];
	return NULL;
}

void parts_find(const struct site_list *sites, const struct spec *spec, struct arena *a,
		struct site_list *out)
{
	struct module *m = sites->at[0].module;
	struct spec by_symbol = *spec;
	struct err ignored;
	size_t n;
	const struct symbol *all = symbols_all(module_symbols(m), &n);

	for (const struct symbol *symbol = all; symbol < all + n; symbol++) {
		struct site_list found = { 0 };
		const struct site *whole =
			strstr(symbol->name, ".part.") ? find_whole(symbol, sites, a) : NULL;

		if (!whole)
			continue;
		by_symbol.function = symbol->name;
		site_find(m, &by_symbol, &(struct site_options){ .no_inlines = true }, a, &found,
			  &ignored);
		for (struct site *site = found.at; site < found.at + found.n; site++) {
			site->func = symbol->name;
			site->base_name = whole->base_name;
			if (site->vaddr == symbol->vaddr)
				*ARENA_PUSH(a, out) = *site;
		}
	}
}

bool parts_belongs_to(const struct site *part, const struct site *site)
{
	return part->base_name && site->base_name && str_equal(part->base_name, site->base_name);
}

bool parts_is_all_of_copy(const struct site *part, const struct site *site, struct bodies *cache)
{
	struct err ignored;
	const struct body *b = body_around(cache, site->module, site->vaddr, &ignored);
	bool is_copy = site->is_inlined && parts_belongs_to(part, site);
	const struct body_insn *at = b && is_copy ? body_insn_at(b, site->vaddr) : NULL;

	for (int n = 0; at && n < MAX_STEPS; n++) {
		enum insn_kind kind = at->insn.kind;

		if (at->insn.target == part->vaddr)
			return kind == INSN_CALL || kind == INSN_JUMP;
		at = kind == INSN_JUMP                        ? body_jump_target(b, at)
		     : kind == INSN_PLAIN || kind == INSN_NOP ? body_fall_through(b, at)
							      : NULL;
	}
	return false;
}

static bool has_effect(const struct body *b, const struct insn *insn)
{
	return insn->writes_memory || insn->kind == INSN_CALL || insn->kind == INSN_INDIRECT_CALL ||
	       insn->kind == INSN_INDIRECT_JUMP || (insn->target && !body_covers(b, insn->target));
}

struct first_half parts_first_half(const struct site *part, const struct site_list *sites,
				   struct bodies *cache)
{
	const struct arch *arch = part->module->elf->arch;
	struct err ignored;

	for (const struct site *site = sites->at; site < sites->at + sites->n; site++) {
		const struct body *b =
			site->is_entry && parts_belongs_to(part, site)
				? body_around(cache, site->module, site->vaddr, &ignored)
				: NULL;
		struct first_half half = { .keeps_arguments = true, .only_tests = true };
		bool calls_part = false;

		for (size_t i = 0; b && i < b->n; i++) {
			const struct insn *insn = &b->at[i].insn;

			calls_part |= insn->target == part->vaddr;
			if (insn->target == part->vaddr)
				continue;
			half.only_tests &= !has_effect(b, insn);
			for (size_t k = 0; k < arch->n_arg_regs; k++)
				half.keeps_arguments &=
					!(insn->regs_written >> arch->arg_regs[k] & 1);
		}
		if (calls_part)
			return half;
	}
	return (struct first_half){ 0 };
}
