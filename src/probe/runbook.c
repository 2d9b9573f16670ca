#include "probe/runbook.h"

#include <errno.h>

#include "base/file.h"

#define MAX_BYTES (1u << 20)
#define BOM "\xef\xbb\xbf"
#define BLANKS " \t\r"

/* Cuts off the comment and the blanks around what is left. */
static const char *strip_line(char *line)
{
	char *start = line + strspn(line, BLANKS), *end = start;
	char quote = 0;

	for (; *end; end++) {
		if (*end == '\\' && end[1])
			end++;
		else if (quote && *end == quote)
			quote = 0;
		else if (!quote && (*end == '"' || *end == '\''))
			quote = *end;
		else if (!quote && *end == '#' && (end == start || strchr(BLANKS, end[-1])))
			break;
	}
	while (end > start && strchr(BLANKS, end[-1]))
		end--;
	*end = '\0';
	return start;
}

bool runbook_read(const char *path, struct arena *a, struct runbook *out, struct err *e)
{
	size_t size, before = out->n;
	char *rest = file_read(a, path, MAX_BYTES, &size);

	if (!rest)
		return err_errno(e, errno, "cannot read the specs in %s", path);
	if (strlen(rest) != size) {
		err_set(e, ERR_BAD_FILE, "%s is not a text file of specs", path);
		return err_remedy(e, "save it as UTF-8, with one spec a line");
	}
	if (str_starts(rest, BOM))
		rest += strlen(BOM);
	for (unsigned line = 1; rest; line++) {
		const char *spec = strip_line(strsep(&rest, "\n"));

		if (*spec)
			*ARENA_PUSH(a, out) = (struct runbook_line){ spec, line };
	}
	return out->n > before || err_set(e, ERR_BAD_FILE, "%s holds no spec", path);
}
