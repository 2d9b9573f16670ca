/* body_private.h - the steps that make a body. Other files use body.h. */
#pragma once

#include "probe/body.h"

struct body_bounds {
	struct range hot;   /* the part that starts with the entry */
	struct range asked; /* the part around the address that was asked about */
	bool is_fragment;
};

/* False if nothing tells where the code around `vaddr` starts. `a` is for scratch. */
bool body_find_entry(struct module *m, uint64_t vaddr, struct arena *a, struct body_bounds *out);
void body_find_parts(struct body *b, const struct body_bounds *bounds, struct arena *a);

/* Fills in the instructions of `b->parts`, with none marked. */
void body_decode(struct body *b, struct arena *a);

/* Marks the instructions that something other than the one before leads to. */
void body_mark_targets(struct body *b);

/* Marks as unprobeable the instructions that are so because of where they lie. */
void body_mark_hazards(struct body *b);

/* The index of the first instruction at or after `vaddr`. */
size_t body_first_from(const struct body *b, uint64_t vaddr);

static inline bool body_is_jump(const struct insn *insn)
{
	return insn->kind == INSN_JUMP || insn->kind == INSN_BRANCH;
}

static inline bool body_ends_run(const struct insn *insn)
{
	return insn->kind == INSN_JUMP || insn->kind == INSN_INDIRECT_JUMP ||
	       insn->kind == INSN_RETURN || insn->kind == INSN_TRAP;
}
