#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "host/proc.h"

static bool has(const struct id_list *list, pid_t id)
{
	for (size_t i = 0; i < list->n; i++)
		if (list->at[i] == (uint32_t)id)
			return true;
	return false;
}

/* A child and a grandchild, whose name could fool a parser of /proc/PID/stat. Both end when the
 * caller closes *hold. */
static pid_t start_family(struct process_identity *grandchild, int *hold)
{
	int up[2], down[2];
	char byte;

	if (pipe(up) != 0 || pipe(down) != 0)
		abort();

	pid_t child = fork();
	if (child == 0) {
		close(down[1]);
		if (fork() == 0) {
			prctl(PR_SET_NAME, "a) Z 1 (\nb");
			*grandchild = proc_self();
			_exit(write(up[1], grandchild, sizeof(*grandchild)) < 0 ||
			      read(down[0], &byte, 1) < 0);
		}
		_exit(wait(NULL) < 0);
	}
	if (read(up[0], grandchild, sizeof(*grandchild)) != sizeof(*grandchild))
		abort();
	close(up[0]), close(up[1]), close(down[0]);
	*hold = down[1];
	return child;
}

TEST(descendants_and_their_deaths)
{
	struct process_identity grandchild;
	struct id_list below = { 0 }, all = { 0 };
	char comm[16] = "";
	struct err e;
	uint32_t pid;
	int hold;
	pid_t child = start_family(&grandchild, &hold);

	proc_own_descendants(&t->arena, &below);
	CHECK(t, "two", below.n == 2 && has(&below, child) && has(&below, (pid_t)grandchild.pid));
	proc_all(&t->arena, &all);
	CHECK(t, "among all", has(&all, (pid_t)grandchild.pid));
	proc_comm(grandchild.pid, comm);
	CHECK_STR(t, "name", comm, "a) Z 1 (\nb");
	CHECK(t, "same root", !proc_root(grandchild.pid, &t->arena));
	CHECK(t, "alive", !proc_is_dead(&grandchild));
	close(hold);
	waitpid(child, NULL, 0);
	CHECK(t, "dead", proc_is_dead(&grandchild));
	if (CHECK(t, "gone", !proc_of_thread(grandchild.pid, &pid, &e)))
		CHECK_HAS(t, "gone", e.cause, "there is no process");
}

/* Parents are remembered from one listing to the next. */
TEST(descendants_follow_births_and_orphans)
{
	struct process_identity orphan, newcomer;
	struct id_list before = { 0 }, after = { 0 };
	int first_hold, second_hold;
	pid_t first = start_family(&orphan, &first_hold);

	proc_own_descendants(&t->arena, &before);
	kill(first, SIGKILL);
	waitpid(first, NULL, 0);

	pid_t second = start_family(&newcomer, &second_hold);
	proc_own_descendants(&t->arena, &after);
	CHECK(t, "before", before.n == 2 && has(&before, (pid_t)orphan.pid));
	CHECK(t, "after", after.n == 2 && has(&after, second) && has(&after, (pid_t)newcomer.pid));
	close(first_hold);
	close(second_hold);
	waitpid(second, NULL, 0);
}

static const struct mapping *own_mapping_at(struct test *t, const void *at)
{
	struct mapping_list list = { 0 };
	struct err e;

	proc_mappings((uint32_t)getpid(), &t->arena, &list, &e);
	for (size_t i = 0; i < list.n; i++)
		if (list.at[i].start == (uintptr_t)at)
			return &list.at[i];
	return NULL;
}

TEST(mapped_file_that_is_replaced)
{
	char path[] = "/tmp/vartap a b XXXXXX";
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	int fd = mkstemp(path);
	void *at = mmap(NULL, page, PROT_READ, MAP_SHARED, fd, (off_t)page);
	const struct mapping *m = own_mapping_at(t, at);
	struct stat st;

	if (CHECK(t, "listed", m)) {
		CHECK(t, "fields", m->length == page && m->offset == page);
		CHECK(t, "flags", m->prot == PROT_READ && m->flags == MAP_SHARED);
		CHECK_STR(t, "its name", proc_mapped_file((uint32_t)getpid(), m, &t->arena), path);
	}
	unlink(path);
	close(open(path, O_WRONLY | O_CREAT | O_EXCL, 0600));
	m = own_mapping_at(t, at);
	if (CHECK(t, "still listed", m)) {
		const char *found = proc_mapped_file((uint32_t)getpid(), m, &t->arena);

		CHECK_STR(t, "no suffix", m->path, path);
		/* Only root may open a deleted file through /proc. */
		CHECK(t, "never the new file",
		      found ? stat(found, &st) == 0 && st.st_nlink == 0 : geteuid() != 0);
	}
	unlink(path);
	munmap(at, page);
	close(fd);
}
