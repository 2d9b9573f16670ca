/* probe.h - what the parts of `vartap probe` share. */
#pragma once

#include "cmd/cmd.h"
#include "live/lasting.h"

enum probe_source {
	PROBE_SPEC,
	PROBE_SPECS_FILE,
	PROBE_PLAN_FILE,
};

struct probe_request {
	enum probe_source source;
	const char *text;
	const char *file; /* the -x that applies, or NULL */
};

struct probe_requests {
	struct probe_request *at;
	size_t n, cap;
};

struct probe_args {
	struct probe_requests adds, vars, lines; /* -D's specs are among `adds` */
	struct strings words, deletes;
	const char *file, *first_file; /* -x */
	const char *list, *funcs;      /* the filter: "" for none, and NULL without the option */
	const char *export_path, *filter, *source_folder, *types_file;
	struct debug_search debug;
	uint64_t target_ns, max_probes, string_size;
	enum plan_returns returns;
	bool has_add, has_definition;
	bool dry_run, force, externs, range, no_inlines, demangle;
};

struct probe_context {
	const struct probe_args *args;
	struct binaries *files;
	struct arena *arena;
	struct out out; /* standard output */
};

/* `file` is an -x, or NULL, which is refused. NULL on failure. */
struct module *probe_open_file(struct probe_context *c, const char *file, struct err *e);
struct site_options probe_site_options(const struct probe_args *args);

/* The function or inlined copy among a site's scopes that is innermost; NULL without debug info. */
const struct die *probe_site_function(const struct site *site);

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
