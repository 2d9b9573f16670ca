#include "event/tasks.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/sort.h"
#include "host/proc.h"

/* The mappings of one process. A fork shares them until either side changes. */

/* NULL is an empty space. The mappings are in address order and do not overlap. Their paths and
 * build-ids are borrowed. */
struct space {
	struct mapping *at; /* within `room`, which has free places at both ends */
	struct mapping *room;
	size_t n, cap;
	size_t owners;
	size_t swept_at; /* the number of the latest sweep that saw it */
};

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
	free(s->room);
	free(s);
}

/* Moves the mappings to the middle of a new room, and gives the old one. */
static struct mapping *move_to_new_room(struct space *s)
{
	struct mapping *old = s->room;
	size_t margin = s->n / 4 + 4;

	s->cap = s->n + 2 * margin;
	s->room = heap_alloc(s->cap * sizeof(*s->room));
	bytes_copy(s->room + margin, s->at, s->n * sizeof(*s->at));
	s->at = s->room + margin;
	return old;
}

static struct space *make_private(struct space *s)
{
	if (s && s->owners == 1)
		return s;

	struct space *copy = heap_alloc(sizeof(*copy));
	*copy = (struct space){ .at = s ? s->at : NULL, .n = s ? s->n : 0, .owners = 1 };
	move_to_new_room(copy);
	if (s)
		s->owners--;
	return copy;
}

/* Leaves `n` places, at most two more than there are, for the mappings from `first` to `past`. It
 * moves the shorter side: the kernel hands out addresses downwards, so most go to the front. */
static void resize_range(struct space *s, size_t first, size_t past, size_t n)
{
	ptrdiff_t growth = (ptrdiff_t)n - (ptrdiff_t)(past - first);

	if (!growth)
		return;
	if (s->at - s->room < growth || s->room + s->cap - (s->at + s->n) < growth)
		free(move_to_new_room(s));
	if (first < s->n - past)
		s->at = memmove(s->at - growth, s->at, first * sizeof(*s->at));
	else
		memmove(s->at + first + n, s->at + past, (s->n - past) * sizeof(*s->at));
	s->n += (size_t)growth;
}

static uint64_t end_of(const struct mapping *m)
{
	return m->start + MIN(m->length, UINT64_MAX - m->start);
}

static struct mapping slice(struct mapping m, uint64_t start, uint64_t end)
{
	m.offset += start - m.start;
	m.start = start;
	m.length = end - start;
	return m;
}

static size_t first_ending_after(const struct space *s, uint64_t address)
{
	return SORT_COUNT_BEFORE(i, s->n, end_of(&s->at[i]) <= address);
}

/* The first mapping that overlaps the range, or NULL. */
static const struct mapping *space_find(const struct space *s, uint64_t start, uint64_t end)
{
	size_t i = s ? first_ending_after(s, start) : 0;

	return s && i < s->n && s->at[i].start < end ? &s->at[i] : NULL;
}

/* Puts `with`, or with NULL nothing, in the place of whatever the range overlaps. */
static void space_replace(struct space **space, uint64_t start, uint64_t end,
			  const struct mapping *with)
{
	struct mapping pieces[3];
	size_t n = 0;

	if (start == end || (!with && !space_find(*space, start, end)))
		return;

	struct space *s = *space = make_private(*space);
	size_t first = first_ending_after(s, start), past = first;
	while (past < s->n && s->at[past].start < end)
		past++;
	if (past > first && s->at[first].start < start)
		pieces[n++] = slice(s->at[first], s->at[first].start, start);
	if (with)
		pieces[n++] = slice(*with, start, end);
	if (past > first && end_of(&s->at[past - 1]) > end)
		pieces[n++] = slice(s->at[past - 1], end, end_of(&s->at[past - 1]));

	resize_range(s, first, past, n);
	memcpy(s->at + first, pieces, n * sizeof(*pieces));
}

/* Adds the parts of `m` where nothing is known. */
static void space_fill(struct space **space, const struct mapping *m)
{
	for (uint64_t at = m->start, end = end_of(m); at < end;) {
		const struct mapping *known = space_find(*space, at, end);
		uint64_t gap_end = known ? MAX(known->start, at) : end;
		uint64_t next = known ? end_of(known) : end;

		space_replace(space, at, gap_end, m);
		at = next;
	}
}

/* The names and mappings of threads and processes, as of the latest record. */

/* Samples can follow a thread's EXIT, so it is freed only after this many more have exited. */
#define LINGERING 256

/* Paths that nothing maps any more are freed once there may be this many. */
#define LEAST_SWEPT 1024

/* How long a process is left alone after /proc was read for an unknown address. */
#define PAUSE_PER_COST 20
#define MAX_DATA_MAPPINGS 8
#define LEAST_PAUSE (100 * NS_PER_MS)

struct process {
	uint32_t pid;
	size_t n_threads; /* the last of them frees it */
	size_t n_running;
	struct space *space;
	bool is_complete; /* its exec was seen or /proc was asked, here or in an ancestor */
	uint64_t read_at, read_cost; /* the latest reading of /proc */
};

struct known_thread {
	uint32_t tid;
	struct process *process;
	char comm[64];
	bool has_comm, was_asked;
	struct known_thread **grave; /* its place among the lingering, once it has exited */
};

struct interned {
	size_t size;
	bool is_mapped; /* during a sweep */
	bool is_lent;   /* to a caller, who may keep it until tasks_free() */
	uint8_t bytes[];
};

struct tasks {
	bool is_live;
	struct hash threads, processes;
	struct hash interned; /* paths and build-ids: struct interned, by content */
	size_t sweep_at, n_sweeps;
	struct known_thread *lingering[LINGERING];
	size_t n_exits;
	struct known_thread *last_thread; /* the latest answer; forgotten at any change */
};

struct tasks *tasks_new(bool is_live)
{
	struct tasks *t = heap_alloc(sizeof(*t));

	t->is_live = is_live;
	t->sweep_at = LEAST_SWEPT;
	return t;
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
	t->last_thread = NULL;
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
	hash_free_values(&t->interned);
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
	struct interned *kept = *slot;

	if (!kept) {
		kept = *slot = heap_alloc(sizeof(*kept) + n);
		kept->size = n;
		memcpy(kept->bytes, at, n);
	}
	return kept->bytes;
}

static struct interned *interned_of(const void *bytes)
{
	return (struct interned *)((const char *)bytes - offsetof(struct interned, bytes));
}

static void keep_names(const struct mapping *m, bool for_good)
{
	const void *names[] = { m->path, m->build_id.at };

	for (size_t i = 0; i < COUNT(names) && names[i]; i++) {
		interned_of(names[i])->is_mapped = true;
		interned_of(names[i])->is_lent |= for_good;
	}
}

/* A long run can see any number of file names, as of a database's segments. */
static void sweep_names(struct tasks *t)
{
	struct hash kept = { 0 };
	struct hash_entry *entry;
	size_t n_visited = 0;

	for (size_t i = 0; (entry = hash_next(&t->threads, &i));) {
		struct space *s = ((struct known_thread *)entry->value)->process->space;

		if (!s || s->swept_at == t->n_sweeps + 1)
			continue;
		s->swept_at = t->n_sweeps + 1;
		for (size_t j = 0; j < s->n; j++)
			keep_names(&s->at[j], false);
		n_visited += s->n;
	}
	for (size_t i = 0; (entry = hash_next(&t->interned, &i));) {
		struct interned *name = entry->value;
		bool is_needed = name->is_mapped || name->is_lent;

		name->is_mapped = false;
		if (is_needed)
			*hash_put(&kept, name->bytes, name->size) = name;
		else
			free(name);
	}
	hash_free(&t->interned);
	t->interned = kept;
	t->n_sweeps++;
	t->sweep_at = 2 * kept.n + LEAST_SWEPT + n_visited / 16;
}

static void intern_mapping(struct tasks *t, struct mapping *m)
{
	const char *path = m->path ? m->path : "";

	m->path = intern(t, path, strlen(path) + 1);
	m->build_id.at = m->build_id.n ? intern(t, m->build_id.at, m->build_id.n) : NULL;
}

/* The records win where they have spoken, since events may lag behind /proc. */
static void read_mappings(struct tasks *t, struct process *p)
{
	struct mapping_list mappings = { 0 };
	struct arena a = { 0 };
	struct err ignored;

	p->read_at = clock_now_ns();
	if (is_in_proc(t, p->pid))
		proc_mappings(p->pid, &a, &mappings, &ignored);
	for (size_t i = 0; i < mappings.n; i++) {
		if (!(mappings.at[i].prot & PROT_EXEC))
			continue;
		intern_mapping(t, &mappings.at[i]);
		space_fill(&p->space, &mappings.at[i]);
	}
	arena_free(&a);
	p->is_complete = true;
	p->read_cost = clock_now_ns() - p->read_at;
}

static bool may_read_mappings(const struct tasks *t, const struct process *p)
{
	return t->is_live &&
	       clock_now_ns() - p->read_at >= MAX(LEAST_PAUSE, p->read_cost * PAUSE_PER_COST);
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
	struct space **space = &thread_of(t, record->pid, record->tid)->process->space;
	struct mapping mapping = record->mapping;
	bool is_kept = !t->is_live || mapping.prot & PROT_EXEC;

	if (t->interned.n >= t->sweep_at)
		sweep_names(t);
	if (is_kept)
		intern_mapping(t, &mapping);
	space_replace(space, mapping.start, end_of(&mapping), is_kept ? &mapping : NULL);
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
	t->last_thread = NULL;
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
		t->last_thread = thread;
	}
	return thread->comm;
}

const struct mapping *tasks_mapping(struct tasks *t, uint32_t pid, uint64_t address)
{
	struct process *p = process_of(t, pid);
	const struct mapping *m = space_find(p->space, address, address + 1);

	if (!m && may_read_mappings(t, p)) {
		read_mappings(t, p);
		m = space_find(p->space, address, address + 1);
	}
	if (m)
		keep_names(m, true);
	return m;
}

uint64_t tasks_code_before(struct tasks *t, uint32_t pid, uint64_t address)
{
	struct process *p = process_of(t, pid);

	if (!p->space && may_read_mappings(t, p))
		read_mappings(t, p);

	const struct space *s = p->space;
	size_t n = s ? SORT_COUNT_BEFORE(i, s->n, s->at[i].start <= address) : 0;
	/* A recording may have a few mappings of data in between. */
	for (size_t i = n; i && n - i < MAX_DATA_MAPPINGS; i--)
		if (!s->at[i - 1].prot || s->at[i - 1].prot & PROT_EXEC)
			return s->at[i - 1].start;
	return 0;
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
	read_mappings(t, process_of(t, pid));
}

static void visit_code(const struct process *p, void (*visit)(void *, const struct record *),
		       void *context)
{
	struct record record = {
		.type = PERF_RECORD_MMAP2, .misc = PERF_MISC_USER, .pid = p->pid, .tid = p->pid
	};

	for (size_t i = 0; p->space && i < p->space->n; i++) {
		record.mapping = p->space->at[i];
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
