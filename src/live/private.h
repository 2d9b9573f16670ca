/* private.h - a live run's state: run.c sets it up and takes it down, arming.c keeps its events
 * armed, and hits.c turns the kernel's records into events. */
#pragma once

#include "base/out.h"
#include "event/context.h"
#include "live/arming.h"
#include "live/calls.h"
#include "live/drift.h"
#include "live/losses.h"
#include "live/prices.h"
#include "live/requests.h"
#include "live/spare.h"
#include "live/watch.h"
#include "pause/pauses.h"
#include "stack/symbolize.h"

/* What one of the tap's events stands for. Exactly one of `pack` and `probe` gives samples. */
struct run_channel {
	struct pack *pack;
	struct live_probe *probe; /* when only counting, also the probe whose name is counted */
};

static inline bool run_channel_is_uprobe(const struct run_channel *channel)
{
	return channel->pack || tap_event_traps(&channel->probe->counter);
}

struct run {
	struct source source; /* first, so that its callbacks find the rest */
	struct source_info info;
	const struct run_options *options;
	/* What the tap is given: the user's wishes, as far as the probes allow or widen them. */
	struct tap_options tap_options;
	struct target target;
	struct arena arena;

	struct tracefs tracefs;
	struct requests requests;
	struct janitor scratch;
	struct packer packer;
	struct live_trap_list traps; /* by number */
	struct {
		struct run_channel *at;
		size_t n, cap;
	} channels;
	struct tap *tap;
	struct drift *drift;

	struct calls calls;
	struct hash stray_ns; /* by thread: see live/prices.h */
	struct prices prices;
	struct context *context;     /* or NULL */
	uint64_t context_known_from; /* before this, a probe that keeps it up to date was off */
	struct arming *arming;
	struct pauses *pauses;         /* or NULL */
	struct spare *spare;           /* or NULL */
	struct symbolizer *symbolizer; /* made on first use */
	const struct module *kernel;   /* if it is probed */

	struct record record;
	uint64_t counters[8];
	struct id_list shown_cpus; /* -C, where the kernel cannot be left to apply it */
	struct out unpaired;       /* copies of abandoned calls */
	size_t next_unpaired;      /* the offset of the first that is yet to be given */
	struct out unpaired_values;
	const struct event *finishing;
	struct live_trap *sharing, *next_sharer; /* the record's trap, and who has yet to see it */
	bool has_outer_call;                     /* its return ends a further call too */
	struct {
		uint64_t words, faults;
	} kernel_reads; /* by the kprobes whose hits were read */
	struct losses losses;
	uint64_t untold_loss; /* hits that the end found to be lost */
	bool is_losing, has_forgotten_calls;
	bool has_told_of_depth;
	bool has_ended;
};

bool hits_next(struct source *source, struct event *event, struct err *e);
void hits_abandoned(void *run, const struct call *call);
/* NULL if the record is none of the pack's. */
struct live_trap *hits_trap(const struct run *run, const struct pack *pack, struct bytes raw);
/* False if the sample makes no hit that is shown. `comm` is NULL for one from the past. */
bool hits_sample(struct run *run, size_t channel, const struct record *record, const char *comm,
		 struct event *event);

/* With -v, says where a flight recorder keeps each event. */
void flight_explain(const struct run *run);
/* Tells the guard the threads of the hits that the kernel has kept in the last `span` ns. */
void flight_note_threads(struct run *run, uint64_t span);

/* Says what may be why there was no hit, if anything suggests itself. */
void run_explain_silence(struct run *run);

bool run_is_one_name(const struct live_probe *a, const struct live_probe *b);
