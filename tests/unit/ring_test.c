#include "check.h"
#include "perf/private.h"
#include "perf/ring.h"

TEST(rings_shrink_on_a_large_host)
{
	static const struct {
		const char *name;
		size_t n_cpus;
		bool may_lock;
		size_t hits_kb, side_band_kb, faults_kb;
	} rows[] = {
		{ "1", 1, true, 8192, 1024, 8192 },        { "8", 8, true, 2048, 1024, 1024 },
		{ "8, limited", 8, false, 2048, 128, 64 }, { "48", 48, true, 1024, 512, 128 },
		{ "256", 256, true, 256, 128, 64 },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct ring_sizes got = ring_sizes_for(rows[i].n_cpus, rows[i].may_lock, true);

		CHECK_EQ(t, rows[i].name, got.hits / 1024, rows[i].hits_kb);
		CHECK_EQ(t, rows[i].name, got.side_band / 1024, rows[i].side_band_kb);
		CHECK_EQ(t, rows[i].name, got.faults / 1024, rows[i].faults_kb);
	}
}

TEST(rings_stay_under_128_mb)
{
	const size_t control_pages = (size_t)3 * 4096;

	for (size_t n = 1; n <= 1024; n++) {
		struct ring_sizes s = ring_sizes_for(n, true, true);

		CHECK(t, "all", n * (s.hits + s.side_band + s.faults + control_pages) < 128 << 20);
	}
}

TEST(over_64_cpus_circular_rings_need_128_kb_of_history_each)
{
	static const struct {
		const char *name;
		uint64_t history_kb;
		size_t most_cpus;
	} rows[] = {
		{ "the least", 64, 64 },
		{ "the default", 8192, 64 },
		{ "just short of 256", 32767, 255 },
		{ "enough for 256", 32768, 256 },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		uint64_t bytes = rows[i].history_kb * 1024;

		CHECK(t, rows[i].name, history_suits_cpus(bytes, rows[i].most_cpus));
		CHECK(t, rows[i].name, !history_suits_cpus(bytes, rows[i].most_cpus + 1));
	}
}
