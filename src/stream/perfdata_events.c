#include "stream/perfdata_events.h"

#include "base/cursor.h"
#include "stream/perfdata_abi.h"

#define MAX_ATTRS 65536
#define MAX_IDS (1 << 22)
#define MAX_FIELDS 16384 /* each may need a buffer of its own */
#define MAX_FORMATS 65536
#define UPDATE_OF_NAME 2

struct format_text {
	const char *group, *text;
};

bool perfdata_events_add(struct perfdata_events *ev, struct bytes attr, struct bytes ids,
			 struct err *e)
{
	if (ev->attrs.n == MAX_ATTRS || ev->attr_by_id.n + ids.n / 8 > MAX_IDS)
		return err_set(e, ERR_BAD_FILE, "it lists too many events");
	if (attr.n < offsetof(struct perf_event_attr, config2))
		return err_set(e, ERR_BAD_FILE, "an event's attributes are cut short");

	struct perfdata_attr *entry = ARENA_NEW(&ev->arena, struct perfdata_attr);
	memcpy(&entry->attr, attr.at, MIN(attr.n, sizeof(entry->attr)));
	*ARENA_PUSH(&ev->arena, &ev->attrs) = entry;
	for (size_t at = 0; at + 8 <= ids.n; at += 8)
		*hash_put_u64(&ev->attr_by_id, load_le(ids.at + at, 8)) = entry;
	return true;
}

static struct bytes sized_bytes(struct cursor *c)
{
	return cursor_bytes(c, cursor_u64(c));
}

static void read_group(struct perfdata_events *ev, struct cursor *c, const char *name)
{
	const char *group = arena_strdup(&ev->arena, name);

	for (uint32_t n = cursor_u32(c); n && !c->bad; n--) {
		struct bytes text = sized_bytes(c);
		const char *id = text.n ? memmem(text.at, text.n, "\nID: ", 5) : NULL;

		c->bad |= ev->format_by_id.n == MAX_FORMATS;
		if (!id || c->bad)
			continue;

		struct format_text *entry = ARENA_NEW(&ev->arena, struct format_text);
		uint64_t number = 0;
		entry->group = group;
		entry->text = arena_strndup(&ev->arena, (const char *)text.at, text.n);
		for (id += 5; id < (const char *)text.at + text.n && *id >= '0' && *id <= '9'; id++)
			number = number * 10 + (uint64_t)(*id - '0');
		*hash_put_u64(&ev->format_by_id, number) = entry;
	}
}

static bool read_meta(struct perfdata_events *ev, struct bytes text, struct err *e)
{
	if (ev->is_ours || ev->n_described)
		return err_set(e, ERR_BAD_FILE, "it describes its events twice");
	if (!perfdata_meta_read(text, &ev->arena, &ev->meta, e))
		return false;
	if (!perfdata_hit_init(&ev->hit, &ev->meta, &ev->arena))
		return err_set(e, ERR_BAD_FILE, "its types are too large");
	for (size_t i = 0; i < ev->meta.kinds.n; i++)
		*ARENA_PUSH(&ev->arena, &ev->descs) = &ev->meta.kinds.at[i].desc;
	ev->is_ours = true;
	return true;
}

bool perfdata_events_read_tracing(struct perfdata_events *ev, struct bytes data, struct err *e)
{
	struct cursor c = cursor_at(data, 0);
	const uint8_t *magic = cursor_take(&c, strlen(PERFDATA_TRACING_MAGIC));

	c.bad |= !magic || memcmp(magic, PERFDATA_TRACING_MAGIC, c.pos) != 0;
	cursor_string(&c);  /* the version */
	cursor_take(&c, 6); /* byte order, the size of a long, and of a page */
	c.bad |= !str_equal(cursor_string(&c), "header_page");
	sized_bytes(&c);
	c.bad |= !str_equal(cursor_string(&c), "header_event");

	struct bytes header_event = sized_bytes(&c);
	if (perfdata_meta_is_ours(header_event))
		return read_meta(ev, header_event, e);
	read_group(ev, &c, "ftrace");
	for (uint32_t n = cursor_u32(&c); n && !c.bad; n--)
		read_group(ev, &c, cursor_string(&c));
	return !c.bad || err_set(e, ERR_BAD_FILE, "the formats of its events are damaged");
}

static void set_name(struct perfdata_events *ev, uint64_t id, struct bytes name)
{
	struct perfdata_attr *entry = hash_get_u64(&ev->attr_by_id, id);

	if (entry && !entry->name && name.n)
		entry->name = arena_strndup(&ev->arena, (const char *)name.at, name.n);
}

void perfdata_events_read_names(struct perfdata_events *ev, struct bytes section)
{
	struct cursor c = cursor_at(section, 0);
	uint32_t n = cursor_u32(&c), attr_size = cursor_u32(&c);

	for (; n && !c.bad; n--) {
		cursor_take(&c, attr_size);

		uint64_t n_ids = cursor_u32(&c);
		struct bytes name = cursor_bytes(&c, cursor_u32(&c));
		struct bytes ids = cursor_bytes(&c, n_ids * 8);
		if (ids.n)
			set_name(ev, load_le(ids.at, 8), name);
	}
}

void perfdata_events_read_update(struct perfdata_events *ev, struct bytes body)
{
	struct cursor c = cursor_at(body, 0);
	uint64_t what = cursor_u64(&c), id = cursor_u64(&c);

	if (what == UPDATE_OF_NAME)
		set_name(ev, id, cursor_bytes(&c, cursor_left(&c)));
}

static bool describe_tracepoint(struct perfdata_events *ev, struct perfdata_attr *entry,
				struct err *e)
{
	const struct format_text *found = hash_get_u64(&ev->format_by_id, entry->attr.config);

	if (!found)
		return err_set(e, ERR_BAD_FILE, "it lacks the format of the event with ID %llu",
			       (unsigned long long)entry->attr.config);
	entry->format = format_parse(found->group, found->text, &ev->arena, e);
	if (!entry->format)
		return false;
	entry->desc = &entry->format->desc;
	ev->n_fields += 1 + entry->desc->n_fields + strlen(found->text) / 4096;
	return ev->n_fields <= MAX_FIELDS || err_set(e, ERR_BAD_FILE, "it lists too many fields");
}

static void describe_counter(struct perfdata_events *ev, struct perfdata_attr *entry)
{
	const struct perf_event_attr *attr = &entry->attr;

	entry->desc = ARENA_NEW(&ev->arena, struct event_desc);
	*entry->desc = (struct event_desc){
		.class = EVENT_COUNTER,
		.group = "",
		.name = entry->name ? entry->name
				    : arena_printf(&ev->arena, "type-%u-config-%#llx", attr->type,
						   (unsigned long long)attr->config),
		.counter_type = attr->type,
		.counter_config = attr->config,
	};
}

static void note_stack(struct source_info *info, const struct perf_event_attr *attr)
{
	if (attr->sample_type & PERF_SAMPLE_CALLCHAIN)
		info->has_callchain = true;
	if (attr->sample_type & PERF_SAMPLE_REGS_USER)
		info->regs_mask = attr->sample_regs_user;
	if (attr->sample_type & PERF_SAMPLE_STACK_USER)
		info->stack_bytes = attr->sample_stack_user;
}

bool perfdata_events_describe(struct perfdata_events *ev, struct source_info *info, struct err *e)
{
	for (; ev->n_described < ev->attrs.n; ev->n_described++) {
		struct perfdata_attr *entry = ev->attrs.at[ev->n_described];

		note_stack(info, &entry->attr);
		if (ev->is_ours)
			continue;
		if (entry->attr.type != PERF_TYPE_TRACEPOINT)
			describe_counter(ev, entry);
		else if (!describe_tracepoint(ev, entry, e))
			return false;
		entry->desc->index = ev->descs.n;
		*ARENA_PUSH(&ev->arena, &ev->descs) = entry->desc;
	}
	info->descs = ev->descs.at;
	info->n_descs = ev->descs.n;
	info->context_keys = ev->meta.context_keys;
	info->context_fields = ev->meta.context_fields.at;
	info->counter_names = ev->meta.counter_names;
	return true;
}

const struct perfdata_attr *perfdata_events_find(const struct perfdata_events *ev,
						 struct bytes record)
{
	uint64_t id;

	if (!ev->attrs.n)
		return NULL;

	const struct perfdata_attr *first = ev->attrs.at[0];
	if (ev->attrs.n == 1 || !record_peek_id(&first->attr, record, &id))
		return first;

	/* The records that perf makes up for running processes carry no real id. */
	const struct perfdata_attr *found = hash_get_u64(&ev->attr_by_id, id);
	return found || load_le(record.at, 4) == PERF_RECORD_SAMPLE ? found : first;
}

void perfdata_events_free(struct perfdata_events *ev)
{
	hash_free(&ev->attr_by_id);
	hash_free(&ev->format_by_id);
	arena_free(&ev->arena);
}
