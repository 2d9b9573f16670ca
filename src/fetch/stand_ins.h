/* stand_ins.h - where a pointer that was passed at a call's entry may still be found later. */
#pragma once

#include "code/call_arguments.h"
#include "fetch/lower.h"
#include "fetch/variable.h"

/* A stand-in is followed whatever it holds. In the kernel that may be the address of a device's
 * register, which a read can change, so there only the stack is searched. */
static inline bool stand_ins_are_safe(const struct site *site)
{
	return !site->module->kernel;
}

/* In the body of the function: callers tend to keep what they pass in a callee-saved register, or
 * to pass the address of something in their own frame. */
void stand_ins_offer(struct lowering *l, struct locator *at);

/* At a return, for any pointer: the caller's frame and, with `with_registers`, each register that
 * the caller keeps. Every stand-in costs a fetch of all that is read through it. */
void stand_ins_offer_at_return(struct lowering *l, bool with_registers);

/* At a return, for one parameter: its slot in the function's dead frame, the register that it came
 * in, and wherever the callers take it from. `place` is where it is at `entry`. */
void stand_ins_offer_for_parameter(struct lowering *l, struct locator *entry, struct place place,
				   const struct call_arguments *calls);
