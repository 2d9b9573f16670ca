/* wall.h - times of day, for matching hits with logs. */
#pragma once

#include "event/source.h"

/* Ready when zeroed. */
struct wall {
	int64_t second; /* that `date` and `zone` are for */
	char date[32], zone[8], text[64];
};

/* Fails for a recording that does not say when it was made. */
bool wall_check(const struct source_info *info, struct err *e);

/* An event's time as local ISO 8601: "2026-03-01T14:05:09.123456+01:00". It holds until the next
 * call. */
const char *wall_text(struct wall *w, const struct source_info *info, uint64_t time,
		      bool nanoseconds);
