#include "perfdata/sample.h"

#include <ctype.h>

#include "base/cursor.h"
#include "perfdata/header.h"
#include "stack/globals.h"
#include "value/print.h"

/* The tail, with numbers in LEB128:
 *
 *   desc's index, u8 flags, [duration], [stray_ns], [count, counters], values, [count, (key,
 * value)...], [goroutine's address, id], [kind of interrupt]
 *
 * A number in a slot is not repeated. Any other value starts with a byte: its status, and the flags
 * below. Its bytes come as runs of (length, bytes, length left out), which skip unused room. */

#define HEAD_SIZE sizeof(struct value_head)
#define MAX_ROOM (64 << 20)

enum {
	IS_TWIN = 1,
	HAS_DURATION = 2,
	HAS_COUNTERS = 4,
	HAS_CONTEXT = 8,
	HAS_GOROUTINE = 16,
	HAS_SYMBOLS = 32,
	HAS_STRAYS = 64,
	IS_IN_INTERRUPT = 128,
};

enum {
	STATUS_MASK = 0x3f,
	TEXT_IN_SLOT = 0x40, /* only a string's address follows */
	HAS_MARKS = 0x80,
};

enum sample_shape sample_shape(const struct field *field)
{
	const struct vtype *type = field->type;

	switch (type->kind) {
	case VT_TEXT:
		return SAMPLE_QUOTED;
	case VT_STRING:
		return field->is_typed ? SAMPLE_QUOTED : SAMPLE_ADDRESS;
	case VT_CODE:
		return SAMPLE_ADDRESS;
	case VT_FLOAT:
	case VT_ARRAY:
	case VT_SLICE:
	case VT_STRUCT:
		return SAMPLE_TEXT;
	default:
		break;
	}
	if (type->size > SAMPLE_NUMBER_SLOT || (type->kind == VT_CHAR && field->is_typed))
		return SAMPLE_TEXT;
	if (value_type_is_signed(type))
		return SAMPLE_SIGNED;
	return type->kind == VT_UNSIGNED && field->is_typed ? SAMPLE_UNSIGNED : SAMPLE_HEX;
}

uint64_t sample_number(const struct field *field, enum sample_shape shape, const struct value *v)
{
	uint64_t number = load_le(v->bytes, field->type->size);

	return shape == SAMPLE_SIGNED ? (uint64_t)bits_signed(number, field->type->size * 8)
				      : number;
}

enum value_status sample_status(const struct field *field, enum sample_shape shape,
				const struct value *v)
{
	struct value_number address;

	if (v->status != VALUE_OK || (sample_is_number(shape) && !v->marks))
		return v->status;
	if (shape == SAMPLE_ADDRESS && value_number(field->type, v, &address))
		return VALUE_OK;
	return value_shown_status(field->type, v);
}

/* Whether a value is missing that the event's usual format would show as a number or in quotes.
 * Such a hit takes the twin format, whose slots are all text. */
static bool sample_needs_twin(const struct event *event)
{
	for (size_t i = 0; i < event->desc->n_fields; i++) {
		const struct field *field = &event->desc->fields[i];
		enum sample_shape shape = sample_shape(field);

		if (shape != SAMPLE_TEXT && sample_status(field, shape, &event->values[i]))
			return true;
	}
	return false;
}

/* Adding 0x60 carries into a byte's top bit from a space on, and adding 1 only from DEL on. */
static bool is_printable_ascii(uint64_t word)
{
	const uint64_t ones = UINT64_MAX / 255;

	return !((word | ~(word + 0x60 * ones) | (word + ones)) & 0x80 * ones);
}

size_t sample_plain_length(struct bytes text)
{
	size_t i = 0, length = 1;

	while (i + 8 <= text.n && is_printable_ascii(load_le(text.at + i, 8)))
		i += 8;
	for (; i < text.n && length; i += length) {
		uint8_t c = text.at[i];

		length = (c >= ' ' && c <= '~') || c == '\t'
				 ? 1
				 : out_printable_utf8(text.at + i, text.n - i);
	}
	return i;
}

static void put_number(struct out *o, uint64_t number)
{
	for (; number >= 0x80; number >>= 7)
		out_char(o, (char)(number | 0x80));
	out_char(o, (char)number);
}

struct runs {
	struct out *out;
	const uint8_t *bytes;
	size_t done;
};

static void leave_out(struct runs *r, size_t from, size_t to)
{
	if (from < r->done)
		return;
	put_number(r->out, from - r->done);
	out_bytes(r->out, r->bytes + r->done, from - r->done);
	put_number(r->out, to - from);
	r->done = to;
}

static bool has_overlap(const struct vtype *type)
{
	size_t end = 0;

	for (size_t i = 0; i < type->count; i++) {
		const struct vtype_member *member = &type->members[i];

		if (member->offset < end)
			return true;
		end = member->offset + (member->bit_size ? 0 : member->type->size);
	}
	return false;
}

static void leave_out_unused(struct runs *r, const struct vtype *type, size_t at)
{
	size_t count = type->count, first = at, used = type->size;

	if (type->kind == VT_STRUCT) {
		/* What one member of a union leaves unused is another's content. */
		for (size_t i = has_overlap(type) ? count : 0; i < count; i++)
			if (!type->members[i].bit_size)
				leave_out_unused(r, type->members[i].type,
						 at + type->members[i].offset);
		return;
	}
	if (type->kind == VT_TEXT) {
		used = strnlen((const char *)r->bytes + at, type->size) + 1;
	} else if (type->kind == VT_STRING || type->kind == VT_CODE) {
		used = HEAD_SIZE + value_head_at(r->bytes + at).length;
	} else if (type->kind == VT_SLICE) {
		count = MIN(count, value_head_at(r->bytes + at).length);
		first += HEAD_SIZE;
		used = HEAD_SIZE + count * type->element->size;
	}
	if ((type->kind == VT_ARRAY || type->kind == VT_SLICE) &&
	    !value_type_is_number(type->element))
		for (size_t i = 0; i < count; i++)
			leave_out_unused(r, type->element, first + i * type->element->size);
	if (used < type->size)
		leave_out(r, at + used, at + type->size);
}

/* Marks come in long stretches of one status. */
static void put_marks(struct out *o, const uint8_t *marks, size_t size)
{
	for (size_t at = 0, end = 0; at < size; at = end) {
		while (end < size && marks[end] == marks[at])
			end++;
		put_number(o, end - at);
		out_char(o, (char)marks[at]);
	}
}

static void put_value(struct out *o, const struct vtype *type, const struct value *v)
{
	struct runs r = { o, v->bytes, 0 };
	bool has_marks = v->status == VALUE_OK && v->marks;

	out_char(o, (char)(v->status | (has_marks ? HAS_MARKS : 0)));
	if (v->status != VALUE_OK)
		return;
	leave_out_unused(&r, type, 0);
	if (r.done < type->size)
		leave_out(&r, type->size, type->size);
	if (has_marks)
		put_marks(o, v->marks, type->size);
}

static bool slot_holds_all(enum sample_shape shape)
{
	return sample_is_number(shape) && shape != SAMPLE_ADDRESS;
}

static bool slot_holds_text(const struct vtype *type, const struct value *v)
{
	struct bytes text;

	return !v->marks && value_text(type, v, &text) && !value_is_cut(type, v) &&
	       sample_plain_length(text) == text.n;
}

static void put_values(struct out *o, const struct event *event, bool is_twin)
{
	for (size_t i = 0; i < event->desc->n_fields; i++) {
		const struct field *field = &event->desc->fields[i];
		const struct value *v = &event->values[i];
		enum sample_shape shape = is_twin ? SAMPLE_TEXT : sample_shape(field);

		if (shape == SAMPLE_QUOTED && slot_holds_text(field->type, v)) {
			out_char(o, TEXT_IN_SLOT);
			if (field->type->kind == VT_STRING)
				put_number(o, value_head_at(v->bytes).address);
		} else if (!slot_holds_all(shape)) {
			put_value(o, field->type, v);
		}
	}
}

static void put_context(struct out *o, const struct source_info *info,
			const struct event_context *context)
{
	static const struct value other_type = { VALUE_UNSUPPORTED };
	size_t key = 0;

	while (key + 1 < info->context_keys.n && info->context_fields[key] != context->field &&
	       !str_equal(info->context_keys.at[key], context->field->key))
		key++;

	const struct vtype *type = info->context_fields[key]->type;
	bool fits = type == context->field->type || value_types_equal(type, context->field->type);
	put_number(o, key);
	put_value(o, type, fits ? &context->value : &other_type);
}

/* How many of the values' addresses lie in globals, and each with its name. They are stored
 * so that a recording needs no binary. False if there is none. */
static bool put_symbols(struct out *o, const struct source_info *info, const struct event *event)
{
	struct address_names names;

	globals_name_all(info->globals, event, &names);
	if (names.n)
		put_number(o, names.n);
	for (size_t i = 0; i < names.n; i++) {
		put_number(o, names.at[i].address);
		out_bytes(o, names.at[i].name, strlen(names.at[i].name) + 1);
	}
	return names.n;
}

static void sample_put_tail(struct out *o, const struct source_info *info,
			    const struct event *event, bool is_twin)
{
	size_t n_counters = MIN(event->n_counters, info->counter_names.n);
	size_t n_context = MIN(event->n_context, info->context_keys.n);

	put_number(o, event->desc->index);

	size_t flags_at = o->len;
	out_char(o, (char)((is_twin ? IS_TWIN : 0) | (event->has_duration ? HAS_DURATION : 0) |
			   (n_counters ? HAS_COUNTERS : 0) | (n_context ? HAS_CONTEXT : 0) |
			   (event->stray_ns ? HAS_STRAYS : 0) |
			   (event->interrupt ? IS_IN_INTERRUPT : 0) |
			   (event->goroutine.address ? HAS_GOROUTINE : 0)));
	if (event->has_duration)
		put_number(o, event->duration);
	if (event->stray_ns)
		put_number(o, event->stray_ns);
	if (n_counters)
		put_number(o, n_counters);
	for (size_t i = 0; i < n_counters; i++)
		put_number(o, event->counters[i]);
	if (!header_meta_keeps_format(info, event->desc))
		put_values(o, event, is_twin);
	if (n_context)
		put_number(o, n_context);
	for (size_t i = 0; i < n_context; i++)
		put_context(o, info, &event->context[i]);
	if (event->goroutine.address) {
		put_number(o, event->goroutine.address);
		put_number(o, event->goroutine.id);
	}
	if (event->interrupt)
		put_number(o, event->interrupt);
	if (put_symbols(o, info, event))
		o->buffer[flags_at] |= HAS_SYMBOLS;
}

bool sample_reader_init(struct sample_reader *h, const struct header_meta *meta, struct arena *a)
{
	size_t most_fields = 0, most_size = 0, context_size = 0;

	for (size_t i = 0; i < meta->kinds.n; i++) {
		const struct event_desc *desc = &meta->kinds.at[i].desc;
		size_t size = 0;

		for (size_t j = 0; j < desc->n_fields; j++)
			size += desc->fields[j].type->size;
		most_fields = MAX(most_fields, desc->n_fields);
		most_size = MAX(most_size, size);
	}
	for (size_t i = 0; i < meta->context_fields.n; i++)
		context_size = MAX(context_size, meta->context_fields.at[i]->type->size);

	size_t room = 2 * (most_size + context_size * meta->context_fields.n); /* with marks */
	if (room > MAX_ROOM)
		return false;
	*h = (struct sample_reader){
		.meta = meta,
		.values = arena_array(a, most_fields, sizeof(*h->values)),
		.symbols = ARENA_NEW(a, struct address_names),
		.context = arena_array(a, meta->context_fields.n, sizeof(*h->context)),
		.counters = arena_array(a, meta->counter_names.n, sizeof(*h->counters)),
		.room = arena_alloc(a, room),
	};
	return true;
}

struct tail_decoder {
	struct bytes raw;
	struct cursor slots, tail;
	uint8_t *room;
};

static uint8_t *take_room(struct tail_decoder *d, size_t size)
{
	d->room += size;
	return d->room - size;
}

static uint64_t get_number(struct cursor *c, uint64_t most)
{
	uint64_t number = cursor_uleb(c);

	c->bad |= number > most;
	return c->bad ? 0 : number;
}

static const uint8_t *get_runs(struct tail_decoder *d, size_t size)
{
	uint8_t *bytes = take_room(d, size);

	for (size_t at = 0; at < size && !d->tail.bad;) {
		struct bytes run = cursor_bytes(&d->tail, get_number(&d->tail, size - at));

		if (run.n)
			memcpy(bytes + at, run.at, run.n);
		at += run.n;
		at += get_number(&d->tail, size - at);
	}
	return bytes;
}

static const uint8_t *get_marks(struct tail_decoder *d, size_t size)
{
	uint8_t *marks = take_room(d, size);

	for (size_t at = 0; at < size && !d->tail.bad;) {
		size_t length = get_number(&d->tail, size - at);

		memset(marks + at, (int)get_number(&d->tail, VALUE_STATUS_COUNT - 1), length);
		at += length;
	}
	return marks;
}

static const uint8_t *get_slot_text(struct tail_decoder *d, const struct vtype *type,
				    uint32_t locator)
{
	struct cursor c = cursor_at(d->raw, locator & 0xffff);
	struct bytes text = cursor_bytes(&c, (uint64_t)(locator >> 16) - 1);
	size_t start = type->kind == VT_STRING ? HEAD_SIZE : 0;
	uint8_t *bytes = take_room(d, type->size);

	if (!text.at || start + text.n > type->size) {
		d->tail.bad = true;
		return bytes;
	}
	bytes_copy(bytes + start, text.at, text.n);
	if (start) {
		struct value_head head = { .address = cursor_uleb(&d->tail), .length = text.n };

		memcpy(bytes, &head, sizeof(head));
	} else if (text.n < type->size) {
		bytes[text.n] = 0;
	}
	return bytes;
}

/* `locator` is 0 unless the value's text may be in a slot. */
static struct value get_value(struct tail_decoder *d, const struct vtype *type, uint32_t locator)
{
	uint8_t first = cursor_u8(&d->tail);
	struct value v = { first & STATUS_MASK };

	d->tail.bad |= v.status >= VALUE_STATUS_COUNT;
	if (v.status != VALUE_OK)
		return v;
	v.bytes = first & TEXT_IN_SLOT ? get_slot_text(d, type, locator) : get_runs(d, type->size);
	if (first & HAS_MARKS)
		v.marks = get_marks(d, type->size);
	return v;
}

static void get_values(struct tail_decoder *d, bool is_twin, struct value *values,
		       struct event *event)
{
	const struct event_desc *desc = event->desc;

	if (desc->class != EVENT_COUNTER) {
		cursor_take(&d->slots, SAMPLE_COMMON_SIZE);
		event->ip = cursor_u64(&d->slots);
		event->caller = desc->is_return ? cursor_u64(&d->slots) : 0;
	}
	for (size_t i = 0; i < desc->n_fields; i++) {
		const struct field *field = &desc->fields[i];
		enum sample_shape shape = is_twin ? SAMPLE_TEXT : sample_shape(field);
		uint32_t locator = 0;

		if (sample_is_number(shape))
			values[i] = (struct value){ .bytes = cursor_take(&d->slots,
									 SAMPLE_NUMBER_SLOT) };
		else
			locator = cursor_u32(&d->slots);
		if (!slot_holds_all(shape))
			values[i] = get_value(d, field->type, shape == SAMPLE_QUOTED ? locator : 0);
	}
	event->values = values;
}

static void get_context(struct tail_decoder *d, struct sample_reader *h, struct event *event)
{
	size_t n_keys = h->meta->context_fields.n;

	event->context = h->context;
	event->n_context = get_number(&d->tail, n_keys);
	for (size_t i = 0; i < event->n_context; i++) {
		const struct field *field =
			h->meta->context_fields.at[get_number(&d->tail, n_keys - 1)];

		h->context[i] = (struct event_context){ field, get_value(d, field->type, 0) };
	}
}

static void get_counters(struct tail_decoder *d, struct sample_reader *h, struct event *event)
{
	event->counters = h->counters;
	event->counter_names = h->meta->counter_names.at;
	event->n_counters = get_number(&d->tail, h->meta->counter_names.n);
	for (size_t i = 0; i < event->n_counters; i++)
		h->counters[i] = cursor_uleb(&d->tail);
}

static void get_symbols(struct tail_decoder *d, struct sample_reader *h, struct event *event)
{
	h->symbols->n = get_number(&d->tail, PRINT_MAX_NAMES);
	for (size_t i = 0; i < h->symbols->n; i++) {
		h->symbols->at[i].address = cursor_uleb(&d->tail);
		h->symbols->at[i].name = cursor_string(&d->tail);
	}
	event->symbols = h->symbols;
}

bool sample_read(struct sample_reader *h, struct bytes *raw, struct event *event)
{
	if (raw->n < 2)
		return false;

	size_t tail_at = load_le(raw->at + raw->n - 2, 2);
	struct tail_decoder d = { .raw = *raw, .tail = cursor_at(*raw, tail_at), .room = h->room };
	uint64_t index = cursor_uleb(&d.tail);
	uint8_t flags = cursor_u8(&d.tail);
	if (d.tail.bad || index >= h->meta->kinds.n)
		return false;

	const struct header_kind *kind = &h->meta->kinds.at[index];
	raw->n = tail_at;
	d.slots = cursor_at(*raw, 0);
	event->has_duration = flags & HAS_DURATION;
	if (event->has_duration)
		event->duration = cursor_uleb(&d.tail);
	event->stray_ns = flags & HAS_STRAYS ? cursor_uleb(&d.tail) : 0;
	if (flags & HAS_COUNTERS)
		get_counters(&d, h, event);
	if (kind->format && !kernel_format_decode(kind->format, *raw, event))
		return false;
	event->desc = &kind->desc;
	if (!kind->format)
		get_values(&d, flags & IS_TWIN, h->values, event);
	if (flags & HAS_CONTEXT)
		get_context(&d, h, event);
	event->goroutine.address = flags & HAS_GOROUTINE ? cursor_uleb(&d.tail) : 0;
	event->goroutine.id = flags & HAS_GOROUTINE ? cursor_uleb(&d.tail) : 0;
	if (flags & IS_IN_INTERRUPT)
		event->interrupt = cursor_uleb(&d.tail) == EVENT_IN_SOFTIRQ ? EVENT_IN_SOFTIRQ
									    : EVENT_IN_HARDIRQ;
	if (flags & HAS_SYMBOLS)
		get_symbols(&d, h, event);
	return !d.tail.bad && !d.slots.bad;
}

void sample_print_escaped(struct out *o, struct bytes text)
{
	while (text.n) {
		size_t plain = sample_plain_length(text);

		out_bytes(o, text.at, plain);
		if (plain == text.n)
			return;

		uint8_t c = text.at[plain];
		if (c == '\n' || c == '\r') {
			out_str(o, c == '\n' ? "\\n" : "\\r");
		} else {
			out_str(o, c < 0x10 ? "\\x0" : "\\x");
			out_hex(o, c);
		}
		text = (struct bytes){ text.at + plain + 1, text.n - plain - 1 };
	}
}

static void sample_print_between_quotes(struct out *o, const struct vtype *type,
					const struct value *v)
{
	struct bytes text;

	if (value_text(type, v, &text))
		sample_print_escaped(o, text);
	if (value_is_cut(type, v))
		out_str(o, "...");
}

void sample_print_value(struct out *o, const struct field *field, const struct value *v)
{
	enum sample_shape shape = sample_shape(field);

	if (shape == SAMPLE_TEXT || sample_status(field, shape, v) != VALUE_OK) {
		print_value(o, field->type, v);
	} else if (shape == SAMPLE_QUOTED) {
		out_char(o, '"');
		sample_print_between_quotes(o, field->type, v);
		out_char(o, '"');
	} else if (shape == SAMPLE_SIGNED) {
		out_i64(o, (int64_t)sample_number(field, shape, v));
	} else if (shape == SAMPLE_UNSIGNED) {
		out_u64(o, sample_number(field, shape, v));
	} else {
		out_bytes(o, "0x", 2);
		out_hex(o, sample_number(field, shape, v));
	}
}

void sample_print_identifier(struct out *o, const char *name)
{
	if (!*name)
		out_char(o, '_');
	for (; *name; name++)
		out_char(o, isalnum((unsigned char)*name) ? *name : '_');
}

void sample_print_shared(struct out *o, const struct event_desc *desc)
{
	for (size_t i = 0; i < desc->shared_with.n; i++) {
		out_str(o, i ? ", " : " [shared with ");
		sample_print_identifier(o, desc->shared_with.at[i]);
	}
	if (desc->shared_with.n)
		out_char(o, ']');
}

void sample_print_context(struct out *o, const struct event *event)
{
	for (size_t i = 0; i < event->n_context; i++) {
		out_char(o, ' ');
		sample_print_identifier(o, event->context[i].field->name);
		out_char(o, '=');
		sample_print_value(o, event->context[i].field, &event->context[i].value);
	}
}

/* A hit's values as the raw data of a sample. */

#define MAX_RAW 56000 /* leaves a record room for a callchain and registers */

struct raw_writer {
	const struct header *head;
	const struct source_info *info;
	struct out *raw;
};

static enum sample_shape slot_shape(const struct field *field, bool is_twin)
{
	return is_twin ? SAMPLE_TEXT : sample_shape(field);
}

static void put_slots(struct out *o, const struct event *event, bool is_twin)
{
	for (size_t i = 0; i < event->desc->n_fields; i++) {
		const struct field *field = &event->desc->fields[i];
		enum sample_shape shape = slot_shape(field, is_twin);

		if (sample_is_number(shape))
			header_put_u64(o, sample_number(field, shape, &event->values[i]));
		else
			header_put_u32(o, 0);
	}
}

/* Ends the text that began at `start`, and points a slot to it. */
static void end_text(struct out *o, size_t slot, size_t start)
{
	out_char(o, 0);

	uint32_t locator = (uint32_t)((o->len - start) << 16 | start);
	memcpy(o->buffer + slot, &locator, sizeof(locator));
}

/* Gives the offset of the slot after the values'. */
static size_t put_texts(struct out *o, size_t slot, const struct event *event, bool is_twin)
{
	for (size_t i = 0; i < event->desc->n_fields; i++) {
		const struct field *field = &event->desc->fields[i];
		enum sample_shape shape = slot_shape(field, is_twin);
		size_t start = o->len;

		if (sample_is_number(shape)) {
			slot += SAMPLE_NUMBER_SLOT;
			continue;
		}
		if (shape == SAMPLE_QUOTED)
			sample_print_between_quotes(o, field->type, &event->values[i]);
		else
			sample_print_value(o, field, &event->values[i]);
		end_text(o, slot, start);
		slot += SAMPLE_TEXT_SLOT;
	}
	return slot;
}

/* Gives the tail's offset. */
static size_t put_own_raw(const struct raw_writer *w, const struct event *event, uint64_t format_id,
			  bool is_twin)
{
	struct out *o = w->raw;

	header_put_u32(o, (uint32_t)format_id);
	header_put_u32(o, event->tid);
	header_put_u64(o, event->ip);
	if (event->desc->is_return)
		header_put_u64(o, event->caller);

	size_t first_slot = o->len;
	put_slots(o, event, is_twin);
	if (w->info->context_keys.n)
		header_put_u32(o, 0);

	size_t tail = o->len;
	sample_put_tail(o, w->info, event, is_twin);

	size_t context_slot = put_texts(o, first_slot, event, is_twin), start = o->len;
	if (w->info->context_keys.n) {
		sample_print_context(o, event);
		end_text(o, context_slot, start);
	}
	return tail;
}

/* Fills w->raw, and gives the event whose format it has. */
static struct header_event *make_raw(const struct raw_writer *w, const struct event *event)
{
	const struct header_pair *pair = &w->head->pairs[event->desc->index];
	bool is_twin = pair->twin && sample_needs_twin(event);
	struct header_event *chosen = is_twin ? pair->twin : pair->usual;
	struct out *o = w->raw;
	uint16_t tail;

	o->len = 0;
	if (pair->twin) {
		tail = (uint16_t)put_own_raw(w, event, chosen->attr.config, is_twin);
	} else {
		if (chosen->format && event->record)
			out_bytes(o, event->record->raw.at, event->record->raw.n);
		tail = (uint16_t)o->len;
		sample_put_tail(o, w->info, event, false);
	}
	/* With the u32 that states its size, raw data fills whole words. */
	out_repeat(o, 0, round_up(4 + o->len + sizeof(tail), 8) - (4 + o->len + sizeof(tail)));
	out_bytes(o, &tail, sizeof(tail));
	return chosen;
}

static void drop_if_larger(const struct vtype *type, struct value *v, size_t size)
{
	if (type->size > size && v->status == VALUE_OK)
		*v = (struct value){ VALUE_TOO_LARGE };
}

/* A record's size has 16 bits. The largest values are given up until the rest fit. */
static struct header_event *make_smaller_raw(const struct raw_writer *w, const struct event *event)
{
	struct arena a = { 0 };
	struct event smaller = *event;
	struct header_event *chosen = NULL;
	size_t n = event->desc->n_fields;
	struct value *values = arena_array(&a, n, sizeof(*values));
	struct event_context *context = arena_array(&a, event->n_context, sizeof(*context));

	for (size_t i = 0; i < n; i++)
		values[i] = event->values[i];
	for (size_t i = 0; i < event->n_context; i++)
		context[i] = event->context[i];
	smaller.values = values;
	smaller.context = context;
	for (size_t size = MAX_RAW; size && w->raw->len > MAX_RAW; size /= 2) {
		for (size_t i = 0; i < n; i++)
			drop_if_larger(event->desc->fields[i].type, &values[i], size);
		for (size_t i = 0; i < event->n_context; i++)
			drop_if_larger(context[i].field->type, &context[i].value, size);
		chosen = make_raw(w, &smaller);
	}
	arena_free(&a);
	return w->raw->len > MAX_RAW ? NULL : chosen;
}

struct header_event *sample_write(const struct header *head, const struct source_info *info,
				  const struct event *event, struct out *raw)
{
	struct raw_writer w = { head, info, raw };
	struct header_event *chosen = make_raw(&w, event);

	return raw->len > MAX_RAW ? make_smaller_raw(&w, event) : chosen;
}
