#include "elf/open_in_root.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "check.h"

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *place)
{
	(void)st, (void)type, (void)place;
	return remove(path);
}

/* Each file holds its own name. The root is "jail". */
static void plant_tree(struct test *t, int top, const char *top_path)
{
	const char *folders[] = { "jail", "jail/a", "jail/a/b" };
	const char *files[] = { "file", "outside", "jail/file", "jail/a/file" };
	const char *links[][2] = {
		{ "jail/a/absolute", "/file" },
		{ "jail/a/up", "../../../file" },
		{ "jail/deep", "a/b" },
		{ "jail/loop", "loop" },
		{ "jail/escape", arena_printf(&t->arena, "%s/outside", top_path) },
	};

	for (size_t i = 0; i < COUNT(folders); i++)
		CHECK_EQ(t, folders[i], mkdirat(top, folders[i], 0700), 0);
	for (size_t i = 0; i < COUNT(files); i++) {
		int fd = openat(top, files[i], O_WRONLY | O_CREAT, 0600);

		CHECK(t, files[i], file_write_all(fd, files[i], strlen(files[i])));
		close(fd);
	}
	for (size_t i = 0; i < COUNT(links); i++)
		CHECK_EQ(t, links[i][0], symlinkat(links[i][1], top, links[i][0]), 0);
	CHECK_EQ(t, "fifo", mkfifoat(top, "jail/fifo", 0600), 0);
}

static unsigned count_descriptors(void)
{
	unsigned n = 0;

	for (int fd = 0; fd < 256; fd++)
		n += fcntl(fd, F_GETFD) >= 0;
	return n;
}

static void check_paths(struct test *t, int (*open_in)(const char *, const char *))
{
	static const struct {
		const char *path, *file;
		int code;
	} rows[] = {
		{ "/file", "jail/file" },       { "a//./file", "jail/a/file" },
		{ "/../../file", "jail/file" }, { "/a/absolute", "jail/file" },
		{ "/a/up", "jail/file" },       { "/deep/../file", "jail/a/file" },
		{ "/escape", NULL, ENOENT },    { "../outside", NULL, ENOENT },
		{ "", NULL, ENOENT },           { "/loop", NULL, ELOOP },
		{ "/file/", NULL, ENOTDIR },    { "/a", NULL, EISDIR },
		{ "/a/..", NULL, EISDIR },      { "/fifo", NULL, EINVAL },
	};
	char top_path[] = "/tmp/vartap-rooted-XXXXXX";

	if (!CHECK(t, "folder", mkdtemp(top_path)))
		return;

	int top = open(top_path, O_RDONLY);
	const char *root = arena_printf(&t->arena, "%s/jail", top_path);
	unsigned open_before = count_descriptors();
	plant_tree(t, top, top_path);
	for (size_t i = 0; i < COUNT(rows); i++) {
		int fd = open_in(root, rows[i].path);

		CHECK_EQ(t, rows[i].path, fd < 0 ? errno : 0, rows[i].code);
		if (fd >= 0) {
			CHECK_STR(t, rows[i].path, file_read_fd(&t->arena, fd, 99, NULL),
				  rows[i].file);
			close(fd);
		}
	}
	CHECK_EQ(t, "no descriptor leaks", count_descriptors(), open_before);
	close(top);
	nftw(top_path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

TEST(by_the_kernel)
{
	check_paths(t, rooted_open);
}

TEST(by_hand)
{
	check_paths(t, rooted_open_by_hand);
}
