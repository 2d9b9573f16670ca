/* notice.h - lines on standard error for what is neither data nor a failure. Names from outside
 * may be passed as they are: control characters are escaped. */
#pragma once

#include "base/err.h"

enum notice_level {
	NOTICE_QUIET = -1, /* -q: warnings only */
	NOTICE_NORMAL,
	NOTICE_VERBOSE, /* -v */
};

void notice_set_level(enum notice_level level);
enum notice_level notice_level(void);

/* "vartap: TEXT". */
void notice(const char *format, ...) PRINTF_LIKE(1, 2);
void notice_verbose(const char *format, ...) PRINTF_LIKE(1, 2);
/* "Warning: TEXT", for what makes a result incomplete or a run risky. */
void notice_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void notice_error(const struct err *e);

/* A line that the next one overwrites, shown only on a terminal. */
void notice_progress(const char *format, ...) PRINTF_LIKE(1, 2);
void notice_progress_end(void);
