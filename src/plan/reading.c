#include "plan/reading.h"

#include "code/address.h"
#include "fetch/compile.h"
#include "fetch/expression.h"

#define DEFAULT_STRING_SIZE 1024
#define MAX_STRING_SIZE (1 << 20)

static bool needs_a_hit(const struct expr *expr)
{
	return resolve_names_machine_state(expr) || expr->kind == EXPR_RETVAL ||
	       expr->kind == EXPR_PARAMS || expr->kind == EXPR_VARS || expr->kind == EXPR_AFTER;
}

bool reading_parse(const char *text, struct arena *a, struct spec *values, struct err *e)
{
	size_t first = values->values.n;
	struct spec_value one;
	struct spec several;
	struct err ignored;

	if (spec_parse_value(text, a, &one, e) || spec_parse_key(text, a, &one, &ignored)) {
		*ARENA_PUSH(a, &values->values) = one;
	} else if (spec_parse(arena_printf(a, "f %s", text), a, &several, &ignored) &&
		   several.values.n && !several.condition) {
		for (size_t i = 0; i < several.values.n; i++)
			*ARENA_PUSH(a, &values->values) = several.values.at[i];
	} else {
		return false;
	}
	for (size_t i = first; i < values->values.n; i++) {
		const struct expr *expr = values->values.at[i].expr;

		if (spec_any_part(expr, needs_a_hit)) {
			err_set(e, ERR_USAGE, "'%s' exists only at a probe's hit", expr->text);
			return err_remedy(e, "name a global, or use 'vartap trace'");
		}
	}
	return true;
}

static bool find_scope(struct module *m, const char *scope, const struct plan_options *options,
		       struct arena *a, struct site *site, struct err *e)
{
	struct site_list sites = { 0 };
	struct spec point;

	if (!spec_parse(scope, a, &point, e) ||
	    !site_find(m, &point, &options->sites, a, &sites, e))
		return false;
	*site = sites.at[0];
	site->is_entry = false;
	return true;
}

static bool has_op(const struct program *p, enum op_code code)
{
	for (size_t i = 0; i < p->n_ops; i++)
		if (p->ops[i].code == code)
			return true;
	return false;
}

static bool check_outcome(const struct compiled *compiled, const char *text, struct err *e)
{
	const struct outcome *outcome = compiled->outcomes;

	if (outcome->failure) {
		*e = *outcome->failure;
		return false;
	}
	if (has_op(&compiled->program, OP_THREAD_LOCAL) ||
	    has_op(&compiled->program, OP_REGISTER)) {
		err_set(e, ERR_UNREADABLE, "'%s' is no global: it belongs to a thread or a call",
			text);
		return err_remedy(e, "read it at a probe: vartap trace --pause 'FUNCTION %s'",
				  text);
	}
	if (!outcome->never)
		return true;
	err_set(e, ERR_UNREADABLE, "cannot read '%s': it is %s", text,
		value_reason(outcome->never));
	return err_remedy(e, "name a global that the program keeps in memory, or a part of one");
}

bool reading_plan(struct module *m, const struct spec_value *value, const char *scope,
		  const struct plan_options *options, struct arena *a, struct plan *out,
		  struct err *e)
{
	bool is_go = address_file_is_go(m);
	/* In Go, a bare name is one of the package main. */
	struct site site = { .module = m, .is_go = is_go, .func = is_go ? "main.main" : NULL };
	const struct body *body = &(struct body){ .module = m };
	struct wanted wanted = { .value = *value };
	struct bodies bodies = { 0 };

	if (options->string_size > MAX_STRING_SIZE)
		return err_set(e, ERR_USAGE, "--strsize takes up to 1M");
	if (scope && (!find_scope(m, scope, options, a, &site, e) ||
		      !(body = body_around(&bodies, m, site.vaddr, e)))) {
		bodies_free(&bodies);
		return false;
	}

	struct compiled compiled = compile_plain(
		&(struct compile_request){
			.site = &site,
			.body = body,
			.wanted = &(struct wanted_list){ .at = &wanted, .n = 1 },
			.vaddr = site.vaddr,
			.string_size = (uint32_t)(options->string_size ? options->string_size
								       : DEFAULT_STRING_SIZE),
			.types = options->types,
		},
		a);
	bodies_free(&bodies);
	*out = (struct plan){ .module = m,
			      .spec = spec_operand_key(value, a),
			      .group = "print",
			      .name = compiled.program.fields->name,
			      .is_reading = true,
			      .program = compiled.program,
			      .n_shown = 1 };
	return check_outcome(&compiled, value->expr->text, e);
}
