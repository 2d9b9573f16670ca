/* site_entry.c - where a call starts, so that each counts once. */
#include "base/hash.h"
#include "base/notice.h"
#include "base/sort.h"
#include "dwarf/scopes.h"
#include "probe/code.h"
#include "probe/site_private.h"
#include "probe/symname.h"

static bool same_number(const struct die *die, unsigned name, unsigned other_name)
{
	uint64_t first = 0, second = 0;

	die_number(die, name, &first);
	die_number(die, other_name, &second);
	return first == second;
}

static bool same_origin(const struct die *a, const struct die *b)
{
	struct die first = die_origin(a), second = die_origin(b);

	return die_same(&first, &second);
}

/* The function or inlined copy that `copy` was inlined into; zeroed if there is none. */
static struct die host_of(const struct die *copy)
{
	struct die host = *copy;

	while (die_parent(&host, &host))
		if (site_is_function(&host))
			return host;
	return (struct die){ 0 };
}

/* gcc may split a function in two and then inline the second half back into the first. It gives
 * that half's call the place of the function's own declaration. */
static bool is_inlined_part(const struct die *copy)
{
	uint64_t line = 0;

	if (die_number(copy, DW_AT_call_line, &line) && line &&
	    !(same_number(copy, DW_AT_call_line, DW_AT_decl_line) &&
	      same_number(copy, DW_AT_call_column, DW_AT_decl_column)))
		return false;

	struct die host = host_of(copy);
	return host.unit && same_origin(&host, copy);
}

bool site_starts_call(struct module *m, const struct die *function, struct arena *scratch)
{
	struct symbol_list names = { 0 };
	uint64_t entry;

	if (function->tag == DW_TAG_inlined_subroutine)
		return !is_inlined_part(function);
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
		struct die host = host_of(&copy->die);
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
		    (kept[i].die.unit && same_origin(&kept[i].die, &copy->die)))
			return true;
	return false;
}

void site_drop_repeats(struct site_search *s, struct copy_list *copies)
{
	size_t n = 0;

	SORT_LIST(copies, by_address_then_fame);
	if (copies->n > 1)
		drop_wrappers(s, copies);
	for (size_t i = 0; i < copies->n; i++)
		if (!is_repeat(&copies->at[i], copies->at, n))
			copies->at[n++] = copies->at[i];
	copies->n = n;
}

/* Entries that are loop heads */

/* Whether a loop that lies wholly in the copy leads back to `head`. A loop of the caller's that
 * starts with the copy has at least its own test outside. */
static bool heads_own_loop(const struct body *b, const struct die *copy,
			   const struct body_insn *head)
{
	for (const struct body_insn *at = head; at < b->at + b->n; at++) {
		if (at->insn.kind != INSN_NOP && !ranges_cover(copy, at->vaddr))
			break;
		if (body_jump_target(b, at) == head)
			return true;
	}
	return false;
}

static bool is_entered_by_jump(const struct body *b, const struct die *copy,
			       const struct body_insn *head)
{
	for (size_t i = 0; i < b->n; i++)
		if (b->at[i].insn.target == head->vaddr && !ranges_cover(copy, b->at[i].vaddr))
			return true;
	return head->is_switch_target;
}

/* A location that names no addresses is right only inside the copy. */
static bool has_unplaced_locations(const struct die *copy, struct arena *scratch)
{
	struct die_list variables = { 0 };
	struct attr location;

	scopes_variables(copy, scratch, &variables);
	for (size_t i = 0; i < variables.n; i++)
		if (die_attr(&variables.at[i], DW_AT_location, &location) &&
		    location.class == ATTR_BLOCK)
			return true;
	return false;
}

/* The instruction that runs once on the way into the loop, or NULL. */
static const struct body_insn *before_loop(struct site_search *s, const struct body *b,
					   const struct die *copy, const struct body_insn *head)
{
	const struct body_insn *at = head;

	if (is_entered_by_jump(b, copy, head))
		return NULL;
	while (at > b->at && body_fall_through(b, at - 1) == at && (at == head || !at->is_target)) {
		at--;
		if (at->insn.kind != INSN_NOP &&
		    (at->insn.kind != INSN_PLAIN || has_unplaced_locations(copy, &s->scratch)))
			break;
		if (!at->insn.unprobeable)
			return at;
	}
	return NULL;
}

static void warn_of_loop(struct site_search *s, const struct site *site)
{
	if (s->is_glob)
		notice_verbose("%s starts with a loop, whose turns count as calls", site->func);
	else
		notice_warning("%s starts with a loop at %s, whose turns count as calls", site->func,
			       code_label(s->m, site->vaddr, &s->scratch));
}

static void place_inlined(struct site_search *s, const struct body *b, const struct die *copy,
			  struct site *site)
{
	const struct body_insn *head = body_insn_at(b, site->vaddr);
	uint64_t view;

	site->has_view = die_number(copy, DW_AT_GNU_entry_view, &view);
	site->view = site->has_view ? (uint32_t)view : 0;
	if (!head || !head->is_target || !heads_own_loop(b, copy, head))
		return;

	const struct body_insn *before = before_loop(s, b, copy, head);
	if (!before) {
		warn_of_loop(s, site);
		return;
	}
	site->vaddr = before->vaddr;
	site->has_view = false;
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
		place_inlined(s, b, &copy->die, &site);
	} else if (b && b->entry == copy->entry && !b->is_fragment) {
		const struct body_insn *first = body_insn_at(b, b->start);

		site.is_entry = true;
		site.vaddr = b->start;
		if (first && first->is_target)
			warn_of_loop(s, &site);
	}
	*ARENA_PUSH(&s->scratch, &s->found) = site;
}
