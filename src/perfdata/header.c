#include "perfdata/header.h"

#include <stdlib.h>
#include <unistd.h>

#include "arch/arch.h"
#include "base/cursor.h"
#include "base/file.h"
#include "base/hash.h"
#include "perfdata/abi.h"
#include "perfdata/sample.h"
#include "value/wordfile.h"

/* What a recording says of its events beyond what perf knows: lines of words,
 * kept in the tracing data. */

#define SIGNATURE "vartap-recording"
#define MAX_FORMAT_FIELDS 16384 /* each may need a buffer of its own */

bool header_meta_keeps_format(const struct source_info *info, const struct event_desc *desc)
{
	return desc->format && !(desc->class == EVENT_PROBE && info->context_keys.n);
}

static void write_desc(struct out *o, const struct source_info *info, const struct event_desc *desc)
{
	out_str(o, "\nevent");
	wordfile_put(o, desc->group);
	wordfile_put(o, desc->name);
	wordfile_put_number(o, desc->class);
	wordfile_put_number(o, desc->is_return);
	if (desc->func) {
		out_str(o, "\nfunc");
		wordfile_put(o, desc->func);
	}
	for (size_t i = 0; i < desc->shared_with.n; i++) {
		out_str(o, "\nshared");
		wordfile_put(o, desc->shared_with.at[i]);
	}
	if (desc->call.caller) {
		out_str(o, "\ncall");
		wordfile_put(o, desc->call.caller);
		wordfile_put_number(o, desc->call.is_tail);
	}
	if (desc->probe_ns.whole) {
		out_str(o, "\nprice");
		wordfile_put_number(o, desc->probe_ns.inside);
		wordfile_put_number(o, desc->probe_ns.whole);
	}
	if (desc->class == EVENT_COUNTER) {
		out_str(o, "\nsampled");
		wordfile_put_number(o, desc->counter_type);
		wordfile_put_number(o, desc->counter_config);
	}
	if (header_meta_keeps_format(info, desc)) {
		out_str(o, "\nformat");
		wordfile_put(o, desc->format);
		return;
	}
	for (size_t i = 0; i < desc->n_fields; i++) {
		out_str(o, "\nfield");
		wordfile_put_field(o, &desc->fields[i]);
	}
}

static void header_meta_write(struct out *o, const struct source_info *info)
{
	out_str(o, SIGNATURE);
	wordfile_put_number(o, PERFDATA_VERSION);
	for (size_t i = 0; i < info->context_keys.n; i++) {
		out_str(o, "\ncontext");
		wordfile_put(o, info->context_keys.at[i]);
		wordfile_put_field(o, info->context_fields[i]);
	}
	for (size_t i = 0; i < info->counter_names.n; i++) {
		out_str(o, "\ncounter");
		wordfile_put(o, info->counter_names.at[i]);
	}
	for (size_t i = 0; i < info->n_descs; i++)
		write_desc(o, info, info->descs[i]);
	out_char(o, '\n');
}

/* perf keeps other text in the same place. */
static bool header_meta_is_ours(struct bytes text)
{
	return text.n > strlen(SIGNATURE) && memcmp(text.at, SIGNATURE, strlen(SIGNATURE)) == 0;
}

struct meta_parser {
	struct words words;
	struct header_meta *meta;
	struct {
		struct field *at;
		size_t n, cap;
	} fields; /* of the latest event */
	size_t format_fields;
};

static void read_event(struct meta_parser *p)
{
	struct words *w = &p->words;
	struct event_desc *desc = &ARENA_PUSH(w->arena, &p->meta->kinds)->desc;

	desc->index = p->meta->kinds.n - 1;
	desc->group = wordfile_get(w);
	desc->name = wordfile_get(w);
	desc->class = wordfile_get_number(w, EVENT_WATCH);
	desc->is_return = wordfile_get_number(w, 1);
	memset(&p->fields, 0, sizeof(p->fields));
}

static bool read_format(struct meta_parser *p, struct header_kind *kind)
{
	struct err ignored;

	kind->format = kernel_format_parse(kind->desc.group, wordfile_get(&p->words),
					   p->words.arena, &ignored);
	if (!kind->format)
		return false;
	kind->desc.format = kind->format->desc.format;
	kind->desc.fields = kind->format->desc.fields;
	kind->desc.n_fields = kind->format->desc.n_fields;
	p->format_fields += kind->desc.n_fields;
	return p->format_fields <= MAX_FORMAT_FIELDS;
}

/* A line that tells more of the latest event. */
static bool read_detail(struct meta_parser *p, const char *word, struct header_kind *kind)
{
	struct words *w = &p->words;

	if (str_equal(word, "func")) {
		kind->desc.func = wordfile_get(w);
	} else if (str_equal(word, "shared")) {
		*ARENA_PUSH(w->arena, &kind->desc.shared_with) = wordfile_get(w);
	} else if (str_equal(word, "call")) {
		kind->desc.call.caller = wordfile_get(w);
		kind->desc.call.is_tail = wordfile_get_number(w, 1);
	} else if (str_equal(word, "price")) {
		kind->desc.probe_ns.inside = wordfile_get_number(w, UINT32_MAX);
		kind->desc.probe_ns.whole = wordfile_get_number(w, UINT32_MAX);
	} else if (str_equal(word, "sampled")) {
		kind->desc.counter_type = wordfile_get_number(w, UINT32_MAX);
		kind->desc.counter_config = wordfile_get_number(w, UINT64_MAX);
	} else if (str_equal(word, "field") && !kind->format) {
		wordfile_get_field(w, ARENA_PUSH(w->arena, &p->fields));
		kind->desc.fields = p->fields.at;
		kind->desc.n_fields = p->fields.n;
	} else {
		return str_equal(word, "format") && read_format(p, kind);
	}
	return true;
}

static bool read_line(struct meta_parser *p, const char *word)
{
	struct words *w = &p->words;
	struct header_meta *meta = p->meta;

	if (str_equal(word, "context")) {
		struct field *field = ARENA_NEW(w->arena, struct field);

		*ARENA_PUSH(w->arena, &meta->context_keys) = wordfile_get(w);
		wordfile_get_field(w, field);
		*ARENA_PUSH(w->arena, &meta->context_fields) = field;
	} else if (str_equal(word, "counter")) {
		*ARENA_PUSH(w->arena, &meta->counter_names) = wordfile_get(w);
	} else if (str_equal(word, "event")) {
		read_event(p);
	} else {
		return meta->kinds.n && read_detail(p, word, &meta->kinds.at[meta->kinds.n - 1]);
	}
	return true;
}

/* `meta` starts zeroed. Fails on damage, and on a version that is newer than ours. */
static bool header_meta_read(struct bytes text, struct arena *a, struct header_meta *meta,
			     struct err *e)
{
	struct meta_parser p = { .words = { .rest = text, .arena = a }, .meta = meta };

	wordfile_next_line(&p.words);
	unsigned long version = wordfile_get_number(&p.words, UINT32_MAX);
	if (version > PERFDATA_VERSION) {
		err_set(e, ERR_UNSUPPORTED,
			"its format is version %lu, and this vartap reads up to version %d",
			version, PERFDATA_VERSION);
		return err_remedy(e, "read it with a newer vartap, or with perf script");
	}
	for (const char *word; (word = wordfile_next_line(&p.words));)
		if (!read_line(&p, word))
			p.words.bad = true;
	return !p.words.bad ||
	       err_set(e, ERR_BAD_FILE, "line %u of its description of the events is damaged",
		       p.words.line_number);
}

/* The build-ids that perf lists at the end of a recording, by path. */

#define ID_ROOM 20
#define MISC_HAS_SIZE (1 << 15)
#define MISC_GUEST 4 /* this mode and the next */

/* Each entry is a record's header, a pid, 24 bytes for the id and its size, and a path. */
void header_builds_read(struct bytes section, struct arena *a, struct hash *by_path)
{
	struct cursor c = cursor_at(section, 0);

	while (cursor_left(&c)) {
		cursor_u32(&c);

		uint16_t misc = cursor_u16(&c), size = cursor_u16(&c);
		struct cursor entry = cursor_sub(&c, size - sizeof(struct perf_record_header));
		cursor_u32(&entry);

		const uint8_t *bytes = cursor_take(&entry, ID_ROOM + 4);
		const char *path = cursor_string(&entry);
		if (entry.bad || !bytes)
			return;
		if ((misc & PERF_MISC_MODE_MASK) >= MISC_GUEST)
			continue;

		struct bytes *id = ARENA_NEW(a, struct bytes);
		id->n = misc & MISC_HAS_SIZE ? MIN(bytes[ID_ROOM], ID_ROOM) : ID_ROOM;
		id->at = arena_copy(a, bytes, ID_ROOM);
		*hash_put_str(by_path, path) = id;
	}
}

void header_builds_apply(const struct hash *by_path, struct mapping *m)
{
	if (!m->path || m->build_id.n)
		return;

	/* The kernel's mapping has a symbol's name after its own: "[kernel.kallsyms]_text". */
	const char *end = m->path[0] == '[' ? strchr(m->path, ']') : NULL;
	const struct bytes *id =
		hash_get(by_path, m->path, end ? (size_t)(end + 1 - m->path) : strlen(m->path));
	if (id)
		m->build_id = *id;
}

/* Which events a perf.data file holds: their attrs, ids, formats and names. */

#define MAX_ATTRS 65536
#define MAX_IDS (1 << 22)
#define MAX_FIELDS 16384 /* each may need a buffer of its own */
#define MAX_FORMATS 65536
#define UPDATE_OF_NAME 2

struct format_text {
	const char *group, *text;
};

bool header_events_add(struct header_events *ev, struct bytes attr, struct bytes ids, struct err *e)
{
	if (ev->attrs.n == MAX_ATTRS || ev->attr_by_id.n + ids.n / 8 > MAX_IDS)
		return err_set(e, ERR_BAD_FILE, "it lists too many events");
	if (attr.n < offsetof(struct perf_event_attr, config2))
		return err_set(e, ERR_BAD_FILE, "an event's attributes are cut short");

	struct header_attr *entry = ARENA_NEW(&ev->arena, struct header_attr);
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

static void read_group(struct header_events *ev, struct cursor *c, const char *name)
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

static bool read_meta(struct header_events *ev, struct bytes text, struct err *e)
{
	if (ev->is_ours || ev->n_described)
		return err_set(e, ERR_BAD_FILE, "it describes its events twice");
	if (!header_meta_read(text, &ev->arena, &ev->meta, e))
		return false;
	if (!sample_reader_init(&ev->hit, &ev->meta, &ev->arena))
		return err_set(e, ERR_BAD_FILE, "its types are too large");
	for (size_t i = 0; i < ev->meta.kinds.n; i++)
		*ARENA_PUSH(&ev->arena, &ev->descs) = &ev->meta.kinds.at[i].desc;
	ev->is_ours = true;
	return true;
}

bool header_events_read_tracing(struct header_events *ev, struct bytes data, struct err *e)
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
	if (header_meta_is_ours(header_event))
		return read_meta(ev, header_event, e);
	read_group(ev, &c, "ftrace");
	for (uint32_t n = cursor_u32(&c); n && !c.bad; n--)
		read_group(ev, &c, cursor_string(&c));
	return !c.bad || err_set(e, ERR_BAD_FILE, "the formats of its events are damaged");
}

static void set_name(struct header_events *ev, uint64_t id, struct bytes name)
{
	struct header_attr *entry = hash_get_u64(&ev->attr_by_id, id);

	if (entry && !entry->name && name.n)
		entry->name = arena_strndup(&ev->arena, (const char *)name.at, name.n);
}

void header_events_read_names(struct header_events *ev, struct bytes section)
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

void header_events_read_update(struct header_events *ev, struct bytes body)
{
	struct cursor c = cursor_at(body, 0);
	uint64_t what = cursor_u64(&c), id = cursor_u64(&c);

	if (what == UPDATE_OF_NAME)
		set_name(ev, id, cursor_bytes(&c, cursor_left(&c)));
}

static bool describe_tracepoint(struct header_events *ev, struct header_attr *entry, struct err *e)
{
	const struct format_text *found = hash_get_u64(&ev->format_by_id, entry->attr.config);

	if (!found)
		return err_set(e, ERR_BAD_FILE, "it lacks the format of the event with ID %llu",
			       (unsigned long long)entry->attr.config);
	entry->format = kernel_format_parse(found->group, found->text, &ev->arena, e);
	if (!entry->format)
		return false;
	entry->desc = &entry->format->desc;
	ev->n_fields += 1 + entry->desc->n_fields + strlen(found->text) / 4096;
	return ev->n_fields <= MAX_FIELDS || err_set(e, ERR_BAD_FILE, "it lists too many fields");
}

static void describe_counter(struct header_events *ev, struct header_attr *entry)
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

bool header_events_describe(struct header_events *ev, struct source_info *info, struct err *e)
{
	for (; ev->n_described < ev->attrs.n; ev->n_described++) {
		struct header_attr *entry = ev->attrs.at[ev->n_described];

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

const struct header_attr *header_events_find(const struct header_events *ev, struct bytes record)
{
	uint64_t id;

	if (!ev->attrs.n)
		return NULL;

	const struct header_attr *first = ev->attrs.at[0];
	if (ev->attrs.n == 1 || !record_peek_id(&first->attr, record, &id))
		return first;

	/* The records that perf makes up for running processes carry no real id. */
	const struct header_attr *found = hash_get_u64(&ev->attr_by_id, id);
	return found || load_le(record.at, 4) == PERF_RECORD_SAMPLE ? found : first;
}

void header_events_free(struct header_events *ev)
{
	hash_free(&ev->attr_by_id);
	hash_free(&ev->format_by_id);
	arena_free(&ev->arena);
}

/* How a recording tells perf of its events: an attr and a format for each, in the
 * records of the pipe form and in the sections of the file form. */

#define MAX_FORMAT_ID UINT16_MAX /* a hit names its format in 16 bits */
#define ARCH_NAME_ROOM 64
#define CPU_COUNTS_SIZE 8
#define N_FEATURES 3

#define SAMPLE_FIELDS                                                                   \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
	 PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD | PERF_SAMPLE_RAW)

/* perf wants to see how ftrace lays out a page, though it reads none. */
static const char header_page[] = "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
				  "\tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n"
				  "\tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n"
				  "\tfield: char data;\toffset:16;\tsize:4080;\tsigned:1;\n";

/* Every number is 64 bits wide, because perf does not extend the sign of a narrower one. */
static const struct {
	const char *type, *conversion;
} slots[] = {
	[SAMPLE_SIGNED] = { "s64", "%Ld" },
	[SAMPLE_UNSIGNED] = { "u64", "%Lu" },
	[SAMPLE_HEX] = { "u64", "0x%Lx" },
	[SAMPLE_ADDRESS] = { "u64", "0x%Lx" },
	[SAMPLE_QUOTED] = { "__data_loc char[]", "\\\"%s\\\"" },
	[SAMPLE_TEXT] = { "__data_loc char[]", "%s" },
};

struct header_builder {
	struct header *head;
	const struct source_info *info;
	struct arena *arena;
	struct hash by_format, taken_ids;
	uint64_t last_id;
};

/* The three parts of a format, which grow side by side. */
struct format_draft {
	struct out fields, template, arguments;
	size_t offset;
};

static void declare(struct out *o, const char *type, const char *name, size_t offset, size_t size)
{
	out_printf(o, "\tfield:%s %s;\toffset:%zu;\tsize:%zu;\tsigned:%d;\n", type, name, offset,
		   size, *type == 's' || *type == 'i' || *type == '_');
}

static void add_slot(struct format_draft *f, const char *type, const char *name, bool is_number)
{
	size_t size = is_number ? SAMPLE_NUMBER_SLOT : SAMPLE_TEXT_SLOT;

	declare(&f->fields, type, name, f->offset, size);
	out_printf(&f->arguments, is_number ? ", REC->%s" : ", __get_str(%s)", name);
	f->offset += size;
}

static const char *identifier(const char *name, struct arena *a)
{
	struct out text = { 0 };

	sample_print_identifier(&text, name);
	return out_take(&text, a);
}

static void add_slots(struct format_draft *f, const struct event_desc *desc, bool is_twin,
		      struct arena *a)
{
	out_str(&f->template, desc->is_return ? "(%lx <- %lx)" : "(%lx)");
	add_slot(f, "unsigned long", desc->is_return ? "__probe_func" : "__probe_ip", true);
	if (desc->is_return)
		add_slot(f, "unsigned long", "__probe_ret_ip", true);
	for (size_t i = 0; i < desc->n_fields; i++) {
		const char *name = identifier(desc->fields[i].name, a);
		enum sample_shape shape = is_twin ? SAMPLE_TEXT : sample_shape(&desc->fields[i]);

		add_slot(f, slots[shape].type, name, sample_is_number(shape));
		out_printf(&f->template, " %s=%s", name, slots[shape].conversion);
	}
	sample_print_shared(&f->template, desc);
}

/* All of a format that follows its ID. */
static const char *format_body(const struct header_builder *b, const struct event_desc *desc,
			       bool is_twin)
{
	struct format_draft f = { .offset = SAMPLE_COMMON_SIZE };
	struct arena *a = b->arena;
	struct out text = { 0 };

	add_slots(&f, desc, is_twin, a);
	out_str(&text, "format:\n");
	declare(&text, "unsigned short", "common_type", 0, 2);
	declare(&text, "unsigned char", "common_flags", 2, 1);
	declare(&text, "unsigned char", "common_preempt_count", 3, 1);
	declare(&text, "int", "common_pid", 4, 4);
	if (b->info->context_keys.n) {
		/* perf prints a common field, but passes none to a handler. */
		declare(&text, slots[SAMPLE_TEXT].type, "common_context", f.offset,
			SAMPLE_TEXT_SLOT);
		out_str(&f.template, "%s");
		out_str(&f.arguments, ", __get_str(common_context)");
	}
	out_printf(&text, "\n%s\nprint fmt: \"%s\"%s\n", out_take(&f.fields, a),
		   out_take(&f.template, a), out_take(&f.arguments, a));
	return out_take(&text, a);
}

static struct header_event *add_event(struct header_builder *b, uint32_t type, uint64_t config)
{
	const struct source_info *info = b->info;
	struct header_event *event = ARENA_NEW(b->arena, struct header_event);

	event->attr = (struct perf_event_attr){
		.type = type,
		.size = sizeof(event->attr),
		.config = config,
		.sample_period = 1,
		.sample_type = SAMPLE_FIELDS | (info->has_callchain ? PERF_SAMPLE_CALLCHAIN : 0) |
			       (info->regs_mask ? PERF_SAMPLE_REGS_USER : 0) |
			       (info->stack_bytes ? PERF_SAMPLE_STACK_USER : 0),
		/* With the kernel excluded, perf report does not ask for its symbols. */
		.flags = PERF_ATTR_SAMPLE_ID_ALL | PERF_ATTR_EXCLUDE_GUEST | PERF_ATTR_COMM_EXEC |
			 (type == PERF_TYPE_TRACEPOINT ? PERF_ATTR_EXCLUDE_KERNEL : 0),
		.sample_regs_user = info->regs_mask,
		.sample_stack_user = info->stack_bytes,
	};
	*ARENA_PUSH(b->arena, &b->head->events) = event;
	event->id = b->head->events.n;
	return event;
}

static struct header_event *own_event(struct header_builder *b, const struct event_desc *desc,
				      bool is_twin)
{
	const char *group = identifier(desc->group, b->arena);
	const char *name = identifier(desc->name, b->arena), *body = format_body(b, desc, is_twin);
	void **known =
		hash_put_str(&b->by_format, arena_printf(b->arena, "%s:%s:%s", group, name, body));

	if (*known)
		return *known;
	while (hash_get_u64(&b->taken_ids, ++b->last_id))
		;

	struct header_event *event = add_event(b, PERF_TYPE_TRACEPOINT, b->last_id);
	event->group = group;
	event->format = arena_printf(b->arena, "name: %s\nID: %llu\n%s", name,
				     (unsigned long long)b->last_id, body);
	return *known = event;
}

static struct header_event *kernel_event(struct header_builder *b, const struct event_desc *desc)
{
	const char *line = strstr(desc->format, "ID: ");
	uint64_t id = line ? strtoull(line + strlen("ID: "), NULL, 10) : 0;
	void **known = hash_put_u64(&b->taken_ids, id);

	if (*known)
		return *known;

	struct header_event *event = add_event(b, PERF_TYPE_TRACEPOINT, id);
	event->group = desc->group;
	event->format = desc->format;
	return *known = event;
}

bool header_init(struct header *h, const struct source_info *info, struct arena *a, struct err *e)
{
	struct header_builder b = { .head = h, .info = info, .arena = a };
	struct out meta = { 0 };

	*h = (struct header){ .wall_offset = info->wall_offset,
			      .pairs = arena_array(a, info->n_descs, sizeof(*h->pairs)) };
	/* The kernel's formats keep their IDs, so they choose first. */
	for (size_t i = 0; i < info->n_descs; i++)
		if (header_meta_keeps_format(info, info->descs[i]))
			h->pairs[i].usual = kernel_event(&b, info->descs[i]);
	for (size_t i = 0; i < info->n_descs; i++) {
		const struct event_desc *desc = info->descs[i];
		struct header_pair *pair = &h->pairs[i];

		if (desc->class == EVENT_COUNTER) {
			pair->usual = add_event(&b, desc->counter_type, desc->counter_config);
		} else if (!pair->usual) {
			pair->usual = own_event(&b, desc, false);
			pair->twin = own_event(&b, desc, true);
		}
		pair->usual->is_listed = true;
	}
	header_meta_write(&meta, info);
	h->meta = out_take(&meta, a);
	hash_free(&b.by_format);
	hash_free(&b.taken_ids);
	if (!h->events.n)
		return err_set(e, ERR_NOT_FOUND, "there are no events to record");
	return b.last_id <= MAX_FORMAT_ID ||
	       err_set(e, ERR_UNSUPPORTED, "too many kinds of event for one recording");
}

static void put_with_nul(struct out *o, const char *text)
{
	out_bytes(o, text, strlen(text) + 1);
}

static void put_sized(struct out *o, const char *text)
{
	header_put_u64(o, strlen(text));
	out_str(o, text);
}

/* Padded to a multiple of 8 bytes; the caller frees the buffer. */
static struct out tracing_data(const struct header *h, bool listed_only)
{
	struct out o = { 0 };
	uint32_t n = 0;

	put_with_nul(&o, PERFDATA_TRACING_MAGIC "0.6");
	out_char(&o, 0); /* little-endian */
	out_char(&o, 8); /* the size of a long */
	header_put_u32(&o, 4096);
	put_with_nul(&o, "header_page");
	put_sized(&o, header_page);
	put_with_nul(&o, "header_event");
	put_sized(&o, h->meta);
	header_put_u32(&o, 0); /* ftrace's own formats */

	size_t count_at = o.len;
	header_put_u32(&o, 0);
	for (size_t i = 0; i < h->events.n; i++) {
		const struct header_event *event = h->events.at[i];

		if (!event->format || (listed_only && !event->is_listed))
			continue;
		put_with_nul(&o, event->group);
		header_put_u32(&o, 1);
		put_sized(&o, event->format);
		n++;
	}
	memcpy(o.buffer + count_at, &n, sizeof(n));
	out_repeat(&o, 0, 4 + 4 + 8); /* no kernel symbols, printk formats or command names */
	out_repeat(&o, 0, round_up(o.len, 8) - o.len);
	return o;
}

static void put_record_header(struct out *o, uint32_t type, size_t body_size)
{
	struct perf_record_header header = { type, 0, sizeof(header) + body_size };

	out_bytes(o, &header, sizeof(header));
}

static void put_arch(struct out *o)
{
	header_put_u32(o, ARCH_NAME_ROOM - 4);
	out_str(o, arch_host()->name);
	out_repeat(o, 0, ARCH_NAME_ROOM - 4 - strlen(arch_host()->name));
}

/* perf's -C refuses any CPU from the first of these numbers up. */
static void put_cpu_counts(const struct header *h, struct out *o)
{
	struct arena a = { 0 };
	const char *present = file_read(&a, "/sys/devices/system/cpu/present", 4096, NULL);
	uint32_t online = (uint32_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), MAX(h->n_cpus, 1L)),
		 n = online;

	for (char *end; present && *present; present = end + (*end != '\0')) {
		uint32_t cpu = (uint32_t)strtoul(present, &end, 10);

		n = MAX(n, cpu + 1);
	}
	header_put_u32(o, n);
	header_put_u32(o, online);
	arena_free(&a);
}

static void put_note(struct out *o, uint32_t kind, uint64_t value)
{
	struct perfdata_note note = {
		.header = { .type = PERFDATA_ROUND, .size = sizeof(note) },
		.magic = PERFDATA_NOTE_MAGIC,
		.kind = kind,
		.value = value,
	};

	out_bytes(o, &note, sizeof(note));
}

void header_put_lead(const struct header *h, struct out *o)
{
	size_t room = sizeof(struct perfdata_header) - PERFDATA_PIPE_HEADER_SIZE -
		      sizeof(struct perf_record_header);
	struct out tracing = tracing_data(h, false);

	/* The file form's header will take the place of this record. */
	put_record_header(o, PERFDATA_ROUND, room);
	out_repeat(o, 0, room);
	put_note(o, PERFDATA_NOTE_START, 0);
	put_note(o, PERFDATA_NOTE_WALL, h->wall_offset);
	for (size_t i = 0; i < h->events.n; i++) {
		put_record_header(o, PERFDATA_ATTR, sizeof(struct perf_event_attr) + 8);
		out_bytes(o, &h->events.at[i]->attr, sizeof(struct perf_event_attr));
		header_put_u64(o, h->events.at[i]->id);
	}
	put_record_header(o, PERFDATA_TRACING, 8);
	header_put_u64(o, tracing.len);
	out_bytes(o, tracing.buffer, tracing.len);
	free(tracing.buffer);
}

static void put_section(struct out *o, uint64_t offset, uint64_t size)
{
	header_put_u64(o, offset);
	header_put_u64(o, size);
}

/* In order: the table of features, the features, the ids, the attrs. */
void header_put_sections(const struct header *h, uint64_t data_start, uint64_t position,
			 struct out *o, struct perfdata_header *header)
{
	struct out tracing = tracing_data(h, true);
	uint64_t tracing_at = position + N_FEATURES * sizeof(struct perfdata_section);
	uint64_t ids_at = tracing_at + tracing.len + ARCH_NAME_ROOM + CPU_COUNTS_SIZE;

	*header = (struct perfdata_header){
		.size = sizeof(*header),
		.attr_entry_size = sizeof(struct perf_event_attr) + sizeof(struct perfdata_section),
		.attrs = { ids_at + 8 * h->events.n },
		.data = { data_start, position - data_start },
		.features = { 1 << PERFDATA_FEATURE_TRACING | 1 << PERFDATA_FEATURE_ARCH |
			      1 << PERFDATA_FEATURE_CPUS },
	};
	memcpy(header->magic, PERFDATA_MAGIC, sizeof(header->magic));
	put_section(o, tracing_at, tracing.len);
	put_section(o, tracing_at + tracing.len, ARCH_NAME_ROOM);
	put_section(o, ids_at - CPU_COUNTS_SIZE, CPU_COUNTS_SIZE);
	out_bytes(o, tracing.buffer, tracing.len);
	free(tracing.buffer);
	put_arch(o);
	put_cpu_counts(h, o);
	for (size_t i = 0; i < h->events.n; i++)
		header_put_u64(o, h->events.at[i]->id);
	for (size_t i = 0; i < h->events.n; i++) {
		if (!h->events.at[i]->is_listed)
			continue;
		out_bytes(o, &h->events.at[i]->attr, sizeof(struct perf_event_attr));
		put_section(o, ids_at + 8 * i, 8);
		header->attrs.size += header->attr_entry_size;
	}
}
