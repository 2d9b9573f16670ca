/* Opening and closing, and the way from an address to its unit. */
#include <inttypes.h>
#include <stdlib.h>

#include "dwarf/internal.h"

static const char *copy_or_null(struct arena *a, const char *text)
{
	return text ? arena_strdup(a, text) : NULL;
}

/* Linkers point dropped code at 0, 1, -1, -2, or at its offset from 0. */
static struct range code_bounds(const struct elf *elf)
{
	struct range code = { UINT64_MAX, 0 }, widest = { elf->type != ET_REL, UINT64_MAX - 2 };

	for (size_t i = 0; i < elf->n_sections; i++) {
		const struct elf_section *section = &elf->sections[i];

		if (section->flags & SHF_EXECINSTR) {
			code.start = MIN(code.start, section->vaddr);
			code.end = MAX(code.end, section->vaddr + section->size);
		}
	}
	if (code.start >= code.end || elf->type == ET_REL)
		return widest;
	return (struct range){ MAX(code.start, widest.start), MIN(code.end, widest.end) };
}

struct dwarf *dwarf_open(struct elf *debug, const char *path, const struct debug_search *search,
			 struct err *e)
{
	const struct elf_section *info = elf_section(debug, ".debug_info");

	if (!info || info->type == SHT_NOBITS) {
		err_format(e, ERR_NOT_FOUND, "%s has no debug info", debug->path);
		err_format_remedy(e, "build it with -g, or name its debug file with --debug-file");
		return NULL;
	}
	struct dwarf *dw = heap_alloc(sizeof(*dw));
	dw->path = arena_strdup(&dw->arena, path ? path : debug->path);
	if (search) {
		dw->search = *search;
		dw->search.debug_file = copy_or_null(&dw->arena, search->debug_file);
		dw->search.symfs = copy_or_null(&dw->arena, search->symfs);
		dw->search.root = copy_or_null(&dw->arena, search->root);
	}
	dw->code = code_bounds(debug);
	dw->main = units_add_file(dw, debug, false);
	return dw;
}

void dwarf_close(struct dwarf *dw)
{
	if (!dw)
		return;
	for (struct dwarf_file *file = dw->main; file; file = file->next)
		units_close_file(file);
	hash_free(&dw->split_units);
	hash_free(&dw->definitions);
	hash_free(&dw->searches);
	arena_free(&dw->arena);
	free(dw);
}

const struct arch *dwarf_arch(const struct dwarf *dw)
{
	return dw->main->elf->arch;
}

const char *dwarf_damage(const struct dwarf *dw)
{
	return dw->damage;
}

void dwarf_note_damage(struct dwarf *dw, const char *format, ...)
{
	va_list args;

	if (dw->damage)
		return;
	va_start(args, format);
	dw->damage = arena_vprintf(&dw->arena, format, args);
	va_end(args);
}

bool dwarf_unit_damaged(const struct dwarf_unit *unit, const char *what)
{
	dwarf_note_damage(unit->dwarf,
			  "the debug info in %s is damaged: %s in the unit at 0x%" PRIx64,
			  unit->private->file->elf->path, what, unit->private->start);
	return false;
}

static void read_arange_set(struct dwarf *dw, struct cursor *c, size_t start, uint8_t offset_size)
{
	uint16_t version = cursor_u16(c);
	uint64_t offset = cursor_uint(c, offset_size);
	uint8_t size = cursor_u8(c), segment_size = cursor_u8(c);
	struct dwarf_unit *unit = units_holding(dw->main, offset);

	if (version != 2 || segment_size || !unit || unit->private->start != offset ||
	    size != unit->address_size)
		return;
	cursor_seek(c, start + round_up(c->pos - start, size == 4 ? 8 : 16));
	/* A pair of zeros may be dropped code, so only the set's length ends it. */
	while (cursor_left(c) >= 2u * size) {
		uint64_t vaddr = cursor_uint(c, size), end = vaddr + cursor_uint(c, size);

		if (end > vaddr && dwarf_is_code(dw, vaddr)) {
			spans_add(&dw->aranges, &dw->arena, (struct range){ vaddr, end }, offset);
			unit->private->is_in_aranges = true;
		}
	}
}

static const struct span_list *aranges(struct dwarf *dw)
{
	if (dw->has_aranges)
		return &dw->aranges;
	dw->has_aranges = true;
	units_of(dw->main);
	struct cursor c = cursor_at(units_file_section(dw->main, DEBUG_ARANGES), 0);
	while (cursor_left(&c)) {
		size_t start = c.pos;
		uint8_t offset_size;
		struct cursor set = units_take_contribution(&c, &offset_size);

		read_arange_set(dw, &set, start, offset_size);
	}
	spans_sort(&dw->aranges);
	return &dw->aranges;
}

/* clang, rustc and Go may leave their units out of .debug_aranges. */
static const struct span_list *unit_ranges(struct dwarf *dw)
{
	if (dw->has_unit_ranges)
		return &dw->unit_ranges;
	dw->has_unit_ranges = true;
	for (size_t i = 0; i < dw->main->info.n; i++) {
		struct dwarf_unit *unit = dw->main->info.at[i];
		const struct dwarf_unit_private *p = unit->private;

		if (!p->is_in_aranges && units_load_compiled(unit))
			spans_add_entry(&dw->unit_ranges, &dw->arena, &p->root, p->start);
	}
	spans_sort(&dw->unit_ranges);
	return &dw->unit_ranges;
}

bool dwarf_unit_at(struct dwarf *dw, uint64_t vaddr, struct die *root)
{
	if (!dwarf_is_code(dw, vaddr))
		return false;
	const struct span *span = spans_find(aranges(dw), vaddr);
	if (!span)
		span = spans_find(unit_ranges(dw), vaddr);
	struct dwarf_unit *unit = span ? units_holding(dw->main, span->value) : NULL;
	if (!unit || !units_load(unit))
		return false;
	*root = split_resolve(unit)->private->root;
	return true;
}

bool dwarf_next_unit(struct dwarf *dw, size_t *position, struct die *root)
{
	const struct unit_list *units = units_of(dw->main);

	while (*position < units->n) {
		struct dwarf_unit *unit = units->at[(*position)++];

		if (units_load_compiled(unit)) {
			*root = split_resolve(unit)->private->root;
			return true;
		}
	}
	return false;
}

bool dwarf_indexed_address(struct dwarf_unit *unit, uint64_t index, uint64_t *address)
{
	const struct dwarf_unit *owner = unit->private->skeleton ? unit->private->skeleton : unit;
	struct cursor c = cursor_at(units_section(owner, DEBUG_ADDR), owner->private->addr_base);

	if (index >= cursor_left(&c) / unit->address_size)
		return dwarf_unit_damaged(unit, "a bad address index");
	cursor_take(&c, index * unit->address_size);
	*address = cursor_uint(&c, unit->address_size);
	return true;
}

bool dwarf_die_in_unit(struct dwarf_unit *unit, uint64_t offset, struct die *out)
{
	return offset < unit->private->data.n &&
	       tree_entry_at(unit, unit->private->start + offset, out);
}

bool dwarf_die_in_section(struct dwarf_unit *unit, uint64_t offset, struct die *out)
{
	/* A package does not adjust these offsets when it puts units together. */
	if (unit->private->file->is_package)
		return dwarf_die_in_unit(unit, offset, out);
	struct dwarf_unit *holder = units_holding(unit->private->file, offset);
	return holder && units_load(holder) && tree_entry_at(holder, offset, out);
}
