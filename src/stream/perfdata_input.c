#include "stream/perfdata_input.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

#define WINDOW (256 << 10)

bool perfdata_input_open(struct perfdata_input *in, const char *path, struct err *e)
{
	struct stat st;

	*in = (struct perfdata_input){
		.fd = str_equal(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
					   : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY),
	};
	if (in->fd < 0 || fstat(in->fd, &st) != 0) {
		int code = errno;

		err_errno(e, code, "cannot open %s", path);
		if (code == ENOENT)
			err_remedy(e, "make a recording with 'vartap record', or name one with -i");
		return false;
	}
	if (isatty(in->fd))
		return err_set(e, ERR_USAGE, "a recording cannot be read from a terminal");
	in->is_file = S_ISREG(st.st_mode);
	in->size = (uint64_t)st.st_size;
	return true;
}

void perfdata_input_close(struct perfdata_input *in)
{
	progress_end(&in->progress);
	if (in->fd >= 0)
		close(in->fd);
	free(in->window);
}

static bool read_more(struct perfdata_input *in)
{
	if (in->is_file && in->progress.what)
		progress_step(&in->progress, in->position, in->size);
	if (!in->is_file && in->before_waiting)
		in->before_waiting(in->context);
	for (;;) {
		uint8_t *to = in->window + in->end;
		off_t offset = (off_t)(in->position + in->end - in->start);
		ssize_t got = in->is_file ? pread(in->fd, to, in->cap - in->end, offset)
					  : read(in->fd, to, in->cap - in->end);

		if (got >= 0) {
			in->end += (size_t)got;
			return got > 0;
		}
		if (errno == EAGAIN) {
			poll(&(struct pollfd){ .fd = in->fd, .events = POLLIN }, 1, -1);
		} else if (errno != EINTR) {
			in->error = errno;
			return false;
		}
	}
}

const uint8_t *perfdata_input_fill(struct perfdata_input *in, size_t n)
{
	if (in->cap < MAX(n, WINDOW)) {
		in->cap = MAX(n, WINDOW);
		in->window = heap_resize(in->window, in->cap);
	}
	memmove(in->window, in->window + in->start, in->end - in->start);
	in->end -= in->start;
	in->start = 0;
	while (in->end < n)
		if (!read_more(in))
			return NULL;
	return in->window;
}

bool perfdata_input_skip(struct perfdata_input *in, uint64_t n)
{
	for (size_t step; n; n -= step) {
		step = MIN(n, WINDOW);
		if (!perfdata_input_peek(in, step))
			return false;
		perfdata_input_advance(in, step);
	}
	return true;
}

bool perfdata_input_make_file(struct perfdata_input *in, struct err *e)
{
	const char *folder = getenv("TMPDIR");
	char path[PATH_MAX];

	if (in->is_file)
		return true;
	snprintf(path, sizeof(path), "%s/vartap-XXXXXX", folder && *folder ? folder : "/tmp");

	int fd = mkostemp(path, O_CLOEXEC);
	bool ok = fd >= 0 && unlink(path) == 0;
	for (in->size = 0; ok && (in->end || read_more(in)); in->end = 0) {
		ok = file_write_all(fd, in->window, in->end);
		in->size += in->end;
	}
	if (!ok) {
		err_errno(e, errno, "its file form needs a temporary copy");
		err_remedy(e, "name the file with -i, or set TMPDIR");
	}
	close(in->fd);
	in->fd = fd;
	in->is_file = true;
	return ok;
}

void perfdata_input_seek(struct perfdata_input *in, uint64_t position)
{
	in->position = position;
	in->start = in->end = 0;
}

bool perfdata_input_read_at(struct perfdata_input *in, uint64_t position, void *to, size_t n)
{
	return position <= in->size && pread(in->fd, to, n, (off_t)position) == (ssize_t)n;
}
