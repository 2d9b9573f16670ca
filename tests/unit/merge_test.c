/* The test writes to rings in plain memory, as the kernel would, so that it decides where records
 * wrap and how many CPUs there are. */
#include "check.h"
#include "perf/ring.h"

#define RINGS 7
#define RING_BYTES 1024
#define HEAD 128 /* words into the control page */
#define TAIL 129

struct rings {
	uint64_t control[RINGS][TAIL + 1];
	uint64_t data[RINGS][RING_BYTES / 8];
	struct ring rings[RINGS];
	struct merge_entry heap[RINGS];
	struct merge merge;
};

static struct rings *make_rings(struct test *t)
{
	struct rings *all = ARENA_NEW(&t->arena, struct rings);

	for (size_t i = 0; i < RINGS; i++)
		all->rings[i] = (struct ring){ .control = (struct ring_control *)all->control[i],
					       .data = (const uint8_t *)all->data[i],
					       .size = RING_BYTES };
	all->merge.rings = all->rings;
	all->merge.n = RINGS;
	all->merge.heap = all->heap;
	return all;
}

/* Every word that is not the header, time or id holds ~time. False if there is no room. */
static bool put(struct rings *all, size_t ring, uint32_t type, size_t words, uint64_t time)
{
	uint64_t *control = all->control[ring], record[32];
	bool is_sample = type == PERF_RECORD_SAMPLE;

	if (control[HEAD] + 8 * words - control[TAIL] > RING_BYTES)
		return false;
	for (size_t i = 0; i < words; i++)
		record[i] = ~time;
	record[0] = type | (uint64_t)words << 51;
	record[is_sample ? 4 : words - 2] = time;
	record[is_sample ? 1 : words - 1] = ring;
	for (size_t i = 0; i < words; i++, control[HEAD] += 8)
		all->data[ring][control[HEAD] % RING_BYTES / 8] = record[i];
	return true;
}

static size_t count_words(struct bytes bytes, uint64_t wanted)
{
	size_t n = 0;

	for (size_t at = 0; at < bytes.n; at += 8)
		n += load_le(bytes.at + at, 8) == wanted;
	return n;
}

TEST(records_come_whole_and_in_order)
{
	struct rings *all = make_rings(t);
	uint64_t written = 0, given = 0;
	struct merge_record r;

	for (int round = 0; round < 2000; round++) {
		while (put(all, test_random(t) % RINGS,
			   test_random(t) % 2 ? PERF_RECORD_SAMPLE : PERF_RECORD_COMM,
			   5 + test_random(t) % 27, 1000 + written))
			written++;

		uint64_t until = given + (written - given) * (test_random(t) % 9) / 8;
		merge_look(&all->merge);
		for (; merge_next(&all->merge, 1000 + until - 1, &r); given++) {
			CHECK_EQ(t, "content", count_words(r.bytes, ~(1000 + given)),
				 r.bytes.n / 8 - 3);
			CHECK_EQ(t, "id", r.id, r.ring);
		}
		CHECK_EQ(t, "all up to the horizon", given, until);
		merge_release(&all->merge);
	}
	CHECK(t, "the rings went round many times", all->control[0][TAIL] > 100 * RING_BYTES);
}

TEST(room_is_kept_until_it_is_released)
{
	struct rings *all = make_rings(t);
	struct merge_record r;

	put(all, 3, PERF_RECORD_SAMPLE, 32, 1);
	CHECK_EQ(t, "percent full", merge_look(&all->merge), 25);
	CHECK(t, "in place", merge_next(&all->merge, 1, &r) && r.bytes.at == all->rings[3].data);
	CHECK_EQ(t, "held", all->control[3][TAIL], 0);
	merge_release(&all->merge);
	CHECK_EQ(t, "released", all->control[3][TAIL], 256);
}

TEST(a_record_of_no_size_does_not_hang)
{
	struct rings *all = make_rings(t);
	struct merge_record r;

	put(all, 0, PERF_RECORD_SAMPLE, 8, 1);
	all->data[0][0] = PERF_RECORD_SAMPLE;
	merge_look(&all->merge);
	CHECK(t, "skipped", !merge_next(&all->merge, UINT64_MAX, &r));
	put(all, 0, PERF_RECORD_SAMPLE, 8, 2);
	merge_look(&all->merge);
	CHECK(t, "the next is read", merge_next(&all->merge, UINT64_MAX, &r) && r.bytes.n == 64);
}
