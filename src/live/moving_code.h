/* moving_code.h - keeps breakpoints out of code that gets copied.
 *
 * The kernel knows a breakpoint by its place in a file. In a copy of the code it is a stray trap,
 * and kills the program. A debugger copies too: it saves the byte under its own breakpoint. */
#pragma once

#include "base/hash.h"
#include "live/huge_text.h"
#include "live/loaded.h"

/* Before arming: refuses a file that would be copied, or whose sites were, or that has a debugger's
 * breakpoint on one. `is_allowed` is the user's word that no code will move. Gives the setting, or
 * NULL, with which a process that starts later would move it. `harmless` remembers the libraries
 * that were read. */
bool moving_code_check(const struct target *target, const struct probed_files *files,
		       bool is_allowed, const struct huge_text **settings, struct hash *harmless,
		       struct err *e);

/* The place where a library, which `path` opens, would move the program that loads it; or NULL. */
const char *moving_code_in_library(const char *path, const char *name, struct hash *harmless,
				   struct arena *a);

/* For a lasting probe, whose targets are not known. */
bool moving_code_check_file(struct module *m, struct err *e);

/* Takes out any breakpoint that was copied all the same, and says so. False if there was none. */
bool moving_code_repair(const struct target *target, const struct probed_files *files);

/* For a launched command's exit status. */
void moving_code_explain_death(int status);
