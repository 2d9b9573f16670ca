/* script.c - prints a recording's hits, or hands them to a Python script. */
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/notice.h"
#include "cmd/input.h"
#include "perfdata/reader.h"
#include "perfdata/writer.h"
#include "view/python.h"

#define STARTER "perf-script.py"

struct script_args {
	struct input_args input;
	struct view_args view;
	const char *script, *language, *copy;
	bool pretty, hides_stacks;
};

static bool choose_fields(void *field, const char *arg, struct arena *a, struct err *e)
{
	(void)a;
	return perf_script_choose_fields(field, arg, e);
}

#define ARG(member) offsetof(struct script_args, member)

static const struct opt perf_opts[] = {
	OPT_IGNORE("-f/--force -a/--all-cpus"),
	OPT_REFUSE("-D/--dump-raw-trace --dump-unsorted-raw-trace --show-bpf-events "
		   "--show-cgroup-events --show-mmap-events --show-namespace-events "
		   "--show-round-events --show-switch-events --show-task-events "
		   "--show-text-poke-events",
		   "vartap shows only hits and losses; use perf script for this"),
	OPT_REFUSE("-I/--show-info --header --header-only",
		   "'vartap evlist -v' describes the events"),
	OPT_REFUSE("-k/--vmlinux --demangle-kernel --guest-code --guestkallsyms --guestmodules "
		   "--guestmount --guestvmlinux --kallsyms --show-kernel-path",
		   "vartap names no kernel or guest addresses; use perf script for this"),
	OPT_REFUSE("-l/--list", "vartap brings no scripts; -g python writes one"),
	OPT_REFUSE("--call-ret-trace --call-trace --graph-function --insn-trace --itrace "
		   "--max-blocks --stitch-lbr --xed",
		   "vartap decodes no hardware trace; use perf script for this"),
	OPT_REFUSE("--dlfilter", "filter in a Python script, with -s"),
	OPT_REFUSE("-d/--debug-mode -L/--Latency -S/--symbols --addr-range --dlarg --dsos "
		   "--full-source-path --inline --list-dlfilters --no-inline --per-event-dump "
		   "--stop-bt",
		   NULL),
	{ 0 },
};

static const struct opt script_opts[] = {
	{ 'o', "output", "FILE", OPT_TEXT, ARG(input.output), "write to FILE" },
	{ 0, "pretty", NULL, OPT_FLAG, ARG(pretty), "print values by type, as trace does" },
	OPT_TABLE(options_view, ARG(view)),
	{ 'F', "fields", "LIST", OPT_CALL, ARG(view.options.perf_text),
	  "choose among comm, pid, tid, cpu, time, period, event, trace, ip, sym, symoff and dso; "
	  "+FIELD adds, -FIELD removes",
	  choose_fields },
	{ 'G', "hide-call-graph", NULL, OPT_FLAG, ARG(hides_stacks), "leave out callchains" },
	{ 0, "show-lost-events", NULL, OPT_FLAG, ARG(view.options.shows_lost),
	  "show where hits were lost" },
	{ 'g', "gen-script", "python", OPT_TEXT, ARG(language),
	  "write " STARTER ", with a handler for each event" },
	{ 's', "script", "FILE", OPT_TEXT, ARG(script), "run the handlers in FILE, with python3" },
	{ 0, "save", "FILE", OPT_TEXT, ARG(copy),
	  "write the hits as a new recording, in the file form" },
	OPT_TABLE(options_recording, ARG(input)),
	OPT_TABLE(perf_opts, 0),
	{ 0 },
};

static bool show_recording(struct input *in, struct cmd_call *call, struct err *e)
{
	struct script_args *args = call->args;
	struct view_options *view = &args->view.options;
	const struct source_info *info = in->source->info;
	struct err later;
	struct out o;

	view->shows_stacks = info->has_callchain && !args->hides_stacks && view->format != VIEW_CSV;
	view->no_demangle = args->input.run.plan.sites.no_demangle;
	view->script = args->script;
	args->input.stacks.mode = view->shows_stacks ? STACKS_DWARF : STACKS_NONE;
	args->input.stacks.no_lines = view->format == VIEW_PERF_TEXT && !info->regs_mask;
	if (!input_start(in, e) || !out_open(&o, args->input.output, e))
		return false;

	bool ok = input_show(in, view, &o, &call->status, e);
	return out_close(&o, ok ? e : &later) && ok;
}

static bool copy_events(struct source *source, struct writer *w, struct err *e)
{
	struct event event;

	do {
		if (!source->next(source, &event, e) || !writer_add(w, &event, e))
			return false;
	} while (event.kind != EVENT_END);
	return true;
}

/* perf learns the number of CPUs only from the file form, and refuses -C without it. */
static bool save_recording(struct input *in, const char *path, struct err *e)
{
	struct writer_options file = { .name = path };
	struct err later;

	if (!cmd_spares_recording(in->args->recording, "--save", path, e) || !input_start(in, e) ||
	    (file.fd = file_create(path, O_TRUNC, e)) < 0)
		return false;

	struct writer *w = writer_new(in->source->info, 0, e);
	bool ok = w && writer_begin(w, &file, e);
	if (ok) {
		ok = copy_events(in->source, w, e);
		ok = writer_end(w, NULL, ok ? e : &later) && ok;
	}
	if (w)
		writer_free(w);
	close(file.fd);
	return ok;
}

static bool write_starter(const struct source_info *info, struct cmd_call *call, struct err *e)
{
	const struct script_args *args = call->args;
	const char *path = args->input.output ? args->input.output : STARTER;
	struct out o;

	if (!out_open(&o, path, e))
		return false;
	python_put_starter(info, &o, call->arena);
	if (!out_close(&o, e))
		return false;
	notice("generated Python script: %s", path);
	return true;
}

/* perf takes "python:FILE" as well as a name that ends in .py. */
static bool settle_script(struct script_args *args, struct err *e)
{
	static const char *const prefixes[] = { "python:", "Python:", "py:" };
	bool is_python = !args->language;

	for (size_t i = 0; i < COUNT(prefixes); i++) {
		if (args->script && str_starts(args->script, prefixes[i]))
			args->script += strlen(prefixes[i]);
		if (args->language && strlen(args->language) + 1 == strlen(prefixes[i]))
			is_python |= str_starts(prefixes[i], args->language);
	}
	if (!is_python || (args->script &&
			   (str_ends(args->script, ".pl") || str_starts(args->script, "perl:")))) {
		err_set(e, ERR_USAGE, "the only script language is python");
		return err_remedy(e, "other languages can read 'vartap script --json'");
	}
	return true;
}

static bool check_options(struct script_args *args, char **rest, struct err *e)
{
	struct view_args *view = &args->view;
	const struct perf_script *text = &view->options.perf_text;
	bool has_fields = text->traced.added || text->traced.removed || text->counted.added ||
			  text->counted.removed;
	enum view_format usual = args->script   ? VIEW_PYTHON
				 : args->pretty ? VIEW_TEXT
						: VIEW_PERF_TEXT;

	if (args->pretty + view->json + view->csv + view->chrome + !!args->script +
		    !!args->language + !!args->copy >
	    1)
		return err_set(
			e, ERR_USAGE,
			"choose one of --pretty, --json, --csv, --chrome, --save, -s and -g");
	if (!options_settle_view(view, usual, e))
		return false;
	if (has_fields && view->options.format != VIEW_PERF_TEXT)
		return err_set(e, ERR_USAGE, "-F chooses the fields of perf's text only");
	if (view->options.shows_lost && (view->csv || args->script))
		return err_set(e, ERR_USAGE, "--show-lost-events does not go with --csv or -s");
	if (args->input.output && args->script)
		return err_set(e, ERR_USAGE,
			       "-o does not go with -s; redirect the script's output");
	if (args->copy && (args->input.output || has_fields || str_equal(args->copy, "-")))
		return err_set(e, ERR_USAGE, "--save takes a file's name, and no -o or -F");
	if (*rest && !args->script) {
		err_set(e, ERR_USAGE, "unexpected word '%s'", *rest);
		return err_remedy(e, "name a recording with -i, and a script with -s");
	}
	return settle_script(args, e);
}

static bool script_run(struct cmd_call *call, struct err *e)
{
	struct script_args *args = call->args;
	struct input in = { .args = &args->input };

	if (!check_options(args, call->rest, e))
		return false;
	/* The words that are left belong to the script. */
	args->view.options.script_arguments = call->rest;
	while (*call->rest)
		call->rest++;
	if (!args->input.recording)
		args->input.recording = reader_default_path();
	if (!input_open(&in, call, e))
		return false;

	bool ok = args->language ? write_starter(in.source->info, call, e)
		  : args->copy   ? save_recording(&in, args->copy, e)
				 : show_recording(&in, call, e);
	input_close(&in, true);
	return ok;
}

const struct cmd cmd_script = {
	.name = "script",
	.summary = "print a recording, as perf script does",
	.usage = "vartap script [-i FILE] [OPTION...]\n"
		 "vartap script [-i FILE] -g python\n"
		 "vartap script [-i FILE] -s SCRIPT [ARGUMENT...]\n",
	.examples = "vartap script\n"
		    "vartap script --pretty --reltime --pid 4242\n"
		    "vartap script -e charge --filter 'units > 100'\n"
		    "vartap script --json | jq .values\n"
		    "vartap script -g python && vartap script -s " STARTER "\n",
	.opts = script_opts,
	.args_size = sizeof(struct script_args),
	.run = script_run,
};
