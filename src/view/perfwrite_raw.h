/* perfwrite_raw.h - a hit's values as the raw data of a sample. */
#pragma once

#include "view/perfhead.h"

/* Replaces what `raw` holds, and gives the event whose format it has. NULL if the hit does not fit
 * a record even without its largest values. */
struct perfhead_event *perfwrite_raw(const struct perfhead *head, const struct source_info *info,
				     const struct event *event, struct out *raw);
