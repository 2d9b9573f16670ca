#include "cmd/probe.h"

#include <unistd.h>

#include "base/glob.h"
#include "base/notice.h"
#include "cmd/options.h"
#include "host/kernel_image.h"
#include "live/requests.h"
#include "plan/planfile.h"

/* Perf's filters for names.
 *
 *   any := all ('|' all)...    all := term ('&' term)...    term := '!' term | '(' any ')' | GLOB
 */

#define MAX_DEPTH 32
#define MAX_GLOB 1024

struct scan {
	const char *at;
	const char *const *names;
	unsigned depth;
	bool bad;
};

static bool scan_any(struct scan *s);

static bool skip(struct scan *s, char c)
{
	s->at += strspn(s->at, " \t");
	if (s->bad || *s->at != c)
		return false;
	s->at++;
	return true;
}

static bool scan_glob(struct scan *s)
{
	char glob[MAX_GLOB];
	size_t n = 0;

	while (s->at[n] && !strchr("&|()! \t", s->at[n])) {
		bool takes_next = s->at[n] == '\\' || (s->at[n] == '[' && s->at[n + 1] == '!');

		n += takes_next && s->at[n + 1] ? 2 : 1;
	}
	if (!n || n >= sizeof(glob)) {
		s->bad = true;
		return false;
	}
	memcpy(glob, s->at, n);
	glob[n] = '\0';
	s->at += n;
	for (const char *const *name = s->names; *name; name++)
		if (glob_match(glob, *name))
			return true;
	return false;
}

static bool scan_term(struct scan *s)
{
	bool holds;

	s->bad |= ++s->depth > MAX_DEPTH;
	if (skip(s, '!')) {
		holds = !scan_term(s);
	} else if (skip(s, '(')) {
		holds = scan_any(s);
		if (!skip(s, ')'))
			s->bad = true;
	} else {
		holds = scan_glob(s);
	}
	s->depth--;
	return holds;
}

static bool scan_all(struct scan *s)
{
	bool holds = scan_term(s);

	while (skip(s, '&'))
		holds = scan_term(s) && holds;
	return holds;
}

static bool scan_any(struct scan *s)
{
	bool holds = scan_all(s);

	while (skip(s, '|'))
		holds = scan_all(s) || holds;
	return holds;
}

bool probe_filter_check(const char *filter, struct err *e)
{
	struct scan s = { .at = filter, .names = (const char *const[]){ NULL } };

	if (!*filter)
		return true;
	scan_any(&s);
	if (!s.bad && !*s.at)
		return true;
	err_set(e, ERR_USAGE, "cannot read the filter\n  %s\n  %*s^", filter, (int)(s.at - filter),
		"");
	return err_remedy(e,
			  "a filter is globs joined by ! & | and brackets; \\ quotes a character");
}

bool probe_filter_matches(const char *filter, const char *const *names)
{
	struct scan s = { .at = filter, .names = names };

	return !*filter || (scan_any(&s) && !s.bad);
}

/* Turns the specs, runbooks and plan files of `vartap probe` into plans. */

struct probe_compiler {
	struct probe_context *context;
	struct requests requests;
	struct plan_list *plans;
};

static bool compile_request(struct probe_compiler *k, struct request request, struct err *e)
{
	struct probe_context *c = k->context;
	struct spec spec;

	if (!request.file)
		request.file = c->args->first_file;
	/* As for perf, no file means the kernel. A marker is looked for in every program. */
	if (!request.file && request.kind == REQUEST_SPEC &&
	    spec_parse(request.text, c->arena, &spec, e) && spec.place != SPEC_MARKER)
		request.file = KERNEL_IMAGE_NAME;
	return requests_plan(&k->requests, arena_copy(c->arena, &request, sizeof(request)),
			     k->plans, e);
}

static bool compile_spec(struct probe_compiler *k, const char *text, struct err *e)
{
	return compile_request(k,
			       (struct request){ .kind = REQUEST_SPEC,
						 .text = text,
						 .file = k->context->args->file },
			       e);
}

static bool compile_each(struct probe_compiler *k, const struct strings *specs, struct err *e)
{
	for (size_t i = 0; i < specs->n; i++)
		if (!compile_spec(k, specs->at[i], e))
			return false;
	return true;
}

/* Plain words are one spec, as for perf. --export takes several: words that were quoted are whole
 * specs, and so are those that make sense only apart, as `open close` do. */
static bool compile_words(struct probe_compiler *k, struct err *e)
{
	const struct probe_args *args = k->context->args;
	size_t before = k->plans->n;
	struct out joined = { 0 };
	bool any_quoted = false;
	struct err ignored;

	for (size_t i = 0; i < args->words.n; i++) {
		out_printf(&joined, "%s%s", i ? " " : "", args->words.at[i]);
		any_quoted |= strpbrk(args->words.at[i], " \t") != NULL;
	}

	const char *text = out_take(&joined, k->context->arena);
	if (args->export_path && any_quoted)
		return compile_each(k, &args->words, e);
	if (compile_spec(k, text, e))
		return true;
	k->plans->n = before;
	return args->export_path && args->words.n > 1 && compile_each(k, &args->words, &ignored);
}

bool probe_compile(struct probe_context *c, struct plan_list *out, struct err *e)
{
	const struct probe_args *args = c->args;
	struct tracefs tracefs;
	struct probe_compiler k = {
		.context = c,
		.requests = { .options = &args->run,
			      .arena = c->arena,
			      .files = c->files,
			      .tracefs = &tracefs,
			      .is_lasting = true },
		.plans = out,
	};
	bool ok = requests_begin(&k.requests, e);

	for (size_t i = 0; ok && i < args->run.requests.n; i++)
		ok = compile_request(&k, args->run.requests.at[i], e);
	if (ok && args->words.n)
		ok = compile_words(&k, e);
	if (k.requests.has_tracefs)
		tracefs_close(&tracefs);
	return ok;
}

static struct module *open_exported(void *plans, const char *path, const char *build_id,
				    struct err *e)
{
	const struct plan_list *list = plans;

	(void)build_id;
	for (size_t i = 0; i < list->n; i++)
		if (str_equal(list->at[i].module->path, path))
			return list->at[i].module;
	err_format(e, ERR_NOT_FOUND, "it names %s, which was not probed", path);
	return NULL;
}

/* A plan that --plan refuses must be found out here, not on the host that it is taken to. */
static bool check_plan_text(struct probe_context *c, struct bytes text, struct plan_list *plans,
			    struct err *e)
{
	struct plan_list again = { 0 };

	if (text.n > PLANFILE_MAX_BYTES)
		err_format(e, ERR_UNSUPPORTED, "it is larger than %u MB", PLANFILE_MAX_BYTES >> 20);
	else if (planfile_read(text, c->args->export_path, open_exported, plans, c->arena, &again,
			       e))
		return true;
	err_set(e, ERR_UNSUPPORTED, "no plan was written, since --plan would refuse it: %s",
		e->cause);
	return err_remedy(e, "export fewer sites or values in one plan");
}

static bool probe_export(struct probe_context *c, struct err *e)
{
	const char *path = c->args->export_path;
	struct plan_list plans = { 0 };
	struct out o = { 0 };

	if (!probe_compile(c, &plans, e))
		return false;
	if (!plans.n)
		return err_set(e, ERR_USAGE, "--export needs a spec to compile");
	for (size_t i = 0; i < plans.n; i++) {
		if (!plans.at[i].module->kernel)
			continue;
		err_set(e, ERR_USAGE,
			"%s is in the kernel, whose addresses change at each boot, so no plan can "
			"hold it",
			plans.at[i].name);
		return err_remedy(
			e, "give the spec on the host itself, or name a program with -x FILE");
	}
	planfile_write(&o, &plans);

	size_t size = o.len;
	struct bytes text = { .at = (const uint8_t *)out_take(&o, c->arena), .n = size };
	if (!check_plan_text(c, text, &plans, e) ||
	    (!c->args->dry_run && !out_replace_file(path, text, e)))
		return false;
	notice("%s %zu site%s to %s", c->args->dry_run ? "would write" : "wrote", plans.n,
	       plans.n == 1 ? "" : "s", path);
	return true;
}

/* Vartap probe: its options, and which operation they ask for. */

#define AT(field) offsetof(struct probe_args, field)

static bool add_request(struct probe_args *args, struct request_list *list, enum request_kind kind,
			const char *text, struct arena *a)
{
	*ARENA_PUSH(a, list) = (struct request){ .kind = kind, .text = text, .file = args->file };
	return true;
}

static bool take_add(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct probe_args *args = field;

	(void)e;
	args->has_add = true;
	return add_request(args, &args->run.requests, REQUEST_SPEC, arg, a);
}

static bool take_definition(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct probe_args *args = field;

	(void)e;
	args->has_definition = true;
	return add_request(args, &args->run.requests, REQUEST_SPEC, arg, a);
}

static bool take_specs(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct probe_args *args = field;
	struct strings specs = { 0 };

	if (!options_read_specs(arg, a, &specs, e))
		return false;
	for (size_t i = 0; i < specs.n; i++)
		add_request(args, &args->run.requests, REQUEST_SPEC, specs.at[i], a);
	return true;
}

static bool take_plan(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct probe_args *args = field;

	(void)e;
	return add_request(args, &args->run.requests, REQUEST_PLAN, arg, a);
}

static bool take_vars(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct probe_args *args = field;

	(void)e;
	return add_request(args, &args->vars, REQUEST_SPEC, arg, a);
}

static bool take_line(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct probe_args *args = field;

	(void)e;
	return add_request(args, &args->lines, REQUEST_SPEC, arg, a);
}

static bool take_file(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct probe_args *args = field;

	(void)a, (void)e;
	args->file = arg;
	if (!args->first_file)
		args->first_file = arg;
	return true;
}

static bool take_word(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct probe_args *args = field;

	/* As for perf, an absolute path in front is the file. */
	if (!args->file && !args->words.n && arg[0] == '/' && access(arg, F_OK) == 0)
		return take_file(args, arg, a, e);
	*ARENA_PUSH(a, &args->words) = arg;
	return true;
}

static const struct opt probe_opts[] = {
	{ 'x', "exec", "FILE", OPT_CALL, 0, "the program or library, for the specs after it",
	  take_file },
	{ 'a', "add", "SPEC", OPT_CALL, 0, "add a lasting probe", take_add },
	{ 'd', "del", "[GROUP:]EVENT", OPT_LIST, AT(deletes), "delete probes; globs work" },
	{ 'l', "list", "[FILTER]", OPT_TEXT, AT(list), "list the probes that exist" },
	{ 'F', "funcs", "[FILTER]", OPT_TEXT, AT(funcs), "list the functions" },
	{ 'L', "line", "RANGE", OPT_CALL, 0,
	  "show the lines that can be probed: FUNC[@SRC][:N[+COUNT|-N2]] or SRC[:N[+COUNT|-N2]]",
	  take_line },
	{ 'V', "vars", "POINT", OPT_CALL, 0, "show the variables at a point", take_vars },
	{ 'D', "definition", "SPEC", OPT_CALL, 0, "print the kernel's line for a probe",
	  take_definition },
	{ 0, "export", "PLAN", OPT_TEXT, AT(export_path),
	  "compile the specs into a plan file, for a host without debug info" },
	{ 0, "plan", "PLAN", OPT_CALL, 0, "add the probes of a plan file", take_plan },
	{ 0, "specs", "FILE", OPT_CALL, 0, "read specs from a file, one a line", take_specs },
	{ 'f', "force", NULL, OPT_FLAG, AT(force), "add a probe even if its name is taken" },
	{ 'n', "dry-run", NULL, OPT_FLAG, AT(dry_run), "add and delete nothing" },
	{ 0, "externs", NULL, OPT_FLAG, AT(externs), "with -V, show globals too" },
	{ 0, "range", NULL, OPT_FLAG, AT(range), "with -V, show where each variable lives" },
	{ 0, "filter", "FILTER", OPT_TEXT, AT(filter),
	  "with -F or -V, the names to show: globs joined by ! & |" },
	{ 's', "source", "FOLDER", OPT_TEXT, AT(run.plan.sites.source_prefix),
	  "where the source files are" },
	{ 'k', "vmlinux", "FILE", OPT_TEXT, AT(run.debug.vmlinux),
	  "the kernel's debug file, for its lines and locals" },
	OPT_TABLE(options_plan, AT(run)),
	OPT_TABLE(cmd_notice_opts, 0),
	OPT_IGNORE("--demangle-kernel --no-demangle-kernel"),
	OPT_REFUSE("-m/--module",
		   "leave it out: the functions of loaded modules are found by name"),
	OPT_REFUSE("--bootconfig", "-D prints the lines for kprobe_events"),
	OPT_REFUSE("--cache",
		   "markers need no cache; to keep a compiled probe, use --export and --plan"),
	{ 0 },
};

struct module *probe_open_file(struct probe_context *c, const char *file, struct err *e)
{
	if (!file)
		file = c->args->first_file;
	return binaries_named(c->files, file ? file : KERNEL_IMAGE_NAME, e);
}

typedef bool operation(struct probe_context *c, struct err *e);

/* NULL on failure. */
static operation *choose_operation(const struct probe_args *args, struct err *e)
{
	bool has_specs = args->run.requests.n || args->words.n;
	bool adds = (args->has_add || (has_specs && !args->has_definition)) && !args->export_path;
	const struct {
		const char *option;
		bool is_asked;
		operation *run;
	} operations[] = {
		{ adds ? "--add" : "--del", adds || args->deletes.n, probe_change },
		{ "--definition", args->has_definition, probe_define },
		{ "--export", args->export_path != NULL, probe_export },
		{ "--list", args->list != NULL, probe_list },
		{ "--funcs", args->funcs != NULL, probe_funcs },
		{ "--line", args->lines.n != 0, probe_lines },
		{ "--vars", args->vars.n != 0, probe_vars },
	};
	size_t chosen = COUNT(operations);

	for (size_t i = 0; i < COUNT(operations); i++) {
		if (!operations[i].is_asked)
			continue;
		if (chosen < i) {
			err_format(e, ERR_USAGE, "%s cannot be used with %s", operations[i].option,
				   operations[chosen].option);
			return NULL;
		}
		chosen = i;
	}
	if (chosen < COUNT(operations))
		return operations[chosen].run;
	err_format(e, ERR_USAGE, "nothing to do: give a spec, or -d, -l, -F, -L or -V");
	return NULL;
}

static bool probe_run(struct cmd_call *call, struct err *e)
{
	struct probe_args *args = call->args;

	for (char **word = call->rest; word && *word; word++)
		take_word(args, *word, call->arena, e);

	operation *run = choose_operation(args, e);
	if (!run)
		return false;
	if (args->run.target_ns > INT32_MAX)
		return err_set(e, ERR_USAGE, "--target-ns takes a process id");

	/* A lasting probe is for every process, which makes older copies of its file matter. */
	args->run.target.all = run == probe_change;

	struct probe_context c = {
		.args = args,
		.files = binaries_open(&args->run.target, &args->run.debug,
				       (uint32_t)args->run.target_ns),
		.arena = call->arena,
	};
	struct err ignored;

	out_to_fd(&c.out, STDOUT_FILENO, "standard output");

	bool ok = run(&c, e);
	ok = out_close(&c.out, ok ? e : &ignored) && ok;
	binaries_close(c.files);
	return ok;
}

const struct cmd cmd_probe = {
	.name = "probe",
	.summary = "list functions, lines and variables; add, list and delete lasting probes",
	.usage = "vartap probe -x FILE [-f] SPEC | -a SPEC... | --specs FILE | --plan PLAN\n"
		 "vartap probe -d [GROUP:]EVENT | -l [FILTER]\n"
		 "vartap probe -x FILE -F [FILTER] | -L RANGE | -V POINT | -D SPEC\n"
		 "vartap probe -x FILE --export PLAN SPEC...\n"
		 "\n"
		 "SPEC is [[GROUP:]EVENT=]POINT [[NAME=]VALUE[:TYPE] ...] [if CONDITION].\n"
		 "Without -x, it is in the kernel.\n"
		 "A lasting probe stays until it is deleted; perf and ftrace can use it too.\n",
	.examples = "vartap probe -x ./shop -L charge\n"
		    "vartap probe -x ./shop -V charge:4\n"
		    "vartap probe -x ./shop 'charge:4 units order->price'\n"
		    "vartap probe -d 'probe_shop:*'\n"
		    "vartap probe -x ./shop --export shop.plan 'charge units' 'charge%return "
		    "$retval'\n",
	.opts = probe_opts,
	.args_size = sizeof(struct probe_args),
	.word = take_word,
	.run = probe_run,
};
