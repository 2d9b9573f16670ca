#include "view/latency.h"

#include <inttypes.h>

#include "stats/profile.h"
#include "value/print.h"
#include "view/chart.h"
#include "view/table.h"

/* With more functions than this, histograms would push the table off the screen. */
#define MOST_FUNCTIONS_DRAWN 4

static const struct {
	const char *name;
	unsigned percent;
} percentiles[] = { { "min", 0 }, { "p50", 50 }, { "p90", 90 }, { "p99", 99 }, { "max", 100 } };

static void put_json_counters(const struct timings *t, struct out *o, const struct timings_row *row)
{
	if (!row->counted)
		return;
	for (size_t i = 0; i < timings_n_counters(t); i++) {
		out_str(o, i ? "," : ",\"counters\":{");
		print_json_text(o, t->counter_names.at[i]);
		out_printf(o, ":%" PRIu64, row->counters[i]);
	}
	out_printf(o, "},\"counted_calls\":%" PRIu64, row->counted);
	if (timings_task_clock(t) < timings_n_counters(t))
		out_printf(o, ",\"running_ns\":%" PRIu64 ",\"waiting_ns\":%" PRIu64, row->running,
			   row->waiting);
}

static void put_json_open(const struct timings *t, struct out *o, const struct timings_row *row)
{
	if (t->ranks_by == TIMINGS_BY_TOTAL)
		return;
	out_printf(o, ",\"open\":%" PRIu64, row->open);
	if (t->ranks_by == TIMINGS_BY_OPEN_WEIGHT) {
		out_str(o, ",\"open_weight\":");
		profile_print_weight(o, row->open_weight);
	}
	if (row->open)
		out_printf(o, ",\"oldest_open_ns\":%" PRIu64, row->oldest_open);
}

static void put_json_row(const struct timings *t, struct out *o, const struct group *group,
			 const struct latency_style *style)
{
	const struct timings_function *f = group->series->data;
	const struct timings_row *row = group->data;
	const struct durations *d = &row->durations;
	struct histogram histogram = { 0 };

	out_str(o, "{\"func\":");
	print_json_text(o, f->func);
	out_str(o, ",\"event\":");
	print_json_text(o, f->event);
	print_json_shared(o, &group->series->desc->shared_with);
	if (style->time_of_day)
		out_printf(o, ",\"time\":\"%s\"", style->time_of_day);
	if (style->is_interval)
		out_printf(o, ",\"interval\":%" PRIu64 ".%09" PRIu64,
			   style->interval_end / NS_PER_SECOND,
			   style->interval_end % NS_PER_SECOND);
	out_char(o, ',');
	groups_print_json(o, &t->groups, group);
	out_printf(o, ",\"calls\":%" PRIu64 ",\"unpaired\":%" PRIu64, d->count, row->unpaired);
	for (size_t i = 0; i < COUNT(percentiles); i++) {
		out_printf(o, ",\"%s_ns\":", percentiles[i].name);
		if (d->count)
			out_u64(o, durations_percentile(d, percentiles[i].percent));
		else
			out_str(o, "null");
	}
	out_printf(o, ",\"total_ns\":%" PRIu64, timings_total(row));
	put_json_open(t, o, row);
	put_json_counters(t, o, row);
	if (style->lost)
		out_printf(o, ",\"lost\":%" PRIu64, style->lost);
	if (style->print_tree)
		style->print_tree(style->context, o, group, true);
	out_str(o, ",\"histogram\":");
	durations_to_histogram(d, &histogram);
	chart_histogram_json(o, true, &histogram);
	out_str(o, "}\n");
}

static void put_name(struct out *o, const struct series *series)
{
	const struct timings_function *f = series->data;

	out_safe(o, f->func);
	if (f->is_ambiguous && !str_equal(f->func, f->event)) {
		out_str(o, " (");
		out_safe(o, f->event);
		out_char(o, ')');
	}
	print_shared(o, &series->desc->shared_with);
}

static void put_group(const struct timings *t, struct out *o, const struct group *group)
{
	put_name(o, group->series);
	if (!groups_has_label(&t->groups, group))
		return;
	out_char(o, ' ');
	groups_print(o, &t->groups, group);
}

static void add_cell(struct table *table, bool is_known, bool is_duration, uint64_t number)
{
	if (!is_known)
		out_char(&table->cell, '-');
	else if (is_duration)
		print_duration(&table->cell, number);
	else
		out_u64(&table->cell, number);
	table_end_cell(table, TABLE_RIGHT);
}

static void add_headings(const struct timings *t, struct table *table)
{
	table_text(table, TABLE_LEFT, "function");
	if (t->ranks_by != TIMINGS_BY_TOTAL) {
		table_text(table, TABLE_RIGHT, "open");
		if (t->ranks_by == TIMINGS_BY_OPEN_WEIGHT)
			table_text(table, TABLE_RIGHT, "weight");
		table_text(table, TABLE_RIGHT, "oldest");
	}
	table_text(table, TABLE_RIGHT, "calls");
	table_text(table, TABLE_RIGHT, "unpaired");
	for (size_t i = 0; i < COUNT(percentiles); i++)
		table_text(table, TABLE_RIGHT, percentiles[i].name);
	table_text(table, TABLE_RIGHT, "total");
	for (size_t i = 0; i < timings_n_counters(t); i++) {
		bool is_clock = i == timings_task_clock(t);

		table_text(table, TABLE_RIGHT, is_clock ? "running" : t->counter_names.at[i]);
		if (is_clock)
			table_text(table, TABLE_RIGHT, "waiting");
	}
	table_end_row(table);
}

static void add_open(const struct timings *t, struct table *table, const struct timings_row *row)
{
	add_cell(table, true, false, row->open);
	if (t->ranks_by == TIMINGS_BY_OPEN_WEIGHT) {
		profile_print_weight(&table->cell, row->open_weight);
		table_end_cell(table, TABLE_RIGHT);
	}
	add_cell(table, row->open, true, row->oldest_open);
}

static void add_row(const struct timings *t, struct table *table, const struct group *group)
{
	const struct timings_row *row = group->data;
	const struct durations *d = &row->durations;

	put_group(t, &table->cell, group);
	table_end_cell(table, TABLE_LEFT);
	if (t->ranks_by != TIMINGS_BY_TOTAL)
		add_open(t, table, row);
	add_cell(table, true, false, d->count);
	add_cell(table, true, false, row->unpaired);
	for (size_t i = 0; i < COUNT(percentiles); i++)
		add_cell(table, d->count, true, durations_percentile(d, percentiles[i].percent));
	add_cell(table, d->count, true, timings_total(row));
	for (size_t i = 0; i < timings_n_counters(t); i++) {
		bool is_clock = i == timings_task_clock(t);

		add_cell(table, row->counted, is_clock, is_clock ? row->running : row->counters[i]);
		if (is_clock)
			add_cell(table, row->counted, true, row->waiting);
	}
	table_end_row(table);
}

/* One for each row, or one for all the rows of each function. */
static void put_histograms(const struct timings *t, struct out *o, bool each_row)
{
	struct chart_style style = { .blocks = chart_can_use_blocks(o),
				     .durations = true,
				     .margin = "" };
	struct group **rows = t->groups.rows.at;

	for (size_t first = 0, end = 0; first < t->groups.rows.n; first = end) {
		struct histogram histogram = { 0 };
		uint64_t calls = 0;

		do {
			const struct timings_row *row = rows[end++]->data;

			durations_to_histogram(&row->durations, &histogram);
			calls += row->durations.count;
		} while (!each_row && end < t->groups.rows.n &&
			 rows[end]->series == rows[first]->series);
		if (!calls)
			continue;
		out_char(o, '\n');
		if (each_row)
			put_group(t, o, rows[first]);
		else
			put_name(o, rows[first]->series);
		out_str(o, ":\n");
		chart_histogram(o, &style, &histogram);
	}
}

static void put_table(const struct timings *t, struct out *o, const struct latency_style *style)
{
	struct table table = { 0 };
	size_t n_hidden = t->n_uncalled, n_shown = 0;

	if (style->time_of_day)
		out_printf(o, "# until %s\n", style->time_of_day);
	else if (style->is_interval)
		out_printf(o, "# until %.3f s\n", (double)style->interval_end / NS_PER_SECOND);
	add_headings(t, &table);
	for (size_t i = 0; i < t->groups.rows.n; i++) {
		add_row(t, &table, t->groups.rows.at[i]);
		n_shown += !i || t->groups.rows.at[i]->series != t->groups.rows.at[i - 1]->series;
	}
	table_print(&table, o);
	if (n_hidden)
		out_printf(o, "# %zu %s not called\n", n_hidden,
			   n_hidden == 1 ? "function was" : "functions were");
	if (style->lost)
		out_printf(o, "# %" PRIu64 " hits were lost, so calls are missing\n", style->lost);
	for (size_t i = 0; style->print_tree && i < t->groups.rows.n; i++)
		style->print_tree(style->context, o, t->groups.rows.at[i], false);
	if (style->every_histogram || (n_shown <= MOST_FUNCTIONS_DRAWN &&
				       t->ranks_by == TIMINGS_BY_TOTAL && !style->print_tree))
		put_histograms(t, o, style->every_histogram);
	out_str(o, style->is_interval ? "\n" : "");
}

void latency_print(const struct timings *t, struct out *o, const struct latency_style *style)
{
	for (size_t i = 0; style->json && i < t->groups.rows.n; i++)
		put_json_row(t, o, t->groups.rows.at[i], style);
	if (!style->json)
		put_table(t, o, style);
}
