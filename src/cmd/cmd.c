#include "cmd/cmd.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/suggest.h"

const struct cmd *const cmd_all[] = {
	&cmd_trace,  &cmd_latency, &cmd_print,  &cmd_watch, &cmd_probe,
	&cmd_record, &cmd_script,  &cmd_evlist, &cmd_stat,  &cmd_report,
	&cmd_list,   &cmd_doctor,  &cmd_clean,  &cmd_help,  NULL,
};

static bool be_quiet(void *field, const char *arg, struct arena *a, struct err *e)
{
	(void)field, (void)arg, (void)a, (void)e;
	notice_set_level(NOTICE_QUIET);
	return true;
}

static bool be_verbose(void *field, const char *arg, struct arena *a, struct err *e)
{
	(void)field, (void)arg, (void)a, (void)e;
	notice_set_level(NOTICE_VERBOSE);
	return true;
}

const struct opt cmd_notice_opts[] = {
	{ 'q', "quiet", NULL, OPT_CALL, 0, "print no notices, only warnings and errors", be_quiet },
	{ 'v', "verbose", NULL, OPT_CALL, 0, "say what is chosen, and why", be_verbose },
	{ 0 },
};

bool cmd_spares_recording(const char *path, const char *option, const char *output, struct err *e)
{
	struct stat in, out;

	if (!output || (str_equal(path, "-") ? fstat(STDIN_FILENO, &in) : stat(path, &in)) != 0 ||
	    stat(output, &out) != 0 || !S_ISREG(in.st_mode) || in.st_dev != out.st_dev ||
	    in.st_ino != out.st_ino)
		return true;
	return err_set(e, ERR_USAGE, "%s would overwrite the recording %s", option, output);
}

const struct cmd *cmd_find(const char *name, struct err *e)
{
	struct suggest near = { .wanted = name };
	struct arena a = { 0 };

	for (size_t i = 0; cmd_all[i]; i++) {
		if (str_equal(cmd_all[i]->name, name))
			return cmd_all[i];
		suggest_offer(&near, cmd_all[i]->name);
	}
	err_set(e, ERR_USAGE, "'%s' is not a vartap command", name);
	err_remedy(e, "%s",
		   near.n ? suggest_text(&near, &a) : "'vartap --help' lists the commands");
	arena_free(&a);
	return NULL;
}

void cmd_print_overview(struct out *o)
{
	out_str(o, "vartap shows the variables of a running Linux program.\n\n"
		   "Usage:\n  vartap COMMAND [OPTION...]\n  vartap --version\n\nCommands:\n");
	for (size_t i = 0; cmd_all[i]; i++)
		out_printf(o, "  %-9s %s\n", cmd_all[i]->name, cmd_all[i]->summary);
	out_str(o, "\nExample:\n  vartap trace -p 4242 'charge units order->price'\n\n"
		   "'vartap COMMAND --help' gives a command's options and examples.\n");
}

static void print_indented(struct out *o, const char *title, const char *lines)
{
	out_printf(o, "\n%s:\n", title);
	while (*lines) {
		size_t length = strcspn(lines, "\n");

		out_printf(o, "%s%.*s\n", length ? "  " : "", (int)length, lines);
		lines += length + (lines[length] == '\n');
	}
}

void cmd_print_help(const struct cmd *cmd, struct out *o)
{
	out_printf(o, "vartap %s: %s\n", cmd->name, cmd->summary);
	print_indented(o, "Usage", cmd->usage);
	if (cmd->opts) {
		out_str(o, "\nOptions:\n");
		opt_print_help(cmd->opts, o);
	}
	print_indented(o, "Examples", cmd->examples);
}
