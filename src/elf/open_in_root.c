#include "elf/open_in_root.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"

#define OPENAT2 437 /* on every architecture */
#define RESOLVE_NO_MAGICLINKS 0x02
#define RESOLVE_IN_ROOT 0x10
#define MAX_LINKS 40
#define MAX_DEPTH 128
#define READ_FLAGS (O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)

static int fail_with(int code)
{
	errno = code;
	return -1;
}

static void release(int fd)
{
	int code = errno;

	if (fd >= 0)
		close(fd);
	errno = code;
}

static bool is_regular(int fd)
{
	struct stat st;

	if (fd < 0 || fstat(fd, &st) != 0)
		return false;
	if (!S_ISREG(st.st_mode))
		errno = S_ISDIR(st.st_mode) ? EISDIR : EINVAL;
	return S_ISREG(st.st_mode);
}

/* Trades an O_PATH descriptor for a readable one. Merely opening a device can act on it, so the
 * file is judged first, and reached again through /proc, where nobody can swap it. Without /proc,
 * `name` in `dir` is opened instead; with no `name`, that fails with ENOSYS. */
static int open_for_reading(int handle, int dir, const char *name, int flags)
{
	char link[32];
	int fd = -1;

	if (is_regular(handle)) {
		snprintf(link, sizeof(link), "/proc/self/fd/%d", handle);
		fd = open(link, READ_FLAGS);
		if (fd < 0 && errno == ENOENT)
			fd = name ? openat(dir, name, READ_FLAGS | flags) : fail_with(ENOSYS);
	}
	release(handle);
	if (is_regular(fd))
		return fd;
	release(fd);
	return -1;
}

/* The folders from the root down stay open, so ".." is never asked of the kernel: moving a folder
 * during the walk cannot lead out of the root. */
struct path_walk {
	int folders[MAX_DEPTH];
	size_t depth;
	unsigned links;
	char rest[PATH_MAX];
};

static void climb_to(struct path_walk *w, size_t depth)
{
	while (w->depth > depth)
		release(w->folders[w->depth--]);
}

/* Moves the first component of what remains into `name`. */
static bool take_component(struct path_walk *w, char name[NAME_MAX + 1])
{
	const char *start = w->rest + strspn(w->rest, "/");
	size_t length = strcspn(start, "/");

	if (!length || length > NAME_MAX) {
		errno = length ? ENAMETOOLONG : EISDIR;
		return false;
	}
	memcpy(name, start, length);
	name[length] = '\0';
	memmove(w->rest, start + length, strlen(start + length) + 1);
	return true;
}

static bool follow_link(struct path_walk *w, int link)
{
	char target[PATH_MAX];
	ssize_t length = readlinkat(link, "", target, sizeof(target));
	size_t rest = strlen(w->rest) + 1;

	release(link);
	if (length <= 0)
		return false;
	if (++w->links > MAX_LINKS || (size_t)length + rest > sizeof(w->rest)) {
		errno = w->links > MAX_LINKS ? ELOOP : ENAMETOOLONG;
		return false;
	}
	memmove(w->rest + length, w->rest, rest);
	memcpy(w->rest, target, (size_t)length);
	if (*target == '/')
		climb_to(w, 0);
	return true;
}

static int walk_to_file(struct path_walk *w)
{
	char name[NAME_MAX + 1];
	struct stat st;

	while (take_component(w, name)) {
		if (str_equal(name, "..") && w->depth)
			climb_to(w, w->depth - 1);
		if (str_equal(name, "..") || str_equal(name, "."))
			continue;

		int dir = w->folders[w->depth];
		int next = openat(dir, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
		if (next < 0 || fstat(next, &st) != 0) {
			release(next);
			return -1;
		}
		if (S_ISLNK(st.st_mode)) {
			if (!follow_link(w, next))
				return -1;
		} else if (!*w->rest) {
			return open_for_reading(next, dir, name, O_NOFOLLOW);
		} else if (S_ISDIR(st.st_mode) && w->depth + 1 < MAX_DEPTH) {
			w->folders[++w->depth] = next;
		} else {
			release(next);
			return fail_with(S_ISDIR(st.st_mode) ? ENAMETOOLONG : ENOTDIR);
		}
	}
	return -1;
}

static int open_root(const char *root)
{
	return open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

int rooted_open_by_hand(const char *root, const char *path)
{
	struct path_walk w = { 0 };

	if (!*path || strlen(path) >= sizeof(w.rest))
		return fail_with(*path ? ENAMETOOLONG : ENOENT);
	memcpy(w.rest, path, strlen(path));
	w.folders[0] = open_root(root);
	if (w.folders[0] < 0)
		return -1;

	int fd = walk_to_file(&w);
	climb_to(&w, 0);
	release(w.folders[0]);
	return fd;
}

int rooted_open(const char *root, const char *path)
{
	if (!root)
		return open_for_reading(open(path, O_PATH | O_CLOEXEC), AT_FDCWD, path, 0);

	struct {
		uint64_t flags, mode, resolve;
	} how = { O_PATH | O_CLOEXEC, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	int dir = open_root(root);
	if (dir < 0)
		return -1;

	int fd = open_for_reading((int)syscall(OPENAT2, dir, path, &how, sizeof(how)), -1, NULL, 0);
	release(dir);
	/* EAGAIN: something was renamed or mounted, anywhere, while ".." was being resolved. */
	if (fd < 0 && (errno == ENOSYS || errno == EPERM || errno == EAGAIN))
		return rooted_open_by_hand(root, path);
	return fd;
}
