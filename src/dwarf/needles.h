/* needles.h - chooses units by their bytes, without decoding them. A chance match costs time, and
 * never gives a wrong answer. */
#pragma once

#include "dwarf/internal.h"

#define MAX_NEEDLE_OFFSETS 512
#define MAX_NEEDLE_PREFIX 1024

/* Bytes pass if they hold one of the offsets, or a name that starts with the prefix. */
struct needles {
	struct bytes prefix; /* or empty */
	bool is_glob;        /* otherwise only template arguments may follow the prefix */
	uint32_t offsets[MAX_NEEDLE_OFFSETS]; /* in order; the low half is enough to choose by */
	size_t n_offsets;
	const struct needles *scope; /* those of a class that the name must lie in, or NULL */
	bool has_low_bits[1 << 16];
	bool is_overfull; /* with so many, nearly everything would pass, so everything does */
};

void needles_clear(struct needles *needles); /* of their offsets */
void needles_add_offset(struct needles *needles, uint64_t offset);
/* Adds the offset of each string of a section that could be the name. */
void needles_add_strings(struct needles *needles, struct bytes strings);
bool needles_test(const struct needles *needles, struct bytes hay);
/* Sets `is_marked` and `names_scope` by a part of a unit's entries. Gives whether both are set. */
bool needles_mark_part(const void *needles, struct dwarf_unit *unit, struct bytes part);
/* Sets or clears the two in each unit. */
void needles_mark(const struct needles *needles, const struct unit_list *units);
