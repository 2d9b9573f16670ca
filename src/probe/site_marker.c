/* site_marker.c - the sites of SDT markers. */
#include "base/glob.h"
#include "base/suggest.h"
#include "probe/site_private.h"

static bool matches(const struct spec *spec, const struct sdt_marker *marker, struct arena *a)
{
	const char *provider = spec->provider ? spec->provider : "*";

	/* The parser takes "sdt_" off, though a provider's own name may start so. */
	return glob_match(spec->marker, marker->name) &&
	       (glob_match(provider, marker->provider) ||
		glob_match(arena_printf(a, "sdt_%s", provider), marker->provider));
}

static bool fail_with_nearest(struct site_search *s, const struct sdt_list *markers)
{
	const char *provider = s->spec->provider ? s->spec->provider : "*";
	struct suggest nearest = { arena_printf(&s->scratch, "%%%s:%s", provider,
						s->spec->marker) };

	for (size_t i = 0; i < markers->n; i++)
		suggest_offer(&nearest, arena_printf(&s->scratch, "%%%s:%s",
						     markers->at[i].provider, markers->at[i].name));
	err_format(s->e, ERR_NOT_FOUND, "%s has no marker %s", s->m->path, nearest.wanted);
	if (nearest.n)
		return err_remedy(s->e, "%s", suggest_text(&nearest, &s->scratch));
	return markers->n && err_remedy(s->e, "`vartap list -x %s` shows its markers", s->m->path);
}

bool site_find_markers(struct site_search *s)
{
	struct sdt_list markers = { 0 };

	if (!sdt_read(s->m->elf, s->a, &markers, s->e))
		return false;
	for (size_t i = 0; i < markers.n; i++) {
		if (!matches(s->spec, &markers.at[i], &s->scratch))
			continue;
		struct site *site = ARENA_PUSH(&s->scratch, &s->found);

		site_at(s->m, markers.at[i].vaddr, s->a, site);
		site->marker = &markers.at[i];
		site->is_exact = true; /* its operands hold there and nowhere else */
		site->is_entry = false;
	}
	return s->found.n || fail_with_nearest(s, &markers);
}

bool site_markers_have(struct module *m, const struct spec *spec)
{
	struct arena scratch = { 0 };
	struct sdt_list markers = { 0 };
	struct err ignored;
	bool found = false;

	sdt_read(m->elf, &scratch, &markers, &ignored);
	for (size_t i = 0; i < markers.n && !found; i++)
		found = matches(spec, &markers.at[i], &scratch);
	arena_free(&scratch);
	return found;
}
