#include "event/tasks.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/sort.h"
#include "host/proc.h"

/* The mappings of one process. A fork shares them until either side changes. */

struct space_region {
	struct mapping mapping; /* its path and build-id are borrowed */
	uint64_t recorded_at;   /* 0 if it came from a snapshot */
	uint64_t readable_from, readable_through;
};

/* NULL is an empty space. The regions are in address order and do not overlap. */
struct space {
	struct space_region *at;
	size_t n, cap;
	size_t owners;
};

/* What /proc showed at some moment between two times. */
struct space_snapshot {
	struct mapping_list mappings;
	uint64_t began, ended;
};

static inline bool space_is_readable(const struct space_region *region, uint64_t time)
{
	return region && time >= region->readable_from && time <= region->readable_through;
}

#define NEVER UINT64_MAX

static struct space *space_share(struct space *s)
{
	if (s)
		s->owners++;
	return s;
}

static void space_release(struct space *s)
{
	if (!s || --s->owners)
		return;
	free(s->at);
	free(s);
}

static struct space *space_new(size_t cap)
{
	struct space *s = heap_alloc(sizeof(*s));

	*s = (struct space){ heap_alloc(cap * sizeof(*s->at)), 0, cap, 1 };
	return s;
}

static void reserve(struct space *s, size_t more)
{
	if (s->n + more <= s->cap)
		return;
	s->cap = (s->n + more) * 2;
	s->at = heap_resize(s->at, s->cap * sizeof(*s->at));
}

static struct space *make_private(struct space *s)
{
	if (s && s->owners == 1)
		return s;

	struct space *copy = space_new((s ? s->n : 0) + 8);
	if (s) {
		memcpy(copy->at, s->at, s->n * sizeof(*s->at));
		copy->n = s->n;
		s->owners--;
	}
	return copy;
}

static uint64_t end_of(const struct mapping *m)
{
	return m->start + MIN(m->length, UINT64_MAX - m->start);
}

/* Hardware has no pages that can only be written. */
static bool allows_reading(const struct mapping *m)
{
	return m->prot & (PROT_READ | PROT_WRITE);
}

static struct space_region region_of(const struct mapping *m, uint64_t time)
{
	return (struct space_region){ *m, time, allows_reading(m) ? 0 : NEVER, NEVER };
}

static struct space_region slice(struct space_region region, uint64_t start, uint64_t end)
{
	region.mapping.offset += start - region.mapping.start;
	region.mapping.start = start;
	region.mapping.length = end - start;
	return region;
}

static size_t first_ending_after(const struct space *s, uint64_t address)
{
	return SORT_COUNT_BEFORE(i, s->n, end_of(&s->at[i].mapping) <= address);
}

static const struct space_region *space_find(const struct space *s, uint64_t address)
{
	size_t i = s ? first_ending_after(s, address) : 0;

	return s && i < s->n && s->at[i].mapping.start <= address ? &s->at[i] : NULL;
}

/* Replaces whatever it overlaps. */
static void space_map(struct space **space, const struct mapping *mapping, uint64_t time)
{
	uint64_t start = mapping->start, end = end_of(mapping);
	struct space_region pieces[3];
	size_t n = 0;

	if (start == end)
		return;

	struct space *s = *space = make_private(*space);
	size_t first = first_ending_after(s, start), past = first;
	while (past < s->n && s->at[past].mapping.start < end)
		past++;
	if (past > first && s->at[first].mapping.start < start)
		pieces[n++] = slice(s->at[first], s->at[first].mapping.start, start);
	pieces[n++] = region_of(mapping, time);
	if (past > first && end_of(&s->at[past - 1].mapping) > end)
		pieces[n++] = slice(s->at[past - 1], end, end_of(&s->at[past - 1].mapping));

	reserve(s, n);
	memmove(s->at + first + n, s->at + past, (s->n - past) * sizeof(*s->at));
	memcpy(s->at + first, pieces, n * sizeof(*pieces));
	s->n += n - (past - first);
}

/* What to keep for addresses that are `known`, `seen` in the snapshot, or both. */
static bool reconcile(const struct space_region *known, const struct mapping *seen,
		      const struct space_snapshot *snapshot, uint64_t settled,
		      struct space_region *kept)
{
	if (!known) {
		if (seen)
			*kept = region_of(seen, 0);
		return seen != NULL;
	}
	*kept = *known;
	if (known->recorded_at > snapshot->began)
		return true;
	if (seen && allows_reading(seen)) {
		/* A record that gave no access holds for the events before the snapshot. */
		if (known->readable_from == NEVER && known->recorded_at)
			kept->readable_from = snapshot->began;
		else if (known->readable_from == NEVER || known->readable_through != NEVER)
			*kept = region_of(seen, 0);
		return true;
	}
	kept->readable_through = MIN(known->readable_through, snapshot->ended);
	return seen || known->readable_through >= settled;
}

static bool continues(const struct space_region *a, const struct space_region *b)
{
	const struct mapping *m = &a->mapping, *next = &b->mapping;

	return end_of(m) == next->start && m->offset + m->length == next->offset &&
	       m->path == next->path && m->prot == next->prot && m->inode == next->inode &&
	       a->recorded_at == b->recorded_at && a->readable_from == b->readable_from &&
	       a->readable_through == b->readable_through;
}

static void append(struct space *s, struct space_region region)
{
	if (s->n && continues(&s->at[s->n - 1], &region)) {
		s->at[s->n - 1].mapping.length += region.mapping.length;
		return;
	}
	reserve(s, 1);
	s->at[s->n++] = region;
}

/* The next address after `at` where `m` starts or ends. */
static uint64_t next_edge(const struct mapping *m, uint64_t at)
{
	if (!m)
		return UINT64_MAX;
	return m->start > at ? m->start : end_of(m);
}

/* Adds what only the snapshot has. What it lacks is unreadable once it has ended, and is forgotten
 * when the events, which have reached `settled`, are past that time. */
static void space_compare(struct space **space, const struct space_snapshot *snapshot,
			  uint64_t settled)
{
	const struct mapping_list *list = &snapshot->mappings;
	size_t n_known = *space ? (*space)->n : 0, i = 0, j = 0;
	struct space *merged = space_new(MAX(n_known, list->n) + 8);

	for (uint64_t at = 0, edge; at < UINT64_MAX; at = edge) {
		while (i < n_known && end_of(&(*space)->at[i].mapping) <= at)
			i++;
		while (j < list->n && end_of(&list->at[j]) <= at)
			j++;

		const struct space_region *known = i < n_known ? &(*space)->at[i] : NULL;
		const struct mapping *seen = j < list->n ? &list->at[j] : NULL;
		struct space_region kept;

		edge = MIN(next_edge(known ? &known->mapping : NULL, at), next_edge(seen, at));
		if (reconcile(known && known->mapping.start <= at ? known : NULL,
			      seen && seen->start <= at ? seen : NULL, snapshot, settled, &kept))
			append(merged, slice(kept, at, edge));
	}
	space_release(*space);
	*space = merged;
}

/* The names and mappings of threads and processes, as of the latest record. */

/* Samples can follow a thread's EXIT, so it is freed only after this many more have exited. */
#define LINGERING 256

#define MIN_TICK_INTERVAL (200 * NS_PER_MS)
#define TICK_INTERVAL_PER_COST 100
#define ACTIVE_FOR (10 * NS_PER_SECOND)
#define FEW_PROCESSES 32 /* up to this many, idle ones are compared too */

/* How long a process is left alone after /proc was read for an unknown address. */
#define PAUSE_PER_COST 20
#define PAUSE_FOR_CODE (100 * NS_PER_MS)

struct process {
	uint32_t pid;
	size_t n_threads; /* the last of them frees it */
	size_t n_running;
	struct space *space;
	bool is_complete; /* its exec was seen or /proc was asked, here or in an ancestor */
	bool is_watched;
	uint64_t active_at;
	uint64_t read_at, read_cost; /* the latest reading of /proc */
};

struct known_thread {
	uint32_t tid;
	struct process *process;
	char comm[64];
	bool has_comm, was_asked;
	struct known_thread **grave; /* its place among the lingering, once it has exited */
};

struct tasks {
	bool is_live;
	clockid_t clock;
	struct hash threads, processes;
	struct hash interned; /* paths and build-ids, kept in `arena` */
	struct arena arena;
	struct known_thread *lingering[LINGERING];
	size_t n_exits;
	uint64_t time, next_tick;

	/* The latest answers; forgotten at any change. */
	struct known_thread *last_thread;
	const struct space_region *last_region;
	uint32_t last_region_pid;
};

struct tasks *tasks_new(bool is_live)
{
	struct tasks *t = heap_alloc(sizeof(*t));

	t->is_live = is_live;
	t->clock = CLOCK_MONOTONIC;
	return t;
}

void tasks_set_clock(struct tasks *t, clockid_t clock)
{
	t->clock = clock;
}

static void forget_answers(struct tasks *t)
{
	t->last_thread = NULL;
	t->last_region = NULL;
}

/* Leaves the table of threads to the caller. */
static void thread_free(struct tasks *t, struct known_thread *thread)
{
	struct process *p = thread->process;

	if (thread->grave)
		*thread->grave = NULL;
	else
		p->n_running--;
	free(thread);
	forget_answers(t);
	if (--p->n_threads)
		return;
	if (hash_get_u64(&t->processes, p->pid) == p)
		hash_remove_u64(&t->processes, p->pid);
	space_release(p->space);
	free(p);
}

static void thread_remove(struct tasks *t, uint32_t tid)
{
	struct known_thread *thread = hash_remove_u64(&t->threads, tid);

	if (thread)
		thread_free(t, thread);
}

void tasks_free(struct tasks *t)
{
	struct hash_entry *entry;

	if (!t)
		return;
	for (size_t i = 0; (entry = hash_next(&t->threads, &i));)
		thread_free(t, entry->value);
	hash_free(&t->threads);
	hash_free(&t->processes);
	hash_free(&t->interned);
	arena_free(&t->arena);
	free(t);
}

static struct known_thread *thread_new(struct tasks *t, uint32_t pid, uint32_t tid)
{
	struct known_thread *thread = heap_alloc(sizeof(*thread));

	thread_remove(t, tid);

	struct process *p = hash_get_u64(&t->processes, pid);
	if (!p) {
		p = *hash_put_u64(&t->processes, pid) = heap_alloc(sizeof(*p));
		p->pid = pid;
	}
	p->n_threads++;
	p->n_running++;
	thread->tid = tid;
	thread->process = p;
	if (tid)
		snprintf(thread->comm, sizeof(thread->comm), ":%d", (int)tid);
	else
		snprintf(thread->comm, sizeof(thread->comm), "swapper");
	*hash_put_u64(&t->threads, tid) = thread;
	return thread;
}

static struct known_thread *thread_of(struct tasks *t, uint32_t pid, uint32_t tid)
{
	struct known_thread *thread = hash_get_u64(&t->threads, tid);

	return thread && thread->process->pid == pid ? thread : thread_new(t, pid, tid);
}

static struct process *process_of(struct tasks *t, uint32_t pid)
{
	struct process *p = hash_get_u64(&t->processes, pid);

	return p ? p : thread_new(t, pid, pid)->process;
}

/* 0 is the idle task, or one outside our namespace; -1 is the kernel. */
static bool is_in_proc(const struct tasks *t, uint32_t id)
{
	return t->is_live && (int32_t)id > 0;
}

static void ask_comm(const struct tasks *t, struct known_thread *thread)
{
	char comm[16];

	if (thread->has_comm || thread->was_asked || !is_in_proc(t, thread->tid))
		return;
	thread->was_asked = true;
	thread->has_comm = proc_comm(thread->tid, comm);
	if (thread->has_comm)
		memcpy(thread->comm, comm, sizeof(comm));
}

static const void *intern(struct tasks *t, const void *at, size_t n)
{
	void **slot = hash_put(&t->interned, at, n);

	if (!*slot)
		*slot = arena_copy(&t->arena, at, n);
	return *slot;
}

static void intern_mapping(struct tasks *t, struct mapping *m)
{
	const char *path = m->path ? m->path : "";

	m->path = intern(t, path, strlen(path) + 1);
	m->build_id.at = m->build_id.n ? intern(t, m->build_id.at, m->build_id.n) : NULL;
}

/* A process that has gone keeps its mappings, for the events still on their way. */
static void read_mappings(struct tasks *t, struct process *p)
{
	struct space_snapshot snapshot = { .began = clock_read_ns(t->clock) };
	struct arena a = { 0 };
	struct err ignored;

	if (is_in_proc(t, p->pid) && proc_mappings(p->pid, &a, &snapshot.mappings, &ignored) &&
	    snapshot.mappings.n) {
		snapshot.ended = clock_read_ns(t->clock);
		for (size_t i = 0; i < snapshot.mappings.n; i++)
			intern_mapping(t, &snapshot.mappings.at[i]);
		space_compare(&p->space, &snapshot, t->time);
	}
	arena_free(&a);
	forget_answers(t);
	p->is_complete = true;
	p->read_at = snapshot.began;
	p->read_cost = clock_read_ns(t->clock) - snapshot.began;
}

static bool read_mappings_if_due(struct tasks *t, struct process *p, uint64_t least_pause)
{
	if (!t->is_live ||
	    clock_read_ns(t->clock) - p->read_at < MAX(least_pause, p->read_cost * PAUSE_PER_COST))
		return false;
	read_mappings(t, p);
	return true;
}

static void on_comm(struct tasks *t, const struct record *record)
{
	struct known_thread *thread = thread_of(t, record->pid, record->tid);
	struct process *p = thread->process;

	snprintf(thread->comm, sizeof(thread->comm), "%s", record->comm ? record->comm : "");
	thread->has_comm = true;
	if (!(record->misc & PERF_MISC_COMM_EXEC))
		return;
	/* A thread that calls exec takes over the id of the main thread, which has just exited. */
	if (thread->grave) {
		*thread->grave = NULL;
		thread->grave = NULL;
		p->n_running++;
	}
	space_release(p->space);
	p->space = NULL;
	p->is_complete = true;
	p->read_at = 0;
}

static void inherit_mappings(struct tasks *t, struct process *child, struct process *parent)
{
	/* The child may be gone before anyone asks about it. */
	if (t->is_live && !parent->is_complete)
		read_mappings(t, parent);
	child->space = space_share(parent->space);
	child->is_complete = parent->is_complete;
	child->is_watched = parent->is_watched;
}

static void on_fork(struct tasks *t, const struct record *record)
{
	bool is_process = record->pid == record->tid && record->pid != record->parent_pid;

	if (record->tid == record->parent_tid)
		return;
	if (is_process) {
		/* The id may have been another's, whose threads linger. */
		thread_remove(t, record->tid);
		hash_remove_u64(&t->processes, record->pid);
	}

	struct known_thread *parent = thread_of(t, record->parent_pid, record->parent_tid);
	struct known_thread *child = thread_new(t, record->pid, record->tid);
	ask_comm(t, parent);
	child->has_comm = parent->has_comm;
	if (parent->has_comm)
		memcpy(child->comm, parent->comm, sizeof(child->comm));
	/* perf flags the FORK that it makes up for a running process, whose mappings follow. */
	if (is_process && !(record->misc & PERF_MISC_FORK_EXEC))
		inherit_mappings(t, child->process, parent->process);
}

static void on_exit_record(struct tasks *t, const struct record *record)
{
	struct known_thread *thread = hash_get_u64(&t->threads, record->tid);

	if (!thread || thread->grave)
		return;

	struct known_thread **grave = &t->lingering[t->n_exits++ % LINGERING];
	if (*grave)
		thread_remove(t, (*grave)->tid);
	*grave = thread;
	thread->grave = grave;
	thread->process->n_running--;
}

static void on_mapping(struct tasks *t, const struct record *record)
{
	struct mapping mapping = record->mapping;

	intern_mapping(t, &mapping);
	space_map(&thread_of(t, record->pid, record->tid)->process->space, &mapping, record->time);
}

void tasks_update(struct tasks *t, const struct record *record)
{
	if (record->type == PERF_RECORD_COMM)
		on_comm(t, record);
	else if (record->type == PERF_RECORD_FORK)
		on_fork(t, record);
	else if (record->type == PERF_RECORD_EXIT)
		on_exit_record(t, record);
	else if (record->type == PERF_RECORD_MMAP2)
		on_mapping(t, record);
	else
		return;
	forget_answers(t);
}

const char *tasks_comm(struct tasks *t, uint32_t pid, uint32_t tid)
{
	struct known_thread *thread = t->last_thread;

	if (!thread || thread->tid != tid) {
		/* A sample may lack the pid; what the thread's own records said holds. */
		thread = hash_get_u64(&t->threads, tid);
		if (!thread)
			thread = thread_new(t, pid, tid);
		ask_comm(t, thread);
		thread->process->active_at = t->time + 1;
		t->last_thread = thread;
	}
	return thread->comm;
}

const struct mapping *tasks_mapping(struct tasks *t, uint32_t pid, uint64_t address)
{
	struct process *p = process_of(t, pid);
	const struct space_region *region = space_find(p->space, address);

	if (!region && read_mappings_if_due(t, p, PAUSE_FOR_CODE))
		region = space_find(p->space, address);
	return region ? &region->mapping : NULL;
}

bool tasks_is_readable(struct tasks *t, uint32_t pid, uint64_t address, uint64_t time)
{
	const struct space_region *region = t->last_region;

	if (space_is_readable(region, time) && t->last_region_pid == pid &&
	    address - region->mapping.start < region->mapping.length)
		return true;

	struct process *p = process_of(t, pid);
	p->active_at = t->time + 1;
	region = space_find(p->space, address);
	/* No record tells of mremap. A reading made after the event has had its say already. */
	if (!space_is_readable(region, time) && time >= p->read_at && read_mappings_if_due(t, p, 0))
		region = space_find(p->space, address);
	t->last_region = region;
	t->last_region_pid = pid;
	return space_is_readable(region, time);
}

static bool is_worth_comparing(const struct tasks *t, const struct process *p)
{
	bool is_active = p->active_at && p->active_at + ACTIVE_FOR > t->time;

	return p->n_running && (p->is_watched || is_active || t->processes.n <= FEW_PROCESSES);
}

void tasks_tick(struct tasks *t, uint64_t time)
{
	struct hash_entry *entry;
	uint64_t cost = 0;

	/* Those that were active before the first tick did not know the time. */
	for (size_t i = 0; !t->time && (entry = hash_next(&t->processes, &i));) {
		struct process *p = entry->value;

		p->active_at = p->active_at ? time : 0;
	}
	t->time = time;
	forget_answers(t);
	if (!t->is_live || time < t->next_tick)
		return;
	for (size_t i = 0; (entry = hash_next(&t->processes, &i));) {
		struct process *p = entry->value;

		if (is_worth_comparing(t, p)) {
			read_mappings(t, p);
			cost += p->read_cost;
		}
	}
	t->next_tick = time + MAX(MIN_TICK_INTERVAL, cost * TICK_INTERVAL_PER_COST);
}

void tasks_watch(struct tasks *t, uint32_t pid)
{
	struct arena a = { 0 };
	struct id_list tids = { 0 };

	if (!is_in_proc(t, pid))
		return;
	proc_threads(pid, &a, &tids);
	for (size_t i = 0; i < tids.n; i++)
		ask_comm(t, thread_of(t, pid, tids.at[i]));
	arena_free(&a);

	struct process *p = process_of(t, pid);
	p->is_watched = true;
	read_mappings(t, p);
}

static void visit_code(const struct process *p, void (*visit)(void *, const struct record *),
		       void *context)
{
	struct record record = {
		.type = PERF_RECORD_MMAP2, .misc = PERF_MISC_USER, .pid = p->pid, .tid = p->pid
	};

	for (size_t i = 0; p->space && i < p->space->n; i++) {
		record.mapping = p->space->at[i].mapping;
		if (record.mapping.prot & PROT_EXEC)
			visit(context, &record);
	}
}

void tasks_each(struct tasks *t, void (*visit)(void *context, const struct record *), void *context)
{
	struct hash_entry *entry;

	for (size_t i = 0; (entry = hash_next(&t->threads, &i));) {
		struct known_thread *thread = entry->value;
		struct record record = { .type = PERF_RECORD_COMM,
					 .pid = thread->process->pid,
					 .tid = thread->tid,
					 .comm = thread->comm };

		ask_comm(t, thread);
		if (thread->has_comm && !thread->grave)
			visit(context, &record);
	}
	for (size_t i = 0; (entry = hash_next(&t->processes, &i));) {
		struct process *p = entry->value;

		if (!p->n_running)
			continue;
		if (t->is_live && !p->is_complete)
			read_mappings(t, p);
		visit_code(p, visit, context);
	}
}
