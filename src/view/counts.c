#include "view/counts.h"

#define NO_COLUMN SIZE_MAX

/* Where the values of one desc go. */
struct route {
	struct counts_series *series;
	size_t *columns; /* one for each field */
	size_t duration_column;
};

static size_t column_for(struct counts *c, struct counts_series *series, const char *key,
			 bool is_single)
{
	for (size_t i = 0; i < series->columns.n; i++) {
		if (str_equal(series->columns.at[i].key, key)) {
			series->columns.at[i].is_single &= is_single;
			return i;
		}
	}
	*ARENA_PUSH(&c->arena, &series->columns) = (struct counts_column){ key, is_single };
	return series->columns.n - 1;
}

static struct counts_series *series_for(struct counts *c, const struct event_desc *desc)
{
	const char *name =
		arena_printf(&c->arena, "%s%s%s", desc->group, *desc->group ? ":" : "", desc->name);
	void **slot = hash_put_str(&c->by_name, name);

	if (!*slot) {
		struct counts_series series = { desc, name, c->series.n };

		*slot = arena_copy(&c->arena, &series, sizeof(series));
		*ARENA_PUSH(&c->arena, &c->series) = *slot;
	}
	return *slot;
}

static struct route *route_of(struct counts *c, const struct event_desc *desc)
{
	struct route *route = hash_get_u64(&c->by_desc, (uintptr_t)desc);

	if (route)
		return route;
	route = ARENA_NEW(&c->arena, struct route);
	route->series = series_for(c, desc);
	route->columns = arena_array(&c->arena, desc->n_fields, sizeof(*route->columns));
	route->duration_column = NO_COLUMN;
	for (size_t i = 0; i < desc->n_fields; i++) {
		const struct field *field = &desc->fields[i];
		bool is_single =
			field->type->kind == VT_FLOAT && field->type->size == sizeof(float);

		route->columns[i] = summary_takes(field->type) && !c->has_no_values
					    ? column_for(c, route->series, field->key, is_single)
					    : NO_COLUMN;
	}
	*hash_put_u64(&c->by_desc, (uintptr_t)desc) = route;
	return route;
}

void counts_declare(struct counts *c, const struct event_desc *desc)
{
	route_of(c, desc);
}

static struct counts_row *row_of(struct counts *c, struct group *group)
{
	const struct counts_series *series = group->series;

	if (!group->data) {
		group->data = ARENA_NEW(&c->groups.arena, struct counts_row);
		group->series_rank = series->rank;
	}
	return group->data;
}

/* A series can gain columns after it has rows. */
static void widen(struct counts *c, struct counts_row *row, size_t n)
{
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

static void add_values(struct counts_row *row, const struct route *route, const struct event *event)
{
	struct value_number number;

	for (size_t i = 0; i < event->desc->n_fields; i++) {
		if (route->columns[i] == NO_COLUMN)
			continue;
		struct summary *summary = &row->summaries[route->columns[i]];
		if (read_number(event->desc->fields[i].type, &event->values[i], &number))
			summary_add(summary, &number);
		else
			summary->missing++;
	}
	if (event->has_duration) {
		number = (struct value_number){ false, event->duration, (double)event->duration };
		summary_add(&row->summaries[route->duration_column], &number);
	}
}

static void add_to_histograms(struct counts *c, struct counts_row *row, const struct event *event)
{
	for (size_t i = 0; i < c->n_histograms; i++) {
		const struct vtype *type;
		struct value value;
		struct value_number number;

		if (!event_key_get(&c->histogram_keys[i], event, &type, &value))
			continue;
		if (!row->histograms)
			row->histograms = arena_array(&c->groups.arena, c->n_histograms,
						      sizeof(*row->histograms));
		if (summary_takes(type) && read_number(type, &value, &number))
			histogram_add(&row->histograms[i], &number);
		else
			row->histograms[i].missing++;
	}
}

void counts_add_hit(struct counts *c, const struct event *event)
{
	struct route *route = route_of(c, event->desc);
	struct counts_series *series = route->series;
	struct group *group = groups_find(&c->groups, series, event, true);
	struct counts_row *row = row_of(c, group);

	/* A sample of a counter stands for a whole period. */
	group->weight += event->desc->class == EVENT_COUNTER && event->period ? event->period : 1;
	if (event->has_duration && route->duration_column == NO_COLUMN)
		route->duration_column = column_for(c, series, "duration_ns", false);
	if (row->n_summaries < series->columns.n)
		widen(c, row, series->columns.n);
	add_values(row, route, event);
	add_to_histograms(c, row, event);
}

void counts_add_many(struct counts *c, const struct event *event, uint64_t n)
{
	struct group *group =
		groups_find(&c->groups, route_of(c, event->desc)->series, event, false);

	row_of(c, group);
	group->weight += n;
}

void counts_finish(struct counts *c)
{
	bool *has_rows = arena_array(&c->groups.arena, c->series.n, sizeof(bool));

	for (size_t i = 0; i < c->groups.rows.n; i++)
		has_rows[c->groups.rows.at[i]->series_rank] = true;
	/* With threads apart, a row with no thread would not fit the columns. */
	for (size_t i = 0; i < c->series.n && !c->groups.per_thread; i++)
		if (!has_rows[i])
			row_of(c, groups_bare(&c->groups, c->series.at[i]));
	groups_sort(&c->groups);
}

void counts_free(struct counts *c)
{
	groups_reset(&c->groups);
	hash_free(&c->by_desc);
	hash_free(&c->by_name);
	arena_free(&c->arena);
}
