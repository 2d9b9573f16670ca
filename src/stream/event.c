#include "stream/event.h"

#include "base/glob.h"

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

static const struct vtype text_type = { VT_STRING, sizeof(((struct event_key *)0)->bytes) };
static const struct vtype number_type = { VT_UNSIGNED, sizeof(uint64_t) };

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
	*type = hold_builtin(key, event);
	*value = (struct value){ VALUE_OK, key->bytes, NULL };
	return *type != NULL;
}
