/* Version 1, as lines of words:
 *
 *   vartap-state 1
 *   event ID
 *   line LINE                   one for each site
 *   values TEXT
 *   file PATH DEVICE INODE      the plan's text follows
 */
#include "stream/state.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/notice.h"
#include "probe/planfile.h"

#define MAGIC "vartap-state"
#define VERSION 1

void state_print(struct out *o, const struct state *state)
{
	out_printf(o, MAGIC " %d\nevent", VERSION);
	words_put_number(o, state->event_id);
	for (size_t i = 0; i < state->lines.n; i++) {
		out_str(o, "\nline");
		words_put(o, state->lines.at[i]);
	}
	out_str(o, "\nvalues");
	words_put(o, state->values);
	out_str(o, "\nfile");
	words_put(o, state->path);
	words_put_number(o, state->device);
	words_put_number(o, state->inode);
	out_char(o, '\n');
	out_bytes(o, state->plan.at, state->plan.n);
}

static bool is_keyword(const char *word, const char *keyword)
{
	return word && str_equal(word, keyword);
}

bool state_parse(struct bytes text, struct arena *a, struct state *out)
{
	struct words w = { .rest = text, .arena = a };
	const char *word;

	if (!is_keyword(words_next_line(&w), MAGIC) ||
	    words_get_number(&w, UINT32_MAX) != VERSION ||
	    !is_keyword(words_next_line(&w), "event"))
		return false;
	*out = (struct state){ .event_id = words_get_number(&w, UINT64_MAX) };
	while (is_keyword(word = words_next_line(&w), "line"))
		*ARENA_PUSH(a, &out->lines) = words_get(&w);
	if (!is_keyword(word, "values"))
		return false;
	out->values = words_get(&w);
	if (!is_keyword(words_next_line(&w), "file"))
		return false;
	out->path = words_get(&w);
	out->device = words_get_number(&w, UINT64_MAX);
	out->inode = words_get_number(&w, UINT64_MAX);
	out->plan = w.rest;
	return !words_line_has_more(&w) && !w.bad && out->lines.n;
}

static bool has_trusted_owner(const struct stat *st)
{
	return st->st_uid == 0 || st->st_uid == geteuid();
}

/* A tracing group may share a sticky folder: nobody can replace another's file in it, and a file
 * that one of them plants has the wrong owner. */
static bool is_trusted_folder(const struct stat *st)
{
	return has_trusted_owner(st) && !(st->st_mode & S_IWOTH) &&
	       (!(st->st_mode & S_IWGRP) || (st->st_mode & S_ISVTX));
}

static bool is_trusted_file(const struct stat *st)
{
	return S_ISREG(st->st_mode) && has_trusted_owner(st) && st->st_nlink == 1 &&
	       !(st->st_mode & (S_IWGRP | S_IWOTH));
}

/* -1 on failure. */
static int open_folder(struct err *e)
{
	int dir = open(STATE_FOLDER, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct stat st;

	if (dir < 0) {
		err_format_errno(e, errno, "cannot open the folder " STATE_FOLDER);
		return -1;
	}
	if (fstat(dir, &st) == 0 && is_trusted_folder(&st))
		return dir;
	close(dir);
	err_format(e, ERR_UNSAFE, "another user can change " STATE_FOLDER);
	return -1;
}

static int create_folder(struct err *e)
{
	if (mkdir(STATE_FOLDER, 0755) == 0 || errno == EEXIST)
		return open_folder(e);
	err_format_errno(e, errno, "cannot create " STATE_FOLDER);
	return -1;
}

static bool file_name(char file[NAME_MAX + 1], const char *group, const char *name)
{
	return snprintf(file, NAME_MAX + 1, "%s:%s", group, name) <= NAME_MAX && !strchr(file, '/');
}

static int open_file(const char *group, const char *name)
{
	char file[NAME_MAX + 1];
	struct err ignored;
	struct stat st;
	int dir = file_name(file, group, name) ? open_folder(&ignored) : -1;

	if (dir < 0)
		return -1;

	int fd = openat(dir, file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	close(dir);
	if (fd < 0 || (fstat(fd, &st) == 0 && is_trusted_file(&st)))
		return fd;
	notice_verbose(STATE_FOLDER "/%s is ignored: another user can change it", file);
	close(fd);
	return -1;
}

bool state_read(const char *group, const char *name, struct arena *a, struct state *out)
{
	int fd = open_file(group, name);
	size_t size;

	if (fd < 0)
		return false;

	const char *text = file_read_fd(a, fd, PLANFILE_MAX_BYTES, &size);
	close(fd);
	return text && state_parse((struct bytes){ (const uint8_t *)text, size }, a, out);
}

bool state_check_writable(struct err *e)
{
	int dir = create_folder(e);

	if (dir < 0)
		return false;

	int code = faccessat(dir, ".", W_OK, AT_EACCESS) == 0 ? 0 : errno;
	close(dir);
	return !code || err_errno(e, code, "cannot write in " STATE_FOLDER);
}

/* 0, or the errno. */
static int write_new(int dir, const char *file, const struct state *state, gid_t readers)
{
	int fd = openat(dir, file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	struct out o;

	if (fd < 0)
		return errno;
	if (fchown(fd, (uid_t)-1, readers) == 0)
		fchmod(fd, 0640);
	out_to_fd(&o, fd, file);
	state_print(&o, state);
	out_flush(&o);

	int code = o.error;
	struct err ignored;
	out_close(&o, &ignored);
	close(fd);
	return code;
}

bool state_write(const char *group, const char *name, const struct state *state, gid_t readers,
		 struct err *e)
{
	char file[NAME_MAX + 1], draft[32];

	if (!file_name(file, group, name))
		return err_set(e, ERR_USAGE, "'%s:%s' cannot name an event", group, name);

	int dir = create_folder(e);
	if (dir < 0)
		return false;
	snprintf(draft, sizeof(draft), ".draft:%d", getpid());
	unlinkat(dir, draft, 0);

	int code = write_new(dir, draft, state, readers);
	if (!code && renameat(dir, draft, dir, file) != 0)
		code = errno;
	if (code)
		unlinkat(dir, draft, 0);
	close(dir);
	return !code || err_errno(e, code, "cannot write " STATE_FOLDER "/%s", file);
}

void state_remove(const char *group, const char *name)
{
	char file[NAME_MAX + 1];
	struct err ignored;
	int dir = file_name(file, group, name) ? open_folder(&ignored) : -1;

	if (dir < 0)
		return;
	unlinkat(dir, file, 0);
	close(dir);
}

void state_sweep(bool (*keep)(void *context, const char *event), void *context)
{
	struct err ignored;
	int fd = open_folder(&ignored);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (!dir)
		return;
	for (const struct dirent *entry; (entry = readdir(dir));)
		if (strchr(entry->d_name, ':') && !keep(context, entry->d_name))
			unlinkat(fd, entry->d_name, 0);
	closedir(dir);
}
