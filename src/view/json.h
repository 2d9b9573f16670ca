/* json.h - a hit as one line of JSON. The keys are a promise to users' scripts. */
#pragma once

#include "base/out.h"
#include "event/event.h"

void json_event(struct out *o, const struct event *event);

/* The members "values", "missing" and their kin alone, each after a comma. */
void json_values(struct out *o, const struct event *event);
