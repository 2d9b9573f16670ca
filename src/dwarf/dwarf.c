#include "dwarf/dwarf.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/parallel.h"
#include "base/progress.h"
#include "base/sort.h"
#include "dwarf/private.h"
#include "elf/go_runtime.h"

/* Opening and closing, and the way from an address to its unit. */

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

static struct dwarf_file *units_add_file(struct dwarf *dw, struct elf *elf, bool is_split);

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

static void units_close_file(struct dwarf_file *file);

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

PRINTF_LIKE(2, 3)
static void dwarf_note_damage(struct dwarf *dw, const char *format, ...)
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

static struct dwarf_unit *unit_starting_at(struct dwarf *dw, uint64_t offset)
{
	struct dwarf_unit *unit = units_holding(dw->main, offset);

	return unit && unit->private->start == offset ? unit : NULL;
}

static void read_arange_set(struct dwarf *dw, struct cursor *c, size_t start, uint8_t offset_size)
{
	uint16_t version = cursor_u16(c);
	uint64_t offset = cursor_uint(c, offset_size);
	uint8_t size = cursor_u8(c), segment_size = cursor_u8(c);

	if (version != 2 || segment_size || (size != 4 && size != 8))
		return;
	cursor_seek(c, start + round_up(c->pos - start, size == 4 ? 8 : 16));
	/* A pair of zeros may be dropped code, so only the set's length ends it. */
	while (cursor_left(c) >= 2u * size) {
		uint64_t vaddr = cursor_uint(c, size), end = vaddr + cursor_uint(c, size);

		if (end > vaddr && dwarf_is_code(dw, vaddr))
			spans_add(&dw->aranges, &dw->arena, (struct range){ vaddr, end }, offset);
	}
}

static const struct span_list *aranges(struct dwarf *dw)
{
	if (dw->has_aranges)
		return &dw->aranges;
	dw->has_aranges = true;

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

static void add_unit_ranges(struct dwarf_unit *view, void *unit)
{
	const struct die *root = &view->private->root;

	if (root->tag == DW_TAG_compile_unit)
		spans_add_entry(&view->dwarf->unit_ranges, &view->dwarf->arena, root,
				((const struct dwarf_unit *)unit)->private->start);
}

static void note_units_in_aranges(struct dwarf *dw)
{
	for (size_t i = 0; i < dw->aranges.n; i++) {
		struct dwarf_unit *unit = unit_starting_at(dw, dw->aranges.at[i].value);

		if (unit)
			unit->private->is_in_aranges = true;
	}
}

/* clang, rustc and Go may leave their units out of .debug_aranges. */
static const struct span_list *unit_ranges(struct dwarf *dw)
{
	if (dw->has_unit_ranges)
		return &dw->unit_ranges;
	dw->has_unit_ranges = true;
	units_of(dw->main);
	note_units_in_aranges(dw);
	for (size_t i = 0; i < dw->main->info.n; i++) {
		struct dwarf_unit *unit = dw->main->info.at[i];
		const struct dwarf_unit_private *p = unit->private;

		if (!p->is_in_aranges && !units_show_root(unit, add_unit_ranges, unit) &&
		    units_load_compiled(unit))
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
	struct dwarf_unit *unit = span ? unit_starting_at(dw, span->value) : NULL;

	if (!unit && (span = spans_find(unit_ranges(dw), vaddr)))
		unit = unit_starting_at(dw, span->value);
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

/* The files that hold DWARF, their sections, and their units' headers. */

#define MAX_UNITS (1 << 21)
#define MAX_HEADER_SIZE 40

static const char *const section_names[DEBUG_SECTIONS] = {
	[DEBUG_ABBREV] = ".debug_abbrev",     [DEBUG_STR] = ".debug_str",
	[DEBUG_LINE_STR] = ".debug_line_str", [DEBUG_STR_OFFSETS] = ".debug_str_offsets",
	[DEBUG_ADDR] = ".debug_addr",         [DEBUG_LINE] = ".debug_line",
	[DEBUG_RANGES] = ".debug_ranges",     [DEBUG_RNGLISTS] = ".debug_rnglists",
	[DEBUG_LOC] = ".debug_loc",           [DEBUG_LOCLISTS] = ".debug_loclists",
	[DEBUG_ARANGES] = ".debug_aranges",   [DEBUG_CU_INDEX] = ".debug_cu_index",
	[DEBUG_TU_INDEX] = ".debug_tu_index",
};

/* Takes over `elf`, unless it is the main file. */
static struct dwarf_file *units_add_file(struct dwarf *dw, struct elf *elf, bool is_split)
{
	struct dwarf_file *file = ARENA_NEW(&dw->arena, struct dwarf_file);

	file->dwarf = dw;
	file->elf = elf;
	file->is_split = is_split;
	file->is_package = is_split && elf_section(elf, section_names[DEBUG_CU_INDEX]);
	if (dw->last_file)
		dw->last_file->next = file;
	dw->last_file = file;
	return file;
}

static void units_close_file(struct dwarf_file *file)
{
	hash_free(&file->abbrev_tables);
	hash_free(&file->signatures);
	for (size_t i = 0; i < COUNT(file->package_rows); i++)
		hash_free(&file->package_rows[i]);
	if (file != file->dwarf->main)
		elf_close(file->elf);
}

struct dwarf_file *units_alternate(struct dwarf *dw)
{
	if (dw->is_alternate_tried)
		return dw->alternate;
	dw->is_alternate_tried = true;

	struct err e = { 0 };
	struct elf *elf = debugfile_find_alternate(dw->main->elf, &dw->search, &e);
	if (elf)
		dw->alternate = units_add_file(dw, elf, false);
	else if (e.kind != ERR_NONE)
		dwarf_note_damage(dw, "%s", e.cause);
	return dw->alternate;
}

static struct bytes read_section(struct dwarf_file *file, const struct elf_section *section)
{
	struct bytes data = { 0 };
	struct err e;

	if (section && !elf_section_data(file->elf, section, &data, &e)) {
		dwarf_note_damage(file->dwarf, "%s", e.cause);
		return (struct bytes){ 0 };
	}
	return data;
}

struct bytes units_file_section(struct dwarf_file *file, enum dwarf_section which)
{
	if (file->is_read[which])
		return file->sections[which];

	char name[32];
	bool has_suffix = file->is_split && which != DEBUG_CU_INDEX && which != DEBUG_TU_INDEX;
	snprintf(name, sizeof(name), "%s%s", section_names[which], has_suffix ? ".dwo" : "");
	struct bytes data = read_section(file, elf_section(file->elf, name));

	/* After this, any offset in a string section starts a string that ends. */
	if (which == DEBUG_STR || which == DEBUG_LINE_STR)
		while (data.n && data.at[data.n - 1])
			data.n--;
	file->is_read[which] = true;
	return file->sections[which] = data;
}

bool dwarf_check_locations(struct dwarf *dw, struct err *e)
{
	struct elf *elf = dw->main->elf;
	struct bytes data;

	return elf_section_data(elf, elf_section(elf, section_names[DEBUG_LOC]), &data, e) &&
	       elf_section_data(elf, elf_section(elf, section_names[DEBUG_LOCLISTS]), &data, e);
}

struct bytes units_section(const struct dwarf_unit *unit, enum dwarf_section which)
{
	struct bytes whole = units_file_section(unit->private->file, which);
	const struct range *parts = unit->private->package_parts;

	if (!parts || which == DEBUG_STR)
		return whole;
	struct cursor c = cursor_at(whole, parts[which].start);
	return cursor_bytes(&c, parts[which].end - parts[which].start);
}

struct bytes units_section_part(const struct dwarf_unit *unit, enum dwarf_section which,
				uint64_t offset, uint64_t size)
{
	struct dwarf_file *file = unit->private->file;
	struct bytes room = file->sections[which];
	struct err e;

	if (!file->is_lazy[which] || file->is_read[which])
		return units_section(unit, which);
	offset = MIN(offset, room.n);
	room.n = offset + MIN(size, room.n - offset);
	if (elf_section_part(file->elf, elf_section(file->elf, section_names[which]), offset,
			     room.n, &e))
		return room;
	dwarf_note_damage(file->dwarf, "%s", e.cause);
	return (struct bytes){ 0 };
}

static uint64_t take_length(struct cursor *c, uint8_t *offset_size)
{
	uint64_t length = cursor_u32(c);

	*offset_size = length == UINT32_MAX ? 8 : 4;
	return *offset_size == 8 ? cursor_u64(c) : length;
}

struct cursor units_take_contribution(struct cursor *c, uint8_t *offset_size)
{
	uint64_t length = take_length(c, offset_size);
	size_t start = c->pos;

	cursor_take(c, length);
	return (struct cursor){ .base = c->base, .pos = start, .len = c->pos, .bad = c->bad };
}

static bool read_header(struct cursor *c, bool in_types_section, struct dwarf_unit *unit)
{
	struct dwarf_unit_private *p = unit->private;

	unit->version = cursor_u16(c);
	if (unit->version >= 5) {
		p->type = cursor_u8(c);
		unit->address_size = cursor_u8(c);
		p->abbrev_offset = cursor_uint(c, unit->offset_size);
	} else {
		p->type = in_types_section ? DW_UT_type : DW_UT_compile;
		p->abbrev_offset = cursor_uint(c, unit->offset_size);
		unit->address_size = cursor_u8(c);
	}
	p->has_id = p->type != DW_UT_compile && p->type != DW_UT_partial;
	if (p->has_id)
		p->id = cursor_u64(c);
	if (units_is_type(unit))
		p->type_offset = cursor_uint(c, unit->offset_size);
	p->root_offset = p->start + c->pos;
	return !c->bad && p->root_offset <= p->data.n && unit->version >= 2 && unit->version <= 5 &&
	       p->type >= DW_UT_compile && p->type <= DW_UT_split_type &&
	       (unit->address_size == 4 || unit->address_size == 8);
}

/* Lists the unit at `start` of `section`, given its first bytes. Gives where the next starts. */
static size_t list_unit(struct dwarf_file *file, struct bytes section, size_t start,
			struct cursor head, bool is_types_section)
{
	struct arena *a = &file->dwarf->arena;
	struct dwarf_unit_private p = { .file = file, .start = start };
	struct dwarf_unit header = {
		.dwarf = file->dwarf, .name = "", .comp_dir = "", .producer = "", .private = &p
	};
	uint64_t length = take_length(&head, &header.offset_size);

	head.bad |= length > section.n - start - head.pos;
	p.data = (struct bytes){ section.at, head.bad ? section.n : start + head.pos + length };
	if (!head.bad && !length)
		return p.data.n; /* padding */
	if (file->units.n >= MAX_UNITS || !read_header(&head, is_types_section, &header)) {
		dwarf_unit_damaged(&header, "a bad or unknown header");
		return p.data.n;
	}
	struct dwarf_unit *unit = arena_copy(a, &header, sizeof(header));
	unit->private = arena_copy(a, &p, sizeof(p));
	*ARENA_PUSH(a, &file->units) = unit;
	if (units_is_type(unit))
		*hash_put_u64(&file->signatures, p.id) = unit;
	return p.data.n;
}

/* Offsets name the units of the first section that describes code. */
static void note_info_section(struct dwarf_file *file, size_t first)
{
	bool has_code = false;

	for (size_t i = first; i < file->units.n; i++)
		has_code |= !units_is_type(file->units.at[i]);
	if (has_code && !file->info.n)
		for (size_t i = first; i < file->units.n; i++)
			*ARENA_PUSH(&file->dwarf->arena, &file->info) = file->units.at[i];
}

static void list_section(struct dwarf_file *file, struct bytes data, bool is_types_section)
{
	size_t first = file->units.n;

	for (size_t at = 0; at < data.n;)
		at = list_unit(file, data, at, cursor_over(data.at + at, data.n - at),
			       is_types_section);
	note_info_section(file, first);
}

/* No question is answered without these. The last two hold location lists. */
static const char *const unpacked_together[] = {
	".debug_info",     ".debug_str",      ".debug_line",        ".debug_abbrev",
	".debug_rnglists", ".debug_ranges",   ".debug_str_offsets", ".debug_addr",
	".debug_aranges",  ".debug_line_str", ".debug_loclists",    ".debug_loc",
};

/* Location lists are not always needed, so they are unpacked early only on a spare processor. */
static size_t count_together(const struct dwarf_file *file)
{
	return COUNT(unpacked_together) -
	       (file->dwarf->expects_variables && parallel_workers() > 1 ? 0 : 2);
}

#define ROOT_COPY_SIZE 512
/* A further sweep takes as long as unpacking it all, but keeps the memory small. */
#define MOST_FURTHER_SWEEPS 6

struct sweep {
	struct dwarf_file *file;
	struct unit_marker marker;
	struct progress progress;
};

/* A part that starts too near the end of a piece comes again with the next. */
static void copy_root(struct dwarf_unit *unit, struct bytes part)
{
	struct dwarf_unit_private *p = unit->private;
	size_t size = MIN(ROOT_COPY_SIZE, p->data.n - p->root_offset);

	if (!p->root_copy.n && part.n >= size)
		p->root_copy =
			(struct bytes){ arena_copy(&unit->dwarf->arena, part.at, size), size };
}

static bool mark_piece(void *context, uint64_t offset, struct bytes piece)
{
	const struct sweep *s = context;
	struct dwarf_unit **units = s->file->units.at;
	size_t n = s->file->units.n, end = offset + piece.n;
	bool is_wanted = false;

	for (size_t i = SORT_COUNT_BEFORE(j, n, units[j]->private->data.n <= offset);
	     i < n && units[i]->private->root_offset < end; i++) {
		const struct dwarf_unit_private *p = units[i]->private;
		size_t from = MAX(p->root_offset, offset);
		struct bytes part = { piece.at + (from - offset), MIN(p->data.n, end) - from };

		if (!s->file->is_listed && from == p->root_offset)
			copy_root(units[i], part);
		if (s->marker.is_wanted)
			is_wanted |= s->marker.is_wanted(s->marker.context, units[i], part);
	}
	return is_wanted;
}

static bool list_and_mark_piece(void *context, uint64_t offset, struct bytes piece)
{
	struct sweep *s = context;
	struct bytes room = s->file->swept_room;
	size_t end = offset + piece.n, *next = &s->file->listed_up_to;

	progress_step(&s->progress, end, room.n);
	while (*next < end && (end - *next >= MAX_HEADER_SIZE || end == room.n))
		*next = list_unit(s->file, room, *next,
				  cursor_over(piece.at + (*next - offset), end - *next), false);
	return mark_piece(s, offset, piece);
}

/* The one section that holds the file's units, or NULL. */
static const struct elf_section *only_unit_section(const struct dwarf_file *file)
{
	size_t n = 0;

	for (size_t i = 0; i < file->elf->n_sections; i++)
		n += str_equal(file->elf->sections[i].name, ".debug_info") ||
		     str_equal(file->elf->sections[i].name, ".debug_types");
	return n == 1 ? elf_section(file->elf, ".debug_info") : NULL;
}

/* With indexed strings or no address ranges, the root of every unit has to be read. */
static bool can_begin_sweep(struct dwarf_file *file)
{
	const struct elf_section *section = file->is_listed ? NULL : only_unit_section(file);
	struct bytes room;

	return section && !elf_section(file->elf, ".debug_str_offsets") &&
	       !elf_section(file->elf, ".debug_addr") && elf_section(file->elf, ".debug_aranges") &&
	       elf_can_sweep(file->elf, section, &room);
}

bool units_can_sweep(struct dwarf_file *file)
{
	static const char *const first[] = { ".debug_str", ".debug_line_str", ".debug_abbrev" };

	if (!can_begin_sweep(file))
		return file->sweeps_left;
	elf_preload(file->elf, first, COUNT(first));
	return true;
}

static bool is_needed_whole(const struct dwarf_file *file, enum dwarf_section which)
{
	if (which == DEBUG_RANGES || which == DEBUG_RNGLISTS)
		return !elf_section(file->elf, ".debug_aranges"); /* each unit's are then read */
	return which == DEBUG_LINE && file->dwarf->expects_all_lines;
}

/* A question that needs few units needs as few of their line tables and lists. Where those
 * sections are large too, they are unpacked only as far as they are read. */
static void defer_large_sections(struct dwarf_file *file)
{
	static const enum dwarf_section by_unit[] = { DEBUG_LINE, DEBUG_LOC, DEBUG_LOCLISTS,
						      DEBUG_RANGES, DEBUG_RNGLISTS };

	for (size_t i = 0; i < COUNT(by_unit); i++) {
		enum dwarf_section which = by_unit[i];
		const struct elf_section *section = elf_section(file->elf, section_names[which]);

		if (is_needed_whole(file, which))
			continue;
		file->is_lazy[which] =
			section && elf_can_sweep(file->elf, section, &file->sections[which]);
		if (file->is_lazy[which])
			elf_unpack_lazily(file->elf, section);
	}
}

static void begin_sweep(struct dwarf_file *file, uint64_t end, struct sparse_visitor visitor)
{
	defer_large_sections(file);
	file->swept = only_unit_section(file);
	elf_can_sweep(file->elf, file->swept, &file->swept_room);
	elf_sweep(file->elf, file->swept, end, visitor, unpacked_together, count_together(file));
}

void units_sweep(struct dwarf_file *file, struct unit_marker marker)
{
	struct sweep s = { .file = file,
			   .marker = marker,
			   .progress = { .what = "reading", .subject = file->dwarf->path } };

	if (file->swept) {
		file->sweeps_left--;
		elf_sweep_again(file->elf, file->swept, (struct sparse_visitor){ mark_piece, &s });
		units_fetch(file, 0, 0);
		return;
	}
	begin_sweep(file, UINT64_MAX, (struct sparse_visitor){ list_and_mark_piece, &s });
	file->is_listed = true;
	file->sweeps_left = MOST_FURTHER_SWEEPS;
	progress_end(&s.progress);
	if (!units_fetch(file, 0, 0)) {
		/* What was read from the damaged data is no cause of its own. */
		file->dwarf->damage = NULL;
		units_fetch(file, 0, 0);
		file->units.n = 0;
		hash_free(&file->signatures);
	}
	note_info_section(file, 0);
}

static bool keep_piece(void *context, uint64_t offset, struct bytes piece)
{
	(void)context, (void)offset, (void)piece;
	return true;
}

/* .debug_aranges names an address's unit, so what lies after that unit can stay packed. */
static void list_up_to(struct dwarf_file *file, uint64_t offset)
{
	if (!file->swept)
		begin_sweep(file, offset, (struct sparse_visitor){ .visit = keep_piece });

	struct bytes room = file->swept_room;
	size_t *next = &file->listed_up_to;
	if (!units_fetch(file, *next, MIN(offset, room.n)))
		*next = room.n;
	while (*next < room.n && *next <= offset) {
		size_t n_before = file->units.n, size = MIN(MAX_HEADER_SIZE, room.n - *next);

		*next = units_fetch(file, *next, *next + size)
				? list_unit(file, room, *next, cursor_over(room.at + *next, size),
					    false)
				: room.n;
		if (file->units.n > n_before)
			*ARENA_PUSH(&file->dwarf->arena, &file->info) = file->units.at[n_before];
	}
	file->is_listed = *next >= room.n;
}

/* A Go program is one large compressed file, of which a question needs a unit or two and the types.
 * It has no .debug_aranges, so one pass keeps each unit's root, which leads to its ranges. */
static bool sweep_if_go(struct dwarf_file *file)
{
	const struct elf_section *info = only_unit_section(file);
	struct go_module module;
	struct bytes room;

	if (file != file->dwarf->main || !info || !go_runtime_module(file->elf, &module) ||
	    !elf_can_sweep(file->elf, info, &room))
		return false;
	units_sweep(file, (struct unit_marker){ 0 });
	file->sweeps_left = 0; /* a search by name reads every unit of it */
	return true;
}

bool units_fetch(struct dwarf_file *file, uint64_t start, uint64_t end)
{
	struct err e;

	if (!start && end == UINT64_MAX)
		file->sweeps_left = 0;
	if (!file->swept || elf_section_part(file->elf, file->swept, start, end, &e))
		return true;
	dwarf_note_damage(file->dwarf, "%s", e.cause);
	return false;
}

const struct unit_list *units_of(struct dwarf_file *file)
{
	if (file->swept && !file->is_listed)
		list_up_to(file, UINT64_MAX);
	if (file->is_listed || sweep_if_go(file))
		return &file->units;
	file->is_listed = true;
	if (!file->is_split)
		elf_preload(file->elf, unpacked_together, count_together(file));

	/* Until it is linked, each type unit has a section of its own. */
	for (size_t i = 0; i < file->elf->n_sections; i++) {
		const struct elf_section *section = &file->elf->sections[i];
		const char *name = section->name;
		bool is_types =
			str_equal(name, file->is_split ? ".debug_types.dwo" : ".debug_types");

		if (is_types || str_equal(name, file->is_split ? ".debug_info.dwo" : ".debug_info"))
			list_section(file, read_section(file, section), is_types);
	}
	return &file->units;
}

const struct unit_list *units_skim(struct dwarf_file *file)
{
	file->dwarf->expects_all_lines = true;
	if (can_begin_sweep(file))
		units_sweep(file, (struct unit_marker){ 0 });
	return units_of(file);
}

struct dwarf_unit *units_holding(struct dwarf_file *file, uint64_t offset)
{
	if (!file->is_listed && (file->swept || can_begin_sweep(file)))
		list_up_to(file, offset);
	else
		units_of(file);

	struct dwarf_unit **units = file->info.at;
	size_t at = SORT_COUNT_BEFORE(i, file->info.n, units[i]->private->data.n <= offset);
	return at < file->info.n && units[at]->private->start <= offset ? units[at] : NULL;
}

struct dwarf_unit *units_with_signature(const struct dwarf_unit *from, uint64_t signature)
{
	units_of(from->private->file);

	struct dwarf_unit *unit = hash_get_u64(&from->private->file->signatures, signature);
	return unit ? unit : hash_get_u64(&from->dwarf->main->signatures, signature);
}

static bool root_number(const struct dwarf_unit *unit, unsigned name, uint64_t *number)
{
	struct attr attr;

	if (!die_own_attr(&unit->private->root, name, &attr))
		return false;
	*number = attr.number;
	return true;
}

static const char *root_string(const struct dwarf_unit *unit, unsigned name)
{
	struct attr attr;

	return die_own_attr(&unit->private->root, name, &attr) && attr.string ? attr.string : "";
}

static void read_bases(struct dwarf_unit *unit)
{
	struct dwarf_unit_private *p = unit->private;

	/* A split unit states none: its tables start right after their headers. */
	if (unit->version >= 5) {
		p->str_offsets_base = 2u * unit->offset_size;
		p->rnglists_base = p->loclists_base = 2u * unit->offset_size + 4;
	}
	root_number(unit, DW_AT_str_offsets_base, &p->str_offsets_base);
	root_number(unit, DW_AT_rnglists_base, &p->rnglists_base);
	root_number(unit, DW_AT_loclists_base, &p->loclists_base);
	root_number(unit, DW_AT_addr_base, &p->addr_base);
	root_number(unit, DW_AT_GNU_addr_base, &p->addr_base);
	root_number(unit, DW_AT_GNU_ranges_base, &p->gnu_ranges_base);
	if (!p->file->is_split)
		root_number(unit, DW_AT_low_pc, &p->base_address);
}

bool units_show_root(struct dwarf_unit *unit, void (*look)(struct dwarf_unit *view, void *context),
		     void *context)
{
	const struct dwarf_unit_private *p = unit->private;
	struct dwarf_unit_private copy = { .file = p->file, .data = p->root_copy, .type = p->type };
	struct dwarf_unit view = *unit;
	struct dwarf *dw = unit->dwarf;
	const char *damage = dw->damage;

	if (!copy.data.n || units_is_type(unit))
		return false;
	/* All units' abbreviations together would take more memory than the rest of the search. */
	struct arena scratch = { 0 };
	struct cursor code = cursor_at(copy.data, 0);

	copy.abbrevs = abbrev_table_for(unit, cursor_uleb(&code), &scratch);
	view.private = &copy;
	dw->damage = NULL;
	if (copy.abbrevs && tree_entry_at(&view, 0, &copy.root)) {
		read_bases(&view);
		view.comp_dir = root_string(&view, DW_AT_comp_dir);
		if (!dw->damage)
			look(&view, context);
	}

	bool is_whole = copy.root.unit && !dw->damage;
	dw->damage = damage;
	arena_free(&scratch);
	return is_whole;
}

static bool split_place_in_package(struct dwarf_unit *unit);

bool units_load(struct dwarf_unit *unit)
{
	struct dwarf_unit_private *p = unit->private;
	uint64_t language = 0;

	if (p->is_tried)
		return p->is_loaded;
	p->is_tried = true;
	if (!units_fetch(p->file, p->start, p->data.n))
		return false;
	if (p->file->is_package && !split_place_in_package(unit))
		return dwarf_unit_damaged(unit, "no row in the package's index");
	p->abbrevs = abbrev_table_of(unit);
	if (!p->abbrevs)
		return dwarf_unit_damaged(unit, "bad abbreviations");
	if (!tree_entry_at(unit, p->root_offset, &p->root))
		return dwarf_unit_damaged(unit, "no first entry");
	read_bases(unit);
	p->has_id = p->has_id || root_number(unit, DW_AT_GNU_dwo_id, &p->id);
	root_number(unit, DW_AT_language, &language);
	unit->language = (uint16_t)language;
	unit->name = root_string(unit, DW_AT_name);
	unit->comp_dir = root_string(unit, DW_AT_comp_dir);
	unit->producer = root_string(unit, DW_AT_producer);
	return p->is_loaded = true;
}

bool units_load_compiled(struct dwarf_unit *unit)
{
	return !units_is_type(unit) && units_load(unit) &&
	       unit->private->root.tag != DW_TAG_partial_unit;
}

/* Split DWARF: from a skeleton to its unit in a .dwo file or a .dwp package. */

#define MAX_COLUMNS 16

/* DWARF 5, section 7.3.5; version 2 is the GNU extension to DWARF 4. */
struct package_index {
	uint32_t version, n_columns, n_rows, n_slots;
	struct cursor ids, rows, columns, offsets, sizes;
};

static bool read_index(struct dwarf_file *file, bool of_types, struct package_index *index)
{
	struct bytes data = units_file_section(file, of_types ? DEBUG_TU_INDEX : DEBUG_CU_INDEX);
	struct cursor c = cursor_at(data, 0);

	index->version = cursor_u32(&c);
	index->n_columns = cursor_u32(&c);
	index->n_rows = cursor_u32(&c);
	index->n_slots = cursor_u32(&c);
	if (index->n_columns > MAX_COLUMNS || (index->version != 2 && index->version != 5))
		return false;

	uint64_t row_size = UINT64_C(4) * index->n_columns;
	index->ids = cursor_sub(&c, UINT64_C(8) * index->n_slots);
	index->rows = cursor_sub(&c, UINT64_C(4) * index->n_slots);
	index->columns = cursor_sub(&c, row_size);
	index->offsets = cursor_sub(&c, row_size * index->n_rows);
	index->sizes = cursor_sub(&c, row_size * index->n_rows);
	return !c.bad;
}

/* Moves to the row of the unit with that id. */
static bool seek_row(struct dwarf_file *file, bool of_types, uint64_t id,
		     struct package_index *index)
{
	struct hash *rows = &file->package_rows[of_types];

	if (!read_index(file, of_types, index))
		return false;
	for (bool is_new = !rows->n; is_new && cursor_left(&index->ids);) {
		uint64_t key = cursor_u64(&index->ids);
		const uint8_t *row = cursor_take(&index->rows, 4);

		if (row && load_le(row, 4))
			*hash_put_u64(rows, key) = (void *)row;
	}
	const uint8_t *row = hash_get_u64(rows, id);
	if (!row)
		return false;
	uint64_t position = (load_le(row, 4) - 1) * 4 * index->n_columns;
	cursor_seek(&index->offsets, position);
	cursor_seek(&index->sizes, position);
	return cursor_left(&index->offsets);
}

#define COLUMN_INFO 1

static enum dwarf_section column_section(uint32_t version, uint32_t column)
{
	switch (column) {
	case 3:
		return DEBUG_ABBREV;
	case 4:
		return DEBUG_LINE;
	case 5:
		return version == 5 ? DEBUG_LOCLISTS : DEBUG_LOC;
	case 6:
		return DEBUG_STR_OFFSETS;
	case 8:
		return version == 5 ? DEBUG_RNGLISTS : DEBUG_SECTIONS;
	default:
		return DEBUG_SECTIONS;
	}
}

/* A DWARF 4 unit keeps its id in an attribute, which cannot be read before its abbreviations are
 * found. So the index names the units, and not the other way round. */
static void name_package_units(struct dwarf_file *file)
{
	struct package_index index;
	uint64_t column = 0;

	if (!read_index(file, false, &index))
		return;
	while (cursor_left(&index.columns) && cursor_u32(&index.columns) != COLUMN_INFO)
		column++;
	while (cursor_left(&index.ids)) {
		uint64_t id = cursor_u64(&index.ids), row = cursor_u32(&index.rows);
		struct cursor c = index.offsets;

		if (!row)
			continue;
		cursor_seek(&c, ((row - 1) * index.n_columns + column) * 4);
		struct dwarf_unit *unit = units_holding(file, cursor_u32(&c));
		if (unit && !c.bad && !unit->private->has_id) {
			unit->private->id = id;
			unit->private->has_id = true;
		}
	}
}

/* Finds the unit's share of the sections of its package. */
static bool split_place_in_package(struct dwarf_unit *unit)
{
	struct dwarf_unit_private *p = unit->private;
	struct package_index index;

	if (!p->has_id || !seek_row(p->file, units_is_type(unit), p->id, &index))
		return false;
	struct range *parts = arena_array(&unit->dwarf->arena, DEBUG_SECTIONS, sizeof(*parts));
	while (cursor_left(&index.columns)) {
		enum dwarf_section which =
			column_section(index.version, cursor_u32(&index.columns));
		uint64_t offset = cursor_u32(&index.offsets), size = cursor_u32(&index.sizes);

		if (which != DEBUG_SECTIONS)
			parts[which] = (struct range){ offset, offset + size };
	}
	p->package_parts = parts;
	return true;
}

static void add_split_file(struct dwarf *dw, struct elf *elf)
{
	if (!elf)
		return;
	struct dwarf_file *file = units_add_file(dw, elf, true);
	const struct unit_list *units = units_of(file);

	if (file->is_package)
		name_package_units(file);
	for (size_t i = 0; i < units->n; i++) {
		struct dwarf_unit *unit = units->at[i];

		if (units_is_type(unit) || (!unit->private->has_id && !units_load(unit)))
			continue;
		if (unit->private->has_id)
			*hash_put_u64(&dw->split_units, unit->private->id) = unit;
	}
}

static struct dwarf_unit *find_split_unit(const struct dwarf_unit *skeleton, const char *name)
{
	struct dwarf *dw = skeleton->dwarf;
	uint64_t id = skeleton->private->id;

	if (!dw->is_package_tried) {
		dw->is_package_tried = true;
		add_split_file(dw, debugfile_find_package(dw->main->elf, dw->path, &dw->search));
	}
	if (!hash_get_u64(&dw->split_units, id))
		add_split_file(dw,
			       debugfile_find_dwo(dw->path, skeleton->comp_dir, name, &dw->search));
	return hash_get_u64(&dw->split_units, id);
}

struct dwarf_unit *split_resolve(struct dwarf_unit *unit)
{
	struct dwarf_unit_private *p = unit->private;

	if (p->is_split_tried || !p->has_id || p->file != unit->dwarf->main || units_is_type(unit))
		return p->split ? p->split : unit;
	p->is_split_tried = true;

	const char *name = die_string(&p->root, DW_AT_dwo_name);
	if (!name)
		name = die_string(&p->root, DW_AT_GNU_dwo_name);
	if (!name)
		return unit;
	struct dwarf_unit *split = find_split_unit(unit, name);
	if (!split || split->private->skeleton || !units_load(split)) {
		dwarf_note_damage(
			unit->dwarf,
			"%s keeps debug info in %s, which is missing or from another build",
			unit->dwarf->path, name);
		return unit;
	}
	split->private->skeleton = unit;
	split->private->base_address = p->base_address;
	if (!*split->comp_dir)
		split->comp_dir = unit->comp_dir;
	return p->split = split;
}
