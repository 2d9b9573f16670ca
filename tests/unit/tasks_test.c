#include "check.h"

#include <sys/mman.h>
#include <unistd.h>

#include "event/tasks.h"

#define PAGE UINT64_C(0x10000)

static void map_at(struct tasks *tasks, uint32_t pid, uint64_t time, struct mapping mapping)
{
	tasks_update(tasks, &(struct record){ .type = PERF_RECORD_MMAP2,
					      .time = time,
					      .pid = pid,
					      .tid = pid,
					      .mapping = mapping });
}

static void map(struct tasks *tasks, uint32_t pid, uint64_t page, uint64_t pages, uint32_t prot)
{
	map_at(tasks, pid, 1,
	       (struct mapping){ .start = page * PAGE,
				 .length = pages * PAGE,
				 .offset = page * PAGE,
				 .prot = prot,
				 .path = "/lib" });
}

static void name(struct tasks *tasks, uint32_t pid, const char *comm, uint16_t misc)
{
	tasks_update(tasks, &(struct record){ .type = PERF_RECORD_COMM,
					      .misc = misc,
					      .pid = pid,
					      .tid = pid,
					      .comm = comm });
}

static void tell(struct tasks *tasks, uint32_t type, uint32_t pid, uint32_t tid, uint32_t parent)
{
	tasks_update(tasks, &(struct record){ .type = type,
					      .pid = pid,
					      .tid = tid,
					      .parent_pid = parent,
					      .parent_tid = parent });
}

TEST(fork_exec_and_exit)
{
	struct tasks *tasks = tasks_new(false);

	name(tasks, 1, "sh", 0);
	map(tasks, 1, 1, 1, PROT_READ);
	tell(tasks, PERF_RECORD_FORK, 2, 2, 1);
	tell(tasks, PERF_RECORD_FORK, 2, 3, 2);
	map(tasks, 2, 2, 1, PROT_READ);
	CHECK_STR(t, "inherited", tasks_comm(tasks, 2, 3), "sh");
	CHECK(t, "inherited", tasks_mapping(tasks, 2, PAGE) && !tasks_mapping(tasks, 1, 2 * PAGE));
	CHECK(t, "one path",
	      tasks_mapping(tasks, 2, PAGE)->path == tasks_mapping(tasks, 2, 2 * PAGE)->path);
	name(tasks, 2, "db", PERF_MISC_COMM_EXEC);
	CHECK(t, "exec", !tasks_mapping(tasks, 2, PAGE) && tasks_mapping(tasks, 1, PAGE));
	tell(tasks, PERF_RECORD_EXIT, 2, 2, 1);
	CHECK_STR(t, "late sample", tasks_comm(tasks, 2, 2), "db");
	for (uint32_t i = 0; i < 2000; i++) {
		tell(tasks, PERF_RECORD_FORK, 10 + i % 700, 10 + i % 700, 1);
		tell(tasks, PERF_RECORD_EXIT, 10 + i % 700, 10 + i % 700, 1);
	}
	CHECK_STR(t, "freed", tasks_comm(tasks, 2, 2), ":2");
	CHECK_STR(t, "idle", tasks_comm(tasks, 0, 0), "swapper");
	tasks_free(tasks);
}

TEST(mappings_agree_with_a_table_of_pages)
{
	struct tasks *tasks = tasks_new(false);
	bool readable[48] = { 0 };

	for (int round = 0; round < 500; round++) {
		uint64_t first = test_random(t) % 40, n = test_random(t) % 8;
		uint32_t prot = test_random(t) % 2 ? PROT_READ : PROT_NONE;

		map(tasks, 1, first, n, prot);
		memset(readable + first, prot == PROT_READ, n);
		for (uint64_t page = 0; page < COUNT(readable); page++) {
			const struct mapping *m = tasks_mapping(tasks, 1, page * PAGE);

			CHECK_EQ(t, "page", m && m->prot == PROT_READ, readable[page]);
			CHECK(t, "offset", !m || m->offset == m->start);
		}
	}
	tasks_free(tasks);
}

static void count_records(void *context, const struct record *record)
{
	((int *)context)[record->type == PERF_RECORD_MMAP2]++;
}

TEST(only_code_is_listed)
{
	struct tasks *tasks = tasks_new(false);
	int counts[2] = { 0 };

	name(tasks, 1, "sh", 0);
	map(tasks, 1, 1, 1, PROT_READ);
	map(tasks, 1, 2, 1, PROT_READ | PROT_EXEC);
	tasks_each(tasks, count_records, counts);
	CHECK(t, "one of each", counts[0] == 1 && counts[1] == 1);
	tasks_free(tasks);
}

TEST(a_live_table_asks_proc_for_code)
{
	struct tasks *tasks = tasks_new(true);
	uint64_t code = (uintptr_t)count_records;
	uint32_t pid = (uint32_t)getpid();

	CHECK_STR(t, "comm", tasks_comm(tasks, pid, pid), "tasks_test");
	CHECK(t, "code", tasks_mapping(tasks, pid, code));
	CHECK(t, "no data", !tasks_mapping(tasks, pid, (uintptr_t)&pid));
	map(tasks, pid, code / PAGE, 1, PROT_READ);
	CHECK(t, "data takes the place of code", !tasks_mapping(tasks, pid, code));
	tasks_free(tasks);
}

TEST(names_in_use_outlive_a_flood_of_others)
{
	struct tasks *tasks = tasks_new(false);
	struct mapping m = { .start = PAGE, .length = PAGE, .path = "/lent" };

	map_at(tasks, 1, 1, m);
	map_at(tasks, 2, 1, (struct mapping){ .start = PAGE, .length = PAGE, .path = "/mapped" });

	const char *lent = tasks_mapping(tasks, 1, PAGE)->path;
	for (int i = 0; i < 5000; i++) {
		m.path = arena_printf(&t->arena, "/%d", i);
		map_at(tasks, 1, 1, m);
	}
	CHECK_STR(t, "lent", lent, "/lent");
	CHECK_STR(t, "mapped", tasks_mapping(tasks, 2, PAGE)->path, "/mapped");
	CHECK_STR(t, "latest", tasks_mapping(tasks, 1, PAGE)->path, "/4999");
	tasks_free(tasks);
}
