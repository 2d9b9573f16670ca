#include "site/site.h"

#include <inttypes.h>

#include "base/glob.h"
#include "base/notice.h"
#include "base/progress.h"
#include "base/sort.h"
#include "base/suggest.h"
#include "code/address.h"
#include "demangle/clone_suffix.h"
#include "demangle/demangle.h"
#include "dwarf/scopes.h"
#include "site/private.h"

/* Resolves a spec's point to places in one binary. */

#define MAX_MOVES 16

const struct die *site_innermost_function(const struct die_list *scopes)
{
	for (size_t i = scopes->n; i--;)
		if (site_is_function(&scopes->at[i]))
			return &scopes->at[i];
	return NULL;
}

const char *site_function_name(const struct die *function, struct arena *a)
{
	const char *linker_name = die_linkage_name(function);
	struct demangled demangled;

	if (linker_name && demangle(linker_name, a, &demangled))
		return demangled.name;
	return die_qualified_name(function, a);
}

static const char *symbol_name(const struct symbol *symbol, bool is_go, struct arena *a)
{
	struct demangled demangled;

	if (is_go)
		return symbol->name;
	const char *name = arena_strndup(a, symbol->name, clone_suffix_parse(symbol->name).length);
	return demangle(name, a, &demangled) ? demangled.name : name;
}

static uint64_t function_around(struct module *m, uint64_t vaddr, const struct die_list *scopes)
{
	const struct symbol *symbol = address_symbol(m, vaddr);
	struct frame_row row;
	uint64_t entry;

	if (scopes->n && scopes->at[0].tag == DW_TAG_subprogram &&
	    ranges_entry(&scopes->at[0], &entry))
		return entry;
	if (symbol)
		return symbol->vaddr;
	return cfi_find(module_frames(m), vaddr, &row) ? row.function_start : 0;
}

struct site site_in_scopes(struct module *m, uint64_t vaddr, struct die_list scopes,
			   struct arena *a)
{
	struct site site = { .module = m, .vaddr = vaddr, .scopes = scopes };
	const struct die *function = site_innermost_function(&scopes);
	const struct symbol *symbol = address_symbol(m, vaddr);

	site.is_go = address_is_go(m, vaddr);
	site.func_vaddr = function_around(m, vaddr, &scopes);
	site.func = function ? site_function_name(function, a) : NULL;
	if (!site.func && symbol)
		site.func = symbol_name(symbol, site.is_go, a);
	if (site.func)
		site.base_name = name_match_base(site.func, site.is_go, a);
	return site;
}

static bool is_call_start(const struct site *site)
{
	struct module *m = site->module;
	const struct symbol *symbol = address_symbol(m, site->vaddr);

	if (!site->is_go)
		return site->vaddr == site->func_vaddr && !address_has_frame(m, site->vaddr) &&
		       !(symbol && clone_suffix_parse(symbol->name).is_cold);

	struct bodies cache = { 0 };
	struct err ignored;
	const struct body *b = body_around(&cache, m, site->vaddr, &ignored);
	bool is_start = b && b->start == site->vaddr;

	bodies_free(&cache);
	return is_start;
}

static void describe_by_go_table(struct site *site, struct arena *a)
{
	struct go_frame frame =
		site_go_frame_at(site->module, site->is_entry ? site->func_vaddr : site->vaddr);

	if (!frame.name)
		return;
	site->func = frame.name;
	site->base_name = name_match_base(frame.name, true, a);
	site->file = frame.file;
	site->line = frame.line;
}

void site_at(struct module *m, uint64_t vaddr, struct arena *a, struct site *out)
{
	struct dwarf *dw = module_dwarf(m, NULL);
	struct die_list scopes = { 0 };
	struct die root;

	if (dw)
		scopes_at(dw, vaddr, a, &scopes);
	*out = site_in_scopes(m, vaddr, scopes, a);
	if (is_call_start(out)) {
		scopes.n = MIN(scopes.n, 1);
		*out = site_in_scopes(m, vaddr, scopes, a);
		out->is_entry = true;
	}

	struct declaration declared = { 0 };
	if (out->is_entry && scopes.n)
		declared = site_declaration(&scopes.at[0]);
	out->file = declared.path;
	out->line = declared.line;
	if (!dw && out->is_go)
		describe_by_go_table(out, a);
	if (out->file || !dw || !dwarf_unit_at(dw, vaddr, &root))
		return;

	const struct line_table *table = lines_of(root.unit);
	const struct line_row *row = lines_at(table, vaddr);
	if (row && row->file < table->n_files) {
		out->file = table->files[row->file].path;
		out->line = row->line;
	}
}

static struct site *add_exact(struct site_search *s, uint64_t vaddr)
{
	struct site *site = ARENA_PUSH(&s->scratch, &s->found);

	site_at(s->m, vaddr, s->a, site);
	site->is_exact = true;
	return site;
}

static bool find_address(struct site_search *s)
{
	uint64_t vaddr = s->spec->offset;

	if (!address_at(s->m, vaddr).n &&
	    (!elf_offset_to_vaddr(s->m->elf, s->spec->offset, &vaddr) ||
	     !address_at(s->m, vaddr).n)) {
		err_format(s->e, ERR_UNSAFE,
			   "0x%" PRIx64 " is neither an address nor a file offset of code in %s",
			   s->spec->offset, s->m->path);
		return err_remedy(s->e, "give the address as objdump -d shows it");
	}
	if (s->spec->place != SPEC_RETURN) {
		add_exact(s, vaddr);
		return true;
	}

	const struct body *b = body_around(&s->bodies, s->m, vaddr, s->e);
	if (!b)
		return false;
	if (b->is_fragment || (vaddr != b->entry && vaddr != b->start)) {
		err_format(s->e, ERR_UNSAFE,
			   "%%return needs a function's entry, which 0x%" PRIx64 " is not", vaddr);
		return !b->is_fragment &&
		       err_remedy(s->e, "the function starts at 0x%" PRIx64, b->entry);
	}
	add_exact(s, b->start)->is_exact = false;
	return true;
}

static bool add_offset(struct site_search *s, const struct copy *copy)
{
	const struct body *b = body_around(&s->bodies, s->m, copy->entry, s->e);
	uint64_t size = 0;

	if (!b)
		return false;
	for (size_t i = 0; i < b->parts.n; i++)
		if (copy->entry >= b->parts.at[i].start && copy->entry < b->parts.at[i].end)
			size = b->parts.at[i].end - copy->entry;
	if (s->spec->offset >= size)
		return s->is_glob ||
		       err_set(s->e, ERR_UNSAFE,
			       "%s lies past the end of %s, which has %" PRIu64 " bytes",
			       s->spec->point, copy->func, size);

	struct site *site = add_exact(s, copy->entry + s->spec->offset);
	site->func = copy->func;
	site->base_name = name_match_base(copy->func, site->is_go, s->a);
	return true;
}

static bool find_in_function(struct site_search *s)
{
	struct copy_list copies = { 0 };

	if (!site_find_copies(s, &copies))
		return false;
	for (size_t i = 0; i < copies.n; i++) {
		if (copies.at[i].is_inlined && s->options->no_inlines)
			continue;
		if (s->spec->place != SPEC_OFFSET)
			site_add_entry(s, &copies.at[i]);
		else if (!copies.at[i].is_inlined && !add_offset(s, &copies.at[i]))
			return false;
		if (i % SITES_PER_CACHE == SITES_PER_CACHE - 1)
			bodies_free(&s->bodies);
	}
	if (s->found.n)
		return true;
	if (s->spec->place == SPEC_OFFSET)
		return err_set(
			s->e, ERR_UNSUPPORTED,
			"%s has no code of its own at that offset: it is inlined, or shorter",
			s->spec->function);
	err_format(s->e, ERR_UNSUPPORTED, "%s has only inlined copies", s->spec->function);
	return err_remedy(s->e, "leave out --no-inlines");
}

static bool site_find_markers(struct site_search *s);

static bool find_places(struct site_search *s)
{
	const struct spec *spec = s->spec;

	switch (spec->place) {
	case SPEC_MARKER:
		return site_find_markers(s);
	case SPEC_LINE:
		return spec->function && !spec->line ? find_in_function(s) : site_find_lines(s);
	case SPEC_PATTERN:
		return site_find_lines(s);
	default:
		return spec->function ? find_in_function(s) : find_address(s);
	}
}

static bool is_safe(struct site_search *s, const struct site *site, struct err *e)
{
	const struct body *b = body_around(&s->bodies, s->m, site->vaddr, e);

	if (!b)
		return false;
	if (site->is_shared) {
		err_set(e, ERR_UNSUPPORTED,
			"line %u has no instruction of its own in %s, and other paths reach its "
			"address too",
			site->line, site->func ? site->func : "this function");
		return err_remedy(e, "probe the statement before it");
	}
	const struct body_insn *at =
		site->is_exact && !site->marker ? NULL : body_insn_at(b, site->vaddr);
	/* Whether the values are the same one instruction earlier shows only in the plan. */
	const struct body_insn *before = at ? body_previous_in_step(b, at) : NULL;

	if (before && at->insn.unprobeable && !before->insn.unprobeable)
		at = before;
	for (int i = 0; at && at->insn.unprobeable && i < MAX_MOVES; i++)
		at = body_next_in_step(b, at);
	return body_check(b, at && !at->insn.unprobeable ? at->vaddr : site->vaddr, e);
}

static int by_address(const void *a, const void *b)
{
	return COMPARE(((const struct site *)a)->vaddr, ((const struct site *)b)->vaddr);
}

static bool keep_safe_sites(struct site_search *s, struct site_list *out)
{
	struct progress progress = { .what = "checking sites in", .subject = s->m->path };
	size_t n_refused = 0;
	struct err later;

	SORT_LIST(&s->found, by_address);
	for (size_t i = 0; i < s->found.n; i++) {
		const struct site *site = &s->found.at[i];

		progress_step(&progress, i, s->found.n);
		if (is_safe(s, site, n_refused ? &later : s->e))
			*ARENA_PUSH(s->a, out) = *site;
		else if (site->is_exact && !s->is_glob && !site->marker)
			return false;
		else
			n_refused++;
		if (i % SITES_PER_CACHE == SITES_PER_CACHE - 1)
			bodies_free(&s->bodies);
	}
	progress_end(&progress);
	if (n_refused == s->found.n)
		return false;
	if (n_refused)
		NOTICE_FEW(notice_warning, "%zu of the %zu places of %s %s left out%s %s",
			   n_refused, s->found.n, s->spec->point, n_refused == 1 ? "is" : "are",
			   n_refused == 1 ? ":" : "; the first:", s->e->cause);
	return true;
}

bool site_find(struct module *m, const struct spec *spec, const struct site_options *options,
	       struct arena *a, struct site_list *out, struct err *e)
{
	struct site_search s = { .m = m, .spec = spec, .options = options, .a = a, .e = e };
	size_t n_before = out->n;
	bool ok = find_places(&s) && keep_safe_sites(&s, out);

	if (!ok)
		out->n = n_before;
	if (options->decoded)
		*options->decoded = s.bodies;
	else
		bodies_free(&s.bodies);
	arena_free(&s.scratch);
	return ok;
}

static bool site_markers_have(struct module *m, const struct spec *spec);

bool site_in_symbols(struct module *m, const struct spec *spec)
{
	if (spec->place == SPEC_MARKER)
		return site_markers_have(m, spec);
	return spec->function && site_symbols_have(m, spec->function);
}

/* The sites of SDT markers. */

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
	struct suggest nearest = { .wanted = arena_printf(&s->scratch, "%%%s:%s", provider,
							  s->spec->marker) };

	for (size_t i = 0; i < markers->n; i++)
		suggest_offer(&nearest, arena_printf(&s->scratch, "%%%s:%s",
						     markers->at[i].provider, markers->at[i].name));
	err_format(s->e, ERR_NOT_FOUND, "%s has no marker %s", s->m->path, nearest.wanted);
	if (nearest.n)
		return err_remedy(s->e, "%s", suggest_text(&nearest, &s->scratch));
	return markers->n && err_remedy(s->e, "`vartap list -x %s` shows its markers", s->m->path);
}

static bool site_find_markers(struct site_search *s)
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

static bool site_markers_have(struct module *m, const struct spec *spec)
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
