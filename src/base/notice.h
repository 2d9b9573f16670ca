/* notice.h - lines on standard error for what is neither data nor a failure. Names from outside
 * may be passed as they are: control characters are escaped. */
#pragma once

#include "base/arena.h"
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

/* For a notice or a warning that may come once for each site, file or process. Without -v, a call
 * site prints only its first few, and the last of those says so. */
#define NOTICE_FEW(tell, ...)                               \
	do {                                                \
		static unsigned n_told;                     \
		notice_counted(&n_told, tell, __VA_ARGS__); \
	} while (0)
void notice_counted(unsigned *n_told, void (*tell)(const char *format, ...), const char *format,
		    ...) PRINTF_LIKE(3, 4);

/* "a, b, c and 12 more (-v names all)": as many names as fit a short line, or with -v, all. */
const char *notice_list(const struct strings *names, struct arena *a);

/* A line that the next one overwrites, shown only on a terminal. */
void notice_progress(const char *format, ...) PRINTF_LIKE(1, 2);
void notice_progress_end(void);
