#include "stream/held.h"

#include <stdlib.h>

#include "base/arena.h"

/* One walk over an event serves to measure it, while `at` is NULL, and then to copy it. */
struct copier {
	uint8_t *at;
	size_t used;
};

static void *copy_bytes(struct copier *c, const void *from, size_t size)
{
	void *to = c->at && from ? memcpy(c->at + c->used, from, size) : NULL;

	c->used += from ? round_up(size, sizeof(uint64_t)) : 0;
	return to;
}

static struct value copy_value(struct copier *c, const struct vtype *type, const struct value *v)
{
	struct value copy = { .status = v->status };
	size_t size = type->size;

	if (v->status != VALUE_OK)
		return copy;
	if (type->kind == VT_STRING)
		size = MIN(size, sizeof(struct value_head) + value_head_at(v->bytes).length);
	copy.bytes = copy_bytes(c, v->bytes, size);
	copy.marks = copy_bytes(c, v->marks, size);
	return copy;
}

static struct event copy_event(struct copier *c, const struct event *from)
{
	struct event to = *from;
	size_t n = from->desc->n_fields;
	struct value *values = copy_bytes(c, from->values, n * sizeof(*values));
	struct event_context *context =
		copy_bytes(c, from->context, from->n_context * sizeof(*context));

	for (size_t i = 0; i < n; i++) {
		struct value copy = copy_value(c, from->desc->fields[i].type, &from->values[i]);

		if (values)
			values[i] = copy;
	}
	for (size_t i = 0; i < from->n_context; i++) {
		const struct event_context *original = &from->context[i];
		struct value copy = copy_value(c, original->field->type, &original->value);

		if (context)
			context[i].value = copy;
	}
	to.values = values;
	to.context = context;
	to.comm = copy_bytes(c, from->comm, from->comm ? strlen(from->comm) + 1 : 0);
	to.counters = copy_bytes(c, from->counters, from->n_counters * sizeof(uint64_t));
	to.stack = NULL;
	to.n_stack = 0;
	to.record = NULL;
	return to;
}

struct held *held_take(struct held_pool *pool, const struct event *event)
{
	struct copier measure = { 0 };
	struct held *held = pool->spare;

	copy_event(&measure, event);
	size_t size = MAX(sizeof(*held) + measure.used, held ? held->size : 0);
	if (held)
		pool->spare = held->next;
	if (!held || held->size < size)
		held = heap_resize(held, size);
	*held = (struct held){ .size = size };
	held->event = copy_event(&(struct copier){ .at = (uint8_t *)held->room }, event);
	pool->bytes_in_use += size;
	return held;
}

void held_give_back(struct held_pool *pool, struct held *held)
{
	pool->bytes_in_use -= held->size;
	held->next = pool->spare;
	pool->spare = held;
}

void held_pool_free(struct held_pool *pool)
{
	while (pool->spare) {
		struct held *held = pool->spare;

		pool->spare = held->next;
		free(held);
	}
}
