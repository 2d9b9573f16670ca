/* supervisor.c - the process that owns a run's armed probes.
 *
 * A breakpoint stays until the last descriptor of its perf event is closed; disabling the event is
 * not enough. So the supervisor must be able to close descriptors that the main process is using.
 * It is a fork that shares the descriptor table. It opens each event when the main process asks,
 * and disarms one by putting a useless descriptor in its place with dup3(), so that the number is
 * not reused behind the main process's back.
 *
 * The very last close of a uprobe event takes about 50 ms, under a lock that every other close
 * needs. So each event is also held open on a thread that has exited. Disarming is then never the
 * last close, and takes microseconds a site. The last one comes later, in a process that has no
 * fatal signal pending, which could make the kernel leave a breakpoint behind.
 *
 * The main process asks through one mailbox in shared memory, and waits for each answer. */
#include "perf/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "host/launch.h"
#include "host/proc.h"
#include "host/signals.h"

/* Without "vartap" in it, so that `pkill -9 vartap` spares it. */
#define PROCESS_NAME "vt-supervisor"
#define ROUND_NS (20 * NS_PER_MS)
#define STOPPED_ROUNDS 6 /* strace stops the main process too, but only briefly */
#define WATCHED_SLOTS 8192
#define WATCHED_PER_ROUND 64
#define READINGS_A_CALL 256
#define LIFE_CHECK_MS 50

enum call_kind {
	CALL_HELLO,
	CALL_OPEN,
	CALL_CLOSE,
	CALL_RELEASE,
	CALL_DISARMING,
	CALL_READING,
	CALL_MESSAGE,
	CALL_QUIT,
};

struct supervised_fd {
	int fd, tid;
	bool is_shortcut, has_reading;
	struct perf_reading reading;
	uint64_t cpu_ns; /* of a meter */
};

struct mailbox {
	enum call_kind kind;
	struct supervised_open open;
	uint32_t owner;
	uint64_t config;
	int fd, error;
	struct disarming disarming;
	struct supervised_fd readings[READINGS_A_CALL]; /* from `fd` on */
	size_t n_readings;
	_Alignas(8) uint8_t message[SUPERVISOR_MESSAGE_BYTES];
};

/* The shared memory. */
struct board {
	/* The main process writes these. */
	_Atomic uint64_t deadline;
	_Atomic uint32_t command, n_calls;
	volatile sig_atomic_t signal;
	_Atomic uint32_t watched[WATCHED_SLOTS]; /* pids, open-addressed; the supervisor clears */

	/* The supervisor writes these. */
	_Atomic uint32_t news;
	_Atomic enum disarm_cause ban; /* why nothing may be armed now */

	struct mailbox mailbox;
};

struct supervised {
	enum supervised_kind kind;
	struct perf_event_attr attr;
	struct disarming disarming;
	struct {
		struct supervised_fd *at;
		size_t n, cap;
	} fds;
	size_t next_read;
};

/* A process's tracer as last seen. */
struct tracer_sighting {
	uint32_t pid, tracer;
};

/* Each process has a copy. */
struct supervisor {
	struct board *board;
	struct supervisor_duty duty;
	pid_t main_pid, pid;
	int call_bell, answer_bell, placeholder, main_stat;
	bool is_gone, is_dismissed;
	size_t next_reading; /* in the mailbox */

	/* Only the supervisor uses the rest. */
	struct arena arena;
	struct {
		struct supervised *at;
		size_t n, cap;
	} owners;
	struct hash holders; /* config -> int, a descriptor */
	uint32_t n_calls_seen;
	unsigned stopped_rounds;
	struct tracer_sighting *sightings; /* by slot */
	size_t next_slot;
	uint32_t debugged;
	bool bars_shortcuts;
};

/* ---- The supervisor: arming and disarming ---- */

static bool is_armed(const struct supervised *o)
{
	return o->kind == SUPERVISED_UPROBE && o->fds.n && !o->disarming.cause;
}

/* An event on every task goes last: while it is open, closing the others changes no code. */
static void close_descriptors(struct supervised *o, int placeholder)
{
	for (int is_last = 0; is_last < 2; is_last++) {
		for (size_t i = 0; i < o->fds.n; i++) {
			if ((o->fds.at[i].tid < 0) != is_last)
				continue;
			if (placeholder >= 0)
				dup3(placeholder, o->fds.at[i].fd, O_CLOEXEC);
			else
				close(o->fds.at[i].fd);
		}
	}
}

static void announce(struct supervisor *s, struct supervised *o, enum disarm_cause cause)
{
	o->disarming = (struct disarming){ cause, s->debugged, clock_now_ns() };
	s->board->news++;
}

static void disable(const struct supervised *o)
{
	for (size_t i = 0; i < o->fds.n; i++)
		perf_enable(o->fds.at[i].fd, false);
}

static bool read_descriptor(const struct supervised *o, int fd, struct perf_reading *out)
{
	uint64_t id = 0;

	return (!(o->attr.read_format & PERF_FORMAT_GROUP) || perf_id(fd, &id)) &&
	       perf_read(fd, o->attr.read_format, id, out);
}

static void disarm(struct supervisor *s, struct supervised *o, enum disarm_cause cause)
{
	announce(s, o, cause);
	disable(o);
	for (size_t i = 0; i < o->fds.n; i++) {
		struct supervised_fd *d = &o->fds.at[i];

		d->has_reading = read_descriptor(o, d->fd, &d->reading);
	}
	close_descriptors(o, s->placeholder);
}

static void disarm_all(struct supervisor *s, enum disarm_cause cause)
{
	s->board->ban = cause;
	/* The first owners give what a hit needs to be understood, so they stop last. */
	for (size_t i = s->owners.n; cause == DISARM_END && i--;)
		disable(&s->owners.at[i]);
	for (size_t i = 0; i < s->owners.n; i++)
		if (is_armed(&s->owners.at[i]))
			disarm(s, &s->owners.at[i], cause);
}

bool supervisor_is_armed(const struct supervisor *s, uint64_t config)
{
	for (size_t i = 0; i < s->owners.n; i++)
		if (is_armed(&s->owners.at[i]) && s->owners.at[i].attr.config == config)
			return true;
	return false;
}

void supervisor_disarm(struct supervisor *s, uint64_t config, enum disarm_cause cause)
{
	for (size_t i = 0; i < s->owners.n; i++)
		if (is_armed(&s->owners.at[i]) && s->owners.at[i].attr.config == config)
			disarm(s, &s->owners.at[i], cause);
}

void supervisor_drop_shortcuts(struct supervisor *s)
{
	s->bars_shortcuts = true;
	for (const struct supervised *o = s->owners.at; o < s->owners.at + s->owners.n; o++)
		for (size_t i = 0; i < o->fds.n; i++)
			if (o->fds.at[i].is_shortcut)
				dup3(s->placeholder, o->fds.at[i].fd, O_CLOEXEC);
}

uint64_t supervisor_count(const struct supervisor *s, uint64_t config)
{
	struct perf_reading reading;
	uint64_t sum = 0;

	for (const struct supervised *o = s->owners.at; o < s->owners.at + s->owners.n; o++)
		for (size_t i = 0; is_armed(o) && o->attr.config == config && i < o->fds.n; i++)
			sum += read_descriptor(o, o->fds.at[i].fd, &reading) ? reading.count : 0;
	return sum;
}

struct holder {
	struct perf_event_attr attr;
	int fd;
};

static void *open_holder(void *holder)
{
	struct holder *h = holder;

	h->fd = perf_open(&h->attr, 0, -1, -1, false);
	return NULL;
}

/* On the supervisor itself, the holder would put breakpoints into its view of the probed file. If
 * it cannot be opened, neither can the event, and that failure is the one to report. */
static void hold(struct supervisor *s, const struct perf_event_attr *attr)
{
	struct holder h = { .attr = perf_dummy_attr(), .fd = -1 };
	pthread_t thread;

	if (hash_get_u64(&s->holders, attr->config))
		return;
	h.attr.type = attr->type;
	h.attr.config = attr->config;
	h.attr.flags |= PERF_ATTR_ENABLE_ON_EXEC;
	if (pthread_create(&thread, NULL, open_holder, &h) == 0)
		pthread_join(thread, NULL);
	if (h.fd >= 0)
		*hash_put_u64(&s->holders, attr->config) =
			arena_copy(&s->arena, &h.fd, sizeof(h.fd));
}

static void release(struct supervisor *s, uint64_t config)
{
	const int *fd = hash_remove_u64(&s->holders, config);

	if (fd)
		close(*fd);
}

static void release_all(struct supervisor *s)
{
	const struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(&s->holders, &position));)
		close(*(const int *)entry->value);
	hash_free(&s->holders);
}

static struct supervised *owner_of(struct supervisor *s, uint32_t owner)
{
	while (s->owners.n <= owner)
		(void)ARENA_PUSH(&s->arena, &s->owners);
	return &s->owners.at[owner];
}

static int open_supervised(struct supervisor *s, const struct supervised_open *r)
{
	struct supervised *o = owner_of(s, r->owner);

	o->kind = r->kind;
	o->attr = r->attr.read_format || !o->fds.n ? r->attr : o->attr; /* a keeper has no format */
	if (r->kind == SUPERVISED_UPROBE && s->board->ban && !o->disarming.cause)
		announce(s, o, s->board->ban);
	if (o->disarming.cause || (r->is_shortcut && s->bars_shortcuts)) {
		errno = ECANCELED;
		return -1;
	}
	if (r->kind == SUPERVISED_UPROBE && r->attr.type == PERF_TYPE_TRACEPOINT)
		hold(s, &r->attr);

	int fd = perf_open(&r->attr, r->tid, r->cpu, r->leader, r->is_cgroup);
	if (fd >= 0)
		*ARENA_PUSH(&s->arena, &o->fds) = (struct supervised_fd){
			.fd = fd, .tid = r->is_cgroup ? -1 : r->tid, .is_shortcut = r->is_shortcut
		};
	return fd;
}

static void close_supervised(struct supervised *o)
{
	close_descriptors(o, -1);
	o->fds.n = 0;
}

/* The main process asks in the order of opening, so the search starts where the last one ended. */
static void copy_readings(struct supervised *o, struct mailbox *m)
{
	m->n_readings = 0;
	for (size_t tried = 0; tried < o->fds.n && !m->n_readings; tried++) {
		size_t first = o->next_read++ % o->fds.n;

		if (o->fds.at[first].fd != m->fd)
			continue;
		m->n_readings = MIN(o->fds.n - first, READINGS_A_CALL);
		memcpy(m->readings, o->fds.at + first, m->n_readings * sizeof(*m->readings));
	}
}

struct meter_reading supervisor_meter(struct supervisor *s)
{
	struct meter_reading sum = { 0 };
	uint64_t most = 0;

	for (struct supervised *o = s->owners.at; o < s->owners.at + s->owners.n; o++) {
		for (size_t i = 0; o->kind == SUPERVISED_METER && i < o->fds.n; i++) {
			struct supervised_fd *d = &o->fds.at[i];
			uint64_t count_and_time[2];

			if (read(d->fd, count_and_time, sizeof(count_and_time)) <= 0)
				continue;
			sum.has_faults = !(o->attr.flags & PERF_ATTR_EXCLUDE_KERNEL);
			sum.faults += count_and_time[0];
			sum.cpu_ns += count_and_time[1];
			if (d->tid > 0 && count_and_time[1] - d->cpu_ns > most) {
				most = count_and_time[1] - d->cpu_ns;
				sum.busiest_tid = (uint32_t)d->tid;
			}
			d->cpu_ns = count_and_time[1];
		}
	}
	return sum;
}

/* ---- The supervisor: what it looks out for ---- */

static bool shows_stopped(int stat_fd)
{
	char text[128] = "";
	const char *end_of_name =
		pread(stat_fd, text, sizeof(text) - 1, 0) > 0 ? strrchr(text, ')') : NULL;

	return end_of_name && (end_of_name[2] == 'T' || end_of_name[2] == 't');
}

static bool command_is_stopped(const struct supervisor *s)
{
	struct arena a = { 0 };
	int fd = open(arena_printf(&a, "/proc/%u/stat", (unsigned)s->board->command),
		      O_RDONLY | O_CLOEXEC);
	bool is_stopped = fd >= 0 && shows_stopped(fd);

	if (fd >= 0)
		close(fd);
	arena_free(&a);
	return is_stopped;
}

static bool main_is_stopped(struct supervisor *s)
{
	bool has_called = s->n_calls_seen != s->board->n_calls;

	s->n_calls_seen = s->board->n_calls;
	if (has_called || !shows_stopped(s->main_stat) ||
	    (s->board->command && command_is_stopped(s)))
		s->stopped_rounds = 0;
	else
		s->stopped_rounds++;
	return s->stopped_rounds >= STOPPED_ROUNDS;
}

/* The slot that has the process, or else a free one near its place. A full table forgets one. */
static _Atomic uint32_t *watched_slot(struct board *board, uint32_t pid)
{
	_Atomic uint32_t *chosen = &board->watched[pid % WATCHED_SLOTS];

	for (uint32_t step = 8; step--;) {
		_Atomic uint32_t *slot = &board->watched[(pid + step) % WATCHED_SLOTS];

		if (*slot == pid)
			return slot;
		chosen = *slot ? chosen : slot;
	}
	return chosen;
}

/* vartap's own tracing does not count, nor that of one watched process by another. */
static bool is_stranger(struct supervisor *s, uint32_t tracer)
{
	uint64_t pid = tracer;

	if (!tracer || !proc_status(tracer, "Tgid:", 10, &pid))
		return false;
	return pid != (uint32_t)s->main_pid && pid != (uint32_t)getpid() &&
	       *watched_slot(s->board, (uint32_t)pid) != pid;
}

static bool contains_any(const char *text, const char *const *words)
{
	while (*words && !strstr(text, *words))
		words++;
	return *words;
}

/* Some programs always run under a tracer, such as a sandbox, which sets no breakpoints. That is
 * older than they are, and does not hold their memory open. */
static bool seems_to_debug(struct supervisor *s, uint32_t tracer, uint32_t traced, bool is_new)
{
	static const char *const debuggers[] = { "gdb", "lldb", "dlv", "ltrace", NULL };
	static const char *const onlookers[] = { "strace", "vt-", "vartap", NULL };
	uint64_t pid;
	char comm[16];

	if (!tracer || !proc_status(tracer, "Tgid:", 10, &pid) || !proc_comm((uint32_t)pid, comm))
		return false;
	if (contains_any(comm, debuggers))
		return true;
	return is_new && !contains_any(comm, onlookers) && is_stranger(s, tracer) &&
	       (proc_is_younger((uint32_t)pid, traced) ||
		proc_has_memory_open((uint32_t)pid, traced));
}

static bool is_debugged(struct supervisor *s, size_t slot, uint32_t pid)
{
	struct tracer_sighting before = s->sightings[slot];
	uint64_t tracer;

	if (!proc_status(pid, "TracerPid:", 10, &tracer)) {
		atomic_compare_exchange_strong(&s->board->watched[slot], &pid, 0);
		return false;
	}
	s->sightings[slot] = (struct tracer_sighting){ pid, (uint32_t)tracer };
	return seems_to_debug(s, (uint32_t)tracer, pid, before.pid != pid) ||
	       (before.pid == pid && tracer != before.tracer && is_stranger(s, (uint32_t)tracer));
}

/* A debugger would save our breakpoint as the original byte, and put it back after we are gone. */
static bool debugger_is_attached(struct supervisor *s)
{
	uint64_t tracer;

	if (s->debugged && !(proc_status(s->debugged, "TracerPid:", 10, &tracer) && tracer))
		s->debugged = 0;
	for (size_t slots = 0, looks = 0;
	     !s->debugged && slots < WATCHED_SLOTS && looks < WATCHED_PER_ROUND; slots++) {
		size_t slot = s->next_slot++ % WATCHED_SLOTS;
		uint32_t pid = atomic_load_explicit(&s->board->watched[slot], memory_order_relaxed);

		looks += pid != 0;
		if (pid && is_debugged(s, slot, pid))
			s->debugged = pid;
	}
	return s->debugged;
}

static bool is_inherited_probe(const struct supervised *o)
{
	return is_armed(o) && o->attr.type == PERF_TYPE_TRACEPOINT &&
	       o->attr.flags & PERF_ATTR_INHERIT;
}

bool supervisor_sees_fork(const struct supervisor *s)
{
	bool is_copied = false;

	for (size_t i = 0; i < s->owners.n; i++)
		is_copied |= is_inherited_probe(&s->owners.at[i]);
	for (size_t slot = 0, looks = 0;
	     is_copied && slot < WATCHED_SLOTS && looks < WATCHED_PER_ROUND; slot++) {
		uint32_t pid = atomic_load_explicit(&s->board->watched[slot], memory_order_relaxed);

		looks += pid != 0;
		if (pid && proc_waits_in_fork(pid))
			return true;
	}
	return false;
}

static void look_around(struct supervisor *s)
{
	bool has_debugger = debugger_is_attached(s);

	if (s->board->ban != DISARM_END) {
		if (main_is_stopped(s))
			disarm_all(s, DISARM_STOPPED);
		else if (has_debugger)
			disarm_all(s, DISARM_DEBUGGER);
		else
			s->board->ban = DISARM_NONE;
	}
	/* Until an event's last close, the kernel takes any trap at its sites for its own, and the
	 * debugger's breakpoints there would never stop the program. */
	if (has_debugger)
		release_all(s);
}

/* ---- The supervisor: its life ---- */

static void answer(struct supervisor *s, struct mailbox *m)
{
	switch (m->kind) {
	case CALL_OPEN:
		m->fd = open_supervised(s, &m->open);
		m->error = errno;
		break;
	case CALL_CLOSE:
		close_supervised(owner_of(s, m->owner));
		break;
	case CALL_RELEASE:
		release(s, m->config);
		break;
	case CALL_DISARMING:
		m->disarming = owner_of(s, m->owner)->disarming;
		break;
	case CALL_READING:
		copy_readings(owner_of(s, m->owner), m);
		break;
	case CALL_MESSAGE:
		s->duty.receive(s->duty.context, m->message);
		break;
	case CALL_HELLO:
	case CALL_QUIT:
		break;
	}
}

static bool is_rung(int bell, uint64_t wait_ns)
{
	struct timespec wait = { .tv_sec = (time_t)(wait_ns / NS_PER_SECOND),
				 .tv_nsec = (long)(wait_ns % NS_PER_SECOND) };
	eventfd_t count;

	return ppoll(&(struct pollfd){ .fd = bell, .events = POLLIN }, 1, &wait, NULL) > 0 &&
	       eventfd_read(bell, &count) == 0;
}

/* Does what is due, and gives the time at which more will be. */
static uint64_t keep_watch(struct supervisor *s, uint64_t *next_look, uint64_t *next_patrol)
{
	uint64_t deadline = s->board->deadline;

	if (s->board->ban != DISARM_END && (s->board->signal || clock_now_ns() >= deadline))
		disarm_all(s, DISARM_END);
	if (clock_now_ns() >= *next_look) {
		look_around(s);
		*next_look = clock_now_ns() + ROUND_NS;
	}
	if (s->board->ban == DISARM_END)
		return *next_look;
	if (clock_now_ns() >= *next_patrol) {
		uint64_t rest = s->duty.patrol(s->duty.context, s);

		*next_patrol = clock_now_ns() + rest;
	}
	return MIN(deadline, MIN(*next_look, *next_patrol));
}

/* False if the main process died without saying goodbye. */
static bool serve(struct supervisor *s)
{
	uint64_t next_look = 0, next_patrol = s->duty.patrol ? 0 : UINT64_MAX;

	while (getppid() == s->main_pid) {
		uint64_t due = keep_watch(s, &next_look, &next_patrol), now = clock_now_ns();

		if (!is_rung(s->call_bell, due - MIN(due, now)))
			continue;
		if (s->board->mailbox.kind == CALL_QUIT)
			return true;
		answer(s, &s->board->mailbox);
		eventfd_write(s->answer_bell, 1);
	}
	return false;
}

/* Where the scheduler shares the CPUs among sessions, only the session's niceness counts. */
static void raise_priority(void)
{
	int session = open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC);

	setpriority(PRIO_PROCESS, 0, -20);
	if (session < 0)
		return;
	file_write_all(session, "-20", strlen("-20"));
	close(session);
}

/* `pkill -f` and `ps` go by the command line, which is the memory of the original arguments. */
static void take_own_name(struct supervisor *s)
{
	size_t size;

	prctl(PR_SET_NAME, PROCESS_NAME);
	if (file_read(&s->arena, "/proc/self/cmdline", SIZE_MAX / 2, &size) && size)
		strncpy(program_invocation_name, PROCESS_NAME, size - 1);
}

/* It runs with every signal blocked, in a session of its own. */
static _Noreturn void supervise(struct supervisor *s)
{
	take_own_name(s);
	if (setsid() >= 0)
		raise_priority();
	s->sightings = arena_array(&s->arena, WATCHED_SLOTS, sizeof(*s->sightings));

	bool is_orphaned = !serve(s);
	for (size_t i = 0; i < s->owners.n; i++)
		if (is_armed(&s->owners.at[i]))
			close_supervised(&s->owners.at[i]);
	/* Whoever reads vartap's output is waiting for its end. */
	for (int fd = STDIN_FILENO; is_orphaned && fd <= STDERR_FILENO; fd++)
		dup2(s->placeholder, fd);
	for (size_t i = 0; i < s->owners.n; i++)
		close_supervised(&s->owners.at[i]);
	release_all(s);
	if (s->duty.finish)
		s->duty.finish(s->duty.context, is_orphaned);
	_exit(0);
}

/* ---- The main process ---- */

bool supervisor_is_gone(struct supervisor *s)
{
	s->is_gone = s->is_gone || waitpid(s->pid, NULL, WNOHANG) != 0;
	return s->is_gone;
}

/* NULL if the supervisor is gone. */
static const struct mailbox *call(struct supervisor *s, enum call_kind kind)
{
	if (s->is_dismissed)
		return NULL;
	s->board->mailbox.kind = kind;
	s->board->n_calls++;
	eventfd_write(s->call_bell, 1);
	while (!s->is_gone) {
		if (is_rung(s->answer_bell, LIFE_CHECK_MS * NS_PER_MS))
			return &s->board->mailbox;
		supervisor_is_gone(s);
	}
	return NULL;
}

static void free_supervisor(struct supervisor *s)
{
	const int fds[] = { s->call_bell, s->answer_bell, s->placeholder, s->main_stat };

	for (size_t i = 0; i < COUNT(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	signals_share(NULL);
	if (s->board != MAP_FAILED)
		munmap(s->board, sizeof(*s->board));
	free(s);
}

static bool fork_supervisor(struct supervisor *s)
{
	sigset_t all, before;

	s->board->deadline = UINT64_MAX;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	s->pid = (pid_t)syscall(SYS_clone, (long)(CLONE_FILES | SIGCHLD), 0L, 0L, 0L, 0L);
	if (s->pid == 0)
		supervise(s);

	/* Nothing may be armed until it has left our process group. */
	bool is_ready = s->pid > 0 && call(s, CALL_HELLO);
	int code = errno;
	sigprocmask(SIG_SETMASK, &before, NULL);
	errno = code;
	return is_ready;
}

struct supervisor *supervisor_start(struct supervisor_duty duty, struct err *e)
{
	struct supervisor *s = heap_alloc(sizeof(*s));

	*s = (struct supervisor){
		.duty = duty,
		.main_pid = getpid(),
		.main_stat = open("/proc/self/stat", O_RDONLY | O_CLOEXEC),
		.board = mmap(NULL, sizeof(*s->board), PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0),
		.call_bell = eventfd(0, EFD_CLOEXEC),
		.answer_bell = eventfd(0, EFD_CLOEXEC),
		.placeholder = open("/", O_PATH | O_CLOEXEC),
	};
	/* The supervisor opens the events, so its limit on descriptors is the one that counts. */
	launch_raise_own_limits();
	if (s->board == MAP_FAILED || s->call_bell < 0 || s->answer_bell < 0 ||
	    s->placeholder < 0 || !fork_supervisor(s)) {
		err_format_errno(e, errno, "cannot start the supervisor");
		free_supervisor(s);
		return NULL;
	}
	signals_share(&s->board->signal);
	return s;
}

void supervisor_dismiss(struct supervisor *s)
{
	s->is_dismissed = true;
	s->board->mailbox.kind = CALL_QUIT;
	eventfd_write(s->call_bell, 1);
}

void supervisor_stop(struct supervisor *s)
{
	if (!s)
		return;
	supervisor_dismiss(s);
	while (!s->is_gone && waitpid(s->pid, NULL, 0) < 0 && errno == EINTR)
		continue;
	free_supervisor(s);
}

int supervisor_pid(const struct supervisor *s)
{
	return s->pid;
}

int supervisor_open(struct supervisor *s, const struct supervised_open *request)
{
	s->board->mailbox.open = *request;

	const struct mailbox *m = call(s, CALL_OPEN);
	errno = m ? m->error : ECHILD;
	return m ? m->fd : -1;
}

bool supervisor_close(struct supervisor *s, uint32_t owner)
{
	s->board->mailbox.owner = owner;
	return call(s, CALL_CLOSE) != NULL;
}

void supervisor_release(struct supervisor *s, uint64_t config)
{
	s->board->mailbox.config = config;
	call(s, CALL_RELEASE);
}

uint32_t supervisor_news(const struct supervisor *s)
{
	return s->board->news;
}

struct disarming supervisor_disarming(struct supervisor *s, uint32_t owner)
{
	s->board->mailbox.owner = owner;
	return s->board->news && call(s, CALL_DISARMING) ? s->board->mailbox.disarming
							 : (struct disarming){ 0 };
}

bool supervisor_last_reading(struct supervisor *s, uint32_t owner, int fd, struct perf_reading *out)
{
	struct mailbox *m = &s->board->mailbox;
	bool has_come = m->kind == CALL_READING && m->owner == owner &&
			s->next_reading < m->n_readings && m->readings[s->next_reading].fd == fd;

	if (!has_come) {
		m->owner = owner;
		m->fd = fd;
		s->next_reading = 0;
		if (!call(s, CALL_READING) || !m->n_readings)
			return false;
	}
	*out = m->readings[s->next_reading].reading;
	return m->readings[s->next_reading++].has_reading;
}

bool supervisor_allows_arming(const struct supervisor *s)
{
	return !s->board->ban;
}

void supervisor_end_at(struct supervisor *s, uint64_t time)
{
	s->board->deadline = time;
}

bool supervisor_has_ended(const struct supervisor *s)
{
	return s->board->ban == DISARM_END;
}

void supervisor_watch(struct supervisor *s, uint32_t pid)
{
	_Atomic uint32_t *slot = watched_slot(s->board, pid);

	if (pid && *slot != pid)
		*slot = pid;
}

void supervisor_note_command(struct supervisor *s, uint32_t pid)
{
	s->board->command = pid;
}

void supervisor_send(struct supervisor *s, const void *message, size_t size)
{
	memcpy(s->board->mailbox.message, message, size);
	call(s, CALL_MESSAGE);
}
