#include "plan/plan.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/notice.h"
#include "base/progress.h"
#include "code/dropped_result.h"
#include "code/exits.h"
#include "code/folded.h"
#include "fetch/compile.h"
#include "fetch/expression.h"
#include "fetch/marker.h"
#include "fetch/pausing.h"
#include "fetch/variable.h"
#include "plan/kprobe.h"
#include "plan/parts.h"
#include "plan/readable.h"
#include "plan/sidestep.h"
#include "plan/traps.h"

#define DEFAULT_STRING_SIZE 256
#define DEFAULT_MAX_SITES 20000
#define MAX_EVENT_NAME (kernel_limits_usual.event_name - strlen("_100000"))
#define NO_WHOLE SIZE_MAX

struct planner {
	struct module *module;
	const struct spec *spec;
	const struct plan_options *options;
	struct arena *arena;
	struct bodies bodies;
	struct references references;
	struct site_list sites;
	struct wanted_list wanted;
	struct outcome *best; /* of each wanted value, over the sites so far */
	bool is_pinned;       /* a value names a register, the stack or $argN */
	bool has_after, was_shrunk;
	const char *wants_pause; /* the key of a value that is marked for lack of one, or NULL */
	struct strings refused, left_out; /* "NAME (why)" */
	struct err first_refusal;
};

static bool is_operand(const struct expr *expr, const char *text)
{
	bool is_as_string = expr->kind == EXPR_TYPED && expr->type.kind == SPEC_TYPE_STRING &&
			    !expr->type.count;

	return str_equal((is_as_string ? expr->of : expr)->text, text);
}

/* One byte more than the constant has shows that a string is longer. */
static size_t text_to_compare(enum expr_operator op, const struct expr *other)
{
	if (other->kind != EXPR_STRING)
		return other->kind == EXPR_INTEGER ? 0 : SIZE_MAX;

	size_t length = (size_t)other->number, literal = strcspn(other->name, "*?[\\");
	bool is_prefix = literal + 1 == length && other->name[literal] == '*';
	return op != OPERATOR_GLOB ? length + 1 : is_prefix ? literal : SIZE_MAX;
}

/* How many bytes of the string spelled `text` settle the condition; SIZE_MAX if it may take all. */
static size_t text_needed(const struct expr *expr, const char *text, bool is_truth)
{
	if (!expr || spec_is_constant(expr))
		return 0;
	if (is_operand(expr, text))
		return is_truth ? 0 : SIZE_MAX;
	if (spec_is_comparison(expr) && is_operand(expr->of, text))
		return text_to_compare(expr->op, expr->right);
	if (spec_is_comparison(expr) && is_operand(expr->right, text))
		return text_to_compare(expr->op, expr->of);

	size_t first = text_needed(expr->of, text, spec_is_logic(expr)),
	       second = text_needed(expr->right, text, spec_is_logic(expr)),
	       third = text_needed(expr->if_not, text, false);
	return expr->otherwise ? SIZE_MAX : MAX(first, MAX(second, third));
}

static bool is_length(const struct expr *expr)
{
	return expr->kind == EXPR_LENGTH;
}

/* The kernel fetches whole words, and a byte past what is kept. */
static uint32_t most_text(const struct planner *p, const struct expr *operand)
{
	size_t needed = text_needed(p->spec->condition, operand->text, true);

	return p->options->has_no_filter && needed < PLAN_MAX_STRING_SIZE &&
			       !spec_any_part(operand, is_length)
		       ? (uint32_t)round_up(needed + 1, 8) - 1
		       : 0;
}

/* Gives its index. With a `whole`, it is a fallback for that one; see struct wanted. */
static size_t want(struct planner *p, struct spec_value value, enum wanted_kind kind,
		   bool is_hidden, size_t whole)
{
	*ARENA_PUSH(p->arena, &p->wanted) = (struct wanted){
		.value = value,
		.kind = kind,
		.is_hidden = is_hidden,
		.is_fallback = whole != NO_WHOLE,
		.whole = whole,
		.most_text = is_hidden ? most_text(p, value.expr) : 0,
	};
	p->has_after |= spec_any_part(value.expr, spec_is_after);
	p->is_pinned |= spec_any_part(value.expr, resolve_names_machine_state);
	return p->wanted.n - 1;
}

/* Whether event/condition.c can compute it from its parts. */
static bool has_parts(const struct expr *expr)
{
	struct ctype ignored;

	if (expr->kind == EXPR_CAST)
		return expr->otherwise ||
		       (!expr->number && ctype_builtin(expr->name, arch_host(), &ignored));
	return spec_is_computed(expr) || expr->kind == EXPR_LENGTH ||
	       (expr->kind == EXPR_TYPED && has_parts(expr->of));
}

static bool names_alias(const struct spec *spec, const struct expr *expr)
{
	for (size_t i = 0; expr && expr->kind == EXPR_NAME && i < spec->values.n; i++)
		if (spec->values.at[i].alias && str_equal(spec->values.at[i].alias, expr->name))
			return true;
	return expr && (names_alias(spec, expr->of) || names_alias(spec, expr->right) ||
			names_alias(spec, expr->if_not));
}

static void want_operand(struct planner *p, const struct expr *expr, bool is_hidden, size_t whole);

static void want_parts(struct planner *p, const struct expr *expr, bool is_hidden, size_t whole)
{
	if (expr->otherwise)
		expr = expr->otherwise;
	want_operand(p, expr->of, is_hidden, whole);
	want_operand(p, expr->right, is_hidden, whole);
	want_operand(p, expr->if_not, is_hidden, whole);
	if (is_hidden && spec_is_comparison(expr) &&
	    (expr->of->kind == EXPR_STRING) != (expr->right->kind == EXPR_STRING))
		want(p,
		     (struct spec_value){ .expr = expr->of->kind == EXPR_STRING ? expr->right
										: expr->of },
		     WANTED_AS_TEXT, true, whole);
}

/* A part of a condition. The compiler takes as much of it as it can, since it knows the program's
 * types. What also names something that only a hit has, such as duration_ns, a context value or the
 * NAME of a value, is computed from its parts after the hit. So are comparisons, && and ||, which
 * may be unknown, and tests of bits, which the kernel's filter can do. */
static void want_operand(struct planner *p, const struct expr *expr, bool is_hidden, size_t whole)
{
	if (!expr || spec_is_constant(expr))
		return;
	if (is_hidden && spec_is_equality(expr))
		whole = want(p, (struct spec_value){ .expr = expr }, WANTED_AS_EQUALITY, true,
			     whole);
	if (spec_is_logic(expr) || spec_is_comparison(expr) || expr->op == OPERATOR_BIT_AND ||
	    (has_parts(expr) && names_alias(p->spec, expr))) {
		want_parts(p, expr, is_hidden, whole);
		return;
	}

	struct spec_value value = { .expr = expr->kind == EXPR_TYPED ? expr->of : expr,
				    .type = expr->type };
	bool is_name = value.expr->kind == EXPR_NAME,
	     is_optional = is_name || has_parts(expr) || !is_hidden || names_alias(p->spec, expr);
	size_t index =
		want(p, value, is_optional ? WANTED_IF_THERE : WANTED_BY_NAME, is_hidden, whole);

	if (has_parts(expr))
		want_parts(p, expr, is_hidden, index);
	else if (is_hidden && expr->kind == EXPR_NAME)
		want(p, value, WANTED_AS_CONSTANT, true, index);
}

/* A text that is no value, such as a --by key that names something else, is passed over. */
static void want_if_there(struct planner *p, const char *text)
{
	struct spec_value value;
	struct err ignored;

	if (!spec_parse_key(text, p->arena, &value, &ignored))
		return;
	if (has_parts(value.expr) && names_alias(p->spec, value.expr)) {
		want_parts(p, value.expr, false, NO_WHOLE);
		return;
	}

	size_t index = want(p, value, WANTED_IF_THERE, false, NO_WHOLE);
	if (has_parts(value.expr))
		want_parts(p, value.expr, false, index);
}

static void list_wanted(struct planner *p)
{
	const struct spec *spec = p->spec;
	const char *defaults = spec->place == SPEC_MARKER ? "$params" : p->options->default_values;

	for (size_t i = 0; i < spec->values.n; i++)
		want(p, spec->values.at[i], WANTED_BY_NAME, false, NO_WHOLE);
	if (!spec->values.n && defaults)
		for (char *rest = arena_strdup(p->arena, defaults), *word;
		     (word = strsep(&rest, " "));)
			want_if_there(p, word);
	for (size_t i = 0; i < p->options->extra_values.n; i++)
		want_if_there(p, p->options->extra_values.at[i]);
	want_operand(p, spec->condition, true, NO_WHOLE);
	p->best = arena_array(p->arena, p->wanted.n, sizeof(*p->best));
}

static bool is_result(const struct expr *expr)
{
	return expr->kind == EXPR_RETVAL;
}

static bool is_argument(const struct expr *expr)
{
	return expr->kind == EXPR_ARG;
}

static bool uses_result(const struct wanted_list *wanted)
{
	for (size_t i = 0; i < wanted->n; i++)
		if (spec_any_part(wanted->at[i].value.expr, is_result))
			return true;
	return false;
}

static bool loses_a_value(const struct compiled *before, const struct compiled *after, size_t n)
{
	for (size_t i = 0; i < n; i++)
		if (after->outcomes[i].never && !before->outcomes[i].never)
			return true;
	return false;
}

/* Compiles for the site, or for a later address that stands for it if more can be read there. */
static struct compiled compile_best(struct compile_request *request, bool may_move, bool is_pinned,
				    struct arena *a)
{
	struct compiled here = compile(request, a);
	uint64_t site_vaddr = request->vaddr;

	if (!may_move || !request->site->is_entry || here.better_vaddr <= site_vaddr)
		return here;

	request->vaddr = here.better_vaddr;
	struct compiled later = compile(request, a);
	/* Unoptimised code is probed where gdb and perf put their breakpoints. A register or $argN
	 * then needs a second probe at the entry, which must pay for itself. */
	if (is_pinned ? later.n_missing_parts < here.n_missing_parts &&
				!loses_a_value(&here, &later, request->wanted->n)
		      : later.n_missing_parts < here.n_missing_parts + here.is_plain)
		return later;
	request->vaddr = site_vaddr;
	return here;
}

static const char *identifier(const char *text, size_t length, struct arena *a)
{
	char *name = arena_printf(a, "%s%.*s", isdigit((unsigned char)*text) || !length ? "_" : "",
				  (int)length, text);

	for (char *at = name; *at; at++)
		if (!isalnum((unsigned char)*at))
			*at = '_';
	return name;
}

static const char *group_name(const struct planner *p, const struct site *site)
{
	const char *file = path_base(p->module->path);
	size_t length = 0;

	if (p->spec->group)
		return p->spec->group;
	if (p->module->kernel)
		return "probe";
	if (site->marker)
		return identifier(arena_printf(p->arena, "sdt_%s", site->marker->provider),
				  MAX_EVENT_NAME, p->arena);
	while (isalnum((unsigned char)file[length]) || file[length] == '_')
		length++;
	return arena_printf(p->arena, "probe_%.*s", (int)MIN(length, MAX_EVENT_NAME), file);
}

/* An event's name is an identifier, so what C++ and Rust spell with signs is put in words. */
static const char *in_words(const char *name, struct arena *a)
{
	static const char *const operators[][2] = {
		{ "()", "call" },        { "[]", "index" },
		{ "->", "arrow" },       { "=", "assign" },
		{ "==", "eq" },          { "!=", "ne" },
		{ "<", "lt" },           { ">", "gt" },
		{ "<=", "le" },          { ">=", "ge" },
		{ "<=>", "cmp" },        { "+", "plus" },
		{ "-", "minus" },        { "*", "star" },
		{ "/", "div" },          { "%", "mod" },
		{ "++", "inc" },         { "--", "dec" },
		{ "<<", "shl" },         { ">>", "shr" },
		{ "!", "not" },          { "&", "and" },
		{ "|", "or" },           { "^", "xor" },
		{ "+=", "plus_assign" }, { "-=", "minus_assign" },
	};
	const char *tag = strstr(name, "[abi:");

	if (tag)
		name = arena_strndup(a, name, (size_t)(tag - name));
	if (*name == '~')
		return arena_printf(a, "%s_dtor", name + 1);
	if (str_starts(name, "{closure") || str_starts(name, "{{closure"))
		return "closure";
	for (size_t i = 0; str_starts(name, "operator") && i < COUNT(operators); i++)
		if (str_equal(name + strlen("operator"), operators[i][0]))
			return arena_printf(a, "operator_%s", operators[i][1]);
	return name;
}

static const char *event_name(const struct planner *p, const struct site *site)
{
	const struct spec *spec = p->spec;
	const char *suffix = spec->place == SPEC_RETURN ? "__return" : "";
	const char *base = site->base_name ? in_words(site->base_name, p->arena) : NULL;

	if (spec->event)
		base = spec->event;
	else if (site->marker)
		base = site->marker->name;
	else if (!base || spec->place == SPEC_ADDRESS)
		base = arena_printf(p->arena, "abs_%" PRIx64, spec->offset);
	else if (spec->place == SPEC_LINE && spec->function && spec->line)
		suffix = arena_printf(p->arena, "_L%u", spec->line);
	if (spec->event && str_ends(base, suffix))
		suffix = "";

	size_t length = MIN(strlen(base), MAX_EVENT_NAME - strlen(suffix));
	return arena_printf(p->arena, "%s%s", identifier(base, length, p->arena), suffix);
}

static const char *site_label(const struct planner *p, const struct site *site)
{
	return site->func ? site->func : arena_printf(p->arena, "0x%" PRIx64, site->vaddr);
}

static void note_outcomes(struct planner *p, const struct outcome *outcomes, bool is_first)
{
	for (size_t i = 0; i < p->wanted.n; i++) {
		struct outcome *best = &p->best[i];

		if (is_first || (best->failure && !outcomes[i].failure) ||
		    (best->never && !outcomes[i].never))
			*best = outcomes[i];
	}
}

/* The instruction after one that cannot be probed stands for it if it is still the same line. */
static bool step_over(const struct body *body, struct site *site, struct arena *a)
{
	const struct body_insn *at = body_insn_at(body, site->vaddr);
	const struct body_insn *next =
		at && at->insn.unprobeable ? body_next_in_step(body, at) : NULL;
	struct site there;

	if (!next || at->insn.writes_memory)
		return false;
	site_at(site->module, next->vaddr, a, &there);
	if (!site->is_entry && there.line != site->line)
		return false;
	site->is_entry &= !at->insn.regs_written;
	site->vaddr = next->vaddr;
	site->view = 0;
	return true;
}

static bool has_many_functions(const struct site_list *sites)
{
	const char *first = sites->at[0].func;

	for (size_t i = 1; first && i < sites->n; i++)
		if (sites->at[i].func && !str_equal(first, sites->at[i].func))
			return true;
	return false;
}

static const struct call_arguments *find_calls(struct planner *p, const struct body *callee)
{
	const struct plan_options *options = p->options;
	struct module_list files = { 0 };

	if (options->list_files && !p->module->kernel)
		files = options->list_files(options->target);
	return call_arguments_find(&p->references, &p->bodies, callee, files, p->arena);
}

static bool plan_site(struct planner *p, struct site site, struct plan *plan,
		      struct outcome **outcomes, struct err *e)
{
	const struct plan_options *options = p->options;
	const struct body *body = body_around(&p->bodies, p->module, site.vaddr, e);
	bool is_return = p->spec->place == SPEC_RETURN, may_move = !site.is_exact && !site.marker;

	if (!body || (p->module->kernel && !kprobe_check_site(&site, is_return, e)))
		return false;
	/* A return finds its call by the goroutine, which x86-64 then kept in thread-local storage.
	 */
	if (is_return && site.is_go && p->module->elf->arch == &arch_x86_64 &&
	    !module_go_has_register_abi(p->module)) {
		err_format(e, ERR_UNSUPPORTED,
			   "%s was built with Go before 1.17, whose returns cannot be paired with "
			   "their calls",
			   p->module->path);
		return err_remedy(
			e, "probe the line of a return statement, or build it with a newer Go");
	}
	struct compile_request request = {
		.site = &site,
		.body = body,
		.wanted = &p->wanted,
		.vaddr = site.vaddr,
		.is_return = is_return,
		.has_lost_result = is_return && uses_result(&p->wanted) &&
				   (site.is_inlined || !dropped_result_is_kept(&p->bodies, body)),
		.lacks_second_word = is_return && uses_result(&p->wanted) &&
				     !dropped_result_keeps_second_word(&p->bodies, body),
		.may_pause = options->may_pause && !p->module->kernel,
		.limits = options->limits,
		.string_size = (uint32_t)(options->string_size ? options->string_size
							       : DEFAULT_STRING_SIZE),
		.types = options->types,
		.calls = is_return && p->has_after && !site.is_inlined ? find_calls(p, body) : NULL,
	};
	struct compiled compiled = compile_best(&request, may_move, p->is_pinned, p->arena);
	struct traps_request traps = {
		.site = &site,
		.all_sites = &p->sites,
		.body = body,
		.options = options,
		.exits = { .bodies = &p->bodies,
			   .references = &p->references,
			   .is_one_of_many = has_many_functions(&p->sites) },
		.vaddr = request.vaddr,
		.may_move = may_move,
	};

	*plan = (struct plan){
		.module = p->module,
		.spec = p->spec->text,
		.group = group_name(p, &site),
		.name = event_name(p, &site),
		.func = site.func,
		.file = site.file,
		.line = site.line,
		.shared_with = folded_others(p->module, body->entry, site.func, p->arena),
		.func_vaddr = body->entry,
		.vaddr = is_return && !site.is_inlined ? body->entry : request.vaddr,
		.is_inlined = is_return && site.is_inlined,
		.is_return = is_return,
		.is_go = site.is_go,
		.is_marker = site.marker != NULL,
		.program = compiled.program,
		.n_shown = compiled.n_shown,
		.condition = p->spec->condition_text,
		.condition_tree = p->spec->condition,
	};
	if (!traps_make(&traps, plan, p->arena, e))
		return may_move && !is_return && !p->is_pinned &&
		       step_over(body, &site, p->arena) && plan_site(p, site, plan, outcomes, e);
	if (p->module->kernel)
		kprobe_place_traps(plan);
	else if (!site.is_exact)
		sidestep_plan(plan, &p->bodies);
	if (request.may_pause && !options->has_exact_sites)
		sidestep_ahead_of_pause(body, plan);

	p->was_shrunk |= compiled.was_shrunk;
	if (!p->wants_pause && !options->may_pause && !p->module->kernel)
		p->wants_pause = pausing_first_marked(&compiled.program);
	if (!p->left_out.n)
		p->left_out = compiled.left_out;
	*outcomes = compiled.outcomes;
	return true;
}

struct read_trial {
	struct planner *planner;
	const struct wanted *wanted;
};

static bool can_read(void *trial, const struct site *site)
{
	struct planner *p = ((struct read_trial *)trial)->planner;
	const struct wanted *wanted = ((struct read_trial *)trial)->wanted;
	struct wanted alone = { .value = wanted->value, .kind = wanted->kind };
	struct wanted_list one = { .at = &alone, .n = 1 };
	struct err ignored;
	struct compile_request request = { .site = site,
					   .body = body_around(&p->bodies, p->module, site->vaddr,
							       &ignored),
					   .wanted = &one,
					   .vaddr = site->vaddr,
					   .string_size = DEFAULT_STRING_SIZE,
					   .types = p->options->types };
	struct arena scratch = { 0 };
	bool is_readable =
		request.body && !compile_best(&request, true, false, &scratch).outcomes[0].never;

	arena_free(&scratch);
	return is_readable;
}

/* The lines nearest to the first site at which the value can be read, or NULL. */
static const char *where_readable(struct planner *p, const struct wanted *wanted)
{
	struct readable_search search = { .from = &p->sites.at[0], .arena = p->arena };
	struct read_trial trial = { .planner = p, .wanted = wanted };
	struct strings places = { 0 };
	uint64_t lines[READABLE_MAX_LINES];
	size_t n = readable_lines(&search, can_read, &trial, lines);

	for (size_t i = 0; i < n; i++)
		*ARENA_PUSH(p->arena, &places) = arena_printf(
			p->arena, "%s:%" PRIu64, path_base(search.from->file), lines[i]);
	return n ? notice_list(&places, p->arena) : NULL;
}

static const char *advice(enum value_status status)
{
	switch (status) {
	case VALUE_NOT_IN_SCOPE:
		return "a return can show the function's arguments, globals and $retval; probe a "
		       "line for its locals";
	case VALUE_TOO_LARGE:
		return "a record holds about 2800 bytes; name fewer values or their members, or "
		       "add --pause";
	case VALUE_OUT_OF_REACH:
		return "the kernel can only follow up to 7 pointers that are in registers or "
		       "memory at the hit; probe an earlier line";
	case VALUE_UNSUPPORTED:
		return "vartap cannot tell its layout or its place; probe a line where the program "
		       "has "
		       "put it in a variable";
	default:
		return "no line of the function can read it; try its caller, or a build with less "
		       "optimisation";
	}
}

static bool check_wanted(struct planner *p, size_t index, struct err *e)
{
	const struct wanted *wanted = &p->wanted.at[index];
	const struct outcome *best = &p->best[index];

	if (!best->never || wanted->kind == WANTED_AS_EQUALITY ||
	    (wanted->kind == WANTED_IF_THERE && (best->failure || !wanted->is_hidden)))
		return true;
	if (best->never == VALUE_OPTIMIZED_OUT && module_dwarf(p->module, NULL) &&
	    !dwarf_check_locations(module_dwarf(p->module, NULL), e))
		return false;
	if (best->failure) {
		*e = *best->failure;
		/* The point was found, so this is no reason to look in other files. */
		e->kind = e->kind == ERR_NOT_FOUND ? ERR_UNREADABLE : e->kind;
		kprobe_explain_untyped(&p->sites.at[0], e);
	} else {
		err_set(e, ERR_UNREADABLE, "cannot read '%s' at %s: it %s%s",
			wanted->value.expr->text, p->spec->point,
			best->never == VALUE_NEEDS_PAUSE ? "" : "is ", value_reason(best->never));
		if (p->spec->place == SPEC_RETURN && p->sites.at[0].is_inlined &&
		    uses_result(&(struct wanted_list){ .at = &p->wanted.at[index], .n = 1 }))
			return err_remedy(e, "debug info does not say where an inlined copy leaves "
					     "its result; probe the caller's next line");
		if (p->sites.at[0].is_inlined && spec_any_part(wanted->value.expr, is_argument))
			return err_remedy(
				e, "an inlined copy is passed nothing, so it has no $argN; %s",
				p->sites.at[0].scopes.n ? "name the parameter"
							: "probe a function that it calls");
		if (p->module->kernel && best->never == VALUE_UNSUPPORTED &&
		    wanted->value.expr->kind == EXPR_NAME)
			return err_remedy(
				e, "the kernel does not give its type; write one, as in %s:u64",
				wanted->value.expr->text);
		err_remedy(e, "%s", advice(best->never));
	}

	const char *lines = e->kind == ERR_UNREADABLE ? where_readable(p, wanted) : NULL;
	if (!best->failure && pausing_lifts(best->never) && !p->options->may_pause &&
	    !p->module->kernel)
		return lines ? err_remedy(
				       e,
				       "--pause reads it here; without that, it can be read at %s",
				       lines)
			     : err_remedy(e,
					  "--pause reads it, by holding the thread for a moment");
	return lines ? err_remedy(e, "it can be read at %s", lines) : false;
}

static bool reads_all_values(struct planner *p, const struct site *site)
{
	struct outcome *outcomes;
	struct plan trial;
	struct err ignored;

	if (!plan_site(p, *site, &trial, &outcomes, &ignored))
		return false;
	for (size_t i = 0; i < p->wanted.n; i++)
		if (outcomes[i].never && !p->wanted.at[i].is_fallback &&
		    (!outcomes[i].failure || p->wanted.at[i].kind == WANTED_BY_NAME))
			return false;
	return true;
}

/* A part stands for the copies that only call it, and for those that have nothing to tell. */
static void add_part(struct planner *p, const struct site *part)
{
	struct first_half half = parts_first_half(part, &p->sites, &p->bodies);
	struct site_list kept = { 0 };

	if ((p->is_pinned && !half.keeps_arguments) || !reads_all_values(p, part))
		return;
	for (const struct site *site = p->sites.at; site < p->sites.at + p->sites.n; site++)
		if (!parts_is_all_of_copy(part, site, &p->bodies) &&
		    (!half.only_tests || !parts_belongs_to(part, site) ||
		     reads_all_values(p, site)))
			*ARENA_PUSH(p->arena, &kept) = *site;
	*ARENA_PUSH(p->arena, &kept) = *part;
	p->sites = kept;
}

static bool plan_sites(struct planner *p, struct plan_list *out, struct err *e)
{
	struct progress progress = { .what = "planning values in", .subject = p->module->path };
	struct site_list parts = { 0 };
	size_t first = out->n;

	if (p->options->needs_every_call && !p->module->kernel &&
	    (p->spec->place == SPEC_ENTRY || p->spec->place == SPEC_RETURN))
		parts_find(&p->sites, p->spec, p->arena, &parts);
	for (size_t i = 0; i < parts.n; i++)
		add_part(p, &parts.at[i]);
	for (size_t i = 0; i < p->sites.n; i++) {
		const struct site *site = &p->sites.at[i];
		struct outcome *outcomes = NULL;
		struct plan plan;

		progress_step(&progress, i, p->sites.n);
		if (i % SITES_PER_CACHE == SITES_PER_CACHE - 1)
			bodies_free(&p->bodies);
		if (plan_site(p, *site, &plan, &outcomes, e)) {
			note_outcomes(p, outcomes, out->n == first);
			*ARENA_PUSH(p->arena, out) = plan;
		} else {
			p->first_refusal = p->refused.n ? p->first_refusal : *e;
			*ARENA_PUSH(p->arena, &p->refused) =
				arena_printf(p->arena, "%s (%s)", site_label(p, site), e->cause);
		}
	}
	progress_end(&progress);
	if (out->n == first) {
		*e = p->first_refusal;
		return false;
	}
	if (p->options->needs_every_call && p->refused.n) {
		err_set(e, ERR_UNSAFE, "--open would miss the spans that end in %s",
			notice_list(&p->refused, p->arena));
		return err_remedy(e, "give --to a function that %s calls", p->spec->point);
	}
	for (size_t i = 0; i < p->wanted.n; i++)
		if (!check_wanted(p, i, e))
			return false;
	return true;
}

static void report_gaps(struct planner *p)
{
	const char *point = p->spec->point;

	if (p->spec->place == SPEC_RETURN && p->options->wants_uretprobes && !p->module->kernel)
		NOTICE_FEW(notice_warning,
			   "%s: a uretprobe replaces the return address, which breaks programs "
			   "that throw exceptions, switch stacks or move them",
			   point);
	if (p->refused.n)
		NOTICE_FEW(notice_warning,
			   "%s: %zu of %zu sites cannot be probed safely and are left out: %s",
			   point, p->refused.n, p->sites.n, notice_list(&p->refused, p->arena));
	if (p->left_out.n)
		NOTICE_FEW(notice_warning, "%s: the list of variables leaves out %s", point,
			   notice_list(&p->left_out, p->arena));
	if (p->wants_pause)
		NOTICE_FEW(notice, "%s: '%s' is marked, in whole or in part; --pause reads it",
			   point, p->wants_pause);
	if (p->was_shrunk)
		notice_verbose(
			"%s: long values are cut shorter than usual, to fit the kernel's record",
			point);
}

static bool find_sites(struct planner *p, struct err *e)
{
	size_t max_sites = p->options->max_sites ? p->options->max_sites : DEFAULT_MAX_SITES;
	struct site_options options = p->options->sites;

	options.decoded = &p->bodies;
	if (!site_find(p->module, p->spec, &options, p->arena, &p->sites, e))
		return false;
	if (p->sites.n <= max_sites)
		return true;
	err_set(e, ERR_UNSAFE, "%s has %zu sites, and the limit is %zu", p->spec->point, p->sites.n,
		max_sites);
	return err_remedy(e, "narrow the point, leave inlined copies out with --no-inlines, or "
			     "raise --max-probes");
}

bool plan_make(struct module *m, const struct spec *spec, const struct plan_options *options,
	       struct arena *a, struct plan_list *out, struct err *e)
{
	struct plan_options adapted = *options;
	struct planner p = { .module = m, .spec = spec, .options = &adapted, .arena = a };
	size_t first = out->n;

	if (m->kernel && !kprobe_adapt_options(m, spec, &adapted, e))
		return false;
	if (options->string_size >
	    (options->may_pause && !m->kernel ? PAUSING_MAX_STRING_SIZE : PLAN_MAX_STRING_SIZE)) {
		err_set(e, ERR_USAGE, "a string of %zu bytes does not fit %s", options->string_size,
			options->may_pause && !m->kernel ? "a pause" : "the kernel's record");
		return err_remedy(e, "--strsize takes up to %d, or 1M with --pause",
				  PLAN_MAX_STRING_SIZE);
	}
	list_wanted(&p);

	bool ok = find_sites(&p, e) && plan_sites(&p, out, e);
	if (ok)
		report_gaps(&p);
	else
		out->n = first;
	bodies_free(&p.bodies);
	call_sites_free_references(&p.references);
	return ok;
}

static bool is_markers_semaphore(const struct plan *plan, const struct trap *trap)
{
	struct elf *elf = plan->module->elf;
	struct arena scratch = { 0 };
	struct sdt_list markers = { 0 };
	struct err ignored;
	bool found = false;
	uint64_t offset;

	sdt_read(elf, &scratch, &markers, &ignored);
	for (size_t i = 0; i < markers.n; i++)
		found |= markers.at[i].vaddr == trap->vaddr &&
			 elf_vaddr_to_offset(elf, markers.at[i].semaphore_vaddr, &offset) &&
			 offset == trap->semaphore_offset;
	arena_free(&scratch);
	return found && plan->semaphore_needs_started ==
				marker_semaphore_is_shared(elf, trap->semaphore_offset);
}

bool plan_check(const struct plan *plan, struct bodies *cache, struct err *e)
{
	const struct elf *elf = plan->module->elf;

	for (size_t i = 0; i < plan->traps.n; i++) {
		const struct trap *trap = &plan->traps.at[i];
		const struct body *body = body_around(cache, plan->module, trap->vaddr, e);
		uint64_t offset;

		if (!body || !body_check(body, trap->vaddr, e))
			return false;
		/* A return probe anywhere but at an entry would overwrite a word that is no return
		 * address. */
		if (!elf_vaddr_to_offset(elf, trap->vaddr, &offset) ||
		    offset != trap->file_offset ||
		    (trap->is_kernel_return && trap->vaddr != body->entry) ||
		    (trap->semaphore_offset && !is_markers_semaphore(plan, trap)) ||
		    (trap->frame.size &&
		     (trap->frame.size != 8 || !program_fetch_is_sound(&trap->frame, elf->arch)))) {
			err_set(e, ERR_UNSAFE, "the plan for %s does not fit %s at 0x%" PRIx64,
				plan->name, plan->module->path, trap->vaddr);
			return err_remedy(e, "make the plan again from this build");
		}
	}
	return true;
}

enum value_status plan_variable_status(const struct site *site, const struct die *variable,
				       struct bodies *cache)
{
	struct err ignored;
	const struct body *body = body_around(cache, site->module, site->vaddr, &ignored);

	if (!body)
		return VALUE_UNSUPPORTED;

	struct wanted wanted = { .variable = variable };
	struct wanted_list one = { &wanted, 1, 1 };
	struct compile_request request = { .site = site,
					   .body = body,
					   .wanted = &one,
					   .vaddr = site->vaddr,
					   .string_size = DEFAULT_STRING_SIZE };
	struct arena scratch = { 0 };
	enum value_status status =
		compile_best(&request, !site->is_exact, false, &scratch).outcomes[0].never;

	arena_free(&scratch);
	return status;
}
