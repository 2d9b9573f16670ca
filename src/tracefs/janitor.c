#include "tracefs/janitor.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/notice.h"
#include "host/proc.h"

/* A killed run's events stay busy until the kernel has closed them all, one after another. */
#define JANITOR_PATIENCE_NS (300 * NS_PER_SECOND)
#define PATIENCE_NS NS_PER_SECOND
#define RETRY_MS 20

static bool parse_group(const char *group, struct process_identity *who)
{
	uint64_t numbers[3];

	if (!str_starts(group, "vartap"))
		return false;
	group += strlen("vartap");
	for (size_t i = 0; i < COUNT(numbers); i++) {
		size_t digits = *group == '_' ? strspn(group + 1, "0123456789") : 0;

		if (!digits)
			return false;
		numbers[i] = strtoull(group + 1, NULL, 10);
		group += 1 + digits;
	}
	*who = (struct process_identity){ .pid_namespace = numbers[0],
					  .pid = (uint32_t)numbers[1],
					  .start_ticks = numbers[2] };
	return !*group && numbers[1] <= INT32_MAX;
}

bool janitor_is_group(const char *group)
{
	struct process_identity who;

	return parse_group(group, &who);
}

/* One deletion of many events: those of `group`, or with NULL those of every dead run. */
struct removal {
	struct tracefs *tracefs;
	const char *group;
	uint64_t patience_ns;
	struct arena *arena;
	struct strings *removed;
};

static bool is_doomed(const struct removal *r, const char *group)
{
	struct process_identity who;

	if (r->group)
		return str_equal(group, r->group);
	return parse_group(group, &who) && proc_is_dead(&who);
}

/* Keeps one line for each event that is to go. */
static void keep_doomed(const struct removal *r, struct tracefs_probe_list *probes)
{
	struct hash seen = { 0 };
	const char *judged = "";
	bool doomed = false;
	size_t kept = 0;

	for (size_t i = 0; i < probes->n; i++) {
		struct tracefs_probe probe = probes->at[i];

		if (!str_equal(judged, probe.group))
			doomed = is_doomed(r, probe.group);
		judged = probe.group;
		if (!doomed)
			continue;

		char *key = arena_printf(r->arena, "%s:%s", probe.group, probe.name);
		void **slot = hash_put_str(&seen, key);
		if (!*slot)
			probes->at[kept++] = probe;
		*slot = key;
	}
	probes->n = kept;
	hash_free(&seen);
}

/* Keeps those that could not be deleted, and says whether trying again may help. */
static bool delete_once(const struct removal *r, struct tracefs_probe_list *probes)
{
	bool busy = false;
	size_t kept = 0;

	for (size_t i = 0; i < probes->n; i++) {
		struct tracefs_probe probe = probes->at[i];
		int code = tracefs_try_delete(r->tracefs, probe.group, probe.name);

		busy |= code == EBUSY;
		if (code && code != ENOENT)
			probes->at[kept++] = probe;
		else if (!code && r->removed)
			*ARENA_PUSH(r->arena, r->removed) =
				arena_printf(r->arena, "%s:%s", probe.group, probe.name);
	}
	probes->n = kept;
	return busy;
}

static bool remove_events(const struct removal *r, struct err *e)
{
	struct tracefs_probe_list probes = { 0 };
	uint64_t started = clock_now_ns();

	if (!tracefs_list(r->tracefs, r->arena, &probes, e))
		return false;
	keep_doomed(r, &probes);
	while (delete_once(r, &probes) && clock_now_ns() - started < r->patience_ns)
		poll(NULL, 0, RETRY_MS);
	for (size_t i = 0; i < probes.n; i++)
		if (!tracefs_delete(r->tracefs, probes.at[i].group, probes.at[i].name, e) &&
		    e->kind != ERR_NOT_FOUND)
			return false;
	return true;
}

static bool remove_unreported(struct tracefs *t, const char *group, uint64_t patience_ns,
			      struct err *e)
{
	struct arena a = { 0 };
	bool ok = remove_events(&(struct removal){ t, group, patience_ns, &a, NULL }, e);

	arena_free(&a);
	return ok;
}

bool janitor_sweep(struct tracefs *t, struct arena *a, struct strings *removed, struct err *e)
{
	return remove_events(&(struct removal){ t, NULL, PATIENCE_NS, a, removed }, e);
}

static void close_all_but(int one, int other)
{
	struct arena a = { 0 };
	struct id_list open_now = { 0 };

	proc_own_descriptors(&a, &open_now);
	for (size_t i = 0; i < open_now.n; i++)
		if ((int)open_now.at[i] != one && (int)open_now.at[i] != other)
			close((int)open_now.at[i]);
	arena_free(&a);
}

/* It runs with every signal blocked. The end of `line` is the end of the run, however that came. */
static _Noreturn void run_janitor(const struct janitor *s, int line)
{
	struct err ignored;
	char byte = 0;

	setsid();
	prctl(PR_SET_NAME, "vartap-janitor");
	close_all_but(line, s->tracefs->dir);
	if (chdir("/") != 0 || write(line, &byte, 1) != 1)
		_exit(1);
	while (read(line, &byte, 1) < 0 && errno == EINTR)
		continue;
	_exit(!remove_unreported(s->tracefs, s->group, JANITOR_PATIENCE_NS, &ignored));
}

static bool start_janitor(struct janitor *s, struct err *e)
{
	sigset_t all, before;
	int ends[2];
	char byte;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return err_errno(e, errno, "cannot start the clean-up process");
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);

	pid_t pid = fork();
	int code = pid < 0 ? errno : ECHILD;
	if (pid == 0) {
		close(ends[0]);
		run_janitor(s, ends[1]);
	}
	close(ends[1]);

	/* No probe is made until the janitor has left our process group. */
	bool ready = pid > 0 && read(ends[0], &byte, 1) == 1;
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (!ready) {
		close(ends[0]);
		return err_errno(e, code, "cannot start the clean-up process");
	}
	s->janitor_pid = pid;
	s->janitor_pipe = ends[0];
	return true;
}

bool janitor_open(struct janitor *s, struct tracefs *t, struct err *e)
{
	struct err ignored;

	*s = (struct janitor){ .tracefs = t, .janitor_pipe = -1 };
	tracefs_own_group(s->group);
	if (!tracefs_check_writable(t, e))
		return false;
	remove_unreported(t, NULL, 0, &ignored);
	return start_janitor(s, e);
}

void janitor_close(struct janitor *s)
{
	struct err e;

	if (s->janitor_pid <= 0)
		return;

	bool gone = remove_unreported(s->tracefs, s->group, PATIENCE_NS, &e);
	if (gone) {
		kill(s->janitor_pid, SIGKILL);
		while (waitpid(s->janitor_pid, NULL, 0) < 0 && errno == EINTR)
			continue;
	} else {
		notice_warning("%s; 'vartap clean' removes it once it is free", e.cause);
	}
	close(s->janitor_pipe);
	s->janitor_pid = 0;
}
