#include "view/chart.h"

#include <math.h>
#include <stdlib.h>

#include "value/print.h"
#include "view/table.h"

#define BAR_WIDTH 40
#define LONGEST_SHOWN_GAP 3

bool chart_can_use_blocks(const struct out *o)
{
	static const char *const variables[] = { "LC_ALL", "LC_CTYPE", "LANG" };

	for (size_t i = 0; i < COUNT(variables); i++) {
		const char *locale = getenv(variables[i]);

		if (locale && *locale)
			return out_is_terminal(o) &&
			       (strcasestr(locale, "utf-8") || strcasestr(locale, "utf8"));
	}
	return false;
}

/* An edge is a power of two, so a whole one prints exactly. */
static void print_edge(struct out *o, double edge)
{
	if (isfinite(edge) && (edge >= 1 || edge <= -1))
		out_printf(o, "%.0f", edge);
	else
		print_double(o, edge);
}

static void print_label(struct out *o, const struct chart_style *style, double edge)
{
	if (style->durations)
		print_duration(o, edge < 0x1p64 ? (uint64_t)edge : UINT64_MAX);
	else
		print_edge(o, edge);
}

static void add_bin(struct table *t, const struct chart_style *style,
		    const struct histogram_bin *bin, uint64_t tallest)
{
	/* Rounded up, so that no bin that is in use looks empty. */
	size_t length =
		(size_t)(((unsigned __int128)bin->count * BAR_WIDTH + tallest - 1) / tallest);

	table_text(t, TABLE_LEFT, style->margin);
	out_char(&t->cell, '[');
	print_label(&t->cell, style, bin->low);
	out_str(&t->cell, ", ");
	print_label(&t->cell, style, bin->high);
	out_char(&t->cell, ')');
	table_end_cell(t, TABLE_LEFT);
	out_u64(&t->cell, bin->count);
	table_end_cell(t, TABLE_RIGHT);
	for (size_t i = 0; i < length; i++)
		out_str(&t->cell, style->blocks ? "█" : "#");
	if (length)
		table_end_cell(t, TABLE_LEFT);
	table_end_row(t);
}

void chart_histogram(struct out *o, const struct chart_style *style, const struct histogram *h)
{
	struct histogram_bins bins;
	struct table t = { 0 };
	uint64_t tallest = 1;

	histogram_list(h, &bins);
	for (size_t i = 0; i < bins.n; i++)
		tallest = MAX(tallest, bins.at[i].count);
	for (size_t i = 0; i < bins.n; i++) {
		struct histogram_bin bin = bins.at[i];
		size_t gap = 0;

		while (i + gap < bins.n && !bins.at[i + gap].count)
			gap++;
		if (gap > LONGEST_SHOWN_GAP) {
			i += gap - 1;
			bin.high = bins.at[i].high;
		}
		add_bin(&t, style, &bin, tallest);
	}
	if (h->missing) {
		table_text(&t, TABLE_LEFT, style->margin);
		table_text(&t, TABLE_LEFT, "missing");
		out_u64(&t.cell, h->missing);
		table_end_cell(&t, TABLE_RIGHT);
	}
	table_print(&t, o);
}

static void print_json_edge(struct out *o, const char *name, bool durations, double edge)
{
	out_printf(o, "\"%s%s\":", name, durations ? "_ns" : "");
	if (isinf(edge))
		out_str(o, "null");
	else
		print_edge(o, edge);
}

void chart_histogram_json(struct out *o, bool durations, const struct histogram *h)
{
	struct histogram_bins bins;

	histogram_list(h, &bins);
	out_char(o, '[');
	for (size_t i = 0; i < bins.n; i++) {
		if (!bins.at[i].count)
			continue;
		out_str(o, i ? ",{" : "{");
		print_json_edge(o, "low", durations, bins.at[i].low);
		out_char(o, ',');
		print_json_edge(o, "high", durations, bins.at[i].high);
		out_str(o, ",\"count\":");
		out_u64(o, bins.at[i].count);
		out_char(o, '}');
	}
	out_char(o, ']');
}

void chart_spark_add(struct chart_spark *spark, double point)
{
	if (spark->n == CHART_SPARK_POINTS)
		memmove(spark->points, spark->points + 1, --spark->n * sizeof(point));
	spark->points[spark->n++] = point;
}

void chart_sparkline(struct out *o, bool blocks, const struct chart_spark *spark)
{
	static const char *const levels[2][8] = {
		{ "_", ".", ":", "-", "=", "+", "*", "#" },
		{ "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" },
	};
	double least = INFINITY, greatest = -INFINITY;

	/* Halved, so that the difference of any two is finite. */
	for (size_t i = 0; i < spark->n; i++) {
		if (isfinite(spark->points[i])) {
			least = MIN(least, spark->points[i] / 2);
			greatest = MAX(greatest, spark->points[i] / 2);
		}
	}
	for (size_t i = 0; i < spark->n; i++) {
		double point = spark->points[i] / 2;
		double share = greatest > least ? (point - least) / (greatest - least) : 0;

		out_str(o, isfinite(point) ? levels[blocks][(int)(share * 7 + 0.5)] : " ");
	}
}
