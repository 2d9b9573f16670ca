#include "kernel/launch.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernel/interrupt.h"

#define READER_NICENESS (-15)
#define MANY_DESCRIPTORS (1 << 20) /* the kernel's default ceiling */

static const int raised_limits[] = { RLIMIT_NOFILE, RLIMIT_MEMLOCK };

static struct {
	bool has_limits, has_niceness;
	struct rlimit limits[COUNT(raised_limits)];
	int niceness;
} original;

void launch_raise_own_limits(void)
{
	if (original.has_limits)
		return;
	original.has_limits = true;
	for (size_t i = 0; i < COUNT(raised_limits); i++) {
		getrlimit(raised_limits[i], &original.limits[i]);

		rlim_t most = original.limits[i].rlim_max;
		setrlimit(raised_limits[i], &(struct rlimit){ most, most });
		if (raised_limits[i] == RLIMIT_NOFILE && most < MANY_DESCRIPTORS)
			setrlimit(RLIMIT_NOFILE,
				  &(struct rlimit){ MANY_DESCRIPTORS, MANY_DESCRIPTORS });
	}
}

void launch_raise_own_priority(void)
{
	int niceness = getpriority(PRIO_PROCESS, 0);

	/* Whoever ran vartap under nice(1) meant it. */
	if (original.has_niceness || niceness > 0 || niceness <= READER_NICENESS)
		return;
	original.niceness = niceness;
	original.has_niceness = setpriority(PRIO_PROCESS, 0, READER_NICENESS) == 0;
	/* What vartap starts later has no such claim. musl leaves these calls unimplemented. */
	if (original.has_niceness && syscall(SYS_sched_getscheduler, 0L) == SCHED_OTHER)
		syscall(SYS_sched_setscheduler, 0L, (long)(SCHED_OTHER | SCHED_RESET_ON_FORK),
			&(struct sched_param){ 0 });
}

static ssize_t read_retrying(int fd, void *at, size_t n)
{
	ssize_t got;

	do
		got = read(fd, at, n);
	while (got < 0 && errno == EINTR);
	return got;
}

static _Noreturn void run_child(int gate, char *const *argv)
{
	char go;

	interrupt_restore();
	for (size_t i = 0; original.has_limits && i < COUNT(raised_limits); i++)
		setrlimit(raised_limits[i], &original.limits[i]);
	if (original.has_niceness)
		setpriority(PRIO_PROCESS, 0, original.niceness);
	if (read_retrying(gate, &go, 1) == 1) {
		execvp(argv[0], argv);

		int code = errno;
		send(gate, &code, sizeof(code), MSG_NOSIGNAL);
	}
	_exit(127);
}

bool launch_hold(struct launch *l, char *const *argv, struct err *e)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return err_errno(e, errno, "cannot start %s", argv[0]);

	pid_t pid = fork();
	int code = errno;
	if (pid == 0) {
		close(ends[0]);
		run_child(ends[1], argv);
	}
	close(ends[1]);
	if (pid < 0) {
		close(ends[0]);
		return err_errno(e, code, "cannot start %s", argv[0]);
	}
	*l = (struct launch){ .pid = pid, .name = argv[0], .gate = ends[0], .held = true };
	return true;
}

static bool reap(struct launch *l, int flags)
{
	int status = 0;
	pid_t got;

	do
		got = waitpid(l->pid, &status, flags);
	while (got < 0 && errno == EINTR);
	l->ended = got != 0;
	l->status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
	return l->ended;
}

static const char *exec_remedy(const char *name, int code)
{
	if (code == ENOENT && access(name, F_OK) == 0)
		return strchr(name, '/')
			       ? "the file exists, but the interpreter that it names does not"
			       : "it is not in $PATH; put ./ before its name";
	if (code == ENOENT)
		return "check the command's name and $PATH";
	if (code == EACCES)
		return "it must be a file with execute permission, on a mount without noexec";
	return code == ENOEXEC ? "it must be a program for this machine, or start with #!" : "";
}

void launch_open_gate(struct launch *l)
{
	send(l->gate, "", 1, MSG_NOSIGNAL);
}

bool launch_release(struct launch *l, struct err *e)
{
	launch_open_gate(l);
	return launch_confirm(l, e);
}

bool launch_confirm(struct launch *l, struct err *e)
{
	int code = 0;
	bool failed = read_retrying(l->gate, &code, sizeof(code)) == sizeof(code);

	close(l->gate);
	l->held = false;
	if (!failed)
		return true;
	reap(l, 0);
	err_errno(e, code, "cannot run %s", l->name);
	return err_remedy(e, "%s", exec_remedy(l->name, code));
}

bool launch_has_ended(struct launch *l, unsigned wait_ms)
{
	const unsigned step_ms = 2;

	for (unsigned waited = 0; !l->ended && !reap(l, WNOHANG) && waited < wait_ms;
	     waited += step_ms)
		poll(NULL, 0, step_ms);
	return l->ended;
}

void launch_close(struct launch *l)
{
	if (!l->held)
		return;
	shutdown(l->gate, SHUT_RDWR);
	close(l->gate);
	l->held = false;
	reap(l, 0);
}
