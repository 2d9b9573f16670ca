/* report.c - vartap report: where a recording's hits or CPU samples came from. */
#include <math.h>
#include <stdlib.h>

#include "base/notice.h"
#include "cmd/input.h"
#include "perfdata/reader.h"
#include "stack/stage.h"
#include "view/flame.h"
#include "view/report.h"

#define DEFAULT_KEYS "comm,dso,sym"
#define DEFAULT_TREE_PERCENT 0.5

enum tree_order {
	ORDER_DEFAULT,
	ORDER_CALLER,
	ORDER_CALLEE,
};

struct report_args {
	struct input_args input;
	const char *flame;
	bool folded, inlines, lines_in_tree;
	struct strings keys, dsos, symbols;
	enum tree_order order;
	struct report_style table;
	struct flame_style graph;
};

struct report {
	struct report_args *args;
	struct arena *arena;
	struct input input;
	struct profile profile;
	struct event_key weight;
	uint64_t unweighed;
};

static const struct {
	const char *name, *heading;
	enum profile_key_kind kind;
	const char *value;
} known_keys[] = {
	{ "comm", "Command", PROFILE_LABEL, "comm" },
	{ "pid", "Pid:Command", PROFILE_LABEL, "comm" },
	{ "tid", "Tid", PROFILE_LABEL, "tid" },
	{ "cpu", "CPU", PROFILE_LABEL, "cpu" },
	{ "dso", "Shared Object", PROFILE_DSO },
	{ "sym", "Symbol", PROFILE_SYMBOL },
	{ "symbol", "Symbol", PROFILE_SYMBOL },
	{ "srcline", "Source:Line", PROFILE_SRCLINE },
	{ "srcfile", "Source File", PROFILE_SRCFILE },
};

static bool read_percent(const char *text, double *percent)
{
	char *end;

	*percent = strtod(text, &end);
	return end != text && !*end && *percent >= 0 && *percent <= 100;
}

static bool set_limit(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct report_style *table = field;

	(void)a;
	if (!read_percent(arg, &table->min_percent))
		return err_set(e, ERR_USAGE,
			       "--percent-limit takes a number from 0 to 100, not '%s'", arg);
	table->tree_min_percent = table->min_percent;
	return true;
}

static bool set_tree_word(struct report_args *args, const char *word)
{
	if (str_equal(word, "none"))
		args->table.has_trees = false;
	else if (str_equal(word, "graph") || str_equal(word, "fractal"))
		args->table.tree_is_relative = *word == 'f';
	else if (str_equal(word, "caller") || str_equal(word, "callee"))
		args->order = str_equal(word, "caller") ? ORDER_CALLER : ORDER_CALLEE;
	else if (str_equal(word, "function") || str_equal(word, "srcline"))
		args->lines_in_tree = *word == 's';
	else
		return str_equal(word, "percent") ||
		       read_percent(word, &args->table.tree_min_percent);
	return true;
}

static bool set_tree(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct strings words = { 0 };

	if (arg)
		opt_split_list(arg, a, &words);
	for (size_t i = 0; i < words.n; i++) {
		if (!set_tree_word(field, words.at[i])) {
			err_set(e, ERR_USAGE, "-g does not take '%s'", words.at[i]);
			return err_remedy(e, "it takes graph, fractal or none, a least percentage, "
					     "caller or callee, and function or srcline; "
					     "--folded writes folded stacks");
		}
	}
	return true;
}

static bool invert_tree(void *field, const char *arg, struct arena *a, struct err *e)
{
	(void)arg;
	return set_tree(field, "caller", a, e);
}

static bool be_quiet(void *field, const char *arg, struct arena *a, struct err *e)
{
	(void)arg, (void)a, (void)e;
	*(bool *)field = true;
	notice_set_level(NOTICE_QUIET);
	return true;
}

#define AT(member) offsetof(struct report_args, member)

static const struct opt perf_opts[] = {
	OPT_IGNORE("--stdio -f/--force --ignore-vmlinux"),
	OPT_REFUSE("--tui --gtk", "--flame FILE.svg draws a graph to explore"),
	OPT_REFUSE("-F/--fields", "--sort and -n choose the columns"),
	OPT_REFUSE("--hierarchy", "--sort takes several keys"),
	OPT_REFUSE("-k/--vmlinux --kallsyms", "kernel frames are named from /proc/kallsyms"),
	OPT_REFUSE("-b/--branch-stack -D/--dump-raw-trace -I/--show-info "
		   "-M/--disassembler-style -m/--modules -p/--parent -T/--threads "
		   "-U/--hide-unresolved -w/--column-widths -x/--exclude-other --asm-raw "
		   "--branch-history --demangle-kernel --disable-order --full-source-path "
		   "--group --group-sort-idx --header --header-only --ignore-callees --itrace "
		   "--mem-mode --mmaps --ns --objdump --percent-type --percentage --prefix "
		   "--prefix-strip --pretty --raw-trace --samples --show-cpu-utilization "
		   "--show-ref-call-graph --skip-empty --socket-filter --source --stats "
		   "--stdio-color --stitch-lbr --symbol-filter --tasks --time-quantum "
		   "--total-cycles",
		   "perf report reads the same file"),
	{ 0 },
};

static const struct opt report_opts[] = {
	{ 'o', "output", "FILE", OPT_TEXT, AT(input.output),
	  "write the table or folded stacks to FILE" },
	{ 's', "sort", "KEY[,KEY]", OPT_CALL, AT(keys),
	  "group by comm, pid, tid, cpu, dso, sym, srcline, srcfile or a value",
	  options_add_names },
	{ 0, "weight", "KEY", OPT_TEXT, AT(table.weight_name), "weigh each hit by this value" },
	{ 0, "children", NULL, OPT_FLAG, AT(table.children),
	  "count what a function calls too (--no-children: do not)" },
	{ 0, "percent-limit", "N", OPT_CALL, AT(table), "hide rows and branches under N percent",
	  set_limit },
	{ 'g', "call-graph", "[STYLE]", OPT_CALL, 0,
	  "graph|fractal|none, a least percentage, caller|callee, function|srcline", set_tree },
	{ 'G', "inverted", NULL, OPT_CALL, 0, "the same as -g caller", invert_tree },
	{ 0, "inline", NULL, OPT_FLAG, AT(inlines), "show inlined frames (--no-inline: do not)" },
	{ 'n', "show-nr-samples", NULL, OPT_FLAG, AT(table.shows_hits), "add a column of counts" },
	{ 0, "show-total-period", NULL, OPT_FLAG, AT(table.shows_weight),
	  "add a column of periods" },
	{ 't', "field-separator", "TEXT", OPT_TEXT, AT(table.separator),
	  "put TEXT between cells, and pad none" },
	{ 0, "folded", NULL, OPT_FLAG, AT(folded), "write folded stacks, outermost first" },
	{ 0, "flame", "FILE.svg", OPT_TEXT, AT(flame), "draw a flame graph" },
	{ 0, "title", "TEXT", OPT_TEXT, AT(graph.title), "the flame graph's title" },
	{ 'd', "dsos", "NAME[,NAME]", OPT_CALL, AT(dsos), "only hits in these files",
	  options_add_names },
	{ 'S', "symbols", "NAME[,NAME]", OPT_CALL, AT(symbols), "only hits in these functions",
	  options_add_names },
	{ 'q', "quiet", NULL, OPT_CALL, AT(table.no_heading), "no headings or notices", be_quiet },
	OPT_TABLE(options_recording, AT(input)),
	OPT_TABLE(perf_opts, 0),
	{ 0 },
};

static void report_init(void *field)
{
	struct report_args *args = field;

	args->inlines = true;
	args->table.children = args->table.has_trees = true;
	args->table.tree_min_percent = DEFAULT_TREE_PERCENT;
}

static bool find_value(struct report *r, const char *option, const char *name,
		       struct event_key *key, struct err *e)
{
	struct source_key_query query = { .option = option };

	for (size_t i = 0; key != &r->weight && i < COUNT(known_keys); i++)
		*ARENA_PUSH(r->arena, &query.other_names) = known_keys[i].name;
	if (source_find_key(r->input.source->info, &query, name, key, r->arena, e))
		return true;
	e->kind = ERR_USAGE;
	return false;
}

static bool add_key(struct report *r, const char *name, struct err *e)
{
	struct profile_key *key = &r->profile.keys[r->profile.n_keys++];

	for (size_t i = 0; i < COUNT(known_keys); i++) {
		if (!str_equal(known_keys[i].name, name))
			continue;
		key->kind = known_keys[i].kind;
		key->heading = known_keys[i].heading;
		key->is_task = str_equal(name, "pid");
		if (key->kind == PROFILE_LABEL)
			event_key_init(&key->value, known_keys[i].value);
		r->args->input.stacks.no_lines &=
			key->kind != PROFILE_SRCLINE && key->kind != PROFILE_SRCFILE;
		return true;
	}
	key->heading = name;
	return find_value(r, "--sort", name, &key->value, e);
}

static bool prepare(struct report *r, struct err *e)
{
	struct report_args *args = r->args;

	if (!args->keys.n)
		opt_split_list(DEFAULT_KEYS, r->arena, &args->keys);
	if (args->keys.n > PROFILE_MAX_KEYS)
		return err_set(e, ERR_USAGE, "--sort takes at most %d keys", PROFILE_MAX_KEYS);
	r->profile.lines_in_tree = args->lines_in_tree;
	args->input.stacks.no_lines = !args->inlines && !args->lines_in_tree;
	for (size_t i = 0; i < args->keys.n; i++)
		if (!add_key(r, args->keys.at[i], e))
			return false;
	if (args->table.weight_name &&
	    !find_value(r, "--weight", args->table.weight_name, &r->weight, e))
		return false;
	args->input.stacks.mode = STACKS_DWARF;
	args->input.stacks.no_inlines = !args->inlines;
	args->input.stacks.names_every_hit = true;
	return input_start(&r->input, e);
}

/* An empty list lets everything through. */
static bool lists_name(const struct strings *names, const char *name)
{
	for (size_t i = 0; name && i < names->n; i++)
		if (str_equal(names->at[i], name))
			return true;
	return !names->n;
}

static bool is_at_wanted_place(const struct report_args *args, const struct event *hit)
{
	const struct event_frame *frame = hit->stack;

	while (frame->is_inlined && frame + 1 < hit->stack + hit->n_stack)
		frame++;
	return lists_name(&args->symbols, frame->func) &&
	       (lists_name(&args->dsos, frame->dso) ||
		(frame->dso && lists_name(&args->dsos, path_base(frame->dso))));
}

static bool weigh(struct report *r, const struct event *hit, double *weight)
{
	const struct vtype *type;
	struct value value;
	struct value_number number;

	if (!r->weight.name) {
		*weight = (double)MAX(hit->period, 1);
		return true;
	}
	if (!event_key_get(&r->weight, hit, &type, &value))
		return false;
	if (!value_type_is_number(type) || type->kind == VT_POINTER || type->kind == VT_ENUM ||
	    !value_number(type, &value, &number) || !isfinite(number.real) || number.real < 0) {
		r->unweighed++;
		return false;
	}
	*weight = number.real;
	return true;
}

static bool gather(struct report *r, struct err *e)
{
	const struct report_args *args = r->args;
	struct event event;
	double weight;

	while (r->input.source->next(r->input.source, &event, e)) {
		if (event.kind == EVENT_END)
			return true;
		if (event.kind != EVENT_HIT || !weigh(r, &event, &weight))
			continue;
		stack_stage_fill(&event);
		if (is_at_wanted_place(args, &event))
			profile_add(&r->profile, &event, weight);
	}
	return false;
}

static const char *default_title(const struct report *r)
{
	const struct profile *p = &r->profile;
	const char *name = p->sections.n == 1 ? p->sections.at[0]->name : "All events";

	return r->weight.name ? arena_printf(r->arena, "%s, by %s", name, r->weight.name) : name;
}

static bool draw_flame(struct report *r, struct err *e)
{
	struct out o;

	if (!out_open(&o, r->args->flame, e))
		return false;
	if (!r->args->graph.title)
		r->args->graph.title = default_title(r);
	flame_print_svg(&o, &r->profile, &r->args->graph);
	return out_close(&o, e);
}

static bool show(struct report *r, struct err *e)
{
	struct report_args *args = r->args;
	struct report_style *table = &args->table;
	struct out o;

	table->lost = r->input.source->info->lost;
	table->shows_weight |= table->weight_name != NULL;
	table->callers_first = args->order ? args->order == ORDER_CALLER : table->children;
	args->graph.weight_name = table->weight_name;
	if (r->unweighed)
		notice_warning("left out %llu hits whose %s is missing, negative or no number",
			       (unsigned long long)r->unweighed, r->weight.name);
	if (!r->profile.sections.n)
		notice("there are no hits to report");
	if (args->flame && !draw_flame(r, e))
		return false;
	if (args->flame && !args->folded && !args->input.output)
		return true;
	if (!out_open(&o, args->input.output, e))
		return false;
	if (args->folded)
		flame_print_folded(&o, &r->profile, &args->graph);
	else
		report_print(&o, &r->profile, table);
	return out_close(&o, e);
}

static bool report_run(struct cmd_call *call, struct err *e)
{
	struct report_args *args = call->args;

	if (call->rest && call->rest[0]) {
		err_set(e, ERR_USAGE, "report takes no arguments, but got '%s'", call->rest[0]);
		return err_remedy(e, "name a recording with -i, or a function with -S");
	}

	struct report *r = ARENA_NEW(call->arena, struct report);
	r->args = args;
	r->arena = call->arena;
	r->input = (struct input){ .args = &args->input, .unknown_is_usage = true };
	if (!args->input.recording)
		args->input.recording = reader_default_path();
	if (!cmd_spares_recording(args->input.recording, "--flame", args->flame, e) ||
	    !input_open(&r->input, call, e))
		return false;
	reader_show_progress(r->input.recording);

	bool ok = prepare(r, e);
	if (ok) {
		/* What came before any damage is still reported. */
		bool is_whole = gather(r, e);

		ok = show(r, e) && is_whole;
	}
	profile_free(&r->profile);
	input_close(&r->input, true);
	return ok;
}

const struct cmd cmd_report = {
	.name = "report",
	.summary = "show where a recording's hits or CPU samples came from",
	.usage = "vartap report [OPTION...]\n",
	.examples = "vartap record -g ./code && vartap report --stdio\n"
		    "vartap report --no-children --sort dso,srcline --percent-limit 1\n"
		    "vartap report --weight bytes --flame malloc.svg\n",
	.opts = report_opts,
	.args_size = sizeof(struct report_args),
	.init = report_init,
	.run = report_run,
};
