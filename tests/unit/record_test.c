#include <stdlib.h>
#include <sys/mman.h>

#include "check.h"
#include "perf/record.h"

#define TRAILER_TYPE (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_CPU)
#define TRAILER "07000000 08000000  e803000000000000  2a00000000000000  03000000 00000000"

static const struct perf_event_attr trailed = { .sample_type = TRAILER_TYPE,
						.flags = PERF_ATTR_SAMPLE_ID_ALL };

static const struct perf_event_attr full = {
	.sample_type = TRAILER_TYPE | PERF_SAMPLE_IP | PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD |
		       PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW |
		       PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
	.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID,
	.sample_regs_user = 0x180,
};

static const char full_sample[] =
	"0010400000000000  07000000 08000000  e803000000000000" /* ip, task, time */
	"ffffffffffffffff  2a00000000000000  03000000 00000000" /* address, id, CPU */
	"0500000000000000"                                      /* period */
	"0200000000000000  0100000000000000 2a00000000000000  6300000000000000 2b00000000000000"
	"0200000000000000  00feffffffffffff 0010400000000000"                    /* callchain */
	"04000000 61626364"                                                      /* raw */
	"0200000000000000  1100000000000000 2200000000000000"                    /* registers */
	"1000000000000000  aaaaaaaaaaaaaaaa bbbbbbbbbbbbbbbb  0800000000000000"; /* stack */

static struct bytes make(struct test *t, uint32_t type, uint16_t misc, const char *hex)
{
	struct cursor body = test_cursor(t, hex);
	struct perf_record_header header = { type, misc, (uint16_t)(sizeof(header) + body.len) };
	uint8_t *at = arena_alloc(&t->arena, header.size);

	memcpy(at, &header, sizeof(header));
	memcpy(at + sizeof(header), body.base, body.len);
	return (struct bytes){ at, header.size };
}

TEST(sample_with_every_part)
{
	struct bytes bytes = make(t, PERF_RECORD_SAMPLE, PERF_MISC_USER, full_sample);
	struct record r;
	uint64_t id = 0;

	if (!CHECK(t, "parses", record_parse(&full, bytes, &r)))
		return;
	CHECK_EQ(t, "ip", r.ip, 0x401000);
	CHECK(t, "task", r.pid == 7 && r.tid == 8 && r.cpu == 3);
	CHECK(t, "time, id, period", r.time == 1000 && r.id == 42 && r.period == 5);
	CHECK(t, "counters", r.n_counters == 1 && r.counters[0] == 99);
	CHECK(t, "chain", r.callchain.n == 16 && load_le(r.callchain.at, 8) == PERF_CONTEXT_USER);
	CHECK(t, "raw", r.raw.n == 4 && memcmp(r.raw.at, "abcd", 4) == 0);
	CHECK(t, "registers", r.regs_mask == 0x180 && r.regs.n == 16 && r.regs.at[8] == 0x22);
	CHECK(t, "the valid stack", r.stack.n == 8 && r.stack.at[0] == 0xaa);
	CHECK(t, "peek", record_peek_id(&full, bytes, &id) && id == 42);
}

TEST(side_band)
{
	struct bytes comm =
		make(t, PERF_RECORD_COMM, 0, "01000000 02000000 6462000000000000" TRAILER);
	struct bytes born = make(t, PERF_RECORD_FORK, 0,
				 "01000000 02000000 03000000 04000000 e703000000000000" TRAILER);
	struct bytes lost =
		make(t, PERF_RECORD_LOST, 0, "2a00000000000000 0900000000000000" TRAILER);
	struct record r;
	uint64_t id = 0;

	if (CHECK(t, "comm", record_parse(&trailed, comm, &r) && r.pid == 1 && r.tid == 2))
		CHECK_STR(t, "comm", r.comm, "db");
	CHECK(t, "trailer", r.time == 1000 && r.id == 42 && r.cpu == 3);
	CHECK(t, "peek", record_peek_id(&trailed, comm, &id) && id == 42);
	CHECK(t, "no trailer, no id", !record_peek_id(&full, comm, &id));
	CHECK(t, "fork", record_parse(&trailed, born, &r) && r.pid == 1 && r.tid == 3);
	CHECK(t, "parent", r.parent_pid == 2 && r.parent_tid == 4);
	CHECK(t, "lost", record_parse(&trailed, lost, &r) && r.lost == 9);
	CHECK(t, "a tool's own", record_parse(&trailed, make(t, 68, 0, ""), &r) && r.type == 68);
}

TEST(mappings)
{
	static const struct {
		const char *name, *middle;
		uint32_t type;
		uint16_t misc;
		uint64_t inode, build_id_size, prot;
	} rows[] = {
		{ "old form", "", PERF_RECORD_MMAP, 0, 0, 0, PROT_READ | PROT_EXEC },
		{ "old form, data", "", PERF_RECORD_MMAP, PERF_MISC_MMAP_DATA, 0, 0, PROT_READ },
		{ "inode", "08000000 01000000 4d00000000000000 0000000000000000 05000000 02000000",
		  PERF_RECORD_MMAP2, 0, 77, 0, PROT_READ | PROT_EXEC },
		{ "build id too long",
		  "ff000000 01020304 0506070809101112 1314151617181920 05000000 02000000",
		  PERF_RECORD_MMAP2, PERF_MISC_MMAP_BUILD_ID, 0, 20, PROT_READ | PROT_EXEC },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		const char *name = rows[i].name;
		const char *hex = arena_printf(&t->arena,
					       "01000000 01000000 0010000000000000 0020000000000000"
					       "0030000000000000 %s 2f61000000000000" TRAILER,
					       rows[i].middle);
		struct record r;

		if (!CHECK(t, name,
			   record_parse(&trailed, make(t, rows[i].type, rows[i].misc, hex), &r)))
			continue;
		CHECK_EQ(t, name, r.type, PERF_RECORD_MMAP2);
		CHECK(t, name, r.mapping.start == 0x1000 && r.mapping.length == 0x2000);
		CHECK_EQ(t, name, r.mapping.offset, 0x3000);
		CHECK_EQ(t, name, r.mapping.inode, rows[i].inode);
		CHECK_EQ(t, name, r.mapping.build_id.n, rows[i].build_id_size);
		CHECK_EQ(t, name, r.mapping.prot, rows[i].prot);
		CHECK_STR(t, name, r.mapping.path, "/a");
	}
}

TEST(malformed)
{
	struct bytes whole = make(t, PERF_RECORD_SAMPLE, 0, full_sample);
	struct bytes endless =
		make(t, PERF_RECORD_COMM, 0, "01000000 02000000 6161616161616161" TRAILER);
	const struct perf_event_attr chain = { .sample_type = PERF_SAMPLE_CALLCHAIN };
	struct record r;

	CHECK(t, "a name that runs into the trailer", !record_parse(&trailed, endless, &r));
	CHECK(t, "a count that overflows",
	      !record_parse(&chain, make(t, PERF_RECORD_SAMPLE, 0, "0000000000000020"), &r));
	for (size_t n = 0; n < whole.n; n++) {
		uint8_t *cut = memcpy(heap_alloc(n + 1), whole.at, n);

		CHECK(t, "shorter than it says",
		      !record_parse(&full, (struct bytes){ cut, n }, &r));
		if (n >= sizeof(struct perf_record_header))
			cut[offsetof(struct perf_record_header, size)] = (uint8_t)n;
		CHECK(t, "says it is short", !record_parse(&full, (struct bytes){ cut, n }, &r));
		free(cut);
	}
}

static bool lies_in(struct bytes part, struct bytes whole)
{
	return !part.n || (part.at >= whole.at && part.at + part.n <= whole.at + whole.n);
}

TEST(damage_never_points_outside_the_record)
{
	struct bytes whole = make(t, PERF_RECORD_SAMPLE, 0, full_sample);

	for (int round = 0; round < 20000; round++) {
		uint8_t *at = memcpy(heap_alloc(whole.n), whole.at, whole.n);
		struct bytes damaged = { at, whole.n };
		struct perf_event_attr attr = full;
		struct record r;
		uint64_t id;

		attr.sample_type ^= UINT64_C(1) << test_random(t) % 24;
		attr.flags = test_random(t);
		at[0] = round % 2 ? PERF_RECORD_SAMPLE : test_random(t) % 16;
		at[test_random(t) % whole.n] = (uint8_t)test_random(t);
		record_peek_id(&attr, damaged, &id);
		if (record_parse(&attr, damaged, &r))
			CHECK(t, "inside",
			      lies_in(r.raw, damaged) && lies_in(r.callchain, damaged) &&
				      lies_in(r.regs, damaged) && lies_in(r.stack, damaged));
		free(at);
	}
}
