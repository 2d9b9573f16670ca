/* err.h - a failure, worded by the layer that knows its cause. main() prints it once. */
#pragma once

#include "base/util.h"

enum err_kind {
	ERR_NONE,
	ERR_USAGE, /* a wrong call: exit status 2 */
	ERR_NOT_FOUND,
	ERR_BAD_FILE,
	ERR_UNREADABLE, /* a value that no probe can read there */
	ERR_UNSAFE,     /* it could harm the program or the host */
	ERR_PERMISSION,
	ERR_UNSUPPORTED,
	ERR_SYSTEM,
};

struct err {
	enum err_kind kind;
	char cause[1024];  /* no capital, no full stop; may span lines */
	char remedy[1024]; /* the next step, or "" */
};

void err_format(struct err *e, enum err_kind kind, const char *format, ...) PRINTF_LIKE(3, 4);
void err_format_errno(struct err *e, int code, const char *format, ...) PRINTF_LIKE(3, 4);
void err_format_remedy(struct err *e, const char *format, ...) PRINTF_LIKE(2, 3);

static inline bool err_failed(void)
{
	return false;
}

/* Each is false, for `return err_set(...)`; as macros they show that to static analysis.
 * The arguments may point into `e`. err_set and err_errno clear the remedy. */
#define err_set(...) (err_format(__VA_ARGS__), err_failed())
#define err_errno(...) (err_format_errno(__VA_ARGS__), err_failed()) /* adds ": strerror" */
#define err_remedy(...) (err_format_remedy(__VA_ARGS__), err_failed())
