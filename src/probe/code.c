#include "probe/code.h"

#include <inttypes.h>

#define MAX_STUB_INSNS 4

struct bytes code_at(const struct module *m, uint64_t vaddr)
{
	const struct elf_segment *segment = elf_segment_at(m->elf, vaddr);

	return segment && segment->flags & PF_X ? elf_bytes_at(m->elf, vaddr) : (struct bytes){ 0 };
}

const struct elf_reloc *code_reloc_at(struct module *m, uint64_t vaddr)
{
	size_t n, low = 0;
	const struct elf_reloc *relocs = elf_relocs(m->elf, &n);

	for (size_t high = n; low < high;) {
		size_t middle = low + (high - low) / 2;

		if (relocs[middle].vaddr < vaddr)
			low = middle + 1;
		else
			high = middle;
	}
	return low < n && relocs[low].vaddr == vaddr ? &relocs[low] : NULL;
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

uint64_t code_pointer_at(struct module *m, uint64_t vaddr)
{
	const struct elf_reloc *reloc = code_reloc_at(m, vaddr);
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
		if (!m->elf->arch->decode(code_at(m, vaddr), vaddr, &insn))
			break;
		uint64_t operand = code_step(&known, &insn).operand;

		slot = operand ? operand : slot;
		if (insn.kind == INSN_INDIRECT_JUMP)
			return code_reloc_at(m, slot);
		if (insn.kind != INSN_PLAIN && insn.kind != INSN_NOP)
			break;
	}
	return NULL;
}

bool code_is_plt(struct module *m, uint64_t vaddr)
{
	const struct elf_section *section = elf_section_at(m->elf, vaddr);

	if (section)
		return str_starts(section->name, ".plt") || str_equal(section->name, ".iplt");
	const struct elf_reloc *reloc = stub_reloc(m, vaddr);
	return reloc && (reloc->kind == ELF_RELOC_PLT || reloc->kind == ELF_RELOC_IFUNC);
}

const struct symbol *code_symbol(struct module *m, uint64_t vaddr)
{
	const struct symbol *symbol = symbols_covering(module_symbols(m), vaddr);

	return symbol && symbol->kind != SYMBOL_DATA ? symbol : NULL;
}

const char *code_callee_name(struct module *m, uint64_t vaddr)
{
	if (code_is_plt(m, vaddr)) {
		const struct elf_reloc *reloc = stub_reloc(m, vaddr);

		if (!reloc || reloc->kind != ELF_RELOC_IFUNC)
			return reloc ? reloc->symbol : NULL;
		vaddr = (uint64_t)reloc->addend;
	}
	const struct symbol *symbol = code_symbol(m, vaddr);
	return symbol && symbol->vaddr == vaddr ? symbol->name : NULL;
}

const char *code_label(struct module *m, uint64_t vaddr, struct arena *a)
{
	const struct symbol *symbol = code_symbol(m, vaddr);

	if (!symbol)
		return arena_printf(a, "0x%" PRIx64, vaddr);
	if (symbol->vaddr == vaddr)
		return symbol->name;
	return arena_printf(a, "%s+%" PRIu64, symbol->name, vaddr - symbol->vaddr);
}

bool code_row_is_entry(const struct module *m, const struct frame_row *row)
{
	const struct arch *arch = m->elf->arch;

	return row->cfa.kind == FRAME_IN_REGISTER && row->cfa.reg == arch->sp &&
	       row->cfa.offset == arch->entry_cfa_offset;
}

bool code_has_frame(struct module *m, uint64_t vaddr)
{
	struct frame_row row;

	return frame_find(module_frames(m), vaddr, &row) && !code_row_is_entry(m, &row);
}

bool code_file_is_go(const struct module *m)
{
	return elf_section(m->elf, ".go.buildinfo") || elf_section(m->elf, ".gopclntab") ||
	       elf_section(m->elf, ".note.go.buildid");
}

bool code_is_go(struct module *m, uint64_t vaddr)
{
	if (!code_file_is_go(m))
		return false;
	uint64_t start = address_named(m, "runtime.text"), end = address_named(m, "runtime.etext");
	if (start && end)
		return vaddr >= start && vaddr < end;

	const struct symbol *symbol = code_symbol(m, vaddr);
	return !symbol || strchr(symbol->name, '.');
}

struct code_reference code_step(struct code_constants *known, const struct insn *insn)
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
