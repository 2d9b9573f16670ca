#include "fetch/expression.h"

#include <inttypes.h>

#include "base/file.h"
#include "base/suggest.h"
#include "dwarf/expr.h"
#include "dwarf/lines.h"
#include "dwarf/scopes.h"
#include "dwarf/search.h"
#include "fetch/containers.h"
#include "fetch/convention.h"
#include "fetch/convention_rust.h"
#include "fetch/ctype.h"
#include "fetch/variable.h"
#include "site/site.h"

/* Finds what a name means at one site: a variable, a symbol or a type. */

#define MAX_TYPE_CANDIDATES 64

static bool is_function(const struct die *scope)
{
	return scope->tag == DW_TAG_subprogram || scope->tag == DW_TAG_inlined_subroutine;
}

static bool is_listed(const struct die_list *list, const char *name)
{
	for (size_t i = 0; i < list->n; i++)
		if (str_equal(die_name(&list->at[i]), name))
			return true;
	return false;
}

/* A function's entry may also be the start of a block, as of a loop with its counter. */
static struct die_list scopes_of(const struct site *site, struct arena *a)
{
	struct die_list all = { 0 };
	size_t n = 1;

	if (!site->is_entry || site->scopes.n != 1 ||
	    !scopes_at(site->scopes.at[0].unit->dwarf, site->vaddr, a, &all) ||
	    !die_same(&all.at[0], &site->scopes.at[0]) || !site->is_exact)
		return site->scopes;
	while (n < all.n && !is_function(&all.at[n]))
		n++;
	all.n = n;
	return all;
}

/* Innermost first, up to the function: an inlined copy does not see its caller's variables. */
static struct die_list lookup_locals(const struct site *site, struct arena *a)
{
	struct die_list scopes = scopes_of(site, a), found = { 0 };

	for (size_t i = scopes.n; i--;) {
		struct die_list declared = { 0 };

		scopes_variables(&scopes.at[i], a, &declared);
		for (size_t j = 0; j < declared.n; j++)
			if (die_name(&declared.at[j]) &&
			    !is_listed(&found, die_name(&declared.at[j])))
				*ARENA_PUSH(a, &found) = declared.at[j];
		if (is_function(&scopes.at[i]))
			break;
	}
	return found;
}

/* Whether it has one address for the program's whole life. */
static bool lookup_is_static(const struct die *variable)
{
	struct attr location;
	struct expr_op op;

	return die_attr(variable, DW_AT_location, &location) && location.class == ATTR_BLOCK &&
	       expr_first(location.block, location.unit, &op, NULL) && op.code == DW_OP_addr;
}

static const char *last_part(const char *name)
{
	for (const char *colons; (colons = strstr(name, "::"));)
		name = colons + 2;
	return name;
}

/* 0 if `wanted` does not name the entry. Higher is better: the name as seen from the probed
 * function, then from the top level, then the end of some longer name. */
static size_t name_rank(const struct site *site, struct arena *a, const struct die *die,
			const char *wanted)
{
	const char *full = die_name(die) && str_equal(die_name(die), last_part(wanted))
				   ? die_qualified_name(die, a)
				   : NULL;
	const char *func = site->func;

	if (!full || !str_ends(full, wanted))
		return 0;

	size_t prefix = strlen(full) - strlen(wanted);
	if (prefix && full[prefix - 1] != ':')
		return 0;
	return !prefix || (func && !strncmp(func, full, prefix)) ? 2 + prefix : 1;
}

static uint64_t fixed_address(const struct die *variable)
{
	struct attr location;

	return die_attr(variable, DW_AT_location, &location) && location.block.n == 9
		       ? load_le(location.block.at + 1, 8)
		       : variable->offset;
}

static bool are_distinct(const struct die *one, const struct die *other, struct arena *a)
{
	if (lookup_is_static(one) && lookup_is_static(other))
		return fixed_address(one) != fixed_address(other);
	return !str_equal(die_qualified_name(one, a), die_qualified_name(other, a));
}

/* Statics of one name in several other files or classes are ambiguous, and none is picked. */
static const struct die *best_global(const struct site *site, struct arena *a,
				     const struct die_list *list, const char *name,
				     bool *is_ambiguous)
{
	const struct die *best = NULL;
	size_t best_rank = 0;

	for (size_t i = 0; i < list->n; i++) {
		size_t rank = name_rank(site, a, &list->at[i], name);

		rank = rank ? rank * 2 + die_flag(&list->at[i], DW_AT_external) : 0;
		if (rank > best_rank) {
			best = &list->at[i];
			best_rank = rank;
			*is_ambiguous = false;
		} else if (best && rank == best_rank && are_distinct(best, &list->at[i], a)) {
			*is_ambiguous = true;
		}
	}
	return best;
}

static struct die root_of(struct die die)
{
	while (die_parent(&die, &die))
		continue;
	return die;
}

/* The unit whose statics the site's code can name. A header's function says nothing of that: dwz
 * and link-time optimisation keep one description of it for all the units that use it. */
static struct die home_of(const struct site *site)
{
	for (size_t i = site->scopes.n; i--;) {
		if (!is_function(&site->scopes.at[i]))
			continue;
		struct die root = root_of(die_origin(&site->scopes.at[i]));
		const char *file = lines_file_of(&site->scopes.at[i], DW_AT_decl_file);

		if (!i)
			return root.tag == DW_TAG_partial_unit ? root_of(site->scopes.at[0]) : root;
		if (file && str_equal(path_base(file), path_base(root.unit->name)))
			return root;
	}
	return (struct die){ 0 };
}

/* After link-time optimisation a source file's unit only describes its variables: the entry that
 * places one lies in another unit, and refers back to it. */
static const struct die *placed_copy(const struct die_list *everywhere, const struct die *described)
{
	for (size_t i = 0; i < everywhere->n; i++) {
		struct die origin = die_origin(&everywhere->at[i]);

		if (die_same(&origin, described))
			return &everywhere->at[i];
	}
	return NULL;
}

/* Each gives NULL if there is none. Statics of one name in other files are ambiguous. */
static const struct die *lookup_global(const struct site *site, const char *name, struct arena *a,
				       struct suggest *near, bool *is_ambiguous)
{
	struct dwarf *dw = module_dwarf(site->module, NULL);
	struct die_list in_unit = { 0 }, everywhere = { 0 };
	struct attr attr;

	if (!dw)
		return NULL;
	struct die home = home_of(site);
	if (home.unit)
		scopes_unit_variables(&home, a, &in_unit);
	for (size_t i = 0; i < in_unit.n; i++)
		if (die_name(&in_unit.at[i]))
			suggest_offer(near, die_name(&in_unit.at[i]));

	const struct die *own = best_global(site, a, &in_unit, name, is_ambiguous);
	if (own &&
	    (die_attr(own, DW_AT_location, &attr) || die_attr(own, DW_AT_const_value, &attr)))
		return own;

	search_globals(dw, last_part(name), a, &everywhere);
	const struct die *placed = own ? placed_copy(&everywhere, own) : NULL;
	if (placed || (own && !die_flag(own, DW_AT_external)))
		return placed ? placed : own;

	const struct die *other = best_global(site, a, &everywhere, name, is_ambiguous);
	if (own && (!other || !die_flag(other, DW_AT_external))) {
		*is_ambiguous = false;
		return own;
	}
	return other;
}

static const struct symbol *lookup_symbol(const struct site *site, const char *name,
					  struct arena *a, bool *is_ambiguous)
{
	struct symbol_list named = { 0 };
	const struct symbol *best = NULL;

	symbols_named(module_symbols(site->module), name, a, &named);
	for (size_t i = 0; i < named.n; i++) {
		const struct symbol *s = named.at[i];

		if ((s->kind != SYMBOL_DATA && s->kind != SYMBOL_TLS) ||
		    (best && s->is_old_version))
			continue;
		if (!best || s->is_global) {
			best = s;
			*is_ambiguous = false;
		} else if (!best->is_global && best->vaddr != s->vaddr) {
			*is_ambiguous = true;
		}
	}
	return best;
}

static bool find_type_in(const struct site *site, struct arena *a, struct module *m,
			 const char *name, unsigned tag, struct ctype *out)
{
	struct dwarf *dw = m ? module_dwarf(m, NULL) : NULL;
	struct die_list found = { 0 };
	size_t best_rank = 0;

	if (dw)
		search_types(dw, last_part(name), MAX_TYPE_CANDIDATES, a, &found);
	for (size_t i = 0; i < found.n; i++) {
		const struct die *die = &found.at[i];
		bool is_class = die->tag == DW_TAG_structure_type || die->tag == DW_TAG_class_type;
		size_t rank = !tag || tag == die->tag || (tag == DW_TAG_structure_type && is_class)
				      ? name_rank(site, a, die, name)
				      : 0;

		rank = rank ? rank * 2 + (site->scopes.n && site->scopes.at[0].unit == die->unit)
			    : 0;
		if (rank > best_rank) {
			best_rank = rank;
			*out = ctype_from_die(*die);
		}
	}
	return best_rank > 0;
}

/* `text` is as a cast has it, without stars. `types`, unless NULL, is searched first. */
static bool lookup_type(const struct site *site, struct module *types, const char *text,
			struct arena *a, struct ctype *out, struct err *e)
{
	static const struct {
		const char *word;
		unsigned tag;
	} keywords[] = {
		{ "const ", 0 },
		{ "volatile ", 0 },
		{ "struct ", DW_TAG_structure_type },
		{ "class ", DW_TAG_structure_type },
		{ "union ", DW_TAG_union_type },
		{ "enum ", DW_TAG_enumeration_type },
	};
	const char *name = text;
	unsigned tag = 0;

	for (size_t i = 0; i < COUNT(keywords); i++) {
		if (str_starts(name, keywords[i].word)) {
			name += strlen(keywords[i].word);
			tag = keywords[i].tag;
		}
	}
	if (ctype_builtin(name, site->module->elf->arch, out) ||
	    find_type_in(site, a, types, name, tag, out) ||
	    find_type_in(site, a, site->module, name, tag, out))
		return true;
	err_set(e, ERR_NOT_FOUND, "no type '%s' in %s", text,
		types ? types->path : site->module->path);
	return err_remedy(e, "--types FILE borrows types from any ELF file with debug info, such "
			     "as one made by 'cc -g -fno-eliminate-unused-debug-types -c'");
}

/* Gives an expression of a spec its type and place at one site. */

#define MAX_OFFERED_TYPES 200

static struct builder *builder_of(const struct resolver *r)
{
	return r->hit.evaluator.builder;
}

static const struct site *site_of(const struct resolver *r)
{
	return r->hit.site;
}

static struct object untyped(struct place place)
{
	return (struct object){ ctype_plain(VT_HEX, 8), place, .is_untyped = true };
}

static void read_at_entry(struct resolver *r, bool at_entry)
{
	r->current = at_entry && r->is_return ? &r->entry : &r->hit;
	builder_of(r)->at_entry = at_entry && r->is_return;
}

static bool is_go_result(const struct die *variable)
{
	return variable->unit->language == DW_LANG_Go &&
	       die_flag(variable, DW_AT_variable_parameter);
}

static bool is_parameter(const struct die *variable)
{
	return variable->tag == DW_TAG_formal_parameter && !is_go_result(variable);
}

void resolve_visible(const struct site *site, bool locals, struct arena *a, struct die_list *out)
{
	struct die_list all = lookup_locals(site, a);

	/* What the compiler made up, such as __func__ or Go's .dict, is no variable of the user's.
	 */
	for (size_t i = 0; i < all.n; i++)
		if (is_parameter(&all.at[i]) && *die_name(&all.at[i]) != '.')
			*ARENA_PUSH(a, out) = all.at[i];
	for (size_t i = 0; locals && i < all.n; i++)
		if (!is_parameter(&all.at[i]) && !die_flag(&all.at[i], DW_AT_artificial) &&
		    !strchr("~.", *die_name(&all.at[i])))
			*ARENA_PUSH(a, out) = all.at[i];
}

static struct object dereference(struct resolver *r, struct object pointer)
{
	return (struct object){ ctype_target(pointer.type),
				layout_pointee(r->current, pointer.place) };
}

static struct object locate(struct resolver *r, const struct die *variable, bool at_entry)
{
	read_at_entry(r, at_entry);

	struct object object = { ctype_of(variable), variable_locate(r->current, variable) };
	/* Go describes a variable that lives on the heap as a pointer named &NAME. */
	if (die_name(variable) && *die_name(variable) == '&' &&
	    ctype_kind(object.type) == CTYPE_POINTER)
		return dereference(r, object);
	return object;
}

struct object resolve_variable(struct resolver *r, const struct die *variable)
{
	struct builder *b = builder_of(r);

	if (!r->is_return || is_parameter(variable) || lookup_is_static(variable))
		return locate(r, variable, is_parameter(variable));

	read_at_entry(r, false);
	if (is_go_result(variable))
		return (struct object){ ctype_of(variable),
					convention_go_result(b, site_of(r), variable) };
	return (struct object){ ctype_of(variable), place_missing(b, VALUE_NOT_IN_SCOPE) };
}

static struct object without_reference(struct resolver *r, struct object object)
{
	return ctype_kind(object.type) == CTYPE_REFERENCE ? dereference(r, object) : object;
}

static struct object member_of(struct resolver *r, struct object whole,
			       const struct type_member *member)
{
	return (struct object){ ctype_from_die(member->type),
				layout_member(builder_of(r), whole.place, member) };
}

/* A constant of a class may be described nowhere else. */
static bool find_class_constant(struct resolver *r, struct ctype type, const char *name,
				struct object *out)
{
	struct die class = types_complete(&type.die), child;
	struct attr constant;

	DIE_EACH_CHILD(child, &class)
	{
		if (die_name(&child) && str_equal(die_name(&child), name) &&
		    die_own_attr(&child, DW_AT_const_value, &constant)) {
			*out = locate(r, &child, false);
			return true;
		}
	}
	return false;
}

static bool find_local(struct resolver *r, const char *name, struct suggest *near,
		       struct object *out)
{
	struct die_list all = lookup_locals(site_of(r), builder_of(r)->arena);
	struct type_member member;

	for (size_t i = 0; i < all.n; i++) {
		const char *own = die_name(&all.at[i]);

		suggest_offer(near, own + (*own == '&'));
		if (str_equal(own + (*own == '&'), name)) {
			*out = resolve_variable(r, &all.at[i]);
			return true;
		}
	}
	for (size_t i = 0; i < all.n; i++) {
		struct ctype type = ctype_of(&all.at[i]);

		if (!str_equal(die_name(&all.at[i]), "this") || ctype_kind(type) != CTYPE_POINTER)
			continue;
		type = ctype_target(type);
		if (ctype_kind(type) == CTYPE_STRUCT &&
		    types_find_member(&type.die, name, &member)) {
			*out = member_of(r, dereference(r, resolve_variable(r, &all.at[i])),
					 &member);
			return true;
		}
		if (ctype_kind(type) == CTYPE_STRUCT && find_class_constant(r, type, name, out))
			return true;
	}
	return false;
}

static bool find_symbol(struct resolver *r, const char *name, struct object *out,
			bool *is_ambiguous)
{
	struct builder *b = builder_of(r);
	const struct symbol *best = lookup_symbol(site_of(r), name, b->arena, is_ambiguous);

	if (!best)
		return false;

	read_at_entry(r, false);
	*out = untyped(place_in_memory(b, variable_symbol(r->current, best, name)));
	out->is_symbol = true;
	out->symbol_size = best->size;
	if (best->size <= 8 && value_scalar_type(VT_SIGNED, (unsigned)best->size))
		out->type = ctype_plain(VT_SIGNED, (unsigned)best->size);
	else
		out->type = (struct ctype){ 0 };
	return true;
}

static const char *place_name(const struct resolver *r)
{
	const struct site *site = site_of(r);
	struct arena *a = builder_of(r)->arena;
	const char *func = site->func ? site->func : arena_printf(a, "0x%" PRIx64, site->vaddr);

	return site->file && !site->is_entry
		       ? arena_printf(a, "%s (%s:%u)", func, path_base(site->file), site->line)
		       : func;
}

static bool resolve_name(struct resolver *r, const char *name, struct object *out, struct err *e)
{
	const struct site *site = site_of(r);
	struct arena *a = builder_of(r)->arena;
	struct suggest near = { .wanted = name };
	bool is_ambiguous = false;
	struct err why;

	if (find_local(r, name, &near, out))
		return true;

	const struct die *global = lookup_global(site, name, a, &near, &is_ambiguous);
	if (!global && site->is_go && site->func && !strchr(name, '.')) {
		const char *dot = strchr(path_base(site->func), '.');

		if (dot)
			global = lookup_global(site,
					       arena_printf(a, "%.*s.%s", (int)(dot - site->func),
							    site->func, name),
					       a, &near, &is_ambiguous);
	}
	if (global)
		*out = locate(r, global, false);
	if ((global || find_symbol(r, name, out, &is_ambiguous)) && !is_ambiguous)
		return true;
	if (is_ambiguous) {
		err_set(e, ERR_NOT_FOUND, "several variables outside %s are named '%s'",
			place_name(r), name);
		return err_remedy(e, "probe a function in the file that defines the one you mean");
	}

	if (!module_dwarf(site->module, &why)) {
		err_set(e, ERR_NOT_FOUND, "cannot find '%s': %s", name, why.cause);
		return err_remedy(e, "%s; or use $arg1, $arg2... and $retval, which need none",
				  why.remedy);
	}
	err_set(e, ERR_NOT_FOUND, "no variable '%s' in %s", name, place_name(r));
	if (near.n)
		return err_remedy(e, "%s", suggest_text(&near, a));
	if (dwarf_damage(module_dwarf(site->module, NULL)))
		return err_remedy(e, "%s", dwarf_damage(module_dwarf(site->module, NULL)));
	return err_remedy(e,
			  "'vartap probe -x %s -V POINT --externs' lists the variables at a point",
			  site->module->path);
}

static bool wrong_type(struct resolver *r, const struct expr *expr, struct ctype type,
		       const char *wanted, struct err *e)
{
	err_set(e, ERR_NOT_FOUND, "'%s' is %s, not %s", expr->text,
		ctype_name(type, builder_of(r)->arena), wanted);
	return err_remedy(e, "a cast gives it another type: ((struct NAME *)%s)->MEMBER",
			  expr->text);
}

static void offer_members(const struct die *type, struct suggest *near, unsigned *budget,
			  struct arena *a)
{
	struct type_member_list members = { 0 };

	if (!*budget)
		return;
	--*budget;
	types_members(type, a, &members);
	for (size_t i = 0; i < members.n; i++) {
		if (members.at[i].name && !members.at[i].is_base)
			suggest_offer(near, members.at[i].name);
		else
			offer_members(&members.at[i].type, near, budget, a);
	}
}

/* As in gdb, . and -> each work on a struct and on a pointer to one. */
static bool resolve_member(struct resolver *r, const struct expr *expr, struct object *out,
			   struct err *e)
{
	struct arena *a = builder_of(r)->arena;
	struct suggest near = { .wanted = expr->name };
	struct type_member member;
	struct object of;
	struct err ignored;

	if (expr->of->kind == EXPR_RETVAL && r->is_return && site_of(r)->is_go) {
		read_at_entry(r, false);
		*out = (struct object){ 0 };
		if (convention_go_retval(builder_of(r), site_of(r), expr->name, &out->type,
					 &out->place))
			return true;
	}
	if (!resolve_expr(r, expr->of, &of, e))
		return site_of(r)->is_go && expr->of->kind == EXPR_NAME &&
		       resolve_name(r, expr->text, out, &ignored);

	struct object whole = without_reference(r, of);
	if (ctype_kind(whole.type) == CTYPE_POINTER)
		whole = dereference(r, whole);
	else if (ctype_kind(whole.type) == CTYPE_ARRAY && expr->kind == EXPR_ARROW)
		whole.type = ctype_target(whole.type);
	if (ctype_kind(whole.type) != CTYPE_STRUCT)
		return wrong_type(r, expr->of, of.type, "a struct or a pointer to one", e);

	if (types_find_member(&whole.type.die, expr->name, &member)) {
		*out = member_of(r, whole, &member);
		return true;
	}

	struct die definition = types_complete(&whole.type.die);
	if (die_flag(&definition, DW_AT_declaration)) {
		err_set(e, ERR_NOT_FOUND, "the debug info has no single definition of %s",
			ctype_name(whole.type, a));
		return err_remedy(
			e, "take it from another file with --types FILE, and cast: ((%s *)%s)->%s",
			ctype_name(whole.type, a), expr->of->text, expr->name);
	}
	offer_members(&definition, &near, &(unsigned){ MAX_OFFERED_TYPES }, a);
	err_set(e, ERR_NOT_FOUND, "%s has no member '%s'", ctype_name(whole.type, a), expr->name);
	return near.n ? err_remedy(e, "%s", suggest_text(&near, a))
		      : err_remedy(e, "ask for the whole struct to see its members");
}

static bool resolve_integer(struct resolver *r, const struct expr *expr, node *word, struct err *e)
{
	struct builder *b = builder_of(r);
	bool was_at_entry = b->at_entry;
	struct object object;
	uint64_t size;

	if (!resolve_expr(r, expr, &object, e))
		return false;
	object = without_reference(r, object);

	const struct vtype *scalar = ctype_kind(object.type) == CTYPE_SCALAR
					     ? ctype_scalar(object.type, b->arena)
					     : NULL;
	if (!scalar || scalar->kind == VT_FLOAT || !ctype_size(object.type, &size) || size > 8)
		return wrong_type(r, expr, object.type, "an integer", e);
	*word = builder_extend(b, place_word(b, object.place, (unsigned)size * 8),
			       (unsigned)size * 8, ctype_is_signed(object.type));
	read_at_entry(r, was_at_entry);
	return true;
}

static struct place element_at(struct builder *b, struct place first, node index, uint64_t stride,
			       uint64_t count)
{
	uint64_t known;
	node address;

	if (place_address(b, first, 0, &address) && first.at->bits > PLACE_UNBOUNDED / 2)
		return place_in_memory(
			b, builder_index(b, address, index, stride,
					 count == TYPE_UNKNOWN_COUNT || count < 2 ? 0 : count));
	if (builder_is_constant(b, index, &known) && known <= UINT32_MAX &&
	    stride <= UINT32_MAX / 8)
		return place_after(b, first, known * stride * 8);
	if (first.n == 1 && first.at->kind == PIECE_WORD && builder_status(b, first.at->word))
		return first;
	return place_missing(b, builder_status(b, index) ? builder_status(b, index)
							 : VALUE_OUT_OF_REACH);
}

/* What lies past a vector's length is no element, though it can often be read. */
static struct place only_if(struct builder *b, node is_inside, struct place element)
{
	node address;

	if (!place_address(b, element, 0, &address))
		return element;
	return place_in_memory(
		b, builder_select(b, is_inside, address, builder_missing(b, VALUE_OUTSIDE_WINDOW)));
}

static bool resolve_element(struct resolver *r, const struct expr *expr, struct object *out,
			    struct err *e)
{
	struct builder *b = builder_of(r);
	uint64_t stride = 0, count = TYPE_UNKNOWN_COUNT;
	node index = builder_constant(b, 0);
	struct container container = { .count = PROGRAM_NONE };
	struct object of, first;

	if (!resolve_expr(r, expr->of, &of, e) ||
	    (expr->index && !resolve_integer(r, expr->index, &index, e)))
		return false;
	of = without_reference(r, of);

	if (ctype_kind(of.type) == CTYPE_ARRAY) {
		first = (struct object){ ctype_target(of.type), of.place };
		count = ctype_count(of.type);
	} else if (ctype_kind(of.type) == CTYPE_POINTER) {
		first = dereference(r, of);
	} else if (expr->index && container_open(b, of.type, of.place, &container)) {
		first = (struct object){ container.element, place_in_memory(b, container.data) };
	} else if (of.is_untyped && !expr->index) {
		*out = untyped(layout_pointee(r->current, of.place));
		return true;
	} else {
		return wrong_type(r, expr->of, of.type, "a pointer or an array", e);
	}

	if (expr->index && ctype_kind(first.type) == CTYPE_ARRAY &&
	    !ctype_size(first.type, &stride)) {
		index = builder_binary(b, OP_MUL, index, variable_size(r->current, first.type));
		stride = 1;
		count = TYPE_UNKNOWN_COUNT;
	} else if (ctype_kind(first.type) == CTYPE_VOID ||
		   (expr->index && !ctype_size(first.type, &stride))) {
		return wrong_type(r, expr->of, of.type, "a pointer to something of known size", e);
	}
	*out = first;
	if (expr->index)
		out->place = element_at(b, first.place, index, stride, count);
	if (container.count != PROGRAM_NONE)
		out->place = only_if(b, builder_binary(b, OP_LESS_UNSIGNED, index, container.count),
				     out->place);
	return true;
}

static bool resolve_address(struct resolver *r, const struct expr *expr, struct object *out,
			    struct err *e)
{
	struct builder *b = builder_of(r);
	struct object of;
	node address;

	if (!resolve_expr(r, expr->of, &of, e))
		return false;
	of = without_reference(r, of);
	if (!place_address(b, of.place, 0, &address)) {
		address = place_word(b, of.place, 8);
		if (!builder_status(b, address))
			address = builder_missing(b, VALUE_OPTIMIZED_OUT);
	}
	/* As a plain address: `&c` of a char is not the start of a string. */
	*out = (struct object){ ctype_pointer_to(ctype_is_char(of.type, false)
							 ? ctype_plain(VT_UNSIGNED, 1)
							 : of.type),
				place_in_word(b, address) };
	return true;
}

static bool resolve_cast(struct resolver *r, const struct expr *expr, struct object *out,
			 struct err *e)
{
	struct builder *b = builder_of(r);
	struct object of;
	struct ctype type;
	uint64_t size;
	node word;

	if (!lookup_type(site_of(r), r->types, expr->name, b->arena, &type, e) ||
	    !resolve_expr(r, expr->of, &of, e))
		return false;
	type.stars = (uint8_t)MIN(expr->number, FETCH_MAX_DEPTH + 1);
	of = without_reference(r, of);
	*out = (struct object){ type, of.place };

	bool is_array = ctype_kind(of.type) == CTYPE_ARRAY || (of.is_symbol && !of.type.scalar);
	if (is_array && ctype_kind(type) == CTYPE_POINTER && place_address(b, of.place, 0, &word))
		out->place = place_in_word(b, word);
	if (of.is_untyped || ctype_kind(of.type) != CTYPE_SCALAR || !ctype_size(of.type, &size) ||
	    size > 8)
		return true;

	const struct vtype *from = ctype_scalar(of.type, b->arena),
			   *to = ctype_scalar(type, b->arena);
	if (!from || !to || from->kind == VT_FLOAT || to->kind == VT_FLOAT) {
		err_set(e, ERR_NOT_FOUND, "'%s' would convert a floating-point number", expr->text);
		return err_remedy(e, "leave the cast out, or see the bits with :x64, :f32 or :f64");
	}
	out->place = place_in_word(b, builder_extend(b, place_word(b, of.place, (unsigned)size * 8),
						     (unsigned)size * 8, ctype_is_signed(of.type)));
	return true;
}

static bool resolve_argument(struct resolver *r, const struct expr *expr, struct object *out,
			     struct err *e)
{
	const struct sdt_marker *marker = site_of(r)->marker;
	struct builder *b = builder_of(r);

	read_at_entry(r, true);
	if (marker && (uint64_t)expr->number > marker->n_args) {
		err_set(e, ERR_NOT_FOUND, "marker %s:%s has %zu arguments, so no %s",
			marker->provider, marker->name, marker->n_args, expr->text);
		return err_remedy(e, "'vartap list -x %s' shows the markers and their arguments",
				  site_of(r)->module->path);
	}
	if (marker) {
		*out = (struct object){ 0 };
		out->place =
			marker_argument(r->current, &marker->args[expr->number - 1], &out->type);
		return true;
	}

	bool was_at_entry = b->at_entry, is_inlined = false;
	for (size_t i = 0; i < site_of(r)->scopes.n; i++)
		is_inlined |= site_of(r)->scopes.at[i].tag == DW_TAG_inlined_subroutine;
	b->at_entry |= r->current->evaluator.entry == ENTRY_BY_COMPANION;
	*out = untyped(site_of(r)->is_go
			       ? convention_go_argument(b, site_of(r), (uint64_t)expr->number)
			       : convention_argument(r->current, (uint64_t)expr->number));
	b->at_entry = was_at_entry;
	/* Nothing was passed to an inlined copy, and a clone takes what the compiler chose. */
	if (is_inlined || r->current->evaluator.entry == ENTRY_UNKNOWN ||
	    variable_is_clone(r->current))
		out->place = place_missing(b, VALUE_OPTIMIZED_OUT);
	return true;
}

static bool is_in_two_registers(const struct resolver *r, struct place result)
{
	for (size_t i = 0; i < result.n; i++)
		if (builder_status(builder_of(r), result.at[i].word) ||
		    builder_is_vector(builder_of(r), result.at[i].word))
			return false;
	return result.n == 2;
}

static bool resolve_result(struct resolver *r, struct object *out, struct err *e)
{
	const struct site *site = site_of(r);

	read_at_entry(r, false);
	if (!r->is_return) {
		err_set(e, ERR_USAGE, "$retval exists only where a function returns");
		return err_remedy(e, "probe %s%%return", site->func ? site->func : "FUNCTION");
	}
	*out = (struct object){ 0 };
	if (site->is_go ? !convention_go_retval(builder_of(r), site, NULL, &out->type, &out->place)
			: !convention_result(r->current, &out->type, &out->place)) {
		err_set(e, ERR_NOT_FOUND, "%s returns nothing, so it has no $retval",
			place_name(r));
		return err_remedy(e, "leave $retval out");
	}
	out->is_untyped = out->type.scalar != NULL;
	if (convention_rust_is_checked(site, out->place))
		return true;
	if (r->has_lost_result || (r->lacks_second_word && is_in_two_registers(r, out->place)))
		out->place = place_missing(builder_of(r), VALUE_OPTIMIZED_OUT);
	return true;
}

static bool resolve_register(struct resolver *r, const struct expr *expr, struct object *out,
			     struct err *e)
{
	struct builder *b = builder_of(r);
	unsigned size, shift, reg = b->elf->arch->reg_parse(expr->name, &size, &shift);

	if (reg == ARCH_NO_REG) {
		err_set(e, ERR_USAGE, "%s is no register that a probe can read on %s", expr->text,
			b->elf->arch->name);
		return err_remedy(e, "the general registers go by names such as %%%s and %%%s",
				  b->elf->arch->reg_name(b->elf->arch->arg_regs[0]),
				  b->elf->arch->reg_name(b->elf->arch->sp));
	}
	node word =
		builder_extend(b, builder_with(b, OP_SHIFT_RIGHT, builder_register(b, reg), shift),
			       size * 8, false);
	*out = untyped(place_in_word(b, word));
	if (size < 8)
		*out = (struct object){ ctype_plain(VT_HEX, size), out->place };
	return true;
}

static bool resolve_kernel_form(struct resolver *r, const struct expr *expr, struct object *out,
				struct err *e)
{
	struct builder *b = builder_of(r);
	uint64_t number = (uint64_t)expr->number, file_offset = 0;
	node address;

	read_at_entry(r, false);
	switch (expr->kind) {
	case EXPR_REGISTER:
		return resolve_register(r, expr, out, e);
	case EXPR_STACK:
		*out = untyped(place_in_word(b, builder_register(b, b->elf->arch->sp)));
		return true;
	case EXPR_INTEGER:
		*out = (struct object){ ctype_plain(VT_SIGNED, 8),
					place_in_word(b, builder_constant(b, number)) };
		return true;
	case EXPR_MEMORY:
		if (!resolve_expr(r, expr->of, out, e))
			return false;
		address = builder_with(b, OP_ADD, place_word(b, out->place, 64), number);
		break;
	case EXPR_STACK_SLOT:
		address =
			builder_with(b, OP_ADD, builder_register(b, b->elf->arch->sp), number * 8);
		break;
	case EXPR_ABSOLUTE:
		address = builder_constant(b, number);
		break;
	case EXPR_FILE_RELATIVE:
		elf_vaddr_to_offset(b->elf, site_of(r)->vaddr, &file_offset);
		address = builder_address(b, number + site_of(r)->vaddr - file_offset);
		break;
	default:
		err_set(e, ERR_USAGE, "'%s' cannot stand inside an expression", expr->text);
		return err_remedy(e, "name it as a value of its own");
	}
	*out = untyped(place_in_memory(b, address));
	return true;
}

bool resolve_expr(struct resolver *r, const struct expr *expr, struct object *out, struct err *e)
{
	switch (expr->kind) {
	case EXPR_NAME:
		return resolve_name(r, expr->name, out, e);
	case EXPR_MEMBER:
	case EXPR_ARROW:
		return resolve_member(r, expr, out, e);
	case EXPR_INDEX:
	case EXPR_DEREF:
		return resolve_element(r, expr, out, e);
	case EXPR_ADDRESS:
		return resolve_address(r, expr, out, e);
	case EXPR_CAST:
		return resolve_cast(r, expr, out, e);
	case EXPR_ARG:
		return resolve_argument(r, expr, out, e);
	case EXPR_RETVAL:
		return resolve_result(r, out, e);
	default:
		return resolve_kernel_form(r, expr, out, e);
	}
}
