/* site_function.c - the copies of a function, by its name. Symbols know aliases, versions and code
 * without debug info; DWARF knows inlined copies. Both are asked, and their answers merged. */
#include "base/glob.h"
#include "base/hash.h"
#include "base/notice.h"
#include "base/progress.h"
#include "base/scan.h"
#include "base/suggest.h"
#include "binary/demangle.h"
#include "dwarf/names.h"
#include "dwarf/scopes.h"
#include "dwarf/types.h"
#include "probe/code.h"
#include "probe/ifunc.h"
#include "probe/site_private.h"
#include "probe/symname.h"

#define OBSCURITY_OF_DWARF 1000
#define OBSCURITY_OF_IFUNC 2000
#define PLAIN_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define GO_OLD_ABI ".abi0"

struct lookup {
	struct module *m;
	struct spelling wanted;
	const char *needle; /* what every mangled name that matches holds */
	size_t needle_length;
	bool no_demangle, file_is_go;
	bool met_qualified; /* a symbol matched by its demangled name */
	struct arena *a, *scratch;
	struct copy_list copies;
};

struct named {
	enum spelling_match match;
	const char *func;
};

static bool is_mangled(const char *name)
{
	return name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');
}

/* The longest run of letters and digits in the last part of the name. Mangling abbreviates
 * operators and some of the standard library's classes. */
static const char *needle_of(const struct spelling *wanted, struct arena *a)
{
	const char *best = "";
	size_t best_length = 0;

	if (strstr(wanted->name, "operator") || strstr(wanted->base, "basic_") ||
	    strstr(wanted->base, "allocator") || strpbrk(wanted->base, "[{"))
		return "";
	for (const char *at = wanted->base; *at; at += *at != '\0') {
		size_t n = strspn(at, PLAIN_LETTERS);

		if (n > best_length) {
			best = at;
			best_length = n;
		}
		at += n;
	}
	return arena_strndup(a, best, best_length);
}

static struct lookup lookup_of(struct module *m, const char *function, bool as_glob,
			       struct arena *a, struct arena *scratch)
{
	struct lookup l = { m, spelling_parse(function, as_glob, scratch), .a = a,
			    .scratch = scratch };

	l.needle = needle_of(&l.wanted, scratch);
	l.needle_length = strlen(l.needle);
	l.file_is_go = code_file_is_go(m);
	return l;
}

static struct named match_mangled(struct lookup *l, const char *name, struct arena *a)
{
	struct demangled demangled;

	if (l->no_demangle || !strstr(name, l->needle) || !demangle(name, a, &demangled) ||
	    (l->wanted.params && !spelling_match_params(&l->wanted, demangled.params, a)))
		return (struct named){ 0 };

	enum spelling_match match = spelling_match(&l->wanted, demangled.name, a);
	l->met_qualified |= match != SPELLING_NONE;
	return (struct named){ match, demangled.name };
}

static struct named match_go(const struct lookup *l, const char *name, struct arena *a)
{
	if (str_ends(name, GO_OLD_ABI))
		name = arena_strndup(a, name, strlen(name) - strlen(GO_OLD_ABI));
	return (struct named){ spelling_match_go(&l->wanted, name, a), name };
}

static bool holds_needle(const struct lookup *l, const struct symbol *symbol)
{
	struct bytes name = { (const uint8_t *)symbol->name, symbol->name_length };

	return !l->needle_length ||
	       scan_for(name, 0, (struct bytes){ (const uint8_t *)l->needle, l->needle_length }) <
		       name.n;
}

static struct named match_symbol(struct lookup *l, const struct symbol *symbol, struct arena *a)
{
	const char *name = symbol->name;
	struct demangled demangled;

	if (*name == *l->wanted.text && str_equal(name, l->wanted.text))
		return (struct named){ SPELLING_WHOLE,
				       !l->no_demangle && demangle(name, a, &demangled)
					       ? demangled.name
					       : name };
	if (l->file_is_go && strchr(name, '.') && !is_mangled(name))
		return symbol->size ? match_go(l, name, a) : (struct named){ 0 };
	if (!l->wanted.is_glob && !holds_needle(l, symbol))
		return (struct named){ 0 };

	struct symname parsed = symname_parse(name);
	if (parsed.is_part || parsed.is_cold || parsed.is_thunk)
		return (struct named){ 0 };
	if (name[parsed.length])
		name = arena_strndup(a, name, parsed.length);
	if (is_mangled(name) && !is_mangled(l->wanted.text) && !l->no_demangle)
		return match_mangled(l, name, a);
	if (l->wanted.params)
		return (struct named){ 0 };
	return (struct named){ spelling_match(&l->wanted, name, a), name };
}

static bool is_code_symbol(const struct symbol *symbol)
{
	return symbol->kind == SYMBOL_FUNCTION || symbol->kind == SYMBOL_IFUNC;
}

static struct die function_entered_at(struct module *m, uint64_t vaddr, struct arena *scratch)
{
	struct dwarf *dw = module_dwarf(m, NULL);
	struct die_list scopes = { 0 };
	uint64_t entry;

	if (dw && scopes_at(dw, vaddr, scratch, &scopes) && ranges_entry(&scopes.at[0], &entry) &&
	    entry == vaddr)
		return scopes.at[0];
	return (struct die){ 0 };
}

static bool is_resolver(struct module *m, uint64_t vaddr, struct arena *scratch)
{
	struct symbol_list names = { 0 };

	symbols_starting_at(module_symbols(m), vaddr, scratch, &names);
	for (size_t i = 0; i < names.n; i++)
		if (names.at[i]->kind == SYMBOL_IFUNC)
			return true;
	return false;
}

static unsigned obscurity_of(struct lookup *l, const struct symbol *symbol)
{
	struct symbol_list names = { 0 };
	unsigned rank = 0;

	symbols_starting_at(module_symbols(l->m), symbol->vaddr, l->scratch, &names);
	while (rank < names.n && names.at[rank] != symbol)
		rank++;
	return rank;
}

static bool is_in_source(const struct die *function, const char *source)
{
	const char *path = site_declaration(function).path;
	const struct dwarf_unit *unit = die_origin(function).unit;

	return (path && lines_path_matches(source, path)) || lines_path_matches(source, unit->name);
}

static bool symbol_is_in_source(const struct symbol *symbol, const struct die *function,
				const char *source)
{
	if (function->unit)
		return is_in_source(function, source);
	return symbol->source && lines_path_matches(path_base(source), symbol->source);
}

static void add_symbol(struct lookup *l, const struct spec *spec, const struct symbol *symbol,
		       struct named named)
{
	bool is_ifunc = symbol->kind == SYMBOL_IFUNC;
	bool by_linker_name = str_equal(symbol->name, l->wanted.text);

	if (spec->version && !(symbol->version && glob_match(spec->version, symbol->version)))
		return;
	if (l->wanted.is_glob && (code_is_plt(l->m, symbol->vaddr) ||
				  (!is_ifunc && is_resolver(l->m, symbol->vaddr, l->scratch))))
		return;

	struct die function = function_entered_at(l->m, symbol->vaddr, l->scratch);
	if (spec->source && !symbol_is_in_source(symbol, &function, spec->source))
		return;
	/* Go's wrappers have the very name of what they wrap. */
	if (function.unit && (l->file_is_go || !by_linker_name) &&
	    die_flag(&function, DW_AT_trampoline))
		return;
	*ARENA_PUSH(l->scratch, &l->copies) = (struct copy){
		.entry = symbol->vaddr,
		.die = function,
		.func = arena_strdup(l->a, named.func),
		.linker_name = symbol->name,
		.match = named.match,
		.obscurity = obscurity_of(l, symbol),
		.is_ifunc = is_ifunc,
	};
}

/* With no `spec`, stops at the first match and adds nothing. Gives whether there was one. */
static bool search_symbols(struct lookup *l, const struct spec *spec)
{
	size_t n;
	const struct symbol *all = symbols_all(module_symbols(l->m), &n);
	struct arena temporary = { 0 };
	struct progress progress = { "matching symbols in", l->m->path };
	bool found = false;

	for (size_t i = 0; i < n && (spec || !found); i++) {
		if (!is_code_symbol(&all[i]))
			continue;
		struct named named = match_symbol(l, &all[i], &temporary);

		found |= named.match != SPELLING_NONE;
		if (named.match && spec)
			add_symbol(l, spec, &all[i], named);
		if (i % 1024 == 0)
			arena_free(&temporary);
		if (i % 1024 == 0 || named.match)
			progress_step(&progress, i, n);
	}
	progress_end(&progress);
	arena_free(&temporary);
	return found;
}

/* As the source has them, typedefs and all. */
static const char *declared_params(const struct die *function, struct arena *a)
{
	struct die origin = die_origin(function), child;
	const char *text = "";

	DIE_EACH_CHILD(child, &origin)
	{
		struct die type = types_of(&child);

		if (child.tag == DW_TAG_formal_parameter && !die_flag(&child, DW_AT_artificial))
			text = arena_printf(a, "%s%s%s", text, *text ? "," : "",
					    types_name(&type, a));
		if (strlen(text) > 4096)
			break;
	}
	return arena_printf(a, "(%s)", text);
}

static struct named match_entry(struct lookup *l, const struct die *function, struct arena *a)
{
	const char *linker_name = die_linkage_name(function), *name = die_name(function);
	struct named named = { 0 };

	if (function->unit->language == DW_LANG_Go)
		return match_go(l, name, a);
	if (linker_name && is_mangled(linker_name))
		named = match_mangled(l, linker_name, a);
	if (named.match == SPELLING_WHOLE ||
	    (l->wanted.params &&
	     !spelling_match_params(&l->wanted, declared_params(function, a), a)))
		return named;

	enum spelling_match match = spelling_match(&l->wanted, die_qualified_name(function, a), a);
	if (match > named.match)
		named = (struct named){ match, site_function_name(function, a) };
	if (l->no_demangle && linker_name && is_mangled(linker_name))
		named.func = linker_name;
	return named;
}

static void add_entry(struct lookup *l, const struct die *function, struct named named)
{
	struct copy copy = {
		.die = *function,
		.linker_name = die_linkage_name(function),
		.match = named.match,
		.obscurity = OBSCURITY_OF_DWARF,
		.is_inlined = function->tag == DW_TAG_inlined_subroutine,
	};

	if (!ranges_entry(function, &copy.entry) || !site_starts_call(l->m, function, l->scratch) ||
	    (!copy.is_inlined && is_resolver(l->m, copy.entry, l->scratch)))
		return;
	if (!copy.linker_name && !copy.is_inlined)
		copy.linker_name = code_callee_name(l->m, copy.entry);
	copy.func = arena_strdup(l->a, named.func);
	*ARENA_PUSH(l->scratch, &l->copies) = copy;
}

/* The name of the class or namespace right around the function, if it is given in full. */
static const char *scope_of(const struct spelling *wanted, struct arena *a)
{
	/* Linker names abbreviate these, and DWARF does not. */
	static const char *const abbreviations[] = { "string", "istream", "ostream", "iostream" };

	if (wanted->parts.n < 2)
		return NULL;
	for (size_t i = 0; i + 1 < wanted->parts.n; i++)
		if (glob_has_wildcard(wanted->parts.at[i]))
			return NULL;

	const char *part = wanted->parts.at[wanted->parts.n - 2];
	size_t n = strspn(part, PLAIN_LETTERS);
	for (size_t i = 0; i < COUNT(abbreviations); i++)
		if (str_equal(part, abbreviations[i]))
			return NULL;
	return n && (!part[n] || part[n] == '<') ? arena_strndup(a, part, n) : NULL;
}

/* DWARF names a C++ or Rust function by its last part alone, which a wildcard may not stop at. */
static void find_entries(struct lookup *l, struct dwarf *dw, struct die_list *out)
{
	const struct spelling *wanted = &l->wanted;
	const char *star = strrchr(wanted->base, '*'), *scope = scope_of(wanted, l->scratch);

	if (l->file_is_go)
		names_functions(dw, "*", true, l->scratch, out);
	else if (str_starts(wanted->base, "operator") && strpbrk(wanted->base, " <"))
		names_methods(dw, scope, "operator*", true, l->scratch, out);
	else if (wanted->is_glob && star && (l->met_qualified || wanted->parts.n > 1))
		names_methods(dw, scope, star, true, l->scratch, out);
	else
		names_methods(dw, scope, wanted->base, wanted->is_glob, l->scratch, out);
}

static void add_entries(struct lookup *l, struct die_list entries, const char *source)
{
	struct progress progress = { "finding copies in", l->m->path };
	struct arena temporary = { 0 };
	struct hash strangers = { 0 }; /* functions of another name, each with its many copies */

	for (size_t i = 0; i < entries.n; i++) {
		struct die origin = die_origin(&entries.at[i]);
		uint64_t key[] = { (uintptr_t)origin.unit, origin.offset };
		bool is_inlined = entries.at[i].tag == DW_TAG_inlined_subroutine;

		if (!is_inlined || !hash_get(&strangers, key, sizeof(key))) {
			struct named named = match_entry(l, &entries.at[i], &temporary);

			progress_step(&progress, i, entries.n);
			if (!named.match && is_inlined)
				*hash_put(&strangers, key, sizeof(key)) = l;
			if (named.match && (!source || is_in_source(&entries.at[i], source)))
				add_entry(l, &entries.at[i], named);
		}
		if (i % 256 == 255)
			arena_free(&temporary);
	}
	hash_free(&strangers);
	progress_end(&progress);
	arena_free(&temporary);
}

/* An alias, a version or a linker name stands for a function that DWARF has under another name,
 * and which its own unit may have inlined. */
static void add_inlined_copies(struct lookup *l, struct copy of)
{
	struct die_list functions = { 0 };
	struct die origin = die_origin(&of.die), root;

	if (die_same(&origin, &of.die) || !dwarf_unit_at(of.die.unit->dwarf, of.entry, &root))
		return;
	scopes_unit_functions(&root, l->scratch, &functions);
	for (size_t i = 0; i < functions.n; i++) {
		struct die other = die_origin(&functions.at[i]);

		if (die_same(&other, &origin))
			add_entry(l, &functions.at[i], (struct named){ of.match, of.func });
	}
}

static bool is_alias(const struct lookup *l, const struct copy *copy)
{
	const char *name = copy->die.unit && !copy->is_ifunc ? die_name(&copy->die) : NULL;

	/* A suffix or a mangled name picks one piece of code. */
	return name && !strchr(l->wanted.text, '.') && !is_mangled(copy->linker_name) &&
	       !str_equal(name, copy->func);
}

/* Gives each copy that DWARF found the name of the symbol that its function was found by. */
static void share_names(struct copy_list *copies, size_t n_symbols)
{
	struct hash names = { 0 };

	for (size_t i = 0; i < copies->n; i++) {
		struct copy *copy = &copies->at[i];

		if (!copy->die.unit || copy->is_ifunc)
			continue;
		struct die origin = die_origin(&copy->die);
		uint64_t key[] = { (uintptr_t)origin.unit, origin.offset };
		void **slot = hash_put(&names, key, sizeof(key));
		const struct copy *best = *slot;

		if (i >= n_symbols && best)
			copy->func = best->func;
		else if (i < n_symbols && (!best || copy->obscurity < best->obscurity))
			*slot = copy;
	}
	hash_free(&names);
}

static void search(struct lookup *l, const struct spec *spec)
{
	struct dwarf *dw = spec->version ? NULL : module_dwarf(l->m, NULL);
	bool asks_dwarf = dw && !is_mangled(l->wanted.text);
	struct die_list entries = { 0 };

	/* As a file's first question, a name spares unpacking most of it into memory. A glob must
	 * wait to hear what kind of symbols it matches. */
	if (asks_dwarf && !l->wanted.is_glob)
		find_entries(l, dw, &entries);
	search_symbols(l, spec);
	if (asks_dwarf && l->wanted.is_glob)
		find_entries(l, dw, &entries);

	size_t n_symbols = l->copies.n;
	if (!dw)
		return;
	add_entries(l, entries, spec->source);
	for (size_t i = 0; i < n_symbols && !l->wanted.is_glob; i++)
		if (is_alias(l, &l->copies.at[i]))
			add_inlined_copies(l, l->copies.at[i]);
	share_names(&l->copies, n_symbols);
}

static bool add_implementations(struct site_search *s, struct copy ifunc, struct copy_list *out)
{
	struct ifunc_list entries = { 0 };

	ifunc_implementations(&s->bodies, s->m, ifunc.entry, &s->scratch, &entries);
	ifunc.obscurity += OBSCURITY_OF_IFUNC;
	ifunc.is_ifunc = false;
	for (size_t i = 0; i < entries.n; i++) {
		ifunc.entry = entries.at[i];
		ifunc.die = function_entered_at(s->m, ifunc.entry, &s->scratch);
		*ARENA_PUSH(&s->scratch, out) = ifunc;
	}
	if (entries.n)
		return true;
	err_format(s->e, ERR_UNSUPPORTED,
		   "%s is an IFUNC, and its resolver names no implementation in %s", ifunc.func,
		   s->m->path);
	return err_remedy(s->e, "probe the implementation by its own name or address");
}

static bool keep_best(struct site_search *s, const struct copy_list *all, struct copy_list *out)
{
	enum spelling_match best = SPELLING_NONE;
	bool is_complete = true;

	for (size_t i = 0; i < all->n; i++)
		best = MAX(best, all->at[i].match);
	for (size_t i = 0; i < all->n; i++) {
		if (all->at[i].match != best)
			continue;
		if (all->at[i].is_ifunc)
			is_complete &= add_implementations(s, all->at[i], out);
		else
			*ARENA_PUSH(&s->scratch, out) = all->at[i];
	}
	if (out->n && !is_complete)
		notice_warning("%s", s->e->cause);
	site_drop_repeats(s, out);
	return out->n;
}

static const char *nearest_names(struct site_search *s, const struct spelling *wanted)
{
	size_t n;
	const struct symbol *all = symbols_all(module_symbols(s->m), &n);
	struct suggest nearest = { wanted->name };
	struct demangled demangled;

	for (size_t i = 0; i < n; i++) {
		const char *name = all[i].name;

		if (!is_code_symbol(&all[i]))
			continue;
		if (!is_mangled(name))
			suggest_offer(&nearest,
				      code_file_is_go(s->m)
					      ? name
					      : arena_strndup(&s->scratch, name,
							      symname_parse(name).length));
		else if (demangle(name, &s->scratch, &demangled))
			suggest_offer(&nearest,
				      wanted->parts.n > 1 ? demangled.name : demangled.base);
	}
	return suggest_text(&nearest, &s->scratch);
}

/* What tells apart the copies that have the name but not the rest. */
static const char *alternative(struct site_search *s, const struct copy *copy)
{
	struct symbol_list names = { 0 };
	struct demangled demangled;

	if (s->spec->version && copy->linker_name) {
		symbols_named(module_symbols(s->m), copy->linker_name, &s->scratch, &names);
		for (size_t i = 0; i < names.n; i++)
			if (names.at[i]->vaddr == copy->entry && names.at[i]->version)
				return arena_printf(&s->scratch, "%s@%s", copy->func,
						    names.at[i]->version);
	}

	const char *path = copy->die.unit ? site_declaration(&copy->die).path : NULL;
	if (s->spec->source && path)
		return arena_printf(&s->scratch, "%s@%s", copy->func, path_base(path));
	if (copy->linker_name && demangle(copy->linker_name, &s->scratch, &demangled))
		return arena_printf(&s->scratch, "%s%s", demangled.name, demangled.params);
	return copy->func;
}

static const char *alternatives(struct site_search *s, const struct spelling *wanted)
{
	struct lookup l = lookup_of(s->m, wanted->name, false, &s->scratch, &s->scratch);
	const char *text = NULL;

	search(&l, &(struct spec){ 0 });
	for (size_t i = 0; i < l.copies.n && (!text || strlen(text) < 600); i++) {
		const char *next = alternative(s, &l.copies.at[i]);

		if (!text)
			text = arena_printf(&s->scratch, "it has %s", next);
		else if (!strstr(text, next))
			text = arena_printf(&s->scratch, "%s, %s", text, next);
	}
	return text;
}

static bool fail_not_found(struct site_search *s, const struct spelling *wanted)
{
	const struct spec *spec = s->spec;
	const char *where = spec->source ? spec->source : spec->version;
	const char *hint = where || wanted->params ? alternatives(s, wanted) : NULL;
	struct dwarf *dw = module_dwarf(s->m, NULL);
	struct err why;

	if (!hint && symbols_imports(module_symbols(s->m), spec->function))
		hint = "it takes that from a library: name the library with -x";
	if (!hint && dw)
		hint = dwarf_damage(dw);
	if (!hint && !wanted->is_glob)
		hint = nearest_names(s, wanted);
	if (!hint && !module_dwarf(s->m, &why))
		hint = arena_printf(&s->scratch, "%s%s%s", why.cause, *why.remedy ? "; " : "",
				    why.remedy);
	err_format(s->e, ERR_NOT_FOUND, "%s has no function %s%s%s", s->m->path, spec->function,
		   where ? "@" : "", where ? where : "");
	if (hint)
		return err_remedy(s->e, "%s", hint);
	return err_remedy(s->e, "`vartap probe -x %s -F` lists its functions", s->m->path);
}

/* Whether the text can hold a wildcard that is no part of a name, so that reading it as a name
 * first would be wasted. */
static bool is_surely_glob(const char *text)
{
	return glob_has_wildcard(text) && !strpbrk(text, "(<[") && !strstr(text, "operator");
}

static void warn_of_damage(const struct site_search *s)
{
	struct dwarf *dw = module_dwarf(s->m, NULL);

	if (dw && dwarf_damage(dw))
		notice_warning("inlined copies of %s may be missed: %s", s->spec->function,
			       dwarf_damage(dw));
}

bool site_find_copies(struct site_search *s, struct copy_list *out)
{
	const char *function = s->spec->function;

	for (s->is_glob = is_surely_glob(function);; s->is_glob = true) {
		struct lookup l = lookup_of(s->m, function, s->is_glob, s->a, &s->scratch);

		l.no_demangle = s->options->no_demangle;
		search(&l, s->spec);
		if (l.copies.n) {
			warn_of_damage(s);
			return keep_best(s, &l.copies, out);
		}
		if (s->is_glob || !glob_has_wildcard(l.wanted.name))
			return fail_not_found(s, &l.wanted);
	}
}

bool site_symbols_have(struct module *m, const char *function)
{
	struct arena scratch = { 0 };
	struct lookup l = lookup_of(m, function, false, &scratch, &scratch);
	bool found = search_symbols(&l, NULL);

	if (!found && glob_has_wildcard(l.wanted.name)) {
		l = lookup_of(m, function, true, &scratch, &scratch);
		found = search_symbols(&l, NULL);
	}
	arena_free(&scratch);
	return found;
}
