/* doctor.c - vartap doctor: what this host allows, and how to get the rest. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arch/arch.h"
#include "base/file.h"
#include "base/out.h"
#include "cmd/cmd.h"
#include "host/permission.h"
#include "live/lasting.h"
#include "pause/pauses.h"
#include "perf/syscall.h"
#include "perf/tap.h"
#include "tracefs/janitor.h"
#include "tracefs/tracefs.h"
#include "value/print.h"

#define DOCTOR_TRACEFS "/sys/kernel/tracing"

enum doctor_status {
	DOCTOR_OK,
	DOCTOR_LIMITED, /* tracing works, but not all of it */
	DOCTOR_FAILED,
	DOCTOR_UNTRIED, /* an earlier failure is in the way */
};

struct doctor_finding {
	const char *name;
	enum doctor_status status;
	const char *detail;
	const char *fix;         /* in words, or NULL */
	struct strings commands; /* the fix as shell lines, where there are any */
};

struct doctor_report {
	struct doctor_finding *at;
	size_t n, cap;
	bool can_trace;
};

struct doctor_trial {
	bool watches_all; /* the same probe could be opened on every process */
	struct err why_not_all;
};

/* A real probe on vartap itself. It needs no symbols and writes no file, so it
 * works in a stripped binary and an empty, read-only root. */

#define OWN_FILE "/proc/self/exe"
#define EVENT "doctor"
#define CALLS 8
#define PATIENCE_NS (20 * NS_PER_SECOND)
#define VALUES_AT 16 /* in the raw data: after the common fields and the address */

static volatile uint64_t sink;

static void probed(uint64_t number, const uint64_t *complement)
{
	sink = number ^ *complement;
}

/* A call through this cannot be inlined or given another calling convention. */
static void (*volatile const call_probed)(uint64_t, const uint64_t *) = probed;

static uint64_t number_of_call(size_t call)
{
	return UINT64_C(0x0123456789abcdef) * (call + 1);
}

struct child {
	pid_t pid;
	int gate; /* it makes its calls, and exits, once this is closed */
};

static bool start_child(struct child *child, struct err *e)
{
	int ends[2];
	char byte;

	if (pipe2(ends, O_CLOEXEC) != 0)
		return err_errno(e, errno, "cannot start a process to probe");
	*child = (struct child){ fork(), ends[1] };
	if (child->pid == 0) {
		close(ends[1]);
		while (read(ends[0], &byte, 1) < 0 && errno == EINTR)
			continue;
		for (size_t i = 0; i < CALLS; i++)
			call_probed(number_of_call(i), &(uint64_t){ ~number_of_call(i) });
		_exit(0);
	}

	int code = errno;
	close(ends[0]);
	if (child->pid > 0)
		return true;
	close(ends[1]);
	return err_errno(e, code, "cannot start a process to probe");
}

static void release_child(struct child *child)
{
	if (child->gate >= 0)
		close(child->gate);
	child->gate = -1;
}

static bool define(struct janitor *scratch, struct arena *a, uint64_t *id, struct err *e)
{
	const struct arch *arch = arch_host();
	struct tracefs_probe probe = { .group = scratch->group, .name = EVENT, .path = OWN_FILE };
	int fd = open(OWN_FILE, O_PATH | O_CLOEXEC);

	if (fd < 0) {
		err_errno(e, errno, "cannot open " OWN_FILE);
		return err_remedy(e, "mount -t proc proc /proc");
	}
	probe.offset = proc_own_file_offset((uintptr_t)call_probed);
	probe.args =
		arena_printf(a, "number=%%%s:u64 complement=+0(%%%s):u64",
			     arch->reg_name(arch->arg_regs[0]), arch->reg_name(arch->arg_regs[1]));

	bool added = tracefs_add(scratch->tracefs, &probe, fd, e);
	close(fd);
	return added && tracefs_event_id(scratch->tracefs, probe.group, EVENT, id, e);
}

static bool is_call(const struct record *r, size_t call)
{
	return r->raw.n >= VALUES_AT + 16 &&
	       load_le(r->raw.at + VALUES_AT, 8) == number_of_call(call) &&
	       load_le(r->raw.at + VALUES_AT + 8, 8) == ~number_of_call(call);
}

static bool read_hits(struct tap *tap, struct err *e)
{
	size_t hits = 0, right = 0, event;
	struct record r;

	for (enum tap_step step; (step = tap_next(tap, &r, &event, e)) != TAP_END;) {
		if (step == TAP_FAILED)
			return false;
		if (step != TAP_RECORD || r.type != PERF_RECORD_SAMPLE)
			continue;
		right += is_call(&r, hits);
		if (++hits == CALLS)
			tap_stop(tap);
	}
	if (hits == CALLS && right == CALLS)
		return true;
	err_set(e, ERR_UNSUPPORTED, "%d calls gave %zu hits, %zu of them with the right values",
		CALLS, hits, right);
	return err_remedy(e, "a sandbox that only imitates Linux cannot be traced from inside; "
			     "otherwise see the kernel's log");
}

static void try_every_process(uint64_t id, struct doctor_trial *out)
{
	struct perf_event_attr attr = perf_dummy_attr();

	attr.type = PERF_TYPE_TRACEPOINT;
	attr.config = id;
	attr.sample_type = PERF_SAMPLE_RAW;

	int fd = perf_open(&attr, -1, MAX(sched_getcpu(), 0), -1, false);
	out->watches_all = fd >= 0;
	if (fd >= 0)
		close(fd);
	else
		permission_explain_event(errno, "a probe on every process", -1, &out->why_not_all);
}

static bool watch(struct child *child, struct supervisor *supervisor, uint64_t id,
		  struct doctor_trial *out, struct err *e)
{
	uint32_t tid = (uint32_t)child->pid;
	struct target target = { .tids = { &tid, 1, 1 } };
	struct tap_event event = { .name = "the trial probe",
				   .type = PERF_TYPE_TRACEPOINT,
				   .config = id,
				   .is_uprobe = true };
	struct tap *tap = tap_open(
		&target, &event, 1,
		&(struct tap_options){ .duration_ns = PATIENCE_NS, .supervisor = supervisor }, e);

	if (!tap)
		return false;
	release_child(child);

	bool ok = read_hits(tap, e);
	if (ok)
		try_every_process(id, out);
	tap_close(tap);
	return ok;
}

/* Probes a function of this binary in a child process, and compares every hit's values. */
static bool doctor_try_probe(struct tracefs *t, struct doctor_trial *out, struct err *e)
{
	struct janitor scratch = { 0 };
	struct arena a = { 0 };
	struct child child;
	uint64_t id;

	if (!start_child(&child, e))
		return false;

	bool ok = tracefs_check_writable(t, e) &&
		  janitor_open(&scratch, t, (struct supervisor_duty){ 0 }, e) &&
		  define(&scratch, &a, &id, e) && watch(&child, scratch.supervisor, id, out, e);
	release_child(&child);
	while (waitpid(child.pid, NULL, 0) < 0 && errno == EINTR)
		continue;
	janitor_close(&scratch);
	arena_free(&a);
	return ok;
}

/* Doctor's findings. What can be tried is tried; settings only explain. */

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
	*f = (struct doctor_finding){ .name = name,
				      .status = status,
				      .detail = arena_vprintf(x->arena, format, args) };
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

static void check_pausing(struct exam *x)
{
	struct err e;

	if (pauses_are_permitted(&e))
		add(x, "pause", DOCTOR_OK, "ptrace is permitted, so --pause can hold a thread");
	else
		add(x, "pause", DOCTOR_LIMITED, "%s, so --pause only marks its values", e.cause)
			->fix = arena_strdup(x->arena, e.remedy);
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
	if (!janitor_sweep(&x->tracefs, x->arena, &removed, &e) ||
	    !tracefs_list(&x->tracefs, x->arena, &probes, &e)) {
		add_error(x, "leftovers", DOCTOR_LIMITED, &e);
		add_root_command(x, "vartap clean");
		return;
	}
	for (size_t i = 0; i < probes.n; i++)
		temporary += janitor_is_group(probes.at[i].group);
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

/* Runs every check, and then the trial. */
static void doctor_examine(struct arena *a, struct doctor_report *out)
{
	struct exam x = { .arena = a, .report = out, .may = permission_read() };

	check_kernel(&x);
	check_capabilities(&x);
	check_lockdown(&x);
	check_pausing(&x);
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

/* The least set-up that lets a group trace without root.
 *
 * It takes the mount's gid=: on Linux 6.12, the files of a new event ignore a chgrp of events/. */

#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_.-"
#define PROBES DOCTOR_TRACEFS "/uprobe_events"

/* Each is safe to run again. An @ stands for the group. */
static const struct grant_step {
	const char *reason, *command;
	bool needs_name;
} steps[] = {
	{ "The group, which users join with: usermod -aG @ USER",
	  "getent group @ >/dev/null || groupadd --system @", true },
	{ "Define probes, and read the descriptions of events.",
	  "[ -e " PROBES " ] || mount -t tracefs nodev " DOCTOR_TRACEFS },
	{ NULL, "chgrp @ " DOCTOR_TRACEFS },
	{ NULL, "mount -o remount,mode=750,gid=$(stat -c %g " DOCTOR_TRACEFS ") " DOCTOR_TRACEFS },
	{ NULL, "chmod g+w " PROBES },
	{ "Open events on one's own processes.",
	  "[ \"$(cat /proc/sys/kernel/perf_event_paranoid)\" -le 2 ] || "
	  "sysctl -w kernel.perf_event_paranoid=2" },
	{ "Keep the plans of lasting probes.", "mkdir -p " STATE_FOLDER },
	{ NULL, "chgrp @ " STATE_FOLDER },
	{ NULL, "chmod 1775 " STATE_FOLDER },
};

static const char *exposures[] = {
	"Members can read the memory of their own processes, as a debugger can.",
	"Members can list, add and delete anyone's uprobes, and see how often each was hit.",
	"Members can read all of tracefs, with whatever root traces into the kernel's buffers.",
	"A member's probe fires in other users' processes if root enables it, and can crash them.",
	"If perf_event_paranoid was above 2, every user gains perf events on their own processes.",
};

static const char *with_group(const char *text, const char *group, struct arena *a)
{
	struct out o = { 0 };

	for (; *text; text++) {
		if (*text == '@')
			out_str(&o, group);
		else
			out_char(&o, *text);
	}
	return out_take(&o, a);
}

static bool applies(const struct grant_step *step, const char *group)
{
	return !step->needs_name || group[strspn(group, DIGITS)];
}

static void print_script(const char *group, struct arena *a, struct out *o)
{
	out_printf(o,
		   "#!/bin/sh\n"
		   "# Lets the group %s trace its members' own processes. Run it as root, at each "
		   "boot.\n#\n# What it exposes:\n",
		   group);
	for (size_t i = 0; i < COUNT(exposures); i++)
		out_printf(o, "# - %s\n", exposures[i]);
	out_str(o, "set -e\n");
	for (size_t i = 0; i < COUNT(steps); i++) {
		if (!applies(&steps[i], group))
			continue;
		if (steps[i].reason)
			out_printf(o, "\n# %s\n", with_group(steps[i].reason, group, a));
		out_printf(o, "%s\n", with_group(steps[i].command, group, a));
	}
}

static void doctor_print_json_list(struct out *o, const char *key, const struct strings *list);

static void print_grant_json(const char *group, struct arena *a, struct out *o)
{
	struct strings commands = { 0 };

	for (size_t i = 0; i < COUNT(steps); i++)
		if (applies(&steps[i], group))
			*ARENA_PUSH(a, &commands) = with_group(steps[i].command, group, a);
	out_str(o, "{\"group\":");
	print_json_text(o, group);
	doctor_print_json_list(o, "commands", &commands);
	doctor_print_json_list(o, "exposes", &(struct strings){ exposures, COUNT(exposures) });
	out_str(o, "}\n");
}

/* A shell script, or with `json` its commands and what they expose. It changes nothing. */
static bool doctor_print_grant(const char *group, bool json, struct out *o, struct err *e)
{
	struct arena a = { 0 };

	/* The name goes into commands that root will run. */
	if (!*group || *group == '-' || group[strspn(group, NAME_CHARACTERS)]) {
		err_set(e, ERR_USAGE, "'%s' is not a plain group name", group);
		return err_remedy(e,
				  "use letters, digits, '_', '.' and '-', or the group's number");
	}
	(json ? print_grant_json : print_script)(group, &a, o);
	arena_free(&a);
	return true;
}

/* Vartap doctor: what this host allows, and how to get the rest. */

#define DETAIL_COLUMN 30

struct doctor_args {
	bool json;
	const char *grant;
};

static const struct {
	const char *word, *colour;
} statuses[] = {
	[DOCTOR_OK] = { "ok", "\033[32m" },
	[DOCTOR_LIMITED] = { "limited", "\033[33m" },
	[DOCTOR_FAILED] = { "failed", "\033[31m" },
	[DOCTOR_UNTRIED] = { "untried", "\033[2m" },
};

static void print_below(struct out *o, const char *label, const char *text)
{
	out_printf(o, "%*s%s", DETAIL_COLUMN, "", label);
	out_safe(o, text);
	out_char(o, '\n');
}

static void print_text(const struct doctor_report *report, struct out *o)
{
	bool colour = out_has_colour(o);

	for (size_t i = 0; i < report->n; i++) {
		const struct doctor_finding *f = &report->at[i];

		out_printf(o, "%s%-8s%s %-20s ", colour ? statuses[f->status].colour : "",
			   statuses[f->status].word, colour ? "\033[0m" : "", f->name);
		out_safe(o, f->detail);
		out_char(o, '\n');
		if (f->fix)
			print_below(o, "fix: ", f->fix);
		for (size_t j = 0; j < f->commands.n; j++)
			print_below(o, "  $ ", f->commands.at[j]);
	}
	out_printf(o, "\nvartap %s trace here.\n", report->can_trace ? "can" : "cannot");
}

static void doctor_print_json_list(struct out *o, const char *key, const struct strings *list)
{
	out_printf(o, ",\"%s\":[", key);
	for (size_t i = 0; i < list->n; i++) {
		out_str(o, i ? "," : "");
		print_json_text(o, list->at[i]);
	}
	out_char(o, ']');
}

static void print_json(const struct doctor_report *report, struct out *o)
{
	out_printf(o, "{\"can_trace\":%s,\"checks\":[", report->can_trace ? "true" : "false");
	for (size_t i = 0; i < report->n; i++) {
		const struct doctor_finding *f = &report->at[i];

		out_printf(o, "%s{\"check\":\"%s\",\"status\":\"%s\",\"detail\":", i ? "," : "",
			   f->name, statuses[f->status].word);
		print_json_text(o, f->detail);
		if (f->fix) {
			out_str(o, ",\"fix\":");
			print_json_text(o, f->fix);
		}
		if (f->commands.n)
			doctor_print_json_list(o, "commands", &f->commands);
		out_char(o, '}');
	}
	out_str(o, "]}\n");
}

static bool doctor_run(struct cmd_call *call, struct err *e)
{
	const struct doctor_args *args = call->args;
	struct doctor_report report = { 0 };
	struct out o;
	bool ok = true;

	if (call->rest && call->rest[0])
		return err_set(e, ERR_USAGE, "doctor takes no arguments, but got '%s'",
			       call->rest[0]);
	out_to_fd(&o, STDOUT_FILENO, "standard output");
	if (args->grant) {
		ok = doctor_print_grant(args->grant, args->json, &o, e);
	} else {
		doctor_examine(call->arena, &report);
		(args->json ? print_json : print_text)(&report, &o);
		call->status = !report.can_trace;
	}
	return out_close(&o, e) && ok;
}

static const struct opt doctor_opts[] = {
	{ 0, "json", NULL, OPT_FLAG, offsetof(struct doctor_args, json), "print one JSON object" },
	{ 0, "grant", "GROUP", OPT_TEXT, offsetof(struct doctor_args, grant),
	  "print the commands that let GROUP trace without root, and what they expose; run none" },
	{ .kind = OPT_INCLUDE, .table = cmd_notice_opts },
	{ 0 },
};

const struct cmd cmd_doctor = {
	.name = "doctor",
	.summary = "check what this host allows, and try a real probe",
	.usage = "vartap doctor [--json]\n"
		 "vartap doctor --grant GROUP\n"
		 "\n"
		 "The exit status is 0 if the trial probe worked. See also 'vartap help hosts'.\n",
	.examples = "vartap doctor\n"
		    "vartap doctor --grant tracing >grant.sh\n",
	.opts = doctor_opts,
	.args_size = sizeof(struct doctor_args),
	.run = doctor_run,
};
