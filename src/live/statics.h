/* statics.h - finds a global among the target's files, and those files in a process. */
#pragma once

#include "live/binaries.h"
#include "plan/reading.h"

struct statics_search {
	struct binaries *files;
	const char *file;  /* -x, or NULL for any file of the target */
	const char *scope; /* see reading_plan() */
	const struct plan_options *options;
};

bool statics_plan(const struct statics_search *search, const struct spec_value *value,
		  struct arena *a, struct plan *out, struct err *e);

/* False if the process has not loaded the file. */
bool statics_bias(const struct module *m, uint32_t pid, uint64_t *bias);
