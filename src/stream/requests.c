#include "stream/requests.h"

#include "probe/planfile.h"
#include "probe/points.h"

bool requests_tracefs(struct requests *r, struct err *e)
{
	r->has_tracefs = r->has_tracefs || tracefs_open(r->tracefs, e);
	return r->has_tracefs;
}

struct live_probe *requests_add(struct requests *r, struct event_desc desc)
{
	struct live_probe *probe = ARENA_NEW(r->arena, struct live_probe);

	*probe = (struct live_probe){ r->current, .full_desc = desc,
				      .number = (uint32_t)r->probes.n };
	*ARENA_PUSH(r->arena, &r->probes) = probe;
	return probe;
}

/* A marker states its arguments' types, so perf's text has the unsigned ones in decimal. */
static const struct field *fields_of(const struct plan *plan, struct arena *a)
{
	size_t n = plan->program.n_fields;

	if (!plan->is_marker || !n)
		return plan->program.fields;

	struct field *fields = arena_copy(a, plan->program.fields, n * sizeof(*fields));
	for (size_t i = 0; i < n; i++)
		fields[i].is_typed |= fields[i].type->kind == VT_UNSIGNED;
	return fields;
}

struct live_probe *requests_add_plan(struct requests *r, const struct plan *plan)
{
	struct live_probe *probe = requests_add(
		r, (struct event_desc){ 0, EVENT_PROBE, plan->group, plan->name, plan->func,
					plan->is_return, fields_of(plan, r->arena),
					plan->program.n_fields });

	probe->plan = arena_copy(r->arena, plan, sizeof(*plan));
	probe->finish = finish_new(&probe->plan->program, r->arena);
	return probe;
}

static bool make_return(struct spec *spec, struct err *e)
{
	if (spec->place == SPEC_ENTRY)
		spec->place = SPEC_RETURN;
	if (spec->place == SPEC_RETURN)
		return true;
	err_set(e, ERR_USAGE, "%s is no whole function, so it has no duration", spec->point);
	return err_remedy(e, "time the span between two points with --from SPEC --to SPEC");
}

bool requests_plan(struct requests *r, const char *file, const char *text, struct plan_list *plans,
		   struct err *e)
{
	const struct run_options *options = r->options;
	struct plan_options plan_options = r->plan_options;
	struct spec *spec = ARENA_NEW(r->arena, struct spec);
	enum request_role role = r->current->role;

	if (!spec_parse(text, r->arena, spec, e) ||
	    (role == REQUEST_SHOWN && options->as_returns && !make_return(spec, e)))
		return false;
	if (role == REQUEST_SHOWN) {
		plan_options.default_values =
			spec->place == SPEC_RETURN ? options->return_values : options->entry_values;
		plan_options.extra_values = options->extra_values;
	} else if (role == REQUEST_CONTEXT) {
		plan_options.default_values = "$params";
	}
	return files_plan(r->files, file, spec, &plan_options, r->arena, plans, e);
}

static bool is_same_build(const struct elf *a, const struct elf *b)
{
	return a == b || (a->build_id && b->build_id && str_equal(a->build_id, b->build_id));
}

static bool read_plan_file(struct requests *r, const char *path, struct plan_list *plans,
			   struct err *e)
{
	const char *file = r->current->file;
	const struct module *named = file ? files_named(r->files, file, e) : NULL;

	if ((file && !named) || !planfile_load(path, files_of_build, r->files, r->arena, plans, e))
		return false;
	for (size_t i = 0; named && i < plans->n; i++)
		if (is_same_build(plans->at[i].module->elf, named->elf))
			return true;
	if (!named)
		return true;
	err_set(e, ERR_BAD_FILE, "the plan %s is for another build than %s", path, named->path);
	return err_remedy(e, "export it again from that build, or leave -x out");
}

static bool add_request(struct requests *r, const struct request *request, struct err *e)
{
	struct plan_list plans = { 0 };

	r->current = request;
	if (request->kind == REQUEST_EVENT)
		return requests_add_events(r, request->text, e);
	if (request->kind == REQUEST_PLAN ? !read_plan_file(r, request->text, &plans, e)
					  : !requests_plan_spec(r, request->text, &plans, e))
		return false;
	for (size_t i = 0; i < plans.n; i++)
		requests_add_plan(r, &plans.at[i]);
	return true;
}

/* Plan files and lasting probes were made with no knowledge of this run's target or kernel. */
static bool judge_stored_returns(struct requests *r, struct err *e)
{
	struct plan_options options = r->plan_options;
	const struct module *judged = NULL;
	struct bodies bodies = { 0 };
	bool ok = true;

	for (size_t i = 0; ok && i < r->probes.n; i++) {
		struct live_probe *probe = r->probes.at[i];

		if (probe->request->kind == REQUEST_SPEC || !probe->plan ||
		    !points_use_kernel_return(probe->plan))
			continue;
		struct plan *plan = arena_copy(r->arena, probe->plan, sizeof(*plan));
		if (plan->module != judged)
			options.process_hazard =
				files_return_hazard(r->files, plan->module, r->arena);
		judged = plan->module;
		ok = points_judge_again(plan, &options, &bodies, r->arena, e);
		probe->plan = plan;
	}
	bodies_free(&bodies);
	return ok;
}

static size_t n_shown(const struct live_probe *probe)
{
	return probe->plan ? probe->plan->n_shown : probe->full_desc.n_fields;
}

static void list_context_keys(struct requests *r)
{
	struct strings *keys = &r->info->context_keys;
	struct {
		const struct field **at;
		size_t n, cap;
	} fields = { 0 };

	for (size_t i = 0; i < r->probes.n; i++) {
		const struct live_probe *probe = r->probes.at[i];

		for (size_t j = 0; probe->request->role == REQUEST_CONTEXT && j < n_shown(probe);
		     j++) {
			const struct field *field = &probe->full_desc.fields[j];
			size_t known = 0;

			while (known < keys->n && !str_equal(keys->at[known], field->key))
				known++;
			if (known < keys->n)
				continue;
			*ARENA_PUSH(r->arena, keys) = field->key;
			*ARENA_PUSH(r->arena, &fields) = field;
		}
	}
	r->info->context_fields = fields.at;
}

static bool attach_filters(struct requests *r, struct live_probe *probe, struct err *e)
{
	const char *texts[] = { probe->plan ? probe->plan->condition : NULL,
				probe->request->filter };

	for (size_t i = 0; i < COUNT(texts); i++) {
		if (!texts[i])
			continue;
		if (!spec_parse_condition(texts[i], r->arena, &probe->conditions[i], e))
			return false;
		probe->filters[i] = filter_new(probe->conditions[i], r->arena);
		probe->opposites[i] = filter_new(
			&(struct cond){ .kind = COND_NOT, .left = probe->conditions[i] }, r->arena);
		if (!filter_check(probe->filters[i], &probe->full_desc, &r->info->context_keys, e))
			return false;
	}
	return true;
}

/* A site that lacks what a condition names can never pass it, and is left out. It is a mistake
 * only if that leaves a request with no site. */
static bool check_conditions(struct requests *r, struct err *e)
{
	size_t n_kept = 0, n_before = 0;

	for (size_t i = 0; i < r->probes.n; i++) {
		struct live_probe *probe = r->probes.at[i];
		bool is_last =
			i + 1 == r->probes.n || r->probes.at[i + 1]->request != probe->request;

		if (attach_filters(r, probe, e)) {
			probe->number = (uint32_t)n_kept;
			r->probes.at[n_kept++] = probe;
		}
		if (is_last && n_kept == n_before)
			return false;
		n_before = is_last ? n_kept : n_before;
	}
	r->probes.n = n_kept;
	return true;
}

static const char *signature(const struct live_probe *probe, struct arena *a)
{
	const struct event_desc *desc = &probe->full_desc;
	struct out text = { 0 };

	out_printf(&text, "%p %d %s:%s %s", (const void *)probe->request, desc->is_return,
		   desc->group, desc->name, desc->func ? desc->func : "");
	for (size_t i = 0; i < n_shown(probe); i++)
		words_put_field(&text, &desc->fields[i]);
	return out_take(&text, a);
}

static void list_descriptions(struct requests *r)
{
	const struct event_desc **descs = arena_array(r->arena, r->probes.n, sizeof(*descs));
	struct arena scratch = { 0 };
	struct hash alike = { 0 };

	for (size_t i = 0; i < r->probes.n; i++) {
		struct live_probe *probe = r->probes.at[i];
		void **slot = hash_put_str(&alike, signature(probe, &scratch));

		if (!*slot) {
			struct event_desc *desc = *slot =
				arena_copy(r->arena, &probe->full_desc, sizeof(*desc));

			desc->n_fields = n_shown(probe);
			desc->index = r->info->n_descs;
			if (probe->request->role == REQUEST_SHOWN)
				descs[r->info->n_descs++] = desc;
		}
		probe->desc = *slot;
	}
	r->info->descs = descs;
	hash_free(&alike);
	arena_free(&scratch);
}

static bool read_plan_options(struct requests *r, struct err *e)
{
	static const enum plan_returns returns[] = { [RETURN_AUTO] = PLAN_RETURNS_AUTO,
						     [RETURN_KERNEL] = PLAN_RETURNS_KERNEL,
						     [RETURN_EXITS] = PLAN_RETURNS_EXITS };
	const struct run_options *options = r->options;
	struct err ignored;

	r->plan_options = (struct plan_options){
		.sites = { options->no_inlines, options->no_demangle },
		.max_sites = options->max_sites,
		.string_size = options->string_size,
		.may_slide = !options->exact_site,
		/* Without the right to ask, the run fails later; a mistake in a spec is told first.
		 */
		.no_arrays = requests_tracefs(r, &ignored) &&
			     tracefs_check_writable(r->tracefs, &ignored) &&
			     !tracefs_has(r->tracefs, TRACEFS_ARRAYS),
		.returns = returns[options->return_mode],
	};
	if (options->types_file)
		r->plan_options.types = files_types(r->files, options->types_file, e);
	return !options->types_file || r->plan_options.types;
}

bool requests_resolve(struct requests *r, struct err *e)
{
	if (!read_plan_options(r, e))
		return false;
	for (size_t i = 0; i < r->options->requests.n; i++)
		if (!add_request(r, &r->options->requests.at[i], e))
			return false;
	list_context_keys(r);
	if (!check_conditions(r, e) || !judge_stored_returns(r, e))
		return false;
	list_descriptions(r);
	return true;
}
