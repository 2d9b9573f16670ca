/* private.h - what the files of the DWARF reader share. Nothing outside src/dwarf needs it.
 *
 * A `struct dwarf` has a main file, perhaps a dwz alternate file, and perhaps split files. Listing
 * a file's units reads only their headers; units_load() adds the abbreviations and the root's
 * attributes. Every unit that a `struct die` points to is loaded. */
#pragma once

#include "base/cursor.h"
#include "base/hash.h"
#include "dwarf/ranges.h"

#define MAX_ORIGIN_HOPS 16

enum dwarf_section {
	DEBUG_ABBREV,
	DEBUG_STR,
	DEBUG_LINE_STR,
	DEBUG_STR_OFFSETS,
	DEBUG_ADDR,
	DEBUG_LINE,
	DEBUG_RANGES,
	DEBUG_RNGLISTS,
	DEBUG_LOC,
	DEBUG_LOCLISTS,
	DEBUG_ARANGES,
	DEBUG_CU_INDEX,
	DEBUG_TU_INDEX,
	DEBUG_SECTIONS,
};

struct unit_list {
	struct dwarf_unit **at;
	size_t n, cap;
};

struct dwarf_file {
	struct dwarf *dwarf;
	struct elf *elf;
	bool is_split, is_package, is_listed;
	const struct elf_section *swept; /* if only parts of its units are in memory */
	struct bytes swept_room;
	size_t listed_up_to;  /* of a swept section, until `is_listed` */
	unsigned sweeps_left; /* before it is cheaper to keep it all */
	bool is_origins_tried;
	size_t far_origins_end;
	struct bytes sections[DEBUG_SECTIONS];
	bool is_read[DEBUG_SECTIONS];
	bool is_lazy[DEBUG_SECTIONS]; /* `sections` has only its room, of which parts are filled */
	struct unit_list units;
	struct unit_list info; /* those of `units` that a section offset can name, in order */
	struct hash abbrev_tables, signatures;
	size_t abbrev_bytes_read, abbrev_bytes_skipped;
	struct hash package_rows[2]; /* from an id to its row, for compilation and type units */
	struct dwarf_file *next;
};

/* Address ranges that may overlap, each with a number. */
struct span_list {
	struct span {
		uint64_t start, end, value;
		uint64_t reach; /* the highest end up to here */
	} * at;
	size_t n, cap;
};

/* An entry that has children. */
struct branch {
	uint64_t offset, end;
	size_t parent; /* an index plus 1, or 0 */
};

struct dwarf_unit_private {
	struct dwarf_file *file;
	struct bytes data; /* its section, cut off at the unit's end */
	uint64_t start, root_offset, abbrev_offset;
	uint64_t id, type_offset; /* a split unit's id, or a type's signature and entry */
	uint8_t type;             /* DW_UT_ */
	bool has_id, is_tried, is_loaded, is_split_tried, is_in_aranges, is_imported;
	_Atomic bool is_marked, names_scope; /* by the latest search for bytes */
	const struct abbrev_table *abbrevs;
	struct die root;
	struct bytes root_copy; /* from a sweep that kept nothing else of the unit; or empty */
	struct dwarf_unit *skeleton, *split;
	uint64_t base_address, addr_base, str_offsets_base, rnglists_base, loclists_base;
	uint64_t gnu_ranges_base;
	const struct range *package_parts; /* its share of each section, or NULL */

	/* Built on demand. */
	struct branch *branches;
	size_t n_branches, n_walks;
	bool has_functions;
	struct span_list functions;
	const struct line_table *lines;
};

struct dwarf {
	struct arena arena;
	const char *path;
	struct debug_search search;
	struct dwarf_file *main, *alternate, *last_file; /* `main` heads the list of all */
	struct hash split_units;                         /* by id */
	bool is_alternate_tried, is_package_tried, has_aranges, has_unit_ranges, has_imports;
	bool expects_variables, expects_all_lines;
	struct range code; /* from the first executable section to the end of the last */
	struct span_list aranges, unit_ranges;
	struct hash definitions; /* types_complete()'s answers */
	struct hash searches;    /* those of search_function_entries() and search_globals() */
	size_t line_table_bytes;
	const char *damage;
};

/* dwarf.c */

/* Always false. */
bool dwarf_unit_damaged(const struct dwarf_unit *unit, const char *what);

/* False for the addresses that linkers give to code that they dropped. */
static inline bool dwarf_is_code(const struct dwarf *dw, uint64_t vaddr)
{
	return vaddr >= dw->code.start && vaddr <= dw->code.end;
}

/* spans.c */

void spans_add(struct span_list *spans, struct arena *a, struct range range, uint64_t value);
void spans_add_entry(struct span_list *spans, struct arena *a, const struct die *die,
		     uint64_t value);
void spans_sort(struct span_list *spans);
/* Of those that cover `vaddr`, the one that starts last; of equals, the one added first. */
const struct span *spans_find(const struct span_list *spans, uint64_t vaddr);

/* dwarf.c */

struct dwarf_file *units_alternate(struct dwarf *dw); /* or NULL */
struct bytes units_file_section(struct dwarf_file *file, enum dwarf_section which);
/* In a package, the unit's share of it. */
struct bytes units_section(const struct dwarf_unit *unit, enum dwarf_section which);
/* The same, for a reader of no more than the `size` bytes at `offset`. It may end after them. */
struct bytes units_section_part(const struct dwarf_unit *unit, enum dwarf_section which,
				uint64_t offset, uint64_t size);
const struct unit_list *units_of(struct dwarf_file *file);

struct unit_marker {
	bool (*is_wanted)(const void *context, struct dwarf_unit *unit, struct bytes part);
	const void *context;
};

/* Whether the file's units are many, compressed and mostly not in memory. A sweep then lists them
 * and shows each to the marker, in parts that overlap; after the first, from several threads. Only
 * those that it wants stay in memory, and the others come back when they are fetched or loaded. */
bool units_can_sweep(struct dwarf_file *file);
void units_sweep(struct dwarf_file *file, struct unit_marker marker);
bool units_fetch(struct dwarf_file *file, uint64_t start, uint64_t end);

/* Lists the units for a caller that reads the line tables of all, and will load few of them. */
const struct unit_list *units_skim(struct dwarf_file *file);
/* Shows a stand-in for the unit that has only its root, which spares unpacking it. False if no
 * sweep has kept all of the root. */
bool units_show_root(struct dwarf_unit *unit, void (*look)(struct dwarf_unit *view, void *context),
		     void *context);

bool units_load(struct dwarf_unit *unit);
/* False for type units and partial units too. */
bool units_load_compiled(struct dwarf_unit *unit);
/* These two give a unit that may not be loaded, or NULL. */
struct dwarf_unit *units_holding(struct dwarf_file *file, uint64_t offset);
struct dwarf_unit *units_with_signature(const struct dwarf_unit *from, uint64_t signature);
/* Reads a length field, and gives a cursor that ends where that says, with `c`'s positions. */
struct cursor units_take_contribution(struct cursor *c, uint8_t *offset_size);

static inline bool units_is_type(const struct dwarf_unit *unit)
{
	return unit->private->type == DW_UT_type || unit->private->type == DW_UT_split_type;
}

/* For a loaded skeleton its split unit, loaded; otherwise, or if that is missing, `unit`. */
struct dwarf_unit *split_resolve(struct dwarf_unit *unit);

/* die.c */

/* A run of attributes of known size, and then one whose size must be read. */
struct abbrev_step {
	uint16_t fixed, form;
};

struct abbrev_attr {
	uint16_t name, form;
	uint16_t n_steps, fixed; /* the way to it from the entry's first attribute */
	int64_t constant;
};

enum function_kind {
	NO_FUNCTION,
	FUNCTION_DECLARED,
	FUNCTION_WITH_CODE,
};

struct dwarf_abbrev {
	uint64_t code;
	const struct abbrev_attr *attrs;
	const struct abbrev_step *steps;
	uint16_t tag, n_attrs, n_steps, fixed;
	/* These are indexes in `attrs` plus 1, or 0. `origin` may be a specification. */
	uint16_t sibling, name, origin;
	bool has_children, has_addresses, has_signature;
	uint8_t function_kind;
};

struct abbrev_table {
	struct dwarf_abbrev *at;
	size_t n, cap;
	bool has_far_origins;   /* an entry may take its name from another unit */
	bool has_methods;       /* as C++ with its types has */
	bool has_short_origins; /* or from its own, by an offset of under 4 bytes or of any length
				 */
};

#define FORM_VARIABLE (-1)

const struct abbrev_table *abbrev_table_of(struct dwarf_unit *unit); /* or NULL */
/* A table that may have only that one of the unit's abbreviations; or NULL. */
const struct abbrev_table *abbrev_table_for(struct dwarf_unit *unit, uint64_t code,
					    struct arena *a);
/* Where the last abbreviation ends that pairs an origin with a form that leaves its unit; 0 if
 * there is none. gcc's link-time units, which have those, come before its others. */
size_t abbrev_far_origins_end(struct dwarf_file *file);

/* Reads a value of out->form for out->unit. False, with `c` still good, for one that points to
 * nothing. */
bool form_read(struct cursor *c, struct attr *out);

/* Goes through a unit's entries in the order of the file. */
struct tree_walk {
	struct dwarf_unit *unit;
	struct cursor cursor;
	size_t depth; /* of the latest entry; 0 for the root */
	size_t open;
	bool has_begun;
};

struct tree_walk tree_walk_from(const struct die *die);
/* False after the last entry under the one that the walk began with. */
bool tree_next(struct tree_walk *walk, struct die *out);
/* The same, for functions and their inlined copies; with `needs_code`, those with addresses. */
bool tree_next_function(struct tree_walk *walk, bool needs_code, struct die *out);
/* Passes the descendants of the entry that the walk has just given, if the entry says that they
 * end at or before `limit`. */
void tree_skip_subtree_before(struct tree_walk *walk, const struct die *die, uint64_t limit);
bool tree_entry_at(struct dwarf_unit *unit, uint64_t offset, struct die *out);
/* The entry's attribute number `index`. */
bool tree_attr(const struct die *die, size_t index, struct attr *out);

/* die.c */

/* One step along DW_AT_abstract_origin or DW_AT_specification. */
bool die_step_to_origin(const struct die *die, struct die *out);

/* ranges.c */

bool ranges_has_code(const struct die *die);

/* types.c */

/* search.c */

/* Offers each definition of a type of that name, until `take` gives false. */
void search_each_type(struct dwarf *dw, const char *name,
		      bool (*take)(const struct die *type, void *context), void *context);

/* A key for hash tables. */
struct die_key {
	const struct dwarf_unit *unit;
	uint64_t offset;
};

static inline void **die_slot(struct hash *h, const struct die *die)
{
	struct die_key key = { die->unit, die->offset };

	return hash_put(h, &key, sizeof(key));
}
