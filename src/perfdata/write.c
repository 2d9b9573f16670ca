#include "perfdata/write.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/file.h"
#include "event/tasks.h"
#include "host/kallsyms.h"
#include "host/proc.h"
#include "perf/record.h"
#include "perfdata/abi.h"
#include "perfdata/header.h"
#include "perfdata/sample.h"
#include "stack/symbolize.h"

/* What a file that begins in the middle of a run needs from before: the latest
 * records, in a circular buffer, and the threads and mappings as of the oldest of those. */

/* tasks_each() gives only code, so a data mapping is stored as code with this bit. */
#define PROT_IS_DATA (1u << 31)
#define SAMPLE_TIME_AT 32
#define TRAILER_TIME_FROM_END 24

struct perfwrite_past {
	const struct perf_event_attr *attr;
	struct tasks *tasks;
	struct record kernel; /* its mapping, which belongs to no task; type 0 until it is known */
	struct arena arena;

	/* Records fill whole words, so the buffer's end may cut one but never its header. */
	uint8_t *buffer;
	size_t size, oldest, used;
	uint8_t joined[PERFDATA_RECORD_MAX];
	uint64_t overwritten_until;

	/* After a rewind: the records that were held, of which `next_aside` bytes are back. */
	uint8_t *aside;
	size_t n_aside, next_aside;
	uint64_t rewound_to;
};

/* `attr` describes the records, and must outlive the result. The buffer has `size` bytes, and room
 * for any one record; with 0 there is none. */
static struct perfwrite_past *perfwrite_past_new(const struct perf_event_attr *attr, size_t size)
{
	struct perfwrite_past *p = heap_alloc(sizeof(*p));

	p->attr = attr;
	p->tasks = tasks_new(false);
	if (size) {
		p->size = round_up(MAX(size, PERFDATA_RECORD_MAX), 8);
		p->buffer = heap_alloc(p->size);
	}
	return p;
}

static void perfwrite_past_free(struct perfwrite_past *p)
{
	if (!p)
		return;
	tasks_free(p->tasks);
	arena_free(&p->arena);
	free(p->buffer);
	free(p->aside);
	free(p);
}

static void learn_kernel(struct perfwrite_past *p, const struct record *r)
{
	struct bytes id = r->mapping.build_id;

	p->kernel = *r;
	p->kernel.mapping.path = arena_strdup(&p->arena, r->mapping.path);
	p->kernel.mapping.build_id.at = id.n ? arena_copy(&p->arena, id.at, id.n) : NULL;
}

/* For a record that is not held, but goes straight to a file. */
static void perfwrite_past_learn(struct perfwrite_past *p, struct bytes record)
{
	uint64_t type = load_le(record.at, 4);
	struct record r;

	if (type == PERF_RECORD_SAMPLE || type >= PERFDATA_ATTR ||
	    !record_parse(p->attr, record, &r))
		return;
	if (type == PERF_RECORD_MMAP2 && (r.misc & PERF_MISC_MODE_MASK) == PERF_MISC_KERNEL) {
		learn_kernel(p, &r);
		return;
	}
	if (type == PERF_RECORD_MMAP2 && !(r.mapping.prot & PROT_EXEC))
		r.mapping.prot |= PROT_EXEC | PROT_IS_DATA;
	tasks_update(p->tasks, &r);
}

/* Removes the oldest record, which holds until the next call. False if there is none. */
static bool perfwrite_past_take(struct perfwrite_past *p, struct bytes *record)
{
	struct perf_record_header header;
	size_t before_end = p->size - p->oldest;

	if (!p->used)
		return false;
	memcpy(&header, p->buffer + p->oldest, sizeof(header));
	*record = (struct bytes){ p->buffer + p->oldest, header.size };
	if (record->n > before_end) {
		memcpy(p->joined, record->at, before_end);
		memcpy(p->joined + before_end, p->buffer, record->n - before_end);
		record->at = p->joined;
	}
	p->oldest = record->n < before_end ? p->oldest + record->n : record->n - before_end;
	p->used -= record->n;
	perfwrite_past_learn(p, *record);
	return true;
}

/* 0 for one that has none. */
static uint64_t time_of(struct bytes record)
{
	uint64_t type = load_le(record.at, 4);

	if (type >= PERFDATA_ATTR)
		return 0;
	return load_le(record.at + (type == PERF_RECORD_SAMPLE ? SAMPLE_TIME_AT
							       : record.n - TRAILER_TIME_FROM_END),
		       8);
}

static void append(struct perfwrite_past *p, struct bytes record)
{
	struct bytes overwritten;

	while (p->size - p->used < record.n && perfwrite_past_take(p, &overwritten))
		p->overwritten_until = MAX(p->overwritten_until, time_of(overwritten));

	size_t at = (p->oldest + p->used) % p->size, before_end = MIN(record.n, p->size - at);
	memcpy(p->buffer + at, record.at, before_end);
	memcpy(p->buffer, record.at + before_end, record.n - before_end);
	p->used += record.n;
}

static void bring_back(struct perfwrite_past *p, uint64_t until)
{
	while (p->next_aside < p->n_aside) {
		const uint8_t *at = p->aside + p->next_aside;
		struct bytes record = { at, load_le(at + offsetof(struct perf_record_header, size),
						    2) };

		if (time_of(record) > until)
			return;
		append(p, record);
		p->next_aside += record.n;
	}
}

/* Overwrites the oldest records if it must. */
static void perfwrite_past_hold(struct perfwrite_past *p, struct bytes record)
{
	if (p->aside) {
		/* The names and mappings of its moment are gone. */
		if (load_le(record.at, 4) == PERF_RECORD_SAMPLE && time_of(record) < p->rewound_to)
			return;
		bring_back(p, time_of(record));
	}
	append(p, record);
}

/* Until perfwrite_past_catch_up(), records may come from the time of those that are held, and take
 * their places among them. One from before a record that was overwritten is dropped. */
static void perfwrite_past_rewind(struct perfwrite_past *p)
{
	size_t before_end = MIN(p->used, p->size - p->oldest);

	p->aside = heap_alloc(p->used + 1);
	memcpy(p->aside, p->buffer + p->oldest, before_end);
	memcpy(p->aside + before_end, p->buffer, p->used - before_end);
	p->n_aside = p->used;
	p->next_aside = p->oldest = p->used = 0;
	p->rewound_to = p->overwritten_until;
}

static void perfwrite_past_catch_up(struct perfwrite_past *p)
{
	bring_back(p, UINT64_MAX);
	free(p->aside);
	p->aside = NULL;
}

struct visitor {
	void (*visit)(void *context, const struct record *);
	void *context;
};

static void visit_as_it_was(void *context, const struct record *stored)
{
	const struct visitor *v = context;
	struct record r = *stored;

	if (r.mapping.prot & PROT_IS_DATA)
		r.mapping.prot &= ~(PROT_EXEC | PROT_IS_DATA);
	v->visit(v->context, &r);
}

/* Gives made-up COMM and MMAP2 records, at time 0, for all that came before the held records. */
static void perfwrite_past_each_task(struct perfwrite_past *p,
				     void (*visit)(void *context, const struct record *),
				     void *context)
{
	if (p->kernel.type)
		visit(context, &p->kernel);
	tasks_each(p->tasks, visit_as_it_was, &(struct visitor){ visit, context });
}

/* Writes events as perf.data, which perfdata_open() gives back as they were. */

#define ROUND_BYTES (1 << 20) /* perf holds two rounds in memory */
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

static void put_mapping(struct out *o, const struct mapping *m)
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
static bool needs_mapping(const struct perfwrite *w, const struct mapping *m)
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
	struct perfhead_event *chosen = perfwrite_raw(&w->head, w->info, event, &w->raw);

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

static bool put_lead(struct perfwrite *w, struct err *e)
{
	uint64_t limit = w->options.max_size;

	w->file.flushed = PERFDATA_PIPE_HEADER_SIZE;
	perfhead_put_lead(&w->head, &w->file);
	w->data_start = w->last_round = out_position(&w->file);

	/* The sections say again what the lead does, with a few more bytes for each event. */
	uint64_t ending = sizeof(struct perfdata_note) +
			  (w->options.is_stream ? 0 : w->data_start + 8 * w->head.events.n);
	w->data_limit = limit ? limit - ending : UINT64_MAX;
	if (!limit || limit > w->data_start + ending)
		return true;
	err_set(e, ERR_USAGE, "a size limit of %llu bytes leaves no room for hits",
		(unsigned long long)limit);
	return err_remedy(e, "these events take %llu bytes to describe",
			  (unsigned long long)(w->data_start + ending));
}

static bool write_lead(struct perfwrite *w, struct err *e)
{
	if (!w->options.has_magic && !perfwrite_magic(w->options.fd))
		w->file.error = errno;
	if (!put_lead(w, e))
		return false;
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

bool perfwrite_has_room(const struct perfwrite_options *options, const struct source_info *info,
			struct err *e)
{
	struct perfwrite *w = new_writer(info, e);

	if (!w)
		return false;
	w->options = *options;
	bool fits = put_lead(w, e);
	perfwrite_free(w);
	return fits;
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

/* A stage for a live run that is being recorded. */

struct stamps {
	struct source source, *below;
	struct hash ids; /* a `struct bytes` for each version of a file */
	struct record record;
	bool has_told_kernel, has_waiting;
	struct event waiting; /* the first hit in the kernel, while the kernel's mapping is given */
	struct arena arena;
};

/* Closes `elf`, which may be NULL. */
static struct bytes *take_build_id(struct elf *elf, struct arena *a)
{
	const char *hex = elf && elf->build_id ? elf->build_id : "";
	struct bytes *id = ARENA_NEW(a, struct bytes);
	uint8_t *bytes = arena_alloc(a, strlen(hex) / 2);

	for (; hex[0] && hex[1]; hex += 2)
		bytes[id->n++] = (uint8_t)strtoul((char[]){ hex[0], hex[1], '\0' }, NULL, 16);
	id->at = bytes;
	elf_close(elf);
	return id;
}

static struct bytes build_id_of(struct stamps *s, const struct record *r, struct arena *a)
{
	bool is_vdso = str_equal(r->mapping.path, IMAGES_VDSO);
	const char *path = is_vdso ? NULL : proc_mapped_file(r->pid, &r->mapping, a);
	struct stat st = { 0 };
	struct err ignored;

	if (is_vdso ? r->mapping.start <= UINT32_MAX : !path || stat(path, &st) != 0)
		return (struct bytes){ 0 };

	/* A file that is built again often gets its old inode. */
	const uint64_t version[] = { st.st_dev, st.st_ino, (uint64_t)st.st_ctim.tv_sec,
				     (uint64_t)st.st_ctim.tv_nsec };
	void **slot = hash_put(&s->ids, version, sizeof(version));
	if (!*slot)
		*slot = take_build_id(path ? elf_open(path, &ignored)
					   : mapped_files_open_vdso(&r->mapping),
				      &s->arena);
	return *(const struct bytes *)*slot;
}

static void stamp(struct stamps *s, struct event *event)
{
	struct arena a = { 0 };

	s->record = *event->record;
	s->record.mapping.build_id = build_id_of(s, &s->record, &a);
	event->record = &s->record;
	arena_free(&a);
}

/* As perf writes it: named after a symbol, with that symbol's address as its offset. */
static void tell_kernel(struct stamps *s, struct event *event)
{
	uint64_t text = kallsyms_text_address();

	s->has_told_kernel = true;
	if (!text)
		return;
	s->waiting = *event;
	s->has_waiting = true;
	s->record = (struct record){
		PERF_RECORD_MMAP2,
		PERF_MISC_KERNEL,
		.pid = KALLSYMS_PID,
		.mapping = { text, UINT64_MAX - text, text, .prot = PROT_READ | PROT_EXEC,
			     .build_id = kallsyms_build_id(&s->arena),
			     .path = SYMBOLIZER_KERNEL "_stext" },
	};
	*event = (struct event){ EVENT_TASK, .pid = KALLSYMS_PID, .record = &s->record };
}

static bool stamps_next(struct source *source, struct event *event, struct err *e)
{
	struct stamps *s = (struct stamps *)source;

	if (s->has_waiting) {
		s->has_waiting = false;
		*event = s->waiting;
		return true;
	}
	if (!s->below->next(s->below, event, e))
		return false;

	const struct record *r = event->record;
	if (event->kind == EVENT_HIT && !s->has_told_kernel && kallsyms_owns(event->ip))
		tell_kernel(s, event);
	else if (event->kind == EVENT_TASK && r->type == PERF_RECORD_MMAP2 &&
		 (r->mapping.prot & PROT_EXEC) && !r->mapping.build_id.n)
		stamp(s, event);
	return true;
}

static void stamps_close(struct source *source)
{
	struct stamps *s = (struct stamps *)source;

	s->below->close(s->below);
	hash_free(&s->ids);
	arena_free(&s->arena);
	free(s);
}

struct source *stamps_wrap(struct source *source)
{
	struct stamps *s = heap_alloc(sizeof(*s));

	s->source = (struct source){ source->info, stamps_next, stamps_close };
	s->below = source;
	return &s->source;
}
