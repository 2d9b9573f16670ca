/* The files that hold DWARF, their sections, and their units' headers. */
#include <stdio.h>

#include "base/parallel.h"
#include "base/progress.h"
#include "dwarf/internal.h"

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

struct dwarf_file *units_add_file(struct dwarf *dw, struct elf *elf, bool is_split)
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

void units_close_file(struct dwarf_file *file)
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

struct bytes units_section(const struct dwarf_unit *unit, enum dwarf_section which)
{
	struct bytes whole = units_file_section(unit->private->file, which);
	const struct range *parts = unit->private->package_parts;

	if (!parts || which == DEBUG_STR)
		return whole;
	struct cursor c = cursor_at(whole, parts[which].start);
	return cursor_bytes(&c, parts[which].end - parts[which].start);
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
	return (struct cursor){ c->base, start, c->pos, c->bad };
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
	struct dwarf_unit header = { file->dwarf, "", "", "", .private = &p };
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

struct sweep {
	struct dwarf_file *file;
	struct bytes section;
	size_t next_start, first_open; /* of the unit to list next; the first that is not passed */
	struct unit_marker marker;
	struct progress progress;
};

static bool sweep_piece(void *context, uint64_t offset, struct bytes piece)
{
	struct sweep *s = context;
	const struct unit_list *units = &s->file->units;
	size_t end = offset + piece.n;
	bool is_wanted = false;

	progress_step(&s->progress, end, s->section.n);
	while (s->next_start < end &&
	       (end - s->next_start >= MAX_HEADER_SIZE || end == s->section.n))
		s->next_start = list_unit(
			s->file, s->section, s->next_start,
			cursor_over(piece.at + (s->next_start - offset), end - s->next_start),
			false);
	for (size_t i = s->first_open; i < units->n; i++) {
		struct dwarf_unit_private *p = units->at[i]->private;
		size_t from = MAX(p->root_offset, offset), to = MIN(p->data.n, end);

		if (from < to)
			is_wanted |= s->marker.is_wanted(
				s->marker.context, units->at[i],
				(struct bytes){ piece.at + (from - offset), to - from });
		if (p->data.n <= end)
			s->first_open = i + 1;
	}
	return is_wanted;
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

bool units_can_sweep(struct dwarf_file *file)
{
	static const char *const first[] = { ".debug_str", ".debug_line_str", ".debug_abbrev" };
	const struct elf_section *section = file->is_listed ? NULL : only_unit_section(file);
	struct bytes room;

	/* With indexed strings or no address ranges, the root of every unit has to be read. */
	if (!section || elf_section(file->elf, ".debug_str_offsets") ||
	    elf_section(file->elf, ".debug_addr") || !elf_section(file->elf, ".debug_aranges") ||
	    !elf_can_sweep(file->elf, section, &room))
		return false;
	elf_preload(file->elf, first, COUNT(first));
	return true;
}

void units_sweep(struct dwarf_file *file, struct unit_marker marker)
{
	struct sweep s = { file, .marker = marker, .progress = { "reading", file->dwarf->path } };

	file->is_listed = true;
	file->swept = only_unit_section(file);
	elf_can_sweep(file->elf, file->swept, &s.section);
	elf_sweep(file->elf, file->swept, (struct sparse_visitor){ sweep_piece, &s },
		  unpacked_together, count_together(file));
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

bool units_fetch(struct dwarf_file *file, uint64_t start, uint64_t end)
{
	struct err e;

	if (!file->swept || elf_section_part(file->elf, file->swept, start, end, &e))
		return true;
	dwarf_note_damage(file->dwarf, "%s", e.cause);
	return false;
}

const struct unit_list *units_of(struct dwarf_file *file)
{
	if (file->is_listed)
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

struct dwarf_unit *units_holding(struct dwarf_file *file, uint64_t offset)
{
	units_of(file);
	for (size_t low = 0, high = file->info.n; low < high;) {
		size_t middle = low + (high - low) / 2;
		struct dwarf_unit *unit = file->info.at[middle];

		if (offset < unit->private->start)
			high = middle;
		else if (offset >= unit->private->data.n)
			low = middle + 1;
		else
			return unit;
	}
	return NULL;
}

struct dwarf_unit *units_with_signature(const struct dwarf_unit *from, uint64_t signature)
{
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
