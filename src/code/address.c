#include "code/address.h"

#include <inttypes.h>

#include "base/sort.h"

/* Small facts about an address in a binary, for those who follow its instructions. */

#define MAX_STUB_INSNS 4

struct bytes address_at(const struct module *m, uint64_t vaddr)
{
	const struct elf_segment *segment = elf_segment_at(m->elf, vaddr);

	return segment && segment->flags & PF_X ? elf_bytes_at(m->elf, vaddr) : (struct bytes){ 0 };
}

const struct elf_reloc *address_reloc_at(struct module *m, uint64_t vaddr)
{
	size_t n;
	const struct elf_reloc *relocs = elf_relocs(m->elf, &n);
	size_t at = SORT_COUNT_BEFORE(i, n, relocs[i].vaddr < vaddr);

	return at < n && relocs[at].vaddr == vaddr ? &relocs[at] : NULL;
}

static uint64_t address_named(struct module *m, const char *name)
{
	struct arena scratch = { 0 };
	struct symbol_list found = { 0 };

	symbols_named(module_symbols(m), name, &scratch, &found);
	uint64_t vaddr = found.n ? found.at[0]->vaddr : 0;
	arena_free(&scratch);
	return vaddr;
}

uint64_t address_pointer_at(struct module *m, uint64_t vaddr)
{
	const struct elf_reloc *reloc = address_reloc_at(m, vaddr);
	struct cursor c = cursor_at(elf_bytes_at(m->elf, vaddr), 0);

	if (!reloc)
		return cursor_u64(&c);
	if (reloc->kind == ELF_RELOC_RELATIVE)
		return (uint64_t)reloc->addend;
	return reloc->symbol && !reloc->addend ? address_named(m, reloc->symbol) : 0;
}

/* The relocation of the slot that a stub at `vaddr` jumps through. */
static const struct elf_reloc *stub_reloc(struct module *m, uint64_t vaddr)
{
	struct code_constants known = { 0 };
	uint64_t slot = 0;
	struct insn insn;

	for (int i = 0; i <= MAX_STUB_INSNS; i++, vaddr += insn.length) {
		if (!m->elf->arch->decode(address_at(m, vaddr), vaddr, &insn))
			break;
		uint64_t operand = address_step(&known, &insn).operand;

		slot = operand ? operand : slot;
		if (insn.kind == INSN_INDIRECT_JUMP)
			return address_reloc_at(m, slot);
		if (insn.kind != INSN_PLAIN && insn.kind != INSN_NOP)
			break;
	}
	return NULL;
}

bool address_is_plt(struct module *m, uint64_t vaddr)
{
	const struct elf_section *section = elf_section_at(m->elf, vaddr);

	if (section)
		return str_starts(section->name, ".plt") || str_equal(section->name, ".iplt");
	const struct elf_reloc *reloc = stub_reloc(m, vaddr);
	return reloc && (reloc->kind == ELF_RELOC_PLT || reloc->kind == ELF_RELOC_IFUNC);
}

const struct symbol *address_symbol(struct module *m, uint64_t vaddr)
{
	const struct symbol *symbol = symbols_covering(module_symbols(m), vaddr);

	return symbol && symbol->kind != SYMBOL_DATA ? symbol : NULL;
}

const char *address_callee_name(struct module *m, uint64_t vaddr)
{
	if (address_is_plt(m, vaddr)) {
		const struct elf_reloc *reloc = stub_reloc(m, vaddr);

		if (!reloc || reloc->kind != ELF_RELOC_IFUNC)
			return reloc ? reloc->symbol : NULL;
		vaddr = (uint64_t)reloc->addend;
	}
	const struct symbol *symbol = address_symbol(m, vaddr);
	return symbol && symbol->vaddr == vaddr ? symbol->name : NULL;
}

const char *address_label(struct module *m, uint64_t vaddr, struct arena *a)
{
	const struct symbol *symbol = address_symbol(m, vaddr);

	if (!symbol)
		return arena_printf(a, "0x%" PRIx64, vaddr);
	if (symbol->vaddr == vaddr)
		return symbol->name;
	return arena_printf(a, "%s+%" PRIu64, symbol->name, vaddr - symbol->vaddr);
}

bool address_row_is_entry(const struct module *m, const struct frame_row *row)
{
	const struct arch *arch = m->elf->arch;

	return row->cfa.kind == FRAME_IN_REGISTER && row->cfa.reg == arch->sp &&
	       row->cfa.offset == arch->entry_cfa_offset;
}

bool address_has_frame(struct module *m, uint64_t vaddr)
{
	struct frame_row row;

	return cfi_find(module_frames(m), vaddr, &row) && !address_row_is_entry(m, &row);
}

bool address_file_is_go(const struct module *m)
{
	return elf_section(m->elf, ".go.buildinfo") || elf_section(m->elf, ".gopclntab") ||
	       elf_section(m->elf, ".note.go.buildid");
}

bool address_is_go(struct module *m, uint64_t vaddr)
{
	if (!address_file_is_go(m))
		return false;

	const struct go_table *table = module_go_table(m);
	if (table)
		return vaddr >= table->text_start && vaddr < table->text_end;

	uint64_t start = address_named(m, "runtime.text"), end = address_named(m, "runtime.etext");
	if (start && end)
		return vaddr >= start && vaddr < end;

	const struct symbol *symbol = address_symbol(m, vaddr);
	return !symbol || strchr(symbol->name, '.');
}

struct code_reference address_step(struct code_constants *known, const struct insn *insn)
{
	struct code_reference out = { 0 };
	const struct insn_address *address = &insn->address;
	unsigned to = insn->constant_to;

	if (to != ARCH_NO_REG) {
		out.value = insn->constant;
	} else if (insn->copy_to != ARCH_NO_REG && known->of[insn->copy_from]) {
		to = insn->copy_to;
		out.value = known->of[insn->copy_from] + (uint64_t)insn->copy_addend;
	} else if (address->known || insn->indexed) {
		if (address->base == ARCH_NO_REG)
			out.operand = (uint64_t)address->offset;
		else if (known->of[address->base])
			out.operand = known->of[address->base] + (uint64_t)address->offset;
	}
	for (uint64_t left = insn->regs_written; left; left &= left - 1)
		known->of[__builtin_ctzll(left)] = 0;
	if (to != ARCH_NO_REG)
		known->of[to] = out.value;
	return out;
}

/* The implementations that an IFUNC's resolver chooses from. */

#define MAX_FOUND 256
#define MAX_TABLE_WORDS 128
#define MAX_HELPERS 16

struct ifunc_search {
	struct bodies *cache;
	struct module *m;
	uint64_t resolver;
	struct arena *arena;
	struct ifunc_list *out;
	struct ifunc_list tables, helpers;
};

static void add_once(struct ifunc_list *list, uint64_t vaddr, size_t limit, struct arena *a)
{
	for (size_t i = 0; i < list->n; i++)
		if (list->at[i] == vaddr)
			return;
	if (list->n < limit)
		*ARENA_PUSH(a, list) = vaddr;
}

static bool offer(struct ifunc_search *s, uint64_t vaddr)
{
	struct err ignored;

	if (!vaddr || vaddr == s->resolver || !address_at(s->m, vaddr).n ||
	    address_is_plt(s->m, vaddr))
		return false;
	const struct body *b = body_around(s->cache, s->m, vaddr, &ignored);
	if (!b || b->entry != vaddr || b->is_fragment)
		return false;
	add_once(s->out, vaddr, MAX_FOUND, s->arena);
	return true;
}

/* arm64 builds an address from a page, which by chance may be a function's too. */
static bool is_only_page(const struct body *b, const struct body_insn *at, uint64_t value)
{
	return b->module->elf->arch == &arch_arm64 && at->insn.constant_to != ARCH_NO_REG &&
	       value % 4096 == 0;
}

static void scan(struct ifunc_search *s, uint64_t function)
{
	struct code_constants known = { 0 };
	struct err ignored;
	const struct body *b = body_around(s->cache, s->m, function, &ignored);

	for (size_t i = 0; b && i < b->n; i++) {
		const struct insn *insn = &b->at[i].insn;
		struct code_reference reference = address_step(&known, insn);

		if (reference.value && !is_only_page(b, &b->at[i], reference.value) &&
		    !offer(s, reference.value))
			add_once(&s->tables, reference.value, MAX_FOUND, s->arena);
		if (reference.operand && insn->indexed)
			add_once(&s->tables, reference.operand, MAX_FOUND, s->arena);
		else if (reference.operand && insn->kind == INSN_PLAIN && !insn->writes_memory)
			offer(s, address_pointer_at(s->m, reference.operand));
		if (insn->target && !body_covers(b, insn->target) &&
		    !address_is_plt(s->m, insn->target))
			add_once(&s->helpers, insn->target, MAX_HELPERS, s->arena);
	}
}

static void scan_table(struct ifunc_search *s, uint64_t table)
{
	const struct symbol *symbol = symbols_covering(module_symbols(s->m), table);
	bool is_bounded = symbol && symbol->kind == SYMBOL_DATA;
	uint64_t words = is_bounded ? (symbol->vaddr + symbol->size - table) / 8 : MAX_TABLE_WORDS;

	for (uint64_t i = 0; i < MIN(words, MAX_TABLE_WORDS); i++)
		if (!offer(s, address_pointer_at(s->m, table + 8 * i)) && !is_bounded)
			break;
}

/* Tables and helpers are looked at only while nothing is found, since what a resolver calls to
 * learn about the processor may take unrelated addresses. */
void address_ifunc_implementations(struct bodies *cache, struct module *m, uint64_t resolver,
				   struct arena *a, struct ifunc_list *out)
{
	struct ifunc_search s = {
		.cache = cache, .m = m, .resolver = resolver, .arena = a, .out = out
	};
	size_t n_before = out->n;

	*ARENA_PUSH(a, &s.helpers) = resolver;
	for (size_t i = 0; i < s.helpers.n && out->n == n_before; i++) {
		s.tables.n = 0;
		scan(&s, s.helpers.at[i]);
		if (out->n > n_before)
			break;
		for (size_t j = 0; j < s.tables.n; j++)
			scan_table(&s, s.tables.at[j]);
	}
}
