#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MAX_LINKS 40
#define PROC_SUPER_MAGIC 0x9fa0

char *file_read_fd(struct arena *a, int fd, size_t limit, size_t *size)
{
	char small[8192]; /* holds most files of /proc; freeing as much takes system calls */
	char *buffer = small, *large = NULL, *text = NULL;
	size_t len = 0, cap = sizeof(small);

	for (;;) {
		if (len == cap) {
			large = heap_resize(large, cap *= 2);
			buffer = buffer == small ? memcpy(large, small, len) : large;
		}
		ssize_t got = read(fd, buffer + len, cap - len);
		if (got < 0 && errno == EINTR)
			continue;
		if (got == 0)
			text = memcpy(arena_alloc(a, len + 1), buffer, len);
		if (got <= 0)
			break;
		len += (size_t)got;
		if (len > limit) {
			errno = EFBIG;
			break;
		}
	}
	int code = errno;
	free(large);
	errno = code;
	if (size)
		*size = len;
	return text;
}

static void close_keeping_errno(int fd)
{
	int code = errno;

	close(fd);
	errno = code;
}

/* musl's open() sets O_CLOEXEC again with a second system call. */
int file_open(const char *path)
{
	return openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
}

char *file_read(struct arena *a, const char *path, size_t limit, size_t *size)
{
	int fd = file_open(path);

	if (fd < 0)
		return NULL;
	char *text = file_read_fd(a, fd, limit, size);
	close_keeping_errno(fd);
	return text;
}

bool file_write_all(int fd, const void *at, size_t n)
{
	const char *next = at;

	while (n) {
		ssize_t wrote = write(fd, next, n);

		if (wrote >= 0) {
			next += wrote;
			n -= (size_t)wrote;
		} else if (errno == EAGAIN) {
			poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
		} else if (errno != EINTR) {
			return false;
		}
	}
	return true;
}

static bool is_in_proc(int fd)
{
	struct statfs fs;

	return fstatfs(fd, &fs) == 0 && fs.f_type == PROC_SUPER_MAGIC;
}

/* Opens `name` in `dir`, following it only as far as links are trusted. A link is judged and read
 * through one descriptor, so it cannot be swapped in between. EXDEV means an untrusted link. */
static int open_trusted(int dir, const char *path, int flags, unsigned *links);

static int open_component(int dir, const char *name, int flags, unsigned *links)
{
	int fd = openat(dir, name, flags | O_NOFOLLOW | O_CLOEXEC | O_NOCTTY, 0600);

	if (fd >= 0 || (errno != ELOOP && errno != ENOTDIR && errno != EACCES))
		return fd;

	int code = errno, link = openat(dir, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	char target[PATH_MAX] = "";
	struct stat st;
	if (link < 0 || fstat(link, &st) != 0 || !S_ISLNK(st.st_mode))
		errno = code;
	else if (st.st_uid != 0 && st.st_uid != geteuid())
		errno = EXDEV;
	else if (is_in_proc(link)) /* /dev/stdout ends in a link that only the kernel can follow */
		fd = openat(dir, name, flags | O_CLOEXEC | O_NOCTTY, 0600);
	else if (++*links > MAX_LINKS)
		errno = ELOOP;
	else if (readlinkat(link, "", target, sizeof(target) - 1) > 0)
		fd = open_trusted(dir, target, flags, links);
	if (link >= 0)
		close_keeping_errno(link);
	return fd;
}

static int open_trusted(int dir, const char *path, int flags, unsigned *links)
{
	int at = openat(dir, *path == '/' ? "/" : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);

	while (at >= 0) {
		path += strspn(path, "/");

		size_t length = strcspn(path, "/");
		bool last = !path[length];
		char name[NAME_MAX + 2];
		snprintf(name, sizeof(name), "%.*s", length ? (int)length : 1, length ? path : ".");

		int next = open_component(at, name, last ? flags : O_PATH | O_DIRECTORY, links);
		close_keeping_errno(at);
		at = next;
		if (last)
			break;
		path += length;
	}
	return at;
}

int file_create(const char *path, int flags, struct err *e)
{
	unsigned links = 0;
	int fd = open_trusted(AT_FDCWD, path, O_WRONLY | O_CREAT | flags, &links);

	if (fd >= 0)
		return fd;
	if (errno == EXDEV)
		err_set(e, ERR_UNSAFE, "%s leads through a link that belongs to another user",
			path);
	else
		err_errno(e, errno, "cannot create %s", path);
	err_remedy(e, "choose another place to write to");
	return -1;
}
