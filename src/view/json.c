#include "view/json.h"

#include <stdio.h>

#include "value/choice.h"
#include "value/print.h"

/* An object or array that is written only if something goes into it. */
struct json_list {
	struct out *out;
	const char *opening;
	bool is_open;
	const struct event *event; /* for the notes on its values */
};

/* The way from a value down to one of its parts, linked from the part upwards. */
struct path {
	const struct path *parent;
	const char *name; /* NULL for an element */
	size_t index;
};

static void list_add(struct json_list *list)
{
	if (list->is_open)
		out_char(list->out, ',');
	else
		out_str(list->out, list->opening);
	list->is_open = true;
}

static void list_close(const struct json_list *list, char closing)
{
	if (list->is_open)
		out_char(list->out, closing);
}

static void put_path(struct out *o, const struct path *path)
{
	if (path->parent) {
		put_path(o, path->parent);
		out_char(o, path->name ? '.' : '[');
	}
	if (path->name) {
		print_json_piece(o, path->name);
	} else {
		out_u64(o, path->index);
		out_char(o, ']');
	}
}

static void add_path(struct json_list *list, const struct path *path)
{
	list_add(list);
	out_char(list->out, '"');
	put_path(list->out, path);
	out_char(list->out, '"');
}

/* What follows `path` in `text`, or NULL if `text` does not start with it. */
static const char *after_path(const struct path *path, const char *text)
{
	char index[24];

	if (path->parent &&
	    (!(text = after_path(path->parent, text)) || *text++ != (path->name ? '.' : '[')))
		return NULL;
	if (!path->name)
		snprintf(index, sizeof(index), "%zu]", path->index);

	const char *own = path->name ? path->name : index;
	return str_starts(text, own) ? text + strlen(own) : NULL;
}

/* In `p p.x`, the second value's notes have the keys that the first's would. */
static bool is_noted_elsewhere(const struct event *event, const struct path *path,
			       bool only_if_missing)
{
	for (; path->parent; path = path->parent) {
		for (size_t i = 0; i < event->desc->n_fields; i++) {
			const struct field *field = &event->desc->fields[i];
			const char *rest = after_path(path, field->key);

			if (rest && !*rest &&
			    (!only_if_missing || value_has_missing(field->type, &event->values[i])))
				return true;
		}
	}
	return false;
}

typedef void note_taker(struct json_list *list, const struct path *path, const struct vtype *type,
			const struct value *v);

/* Takes the notes on each member or element. */
static void add_parts(struct json_list *list, const struct path *path, const struct vtype *type,
		      const struct value *v, note_taker *add)
{
	bool is_list = type->kind == VT_ARRAY || type->kind == VT_SLICE;

	for (size_t i = 0, n = is_list ? value_count(type, v) : 0; i < n; i++) {
		struct value part = value_element(type, v, i);

		add(list, &(struct path){ .parent = path, .index = i }, type->element, &part);
	}
	for (uint32_t i = 0; type->kind == VT_STRUCT && i < type->count; i++) {
		const struct vtype_member *member = &type->members[i];
		struct path inner = { .parent = path,
				      .name = type->form == FORM_TUPLE ? NULL : member->name,
				      .index = i };
		uint8_t room[16];
		struct value part = value_member(member, v, room);

		if (value_member_is_flattened(member))
			add_parts(list, path, member->type, &part, add);
		else
			add(list, &inner, member->type, &part);
	}
}

static void add_missing(struct json_list *list, const struct path *path, const struct vtype *type,
			const struct value *v)
{
	enum value_status status = value_shown_status(type, v);
	struct value held = *v;

	type = choice_open(type, &held);
	if (status == VALUE_OK && value_has_missing(type, &held))
		add_parts(list, path, type, &held, add_missing);
	if (status == VALUE_OK || is_noted_elsewhere(list->event, path, true))
		return;
	add_path(list, path);
	out_char(list->out, ':');
	print_json_text(list->out, value_reason(status));
}

static void add_symbol(struct json_list *list, const struct path *path, const struct vtype *type,
		       const struct value *v)
{
	struct value held = *v;

	if (value_shown_status(type, v))
		return;
	type = choice_open(type, &held);

	const char *name = print_name_of(list->event->symbols, type, &held);
	if (!choice_is_transparent(type))
		add_parts(list, path, type, &held, add_symbol);
	if (!name || is_noted_elsewhere(list->event, path, false))
		return;
	add_path(list, path);
	out_char(list->out, ':');
	print_json_text(list->out, name);
}

static void add_cut(struct json_list *list, const struct path *path, const struct vtype *type,
		    const struct value *v)
{
	if (value_is_cut(type, v))
		add_path(list, path);
}

static bool has_key(const struct event_desc *desc, const char *key)
{
	for (size_t i = 0; i < desc->n_fields; i++)
		if (str_equal(desc->fields[i].key, key))
			return true;
	return false;
}

/* A context value goes by its key, or by "context.KEY" if the event has that key too. */
static void add_each(struct json_list *list, const struct event *event, note_taker *add)
{
	static const struct path context = { .name = "context" };
	const struct event_desc *desc = event->desc;

	for (size_t i = 0; i < event_desc_n_values(desc); i++)
		add(list, &(struct path){ NULL, desc->fields[i].key }, desc->fields[i].type,
		    &event->values[i]);
	for (size_t i = 0; i < event->n_context; i++) {
		const struct field *field = event->context[i].field;
		struct path path = { has_key(desc, field->key) ? &context : NULL, field->key };

		add(list, &path, field->type, &event->context[i].value);
	}
}

static void put_notes(struct out *o, const struct event *event)
{
	struct json_list missing = { .out = o, .opening = ",\"missing\":{", .event = event },
			 truncated = { o, ",\"truncated\":[" };
	struct json_list symbols = { .out = o, .opening = ",\"symbols\":{", .event = event };
	struct json_list on_entry = { .out = o, .opening = ",\"on_entry\":[" };

	add_each(&missing, event, add_missing);
	list_close(&missing, '}');
	add_each(&truncated, event, add_cut);
	list_close(&truncated, ']');
	for (size_t i = 0; i < event->desc->n_fields; i++)
		if (event->desc->fields[i].is_on_entry)
			add_path(&on_entry, &(struct path){ .name = event->desc->fields[i].key });
	list_close(&on_entry, ']');
	if (event->symbols && event->symbols->n)
		add_each(&symbols, event, add_symbol);
	list_close(&symbols, '}');
}

static void put_field(struct out *o, const struct field *field, const struct value *v)
{
	print_json_text(o, field->key);
	out_char(o, ':');
	print_json_value(o, field->type, v);
}

static void put_text_or_null(struct out *o, const char *text)
{
	if (text)
		print_json_text(o, text);
	else
		out_str(o, "null");
}

static void put_heading(struct out *o, const struct event *event)
{
	out_str(o, "{\"time_ns\":");
	out_u64(o, event->time);
	if (event->time_of_day)
		out_printf(o, ",\"time\":\"%s\"", event->time_of_day);
	out_str(o, ",\"pid\":");
	out_i64(o, (int32_t)event->pid);
	out_str(o, ",\"tid\":");
	out_i64(o, (int32_t)event->tid);
	out_str(o, ",\"cpu\":");
	out_i64(o, (int32_t)event->cpu);
	out_str(o, ",\"comm\":");
	put_text_or_null(o, event->comm);
	if (event->interrupt)
		out_printf(o, ",\"interrupt\":\"%s\"",
			   event->interrupt == EVENT_IN_SOFTIRQ ? "softirq" : "hardirq");
	out_str(o, ",\"group\":");
	put_text_or_null(o, event->desc->group);
	out_str(o, ",\"event\":");
	print_json_text(o, event->desc->name);
	if (event->desc->func) {
		out_str(o, ",\"func\":");
		print_json_text(o, event->desc->func);
	}
	print_json_shared(o, &event->desc->shared_with);
	if (event->desc->is_return)
		out_str(o, ",\"return\":true");
	if (event->has_duration) {
		out_str(o, ",\"duration_ns\":");
		out_u64(o, event->duration);
	}
}

static void put_values(struct out *o, const struct event *event)
{
	struct json_list counters = { .out = o, .opening = ",\"counters\":{" },
			 context = { o, ",\"context\":{" };

	out_str(o, ",\"values\":{");
	for (size_t i = 0; i < event_desc_n_values(event->desc); i++) {
		if (i)
			out_char(o, ',');
		put_field(o, &event->desc->fields[i], &event->values[i]);
	}
	out_char(o, '}');
	for (size_t i = 0; i < event->n_counters; i++) {
		list_add(&counters);
		print_json_text(o, event->counter_names[i]);
		out_char(o, ':');
		out_u64(o, event->counters[i]);
	}
	list_close(&counters, '}');
	for (size_t i = 0; i < event->n_context; i++) {
		list_add(&context);
		put_field(o, event->context[i].field, &event->context[i].value);
	}
	list_close(&context, '}');
}

static void put_stack(struct out *o, const struct event *event)
{
	struct json_list stack = { .out = o, .opening = ",\"stack\":[" };

	for (size_t i = 0; i < event->n_stack; i++) {
		const struct event_frame *frame = &event->stack[i];

		list_add(&stack);
		out_str(o, "{\"func\":");
		put_text_or_null(o, frame->func);
		out_str(o, ",\"file\":");
		put_text_or_null(o, frame->file);
		out_str(o, ",\"line\":");
		if (frame->line)
			out_u64(o, frame->line);
		else
			out_str(o, "null");
		out_str(o, ",\"dso\":");
		put_text_or_null(o, frame->dso);
		out_char(o, '}');
	}
	list_close(&stack, ']');
	if (event->stack_is_cut)
		out_str(o, ",\"stack_truncated\":true");
}

void json_values(struct out *o, const struct event *event)
{
	put_values(o, event);
	put_notes(o, event);
}

void json_event(struct out *o, const struct event *event)
{
	put_heading(o, event);
	for (size_t i = event_desc_n_values(event->desc); i < event->desc->n_fields; i++) {
		out_char(o, ',');
		put_field(o, &event->desc->fields[i], &event->values[i]);
	}
	json_values(o, event);
	put_stack(o, event);
	out_str(o, "}\n");
}
