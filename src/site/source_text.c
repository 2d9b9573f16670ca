#include "site/source_text.h"

#include <ctype.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/glob.h"
#include "elf/open_in_root.h"

#define MAX_SIZE (256 << 20)

/* Debug info may name anything, and merely opening a device can have effects. */
static char *read_regular(const char *root, const char *path, struct arena *a)
{
	struct stat status;
	int fd = rooted_open(root, path);

	if (fd < 0)
		return NULL;

	bool has_size = fstat(fd, &status) == 0 && status.st_size;
	char *text = has_size ? file_read_fd(a, fd, MAX_SIZE, NULL) : NULL;
	close(fd);
	return text;
}

static bool read_lines(const char *root, const char *path, struct arena *a, struct source_text *out)
{
	char *text = read_regular(root, path, a);

	if (!text)
		return false;
	*out = (struct source_text){ .path = path };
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

bool source_text_read(const char *root, const char *path, const char *prefix, struct arena *a,
		      struct source_text *out, struct err *e)
{
	const char *tail = prefix || !root ? path : NULL;

	if (!prefix && read_lines(root, path, a, out))
		return true;
	while (tail) {
		tail += strspn(tail, "/");

		const char *joined = prefix ? arena_printf(a, "%s/%s", prefix, tail) : tail;
		if (root ? read_lines(prefix, tail, a, out) : read_lines(NULL, joined, a, out)) {
			out->path = joined;
			return true;
		}
		tail = strchr(tail, '/');
	}
	if (prefix)
		return err_set(e, ERR_BAD_FILE, "cannot find the source file %s under %s", path,
			       prefix);
	err_format(e, ERR_BAD_FILE, "cannot read the source file %s", path);
	if (root)
		return err_remedy(e, "it is not in the container; `probe` takes a folder on the "
				     "host with --source");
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

bool source_text_line_matches(const char *pattern, const char *line, struct arena *scratch)
{
	pattern = without_spaces(pattern, scratch);
	line = without_spaces(line, scratch);
	return glob_match(pattern, line) || str_equal(pattern, line);
}
