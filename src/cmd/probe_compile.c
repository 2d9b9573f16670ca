/* probe_compile.c - turns the specs, runbooks and plan files of `vartap probe` into plans. */
#include "cmd/probe.h"

#include "base/notice.h"
#include "cmd/select.h"
#include "probe/planfile.h"

struct compiler {
	struct probe_context *context;
	struct plan_options options;
	const char *file; /* of the request at hand, or NULL */
	struct plan_list *plans;
};

/* The file of an existing probe that has the marker, or NULL. */
static const char *probed_file_with(struct probe_context *c, const struct spec *spec)
{
	struct tracefs_probe_list listed = { 0 };
	struct tracefs tracefs;
	struct err ignored;

	if (!tracefs_open(&tracefs, &ignored))
		return NULL;
	tracefs_list(&tracefs, c->arena, &listed, &ignored);
	tracefs_close(&tracefs);
	for (size_t i = 0; i < listed.n; i++) {
		const char *path = lasting_path(&listed.at[i], c->arena);
		struct module *m = path ? files_named(c->files, path, &ignored) : NULL;

		if (m && site_in_symbols(m, spec))
			return path;
	}
	return NULL;
}

static bool compile_spec(struct compiler *k, const char *text, struct err *e)
{
	struct probe_context *c = k->context;
	const char *file = k->file;
	struct spec *spec = ARENA_NEW(c->arena, struct spec);

	if (!spec_parse(text, c->arena, spec, e))
		return false;
	if (!file && spec->place != SPEC_MARKER)
		return probe_open_file(c, NULL, e) != NULL;
	if (!file)
		file = probed_file_with(c, spec);
	return files_plan(c->files, file, spec, &k->options, c->arena, k->plans, e);
}

static bool compile_each(struct compiler *k, const struct strings *specs, struct err *e)
{
	for (size_t i = 0; i < specs->n; i++)
		if (!compile_spec(k, specs->at[i], e))
			return false;
	return true;
}

static bool compile_runbook(struct compiler *k, const char *path, struct err *e)
{
	struct strings specs = { 0 };

	return select_read_specs(path, k->context->arena, &specs, e) && compile_each(k, &specs, e);
}

static struct module *open_plan_binary(void *compiler, const char *path, const char *build_id,
				       struct err *e)
{
	const struct compiler *k = compiler;

	return k->file ? files_named(k->context->files, k->file, e)
		       : files_of_build(k->context->files, path, build_id, e);
}

static bool compile_request(struct compiler *k, const struct probe_request *request, struct err *e)
{
	k->file = request->file ? request->file : k->context->args->first_file;
	if (request->source == PROBE_SPEC)
		return compile_spec(k, request->text, e);
	if (request->source == PROBE_SPECS_FILE)
		return compile_runbook(k, request->text, e);
	return planfile_load(request->text, open_plan_binary, k, k->context->arena, k->plans, e);
}

/* Plain words are one spec, as for perf. --export takes several: words that were quoted are whole
 * specs, and so are those that make sense only apart, as `open close` do. */
static bool compile_words(struct compiler *k, struct err *e)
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
	k->file = args->file;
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
	struct compiler k = {
		.context = c,
		.plans = out,
		.options = { .sites = probe_site_options(args),
			     .max_sites = args->max_probes,
			     .string_size = args->string_size,
			     .returns = args->returns },
	};
	bool ok = true;

	if (args->types_file) {
		k.options.types = files_types(c->files, args->types_file, e);
		ok = k.options.types != NULL;
	}
	for (size_t i = 0; ok && i < args->adds.n; i++)
		ok = compile_request(&k, &args->adds.at[i], e);
	if (ok && args->words.n)
		ok = compile_words(&k, e);
	return ok;
}

bool probe_export(struct probe_context *c, struct err *e)
{
	const char *path = c->args->export_path;
	struct plan_list plans = { 0 };
	struct out o;

	if (!probe_compile(c, &plans, e))
		return false;
	if (!plans.n)
		return err_set(e, ERR_USAGE, "--export needs a spec to compile");
	if (!c->args->dry_run) {
		if (!out_open(&o, path, e))
			return false;
		planfile_write(&o, &plans);
		if (!out_close(&o, e))
			return false;
	}
	notice("%s %zu site%s to %s", c->args->dry_run ? "would write" : "wrote", plans.n,
	       plans.n == 1 ? "" : "s", path);
	return true;
}
