/* prices.h - tells each event of a run what its probes add to a call, for the tree of calls. */
#pragma once

struct run;

/* After the probes are defined, and before they are armed. It measures this host, which takes
 * about a tenth of a second. */
void prices_set(struct run *run);
