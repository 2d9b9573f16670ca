/* perfdata.h - reads perf.data: vartap's and perf's, in file and pipe form. */
#pragma once

#include "stream/source.h"

/* "-" is standard input. NULL on failure. */
struct source *perfdata_open(const char *path, struct err *e);
