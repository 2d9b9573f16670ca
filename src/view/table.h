/* table.h - tables and charts for a terminal. */
#pragma once

#include "base/out.h"
#include "stats/distribution.h"

/* Lines up cells in columns. */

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

/* Histograms and sparklines made of characters. */

#define CHART_SPARK_POINTS 20

struct chart_style {
	bool blocks;        /* Unicode block characters, in place of ASCII */
	bool durations;     /* the numbers are nanoseconds */
	const char *margin; /* starts each line */
};

/* Whether `o` is a terminal, in a UTF-8 locale. */
bool chart_can_use_blocks(const struct out *o);

void chart_histogram(struct out *o, const struct chart_style *style, const struct histogram *h);

/* [{"low":1,"high":2,"count":5}], without the empty bins; for durations, low_ns and high_ns. An
 * infinite edge is null. */
void chart_histogram_json(struct out *o, bool durations, const struct histogram *h);

/* The latest points of a series. Ready when zeroed. */
struct chart_spark {
	double points[CHART_SPARK_POINTS];
	size_t n;
};

/* A NaN leaves a gap. */
void chart_spark_add(struct chart_spark *spark, double point);

/* One character a point, scaled from the least to the greatest. */
void chart_sparkline(struct out *o, bool blocks, const struct chart_spark *spark);
