/* plans.c - targets for specs and plan files, both against the program in $FUZZ_PROGRAM. */
#include "fetch/finish.h"
#include "fuzz.h"
#include "plan/planfile.h"
#include "value/print.h"

static struct module *open_program(void *context, const char *path, const char *build_id,
				   struct err *e)
{
	static struct module *program;
	const char *name = getenv("FUZZ_PROGRAM");

	(void)context;
	(void)path;
	(void)build_id;
	if (!program && name)
		program = module_open(name, NULL, NULL, e);
	DEMAND(program);
	return program;
}

static const char *function_at(void *process, uint64_t address)
{
	(void)process;
	return address & 1 ? "odd" : NULL;
}

static void demand_one_line(const struct out *o)
{
	for (size_t i = 0; i < o->len; i++)
		DEMAND((uint8_t)o->buffer[i] >= ' ');
}

static void run_plan(const struct plan *plan, struct bytes noise, struct arena *a)
{
	const struct program *p = &plan->program;
	uint16_t *offsets = arena_array(a, p->n_fetches, sizeof(*offsets));
	struct out o = { 0 };
	size_t size = 0;

	DEMAND(program_is_sound(p, plan->module->elf->arch));
	out_str(&o, plan->group);
	out_str(&o, plan->name);
	for (size_t i = 0; i < p->n_fetches; i++) {
		program_print_fetch(&o, &p->fetches[i], plan->module->elf->arch,
				    (struct fetch_origin){ 0 }, 0);
		size = MAX(size, p->fetches[i].size);
	}

	uint8_t *raw = fuzz_bytes(size, noise);
	for (size_t i = 0; i < p->n_fetches; i++)
		offsets[i] = (uint16_t)(size - p->fetches[i].size);

	uint8_t *marks = arena_alloc(a, size + 1);
	for (size_t i = 0; i < size; i++)
		marks[i] = raw[i] ? VALUE_OK : VALUE_UNREADABLE;

	struct finish_input input = { .hit = { raw, offsets, noise.n & 2 ? marks : NULL },
				      .entry = { noise.n & 1 ? raw : NULL, offsets },
				      .comm = "comm",
				      .function_at = function_at };
	const struct value *values = finish_run(finish_new(p, a), &input);
	for (size_t i = 0; i < p->n_fields; i++) {
		out_str(&o, p->fields[i].name);
		print_value(&o, p->fields[i].type, &values[i]);
		print_json_value(&o, p->fields[i].type, &values[i]);
	}
	demand_one_line(&o);
	out_take(&o, a);
	free(raw);
}

void fuzz_run_plans(const struct plan_list *plans, struct bytes noise, struct arena *a)
{
	for (size_t i = 0; i < plans->n; i++)
		run_plan(&plans->at[i], noise, a);
}

static void demand_round_trip(const struct plan_list *plans, struct arena *a)
{
	struct plan_list again = { 0 };
	struct out o = { 0 };
	struct err e;

	planfile_write(&o, plans);

	struct bytes text = { .n = o.len };
	text.at = (const uint8_t *)out_take(&o, a);
	DEMAND(planfile_read(text, "plan", open_program, NULL, a, &again, &e));
	DEMAND(again.n == plans->n);
}

void fuzz_spec(struct bytes input, struct arena *a)
{
	struct plan_options options = { 0 };
	struct plan_list plans = { 0 };
	char *text = fuzz_text(input);
	const struct expr *condition;
	struct spec_value value;
	struct spec spec;
	struct err e;

	spec_parse_value(text, a, &value, &e);
	spec_parse_condition(text, a, &condition, &e);
	if (spec_parse(text, a, &spec, &e) &&
	    plan_make(open_program(NULL, "", "", &e), &spec, &options, a, &plans, &e)) {
		fuzz_run_plans(&plans, input, a);
		demand_round_trip(&plans, a);
	}
	free(text);
}

void fuzz_plan(struct bytes input, struct arena *a)
{
	struct plan_list plans = { 0 };
	struct err e;

	if (planfile_read(input, "plan", open_program, NULL, a, &plans, &e))
		fuzz_run_plans(&plans, input, a);
}
