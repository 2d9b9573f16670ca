/* print.c - shows globals of a running process now, with no probe and no stop. */
#include <poll.h>

#include "base/clock.h"
#include "base/notice.h"
#include "cmd/options.h"
#include "host/signals.h"
#include "host/steady.h"
#include "live/statics.h"
#include "plan/planfile.h"
#include "stack/globals.h"
#include "stack/symbolize.h"
#include "view/readings.h"
#include "view/wall.h"

#define LONGEST_NAP_MS 100
#define HEADER_BYTES 1024 /* enough to reach the build-id */

struct print_args {
	struct input_args input; /* first, for options_add_spec() */
	struct view_args view;
	const char *scope, *export_path;
	uint64_t pid, interval, interval_count;
};

/* A value, and where its file lies in the process. */
struct printed {
	const struct plan *plan;
	struct steady *steady;
	uint64_t bias;
	uint8_t header[HEADER_BYTES];
};

struct print_run {
	struct print_args *args;
	struct arena *arena;
	struct binaries *files;
	struct plan_list plans;

	uint32_t pid;
	struct memory *memory;
	struct source_info info;
	struct symbolizer *symbolizer;
	struct printed *printed; /* one for each plan */
};

static bool add_plan(void *args, const char *path, struct arena *a, struct err *e)
{
	struct input_args *input = args;

	(void)e;
	*ARENA_PUSH(a, &input->run.requests) =
		(struct request){ .kind = REQUEST_PLAN, .text = path, .file = input->file };
	return true;
}

#define ARG(member) offsetof(struct print_args, member)

static const struct opt print_opts[] = {
	{ 'p', "pid", "PID", OPT_NUMBER, ARG(pid), "read this process" },
	{ 'x', "exec", "FILE", OPT_TEXT, ARG(input.file),
	  "the binary for the expressions after it: a path, or a short name such as libc" },
	{ 0, "scope", "FUNC", OPT_TEXT, ARG(scope),
	  "look names up as this function does, for its statics and those of its file" },
	{ 'I', "interval-print", "MS", OPT_MILLIS, ARG(interval), "read again this often" },
	{ 0, "interval", "MS", OPT_MILLIS, ARG(interval) },
	{ 0, "interval-count", "N", OPT_NUMBER, ARG(interval_count), "stop after N readings" },
	{ 0, "duration", "TIME", OPT_SECONDS, ARG(input.run.tap.duration_ns),
	  "stop after this long: 10s, 500ms" },
	{ 0, "json", NULL, OPT_FLAG, ARG(view.json), "print a JSON object for each reading" },
	{ 0, "csv", NULL, OPT_FLAG, ARG(view.csv), "print a table with a column for each value" },
	{ 0, "wall", NULL, OPT_FLAG, ARG(view.options.wall), "print times of day" },
	{ 'o', "output", "FILE", OPT_TEXT, ARG(input.output), "write the values to FILE" },
	{ 0, "export", "PLAN", OPT_TEXT, ARG(export_path),
	  "compile the expressions, for a host that has no debug info" },
	{ 0, "plan", "PLAN", OPT_CALL, 0, "expressions that --export compiled", add_plan },
	{ 0, "strsize", "BYTES", OPT_SIZE, ARG(input.run.plan.string_size),
	  "cut strings and arrays here (1024)" },
	{ 0, "types", "FILE", OPT_TEXT, ARG(input.run.types_file),
	  "take the types for casts from any ELF file with debug info" },
	{ 0, "symfs", "DIR", OPT_TEXT, ARG(input.run.debug.symfs),
	  "look for debug files under DIR too" },
	{ 0, "debug-file", "FILE", OPT_TEXT, ARG(input.run.debug.debug_file),
	  "take debug info from FILE" },
	OPT_TABLE(cmd_notice_opts, 0),
	{ 0 },
};

/* What to read. */

static bool check_args(struct print_args *args, char **rest, struct err *e)
{
	if (*rest)
		return err_set(e, ERR_USAGE, "print reads a process that runs already, by -p PID");
	if (!args->input.run.requests.n)
		return err_set(e, ERR_USAGE, "no expression was named");
	if (args->pid > INT32_MAX || (!args->pid && !(args->export_path && args->input.file))) {
		err_set(e, ERR_USAGE, "there is no process to read");
		return err_remedy(e, "add -p PID; or for a plan, -x FILE --export PLAN");
	}
	if (args->interval && args->interval < NS_PER_MS)
		return err_set(e, ERR_USAGE, "-I takes 1 ms or more");
	if ((args->interval_count || args->input.run.tap.duration_ns) && !args->interval)
		return err_set(e, ERR_USAGE, "--interval-count and --duration need -I");
	return options_settle_view(&args->view, VIEW_TEXT, e);
}

static bool plan_request(struct print_run *p, const struct request *request, const char *file,
			 struct err *e)
{
	struct statics_search search = { .files = p->files,
					 .file = file,
					 .scope = p->args->scope,
					 .options = &p->args->input.run.plan };
	struct spec parsed = { 0 };

	if (request->kind == REQUEST_PLAN)
		return (!file || binaries_named(p->files, file, e)) &&
		       planfile_load_readings(request->text, binaries_of_build, p->files, p->arena,
					      &p->plans, e);
	if (!reading_parse(request->text, p->arena, &parsed, e))
		return false;
	for (size_t i = 0; i < parsed.values.n; i++)
		if (!statics_plan(&search, &parsed.values.at[i], p->arena,
				  ARENA_PUSH(p->arena, &p->plans), e))
			return false;
	return true;
}

/* `n n:x32` are told apart by their types, and a plain repeat is shown once. */
static void settle_keys(struct print_run *p)
{
	size_t n_kept = 0;

	for (size_t i = 0; i < p->plans.n; i++) {
		struct field *field = p->plans.at[i].program.fields;
		bool is_repeat = false;

		for (size_t k = 0; k < n_kept; k++) {
			if (!str_equal(p->plans.at[k].program.fields->key, field->key))
				continue;
			is_repeat = str_equal(p->plans.at[k].spec, p->plans.at[i].spec);
			field->key = p->plans.at[i].spec;
		}
		if (!is_repeat)
			p->plans.at[n_kept++] = p->plans.at[i];
	}
	p->plans.n = n_kept;
}

static bool plan_all(struct print_run *p, struct err *e)
{
	struct run_options *run = &p->args->input.run;
	/* With one -x, users mean it for every expression, wherever it stands on the line. */
	const char *only_file =
		run->requests.at[run->requests.n - 1].file ? NULL : p->args->input.file;

	if (run->types_file && !(run->plan.types = binaries_types(p->files, run->types_file, e)))
		return false;
	for (size_t i = 0; i < run->requests.n; i++)
		if (!plan_request(p, &run->requests.at[i],
				  only_file ? only_file : run->requests.at[i].file, e))
			return false;
	settle_keys(p);
	return true;
}

static bool export_plans(struct print_run *p, struct err *e)
{
	struct out o = { 0 };

	planfile_write(&o, &p->plans);

	size_t size = o.len;
	struct bytes text = { .at = (const uint8_t *)out_take(&o, p->arena), .n = size };
	if (!planfile_read_readings(text, p->args->export_path, binaries_of_build, p->files,
				    p->arena, &(struct plan_list){ 0 }, e)) {
		err_set(e, ERR_UNSUPPORTED, "no plan was written, since --plan would refuse it: %s",
			e->cause);
		return err_remedy(e, "export fewer or smaller values in one plan");
	}
	if (!out_replace_file(p->args->export_path, text, e))
		return false;
	notice("wrote %zu value%s to %s", p->plans.n, p->plans.n == 1 ? "" : "s",
	       p->args->export_path);
	return true;
}

/* Reading. */

static bool read_header(struct print_run *p, const struct printed *value, uint8_t *to)
{
	const struct elf_segment *first = elf_segment_of_type(value->plan->module->elf, PT_LOAD);
	enum value_status why;

	memory_forget(p->memory, 0);
	return first && memory_read(p->memory, value->bias + first->vaddr, to, HEADER_BYTES,
				    &why) == HEADER_BYTES;
}

static bool find_in_process(struct print_run *p, struct printed *value, struct err *e)
{
	const struct module *m = value->plan->module;

	if (!statics_bias(m, p->pid, &value->bias)) {
		err_set(e, ERR_NOT_FOUND, "process %u has not loaded %s", p->pid, m->path);
		return err_remedy(e, "without -x, vartap looks in the files that it has");
	}
	if (read_header(p, value, value->header))
		return true;
	err_set(e, ERR_PERMISSION, "cannot read the memory of process %u", p->pid);
	return err_remedy(e, "it may have exited, or a seccomp filter forbids process_vm_readv()");
}

/* After an exit, an exec or a dlclose(), the addresses mean something else. */
static bool is_still_loaded(struct print_run *p, const struct printed *value)
{
	uint8_t header[HEADER_BYTES];
	struct err ignored;

	if (read_header(p, value, header))
		return bytes_equal(header, value->header, HEADER_BYTES);

	/* Perhaps only the thread that was read through has exited. */
	struct memory *again = memory_open(p->pid, &ignored);
	uint64_t bias;
	if (!again)
		return false;
	memory_close(p->memory);
	p->memory = again;
	return statics_bias(value->plan->module, p->pid, &bias) && bias == value->bias &&
	       read_header(p, value, header) && bytes_equal(header, value->header, HEADER_BYTES);
}

static const char *function_at(void *run, uint64_t address)
{
	struct print_run *p = run;

	return address ? symbolizer_function(p->symbolizer, p->pid, address) : NULL;
}

/* False if a file is gone from the process. */
static bool read_values(struct print_run *p, struct value *values)
{
	for (size_t i = 0; i < p->plans.n; i++) {
		const struct printed *value = &p->printed[i];

		if (!is_still_loaded(p, value))
			return false;
		values[i] = steady_read(
			value->steady,
			(struct inspection){ .memory = p->memory,
					     .bias = value->bias,
					     .comm = tasks_comm(p->info.tasks, p->pid, p->pid),
					     .context = p,
					     .function_at = function_at });
		if (!is_still_loaded(p, value))
			return false;
	}
	return true;
}

/* False if the run is to end first. A closed pipe shows as an error on the descriptor. */
static bool wait_until(uint64_t time, const struct out *o)
{
	for (uint64_t now; !signals_received() && !o->error;) {
		struct pollfd reader = { .fd = o->fd };

		if ((now = clock_now_ns()) >= time)
			return true;
		if (poll(&reader, 1, (int)MIN((time - now - 1) / NS_PER_MS + 1, LONGEST_NAP_MS)) >
		    0)
			break;
	}
	return false;
}

static bool show_readings(struct print_run *p, struct out *o, struct err *e)
{
	const struct print_args *args = p->args;
	struct field *fields = arena_array(p->arena, p->plans.n, sizeof(*fields));
	struct value *values = arena_array(p->arena, p->plans.n, sizeof(*values));
	struct address_names symbols;
	struct event_desc desc = { .fields = fields, .n_fields = p->plans.n };
	struct event moment = {
		.desc = &desc, .pid = p->pid, .values = values, .symbols = &symbols
	};
	uint64_t start = clock_now_ns(), duration = args->input.run.tap.duration_ns;
	struct wall wall = { 0 };

	for (size_t i = 0; i < p->plans.n; i++)
		fields[i] = *p->plans.at[i].program.fields;

	struct readings *view =
		readings_open(&args->view.options, &desc, args->interval, o, p->arena);
	for (uint64_t n = 1;; n++) {
		moment.time = clock_now_ns();
		if (args->view.options.wall)
			moment.time_of_day = wall_text(&wall, &p->info, moment.time, false);
		if (!read_values(p, values)) {
			err_set(e, ERR_NOT_FOUND,
				"the target has exited, or no longer has the file loaded");
			if (n > 1)
				notice("%s", e->cause);
			return n > 1;
		}
		globals_name_all(p->info.globals, &moment, &symbols);
		readings_show(view, &moment);
		if (!args->interval || n == args->interval_count)
			return true;

		/* Readings that were missed are skipped, not made up for. */
		uint64_t next = round_up(clock_now_ns() - start + 1, args->interval);
		if ((duration && next > duration) || !wait_until(start + next, o))
			return true;
	}
}

static bool read_process(struct print_run *p, struct err *e)
{
	struct err later;
	struct out o;

	p->printed = arena_array(p->arena, p->plans.n, sizeof(*p->printed));
	for (size_t i = 0; i < p->plans.n; i++) {
		p->printed[i].plan = &p->plans.at[i];
		if (!find_in_process(p, &p->printed[i], e))
			return false;
	}
	if (!out_open(&o, p->args->input.output, e))
		return false;
	p->info = (struct source_info){
		.tasks = tasks_new(true),
		.modules = binaries_table(p->files),
		.is_live = true,
		.wall_offset = clock_read_ns(CLOCK_REALTIME) - clock_now_ns(),
	};
	tasks_watch(p->info.tasks, p->pid);
	p->info.globals = globals_new(&p->info);
	p->symbolizer = symbolizer_new(&p->info, false);
	for (size_t i = 0; i < p->plans.n; i++)
		p->printed[i].steady = steady_new(&p->plans.at[i].program, p->arena);
	if (p->args->interval)
		signals_catch();

	bool ok = show_readings(p, &o, e);
	for (size_t i = 0; i < p->plans.n; i++)
		steady_free(p->printed[i].steady);
	symbolizer_free(p->symbolizer);
	globals_free(p->info.globals);
	tasks_free(p->info.tasks);
	return out_close(&o, ok ? e : &later) && ok;
}

static bool run_print(struct cmd_call *call, struct err *e)
{
	struct print_args *args = call->args;
	struct print_run p = { .args = args, .arena = call->arena };
	struct target target = { .pids = { .at = &p.pid, .n = args->pid != 0 },
				 .no_inherit = true };

	if (!check_args(args, call->rest, e))
		return false;
	if (args->pid && (!proc_of_thread((uint32_t)args->pid, &p.pid, e) ||
			  !(p.memory = memory_open(p.pid, e))))
		return false;
	p.files = binaries_open(&target, &args->input.run.debug, 0);

	bool ok = plan_all(&p, e) && (args->export_path ? export_plans : read_process)(&p, e);
	binaries_close(p.files);
	memory_close(p.memory);
	return ok;
}

const struct cmd cmd_print = {
	.name = "print",
	.summary = "show globals of a running process now, with no probe",
	.usage = "vartap print [OPTION...] -p PID [NAME=]EXPR[:TYPE]...\n"
		 "vartap print -x FILE --export PLAN [NAME=]EXPR[:TYPE]...\n"
		 "\n"
		 "EXPR starts from globals; see 'vartap help expressions'.\n",
	.examples = "vartap print -p 4242 server.maxmemory 'server.db[0].id'\n"
		    "vartap print -p 4242 -I 500 'depth=queue.tail-queue.head'\n"
		    "vartap print -p 4242 --json config\n",
	.opts = print_opts,
	.args_size = sizeof(struct print_args),
	.word = options_add_spec,
	.run = run_print,
};
