/* text.h - a hit as a line for people, with values by type and its stack below. */
#pragma once

#include "base/out.h"
#include "event/event.h"

struct text_style {
	bool colour;
	bool nanoseconds;
	bool hexdump; /* of each value that is bytes, below the line */
};

/*   417634.233519 db 81/83 charge: units=4 q=0x7ffd1c state=OPEN
 *   417634.233530 db 81/83 charge__return: $retval=7 (11.2us) */
void text_event(struct out *o, const struct text_style *style, const struct event *event);

/* Parts of that line: its time, and KEY=VALUE for the field at `index`. */
void text_time(struct out *o, const struct text_style *style, const struct event *event);
void text_value(struct out *o, const struct text_style *style, const struct event *event,
		size_t index);
