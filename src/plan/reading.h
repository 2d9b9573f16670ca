/* reading.h - plans that read globals from a process's memory, with no probe. Such a plan has no
 * traps, and its program is from compile_plain(). */
#pragma once

#include "plan/plan.h"

/* Appends the values in one word of a command line: one expression, or several with spaces. */
bool reading_parse(const char *text, struct arena *a, struct spec *values, struct err *e);

/* A plan for one value. `scope` is NULL, or a function whose statics and constants are in reach.
 * ERR_NOT_FOUND means that another file may have the names. */
bool reading_plan(struct module *m, const struct spec_value *value, const char *scope,
		  const struct plan_options *options, struct arena *a, struct plan *out,
		  struct err *e);
