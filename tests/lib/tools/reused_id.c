/* Has the guard condemn an event, and then gives it a quiet one with the same id, as the kernel
 * does after a deletion. Prints what became of that one. Clocks stand in for probes, since their
 * ids can be chosen. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "live/patrol.h"

enum {
	FIRST,
	NAMESAKE,
	WITNESS,
	N_EVENTS,
};

static void arm(struct supervisor *s, uint32_t number, uint64_t id, bool is_busy)
{
	static struct patrol_event event = { .is_watchpoint = true, .n_sites = 1 };
	struct supervised_open request = { .owner = number,
					   .kind = SUPERVISED_UPROBE,
					   .attr = perf_dummy_attr(),
					   .tid = getpid(),
					   .cpu = -1,
					   .leader = -1 };

	event.config = request.attr.config = id;
	event.sites[0] = (struct guard_site){ .probe = number, .is_hit = true };
	patrol_add(s, &event);

	int fd = supervisor_open(s, &request);
	if (fd < 0)
		exit(1);
	perf_enable(fd, is_busy);
}

static bool is_disarmed(struct supervisor *s, uint32_t number)
{
	return supervisor_disarming(s, number).cause == DISARM_COST;
}

int main(void)
{
	struct arena a = { 0 };
	struct err e;
	struct patrol_options options = { .limits = { .max_rate = 1000 },
					  .n_probes = N_EVENTS,
					  .n_files = 1 };
	struct patrol *p = patrol_new(&options, NULL, &a);
	struct supervisor *s = supervisor_start(patrol_duty(p), &e);

	alarm(60);
	arm(s, FIRST, PERF_SOFTWARE_TASK_CLOCK, true);
	while (!is_disarmed(s, FIRST))
		continue;
	supervisor_close(s, FIRST);
	arm(s, NAMESAKE, PERF_SOFTWARE_TASK_CLOCK, false);
	/* Once this one has gone, the guard has made several rounds. */
	arm(s, WITNESS, PERF_SOFTWARE_CPU_CLOCK, true);
	while (!is_disarmed(s, WITNESS))
		continue;
	puts(is_disarmed(s, NAMESAKE) ? "disarmed" : "kept");
	supervisor_stop(s);
	patrol_free(p);
	arena_free(&a);
	return 0;
}
