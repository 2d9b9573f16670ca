#include "stats/groups.h"

#include <stdlib.h>

#include "base/sort.h"
#include "stack/globals.h"
#include "stats/stack_keys.h"
#include "value/print.h"

#define ABSENT "absent"

static const struct event_desc the_rest = { .group = "", .name = "(other)" };

enum row_kind {
	ROW_BARE,
	ROW_KEYED,
	ROW_OTHER,
};

static void begin_identity(struct groups *g, const struct series *series, enum row_kind kind)
{
	g->identity.len = 0;
	out_bytes(&g->identity, &series->index, sizeof(series->index));
	out_char(&g->identity, (char)kind);
}

static struct group *find_row(const struct groups *g)
{
	return hash_get(&g->index, g->identity.buffer, g->identity.len);
}

static struct group *add_row(struct groups *g, const struct series *series)
{
	struct group *row = ARENA_NEW(&g->arena, struct group);

	row->series = series;
	row->identity.at = arena_copy(&g->arena, g->identity.buffer, g->identity.len);
	row->identity.n = g->identity.len;
	*hash_put(&g->index, row->identity.at, row->identity.n) = row;
	*ARENA_PUSH(&g->arena, &g->rows) = row;
	return row;
}

static struct group *keyless_row(struct groups *g, const struct series *series, enum row_kind kind)
{
	begin_identity(g, series, kind);
	struct group *row = find_row(g);
	if (!row) {
		row = add_row(g, series);
		row->is_other = kind == ROW_OTHER;
	}
	return row;
}

struct group *groups_bare(struct groups *g, const struct series *series)
{
	return keyless_row(g, series, ROW_BARE);
}

/* `event` may be NULL. */
static struct group_value describe(struct groups *g, struct event_key *key,
				   const struct event *event)
{
	struct arena *a = &g->arena;
	struct group_value shown = { .text = "<" ABSENT ">", .json = "null", .missing = ABSENT };
	const struct vtype *type;
	struct value value;
	struct bytes content;
	struct out o = { 0 };

	if (event && key->origin && stack_keys_print(&o, key->origin, event, false)) {
		shown = (struct group_value){ .text = out_take(&o, a) };
		stack_keys_print(&o, key->origin, event, true);
		shown.json = out_take(&o, a);
	} else if (event && event_key_get(key, event, &type, &value)) {
		enum value_status status = value_shown_status(type, &value);
		const char *symbol = print_name_of(event->symbols, type, &value);

		if (!symbol)
			symbol = globals_name(g->globals, event->pid, type, &value);
		print_value(&o, type, &value);
		if (symbol) {
			shown.symbol = arena_strdup(a, symbol);
			out_char(&o, '<');
			out_safe(&o, symbol);
			out_char(&o, '>');
		}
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
	shown.content = (struct bytes){ (const uint8_t *)shown.text,
					strcspn(shown.text, shown.symbol ? "<" : "") };
	return shown;
}

static struct group *add_keyed_row(struct groups *g, const struct series *series,
				   const struct event *event)
{
	struct group *row = add_row(g, series);
	struct group_value *values = arena_array(&g->arena, g->n_keys, sizeof(*values));

	for (size_t i = 0; i < g->n_keys; i++)
		values[i] = describe(g, &g->keys[i], event);
	row->values = values;
	g->n_limited++;
	return row;
}

struct group *groups_find(struct groups *g, const struct series *series, const struct event *event,
			  bool has_values)
{
	if (!g->n_keys && !g->per_thread)
		return groups_bare(g, series);
	if (event->is_other)
		return keyless_row(g, series, ROW_OTHER);

	begin_identity(g, series, ROW_KEYED);
	if (g->per_thread)
		out_bytes(&g->identity, &event->tid, sizeof(event->tid));
	for (size_t i = 0; i < g->n_keys; i++) {
		const struct vtype *type;
		struct value value;

		if (has_values && g->keys[i].origin)
			stack_keys_print(&g->identity, g->keys[i].origin, event, false);
		else if (has_values && event_key_get(&g->keys[i], event, &type, &value))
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

static int heaviest_first(const void *a, const void *b)
{
	return COMPARE((*(struct group *const *)b)->weight, (*(struct group *const *)a)->weight);
}

void groups_keep_top(struct groups *g, struct series_list *list, groups_merge *merge, void *context)
{
	size_t n = g->rows.n, n_kept = 0;

	if (!g->top || n <= g->top)
		return;
	SORT_LIST(&g->rows, heaviest_first);

	struct group **rows = arena_copy(&g->arena, g->rows.at, n * sizeof(void *));
	bool *is_shown = arena_array(&g->arena, list->n, sizeof(*is_shown));
	g->rows.n = 0;
	for (size_t i = 0; i < n; i++) {
		bool is_counter = rows[i]->series->desc->class == EVENT_COUNTER;

		if (rows[i]->is_other || (!is_counter && n_kept++ >= g->top))
			continue;
		is_shown[rows[i]->series->index] = true;
		*ARENA_PUSH(&g->arena, &g->rows) = rows[i];
		rows[i] = NULL;
	}
	/* The other rows are made anew, from the old ones too. */
	hash_free(&g->index);
	for (size_t i = 0; i < n; i++) {
		if (!rows[i])
			continue;

		const struct series *series = rows[i]->series;
		if (!is_shown[series->index] && series->desc->class != EVENT_COUNTER)
			series = series_of(list, &the_rest);
		merge(context, keyless_row(g, series, ROW_OTHER), rows[i]);
	}
}

bool groups_is_the_rest(const struct series *series)
{
	return series->desc == &the_rest;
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
	*g = (struct groups){ .keys = g->keys,
			      .n_keys = g->n_keys,
			      .globals = g->globals,
			      .per_thread = g->per_thread,
			      .limit = g->limit,
			      .top = g->top };
}

bool groups_has_label(const struct groups *g, const struct group *row)
{
	return g->n_keys && (row->values || row->is_other) && !groups_is_the_rest(row->series);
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
	size_t n_keys = row->values ? g->n_keys : 0, n_given = 0, n_missing = 0, n_cut = 0,
	       n_named = 0;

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
	for (size_t i = 0; i < n_keys; i++) {
		if (!row->values[i].symbol)
			continue;
		begin_member(o, &n_named, ",\"symbols\":{", g->keys[i].name);
		out_char(o, ':');
		print_json_text(o, row->values[i].symbol);
	}
	out_str(o, n_named ? "}" : "");
	out_str(o, row->is_other ? ",\"other\":true" : "");
}
