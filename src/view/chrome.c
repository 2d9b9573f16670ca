#include "view/chrome.h"

#include <math.h>
#include <stdlib.h>

#include "base/hash.h"
#include "value/print.h"

struct chrome {
	struct out *o;
	bool has_events;
	struct hash names; /* what each thread was last called */
};

struct chrome *chrome_begin(struct out *o)
{
	struct chrome *c = heap_alloc(sizeof(*c));

	c->o = o;
	out_str(o, "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[");
	return c;
}

void chrome_end(struct chrome *c)
{
	out_str(c->o, "\n]}\n");
	hash_free_values(&c->names);
	free(c);
}

static void put_microseconds(struct out *o, const char *key, uint64_t ns)
{
	out_str(o, key);
	out_u64(o, ns / 1000);
	out_char(o, '.');
	out_padded(o, ns % 1000, 3, '0');
}

/* Leaves the object open, inside the string of its name. */
static void open_event(struct chrome *c, const char *phase, const struct event *event,
		       uint64_t time)
{
	struct out *o = c->o;

	out_str(o, c->has_events ? ",\n{\"ph\":\"" : "\n{\"ph\":\"");
	c->has_events = true;
	out_str(o, phase);
	put_microseconds(o, "\",\"ts\":", time);
	out_str(o, ",\"pid\":");
	out_i64(o, (int32_t)event->pid);
	out_str(o, ",\"tid\":");
	out_i64(o, (int32_t)event->tid);
	out_str(o, ",\"name\":\"");
}

static void put_track_name(struct chrome *c, const struct event *event, const char *kind)
{
	open_event(c, "M", event, 0);
	out_str(c->o, kind);
	out_str(c->o, "\",\"args\":{\"name\":");
	print_json_text(c->o, event->comm);
	out_str(c->o, "}}");
}

static void name_thread(struct chrome *c, const struct event *event)
{
	void **known = hash_put_u64(&c->names, event->tid);

	if (!event->comm || (*known && str_equal(*known, event->comm)))
		return;

	size_t size = strlen(event->comm) + 1;
	*known = memcpy(heap_resize(*known, size), event->comm, size);
	put_track_name(c, event, "thread_name");
	if (event->pid == event->tid)
		put_track_name(c, event, "process_name");
}

static void put_key(struct out *o, const char *key, size_t *n)
{
	if ((*n)++)
		out_char(o, ',');
	print_json_text(o, key);
	out_char(o, ':');
}

static void put_argument(struct out *o, const struct field *field, const struct value *v, size_t *n)
{
	enum value_status status = value_shown_status(field->type, v);

	put_key(o, field->key, n);
	if (status == VALUE_OK)
		print_json_value(o, field->type, v);
	else
		out_printf(o, "\"<%s>\"", value_reason(status));
}

static void put_arguments(struct out *o, const struct event *event)
{
	size_t n = 0;

	out_str(o, ",\"args\":{");
	for (size_t i = 0; i < event->desc->n_fields; i++)
		put_argument(o, &event->desc->fields[i], &event->values[i], &n);
	for (size_t i = 0; i < event->n_context; i++)
		put_argument(o, event->context[i].field, &event->context[i].value, &n);
	for (size_t i = 0; i < event->n_counters; i++) {
		put_key(o, event->counter_names[i], &n);
		out_u64(o, event->counters[i]);
	}
	if (event->desc->shared_with.n)
		put_key(o, "$shared_with", &n);
	for (size_t i = 0; i < event->desc->shared_with.n; i++) {
		out_char(o, i ? ',' : '[');
		print_json_text(o, event->desc->shared_with.at[i]);
		out_str(o, i + 1 == event->desc->shared_with.n ? "]" : "");
	}
	if (event->n_stack)
		put_key(o, "$stack", &n);
	for (size_t i = 0; i < event->n_stack; i++) {
		out_char(o, i ? ',' : '[');
		print_json_text(o, event->stack[i].func ? event->stack[i].func : "[unknown]");
	}
	if (event->n_stack)
		out_str(o, event->stack_is_cut ? ",\"[truncated]\"]" : "]");
	out_str(o, "}}");
}

static void put_hit(struct chrome *c, const struct event *event)
{
	const struct event_desc *desc = event->desc;
	uint64_t duration = event->has_duration ? MIN(event->duration, event->time) : 0;

	open_event(c, event->has_duration ? "X" : "i", event, event->time - duration);
	print_json_piece(c->o, event->has_duration && desc->func ? desc->func : desc->name);
	out_str(c->o, "\",\"cat\":");
	print_json_text(c->o, *desc->group ? desc->group : "sample");
	if (event->has_duration)
		put_microseconds(c->o, ",\"dur\":", duration);
	else
		out_str(c->o, ",\"s\":\"t\"");
	put_arguments(c->o, event);
}

static void put_counter(struct chrome *c, const struct event *event, const struct field *field,
			const struct value *v)
{
	enum vtype_kind kind = field->type->kind;
	struct value_number number;

	if ((kind != VT_SIGNED && kind != VT_UNSIGNED && kind != VT_FLOAT && kind != VT_BOOL) ||
	    !value_number(field->type, v, &number) || !isfinite(number.real))
		return;
	/* A viewer names the track by the event's name and the key together. */
	open_event(c, "C", event, event->time);
	print_json_piece(c->o, event->desc->name);
	out_str(c->o, "\",\"args\":{");
	print_json_text(c->o, field->key);
	out_char(c->o, ':');
	print_double(c->o, number.real);
	out_str(c->o, "}}");
}

void chrome_event(struct chrome *c, const struct event *event)
{
	if (event->kind == EVENT_LOST && event->record) {
		open_event(c, "i", event, event->time);
		out_printf(c->o, "lost %llu hits\",\"s\":\"g\"}",
			   (unsigned long long)event->record->lost);
	}
	if (event->kind != EVENT_HIT)
		return;
	name_thread(c, event);
	put_hit(c, event);
	for (size_t i = 0; i < event->desc->n_fields; i++)
		put_counter(c, event, &event->desc->fields[i], &event->values[i]);
}
