/* plan.h - all that is needed to probe one site: the addresses that get a uprobe, and the
 * program that gives its values. */
#pragma once

#include "code/body.h"
#include "dwarf/module_table.h"
#include "fetch/kernel_limits.h"
#include "site/site.h"

#define PLAN_MAX_STRING_SIZE 2800

/* A trap is one address with a uprobe on it. Its roles say what a hit there means; it may have
 * several. Plan files store these numbers. */
enum trap_role {
	TRAP_CALLEE = 1,      /* the entry of a function that ours tail-calls */
	TRAP_ENTRY = 2,       /* a call starts: the fetches `at_entry` are taken and kept */
	TRAP_TAIL = 4,        /* a tail call, which hands our call on to another function */
	TRAP_HIT = 8,         /* the event that the user asked for */
	TRAP_CALLEE_HIT = 16, /* a return of the tail-called function, and so of our call */
	/* If a loop starts at the function's first instruction, each turn looks like a new call.
	 * The jump back is probed too, and the turn that follows it is ignored. */
	TRAP_ENTRY_ONCE = 32, /* TRAP_ENTRY does not count after such a jump */
	TRAP_HIT_ONCE = 64,   /* nor does TRAP_HIT */
	TRAP_STRAIGHT = 128,  /* the jump is over, or was not taken */
	TRAP_TURN = 256,      /* the jump back, which may be conditional */
	TRAP_RETURNED = 512,  /* the event, if a call is open in this frame: control has left it */
	TRAP_OUTSIDE = 1024,  /* a call that is still open in this frame was abandoned */
	TRAP_ALL_ROLES = 2047,
	TRAP_MAY_HIT = TRAP_HIT | TRAP_CALLEE_HIT | TRAP_RETURNED,
};

struct trap {
	uint64_t vaddr, file_offset;
	uint64_t semaphore_offset; /* or 0 */
	unsigned roles;
	bool is_kernel_return;
	bool is_ahead; /* it lies one instruction before the point, so a pause stops just there */
	/* A hit is paired with its call's entry by the canonical frame address (CFA), which stays
	 * the same throughout a call. It is this word plus `frame_addend`. */
	struct fetch frame;
	int64_t frame_addend;
};

struct plan {
	struct module *module;    /* only its ELF file is used once the plan is made */
	const char *spec;         /* the text that it came from */
	const char *group, *name; /* as perf names them, but the same for all sites */
	const char *func, *file;  /* each may be NULL */
	uint32_t line;
	uint64_t func_vaddr;
	uint64_t vaddr; /* the address that hits report, wherever the probe has slid to */
	bool is_return, is_go, is_marker;
	bool is_reading;             /* it has no traps: see plan/reading.h */
	bool is_inlined;             /* the return of an inlined copy */
	bool is_reentered;           /* the tail calls that it follows can lead back to its entry */
	bool misses_returns;         /* a call may end where no trap is */
	bool returns_to_other_files; /* traps in its callers there would see more */
	/* Its traps fetch what tells two calls in one frame apart (live/calls.h). Of the registers
	 * among that, these are the same at the entry's trap and at the exits. */
	bool has_witness;
	uint64_t kept_regs;
	/* While the program is being loaded, the kernel would increment the wrong word for this
	 * USDT semaphore; see marker_semaphore_is_shared(). So the probe waits until it has
	 * started. */
	bool semaphore_needs_started;
	struct {
		struct trap *at;
		size_t n, cap;
	} traps;
	struct program program;
	size_t n_shown;        /* the fields after these serve the condition alone */
	const char *condition; /* as typed, or NULL */
	const struct expr *condition_tree;
	struct strings shared_with; /* the other functions whose calls hit it: see code/folded.h */
	/* For a plan that times one call instruction: see plan/callees.h. */
	struct {
		const char *caller; /* NULL for any other plan */
		bool is_tail;
		unsigned depth; /* 1 for a call that a named function makes */
	} call;
};

struct plan_list {
	struct plan *at;
	size_t n, cap;
};

static inline bool plan_has_role(const struct plan *plan, unsigned roles)
{
	for (size_t i = 0; i < plan->traps.n; i++)
		if (plan->traps.at[i].roles & roles)
			return true;
	return false;
}

static inline bool plan_has_uretprobe(const struct plan *plan)
{
	for (size_t i = 0; i < plan->traps.n; i++)
		if (plan->traps.at[i].is_kernel_return)
			return true;
	return false;
}

/* Whether a trap can stand for an event only once its call's entry has been seen. */
static inline bool plan_needs_pairing(const struct plan *plan)
{
	for (size_t i = 0; i < plan->traps.n; i++)
		if (plan->traps.at[i].roles & TRAP_MAY_HIT && !(plan->traps.at[i].roles & TRAP_HIT))
			return true;
	return false;
}

#define PLAN_WITNESS_REGS 12
#define PLAN_WITNESS_WORDS 5 /* on x86-64, the return address and four of the caller's */

static inline uint64_t plan_witness_regs(const struct arch *arch)
{
	return arch->callee_saved & ~(UINT64_C(1) << arch->sp);
}

/* Ready when zeroed. */
struct plan_options {
	struct site_options sites;
	size_t max_sites;     /* 0 is the default */
	size_t string_size;   /* 0 is the default */
	struct module *types; /* --types, or NULL */
	bool may_slide;       /* a probe may move on to an instruction that is cheaper to trap */
	bool has_exact_sites; /* --exact-site */
	const struct kernel_limits *limits; /* NULL is the usual ones */
	bool wants_uretprobes;              /* --return-mode kernel */
	bool may_return_in_callers;         /* for speed; a backtrace would lack the function */
	bool needs_no_durations;
	bool needs_every_call;       /* even at the price of two hits for one: see plan/parts.h */
	bool has_no_filter;          /* so nothing else will read what a spec's condition fetches */
	bool may_pause;              /* --pause */
	const char *default_values;  /* for a spec that names none, or NULL */
	struct strings extra_values; /* added wherever they exist */
	/* Gives the files in which after() looks for a function's calls; or NULL. */
	struct module_list (*list_files)(void *target);
	void *target;
};

/* Appends a plan for each site of `spec`; the plans live in `a`. It is an error if no site can
 * read a value that was asked for by name. */
bool plan_make(struct module *m, const struct spec *spec, const struct plan_options *options,
	       struct arena *a, struct plan_list *out, struct err *e);

/* Checks a plan that came from a file, as its sites would be checked if it were made now. */
bool plan_check(const struct plan *plan, struct bodies *cache, struct err *e);

/* For listing variables: why `variable` cannot be read at `site`, or VALUE_OK. */
enum value_status plan_variable_status(const struct site *site, const struct die *variable,
				       struct bodies *cache);
