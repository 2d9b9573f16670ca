/* binaries.h - the binaries of a run: those named with -x, and those of the watched programs. */
#pragma once

#include "dwarf/module_table.h"
#include "perf/tap.h"
#include "plan/plan.h"

/* Both must outlive the result. `namespace_pid` is --target-ns, or 0. Opens nothing yet. */
struct binaries *binaries_open(const struct target *target, const struct debug_search *search,
			       uint32_t namespace_pid);
void binaries_close(struct binaries *f); /* and every module that it gave */

struct module_table *binaries_table(struct binaries *f);

/* Whether it is one of binaries_of_target(). */
bool binaries_is_in_target(struct binaries *f, const struct module *m);

/* -x NAME: a path, or a short name such as libc, looked for in the target and then on the host. */
struct module *binaries_named(struct binaries *f, const char *name, struct err *e);

/* The running kernel, from that file, or with NULL from what the kernel says of itself. */
struct module *binaries_kernel(struct binaries *f, const char *vmlinux, struct err *e);

/* --types PATH: any ELF file with debug info. */
struct module *binaries_types(struct binaries *f, const char *path, struct err *e);

/* The target's programs, then their libraries. With `everywhere` and no single target, the files
 * of every running process. */
struct module_list binaries_of_target(struct binaries *f, bool everywhere);

/* The same for a search by name, with --debug-file applied. If it is empty, `e` says why. */
struct module_list binaries_to_search(struct binaries *f, struct err *e);

/* Whether any process that the caller can see has the file's code mapped. */
bool binaries_is_running(const struct module *m);

/* A planfile_opener for a `struct binaries`: the target's file of that build, or else the path. */
struct module *binaries_of_build(void *files, const char *path, const char *build_id,
				 struct err *e);

/* Plans for `spec` in the file `name`, or with NULL in whichever of the target's files have it. */
bool binaries_plan(struct binaries *f, const char *name, const struct spec *spec,
		   const struct plan_options *options, struct arena *a, struct plan_list *out,
		   struct err *e);
