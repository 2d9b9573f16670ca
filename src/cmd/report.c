/* report.c - vartap report: where a recording's hits or CPU samples came from. */
#include <math.h>
#include <stdlib.h>

#include "base/notice.h"
#include "base/suggest.h"
#include "cmd/options.h"
#include "cmd/ranges.h"
#include "cmd/switches.h"
#include "perfdata/read.h"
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
	const char *input, *output, *flame;
	bool folded, inlines, demangles, lines_in_tree;
	struct strings keys;
	struct strings events, comms, dsos, symbols;
	struct ranges pids, tids, cpus;
	struct time_ranges times;
	enum tree_order order;
	struct overhead_style table;
	struct flame_style graph;
	struct stacks_args stacks;
	struct switches_args switches;
	struct debug_search debug;
};

struct report {
	struct report_args *args;
	struct arena *arena;
	struct source *source;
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

static bool add_names(void *field, const char *arg, struct arena *a, struct err *e)
{
	(void)e;
	opt_split_list(arg, a, field);
	return true;
}

static bool read_percent(const char *text, double *percent)
{
	char *end;

	*percent = strtod(text, &end);
	return end != text && !*end && *percent >= 0 && *percent <= 100;
}

static bool set_limit(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct overhead_style *table = field;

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
#define USE_PERF "perf report reads the same file"

static const struct opt perf_opts[] = {
	{ 0, "stdio", NULL, OPT_IGNORED },
	{ 'f', "force", NULL, OPT_IGNORED },
	{ 0, "ignore-vmlinux", NULL, OPT_IGNORED },
	{ 0, "tui", NULL, OPT_REFUSED, 0, "--flame FILE.svg draws a graph to explore" },
	{ 0, "gtk", NULL, OPT_REFUSED, 0, "--flame FILE.svg draws a graph to explore" },
	{ 'F', "fields", "LIST", OPT_REFUSED, 0, "--sort and -n choose the columns" },
	{ 0, "hierarchy", NULL, OPT_REFUSED, 0, "--sort takes several keys" },
	{ 'k', "vmlinux", "FILE", OPT_REFUSED, 0, "kernel frames are named from /proc/kallsyms" },
	{ 0, "kallsyms", "FILE", OPT_REFUSED, 0, "kernel frames are named from /proc/kallsyms" },
	{ 'b', "branch-stack", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 'D', "dump-raw-trace", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 'I', "show-info", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 'M', "disassembler-style", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 'm', "modules", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 'p', "parent", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 'T', "threads", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 'U', "hide-unresolved", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 'w', "column-widths", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 'x', "exclude-other", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "asm-raw", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "branch-history", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "demangle-kernel", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "disable-order", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "full-source-path", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "group", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "group-sort-idx", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "header", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "header-only", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "ignore-callees", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "itrace", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "mem-mode", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "mmaps", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "ns", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "objdump", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "percent-type", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "percentage", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "prefix", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "prefix-strip", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "pretty", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "raw-trace", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "samples", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "show-cpu-utilization", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "show-ref-call-graph", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "skip-empty", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "socket-filter", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "source", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "stats", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "stdio-color", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "stitch-lbr", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "symbol-filter", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "tasks", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "time-quantum", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0, "total-cycles", NULL, OPT_REFUSED, 0, USE_PERF },
	{ 0 },
};

static const struct opt report_opts[] = {
	{ 'i', "input", "FILE", OPT_TEXT, AT(input), "read FILE (perf.data); - is standard input" },
	{ 'o', "output", "FILE", OPT_TEXT, AT(output), "write the table or folded stacks to FILE" },
	{ 's', "sort", "KEY[,KEY]", OPT_CALL, AT(keys),
	  "group by comm, pid, tid, cpu, dso, sym, srcline, srcfile or a value", add_names },
	{ 0, "weight", "KEY", OPT_TEXT, AT(table.weight_name), "weigh each hit by this value" },
	{ 0, "children", NULL, OPT_FLAG, AT(table.children),
	  "count what a function calls too (--no-children: do not)" },
	{ 0, "percent-limit", "N", OPT_CALL, AT(table), "hide rows and branches under N percent",
	  set_limit },
	{ 'g', "call-graph", "[STYLE]", OPT_CALL, 0,
	  "graph|fractal|none, a least percentage, caller|callee, function|srcline", set_tree },
	{ 'G', "inverted", NULL, OPT_CALL, 0, "the same as -g caller", invert_tree },
	{ 0, "max-stack", "N", OPT_NUMBER, AT(stacks.max_stack),
	  "keep at most N frames of a stack (127)" },
	{ 0, "inline", NULL, OPT_FLAG, AT(inlines), "show inlined frames (--no-inline: do not)" },
	{ 'n', "show-nr-samples", NULL, OPT_FLAG, AT(table.shows_hits), "add a column of counts" },
	{ 0, "show-total-period", NULL, OPT_FLAG, AT(table.shows_weight),
	  "add a column of periods" },
	{ 't', "field-separator", "TEXT", OPT_TEXT, AT(table.separator),
	  "put TEXT between cells, and pad none" },
	{ 0, "folded", NULL, OPT_FLAG, AT(folded), "write folded stacks, outermost first" },
	{ 0, "flame", "FILE.svg", OPT_TEXT, AT(flame), "draw a flame graph" },
	{ 0, "title", "TEXT", OPT_TEXT, AT(graph.title), "the flame graph's title" },
	{ 'e', "event", "EVENT[,EVENT]", OPT_CALL, AT(events), "only these events", add_names },
	{ 'c', "comms", "NAME[,NAME]", OPT_CALL, AT(comms), "only these commands", add_names },
	{ 'd', "dsos", "NAME[,NAME]", OPT_CALL, AT(dsos), "only hits in these files", add_names },
	{ 'S', "symbols", "NAME[,NAME]", OPT_CALL, AT(symbols), "only hits in these functions",
	  add_names },
	{ 0, "pid", "PID[,PID]", OPT_CALL, AT(pids), "only these processes", ranges_add_ids },
	{ 0, "tid", "TID[,TID]", OPT_CALL, AT(tids), "only these threads", ranges_add_ids },
	{ 'C', "cpu", "LIST", OPT_CALL, AT(cpus), "only these CPUs", ranges_add_ids },
	{ 0, "time", "START,STOP", OPT_CALL, AT(times), "only hits in this span, as in script",
	  ranges_add_times },
	{ .kind = OPT_INCLUDE, .offset = AT(switches), .table = switches_opts },
	{ 0, "symfs", "DIR", OPT_TEXT, AT(debug.symfs), "read the recorded binaries under DIR" },
	{ 0, "debug-file", "FILE", OPT_TEXT, AT(debug.debug_file), "take debug info from FILE" },
	{ 0, "demangle", NULL, OPT_FLAG, AT(demangles), "--no-demangle shows linker names" },
	{ 'q', "quiet", NULL, OPT_CALL, AT(table.no_heading), "no headings or notices", be_quiet },
	{ .kind = OPT_INCLUDE, .table = cmd_notice_opts },
	{ .kind = OPT_INCLUDE, .table = perf_opts },
	{ 0 },
};

static void report_init(void *field)
{
	struct report_args *args = field;

	args->inlines = args->demangles = true;
	args->table.children = args->table.has_trees = true;
	args->table.tree_min_percent = DEFAULT_TREE_PERCENT;
}

static bool has_value(const struct source_info *info, const char *name, struct suggest *nearest)
{
	for (size_t i = 0; i < info->n_descs; i++) {
		const struct event_desc *desc = info->descs[i];

		if (event_desc_find(desc, name) < desc->n_fields)
			return true;
		for (size_t j = 0; j < desc->n_fields; j++)
			suggest_offer(nearest, desc->fields[j].key);
	}
	for (size_t i = 0; i < info->context_keys.n; i++) {
		if (str_equal(info->context_keys.at[i], name))
			return true;
		suggest_offer(nearest, info->context_keys.at[i]);
	}
	return event_key_is_builtin(name);
}

static bool check_value(struct report *r, const char *option, const char *name, struct err *e)
{
	struct suggest nearest = { name };

	if (has_value(r->source->info, name, &nearest))
		return true;
	for (size_t i = 0; str_equal(option, "--sort") && i < COUNT(known_keys); i++)
		suggest_offer(&nearest, known_keys[i].name);

	const char *hint = suggest_text(&nearest, r->arena);
	err_set(e, ERR_USAGE, "%s: no event in the recording has a value '%s'", option, name);
	return err_remedy(e, "%s", hint ? hint : "vartap script shows the values of each hit");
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
		r->args->stacks.no_lines &= key->kind < PROFILE_SRCLINE;
		return true;
	}
	key->heading = name;
	event_key_init(&key->value, name);
	return check_value(r, "--sort", name, e);
}

static bool check_events(const struct report *r, struct err *e)
{
	const struct source_info *info = r->source->info;

	for (size_t i = 0; i < r->args->events.n; i++) {
		const char *name = r->args->events.at[i];
		size_t j = 0;

		while (j < info->n_descs && !event_desc_matches(info->descs[j], name))
			j++;
		if (j == info->n_descs) {
			err_set(e, ERR_USAGE, "the recording has no event '%s'", name);
			return err_remedy(e, "vartap evlist lists its events");
		}
	}
	return true;
}

static bool prepare(struct report *r, struct err *e)
{
	struct report_args *args = r->args;

	if (!args->keys.n)
		opt_split_list(DEFAULT_KEYS, r->arena, &args->keys);
	if (args->keys.n > PROFILE_MAX_KEYS)
		return err_set(e, ERR_USAGE, "--sort takes at most %d keys", PROFILE_MAX_KEYS);
	r->profile.lines_in_tree = args->lines_in_tree;
	args->stacks.no_lines = !args->inlines && !args->lines_in_tree;
	for (size_t i = 0; i < args->keys.n; i++)
		if (!add_key(r, args->keys.at[i], e))
			return false;
	if (args->table.weight_name) {
		if (!check_value(r, "--weight", args->table.weight_name, e))
			return false;
		event_key_init(&r->weight, args->table.weight_name);
	}
	if (!check_events(r, e) || !switches_wrap(&r->source, &args->switches, e))
		return false;
	args->stacks.no_demangle = !args->demangles;
	args->stacks.no_inlines = !args->inlines;
	args->stacks.is_lazy = args->stacks.names_every_hit = true;
	r->source = options_stacks_wrap(r->source, &args->stacks, &args->debug);
	return true;
}

/* An empty list lets everything through. */
static bool lists_name(const struct strings *names, const char *name)
{
	for (size_t i = 0; name && i < names->n; i++)
		if (str_equal(names->at[i], name))
			return true;
	return !names->n;
}

static bool lists_event(const struct strings *names, const struct event_desc *desc)
{
	for (size_t i = 0; i < names->n; i++)
		if (event_desc_matches(desc, names->at[i]))
			return true;
	return !names->n;
}

static bool is_wanted(const struct report_args *args, const struct event *hit)
{
	return lists_event(&args->events, hit->desc) && lists_name(&args->comms, hit->comm) &&
	       ranges_hold(&args->pids, hit->pid) && ranges_hold(&args->tids, hit->tid) &&
	       ranges_hold(&args->cpus, hit->cpu) && ranges_hold(&args->times.ranges, hit->time);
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
	if (type->kind > VT_FLOAT || !value_number(type, &value, &number) ||
	    !isfinite(number.real) || number.real < 0) {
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

	while (r->source->next(r->source, &event, e)) {
		if (event.kind == EVENT_END)
			return true;
		if (event.kind != EVENT_HIT || !is_wanted(args, &event) ||
		    !weigh(r, &event, &weight))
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
	struct overhead_style *table = &args->table;
	struct out o;

	table->lost = r->source->info->lost;
	table->shows_weight |= table->weight_name != NULL;
	table->callers_first = args->order ? args->order == ORDER_CALLER : table->children;
	args->graph.weight_name = table->weight_name;
	if (r->unweighed)
		notice_warning("left out %llu hits whose %s is missing, negative or no number",
			       (unsigned long long)r->unweighed, r->weight.name);
	if (table->lost)
		notice_warning("the recording lost %llu hits", (unsigned long long)table->lost);
	if (!r->profile.sections.n)
		notice("there are no hits to report");
	if (args->flame && !draw_flame(r, e))
		return false;
	if (args->flame && !args->folded && !args->output)
		return true;
	if (!out_open(&o, args->output, e))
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

	const char *path = args->input ? args->input : perfdata_default_path();
	if (!cmd_spares_recording(path, "-o", args->output, e) ||
	    !cmd_spares_recording(path, "--flame", args->flame, e) ||
	    !ranges_settle_times(&args->times, path, call->arena, e))
		return false;

	struct report *r = ARENA_NEW(call->arena, struct report);
	r->args = args;
	r->arena = call->arena;
	r->source = perfdata_open(path, e);
	if (!r->source)
		return false;
	perfdata_show_progress(r->source);

	bool ok = prepare(r, e);
	if (ok) {
		/* What came before any damage is still reported. */
		bool is_whole = gather(r, e);

		ok = show(r, e) && is_whole;
	}
	profile_free(&r->profile);
	r->source->close(r->source);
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
