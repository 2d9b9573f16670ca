/* stand_ins.h - where a pointer that was passed at a call's entry may still be found later. */
#pragma once

#include "fetch/lower.h"
#include "fetch/variable.h"

/* In the body of the function: callers tend to keep what they pass in a callee-saved register, or
 * to pass the address of something in their own frame. */
void stand_ins_offer(struct lowering *l, struct locator *at);
