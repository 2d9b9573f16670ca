/* module_table.h - the binaries that a command has open, each once, and which of them --debug-file
 * serves. Planning and backtraces share one table, so debug info is decoded only once. */
#pragma once

#include "base/hash.h"
#include "dwarf/module.h"

struct module_list {
	struct module **at;
	size_t n, cap;
};

/* Ready with `search` alone, whose strings must outlive it. */
struct module_table {
	struct debug_search search;
	struct module_list all;
	struct hash by_file;
	struct arena arena;
};

/* Why a file is wanted. */
enum module_use {
	/* To be probed, so a file is one module whichever root it was seen in. --debug-file serves
	 * the file of its build. One that was named must be that file, unless an earlier one was.
	 */
	MODULE_NAMED,
	MODULE_FOUND,
	/* For frames, whose process may be gone, so its debug files must be found through `root`.
	 * --debug-file also serves a program with no build-id, if it fits. */
	MODULE_MAPPED,
};

/* Takes over `elf`, which may be NULL. The module holds until module_table_free(). NULL on failure.
 */
struct module *module_table_adopt(struct module_table *t, struct elf *elf, const char *path,
				  const char *root, enum module_use use, struct err *e);

/* Whether some file in the table is of the build of --debug-file. */
bool module_table_has_debug_files_build(const struct module_table *t);

void module_table_free(struct module_table *t);
