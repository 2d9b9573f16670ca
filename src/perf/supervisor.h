/* supervisor.h - the process that owns a run's armed probes.
 *
 * The main process can be blocked on output, stopped, far behind or killed, so nothing that keeps
 * the target safe may depend on it. The supervisor prints nothing and never waits for it. */
#pragma once

#include "base/err.h"
#include "perf/syscall.h"

struct supervisor;

#define SUPERVISOR_MESSAGE_BYTES (96 << 10)

/* Further work. Each function may be NULL, and runs in the supervisor, on the copy of `context`
 * that it was started with. */
struct supervisor_duty {
	void *context;
	/* Gives the time until it wants the next call. */
	uint64_t (*patrol)(void *context, struct supervisor *s);
	void (*receive)(void *context, const void *message);
	/* Once every event is closed. `is_orphaned` if the main process has died. */
	void (*finish)(void *context, bool is_orphaned);
};

/* Why the supervisor has disarmed an event on its own. */
enum disarm_cause {
	DISARM_NONE,
	DISARM_END,        /* the deadline, a signal, or supervisor_end_at() */
	DISARM_STOPPED,    /* the main process was stopped */
	DISARM_DEBUGGER,   /* one attached to a watched process */
	DISARM_COST,       /* the main process was too slow to take out what the guard had named */
	DISARM_UNATTENDED, /* the cost may be too high, and only the main process could tell */
	DISARM_HAZARD,     /* a fetch could do harm, and the main process had yet to notice */
};

struct disarming {
	enum disarm_cause cause;
	uint32_t pid;  /* for DISARM_DEBUGGER: the process that it attached to */
	uint64_t time; /* of clock_now_ns(); no hit before this was missed */
};

/* ---- In the main process ---- */

/* NULL on failure. Both processes share their descriptors from here on. */
struct supervisor *supervisor_start(struct supervisor_duty duty, struct err *e);
/* Has it close what is still open, which is slow, and end. It answers no call after this. */
void supervisor_dismiss(struct supervisor *s);
/* The same, and waits for its end. */
void supervisor_stop(struct supervisor *s);
int supervisor_pid(const struct supervisor *s);

enum supervised_kind {
	SUPERVISED_UPROBE, /* or a watchpoint */
	SUPERVISED_OTHER,  /* disabling it is enough */
	SUPERVISED_METER,  /* see supervisor_meter() */
};

struct supervised_open {
	uint32_t owner; /* a small number; the descriptors of one owner are closed together */
	enum supervised_kind kind;
	struct perf_event_attr attr;
	int tid, cpu, leader;
	bool is_cgroup;
	bool is_shortcut; /* it is on every task only to make hits quicker; see crowd.c */
};

/* As perf_open(), but only supervisor_close() may close the result. Once the owner is disarmed,
 * every call on its descriptors fails, and this one gives ECANCELED. */
int supervisor_open(struct supervisor *s, const struct supervised_open *request);
/* Quick: the slow last close of a uprobe event is left for supervisor_release(). False if
 * the supervisor is gone, and the caller has to close the descriptors. */
bool supervisor_close(struct supervisor *s, uint32_t owner);
/* After this the tracefs event with that id can be deleted, if its owners are closed. */
void supervisor_release(struct supervisor *s, uint64_t config);

/* Changes whenever something is disarmed, before any hit is missed. Cheap. */
uint32_t supervisor_news(const struct supervisor *s);
struct disarming supervisor_disarming(struct supervisor *s, uint32_t owner);
/* What a descriptor read just before it was disarmed. False if it was not. */
bool supervisor_last_reading(struct supervisor *s, uint32_t owner, int fd,
			     struct perf_reading *out);
/* False while the reason for disarming everything still holds. */
bool supervisor_allows_arming(const struct supervisor *s);

/* Everything is disarmed at that time of clock_now_ns(), or on a signal that asks for the end. */
void supervisor_end_at(struct supervisor *s, uint64_t time);
bool supervisor_has_ended(const struct supervisor *s);
/* True if someone has killed it. */
bool supervisor_is_gone(struct supervisor *s);

/* Adds a process to those that are checked for a debugger. */
void supervisor_watch(struct supervisor *s, uint32_t pid);
/* Ctrl-Z stops a launched command along with vartap. Its probes can then stay. */
void supervisor_note_command(struct supervisor *s, uint32_t pid);

/* Has the duty receive a copy. */
void supervisor_send(struct supervisor *s, const void *message, size_t size);

/* ---- In the supervisor ---- */

bool supervisor_is_armed(const struct supervisor *s, uint64_t config);
void supervisor_disarm(struct supervisor *s, uint64_t config, enum disarm_cause cause);

/* Closes them for good, so that other processes no longer trap. No hit of the target is lost. */
void supervisor_drop_shortcuts(struct supervisor *s);

/* Whether a watched process waits in fork() now, while new tasks copy an armed probe's event. */
bool supervisor_sees_fork(const struct supervisor *s);

/* The hits of an armed event that passed its filter. */
uint64_t supervisor_count(const struct supervisor *s, uint64_t config);

/* The sums of the meters: counts of kernel-mode page faults, with their running times. */
struct meter_reading {
	bool has_faults;
	uint64_t faults, cpu_ns;
	uint32_t busiest_tid; /* since the last reading; or 0 */
};

struct meter_reading supervisor_meter(struct supervisor *s);
