/* guard.h - the guard's arithmetic: what probes cost a program, and which of them must go.
 * It touches neither the kernel nor a clock. */
#pragma once

#include "base/arena.h"

/* What the kernel's work for a probe takes on this host, in nanoseconds. */
struct guard_costs {
	double trap;       /* a hit on an emulated instruction, with its record */
	double step;       /* more, where the instruction is single-stepped */
	double word;       /* read from memory */
	double fault;      /* more, where that read faults */
	double stack_byte; /* copied into a sample */
	double walk;       /* past one perf event of another process, at each hit */
	double insertion;  /* of one breakpoint, into a process that loads the file */
	double inherit;    /* of one perf event, by a new task */
	double rename;     /* a side-band record of a thread's new name */
	double map;        /* one of a new mapping */
	struct {
		double pass, return_pass; /* by any process, of a kprobe and of a kretprobe */
		double record;            /* more, for a process that is watched */
		double word, fault;
	} kprobe;
};

enum guard_trap {
	GUARD_EMULATED,
	GUARD_STEPPED,
	GUARD_URETPROBE, /* a trap at the entry, which may be stepped, and one at the return */
	GUARD_KPROBE,
	GUARD_KPROBE_INSIDE, /* a function, where x86-64 may need a breakpoint */
	GUARD_KRETPROBE,
};

/* One line of uprobe_events. */
struct guard_site {
	uint32_t probe; /* which pays for it */
	uint16_t n_words;
	uint8_t trap;       /* enum guard_trap */
	uint8_t depth;      /* in the tree of --tree; 0 for a probe that was named */
	bool is_by_pointer; /* a callee of it that could be any function */
	bool is_root;       /* of that tree */
	bool is_hit;        /* it counts towards --max-rate */
	bool is_shared;     /* it is an exit of other probes too */
	uint32_t number;    /* of its trap */
	uint32_t file;      /* by the order of tap_options.files */
};

/* What the cost of a hit depends on, besides its site. */
struct guard_conditions {
	double faults_per_word, kernel_faults_per_word;
	double stack_bytes;
	double events_walked;
};

static inline bool guard_is_in_kernel(const struct guard_site *site)
{
	return site->trap == GUARD_KPROBE || site->trap == GUARD_KPROBE_INSIDE ||
	       site->trap == GUARD_KRETPROBE;
}

/* What a kprobe costs a process that is not watched. */
double guard_pass_cost(const struct guard_costs *costs, const struct guard_site *site);

double guard_hit_cost(const struct guard_costs *costs, const struct guard_site *site,
		      const struct guard_conditions *conditions);

struct guard_limits {
	bool by_cost;
	uint64_t max_rate; /* hits a second, of any probe; 0 for no limit */
};

enum guard_reason {
	GUARD_KEPT,
	GUARD_TOO_DEAR,
	GUARD_TOO_DEAR_TOGETHER,
	GUARD_TOO_FAST,
};

struct guard_verdict {
	enum guard_reason reason;
	float hits_per_second;
	float share;        /* of the target's time */
	bool by_bystanders; /* or of one CPU, if processes outside the target paid most */
	bool by_starts;     /* most of that was paid by new processes and threads */
	bool by_side_band;  /* or rather, for records of names and mappings */
	/* Its dearest site is an exit that other probes have too, and would go on paying for. */
	bool by_shared_exit;
	uint32_t trap; /* the number of that site's */
};

/* The stretch of time since the last judgement. */
struct guard_window {
	double span_ns;
	double cpus_used;       /* by the target */
	double busiest_part;    /* of the cost, that one thread paid */
	double running_part;    /* of the time, in which that thread was not waiting for a CPU */
	bool is_side_band_dear; /* its records alone took a good part of the time */
	bool is_last_straw;     /* it is already known that something must go */
};

/* How much of the target's time a nanosecond of cost takes. */
double guard_lost_per_cost(const struct guard_window *w);

struct guard {
	struct guard_limits limits;
	size_t n_probes;
	struct guard_verdict *verdicts; /* by probe */
	struct guard_account *accounts, **ranking;

	double share;     /* of the target's time in the latest window, with condemned probes */
	double debt_ns;   /* how far the kept probes have run over their allowance */
	double strain_ns; /* the same for all probes; at 0 the target has recovered */
	double memory_ns; /* the time that the accounts stand for */
	double rate_span_ns;
	bool has_pruned; /* a tree has lost callees */
	bool wants_rest; /* in the latest window: a tree's roots must be off until the debt is paid
			  */
};

/* `verdicts` is zeroed, and stays the caller's. */
struct guard guard_new(struct guard_limits limits, size_t n_probes, struct guard_verdict *verdicts,
		       struct arena *a);

/* `start_ns` is what was paid for no hit: by new processes and threads, and for the side band. */
void guard_charge(struct guard *g, uint32_t probe, double hits, double hit_ns, double start_ns);

/* For what processes outside the target paid. One thread may have paid it all. */
void guard_charge_bystanders(struct guard *g, uint32_t probe, double ns);

/* Tells which site a part of that charge was for. */
void guard_note_site(struct guard *g, const struct guard_site *site, double hit_ns);

/* Closes the window. True if it has condemned any probe. */
bool guard_judge(struct guard *g, const struct guard_window *window);

#define GUARD_DEBT_LIMIT_NS 40e6
#define GUARD_STALL_SHARE 0.6

/* The debt after a window in which probes took that share of the time. */
double guard_owe(double debt_ns, double share, double span_ns);
