#include "view/text.h"

#include <stdlib.h>

#include "value/print.h"

#define DUMP_COLUMNS 16
#define LONGEST_WHOLE_PATH 60

#define DIM "\033[2m"
#define BOLD "\033[1m"
#define YELLOW "\033[33m"
#define CYAN "\033[36m"
#define PLAIN "\033[0m"

static void paint(struct out *o, const struct text_style *style, const char *colour)
{
	if (style->colour)
		out_str(o, colour);
}

void text_time(struct out *o, const struct text_style *style, const struct event *event)
{
	uint64_t fraction = event->time % NS_PER_SECOND;

	if (event->time_of_day) {
		out_str(o, event->time_of_day);
		return;
	}
	out_u64(o, event->time / NS_PER_SECOND);
	out_char(o, '.');
	if (style->nanoseconds)
		out_padded(o, fraction, 9, '0');
	else
		out_padded(o, fraction / 1000, 6, '0');
}

static void put_heading(struct out *o, const struct text_style *style, const struct event *event)
{
	paint(o, style, DIM);
	text_time(o, style, event);
	out_char(o, ' ');
	out_safe(o, event->comm ? event->comm : "");
	out_char(o, ' ');
	out_i64(o, (int32_t)event->pid);
	out_char(o, '/');
	out_i64(o, (int32_t)event->tid);
	out_char(o, ' ');
	paint(o, style, PLAIN BOLD);
	out_safe(o, event->desc->name);
	paint(o, style, PLAIN);
	print_shared(o, &event->desc->shared_with);
	out_char(o, ':');
}

static void put_key(struct out *o, const struct text_style *style, const char *key)
{
	paint(o, style, CYAN);
	out_safe(o, key);
	paint(o, style, PLAIN);
	out_char(o, '=');
}

static void put_field(struct out *o, const struct text_style *style, const struct field *field,
		      const struct value *v, const struct address_names *names)
{
	bool stands_out = style->colour && value_shown_status(field->type, v) != VALUE_OK;

	put_key(o, style, field->key);
	if (stands_out)
		out_str(o, YELLOW);
	print_with_names(o, names, field->type, v);
	if (stands_out)
		out_str(o, PLAIN);
}

/* Build systems make paths that fill a line, of which the end says most. */
static void put_path(struct out *o, const char *path)
{
	const char *tail = path + strlen(path);

	if (tail - path > LONGEST_WHOLE_PATH) {
		for (unsigned slashes = 0; tail > path && slashes < 2;)
			slashes += *--tail == '/';
		out_str(o, tail > path ? "..." : "");
		path = tail;
	}
	out_safe(o, path);
}

static void put_frame(struct out *o, const struct text_style *style,
		      const struct event_frame *frame)
{
	out_str(o, "    ");
	if (frame->func) {
		out_safe(o, frame->func);
	} else {
		out_str(o, "0x");
		out_hex(o, frame->address);
	}
	if (frame->func && !frame->file && frame->func_offset) {
		out_str(o, "+0x");
		out_hex(o, frame->func_offset);
	}
	paint(o, style, DIM);
	if (frame->file) {
		out_char(o, ' ');
		put_path(o, frame->file);
		out_char(o, ':');
		out_u64(o, frame->line);
	}
	if (frame->is_inlined) {
		out_str(o, " (inlined)");
	} else if (frame->dso) {
		out_str(o, " (");
		out_safe(o, path_base(frame->dso));
		out_char(o, ')');
	}
	paint(o, style, PLAIN);
	out_char(o, '\n');
}

static bool has_entry_values(const struct event_desc *desc)
{
	for (size_t i = 0; i < desc->n_fields; i++)
		if (desc->fields[i].is_on_entry)
			return true;
	return false;
}

void text_value(struct out *o, const struct text_style *style, const struct event *event,
		size_t index)
{
	put_field(o, style, &event->desc->fields[index], &event->values[index], event->symbols);
}

static void put_fields(struct out *o, const struct text_style *style, const struct event *event,
		       bool on_entry)
{
	for (size_t i = 0; i < event_desc_n_values(event->desc); i++) {
		if (event->desc->fields[i].is_on_entry != on_entry)
			continue;
		out_char(o, ' ');
		text_value(o, style, event, i);
	}
}

/* " by set_limit shop.c:42", for a watchpoint. */
static void put_place(struct out *o, const struct text_style *style, const struct event *event)
{
	size_t first = event_desc_n_values(event->desc);
	const struct field *fields = event->desc->fields + first;
	const struct value *values = event->values + first;
	struct arena a = { 0 };
	struct bytes name;

	if (first == event->desc->n_fields)
		return;
	out_str(o, " by ");
	if (value_text(fields[0].type, &values[0], &name))
		out_safe(o, arena_strndup(&a, (const char *)name.at, name.n));
	else
		out_printf(o, "0x%llx", (unsigned long long)event->ip);
	if (value_text(fields[1].type, &values[1], &name)) {
		paint(o, style, DIM);
		out_char(o, ' ');
		put_path(o, arena_strndup(&a, (const char *)name.at, name.n));
		out_char(o, ':');
		print_value(o, fields[2].type, &values[2]);
		paint(o, style, PLAIN);
	}
	arena_free(&a);
}

static uint8_t byte_at(struct bytes content, bool is_hex, size_t i)
{
	if (!is_hex)
		return content.at[i];

	char digits[] = { (char)content.at[2 * i], (char)content.at[2 * i + 1], 0 };
	return (uint8_t)strtoul(digits, NULL, 16);
}

/*     0000  47 45 54 20 2f 00                                 |GET /.| */
static void put_dump(struct out *o, const struct field *field, const struct value *v)
{
	struct bytes content;

	if (field->type->kind == VT_CODE ||
	    (!value_text(field->type, v, &content) && !value_bytes(field->type, v, &content)))
		return;

	size_t n = content.n >> field->type->is_hex;
	out_str(o, "    ");
	out_safe(o, field->key);
	out_printf(o, ": %zu byte%s%s\n", n, n == 1 ? "" : "s",
		   value_ends_early(field->type, v) ? ", and more" : "");
	for (size_t row = 0; row < n; row += DUMP_COLUMNS) {
		size_t end = MIN(row + DUMP_COLUMNS, n);

		out_printf(o, "    %04zx ", row);
		for (size_t i = row; i < end; i++)
			out_printf(o, " %02x", byte_at(content, field->type->is_hex, i));
		out_repeat(o, ' ', (row + DUMP_COLUMNS - end) * 3 + 2);
		out_char(o, '|');
		for (size_t i = row; i < end; i++) {
			uint8_t byte = byte_at(content, field->type->is_hex, i);

			out_char(o, (char)(byte >= ' ' && byte <= '~' ? byte : '.'));
		}
		out_str(o, "|\n");
	}
}

void text_event(struct out *o, const struct text_style *style, const struct event *event)
{
	put_heading(o, style, event);
	put_fields(o, style, event, false);
	for (size_t i = 0; i < event->n_context; i++) {
		out_char(o, ' ');
		put_field(o, style, event->context[i].field, &event->context[i].value, NULL);
	}
	put_place(o, style, event);
	if (has_entry_values(event->desc)) {
		out_str(o, " on entry:");
		put_fields(o, style, event, true);
	}
	if (event->has_duration) {
		out_str(o, " (");
		print_duration(o, event->duration);
		out_char(o, ')');
	}
	for (size_t i = 0; i < event->n_counters; i++) {
		out_char(o, ' ');
		put_key(o, style, event->counter_names[i]);
		out_u64(o, event->counters[i]);
	}
	out_char(o, '\n');
	for (size_t i = 0; style->hexdump && i < event_desc_n_values(event->desc); i++)
		put_dump(o, &event->desc->fields[i], &event->values[i]);
	for (size_t i = 0; i < event->n_stack; i++)
		put_frame(o, style, &event->stack[i]);
	if (event->stack_is_cut)
		out_str(o, "    ... (truncated)\n");
}
