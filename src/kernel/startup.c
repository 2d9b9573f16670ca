#include "kernel/startup.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "kernel/disable.h"
#include "kernel/interrupt.h"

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

	for (; waited < PATIENCE_NS && !interrupt_signal(); waited = clock_now_ns() - since) {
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

enum startup_outcome startup_run_until(struct launch *l, bool (*is_ready)(void *context),
				       void *context, struct err *e)
{
	errno = EPERM;
	if (disable_has("ptrace") ||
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
