#include "dwarf/scopes.h"

#include "base/sort.h"
#include "dwarf/private.h"

#define MAX_DEPTH 200

static bool is_inner_scope(const struct die *die)
{
	return die->tag == DW_TAG_lexical_block || die->tag == DW_TAG_inlined_subroutine ||
	       die->tag == DW_TAG_try_block || die->tag == DW_TAG_catch_block;
}

static const struct span_list *functions_of(struct dwarf_unit *unit)
{
	struct dwarf_unit_private *p = unit->private;

	if (p->has_functions)
		return &p->functions;
	p->has_functions = true;
	struct tree_walk walk = tree_walk_from(&p->root);
	for (struct die die; tree_next(&walk, &die);)
		if (die.tag == DW_TAG_subprogram && die.abbrev->has_addresses)
			spans_add_entry(&p->functions, &unit->dwarf->arena, &die, die.offset);
	spans_sort(&p->functions);
	return &p->functions;
}

/* Gives whether any scope under `scope` covers `vaddr`. A block that states no addresses may
 * still hold one that does. `passed` keeps damaged sibling links from repeating the work. */
static bool descend(const struct die *scope, uint64_t vaddr, int depth, uint64_t *passed,
		    struct arena *a, struct die_list *out)
{
	struct die child;

	DIE_EACH_CHILD(child, scope)
	{
		if (child.offset <= *passed || depth == MAX_DEPTH)
			break;
		*passed = child.offset;
		bool is_placed = child.abbrev->has_addresses;
		if (!is_inner_scope(&child) || (is_placed && !ranges_cover(&child, vaddr)))
			continue;
		*ARENA_PUSH(a, out) = child;
		if (descend(&child, vaddr, depth + 1, passed, a, out) || is_placed)
			return true;
		out->n--;
	}
	return false;
}

bool scopes_at(struct dwarf *dw, uint64_t vaddr, struct arena *a, struct die_list *out)
{
	struct die root, function;
	uint64_t passed = 0;

	if (!dwarf_unit_at(dw, vaddr, &root))
		return false;
	const struct span *span = spans_find(functions_of(root.unit), vaddr);
	if (!span || !tree_entry_at(root.unit, span->value, &function))
		return false;
	*ARENA_PUSH(a, out) = function;
	descend(&function, vaddr, 0, &passed, a, out);
	return true;
}

void scopes_around(const struct die *scope, struct arena *a, struct die_list *out)
{
	size_t first = out->n;
	struct die die = *scope;

	*ARENA_PUSH(a, out) = die;
	while (die.tag != DW_TAG_subprogram && die_parent(&die, &die))
		if (die.tag == DW_TAG_subprogram || is_inner_scope(&die))
			*ARENA_PUSH(a, out) = die;
	for (size_t last = out->n - 1; first < last; first++, last--) {
		die = out->at[first];
		out->at[first] = out->at[last];
		out->at[last] = die;
	}
}

static void add_local(const struct die *die, struct arena *a, struct die_list *out)
{
	if (die->tag != DW_TAG_formal_parameter && die->tag != DW_TAG_variable)
		return;
	/* A local `extern` would hide the global that it stands for. */
	struct die origin = die_origin(die);
	if (die_name(die) && !die_flag(&origin, DW_AT_declaration))
		*ARENA_PUSH(a, out) = *die;
}

static int parameters_first(const void *a, const void *b)
{
	return COMPARE(((const struct die *)a)->tag == DW_TAG_variable,
		       ((const struct die *)b)->tag == DW_TAG_variable);
}

static void add_locals(const struct die *scope, struct arena *a, struct die_list *out)
{
	size_t first = out->n;
	struct die child, member;

	DIE_EACH_CHILD(child, scope)
	{
		add_local(&child, a, out);
		if (child.tag != DW_TAG_GNU_formal_parameter_pack)
			continue;
		DIE_EACH_CHILD(member, &child)
		add_local(&member, a, out);
	}
	/* clang lists static variables before the parameters. */
	if (out->n > first)
		sort(out->at + first, out->n - first, sizeof(*out->at), parameters_first);
}

static bool has_value(const struct die *variable)
{
	struct attr attr;

	return die_attr(variable, DW_AT_location, &attr) ||
	       die_attr(variable, DW_AT_const_value, &attr);
}

void scopes_variables(const struct die *scope, struct arena *a, struct die_list *out)
{
	struct die origin = die_origin(scope);

	/* The locations of an origin that has code are right for that code alone. */
	if (die_same(&origin, scope) || origin.abbrev->has_addresses) {
		add_locals(scope, a, out);
		return;
	}
	struct die_list declared = { 0 }, present = { 0 };
	struct arena scratch = { 0 };
	struct hash places = { 0 }, names = { 0 };

	add_locals(&origin, &scratch, &declared);
	add_locals(scope, &scratch, &present);
	for (size_t i = 0; i < declared.n; i++) {
		*die_slot(&places, &declared.at[i]) = &declared.at[i];
		*hash_put_str(&names, die_name(&declared.at[i])) = &declared.at[i];
	}
	size_t n_extra = 0;
	for (size_t i = 0; i < present.n; i++) {
		struct die source = die_origin(&present.at[i]),
			   *place = *die_slot(&places, &source);

		/* Link-time optimisation merges the units' copies of an inline function, so a
		 * scope's origin may lie in one of them and its variables' in another. */
		if (!place && source.unit != origin.unit)
			place = hash_get_str(&names, die_name(&present.at[i]));
		if (!place)
			present.at[n_extra++] = present.at[i];
		else if (die_same(place, &source) || !has_value(place))
			*place = present.at[i];
	}
	for (size_t i = 0; i < declared.n + n_extra; i++)
		*ARENA_PUSH(a, out) = i < declared.n ? declared.at[i] : present.at[i - declared.n];
	hash_free(&places);
	hash_free(&names);
	arena_free(&scratch);
}

struct globals {
	struct arena scratch;
	struct die_list variables;
	struct hash seen;     /* the units and namespaces */
	struct hash replaced; /* the entries that another one completes */
	struct hash defined;  /* by name */
};

static void find_globals(struct globals *g, const struct die *top)
{
	struct die_list scopes = { 0 };

	*ARENA_PUSH(&g->scratch, &scopes) = *top;
	for (size_t i = 0; i < scopes.n; i++) {
		struct die scope = scopes.at[i], child, imported;
		void **seen = die_slot(&g->seen, &scope);

		if (*seen)
			continue;
		*seen = g;
		DIE_EACH_CHILD(child, &scope)
		{
			if (child.tag == DW_TAG_variable && die_name(&child))
				*ARENA_PUSH(&g->scratch, &g->variables) = child;
			else if (child.tag == DW_TAG_namespace || child.tag == DW_TAG_module)
				*ARENA_PUSH(&g->scratch, &scopes) = child;
			else if (child.tag == DW_TAG_imported_unit &&
				 die_ref(&child, DW_AT_import, &imported))
				*ARENA_PUSH(&g->scratch, &scopes) = imported;
		}
	}
}

/* A definition need not point to its declaration. */
static bool is_defined_by_name(struct globals *g, const struct die *declaration)
{
	const struct die *definition = hash_get_str(&g->defined, die_name(declaration));

	return definition && str_equal(die_qualified_name(definition, &g->scratch),
				       die_qualified_name(declaration, &g->scratch));
}

void scopes_unit_variables(const struct die *root, struct arena *a, struct die_list *out)
{
	struct globals g = { 0 };

	find_globals(&g, root);
	for (size_t i = 0; i < g.variables.n; i++) {
		struct die origin = g.variables.at[i];

		if (!die_flag(&origin, DW_AT_declaration))
			*hash_put_str(&g.defined, die_name(&origin)) = &g.variables.at[i];
		for (int hops = 0; hops < MAX_ORIGIN_HOPS && die_step_to_origin(&origin, &origin);
		     hops++)
			*die_slot(&g.replaced, &origin) = &g;
	}
	for (size_t i = 0; i < g.variables.n; i++) {
		const struct die *variable = &g.variables.at[i];

		if (!*die_slot(&g.replaced, variable) &&
		    !(die_flag(variable, DW_AT_declaration) && is_defined_by_name(&g, variable)))
			*ARENA_PUSH(a, out) = *variable;
	}
	hash_free(&g.seen);
	hash_free(&g.replaced);
	hash_free(&g.defined);
	arena_free(&g.scratch);
}

void scopes_unit_functions(const struct die *root, struct arena *a, struct die_list *out)
{
	if (!root->unit)
		return;
	struct tree_walk walk = tree_walk_from(root);
	for (struct die die; tree_next(&walk, &die);)
		if ((die.tag == DW_TAG_subprogram || die.tag == DW_TAG_inlined_subroutine) &&
		    ranges_has_code(&die))
			*ARENA_PUSH(a, out) = die;
}

/* DWARF 5 renamed what was GNU's. */
static bool either_attr(const struct die *die, unsigned name, unsigned gnu_name, struct attr *out)
{
	return die_own_attr(die, name, out) || die_own_attr(die, gnu_name, out);
}

bool scopes_call_site(const struct die *die, struct call_site *out)
{
	struct attr attr;

	if (die->tag != DW_TAG_call_site && die->tag != DW_TAG_GNU_call_site)
		return false;
	*out = (struct call_site){
		.die = *die,
		.is_tail_call =
			die_flag(die, DW_AT_call_tail_call) || die_flag(die, DW_AT_GNU_tail_call),
	};
	if (either_attr(die, DW_AT_call_origin, DW_AT_abstract_origin, &attr))
		die_follow(&attr, &out->callee);
	/* gcc gives the address after the instruction; for a jump, clang gives its start. */
	if (either_attr(die, DW_AT_call_return_pc, DW_AT_low_pc, &attr))
		out->vaddr = attr.number - 1;
	else if (die_own_attr(die, DW_AT_call_pc, &attr))
		out->vaddr = attr.number;
	return true;
}

bool scopes_call_argument(const struct call_site *call, const struct die *parameter,
			  struct attr *value)
{
	struct die child, described;
	struct attr reference;

	DIE_EACH_CHILD(child, &call->die)
	{
		if (either_attr(&child, DW_AT_call_parameter, DW_AT_abstract_origin, &reference) &&
		    die_follow(&reference, &described) && die_same(&described, parameter))
			return either_attr(&child, DW_AT_call_value, DW_AT_GNU_call_site_value,
					   value);
	}
	return false;
}

void scopes_unit_calls(const struct die *function, struct arena *a, struct call_site_list *out)
{
	struct die root = *function;
	struct call_site call;

	while (die_parent(&root, &root))
		continue;

	struct tree_walk walk = tree_walk_from(&root);
	for (struct die die; tree_next(&walk, &die);)
		if (scopes_call_site(&die, &call) && die_same(&call.callee, function))
			*ARENA_PUSH(a, out) = call;
}
