#include "view/csv.h"

#include <stdlib.h>

#include "value/print.h"
#include "view/columns.h"

struct cell {
	const struct vtype *type; /* NULL if the event has no such value */
	const struct value *value;
};

struct csv {
	const struct source_info *info;
	size_t **places; /* of each desc's fields */
	size_t n_descs, n_values, n_cells;
	struct cell *cells; /* the values, then the context */
	struct out scratch;
	bool has_shared; /* some event's function shares its code with others */
};

static void put_text(struct out *o, const char *text)
{
	out_char(o, ',');
	print_csv_cell(o, (struct bytes){ (const uint8_t *)text, strlen(text) });
}

static void put_names(struct out *o, const char *prefix, struct strings names, struct arena *a)
{
	for (size_t i = 0; i < names.n; i++)
		put_text(o, arena_printf(a, "%s%s", prefix, names.at[i]));
}

/* A reader that goes by the headings would take a value called "pid" for the hit's own. */
static void put_headings(struct out *o, struct strings keys, struct arena *a)
{
	static const char *const own[] = { "time_ns", "pid",   "tid",  "cpu",
					   "comm",    "event", "func", "duration_ns" };

	for (size_t i = 0; i < COUNT(own); i++)
		out_printf(o, "%s%s", i ? "," : "", own[i]);
	for (size_t i = 0; i < keys.n; i++) {
		bool is_taken = false;

		for (size_t j = 0; j < COUNT(own); j++)
			is_taken |= str_equal(own[j], keys.at[i]);
		put_text(o, arena_printf(a, "%s%s", is_taken ? "values." : "", keys.at[i]));
	}
}

struct csv *csv_open(const struct source_info *info, bool has_time_of_day, struct out *o,
		     struct arena *a)
{
	struct csv *c = ARENA_NEW(a, struct csv);
	struct columns columns = { 0 };

	c->info = info;
	c->n_descs = info->n_descs;
	c->places = arena_array(a, info->n_descs, sizeof(*c->places));
	for (size_t i = 0; i < info->n_descs; i++) {
		const struct event_desc *desc = info->descs[i];

		c->has_shared |= desc->shared_with.n > 0;
		c->places[i] = arena_array(a, desc->n_fields, sizeof(size_t));
		for (size_t j = 0; j < desc->n_fields; j++)
			if (j != event_desc_n_values(desc))
				c->places[i][j] = columns_place(&columns, desc->fields[j].key, a);
	}
	hash_free(&columns.places);
	c->n_values = columns.names.n;
	c->n_cells = c->n_values + info->context_keys.n;
	c->cells = arena_array(a, c->n_cells, sizeof(*c->cells));

	put_headings(o, columns.names, a);
	put_names(o, "context.", info->context_keys, a);
	put_names(o, "counters.", info->counter_names, a);
	out_str(o, has_time_of_day ? ",time_of_day" : "");
	out_str(o, c->has_shared ? ",shared_with" : "");
	out_char(o, '\n');
	return c;
}

void csv_value(struct out *o, const struct vtype *type, const struct value *v, struct out *text)
{
	struct bytes content;

	text->len = 0;
	if (type->kind != VT_CODE && value_text(type, v, &content)) {
		out_bytes(text, content.at, content.n);
		if (value_is_cut(type, v))
			out_str(text, "...");
	} else {
		print_value(text, type, v);
	}
	if (text->len)
		print_csv_cell(o, (struct bytes){ (const uint8_t *)text->buffer, text->len });
}

static void fill_cells(struct csv *c, const struct event *event)
{
	const struct event_desc *desc = event->desc;

	for (size_t i = 0; desc->index < c->n_descs && i < desc->n_fields; i++)
		if (i != event_desc_n_values(desc))
			c->cells[c->places[desc->index][i]] =
				(struct cell){ desc->fields[i].type, &event->values[i] };
	for (size_t i = 0; i < event->n_context; i++)
		for (size_t key = 0; key < c->n_cells - c->n_values; key++)
			if (c->info->context_fields[key] == event->context[i].field)
				c->cells[c->n_values + key] =
					(struct cell){ event->context[i].field->type,
						       &event->context[i].value };
}

static void put_shared(struct csv *c, struct out *o, const struct strings *names)
{
	c->scratch.len = 0;
	for (size_t i = 0; i < names->n; i++)
		out_printf(&c->scratch, "%s%s", i ? "|" : "", names->at[i]);
	out_char(&c->scratch, '\0');
	put_text(o, c->scratch.buffer);
}

/* A watchpoint's is the first field after its values, which has no column of its own. */
static void put_function(struct csv *c, struct out *o, const struct event *event)
{
	size_t at = event_desc_n_values(event->desc);

	put_text(o, event->desc->func ? event->desc->func : "");
	if (at < event->desc->n_fields && !event->values[at].status)
		csv_value(o, event->desc->fields[at].type, &event->values[at], &c->scratch);
}

void csv_event(struct csv *c, struct out *o, const struct event *event)
{
	const int32_t ids[] = { (int32_t)event->pid, (int32_t)event->tid, (int32_t)event->cpu };

	out_u64(o, event->time);
	for (size_t i = 0; i < COUNT(ids); i++) {
		out_char(o, ',');
		out_i64(o, ids[i]);
	}
	put_text(o, event->comm);
	put_text(o, event->desc->name);
	put_function(c, o, event);
	out_char(o, ',');
	if (event->has_duration)
		out_u64(o, event->duration);

	fill_cells(c, event);
	for (size_t i = 0; i < c->n_cells; i++) {
		out_char(o, ',');
		if (c->cells[i].type)
			csv_value(o, c->cells[i].type, c->cells[i].value, &c->scratch);
		c->cells[i].type = NULL;
	}
	for (size_t i = 0; i < c->info->counter_names.n; i++) {
		out_char(o, ',');
		if (i < event->n_counters)
			out_u64(o, event->counters[i]);
	}
	if (event->time_of_day)
		put_text(o, event->time_of_day);
	if (c->has_shared)
		put_shared(c, o, &event->desc->shared_with);
	out_char(o, '\n');
}

void csv_close(struct csv *c)
{
	free(c->scratch.buffer);
}
