/* help.c - vartap help: the manual, for hosts that have none installed. */
#include "cmd/help.h"

#include <unistd.h>

#include "base/suggest.h"
#include "cmd/cmd.h"

struct help_args {
	bool man, bash;
};

const struct help_page help_pages[] = {
#include "docs.inc"
	{ 0 },
};

struct gathering {
	struct arena *arena;
	struct help_options options;
};

static void gather(const struct opt *opt, void *context)
{
	struct gathering *g = context;

	if (opt->help && opt->kind != OPT_IGNORED && opt->kind != OPT_REFUSED)
		*ARENA_PUSH(g->arena, &g->options) = *opt;
}

struct help_options help_options_of(const struct opt *opts, struct arena *a)
{
	struct gathering g = { a };

	opt_each(opts, gather, &g);
	return g.options;
}

static void print_contents(struct out *o)
{
	cmd_print_overview(o);
	out_str(o, "\nTopics, for 'vartap help TOPIC':\n");
	for (const struct help_page *page = help_pages; page->name; page++) {
		const char *title = page->text + strspn(page->text, "# ");

		out_printf(o, "  %-12s %.*s\n", page->name, (int)strcspn(title, "\n"), title);
	}
}

/* A name may be both a command and a page. */
static bool print_subject(const char *name, struct arena *a, struct out *o, struct err *e)
{
	struct suggest near = { .wanted = name };
	bool found = false;

	for (const struct cmd *const *cmd = cmd_all; *cmd; cmd++) {
		suggest_offer(&near, (*cmd)->name);
		if (str_equal((*cmd)->name, name)) {
			cmd_print_help(*cmd, o);
			found = true;
		}
	}
	for (const struct help_page *page = help_pages; page->name; page++) {
		suggest_offer(&near, page->name);
		/* Pages link to each other by file name. */
		if (str_equal(page->name, name) ||
		    str_equal(arena_printf(a, "%s.md", page->name), name)) {
			out_str(o, found ? "\n" : "");
			out_str(o, page->text);
			found = true;
		}
	}
	if (found)
		return true;
	err_set(e, ERR_USAGE, "'%s' is neither a command nor a topic", name);
	return err_remedy(e, "%s", near.n ? suggest_text(&near, a) : "'vartap help' lists both");
}

static bool help_run(struct cmd_call *call, struct err *e)
{
	const struct help_args *args = call->args;
	const char *subject = call->rest[0];
	struct out o;
	bool ok = true;

	if (args->man + args->bash + !!subject > 1 || (subject && call->rest[1]))
		return err_set(e, ERR_USAGE, "help takes one topic, one command, --man or --bash");
	out_to_fd(&o, STDOUT_FILENO, "standard output");
	if (args->man)
		help_print_man(&o);
	else if (args->bash)
		help_print_bash(&o);
	else if (subject)
		ok = print_subject(subject, call->arena, &o, e);
	else
		print_contents(&o);
	return out_close(&o, e) && ok;
}

static const struct opt help_opts[] = {
	{ 0, "man", NULL, OPT_FLAG, offsetof(struct help_args, man),
	  "print the whole manual as a man page" },
	{ 0, "bash", NULL, OPT_FLAG, offsetof(struct help_args, bash),
	  "print the completion script for bash" },
	{ 0 },
};

const struct cmd cmd_help = {
	.name = "help",
	.summary = "print a page of the manual, or a command's options",
	.usage = "vartap help [TOPIC|COMMAND]\n"
		 "vartap help --man|--bash\n",
	.examples = "vartap help specs\n"
		    "vartap help --man | man -l -\n"
		    "source <(vartap help --bash)\n",
	.opts = help_opts,
	.args_size = sizeof(struct help_args),
	.run = help_run,
};
