/* tap.h - perf events on a target, read as one stream of records in time order. */
#pragma once

#include "host/proc.h"
#include "perf/record.h"
#include "perf/semaphore.h"
#include "perf/supervisor.h"
#include "perf/watchpoint.h"

/* Whom to watch. With `all`, a command only decides how long the run lasts. */
struct target {
	char **command;                  /* NULL-terminated, or NULL */
	struct id_list pids, tids, cpus; /* no `cpus` is every CPU */
	bool all, no_inherit;
	const char *user; /* a name or a number: that user's processes */
	const char *cgroup;
};

/* Whether the only target is a command that vartap starts. */
static inline bool target_is_launched(const struct target *t)
{
	return t->command && !t->all && !t->pids.n && !t->tids.n && !t->user && !t->cgroup;
}

struct inode_list {
	uint64_t *at;
	size_t n, cap;
};

enum tap_reading {
	TAP_READ_SOON,
	/* Left in rings where the kernel overwrites the oldest, for tap_recall(). If there can be
	 * no such rings, it is read soon. */
	TAP_READ_ON_DEMAND,
	TAP_READ_AT_ONCE, /* each sample leads to a tap_recall(), and so wakes the reader */
};

struct tap_event {
	const char *name; /* for messages */
	uint32_t type;    /* PERF_TYPE_* */
	uint64_t config;
	uint64_t frequency, period; /* for CPU samples; with neither, every hit is a sample */
	const char *filter;         /* the kernel's syntax, or NULL */
	bool is_uprobe;
	bool is_kprobe; /* like a uprobe, it costs something until it is closed */
	/* Other processes must never trap on it: it is a kernel return probe, or has a semaphore
	 * that is unsafe in a starting program. */
	bool target_only;
	bool wants_stack; /* the options' callchain, registers and stack apply to it */
	/* It is opened only on processes where `semaphore` is ready, and an exec takes it off. A
	 * command is paused for that once it has been loaded. */
	bool started_only;
	struct semaphore semaphore;
	bool user_only, kernel_only; /* a counter's :u and :k */
	enum tap_reading reading;
	struct watchpoint
		*watchpoint; /* or NULL. It is `started_only`, and stands for the semaphore */
};

/* Whether its hits cost the program a trap, so that the supervisor must be able to disarm it. */
static inline bool tap_event_traps(const struct tap_event *event)
{
	return event->is_uprobe || event->is_kprobe || event->watchpoint;
}

struct tap_options {
	struct supervisor *supervisor; /* with NULL, the tap starts one of its own */
	/* Events may be added first, so the command waits for tap_release_command(). */
	bool holds_command;
	/* Called, unless NULL, once the events are open and before the first hit. `command` is the
	 * process that is about to exec the target, or 0. */
	void (*before_hits)(void *context, uint32_t command);
	void *context;
	bool is_metered;         /* for supervisor_meter() */
	struct inode_list files; /* that the uprobes are in */
	bool counts_only;        /* plain counters, and no ring */
	bool per_thread;         /* keep counts apart by thread */
	uint64_t ring_bytes;     /* for each CPU; 0 picks a size that this user may lock */
	uint64_t history_bytes;  /* wanted of the events that are read on demand, on all CPUs */
	bool has_triggers;       /* a sample may lead to a tap_recall() */
	uint64_t delay_ns;       /* before events are enabled */
	uint64_t duration_ns;    /* 0 for no limit */
	bool has_clock;          /* otherwise CLOCK_MONOTONIC */
	int clock;
	bool callchain;
	uint64_t regs_mask;
	uint32_t stack_bytes;
	bool data_mappings;      /* report mappings that are not executable, too */
	bool observes_faults;    /* fill in the `faults` of a uprobe's samples, if permitted */
	struct strings counters; /* names, read with each sample: they count that thread alone */
};

enum tap_step {
	TAP_RECORD,
	TAP_TICK, /* all up to record->time has been given; at least every 50 ms, busy or idle */
	TAP_END,
	TAP_FAILED,
};

struct tap_count {
	size_t event;
	uint32_t pid, tid; /* with `per_thread` */
	char comm[16];
	uint64_t count;
};

struct tap_count_list {
	struct tap_count *at;
	size_t n, cap;
};

struct tap_totals {
	uint64_t lost; /* samples that did not fit in a ring */
	bool lost_is_exact;
	bool has_status;    /* the command ended by itself or by the user's signal */
	int status;         /* its exit status, or 128 + the signal */
	bool target_exited; /* the watched processes are all gone */
};

/* Whether `target` can be watched across fork() only by making every process trap. */
bool tap_needs_machine_wide(const struct target *target);

/* Opens and arms the events, then lets the command run. From here on SIGINT, SIGTERM and SIGHUP
 * end the run in good order. NULL on failure, with the command never started. */
struct tap *tap_open(const struct target *target, const struct tap_event *events, size_t n,
		     const struct tap_options *options, struct err *e);
/* Only after `holds_command`. */
bool tap_release_command(struct tap *t, struct err *e);

/* The next record, which holds until the next call; for a sample, *event says whose it is.
 * First come made-up COMM and MMAP2 records, at time 0, for the processes that were running.
 * The run ends when the command or the watched processes do, on a signal, at the duration, or
 * after tap_stop(); what is still in the rings comes first. No record is given twice. */
enum tap_step tap_next(struct tap *t, struct record *record, size_t *event, struct err *e);

/* Makes a tick come as soon as `time` has passed. */
void tap_wake_at(struct tap *t, uint64_t time);
void tap_stop(struct tap *t);

/* Puts `with` in the place of an event while the run goes on, or with NULL just closes it. No hit
 * is lost or given twice. Samples of `with` have the next unused event number. */
bool tap_replace(struct tap *t, size_t event, const struct tap_event *with, struct err *e);

/* Opens a further event, with the next unused number. */
bool tap_add(struct tap *t, const struct tap_event *event, struct err *e);

/* Whether the supervisor has disarmed the event. The time is on the events' clock. */
struct disarming tap_disarming(struct tap *t, size_t event);

/* The kernel's work for the probes that does not show as traps, as of the records read so far. */
struct tap_activity {
	uint64_t inherited;       /* perf events that new tasks have copied */
	uint64_t forks;           /* new tasks that have copied a probe's event */
	uint64_t renames, maps;   /* records of the side band, which the target wrote */
	uint64_t events_walked;   /* at a hit, at most */
	const uint64_t *mappings; /* of the code of each of options.files, which sets its probes */
	bool is_everywhere;       /* since tap_shorten_walk() */
};

struct tap_activity tap_activity(const struct tap *t);
/* After tap_shorten_walk(): whether that still holds, as of at most a second ago. */
bool tap_is_alone(struct tap *t);

/* Ends that walk by arming the probes in every process, if no other process runs their files. */
void tap_shorten_walk(struct tap *t);

/* If the target starts many tasks and no other process runs the probed files, events are from now
 * on opened on each CPU, where new tasks need not copy them. True once, at that change; the caller
 * then replaces those that can gain by it. */
bool tap_stop_inheriting(struct tap *t);
bool tap_can_stop_inheriting(const struct tap *t, size_t event);

struct tap_history {
	bool exists;          /* some events are read on demand; the calls below need that */
	const char *obstacle; /* why none is, though that was asked for; or NULL */
	bool has_skipped;     /* a recall found that samples had been overwritten */
	bool has_hits;
};

struct tap_history tap_history(const struct tap *t);

/* Copies the samples since the last recall, up to `until`, as far back as every CPU's ring goes.
 * Take them all, in time order, before any other call. The latest of tap_next() still holds. */
void tap_recall(struct tap *t, uint64_t until);
bool tap_next_recalled(struct tap *t, struct record *record, size_t *event);

/* Shows the latest of those samples, from the last `span` ns at most. They can still be recalled.
 */
void tap_glance(struct tap *t, uint64_t span,
		void (*visit)(void *context, const struct record *, size_t event), void *context);

/* Appends each event's count since the start. */
void tap_counts(struct tap *t, struct arena *a, struct tap_count_list *out);

/* Complete once tap_next() has given TAP_END. */
struct tap_totals tap_totals(const struct tap *t);

/* The time on the events' clock. */
uint64_t tap_now(const struct tap *t);

/* When the run began, on the events' clock. */
uint64_t tap_start_time(const struct tap *t);

/* A command that still runs is left running, unprobed; unless `all` or other ids were the target
 * and it only timed the run, when it is ended. The supervisor is dismissed. */
void tap_close(struct tap *t);

/* A counter such as "task-clock" or "cycles:u", by perf's name. False if there is no such name. */
bool tap_counter_named(const char *name, struct tap_event *out);
/* Samples a second; UINT64_MAX if the kernel does not say. */
uint64_t tap_highest_sample_rate(void);
/* Whether this machine can count it. */
bool tap_counter_works(const struct tap_event *counter);
/* The names that tap_counter_named() knows, from 0 up; NULL after the last. */
const char *tap_counter_name(size_t index);
