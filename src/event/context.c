#include "event/context.h"

#include <stdlib.h>

#include "base/hash.h"

/* Lives in one allocation: this, a slot for each key, then each value's bytes and marks. */
struct thread_context {
	uint64_t unused;              /* C allows no struct of a flexible array alone */
	struct event_context slots[]; /* `field` is NULL where no value is set */
};

struct context {
	const struct source_info *info;
	size_t n_keys, *offsets, thread_size;
	struct hash threads;
	bool has_lost;
	bool is_in_gap; /* a later hit of the thread may be lost, so nothing is worth remembering */
	struct event_context *attached, *unknown;
	struct arena arena;
};

struct context *context_new(const struct source_info *info)
{
	struct context *c = heap_alloc(sizeof(*c));
	size_t n = info->context_keys.n;

	*c = (struct context){ info, n,
			       .thread_size = sizeof(struct thread_context) +
					      n * sizeof(struct event_context) };
	c->offsets = arena_array(&c->arena, n, sizeof(*c->offsets));
	c->attached = arena_array(&c->arena, n, sizeof(*c->attached));
	c->unknown = arena_array(&c->arena, n, sizeof(*c->unknown));
	for (size_t i = 0; i < n; i++) {
		c->offsets[i] = c->thread_size;
		c->thread_size += (size_t)info->context_fields[i]->type->size * 2;
		c->unknown[i] =
			(struct event_context){ info->context_fields[i], { VALUE_UNKNOWN } };
	}
	return c;
}

void context_forget(struct context *c)
{
	struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(&c->threads, &position));)
		free(entry->value);
	hash_free(&c->threads);
	c->has_lost = true;
}

void context_free(struct context *c)
{
	if (!c)
		return;
	context_forget(c);
	arena_free(&c->arena);
	free(c);
}

static struct thread_context *thread_of(struct context *c, uint32_t tid)
{
	void **slot = hash_put_u64(&c->threads, tid);

	if (!*slot) {
		struct thread_context *thread = *slot = heap_alloc(c->thread_size);

		if (c->has_lost)
			memcpy(thread->slots, c->unknown, c->n_keys * sizeof(*c->unknown));
	}
	return *slot;
}

void context_set(struct context *c, const struct event *hit)
{
	if (c->is_in_gap)
		return;

	struct thread_context *thread = thread_of(c, hit->tid);
	for (size_t i = 0; i < c->n_keys; i++) {
		const struct field *field = c->info->context_fields[i];
		size_t index = event_desc_find(hit->desc, field->key), size = field->type->size;
		uint8_t *bytes = (uint8_t *)thread + c->offsets[i];

		if (index == hit->desc->n_fields)
			continue;
		struct value value = hit->values[index];
		if (!value.status && !value_types_equal(hit->desc->fields[index].type, field->type))
			value = (struct value){ VALUE_UNSUPPORTED };
		if (!value.status)
			value.bytes = memcpy(bytes, value.bytes, size);
		if (value.marks)
			value.marks = memcpy(bytes + size, value.marks, size);
		thread->slots[i] = (struct event_context){ field, value };
	}
}

void context_clear(struct context *c, uint32_t tid)
{
	if (!c->is_in_gap && (c->has_lost || hash_get_u64(&c->threads, tid)))
		memset(thread_of(c, tid)->slots, 0, c->n_keys * sizeof(struct event_context));
}

static void note_gap(struct context *c, const struct record *record)
{
	c->is_in_gap = record && record->is_in_gap;
	if (c->is_in_gap)
		context_forget(c);
}

void context_follow(struct context *c, const struct record *record)
{
	note_gap(c, record);
	if (record->type == PERF_RECORD_EXIT)
		free(hash_remove_u64(&c->threads, record->tid));
	else if (record->type == PERF_RECORD_FORK ||
		 (record->type == PERF_RECORD_COMM && record->misc & PERF_MISC_COMM_EXEC))
		context_clear(c, record->tid);
}

void context_attach(struct context *c, struct event *event)
{
	note_gap(c, event->record);

	const struct thread_context *thread = hash_get_u64(&c->threads, event->tid);
	const struct event_context *slots = thread        ? thread->slots
					    : c->has_lost ? c->unknown
							  : NULL;

	event->context = c->attached;
	event->n_context = 0;
	for (size_t i = 0; slots && i < c->n_keys; i++)
		if (slots[i].field)
			c->attached[event->n_context++] = slots[i];
}
