#include "view/latency.h"

#include <inttypes.h>

#include "base/sort.h"
#include "event/spans.h"
#include "stats/distribution.h"
#include "value/print.h"
#include "view/table.h"

/* With more functions than this, histograms would push the table off the screen. */
#define MOST_FUNCTIONS_DRAWN 4
#define MAX_COUNTERS COUNT(((struct record *)NULL)->counters)
#define TASK_CLOCK "task-clock"

struct timings_function {
	const char *func, *event;
	bool always_shown;
	bool is_ambiguous; /* another event times the same function */

	/* While printing. */
	bool has_rows;
	uint64_t total;
	size_t rank;
};

struct latency_row {
	struct durations durations;
	uint64_t unpaired;
	uint64_t counted; /* the calls that came with counters */
	uint64_t counters[MAX_COUNTERS];
	uint64_t running, waiting;
};

static const struct {
	const char *name;
	unsigned percent;
} percentiles[] = { { "min", 0 }, { "p50", 50 }, { "p90", 90 }, { "p99", 99 }, { "max", 100 } };

static struct timings_function *new_function(struct timings *t, const struct event_desc *desc)
{
	struct timings_function *f = ARENA_NEW(&t->arena, struct timings_function);
	size_t length = strlen(desc->name);

	if (str_ends(desc->name, SPANS_RETURN_SUFFIX))
		length -= strlen(SPANS_RETURN_SUFFIX);
	f->event = arena_strndup(&t->arena, desc->name, length);
	f->func = desc->func ? desc->func : f->event;
	*ARENA_PUSH(&t->arena, &t->functions) = f;

	/* A name with no newline cannot be mistaken for a key of function_of(). */
	struct timings_function **namesake =
		(struct timings_function **)hash_put_str(&t->by_name, f->func);
	if (*namesake)
		(*namesake)->is_ambiguous = f->is_ambiguous = true;
	*namesake = f;
	return f;
}

static struct timings_function *function_of(struct timings *t, const struct event_desc *desc)
{
	struct timings_function *f = hash_get_u64(&t->by_desc, (uintptr_t)desc);

	if (f)
		return f;
	const char *key = arena_printf(&t->arena, "%s\n%s\n%s", desc->group, desc->name,
				       desc->func ? desc->func : "");
	f = hash_get_str(&t->by_name, key);
	if (!f) {
		f = new_function(t, desc);
		*hash_put_str(&t->by_name, key) = f;
	}
	*hash_put_u64(&t->by_desc, (uintptr_t)desc) = f;
	return f;
}

void latency_declare(struct timings *t, const struct event_desc *desc, bool always_shown)
{
	function_of(t, desc)->always_shown |= always_shown;
}

static struct latency_row *row_of(struct timings *t, struct group *group)
{
	if (!group->data)
		group->data = ARENA_NEW(&t->groups.arena, struct latency_row);
	return group->data;
}

static size_t count_counters(const struct timings *t)
{
	return MIN(t->counter_names.n, MAX_COUNTERS);
}

/* Its place among the counters, or their number. */
static size_t find_task_clock(const struct timings *t)
{
	size_t i = 0;

	while (i < count_counters(t) && !str_equal(t->counter_names.at[i], TASK_CLOCK))
		i++;
	return i;
}

static void add_counters(const struct timings *t, struct latency_row *row,
			 const struct event *event)
{
	size_t n = count_counters(t), clock = find_task_clock(t);

	if (event->n_counters < n)
		return;
	row->counted++;
	for (size_t i = 0; i < n; i++)
		row->counters[i] += event->counters[i];
	if (clock < n) {
		/* The two clocks are read a moment apart, so the counter can be a little ahead. */
		uint64_t running = MIN(event->counters[clock], event->duration);

		row->running += running;
		row->waiting += event->duration - running;
	}
}

void latency_add(struct timings *t, const struct event *event)
{
	bool is_hit = event->kind == EVENT_HIT;
	struct latency_row *row = row_of(t, groups_find(&t->groups, function_of(t, event->desc),
							event, is_hit || event->values));

	if (!is_hit || !event->has_duration) {
		row->unpaired++;
		return;
	}
	durations_add(&row->durations, event->duration, &t->groups.arena);
	if (event->n_counters)
		add_counters(t, row, event);
}

static uint64_t saturate(unsigned __int128 number)
{
	return number > UINT64_MAX ? UINT64_MAX : (uint64_t)number;
}

static int by_total(const void *a, const void *b)
{
	return COMPARE((*(struct timings_function *const *)b)->total,
		       (*(struct timings_function *const *)a)->total);
}

/* Gives the number of functions that have rows. */
static size_t sort_rows(struct timings *t)
{
	size_t n_shown = 0;

	for (size_t i = 0; i < t->functions.n; i++) {
		t->functions.at[i]->has_rows = false;
		t->functions.at[i]->total = 0;
	}
	for (size_t i = 0; i < t->groups.rows.n; i++) {
		struct group *group = t->groups.rows.at[i];
		struct timings_function *f = (struct timings_function *)group->series;

		group->weight = saturate(row_of(t, group)->durations.total);
		f->total = saturate((unsigned __int128)f->total + group->weight);
		f->has_rows = true;
	}
	SORT_LIST(&t->functions, by_total);
	for (size_t i = 0; i < t->functions.n; i++) {
		struct timings_function *f = t->functions.at[i];

		if (f->always_shown && !f->has_rows)
			row_of(t, groups_bare(&t->groups, f));
		n_shown += f->always_shown || f->has_rows;
		f->rank = i;
	}
	for (size_t i = 0; i < t->groups.rows.n; i++) {
		struct group *group = t->groups.rows.at[i];

		group->series_rank = ((const struct timings_function *)group->series)->rank;
	}
	groups_sort(&t->groups);
	return n_shown;
}

static void put_json_counters(const struct timings *t, struct out *o, const struct latency_row *row)
{
	if (!row->counted)
		return;
	for (size_t i = 0; i < count_counters(t); i++) {
		out_str(o, i ? "," : ",\"counters\":{");
		print_json_text(o, t->counter_names.at[i]);
		out_printf(o, ":%" PRIu64, row->counters[i]);
	}
	out_printf(o, "},\"counted_calls\":%" PRIu64, row->counted);
	if (find_task_clock(t) < count_counters(t))
		out_printf(o, ",\"running_ns\":%" PRIu64 ",\"waiting_ns\":%" PRIu64, row->running,
			   row->waiting);
}

static void put_json_row(const struct timings *t, struct out *o, const struct group *group,
			 const struct timings_style *style)
{
	const struct timings_function *f = group->series;
	const struct latency_row *row = group->data;
	const struct durations *d = &row->durations;
	struct histogram histogram = { 0 };

	out_str(o, "{\"func\":");
	print_json_text(o, f->func);
	out_str(o, ",\"event\":");
	print_json_text(o, f->event);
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
	out_printf(o, ",\"total_ns\":%" PRIu64, group->weight);
	put_json_counters(t, o, row);
	if (style->lost)
		out_printf(o, ",\"lost\":%" PRIu64, style->lost);
	out_str(o, ",\"histogram\":");
	durations_to_histogram(d, &histogram);
	chart_histogram_json(o, true, &histogram);
	out_str(o, "}\n");
}

static void put_name(struct out *o, const struct timings_function *f)
{
	out_safe(o, f->func);
	if (f->is_ambiguous && !str_equal(f->func, f->event)) {
		out_str(o, " (");
		out_safe(o, f->event);
		out_char(o, ')');
	}
}

static void put_group(const struct timings *t, struct out *o, const struct group *group)
{
	put_name(o, group->series);
	out_str(o, group->values || group->is_other ? " " : "");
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
	table_text(table, TABLE_RIGHT, "calls");
	table_text(table, TABLE_RIGHT, "unpaired");
	for (size_t i = 0; i < COUNT(percentiles); i++)
		table_text(table, TABLE_RIGHT, percentiles[i].name);
	table_text(table, TABLE_RIGHT, "total");
	for (size_t i = 0; i < count_counters(t); i++) {
		bool is_clock = i == find_task_clock(t);

		table_text(table, TABLE_RIGHT, is_clock ? "running" : t->counter_names.at[i]);
		if (is_clock)
			table_text(table, TABLE_RIGHT, "waiting");
	}
	table_end_row(table);
}

static void add_row(const struct timings *t, struct table *table, const struct group *group)
{
	const struct latency_row *row = group->data;
	const struct durations *d = &row->durations;

	put_group(t, &table->cell, group);
	table_end_cell(table, TABLE_LEFT);
	add_cell(table, true, false, d->count);
	add_cell(table, true, false, row->unpaired);
	for (size_t i = 0; i < COUNT(percentiles); i++)
		add_cell(table, d->count, true, durations_percentile(d, percentiles[i].percent));
	add_cell(table, d->count, true, group->weight);
	for (size_t i = 0; i < count_counters(t); i++) {
		bool is_clock = i == find_task_clock(t);

		add_cell(table, row->counted, is_clock, is_clock ? row->running : row->counters[i]);
		if (is_clock)
			add_cell(table, row->counted, true, row->waiting);
	}
	table_end_row(table);
}

/* One for each row, or one for all the rows of each function. */
static void put_histograms(const struct timings *t, struct out *o, bool each_row)
{
	struct chart_style style = { chart_can_use_blocks(o), .durations = true, .margin = "" };
	struct group **rows = t->groups.rows.at;

	for (size_t first = 0, end = 0; first < t->groups.rows.n; first = end) {
		struct histogram histogram = { 0 };
		uint64_t calls = 0;

		do {
			const struct latency_row *row = rows[end++]->data;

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

static void put_table(const struct timings *t, struct out *o, const struct timings_style *style,
		      size_t n_shown)
{
	struct table table = { 0 };
	size_t n_hidden = t->functions.n - n_shown;

	if (style->is_interval)
		out_printf(o, "# until %.3f s\n", (double)style->interval_end / NS_PER_SECOND);
	add_headings(t, &table);
	for (size_t i = 0; i < t->groups.rows.n; i++)
		add_row(t, &table, t->groups.rows.at[i]);
	table_print(&table, o);
	if (n_hidden)
		out_printf(o, "# %zu %s not called\n", n_hidden,
			   n_hidden == 1 ? "function was" : "functions were");
	if (style->lost)
		out_printf(o, "# %" PRIu64 " hits were lost, so calls are missing\n", style->lost);
	if (style->every_histogram || n_shown <= MOST_FUNCTIONS_DRAWN)
		put_histograms(t, o, style->every_histogram);
	out_str(o, style->is_interval ? "\n" : "");
}

void latency_print(struct timings *t, struct out *o, const struct timings_style *style)
{
	size_t n_shown = sort_rows(t);

	for (size_t i = 0; style->json && i < t->groups.rows.n; i++)
		put_json_row(t, o, t->groups.rows.at[i], style);
	if (!style->json)
		put_table(t, o, style, n_shown);
	groups_reset(&t->groups);
}

void latency_free(struct timings *t)
{
	groups_reset(&t->groups);
	hash_free(&t->by_desc);
	hash_free(&t->by_name);
	arena_free(&t->arena);
}
