/* ranges.h - address ranges and location lists. */
#pragma once

#include "dwarf/dwarf.h"

struct range {
	uint64_t start, end; /* `end` is one past the last */
};

struct range_list {
	struct range *at;
	size_t n, cap;
};

/* Appends the entry's code in the order given, without empty ranges or code that the linker
 * dropped. */
void ranges_of(const struct die *die, struct arena *a, struct range_list *out);
bool ranges_cover(const struct die *die, uint64_t vaddr);

/* Where a function or inlined copy is entered: DW_AT_entry_pc, DW_AT_low_pc, or its first range. */
bool ranges_entry(const struct die *die, uint64_t *vaddr);

struct location {
	struct range range; /* 0 to UINT64_MAX where the attribute is one expression */
	/* gcc's location views tell apart the statements that share an address; 0 without them. */
	uint32_t start_view, end_view;
	struct bytes expression;
	struct dwarf_unit *unit; /* to decode the expression in */
};

struct location_list {
	struct location *at;
	size_t n, cap;
};

/* Appends every entry of DW_AT_location or DW_AT_frame_base, those with empty ranges too; a
 * default entry comes last. False if the entry has no such attribute. */
bool ranges_locations(const struct die *die, unsigned attr_name, struct arena *a,
		      struct location_list *out);
