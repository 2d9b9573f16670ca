/* files_private.h - what files.c, which finds files, shares with files_plan.c. */
#pragma once

#include "base/hash.h"
#include "stream/files.h"

struct files {
	struct arena arena;
	const struct target *target;
	struct debug_search search;
	uint32_t namespace_pid;
	struct module_list all;
	struct hash by_inode, by_mapping, by_name;
	bool has_listed, has_listed_everywhere;
	struct module_list programs, libraries;
	struct err trouble; /* the first reason why a file of the target could not be read */
};

bool files_has_running_target(const struct files *f);

/* Fills `programs` and `libraries`, once. `everywhere` is as for files_of_target(). */
void files_list_target(struct files *f, bool everywhere);
void files_list_needed(struct files *f, const struct module *program, struct module_list *list);

/* Whether -x NAME is looked up, rather than opened. */
bool files_is_short_name(const char *name);
bool files_has_short_name(const struct module *m, const char *name);

/* A --debug-file that fits none of the target's files is held against its program. */
bool files_check_debug_file_used(struct files *f, struct err *e);
