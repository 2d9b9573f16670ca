/* doctor_checks.c - doctor's findings. What can be tried is tried; settings only explain. */
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/file.h"
#include "cmd/doctor.h"
#include "kernel/perf.h"
#include "kernel/permission.h"
#include "kernel/scratch.h"
#include "stream/state.h"

#define SETTING_BYTES 4096
#define USUAL_LOCKED_KB 516
#define GRANT "vartap doctor --grant tracing | sudo sh"

struct exam {
	struct arena *arena;
	struct doctor_report *report;
	struct permission may;
	struct tracefs tracefs;
	bool has_tracefs, defines_probes, opens_events;
};

/* The finding holds until the next one is added. */
static PRINTF_LIKE(4, 5) struct doctor_finding *add(struct exam *x, const char *name,
						    enum doctor_status status, const char *format,
						    ...)
{
	struct doctor_finding *f = ARENA_PUSH(x->arena, x->report);
	va_list args;

	va_start(args, format);
	*f = (struct doctor_finding){ name, status, arena_vprintf(x->arena, format, args) };
	va_end(args);
	return f;
}

static void add_error(struct exam *x, const char *name, enum doctor_status status,
		      const struct err *e)
{
	struct doctor_finding *f = add(x, name, status, "%s", e->cause);

	if (e->remedy[0])
		f->fix = arena_strdup(x->arena, e->remedy);
}

static void add_command(struct exam *x, const char *command)
{
	*ARENA_PUSH(x->arena, &x->report->at[x->report->n - 1].commands) = command;
}

static void add_root_command(struct exam *x, const char *command)
{
	add_command(x, arena_printf(x->arena, "%s%s", x->may.is_root ? "" : "sudo ", command));
}

/* No setting helps in these two cases. */
static bool settings_matter(const struct exam *x)
{
	return !x->may.locked_down && !x->may.in_user_namespace;
}

static void check_kernel(struct exam *x)
{
	struct utsname system = { 0 };

	uname(&system);
	add(x, "kernel", DOCTOR_OK, "Linux %s on %s", system.release, system.machine);
}

static void check_capabilities(struct exam *x)
{
	const struct {
		bool held;
		const char *name;
	} rows[] = {
		{ x->may.sys_admin, "CAP_SYS_ADMIN" },
		{ x->may.perfmon, "CAP_PERFMON" },
		{ x->may.dac_override, "CAP_DAC_OVERRIDE" },
		{ x->may.sys_ptrace, "CAP_SYS_PTRACE" },
		{ x->may.ipc_lock, "CAP_IPC_LOCK" },
	};
	const char *held = "";

	if (x->may.in_user_namespace) {
		add(x, "capabilities", DOCTOR_LIMITED,
		    "user %u in a user namespace, where capabilities do not count", geteuid())
			->fix = "run vartap as root on the host; -p PID reaches into a container";
		return;
	}
	for (size_t i = 0; i < COUNT(rows); i++)
		if (rows[i].held)
			held = arena_printf(x->arena, "%s %s", held, rows[i].name);

	bool sees_others = x->may.sys_ptrace && (x->may.sys_admin || x->may.perfmon);
	struct doctor_finding *f =
		add(x, "capabilities", sees_others ? DOCTOR_OK : DOCTOR_LIMITED, "user %u with%s%s",
		    geteuid(), *held ? held : " none",
		    sees_others ? "" : ", so other users' processes are out of reach");
	if (!sees_others)
		f->fix = x->may.is_root ? "give the container CAP_SYS_ADMIN and CAP_SYS_PTRACE"
					: "run vartap as root to watch them";
}

static void check_lockdown(struct exam *x)
{
	const char *modes =
		file_read(x->arena, "/sys/kernel/security/lockdown", SETTING_BYTES, NULL);

	if (x->may.locked_down)
		add(x, "lockdown", DOCTOR_FAILED, "confidentiality mode, which forbids tracing")
			->fix = "boot with lockdown=integrity; it cannot be lowered at run time";
	else if (!modes)
		add(x, "lockdown", DOCTOR_OK, "none that /sys/kernel/security shows");
	else
		add(x, "lockdown", DOCTOR_OK, "%s",
		    strstr(modes, "[integrity]") ? "integrity mode, which allows tracing" : "off");
}

static void check_tracefs(struct exam *x)
{
	struct err e = { 0 };

	x->has_tracefs = tracefs_open(&x->tracefs, &e);
	if (x->has_tracefs) {
		add(x, "tracefs", DOCTOR_OK, "mounted on %s", x->tracefs.path);
		return;
	}
	add_error(x, "tracefs", DOCTOR_FAILED, &e);
	if (e.kind == ERR_PERMISSION && !x->may.is_root && settings_matter(x))
		add_root_command(x, "mount -t tracefs nodev " DOCTOR_TRACEFS);
}

static void check_uprobes(struct exam *x)
{
	struct err e = { 0 };
	struct statvfs mount;

	if (!x->has_tracefs) {
		add(x, "uprobes", DOCTOR_UNTRIED, "needs tracefs");
		return;
	}
	x->defines_probes = tracefs_check_writable(&x->tracefs, &e);
	if (x->defines_probes) {
		add(x, "uprobes", DOCTOR_OK, "this user may define probes");
		return;
	}
	add_error(x, "uprobes", DOCTOR_FAILED, &e);
	if (statvfs(x->tracefs.path, &mount) == 0 && mount.f_flag & ST_RDONLY)
		add_root_command(x,
				 arena_printf(x->arena, "mount -o remount,rw %s", x->tracefs.path));
	else if (e.kind == ERR_PERMISSION && !x->may.is_root && settings_matter(x))
		add_command(x, GRANT);
}

static void check_perf_events(struct exam *x)
{
	struct perf_event_attr attr = perf_dummy_attr();
	int fd = perf_open(&attr, 0, -1, -1, false), code = errno;
	bool too_paranoid = x->may.paranoid > 2 && !x->may.sys_admin;
	struct err e = { 0 };

	x->opens_events = fd >= 0;
	if (x->opens_events)
		close(fd);
	else
		permission_explain_event(code, "a perf event", 0, &e);

	bool filtered = !x->opens_events && x->may.seccomp && !(too_paranoid && code == EACCES);
	if (filtered) {
		add_error(x, "seccomp", DOCTOR_FAILED, &e);
		add(x, "perf_event_paranoid", DOCTOR_UNTRIED, "is %d", x->may.paranoid);
		return;
	}
	add(x, "seccomp", DOCTOR_OK, "%s",
	    x->may.seccomp ? "a filter is on vartap, and lets perf_event_open pass" : "no filter");
	if (x->opens_events) {
		add(x, "perf_event_paranoid", DOCTOR_OK, "is %d, and this user may open events",
		    x->may.paranoid);
		return;
	}
	add_error(x, "perf_event_paranoid", DOCTOR_FAILED, &e);
	if (too_paranoid && code == EACCES)
		add_root_command(x, "sysctl -w kernel.perf_event_paranoid=2");
}

static void check_locked_memory(struct exam *x)
{
	const char *setting =
		file_read(x->arena, "/proc/sys/kernel/perf_event_mlock_kb", SETTING_BYTES, NULL);
	unsigned long long cpus = (unsigned long long)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (x->may.ipc_lock || x->may.paranoid < 0 || limit.rlim_max == RLIM_INFINITY) {
		add(x, "locked_memory", DOCTOR_OK, "no limit on rings");
		return;
	}

	unsigned long long kb =
		(setting ? strtoull(setting, NULL, 10) : 0) + limit.rlim_max / 1024 / cpus;
	if (kb >= USUAL_LOCKED_KB) {
		add(x, "locked_memory", DOCTOR_OK, "%llu KB of rings for each CPU", kb);
		return;
	}
	add(x, "locked_memory", DOCTOR_LIMITED,
	    "only %llu KB of rings for each CPU, so a busy probe loses hits", kb)
		->fix = "raise 'ulimit -l', or the allowance for perf events";
	add_root_command(x, arena_printf(x->arena, "sysctl -w kernel.perf_event_mlock_kb=%d",
					 USUAL_LOCKED_KB));
}

static const struct feature {
	const char *name;
	bool is_perf;
	int id;
	const char *since, *without;
} features[] = {
	{ "multi_site", false, TRACEFS_MULTI_SITE, "5.4",
	  "each site is an event of its own, and many sites are slow to close" },
	{ "immediates", false, TRACEFS_IMMEDIATES, "5.4", "sites cannot share an event" },
	{ "arrays", false, TRACEFS_ARRAYS, "4.20", "strings and structs are read word by word" },
	{ "semaphores", false, TRACEFS_SEMAPHORES, "4.20",
	  "markers that wait for a semaphore are refused" },
	{ "error_log", false, TRACEFS_ERROR_LOG, "5.2", "a refused probe comes with no reason" },
	{ "lost_count", true, PERF_LOST_COUNT, "6.0", "the count of lost hits may be too low" },
	{ "inherit_thread", true, PERF_INHERIT_THREAD, "5.13",
	  "with --no-inherit, child processes still trap" },
	{ "remove_on_exec", true, PERF_REMOVE_ON_EXEC, "5.13",
	  "markers with a semaphore are refused in files that lld laid out" },
	{ "inherit_read", true, PERF_INHERIT_READ, "6.12",
	  "to follow forks, every process that runs the probed code traps" },
};

static void check_feature(struct exam *x, const struct feature *f)
{
	if (!(f->is_perf ? x->opens_events : x->defines_probes))
		add(x, f->name, DOCTOR_UNTRIED, "needs %s", f->is_perf ? "perf events" : "uprobes");
	else if (f->is_perf ? perf_has((enum perf_feature)f->id)
			    : tracefs_has(&x->tracefs, (enum tracefs_feature)f->id))
		add(x, f->name, DOCTOR_OK, "the kernel has it");
	else
		add(x, f->name, DOCTOR_LIMITED, "missing (Linux %s has it): %s", f->since,
		    f->without);
}

static void check_state_folder(struct exam *x)
{
	bool exists = access(STATE_FOLDER, F_OK) == 0;
	struct err e = { 0 };

	/* state_check_writable() would create the folder. */
	if (exists ? state_check_writable(&e) : access("/run", W_OK) == 0) {
		add(x, "state_folder", DOCTOR_OK, STATE_FOLDER " can hold lasting probes' plans");
		return;
	}
	add(x, "state_folder", DOCTOR_LIMITED,
	    "%s, so 'probe --add' takes only values that the kernel reads alone",
	    exists ? e.cause : STATE_FOLDER " cannot be created");
	if (!x->may.is_root)
		add_command(x, GRANT);
	else if (!exists && access("/run", F_OK) == 0)
		add_command(x, "mount -t tmpfs -o mode=755 tmpfs /run");
}

/* Every run sweeps before it sets a probe, and the trial is no exception. */
static void check_leftovers(struct exam *x)
{
	struct tracefs_probe_list probes = { 0 };
	struct strings removed = { 0 };
	struct err e = { 0 };
	size_t temporary = 0;

	if (!x->defines_probes) {
		add(x, "leftovers", DOCTOR_UNTRIED, "needs uprobes");
		return;
	}
	if (!scratch_sweep(&x->tracefs, x->arena, &removed, &e) ||
	    !tracefs_list(&x->tracefs, x->arena, &probes, &e)) {
		add_error(x, "leftovers", DOCTOR_LIMITED, &e);
		add_root_command(x, "vartap clean");
		return;
	}
	for (size_t i = 0; i < probes.n; i++)
		temporary += scratch_is_group(probes.at[i].group);
	add(x, "leftovers", DOCTOR_OK,
	    "events of dead runs removed: %zu; sites of other runs: %zu; lasting sites: %zu",
	    removed.n, temporary, probes.n - temporary);
}

static void check_by_trial(struct exam *x)
{
	struct doctor_trial trial = { 0 };
	struct err e = { 0 };

	if (!x->defines_probes || !x->opens_events)
		add(x, "trial_probe", DOCTOR_UNTRIED, "needs uprobes and perf events");
	else if (!doctor_try_probe(&x->tracefs, &trial, &e))
		add_error(x, "trial_probe", DOCTOR_FAILED, &e);
	else
		x->report->can_trace = true;
	if (!x->report->can_trace) {
		add(x, "every_process", DOCTOR_UNTRIED, "needs a probe that works");
		return;
	}
	add(x, "trial_probe", DOCTOR_OK, "a probe on vartap itself gave the right values");
	if (trial.watches_all) {
		add(x, "every_process", DOCTOR_OK, "-a is allowed");
		return;
	}
	add_error(x, "every_process", DOCTOR_LIMITED, &trial.why_not_all);
	if (x->may.paranoid >= 0 && !x->may.perfmon && !x->may.sys_admin)
		add_root_command(x, "sysctl -w kernel.perf_event_paranoid=-1");
}

void doctor_examine(struct arena *a, struct doctor_report *out)
{
	struct exam x = { .arena = a, .report = out, .may = permission_read() };

	check_kernel(&x);
	check_capabilities(&x);
	check_lockdown(&x);
	check_tracefs(&x);
	check_uprobes(&x);
	check_perf_events(&x);
	check_locked_memory(&x);
	check_state_folder(&x);
	check_leftovers(&x);
	for (size_t i = 0; i < COUNT(features); i++)
		check_feature(&x, &features[i]);
	check_by_trial(&x);
	tracefs_close(&x.tracefs);
}
