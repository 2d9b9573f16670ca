/* The fetch-argument compiler. It turns the values of a spec, at one site, into a program: what the
 * kernel fetches at each hit, and the steps that make typed values of it. Take
 *
 *     int charge(struct order *order)        vartap trace 'charge order->items[2].price*100'
 *
 * 1. expression.c walks the tree and gives each part a type and a place. expression_names.c finds
 *    `order` in the debug info; variable.c and dwarf_location.c say that it is in rdi here.
 *    expression_parts.c adds the offsets of members and indexes, and arithmetic.c applies C's
 *    rules. Each makes nodes of one graph, in builder.c:
 *
 *        sign_extend(load(load(rdi + 16) + 56, 4 bytes), 32) * 100
 *
 * 2. layout.c decides how an object of that type is shown, and adds steps that copy nodes into the
 *    value: here one step of 4 bytes. A struct gets steps for each member, and a string a step that
 *    looks for its NUL. content.h knows the types of libraries, such as std::vector.
 *
 * 3. lower.c replaces the loads with fetches that a uprobe can do, and marks those that it cannot:
 *
 *        +56(+16(%di))      the price
 *        +16(%di), %di      the pointers on the way, so that a null one is seen
 *
 * 4. If the fetches do not fit the kernel's record, all of this runs again with shorter strings.
 *
 * tracefs/packed.c writes the fetches to the kernel. At each hit, finish.c runs the operations that
 * are left, here the multiplication, and then the steps. A reader that can follow any pointer, such
 * as one with the thread stopped, skips 3 and 4: see compile_plain().
 *
 * This file runs those stages for each value, names the fields, and applies :TYPE and ranges. */
#include "fetch/compile.h"

#include <ctype.h>

#include "fetch/arithmetic.h"
#include "fetch/convention.h"
#include "fetch/expression.h"
#include "fetch/lookup.h"
#include "fetch/pausing.h"
#include "fetch/stand_ins.h"

#define MAX_FIELDS 256
#define MAX_NAME ((int)kernel_limits_usual.arg_name)
#define COMM_SIZE 16
/* Each pointer that is followed in vain costs the program a page fault for each word. */
#define USUAL_ELEMENTS 8
#define MAX_LIST_ELEMENTS 64
#define LEAST_STRING 32
#define LONGEST_INNER_STRING 4096 /* in a struct or a list, which may have hundreds */
#define FETCHED_STRING_IF_PAUSED 1024

struct compiler {
	const struct compile_request *request;
	struct arena *arena;
	struct builder builder;
	struct lowering *lowering; /* NULL for compile_plain() */
	const bool *stays_plain;   /* by field, or NULL */
	size_t n_chosen;
	struct resolver resolver;
	struct shape_limits limits;
	size_t fields_that_fit;
	struct strings left_out;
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
	       expr->kind != EXPR_MEMORY && expr->kind != EXPR_LENGTH &&
	       expr->kind != EXPR_SIZEOF && !spec_is_computed(expr))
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

/* :TYPE and ranges. Each of these gives NULL if the object cannot be shown in that way. */

static bool is_byte(struct ctype type)
{
	return ctype_is_char(type, true);
}

/* The bytes of a range, a container or an array of one-byte elements. */
static bool open_bytes(struct builder *b, struct object object, struct container *out)
{
	*out = (struct container){ .element = object.type, .count = object.count };
	if (!object.range && container_open(b, object.type, object.place, out))
		return is_byte(out->element);
	if (!object.range && ctype_kind(object.type) == CTYPE_ARRAY &&
	    ctype_count(object.type) != TYPE_UNKNOWN_COUNT) {
		out->element = ctype_target(object.type);
		out->count = builder_constant(b, ctype_count(object.type));
	} else if (!object.range) {
		return false;
	}
	if (!place_address(b, object.place, 0, &out->data))
		out->data = place_missing_reason(b, object.place);
	return is_byte(out->element);
}

static const struct vtype *shape_as_string(struct compiler *c, struct shaper *s,
					   struct object object)
{
	bool is_array = ctype_kind(object.type) == CTYPE_ARRAY;
	struct container bytes;
	uint64_t size = TYPE_UNKNOWN_COUNT;

	if (!is_array && open_bytes(&c->builder, object, &bytes)) {
		bytes.is_text = true;
		return layout_container(s, &bytes);
	}
	if (resolve_holds_pointer(&c->resolver, object))
		return layout_string(s, object.place, false);
	if (!object.is_untyped && (!is_array || !is_byte(ctype_target(object.type))))
		return NULL;
	if (!object.is_untyped)
		size = ctype_count(object.type);
	else if (object.symbol_size)
		size = object.symbol_size;
	return layout_text(s, object.place, size > 1 ? size : TYPE_UNKNOWN_COUNT);
}

/* :TYPE[N] */
static const struct vtype *shape_as_array(struct compiler *c, struct shaper *s,
					  struct object object, const struct spec_type *view)
{
	bool has_strings = view->kind == SPEC_TYPE_STRING;
	uint64_t size = 0;

	ctype_size(object.type, &size);

	const struct vtype *scalar =
		has_strings ? value_scalar_type(VT_CHAR, 1) : arithmetic_view_type(view, size);
	if (!scalar)
		return NULL;
	if (!has_strings)
		s->limits.string = MAX(s->limits.string, view->count * scalar->size);
	if (resolve_holds_pointer(&c->resolver, object) && !object.is_symbol)
		object.place = layout_pointee(s->locator, object.place);
	return layout_array(s, (struct ctype){ .scalar = scalar, .stars = has_strings },
			    object.place, view->count);
}

static const struct vtype *shape_as(struct compiler *c, struct shaper *s, struct object object,
				    const struct spec_type *view)
{
	struct container bytes;

	if (ctype_kind(object.type) == CTYPE_REFERENCE)
		object = (struct object){ .type = ctype_target(object.type),
					  .place = layout_pointee(s->locator, object.place) };
	if (ctype_kind(object.type) == CTYPE_STRUCT)
		object = resolve_content(&c->resolver, object);
	if (view->count)
		return shape_as_array(c, s, object, view);
	if (view->kind == SPEC_TYPE_STRING)
		return shape_as_string(c, s, object);
	if (view->kind == SPEC_TYPE_HEX_BYTES && open_bytes(&c->builder, object, &bytes))
		return layout_hex(s, bytes.data, bytes.count);
	if (view->kind == SPEC_TYPE_HEX_BYTES &&
	    (ctype_kind(object.type) == CTYPE_ARRAY || ctype_kind(object.type) == CTYPE_STRUCT))
		return NULL;
	return resolve_view(&c->resolver, object, view, &object)
		       ? layout_scalar(s, object.type.scalar, object.place)
		       : NULL;
}

static struct shape_limits plain_limits(const struct compile_request *request)
{
	return (struct shape_limits){ .string = request->string_size,
				      .inner_string =
					      MIN(request->string_size, LONGEST_INNER_STRING),
				      .aggregate = UINT32_MAX,
				      .elements = MAX_LIST_ELEMENTS };
}

/* That of the next field; NULL if it stays plain. */
static struct lowering *lowering_of(const struct compiler *c)
{
	return c->fields.n < c->n_chosen && c->stays_plain[c->fields.n] ? NULL : c->lowering;
}

static struct shaper shaper_of(struct compiler *c)
{
	struct shape_limits limits = lowering_of(c) ? c->limits : plain_limits(c->request);

	c->resolver.lowering = lowering_of(c);
	c->resolver.string_size = limits.string;
	return (struct shaper){ .locator = c->resolver.current,
				.types = c->arena,
				.limits = limits,
				.lowering = lowering_of(c),
				.guesses = LOWER_EACH_ELEMENT };
}

static const struct vtype *shape_object(struct compiler *c, struct shaper *s, struct object object,
					const struct spec_type *view)
{
	struct container elements;

	s->locator = c->resolver.current;
	if (view->kind != SPEC_TYPE_NONE)
		return shape_as(c, s, object, view);
	if (object.range) {
		open_bytes(&c->builder, object, &elements);
		elements.is_text = object.is_text;
		return layout_container(s, &elements);
	}
	/* The kernel's symbols have no sizes, and the address must not pass for the value. */
	if (object.is_symbol && !object.symbol_size && s->locator->site->module->kernel)
		return layout_object(s, ctype_plain(VT_HEX, 8),
				     place_missing(&c->builder, VALUE_UNSUPPORTED));
	if (object.is_symbol && !object.type.scalar)
		return layout_array(s, ctype_plain(VT_HEX, 1), object.place, object.symbol_size);
	return layout_object(s, object.type, object.place);
}

/* Whether a range can be copied in one piece, and needs no steps for each element. */
static bool is_one_piece(struct object range, const struct spec_type *view)
{
	if (range.is_scattered)
		return false;
	if (view->kind == SPEC_TYPE_NONE)
		return ctype_kind(range.type) == CTYPE_SCALAR;
	return is_byte(range.type) && !view->count &&
	       (view->kind == SPEC_TYPE_STRING || view->kind == SPEC_TYPE_HEX_BYTES);
}

/* How many elements of a range to lay out. */
static uint64_t list_room(const struct compiler *c, struct shape_limits limits,
			  const struct range_binding *range)
{
	uint64_t known, most = limits.elements * (uint64_t)(MAX_LIST_ELEMENTS / USUAL_ELEMENTS);

	if (range->range->kind == EXPR_LIST)
		return RESOLVE_LIST_ROOM;
	if (builder_is_constant(&c->builder, range->count, &known))
		return MIN(known, most);
	return ctype_kind(range->element_type) == CTYPE_SCALAR ? most / 2 : limits.elements;
}

static const struct vtype *shape_expr(struct compiler *c, struct shaper *s, const struct expr *expr,
				      const struct spec_type *view, struct err *e);

/* The list of what `expr` is for each element of `range`. */
static const struct vtype *shape_each(struct compiler *c, struct shaper *s, const struct expr *expr,
				      const struct spec_type *view, const struct expr *range,
				      struct err *e)
{
	struct range_binding binding = { .range = range, .outer = c->resolver.bindings };
	struct shape_limits limits = s->limits;
	const struct vtype *first = NULL, *type;
	size_t head = layout_begin_list(s);

	s->limits.string = MAX(MIN(limits.string / 4, LONGEST_INNER_STRING),
			       MIN(limits.string, LEAST_STRING / 2));
	s->limits.inner_string = MIN(limits.inner_string, s->limits.string);
	c->resolver.bindings = &binding;
	do {
		struct shaper before = *s;
		size_t n_steps = c->builder.steps.n;

		type = shape_expr(c, s, expr, view, e);
		first = first ? first : type;
		/* Once the limits of a value are reached, the list is cut there. */
		if (type && !value_types_equal(first, type)) {
			*s = before;
			c->builder.steps.n = n_steps;
			break;
		}
	} while (type && ++binding.element < list_room(c, limits, &binding));
	c->resolver.bindings = binding.outer;
	s->limits = limits;
	return type ? layout_end_list(s, head, builder_constant(&c->builder, 0), binding.count,
				      first)
		    : NULL;
}

static const struct vtype *fail_view(struct compiler *c, const struct expr *expr,
				     struct object object, const struct spec_type *view,
				     struct err *e)
{
	err_format(e, ERR_NOT_FOUND, "'%s' is %s, which cannot be shown as :%s", expr->text,
		   ctype_name(object.type, c->builder.arena), view->text);
	if (view->kind == SPEC_TYPE_HEX_BYTES)
		err_format_remedy(e, "take its bytes: ((char *)&%s)[0..sizeof(%s)]:hex", expr->text,
				  expr->text);
	else
		err_format_remedy(e, "leave the type out, and it is shown by its own");
	return NULL;
}

static const struct vtype *shape_expr(struct compiler *c, struct shaper *s, const struct expr *expr,
				      const struct spec_type *view, struct err *e)
{
	const struct expr *range = resolve_open_range(&c->resolver, expr);
	struct object object;

	if (range)
		return shape_each(c, s, expr, view, range, e);
	if (!resolve_expr(&c->resolver, expr, &object, e))
		return NULL;

	const struct spec_type *used =
		view->kind == SPEC_TYPE_NONE && object.view ? object.view : view;
	if (object.range && !is_one_piece(object, used))
		return shape_each(c, s, expr, view, object.range, e);

	const struct vtype *type = shape_object(c, s, object, used);
	return type ? type : fail_view(c, expr, object, used, e);
}

/* Fields. */

static const struct vtype *shape_missing(struct compiler *c, enum value_status status)
{
	builder_copy(&c->builder, 0, 1, builder_missing(&c->builder, status));
	return value_scalar_type(VT_HEX, 1);
}

static enum value_status add_field(struct compiler *c, const char *key, const char *name,
				   const struct vtype *type, bool is_typed, size_t first_step)
{
	struct lowering *lowering = lowering_of(c);

	if (lowering && c->fields.n >= c->fields_that_fit) {
		c->builder.steps.n = first_step;
		type = shape_missing(c, VALUE_TOO_LARGE);
	}

	struct field field = { .key = arena_strdup(c->arena, key),
			       .name = unique_name(c, name),
			       .type = type,
			       .is_typed = is_typed };
	*ARENA_PUSH(c->arena, &c->fields) = field;
	*ARENA_PUSH(c->arena, &c->values) =
		lowering ? lower_value(lowering, first_step, &field)
			 : builder_value(&c->builder, first_step, &field);
	return c->values.at[c->values.n - 1].never;
}

static enum value_status add_object(struct compiler *c, const char *key, const char *name,
				    struct object object)
{
	size_t first_step = c->builder.steps.n;
	struct shaper s = shaper_of(c);

	return add_field(c, key, name, shape_object(c, &s, object, &(struct spec_type){ 0 }), false,
			 first_step);
}

static void leave_out(struct compiler *c, const char *name, const char *why)
{
	*ARENA_PUSH(c->arena, &c->left_out) = arena_printf(c->arena, "%s (%s)", name, why);
}

/* Whether the spec gives this name to something else, as in n=count. */
static bool is_alias(const struct compiler *c, const char *name)
{
	const struct wanted_list *all = c->request->wanted;

	for (size_t i = 0; i < all->n; i++)
		if (all->at[i].value.alias && str_equal(all->at[i].value.alias, name))
			return !str_equal(all->at[i].value.expr->text, name);
	return false;
}

/* One of $params or $vars. */
static void add_listed(struct compiler *c, const char *name, struct object object)
{
	const char *key = is_alias(c, name) ? arena_printf(c->builder.arena, "(%s)", name) : name;

	if (find_field(c, key, false))
		return;
	if (c->fields.n < MAX_FIELDS)
		add_object(c, key, name + (*name == '$'), object);
	else
		leave_out(c, name,
			  arena_printf(c->arena, "an event has at most %d values", MAX_FIELDS));
}

static struct outcome failed(struct compiler *c, const struct err *e)
{
	return (struct outcome){ .never = VALUE_NOT_IN_SCOPE,
				 .failure = arena_copy(c->arena, e, sizeof(*e)) };
}

static struct outcome add_all(struct compiler *c, bool locals)
{
	const struct site *site = c->request->site;
	struct arena *a = c->builder.arena;
	struct die_list variables = { 0 }, shadowed = { 0 };
	struct object object;
	struct err e;

	for (size_t i = 0; site->marker && i < site->marker->n_args; i++) {
		struct expr arg = { .kind = EXPR_ARG,
				    .text = arena_printf(a, "$arg%zu", i + 1),
				    .number = (int64_t)i + 1 };

		if (resolve_expr(&c->resolver, &arg, &object, &e))
			add_listed(c, arg.text, object);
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

	resolve_visible(site, locals, a, &variables);
	for (size_t i = 0; i < variables.n; i++) {
		const struct die *variable = &variables.at[i];
		const char *name = die_name(variable) + (*die_name(variable) == '&');

		if (c->request->is_return && !resolve_is_parameter(variable))
			leave_out(c, name, "a return has only the parameters");
		else
			add_listed(c, name, resolve_variable(&c->resolver, variable));
	}
	lookup_locals(site, a, &shadowed);
	for (size_t i = 0; i < shadowed.n; i++)
		if (locals || resolve_is_parameter(&shadowed.at[i]))
			leave_out(c, die_name(&shadowed.at[i]),
				  "an inner variable of that name hides it");
	return (struct outcome){ 0 };
}

/* All the results of a Go function that has several; else NULL. */
static const struct vtype *shape_go_results(struct compiler *c)
{
	const struct site *site = c->request->site;
	struct die_list results = { 0 };

	if (site->is_go && site->scopes.n && !site->is_inlined)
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
	static const struct vtype comm = { .kind = VT_TEXT, .size = COMM_SIZE };
	struct shaper s = shaper_of(c);
	struct object object;

	if (value->expr->kind == EXPR_COMM) {
		builder_step(&c->builder, (struct step){ .kind = STEP_COMM,
							 .size = COMM_SIZE,
							 .op = PROGRAM_NONE,
							 .address = PROGRAM_NONE,
							 .count = PROGRAM_NONE });
		return &comm;
	}

	const struct vtype *results =
		value->expr->kind == EXPR_RETVAL && !value->type.text &&
				resolve_expr(&c->resolver, value->expr, &object, e)
			? shape_go_results(c)
			: NULL;
	if (spec_any_part(value->expr, spec_is_after))
		s.guesses = LOWER_ANY_GUESS;
	return results ? results : shape_expr(c, &s, value->expr, &value->type, e);
}

/* A pointer to bytes, or a word with no type, that is compared with a string. */
static void add_as_text(struct compiler *c, const struct expr *expr)
{
	const char *key = spec_text_key(expr, c->builder.arena);
	size_t first_step = c->builder.steps.n;
	struct object object;
	struct err ignored;

	if (find_field(c, key, false) || resolve_open_range(&c->resolver, expr) ||
	    !resolve_expr(&c->resolver, expr, &object, &ignored) || object.range || object.view)
		return;

	struct ctype target = ctype_target(object.type);
	if (object.is_untyped || (ctype_kind(object.type) == CTYPE_POINTER && is_byte(target) &&
				  !ctype_is_char(target, false))) {
		struct shaper s = shaper_of(c);

		add_field(c, key, "text", shape_as_string(c, &s, object), true, first_step);
	}
}

static void add_as_constant(struct compiler *c, const struct expr *name)
{
	const char *key = spec_constant_key(name, c->builder.arena);
	struct object object;

	if (!find_field(c, key, false) && resolve_constant(&c->resolver, name->text, &object))
		add_object(c, key, "constant", object);
}

static struct outcome add_as_equality(struct compiler *c, const struct expr *comparison)
{
	const char *key = spec_equality_key(comparison, c->builder.arena);
	struct object object;

	if (!resolve_interface_equality(&c->resolver, comparison, &object))
		return failed(c, &(struct err){ 0 });
	if (!find_field(c, key, false))
		add_object(c, key, "equality", object);
	return (struct outcome){ 0 };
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
	if (wanted->kind == WANTED_AS_EQUALITY)
		return add_as_equality(c, value->expr);
	if (wanted->kind == WANTED_AS_TEXT || wanted->kind == WANTED_AS_CONSTANT) {
		(wanted->kind == WANTED_AS_TEXT ? add_as_text : add_as_constant)(c, value->expr);
		return outcome;
	}

	const struct field *twin = find_field(c, key, false);
	if (twin && !wanted->is_hidden && !value->alias && value->type.text) {
		key = typed_key;
		twin = find_field(c, key, false);
	}
	if (twin)
		return (struct outcome){ .never = c->values.at[twin - c->fields.at].never };

	const struct vtype *type = shape_wanted(c, value, &e);
	struct object constant;
	if (!type) {
		c->builder.steps.n = first_step;
		/* Go's PACKAGE.NAME looks like a member. */
		if (value->expr->kind == EXPR_MEMBER &&
		    resolve_constant(&c->resolver, value->expr->text, &constant))
			return (struct outcome){ .never = add_object(c, key, value->expr->name,
								     constant) };
		outcome = failed(c, &e);
		if (wanted->kind == WANTED_IF_THERE)
			return outcome;
		type = shape_missing(c, VALUE_NOT_IN_SCOPE);
	}
	outcome.never =
		add_field(c, key, value->alias ? value->alias : natural_name(c, value->expr), type,
			  value->type.kind != SPEC_TYPE_NONE, first_step);
	return outcome;
}

static struct outcome add_any(struct compiler *c, const struct wanted *wanted,
			      const struct outcome *earlier)
{
	if (wanted->variable)
		return (struct outcome){ .never = add_object(c, "", "",
							     resolve_variable(&c->resolver,
									      wanted->variable)) };
	if (wanted->is_fallback && !earlier[wanted->whole].failure)
		return (struct outcome){ 0 };

	uint32_t usual = c->limits.string;
	c->limits.string = wanted->most_text ? MIN(wanted->most_text, usual) : usual;
	struct outcome outcome = add_wanted(c, wanted);
	c->limits.string = usual;
	return outcome;
}

static size_t count_missing_parts(const struct builder *b)
{
	size_t n = 0;

	for (size_t i = 0; i < b->steps.n; i++) {
		const struct step *step = &b->steps.at[i];
		node part = step->kind == STEP_COPY ? step->op : step->address;

		n += part != PROGRAM_NONE && builder_status(b, part);
	}
	return n;
}

/* What one try at compiling may use. */
struct allowance {
	struct shape_limits limits;
	size_t fields_that_fit;
	bool is_lowered;
	const bool *stays_plain;
	size_t n_chosen;
};

static struct compiled compile_within(const struct compile_request *request,
				      struct allowance allowance, struct arena *a)
{
	const struct wanted_list *wanted = request->wanted;
	struct arena scratch = { 0 };
	struct compiler *c = ARENA_NEW(&scratch, struct compiler);
	struct resolver *r = &c->resolver;
	struct lowering lowering = { .builder = &c->builder,
				     .window = MIN(allowance.limits.string * 4, 1024),
				     .most_followed = allowance.limits.elements * 2 };
	struct compiled out = { .outcomes = arena_array(a, wanted->n, sizeof(*out.outcomes)) };

	*c = (struct compiler){ .request = request,
				.arena = a,
				.builder = { .arena = &scratch, .elf = request->site->module->elf },
				.lowering = allowance.is_lowered ? &lowering : NULL,
				.stays_plain = allowance.stays_plain,
				.n_chosen = allowance.n_chosen,
				.limits = allowance.limits,
				.fields_that_fit = allowance.fields_that_fit };
	*r = (struct resolver){ .is_return = request->is_return,
				.has_lost_result = request->has_lost_result,
				.lacks_second_word = request->lacks_second_word,
				.types = request->types,
				.kept = a,
				.string_size = c->limits.string,
				.lowering = c->lowering,
				.calls = request->calls,
				.takes_any_stand_in = c->limits.has_stand_ins,
				.current = &r->hit };
	variable_init(&r->hit, &c->builder, request->site, request->body, request->vaddr);
	if (c->lowering && c->limits.has_stand_ins && !request->is_return)
		stand_ins_offer(c->lowering, &r->hit);
	r->entry = r->hit;
	/* An argument that is read after the prologue has no second companion to ask. */
	if (r->entry.evaluator.entry == ENTRY_BY_COMPANION)
		r->entry.evaluator.entry = ENTRY_UNKNOWN;

	for (size_t i = 0; i < wanted->n; i++) {
		out.outcomes[i] = add_any(c, &wanted->at[i], out.outcomes);
		if (!wanted->at[i].is_hidden)
			out.n_shown = c->fields.n;
	}

	struct locator *moving = request->is_return ? &r->entry : &r->hit;
	out.n_missing_parts = count_missing_parts(&c->builder);
	out.left_out = c->left_out;
	out.uses_guesses = lowering.has_guessed;
	out.better_vaddr = moving->better_vaddr;
	out.is_plain = out.better_vaddr && variable_is_plain(moving);
	out.program = (struct program){ .fields = c->fields.at,
					.values = c->values.at,
					.n_fields = c->fields.n };
	if (c->lowering)
		lower_emit(c->lowering, a, &out.program);
	else
		builder_emit(&c->builder, a, &out.program);
	if (c->lowering && request->is_return)
		program_label_entry_values(&out.program, &scratch);
	builder_free(&c->builder);
	arena_free(&scratch);
	return out;
}

/* Gives up the least useful first: the text inside structs, then the ends of long values. One that
 * is cut short is worth more than one that is lost, so the ways to reach a value go last. */
static bool shrink(struct shape_limits *limits, bool uses_guesses)
{
	if (limits->inner_string > LEAST_STRING)
		limits->inner_string /= 2;
	else if (uses_guesses && limits->string > 2 * LEAST_STRING)
		limits->string = limits->string * 3 / 4; /* NOLINT(bugprone-branch-clone) */
	else if (limits->inner_string)
		limits->inner_string = 0;
	else if (uses_guesses && limits->has_stand_ins)
		limits->has_stand_ins = false;
	else if (limits->aggregate > MAX(limits->string * 2, 64))
		limits->aggregate /= 2;
	else if (limits->string > LEAST_STRING)
		limits->string = limits->string * 3 / 4;
	else if (limits->elements > 1)
		limits->elements /= 2;
	else
		return false;
	return true;
}

static bool fits_a_record(const struct compile_request *request, const struct compiled *out)
{
	return kernel_limits_hold_program(request->limits ? request->limits : &kernel_limits_usual,
					  &out->program, request->site->module->elf->arch);
}

static struct compiled compile_to_fit(const struct compile_request *request,
				      const bool *stays_plain, size_t n_chosen, struct arena *a)
{
	/* Longer strings stay plain, and would only slow the search for what fits. */
	uint32_t string_size =
		request->may_pause && request->string_size > kernel_limits_usual.record_bytes
			? FETCHED_STRING_IF_PAUSED
			: request->string_size;
	const struct kernel_limits *kernel =
		request->limits ? request->limits : &kernel_limits_usual;
	struct allowance allowance = {
		.limits = { .string = string_size,
			    .inner_string = string_size,
			    .aggregate = (uint32_t)kernel_limits_program_bytes(kernel),
			    .elements = MIN(MAX(string_size / 32, USUAL_ELEMENTS),
					    MAX_LIST_ELEMENTS / 2),
			    .has_stand_ins = true },
		.fields_that_fit = SIZE_MAX,
		.is_lowered = true,
		.stays_plain = stays_plain,
		.n_chosen = n_chosen,
	};

	for (bool was_shrunk = false;; was_shrunk = true) {
		struct compiled out = compile_within(request, allowance, a);

		out.was_shrunk = was_shrunk;
		if (fits_a_record(request, &out))
			return out;
		if (!shrink(&allowance.limits, out.uses_guesses))
			allowance.fields_that_fit =
				MIN(allowance.fields_that_fit, out.program.n_fields) * 7 / 8;
	}
}

struct compiled compile_plain(const struct compile_request *request, struct arena *a)
{
	return compile_within(request, (struct allowance){ .limits = plain_limits(request) }, a);
}

struct compiled compile(const struct compile_request *request, struct arena *a)
{
	struct compiled out = compile_to_fit(request, NULL, 0, a);

	if (!request->may_pause)
		return out;

	struct arena scratch = { 0 };
	struct program plain = compile_plain(request, &scratch).program;
	const bool *stays_plain = pausing_choose(&out.program, &plain, &scratch);
	if (stays_plain)
		out = compile_to_fit(request, stays_plain, plain.n_fields, a);
	arena_free(&scratch);
	return out;
}
