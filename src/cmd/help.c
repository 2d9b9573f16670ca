/* help.c - vartap help: the manual, the man page and the completion script.
 * All three are made from the pages of docs/, compiled in, and the commands' option tables. */
#include <unistd.h>

#include "base/opt.h"
#include "base/suggest.h"
#include "cmd/cmd.h"

struct help_page {
	const char *name; /* its file's, without .md */
	const char *text; /* Markdown, starting with "# TITLE" */
};

static const struct help_page help_pages[] = {
#include "docs.inc"
	{ 0 },
};

#define MAX_CHAPTER_PAGES 16

/* The order of reading, which is the README's too. */
static const struct {
	const char *title, *pages[MAX_CHAPTER_PAGES + 1];
} chapters[] = {
	{ "Getting started",
	  { "tutorial", "install", "glossary", "perf", "recipes", "postgresql", "changelog" } },
	{ "Saying what to probe",
	  { "specs", "expressions", "places", "targets", "markers", "events", "kprobes", "context",
	    "switches" } },
	{ "Reading values",
	  { "values", "pointers", "pause", "conventions", "languages", "collections", "stacks",
	    "debuginfo", "plans" } },
	{ "Commands",
	  { "trace", "latency", "tree", "pairs", "stat", "print", "watch", "probe", "list",
	    "recordings", "flight", "script", "python", "report" } },
	{ "In production", { "safety", "returns", "guard", "hosts", "containers", "kernels" } },
	{ "Reference", { "accuracy", "performance", "limits", "format" } },
};

/* These are not compiled in, but other pages link to them. */
static const char *const contributor_pages[] = { "internals", "contributing" };

/* The commands that a page of another name describes. */
static const struct {
	const char *command, *page;
} command_pages[] = {
	{ "record", "recordings" },
	{ "evlist", "script" },
	{ "doctor", "hosts" },
	{ "clean", "safety" },
};

/* Pages link to each other by file name and heading, so that opens a page too. */
static bool names_page(const char *subject, const char *page)
{
	if (!str_starts(subject, page))
		return false;
	subject += strlen(page);
	return !*subject || str_equal(subject, ".md") || str_starts(subject, ".md#");
}

/* A page that `chapters` lists and docs/ lacks has only an empty title. */
static const char *page_text(const char *subject)
{
	for (const struct help_page *page = help_pages; page->name; page++)
		if (names_page(subject, page->name))
			return page->text;
	return "# \n";
}

/* Those of the options that --help shows. */
struct help_options {
	struct opt *at;
	size_t n, cap;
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

static struct help_options help_options_of(const struct opt *opts, struct arena *a)
{
	struct gathering g = { .arena = a };

	opt_each(opts, gather, &g);
	return g.options;
}

/* The man page: each command's help, then each page of docs/ turned into roff.
 * It knows the Markdown that those pages use: headings, fences, lists, tables, code and links. */

#define MAX_COLUMNS 12

struct page {
	struct out *out;
	struct arena *arena;
	bool in_fence, in_code, in_strong, needs_paragraph;
	const char *columns[MAX_COLUMNS]; /* the headings of the table that is being read */
	size_t n_columns;
};

/* Gives the number of bytes that it took. */
static size_t put_character(struct out *o, const char *at)
{
	static const char plain[] = "\\-'`\"^~";
	static const char *const escaped[] = { "\\e",   "\\-",   "\\(aq", "\\(ga",
					       "\\(dq", "\\(ha", "\\(ti" };
	const uint8_t *bytes = (const uint8_t *)at;
	const char *special = strchr(plain, *at);
	size_t length = *bytes < 0x80 ? 0 : out_printable_utf8(bytes, strnlen(at, 4));

	if (length) {
		unsigned code = *bytes & (0x7fu >> length);

		for (size_t i = 1; i < length; i++)
			code = code << 6 | (bytes[i] & 0x3f);
		out_printf(o, "\\[u%04X]", code);
		return length;
	}
	if (special)
		out_str(o, escaped[special - plain]);
	else
		out_char(o, *at);
	return 1;
}

static void put_text(struct out *o, const char *text)
{
	while (*text)
		text += put_character(o, text);
}

/* The \& keeps a leading dot from being read as a request. */
static void put_verbatim_line(struct out *o, const char *line)
{
	out_str(o, "\\&");
	put_text(o, line);
	out_char(o, '\n');
}

/* The next line, or NULL after the last. */
static const char *take_line(const char **text, struct arena *a)
{
	size_t length = strcspn(*text, "\n");
	const char *line = **text ? arena_strndup(a, *text, length) : NULL;

	*text += length + ((*text)[length] == '\n');
	return line;
}

/* Of [TEXT](TARGET), only the text is kept. `at` is at the opening bracket. */
static const char *end_of_link_text(const char *at)
{
	const char *end = strchr(at, ']');

	return end && end[1] == '(' && strchr(end, ')') ? end : NULL;
}

static void put_prose(struct page *p, const char *at)
{
	const char *link_end = NULL;

	out_str(p->out, "\\&");
	while (*at) {
		if (*at == '`' || (!p->in_code && str_starts(at, "**"))) {
			bool *style = *at == '`' ? &p->in_code : &p->in_strong;

			*style = !*style;
			out_str(p->out, p->in_code || p->in_strong ? "\\fB" : "\\fR");
			at += *at == '`' ? 1 : 2;
		} else if (at == link_end) {
			at = strchr(at, ')') + 1;
		} else if (*at == '[' && !p->in_code && end_of_link_text(at)) {
			link_end = end_of_link_text(at++);
		} else {
			at += str_starts(at, "\\|");
			at += put_character(p->out, at);
		}
	}
	out_char(p->out, '\n');
}

static size_t split_cells(const char *line, struct arena *a, const char *cells[MAX_COLUMNS])
{
	size_t n = 0;

	for (const char *at = line + 1; *at && n < MAX_COLUMNS; at += *at == '|') {
		const char *start = at + strspn(at, " "), *end;

		for (at = start; *at && (*at != '|' || at[-1] == '\\');)
			at++;
		for (end = at; end > start && end[-1] == ' ';)
			end--;
		cells[n++] = arena_strndup(a, start, (size_t)(end - start));
	}
	return n;
}

/* A row becomes a tagged paragraph, which suits a terminal of any width. */
static void put_table_row(struct page *p, const char *line)
{
	const char *cells[MAX_COLUMNS];

	if (!p->n_columns) {
		p->n_columns = split_cells(line, p->arena, p->columns);
		return;
	}
	if (!line[strspn(line, "|-: ")])
		return;

	size_t n = split_cells(line, p->arena, cells);
	for (size_t i = 0; i < MIN(n, p->n_columns); i++) {
		bool is_labelled = i && p->n_columns > 2 && *p->columns[i];

		if (i && !*cells[i])
			continue;
		out_str(p->out, !i ? ".TP\n" : i > 1 ? ".br\n" : "");
		put_prose(p, is_labelled ? arena_printf(p->arena, "%s: %s", p->columns[i], cells[i])
					 : cells[i]);
	}
}

static void put_heading(struct page *p, const char *line)
{
	char *title = arena_strdup(p->arena, line + strspn(line, "# "));
	bool is_section = line[1] != '#';

	for (char *at = title; is_section && *at; at++)
		if (*at >= 'a' && *at <= 'z')
			*at += 'A' - 'a';
	out_str(p->out, is_section ? ".SH " : ".SS ");
	put_prose(p, title);
}

static void put_markdown_line(struct page *p, const char *line)
{
	const char *text = line + strspn(line, " ");
	size_t digits = strspn(text, "0123456789");
	bool is_fence = str_starts(text, "```");

	if (*text != '|')
		p->n_columns = 0;
	if (is_fence) {
		p->in_fence = !p->in_fence;
		out_str(p->out, p->in_fence ? ".PP\n.RS 2\n.nf\n" : ".fi\n.RE\n");
	} else if (p->in_fence) {
		put_verbatim_line(p->out, line);
	} else if (*line == '#') {
		put_heading(p, line);
	} else if (*text == '|') {
		put_table_row(p, text);
	} else if (str_starts(text, "- ")) {
		out_str(p->out, ".IP \\(bu 2\n");
		put_prose(p, text + 2);
	} else if (digits && str_starts(text + digits, ". ")) {
		out_printf(p->out, ".IP %.*s. 4\n", (int)digits, text);
		put_prose(p, text + digits + 2);
	} else if (*text) {
		out_str(p->out, p->needs_paragraph ? ".PP\n" : "");
		put_prose(p, text);
	}
	p->needs_paragraph = !*text || is_fence;
}

static void put_block(struct out *o, const char *lines, struct arena *a)
{
	out_str(o, ".PP\n.nf\n");
	for (const char *line; (line = take_line(&lines, a));)
		put_verbatim_line(o, line);
	out_str(o, ".fi\n");
}

static void put_option(struct out *o, const struct opt *opt)
{
	out_str(o, ".TP\n\\fB");
	if (opt->letter)
		out_printf(o, "\\-%c%s", opt->letter, opt->name ? ", " : "");
	if (opt->name) {
		put_text(o, "--");
		put_text(o, opt->name);
	}
	if (opt->arg) {
		out_str(o, str_starts(opt->arg, "[=") ? "\\fI" : " \\fI");
		put_text(o, opt->arg);
	}
	out_str(o, "\\fR\n");
	put_verbatim_line(o, opt->help);
}

static struct help_options help_options_of(const struct opt *opts, struct arena *a);

static void put_command(struct out *o, const struct cmd *cmd, struct arena *a)
{
	struct help_options options = help_options_of(cmd->opts, a);

	out_printf(o, ".SS vartap %s\n", cmd->name);
	put_verbatim_line(o, cmd->summary);
	put_block(o, cmd->usage, a);
	for (size_t i = 0; i < options.n; i++)
		put_option(o, &options.at[i]);
	out_str(o, ".PP\nExamples:\n");
	put_block(o, cmd->examples, a);
}

static void put_page(struct out *o, const char *markdown, struct arena *a)
{
	struct page p = { .out = o, .arena = a };

	for (const char *line; (line = take_line(&markdown, a));)
		put_markdown_line(&p, line);
}

static void help_print_man(struct out *o)
{
	struct arena a = { 0 };

	out_str(o, ".TH VARTAP 1 \"\" \"vartap " VARTAP_VERSION "\" \"User Commands\"\n"
		   ".nh\n.ad l\n"
		   ".SH NAME\nvartap \\- show the variables of a running Linux program\n"
		   ".SH SYNOPSIS\n\\fBvartap\\fR \\fICOMMAND\\fR [\\fIOPTION\\fR...]\n"
		   ".SH COMMANDS\n");
	for (const struct cmd *const *cmd = cmd_all; *cmd; cmd++)
		put_command(o, *cmd, &a);
	for (size_t i = 0; i < COUNT(chapters); i++)
		for (const char *const *name = chapters[i].pages; *name; name++)
			put_page(o, page_text(*name), &a);
	out_str(o, ".SH SEE ALSO\n.BR perf\\-probe (1),\n.BR perf_event_open (2)\n");
	arena_free(&a);
}

/* The completion script: tables of commands and options, then completion.bash. */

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

static void help_print_bash(struct out *o)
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

/* The command, which prints the manual on hosts that have none installed. */

struct help_args {
	bool man, bash;
};

static void print_contents(struct out *o)
{
	cmd_print_overview(o);
	out_str(o, "\nTopics, for 'vartap help TOPIC':\n");
	for (size_t i = 0; i < COUNT(chapters); i++) {
		out_printf(o, "\n%s:\n", chapters[i].title);
		for (const char *const *name = chapters[i].pages; *name; name++) {
			const char *title = page_text(*name) + strlen("# ");

			out_printf(o, "  %-12s %.*s\n", *name, (int)strcspn(title, "\n"), title);
		}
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
	for (size_t i = 0; i < COUNT(command_pages); i++)
		if (str_equal(command_pages[i].command, name))
			name = command_pages[i].page;
	for (const struct help_page *page = help_pages; page->name; page++) {
		suggest_offer(&near, page->name);
		if (names_page(name, page->name)) {
			out_str(o, found ? "\n" : "");
			out_str(o, page->text);
			found = true;
		}
	}
	for (size_t i = 0; i < COUNT(contributor_pages); i++) {
		if (names_page(name, contributor_pages[i])) {
			out_printf(o,
				   "That page is for contributors: read docs/%s.md in vartap's "
				   "source.\n",
				   contributor_pages[i]);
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
	.examples = "vartap help tutorial\n"
		    "vartap help --man | man -l -\n"
		    "source <(vartap help --bash)\n",
	.opts = help_opts,
	.args_size = sizeof(struct help_args),
	.run = help_run,
};
