/* die.c - debugging information entries (DIEs): forms, abbreviations, the tree, and attributes. */
#include <stdlib.h>

#include "base/scan.h"
#include "base/sort.h"
#include "dwarf/private.h"

/* Attribute values: DWARF 5, section 7.5.5. */

static unsigned direct_form(struct cursor *c, unsigned form)
{
	if (form != DW_FORM_indirect)
		return form;
	uint64_t direct = cursor_uleb(c);
	return direct > UINT16_MAX || direct == DW_FORM_implicit_const ? 0 : (unsigned)direct;
}

static int abbrev_form_size(const struct dwarf_unit *unit, unsigned form);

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

static void form_skip(struct cursor *c, const struct dwarf_unit *unit, unsigned form)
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

/* Abbreviation tables, compiled so that an entry is skipped, or one attribute reached, with one
 * step for each value whose size varies. */

#define MAX_ATTRS 256

static int abbrev_form_size(const struct dwarf_unit *unit, unsigned form)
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
			struct arena *a, struct dwarf_abbrev *abbrev)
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
		*attr = (struct abbrev_attr){ .name = name,
					      .form = form,
					      .n_steps = abbrev->n_steps,
					      .fixed = abbrev->fixed };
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
		ok = read_abbrev(c, unit, &table, a, abbrev);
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

static const struct dwarf_abbrev *abbrev_search(const struct abbrev_table *table, uint64_t code)
{
	size_t at = SORT_COUNT_BEFORE(i, table->n, table->at[i].code < code);

	return at < table->n && table->at[at].code == code ? &table->at[at] : NULL;
}

/* Passes an abbreviation, whose code has been read. Gives whether it has a far origin. */
static bool skip_abbrev(struct cursor *c)
{
	bool has_far_origin = false;

	cursor_uleb(c);
	cursor_u8(c);
	for (;;) {
		uint64_t name = cursor_uleb(c), form = cursor_uleb(c);

		if (!name && !form)
			return has_far_origin;
		has_far_origin |= is_far_origin(name, form);
		if (form == DW_FORM_implicit_const)
			cursor_sleb(c);
	}
}

const struct abbrev_table *abbrev_table_for(struct dwarf_unit *unit, uint64_t code, struct arena *a)
{
	struct dwarf_file *file = unit->private->file;
	struct cursor c =
		cursor_at(units_section(unit, DEBUG_ABBREV), unit->private->abbrev_offset);
	size_t start = c.pos;
	uint64_t next;

	/* A table that many units share is better read once. */
	if (file->abbrev_bytes_skipped / 8 > c.len)
		return abbrev_table_of(unit);
	while ((next = cursor_uleb(&c)) && next != code)
		skip_abbrev(&c);
	file->abbrev_bytes_skipped += c.pos - start;

	struct abbrev_table *table = ARENA_NEW(a, struct abbrev_table);
	ARENA_PUSH(a, table)->code = code;
	return next && read_abbrev(&c, unit, table, a, table->at) ? table : NULL;
}

static bool reads_far_origin(struct cursor *c)
{
	while (cursor_left(c) && !cursor_uleb(c))
		; /* the ends of tables */
	return skip_abbrev(c);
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

static size_t find_last_far_origin(struct bytes abbrevs)
{
	static const uint8_t names[] = { DW_AT_abstract_origin, DW_AT_specification };
	static const uint8_t forms[] = { DW_FORM_ref_addr, DW_FORM_ref_sup4, DW_FORM_ref_sup8,
					 DW_FORM_indirect, (DW_FORM_GNU_ref_alt & 0x7f) | 0x80 };
	size_t end = 0;

	for (size_t i = 0; i < COUNT(names) * COUNT(forms); i++) {
		uint8_t pair[] = { names[i / COUNT(forms)], forms[i % COUNT(forms)] };
		struct cursor c = cursor_at(abbrevs, end);

		for (size_t at;
		     cursor_left(&c) &&
		     (at = scan_for(abbrevs, c.pos, (struct bytes){ pair, 2 })) < abbrevs.n;)
			if (is_far_origin_around(&c, at))
				end = c.pos;
	}
	return end;
}

size_t abbrev_far_origins_end(struct dwarf_file *file)
{
	if (!file->is_origins_tried)
		file->far_origins_end =
			find_last_far_origin(units_file_section(file, DEBUG_ABBREV));
	file->is_origins_tried = true;
	return file->far_origins_end;
}

/* Moving among a unit's entries. */

/* A longer subtree with no DW_AT_sibling is passed with the unit's index. */
#define MAX_ENTRIES_SKIPPED 256
#define MAX_WALKED_DEPTH 64
#define WALKS_BEFORE_INDEX 12

/* NULL at the end of a list of children, and on damage, which makes `c` bad. */
static inline const struct dwarf_abbrev *read_code(struct cursor *c, const struct dwarf_unit *unit)
{
	const struct abbrev_table *table = unit->private->abbrevs;
	uint64_t code = cursor_uleb(c);

	if (!code)
		return NULL;
	if (code <= table->n && table->at[code - 1].code == code)
		return &table->at[code - 1];
	const struct dwarf_abbrev *abbrev = abbrev_search(table, code);
	if (!abbrev) {
		c->bad = true;
		dwarf_unit_damaged(unit, "an unknown abbreviation");
	}
	return abbrev;
}

static inline __attribute__((always_inline)) void advance(struct cursor *c,
							  const struct dwarf_unit *unit,
							  const struct abbrev_step *steps,
							  size_t n_steps, size_t fixed)
{
	for (size_t i = 0; i < n_steps; i++) {
		cursor_take(c, steps[i].fixed);
		if (steps[i].form == DW_FORM_exprloc) {
			cursor_take(c, cursor_uleb(c));
		} else {
			struct cursor copy = *c; /* lets the caller's stay in registers */

			form_skip(&copy, unit, steps[i].form);
			*c = copy;
		}
	}
	cursor_take(c, fixed);
}

static struct cursor first_attr(const struct die *die)
{
	struct cursor c = cursor_at(die->unit->private->data, die->offset);

	cursor_uleb(&c);
	return c;
}

bool tree_entry_at(struct dwarf_unit *unit, uint64_t offset, struct die *out)
{
	struct cursor c = cursor_at(unit->private->data, offset);
	const struct dwarf_abbrev *abbrev =
		offset >= unit->private->root_offset ? read_code(&c, unit) : NULL;

	if (abbrev)
		*out = (struct die){
			.unit = unit, .offset = offset, .abbrev = abbrev, .tag = abbrev->tag
		};
	return abbrev;
}

bool tree_attr(const struct die *die, size_t index, struct attr *out)
{
	const struct abbrev_attr *spec = &die->abbrev->attrs[index];
	struct attr attr = { .unit = die->unit, .name = spec->name, .form = spec->form };
	struct cursor c = first_attr(die);

	attr.number = (uint64_t)spec->constant;
	advance(&c, die->unit, die->abbrev->steps, spec->n_steps, spec->fixed);
	if (!form_read(&c, &attr))
		return false;
	*out = attr;
	return true;
}

struct tree_walk tree_walk_from(const struct die *die)
{
	return (struct tree_walk){ .unit = die->unit,
				   .cursor = cursor_at(die->unit->private->data, die->offset) };
}

static inline __attribute__((always_inline)) bool walk_step(struct tree_walk *walk, struct die *out)
{
	struct cursor *c = &walk->cursor;
	uint64_t offset = c->pos;
	const struct dwarf_abbrev *abbrev = read_code(c, walk->unit);

	if (!abbrev) {
		walk->open -= walk->open > 0;
		return false;
	}
	advance(c, walk->unit, abbrev->steps, abbrev->n_steps, abbrev->fixed);
	if (c->bad) {
		dwarf_unit_damaged(walk->unit, "a bad entry");
		return false;
	}
	*out = (struct die){
		.unit = walk->unit, .offset = offset, .abbrev = abbrev, .tag = abbrev->tag
	};
	walk->depth = walk->open;
	walk->open += abbrev->has_children;
	return true;
}

bool tree_next(struct tree_walk *walk, struct die *out)
{
	while (cursor_left(&walk->cursor) && (walk->open || !walk->has_begun)) {
		walk->has_begun = true;
		if (walk_step(walk, out))
			return true;
	}
	return false;
}

bool tree_next_function(struct tree_walk *walk, bool needs_code, struct die *out)
{
	struct tree_walk copy = *walk;
	struct die die;
	bool is_found = false;

	while (!is_found && cursor_left(&copy.cursor) && (copy.open || !copy.has_begun)) {
		copy.has_begun = true;
		is_found =
			walk_step(&copy, &die) &&
			die.abbrev->function_kind > (needs_code ? FUNCTION_DECLARED : NO_FUNCTION);
	}
	*walk = copy;
	if (is_found)
		*out = die;
	return is_found;
}

static const struct branch *index_branches(struct dwarf_unit *unit)
{
	struct dwarf_unit_private *p = unit->private;
	struct tree_walk walk = tree_walk_from(&p->root);
	struct branch *at = NULL;
	size_t n = 0, cap = 0, current = 0;

	do {
		struct die die;

		if (!walk_step(&walk, &die)) {
			if (current && !walk.cursor.bad) {
				at[current - 1].end = walk.cursor.pos;
				current = at[current - 1].parent;
			}
		} else if (die.abbrev->has_children) {
			if (n == cap) {
				cap = cap ? cap * 2 : 256;
				at = heap_resize(at, cap * sizeof(*at));
			}
			at[n] = (struct branch){ die.offset, p->data.n, current };
			current = ++n;
		}
	} while (current && cursor_left(&walk.cursor));
	p->branches = arena_copy(&unit->dwarf->arena, at, n * sizeof(*at));
	p->n_branches = n;
	free(at);
	return p->branches;
}

/* How many of the unit's branches start before `offset`. */
static size_t branches_before(struct dwarf_unit *unit, uint64_t offset)
{
	const struct dwarf_unit_private *p = unit->private;
	const struct branch *branches = p->branches ? p->branches : index_branches(unit);

	return SORT_COUNT_BEFORE(i, p->n_branches, branches[i].offset < offset);
}

/* Where the entry's DW_AT_sibling points; 0 if it has none that can be used. */
static uint64_t stated_end(const struct die *die)
{
	const struct dwarf_unit_private *p = die->unit->private;

	if (!die->abbrev->sibling)
		return 0;
	const struct abbrev_attr *spec = &die->abbrev->attrs[die->abbrev->sibling - 1];
	struct cursor c = first_attr(die);
	struct attr sibling;
	uint64_t end = 0;

	/* Walks ask this of most entries that they pass, and it nearly always has one form. */
	if (spec->form == DW_FORM_ref4) {
		advance(&c, die->unit, die->abbrev->steps, spec->n_steps, spec->fixed);
		end = cursor_u32(&c);
	} else if (tree_attr(die, die->abbrev->sibling - 1u, &sibling) &&
		   sibling.form >= DW_FORM_ref1 && sibling.form <= DW_FORM_ref_udata) {
		end = sibling.number;
	}
	return end > die->offset - p->start && end < p->data.n - p->start ? p->start + end : 0;
}

void tree_skip_subtree_before(struct tree_walk *walk, const struct die *die, uint64_t limit)
{
	uint64_t end = die->abbrev->has_children ? stated_end(die) : 0;

	if (end && end <= limit) {
		cursor_seek(&walk->cursor, end);
		walk->open--;
	}
}

/* Descends from the root, past the subtrees that say where they end. */
static bool find_parent_by_walk(const struct die *die, struct die *out)
{
	struct tree_walk walk = tree_walk_from(&die->unit->private->root);
	uint64_t ancestors[MAX_WALKED_DEPTH];
	struct die entry;

	while (tree_next(&walk, &entry) && entry.offset <= die->offset &&
	       walk.depth < COUNT(ancestors)) {
		if (entry.offset == die->offset)
			return walk.depth &&
			       tree_entry_at(die->unit, ancestors[walk.depth - 1], out);
		ancestors[walk.depth] = entry.offset;
		tree_skip_subtree_before(&walk, &entry, die->offset);
	}
	return false;
}

bool die_parent(const struct die *die, struct die *out)
{
	if (!die->unit || die->offset == die->unit->private->root_offset)
		return false;
	struct dwarf_unit_private *p = die->unit->private;

	if (!p->branches && p->n_walks++ < WALKS_BEFORE_INDEX && find_parent_by_walk(die, out))
		return true;
	size_t index = branches_before(die->unit, die->offset);
	const struct branch *branches = die->unit->private->branches;

	while (index && branches[index - 1].end <= die->offset)
		index = branches[index - 1].parent;
	return index && tree_entry_at(die->unit, branches[index - 1].offset, out);
}

bool die_child(const struct die *die, struct die *out)
{
	if (!die->unit || !die->abbrev->has_children)
		return false;
	struct tree_walk walk = tree_walk_from(die);
	struct die self;
	return walk_step(&walk, &self) && tree_entry_at(die->unit, walk.cursor.pos, out);
}

/* Where the entry's last descendant ends; 0 if unknown. */
static uint64_t subtree_end(const struct die *die)
{
	const struct dwarf_unit_private *p = die->unit->private;
	uint64_t end = stated_end(die);
	struct die entry;

	if (end)
		return end;

	struct tree_walk walk = tree_walk_from(die);
	for (int i = 0; i < MAX_ENTRIES_SKIPPED; i++)
		if (!tree_next(&walk, &entry))
			return walk.cursor.bad ? 0 : walk.cursor.pos;

	size_t index = branches_before(die->unit, die->offset);
	bool found = index < p->n_branches && p->branches[index].offset == die->offset;
	return found ? p->branches[index].end : 0;
}

bool die_sibling(const struct die *die, struct die *out)
{
	return die->unit && die->offset != die->unit->private->root_offset &&
	       tree_entry_at(die->unit, subtree_end(die), out);
}

/* An entry's attributes, with those that it inherits, and its names. */

#define MAX_QUALIFIERS 64
#define MAX_QUALIFIED_NAME 65536

/* What a split unit's root leaves to its skeleton. */
static bool is_in_skeleton(unsigned name)
{
	return name == DW_AT_low_pc || name == DW_AT_high_pc || name == DW_AT_ranges ||
	       name == DW_AT_stmt_list || name == DW_AT_comp_dir;
}

bool die_own_attr(const struct die *die, unsigned name, struct attr *out)
{
	if (!die->unit)
		return false;
	const struct dwarf_unit_private *p = die->unit->private;

	if (p->skeleton && die->offset == p->root_offset && is_in_skeleton(name) &&
	    die_own_attr(&p->skeleton->private->root, name, out))
		return true;
	for (size_t i = 0; i < die->abbrev->n_attrs; i++)
		if (die->abbrev->attrs[i].name == name)
			return tree_attr(die, i, out);
	return false;
}

static bool find_in_unit(struct dwarf_unit *unit, uint64_t offset, struct die *out)
{
	return unit && units_load(unit) && tree_entry_at(unit, offset, out);
}

static bool find_target(const struct attr *reference, struct die *out)
{
	struct dwarf_unit *unit = reference->unit;
	struct dwarf_file *alternate;

	switch (reference->form) {
	case DW_FORM_ref_addr:
		return dwarf_die_in_section(unit, reference->number, out);
	case DW_FORM_GNU_ref_alt:
	case DW_FORM_ref_sup4:
	case DW_FORM_ref_sup8:
		alternate = units_alternate(unit->dwarf);
		return alternate && find_in_unit(units_holding(alternate, reference->number),
						 reference->number, out);
	case DW_FORM_ref_sig8:
		unit = units_with_signature(unit, reference->number);
		return unit &&
		       find_in_unit(unit, unit->private->start + unit->private->type_offset, out);
	default:
		return dwarf_die_in_unit(unit, reference->number, out);
	}
}

static bool follow_once(const struct attr *reference, struct die *out)
{
	if (reference->class != ATTR_REFERENCE)
		return false;
	if (!find_target(reference, out))
		return dwarf_unit_damaged(reference->unit, "a reference to no entry");
	/* dwz's partial units state no language. */
	if (!out->unit->language)
		out->unit->language = reference->unit->language;
	return true;
}

static void follow_signature(struct die *die)
{
	struct attr signature;

	if (die->abbrev->has_signature && die_own_attr(die, DW_AT_signature, &signature))
		follow_once(&signature, die);
}

bool die_follow(const struct attr *reference, struct die *out)
{
	if (!follow_once(reference, out))
		return false;
	follow_signature(out);
	return true;
}

bool die_step_to_origin(const struct die *die, struct die *out)
{
	struct attr origin;

	return die->unit && die->abbrev->origin &&
	       tree_attr(die, die->abbrev->origin - 1u, &origin) && follow_once(&origin, out);
}

bool die_attr(const struct die *die, unsigned name, struct attr *out)
{
	struct die holder = *die;

	for (int hops = 0; hops < MAX_ORIGIN_HOPS; hops++) {
		if (die_own_attr(&holder, name, out))
			return true;
		if (name == DW_AT_declaration || name == DW_AT_sibling ||
		    !die_step_to_origin(&holder, &holder))
			break;
	}
	return false;
}

bool die_number(const struct die *die, unsigned name, uint64_t *out)
{
	struct attr attr;

	if (!die_attr(die, name, &attr) || attr.class == ATTR_STRING || attr.class == ATTR_BLOCK ||
	    attr.class == ATTR_REFERENCE)
		return false;
	*out = attr.number;
	return true;
}

bool die_flag(const struct die *die, unsigned name)
{
	uint64_t value;

	return die_number(die, name, &value) && value;
}

const char *die_string(const struct die *die, unsigned name)
{
	struct attr attr;

	return die_attr(die, name, &attr) ? attr.string : NULL;
}

bool die_ref(const struct die *die, unsigned name, struct die *out)
{
	struct attr attr;

	return die_attr(die, name, &attr) && die_follow(&attr, out);
}

struct die die_origin(const struct die *die)
{
	struct die origin = *die;
	struct attr attr;

	for (int hops = 0; hops < MAX_ORIGIN_HOPS; hops++)
		if (!die_own_attr(&origin, DW_AT_abstract_origin, &attr) ||
		    !follow_once(&attr, &origin))
			break;
	return origin;
}

const char *die_name(const struct die *die)
{
	struct die holder = *die;
	struct attr name;

	for (int hops = 0; holder.unit && hops < MAX_ORIGIN_HOPS; hops++) {
		if (holder.abbrev->name)
			return tree_attr(&holder, holder.abbrev->name - 1u, &name) ? name.string
										   : NULL;
		if (!die_step_to_origin(&holder, &holder))
			break;
	}
	return NULL;
}

const char *die_linkage_name(const struct die *die)
{
	const char *name = die_string(die, DW_AT_linkage_name);

	return name ? name : die_string(die, DW_AT_MIPS_linkage_name);
}

/* In C, a struct that is defined inside another is still named without it. */
static bool is_c(const struct dwarf_unit *unit)
{
	unsigned language = unit->language;

	return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
	       language == DW_LANG_C11 || language == DW_LANG_C17 || language == DW_LANG_C23;
}

/* A definition may stand anywhere; it is its declaration that lies in the right scope. */
static bool declaring_scope(struct die *die)
{
	for (int hops = 0; hops < MAX_ORIGIN_HOPS && die_step_to_origin(die, die); hops++)
		continue;
	if (is_c(die->unit) || !die_parent(die, die))
		return false;
	if (!die->abbrev->name)
		follow_signature(die);
	switch (die->tag) {
	case DW_TAG_namespace:
	case DW_TAG_module:
	case DW_TAG_class_type:
	case DW_TAG_structure_type:
	case DW_TAG_union_type:
	case DW_TAG_interface_type:
	case DW_TAG_enumeration_type:
		return true;
	default:
		return false;
	}
}

static const char *qualifier_of(const struct die *scope)
{
	const char *name = die_name(scope);

	if (scope->tag == DW_TAG_enumeration_type && !die_flag(scope, DW_AT_enum_class))
		return NULL;
	return !name && scope->tag == DW_TAG_namespace ? "(anonymous namespace)" : name;
}

const char *die_qualified_name(const struct die *die, struct arena *a)
{
	const char *name = die_name(die);
	struct die scope = *die;

	for (int depth = 0; name && depth < MAX_QUALIFIERS && declaring_scope(&scope); depth++) {
		const char *qualifier = qualifier_of(&scope);

		if (strlen(name) > MAX_QUALIFIED_NAME)
			break;
		if (qualifier)
			name = arena_printf(a, "%s::%s", qualifier, name);
	}
	return name;
}
