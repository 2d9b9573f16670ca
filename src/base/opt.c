#include "base/opt.h"

#include "base/number.h"
#include "base/suggest.h"

#define HELP_COLUMN 30
#define HELP_WIDTH 100

struct option_row {
	const struct opt *opt;
	size_t offset;
	char letter; /* 0 where an earlier row has taken it */
	enum opt_input only_for;
};

struct rows {
	struct option_row *at;
	size_t n, cap;
};

struct parse {
	struct opt_parser *parser;
	struct rows rows;
	char **words;
	struct arena *arena;
	struct err *err;
};

static const struct option_row *find_letter(const struct rows *rows, char letter)
{
	for (size_t i = 0; i < rows->n; i++)
		if (rows->at[i].letter == letter)
			return &rows->at[i];
	return NULL;
}

static const struct option_row *find_exact(const struct rows *rows, const char *name)
{
	for (size_t i = 0; i < rows->n; i++)
		if (rows->at[i].opt->name && str_equal(rows->at[i].opt->name, name))
			return &rows->at[i];
	return NULL;
}

static void add_row(struct option_row row, struct arena *a, struct rows *rows)
{
	if (row.opt->name && find_exact(rows, row.opt->name))
		return;
	row.letter = find_letter(rows, row.opt->letter) ? 0 : row.opt->letter;
	if (row.letter || row.opt->name)
		*ARENA_PUSH(a, rows) = row;
}

static bool is_perf_only(const struct opt *opt)
{
	return opt->kind == OPT_IGNORED || opt->kind == OPT_REFUSED;
}

/* Gives each name of an OPT_IGNORE() or OPT_REFUSE() a row of its own. */
static void add_perf_only(const struct opt *names, struct arena *a, struct rows *rows)
{
	for (char *rest = arena_strdup(a, names->name); rest;) {
		char *word = strsep(&rest, " "), *name = strstr(word, "--") + 2;
		char *end = name + strcspn(name, "[=");
		struct opt *opt = arena_copy(a, names, sizeof(*opt));

		opt->letter = word[1] == '-' ? 0 : word[1];
		opt->name = name;
		opt->arg = *end == '[' ? "[=VALUE]" : *end ? "VALUE" : NULL;
		*end = '\0';
		add_row((struct option_row){ .opt = opt }, a, rows);
	}
}

/* `outer` holds what the rows take over from the tables that include them. */
static void flatten(const struct opt *opts, struct option_row outer, struct arena *a,
		    struct rows *rows)
{
	for (const struct opt *opt = opts; opt && opt->kind != OPT_END; opt++) {
		struct option_row row = {
			.opt = opt,
			.offset = outer.offset + opt->offset,
			.only_for = opt->only_for ? opt->only_for : outer.only_for,
		};

		if (opt->kind == OPT_INCLUDE)
			flatten(opt->table, row, a, rows);
		else if (is_perf_only(opt))
			add_perf_only(opt, a, rows);
		else
			add_row(row, a, rows);
	}
}

static bool store(struct parse *p, const struct option_row *row, const char *shown, const char *arg)
{
	void *field = (char *)p->parser->args + row->offset;
	const char *wanted = NULL;

	switch (row->opt->kind) {
	case OPT_FLAG:
		*(bool *)field = true;
		break;
	case OPT_TEXT:
		*(const char **)field = arg;
		break;
	case OPT_LIST:
		*ARENA_PUSH(p->arena, (struct strings *)field) = arg;
		break;
	case OPT_NUMBER:
		wanted = number_parse(arg, field) ? NULL : "a number";
		break;
	case OPT_SIZE:
		wanted = number_parse_size(arg, field) ? NULL : "a size such as 512K or 20M";
		break;
	case OPT_SECONDS:
	case OPT_MILLIS:
		if (!number_parse_duration(
			    arg, row->opt->kind == OPT_MILLIS ? NS_PER_MS : NS_PER_SECOND, field))
			wanted = "a time such as 500ms, 10s or 2m";
		break;
	case OPT_CALL:
		return row->opt->call(field, arg, p->arena, p->err);
	default:
		break;
	}
	return !wanted || err_set(p->err, ERR_USAGE, "%s takes %s, not '%s'", shown, wanted, arg);
}

static bool refuse(struct parse *p, const struct opt *opt)
{
	if (opt->letter)
		err_set(p->err, ERR_USAGE, "perf's -%c (--%s) is not supported", opt->letter,
			opt->name);
	else
		err_set(p->err, ERR_USAGE, "perf's --%s is not supported", opt->name);
	return opt->help ? err_remedy(p->err, "%s", opt->help) : false;
}

static bool apply(struct parse *p, const struct option_row *row, const char *shown,
		  const char *attached)
{
	const struct opt *opt = row->opt;
	const char *arg = attached, *next = *p->words;

	if (opt->kind == OPT_REFUSED)
		return refuse(p, opt);
	if (!p->parser->first_only_for[row->only_for])
		p->parser->first_only_for[row->only_for] = arena_strdup(p->arena, shown);
	if (!opt->arg && attached)
		return err_set(p->err, ERR_USAGE, "%s takes no value", shown);
	if (opt->arg && !attached && !str_starts(opt->arg, "[=")) {
		bool optional = opt->arg[0] == '[' && str_ends(opt->arg, "]");

		if (next && !(optional && next[0] == '-'))
			arg = *p->words++;
		else if (!optional)
			return err_set(p->err, ERR_USAGE, "%s needs a value: %s", shown, opt->arg);
	}
	if (!arg && opt->kind != OPT_CALL)
		arg = "";
	return store(p, row, shown, arg);
}

static bool parse_letters(struct parse *p, const char *letters)
{
	for (; *letters; letters++) {
		const struct option_row *row = find_letter(&p->rows, *letters);
		const char shown[] = { '-', *letters, 0 };

		if (!row && *letters == 'h') {
			p->parser->wants_help = true;
			return true;
		}
		if (!row)
			return err_set(p->err, ERR_USAGE, "unknown option %s", shown);
		if (row->opt->arg)
			return apply(p, row, shown, letters[1] ? letters + 1 : NULL);
		if (!apply(p, row, shown, NULL))
			return false;
	}
	return true;
}

static const struct option_row *find_abbreviated(struct parse *p, const char *name)
{
	struct suggest near = { .wanted = arena_printf(p->arena, "--%s", name) };
	const struct option_row *found = NULL;
	size_t matches = 0;

	for (size_t i = 0; i < p->rows.n; i++) {
		const char *full = p->rows.at[i].opt->name;

		if (!full)
			continue;
		if (!is_perf_only(p->rows.at[i].opt))
			suggest_offer(&near, arena_printf(p->arena, "--%s", full));
		if (str_starts(full, name)) {
			found = &p->rows.at[i];
			matches++;
		}
	}
	if (matches == 1)
		return found;
	err_set(p->err, ERR_USAGE, "%s option --%s", matches ? "ambiguous" : "unknown", name);
	if (near.n)
		err_remedy(p->err, "%s", suggest_text(&near, p->arena));
	return NULL;
}

static bool parse_long(struct parse *p, const char *word)
{
	const char *equals = strchr(word, '=');
	const char *shown = arena_strndup(p->arena, word, strcspn(word, "=")), *name = shown + 2;
	const struct option_row *row = find_exact(&p->rows, name);

	if (!row && str_equal(name, "help")) {
		p->parser->wants_help = true;
		return true;
	}
	if (!row && !equals && str_starts(name, "no-")) {
		const struct option_row *negated = find_exact(&p->rows, name + 3);

		if (negated && negated->opt->kind == OPT_FLAG) {
			*(bool *)((char *)p->parser->args + negated->offset) = false;
			return true;
		}
	}
	if (!row)
		row = find_abbreviated(p, name);
	return row && apply(p, row, shown, equals ? equals + 1 : NULL);
}

bool opt_parse(struct opt_parser *parser, char **words, struct arena *a, struct err *e)
{
	struct parse p = { .parser = parser, .words = words, .arena = a, .err = e };
	bool ok = true;

	flatten(parser->opts, (struct option_row){ 0 }, a, &p.rows);
	while (ok && *p.words && !parser->wants_help) {
		const char *word = *p.words;
		bool plain = word[0] != '-' || !word[1];

		if (plain && !parser->word)
			break;
		p.words++;
		if (str_equal(word, "--"))
			break;
		if (plain)
			ok = parser->word(parser->args, word, a, e);
		else
			ok = word[1] == '-' ? parse_long(&p, word) : parse_letters(&p, word + 1);
	}
	parser->rest = p.words;
	return ok;
}

static void print_wrapped(struct out *o, const char *text)
{
	while (strlen(text) > HELP_WIDTH - HELP_COLUMN) {
		const char *space = memrchr(text, ' ', HELP_WIDTH - HELP_COLUMN + 1);

		if (!space)
			break;
		out_printf(o, "%.*s\n%*s", (int)(space - text), text, HELP_COLUMN, "");
		text = space + 1;
	}
	out_printf(o, "%s\n", text);
}

static void print_row(const struct option_row *row, struct out *o)
{
	const struct opt *opt = row->opt;
	uint64_t start = out_position(o);

	if (row->letter)
		out_printf(o, "  -%c%s", row->letter, opt->name ? ", " : "");
	else
		out_str(o, "      ");
	if (opt->name)
		out_printf(o, "--%s", opt->name);
	if (opt->arg)
		out_printf(o, "%s%s", str_starts(opt->arg, "[=") ? "" : " ", opt->arg);

	size_t used = out_position(o) - start;
	if (used + 2 > HELP_COLUMN) {
		out_char(o, '\n');
		used = 0;
	}
	out_repeat(o, ' ', HELP_COLUMN - used);
	print_wrapped(o, opt->help);
}

void opt_print_help(const struct opt *opts, struct out *o)
{
	struct arena a = { 0 };
	struct rows rows = { 0 };

	flatten(opts, (struct option_row){ 0 }, &a, &rows);
	for (size_t i = 0; i < rows.n; i++) {
		const struct opt *opt = rows.at[i].opt;

		if (opt->help && !is_perf_only(opt))
			print_row(&rows.at[i], o);
	}
	arena_free(&a);
}

void opt_each(const struct opt *opts, void (*visit)(const struct opt *, void *), void *context)
{
	struct arena a = { 0 };
	struct rows rows = { 0 };

	flatten(opts, (struct option_row){ 0 }, &a, &rows);
	for (size_t i = 0; i < rows.n; i++) {
		struct opt seen = *rows.at[i].opt;

		seen.letter = rows.at[i].letter;
		visit(&seen, context);
	}
	arena_free(&a);
}

void opt_split_list(const char *text, struct arena *a, struct strings *list)
{
	unsigned depth = 0;
	bool quoted = false;

	for (const char *start = text, *at = text;; at++) {
		if (!*at || (*at == ',' && !depth && !quoted)) {
			*ARENA_PUSH(a, list) = arena_strndup(a, start, (size_t)(at - start));
			start = at + 1;
		}
		if (!*at)
			return;
		if (*at == '"')
			quoted = !quoted;
		else if (!quoted && strchr("([{", *at))
			depth++;
		else if (!quoted && depth && strchr(")]}", *at))
			depth--;
	}
}
