#include "event/event.h"

#include <stdlib.h>

#include "base/arena.h"
#include "base/glob.h"
#include "event/condition.h"

/* The one event type. */

#define COMMON_FLAGS_AT 2
#define FLAG_HARDIRQ 0x08
#define FLAG_SOFTIRQ 0x10
#define FLAG_NMI 0x40

/* x86-64 enters a breakpoint as it does an NMI, which sets the flag of a hardirq too. */
enum event_interrupt event_interrupt_of(struct bytes raw, bool is_kprobe)
{
	unsigned flags = raw.n > COMMON_FLAGS_AT ? raw.at[COMMON_FLAGS_AT] : 0;

	if (flags & FLAG_HARDIRQ && !(is_kprobe && flags & FLAG_NMI))
		return EVENT_IN_HARDIRQ;
	return flags & FLAG_SOFTIRQ ? EVENT_IN_SOFTIRQ : EVENT_IN_THREAD;
}

uint64_t event_thread(const struct event *event)
{
	if (event->tid && !event->interrupt)
		return event->tid;
	return (uint64_t)(event->cpu + 1) << 32 | event->interrupt;
}

enum builtin {
	BUILTIN_NONE,
	BUILTIN_COMM,
	BUILTIN_PID,
	BUILTIN_TID,
	BUILTIN_CPU,
	BUILTIN_EVENT,
	BUILTIN_FUNC,
	BUILTIN_DURATION,
};

static const struct {
	const char *name;
	enum builtin builtin;
} builtins[] = {
	{ "comm", BUILTIN_COMM },      { "$comm", BUILTIN_COMM },
	{ "pid", BUILTIN_PID },        { "tid", BUILTIN_TID },
	{ "common_pid", BUILTIN_TID }, { "cpu", BUILTIN_CPU },
	{ "common_cpu", BUILTIN_CPU }, { "event", BUILTIN_EVENT },
	{ "func", BUILTIN_FUNC },      { "duration_ns", BUILTIN_DURATION },
};

static const struct vtype text_type = { .kind = VT_STRING,
					.size = sizeof(((struct event_key *)0)->bytes) };
static const struct vtype number_type = { .kind = VT_UNSIGNED, .size = sizeof(uint64_t) };

bool event_desc_matches(const struct event_desc *desc, const char *pattern)
{
	const char *colon = strchr(pattern, ':');
	char group[256];

	/* A counter's own name may hold a colon: cycles:u. */
	if (glob_match(pattern, desc->name))
		return true;
	if (!colon || (size_t)(colon - pattern) >= sizeof(group))
		return false;
	memcpy(group, pattern, colon - pattern);
	group[colon - pattern] = '\0';
	return glob_match(group, desc->group) && glob_match(colon + 1, desc->name);
}

static enum builtin builtin_named(const char *name)
{
	for (size_t i = 0; i < COUNT(builtins); i++)
		if (str_equal(builtins[i].name, name))
			return builtins[i].builtin;
	return BUILTIN_NONE;
}

bool event_key_is_builtin(const char *name)
{
	return builtin_named(name) != BUILTIN_NONE;
}

const char *event_builtin_name(size_t i)
{
	return i < COUNT(builtins) ? builtins[i].name : NULL;
}

const struct vtype *event_builtin_type(const char *name)
{
	enum builtin builtin = builtin_named(name);

	if (builtin == BUILTIN_COMM || builtin == BUILTIN_EVENT || builtin == BUILTIN_FUNC)
		return &text_type;
	return builtin == BUILTIN_NONE ? NULL : &number_type;
}

void event_key_init(struct event_key *key, const char *name)
{
	*key = (struct event_key){ .name = name, .builtin = builtin_named(name) };
}

size_t event_desc_find(const struct event_desc *desc, const char *name)
{
	size_t by_name = desc->n_fields;

	for (size_t i = 0; i < desc->n_fields; i++) {
		if (str_equal(desc->fields[i].key, name))
			return i;
		if (str_equal(desc->fields[i].name, name))
			by_name = i;
	}
	return by_name;
}

static const struct vtype *hold_number(struct event_key *key, uint64_t number)
{
	memcpy(key->bytes, &number, sizeof(number));
	return &number_type;
}

static const struct vtype *hold_text(struct event_key *key, const char *text)
{
	struct value_head head = { 0 };

	if (!text)
		return NULL;
	head.length = (uint32_t)strnlen(text, sizeof(key->bytes) - sizeof(head));
	head.is_cut = text[head.length] != '\0';
	memcpy(key->bytes, &head, sizeof(head));
	memcpy(key->bytes + sizeof(head), text, head.length);
	return &text_type;
}

/* Puts the value into the key's bytes and gives its type; NULL if the event has none. */
static const struct vtype *hold_builtin(struct event_key *key, const struct event *event)
{
	switch (key->builtin) {
	case BUILTIN_COMM:
		return hold_text(key, event->comm);
	case BUILTIN_PID:
		return hold_number(key, event->pid);
	case BUILTIN_TID:
		return hold_number(key, event->tid);
	case BUILTIN_CPU:
		return hold_number(key, event->cpu);
	case BUILTIN_EVENT:
		return hold_text(key, event->desc->name);
	case BUILTIN_FUNC:
		return hold_text(key, event->desc->func);
	case BUILTIN_DURATION:
		return event->has_duration ? hold_number(key, event->duration) : NULL;
	default:
		return NULL;
	}
}

bool event_key_get(struct event_key *key, const struct event *event, const struct vtype **type,
		   struct value *value)
{
	const struct event_desc *desc = event->desc;

	if (!desc)
		return false;
	if (desc != key->last_desc) {
		key->last_desc = desc;
		key->last_field = event_desc_find(desc, key->name);
	}
	if (key->last_field < desc->n_fields) {
		if (!event->values)
			return false;
		*type = desc->fields[key->last_field].type;
		*value = event->values[key->last_field];
		return true;
	}
	for (size_t i = 0; i < event->n_context; i++) {
		const struct field *field = event->context[i].field;

		if (str_equal(field->key, key->name) || str_equal(field->name, key->name)) {
			*type = field->type;
			*value = event->context[i].value;
			return true;
		}
	}
	if (key->formula)
		return condition_value(key->formula, event, type, value);
	*type = hold_builtin(key, event);
	*value = (struct value){ VALUE_OK, key->bytes, NULL };
	return *type != NULL;
}

/* Copies of events that must outlive their source's next one. */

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
	to.stack = copy_bytes(c, from->stack, from->n_stack * sizeof(*from->stack));
	to.callers = NULL;
	to.symbols = NULL;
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
