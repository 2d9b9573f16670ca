/* tracing.c - which threads the pauser traces. PTRACE_SEIZE does not stop a thread, and the kernel
 * adds the threads and processes that it starts. */
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/harmless_signal.h"
#include "pause/private.h"

/* A program sets its handlers and blocks signals as it starts, too soon for a look now and then. */
#define CALLS_WATCHED_AFTER_EXEC 200
#define CALLS_WATCHED_IN_NEW_THREAD 8
/* A server often forks with all signals blocked, and the child unblocks them once it is set up.
 * Until then no breakpoint can stop it. */
#define CALLS_WATCHED_FOR_FIRST_SIGNAL 200
/* A thread may start another just before it is seized. */
#define MOST_SCANS 4

/* The auxiliary vector has the addresses at which the program and its loader lie. */
static uint64_t layout_of(uint32_t tid)
{
	struct arena a = { 0 };
	size_t size = 0;
	const char *vector = tracee_proc_file(tid, "auxv", &a, &size);
	uint64_t hash = vector ? hash_bytes(vector, size) : 0;

	arena_free(&a);
	return hash;
}

/* 0 for a static program, and for a loader that was run by its name. */
static uint64_t loader_of(uint32_t tid)
{
	struct arena a = { 0 };
	size_t size = 0;
	const char *vector = tracee_proc_file(tid, "auxv", &a, &size);
	uint64_t base = 0;

	for (size_t at = 0; vector && at + 16 <= size; at += 16)
		if (load_le(vector + at, 8) == AT_BASE)
			base = load_le(vector + at + 8, 8);
	arena_free(&a);
	return base;
}

static void begin_program(struct pauser *p, struct held_process *process, uint32_t tid)
{
	memory_close(process->memory);
	*process = (struct held_process){ .pid = process->pid,
					  .n_threads = process->n_threads,
					  .layout = layout_of(tid) };
	tripwire_locate(p, process);
	process->is_bystander =
		!process->maps_probes && !p->setup->probes_library && loader_of(tid);
}

static struct held_thread *add_thread(struct pauser *p, uint32_t tid, uint32_t pid,
				      unsigned calls_to_watch)
{
	void **slot = hash_put_u64(&p->processes, pid);
	struct held_thread *t = heap_alloc(sizeof(*t));
	bool is_first = !*slot;

	if (is_first)
		*slot = heap_alloc(sizeof(*t->process));
	*t = (struct held_thread){ .tid = tid,
				   .process = *slot,
				   .calls_to_watch = calls_to_watch,
				   .signal = harmless_signal_for(tid, p->setup->is_go, true) };
	t->has_started = !calls_to_watch;
	t->process->pid = pid;
	t->process->n_threads++;
	*hash_put_u64(&p->threads, tid) = t;
	if (is_first)
		begin_program(p, t->process, tid);
	tripwire_update(p, t);
	p->setup->board->heartbeat = clock_now_ns();
	return t;
}

struct held_thread *tracing_thread(struct pauser *p, uint32_t tid)
{
	struct held_thread *t = hash_get_u64(&p->threads, tid);
	uint64_t pid = tid;

	if (t && !t->sparing)
		return t;
	tracing_drop(p, tid); /* it has exited unseen, and this is another with its number */
	proc_status(tid, "Tgid:", 10, &pid);
	t = add_thread(p, tid, (uint32_t)pid, CALLS_WATCHED_IN_NEW_THREAD);
	if (t->signal == HARMLESS_SIGNAL_OF_LIBC || p->setup->is_go)
		t->calls_to_watch = 0;
	else if (!t->signal)
		t->calls_to_watch = CALLS_WATCHED_FOR_FIRST_SIGNAL;
	t->awaits_first_signal = !t->signal;
	return t;
}

void tracing_park(struct pauser *p, struct held_thread *t, enum parking parking)
{
	p->n_parked += (size_t)(parking != PARKED_NOT) - (t->parking != PARKED_NOT);
	p->n_zombies += (size_t)(parking == PARKED_AS_ZOMBIE) - (t->parking == PARKED_AS_ZOMBIE);
	t->parking = parking;
	t->parked_at = pauser_now(p->setup);
}

void tracing_resume(struct pauser *p, struct held_thread *t, int signal)
{
	bool follows_calls = t->calls_to_watch || t->wait.phase;

	t->has_started |= !t->calls_to_watch;
	tracee_request(follows_calls ? PTRACE_SYSCALL : PTRACE_CONT, t->tid, 0, (uintptr_t)signal);
	if (t->parking)
		tracing_park(p, t, PARKED_NOT);
}

void tracing_drop(struct pauser *p, uint32_t tid)
{
	struct held_thread *t = hash_remove_u64(&p->threads, tid);

	if (!t)
		return;
	tracing_park(p, t, PARKED_NOT);
	tripwire_close_all(p, t);
	if (!--t->process->n_threads) {
		memory_close(t->process->memory);
		free(hash_remove_u64(&p->processes, t->process->pid));
	}
	for (size_t i = 0; i < COUNT(t->early); i++)
		free(t->early[i].log.buffer);
	free(t->wires);
	free(t);
}

static void collect(uint32_t tid, int kind)
{
	siginfo_t ignored;

	waitid(P_PID, tid, &ignored, kind | WNOHANG | __WALL);
}

void tracing_collect_stop(uint32_t tid)
{
	collect(tid, WSTOPPED);
}

void tracing_reap(struct pauser *p, uint32_t tid)
{
	collect(tid, WEXITED);
	free(hash_remove_u64(&p->parents, tid));
	tracing_drop(p, tid);
}

static void note_loader(struct held_process *process)
{
	struct mapping_list mappings = { 0 };
	uint64_t base = loader_of(process->pid), inode = 0;
	struct arena a = { 0 };
	struct err gone;

	proc_mappings(process->pid, &a, &mappings, &gone);
	process->loader_from = base;
	for (const struct mapping *m = mappings.at; m < mappings.at + mappings.n; m++) {
		inode = m->start == base ? m->inode : inode;
		if (inode && m->inode == inode)
			process->loader_size = m->start + m->length - base;
	}
	arena_free(&a);
}

/* Following a program's calls takes longer than most commands of a script or a build do. So one
 * that only uses a probed library is followed on only if a pending signal would show. */
void tracing_end_loading(struct pauser *p, struct held_thread *t)
{
	t->process->loader_size = 0;
	tripwire_locate(p, t->process);
	if (t->signal && !(t->process->maps_probes && harmless_signal_mask_setter(t->tid)))
		t->calls_to_watch = MIN(t->calls_to_watch, 1);
}

/* The thread that execs takes the number of its process, and the others are gone. */
struct held_thread *tracing_follow_exec(struct pauser *p, uint32_t pid)
{
	struct held_process *process;
	unsigned long former = pid;

	tracee_request(PTRACE_GETEVENTMSG, pid, 0, (uintptr_t)&former);

	struct held_thread *t = hash_get_u64(&p->threads, former);
	if (t)
		t->has_execed = true;
	tracing_drop(p, (uint32_t)former);
	tracing_drop(p, pid);
	if ((process = hash_get_u64(&p->processes, pid)))
		begin_program(p, process, pid);

	t = add_thread(p, pid, pid, CALLS_WATCHED_AFTER_EXEC);
	if (t->process->is_bystander)
		t->calls_to_watch = 0;
	else if (!t->process->maps_probes && pid != p->setup->board->command)
		note_loader(t->process);
	return t;
}

/* ---- Parents ---- */

static void note_child(struct pauser *p, struct held_thread *parent, uint64_t child)
{
	void **slot = hash_put_u64(&p->parents, child);

	*slot = memcpy(heap_resize(*slot, sizeof(parent->tid)), &parent->tid, sizeof(parent->tid));
	parent->has_forked = true;
}

void tracing_follow_fork(struct pauser *p, struct held_thread *parent)
{
	unsigned long child;

	if (tracee_request(PTRACE_GETEVENTMSG, parent->tid, 0, (uintptr_t)&child))
		note_child(p, parent, child);
}

/* The children of a thread that has exited go to the main thread. */
struct held_thread *tracing_parent(const struct pauser *p, uint32_t pid)
{
	const uint32_t *tid = hash_get_u64(&p->parents, pid);
	struct held_thread *parent = tid ? hash_get_u64(&p->threads, *tid) : NULL;

	return parent ? parent : hash_get_u64(&p->threads, tracee_status(pid).parent);
}

/* ---- Seizing ---- */

static bool follows_threads(const struct target *target)
{
	return !target->tids.n || target->pids.n;
}

static bool attach(struct pauser *p, uint32_t tid)
{
	const struct target *target = p->setup->target;
	uintptr_t options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;
	uint64_t tracer = 0, size;

	if (follows_threads(target))
		options |= PTRACE_O_TRACECLONE |
			   (target->no_inherit ? 0 : PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK);
	if (tracee_request(PTRACE_SEIZE, tid, 0, options))
		return true;
	/* It may have exited, or be a new thread of one that we trace already. */
	if (proc_status(tid, "VmSize:", 10, &size) && proc_status(tid, "TracerPid:", 10, &tracer) &&
	    tracer != p->setup->board->tracer)
		pauser_note_obstacle(p, tracer ? PAUSE_DEBUGGED : PAUSE_FORBIDDEN, tid);
	return false;
}

/* True if the thread is new to us. */
static bool seize(struct pauser *p, uint32_t tid, uint32_t pid)
{
	if (hash_get_u64(&p->threads, tid) || pid == (uint32_t)getpid() ||
	    pid == (uint32_t)p->keeper || pid == (uint32_t)getppid() ||
	    pid == (uint32_t)supervisor_pid(p->setup->supervisor) || !attach(p, tid))
		return false;
	tracing_seize_children(p, add_thread(p, tid, pid, 0));
	return true;
}

static bool seize_threads(struct pauser *p, uint32_t pid, bool keeps_up)
{
	struct id_list tids = { 0 };
	struct arena a = { 0 };
	bool has_found = false;

	proc_threads(pid, &a, &tids);
	for (size_t i = 0; i < tids.n; i++) {
		has_found |= seize(p, tids.at[i], pid);
		if (keeps_up)
			pauser_keep_up(p);
	}
	arena_free(&a);
	return has_found;
}

static bool seize_processes(struct pauser *p, struct id_list roots)
{
	struct id_list pids = { 0 };
	struct arena a = { 0 };
	bool has_found = false;

	for (size_t i = 0; i < roots.n; i++)
		*ARENA_PUSH(&a, &pids) = roots.at[i];
	if (!p->setup->target->no_inherit && !p->setup->board->command)
		proc_descendants_of_all(roots, &a, &pids);
	for (size_t i = 0; i < pids.n; i++)
		has_found |= seize_threads(p, pids.at[i], true);
	arena_free(&a);
	return has_found;
}

void tracing_seize_target(struct pauser *p)
{
	const struct target *target = p->setup->target;
	uint32_t command = p->setup->board->command, pid;
	struct id_list roots = command ? (struct id_list){ .at = &command, .n = 1 } : target->pids;
	struct err gone;

	for (int scans = 0; roots.n && scans < MOST_SCANS && seize_processes(p, roots); scans++)
		continue;
	for (size_t i = 0; i < target->tids.n; i++)
		if (proc_of_thread(target->tids.at[i], &pid, &gone))
			seize(p, target->tids.at[i], pid);
}

void tracing_seize_children(struct pauser *p, struct held_thread *t)
{
	const struct target *target = p->setup->target;
	struct arena a = { 0 };
	char *list = tracee_proc_file(t->tid, "children", &a, NULL);

	t->may_have_unseen_child = true;
	for (uint64_t child; list && (child = strtoull(list, &list, 10));) {
		note_child(p, t, child);
		if (follows_threads(target) && !target->no_inherit &&
		    !hash_get_u64(&p->processes, child))
			seize_threads(p, (uint32_t)child, false);
	}
	arena_free(&a);
}

/* While it was not traced, a thread may have started others, or another program. */
static void catch_up(struct pauser *p, struct held_thread *t)
{
	struct held_process *process = t->process;

	tripwire_choose_signal(p, t, true);
	tracing_seize_children(p, t);
	if (follows_threads(p->setup->target))
		seize_threads(p, process->pid, false);
	memory_close(process->memory);
	process->memory = NULL;
	if (process->layout != layout_of(t->tid))
		begin_program(p, process, t->tid);
}

void tracing_take_back(struct pauser *p, struct held_thread *t)
{
	/* A child that is not traced could send its SIGCHLD at any moment. */
	tracing_seize_children(p, t);
	if (!attach(p, t->tid)) {
		tracing_drop(p, t->tid);
		return;
	}
	t->sparing = SPARED_NOT;
	t->n_looks = 0;
	t->signal = harmless_signal_for(t->tid, p->setup->is_go, true);
	tripwire_aim(p, t);
	tripwire_drop_hits(p, t);
	catch_up(p, t);
}

struct id_list tracing_list(const struct pauser *p, struct arena *a)
{
	struct id_list tids = { 0 };
	const struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(&p->threads, &position));)
		*ARENA_PUSH(a, &tids) = ((const struct held_thread *)entry->value)->tid;
	return tids;
}

/* Hits are missed until a thread is seized, so all are seized before anything else is done. */
void tracing_seize_again(struct pauser *p)
{
	struct arena a = { 0 };
	struct id_list tids = tracing_list(p, &a);

	for (size_t i = 0; i < tids.n; i++) {
		struct held_thread *t = hash_get_u64(&p->threads, tids.at[i]);

		tracing_park(p, t, PARKED_NOT);
		t->wait.phase = WAIT_NONE;
		if (!t->sparing && !attach(p, t->tid))
			tracing_drop(p, t->tid);
		else if (!t->sparing)
			tripwire_drop_hits(p, t);
	}
	for (size_t i = 0; i < tids.n; i++) {
		struct held_thread *t = hash_get_u64(&p->threads, tids.at[i]);

		if (t && t->tid == t->process->pid)
			catch_up(p, t);
		else if (t && t->has_forked)
			tracing_seize_children(p, t);
	}
	arena_free(&a);
}
