/* lines.h - a unit's line table, decoded on first use and kept until dwarf_close(). */
#pragma once

#include "dwarf/dwarf.h"

struct line_row {
	uint64_t vaddr;
	uint32_t line, file; /* `file` indexes the table's files */
	uint32_t view;       /* gcc's location view: which of the rows at this address it is */
	uint32_t discriminator;
	uint16_t column;
	bool is_statement, prologue_end, epilogue_begin, end_sequence;
};

struct line_file {
	const char *path; /* joined with its folder and the unit's; "" for an unused index */
	const char *name; /* as the compiler was given it: not joined with the unit's folder */
};

struct line_table {
	/* Sequences by address, each in its own order; those the linker dropped are left out. */
	const struct line_row *rows;
	const struct line_file *files; /* indexed as DW_AT_decl_file and rows do */
	size_t n_rows, n_files;
};

/* Empty, never NULL, if the unit has none. */
const struct line_table *lines_of(struct dwarf_unit *unit);

/* The index of the first row at or after `vaddr`. */
size_t lines_first_from(const struct line_table *table, uint64_t vaddr);

/* The row that gdb would name for `vaddr`; NULL if none covers it. */
const struct line_row *lines_at(const struct line_table *table, uint64_t vaddr);

/* The path in DW_AT_decl_file or DW_AT_call_file, by the table of the unit that holds the
 * attribute; or NULL. */
const char *lines_file_of(const struct die *die, unsigned attr_name);

/* Whether `wanted` names `path`: the whole of it, or its last components; globs work. */
bool lines_path_matches(const char *wanted, const char *path);

/* Appends the roots of the units whose tables list such a file. Reads only their headers. */
void lines_units_using(struct dwarf *dw, const char *wanted, struct arena *a,
		       struct die_list *roots);
