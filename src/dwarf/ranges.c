#include "dwarf/ranges.h"

#include "base/sort.h"
#include "dwarf/private.h"

/* One reader serves range lists and location lists, which differ in their numbering and in what
 * follows an entry's addresses. DWARF 5, sections 2.6.2 and 2.17. */

/* In the numbering of DW_LLE_. */
enum entry_kind {
	END_OF_LIST,
	BASE_ADDRESSX,
	STARTX_ENDX,
	STARTX_LENGTH,
	OFFSET_PAIR,
	DEFAULT_LOCATION,
	BASE_ADDRESS,
	START_END,
	START_LENGTH,
	GNU_VIEW_PAIR,
};

struct list_reader {
	struct dwarf_unit *unit;
	const struct dwarf_unit *holder; /* whose section has the list */
	enum dwarf_section section;
	struct cursor cursor, views;
	bool has_expressions, has_kinds, is_base_dropped, is_over;
	uint64_t base;
	struct range only; /* DW_AT_low_pc and DW_AT_high_pc, in place of a list */
};

#define READ_AHEAD 4096
#define MAX_ENTRY_SIZE 64 /* without its expression */

/* A large compressed section is unpacked only as far as it is read, and nothing states a list's
 * length. So a cursor may end early, and this moves its end past the next `n` bytes. */
static void unpack_next(const struct list_reader *list, struct cursor *c, uint64_t n)
{
	if (c->bad || !c->base || cursor_left(c) >= n)
		return;
	size_t end = units_section_part(list->holder, list->section, c->pos, MAX(n, READ_AHEAD)).n;

	c->len = MAX(c->len, end);
}

static struct cursor cursor_in_section(const struct list_reader *list, uint64_t offset)
{
	return cursor_at(units_section_part(list->holder, list->section, offset, READ_AHEAD),
			 offset);
}

static uint64_t read_address(struct list_reader *list)
{
	return cursor_uint(&list->cursor, list->unit->address_size);
}

static uint64_t read_indexed_address(struct list_reader *list)
{
	uint64_t address = 0;

	if (!dwarf_indexed_address(list->unit, cursor_uleb(&list->cursor), &address))
		list->cursor.bad = true;
	return address;
}

/* Before DWARF 5, every entry is a pair of addresses. */
static enum entry_kind read_pair(struct list_reader *list, struct range *range)
{
	range->start = read_address(list);
	range->end = read_address(list);
	if (!range->start && !range->end)
		return END_OF_LIST;
	if (range->start != bits_low(UINT64_MAX, list->unit->address_size * 8u))
		return OFFSET_PAIR;
	range->start = range->end;
	return BASE_ADDRESS;
}

static enum entry_kind read_kind(struct list_reader *list, struct range *range)
{
	struct cursor *c = &list->cursor;
	unsigned kind = cursor_u8(c);

	/* Range lists have no default entry, and their later kinds move down by one. */
	if (!list->has_expressions && kind >= DEFAULT_LOCATION)
		kind = kind + 1 == GNU_VIEW_PAIR ? UINT8_MAX : kind + 1;
	switch (kind) {
	case END_OF_LIST:
		break;
	case BASE_ADDRESSX:
		range->start = read_indexed_address(list);
		return BASE_ADDRESS;
	case BASE_ADDRESS:
		range->start = read_address(list);
		break;
	case STARTX_ENDX:
		range->start = read_indexed_address(list);
		range->end = read_indexed_address(list);
		break;
	case STARTX_LENGTH:
		range->start = read_indexed_address(list);
		/* In DWARF 4, gcc can write a length that is 2 too small, and so negative. */
		range->end = range->start + (list->unit->version < 5
						     ? (uint64_t)bits_signed(cursor_u32(c), 32)
						     : cursor_uleb(c));
		break;
	case OFFSET_PAIR:
	case GNU_VIEW_PAIR:
		range->start = cursor_uleb(c);
		range->end = cursor_uleb(c);
		break;
	case DEFAULT_LOCATION:
		*range = (struct range){ 0, UINT64_MAX };
		break;
	case START_END:
		range->start = read_address(list);
		range->end = read_address(list);
		break;
	case START_LENGTH:
		range->start = read_address(list);
		range->end = range->start + cursor_uleb(c);
		break;
	default:
		c->bad = true;
		return END_OF_LIST;
	}
	return (enum entry_kind)kind;
}

static void set_base(struct list_reader *list, uint64_t base)
{
	list->base = base;
	/* Before DWARF 5, a base of 0 is how a list goes back to whole addresses. */
	list->is_base_dropped =
		!dwarf_is_code(list->unit->dwarf, base) && (base || list->has_kinds);
}

static void read_expression(struct list_reader *list, enum entry_kind kind, struct location *entry)
{
	struct cursor *c = &list->cursor;
	uint64_t size = list->unit->version < 5 ? cursor_u16(c) : cursor_uleb(c);

	unpack_next(list, c, size);
	entry->expression = cursor_bytes(c, size);
	unpack_next(list, &list->views, MAX_ENTRY_SIZE);
	if (kind != DEFAULT_LOCATION && cursor_left(&list->views)) {
		entry->start_view = (uint32_t)cursor_uleb(&list->views);
		entry->end_view = (uint32_t)cursor_uleb(&list->views);
	}
}

/* The next entry that the linker kept. */
static bool next_entry(struct list_reader *list, struct location *entry)
{
	struct range *range = &entry->range;

	*entry = (struct location){ .unit = list->unit };
	while (!list->is_over) {
		unpack_next(list, &list->cursor, MAX_ENTRY_SIZE);
		enum entry_kind kind =
			list->has_kinds ? read_kind(list, range) : read_pair(list, range);

		if (kind == END_OF_LIST || list->cursor.bad)
			break;
		if (kind == BASE_ADDRESS) {
			set_base(list, range->start);
			continue;
		}
		if (kind == GNU_VIEW_PAIR) {
			entry->start_view = (uint32_t)range->start;
			entry->end_view = (uint32_t)range->end;
			continue;
		}
		if (list->has_expressions)
			read_expression(list, kind, entry);
		if (kind == OFFSET_PAIR)
			*range = (struct range){ list->base + range->start,
						 list->base + range->end };
		bool is_kept = dwarf_is_code(list->unit->dwarf, range->start) &&
			       !(kind == OFFSET_PAIR && list->is_base_dropped);
		if (!list->cursor.bad && range->start <= range->end &&
		    (is_kept || kind == DEFAULT_LOCATION))
			return true;
		entry->start_view = entry->end_view = 0;
	}
	if (list->cursor.bad)
		dwarf_unit_damaged(list->unit, "a bad range or location list");
	list->is_over = true;
	return false;
}

static struct list_reader open_list(const struct attr *attr, const struct dwarf_unit *holder,
				    enum dwarf_section which, uint64_t table)
{
	struct dwarf_unit *unit = attr->unit;
	struct list_reader list = { .unit = unit,
				    .holder = holder,
				    .section = which,
				    .has_kinds = unit->version >= 5,
				    .base = unit->private->base_address };

	if (attr->form != DW_FORM_rnglistx && attr->form != DW_FORM_loclistx) {
		list.cursor = cursor_in_section(&list, attr->number);
		return list;
	}

	struct cursor *c = &list.cursor;
	*c = cursor_at(units_section(holder, which), table);
	cursor_take(c, MIN(attr->number, c->len) * unit->offset_size);
	cursor_seek(c, table + cursor_uint(c, unit->offset_size));
	return list;
}

static struct list_reader open_range_list(struct attr *attr)
{
	const struct dwarf_unit *unit = attr->unit, *skeleton = unit->private->skeleton;
	enum dwarf_section which = unit->version >= 5 ? DEBUG_RNGLISTS : DEBUG_RANGES;

	/* Only in DWARF 5, and not from every compiler, do split units have their own lists. */
	if (skeleton && !units_section(unit, which).n) {
		attr->number += skeleton->private->gnu_ranges_base;
		unit = skeleton;
	}
	return open_list(attr, unit, which, unit->private->rnglists_base);
}

static struct list_reader open_ranges(const struct die *die)
{
	struct list_reader list = { .is_over = true };
	struct attr low, high, ranges;

	if (die_own_attr(die, DW_AT_ranges, &ranges) && ranges.class == ATTR_SECTION_OFFSET)
		return open_range_list(&ranges);
	if (die_own_attr(die, DW_AT_low_pc, &low) && low.class == ATTR_ADDRESS &&
	    dwarf_is_code(die->unit->dwarf, low.number) &&
	    die_own_attr(die, DW_AT_high_pc, &high)) {
		if (high.class == ATTR_CONSTANT)
			list.only = (struct range){ low.number, low.number + high.number };
		else if (high.class == ATTR_ADDRESS)
			list.only = (struct range){ low.number, high.number };
	}
	return list;
}

static bool next_range(struct list_reader *list, struct range *range)
{
	struct location entry = { .range = list->only };

	list->only = (struct range){ 0 };
	while (entry.range.start >= entry.range.end)
		if (!next_entry(list, &entry))
			return false;
	*range = entry.range;
	return true;
}

void ranges_of(const struct die *die, struct arena *a, struct range_list *out)
{
	struct list_reader list = open_ranges(die);

	for (struct range range; next_range(&list, &range);)
		*ARENA_PUSH(a, out) = range;
}

bool ranges_cover(const struct die *die, uint64_t vaddr)
{
	struct list_reader list = open_ranges(die);

	for (struct range range; next_range(&list, &range);)
		if (vaddr >= range.start && vaddr < range.end)
			return true;
	return false;
}

bool ranges_has_code(const struct die *die)
{
	if (!die->abbrev->has_addresses)
		return false;
	struct list_reader list = open_ranges(die);
	struct range range;
	return next_range(&list, &range);
}

bool ranges_entry(const struct die *die, uint64_t *vaddr)
{
	struct list_reader list = open_ranges(die);
	struct range first = { 0 };
	struct attr attr;
	bool found = next_range(&list, &first);

	if (die_own_attr(die, DW_AT_low_pc, &attr) && attr.class == ATTR_ADDRESS &&
	    dwarf_is_code(die->unit->dwarf, attr.number)) {
		first.start = attr.number;
		found = true;
	}
	if (die_own_attr(die, DW_AT_entry_pc, &attr)) {
		if (attr.class == ATTR_CONSTANT) {
			first.start += attr.number;
		} else if (attr.class == ATTR_ADDRESS &&
			   dwarf_is_code(die->unit->dwarf, attr.number)) {
			first.start = attr.number;
			found = true;
		}
	}
	if (found)
		*vaddr = first.start;
	return found;
}

static void read_locations(struct list_reader *list, struct arena *a, struct location_list *out)
{
	struct location entry, fallback = { 0 };

	while (next_entry(list, &entry)) {
		if (entry.range.start == 0 && entry.range.end == UINT64_MAX)
			fallback = entry;
		else
			*ARENA_PUSH(a, out) = entry;
	}
	/* Where the list is cut short, the default might stand in for an entry that was lost. */
	if (fallback.unit && !list->cursor.bad)
		*ARENA_PUSH(a, out) = fallback;
}

bool ranges_locations(const struct die *die, unsigned attr_name, struct arena *a,
		      struct location_list *out)
{
	struct die holder = *die;
	struct attr attr, views;

	for (int hops = 0; !die_own_attr(&holder, attr_name, &attr); hops++)
		if (hops == MAX_ORIGIN_HOPS || !die_step_to_origin(&holder, &holder))
			return false;
	if (attr.class == ATTR_BLOCK) {
		*ARENA_PUSH(a, out) = (struct location){ .range = { 0, UINT64_MAX },
							 .start_view = 0,
							 .end_view = 0,
							 .expression = attr.block,
							 .unit = attr.unit };
		return true;
	}
	if (attr.class != ATTR_SECTION_OFFSET)
		return false;

	const struct dwarf_unit *unit = attr.unit;
	enum dwarf_section which = unit->version >= 5 ? DEBUG_LOCLISTS : DEBUG_LOC;
	struct list_reader list = open_list(&attr, unit, which, unit->private->loclists_base);
	list.has_expressions = true;
	list.has_kinds |= unit->private->file->is_split;
	if (attr_name == DW_AT_location && die_own_attr(&holder, DW_AT_GNU_locviews, &views)) {
		/* Where gcc finds lists by index, it counts the views' offset from that index too.
		 */
		if (attr.form == DW_FORM_loclistx)
			views.number += unit->private->loclists_base;
		list.views = cursor_in_section(&list, views.number);
	}
	read_locations(&list, a, out);
	return true;
}

void spans_add(struct span_list *spans, struct arena *a, struct range range, uint64_t value)
{
	*ARENA_PUSH(a, spans) =
		(struct span){ .start = range.start, .end = range.end, .value = value };
}

void spans_add_entry(struct span_list *spans, struct arena *a, const struct die *die,
		     uint64_t value)
{
	/* Entries can share one long list, so the file's size does not bound the total. */
	const size_t max_spans = 1 << 22;
	struct range_list ranges = { 0 };
	struct arena scratch = { 0 };

	if (spans->n > max_spans) {
		dwarf_unit_damaged(die->unit, "too many address ranges");
		return;
	}
	ranges_of(die, &scratch, &ranges);
	for (size_t i = 0; i < ranges.n; i++)
		spans_add(spans, a, ranges.at[i], value);
	arena_free(&scratch);
}

void spans_sort(struct span_list *spans)
{
	uint64_t reach = 0;

	sort_by_first_u64(spans->at, spans->n, sizeof(*spans->at));
	for (size_t i = 0; i < spans->n; i++)
		spans->at[i].reach = reach = MAX(reach, spans->at[i].end);
}

const struct span *spans_find(const struct span_list *spans, uint64_t vaddr)
{
	const struct span *best = NULL;
	size_t low = sort_count_up_to(spans->at, spans->n, sizeof(*spans->at), vaddr);

	while (low-- && spans->at[low].reach > vaddr) {
		if (best && spans->at[low].start != best->start)
			break;
		if (spans->at[low].end > vaddr)
			best = &spans->at[low];
	}
	return best;
}
