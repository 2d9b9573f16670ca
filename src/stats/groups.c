#include "stats/groups.h"

#include <stdlib.h>

#include "base/sort.h"
#include "value/print.h"

/* Sorts events into rows by the values of some keys. */

#define ABSENT "absent"

enum row_kind {
	ROW_BARE,
	ROW_KEYED,
	ROW_OTHER,
};

static void begin_identity(struct groups *g, const void *series, enum row_kind kind)
{
	g->identity.len = 0;
	out_bytes(&g->identity, &series, sizeof(series));
	out_char(&g->identity, (char)kind);
}

static struct group *find_row(const struct groups *g)
{
	return hash_get(&g->index, g->identity.buffer, g->identity.len);
}

static struct group *add_row(struct groups *g, const void *series)
{
	struct group *row = ARENA_NEW(&g->arena, struct group);

	row->series = series;
	row->identity.at = arena_copy(&g->arena, g->identity.buffer, g->identity.len);
	row->identity.n = g->identity.len;
	*hash_put(&g->index, row->identity.at, row->identity.n) = row;
	*ARENA_PUSH(&g->arena, &g->rows) = row;
	return row;
}

static struct group *keyless_row(struct groups *g, const void *series, enum row_kind kind)
{
	begin_identity(g, series, kind);
	struct group *row = find_row(g);
	if (!row) {
		row = add_row(g, series);
		row->is_other = kind == ROW_OTHER;
	}
	return row;
}

struct group *groups_bare(struct groups *g, const void *series)
{
	return keyless_row(g, series, ROW_BARE);
}

/* `event` may be NULL. */
static struct group_value describe(struct event_key *key, const struct event *event,
				   struct arena *a)
{
	struct group_value shown = { "<" ABSENT ">", "null", ABSENT };
	const struct vtype *type;
	struct value value;
	struct bytes content;
	struct out o = { 0 };

	if (event && event_key_get(key, event, &type, &value)) {
		enum value_status status = value_shown_status(type, &value);

		print_value(&o, type, &value);
		shown.text = out_take(&o, a);
		print_json_value(&o, type, &value);
		shown.json = out_take(&o, a);
		shown.missing = status == VALUE_OK ? NULL : value_reason(status);
		shown.is_cut = !shown.missing && value_is_cut(type, &value);
		if (!shown.missing && value_text(type, &value, &content)) {
			shown.content =
				(struct bytes){ arena_copy(a, content.at, content.n), content.n };
			return shown;
		}
	}
	shown.content = (struct bytes){ (const uint8_t *)shown.text, strlen(shown.text) };
	return shown;
}

static struct group *add_keyed_row(struct groups *g, const void *series, const struct event *event)
{
	struct group *row = add_row(g, series);
	struct group_value *values = arena_array(&g->arena, g->n_keys, sizeof(*values));

	for (size_t i = 0; i < g->n_keys; i++)
		values[i] = describe(&g->keys[i], event, &g->arena);
	row->values = values;
	g->n_limited++;
	return row;
}

struct group *groups_find(struct groups *g, const void *series, const struct event *event,
			  bool has_values)
{
	if (!g->n_keys && !g->per_thread)
		return groups_bare(g, series);

	begin_identity(g, series, ROW_KEYED);
	if (g->per_thread)
		out_bytes(&g->identity, &event->tid, sizeof(event->tid));
	for (size_t i = 0; i < g->n_keys; i++) {
		const struct vtype *type;
		struct value value;

		if (has_values && event_key_get(&g->keys[i], event, &type, &value))
			print_value(&g->identity, type, &value);
		out_char(&g->identity, '\n');
	}

	struct group *row = find_row(g);
	if (!row && g->n_limited >= g->limit)
		return keyless_row(g, series, ROW_OTHER);
	if (!row)
		row = add_keyed_row(g, series, has_values ? event : NULL);
	if (g->per_thread) {
		row->tid = event->tid;
		strncpy(row->comm, event->comm ? event->comm : "", sizeof(row->comm) - 1);
	}
	return row;
}

static int compare_ranks(const void *a, const void *b)
{
	const struct group *x = *(struct group *const *)a, *y = *(struct group *const *)b;

	if (x->series_rank != y->series_rank)
		return COMPARE(x->series_rank, y->series_rank);
	if (x->is_other != y->is_other)
		return COMPARE(x->is_other, y->is_other);
	return COMPARE(y->weight, x->weight);
}

void groups_sort(struct groups *g)
{
	SORT_LIST(&g->rows, compare_ranks);
}

void groups_reset(struct groups *g)
{
	hash_free(&g->index);
	arena_free(&g->arena);
	free(g->identity.buffer);
	*g = (struct groups){ g->keys, g->n_keys, g->per_thread, g->limit };
}

void groups_print(struct out *o, const struct groups *g, const struct group *row)
{
	if (row->is_other)
		out_str(o, "(other)");
	for (size_t i = 0; row->values && i < g->n_keys; i++) {
		out_str(o, i ? " " : "");
		out_safe(o, g->keys[i].name);
		out_char(o, '=');
		out_str(o, row->values[i].text);
	}
}

/* Starts a member of an object or array that is left out while it has none. */
static void begin_member(struct out *o, size_t *n, const char *opening, const char *key)
{
	out_str(o, (*n)++ ? "," : opening);
	print_json_text(o, key);
}

void groups_print_json(struct out *o, const struct groups *g, const struct group *row)
{
	size_t n_keys = row->values ? g->n_keys : 0, n_given = 0, n_missing = 0, n_cut = 0;

	out_str(o, "\"by\":{");
	for (size_t i = 0; i < n_keys; i++) {
		begin_member(o, &n_given, "", g->keys[i].name);
		out_char(o, ':');
		out_str(o, row->values[i].json);
	}
	out_char(o, '}');
	for (size_t i = 0; i < n_keys; i++) {
		if (!row->values[i].missing)
			continue;
		begin_member(o, &n_missing, ",\"missing\":{", g->keys[i].name);
		out_char(o, ':');
		print_json_text(o, row->values[i].missing);
	}
	out_str(o, n_missing ? "}" : "");
	for (size_t i = 0; i < n_keys; i++)
		if (row->values[i].is_cut)
			begin_member(o, &n_cut, ",\"truncated\":[", g->keys[i].name);
	out_str(o, n_cut ? "]" : "");
	out_str(o, row->is_other ? ",\"other\":true" : "");
}

/* What `stat` adds up: hits by event and group, with a summary of each number. */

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
