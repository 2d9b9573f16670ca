/* moving_code.h - keeps breakpoints out of code that gets copied.
 *
 * The kernel knows a breakpoint by its place in a file. In a copy of the code it is a stray trap,
 * and kills the program. A debugger copies too: it saves the byte under its own breakpoint. */
#pragma once

#include "live/huge_text.h"
#include "live/loaded.h"

/* Before arming: refuses a file that would be copied, or whose sites were, or that has a debugger's
 * breakpoint on one. `is_allowed` is the user's word that no code will move. Gives the setting, or
 * NULL, with which a process that starts later would move it. */
bool moving_code_check(const struct target *target, const struct probed_files *files,
		       bool is_allowed, const struct huge_text **settings, struct err *e);

/* For a lasting probe, whose targets are not known. */
bool moving_code_check_file(struct module *m, struct err *e);

/* After the run: takes out any breakpoint that was copied all the same, and says so. */
void moving_code_repair(const struct target *target, const struct probed_files *files);

/* For a launched command's exit status. */
void moving_code_explain_death(int status);
