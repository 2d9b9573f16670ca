#include "event/context.h"

#include <stdlib.h>

#include "base/hash.h"

/* Lives in one allocation: this, a slot for each key, then each value's bytes and marks. */
struct thread_context {
	uint64_t goroutine_id;
	struct event_context slots[]; /* `field` is NULL where no value is set */
};

/* Goroutines end unseen. They are kept by their `g`, of which there are only as many as ever ran at
 * once. */
struct go_process {
	struct hash goroutines;
	bool is_key_set[]; /* by any goroutine */
};

struct context {
	const struct source_info *info;
	size_t n_keys, *offsets, thread_size;
	struct hash threads, go_processes;
	bool has_lost;
	bool is_in_gap; /* a later hit of the thread may be lost, so nothing is worth remembering */
	struct event_context *attached, *unknown;
	struct arena arena;
};

struct context *context_new(const struct source_info *info)
{
	struct context *c = heap_alloc(sizeof(*c));
	size_t n = info->context_keys.n;

	*c = (struct context){ .info = info,
			       .n_keys = n,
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

static void free_go_process(struct go_process *process)
{
	if (process)
		hash_free_values(&process->goroutines);
	free(process);
}

void context_forget(struct context *c)
{
	struct hash_entry *entry;

	hash_free_values(&c->threads);
	for (size_t position = 0; (entry = hash_next(&c->go_processes, &position));)
		free_go_process(entry->value);
	hash_free(&c->go_processes);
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

static struct go_process *go_process_of(struct context *c, uint32_t pid)
{
	void **slot = hash_put_u64(&c->go_processes, pid);

	if (!*slot)
		*slot = heap_alloc(sizeof(struct go_process) + c->n_keys * sizeof(bool));
	return *slot;
}

/* NULL if the hit's thread or goroutine has none yet. */
static struct thread_context *find(const struct context *c, const struct event *hit)
{
	if (!hit->goroutine.address)
		return hash_get_u64(&c->threads, event_thread(hit));

	const struct go_process *process = hash_get_u64(&c->go_processes, hit->pid);
	struct thread_context *found =
		process ? hash_get_u64(&process->goroutines, hit->goroutine.address) : NULL;
	return found && found->goroutine_id == hit->goroutine.id ? found : NULL;
}

static struct thread_context *find_or_add(struct context *c, const struct event *hit)
{
	struct thread_context *thread = find(c, hit);

	if (thread)
		return thread;

	void **slot = hit->goroutine.address ? hash_put_u64(&go_process_of(c, hit->pid)->goroutines,
							    hit->goroutine.address)
					     : hash_put_u64(&c->threads, event_thread(hit));
	free(*slot);
	thread = *slot = heap_alloc(c->thread_size);
	thread->goroutine_id = hit->goroutine.id;
	if (c->has_lost)
		memcpy(thread->slots, c->unknown, c->n_keys * sizeof(*c->unknown));
	return thread;
}

void context_set(struct context *c, const struct event *hit)
{
	if (c->is_in_gap)
		return;

	struct thread_context *thread = find_or_add(c, hit);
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
		if (hit->goroutine.address)
			go_process_of(c, hit->pid)->is_key_set[i] = true;
	}
}

void context_clear(struct context *c, const struct event *hit)
{
	if (!c->is_in_gap && (c->has_lost || find(c, hit)))
		memset(find_or_add(c, hit)->slots, 0, c->n_keys * sizeof(struct event_context));
}

static void note_gap(struct context *c, const struct record *record)
{
	c->is_in_gap = record && record->is_in_gap;
	if (c->is_in_gap)
		context_forget(c);
}

void context_follow(struct context *c, const struct record *record)
{
	bool is_exec = record->type == PERF_RECORD_COMM && record->misc & PERF_MISC_COMM_EXEC;
	bool starts = record->type == PERF_RECORD_FORK || is_exec;

	note_gap(c, record);
	if (record->type == PERF_RECORD_EXIT)
		free(hash_remove_u64(&c->threads, record->tid));
	else if (starts)
		context_clear(c, &(struct event){ .tid = record->tid });
	if ((starts || record->type == PERF_RECORD_EXIT) && record->pid == record->tid)
		free_go_process(hash_remove_u64(&c->go_processes, record->pid));
}

/* A tracepoint or a C function in a Go program does not show which goroutine it serves. So what
 * one kind of hit has set, the other kind can neither be given nor be denied. */
static bool is_set_by_other_kind(const struct context *c, const struct event *event, size_t key)
{
	if (event->goroutine.address) {
		const struct thread_context *thread = hash_get_u64(&c->threads, event->tid);

		return thread && thread->slots[key].field;
	}

	const struct go_process *process = hash_get_u64(&c->go_processes, event->pid);
	return process && process->is_key_set[key] && !event->interrupt;
}

void context_attach(struct context *c, struct event *event)
{
	note_gap(c, event->record);

	const struct thread_context *thread = find(c, event);
	bool is_unknown =
		event->goroutine.address == EVENT_UNKNOWN_GOROUTINE || (!thread && c->has_lost);

	event->context = c->attached;
	event->n_context = 0;
	for (size_t i = 0; i < c->n_keys; i++) {
		if (!is_unknown && thread && thread->slots[i].field)
			c->attached[event->n_context++] = thread->slots[i];
		else if (is_unknown || is_set_by_other_kind(c, event, i))
			c->attached[event->n_context++] = c->unknown[i];
	}
}
