/* cmd.h - what main() knows of a command. */
#pragma once

#include "base/opt.h"

struct cmd_call {
	void *args;          /* `args_size` bytes, filled from the options */
	char **rest;         /* the words after the options, with a NULL after the last */
	struct arena *arena; /* lives until the command returns */
	int status;          /* the exit status if `run` succeeds; starts as 0 */
	const char *const *first_only_for; /* see struct opt_parser */
};

struct cmd {
	const char *name, *summary;
	const char *usage, *examples; /* lines, each with its newline */
	const struct opt *opts;
	size_t args_size;
	void (*init)(void *args); /* sets defaults that are not zero; may be NULL */
	opt_call *word;           /* see struct opt_parser */
	bool (*run)(struct cmd_call *call, struct err *e);
};

extern const struct cmd cmd_trace, cmd_print, cmd_watch, cmd_latency, cmd_probe, cmd_record,
	cmd_script, cmd_evlist, cmd_stat, cmd_report, cmd_list, cmd_doctor, cmd_clean, cmd_help;

/* Every command, with a NULL after the last. */
extern const struct cmd *const cmd_all[];

/* -q and -v, to include in a table. */
extern const struct opt cmd_notice_opts[];

/* Fails if `output`, the argument of `option` or NULL, is the recording that is to be read. */
bool cmd_spares_recording(const char *path, const char *option, const char *output, struct err *e);

/* NULL, with the nearest names in `e`, if there is none. */
const struct cmd *cmd_find(const char *name, struct err *e);
void cmd_print_overview(struct out *o);
void cmd_print_help(const struct cmd *cmd, struct out *o);
