/* permission.h - what this process may do, and why the kernel said no. */
#pragma once

#include "base/err.h"

#define PERMISSION_NO_PERF 100 /* as `paranoid`: the kernel has no perf events */

struct permission {
	bool is_root;
	bool in_user_namespace; /* where capabilities do not count for tracing */
	bool sys_admin, perfmon, dac_override, sys_ptrace, ipc_lock;
	bool seccomp;     /* a filter is on this process */
	bool locked_down; /* in the mode that forbids tracing: confidentiality */
	int paranoid;
};

struct permission permission_read(void);

/* Each words the failure in `e`, with its cause and fix, and is false. `code` is the errno. */
bool permission_explain_tracefs(int code, const char *mount, const char *file, struct err *e);
bool permission_explain_mount(int code, const char *mount, struct err *e);
/* `tid` is perf_event_open's: -1 for every process. */
bool permission_explain_event(int code, const char *name, int tid, struct err *e);
bool permission_explain_ring(int code, size_t bytes, size_t n_cpus, struct err *e);
