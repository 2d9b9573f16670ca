#include "view/perfwrite_raw.h"

#include "stream/perfdata_hit.h"
#include "view/perftext.h"

#define MAX_RAW 56000 /* leaves a record room for a callchain and registers */

struct raw_writer {
	const struct perfhead *head;
	const struct source_info *info;
	struct out *raw;
};

static enum perfdata_shape slot_shape(const struct field *field, bool is_twin)
{
	return is_twin ? PERFDATA_TEXT : perfdata_hit_shape(field);
}

static void put_slots(struct out *o, const struct event *event, bool is_twin)
{
	for (size_t i = 0; i < event->desc->n_fields; i++) {
		const struct field *field = &event->desc->fields[i];
		enum perfdata_shape shape = slot_shape(field, is_twin);

		if (perfdata_hit_is_number(shape))
			perfhead_put_u64(o, perfdata_hit_number(field, shape, &event->values[i]));
		else
			perfhead_put_u32(o, 0);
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
		enum perfdata_shape shape = slot_shape(field, is_twin);
		size_t start = o->len;

		if (perfdata_hit_is_number(shape)) {
			slot += PERFDATA_NUMBER_SLOT;
			continue;
		}
		if (shape == PERFDATA_QUOTED)
			perftext_between_quotes(o, field->type, &event->values[i]);
		else
			perftext_value(o, field, &event->values[i]);
		end_text(o, slot, start);
		slot += PERFDATA_TEXT_SLOT;
	}
	return slot;
}

/* Gives the tail's offset. */
static size_t put_own_raw(const struct raw_writer *w, const struct event *event, uint64_t format_id,
			  bool is_twin)
{
	struct out *o = w->raw;

	perfhead_put_u32(o, (uint32_t)format_id);
	perfhead_put_u32(o, event->tid);
	perfhead_put_u64(o, event->ip);
	if (event->desc->is_return)
		perfhead_put_u64(o, event->caller);

	size_t first_slot = o->len;
	put_slots(o, event, is_twin);
	if (w->info->context_keys.n)
		perfhead_put_u32(o, 0);

	size_t tail = o->len;
	perfdata_hit_put_tail(o, w->info, event, is_twin);

	size_t context_slot = put_texts(o, first_slot, event, is_twin), start = o->len;
	if (w->info->context_keys.n) {
		perftext_context(o, event);
		end_text(o, context_slot, start);
	}
	return tail;
}

/* Fills w->raw, and gives the event whose format it has. */
static struct perfhead_event *make_raw(const struct raw_writer *w, const struct event *event)
{
	const struct perfhead_pair *pair = &w->head->pairs[event->desc->index];
	bool is_twin = pair->twin && perfdata_hit_needs_twin(event);
	struct perfhead_event *chosen = is_twin ? pair->twin : pair->usual;
	struct out *o = w->raw;
	uint16_t tail;

	o->len = 0;
	if (pair->twin) {
		tail = (uint16_t)put_own_raw(w, event, chosen->attr.config, is_twin);
	} else {
		if (chosen->format && event->record)
			out_bytes(o, event->record->raw.at, event->record->raw.n);
		tail = (uint16_t)o->len;
		perfdata_hit_put_tail(o, w->info, event, false);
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
static struct perfhead_event *make_smaller_raw(const struct raw_writer *w,
					       const struct event *event)
{
	struct arena a = { 0 };
	struct event smaller = *event;
	struct perfhead_event *chosen = NULL;
	size_t n = event->desc->n_fields;
	struct value *values = n ? arena_copy(&a, event->values, n * sizeof(*values)) : NULL;
	struct event_context *context = arena_array(&a, event->n_context, sizeof(*context));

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

struct perfhead_event *perfwrite_raw(const struct perfhead *head, const struct source_info *info,
				     const struct event *event, struct out *raw)
{
	struct raw_writer w = { head, info, raw };
	struct perfhead_event *chosen = make_raw(&w, event);

	return raw->len > MAX_RAW ? make_smaller_raw(&w, event) : chosen;
}
