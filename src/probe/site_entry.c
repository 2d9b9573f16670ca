/* site_entry.c - where a call starts, so that each counts once. */
#include "base/hash.h"
#include "base/notice.h"
#include "base/sort.h"
#include "dwarf/scopes.h"
#include "probe/code.h"
#include "probe/site_private.h"
#include "probe/symname.h"

bool site_starts_call(struct module *m, const struct die *function, struct arena *scratch)
{
	struct symbol_list names = { 0 };
	uint64_t entry;

	if (function->tag == DW_TAG_inlined_subroutine)
		return !site_is_inlined_part(function);
	if (die_flag(function, DW_AT_trampoline) || !ranges_entry(function, &entry))
		return false;
	if (function->unit->language == DW_LANG_Go)
		return true;
	symbols_starting_at(module_symbols(m), entry, scratch, &names);
	for (size_t i = 0; i < names.n; i++) {
		struct symname name = symname_parse(names.at[i]->name);

		if (!name.is_part && !name.is_cold && !name.is_thunk)
			return true;
	}
	return !names.n;
}

/* Wrappers: the variants of a C++ constructor or destructor, and Go's two conventions */

static bool wraps(const char *outer, const char *inner)
{
	if (!outer || !inner)
		return false;
	size_t n = MIN(strlen(outer), strlen(inner));

	if (strncmp(outer, inner, n) == 0)
		return str_equal(outer + n, ".abi0") || str_equal(inner + n, ".abi0");
	return symname_wraps(outer, inner);
}

static bool may_wrap(const struct copy *copy)
{
	const char *name = copy->linker_name;

	if (!name || !str_starts(name, "_Z"))
		return name && strchr(name, '.') && !copy->die.unit;
	return strstr(name, "C1") || strstr(name, "D0") || strstr(name, "D1");
}

/* One address may go by the names of two variants; the inner name says what the code does. */
static bool calls_inner_variant(struct site_search *s, const struct copy *copy)
{
	struct err ignored;
	const struct body *b = body_around(&s->bodies, s->m, copy->entry, &ignored);

	for (size_t i = 0; b && i < b->n; i++) {
		uint64_t target = b->at[i].insn.target;

		if (target && !body_covers(b, target) &&
		    (!copy->is_inlined || ranges_cover(&copy->die, b->at[i].vaddr)) &&
		    wraps(copy->linker_name, code_callee_name(s->m, target)))
			return true;
	}
	return false;
}

static void **slot_of(struct hash *h, const struct die *die)
{
	uint64_t key[] = { (uintptr_t)die->unit, die->offset };

	return hash_put(h, key, sizeof(key));
}

static void drop_wrappers(struct site_search *s, struct copy_list *copies)
{
	struct hash inlined_into = { 0 };
	size_t n = 0;

	for (size_t i = 0; i < copies->n; i++) {
		const struct copy *copy = &copies->at[i];

		if (!copy->is_inlined || !copy->linker_name)
			continue;
		struct die host = site_host_of(&copy->die);
		if (host.unit && wraps(die_linkage_name(&host), copy->linker_name))
			*slot_of(&inlined_into, &host) = s;
	}
	for (size_t i = 0; i < copies->n; i++) {
		const struct copy *copy = &copies->at[i];

		if (!may_wrap(copy) ||
		    !(*slot_of(&inlined_into, &copy->die) || calls_inner_variant(s, copy)))
			copies->at[n++] = *copy;
	}
	/* What was asked for by its own name stays. */
	copies->n = n ? n : copies->n;
	hash_free(&inlined_into);
}

static int by_address_then_fame(const void *a, const void *b)
{
	const struct copy *x = a, *y = b;

	if (x->entry != y->entry)
		return COMPARE(x->entry, y->entry);
	if (x->is_inlined != y->is_inlined)
		return COMPARE(x->is_inlined, y->is_inlined);
	return COMPARE(x->obscurity, y->obscurity);
}

/* Two functions share an address where one is inlined at the very start of the other. */
static bool is_repeat(const struct copy *copy, const struct copy *kept, size_t n_kept)
{
	for (size_t i = n_kept; i-- && kept[i].entry == copy->entry;)
		if (!copy->is_inlined || str_equal(kept[i].func, copy->func) ||
		    (kept[i].die.unit && site_same_function(&kept[i].die, &copy->die)))
			return true;
	return false;
}

void site_drop_repeats(struct site_search *s, struct copy_list *copies)
{
	size_t n = 0;

	if (copies->n > 1)
		drop_wrappers(s, copies);
	site_place_inlined(s, copies);
	SORT_LIST(copies, by_address_then_fame);
	for (size_t i = 0; i < copies->n; i++)
		if (!is_repeat(&copies->at[i], copies->at, n))
			copies->at[n++] = copies->at[i];
	copies->n = n;
}

static void warn_of_loop(struct site_search *s, const struct site *site)
{
	if (s->is_glob)
		notice_verbose("%s starts with a loop, whose turns count as calls", site->func);
	else
		notice_warning("%s starts with a loop at %s, whose turns count as calls", site->func,
			       code_label(s->m, site->vaddr, &s->scratch));
}

void site_add_entry(struct site_search *s, const struct copy *copy)
{
	struct die_list scopes = { 0 };
	struct declaration declared = { 0 };
	struct err ignored;

	if (copy->die.unit) {
		scopes_around(&copy->die, s->a, &scopes);
		declared = site_declaration(&copy->die);
	}

	struct site site = site_in_scopes(s->m, copy->entry, scopes, s->a);
	const struct body *b = body_around(&s->bodies, s->m, copy->entry, &ignored);
	if (copy->func) {
		site.func = copy->func;
		site.base_name = spelling_base(site.func, site.is_go, s->a);
	}
	site.file = declared.path;
	site.line = declared.line;
	site.is_inlined = copy->is_inlined;
	if (b && copy->is_inlined) {
		if (!site_leave_loop_head(b, &copy->die, &site.vaddr))
			warn_of_loop(s, &site);
		site.has_view = copy->has_view && site.vaddr == copy->entry;
		site.view = copy->view;
	} else if (b && b->entry == copy->entry && !b->is_fragment) {
		const struct body_insn *first = body_insn_at(b, b->start);

		site.is_entry = true;
		site.vaddr = b->start;
		if (first && first->is_target)
			warn_of_loop(s, &site);
	}
	*ARENA_PUSH(&s->scratch, &s->found) = site;
}
