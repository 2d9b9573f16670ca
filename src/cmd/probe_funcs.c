/* probe_funcs.c - vartap probe -F: the functions that a file's symbols name. */
#include "cmd/probe.h"

#include "base/sort.h"
#include "binary/demangle.h"

#define DEFAULT_FILTER "!_*"

static const char *shown_name(const struct probe_context *c, const struct symbol *symbol,
			      struct arena *a)
{
	struct demangled demangled;
	const char *name = symbol->name;

	if (c->args->demangle && demangle(name, a, &demangled))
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
	const char *filter = args->demangle ? DEFAULT_FILTER : DEFAULT_FILTER "|_Z*|_R*";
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
