/* foreign_reads.h - failed reads in a uprobe that another tool defined. */
#pragma once

#include "event/event.h"
#include "tracefs/tracefs.h"

/* `lines` are those of all uprobes. NULL if the event follows no pointer. */
struct foreign_reads *foreign_reads_new(const struct event_desc *desc,
					const struct tracefs_probe_list *lines, struct arena *a);

/* Gives the hit's values, less those that may be false. They hold until the next check. */
const struct value *foreign_reads_check(struct foreign_reads *r, const struct event *hit);
