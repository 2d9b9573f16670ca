#include "pause/pauses.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arch/vectors.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/notice.h"
#include "fetch/pausing.h"
#include "host/features.h"
#include "host/permission.h"
#include "host/snapshot.h"
#include "host/tracee.h"
#include "pause/pauser.h"

/* Records of different CPUs can be out of order by this much. */
#define DISORDER_NS (20 * NS_PER_MS)
#define MOST_ENTRY_BYTES (64 << 20)
/* For a pauser that is not blocked. It may only be waiting for a CPU. */
#define STARVED_NS NS_PER_SECOND
#define SECOND_LOOK_NS (2 * NS_PER_MS)
#define MOST_RESTARTS 8

struct pauses_entry {
	uint64_t time, held_ns;
	size_t size;
	uint8_t bytes[];
};

/* The supervisor starts first, and learns the rest from here. */
struct pauses_head {
	_Atomic int pauser, killed; /* the second by the supervisor */
	_Atomic size_t n_events;
	_Atomic uint64_t limit_ns;
};

struct pauses {
	struct pause_setup setup;
	struct arena *arena;
	struct pauses_head *head;
	size_t shared_bytes, most_events;
	uint32_t loading_command; /* see pauses_follow_command() */
	bool was_told[PAUSE_OBSTACLE_COUNT], has_missed;
	unsigned n_restarts;
	uint64_t blocked_heartbeat; /* in the supervisor: with which the pauser was seen blocked */

	uint64_t search_from,
		latest_time; /* no note before the first is for a hit after the second */
	struct hash entries; /* by frame, process and probe */
	size_t entry_bytes;
};

/* ---- Starting and ending ---- */

bool pauses_are_permitted(struct err *e)
{
	struct arena a = { 0 };
	const char *scope = file_read(&a, "/proc/sys/kernel/yama/ptrace_scope", 16, NULL);
	bool is_banned = (scope && *scope == '3') || features_is_disabled("ptrace");

	arena_free(&a);
	if (is_banned) {
		err_format(e, ERR_PERMISSION,
			   "this host forbids ptrace (kernel.yama.ptrace_scope)");
		return err_remedy(e, "that setting lasts until the next boot");
	}
	/* Without it, a set-user-ID program that the target starts would lose its privileges. */
	if (permission_read().sys_ptrace)
		return true;
	err_format(e, ERR_PERMISSION, "vartap lacks CAP_SYS_PTRACE");
	return err_remedy(e, "run it as root, or with that capability");
}

static bool map_shared(struct pauses *p, size_t n_probes, struct err *e)
{
	struct pause_setup *setup = &p->setup;

	p->shared_bytes = sizeof(*setup->board) + sizeof(*p->head) +
			  n_probes * sizeof(*setup->costs) +
			  p->most_events * sizeof(*setup->events);
	setup->board = mmap(NULL, p->shared_bytes, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (setup->board == MAP_FAILED)
		return err_errno(e, errno, "cannot set up --pause");
	p->head = (struct pauses_head *)(setup->board + 1);
	setup->costs = (struct pause_cost *)(p->head + 1);
	setup->events = (struct pause_event *)(setup->costs + n_probes);
	return true;
}

bool pauses_open(const struct live_probe_list *probes, const struct target *target, struct arena *a,
		 struct pauses **out, struct err *e)
{
	struct pauses *p = ARENA_NEW(a, struct pauses);

	*p = (struct pauses){ .setup = { .target = target }, .arena = a };
	*out = NULL;
	for (size_t i = 0; i < probes->n; i++)
		if (probes->at[i]->plan && pausing_is_needed(&probes->at[i]->plan->program))
			p->most_events += probes->at[i]->plan->traps.n;
	for (size_t i = 0; i < probes->n && p->setup.n_watches < PAUSE_MOST_WATCHES; i++) {
		const struct tap_event *event = &probes->at[i]->counter;

		if (event->watchpoint && event->watchpoint->pauses)
			p->setup.watches[p->setup.n_watches++] =
				(struct pause_watch){ .point = event->watchpoint,
						      .config = event->config,
						      .payer = (uint32_t)i };
	}
	if (!p->most_events && !p->setup.n_watches)
		return true;
	if (target->all || target->user || target->cgroup ||
	    (!target->command && !target->pids.n && !target->tids.n)) {
		err_format(e, ERR_USAGE, "--pause would have to trace every process");
		return err_remedy(e, "name the processes with -p, or start one with -- COMMAND");
	}
	if (!map_shared(p, probes->n, e))
		return false;
	*out = p;
	return true;
}

/* A call stores only below the stack pointer, and so does a push. */
static bool stores_into_objects(const struct insn *insn, const struct arch *arch)
{
	return insn->writes_memory && insn->kind == INSN_PLAIN &&
	       !(insn->regs_written >> arch->sp & 1 && insn->address.known &&
		 insn->address.base == arch->sp);
}

static struct pause_point *point_for(struct pauses *p, const struct live_trap *trap, size_t event)
{
	const struct live_probe *probe = trap->probe->owner ? trap->probe->owner : trap->probe;
	const struct program *program = &probe->plan->program;
	const struct elf *elf = trap->probe->plan->module->elf;
	struct bytes code = elf_bytes_at(elf, trap->planned->vaddr);
	struct pause_point *point = ARENA_NEW(p->arena, struct pause_point);
	unsigned roles = trap->planned->roles;

	*point = (struct pause_point){
		.trap = trap,
		.probe = probe,
		.event = event,
		.reads_at_entry = roles & TRAP_ENTRY && pausing_reads(program, elf->arch, true).any,
		.reads_at_hit =
			roles & TRAP_MAY_HIT && pausing_reads(program, elf->arch, false).any,
		.early = -1,
	};
	/* No instruction runs between a uretprobe and the stop. */
	if (!trap->planned->is_kernel_return) {
		elf->arch->decode(code, trap->planned->vaddr, &point->insn);
		point->vectors_written = vectors_written(elf->arch, code);
	}
	for (size_t i = 0; i < program->n_ops && !point->tls.way; i++) {
		p->setup.reads_thread_locals |= program->ops[i].code == OP_THREAD_LOCAL;
		if (program->ops[i].code == OP_THREAD_LOCAL &&
		    program->ops[i].number != PROGRAM_ERRNO)
			point->tls = tls_of_file(probe->plan->module->elf);
	}
	p->setup.is_go |= probe->plan->is_go;
	p->setup.probes_library |= elf->is_library;
	return point;
}

/* A breakpoint stops every hit, whatever the condition. That is worth it for a value that would
 * surely be lost, but not for memory that a store may never touch. */
static bool wants_breakpoint(const struct pauses *p, const struct pause_point *point,
			     bool for_memory)
{
	bool wants = false;

	if (point->trap->planned->is_ahead)
		return false;
	for (int at_entry = 0; at_entry < 2; at_entry++) {
		struct pausing_reads reads =
			pausing_reads(&point->probe->plan->program, arch_host(), at_entry);

		if (!(at_entry ? point->reads_at_entry : point->reads_at_hit))
			continue;
		if (!for_memory)
			wants |= (reads.vectors & point->vectors_written) != 0;
		else if (!p->setup.packs.at[point->event]->pause_filter ||
			 !point->insn.address.known)
			wants |= reads.memory && stores_into_objects(&point->insn, arch_host());
	}
	return wants;
}

/* arm64 steps over a breakpoint in a way that would swallow the uprobe's own single step. */
static void choose_breakpoints(struct pauses *p)
{
	struct pause_setup *setup = &p->setup;

	for (int for_memory = 0; arch_host() == &arch_x86_64 && for_memory < 2; for_memory++) {
		for (size_t i = 0; i < setup->n_traps && setup->n_early < PAUSE_MOST_EARLY; i++) {
			struct pause_point *point = setup->points[i];

			if (point && point->early < 0 && wants_breakpoint(p, point, for_memory)) {
				point->early = (int)setup->n_early;
				setup->early[setup->n_early++] = point;
				if (setup->packs.at[point->event]->pause_filter)
					NOTICE_FEW(
						notice,
						"%s: the probed instruction overwrites a value, so "
						"every hit is paused ahead of it, whatever the "
						"condition",
						point->probe->desc->name);
			}
		}
	}
}

static bool list_points(struct pauses *p, const struct pauses_request *request, struct err *e)
{
	struct pack_list packs = request->packs;
	struct pause_setup *setup = &p->setup;

	for (size_t i = 0; i < packs.n; i++) {
		struct pack *pack = packs.at[i];

		if (pack->started_only)
			return err_set(e, ERR_UNSUPPORTED,
				       "the semaphore of marker %s needs ptrace for itself",
				       pack->event.name);
		if (!pack->pauses)
			continue;
		for (size_t j = 0; j < pack->traps.n; j++) {
			struct pause_point *point = point_for(p, pack->traps.at[j], setup->packs.n);

			point->payer = request->payers[point->probe->number];
			setup->points[point->trap->number] = point;
		}
		*ARENA_PUSH(p->arena, &setup->packs) = pack;
	}
	choose_breakpoints(p);
	return true;
}

static bool start_pauser(struct pauses *p, struct err *e)
{
	int main_pid = getpid();

	p->setup.board->heartbeat = clock_now_ns();

	int pid = fork();
	if (!pid)
		pauser_run(&p->setup, main_pid);
	if (pid < 0)
		return err_errno(e, errno, "cannot start a process");
	p->head->n_events = p->setup.packs.n;
	p->head->limit_ns = MAX(p->setup.limit_ns, PAUSES_DEFAULT_LIMIT_NS);
	p->head->pauser = pid;
	/* One watched process that traces another is not taken for a debugger. */
	supervisor_watch(p->setup.supervisor, (uint32_t)pid);
	return true;
}

void pauses_start(struct pauses *p, const struct pauses_request *request)
{
	struct pause_setup *setup = &p->setup;
	struct err e;

	setup->supervisor = request->supervisor;
	setup->clock = request->tap->has_clock ? request->tap->clock : CLOCK_MONOTONIC;
	setup->clock_shift = proc_clock_shift_ns("monotonic");
	setup->limit_ns = request->limit_ns ? request->limit_ns : PAUSES_DEFAULT_LIMIT_NS;
	setup->delay_ns = request->tap->delay_ns;
	setup->n_traps = request->n_traps;
	setup->points = arena_array(p->arena, request->n_traps, sizeof(*setup->points));
	if (!pauses_are_permitted(&e) || !list_points(p, request, &e) || !start_pauser(p, &e))
		notice_warning("no thread is paused, and the values that need it are marked: %s",
			       e.cause);
}

static bool replace_stuck_pauser(struct pauses *p)
{
	int old = p->head->pauser;
	struct err ignored;

	p->setup.delay_ns = 0;
	if (p->head->killed != old || p->setup.board->is_over || p->n_restarts++ >= MOST_RESTARTS ||
	    !start_pauser(p, &ignored))
		return false;
	waitpid(old, NULL, 0);
	NOTICE_FEW(notice_warning, "the process that pauses threads was stuck for longer than "
				   "--pause-limit and has been replaced; some values are marked");
	return true;
}

/* It is not reaped while the supervisor may kill it, so that its number stays its own. */
static bool pauser_is_alive(struct pauses *p)
{
	siginfo_t end = { 0 };

	if (!p->head->pauser || p->setup.board->settled_until == UINT64_MAX)
		return false;
	if (!waitid(P_PID, (id_t)p->head->pauser, &end, WEXITED | WNOHANG | WNOWAIT) && !end.si_pid)
		return true;
	if (p->setup.board->settled_until != UINT64_MAX && replace_stuck_pauser(p))
		return true;
	if (p->setup.board->settled_until != UINT64_MAX)
		notice_warning("the process that pauses threads was killed, or was stuck; the "
			       "values that need it are marked from here on");
	p->setup.board->settled_until = UINT64_MAX;
	return false;
}

void pauses_note_armed(struct pauses *p, const struct pack *pack)
{
	struct pause_setup *setup = &p->setup;

	for (size_t i = 0; i < setup->packs.n; i++) {
		if (setup->packs.at[i] != pack)
			continue;
		snprintf(setup->events[i].filter, sizeof(setup->events[i].filter), "%s",
			 pack->pause_filter ? pack->pause_filter : "");
		setup->events[i].config = pack->event.config;
	}
	for (size_t i = 0; i < setup->n_early; i++)
		setup->board->wants_early[i] = !setup->early[i]->probe->is_removed;
}

static size_t index_of_watch(const struct pauses *p, const struct watchpoint *w)
{
	size_t i = 0;

	while (i < p->setup.n_watches && p->setup.watches[i].point != w)
		i++;
	return i;
}

static void nap(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = 200000 }, NULL);
}

void pauses_commit(struct pauses *p, uint32_t command)
{
	struct pause_board *board = p->setup.board;

	if (command && p->setup.n_watches && p->loading_command != command) {
		p->loading_command = command;
		return;
	}
	for (size_t i = 0; i < p->setup.n_watches; i++) {
		board->watched[i] = p->setup.watches[i].point->first_address;
		board->is_watching[i] = true;
	}
	if (command)
		board->command = command;
	board->n_changes++;
	while (board->n_changes_seen != board->n_changes && pauser_is_alive(p))
		nap();
	pauses_tell(p);
}

void pauses_follow_command(struct pauses *p)
{
	if (p->loading_command && !p->setup.board->command)
		pauses_commit(p, p->loading_command);
}

static void forget_entries(struct pauses *p)
{
	hash_free_values(&p->entries);
	p->entry_bytes = 0;
}

void pauses_end(struct pauses *p)
{
	if (!p)
		return;
	p->setup.board->is_over = true;
	while (pauser_is_alive(p))
		nap();
	pauses_tell(p);
}

void pauses_close(struct pauses *p)
{
	if (!p)
		return;
	while (p->head->pauser && waitpid(p->head->pauser, NULL, 0) < 0 && errno == EINTR)
		continue;
	forget_entries(p);
	munmap(p->setup.board, p->shared_bytes);
}

void pauses_tell(struct pauses *p)
{
	static const char *const reasons[PAUSE_OBSTACLE_COUNT] = {
		[PAUSE_DEBUGGED] =
			"a debugger is attached to it; detach that, and run vartap again",
		[PAUSE_FORBIDDEN] = "the system forbids ptrace on it",
		[PAUSE_NO_SIGNAL] = "it blocks or handles each signal that would be harmless to it",
		[PAUSE_NO_EVENT] =
			"the kernel has no further perf event for it; name fewer threads with -t",
		[PAUSE_NO_WATCHPOINT] = "it has no free hardware watchpoint, and --pause takes two "
					"for each watch; watch fewer values",
		[PAUSE_QUEUE_FULL] = "its values come faster than the output takes them; add a "
				     "condition, or lower --strsize",
		[PAUSE_SPARED] = "it was let go, so that no ignored signal would cut a call short",
		[PAUSE_LATE_EVENT] = "it got its perf events late, as it can beside another "
				     "tracer; a larger --pause-limit waits longer",
	};

	for (size_t i = 0; i < PAUSE_OBSTACLE_COUNT; i++) {
		bool is_passing = i == PAUSE_SPARED || i == PAUSE_LATE_EVENT;
		uint32_t tid = is_passing && !p->has_missed ? 0 : p->setup.board->first_hindered[i];

		if (tid && !p->was_told[i])
			notice_warning("values of thread %u are marked <%s>: %s", tid,
				       value_reason(VALUE_NOT_PAUSED), reasons[i]);
		p->was_told[i] |= tid != 0;
	}
}

void pauses_note_shown(struct pauses *p, const struct event *event)
{
	for (size_t i = 0; i < event->desc->n_fields && !p->has_missed; i++) {
		const struct value *v = &event->values[i];

		p->has_missed =
			v->status == VALUE_NOT_PAUSED ||
			(!v->status && v->marks &&
			 memchr(v->marks, VALUE_NOT_PAUSED, event->desc->fields[i].type->size));
	}
}

/* ---- Giving a hit what its pause read ---- */

static const struct pause_note *note_at(const struct pauses *p, uint64_t position)
{
	return (const struct pause_note *)(p->setup.board->queue + position % PAUSE_QUEUE_BYTES);
}

/* Notes are in the order of their stops, and a stop comes after its hit. */
static uint64_t pass_notes_before(const struct pauses *p, uint64_t position, uint64_t time)
{
	while (position < p->setup.board->written && note_at(p, position)->stopped_at < time)
		position += note_at(p, position)->size;
	return position;
}

/* Waits if the pauser has yet to get to the hit. The result holds until the next call. */
static const struct pause_note *await_note(struct pauses *p, uint32_t number, uint64_t hash,
					   const struct record *record)
{
	struct pause_board *board = p->setup.board;

	board->released = pass_notes_before(p, board->released, record->time - DISORDER_NS);
	if (record->time < p->latest_time || p->search_from < board->released)
		p->search_from = board->released;
	p->latest_time = record->time;
	p->search_from = pass_notes_before(p, p->search_from, record->time);
	for (uint64_t position = p->search_from;; nap()) {
		bool is_settled = board->settled_until >= record->time;

		for (; position < board->written; position += note_at(p, position)->size) {
			const struct pause_note *note = note_at(p, position);

			if (note->tid != record->tid || note->stopped_at < record->time)
				continue;
			if (note->since > record->time)
				return NULL;
			if (note->trap == number && note->record_hash == hash)
				return note;
		}
		if (is_settled || (!pauser_is_alive(p) && position == board->written))
			return NULL;
	}
}

static const struct pause_note *find_note(struct pauses *p, const struct live_trap *trap,
					  const struct record *record)
{
	if (!p->setup.points[trap->number])
		return NULL;
	return await_note(p, trap->number, pause_record_hash(trap, record->raw), record);
}

enum value_status pauses_watched(struct pauses *p, const struct watchpoint *w,
				 const struct record *record, uint64_t next, uint8_t *to)
{
	const struct pause_note *note =
		await_note(p, (uint32_t)(p->setup.n_traps + index_of_watch(p, w)),
			   pause_watch_hash(record->address, next), record);

	if (!note)
		return VALUE_NOT_PAUSED;

	const uint8_t *status = (const uint8_t *)(note + 1); /* the value follows it */
	memcpy(to, status + 1, w->size);
	return (enum value_status) * status;
}

static struct bytes snapshot_in(const struct pause_note *note)
{
	return (struct bytes){ .at = (const uint8_t *)(note + 1), .n = note->snapshot_size };
}

void pauses_keep_entry(struct pauses *p, const struct live_trap *trap, const struct record *record,
		       const struct pauses_call *call)
{
	const struct pause_point *point = p->setup.points[trap->number];
	const struct pause_note *note =
		point && point->reads_at_entry ? find_note(p, trap, record) : NULL;
	uint64_t key[] = { call->frame, (uint64_t)call->pid << 32 | call->probe };

	if (!note)
		return;
	if (p->entry_bytes > MOST_ENTRY_BYTES)
		forget_entries(p);

	void **slot = hash_put(&p->entries, key, sizeof(key));
	struct pauses_entry *kept = *slot;
	size_t size = note->snapshot_size;
	p->entry_bytes += kept ? size - kept->size : size + 2 * sizeof(struct hash_entry);
	kept = *slot = heap_resize(kept, sizeof(*kept) + size);
	*kept = (struct pauses_entry){ .time = call->time,
				       .held_ns = note->resumed_at - call->time,
				       .size = size };
	memcpy(kept->bytes, note + 1, size);
}

/* What the finish takes for its process. */
struct replay {
	struct thread_snapshot snapshot; /* first, for snapshot_reader */
	const struct finish_input *given;
};

static const char *function_at(void *process, uint64_t address)
{
	const struct replay *replay = process;

	return replay->given->function_at(replay->given->process, address);
}

const struct value *pauses_finish(struct pauses *p, const struct live_probe *probe,
				  const struct live_trap *trap, const struct record *record,
				  const struct pauses_call *call, struct finish_input input,
				  uint64_t *held_ns)
{
	const struct pause_point *point = trap ? p->setup.points[trap->number] : NULL;
	const struct pause_note *note =
		point && point->reads_at_hit ? find_note(p, trap, record) : NULL;
	struct finish_input given = input;
	struct replay now = { .snapshot.if_absent = trap ? VALUE_NOT_PAUSED : VALUE_ENTRY_NOT_SEEN,
			      .given = &given };
	struct thread_snapshot entry = { .if_absent = VALUE_NOT_PAUSED };

	*held_ns = 0;
	if (note)
		now.snapshot.taken = snapshot_in(note);
	if (call) {
		uint64_t key[] = { call->frame, (uint64_t)call->pid << 32 | call->probe };
		const struct pauses_entry *kept = hash_get(&p->entries, key, sizeof(key));

		if (kept && kept->time == call->time) {
			entry.taken = (struct bytes){ .at = kept->bytes, .n = kept->size };
			*held_ns = kept->held_ns;
		}
	}
	input.process = &now;
	input.process_at_entry = call ? &entry : NULL;
	input.function_at = function_at;
	input.reader = &snapshot_reader;
	return finish_run(probe->finish, &input);
}

/* ---- In the supervisor ---- */

/* Its death lets every thread go. Gives the time until the next look. */
static uint64_t check_pauser(struct pauses *p)
{
	uint64_t heartbeat = p->setup.board->heartbeat, now = clock_now_ns();
	uint64_t due = heartbeat + PAUSE_TICK_NS + p->head->limit_ns;
	int pauser = p->head->pauser;

	if (!pauser || pauser == p->head->killed || p->setup.board->settled_until == UINT64_MAX)
		return UINT64_MAX;
	if (now < due)
		return due - now;

	char state = tracee_status(p->setup.board->tracer).state;
	bool is_blocked = state == 'D' || state == 't' || state == 'T';
	if ((is_blocked && p->blocked_heartbeat == heartbeat) || now > due + STARVED_NS) {
		p->head->killed = pauser;
		kill(pauser, SIGKILL);
	} else {
		kill(pauser, SIGCONT);
	}
	p->blocked_heartbeat = is_blocked ? heartbeat : 0;
	return SECOND_LOOK_NS;
}

uint64_t pauses_patrol(struct pauses *p, const struct supervisor *s)
{
	for (size_t i = 0; i < p->head->n_events; i++) {
		uint64_t config = p->setup.events[i].config;

		if (config && !supervisor_is_armed(s, config))
			atomic_compare_exchange_strong(&p->setup.events[i].config, &config, 0);
	}
	for (size_t i = 0; i < p->setup.n_watches; i++)
		p->setup.board->is_watching[i] = supervisor_is_armed(s, p->setup.watches[i].config);
	return check_pauser(p);
}

uint64_t pauses_take_cost(struct pauses *p, uint32_t probe, bool of_starts)
{
	struct pause_cost *cost = &p->setup.costs[probe];
	_Atomic uint64_t *ns = of_starts ? &cost->starting_ns : &cost->held_ns;

	return *ns ? atomic_exchange(ns, 0) : 0;
}
