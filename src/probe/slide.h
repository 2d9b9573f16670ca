/* slide.h - moves a probe a few instructions on, where it is hit as often and fetches the same. */
#pragma once

#include "probe/body.h"
#include "probe/plan.h"

/* Moves `point` off an instruction that cannot be probed and, with `for_speed`, on to one that the
 * kernel emulates. It stays where it is if there is no such place. */
void slide_point(const struct body *body, const struct program *program, bool for_speed,
		 struct point *point);
