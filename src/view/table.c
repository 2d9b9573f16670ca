#include "view/table.h"

#define GAP 2
/* A longer cell has its line to itself, and the rest of its row goes below, in the columns. */
#define WIDEST_COLUMN 60

struct table_cell {
	const char *text;
	size_t column, width;
	enum table_side side;
};

static size_t count_characters(const char *text)
{
	size_t n = 0;

	for (; *text; text++)
		n += (*text & 0xc0) != 0x80;
	return n;
}

void table_end_cell(struct table *t, enum table_side side)
{
	const char *text = out_take(&t->cell, &t->arena);

	*ARENA_PUSH(&t->arena, &t->cells) = (struct table_cell){
		.text = text, .column = t->column++, .width = count_characters(text), .side = side
	};
	t->n_columns = MAX(t->n_columns, t->column);
}

void table_text(struct table *t, enum table_side side, const char *text)
{
	out_safe(&t->cell, text);
	table_end_cell(t, side);
}

void table_end_row(struct table *t)
{
	t->column = 0;
}

void table_print(struct table *t, struct out *o)
{
	size_t *widths = arena_array(&t->arena, t->n_columns, sizeof(*widths)), spaces = 0;

	for (size_t i = 0; i < t->cells.n; i++) {
		const struct table_cell *cell = &t->cells.at[i];

		if (cell->width <= WIDEST_COLUMN)
			widths[cell->column] = MAX(widths[cell->column], cell->width);
	}
	for (size_t i = 0; i < t->cells.n; i++) {
		const struct table_cell *cell = &t->cells.at[i];
		size_t slack = widths[cell->column] - MIN(cell->width, widths[cell->column]);

		out_repeat(o, ' ', spaces + (cell->side == TABLE_RIGHT ? slack : 0));
		out_str(o, cell->text);
		spaces = GAP + (cell->side == TABLE_LEFT ? slack : 0);
		if (i + 1 == t->cells.n || cell[1].column == 0) {
			out_char(o, '\n');
			spaces = 0;
		} else if (cell->width > WIDEST_COLUMN) {
			out_char(o, '\n');
			spaces = 0;
			for (size_t column = 0; column <= cell->column; column++)
				spaces += widths[column] + GAP;
		}
	}
	arena_free(&t->arena);
	*t = (struct table){ 0 };
}
