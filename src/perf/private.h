/* private.h - what the parts of a tap share.
 *
 *   tap.c             the run: rounds of reading, which records are given, hits and losses
 *   watched.c         whom to watch: CPUs, cgroup, the threads there are now, and those that join
 *   attach.c          the rings, and each event's attr and descriptors
 *   semaphore.c       events that must stay out of a program that is still being loaded
 *   counters.c        counters by name, and their totals
 *   crowd.c           what many tasks cost a probe, and the remedy
 *   faults.c          the page faults that fetches cause
 *   overwrite_ring.c  a further ring for each CPU, for events that are read on demand */
#pragma once

#include "base/hash.h"
#include "host/launch.h"
#include "perf/ring.h"
#include "perf/syscall.h"
#include "perf/tap.h"
#include "perf/watched.h"

#define TAP_EVERY_TASK (-1)

/* What an event is opened on. */
struct tap_task {
	int tid; /* or TAP_EVERY_TASK */
	uint32_t pid;
	bool inherits; /* new threads, and child processes unless they are left out */
	bool in_exec;  /* it has taken a new name, but mapped nothing yet */
};

struct tap_task_list {
	struct tap_task *at;
	size_t n, cap;
};

/* One descriptor. Records carry its id, those of the tasks that inherit it too. */
struct tap_handle {
	struct channel *channel;
	struct tap_task task;
	int fd; /* -1 once closed */
	size_t cpu_index;
	uint64_t id;
	struct perf_reading reading; /* the latest */
	char comm[16];
};

enum channel_role {
	CHANNEL_SIDE_BAND, /* names, mappings, forks and exits */
	CHANNEL_SWITCHES,  /* leads the counters, and reads them whenever a thread leaves a CPU */
	CHANNEL_COUNTER,   /* one of options.counters */
	CHANNEL_FAULTS,    /* page faults in kernel mode */
	CHANNEL_METER,     /* for supervisor_meter() */
	CHANNEL_EVENT,     /* one of the caller's */
};

/* Whose record a channel last gave on one CPU, and through which descriptor. */
struct channel_turn {
	uint32_t tid, type;
	const struct tap_handle *handle;
};

struct channel {
	enum channel_role role;
	struct tap_event event;
	size_t number;  /* the caller's, for CHANNEL_EVENT */
	uint32_t owner; /* its name for the supervisor */
	struct perf_event_attr attr;
	bool in_group;     /* the counters' */
	bool overlaps;     /* a thread may have it twice: inherited, and opened directly */
	bool machine_wide; /* opened on every task, whatever the target */
	bool is_sifted;    /* it is that to save descriptors, and others' records are dropped */
	int keeper;        /* an event on every task, which keeps its breakpoints there; or -1 */
	struct {
		struct tap_handle **at;
		size_t n, cap;
	} handles;
	struct channel_turn *turns; /* by CPU index */
	uint32_t checked_pid;       /* with `started_only`: the latest process looked at */
	enum semaphore_state checked_state;
	uint64_t watched_address; /* there, of a watchpoint; 0 if it has none */
	uint64_t opened_at;       /* a mapping of its file after this comes too late */

	uint64_t from_time;        /* earlier samples are not given */
	struct channel *successor; /* after tap_replace() */
	struct hash taken_over;    /* threads that it has given a sample for, if `replaces` */
	bool replaces;
	uint64_t replaces_until; /* when the older event had been closed */
	uint64_t seen, given;    /* samples */
	struct hash by_thread;   /* tid -> struct tap_count, with `per_thread` */
};

struct channel_list {
	struct channel **at;
	size_t n, cap;
};

struct tap_cpu {
	int number;
	uint64_t n_own_faults, faults_since; /* in kernel mode, and not of a fetch */
	bool watched;
	int leader; /* of the counters' group on the task being attached */
	uint64_t counters[COUNT((struct record){ 0 }.counters)]; /* its last machine-wide reading */
};

/* Each CPU can have one of each. */
enum ring_kind {
	RING_HITS,
	RING_SIDE_BAND,
	RING_FAULTS,
	RING_KIND_COUNT,
};

enum tap_phase {
	TAP_RUNNING,
	TAP_DRAINING, /* events are off; the rings are being emptied */
	TAP_DRAINED,
};

/* crowd.c writes it. */
struct crowd {
	uint64_t inherited, *mappings;
	uint64_t n_forks, renames, maps;
	uint64_t next_try, next_adoption;
	size_t n_first_tasks;
	size_t n_descriptors; /* enough for the channels that were opened last */
	bool is_alone;        /* at the last look, no other process ran a probed file */
	bool sifts;           /* some channel is sifted */
	bool spares_forks;    /* since tap_stop_inheriting() */
	bool has_lost_forks;  /* perhaps, since the last look in /proc */
	bool has_processes;   /* more than one has been watched */
	bool is_everywhere;   /* the probes are armed in every process */
};

/* watched.c writes it. */
struct watched {
	bool is_all, is_command;
	int cgroup;           /* or -1 */
	struct id_list roots; /* the processes that were asked for */
	struct hash family;   /* the watched threads: tid -> struct tap_task, on the heap */
	struct {
		struct tap_cpu *at;
		size_t n, cap;
	} cpus;
	struct hash processes; /* those watched with all their threads: pid -> how many, an int */
	uint64_t gone_since;   /* when no task of the family was left in /proc; or 0 */
	struct census census;
	bool told_of_privilege;
};

/* attach.c writes it. */
struct attached {
	struct channel_list channels; /* the side band comes first */
	struct channel_list events;   /* those with CHANNEL_EVENT, by number */
	struct hash handles;          /* by id */
	struct id_list anchors;       /* descriptors; see anchor() */
	uint32_t n_owners;
	bool has_hit_rings;
	bool wakes_at_once; /* for some event */
	const char *history_obstacle;
	bool told_of_fork_remedy, told_of_fork_risk;
};

/* faults.c writes it. */
struct fault_watch {
	bool is_on;
	struct hash by_thread;
	uint64_t gap_until; /* up to here, some may have been lost; 0 if none was */
	uint64_t pause, paused_from, resume_at; /* resume_at is 0 outside a pause */
	bool is_settling;
};

/* tap.c writes it, as it gives records. */
struct tap_reader {
	bool sifts_by_family;     /* the events report other tasks too */
	struct hash thread_names; /* by tid, with `per_thread` */
	struct pollfd *polled;
	const struct tap_handle *last_handle;
	size_t first_alive; /* among the side band's handles */
	bool has_room;      /* at the last look, the rings could wait a little */
	unsigned until_pause;
	uint64_t reported_lost;
	bool told_of_side_loss;
	struct tap_totals totals;
};

/* tap.c writes it. Times are on the events' clock, and UINT64_MAX is never. */
struct tap_schedule {
	enum tap_phase phase;
	bool is_delayed, stop_wanted;
	int clock;
	int64_t clock_shift;
	uint64_t start, end, enable_at, deadline, wake_at;
	uint64_t horizon, reached, last_tick;
	uint64_t gap_until; /* up to here, some ring may have been dropping hits */
};

/* Any file may read all of it, but each part has one writer. */
struct tap {
	struct arena arena;

	/* Set by tap_open(), for good. */
	struct target target;
	struct tap_options options;
	struct supervisor *supervisor;
	int command_fd; /* readable once the command has ended; or -1 */

	struct watched watched;
	struct attached attached;
	struct crowd crowd;
	struct fault_watch faults;
	struct tap_reader reader;
	struct tap_schedule schedule;
	struct hash thread_counters; /* counters.c; by tid */
	struct history *history;     /* overwrite_ring.c; or NULL */
	bool told_of_late_load;      /* semaphore.c */
	struct launch command;       /* host/launch.c */
	struct merge merge;          /* ring.c; its rings are by kind, and then by CPU index */
};

static inline struct ring *tap_ring(struct tap *t, size_t cpu_index, enum ring_kind kind)
{
	return &t->merge.rings[kind * t->watched.cpus.n + cpu_index];
}

static inline enum ring_kind channel_ring_kind(const struct channel *c)
{
	return c->role == CHANNEL_EVENT    ? RING_HITS
	       : c->role == CHANNEL_FAULTS ? RING_FAULTS
					   : RING_SIDE_BAND;
}

static inline bool channel_is_on_demand(const struct channel *c)
{
	return c->attr.flags & PERF_ATTR_WRITE_BACKWARD;
}

bool watched_resolve(struct tap *t, struct err *e);
/* The tasks that exist now. Once the run is going, it starts from the family. */
void watched_scan(struct tap *t, struct arena *a, struct tap_task_list *out);
void watched_adopt(struct tap *t, const struct tap_task *task);
/* Keeps the family up to date with a side-band record. */
void watched_follow(struct tap *t, const struct record *r);
/* For a record of a sifted channel. */
bool watched_owns(const struct tap *t, const struct record *r);
/* Where the side band is sifted, no descriptor hangs up to tell this. */
bool watched_are_gone(struct tap *t, uint64_t time);
void watched_adopt_all(struct tap *t);
void watched_take_census(struct tap *t);
bool watched_inherits(const struct target *target);
void watched_free(struct tap *t);

/* Appends one to the tap's. `event` is NULL for the side band. */
struct channel *channel_add(struct tap *t, enum channel_role role, const struct tap_event *event);
/* Closes the latest one, and forgets it. */
void channel_drop_latest(struct tap *t);
bool channel_is_sampled(const struct channel *c);
/* A plain count on a task needs no ring, so one descriptor serves every CPU. */
bool channel_is_on_any_cpu(const struct tap *t, const struct channel *c);
/* Disabled, or to be enabled by exec. A task that has gone is no failure. */
bool channel_open(struct tap *t, struct channel *c, const struct tap_task *task, size_t cpu_index,
		  struct err *e);
void channel_enable(const struct channel *c, bool on);
/* Brings each handle's `reading` up to date, and adds them up. False if one failed. */
bool channel_read(const struct tap *t, const struct channel *c, struct perf_reading *sum);
void channel_close(struct tap *t, struct channel *c);
/* Sets its `keeper`, if that is safe and permitted. */
void channel_open_keeper(struct tap *t, struct channel *c);

/* Opens the channels from `first` on, on the whole target. */
bool attach_channels(struct tap *t, size_t first, struct err *e);
/* Closes the rings and anchors. */
void attach_close(struct tap *t);

/* Before anything is opened. */
void crowd_survey(struct tap *t);
/* Before these are opened: marks those that have to be sifted. */
bool crowd_bound_descriptors(struct tap *t, struct channel_list channels, struct err *e);
/* Before an event that is added during the run is opened. */
void crowd_spare_forks(struct tap *t, struct channel *c);
void crowd_follow(struct tap *t, const struct record *side_band);
void crowd_note_loss(struct tap *t, uint64_t n_records);
/* Finds the tasks whose forks were lost, or their hits would be left out as another process's. */
void crowd_keep_schedule(struct tap *t, uint64_t time);

/* Refuses a run in which an event with `started_only` cannot be kept safe. */
bool started_check(const struct tap *t, struct err *e);
/* Whether the channel may be opened on the task now. */
bool started_allows(struct channel *c, const struct tap_task *task);
/* Lets the command run, and fails if such an event is left with no process. */
bool started_release(struct tap *t, struct err *e);
/* Warns of a program that loads such an event's file later, and so is not traced. */
void started_note_mapping(struct tap *t, const struct record *r);

/* False if the smallest ring on each CPU would lock far more than a history of `bytes` needs. */
bool history_suits_cpus(uint64_t bytes, size_t n_cpus);
/* Makes the rings and sets t->history, or says why that cannot be. */
const char *history_open(struct tap *t);
int history_ring_fd(const struct tap *t, size_t cpu_index);
/* Whether a wait of a whole tick would now cost much of what came before a trigger. */
bool history_fills_fast(struct tap *t, uint64_t time);
void history_close(struct tap *t);

bool counters_add_channels(struct tap *t, struct err *e);
/* Replaces the group's raw values in a sample with the thread's own totals. */
void counters_account(struct tap *t, const struct tap_handle *h, struct record *sample);
void counters_forget(struct tap *t, uint32_t tid);

/* Only if that is asked for, and permitted. */
void faults_add_channels(struct tap *t);
void faults_describe(struct perf_event_attr *attr);
/* Ends a pause that a flood of faults began. */
void faults_keep_schedule(struct tap *t, uint64_t time);
void faults_note(struct tap *t, const struct tap_handle *h, const struct record *sample);
/* A fault of another process, which is slowed by the sampling too. */
void faults_note_foreign(struct tap *t, const struct tap_handle *h, const struct record *sample);
void faults_note_gap(struct tap *t, uint64_t until);
/* Hands the thread's faults over to its hit. They hold until the next record. */
void faults_attach(struct tap *t, const struct tap_handle *h, struct record *hit);
void faults_follow(struct tap *t, const struct record *side_band);
void faults_free(struct tap *t);

/* Parses a record, and says whether the caller is to have it. */
bool admit_record(struct tap *t, const struct merge_record *raw, struct record *r, size_t *event);
