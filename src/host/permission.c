#include "host/permission.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "host/proc.h"

#define SETTING_BYTES 4096
#define OR_GRANT "run vartap as root, or see 'vartap doctor --grant GROUP'"

enum {
	CAP_DAC_OVERRIDE = 1,
	CAP_IPC_LOCK = 14,
	CAP_SYS_PTRACE = 19,
	CAP_SYS_ADMIN = 21,
	CAP_PERFMON = 38,
};

static const char *read_setting(struct arena *a, const char *path)
{
	const char *text = file_read(a, path, SETTING_BYTES, NULL);

	return text ? text : "";
}

struct permission permission_read(void)
{
	struct arena a = { 0 };
	const char *paranoid = read_setting(&a, "/proc/sys/kernel/perf_event_paranoid");
	const char *uid_map = read_setting(&a, "/proc/self/uid_map");
	uint64_t caps = 0, seccomp = 0;

	proc_status(0, "CapEff:", 16, &caps);
	proc_status(0, "Seccomp:", 10, &seccomp);

	struct permission p = {
		.is_root = geteuid() == 0,
		.in_user_namespace = *uid_map && !strstr(uid_map, "4294967295"),
		.seccomp = seccomp != 0,
		.locked_down = strstr(read_setting(&a, "/sys/kernel/security/lockdown"),
				      "[confidentiality]") != NULL,
		.paranoid = *paranoid ? (int)strtol(paranoid, NULL, 10) : PERMISSION_NO_PERF,
	};
	if (p.in_user_namespace)
		caps = 0;
	p.sys_admin = caps >> CAP_SYS_ADMIN & 1;
	p.perfmon = caps >> CAP_PERFMON & 1;
	p.dac_override = caps >> CAP_DAC_OVERRIDE & 1;
	p.sys_ptrace = caps >> CAP_SYS_PTRACE & 1;
	p.ipc_lock = caps >> CAP_IPC_LOCK & 1;
	arena_free(&a);
	return p;
}

static bool is_denial(int code)
{
	return code == EACCES || code == EPERM;
}

static bool blame_lockdown(struct err *e)
{
	err_set(e, ERR_PERMISSION,
		"the kernel is in lockdown (confidentiality mode), which forbids tracing");
	return err_remedy(e,
			  "boot with lockdown=integrity; the mode cannot be lowered at run time");
}

static bool blame_user_namespace(struct err *e)
{
	err_set(e, ERR_PERMISSION, "%s: root in a user namespace has no right to trace", e->cause);
	return err_remedy(e, "run vartap as root on the host; -p PID reaches into a container");
}

static bool blame_security_module(struct err *e)
{
	return err_remedy(e, "a security module (SELinux, AppArmor, lockdown) may forbid it; "
			     "see the kernel's log, and 'vartap doctor'");
}

bool permission_explain_tracefs(int code, const char *mount, const char *file, struct err *e)
{
	struct permission p = permission_read();

	if (code == ENOENT && str_equal(file, "uprobe_events")) {
		err_set(e, ERR_UNSUPPORTED, "this kernel has no uprobes: %s/%s is missing", mount,
			file);
		return err_remedy(e, "boot a kernel built with CONFIG_UPROBE_EVENTS=y");
	}
	err_errno(e, code, "cannot open %s/%s", mount, file);
	if (code == EROFS)
		return err_remedy(e, "make it writable: mount -o remount,rw %s", mount);
	if (!is_denial(code))
		return false;
	if (p.locked_down)
		return blame_lockdown(e);
	if (p.is_root && p.in_user_namespace)
		return blame_user_namespace(e);
	if (p.is_root || p.dac_override)
		return blame_security_module(e);
	err_set(e, ERR_PERMISSION, "no permission to use %s/%s: user %u is not root", mount, file,
		geteuid());
	return err_remedy(e, OR_GRANT);
}

bool permission_explain_mount(int code, const char *mount, struct err *e)
{
	struct permission p = permission_read();

	if (p.locked_down)
		return blame_lockdown(e);
	if (code == ENODEV) {
		err_set(e, ERR_UNSUPPORTED, "this kernel has no tracefs, and so no uprobes");
		return err_remedy(e, "boot a kernel built with CONFIG_UPROBE_EVENTS=y");
	}
	err_errno(e, code, "tracefs is not mounted, and cannot be mounted on %s", mount);
	if (code == ENOENT)
		return err_remedy(e,
				  "mount sysfs on /sys, on a kernel with CONFIG_UPROBE_EVENTS=y");
	if (p.is_root && p.in_user_namespace)
		return blame_user_namespace(e);
	if (p.is_root)
		return err_remedy(e,
				  "in a container, bind %s from the host or add CAP_SYS_ADMIN; "
				  "or run vartap on the host, with -p PID",
				  mount);
	return err_remedy(e, "run vartap as root, or have root run: mount -t tracefs nodev %s",
			  mount);
}

/* Debian and Ubuntu add levels above 2, at which CAP_PERFMON is not enough. */
static int paranoid_needed(const struct permission *p, int tid)
{
	if (p->sys_admin)
		return p->paranoid;
	return tid == -1 && !p->perfmon ? -1 : 2;
}

static bool belongs_to_another(const struct permission *p, int tid)
{
	uint32_t owner;

	return tid > 0 && !p->sys_ptrace && !p->perfmon && !p->sys_admin &&
	       proc_owner((uint32_t)tid, &owner) && owner != geteuid();
}

static bool explain_denied_event(int code, const char *name, int tid, struct err *e)
{
	struct permission p = permission_read();
	int needed = paranoid_needed(&p, tid);

	err_errno(e, code, "cannot open %s", name);
	if (p.locked_down)
		return blame_lockdown(e);
	if (belongs_to_another(&p, tid)) {
		err_set(e, ERR_PERMISSION, "no permission to watch %d: it belongs to another user",
			tid);
		return err_remedy(e, "run vartap as root, or as that user");
	}
	/* For a single task, the paranoid setting answers EACCES; filters tend to answer EPERM. */
	if (p.seccomp && (code != EACCES || p.paranoid <= needed)) {
		err_set(e, ERR_PERMISSION, "a seccomp filter on vartap forbids perf_event_open");
		return err_remedy(e, "allow that call (Docker: --cap-add PERFMON or SYS_ADMIN; "
				     "systemd: SystemCallFilter=), or run vartap on the host");
	}
	if (p.is_root && p.in_user_namespace)
		return blame_user_namespace(e);
	if (p.paranoid > needed) {
		err_set(e, ERR_PERMISSION,
			"no permission to watch %s: kernel.perf_event_paranoid is %d",
			tid == -1 ? "every process" : "a process", p.paranoid);
		return err_remedy(e, "%s%s, or have root run: sysctl kernel.perf_event_paranoid=%d",
				  tid == -1 ? "name a command or -p PID, " : "",
				  p.is_root ? "give vartap CAP_SYS_ADMIN" : "run vartap as root",
				  needed);
	}
	if (!p.sys_admin && !p.perfmon)
		return err_remedy(e, "kernel tracepoints, and processes that are setuid or not "
				     "dumpable, need CAP_PERFMON: run vartap as root");
	return blame_security_module(e);
}

bool permission_explain_event(int code, const char *name, int tid, struct err *e)
{
	struct rlimit limit = { 0 };

	if (is_denial(code) || (code == ENOSYS && permission_read().seccomp))
		return explain_denied_event(code, name, tid, e);
	if (code == ENOSYS) {
		err_set(e, ERR_UNSUPPORTED, "this kernel has no perf events");
		return err_remedy(e, "boot a kernel built with CONFIG_PERF_EVENTS=y");
	}
	err_errno(e, code, "cannot open %s", name);
	if (code == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0)
		return err_remedy(e,
				  "each thread takes a descriptor for each CPU and event, and the "
				  "limit is %llu: raise 'ulimit -Hn', or narrow it with -t or -C",
				  (unsigned long long)limit.rlim_cur);
	return err_remedy(e, "'vartap doctor' shows what this host allows");
}

bool permission_explain_ring(int code, size_t bytes, size_t n_cpus, struct err *e)
{
	if (code != EPERM) {
		err_errno(e, code, "cannot map %zu rings of %zu KB", n_cpus, bytes >> 10);
		return err_remedy(e, "ask for smaller rings with -m");
	}
	err_set(e, ERR_PERMISSION,
		"%zu rings of %zu KB are more locked memory than this user may have", n_cpus,
		bytes >> 10);
	return err_remedy(e, "ask for smaller rings with -m, or raise 'ulimit -l' or "
			     "the sysctl kernel.perf_event_mlock_kb");
}
