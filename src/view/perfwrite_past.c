#include "view/perfwrite_past.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/arena.h"
#include "stream/perfdata_abi.h"
#include "stream/tasks.h"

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

struct perfwrite_past *perfwrite_past_new(const struct perf_event_attr *attr, size_t size)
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

void perfwrite_past_free(struct perfwrite_past *p)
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

void perfwrite_past_learn(struct perfwrite_past *p, struct bytes record)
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

bool perfwrite_past_take(struct perfwrite_past *p, struct bytes *record)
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

void perfwrite_past_hold(struct perfwrite_past *p, struct bytes record)
{
	if (p->aside) {
		/* The names and mappings of its moment are gone. */
		if (load_le(record.at, 4) == PERF_RECORD_SAMPLE && time_of(record) < p->rewound_to)
			return;
		bring_back(p, time_of(record));
	}
	append(p, record);
}

void perfwrite_past_rewind(struct perfwrite_past *p)
{
	size_t before_end = MIN(p->used, p->size - p->oldest);

	p->aside = heap_alloc(p->used + 1);
	memcpy(p->aside, p->buffer + p->oldest, before_end);
	memcpy(p->aside + before_end, p->buffer, p->used - before_end);
	p->n_aside = p->used;
	p->next_aside = p->oldest = p->used = 0;
	p->rewound_to = p->overwritten_until;
}

void perfwrite_past_catch_up(struct perfwrite_past *p)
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

void perfwrite_past_each_task(struct perfwrite_past *p,
			      void (*visit)(void *context, const struct record *), void *context)
{
	if (p->kernel.type)
		visit(context, &p->kernel);
	tasks_each(p->tasks, visit_as_it_was, &(struct visitor){ visit, context });
}
