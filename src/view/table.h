/* table.h - lines up cells in columns, for a terminal. */
#pragma once

#include "base/out.h"

/* Ready when zeroed. Write a cell's text to `cell`, which must be fit for a terminal, then end it.
 */
struct table {
	struct out cell;
	struct {
		struct table_cell *at;
		size_t n, cap;
	} cells;
	size_t column, n_columns;
	struct arena arena;
};

enum table_side {
	TABLE_LEFT,
	TABLE_RIGHT,
};

void table_end_cell(struct table *t, enum table_side side);
/* A whole cell, from text of any origin. */
void table_text(struct table *t, enum table_side side, const char *text);
void table_end_row(struct table *t);

/* Prints and frees it. */
void table_print(struct table *t, struct out *o);
