/* Attribute values: DWARF 5, section 7.5.5. */
#include "dwarf/internal.h"

static unsigned direct_form(struct cursor *c, unsigned form)
{
	if (form != DW_FORM_indirect)
		return form;
	uint64_t direct = cursor_uleb(c);
	return direct > UINT16_MAX || direct == DW_FORM_implicit_const ? 0 : (unsigned)direct;
}

/* Reads what the entry itself holds, into `number`, `block` or `string`. */
static void read_raw(struct cursor *c, const struct dwarf_unit *unit, unsigned form,
		     struct attr *out)
{
	int size;

	switch (form) {
	case DW_FORM_string:
		out->string = cursor_string(c);
		break;
	case DW_FORM_block1:
		out->block = cursor_bytes(c, cursor_u8(c));
		break;
	case DW_FORM_block2:
		out->block = cursor_bytes(c, cursor_u16(c));
		break;
	case DW_FORM_block4:
		out->block = cursor_bytes(c, cursor_u32(c));
		break;
	case DW_FORM_block:
	case DW_FORM_exprloc:
		out->block = cursor_bytes(c, cursor_uleb(c));
		break;
	case DW_FORM_data16:
		out->block = cursor_bytes(c, 16);
		break;
	case DW_FORM_sdata:
		out->number = (uint64_t)cursor_sleb(c);
		break;
	case DW_FORM_udata:
	case DW_FORM_ref_udata:
	case DW_FORM_strx:
	case DW_FORM_addrx:
	case DW_FORM_loclistx:
	case DW_FORM_rnglistx:
	case DW_FORM_GNU_addr_index:
	case DW_FORM_GNU_str_index:
		out->number = cursor_uleb(c);
		break;
	default:
		size = abbrev_form_size(unit, form);
		if (size == FORM_VARIABLE)
			c->bad = true;
		else if (size)
			out->number = cursor_uint(c, (size_t)size);
	}
}

void form_skip(struct cursor *c, const struct dwarf_unit *unit, unsigned form)
{
	struct attr unused;

	read_raw(c, unit, direct_form(c, form), &unused);
}

static bool find_string(struct dwarf_file *file, enum dwarf_section which, uint64_t offset,
			struct attr *out)
{
	struct bytes strings = file ? units_file_section(file, which) : (struct bytes){ 0 };

	if (offset >= strings.n)
		return dwarf_unit_damaged(out->unit, "a bad string offset");
	out->class = ATTR_STRING;
	out->string = (const char *)strings.at + offset;
	return true;
}

static bool find_indexed_string(struct attr *out)
{
	const struct dwarf_unit *unit = out->unit;
	struct cursor c =
		cursor_at(units_section(unit, DEBUG_STR_OFFSETS), unit->private->str_offsets_base);

	if (out->number >= cursor_left(&c) / unit->offset_size)
		return dwarf_unit_damaged(unit, "a bad string index");
	cursor_take(&c, out->number * unit->offset_size);
	return find_string(unit->private->file, DEBUG_STR, cursor_uint(&c, unit->offset_size), out);
}

/* Before DWARF 4, an offset in another section had the form of a constant. */
static bool is_old_section_offset(const struct attr *attr)
{
	if (attr->unit->version >= 4 || attr->size < 4)
		return false;
	switch (attr->name) {
	case DW_AT_location:
	case DW_AT_frame_base:
	case DW_AT_ranges:
	case DW_AT_stmt_list:
	case DW_AT_macro_info:
	case DW_AT_GNU_macros:
	case DW_AT_GNU_locviews:
		return true;
	default:
		return false;
	}
}

static enum attr_class plain_class(unsigned form)
{
	switch (form) {
	case DW_FORM_addr:
		return ATTR_ADDRESS;
	case DW_FORM_string:
		return ATTR_STRING;
	case DW_FORM_flag:
		return ATTR_FLAG;
	case DW_FORM_sdata:
	case DW_FORM_udata:
	case DW_FORM_implicit_const:
		return ATTR_CONSTANT;
	case DW_FORM_block:
	case DW_FORM_block1:
	case DW_FORM_block2:
	case DW_FORM_block4:
	case DW_FORM_exprloc:
	case DW_FORM_data16:
		return ATTR_BLOCK;
	case DW_FORM_sec_offset:
	case DW_FORM_loclistx:
	case DW_FORM_rnglistx:
		return ATTR_SECTION_OFFSET;
	default:
		return ATTR_REFERENCE;
	}
}

bool form_read(struct cursor *c, struct attr *out)
{
	struct dwarf_unit *unit = out->unit;

	out->form = (uint16_t)direct_form(c, out->form);
	read_raw(c, unit, out->form, out);
	if (c->bad)
		return dwarf_unit_damaged(unit, "a bad attribute");
	switch (out->form) {
	case DW_FORM_strp:
		return find_string(unit->private->file, DEBUG_STR, out->number, out);
	case DW_FORM_line_strp:
		return find_string(unit->private->file, DEBUG_LINE_STR, out->number, out);
	case DW_FORM_strp_sup:
	case DW_FORM_GNU_strp_alt:
		return find_string(units_alternate(unit->dwarf), DEBUG_STR, out->number, out);
	case DW_FORM_strx:
	case DW_FORM_strx1:
	case DW_FORM_strx2:
	case DW_FORM_strx3:
	case DW_FORM_strx4:
	case DW_FORM_GNU_str_index:
		return find_indexed_string(out);
	case DW_FORM_addrx:
	case DW_FORM_addrx1:
	case DW_FORM_addrx2:
	case DW_FORM_addrx3:
	case DW_FORM_addrx4:
	case DW_FORM_GNU_addr_index:
		out->class = ATTR_ADDRESS;
		return dwarf_indexed_address(unit, out->number, &out->number);
	case DW_FORM_data1:
	case DW_FORM_data2:
	case DW_FORM_data4:
	case DW_FORM_data8:
		out->size = (uint8_t)abbrev_form_size(unit, out->form);
		out->class = is_old_section_offset(out) ? ATTR_SECTION_OFFSET : ATTR_CONSTANT;
		return true;
	case DW_FORM_flag_present:
		out->class = ATTR_FLAG;
		out->number = 1;
		return true;
	default:
		out->class = plain_class(out->form);
		return true;
	}
}
