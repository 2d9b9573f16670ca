#include "fetch/compile.h"

#include <ctype.h>

#include "fetch/containers.h"
#include "fetch/convention.h"
#include "fetch/expression.h"
#include "fetch/stand_ins.h"

#define MAX_FIELDS 256
#define MAX_NAME ((int)kernel_limits_usual.arg_name)
#define COMM_SIZE 16

struct compiler {
	const struct compile_request *request;
	struct arena *arena;
	struct builder builder;
	struct lowering lowering;
	struct resolver resolver;
	struct shape_limits limits;
	size_t fields_that_fit;
	struct {
		struct field *at;
		size_t n, cap;
	} fields;
	struct {
		struct program_value *at;
		size_t n, cap;
	} values;
};

static const struct field *find_field(const struct compiler *c, const char *text, bool by_name)
{
	for (size_t i = 0; i < c->fields.n; i++)
		if (str_equal(by_name ? c->fields.at[i].name : c->fields.at[i].key, text))
			return &c->fields.at[i];
	return NULL;
}

/* perf names a value after its last variable or member, and any other after its position. */
static const char *natural_name(const struct compiler *c, const struct expr *expr)
{
	while (expr->of && expr->kind != EXPR_MEMBER && expr->kind != EXPR_ARROW &&
	       expr->kind != EXPR_MEMORY)
		expr = expr->of;
	if (expr->kind == EXPR_NAME || expr->kind == EXPR_MEMBER || expr->kind == EXPR_ARROW)
		return expr->name;
	return arena_printf(c->builder.arena, "arg%zu",
			    expr->kind == EXPR_ARG ? (size_t)expr->number : c->fields.n + 1);
}

static const char *unique_name(const struct compiler *c, const char *wanted)
{
	bool is_reserved = str_starts(wanted, "common_") || str_starts(wanted, "__probe_") ||
			   isdigit((unsigned char)*wanted) || !*wanted;
	char *base = arena_printf(c->arena, "%s%.*s", is_reserved ? "_" : "",
				  MAX_NAME - is_reserved, wanted);
	const char *name = base;

	for (char *at = base; *at; at++)
		if (!isalnum((unsigned char)*at))
			*at = '_';
	for (unsigned n = 1; find_field(c, name, true); n++)
		name = arena_printf(c->arena, "%.*s_%u", MAX_NAME - 4, base, n);
	return name;
}

static const struct vtype *forced_scalar(const struct spec_type *type, struct object object)
{
	static const enum vtype_kind kinds[] = {
		[SPEC_TYPE_UNSIGNED] = VT_UNSIGNED, [SPEC_TYPE_SIGNED] = VT_SIGNED,
		[SPEC_TYPE_HEX] = VT_HEX,           [SPEC_TYPE_FLOAT] = VT_FLOAT,
		[SPEC_TYPE_CHAR] = VT_CHAR,         [SPEC_TYPE_BITS] = VT_UNSIGNED,
	};
	uint64_t size = type->kind == SPEC_TYPE_CHAR ? 1 : type->size;

	if (!size && (!ctype_size(object.type, &size) || size > 16))
		return NULL;
	return value_scalar_type(kinds[type->kind], (unsigned)size);
}

/* A wider type must not take in the bytes that happen to follow a narrower value. */
static struct place widened(struct builder *b, struct object object, const struct vtype *to)
{
	const struct vtype *from = ctype_kind(object.type) == CTYPE_SCALAR
					   ? ctype_scalar(object.type, b->arena)
					   : NULL;

	if (!from || (object.is_untyped && !object.is_symbol) || from->size > 8 ||
	    from->size == to->size)
		return object.place;

	node word = place_word(b, object.place, from->size * 8);
	if (from->kind == VT_FLOAT && to->kind == VT_FLOAT)
		return place_in_word(
			b, builder_unary(b, to->size > from->size ? OP_REAL_WIDEN : OP_REAL_NARROW,
					 word));
	if (from->size > to->size)
		return object.place;

	bool is_signed = object.is_symbol ? to->kind == VT_SIGNED : ctype_is_signed(object.type);
	return place_in_word(b, builder_extend(b, word, from->size * 8, is_signed));
}

static bool holds_pointer(struct builder *b, struct object object)
{
	uint64_t size;
	node address;

	if (object.is_symbol)
		return object.symbol_size == 8;
	/* To the kernel +0(%di):string is the text at that address, not a pointer found there. */
	if (object.is_untyped)
		return !place_address(b, object.place, 0, &address);
	return ctype_kind(object.type) == CTYPE_POINTER ||
	       (ctype_kind(object.type) == CTYPE_SCALAR && ctype_size(object.type, &size) &&
		size == 8);
}

static const struct vtype *shape_as_string(struct shaper *s, struct object object)
{
	struct builder *b = s->locator->evaluator.builder;
	struct container container;
	uint64_t size = TYPE_UNKNOWN_COUNT;

	if (holds_pointer(b, object))
		return layout_string(s, object.place, false);
	if (container_open(b, object.type, object.place, &container) && container.is_text)
		return layout_object(s, object.type, object.place);
	if (!object.is_untyped && (ctype_kind(object.type) != CTYPE_ARRAY ||
				   !ctype_is_char(ctype_target(object.type), true)))
		return NULL;
	if (!object.is_untyped)
		size = ctype_count(object.type);
	else if (object.symbol_size)
		size = object.symbol_size;
	return layout_text(s, object.place, size > 1 ? size : TYPE_UNKNOWN_COUNT);
}

static const struct vtype *shape_as(struct shaper *s, struct object object,
				    const struct spec_type *type)
{
	struct builder *b = s->locator->evaluator.builder;

	if (ctype_kind(object.type) == CTYPE_REFERENCE)
		object = (struct object){ ctype_target(object.type),
					  layout_pointee(s->locator, object.place) };
	if (type->kind == SPEC_TYPE_STRING && !type->count)
		return shape_as_string(s, object);

	const struct vtype *scalar = type->kind == SPEC_TYPE_STRING ? value_scalar_type(VT_CHAR, 1)
								    : forced_scalar(type, object);
	if (!scalar)
		return NULL;
	if (type->count) {
		struct ctype element = { .scalar = scalar,
					 .stars = type->kind == SPEC_TYPE_STRING };

		s->limits.string =
			MAX(s->limits.string,
			    type->kind == SPEC_TYPE_STRING ? 0 : type->count * scalar->size);
		return layout_array(s, element,
				    holds_pointer(b, object) && !object.is_symbol
					    ? layout_pointee(s->locator, object.place)
					    : object.place,
				    type->count);
	}

	struct place place = widened(b, object, scalar);
	if (type->kind == SPEC_TYPE_BITS) {
		node shifted = builder_with(
			b, OP_SHIFT_RIGHT, place_word(b, place, scalar->size * 8), type->bit_shift);

		place = place_in_word(b, builder_extend(b, shifted, type->bit_width, false));
	}
	return layout_scalar(s, scalar, place);
}

static struct shaper shaper_of(struct compiler *c)
{
	return (struct shaper){ .locator = c->resolver.current,
				.types = c->arena,
				.limits = c->limits,
				.lowering = &c->lowering,
				.guesses = LOWER_EACH_ELEMENT };
}

static const struct vtype *shape_value(struct compiler *c, struct object object,
				       const struct spec_type *type)
{
	struct shaper s = shaper_of(c);

	if (c->fields.n >= c->fields_that_fit)
		return layout_scalar(&s, value_scalar_type(VT_HEX, 1),
				     place_missing(&c->builder, VALUE_TOO_LARGE));
	if (type->kind != SPEC_TYPE_NONE)
		return shape_as(&s, object, type);
	if (object.is_symbol && !object.type.scalar)
		return layout_array(&s, ctype_plain(VT_HEX, 1), object.place, object.symbol_size);
	return layout_object(&s, object.type, object.place);
}

static enum value_status add_field(struct compiler *c, const char *key, const char *name,
				   const struct vtype *type, bool is_typed, size_t first_step)
{
	struct field field = { arena_strdup(c->arena, key), unique_name(c, name), type, is_typed };

	*ARENA_PUSH(c->arena, &c->fields) = field;
	*ARENA_PUSH(c->arena, &c->values) = lower_value(&c->lowering, first_step, &field);
	return c->values.at[c->values.n - 1].never;
}

static void add_object(struct compiler *c, const char *key, const char *name, struct object object)
{
	size_t first_step = c->builder.steps.n;

	if (!find_field(c, key, false) && c->fields.n < MAX_FIELDS)
		add_field(c, key, name, shape_value(c, object, &(struct spec_type){ 0 }), false,
			  first_step);
}

static struct outcome failed(struct compiler *c, const struct err *e)
{
	return (struct outcome){ VALUE_NOT_IN_SCOPE, arena_copy(c->arena, e, sizeof(*e)) };
}

static struct outcome add_all(struct compiler *c, bool locals)
{
	const struct site *site = c->request->site;
	struct arena *a = c->builder.arena;
	struct die_list variables = { 0 };
	struct object object;
	struct err e;

	for (size_t i = 0; site->marker && i < site->marker->n_args; i++) {
		struct expr arg = { EXPR_ARG, arena_printf(a, "$arg%zu", i + 1),
				    .number = (int64_t)i + 1 };

		if (resolve_expr(&c->resolver, &arg, &object, &e))
			add_object(c, arg.text, arg.text + 1, object);
	}
	if (site->marker && !locals)
		return (struct outcome){ 0 };
	if (!site->scopes.n && !site->marker) {
		if (module_dwarf(site->module, &e))
			err_set(&e, ERR_NOT_FOUND, "the debug info does not describe %s",
				site->func ? site->func : "that address");
		err_remedy(&e, "%s%s$arg1, $arg2... and $retval need no debug info", e.remedy,
			   *e.remedy ? "; " : "");
		return failed(c, &e);
	}

	resolve_visible(site, locals && !c->request->is_return, a, &variables);
	for (size_t i = 0; i < variables.n; i++) {
		const char *name = die_name(&variables.at[i]);

		name += *name == '&';
		add_object(c, name, name, resolve_variable(&c->resolver, &variables.at[i]));
	}
	return (struct outcome){ 0 };
}

/* All the results of a Go function that has several; else NULL. */
static const struct vtype *shape_go_results(struct compiler *c)
{
	const struct site *site = c->request->site;
	struct die_list results = { 0 };

	if (site->is_go && site->scopes.n && c->fields.n < c->fields_that_fit)
		results = convention_go_results(&site->scopes.at[0], c->builder.arena);
	if (results.n < 2)
		return NULL;

	struct shape_part *parts = arena_array(c->builder.arena, results.n, sizeof(*parts));
	for (size_t i = 0; i < results.n; i++)
		parts[i] = (struct shape_part){
			convention_go_result_name(&results, i, c->builder.arena),
			ctype_of(&results.at[i]),
			convention_go_result(&c->builder, site, &results.at[i])
		};
	struct shaper s = shaper_of(c);
	return layout_tuple(&s, parts, results.n);
}

static const struct vtype *shape_wanted(struct compiler *c, const struct spec_value *value,
					struct err *e)
{
	static const struct vtype comm = { VT_TEXT, COMM_SIZE };
	struct object object;

	if (value->expr->kind == EXPR_COMM) {
		builder_step(&c->builder, (struct step){ STEP_COMM, 0, COMM_SIZE, PROGRAM_NONE,
							 PROGRAM_NONE, PROGRAM_NONE });
		return &comm;
	}
	if (!resolve_expr(&c->resolver, value->expr, &object, e))
		return NULL;

	const struct vtype *type =
		value->expr->kind == EXPR_RETVAL && !value->type.text ? shape_go_results(c) : NULL;
	if (!type)
		type = shape_value(c, object, &value->type);
	if (!type) {
		err_set(e, ERR_NOT_FOUND, "'%s' is %s, which cannot be shown as :%s",
			value->expr->text, ctype_name(object.type, c->builder.arena),
			value->type.text);
		err_remedy(e, "leave the type out, and it is shown by its own");
	}
	return type;
}

static struct outcome add_wanted(struct compiler *c, const struct wanted *wanted)
{
	const struct spec_value *value = &wanted->value;
	const char *typed_key = spec_operand_key(value, c->builder.arena);
	const char *key = value->alias        ? value->alias
			  : wanted->is_hidden ? typed_key
					      : value->expr->text;
	size_t first_step = c->builder.steps.n;
	struct outcome outcome = { 0 };
	struct err e;

	if (value->expr->kind == EXPR_PARAMS || value->expr->kind == EXPR_VARS)
		return add_all(c, value->expr->kind == EXPR_VARS);

	const struct field *twin = find_field(c, key, false);
	if (twin && !wanted->is_hidden && !value->alias && value->type.text) {
		key = typed_key;
		twin = find_field(c, key, false);
	}
	if (twin)
		return (struct outcome){ c->values.at[twin - c->fields.at].never };

	const struct vtype *type = shape_wanted(c, value, &e);
	if (!type) {
		outcome = failed(c, &e);
		if (wanted->kind == WANTED_IF_THERE)
			return outcome;
		type = value_scalar_type(VT_HEX, 1);
		builder_copy(&c->builder, 0, 1, builder_missing(&c->builder, VALUE_NOT_IN_SCOPE));
	}
	outcome.never =
		add_field(c, key, value->alias ? value->alias : natural_name(c, value->expr), type,
			  value->type.kind != SPEC_TYPE_NONE, first_step);
	return outcome;
}

static struct outcome add_variable(struct compiler *c, const struct die *variable)
{
	add_object(c, "", "", resolve_variable(&c->resolver, variable));
	return (struct outcome){ c->values.at[c->values.n - 1].never };
}

static struct compiled compile_within(const struct compile_request *request,
				      struct shape_limits limits, size_t fields_that_fit,
				      struct arena *a)
{
	const struct wanted_list *wanted = request->wanted;
	struct arena scratch = { 0 };
	struct compiler *c = ARENA_NEW(&scratch, struct compiler);
	struct resolver *r = &c->resolver;
	struct compiled out = { .outcomes = arena_array(a, wanted->n, sizeof(*out.outcomes)) };

	*c = (struct compiler){ .request = request,
				.arena = a,
				.builder = { .arena = &scratch, .elf = request->site->module->elf },
				.lowering = { .builder = &c->builder,
					      .window = MIN(limits.string * 4, 1024),
					      .most_followed = 8 },
				.limits = limits,
				.fields_that_fit = fields_that_fit };
	*r = (struct resolver){ .is_return = request->is_return,
				.has_lost_result = request->has_lost_result,
				.lacks_second_word = request->lacks_second_word,
				.types = request->types,
				.current = &r->hit };
	variable_init(&r->hit, &c->builder, request->site, request->body, request->vaddr);
	if (limits.has_stand_ins && !request->is_return)
		stand_ins_offer(&c->lowering, &r->hit);
	r->entry = r->hit;
	/* An argument that is read after the prologue has no second companion to ask. */
	if (r->entry.evaluator.entry == ENTRY_BY_COMPANION)
		r->entry.evaluator.entry = ENTRY_UNKNOWN;

	for (size_t i = 0; i < wanted->n; i++) {
		out.outcomes[i] = wanted->at[i].variable ? add_variable(c, wanted->at[i].variable)
							 : add_wanted(c, &wanted->at[i]);
		if (!wanted->at[i].is_hidden)
			out.n_shown = c->fields.n;
	}
	for (size_t i = 0; i < c->builder.steps.n; i++) {
		const struct step *step = &c->builder.steps.at[i];
		node part = step->kind == STEP_COPY ? step->op : step->address;

		out.n_missing_parts += part != PROGRAM_NONE && builder_status(&c->builder, part);
	}

	struct locator *moving = request->is_return ? &r->entry : &r->hit;
	out.better_vaddr = moving->better_vaddr;
	out.is_plain = out.better_vaddr && variable_is_plain(moving);
	out.program = (struct program){ .fields = c->fields.at,
					.values = c->values.at,
					.n_fields = c->fields.n };
	lower_emit(&c->lowering, a, &out.program);
	builder_free(&c->builder);
	arena_free(&scratch);
	return out;
}

/* Gives up the least useful first: the text inside structs, then the ends of long values. */
static bool shrink(struct shape_limits *limits)
{
	if (limits->inner_string > 32)
		limits->inner_string /= 2;
	else if (limits->has_stand_ins)
		limits->has_stand_ins = false;
	else if (limits->inner_string)
		limits->inner_string = 0;
	else if (limits->aggregate > MAX(limits->string * 2, 64))
		limits->aggregate /= 2;
	else if (limits->string > 32)
		limits->string = limits->string * 3 / 4;
	else
		return false;
	return true;
}

struct compiled compile(const struct compile_request *request, struct arena *a)
{
	const struct kernel_limits *kernel =
		request->limits ? request->limits : &kernel_limits_usual;
	struct shape_limits limits = { .string = request->string_size,
				       .inner_string = request->string_size,
				       .aggregate = (uint32_t)kernel_limits_program_bytes(kernel),
				       .has_stand_ins = true };
	size_t fields_that_fit = SIZE_MAX;

	for (bool was_shrunk = false;; was_shrunk = true) {
		struct compiled out = compile_within(request, limits, fields_that_fit, a);

		out.was_shrunk = was_shrunk;
		if (kernel_limits_hold_program(kernel, &out.program,
					       request->site->module->elf->arch))
			return out;
		if (!shrink(&limits))
			fields_that_fit = MIN(fields_that_fit, out.program.n_fields) * 7 / 8;
	}
}
