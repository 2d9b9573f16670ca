/* site_dump.c - prints what the site finder makes of specs, one line a site:
 *
 *   site_dump FILE SPEC...
 *   ADDRESS LABEL FLAGS FILE:LINE FUNC
 *
 * Each site of a return is followed by its exits. */
#include <inttypes.h>
#include <stdio.h>

#include "code/address.h"
#include "code/dropped_result.h"
#include "code/exits.h"
#include "site/site.h"

static void print_exits(const struct site *site, struct bodies *cache, struct arena *a)
{
	static const char *const kinds[] = { "return",        "tail",     "callee",
					     "callee-return", "returned", "outside" };
	struct references references = { 0 };
	struct exit_request request = { .bodies = cache, .references = &references };
	struct exits exits;
	struct err e;
	const struct body *b = body_around(cache, site->module, site->vaddr, &e);
	bool found = b && exits_find(&request, b, a, &exits, &e);

	call_sites_free_references(&references);
	if (!found) {
		printf("  error: %s\n", e.cause);
		return;
	}
	for (size_t i = 0; i < exits.n; i++)
		for (size_t k = 0; k < COUNT(kinds); k++)
			if (exits.at[i].kinds >> k & 1)
				printf("  %s %" PRIx64 " %s\n", kinds[k], exits.at[i].vaddr,
				       address_label(site->module, exits.at[i].vaddr, a));

	if (exits.unseen)
		printf("  unseen: %s\n", exits.unseen);
	if (!dropped_result_is_kept(cache, b))
		printf("  result dropped\n");
}

static void print_site(const struct site *site, struct arena *a)
{
	printf("%" PRIx64 " %s %c%c%c %s:%u %s\n", site->vaddr,
	       address_label(site->module, site->vaddr, a), site->is_entry ? 'e' : '-',
	       site->is_inlined ? 'i' : '-', site->is_exact ? 'x' : '-',
	       site->file ? path_base(site->file) : "?", site->line, site->func ? site->func : "?");
}

static bool dump(struct module *m, const char *text)
{
	struct arena a = { 0 };
	struct bodies cache = { 0 };
	struct site_list sites = { 0 };
	struct spec spec;
	struct err e;
	bool ok = spec_parse(text, &a, &spec, &e) &&
		  site_find(m, &spec, &(struct site_options){ 0 }, &a, &sites, &e);

	printf("== %s\n", text);
	if (!ok)
		printf("error: %s\nremedy: %s\n", e.cause, e.remedy);
	for (size_t i = 0; i < sites.n; i++) {
		print_site(&sites.at[i], &a);
		if (spec.place == SPEC_RETURN && sites.at[i].is_entry)
			print_exits(&sites.at[i], &cache, &a);
	}
	bodies_free(&cache);
	arena_free(&a);
	return ok;
}

int main(int argc, char **argv)
{
	struct err e = { .cause = "usage: site_dump FILE SPEC..." };
	struct module *m =
		argc > 2 ? module_open(argv[1], NULL, &(struct debug_search){ 0 }, &e) : NULL;
	bool ok = true;

	if (!m) {
		fprintf(stderr, "%s\n", e.cause);
		return 2;
	}
	for (int i = 2; i < argc; i++)
		ok &= dump(m, argv[i]);
	module_close(m);
	return !ok;
}
