#include "plan/kprobe.h"

#include "code/address.h"
#include "demangle/clone_suffix.h"

/* Every process on the host pays for a kprobe, so a glob must be narrower than in a program. */
#define DEFAULT_MAX_SITES 128

bool kprobe_check_point(const struct module *m, const struct spec *spec, struct err *e)
{
	if (!m->elf->stand_in_code.n ||
	    (spec->function && (spec->place == SPEC_ENTRY || spec->place == SPEC_RETURN)))
		return true;
	err_set(e, ERR_UNSUPPORTED,
		"the kernel describes only its functions' entries and returns, and no lines or "
		"offsets");
	return err_remedy(e, "name the kernel's debug file with --vmlinux, or a program with -x");
}

/* Nothing in the kernel unwinds its stack or moves it, so a kretprobe is safe. Its exits are not
 * known from a file, since it rewrites them as it boots. */
bool kprobe_adapt_options(const struct module *m, const struct spec *spec,
			  struct plan_options *options, struct err *e)
{
	options->wants_uretprobes = true;
	options->may_slide = options->may_return_in_callers = false;
	options->sites.no_inlines |= spec->place == SPEC_RETURN;
	options->max_sites = options->max_sites ? options->max_sites : DEFAULT_MAX_SITES;
	return kprobe_check_point(m, spec, e);
}

/* The kernel checks only that a symbol starts there, and would overwrite a word of the stack that
 * is no return address. */
bool kprobe_check_site(const struct site *site, bool is_return, struct err *e)
{
	const struct symbol *symbol = address_symbol(site->module, site->vaddr);

	if (!is_return || (site->is_entry && symbol && !clone_suffix_parse(symbol->name).is_cold))
		return true;
	err_set(e, ERR_UNSAFE, "no call enters %s, so it has no return",
		symbol ? symbol->name : "that address");
	return err_remedy(e, "probe the return of the function that it is a part of");
}

static void place_fetch(struct fetch *f, uint64_t slide)
{
	if (f->root != FETCH_GLOBAL)
		return;
	f->root = FETCH_ABSOLUTE;
	f->address += slide;
}

void kprobe_place_traps(struct plan *plan)
{
	for (size_t i = 0; i < plan->program.n_fetches; i++)
		place_fetch(&plan->program.fetches[i], plan->module->slide);
	for (size_t i = 0; i < plan->program.n_fields; i++)
		place_fetch(&plan->program.values[i].direct.fetch, plan->module->slide);
	for (size_t i = 0; i < plan->traps.n; i++)
		plan->traps.at[i].file_offset = plan->traps.at[i].vaddr + plan->module->slide;
}

void kprobe_explain_untyped(const struct site *site, struct err *e)
{
	const struct symbol *symbol = address_symbol(site->module, site->vaddr);
	struct symbol_list namesakes = { 0 };
	struct arena scratch = { 0 };

	if (!symbol || site->scopes.n || !site->module->elf->stand_in_code.n)
		return;
	symbols_named(module_symbols(site->module), symbol->name, &scratch, &namesakes);
	if (clone_suffix_parse(symbol->name).is_clone)
		err_format_remedy(e,
				  "the compiler made %s of it, whose parameters BTF does not "
				  "give; name the kernel's debug file with --vmlinux",
				  symbol->name);
	else if (namesakes.n > 1)
		err_format_remedy(e,
				  "%zu functions have that name, and BTF does not say which it "
				  "describes; read $arg1 and so on, or use --vmlinux",
				  namesakes.n);
	else
		err_format_remedy(e, "this kernel has no BTF for it; read $arg1 and so on, or name "
				     "the kernel's debug file with --vmlinux");
	arena_free(&scratch);
}
