/* The tail, with numbers in LEB128:
 *
 *   desc's index, u8 flags, [duration], [count, counters], values, [count, (key, value)...]
 *
 * A number in a slot is not repeated. Any other value starts with a byte: its status, and the flags
 * below. Its bytes come as runs of (length, bytes, length left out), which skip unused room. */
#include "stream/perfdata_hit.h"

#include "base/cursor.h"

#define HEAD_SIZE sizeof(struct value_head)
#define MAX_ROOM (64 << 20)

enum {
	IS_TWIN = 1,
	HAS_DURATION = 2,
	HAS_COUNTERS = 4,
	HAS_CONTEXT = 8
};

enum {
	STATUS_MASK = 0x3f,
	TEXT_IN_SLOT = 0x40, /* only a string's address follows */
	HAS_MARKS = 0x80,
};

enum perfdata_shape perfdata_hit_shape(const struct field *field)
{
	const struct vtype *type = field->type;

	switch (type->kind) {
	case VT_TEXT:
		return PERFDATA_QUOTED;
	case VT_STRING:
		return field->is_typed ? PERFDATA_QUOTED : PERFDATA_ADDRESS;
	case VT_CODE:
		return PERFDATA_ADDRESS;
	case VT_FLOAT:
	case VT_ARRAY:
	case VT_SLICE:
	case VT_STRUCT:
		return PERFDATA_TEXT;
	default:
		break;
	}
	if (type->size > PERFDATA_NUMBER_SLOT || (type->kind == VT_CHAR && field->is_typed))
		return PERFDATA_TEXT;
	if (value_type_is_signed(type))
		return PERFDATA_SIGNED;
	return type->kind == VT_UNSIGNED && field->is_typed ? PERFDATA_UNSIGNED : PERFDATA_HEX;
}

uint64_t perfdata_hit_number(const struct field *field, enum perfdata_shape shape,
			     const struct value *v)
{
	uint64_t number = load_le(v->bytes, field->type->size);

	return shape == PERFDATA_SIGNED ? (uint64_t)bits_signed(number, field->type->size * 8)
					: number;
}

enum value_status perfdata_hit_status(const struct field *field, enum perfdata_shape shape,
				      const struct value *v)
{
	struct value_number address;

	if (v->status != VALUE_OK || (perfdata_hit_is_number(shape) && !v->marks))
		return v->status;
	if (shape == PERFDATA_ADDRESS && value_number(field->type, v, &address))
		return VALUE_OK;
	return value_shown_status(field->type, v);
}

bool perfdata_hit_needs_twin(const struct event *event)
{
	for (size_t i = 0; i < event->desc->n_fields; i++) {
		const struct field *field = &event->desc->fields[i];
		enum perfdata_shape shape = perfdata_hit_shape(field);

		if (shape != PERFDATA_TEXT && perfdata_hit_status(field, shape, &event->values[i]))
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

size_t perfdata_hit_plain_length(struct bytes text)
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
	if ((type->kind == VT_ARRAY || type->kind == VT_SLICE) && type->element->kind >= VT_TEXT)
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

static bool slot_holds_text(const struct vtype *type, const struct value *v)
{
	struct bytes text;

	return !v->marks && value_text(type, v, &text) && !value_is_cut(type, v) &&
	       perfdata_hit_plain_length(text) == text.n;
}

static void put_values(struct out *o, const struct event *event, bool is_twin)
{
	for (size_t i = 0; i < event->desc->n_fields; i++) {
		const struct field *field = &event->desc->fields[i];
		const struct value *v = &event->values[i];
		enum perfdata_shape shape = is_twin ? PERFDATA_TEXT : perfdata_hit_shape(field);

		if (shape == PERFDATA_QUOTED && slot_holds_text(field->type, v)) {
			out_char(o, TEXT_IN_SLOT);
			if (field->type->kind == VT_STRING)
				put_number(o, value_head_at(v->bytes).address);
		} else if (shape >= PERFDATA_ADDRESS) {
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

void perfdata_hit_put_tail(struct out *o, const struct source_info *info, const struct event *event,
			   bool is_twin)
{
	size_t n_counters = MIN(event->n_counters, info->counter_names.n);
	size_t n_context = MIN(event->n_context, info->context_keys.n);

	put_number(o, event->desc->index);
	out_char(o, (char)((is_twin ? IS_TWIN : 0) | (event->has_duration ? HAS_DURATION : 0) |
			   (n_counters ? HAS_COUNTERS : 0) | (n_context ? HAS_CONTEXT : 0)));
	if (event->has_duration)
		put_number(o, event->duration);
	if (n_counters)
		put_number(o, n_counters);
	for (size_t i = 0; i < n_counters; i++)
		put_number(o, event->counters[i]);
	if (!perfdata_meta_keeps_format(info, event->desc))
		put_values(o, event, is_twin);
	if (n_context)
		put_number(o, n_context);
	for (size_t i = 0; i < n_context; i++)
		put_context(o, info, &event->context[i]);
}

bool perfdata_hit_init(struct perfdata_hit *h, const struct perfdata_meta *meta, struct arena *a)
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
	*h = (struct perfdata_hit){
		.meta = meta,
		.values = arena_array(a, most_fields, sizeof(*h->values)),
		.context = arena_array(a, meta->context_fields.n, sizeof(*h->context)),
		.counters = arena_array(a, meta->counter_names.n, sizeof(*h->counters)),
		.room = arena_alloc(a, room),
	};
	return true;
}

struct decoder {
	struct bytes raw;
	struct cursor slots, tail;
	uint8_t *room;
};

static uint8_t *take_room(struct decoder *d, size_t size)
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

static const uint8_t *get_runs(struct decoder *d, size_t size)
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

static const uint8_t *get_marks(struct decoder *d, size_t size)
{
	uint8_t *marks = take_room(d, size);

	for (size_t at = 0; at < size && !d->tail.bad;) {
		size_t length = get_number(&d->tail, size - at);

		memset(marks + at, (int)get_number(&d->tail, VALUE_STATUS_COUNT - 1), length);
		at += length;
	}
	return marks;
}

static const uint8_t *get_slot_text(struct decoder *d, const struct vtype *type, uint32_t locator)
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
static struct value get_value(struct decoder *d, const struct vtype *type, uint32_t locator)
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

static void get_values(struct decoder *d, bool is_twin, struct value *values, struct event *event)
{
	const struct event_desc *desc = event->desc;

	if (desc->class != EVENT_COUNTER) {
		cursor_take(&d->slots, PERFDATA_COMMON_SIZE);
		event->ip = cursor_u64(&d->slots);
		event->caller = desc->is_return ? cursor_u64(&d->slots) : 0;
	}
	for (size_t i = 0; i < desc->n_fields; i++) {
		const struct field *field = &desc->fields[i];
		enum perfdata_shape shape = is_twin ? PERFDATA_TEXT : perfdata_hit_shape(field);
		uint32_t locator = 0;

		if (perfdata_hit_is_number(shape))
			values[i] = (struct value){ .bytes = cursor_take(&d->slots,
									 PERFDATA_NUMBER_SLOT) };
		else
			locator = cursor_u32(&d->slots);
		if (shape >= PERFDATA_ADDRESS)
			values[i] =
				get_value(d, field->type, shape == PERFDATA_QUOTED ? locator : 0);
	}
	event->values = values;
}

static void get_context(struct decoder *d, struct perfdata_hit *h, struct event *event)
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

static void get_counters(struct decoder *d, struct perfdata_hit *h, struct event *event)
{
	event->counters = h->counters;
	event->counter_names = h->meta->counter_names.at;
	event->n_counters = get_number(&d->tail, h->meta->counter_names.n);
	for (size_t i = 0; i < event->n_counters; i++)
		h->counters[i] = cursor_uleb(&d->tail);
}

bool perfdata_hit_get(struct perfdata_hit *h, struct bytes *raw, struct event *event)
{
	if (raw->n < 2)
		return false;

	size_t tail_at = load_le(raw->at + raw->n - 2, 2);
	struct decoder d = { *raw, .tail = cursor_at(*raw, tail_at), .room = h->room };
	uint64_t index = cursor_uleb(&d.tail);
	uint8_t flags = cursor_u8(&d.tail);
	if (d.tail.bad || index >= h->meta->kinds.n)
		return false;

	const struct perfdata_kind *kind = &h->meta->kinds.at[index];
	raw->n = tail_at;
	d.slots = cursor_at(*raw, 0);
	event->has_duration = flags & HAS_DURATION;
	if (event->has_duration)
		event->duration = cursor_uleb(&d.tail);
	if (flags & HAS_COUNTERS)
		get_counters(&d, h, event);
	if (kind->format && !format_decode(kind->format, *raw, event))
		return false;
	event->desc = &kind->desc;
	if (!kind->format)
		get_values(&d, flags & IS_TWIN, h->values, event);
	if (flags & HAS_CONTEXT)
		get_context(&d, h, event);
	return !d.tail.bad && !d.slots.bad;
}
