/* Split DWARF: from a skeleton to its unit in a .dwo file or a .dwp package. */
#include "dwarf/internal.h"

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

bool split_place_in_package(struct dwarf_unit *unit)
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
