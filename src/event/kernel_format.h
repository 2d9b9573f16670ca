/* kernel_format.h - events that vartap did not plan, decoded by their tracefs format files. */
#pragma once

#include "base/arena.h"
#include "base/err.h"
#include "event/event.h"

struct format {
	uint64_t id;
	/* Its fields leave out common_* and __probe_*. The caller sets `index` and `func`. */
	struct event_desc desc;
	struct format_private *private;
};

/* `text` is untrusted, and is copied. NULL on failure. */
struct format *kernel_format_parse(const char *group, const char *text, struct arena *a,
				   struct err *e);

/* Sets the event's desc and values from `raw`, and a probe's ip and caller. The values hold until
 * the next call with this format. False if `raw` is too short. */
bool kernel_format_decode(struct format *f, struct bytes raw, struct event *event);

/* Whether its hits have a probe's address: a uprobe's, or a kprobe's. */
bool kernel_format_is_probe(const struct event_desc *desc);
