/* help_bash.c - the completion script: tables of commands and options, then completion.bash. */
#include "cmd/cmd.h"
#include "cmd/help.h"

static const char logic[] = {
#include "completion.inc"
};

/* An optional argument is not waited for. */
static const char *awaited(const struct opt *opt)
{
	return !opt->arg || (opt->arg[0] == '[' && str_ends(opt->arg, "]")) ? "" : opt->arg;
}

static void print_options(const struct cmd *cmd, struct arena *a, struct out *o)
{
	struct help_options options = help_options_of(cmd->opts, a);

	out_printf(o, "\t%s) options=(\n", cmd->name);
	for (size_t i = 0; i < options.n; i++) {
		const struct opt *opt = &options.at[i];
		const char *arg = awaited(opt);
		int length = (int)strcspn(arg, "'");

		if (opt->letter)
			out_printf(o, "\t\t[-%c]='%.*s'\n", opt->letter, length, arg);
		if (opt->name)
			out_printf(o, "\t\t[--%s]='%.*s'\n", opt->name, length, arg);
	}
	out_str(o, "\t\t[--help]=''\n\t) ;;\n");
}

void help_print_bash(struct out *o)
{
	struct arena a = { 0 };

	out_str(o, logic);
	out_str(o, "\n_vartap_tables() {\n\tcommands='");
	for (const struct cmd *const *cmd = cmd_all; *cmd; cmd++)
		out_printf(o, "%s ", (*cmd)->name);
	out_str(o, "'\n\ttopics='");
	for (const struct help_page *page = help_pages; page->name; page++)
		out_printf(o, "%s ", page->name);
	out_str(o, "'\n\tcase $1 in\n");
	for (const struct cmd *const *cmd = cmd_all; *cmd; cmd++)
		print_options(*cmd, &a, o);
	out_str(o, "\tesac\n}\n");
	arena_free(&a);
}
