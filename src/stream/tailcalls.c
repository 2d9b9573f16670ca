#include "stream/tailcalls.h"

#include "dwarf/ranges.h"
#include "dwarf/scopes.h"

#define MAX_NESTING 64
#define MAX_WORK 50000 /* entries looked at for one answer */

struct search {
	struct image_address goal;
	struct tailcalls path,
		first;               /* outermost first: the way being tried, and the first found */
	size_t same_start, same_end; /* how much of `first` all the ways found have in common */
	bool has_found, is_uncertain;
	size_t work;
	struct arena arena;
};

static bool same_place(struct image_address a, struct image_address b)
{
	return a.image == b.image && a.vaddr == b.vaddr;
}

static bool find_scopes(struct search *s, struct image_address at, struct die_list *scopes)
{
	struct dwarf *dw = module_dwarf(at.image->module, NULL);

	return dw && scopes_at(dw, at.vaddr, &s->arena, scopes);
}

static bool find_entry(struct search *s, struct image_address *at)
{
	struct die_list scopes = { 0 };

	if (find_scopes(s, *at, &scopes))
		return ranges_entry(&scopes.at[0], &at->vaddr);

	const struct symbol *symbol =
		symbols_covering(module_symbols(at->image->module), at->vaddr);
	if (symbol)
		at->vaddr = symbol->vaddr;
	return symbol;
}

static bool is_call_site(const struct die *die)
{
	return die->tag == DW_TAG_call_site || die->tag == DW_TAG_GNU_call_site;
}

/* gcc gives the address after the instruction; for a jump, clang gives that of the instruction. */
static bool site_address(const struct die *site, uint64_t *vaddr)
{
	struct attr attr;

	if (die_own_attr(site, DW_AT_call_return_pc, &attr) ||
	    die_own_attr(site, DW_AT_low_pc, &attr))
		*vaddr = attr.number - 1;
	else if (die_own_attr(site, DW_AT_call_pc, &attr))
		*vaddr = attr.number;
	else
		return false;
	return true;
}

static bool find_named(struct search *s, struct image *image, const char *name, bool is_external,
		       struct image_address *out)
{
	struct symbol_list symbols = { 0 };
	size_t n = 0;

	symbols_named(module_symbols(image->module), name, &s->arena, &symbols);
	for (size_t i = 0; i < symbols.n; i++) {
		const struct symbol *symbol = symbols.at[i];

		if (symbol->kind != SYMBOL_FUNCTION || symbol->is_old_version ||
		    (is_external && !symbol->is_exported) || (n && symbol->vaddr == out->vaddr))
			continue;
		*out = (struct image_address){ image, symbol->vaddr };
		n++;
	}
	return n == 1;
}

enum target {
	TARGET_FOUND,
	TARGET_ELSEWHERE, /* in a third file, from which no way is taken to lead back */
	TARGET_UNKNOWN,
};

static enum target find_target(struct search *s, struct image *image, const struct die *site,
			       struct image_address *out)
{
	struct attr reference;
	struct die function;

	if ((!die_own_attr(site, DW_AT_call_origin, &reference) &&
	     !die_own_attr(site, DW_AT_abstract_origin, &reference)) ||
	    !die_follow(&reference, &function) || function.tag != DW_TAG_subprogram)
		return TARGET_UNKNOWN;
	out->image = image;
	if (ranges_entry(&function, &out->vaddr))
		return TARGET_FOUND;

	const char *name = die_linkage_name(&function);
	if (!name)
		name = die_name(&function);
	if (!name)
		return TARGET_UNKNOWN;
	if (find_named(s, image, name, false, out) || find_named(s, s->goal.image, name, true, out))
		return TARGET_FOUND;
	return symbols_imports(module_symbols(image->module), name) ? TARGET_ELSEWHERE
								    : TARGET_UNKNOWN;
}

static void note_way(struct search *s)
{
	const struct tailcalls *way = &s->path, *first = &s->first;
	size_t start = 0, end = 0;

	if (!s->has_found) {
		s->has_found = true;
		s->first = *way;
		s->same_start = s->same_end = way->n;
	}
	while (start < MIN(s->same_start, way->n) &&
	       same_place(way->jumps[start], first->jumps[start]))
		start++;
	while (end < MIN(s->same_end, way->n) &&
	       same_place(way->jumps[way->n - 1 - end], first->jumps[first->n - 1 - end]))
		end++;
	s->same_start = start;
	s->same_end = end;
}

static void enter(struct search *s, struct image_address function);

static void follow_jump(struct search *s, struct image *image, const struct die *site)
{
	struct image_address jump = { image }, next;
	enum target target = find_target(s, image, site, &next);

	if (target == TARGET_UNKNOWN || !site_address(site, &jump.vaddr) ||
	    s->path.n == TAILCALLS_MAX) {
		s->is_uncertain = true;
		return;
	}
	for (size_t i = 0; i < s->path.n; i++)
		if (same_place(s->path.jumps[i], jump))
			return;
	s->path.jumps[s->path.n++] = jump;
	if (target == TARGET_FOUND)
		enter(s, next);
	s->path.n--;
}

static void follow_jumps(struct search *s, struct image *image, const struct die *scope,
			 unsigned depth)
{
	struct die child;

	DIE_EACH_CHILD(child, scope)
	{
		s->is_uncertain |= ++s->work > MAX_WORK || depth > MAX_NESTING;
		if (s->is_uncertain)
			return;
		if (child.tag == DW_TAG_lexical_block || child.tag == DW_TAG_inlined_subroutine)
			follow_jumps(s, image, &child, depth + 1);
		else if (is_call_site(&child) && (die_flag(&child, DW_AT_call_tail_call) ||
						  die_flag(&child, DW_AT_GNU_tail_call)))
			follow_jump(s, image, &child);
	}
}

static void enter(struct search *s, struct image_address function)
{
	struct die_list scopes = { 0 };

	if (same_place(function, s->goal))
		note_way(s);
	else if (find_scopes(s, function, &scopes))
		follow_jumps(s, function.image, &scopes.at[0], 0);
	else
		s->is_uncertain = true;
}

static bool find_site(struct search *s, struct image_address call, struct die *site)
{
	struct die_list scopes = { 0 };
	struct die child;
	uint64_t vaddr;

	find_scopes(s, call, &scopes);
	for (size_t i = scopes.n; i--;) {
		DIE_EACH_CHILD(child, &scopes.at[i])
		{
			if (is_call_site(&child) && site_address(&child, &vaddr) &&
			    vaddr == call.vaddr) {
				*site = child;
				return true;
			}
		}
	}
	return false;
}

struct tailcalls tailcalls_between(struct image_address call, struct image_address callee)
{
	struct search s = { .goal = callee };
	struct tailcalls found = { 0 };
	struct image_address called;
	struct die site;

	if (find_site(&s, call, &site) && find_entry(&s, &s.goal) &&
	    find_target(&s, call.image, &site, &called) == TARGET_FOUND)
		enter(&s, called);
	for (size_t i = s.is_uncertain ? 0 : s.first.n; i--;)
		if (i < s.same_start || s.first.n - i <= s.same_end)
			found.jumps[found.n++] = s.first.jumps[i];
	arena_free(&s.arena);
	return found;
}
