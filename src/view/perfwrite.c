#include "view/perfwrite.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "stream/perfdata_hit.h"
#include "view/perfhead.h"
#include "view/perftext.h"
#include "view/perfwrite_past.h"

#define ROUND_BYTES (1 << 20) /* perf holds two rounds in memory */
#define MAX_RAW 56000         /* leaves a record room for a callchain and registers */
#define MAX_CALLCHAIN 8192
#define BUILD_ID_ROOM 20
#define REGS_ABI_64 2
#define LOST_COUNT_AT 16

struct perfwrite {
	struct perfwrite_options options;
	const struct source_info *info;
	struct arena arena;
	struct perfhead head;
	struct tasks *tasks;         /* as a reader will know them */
	struct perfwrite_past *past; /* NULL if there is only one file */
	struct out file, record, raw;
	bool has_file;
	struct perfwrite_totals totals; /* of the file */
	uint64_t data_start, data_limit, last_round, last_time, all_lost;
};

static void put_u32_pair(struct out *o, uint32_t first, uint32_t second)
{
	perfhead_put_u64(o, first | (uint64_t)second << 32);
}

static void put_padded(struct out *o, const char *text)
{
	size_t length = strnlen(text, 4096);

	out_bytes(o, text, length);
	out_repeat(o, 0, round_up(length + 1, 8) - length);
}

static struct out *begin_record(struct perfwrite *w, uint32_t type, uint16_t misc)
{
	struct perf_record_header header = { type, misc, 0 };

	w->record.len = 0;
	out_bytes(&w->record, &header, sizeof(header));
	return &w->record;
}

static struct bytes sealed_record(struct perfwrite *w)
{
	uint16_t size = (uint16_t)w->record.len;

	memcpy(w->record.buffer + offsetof(struct perf_record_header, size), &size, sizeof(size));
	return (struct bytes){ (const uint8_t *)w->record.buffer, size };
}

/* False if the file has no room for it. */
static bool put_in_file(struct perfwrite *w, struct bytes record)
{
	uint64_t type = load_le(record.at, 4);

	w->totals.is_full |= out_position(&w->file) + record.n > w->data_limit;
	if (w->totals.is_full)
		return false;
	out_bytes(&w->file, record.at, record.n);
	w->totals.hits += type == PERF_RECORD_SAMPLE;
	if (type == PERF_RECORD_LOST)
		w->totals.lost += load_le(record.at + LOST_COUNT_AT, 8);
	return true;
}

/* False if it is dropped. */
static bool end_record(struct perfwrite *w)
{
	struct bytes record = sealed_record(w);

	if (!w->has_file) {
		perfwrite_past_hold(w->past, record);
		return true;
	}
	if (w->past)
		perfwrite_past_learn(w->past, record);
	return put_in_file(w, record);
}

/* Any record but a sample ends with whose it is, and when. */
static void put_sample_id(struct perfwrite *w, const struct record *r)
{
	put_u32_pair(&w->record, r->pid, r->tid);
	perfhead_put_u64(&w->record, r->time);
	perfhead_put_u64(&w->record, r->cpu);
	perfhead_put_u64(&w->record, w->head.events.at[0]->id);
}

static void add_note(struct perfwrite *w, uint32_t kind, uint64_t value)
{
	struct out *o = begin_record(w, PERFDATA_ROUND, 0);

	put_u32_pair(o, PERFDATA_NOTE_MAGIC, kind);
	perfhead_put_u64(o, value);
	end_record(w);
}

static void put_mapping(struct out *o, const struct record_mapping *m)
{
	perfhead_put_u64(o, m->start);
	perfhead_put_u64(o, m->length);
	perfhead_put_u64(o, m->offset);
	if (m->build_id.n) {
		size_t size = MIN(m->build_id.n, BUILD_ID_ROOM);

		perfhead_put_u32(o, size);
		out_bytes(o, m->build_id.at, size);
		out_repeat(o, 0, BUILD_ID_ROOM - size);
	} else {
		put_u32_pair(o, m->major, m->minor);
		perfhead_put_u64(o, m->inode);
		perfhead_put_u64(o, 0);
	}
	put_u32_pair(o, m->prot, m->flags);
	put_padded(o, m->path);
}

static void encode_task(struct perfwrite *w, const struct record *r)
{
	struct out *o;

	if (r->type == PERF_RECORD_MMAP2) {
		bool is_code = r->mapping.prot & PROT_EXEC;
		bool is_kernel = (r->misc & PERF_MISC_MODE_MASK) == PERF_MISC_KERNEL;

		o = begin_record(w, r->type,
				 (is_kernel ? PERF_MISC_KERNEL : PERF_MISC_USER) |
					 (is_code ? 0 : PERF_MISC_MMAP_DATA) |
					 (r->mapping.build_id.n ? PERF_MISC_MMAP_BUILD_ID : 0));
		put_u32_pair(o, r->pid, r->tid);
		put_mapping(o, &r->mapping);
	} else if (r->type == PERF_RECORD_COMM) {
		o = begin_record(w, r->type, r->misc);
		put_u32_pair(o, r->pid, r->tid);
		put_padded(o, r->comm);
	} else {
		o = begin_record(w, r->type, r->misc);
		put_u32_pair(o, r->pid, r->parent_pid);
		put_u32_pair(o, r->tid, r->parent_tid);
		perfhead_put_u64(o, r->time);
	}
	put_sample_id(w, r);
}

/* perf's unwinder reads a file's tables through its other mappings. */
static bool needs_mapping(const struct perfwrite *w, const struct record_mapping *m)
{
	return m->prot & PROT_EXEC || (w->info->stack_bytes && (m->inode || m->build_id.n));
}

static void add_task(struct perfwrite *w, const struct record *r)
{
	if (r->type == PERF_RECORD_MMAP2 && !needs_mapping(w, &r->mapping))
		return;
	encode_task(w, r);
	end_record(w);
	if (r->type != PERF_RECORD_MMAP2)
		tasks_update(w->tasks, r);
}

/* A live run may have had a thread's name from /proc, and not from a record. */
static void tell_comm(struct perfwrite *w, const struct event *event)
{
	if (event->comm && !str_equal(event->comm, tasks_comm(w->tasks, event->pid, event->tid)))
		add_task(w, &(struct record){ .type = PERF_RECORD_COMM,
					      .time = event->time,
					      .pid = event->pid,
					      .tid = event->tid,
					      .cpu = event->cpu,
					      .comm = event->comm });
}

static void add_lost(struct perfwrite *w, const struct record *r)
{
	struct out *o = begin_record(w, PERF_RECORD_LOST, 0);

	perfhead_put_u64(o, w->head.events.at[0]->id);
	perfhead_put_u64(o, r->lost);
	put_sample_id(w, r);
	end_record(w);
	w->all_lost += r->lost;
}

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
static size_t put_own_raw(struct perfwrite *w, const struct event *event, uint64_t format_id,
			  bool is_twin)
{
	struct out *o = &w->raw;

	put_u32_pair(o, (uint32_t)format_id, event->tid);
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
static struct perfhead_event *make_raw(struct perfwrite *w, const struct event *event)
{
	const struct perfhead_pair *pair = &w->head.pairs[event->desc->index];
	bool is_twin = pair->twin && perfdata_hit_needs_twin(event);
	struct perfhead_event *chosen = is_twin ? pair->twin : pair->usual;
	struct out *o = &w->raw;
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
static struct perfhead_event *make_smaller_raw(struct perfwrite *w, const struct event *event)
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
	for (size_t size = MAX_RAW; size && w->raw.len > MAX_RAW; size /= 2) {
		for (size_t i = 0; i < n; i++)
			drop_if_larger(event->desc->fields[i].type, &values[i], size);
		for (size_t i = 0; i < event->n_context; i++)
			drop_if_larger(context[i].field->type, &context[i].value, size);
		chosen = make_raw(w, &smaller);
	}
	arena_free(&a);
	return w->raw.len > MAX_RAW ? NULL : chosen;
}

static void put_user_state(struct out *o, const struct source_info *info, const struct record *r)
{
	if (info->regs_mask) {
		bool has_regs = r->regs.n && r->regs_mask == info->regs_mask;

		perfhead_put_u64(o, has_regs ? REGS_ABI_64 : 0);
		out_bytes(o, r->regs.at, has_regs ? r->regs.n : 0);
	}
	if (info->stack_bytes) {
		size_t size = MIN(r->stack.n, PERFDATA_RECORD_MAX - o->len - 16);

		perfhead_put_u64(o, round_up(size, 8));
		out_bytes(o, r->stack.at, size);
		out_repeat(o, 0, round_up(size, 8) - size);
		if (size)
			perfhead_put_u64(o, size);
	}
}

static void add_hit(struct perfwrite *w, const struct event *event)
{
	static const struct record none = { .misc = PERF_MISC_USER };
	const struct record *r = event->record ? event->record : &none;
	struct perfhead_event *chosen = make_raw(w, event);

	if (w->raw.len > MAX_RAW)
		chosen = make_smaller_raw(w, event);
	if (!chosen) {
		add_lost(w, &(struct record){ .time = event->time, .lost = 1 });
		return;
	}
	tell_comm(w, event);

	struct out *o = begin_record(w, PERF_RECORD_SAMPLE, r->misc);
	perfhead_put_u64(o, chosen->id);
	perfhead_put_u64(o, r->ip ? r->ip : event->ip);
	put_u32_pair(o, event->pid, event->tid);
	perfhead_put_u64(o, event->time);
	perfhead_put_u64(o, event->cpu);
	perfhead_put_u64(o, event->period ? event->period : 1);
	if (w->info->has_callchain) {
		perfhead_put_u64(o, MIN(r->callchain.n, MAX_CALLCHAIN) / 8);
		out_bytes(o, r->callchain.at, MIN(r->callchain.n, MAX_CALLCHAIN));
	}
	perfhead_put_u32(o, w->raw.len);
	out_bytes(o, w->raw.buffer, w->raw.len);
	put_user_state(o, w->info, r);
	chosen->is_listed |= end_record(w);
}

static void end_round(struct perfwrite *w)
{
	if (out_position(&w->file) == w->last_round)
		return;
	begin_record(w, PERFDATA_ROUND, 0);
	end_record(w);
	w->last_round = out_position(&w->file);
}

static void end_round_if_long(struct perfwrite *w)
{
	if (out_position(&w->file) - w->last_round > ROUND_BYTES)
		end_round(w);
}

static bool check_writes(struct perfwrite *w, struct err *e)
{
	int code = w->file.error;

	w->totals.is_full |= code == EPIPE;
	if (!code || code == EPIPE)
		return true;
	err_errno(e, code, "cannot write to %s", w->options.name);
	return err_remedy(e, "what was written can be read; %s",
			  code == ENOSPC || code == EFBIG || code == EDQUOT
				  ? "make room, set --max-size, or write elsewhere with -o"
				  : "write elsewhere with -o");
}

bool perfwrite_flush(struct perfwrite *w, struct err *e)
{
	if (!w->has_file)
		return true;
	end_round(w);
	out_flush(&w->file);
	return check_writes(w, e);
}

bool perfwrite_add(struct perfwrite *w, const struct event *event, struct err *e)
{
	if (event->kind != EVENT_UNPAIRED)
		w->last_time = MAX(w->last_time, event->time);
	switch (event->kind) {
	case EVENT_HIT:
		add_hit(w, event);
		break;
	case EVENT_UNPAIRED:
		add_note(w, PERFDATA_NOTE_UNPAIRED, event->desc->index);
		break;
	case EVENT_LOST:
		add_lost(w, event->record);
		break;
	case EVENT_TASK:
		add_task(w, event->record);
		break;
	case EVENT_TICK:
		return perfwrite_flush(w, e);
	case EVENT_END:
		/* The kernel reports a loss with the next record, so never the last ones. */
		if (w->info->lost > w->all_lost)
			add_lost(w, &(struct record){ .time = w->last_time,
						      .lost = w->info->lost - w->all_lost });
		break;
	}
	if (!w->has_file)
		return true;
	end_round_if_long(w);
	return !w->file.error || check_writes(w, e);
}

bool perfwrite_merge(struct perfwrite *w, struct source *earlier, struct err *e)
{
	struct event event;
	bool ok;

	perfwrite_past_rewind(w->past);
	do
		ok = earlier->next(earlier, &event, e);
	while (ok && event.kind != EVENT_END && (ok = perfwrite_add(w, &event, e)));
	perfwrite_past_catch_up(w->past);
	return ok;
}

bool perfwrite_magic(int fd)
{
	static const struct {
		char magic[8];
		uint64_t size;
	} header = { { 'P', 'E', 'R', 'F', 'I', 'L', 'E', '2' }, PERFDATA_PIPE_HEADER_SIZE };

	return file_write_all(fd, &header, sizeof(header));
}

void perfwrite_free(struct perfwrite *w)
{
	perfwrite_past_free(w->past);
	tasks_free(w->tasks);
	free(w->file.buffer);
	free(w->record.buffer);
	free(w->raw.buffer);
	arena_free(&w->arena);
	free(w);
}

static bool write_lead(struct perfwrite *w, struct err *e)
{
	uint64_t limit = w->options.max_size;

	if (!w->options.has_magic && !perfwrite_magic(w->options.fd))
		w->file.error = errno;
	w->file.flushed = PERFDATA_PIPE_HEADER_SIZE;
	perfhead_put_lead(&w->head, &w->file);
	w->data_start = w->last_round = out_position(&w->file);

	/* The sections say again what the lead does, with a few more bytes for each event. */
	uint64_t ending = sizeof(struct perfdata_note) +
			  (w->options.is_stream ? 0 : w->data_start + 8 * w->head.events.n);
	if (limit && limit <= w->data_start + ending)
		return err_set(e, ERR_USAGE, "a size limit of %llu bytes leaves no room for hits",
			       (unsigned long long)limit);
	w->data_limit = limit ? limit - ending : UINT64_MAX;
	if (perfwrite_flush(w, e))
		return true;
	return err_remedy(e, "make room, or write elsewhere with -o");
}

static void retell_task(void *context, const struct record *r)
{
	struct perfwrite *w = context;

	encode_task(w, r);
	put_in_file(w, sealed_record(w));
}

static void write_past(struct perfwrite *w)
{
	struct bytes record;

	perfwrite_past_each_task(w->past, retell_task, w);
	while (perfwrite_past_take(w->past, &record)) {
		put_in_file(w, record);
		end_round_if_long(w);
	}
}

bool perfwrite_begin(struct perfwrite *w, const struct perfwrite_options *options, struct err *e)
{
	struct stat st;

	w->options = *options;
	w->options.is_stream |= fstat(options->fd, &st) != 0 || !S_ISREG(st.st_mode);
	w->totals = (struct perfwrite_totals){ 0 };
	w->has_file = true;
	free(w->file.buffer);
	out_to_fd(&w->file, options->fd, options->name);
	if (!write_lead(w, e))
		return false;
	if (w->past)
		write_past(w);
	return true;
}

static struct perfwrite *new_writer(const struct source_info *info, struct err *e)
{
	struct perfwrite *w = heap_alloc(sizeof(*w));

	w->info = info;
	w->tasks = tasks_new(false);
	if (perfhead_init(&w->head, info, &w->arena, e))
		return w;
	perfwrite_free(w);
	return NULL;
}

struct perfwrite *perfwrite_new(const struct source_info *info, size_t hold_bytes, struct err *e)
{
	struct perfwrite *w = new_writer(info, e);

	if (w)
		w->past = perfwrite_past_new(&w->head.events.at[0]->attr, hold_bytes);
	return w;
}

struct perfwrite *perfwrite_open(const struct perfwrite_options *options,
				 const struct source_info *info, struct err *e)
{
	struct perfwrite *w = new_writer(info, e);

	if (!w || perfwrite_begin(w, options, e))
		return w;
	perfwrite_free(w);
	return NULL;
}

struct perfwrite_totals perfwrite_totals(const struct perfwrite *w)
{
	struct perfwrite_totals totals = w->totals;

	totals.size = out_position(&w->file);
	return totals;
}

/* The header goes last: until then the file is a stream that ends with its END note. */
static void turn_into_file_form(struct perfwrite *w)
{
	uint64_t data_end = out_position(&w->file);
	struct perfdata_header header;

	perfhead_put_sections(&w->head, w->data_start, data_end, &w->file, &header);
	out_flush(&w->file);
	if (!w->file.error && pwrite(w->options.fd, &header, sizeof(header), 0) < 0)
		w->file.error = errno;
	/* perf would take half of a section for records. */
	if (w->file.error && ftruncate(w->options.fd, (off_t)data_end) != 0)
		w->file.error = errno;
}

bool perfwrite_end(struct perfwrite *w, struct perfwrite_totals *totals, struct err *e)
{
	struct perfdata_note end = { { PERFDATA_ROUND, 0, sizeof(end) },
				     PERFDATA_NOTE_MAGIC,
				     PERFDATA_NOTE_END };

	out_bytes(&w->file, &end, sizeof(end));
	out_flush(&w->file);
	if (!w->file.error && !w->options.is_stream)
		turn_into_file_form(w);

	bool ok = check_writes(w, e);
	if (totals)
		*totals = perfwrite_totals(w);
	w->has_file = false;
	return ok;
}

bool perfwrite_close(struct perfwrite *w, struct perfwrite_totals *totals, struct err *e)
{
	bool ok = perfwrite_end(w, totals, e);

	perfwrite_free(w);
	return ok;
}
