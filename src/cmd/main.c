/* main.c - picks the command, parses its options, and turns its outcome into an exit status. */
#include <signal.h>
#include <unistd.h>

#include "base/notice.h"
#include "cmd/cmd.h"

static bool run_command(char **words, struct out *o, struct cmd_call *call, struct err *e)
{
	const struct cmd *cmd = cmd_find(words[0], e);

	if (!cmd)
		return false;
	call->args = arena_alloc(call->arena, cmd->args_size);
	if (cmd->init)
		cmd->init(call->args);

	struct opt_parser parser = { .opts = cmd->opts, .args = call->args, .word = cmd->word };
	bool ok = opt_parse(&parser, words + 1, call->arena, e);
	call->rest = parser.rest;
	call->first_only_for =
		arena_copy(call->arena, parser.first_only_for, sizeof(parser.first_only_for));
	if (ok && parser.wants_help)
		cmd_print_help(cmd, o);
	else if (ok)
		ok = cmd->run(call, e);
	if (!ok && e->kind == ERR_USAGE && !e->remedy[0])
		err_remedy(e, "see 'vartap %s --help'", cmd->name);
	return ok;
}

static void do_nothing(int signal_number)
{
	(void)signal_number;
}

/* A closed pipe or a size limit must be an error from write(), so that clean-up runs. A handler,
 * unlike SIG_IGN, does not pass to a launched command. */
static void survive(int signal_number)
{
	struct sigaction old;

	if (sigaction(signal_number, NULL, &old) == 0 && old.sa_handler != SIG_IGN)
		sigaction(signal_number, &(struct sigaction){ .sa_handler = do_nothing }, NULL);
}

/* Binaries are mapped, so one that is cut short under us faults. The janitor removes the probes. */
static void report_shrunk_file(int signal_number)
{
	static const char message[] =
		"vartap: a file shrank or became unreadable while it was open\n"
		"  run vartap again once nothing is writing to it\n";

	(void)signal_number;
	_exit(write(STDERR_FILENO, message, sizeof(message) - 1) < 0 ? 128 + SIGBUS : 1);
}

int main(int argc, char **argv)
{
	struct arena a = { 0 };
	struct cmd_call call = { .arena = &a };
	struct err e = { 0 };
	struct out o;
	bool ok = true;

	/* The supervisor writes its name over the originals. */
	for (int i = 0; i < argc; i++)
		argv[i] = arena_strdup(&a, argv[i]);
	survive(SIGPIPE);
	survive(SIGXFSZ);
	sigaction(SIGBUS, &(struct sigaction){ .sa_handler = report_shrunk_file }, NULL);
	out_to_fd(&o, argc < 2 ? STDERR_FILENO : STDOUT_FILENO, "standard output");
	if (argc < 2 || str_equal(argv[1], "--help") || str_equal(argv[1], "-h")) {
		cmd_print_overview(&o);
		call.status = argc < 2 ? 2 : 0;
	} else if (str_equal(argv[1], "--version") || str_equal(argv[1], "-v") ||
		   str_equal(argv[1], "version")) {
		out_str(&o, "vartap " VARTAP_VERSION "\n");
	} else {
		ok = run_command(argv + 1, &o, &call, &e);
	}
	ok = ok && out_close(&o, &e);
	if (!ok)
		notice_error(&e);
	arena_free(&a);
	return ok ? call.status : e.kind == ERR_USAGE ? 2 : 1;
}
