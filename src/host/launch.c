#include "host/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "host/features.h"
#include "host/signals.h"

/* Pausing a launched command while it is being loaded. */

#define REQUEST_SYSCALL_INFO 0x420e
#define SYSCALL_ENTRY 1
#define SYSCALL_STOP (SIGTRAP | 0x80)
#define EVENT_GROUP_STOP 128
#define EAGER_NS (2 * NS_PER_MS)
#define PATIENCE_NS (30000 * NS_PER_MS) /* for one step of loading */

/* The start of the kernel's ptrace_syscall_info. */
struct syscall_info {
	uint8_t op, padding[3];
	uint32_t arch;
	uint64_t ip, sp, number, first_argument;
};

/* What loaders and C libraries call before a program's own code runs. */
static const long loading_calls[] = {
	SYS_brk,
	SYS_mmap,
	SYS_mprotect,
	SYS_munmap,
	SYS_madvise,
	SYS_openat,
	SYS_close,
	SYS_read,
	SYS_pread64,
	SYS_lseek,
	SYS_fcntl,
	SYS_fstat,
	SYS_newfstatat,
	SYS_statx,
	SYS_statfs,
	SYS_faccessat,
	SYS_readlinkat,
	SYS_getcwd,
	SYS_getdents64,
	SYS_uname,
	SYS_getrandom,
	SYS_prlimit64,
	SYS_prctl,
	SYS_futex,
	SYS_set_tid_address,
	SYS_set_robust_list,
	SYS_rseq,
	SYS_rt_sigaction,
	SYS_rt_sigprocmask,
	SYS_getpid,
	SYS_getuid,
	SYS_geteuid,
	SYS_getgid,
	SYS_getegid,
	SYS_sched_getaffinity,
	SYS_clock_gettime,
#ifdef SYS_arch_prctl
	SYS_arch_prctl,
	SYS_open,
	SYS_access,
	SYS_stat,
	SYS_readlink,
#endif
};

static bool trace(long request, pid_t pid, uintptr_t address, uintptr_t data)
{
	return syscall(SYS_ptrace, request, (long)pid, address, data) >= 0;
}

static bool is_part_of_loading(const struct syscall_info *call)
{
	/* A loader that fails says why and exits. Standard input is the program's own. */
	if (call->number == SYS_writev)
		return call->first_argument == STDERR_FILENO;
	if (call->number == SYS_exit_group)
		return call->first_argument == 127;
	if (call->number == SYS_read)
		return call->first_argument != STDIN_FILENO;
	for (size_t i = 0; i < COUNT(loading_calls); i++)
		if (call->number == (uint64_t)loading_calls[i])
			return true;
	return false;
}

/* A blocking wait would outlast Ctrl-C if the program never made another call. The command is
 * not reaped, so that launch.c learns its status as usual. */
static bool await_change(pid_t pid, siginfo_t *change)
{
	uint64_t since = clock_now_ns(), waited = 0;

	for (; waited < PATIENCE_NS && !signals_received(); waited = clock_now_ns() - since) {
		*change = (siginfo_t){ 0 };
		if (waitid(P_PID, (id_t)pid, change, WEXITED | WSTOPPED | WNOHANG | WNOWAIT) != 0)
			return false;
		if (change->si_pid)
			return true;
		if (waited < EAGER_NS)
			sched_yield();
		else
			poll(NULL, 0, 1);
	}
	return false;
}

static enum startup_outcome follow(pid_t pid, bool (*is_ready)(void *), void *context)
{
	struct syscall_info call = { 0 };
	bool has_execed = false, has_remapped = true;
	siginfo_t change;

	while (await_change(pid, &change)) {
		if (change.si_code != CLD_TRAPPED && change.si_code != CLD_STOPPED)
			return STARTUP_ENDED;

		int event = change.si_status >> 8, signal = event ? 0 : change.si_status;
		has_execed |= event == PTRACE_EVENT_EXEC;
		if (signal == SYSCALL_STOP) {
			signal = 0;
			trace(REQUEST_SYSCALL_INFO, pid, sizeof(call), (uintptr_t)&call);
			if (call.op != SYSCALL_ENTRY && has_remapped && is_ready(context))
				return STARTUP_PAUSED;
			if (call.op == SYSCALL_ENTRY && !is_part_of_loading(&call))
				return STARTUP_MISSED;
			has_remapped = call.op == SYSCALL_ENTRY &&
				       (call.number == SYS_mprotect || call.number == SYS_mmap);
		}
		if (event == EVENT_GROUP_STOP && (change.si_status & 0xff) != SIGTRAP)
			trace(PTRACE_LISTEN, pid, 0, 0);
		else
			trace(has_execed ? PTRACE_SYSCALL : PTRACE_CONT, pid, 0, (uintptr_t)signal);
	}
	return STARTUP_MISSED;
}

static bool launch_confirm(struct launch *l, struct err *e);
static void launch_open_gate(struct launch *l);

enum startup_outcome startup_run_until(struct launch *l, bool (*is_ready)(void *context),
				       void *context, struct err *e)
{
	errno = EPERM;
	if (features_is_disabled("ptrace") ||
	    !trace(PTRACE_SEIZE, l->pid, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC)) {
		err_format_errno(e, errno, "ptrace cannot pause %s while it is loaded", l->name);
		return STARTUP_FAILED;
	}
	launch_open_gate(l);

	enum startup_outcome outcome = follow(l->pid, is_ready, context);
	if (outcome == STARTUP_MISSED)
		startup_abort(l);
	return launch_confirm(l, e) ? outcome : STARTUP_FAILED;
}

void startup_resume(struct launch *l)
{
	trace(PTRACE_DETACH, l->pid, 0, 0);
}

void startup_abort(struct launch *l)
{
	siginfo_t end;

	kill(l->pid, SIGKILL);
	while (waitid(P_PID, (id_t)l->pid, &end, WEXITED | WNOWAIT) == 0 &&
	       end.si_code == CLD_TRAPPED)
		sched_yield();
}

/* Starting a command in two steps, so that events are in place before its first
 * instruction. */

#define READER_NICENESS (-15)
#define DESCRIPTOR_TABLE_SIZE 16384
#define MANY_DESCRIPTORS (1 << 20) /* the kernel's default ceiling */

static const int raised_limits[] = { RLIMIT_NOFILE, RLIMIT_MEMLOCK };

static struct {
	bool has_limits, has_niceness;
	struct rlimit limits[COUNT(raised_limits)];
	int niceness;
} original;

void launch_grow_descriptor_table(unsigned size)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);

	int last = fcntl(STDERR_FILENO, F_DUPFD, (int)MIN(limit.rlim_cur, size) - 1);
	if (last >= 0)
		close(last);
}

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
	launch_grow_descriptor_table(DESCRIPTOR_TABLE_SIZE);
}

uint64_t launch_own_descriptor_limit(void)
{
	return original.limits[0].rlim_cur;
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

	signals_restore();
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

static void launch_open_gate(struct launch *l)
{
	send(l->gate, "", 1, MSG_NOSIGNAL);
}

bool launch_release(struct launch *l, struct err *e)
{
	launch_open_gate(l);
	return launch_confirm(l, e);
}

static bool launch_confirm(struct launch *l, struct err *e)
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
