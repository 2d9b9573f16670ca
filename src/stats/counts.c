#include "stats/counts.h"

#define NO_COLUMN SIZE_MAX

/* Where the values of one desc go. */
struct route {
	struct series *series;
	size_t *columns; /* one for each field */
	size_t duration_column;
};

static struct counts_columns *columns_of(struct counts *c, struct series *series)
{
	if (!series->data)
		series->data = ARENA_NEW(&c->series.arena, struct counts_columns);
	return series->data;
}

static size_t column_for(struct counts *c, struct series *series, const char *key, bool is_single)
{
	struct counts_columns *columns = columns_of(c, series);

	for (size_t i = 0; i < columns->n; i++) {
		if (str_equal(columns->at[i].key, key)) {
			columns->at[i].is_single &= is_single;
			return i;
		}
	}
	*ARENA_PUSH(&c->series.arena, columns) =
		(struct counts_column){ .key = key, .is_single = is_single };
	return columns->n - 1;
}

static struct route *route_of(struct counts *c, const struct event_desc *desc)
{
	struct route *route = hash_get_u64(&c->routes, (uintptr_t)desc);

	if (route)
		return route;
	route = ARENA_NEW(&c->series.arena, struct route);
	route->series = series_of(&c->series, desc);
	route->columns = arena_array(&c->series.arena, desc->n_fields, sizeof(*route->columns));
	route->duration_column = NO_COLUMN;
	for (size_t i = 0; i < event_desc_n_values(desc); i++) {
		const struct field *field = &desc->fields[i];
		bool is_single =
			field->type->kind == VT_FLOAT && field->type->size == sizeof(float);

		route->columns[i] = summary_takes(field->type) && !c->has_no_values
					    ? column_for(c, route->series, field->key, is_single)
					    : NO_COLUMN;
	}
	*hash_put_u64(&c->routes, (uintptr_t)desc) = route;
	return route;
}

void counts_declare(struct counts *c, const struct event_desc *desc)
{
	route_of(c, desc);
}

static struct counts_row *row_of(struct counts *c, struct group *group)
{
	if (!group->data) {
		group->data = ARENA_NEW(&c->groups.arena, struct counts_row);
		group->series_rank = group->series->index;
	}
	return group->data;
}

/* A series can gain columns after it has rows. */
static void widen(struct counts *c, struct counts_row *row, size_t n)
{
	if (n <= row->n_summaries)
		return;

	struct summary *summaries = arena_array(&c->groups.arena, n, sizeof(*summaries));
	for (size_t i = 0; i < row->n_summaries; i++)
		summaries[i] = row->summaries[i];
	row->summaries = summaries;
	row->n_summaries = n;
}

static bool read_number(const struct vtype *type, const struct value *value,
			struct value_number *number)
{
	return value->status == VALUE_OK && value_number(type, value, number);
}

static void add_number(struct summary *summary, const struct value_number *number, uint64_t order)
{
	summary_add(summary, number);
	summary->last_order = order;
}

static void add_values(struct counts_row *row, const struct route *route, const struct event *event,
		       uint64_t order)
{
	struct value_number number;

	for (size_t i = 0; i < event_desc_n_values(event->desc); i++) {
		if (route->columns[i] == NO_COLUMN)
			continue;
		struct summary *summary = &row->summaries[route->columns[i]];
		if (read_number(event->desc->fields[i].type, &event->values[i], &number))
			add_number(summary, &number, order);
		else
			summary->missing++;
	}
	if (event->has_duration) {
		number = (struct value_number){ .integer = event->duration,
						.real = (double)event->duration };
		add_number(&row->summaries[route->duration_column], &number, order);
	}
}

static void give_histograms(struct counts *c, struct counts_row *row)
{
	if (!row->histograms)
		row->histograms =
			arena_array(&c->groups.arena, c->n_histograms, sizeof(*row->histograms));
}

static void add_to_histograms(struct counts *c, struct counts_row *row, const struct event *event)
{
	for (size_t i = 0; i < c->n_histograms; i++) {
		const struct vtype *type;
		struct value value;
		struct value_number number;

		if (!event_key_get(&c->histogram_keys[i], event, &type, &value))
			continue;
		give_histograms(c, row);
		if (summary_takes(type) && read_number(type, &value, &number))
			histogram_add(&row->histograms[i], &number);
		else
			row->histograms[i].missing++;
	}
}

void counts_add_hit(struct counts *c, const struct event *event)
{
	struct route *route = route_of(c, event->desc);
	struct series *series = route->series;
	struct group *group = groups_find(&c->groups, series, event, true);
	struct counts_row *row = row_of(c, group);

	/* A sample of a counter stands for a whole period. */
	group->weight += event->desc->class == EVENT_COUNTER && event->period ? event->period : 1;
	if (event->has_duration && route->duration_column == NO_COLUMN)
		route->duration_column = column_for(c, series, "duration_ns", false);
	widen(c, row, columns_of(c, series)->n);
	add_values(row, route, event, ++c->n_hits);
	add_to_histograms(c, row, event);
}

void counts_add_many(struct counts *c, const struct event *event, uint64_t n)
{
	struct group *group =
		groups_find(&c->groups, route_of(c, event->desc)->series, event, false);

	row_of(c, group);
	group->weight += n;
}

/* The values of different events are not added together. */
static void merge_rows(void *counts, struct group *into, const struct group *from)
{
	struct counts *c = counts;
	struct counts_row *row = row_of(c, into);
	const struct counts_row *more = from->data;

	into->weight += from->weight;
	if (into->series != from->series)
		return;
	widen(c, row, more->n_summaries);
	for (size_t i = 0; i < more->n_summaries; i++)
		summary_merge(&row->summaries[i], &more->summaries[i]);
	for (size_t i = 0; more->histograms && i < c->n_histograms; i++) {
		give_histograms(c, row);
		histogram_merge(&row->histograms[i], &more->histograms[i]);
	}
}

void counts_finish(struct counts *c)
{
	bool *has_rows = arena_array(&c->groups.arena, c->series.n, sizeof(bool));

	for (size_t i = 0; i < c->groups.rows.n; i++)
		has_rows[c->groups.rows.at[i]->series_rank] = true;
	/* With threads apart, a row with no thread would not fit the columns. Nor is an
	 * event without hits among the busiest. */
	for (size_t i = 0; i < c->series.n && !c->groups.per_thread && !c->groups.top; i++)
		if (!has_rows[i])
			row_of(c, groups_bare(&c->groups, c->series.at[i]));
	groups_keep_top(&c->groups, &c->series, merge_rows, c);
	for (size_t i = 0; i < c->series.n; i++)
		columns_of(c, c->series.at[i]);
	groups_sort(&c->groups);
}

void counts_free(struct counts *c)
{
	groups_reset(&c->groups);
	hash_free(&c->routes);
	series_free(&c->series);
}
