/* probe.h - what the parts of a live run share. */
#pragma once

#include "event/condition.h"
#include "event/kernel_format.h"
#include "event/source.h"
#include "fetch/finish.h"
#include "perf/tap.h"
#include "plan/plan.h"
#include "spec/request.h"
#include "tracefs/foreign_reads.h"
#include "tracefs/reads.h"

/* The latest time in which some of a probe's sites were off, on the events' clock. */
struct probe_gap {
	uint64_t from, until;
	uint64_t calls_from; /* the end of the one before */
};

/* Whether a return and a new entry could have gone unseen between these times. */
static inline bool probe_gap_splits(const struct probe_gap *gap, uint64_t entry, uint64_t hit)
{
	return entry < gap->calls_from || (hit >= gap->from && entry < gap->until);
}

/* One thing that the user asked for, at one site. It is planned, or else read by its format, or
 * else a counter. */
struct live_probe {
	const struct request *request;
	const struct event_desc *desc; /* shared by the sites that look alike */
	struct event_desc full_desc;   /* its own, with the fields that only the condition uses */
	const struct expr *conditions[2]; /* the spec's and --filter's; each may be NULL */
	struct condition *filters[2];

	const struct plan *plan;
	struct finish *finish;
	struct spared_fetch *spared; /* for each fetch; NULL if none of them can fail */
	bool is_lasting;             /* the plan is that of a probe which `probe --add` made */
	bool is_removed;             /* by the overhead guard */
	bool is_stale;               /* what is spared has changed since its lines were written */
	struct probe_gap gap;
	uint32_t number;
	/* Set if the plan has only the places in another file that the owner's calls return to. */
	struct live_probe *owner;
	bool is_counted_at_entry; /* some of its returns are hits only after their entry */
	bool has_missed_returns;

	struct watch *watch; /* for a watchpoint */
	struct format *format;
	struct foreign_reads *foreign_reads; /* if it is a uprobe that follows pointers */
	struct {
		uint64_t inode;
		uint16_t n_words;
		bool is_return;
	} foreign;                /* of a uprobe that is read by its format */
	struct tap_event counter; /* of a planned probe, only `reading` is used */
	const char *why_read;     /* why a flight recorder cannot leave its hits in the kernel */
};

struct live_probe_list {
	struct live_probe **at;
	size_t n, cap;
};

/* One address of a plan, and where its fetches lie in the kernel's record. */
struct live_trap {
	struct live_probe *probe;
	const struct trap *planned;
	uint32_t number;
	uint16_t *offsets;           /* for each fetch of the program that is taken here */
	struct reads_checker *reads; /* NULL if none of them can fail */
	uint16_t frame_at, caller_at, goroutine_at, goroutine_id_at,
		stack_top_at;                                          /* each 0 if not fetched */
	uint16_t witness_regs_at[PLAN_WITNESS_REGS], witness_words_at; /* likewise */
	uint16_t ip_at;
	/* The next of those that have no line of their own, and read this one's records. */
	struct live_trap *sharer;
	uint64_t records_read;
	uint32_t price_ns; /* with --tree */
	uint16_t size;     /* of the record, up to the last byte that is used */
	uint16_t n_words;  /* that its line reads from memory */
};

/* Of the traps that share a line, the first whose probe has not been removed; or NULL. */
static inline struct live_trap *live_trap_in_use(struct live_trap *trap)
{
	while (trap && trap->probe->is_removed)
		trap = trap->sharer;
	return trap;
}

struct live_trap_list {
	struct live_trap **at;
	size_t n, cap;
};
