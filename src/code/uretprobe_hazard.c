/* uretprobe_hazard.c - when the kernel's return probe, which replaces the return address, does
 * harm. */
#include "code/address.h"
#include "code/exits.h"

#define MAX_SEARCHED 48

#define THROWS "can throw C++ exceptions"
#define RUST "is written in Rust, whose panics unwind the stack"
#define UNWINDS "can unwind the stack"
#define SWITCHES "can switch stacks"
#define LOADS "can load code at run time"

static const struct {
	const char *symbol, *reason;
	bool is_loading;
} file_hazards[] = {
	{ "rust_eh_personality", RUST },
	{ "rust_begin_unwind", RUST },
	{ "__gxx_personality_v0", THROWS },
	{ "__cxa_throw", THROWS },
	{ "_Unwind_RaiseException", UNWINDS },
	{ "_Unwind_Resume", UNWINDS },
	{ "_Unwind_ForcedUnwind", UNWINDS },
	{ "_Unwind_Backtrace", UNWINDS },
	{ "backtrace", UNWINDS },
	{ "unw_backtrace", UNWINDS },
	{ "unw_step", UNWINDS },
	{ "_ULx86_64_step", UNWINDS },
	{ "_ULaarch64_step", UNWINDS },
	{ "pthread_cancel", UNWINDS },
	{ "pthread_exit", UNWINDS },
	{ "swapcontext", SWITCHES },
	{ "setcontext", SWITCHES },
	{ "makecontext", SWITCHES },
	{ "sigaltstack", SWITCHES },
	{ "jump_fcontext", SWITCHES },
	{ "co_switch", SWITCHES },
	{ "coro_transfer", SWITCHES },
	{ "coroutine_transfer", SWITCHES },
	{ "lj_vm_resume", SWITCHES },
	{ "__morestack", SWITCHES },
	{ "dlopen", LOADS, true },
	{ "dlmopen", LOADS, true },
};

static const char *const cxx_libraries[] = { "libstdc++.", "libc++.", "libc++abi." };

/* They keep their return address, return twice, or look at who called them. */
static const char *const self_aware[] = {
	"setjmp",     "sigsetjmp",   "vfork",     "clone",           "clone3", "getcontext",
	"setcontext", "swapcontext", "dlopen",    "dlmopen",         "dlsym",  "dlvsym",
	"mcount",     "fentry__",    "backtrace", "dl_iterate_phdr",
};

static bool has_symbol(struct symbols *symbols, const char *name, struct arena *a)
{
	struct symbol_list defined = { 0 };

	symbols_named(symbols, name, a, &defined);
	return defined.n || symbols_imports(symbols, name);
}

const char *exits_file_hazard(struct module *m, bool may_load, struct arena *a)
{
	struct symbols *symbols = module_symbols(m);
	const char *file = path_base(m->path);
	size_t n_symbols;

	if (address_file_is_go(m))
		return arena_printf(a, "%s is written in Go, which moves its stacks", file);
	for (size_t i = 0; i < COUNT(file_hazards); i++)
		if ((may_load || !file_hazards[i].is_loading) &&
		    has_symbol(symbols, file_hazards[i].symbol, a))
			return arena_printf(a, "%s %s (%s)", file, file_hazards[i].reason,
					    file_hazards[i].symbol);
	for (size_t i = 0; i < m->elf->needed.n; i++)
		for (size_t j = 0; j < COUNT(cxx_libraries); j++)
			if (str_starts(m->elf->needed.at[i], cxx_libraries[j]))
				return arena_printf(a, "%s " THROWS " (%s)", file,
						    m->elf->needed.at[i]);
	if (elf_section(m->elf, ".gcc_except_table"))
		return arena_printf(a, "%s has exception tables", file);
	symbols_all(symbols, &n_symbols);
	if (!n_symbols && !m->elf->needed.n)
		return arena_printf(a, "%s has no symbols that show what it does", file);
	return NULL;
}

static bool is_self_aware(const char *name)
{
	name += strspn(name, "_");
	for (size_t i = 0; i < COUNT(self_aware); i++)
		if (str_equal(name, self_aware[i]))
			return true;
	return false;
}

static bool has_name(const struct symbol_list *names, const char *name)
{
	for (size_t i = 0; i < names->n; i++)
		if (str_equal(names->at[i]->name, name))
			return true;
	return false;
}

static bool touches_return_address(const struct body *b, const struct body_insn *at,
				   struct frame_row *row)
{
	const struct arch *arch = b->module->elf->arch;
	const struct insn_address *address = &at->insn.address;

	if (arch->link != ARCH_NO_REG)
		return at->insn.copy_from == arch->link;
	if (!address->known || (address->base != arch->sp && address->base != arch->fp))
		return false;
	if ((at->vaddr < row->start || at->vaddr >= row->end) &&
	    !cfi_find(module_frames(b->module), at->vaddr, row)) {
		*row = (struct frame_row){ 0 };
		return at->vaddr == b->entry && address->base == arch->sp && !address->offset;
	}
	return row->cfa.kind == FRAME_IN_REGISTER && row->cfa.reg == address->base &&
	       address->offset == row->cfa.offset - arch->entry_cfa_offset;
}

static bool loads_stack_pointer(const struct arch *arch, const struct insn *insn)
{
	return insn->kind == INSN_PLAIN && insn->regs_written == UINT64_C(1) << arch->sp &&
	       insn->copy_to != arch->sp && insn->address.known && insn->address.base != arch->fp;
}

static const char *instruction_hazard(const struct body *b, const struct body_insn *at,
				      const struct symbol_list *names, struct frame_row *row)
{
	const struct insn *insn = &at->insn;
	bool leaves = insn->target && !body_covers(b, insn->target);
	const char *callee = leaves ? address_callee_name(b->module, insn->target) : NULL;

	if (insn->kind == INSN_CALL &&
	    (insn->target == b->entry || (callee && has_name(names, callee))))
		return "calls itself, and the kernel sees only 64 returns deep";
	if (insn->kind != INSN_CALL && callee && is_self_aware(callee))
		return "jumps to a function that uses its return address";
	if (touches_return_address(b, at, row))
		return "uses its own return address";
	return loads_stack_pointer(b->module->elf->arch, insn) ? "switches stacks" : NULL;
}

static const char *function_hazard(const struct body *b, struct arena *a)
{
	struct module *m = b->module;
	struct symbol_list names = { 0 };
	struct frame_row row = { 0 };

	if (b->is_go)
		return "is written in Go, which moves its stacks";
	if (b->is_fragment || b->entry == m->elf->entry ||
	    (cfi_find(module_frames(m), b->entry, &row) &&
	     (!address_row_is_entry(m, &row) ||
	      (row.return_reg < ARCH_MAX_REGS &&
	       row.regs[row.return_reg].kind == FRAME_UNDEFINED))))
		return "is not entered by a call";
	symbols_starting_at(module_symbols(m), b->entry, a, &names);
	for (size_t i = 0; i < names.n; i++)
		if (is_self_aware(names.at[i]->name))
			return "uses its own return address";

	const char *hazard = NULL;
	row = (struct frame_row){ 0 };
	for (size_t i = 0; i < b->n && !hazard; i++)
		hazard = instruction_hazard(b, &b->at[i], &names, &row);
	return hazard;
}

const char *exits_function_hazard(const struct body *b, struct arena *a)
{
	const char *hazard = function_hazard(b, a);

	return hazard ? arena_printf(a, "%s %s", address_label(b->module, b->entry, a), hazard)
		      : NULL;
}

bool exits_may_recurse(struct bodies *cache, const struct body *b)
{
	uint64_t entries[MAX_SEARCHED] = { b->entry };
	struct err ignored;

	for (size_t done = 0, n = 1; done < n; done++) {
		const struct body *caller = body_around(cache, b->module, entries[done], &ignored);

		for (size_t i = 0; caller && i < caller->n; i++) {
			uint64_t target = caller->at[i].insn.target;
			size_t known = 0;

			if (!target || body_covers(caller, target))
				continue;
			if (target == b->entry)
				return true;
			while (known < n && entries[known] != target)
				known++;
			if (known == n && n < MAX_SEARCHED && !address_is_plt(b->module, target))
				entries[n++] = target;
		}
	}
	return false;
}
