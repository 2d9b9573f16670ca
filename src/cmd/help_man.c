/* help_man.c - the man page: each command's help, then each page of docs/ turned into roff.
 * It knows the Markdown that those pages use: headings, fences, lists, tables, code and links. */
#include "cmd/cmd.h"
#include "cmd/help.h"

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

void help_print_man(struct out *o)
{
	struct arena a = { 0 };

	out_str(o, ".TH VARTAP 1 \"\" \"vartap " VARTAP_VERSION "\" \"User Commands\"\n"
		   ".nh\n.ad l\n"
		   ".SH NAME\nvartap \\- show the variables of a running Linux program\n"
		   ".SH SYNOPSIS\n\\fBvartap\\fR \\fICOMMAND\\fR [\\fIOPTION\\fR...]\n"
		   ".SH COMMANDS\n");
	for (const struct cmd *const *cmd = cmd_all; *cmd; cmd++)
		put_command(o, *cmd, &a);
	for (const struct help_page *page = help_pages; page->name; page++) {
		struct page p = { o, &a };
		const char *rest = page->text;

		for (const char *line; (line = take_line(&rest, &a));)
			put_markdown_line(&p, line);
	}
	out_str(o, ".SH SEE ALSO\n.BR perf\\-probe (1),\n.BR perf_event_open (2)\n");
	arena_free(&a);
}
