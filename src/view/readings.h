/* readings.h - shows the values that `vartap print` has read at one moment. */
#pragma once

#include "view/view.h"

/* The result lives in `a`, and borrows the other arguments. With `repeats`, text has one line for
 * each moment, and otherwise one for each value. */
struct readings *readings_open(const struct view_options *options, const struct event_desc *desc,
			       bool repeats, struct out *o, struct arena *a);

/* Of `moment`, it uses the time, pid, values and symbols. */
void readings_show(struct readings *r, const struct event *moment);
