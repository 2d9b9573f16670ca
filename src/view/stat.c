#include "view/stat.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "value/print.h"
#include "view/chart.h"

/* perf's column widths. */
#define TIME_WIDTH 16
#define COMM_WIDTH 16
#define TID_WIDTH 8
#define COUNT_WIDTH 18
#define UNIT_WIDTH 4
#define INTERVALS_PER_HEADING 25

#define MAX_SPARKS 1024
#define CONFIG_TASK_CLOCK 1 /* cpu-clock is 0 */

enum figure {
	FIGURE_LAST,
	FIGURE_MIN,
	FIGURE_MEAN,
	FIGURE_MAX,
	FIGURE_SUM,
	FIGURE_COUNT,
};

static const char *const figure_names[FIGURE_COUNT] = { "last", "min", "mean", "max", "sum" };

struct spark {
	struct chart_spark chart;
	uint64_t last_interval;
};

/* One row on its way out. */
struct stat_line {
	struct stat_printer *printer;
	struct out *o;
	const struct counts *counts;
	const struct stat_period *period;
	const struct group *group;
	const struct series *series;
	const struct counts_columns *columns;
	const struct counts_row *row;
};

static bool counts_time(const struct stat_line *l)
{
	const struct event_desc *desc = l->series->desc;

	return desc->class == EVENT_COUNTER && desc->counter_type == PERF_TYPE_SOFTWARE &&
	       desc->counter_config <= CONFIG_TASK_CLOCK;
}

static const char *unit_of(const struct stat_line *l)
{
	return counts_time(l) ? "msec" : "";
}

static void put_count(const struct stat_line *l, unsigned width)
{
	if (counts_time(l))
		out_printf(l->o, "%*.2f", (int)width, (double)l->group->weight / NS_PER_MS);
	else
		out_padded(l->o, l->group->weight, width, ' ');
}

static void put_seconds(struct out *o, uint64_t ns, unsigned width)
{
	out_padded(o, ns / NS_PER_SECOND, width > 10 ? width - 10 : 0, ' ');
	out_char(o, '.');
	out_padded(o, ns % NS_PER_SECOND, 9, '0');
}

static const struct summary *summary_of(const struct stat_line *l, size_t column)
{
	static const struct summary empty;

	return column < l->row->n_summaries ? &l->row->summaries[column] : &empty;
}

static void put_number(const struct stat_line *l, const struct value_number *number, bool is_single)
{
	float single = (float)number->real;
	const struct vtype *type = value_scalar_type(number->is_huge ? VT_UNSIGNED : VT_SIGNED,
						     sizeof(number->integer));
	struct value value = { .bytes = (const uint8_t *)&number->integer };

	if (number->is_float && !number->is_huge) {
		type = value_scalar_type(VT_FLOAT, is_single ? sizeof(float) : sizeof(double));
		value.bytes = is_single ? (const uint8_t *)&single : (const uint8_t *)&number->real;
	}
	(l->printer->json ? print_json_value : print_value)(l->o, type, &value);
}

/* People get a computed float to six figures or so, unless that would take it out of its bounds.
 * Programs get all of it. */
static void put_computed(const struct stat_line *l, double number, double least, double greatest)
{
	bool for_people = !l->printer->json && !l->printer->separator;
	double size = fabs(number);
	char text[32];

	snprintf(text, sizeof(text), size >= 1e5 && size < 1e20 ? "%.0f" : "%.6g", number);
	if (for_people && isfinite(size) && strtod(text, NULL) >= least &&
	    strtod(text, NULL) <= greatest)
		out_str(l->o, text);
	else
		put_number(l, &(struct value_number){ .is_float = true, .real = number }, false);
}

static void put_mean(const struct stat_line *l, const struct summary *s, bool is_single)
{
	struct value_number mean = summary_mean(s);

	if (!mean.is_float || mean.is_huge || mean.real == s->min.real || mean.real == s->max.real)
		put_number(l, &mean, is_single);
	else
		put_computed(l, mean.real, s->min.real, s->max.real);
}

static void put_figure(const struct stat_line *l, size_t column, enum figure figure)
{
	const struct summary *s = summary_of(l, column);
	bool is_single = l->columns->at[column].is_single;

	if (figure == FIGURE_MEAN)
		put_mean(l, s, is_single);
	else if (figure == FIGURE_SUM && s->has_floats)
		put_computed(l, summary_real_sum(s), -INFINITY, INFINITY);
	else if (figure == FIGURE_SUM)
		summary_print_sum(l->o, s);
	else
		put_number(l,
			   figure == FIGURE_LAST  ? &s->last
			   : figure == FIGURE_MIN ? &s->min
						  : &s->max,
			   is_single);
}

static void put_sparkline(const struct stat_line *l, size_t column)
{
	struct stat_printer *p = l->printer;
	uint64_t key[] = { hash_bytes(l->group->identity.at, l->group->identity.n), column };
	struct spark *spark = hash_get(&p->sparks, key, sizeof(key));

	if (!spark && p->sparks.n >= MAX_SPARKS)
		return;
	if (!spark) {
		spark = heap_alloc(sizeof(*spark));
		spark->last_interval = p->n_intervals;
		*hash_put(&p->sparks, key, sizeof(key)) = spark;
	}
	for (uint64_t i = 1; i < MIN(p->n_intervals - spark->last_interval, CHART_SPARK_POINTS);
	     i++)
		chart_spark_add(&spark->chart, NAN);
	spark->last_interval = p->n_intervals;
	chart_spark_add(&spark->chart, summary_mean(summary_of(l, column)).real);
	out_str(l->o, "  ");
	chart_sparkline(l->o, chart_can_use_blocks(l->o), &spark->chart);
}

static bool is_group_key(const struct stat_line *l, const char *key)
{
	for (size_t i = 0; l->group->values && i < l->counts->groups.n_keys; i++)
		if (str_equal(l->counts->groups.keys[i].name, key))
			return true;
	return false;
}

static void put_text_summary(const struct stat_line *l, size_t column, const char *margin)
{
	const struct summary *s = summary_of(l, column);
	const char *key = l->columns->at[column].key;

	if ((!s->count && !s->missing) || is_group_key(l, key))
		return;
	out_printf(l->o, "%s ", margin);
	out_safe(l->o, key);
	out_char(l->o, ':');
	for (enum figure figure = 0; s->count && figure < FIGURE_COUNT; figure++) {
		out_printf(l->o, " %s=", figure_names[figure]);
		put_figure(l, column, figure);
	}
	if (s->missing)
		out_printf(l->o, " missing=%" PRIu64, s->missing);
	if (s->count && l->printer->sparklines && l->period->is_interval)
		put_sparkline(l, column);
	out_char(l->o, '\n');
}

static bool is_empty(const struct histogram *h)
{
	for (size_t i = 0; i < COUNT(h->counts); i++)
		if (h->counts[i])
			return false;
	return !h->missing;
}

static void put_text_histograms(const struct stat_line *l, const char *margin)
{
	struct chart_style style = { .blocks = chart_can_use_blocks(l->o), .margin = margin };

	for (size_t i = 0; l->row->histograms && i < l->counts->n_histograms; i++) {
		if (is_empty(&l->row->histograms[i]))
			continue;
		out_printf(l->o, "%s histogram of ", margin);
		out_safe(l->o, l->counts->histogram_keys[i].name);
		out_str(l->o, ":\n");
		chart_histogram(l->o, &style, &l->row->histograms[i]);
	}
}

static void put_text_row(const struct stat_line *l)
{
	const struct groups *groups = &l->counts->groups;
	const struct group *group = l->group;
	char margin[TIME_WIDTH + COUNT_WIDTH + UNIT_WIDTH + 8] = "";
	size_t indent = COUNT_WIDTH + UNIT_WIDTH + 2;

	if (l->period->is_interval) {
		put_seconds(l->o, l->period->end, TIME_WIDTH);
		out_char(l->o, ' ');
		indent += TIME_WIDTH + 1;
	}
	if (groups->per_thread) {
		const char *comm = group->is_other ? "(other)" : group->comm;

		out_repeat(l->o, ' ', COMM_WIDTH - strlen(comm));
		out_safe(l->o, comm);
		out_printf(l->o, "-%-*" PRIu32 " ", TID_WIDTH, group->tid);
	}
	put_count(l, COUNT_WIDTH);
	out_printf(l->o, " %-*s ", UNIT_WIDTH, unit_of(l));
	out_safe(l->o, l->series->name);
	print_shared(l->o, &l->series->desc->shared_with);
	if (groups_has_label(groups, group)) {
		out_str(l->o, "  ");
		groups_print(l->o, groups, group);
	}
	out_char(l->o, '\n');

	memset(margin, ' ', indent);
	margin[indent] = '#';
	for (size_t i = 0; i < l->columns->n; i++)
		put_text_summary(l, i, margin);
	put_text_histograms(l, margin);
}

/* A cell is quoted if it holds the separator, whatever that is. */
static void put_cell(const struct stat_line *l, struct bytes content, const char *suffix)
{
	struct out cell = { 0 };

	out_bytes(&cell, content.at, content.n);
	out_str(&cell, suffix);

	struct out escaped = { 0 };
	print_csv_cell(&escaped, (struct bytes){ (const uint8_t *)cell.buffer, cell.len });
	out_char(&escaped, '\0');
	bool needs_quotes =
		escaped.buffer[0] != '"' && strstr(escaped.buffer, l->printer->separator);
	out_printf(l->o, needs_quotes ? "\"%s\"" : "%s", escaped.buffer);
	free(cell.buffer);
	free(escaped.buffer);
}

static void put_text_cell(const struct stat_line *l, const char *text)
{
	put_cell(l, (struct bytes){ (const uint8_t *)text, strlen(text) }, "");
}

static const char *thread_name(const struct group *group, struct arena *a)
{
	return arena_printf(a, "%s-%" PRIu32, group->is_other ? "(other)" : group->comm,
			    group->tid);
}

static void put_own_fields(const struct stat_line *l)
{
	const char *separator = l->printer->separator;
	const struct group_value *values = l->group->values;

	for (size_t i = 0; i < l->counts->groups.n_keys; i++) {
		out_str(l->o, separator);
		if (values)
			put_cell(l, values[i].content, values[i].is_cut ? "..." : "");
		else if (l->group->is_other)
			out_str(l->o, "(other)");
	}
	for (size_t i = 0; i < l->columns->n; i++) {
		out_str(l->o, separator);
		put_text_cell(l, l->columns->at[i].key);
		for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
			out_str(l->o, separator);
			if (summary_of(l, i)->count)
				put_figure(l, i, figure);
		}
		out_str(l->o, separator);
		out_u64(l->o, summary_of(l, i)->missing);
	}
}

static void put_separated_row(const struct stat_line *l, struct arena *a)
{
	const char *separator = l->printer->separator;

	if (l->period->is_interval) {
		put_seconds(l->o, l->period->end, TIME_WIDTH);
		out_str(l->o, separator);
	} else if (l->period->marks_summary) {
		out_printf(l->o, "%*s%s", TIME_WIDTH, "summary", separator);
	}
	if (l->counts->groups.per_thread) {
		put_text_cell(l, thread_name(l->group, a));
		out_str(l->o, separator);
	}
	put_count(l, 0);
	out_printf(l->o, "%s%s%s", separator, unit_of(l), separator);
	put_text_cell(l, l->series->name);
	out_printf(l->o, "%s%" PRIu64 "%s100.00%s%s", separator, l->period->length, separator,
		   separator, separator);
	put_own_fields(l);
	out_char(l->o, '\n');
}

static void put_perf_json_keys(const struct stat_line *l, struct arena *a)
{
	if (l->period->is_interval) {
		out_str(l->o, "\"interval\" : ");
		put_seconds(l->o, l->period->end, 0);
		out_str(l->o, ", ");
	}
	if (l->counts->groups.per_thread) {
		out_str(l->o, "\"thread\" : ");
		print_json_text(l->o, thread_name(l->group, a));
		out_str(l->o, ", ");
	}
	uint64_t scale = counts_time(l) ? NS_PER_MS : 1, count = l->group->weight;
	out_printf(l->o, "\"counter-value\" : \"%" PRIu64 ".%06" PRIu64 "\", ", count / scale,
		   count % scale);
	out_printf(l->o, "\"unit\" : \"%s\", \"event\" : ", unit_of(l));
	print_json_text(l->o, l->series->name);
	out_printf(l->o,
		   ", \"event-runtime\" : %" PRIu64 ", \"pcnt-running\" : 100.00, "
		   "\"metric-value\" : 0.000000, \"metric-unit\" : \"\"",
		   l->period->length);
}

static void put_json_summary(const struct stat_line *l, size_t column)
{
	const struct summary *s = summary_of(l, column);

	print_json_text(l->o, l->columns->at[column].key);
	for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
		out_printf(l->o, "%s\"%s\":", figure ? "," : ":{", figure_names[figure]);
		if (s->count)
			put_figure(l, column, figure);
		else
			out_str(l->o, figure == FIGURE_SUM && !s->missing ? "0" : "null");
	}
	out_printf(l->o, ",\"count\":%" PRIu64 ",\"missing\":%" PRIu64 "}", s->count, s->missing);
}

static void put_json_histograms(const struct stat_line *l)
{
	static const struct histogram empty;

	for (size_t i = 0; i < l->counts->n_histograms; i++) {
		out_str(l->o, i ? "," : ",\"histograms\":{");
		print_json_text(l->o, l->counts->histogram_keys[i].name);
		out_char(l->o, ':');
		chart_histogram_json(l->o, false,
				     l->row->histograms ? &l->row->histograms[i] : &empty);
	}
	out_str(l->o, l->counts->n_histograms ? "}" : "");
}

static void put_json_row(const struct stat_line *l, struct arena *a)
{
	out_char(l->o, '{');
	put_perf_json_keys(l, a);
	out_printf(l->o, ", \"count\":%" PRIu64 ",", l->group->weight);
	groups_print_json(l->o, &l->counts->groups, l->group);
	out_str(l->o, ",\"values\":{");
	for (size_t i = 0; i < l->columns->n; i++) {
		out_str(l->o, i ? "," : "");
		put_json_summary(l, i);
	}
	out_char(l->o, '}');
	put_json_histograms(l);
	print_json_shared(l->o, &l->series->desc->shared_with);
	if (l->period->time_of_day)
		out_printf(l->o, ",\"time\":\"%s\"", l->period->time_of_day);
	if (l->period->lost)
		out_printf(l->o, ",\"lost\":%" PRIu64, l->period->lost);
	out_str(l->o, "}\n");
}

static void put_heading(struct stat_printer *p, const struct counts *c,
			const struct stat_period *period)
{
	if (!period->is_interval) {
		out_str(p->out, "\n Performance counter stats for ");
		out_safe(p->out, period->subject);
		out_str(p->out, ":\n\n");
	} else if (p->clears || p->n_intervals % INTERVALS_PER_HEADING == 0) {
		out_printf(p->out, "%s#           time             %scounts unit events\n",
			   p->clears ? "\033[H\033[2J" : "",
			   c->groups.per_thread ? "comm-pid                  " : "");
	}
}

static void put_time_line(struct out *o, uint64_t ns, const char *what)
{
	put_seconds(o, ns, COUNT_WIDTH);
	out_printf(o, " seconds %s\n", what);
}

static void put_footing(struct out *o, const struct stat_period *period)
{
	if (period->lost)
		out_printf(o, "# %" PRIu64 " hits were lost, and are in no row above\n",
			   period->lost);
	if (period->is_interval)
		return;
	out_char(o, '\n');
	put_time_line(o, period->length, "time elapsed");
	out_char(o, '\n');
	if (period->has_cpu_times) {
		put_time_line(o, period->user_ns, "user");
		put_time_line(o, period->system_ns, "sys");
		out_str(o, "\n\n");
	}
}

void stat_print(struct stat_printer *p, const struct counts *c, const struct stat_period *period)
{
	bool is_table = !p->json && !p->separator;
	struct arena a = { 0 };

	if (is_table)
		put_heading(p, c, period);
	if (!p->json && period->time_of_day)
		out_printf(p->out, "# until %s\n", period->time_of_day);
	/* Rows come and go, so a full table starts again once its oldest points have scrolled off.
	 */
	if (p->sparks.n >= MAX_SPARKS && p->n_intervals % CHART_SPARK_POINTS == 0)
		hash_free_values(&p->sparks);
	for (size_t i = 0; i < c->groups.rows.n; i++) {
		const struct group *group = c->groups.rows.at[i];
		struct stat_line line = { .printer = p,
					  .o = p->out,
					  .counts = c,
					  .period = period,
					  .group = group,
					  .series = group->series,
					  .columns = group->series->data,
					  .row = group->data };

		if (is_table)
			put_text_row(&line);
		else if (p->json)
			put_json_row(&line, &a);
		else
			put_separated_row(&line, &a);
	}
	if (is_table)
		put_footing(p->out, period);
	p->n_intervals += period->is_interval;
	arena_free(&a);
}

void stat_print_end(struct stat_printer *p)
{
	hash_free_values(&p->sparks);
}
