/* Abbreviation tables, compiled so that an entry is skipped, or one attribute reached, with one
 * step for each value whose size varies. */
#include "base/scan.h"
#include "base/sort.h"
#include "dwarf/internal.h"

#define MAX_ATTRS 256

int abbrev_form_size(const struct dwarf_unit *unit, unsigned form)
{
	switch (form) {
	case DW_FORM_flag_present:
	case DW_FORM_implicit_const:
		return 0;
	case DW_FORM_data1:
	case DW_FORM_flag:
	case DW_FORM_ref1:
	case DW_FORM_strx1:
	case DW_FORM_addrx1:
		return 1;
	case DW_FORM_data2:
	case DW_FORM_ref2:
	case DW_FORM_strx2:
	case DW_FORM_addrx2:
		return 2;
	case DW_FORM_strx3:
	case DW_FORM_addrx3:
		return 3;
	case DW_FORM_data4:
	case DW_FORM_ref4:
	case DW_FORM_ref_sup4:
	case DW_FORM_strx4:
	case DW_FORM_addrx4:
		return 4;
	case DW_FORM_data8:
	case DW_FORM_ref8:
	case DW_FORM_ref_sup8:
	case DW_FORM_ref_sig8:
		return 8;
	case DW_FORM_data16:
		return 16;
	case DW_FORM_addr:
		return unit->address_size;
	case DW_FORM_ref_addr:
		return unit->version == 2 ? unit->address_size : unit->offset_size;
	case DW_FORM_strp:
	case DW_FORM_line_strp:
	case DW_FORM_strp_sup:
	case DW_FORM_sec_offset:
	case DW_FORM_GNU_ref_alt:
	case DW_FORM_GNU_strp_alt:
		return unit->offset_size;
	default:
		return FORM_VARIABLE;
	}
}

static bool is_far_origin(uint64_t name, uint64_t form)
{
	return (name == DW_AT_abstract_origin || name == DW_AT_specification) &&
	       (form < DW_FORM_ref1 || form > DW_FORM_ref_udata);
}

static void note_attr(struct abbrev_table *table, struct dwarf_abbrev *abbrev,
		      const struct abbrev_attr *attr)
{
	switch (attr->name) {
	case DW_AT_sibling:
		abbrev->sibling = abbrev->n_attrs;
		break;
	case DW_AT_name:
		abbrev->name = abbrev->n_attrs;
		break;
	case DW_AT_object_pointer:
		table->has_methods = true;
		break;
	case DW_AT_signature:
		abbrev->has_signature = true;
		break;
	case DW_AT_low_pc:
	case DW_AT_ranges:
		abbrev->has_addresses = true;
		break;
	case DW_AT_abstract_origin:
	case DW_AT_specification:
		if (!abbrev->origin || attr->name == DW_AT_abstract_origin)
			abbrev->origin = abbrev->n_attrs;
		table->has_far_origins |= is_far_origin(attr->name, attr->form);
		table->has_short_origins |=
			attr->form == DW_FORM_ref1 || attr->form == DW_FORM_ref2 ||
			attr->form == DW_FORM_ref_udata || attr->form == DW_FORM_indirect;
		break;
	default:
		break;
	}
}

static bool read_abbrev(struct cursor *c, const struct dwarf_unit *unit, struct abbrev_table *table,
			struct dwarf_abbrev *abbrev)
{
	struct abbrev_attr attrs[MAX_ATTRS];
	struct abbrev_step steps[MAX_ATTRS];
	uint64_t tag = cursor_uleb(c);

	abbrev->tag = (uint16_t)tag;
	abbrev->has_children = cursor_u8(c);
	for (;;) {
		uint64_t name = cursor_uleb(c), form = cursor_uleb(c);

		if (!name && !form)
			break;
		if (abbrev->n_attrs == MAX_ATTRS || name > UINT16_MAX || form > UINT16_MAX)
			return false;
		struct abbrev_attr *attr = &attrs[abbrev->n_attrs++];
		*attr = (struct abbrev_attr){ name, form, abbrev->n_steps, abbrev->fixed };
		if (form == DW_FORM_implicit_const)
			attr->constant = cursor_sleb(c);
		note_attr(table, abbrev, attr);

		int size = abbrev_form_size(unit, form);
		if (size == FORM_VARIABLE) {
			steps[abbrev->n_steps++] = (struct abbrev_step){ abbrev->fixed, form };
			abbrev->fixed = 0;
		} else {
			abbrev->fixed += size;
		}
	}
	if (tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine)
		abbrev->function_kind =
			abbrev->has_addresses ? FUNCTION_WITH_CODE : FUNCTION_DECLARED;

	struct arena *a = &unit->dwarf->arena;
	abbrev->attrs = arena_copy(a, attrs, abbrev->n_attrs * sizeof(*attrs));
	if (abbrev->n_steps)
		abbrev->steps = arena_copy(a, steps, abbrev->n_steps * sizeof(*steps));
	return !c->bad && tag && tag <= UINT16_MAX;
}

static int by_code(const void *a, const void *b)
{
	return COMPARE(((const struct dwarf_abbrev *)a)->code,
		       ((const struct dwarf_abbrev *)b)->code);
}

static struct abbrev_table *read_table(struct cursor *c, const struct dwarf_unit *unit)
{
	struct abbrev_table table = { 0 }, *kept = NULL;
	struct arena scratch = { 0 }, *a = &unit->dwarf->arena;
	bool ok = !c->bad;

	for (uint64_t code; ok && (code = cursor_uleb(c));) {
		struct dwarf_abbrev *abbrev = ARENA_PUSH(&scratch, &table);

		abbrev->code = code;
		ok = read_abbrev(c, unit, &table, abbrev);
	}
	if (ok) {
		SORT_LIST(&table, by_code);
		table.at = arena_copy(a, table.at, table.n * sizeof(*table.at));
		kept = arena_copy(a, &table, sizeof(table));
	}
	arena_free(&scratch);
	return kept;
}

const struct abbrev_table *abbrev_table_of(struct dwarf_unit *unit)
{
	struct dwarf_file *file = unit->private->file;
	struct cursor c =
		cursor_at(units_section(unit, DEBUG_ABBREV), unit->private->abbrev_offset);
	size_t start = c.pos;
	uint64_t key[2] = { (uintptr_t)c.base + start,
			    unit->address_size | unit->offset_size << 8 | unit->version << 16 };
	struct abbrev_table *table = hash_get(&file->abbrev_tables, key, sizeof(key));

	/* Tables that overlap could otherwise take quadratic time and memory. */
	if (table || file->abbrev_bytes_read / 8 > file->sections[DEBUG_ABBREV].n)
		return table;
	table = read_table(&c, unit);
	file->abbrev_bytes_read += c.pos - start;
	return *hash_put(&file->abbrev_tables, key, sizeof(key)) = table;
}

const struct dwarf_abbrev *abbrev_search(const struct abbrev_table *table, uint64_t code)
{
	for (size_t low = 0, high = table->n; low < high;) {
		size_t middle = low + (high - low) / 2;

		if (table->at[middle].code == code)
			return &table->at[middle];
		if (table->at[middle].code < code)
			low = middle + 1;
		else
			high = middle;
	}
	return NULL;
}

static bool reads_far_origin(struct cursor *c)
{
	while (cursor_left(c) && !cursor_uleb(c))
		; /* the ends of tables */
	cursor_uleb(c);
	cursor_u8(c);
	for (;;) {
		uint64_t name = cursor_uleb(c), form = cursor_uleb(c);

		if (is_far_origin(name, form))
			return true;
		if (!name && !form)
			return false;
		if (form == DW_FORM_implicit_const)
			cursor_sleb(c);
	}
}

/* Reads on past the byte at `inside`, from the start of its abbreviation. Two zeros end each one,
 * and occur nowhere else. */
static bool is_far_origin_around(struct cursor *c, size_t inside)
{
	size_t start = inside;

	while (start >= c->pos + 2 && (c->base[start - 1] || c->base[start - 2]))
		start--;
	if (start >= c->pos + 2)
		cursor_seek(c, start);
	while (cursor_left(c) && c->pos <= inside)
		if (reads_far_origin(c))
			return true;
	return false;
}

static bool finds_far_origin(struct bytes abbrevs)
{
	static const uint8_t names[] = { DW_AT_abstract_origin, DW_AT_specification };
	static const uint8_t forms[] = { DW_FORM_ref_addr, DW_FORM_ref_sup4, DW_FORM_ref_sup8,
					 DW_FORM_indirect, (DW_FORM_GNU_ref_alt & 0x7f) | 0x80 };

	for (size_t i = 0; i < COUNT(names) * COUNT(forms); i++) {
		uint8_t pair[] = { names[i / COUNT(forms)], forms[i % COUNT(forms)] };
		struct cursor c = cursor_at(abbrevs, 0);

		for (size_t at;
		     cursor_left(&c) &&
		     (at = scan_for(abbrevs, c.pos, (struct bytes){ pair, 2 })) < abbrevs.n;)
			if (is_far_origin_around(&c, at))
				return true;
	}
	return false;
}

bool abbrev_has_far_origins(struct dwarf_file *file)
{
	if (!file->is_origins_tried)
		file->has_far_origins = finds_far_origin(units_file_section(file, DEBUG_ABBREV));
	file->is_origins_tried = true;
	return file->has_far_origins;
}
