#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"
#include "host/memory.h"

static struct memory *own_memory(void)
{
	struct err e;
	struct memory *m = memory_open((uint32_t)getpid(), &e);

	if (!m)
		abort();
	return m;
}

static uint8_t *new_pages(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

TEST(reads_up_to_a_protected_page)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	uint8_t *from = new_pages(4 * page), *to = arena_alloc(&t->arena, 4 * page);
	struct memory *m = own_memory();
	enum value_status why = VALUE_OK;

	/* The second page is never touched, and the last is touched and then protected. */
	from[7] = from[2 * page + 1] = from[3 * page] = 42;
	mprotect(from + 3 * page, page, PROT_NONE);
	CHECK_EQ(t, "long", memory_read(m, (uintptr_t)from, to, 4 * page, &why), 3 * page);
	CHECK_EQ(t, "long", why, VALUE_UNREADABLE);
	CHECK(t, "content", !memcmp(from, to, 3 * page));
	CHECK_EQ(t, "short", memory_read(m, (uintptr_t)from + 3 * page - 3, to, 8, &why), 3);
	CHECK_EQ(t, "outside user space", memory_read(m, UINT64_MAX / 3, to, 8, &why), 0);
	memory_close(m);
}

TEST(each_look_reads_anew_until_its_deadline)
{
	static volatile uint64_t counter = 1;
	struct memory *m = own_memory();
	uint64_t word;

	memory_read_word(m, (uintptr_t)&counter, &word);
	counter = 2;
	memory_forget(m, 0);
	CHECK_EQ(t, "new", memory_read_word(m, (uintptr_t)&counter, &word), VALUE_OK);
	CHECK_EQ(t, "new", word, 2);
	memory_forget(m, 1);
	CHECK_EQ(t, "late", memory_read_word(m, (uintptr_t)&counter, &word), VALUE_OUT_OF_TIME);
	memory_close(m);
}

/* Nobody serves the faults, so a read that waited would hang. */
TEST(never_waits_for_a_userfaultfd)
{
	const unsigned long api_request = 0xc018aa3f, register_request = 0xc020aa00;
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	uint8_t *from = new_pages(page);
	uint64_t api[3] = { 0xaa }, missing_pages[4] = { (uintptr_t)from, page, 1 }, word;
	const int user_mode_only = geteuid() != 0;
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | user_mode_only);
	struct memory *m = own_memory();

	CHECK(t, "set up",
	      !syscall(SYS_ioctl, fd, api_request, api) &&
		      !syscall(SYS_ioctl, fd, register_request, missing_pages));
	CHECK_EQ(t, "read", memory_read_word(m, (uintptr_t)from, &word), VALUE_SPARED_USERFAULTFD);
	close(fd);
	memory_close(m);
}
