/* sidestep.h - moves a trap off an instruction that must not be probed, to a neighbour that runs
 * exactly as often and where its fetches give the same. */
#pragma once

#include "plan/plan.h"

/* Leaves the trap where it is if that is fine, or if there is no such neighbour. */
void sidestep_trap(const struct body *body, const struct program *program, struct trap *trap);

/* The same for each trap of a plan, which may have been made for another host. The plan's program
 * must be sound. */
void sidestep_plan(struct plan *plan, struct bodies *cache);

/* A pause stops after the probed instruction. If that overwrites what the pause is to read, this
 * moves the trap to the instruction before, where it can. */
void sidestep_ahead_of_pause(const struct body *body, struct plan *plan);

/* Whether the instruction may change what a pause at that trap reads. */
bool sidestep_disturbs_pause(const struct body *body, const struct body_insn *at,
			     const struct program *program, const struct trap *trap);
