#include "fetch/lookup.h"

#include "base/file.h"
#include "dwarf/expr.h"
#include "dwarf/go_index.h"
#include "dwarf/lines.h"
#include "dwarf/scopes.h"
#include "dwarf/search.h"

#define MAX_TYPE_CANDIDATES 64
#define MAX_NESTING 8 /* of the namespaces and classes that are searched for an enumerator */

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

struct die_list lookup_locals(const struct site *site, struct arena *a, struct die_list *shadowed)
{
	struct die_list scopes = scopes_of(site, a), found = { 0 };

	for (size_t i = scopes.n; i--;) {
		struct die_list declared = { 0 };

		scopes_variables(&scopes.at[i], a, &declared);
		size_t n_inner = found.n;
		for (size_t j = 0; j < declared.n; j++) {
			const char *name = die_name(&declared.at[j]);

			if (name && !is_listed(&found, name))
				*ARENA_PUSH(a, &found) = declared.at[j];
			else if (name && shadowed &&
				 is_listed(&(struct die_list){ .at = found.at, .n = n_inner },
					   name))
				*ARENA_PUSH(a, shadowed) = declared.at[j];
		}
		if (is_function(&scopes.at[i]))
			break;
	}
	return found;
}

bool lookup_is_static(const struct die *variable)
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

const struct die *lookup_global(const struct site *site, const char *name, struct arena *a,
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

/* The macro makes NAME a constant, and hides the variable in functions inside it. */
const struct die *lookup_rust_thread_local(const struct site *site, const char *name,
					   struct arena *a, bool *is_ambiguous)
{
	static const char *const hidden[] = { "__RUST_STD_INTERNAL_VAL", "VAL", "__KEY" };
	struct dwarf *dw = module_dwarf(site->module, NULL);
	const char *wanted = arena_printf(a, "::%s", name);
	const struct die *found = NULL;
	struct die_list all = { 0 };
	size_t best_rank = 0;
	bool ignored;

	for (size_t i = 0; dw && i < COUNT(hidden); i++)
		search_globals(dw, hidden[i], a, &all);
	for (const struct die *die = all.at; die < all.at + all.n; die++) {
		char *full = arena_printf(a, "::%s", die_qualified_name(die, a));
		char *end = strstr(full, "::{constant#");
		const char *linked = die_linkage_name(die);

		end = end ? end : strstr(full, "::__getit::");
		if (!end || !linked)
			continue;
		*end = '\0';
		if (!str_ends(full, wanted))
			continue;

		/* One that the linker dropped is described as lying at offset 0. */
		const struct symbol *kept = lookup_symbol(site, linked, a, &ignored);
		size_t prefix = strlen(full) - strlen(wanted);
		size_t rank = site->func && !strncmp(site->func, full + 2, prefix) ? 2 + prefix : 1;
		if (!kept || kept->kind != SYMBOL_TLS || rank < best_rank)
			continue;
		*is_ambiguous = found && rank == best_rank &&
				(*is_ambiguous || are_distinct(found, die, a));
		found = die;
		best_rank = rank;
	}
	return found;
}

const struct symbol *lookup_symbol(const struct site *site, const char *name, struct arena *a,
				   bool *is_ambiguous)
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

struct strings lookup_go_globals(const struct site *site, const char *name, struct arena *a)
{
	const char *ending = arena_printf(a, "/%s", name);
	struct strings found = { 0 };
	size_t n;
	const struct symbol *all = symbols_all(module_symbols(site->module), &n);

	for (const struct symbol *s = all; s < all + n; s++) {
		if (s->kind != SYMBOL_DATA)
			continue;
		if (str_equal(s->name, name)) {
			found.n = 0;
			*ARENA_PUSH(a, &found) = s->name;
			break;
		}
		if (str_ends(s->name, ending))
			*ARENA_PUSH(a, &found) = s->name;
	}
	return found;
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

/* Go keeps all types in one unit, so any type leads to it. */
static bool find_go_type(const struct site *site, struct arena *a, const char *name,
			 struct ctype *out)
{
	struct dwarf *dw = site->is_go ? module_dwarf(site->module, NULL) : NULL;
	struct die_list any = { 0 };

	if (dw)
		search_types(dw, "runtime.g", 1, a, &any);
	*out = (struct ctype){ 0 };
	return any.n && go_index_find(any.at[0].unit, name, &out->die);
}

bool lookup_type(const struct site *site, struct module *types, const char *text, struct arena *a,
		 struct ctype *out, struct err *e)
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
	if (find_go_type(site, a, name, out) || ctype_builtin(name, site->module->elf->arch, out) ||
	    find_type_in(site, a, types, name, tag, out) ||
	    find_type_in(site, a, site->module, name, tag, out))
		return true;
	err_set(e, ERR_NOT_FOUND, "no type '%s' in %s", text,
		types ? types->path : site->module->path);
	return err_remedy(e, "--types FILE borrows types from any ELF file with debug info, such "
			     "as one made by 'cc -g -fno-eliminate-unused-debug-types -c'");
}

struct constant_search {
	const struct site *site;
	const char *name;
	struct arena *arena;
	size_t best_rank;
	bool is_ambiguous;
	uint64_t value;
	struct die found;
};

/* Go names a constant after its package, as in net/http.StatusOK. */
static size_t constant_rank(const struct constant_search *s, const struct die *die)
{
	const char *own = die_name(die), *dot = own ? strrchr(own, '.') : NULL;

	if (dot)
		return str_equal(path_base(own), s->name) ? 2 : str_equal(dot + 1, s->name);
	if (!own || !str_equal(own, last_part(s->name)))
		return 0;

	struct die owner;
	const char *type = die_parent(die, &owner) ? die_qualified_name(&owner, s->arena) : NULL;
	if (str_equal(own, s->name))
		return 1 + !die_flag(&owner, DW_AT_enum_class);
	return name_rank(s->site, s->arena, die, s->name) ||
	       (type && str_ends(arena_printf(s->arena, "%s::%s", type, own), s->name));
}

static void search_constants(struct constant_search *s, const struct die *scope, unsigned depth)
{
	struct die child, imported;
	uint64_t value;

	DIE_EACH_CHILD(child, scope)
	{
		bool is_constant = child.tag == DW_TAG_enumerator || child.tag == DW_TAG_constant;
		size_t rank = is_constant ? constant_rank(s, &child) : 0;

		if (rank && rank >= s->best_rank && die_number(&child, DW_AT_const_value, &value)) {
			s->is_ambiguous =
				rank == s->best_rank && (s->is_ambiguous || value != s->value);
			s->best_rank = rank;
			s->value = value;
			s->found = child;
		} else if (depth == MAX_NESTING) {
			continue;
		} else if (child.tag == DW_TAG_imported_unit &&
			   die_ref(&child, DW_AT_import, &imported)) {
			search_constants(s, &imported, MIN(depth + 2, MAX_NESTING));
		} else if (child.tag == DW_TAG_enumeration_type || child.tag == DW_TAG_namespace ||
			   child.tag == DW_TAG_structure_type || child.tag == DW_TAG_class_type) {
			search_constants(s, &child, depth + 1);
		}
	}
}

/* PACKAGE.NAME. Each unit of a Go program is named after its package. */
static void search_go_package(struct constant_search *s)
{
	const char *package = arena_strndup(s->arena, s->name, strcspn(s->name, "."));
	struct dwarf *dw = module_dwarf(s->site->module, NULL);
	struct die root;

	for (size_t position = 0; dw && dwarf_next_unit(dw, &position, &root);)
		if (die_name(&root) && str_equal(path_base(die_name(&root)), package))
			search_constants(s, &root, 0);
}

bool lookup_constant(const struct site *site, const char *name, struct arena *a, uint64_t *value,
		     struct ctype *type)
{
	struct constant_search s = { .site = site, .name = name, .arena = a };
	struct die home = home_of(site);

	for (size_t i = site->scopes.n; !s.best_rank && i--;) {
		struct die origin = die_origin(&site->scopes.at[i]);

		search_constants(&s, &origin, 0);
	}
	if (!s.best_rank && home.unit)
		search_constants(&s, &home, 0);
	if (!s.best_rank && site->is_go && strchr(name, '.'))
		search_go_package(&s);
	*value = s.value;
	*type = ctype_of(&s.found);
	return s.best_rank && !s.is_ambiguous;
}

bool lookup_function(const struct site *site, const char *name, struct arena *a, uint64_t *vaddr)
{
	struct dwarf *dw = module_dwarf(site->module, NULL);
	struct symbol_list named = { 0 };
	struct die_list copies = { 0 };
	struct attr start;
	size_t n = 0;

	symbols_named(module_symbols(site->module), name, a, &named);
	for (size_t i = 0; i < named.n; i++) {
		if (named.at[i]->kind != SYMBOL_FUNCTION || named.at[i]->is_old_version)
			continue;
		n += !n || *vaddr != named.at[i]->vaddr;
		*vaddr = named.at[i]->vaddr;
	}
	/* The symbols of C++ and Rust are mangled. */
	if (!n && dw && site->scopes.n && !site->is_go)
		search_function_entries(dw, last_part(name), false, a, &copies);
	for (size_t i = 0; i < copies.n; i++) {
		if (copies.at[i].tag != DW_TAG_subprogram ||
		    !name_rank(site, a, &copies.at[i], name) ||
		    !die_own_attr(&copies.at[i], DW_AT_low_pc, &start))
			continue;
		n += !n || *vaddr != start.number;
		*vaddr = start.number;
	}
	return n == 1;
}
