#include "code/folded.h"

#include "base/hash.h"
#include "demangle/clone_suffix.h"
#include "demangle/demangle.h"
#include "dwarf/search.h"

#define MAX_OTHERS 16

struct candidate {
	const char *name;
	bool is_mangled;
};

struct candidate_list {
	struct candidate *at;
	size_t n, cap;
};

/* The variants of one constructor have one signature, and are one function. Rust has no signature
 * in its names, and tells the copies of a generic function apart by a hash. */
static void add_candidate(const struct symbol *symbol, struct hash *seen, struct arena *a,
			  struct candidate_list *out)
{
	const char *plain = arena_strndup(a, symbol->name, clone_suffix_parse(symbol->name).length);
	struct demangled d;
	bool is_mangled = demangle(plain, a, &d);

	/* C libraries give most functions a second, reserved name. */
	if (!is_mangled && (*plain == '_' || symbol->is_old_version))
		return;

	void **slot = hash_put_str(seen, is_mangled && *d.params ? d.full : plain);
	if (!*slot)
		*ARENA_PUSH(a, out) = (struct candidate){ .name = is_mangled ? d.name : plain,
							  .is_mangled = is_mangled };
	*slot = out;
}

struct strings folded_functions(struct module *m, uint64_t vaddr, struct arena *a)
{
	struct symbol_list symbols = { 0 };
	struct candidate_list candidates = { 0 };
	struct strings names = { 0 };
	struct arena scratch = { 0 };
	struct hash seen = { 0 };

	symbols_starting_at(module_symbols(m), vaddr, &scratch, &symbols);
	for (size_t i = 0; symbols.n > 1 && i < symbols.n; i++)
		if (symbols.at[i]->kind == SYMBOL_FUNCTION)
			add_candidate(symbols.at[i], &seen, &scratch, &candidates);
	for (size_t i = 0; candidates.n > 1 && i < candidates.n; i++) {
		const struct candidate *c = &candidates.at[i];
		struct dwarf *dw = c->is_mangled ? NULL : module_dwarf(m, NULL);

		if (c->is_mangled || (dw && search_defines_function(dw, c->name)))
			*ARENA_PUSH(a, &names) = arena_strdup(a, c->name);
	}
	hash_free(&seen);
	arena_free(&scratch);
	return names.n > 1 ? names : (struct strings){ 0 };
}

struct strings folded_others(struct module *m, uint64_t vaddr, const char *own, struct arena *a)
{
	struct strings all = folded_functions(m, vaddr, a), others = { 0 };

	for (size_t i = 0; i < all.n && others.n < MAX_OTHERS; i++) {
		if (own && str_equal(all.at[i], own))
			own = NULL;
		else
			*ARENA_PUSH(a, &others) = all.at[i];
	}
	return others;
}
