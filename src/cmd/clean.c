/* clean.c - vartap clean: removes the temporary probes of runs that are dead. */
#include <unistd.h>

#include "base/notice.h"
#include "cmd/cmd.h"
#include "tracefs/janitor.h"

static bool print_removed(const struct strings *removed, struct err *e)
{
	struct out o;

	out_to_fd(&o, STDOUT_FILENO, "standard output");
	for (size_t i = 0; i < removed->n; i++)
		out_printf(&o, "Removed event: %s\n", removed->at[i]);
	return out_close(&o, e);
}

static bool clean_run(struct cmd_call *call, struct err *e)
{
	struct strings removed = { 0 };
	struct tracefs tracefs;

	if (call->rest && call->rest[0])
		return err_set(e, ERR_USAGE, "clean takes no arguments, but got '%s'",
			       call->rest[0]);
	if (!tracefs_open(&tracefs, e))
		return false;

	bool ok = janitor_sweep(&tracefs, call->arena, &removed, e);
	tracefs_close(&tracefs);
	if (ok && !removed.n)
		notice("nothing to remove: no dead run has left a probe");
	return print_removed(&removed, e) && ok;
}

static const struct opt clean_opts[] = {
	{ .kind = OPT_INCLUDE, .table = cmd_notice_opts },
	{ 0 },
};

const struct cmd cmd_clean = {
	.name = "clean",
	.summary = "remove the temporary probes that a killed run left",
	.usage = "vartap clean\n"
		 "\n"
		 "Probes of runs that are still going, and lasting probes, are left alone.\n",
	.examples = "vartap clean\n",
	.opts = clean_opts,
	.run = clean_run,
};
