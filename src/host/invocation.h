/* invocation.h - the arguments and environment that a program starts with. */
#pragma once

#include "base/arena.h"

struct invocation {
	const char *program; /* as given to exec; it may be a script */
	struct strings args, environment;
	const char *root, *folder; /* lead to the process's root and working folder */
};

/* A command that vartap is about to start, from the file `program`. */
struct invocation invocation_of_command(char *const *argv, const char *program, struct arena *a);

struct invocation invocation_of_process(uint32_t pid, struct arena *a);

/* What a thread that waits inside exec has asked for. False if that cannot be read. */
bool invocation_pending(uint32_t tid, struct arena *a, struct invocation *out);

/* The value of an environment variable, or NULL. */
const char *invocation_variable(const struct invocation *call, const char *name);

/* The start of a regular file that the process names, or "". */
const char *invocation_read(const struct invocation *call, const char *path, struct arena *a);
