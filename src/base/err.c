#include "base/err.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

void err_format(struct err *e, enum err_kind kind, const char *format, ...)
{
	struct err made = { .kind = kind };
	va_list args;

	va_start(args, format);
	vsnprintf(made.cause, sizeof(made.cause), format, args);
	va_end(args);
	*e = made;
}

static enum err_kind kind_of_errno(int code)
{
	if (code == EPERM || code == EACCES)
		return ERR_PERMISSION;
	return code == ENOENT || code == ESRCH ? ERR_NOT_FOUND : ERR_SYSTEM;
}

void err_format_errno(struct err *e, int code, const char *format, ...)
{
	char what[sizeof(e->cause)];
	va_list args;

	va_start(args, format);
	vsnprintf(what, sizeof(what), format, args);
	va_end(args);
	err_format(e, kind_of_errno(code), "%s: %s", what, strerror(code));
}

void err_format_remedy(struct err *e, const char *format, ...)
{
	char remedy[sizeof(e->remedy)] = "";
	va_list args;

	va_start(args, format);
	vsnprintf(remedy, sizeof(remedy), format, args);
	va_end(args);
	memcpy(e->remedy, remedy, sizeof(remedy));
}
