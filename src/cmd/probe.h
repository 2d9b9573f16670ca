/* probe.h - what the parts of `vartap probe` share. */
#pragma once

#include "cmd/cmd.h"
#include "live/lasting.h"
#include "live/run.h"

struct probe_args {
	struct run_options run; /* its requests are those of -a, -D, --specs and --plan */
	struct request_list vars, lines;
	struct strings words, deletes;
	const char *file, *first_file; /* -x */
	const char *list, *funcs;      /* the filter: "" for none, and NULL without the option */
	const char *export_path, *filter;
	bool has_add, has_definition;
	bool dry_run, force, externs, range;
};

struct probe_context {
	const struct probe_args *args;
	struct binaries *files;
	struct arena *arena;
	struct out out; /* standard output */
};

/* `file` is an -x, or NULL for the kernel. NULL on failure. */
struct module *probe_open_file(struct probe_context *c, const char *file, struct err *e);

/* Every plan that -a, -D, plain words, --specs and --plan ask for. */
bool probe_compile(struct probe_context *c, struct plan_list *out, struct err *e);

bool probe_change(struct probe_context *c, struct err *e); /* -d, then -a */
bool probe_define(struct probe_context *c, struct err *e);
bool probe_list(struct probe_context *c, struct err *e);
bool probe_funcs(struct probe_context *c, struct err *e);
bool probe_lines(struct probe_context *c, struct err *e);
bool probe_vars(struct probe_context *c, struct err *e);

/* perf's filters: globs joined by ! & | and brackets. */
bool probe_filter_check(const char *filter, struct err *e);
/* A glob holds if it matches any of `names`, which end with a NULL. "" matches everything. */
bool probe_filter_matches(const char *filter, const char *const *names);
