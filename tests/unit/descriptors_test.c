#include "check.h"

#include "perf/descriptors.h"

/* A guarded run with two kernel events, which follows pointers. */
static struct descriptor_demand usual_demand(size_t n_tasks, size_t n_cpus)
{
	return (struct descriptor_demand){
		.n_tasks = n_tasks, .n_cpus = n_cpus, .per_task = 1, .per_cpu = { 1, 3, 2 }
	};
}

TEST(events_leave_the_target_only_as_far_as_needed)
{
	static const struct {
		const char *name;
		size_t n_tasks, n_cpus, n_tiers, n_descriptors;
	} rows[] = {
		{ "a small host", 100, 8, 0, 4900 },
		{ "one thread on a large host", 1, 256, 0, 1537 },
		{ "the side band is enough", 180, 16, 1, 14776 },
		{ "page faults too", 400, 16, 2, 13664 },
		{ "2,048 threads on 256 CPUs", 2048, 256, 3, 5632 },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct descriptor_demand d = usual_demand(rows[i].n_tasks, rows[i].n_cpus);
		unsigned n_tiers = descriptors_tiers_to_widen(&d, UINT64_MAX);

		CHECK_EQ(t, rows[i].name, n_tiers, rows[i].n_tiers);
		CHECK_EQ(t, rows[i].name, descriptors_needed(&d, n_tiers), rows[i].n_descriptors);
	}
}

TEST(a_low_limit_moves_events_sooner)
{
	struct descriptor_demand d = usual_demand(100, 8);

	CHECK_EQ(t, "8192", descriptors_tiers_to_widen(&d, 8192), 0);
	CHECK_EQ(t, "4096", descriptors_tiers_to_widen(&d, 4096), 2);
	CHECK_EQ(t, "1024", descriptors_tiers_to_widen(&d, 1024), 3);
}

TEST(unwatched_cpus_have_no_probes)
{
	struct descriptor_demand d = usual_demand(10, 8);

	d.per_cpu_always = 1;
	d.n_unwatched_cpus = 6;
	CHECK_EQ(t, "all", descriptors_needed(&d, 0), 10 * (1 + 8 * 4 + 2 * 3));
}

TEST(descriptors_stay_under_20000)
{
	const size_t rings_per_cpu = 4;

	for (size_t n_cpus = 1; n_cpus <= 256; n_cpus++) {
		for (size_t n_tasks = 1; n_tasks <= 4096; n_tasks += 1 + n_tasks / 8) {
			struct descriptor_demand d = usual_demand(n_tasks, n_cpus);
			size_t n =
				descriptors_needed(&d, descriptors_tiers_to_widen(&d, UINT64_MAX));

			CHECK(t, "all", n + rings_per_cpu * n_cpus < 20000);
		}
	}
}
