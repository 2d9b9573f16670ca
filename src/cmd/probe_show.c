/* probe_show.c - vartap probe -F, -L and -V: functions, lines and variables. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/notice.h"
#include "base/sort.h"
#include "cmd/probe.h"
#include "code/address.h"
#include "demangle/demangle.h"
#include "dwarf/ranges.h"
#include "dwarf/scopes.h"
#include "dwarf/types.h"
#include "plan/kprobe.h"
#include "plan/readable.h"
#include "site/listing.h"
#include "site/source_text.h"

/* Vartap probe -F: the functions that a file's symbols name. */

#define DEFAULT_FILTER "!_*"

static const char *shown_name(const struct probe_context *c, const struct symbol *symbol,
			      struct arena *a)
{
	struct demangled demangled;
	const char *name = symbol->name;

	if (!c->args->run.plan.sites.no_demangle && demangle(name, a, &demangled))
		name = demangled.name;
	if (symbol->is_old_version && symbol->version)
		return arena_printf(a, "%s@%s", name, symbol->version);
	return name;
}

static void collect_names(struct probe_context *c, const struct symbol *all, size_t n,
			  const char *filter, struct strings *names)
{
	for (size_t i = 0; i < n; i++) {
		struct arena scratch = { 0 };

		if ((all[i].kind != SYMBOL_FUNCTION && all[i].kind != SYMBOL_IFUNC) ||
		    !*all[i].name)
			continue;

		const char *name = shown_name(c, &all[i], &scratch);
		if (probe_filter_matches(filter, (const char *const[]){ name, NULL }))
			*ARENA_PUSH(c->arena, names) =
				name == all[i].name ? name : arena_strdup(c->arena, name);
		arena_free(&scratch);
	}
}

bool probe_funcs(struct probe_context *c, struct err *e)
{
	const struct probe_args *args = c->args;
	/* The default would hide every mangled name. */
	const char *filter =
		args->run.plan.sites.no_demangle ? DEFAULT_FILTER "|_Z*|_R*" : DEFAULT_FILTER;
	struct strings names = { 0 };
	size_t n;

	if (*args->funcs && args->filter)
		filter = arena_printf(c->arena, "(%s)|(%s)", args->funcs, args->filter);
	else if (*args->funcs || args->filter)
		filter = args->filter ? args->filter : args->funcs;
	if (!probe_filter_check(filter, e))
		return false;

	struct module *m = probe_open_file(c, args->file, e);
	if (!m)
		return false;

	const struct symbol *all = symbols_all(module_symbols(m), &n);
	if (!n) {
		err_set(e, ERR_NOT_FOUND, "%s has no symbols", m->path);
		return err_remedy(e, "install its debug package, or name its debug file with "
				     "--debug-file");
	}
	collect_names(c, all, n, filter, &names);
	SORT_LIST(&names, sort_by_string);
	for (size_t i = 0; i < names.n; i++) {
		if (i && str_equal(names.at[i], names.at[i - 1]))
			continue;
		out_safe(&c->out, names.at[i]);
		out_char(&c->out, '\n');
	}
	return true;
}

/* Vartap probe -L: source lines, numbered where a probe can go. */

#define NO_END UINT32_MAX
#define LINES_AFTER 3 /* shown past the last one with code */
#define NUMBER_WIDTH 7

struct line_range {
	const char *place; /* FUNC[@SRC] or SRC */
	uint32_t first, last;
};

static bool take_number(const char **at, uint32_t *number)
{
	char *end;

	if (!isdigit((uint8_t) * *at))
		return false;

	uint64_t value = strtoull(*at, &end, 10);
	*at = end;
	*number = (uint32_t)value;
	return value <= INT32_MAX;
}

/* PLACE[:FIRST[+COUNT|-LAST]] */
static bool parse_range(const char *text, struct arena *a, struct line_range *out, struct err *e)
{
	const char *colon = strrchr(text, ':');

	*out = (struct line_range){ .place = text, .last = NO_END };
	if (!colon || !isdigit((uint8_t)colon[1]))
		return true;
	out->place = arena_strndup(a, text, (size_t)(colon - text));

	const char *at = colon + 1;
	bool ok = take_number(&at, &out->first);
	char sign = *at;
	if (ok && (sign == '+' || sign == '-')) {
		at++;
		ok = take_number(&at, &out->last) && out->last >= (sign == '+' ? 1 : out->first);
		if (sign == '+')
			out->last += out->first - 1;
	}
	if (ok && !*at)
		return true;
	err_set(e, ERR_USAGE, "'%s' is not a range of lines", colon + 1);
	return err_remedy(e, "write FIRST, FIRST+COUNT or FIRST-LAST, with the lower number first");
}

static void print_text(struct out *o, const char *text, struct arena *a)
{
	char *rest = arena_strdup(a, text);

	while (rest) {
		out_safe(o, strsep(&rest, "\t"));
		out_str(o, rest ? "\t" : "");
	}
}

static void print_heading(struct out *o, const struct listing *listing, const char *path,
			  uint32_t first)
{
	out_char(o, '<');
	if (listing->function) {
		out_safe(o, listing->function);
		out_char(o, '@');
	}
	out_safe(o, path);
	out_printf(o, ":%u>\n", first);
}

/* False if the range holds no line with code. */
static bool print_listing(struct probe_context *c, const struct module *m, struct listing *listing,
			  const struct line_range *range)
{
	uint64_t line = (uint64_t)listing->base + range->first;
	uint64_t last = (uint64_t)listing->base + range->last;
	const uint64_t *next = listing->lines.at, *end = next + listing->lines.n;
	struct source_text source = { .path = listing->path };
	struct err e;

	SORT_LIST(&listing->lines, sort_by_u64);
	while (next < end && *next < line)
		next++;
	if (next == end || *next > last)
		return false;
	if (!source_text_read(module_root(m), listing->path, c->args->run.plan.sites.source_prefix,
			      c->arena, &source, &e))
		notice("%s, so only the numbers are shown; -s names its folder", e.cause);
	print_heading(&c->out, listing, source.path, range->first);
	if (range->last == NO_END)
		last = end[-1] + LINES_AFTER;
	for (line = MAX(line, 1); line <= last && (line <= source.lines.n || next < end); line++) {
		if (line > source.lines.n)
			line = MAX(line, *next);
		if (line > last)
			break;
		if (next < end && *next == line)
			out_printf(&c->out, "%*" PRIu64, NUMBER_WIDTH, line - listing->base);
		else
			out_repeat(&c->out, ' ', NUMBER_WIDTH);
		if (line <= source.lines.n) {
			out_str(&c->out, "  ");
			print_text(&c->out, source.lines.at[line - 1], c->arena);
		}
		out_char(&c->out, '\n');
		while (next < end && *next <= line)
			next++;
	}
	return true;
}

static bool print_range(struct probe_context *c, const struct request *request, struct err *e)
{
	struct listing_list all = { 0 };
	struct line_range range;
	struct spec spec;
	bool any = false;

	/* A line number makes the spec's grammar decide between a function and a file. */
	if (!parse_range(request->text, c->arena, &range, e))
		return false;
	if (!spec_parse(arena_printf(c->arena, "%s:1", range.place), c->arena, &spec, e) ||
	    spec.place != SPEC_LINE || spec.event) {
		err_set(e, ERR_USAGE, "--line takes a function or a source file, not '%s'",
			range.place);
		return err_remedy(e, "write FUNC[@SRC][:FIRST[+COUNT|-LAST]] or SRC[:FIRST...]");
	}

	struct module *m = probe_open_file(c, request->file, e);
	if (!m || (m->kernel && !kprobe_check_point(m, &spec, e)) || !module_dwarf(m, e) ||
	    !(spec.function ? listing_of_functions(m, range.place, &c->args->run.plan.sites,
						   c->arena, &all, e)
			    : listing_of_files(m, spec.source, c->arena, &all, e)))
		return false;
	for (size_t i = 0; i < all.n; i++)
		any |= print_listing(c, m, &all.at[i], &range);
	if (any)
		return true;
	err_set(e, ERR_NOT_FOUND, "no line of %s has code", request->text);
	return err_remedy(e, "-L '%s' shows the lines that have", range.place);
}

bool probe_lines(struct probe_context *c, struct err *e)
{
	for (size_t i = 0; i < c->args->lines.n; i++)
		if (!print_range(c, &c->args->lines.at[i], e))
			return false;
	return true;
}

/* Vartap probe -V: the variables at a point, and whether each can be read. */

#define MAX_TYPE_DEPTH 16

struct variable_listing {
	struct probe_context *context;
	struct bodies *bodies;
	struct arena arena;
	struct site site;
	const char *function; /* out of line, around it */
	struct readable_search other_lines;
	const struct die *sought; /* the variable that they are searched for */
	bool is_return;
	struct hash seen; /* names: an inner variable hides an outer one */
	struct strings rows;
};

/* perf's spelling, which has no qualifiers and no space before a star. It shows arrays as
 * pointers, and every function alike; those are left as C has them. */
static const char *type_text(const struct die *variable, struct arena *a)
{
	struct die whole = types_of(variable), type = whole;
	char stars[MAX_TYPE_DEPTH + 1] = "";

	for (size_t i = 0, n = 0; i < MAX_TYPE_DEPTH; i++, type = types_of(&type)) {
		if (type.tag == DW_TAG_pointer_type && !die_name(&type))
			stars[n++] = '*';
		else if (type.tag != DW_TAG_const_type && type.tag != DW_TAG_volatile_type &&
			 type.tag != DW_TAG_restrict_type)
			break;
	}
	if (type.tag == DW_TAG_array_type || type.tag == DW_TAG_subroutine_type)
		return types_name(&whole, a);
	return arena_printf(a, "%s%s", types_name(&type, a), stars);
}

/* The variable is looked for anew: gcc puts an inlined copy's locals in a block of their own. */
static bool is_readable_at(void *listing, const struct site *other)
{
	struct variable_listing *v = listing;
	struct die origin = die_origin(v->sought);
	struct die_list visible = { 0 };
	struct arena scratch = { 0 };
	bool is_readable = false;

	for (size_t i = 0; i < other->scopes.n; i++)
		scopes_variables(&other->scopes.at[i], &scratch, &visible);
	for (size_t i = 0; i < visible.n && !is_readable; i++) {
		struct die candidate = die_origin(&visible.at[i]);

		is_readable = die_same(&candidate, &origin) &&
			      plan_variable_status(other, &visible.at[i], v->bodies) == VALUE_OK;
	}
	arena_free(&scratch);
	return is_readable;
}

static void print_other_lines(struct variable_listing *v, struct out *o, const struct die *variable,
			      const struct die *scope)
{
	uint64_t lines[READABLE_MAX_LINES];

	if (!scope)
		return;
	v->sought = variable;

	size_t n = readable_lines(&v->other_lines, is_readable_at, v, lines);
	sort(lines, n, sizeof(*lines), sort_by_u64);
	for (size_t i = 0; i < n; i++) {
		out_str(o, i ? ", " : " readable at ");
		out_safe(o, path_base(v->site.file));
		out_printf(o, ":%" PRIu64, lines[i]);
	}
}

static struct range_list live_ranges(struct variable_listing *v, const struct die *variable,
				     const struct die *scope)
{
	struct location_list locations = { 0 };
	struct range_list ranges = { 0 };
	struct attr constant;

	if (die_attr(variable, DW_AT_const_value, &constant))
		ranges_of(scope, &v->arena, &ranges);
	else
		ranges_locations(variable, DW_AT_location, &v->arena, &locations);
	for (size_t i = 0; i < locations.n; i++) {
		struct range range = locations.at[i].range;

		if (range.end == UINT64_MAX)
			ranges_of(scope, &v->arena, &ranges);
		else if (range.start < range.end)
			*ARENA_PUSH(&v->arena, &ranges) = range;
	}
	return ranges;
}

static void print_ranges(struct variable_listing *v, struct out *o, const struct die *variable,
			 const struct die *scope)
{
	struct range_list ranges = live_ranges(v, variable, scope);

	if (!ranges.n)
		return;
	out_str(o, "\t@<");
	out_safe(o, v->function);
	for (size_t i = 0; i < ranges.n; i++)
		out_printf(o, "%s%" PRId64 "-%" PRId64, i ? "," : "+[",
			   (int64_t)(ranges.at[i].start - v->site.func_vaddr),
			   (int64_t)(ranges.at[i].end - v->site.func_vaddr));
	out_str(o, "]>");
}

static bool is_wanted(const struct variable_listing *v, const char *name)
{
	const char *filter = v->context->args->filter;

	return !filter || probe_filter_matches(filter, (const char *const[]){ name, NULL });
}

/* `scope` is NULL for a global. */
static void add_variable(struct variable_listing *v, const struct die *variable,
			 const struct die *scope)
{
	const char *name = scope ? die_name(variable) : die_qualified_name(variable, &v->arena);
	bool with_range = v->context->args->range;
	struct out o = { 0 };

	if (!name || !is_wanted(v, name) || hash_get_str(&v->seen, name))
		return;
	*hash_put_str(&v->seen, name) = v;

	bool is_gone = v->is_return && scope && variable->tag != DW_TAG_formal_parameter;
	enum value_status status =
		is_gone ? VALUE_NOT_IN_SCOPE : plan_variable_status(&v->site, variable, v->bodies);
	if (with_range)
		out_str(&o, !scope ? "[EXT]\t" : status == VALUE_OK ? "[VAL]\t" : "[INV]\t");
	out_safe(&o, type_text(variable, &v->arena));
	out_char(&o, '\t');
	out_safe(&o, name);
	if (with_range && scope)
		print_ranges(v, &o, variable, scope);
	if (status != VALUE_OK) {
		out_printf(&o, "\t<%s>", value_reason(status));
		print_other_lines(v, &o, variable, scope);
	}
	*ARENA_PUSH(&v->arena, &v->rows) = out_take(&o, &v->arena);
}

static void add_variables(struct variable_listing *v)
{
	const struct die *function = site_innermost_function(&v->site.scopes);
	struct die_list variables = { 0 };
	struct die root;

	for (size_t i = v->site.scopes.n; function && i-- && &v->site.scopes.at[i] >= function;) {
		variables.n = 0;
		scopes_variables(&v->site.scopes.at[i], &v->arena, &variables);
		for (size_t j = 0; j < variables.n; j++)
			add_variable(v, &variables.at[j], &v->site.scopes.at[i]);
	}

	struct dwarf *dw = v->context->args->externs ? module_dwarf(v->site.module, NULL) : NULL;
	if (!dw || !dwarf_unit_at(dw, v->site.vaddr, &root))
		return;
	variables.n = 0;
	scopes_unit_variables(&root, &v->arena, &variables);
	for (size_t i = 0; i < variables.n; i++)
		add_variable(v, &variables.at[i], NULL);
}

static void add_marker_arguments(struct variable_listing *v)
{
	static const enum value_status statuses[SDT_SYMBOL_ADDRESS + 1] = {
		[SDT_UNKNOWN] = VALUE_UNSUPPORTED,
		[SDT_VECTOR_REGISTER] = VALUE_VECTOR_REGISTER,
		[SDT_THREAD_LOCAL] = VALUE_THREAD_LOCAL,
	};

	for (size_t i = 0; v->site.marker && i < v->site.marker->n_args; i++) {
		const struct sdt_arg *arg = &v->site.marker->args[i];
		const char *name = arena_printf(&v->arena, "$arg%zu", i + 1);
		const char *letter = arg->is_float ? "f" : arg->is_signed ? "s" : "u";
		const char *row = arena_printf(&v->arena, "%s%u\t%s", letter, arg->size * 8u, name);

		if (statuses[arg->operand] != VALUE_OK)
			row = arena_printf(&v->arena, "%s\t<%s>", row,
					   value_reason(statuses[arg->operand]));
		if (is_wanted(v, name))
			*ARENA_PUSH(&v->arena, &v->rows) = row;
	}
}

static const char *function_around(struct variable_listing *v)
{
	const struct symbol *symbol = address_symbol(v->site.module, v->site.vaddr);
	const char *name =
		v->site.scopes.n ? die_qualified_name(v->site.scopes.at, &v->arena) : NULL;

	if (symbol && v->context->args->run.plan.sites.no_demangle)
		return symbol->name;
	return name ? name : v->site.func ? v->site.func : "";
}

static void print_site(struct probe_context *c, const struct site *site, bool is_return,
		       struct bodies *bodies)
{
	struct variable_listing v = {
		.context = c, .bodies = bodies, .site = *site, .is_return = is_return
	};

	v.other_lines = (struct readable_search){ .from = &v.site,
						  .arena = &v.arena,
						  .skips_own_line = true };
	v.function = function_around(&v);
	add_marker_arguments(&v);
	add_variables(&v);
	SORT_LIST(&v.rows, sort_by_string);
	out_str(&c->out, "\t@<");
	out_safe(&c->out, v.function);
	out_printf(&c->out, "%+" PRId64 ">\n", (int64_t)(site->vaddr - site->func_vaddr));
	for (size_t i = 0; i < v.rows.n; i++)
		out_printf(&c->out, "\t\t%s\n", v.rows.at[i]);
	if (!v.rows.n)
		out_str(&c->out, "\t\t(No matched variables)\n");
	hash_free(&v.seen);
	arena_free(&v.arena);
}

static bool check_debug_info(struct module *m, const struct spec *spec,
			     const struct site_list *sites, struct err *e)
{
	for (size_t i = 0; i < sites->n; i++)
		if (sites->at[i].scopes.n || sites->at[i].marker)
			return true;

	struct dwarf *dw = module_dwarf(m, e);
	if (!dw)
		return false;
	err_set(e, ERR_NOT_FOUND, "the debug info of %s does not describe %s", m->path,
		spec->point);
	if (dwarf_damage(dw))
		return err_remedy(e, "%s", dwarf_damage(dw));
	err_remedy(e, "compile its source with -g, or read $arg1, $arg2 and $retval");
	kprobe_explain_untyped(&sites->at[0], e);
	return false;
}

static bool print_point(struct probe_context *c, const struct request *request,
			struct bodies *bodies, struct err *e)
{
	struct site_options options = c->args->run.plan.sites;
	struct site_list sites = { 0 };
	struct spec spec;

	if (!spec_parse(request->text, c->arena, &spec, e))
		return false;
	if (spec.values.n || spec.condition) {
		err_set(e, ERR_USAGE, "--vars takes a point, with no values or condition");
		return err_remedy(e, "try: -V '%s'", spec.point);
	}

	struct module *m = probe_open_file(c, request->file, e);
	if (!m || (m->kernel && !kprobe_check_point(m, &spec, e)) ||
	    !site_find(m, &spec, &options, c->arena, &sites, e) ||
	    !check_debug_info(m, &spec, &sites, e))
		return false;
	out_printf(&c->out, "Available variables at %s", spec.source && !spec.function ? "@" : "");
	out_safe(&c->out, spec.point);
	out_char(&c->out, '\n');
	for (size_t i = 0; i < sites.n; i++)
		print_site(c, &sites.at[i], spec.place == SPEC_RETURN, bodies);

	struct dwarf *dw = module_dwarf(m, NULL);
	if (dw && dwarf_damage(dw))
		notice_warning("variables may be missing: %s", dwarf_damage(dw));
	return true;
}

bool probe_vars(struct probe_context *c, struct err *e)
{
	struct bodies bodies = { 0 };
	bool ok = !c->args->filter || probe_filter_check(c->args->filter, e);

	for (size_t i = 0; ok && i < c->args->vars.n; i++)
		ok = print_point(c, &c->args->vars.at[i], &bodies, e);
	bodies_free(&bodies);
	return ok;
}
