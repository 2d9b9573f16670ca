#include "perfdata/rotate.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/notice.h"
#include "host/signals.h"

#define STAMPS_PER_SECOND 100
#define SUFFIX_ROOM 24
#define MAX_TRIES 1000000
#define NO_REPLACE 1 /* for renameat2 */

struct rotate_file {
	struct rotate_file *newer;
	uint64_t stamp;
	struct stat identity;
};

int rotate_create(struct rotation *d, struct err *e)
{
	struct stat st;
	int number = getpid();

	/* A run that was killed may have left a file with our number. */
	do
		snprintf(d->path, sizeof(d->path), "%s-%d.part", d->base, number++);
	while (lstat(d->path, &st) == 0);
	return file_create(d->path, O_EXCL, e);
}

bool rotate_try(struct rotation *d, struct err *e)
{
	struct stat st;

	if (str_equal(d->base, "-") || (stat(d->base, &st) == 0 && !S_ISREG(st.st_mode))) {
		err_set(e, ERR_USAGE, "'%s' cannot be the start of several files' names", d->base);
		return err_remedy(e, "give -o a name such as DIR/perf.data");
	}
	if (strlen(d->base) + SUFFIX_ROOM > PATH_MAX ||
	    strlen(path_base(d->base)) + SUFFIX_ROOM > NAME_MAX)
		return err_set(e, ERR_USAGE, "the name after -o leaves no room for a timestamp");

	int fd = rotate_create(d, e);
	if (fd < 0)
		return false;
	close(fd);
	unlink(d->path);
	return true;
}

/* As perf has it: the local time, to a hundredth of a second. */
static void make_name(const struct rotation *d, uint64_t stamp, char name[PATH_MAX])
{
	time_t seconds = (time_t)(stamp / STAMPS_PER_SECOND);
	char date[SUFFIX_ROOM];
	struct tm local = { 0 };

	localtime_r(&seconds, &local);
	strftime(date, sizeof(date), "%Y%m%d%H%M%S", &local);
	snprintf(name, PATH_MAX, "%s.%s%02u", d->base, date, (unsigned)(stamp % STAMPS_PER_SECOND));
}

/* False with errno set. */
static bool rename_to_new(const char *from, const char *to)
{
	if (syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, NO_REPLACE) == 0)
		return true;
	if (errno == EEXIST)
		return false;

	/* NFS lacks the flag, so there the name is claimed first. */
	int fd = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return false;
	close(fd);
	return rename(from, to) == 0;
}

/* An inode's number alone would not do: a new file often gets that of a deleted one. */
static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
	       a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

static void forget_oldest(struct rotation *d)
{
	struct rotate_file *file = d->oldest;

	d->oldest = file->newer;
	d->n_files--;
	free(file);
}

static void delete_oldest(struct rotation *d)
{
	char name[PATH_MAX];
	struct stat st;

	make_name(d, d->oldest->stamp, name);
	if (lstat(name, &st) == 0 && is_same_file(&st, &d->oldest->identity) && unlink(name) != 0)
		NOTICE_FEW(notice_warning, "cannot delete %s: %s", name, strerror(errno));
	forget_oldest(d);
}

static void remember(struct rotation *d, const struct stat *identity)
{
	struct rotate_file *file = heap_alloc(sizeof(*file));

	*file = (struct rotate_file){ .stamp = d->last_stamp, .identity = *identity };
	*(d->oldest ? &d->newest->newer : &d->oldest) = file;
	d->newest = file;
	if (++d->n_files > d->max_files)
		delete_oldest(d);
}

bool rotate_publish(struct rotation *d, struct err *e)
{
	uint64_t now = clock_read_ns(CLOCK_REALTIME) / (NS_PER_SECOND / STAMPS_PER_SECOND);
	char name[PATH_MAX];
	struct stat identity;

	if (lstat(d->path, &identity) != 0)
		return err_errno(e, errno, "cannot find %s again", d->path);
	for (unsigned tries = 0;; tries++) {
		d->last_stamp = MAX(now, d->last_stamp + 1);
		make_name(d, d->last_stamp, name);
		if (rename_to_new(d->path, name))
			break;
		if (errno != EEXIST || tries == MAX_TRIES)
			return err_errno(e, errno, "cannot rename %s to %s", d->path, name);
	}
	memcpy(d->path, name, strlen(name) + 1);
	if (d->max_files)
		remember(d, &identity);
	return true;
}

void rotate_free(struct rotation *d)
{
	while (d->oldest)
		forget_oldest(d);
}

bool rotate_prepare(struct rotate_triggers *t, const struct source_info *info, clockid_t clock,
		    struct arena *a, struct err *e)
{
	t->is_trigger = arena_array(a, info->n_descs, sizeof(*t->is_trigger));
	t->clock = clock;
	for (size_t i = 0; i < t->events.n; i++) {
		const char *pattern =
			source_find_event(info, "--switch-output-event", t->events.at[i], a, e);

		if (!pattern)
			return false;
		for (size_t k = 0; k < info->n_descs; k++)
			t->is_trigger[k] |= event_desc_matches(info->descs[k], pattern);
	}
	return true;
}

static bool ends_interval(struct rotate_triggers *t, uint64_t start, uint64_t time)
{
	uint64_t elapsed = time - MIN(time, start);

	if (!t->interval || elapsed < MAX(t->interval_end, t->interval))
		return false;
	t->interval_end = round_up(elapsed + 1, t->interval);
	return true;
}

/* Hits from before the signal may still be in the kernel's rings, and belong in its file. */
static bool passes_signal(struct rotate_triggers *t, uint64_t time)
{
	if (!t->signal_time && signals_take_nudge())
		t->signal_time = clock_read_ns(t->clock);
	if (!t->signal_time || time < t->signal_time)
		return false;
	t->signal_time = 0;
	return true;
}

bool rotate_is_due_before(struct rotate_triggers *t, const struct source_info *info,
			  const struct event *event)
{
	if (!t->has_any || (event->kind != EVENT_HIT && event->kind != EVENT_TICK))
		return false;

	bool is_signalled = passes_signal(t, event->time);
	return ends_interval(t, info->start_time, event->time) || is_signalled;
}

bool rotate_is_due_after(const struct rotate_triggers *t, const struct event *event, uint64_t size)
{
	return event->kind == EVENT_HIT &&
	       (t->is_trigger[event->desc->index] || (t->size && size >= t->size));
}
