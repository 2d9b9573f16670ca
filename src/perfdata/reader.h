/* reader.h - reads perf.data: vartap's and perf's, in file and pipe form. */
#pragma once

#include "event/source.h"

/* "-" is standard input. NULL on failure. */
struct source *reader_open(const char *path, struct err *e);

/* `call` runs before each read from a pipe, so that a view of a live recording can flush. */
void reader_before_waiting(struct source *recording, void (*call)(void *), void *context);

/* For a view that leaves the terminal alone while it reads. */
void reader_show_progress(struct source *recording);

/* What to read when no file is named: as for perf, standard input if a recording is being piped to
 * it, and otherwise perf.data. */
const char *reader_default_path(void);

/* An event's `cpu` when perf did not record it. */
#define READER_NO_CPU UINT32_MAX
