#include "perfdata/writer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/file.h"
#include "event/tasks.h"
#include "perf/record.h"
#include "perfdata/abi.h"
#include "perfdata/header.h"
#include "perfdata/sample.h"

/* What a file that begins in the middle of a run needs from before: the latest
 * records, in a circular buffer, and the threads and mappings as of the oldest of those. */

/* tasks_each() gives only code, so a data mapping is stored as code with this bit. */
#define PROT_IS_DATA (1u << 31)
#define SAMPLE_TIME_AT 32
#define TRAILER_TIME_FROM_END 24

struct past {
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
static struct past *past_new(const struct perf_event_attr *attr, size_t size)
{
	struct past *p = heap_alloc(sizeof(*p));

	p->attr = attr;
	p->tasks = tasks_new(false);
	if (size) {
		p->size = round_up(MAX(size, PERFDATA_RECORD_MAX), 8);
		p->buffer = heap_alloc(p->size);
	}
	return p;
}

static void past_free(struct past *p)
{
	if (!p)
		return;
	tasks_free(p->tasks);
	arena_free(&p->arena);
	free(p->buffer);
	free(p->aside);
	free(p);
}

static void learn_kernel(struct past *p, const struct record *r)
{
	struct bytes id = r->mapping.build_id;

	p->kernel = *r;
	p->kernel.mapping.path = arena_strdup(&p->arena, r->mapping.path);
	p->kernel.mapping.build_id.at = id.n ? arena_copy(&p->arena, id.at, id.n) : NULL;
}

/* For a record that is not held, but goes straight to a file. */
static void past_learn(struct past *p, struct bytes record)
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
static bool past_take(struct past *p, struct bytes *record)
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
	past_learn(p, *record);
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

static void append(struct past *p, struct bytes record)
{
	struct bytes overwritten;

	while (p->size - p->used < record.n && past_take(p, &overwritten))
		p->overwritten_until = MAX(p->overwritten_until, time_of(overwritten));

	size_t at = (p->oldest + p->used) % p->size, before_end = MIN(record.n, p->size - at);
	memcpy(p->buffer + at, record.at, before_end);
	memcpy(p->buffer, record.at + before_end, record.n - before_end);
	p->used += record.n;
}

static void bring_back(struct past *p, uint64_t until)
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
static void past_hold(struct past *p, struct bytes record)
{
	if (p->aside) {
		/* The names and mappings of its moment are gone. */
		if (load_le(record.at, 4) == PERF_RECORD_SAMPLE && time_of(record) < p->rewound_to)
			return;
		bring_back(p, time_of(record));
	}
	append(p, record);
}

/* Until past_catch_up(), records may come from the time of those that are held, and take
 * their places among them. One from before a record that was overwritten is dropped. */
static void past_rewind(struct past *p)
{
	size_t before_end = MIN(p->used, p->size - p->oldest);

	p->aside = heap_alloc(p->used + 1);
	memcpy(p->aside, p->buffer + p->oldest, before_end);
	memcpy(p->aside + before_end, p->buffer, p->used - before_end);
	p->n_aside = p->used;
	p->next_aside = p->oldest = p->used = 0;
	p->rewound_to = p->overwritten_until;
}

static void past_catch_up(struct past *p)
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
static void past_each_task(struct past *p, void (*visit)(void *context, const struct record *),
			   void *context)
{
	if (p->kernel.type)
		visit(context, &p->kernel);
	tasks_each(p->tasks, visit_as_it_was, &(struct visitor){ visit, context });
}

/* Writes events as perf.data, which reader_open() gives back as they were. */

#define ROUND_BYTES (1 << 20) /* perf holds two rounds in memory */
#define MAX_CALLCHAIN 8192
#define BUILD_ID_ROOM 20
#define REGS_ABI_64 2
#define LOST_COUNT_AT 16

struct writer {
	struct writer_options options;
	const struct source_info *info;
	struct arena arena;
	struct header head;
	struct tasks *tasks; /* as a reader will know them */
	struct past *past;
	struct out file, record, raw;
	size_t next_gap;
	bool has_file;
	struct writer_totals totals; /* of the file */
	uint64_t data_start, data_limit, last_round, last_time, all_lost;
};

static void put_u32_pair(struct out *o, uint32_t first, uint32_t second)
{
	header_put_u64(o, first | (uint64_t)second << 32);
}

static void put_padded(struct out *o, const char *text)
{
	size_t length = strnlen(text, 4096);

	out_bytes(o, text, length);
	out_repeat(o, 0, round_up(length + 1, 8) - length);
}

static struct out *begin_record(struct writer *w, uint32_t type, uint16_t misc)
{
	struct perf_record_header header = { type, misc, 0 };

	w->record.len = 0;
	out_bytes(&w->record, &header, sizeof(header));
	return &w->record;
}

static struct bytes sealed_record(struct writer *w)
{
	uint16_t size = (uint16_t)w->record.len;

	memcpy(w->record.buffer + offsetof(struct perf_record_header, size), &size, sizeof(size));
	return (struct bytes){ (const uint8_t *)w->record.buffer, size };
}

/* False if the file has no room for it. */
static bool put_in_file(struct writer *w, struct bytes record)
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
static bool end_record(struct writer *w)
{
	struct bytes record = sealed_record(w);

	if (!w->has_file) {
		past_hold(w->past, record);
		return true;
	}
	past_learn(w->past, record);
	return put_in_file(w, record);
}

/* Any record but a sample ends with whose it is, and when. */
static void put_sample_id(struct writer *w, const struct record *r)
{
	put_u32_pair(&w->record, r->pid, r->tid);
	header_put_u64(&w->record, r->time);
	header_put_u64(&w->record, r->cpu);
	header_put_u64(&w->record, w->head.events.at[0]->id);
}

static void add_note(struct writer *w, uint32_t kind, uint64_t value)
{
	struct out *o = begin_record(w, PERFDATA_ROUND, 0);

	put_u32_pair(o, PERFDATA_NOTE_MAGIC, kind);
	header_put_u64(o, value);
	end_record(w);
}

/* Each file gets them all, since an old gap may still be open. */
static void add_gaps(struct writer *w)
{
	const struct gap_change *change;

	while (w->has_file && (change = gaps_next(&w->info->gaps, &w->next_gap, UINT64_MAX)))
		add_note(w, PERFDATA_NOTE_GAPS + change->kind + GAP_KINDS * change->desc->index,
			 change->time);
}

static void put_mapping(struct out *o, const struct mapping *m)
{
	header_put_u64(o, m->start);
	header_put_u64(o, m->length);
	header_put_u64(o, m->offset);
	if (m->build_id.n) {
		size_t size = MIN(m->build_id.n, BUILD_ID_ROOM);

		header_put_u32(o, size);
		out_bytes(o, m->build_id.at, size);
		out_repeat(o, 0, BUILD_ID_ROOM - size);
	} else {
		put_u32_pair(o, m->major, m->minor);
		header_put_u64(o, m->inode);
		header_put_u64(o, 0);
	}
	put_u32_pair(o, m->prot, m->flags);
	put_padded(o, m->path);
}

static void encode_task(struct writer *w, const struct record *r)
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
		header_put_u64(o, r->time);
	}
	put_sample_id(w, r);
}

/* perf's unwinder reads a file's tables through its other mappings. */
static bool needs_mapping(const struct writer *w, const struct mapping *m)
{
	return m->prot & PROT_EXEC || (w->info->stack_bytes && (m->inode || m->build_id.n));
}

static void add_task(struct writer *w, const struct record *r)
{
	if (r->type == PERF_RECORD_MMAP2 && !needs_mapping(w, &r->mapping))
		return;
	encode_task(w, r);
	end_record(w);
	if (r->type != PERF_RECORD_MMAP2)
		tasks_update(w->tasks, r);
}

/* A live run may have had a thread's name from /proc, and not from a record. */
static void tell_comm(struct writer *w, const struct event *event)
{
	if (event->comm && !str_equal(event->comm, tasks_comm(w->tasks, event->pid, event->tid)))
		add_task(w, &(struct record){ .type = PERF_RECORD_COMM,
					      .time = event->time,
					      .pid = event->pid,
					      .tid = event->tid,
					      .cpu = event->cpu,
					      .comm = event->comm });
}

static void add_lost(struct writer *w, const struct record *r)
{
	struct out *o = begin_record(w, PERF_RECORD_LOST, 0);

	header_put_u64(o, w->head.events.at[0]->id);
	header_put_u64(o, r->lost);
	put_sample_id(w, r);
	end_record(w);
	w->all_lost += r->lost;
}

static void put_user_state(struct out *o, const struct source_info *info, const struct record *r)
{
	if (info->regs_mask) {
		bool has_regs = r->regs.n && r->regs_mask == info->regs_mask;

		header_put_u64(o, has_regs ? REGS_ABI_64 : 0);
		out_bytes(o, r->regs.at, has_regs ? r->regs.n : 0);
	}
	if (info->stack_bytes) {
		size_t size = MIN(r->stack.n, PERFDATA_RECORD_MAX - o->len - 16);

		header_put_u64(o, round_up(size, 8));
		out_bytes(o, r->stack.at, size);
		out_repeat(o, 0, round_up(size, 8) - size);
		if (size)
			header_put_u64(o, size);
	}
}

static void add_hit(struct writer *w, const struct event *event)
{
	static const struct record none = { .misc = PERF_MISC_USER };
	const struct record *r = event->record ? event->record : &none;
	struct header_event *chosen = sample_write(&w->head, w->info, event, &w->raw);

	if (!chosen) {
		add_lost(w, &(struct record){ .time = event->time, .lost = 1 });
		return;
	}
	tell_comm(w, event);
	w->head.n_cpus = MAX(w->head.n_cpus, event->cpu + 1);

	struct out *o = begin_record(w, PERF_RECORD_SAMPLE, r->misc);
	header_put_u64(o, chosen->id);
	header_put_u64(o, r->ip ? r->ip : event->ip);
	put_u32_pair(o, event->pid, event->tid);
	header_put_u64(o, event->time);
	header_put_u64(o, event->cpu);
	header_put_u64(o, event->period ? event->period : 1);
	if (w->info->has_callchain) {
		header_put_u64(o, MIN(r->callchain.n, MAX_CALLCHAIN) / 8);
		out_bytes(o, r->callchain.at, MIN(r->callchain.n, MAX_CALLCHAIN));
	}
	header_put_u32(o, w->raw.len);
	out_bytes(o, w->raw.buffer, w->raw.len);
	put_user_state(o, w->info, r);
	chosen->is_listed |= end_record(w);
}

static void end_round(struct writer *w)
{
	if (out_position(&w->file) == w->last_round)
		return;
	begin_record(w, PERFDATA_ROUND, 0);
	end_record(w);
	w->last_round = out_position(&w->file);
}

static void end_round_if_long(struct writer *w)
{
	if (out_position(&w->file) - w->last_round > ROUND_BYTES)
		end_round(w);
}

static bool check_writes(struct writer *w, struct err *e)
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

static bool flush_file(struct writer *w, struct err *e)
{
	if (!w->has_file)
		return true;
	end_round(w);
	out_flush(&w->file);
	return check_writes(w, e);
}

bool writer_add(struct writer *w, const struct event *event, struct err *e)
{
	add_gaps(w);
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
		return flush_file(w, e);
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

bool writer_merge(struct writer *w, struct source *earlier, struct err *e)
{
	struct event event;
	bool ok;

	past_rewind(w->past);
	do
		ok = earlier->next(earlier, &event, e);
	while (ok && event.kind != EVENT_END && (ok = writer_add(w, &event, e)));
	past_catch_up(w->past);
	return ok;
}

bool writer_magic(int fd)
{
	static const struct {
		char magic[8];
		uint64_t size;
	} header = { { 'P', 'E', 'R', 'F', 'I', 'L', 'E', '2' }, PERFDATA_PIPE_HEADER_SIZE };

	return file_write_all(fd, &header, sizeof(header));
}

void writer_free(struct writer *w)
{
	past_free(w->past);
	tasks_free(w->tasks);
	free(w->file.buffer);
	free(w->record.buffer);
	free(w->raw.buffer);
	arena_free(&w->arena);
	free(w);
}

static bool put_lead(struct writer *w, struct err *e)
{
	uint64_t limit = w->options.max_size;

	w->file.flushed = PERFDATA_PIPE_HEADER_SIZE;
	header_put_lead(&w->head, &w->file);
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

static bool write_lead(struct writer *w, struct err *e)
{
	if (!w->options.has_magic && !writer_magic(w->options.fd))
		w->file.error = errno;
	if (!put_lead(w, e))
		return false;
	if (flush_file(w, e))
		return true;
	return err_remedy(e, "make room, or write elsewhere with -o");
}

static void retell_task(void *context, const struct record *r)
{
	struct writer *w = context;

	encode_task(w, r);
	put_in_file(w, sealed_record(w));
}

static void put_past(struct writer *w)
{
	struct bytes record;

	past_each_task(w->past, retell_task, w);
	while (past_take(w->past, &record)) {
		put_in_file(w, record);
		end_round_if_long(w);
	}
}

bool writer_begin(struct writer *w, const struct writer_options *options, struct err *e)
{
	struct stat st;

	w->options = *options;
	w->options.is_stream |= fstat(options->fd, &st) != 0 || !S_ISREG(st.st_mode);
	w->totals = (struct writer_totals){ 0 };
	w->has_file = true;
	free(w->file.buffer);
	out_to_fd(&w->file, options->fd, options->name);
	if (!write_lead(w, e))
		return false;
	w->next_gap = 0;
	add_gaps(w);
	put_past(w);
	return true;
}

static struct writer *new_writer(const struct source_info *info, struct err *e)
{
	struct writer *w = heap_alloc(sizeof(*w));

	w->info = info;
	w->tasks = tasks_new(false);
	if (header_init(&w->head, info, &w->arena, e))
		return w;
	writer_free(w);
	return NULL;
}

bool writer_has_room(const struct writer_options *options, const struct source_info *info,
		     struct err *e)
{
	struct writer *w = new_writer(info, e);

	if (!w)
		return false;
	w->options = *options;
	bool fits = put_lead(w, e);
	writer_free(w);
	return fits;
}

struct writer *writer_new(const struct source_info *info, size_t hold_bytes, struct err *e)
{
	struct writer *w = new_writer(info, e);

	if (w)
		w->past = past_new(&w->head.events.at[0]->attr, hold_bytes);
	return w;
}

struct writer_totals writer_totals(const struct writer *w)
{
	struct writer_totals totals = w->totals;

	totals.size = out_position(&w->file);
	return totals;
}

/* The header goes last: until then the file is a stream that ends with its END note. */
static void turn_into_file_form(struct writer *w)
{
	uint64_t data_end = out_position(&w->file);
	struct perfdata_header header;

	header_put_sections(&w->head, w->data_start, data_end, &w->file, &header);
	out_flush(&w->file);
	if (!w->file.error && pwrite(w->options.fd, &header, sizeof(header), 0) < 0)
		w->file.error = errno;
	/* perf would take half of a section for records. */
	if (w->file.error && ftruncate(w->options.fd, (off_t)data_end) != 0)
		w->file.error = errno;
}

bool writer_end(struct writer *w, struct writer_totals *totals, struct err *e)
{
	struct perfdata_note end = {
		.header = { .type = PERFDATA_ROUND, .size = sizeof(end) },
		.magic = PERFDATA_NOTE_MAGIC,
		.kind = PERFDATA_NOTE_END,
	};

	out_bytes(&w->file, &end, sizeof(end));
	out_flush(&w->file);
	if (!w->file.error && !w->options.is_stream)
		turn_into_file_form(w);

	bool ok = check_writes(w, e);
	if (totals)
		*totals = writer_totals(w);
	w->has_file = false;
	return ok;
}
