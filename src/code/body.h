/* body.h - a function's instructions and control flow. */
#pragma once

#include "dwarf/module.h"
#include "dwarf/ranges.h"

/* A function's instructions, its cold parts included: where a probe may safely go. */

struct body_insn {
	uint64_t vaddr;
	struct insn insn;
	bool is_target; /* a direct jump or branch of this function leads here */
	bool is_switch; /* an indirect jump that stays in the function */
	bool is_switch_target, is_landing_pad; /* each is a target too */
};

struct body {
	struct module *module;
	uint64_t entry;
	struct body_insn *at; /* by address */
	size_t n;
	bool is_whole;          /* every byte of every part was decoded */
	bool has_indirect_jump; /* so more instructions may be targets than are marked */

	struct range_list parts;  /* the one with the entry comes first */
	bool has_unknown_targets; /* of a switch whose table was not found */
	bool is_fragment;         /* a cold part whose function is not known: no call enters it */
	bool is_go;
	bool avoids_calls; /* it may run with a shadow stack: see body_forbid_calls() */
	uint64_t start;    /* the entry; in Go, what follows the check for stack room */
};

/* Keeps the bodies that were decoded. Ready when zeroed. */
struct bodies {
	struct arena arena;
	struct bodies_private *private;
	bool is_for_this_host; /* no plan leaves it, so calls are avoided only if they are forbidden
				*/
};

/* The function around `vaddr`, known from symbols, frame information or debug info. NULL, with
 * ERR_UNSAFE, if its start is not known, since then neither are its instructions. */
const struct body *body_around(struct bodies *cache, struct module *m, uint64_t vaddr,
			       struct err *e);
void bodies_free(struct bodies *cache);

/* Before Linux 7.2, a probe on an x86-64 `call` crashes a process that has a shadow stack. After
 * this, which is for hosts where that can happen, no call passes body_check(). On other hosts,
 * calls in code that is built for shadow stacks are only avoided, so that its plans work anywhere.
 */
void body_forbid_calls(void);

/* Whether a probe should go elsewhere if it can. */
bool body_avoids(const struct body *b, const struct body_insn *at);

/* The instruction that starts at `vaddr`, or NULL. */
const struct body_insn *body_insn_at(const struct body *b, uint64_t vaddr);

/* ERR_UNSAFE, with the reason and the nearest addresses that would do, unless `vaddr` starts an
 * instruction that every kernel can probe. */
bool body_check(const struct body *b, uint64_t vaddr, struct err *e);

/* The instruction after `from` if it runs exactly once each time that `from` does; else NULL. */
const struct body_insn *body_next_in_step(const struct body *b, const struct body_insn *from);

/* The instruction whose body_next_in_step() is `at`, or NULL. */
const struct body_insn *body_previous_in_step(const struct body *b, const struct body_insn *at);

/* Whether `vaddr` lies in one of the parts. */
bool body_covers(const struct body *b, uint64_t vaddr);

/* Where control goes from `from` if it does not jump, calls included; NULL if nowhere in `b`. */
const struct body_insn *body_fall_through(const struct body *b, const struct body_insn *from);

/* Where a direct jump or branch leads; NULL for other instructions, and if it leaves `b`. */
const struct body_insn *body_jump_target(const struct body *b, const struct body_insn *from);

/* Whether the function is known still to have its stack frame at the jump `at`. */
bool body_holds_frame(const struct body *b, const struct body_insn *at);

/* Walks the ways that control can take through a function. It errs towards more ways: a
 * switch may lead to any case, and a call to any landing pad. */

struct flow {
	const struct body *body;
	uint32_t *visited; /* by instruction: the number of the last walk that came there */
	uint32_t number;
	const struct body_insn **todo;
	size_t n_todo;
	bool took_cases, took_pads;
};

/* Ready for a first walk. */
struct flow flow_over(const struct body *b, struct arena *a);
void flow_restart(struct flow *f);

/* A walk gives each instruction at most once. `at` may be NULL. */
void flow_add(struct flow *f, const struct body_insn *at);
void flow_add_successors(struct flow *f, const struct body_insn *at);
const struct body_insn *flow_next(struct flow *f); /* NULL at the end */
