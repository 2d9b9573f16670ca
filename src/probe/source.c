#include "probe/source.h"

#include <ctype.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/glob.h"

#define MAX_SIZE (256 << 20)

/* Debug info may name anything, and merely opening a device can have effects. */
static char *read_regular(const char *path, struct arena *a)
{
	struct stat status;

	if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || !status.st_size)
		return NULL;
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0)
		return NULL;

	bool is_regular = fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
	char *text = is_regular ? file_read_fd(a, fd, MAX_SIZE, NULL) : NULL;
	close(fd);
	return text;
}

static bool read_lines(const char *path, struct arena *a, struct source *out)
{
	char *text = read_regular(path, a);

	if (!text)
		return false;
	*out = (struct source){ .path = path };
	while (*text) {
		char *end = strchrnul(text, '\n');

		*ARENA_PUSH(a, &out->lines) = text;
		if (end > text && end[-1] == '\r')
			end[-1] = '\0';
		text = *end ? end + 1 : end;
		*end = '\0';
	}
	return true;
}

bool source_read(const char *path, const char *prefix, struct arena *a, struct source *out,
		 struct err *e)
{
	if (!prefix && read_lines(path, a, out))
		return true;
	for (const char *tail = path; tail; tail = strchr(tail, '/')) {
		tail += strspn(tail, "/");
		if (read_lines(prefix ? arena_printf(a, "%s/%s", prefix, tail) : tail, a, out))
			return true;
	}
	if (prefix)
		return err_set(e, ERR_BAD_FILE, "cannot find the source file %s under %s", path,
			       prefix);
	err_format(e, ERR_BAD_FILE, "cannot read the source file %s", path);
	return err_remedy(e, "run vartap in the folder that holds it; `probe` also takes that "
			     "folder with --source");
}

static const char *without_spaces(const char *text, struct arena *a)
{
	char *copy = arena_alloc(a, strlen(text) + 1), *to = copy;

	for (; *text; text++)
		if (!isspace((unsigned char)*text))
			*to++ = *text;
	return copy;
}

bool source_line_matches(const char *pattern, const char *line, struct arena *scratch)
{
	pattern = without_spaces(pattern, scratch);
	line = without_spaces(line, scratch);
	return glob_match(pattern, line) || str_equal(pattern, line);
}
