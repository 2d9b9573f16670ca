#include "base/notice.h"

#include <unistd.h>

#include "base/out.h"

#define MOST_OF_A_KIND 4
#define LIST_WIDTH 80

static enum notice_level current_level;
static bool progress_shown;

void notice_set_level(enum notice_level level)
{
	current_level = level;
}

enum notice_level notice_level(void)
{
	return current_level;
}

/* One write, so that the traced program's own output cannot split the line. */
static void show(const char *prefix, char *text, const char *end)
{
	struct out o;
	struct err ignored;

	out_to_fd(&o, STDERR_FILENO, "standard error");
	if (progress_shown)
		out_str(&o, "\r\033[K");
	progress_shown = false;
	out_str(&o, prefix);
	for (char *line; (line = strsep(&text, "\n"));) {
		out_safe(&o, line);
		out_str(&o, text ? "\n" : end);
	}
	out_close(&o, &ignored);
}

PRINTF_LIKE(3, 0)
static void show_formatted(const char *prefix, const char *end, const char *format, va_list args)
{
	struct arena a = { 0 };

	show(prefix, arena_vprintf(&a, format, args), end);
	arena_free(&a);
}

void notice(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (current_level >= NOTICE_NORMAL)
		show_formatted("vartap: ", "\n", format, args);
	va_end(args);
}

void notice_verbose(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (current_level >= NOTICE_VERBOSE)
		show_formatted("vartap: ", "\n", format, args);
	va_end(args);
}

void notice_warning(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	show_formatted("Warning: ", "\n", format, args);
	va_end(args);
}

void notice_error(const struct err *e)
{
	struct err copy = *e;

	show("vartap: ", copy.cause, "\n");
	if (copy.remedy[0])
		show("  ", copy.remedy, "\n");
}

void notice_counted(unsigned *n_told, void (*tell)(const char *format, ...), const char *format,
		    ...)
{
	struct arena a = { 0 };
	va_list args;

	if (*n_told == MOST_OF_A_KIND)
		return;
	*n_told += current_level < NOTICE_VERBOSE;
	va_start(args, format);
	tell("%s%s", arena_vprintf(&a, format, args),
	     *n_told == MOST_OF_A_KIND ? " (-v shows any more like this)" : "");
	va_end(args);
	arena_free(&a);
}

const char *notice_list(const struct strings *names, struct arena *a)
{
	struct out o = { 0 };
	size_t i = 0;

	for (; i < names->n; i++) {
		if (i && o.len + strlen(names->at[i]) > LIST_WIDTH &&
		    current_level < NOTICE_VERBOSE)
			break;
		out_printf(&o, "%s%s", i ? ", " : "", names->at[i]);
	}
	if (i < names->n)
		out_printf(&o, " and %zu more (-v names all)", names->n - i);
	return out_take(&o, a);
}

void notice_progress(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (current_level >= NOTICE_NORMAL && isatty(STDERR_FILENO)) {
		show_formatted("", "", format, args);
		progress_shown = true;
	}
	va_end(args);
}

void notice_progress_end(void)
{
	char nothing[] = "";

	if (progress_shown)
		show("", nothing, "");
}
