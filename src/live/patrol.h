/* patrol.h - the guard's rounds, which the supervisor makes: it reads the kernel's counts of traps,
 * prices them, and disarms what the main process does not take out in time. */
#pragma once

#include "live/guard.h"
#include "live/hazards.h"
#include "pause/pauses.h"
#include "perf/supervisor.h"
#include "tracefs/packed.h"

struct patrol_options {
	struct guard_limits limits;
	size_t n_probes, n_files;
	bool has_kprobes;
	struct pauses *pauses;   /* or NULL */
	struct hazards *lookout; /* or NULL */
	uint32_t stack_bytes;    /* that a sample copies */
};

/* One tracefs event. */
struct patrol_event {
	char name[64];
	uint64_t config;
	bool is_foreign; /* another tool defined it; all of its lines count as one site */
	bool is_filtered;
	bool is_watchpoint; /* it is no tracefs event after all, and counts its own traps */
	uint32_t n_sites;
	struct guard_site sites[PACK_MAX_SITES];
};

/* What only the main process knows of the target, from the side band. */
struct patrol_activity {
	uint64_t read_until;    /* of clock_now_ns() */
	uint64_t inherited;     /* perf events that new tasks have copied, so far */
	uint64_t forks;         /* new tasks that have copied a probe's event, so far */
	uint64_t renames, maps; /* side-band records, so far */
	uint64_t kernel_words, kernel_faults; /* of the hits that it has read, so far */
	bool needs_lookout;                   /* see spare_needs_lookout() */
	uint64_t events_walked;               /* at each hit, at most */
	const uint64_t *mappings;             /* of each file's code, so far */
	bool is_everywhere;                   /* other processes would trap too */
	bool is_alone;                        /* none has lately been seen to run a probed file */
};

/* Before the supervisor starts. `scratch` must outlive the result, which lives in `a`. */
struct patrol *patrol_new(const struct patrol_options *options, struct janitor *scratch,
			  struct arena *a);
void patrol_free(struct patrol *p);
struct supervisor_duty patrol_duty(struct patrol *p);

/* The rest is for the main process. */

/* Before the event is armed. */
void patrol_add(struct supervisor *s, const struct patrol_event *event);
void patrol_report(struct patrol *p, const struct patrol_activity *activity);
void patrol_note_thread(struct patrol *p, uint32_t tid);

/* Grows with each set of verdicts, which are complete by then. */
uint32_t patrol_n_judgements(const struct patrol *p);
struct guard_verdict patrol_verdict(const struct patrol *p, uint32_t probe);
/* Whether a round that began after `time` found the target unhindered. */
bool patrol_is_calm_since(const struct patrol *p, uint64_t time);
/* Whether the probes would cost too much if all hits were one thread's. */
bool patrol_wants_threads(const struct patrol *p);
/* Whether the kernel's walk of other processes' events is a large part of each hit. */
bool patrol_finds_walk_dear(const struct patrol *p);
/* Whether it has taken the probes out of other processes again, for what they cost there. */
bool patrol_has_spared_others(const struct patrol *p);
/* Whether it has begun to disarm a tree's roots now and then, in place of removing them. */
bool patrol_has_rested(const struct patrol *p);
/* Whether other tracers keep holding the lock that a new task needs to copy a probe's event. */
bool patrol_finds_lock_busy(const struct patrol *p);
/* NULL until they have been measured. */
const struct guard_costs *patrol_costs(const struct patrol *p);
