#include "view/perfhead.h"

#include <stdlib.h>
#include <unistd.h>

#include "arch/arch.h"
#include "base/file.h"
#include "base/hash.h"
#include "stream/perfdata_hit.h"
#include "view/perftext.h"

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
	[PERFDATA_SIGNED] = { "s64", "%Ld" },
	[PERFDATA_UNSIGNED] = { "u64", "%Lu" },
	[PERFDATA_HEX] = { "u64", "0x%Lx" },
	[PERFDATA_ADDRESS] = { "u64", "0x%Lx" },
	[PERFDATA_QUOTED] = { "__data_loc char[]", "\\\"%s\\\"" },
	[PERFDATA_TEXT] = { "__data_loc char[]", "%s" },
};

struct builder {
	struct perfhead *head;
	const struct source_info *info;
	struct arena *arena;
	struct hash by_format, taken_ids;
	uint64_t last_id;
};

/* The three parts of a format, which grow side by side. */
struct format_text {
	struct out fields, template, arguments;
	size_t offset;
};

static void declare(struct out *o, const char *type, const char *name, size_t offset, size_t size)
{
	out_printf(o, "\tfield:%s %s;\toffset:%zu;\tsize:%zu;\tsigned:%d;\n", type, name, offset,
		   size, *type == 's' || *type == 'i' || *type == '_');
}

static void add_slot(struct format_text *f, const char *type, const char *name, bool is_number)
{
	size_t size = is_number ? PERFDATA_NUMBER_SLOT : PERFDATA_TEXT_SLOT;

	declare(&f->fields, type, name, f->offset, size);
	out_printf(&f->arguments, is_number ? ", REC->%s" : ", __get_str(%s)", name);
	f->offset += size;
}

static const char *identifier(const char *name, struct arena *a)
{
	struct out text = { 0 };

	perftext_identifier(&text, name);
	return out_take(&text, a);
}

static void add_slots(struct format_text *f, const struct event_desc *desc, bool is_twin,
		      struct arena *a)
{
	out_str(&f->template, desc->is_return ? "(%lx <- %lx)" : "(%lx)");
	add_slot(f, "unsigned long", desc->is_return ? "__probe_func" : "__probe_ip", true);
	if (desc->is_return)
		add_slot(f, "unsigned long", "__probe_ret_ip", true);
	for (size_t i = 0; i < desc->n_fields; i++) {
		const char *name = identifier(desc->fields[i].name, a);
		enum perfdata_shape shape =
			is_twin ? PERFDATA_TEXT : perfdata_hit_shape(&desc->fields[i]);

		add_slot(f, slots[shape].type, name, perfdata_hit_is_number(shape));
		out_printf(&f->template, " %s=%s", name, slots[shape].conversion);
	}
}

/* All of a format that follows its ID. */
static const char *format_body(const struct builder *b, const struct event_desc *desc, bool is_twin)
{
	struct format_text f = { .offset = PERFDATA_COMMON_SIZE };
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
		declare(&text, slots[PERFDATA_TEXT].type, "common_context", f.offset,
			PERFDATA_TEXT_SLOT);
		out_str(&f.template, "%s");
		out_str(&f.arguments, ", __get_str(common_context)");
	}
	out_printf(&text, "\n%s\nprint fmt: \"%s\"%s\n", out_take(&f.fields, a),
		   out_take(&f.template, a), out_take(&f.arguments, a));
	return out_take(&text, a);
}

static struct perfhead_event *add_event(struct builder *b, uint32_t type, uint64_t config)
{
	const struct source_info *info = b->info;
	struct perfhead_event *event = ARENA_NEW(b->arena, struct perfhead_event);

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

static struct perfhead_event *own_event(struct builder *b, const struct event_desc *desc,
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

	struct perfhead_event *event = add_event(b, PERF_TYPE_TRACEPOINT, b->last_id);
	event->group = group;
	event->format = arena_printf(b->arena, "name: %s\nID: %llu\n%s", name,
				     (unsigned long long)b->last_id, body);
	return *known = event;
}

static struct perfhead_event *kernel_event(struct builder *b, const struct event_desc *desc)
{
	const char *line = strstr(desc->format, "ID: ");
	uint64_t id = line ? strtoull(line + strlen("ID: "), NULL, 10) : 0;
	void **known = hash_put_u64(&b->taken_ids, id);

	if (*known)
		return *known;

	struct perfhead_event *event = add_event(b, PERF_TYPE_TRACEPOINT, id);
	event->group = desc->group;
	event->format = desc->format;
	return *known = event;
}

bool perfhead_init(struct perfhead *h, const struct source_info *info, struct arena *a,
		   struct err *e)
{
	struct builder b = { h, info, a };
	struct out meta = { 0 };

	*h = (struct perfhead){ .pairs = arena_array(a, info->n_descs, sizeof(*h->pairs)) };
	/* The kernel's formats keep their IDs, so they choose first. */
	for (size_t i = 0; i < info->n_descs; i++)
		if (perfdata_meta_keeps_format(info, info->descs[i]))
			h->pairs[i].usual = kernel_event(&b, info->descs[i]);
	for (size_t i = 0; i < info->n_descs; i++) {
		const struct event_desc *desc = info->descs[i];
		struct perfhead_pair *pair = &h->pairs[i];

		if (desc->class == EVENT_COUNTER) {
			pair->usual = add_event(&b, desc->counter_type, desc->counter_config);
		} else if (!pair->usual) {
			pair->usual = own_event(&b, desc, false);
			pair->twin = own_event(&b, desc, true);
		}
		pair->usual->is_listed = true;
	}
	perfdata_meta_write(&meta, info);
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
	perfhead_put_u64(o, strlen(text));
	out_str(o, text);
}

/* Padded to a multiple of 8 bytes; the caller frees the buffer. */
static struct out tracing_data(const struct perfhead *h, bool listed_only)
{
	struct out o = { 0 };
	uint32_t n = 0;

	put_with_nul(&o, PERFDATA_TRACING_MAGIC "0.6");
	out_char(&o, 0); /* little-endian */
	out_char(&o, 8); /* the size of a long */
	perfhead_put_u32(&o, 4096);
	put_with_nul(&o, "header_page");
	put_sized(&o, header_page);
	put_with_nul(&o, "header_event");
	put_sized(&o, h->meta);
	perfhead_put_u32(&o, 0); /* ftrace's own formats */

	size_t count_at = o.len;
	perfhead_put_u32(&o, 0);
	for (size_t i = 0; i < h->events.n; i++) {
		const struct perfhead_event *event = h->events.at[i];

		if (!event->format || (listed_only && !event->is_listed))
			continue;
		put_with_nul(&o, event->group);
		perfhead_put_u32(&o, 1);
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
	perfhead_put_u32(o, ARCH_NAME_ROOM - 4);
	out_str(o, arch_host()->name);
	out_repeat(o, 0, ARCH_NAME_ROOM - 4 - strlen(arch_host()->name));
}

/* perf's -C refuses any CPU from the first of these numbers up. */
static void put_cpu_counts(struct out *o)
{
	struct arena a = { 0 };
	const char *present = file_read(&a, "/sys/devices/system/cpu/present", 4096, NULL);
	uint32_t online = (uint32_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1), n = online;

	for (char *end; present && *present; present = end + (*end != '\0')) {
		uint32_t cpu = (uint32_t)strtoul(present, &end, 10);

		n = MAX(n, cpu + 1);
	}
	perfhead_put_u32(o, n);
	perfhead_put_u32(o, online);
	arena_free(&a);
}

void perfhead_put_lead(const struct perfhead *h, struct out *o)
{
	struct perfdata_note start = { { PERFDATA_ROUND, 0, sizeof(start) },
				       PERFDATA_NOTE_MAGIC,
				       PERFDATA_NOTE_START };
	size_t room = sizeof(struct perfdata_header) - PERFDATA_PIPE_HEADER_SIZE -
		      sizeof(struct perf_record_header);
	struct out tracing = tracing_data(h, false);

	/* The file form's header will take the place of this record. */
	put_record_header(o, PERFDATA_ROUND, room);
	out_repeat(o, 0, room);
	out_bytes(o, &start, sizeof(start));
	for (size_t i = 0; i < h->events.n; i++) {
		put_record_header(o, PERFDATA_ATTR, sizeof(struct perf_event_attr) + 8);
		out_bytes(o, &h->events.at[i]->attr, sizeof(struct perf_event_attr));
		perfhead_put_u64(o, h->events.at[i]->id);
	}
	put_record_header(o, PERFDATA_TRACING, 8);
	perfhead_put_u64(o, tracing.len);
	out_bytes(o, tracing.buffer, tracing.len);
	free(tracing.buffer);
}

static void put_section(struct out *o, uint64_t offset, uint64_t size)
{
	perfhead_put_u64(o, offset);
	perfhead_put_u64(o, size);
}

/* In order: the table of features, the features, the ids, the attrs. */
void perfhead_put_sections(const struct perfhead *h, uint64_t data_start, uint64_t position,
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
	put_cpu_counts(o);
	for (size_t i = 0; i < h->events.n; i++)
		perfhead_put_u64(o, h->events.at[i]->id);
	for (size_t i = 0; i < h->events.n; i++) {
		if (!h->events.at[i]->is_listed)
			continue;
		out_bytes(o, &h->events.at[i]->attr, sizeof(struct perf_event_attr));
		put_section(o, ids_at + 8 * i, 8);
		header->attrs.size += header->attr_entry_size;
	}
}
