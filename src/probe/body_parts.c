/* body_parts.c - where a function lies: by its symbol, else its frame information, else DWARF. */
#include "dwarf/scopes.h"
#include "probe/body_private.h"
#include "probe/code.h"
#include "probe/symname.h"

#define MAX_PART_SIZE (16 << 20)
#define MAX_PARTS 256
#define MAX_UNSIZED 4096

static bool is_inside(struct range range, uint64_t vaddr)
{
	return vaddr >= range.start && vaddr < range.end;
}

static bool dwarf_function(struct module *m, uint64_t vaddr, struct arena *a, struct die *out)
{
	struct dwarf *dw = module_dwarf(m, NULL);
	struct die_list scopes = { 0 };

	if (!dw || !scopes_at(dw, vaddr, a, &scopes))
		return false;
	*out = scopes.at[0];
	return true;
}

static bool dwarf_part(struct module *m, uint64_t vaddr, struct arena *a, struct range *out)
{
	struct range_list ranges = { 0 };
	struct die function;

	if (dwarf_function(m, vaddr, a, &function))
		ranges_of(&function, a, &ranges);
	for (size_t i = 0; i < ranges.n; i++) {
		*out = ranges.at[i];
		if (is_inside(*out, vaddr))
			return true;
	}
	return false;
}

/* Assembly may state no size. It ends where control can go no further, or at the next symbol. */
static uint64_t end_by_flow(struct module *m, uint64_t start)
{
	uint64_t at = start, reach = start;
	struct insn insn;

	while (at - start < MAX_UNSIZED && m->elf->arch->decode(code_at(m, at), at, &insn)) {
		if (insn.kind == INSN_BRANCH)
			reach = MAX(reach, insn.target);
		at += insn.length;
		if ((body_ends_run(&insn) && at > reach) || code_symbol(m, at))
			break;
	}
	return at;
}

static bool unsized_part(struct module *m, uint64_t vaddr, struct range *out)
{
	for (uint64_t back = 0; back < MAX_UNSIZED && back <= vaddr; back++) {
		const struct symbol *symbol = code_symbol(m, vaddr - back);

		if (!symbol)
			continue;
		*out = (struct range){ symbol->vaddr, end_by_flow(m, symbol->vaddr) };
		return !symbol->size && is_inside(*out, vaddr);
	}
	return false;
}

static bool part_around(struct module *m, uint64_t vaddr, struct arena *a, struct range *out)
{
	const struct symbol *symbol = code_symbol(m, vaddr);
	struct frame_row row;

	if (symbol && symbol->size)
		*out = (struct range){ symbol->vaddr, symbol->vaddr + symbol->size };
	else if (frame_find(module_frames(m), vaddr, &row))
		*out = (struct range){ symbol ? symbol->vaddr : row.function_start,
				       row.function_end };
	else if (!dwarf_part(m, vaddr, a, out) && !unsized_part(m, vaddr, out))
		return false;

	uint64_t size = MIN(out->end - out->start, code_at(m, out->start).n);
	out->end = out->start + MIN(size, MAX_PART_SIZE);
	return is_inside(*out, vaddr);
}

struct jump {
	uint64_t from, to;
};

struct jump_list {
	struct jump *at;
	size_t n, cap;
};

/* Appends where the direct jumps of `part` lead outside it. The part need not be trusted to be all
 * code: these are only hints. */
static void jumps_out(struct module *m, struct range part, struct arena *a, struct jump_list *out)
{
	struct insn insn;

	for (uint64_t at = part.start;
	     at < part.end && m->elf->arch->decode(code_at(m, at), at, &insn); at += insn.length)
		if (body_is_jump(&insn) && !is_inside(part, insn.target))
			*ARENA_PUSH(a, out) = (struct jump){ at, insn.target };
}

/* With `past_start`, a jump to the first byte does not count, as it may be a tail call. */
static bool jumps_into(struct module *m, struct range from, struct range to, bool past_start,
		       struct arena *a)
{
	struct jump_list jumps = { 0 };

	to.start += past_start;
	jumps_out(m, from, a, &jumps);
	for (size_t i = 0; i < jumps.n; i++)
		if (is_inside(to, jumps.at[i].to))
			return true;
	return false;
}

static bool is_cold_symbol(struct module *m, const struct symbol *symbol)
{
	return symname_parse(symbol->name).is_cold && !code_is_go(m, symbol->vaddr);
}

static struct range range_of(const struct symbol *symbol)
{
	return (struct range){ symbol->vaddr, symbol->vaddr + MIN(symbol->size, MAX_PART_SIZE) };
}

/* Static functions may share a name. Then a jump tells which one it is, or else the file does. */
static const struct symbol *owner_by_name(struct module *m, const struct symbol *cold,
					  struct arena *a)
{
	const char *name = arena_strndup(a, cold->name, symname_parse(cold->name).owner_length);
	const struct symbol *by_source = NULL;
	struct symbol_list named = { 0 };
	size_t n_by_source = 0;

	symbols_named(module_symbols(m), name, a, &named);
	for (size_t i = 0; i < MIN(named.n, MAX_PARTS); i++) {
		const struct symbol *owner = named.at[i];

		if (named.n == 1 || jumps_into(m, range_of(owner), range_of(cold), false, a))
			return owner;
		if (owner->source && cold->source && str_equal(owner->source, cold->source)) {
			by_source = owner;
			n_by_source++;
		}
	}
	return n_by_source == 1 ? by_source : NULL;
}

/* A nameless part that jumps back into the middle of the function that jumps to it. */
static uint64_t owner_by_jumps(struct module *m, struct range part, struct arena *a)
{
	struct jump_list jumps = { 0 };
	struct range other;

	jumps_out(m, part, a, &jumps);
	for (size_t i = 0; i < MIN(jumps.n, MAX_PARTS); i++)
		if (!code_is_plt(m, jumps.at[i].to) && part_around(m, jumps.at[i].to, a, &other) &&
		    other.start != jumps.at[i].to && jumps_into(m, other, part, false, a))
			return other.start;
	return 0;
}

bool body_find_entry(struct module *m, uint64_t vaddr, struct arena *a, struct body_bounds *out)
{
	struct range part;
	struct die function;
	uint64_t entry = 0;

	if (!part_around(m, vaddr, a, &part))
		return false;
	*out = (struct body_bounds){ .hot = part, .asked = part };

	const struct symbol *symbol = code_symbol(m, part.start), *owner;
	if (symbol && !is_cold_symbol(m, symbol))
		return true;
	if (symbol && (owner = owner_by_name(m, symbol, a)))
		entry = owner->vaddr;
	else if (dwarf_function(m, vaddr, a, &function))
		ranges_entry(&function, &entry);
	else if (symbol || code_has_frame(m, part.start))
		entry = owner_by_jumps(m, part, a);
	else
		return true;
	out->is_fragment = !entry || !part_around(m, entry, a, &out->hot);
	if (out->is_fragment)
		out->hot = part;
	return true;
}

static void add_part(struct body *b, struct range part, struct arena *a)
{
	if (part.start >= part.end || b->parts.n == MAX_PARTS)
		return;
	for (size_t i = 0; i < b->parts.n; i++)
		if (part.start < b->parts.at[i].end && b->parts.at[i].start < part.end)
			return;
	*ARENA_PUSH(a, &b->parts) = part;
}

static void add_part_around(struct body *b, uint64_t vaddr, struct arena *a, struct arena *scratch)
{
	struct range part;

	if (part_around(b->module, vaddr, scratch, &part))
		add_part(b, part, a);
}

static void add_named_parts(struct body *b, struct arena *a, struct arena *scratch)
{
	struct symbols *symbols = module_symbols(b->module);
	struct symbol_list names = { 0 }, cold = { 0 };

	symbols_starting_at(symbols, b->entry, scratch, &names);
	for (size_t i = 0; i < names.n; i++)
		symbols_named(symbols, arena_printf(scratch, "%s.cold", names.at[i]->name), scratch,
			      &cold);
	for (size_t i = 0; i < MIN(cold.n, MAX_PARTS); i++) {
		const struct symbol *owner = owner_by_name(b->module, cold.at[i], scratch);

		if (owner && owner->vaddr == b->entry)
			add_part_around(b, cold.at[i]->vaddr, a, scratch);
	}
}

static void add_dwarf_parts(struct body *b, struct arena *a, struct arena *scratch)
{
	struct range_list ranges = { 0 };
	struct die function;
	uint64_t entry;

	if (dwarf_function(b->module, b->entry, scratch, &function) &&
	    ranges_entry(&function, &entry) && entry == b->entry)
		ranges_of(&function, scratch, &ranges);
	for (size_t i = 0; i < MIN(ranges.n, MAX_PARTS); i++)
		add_part_around(b, ranges.at[i].start, a, scratch);
}

static bool leads_to_cold_part(struct body *b, uint64_t from, uint64_t to, struct arena *scratch)
{
	struct module *m = b->module;
	const struct symbol *symbol = code_symbol(m, to);
	struct range part;

	if (symbol)
		return is_cold_symbol(m, symbol);
	if (code_is_plt(m, to) || !part_around(m, to, scratch, &part))
		return false;
	return code_has_frame(m, part.start) || code_has_frame(m, from) ||
	       jumps_into(m, part, b->parts.at[0], true, scratch);
}

void body_find_parts(struct body *b, const struct body_bounds *bounds, struct arena *a)
{
	struct arena scratch = { 0 };

	add_part(b, bounds->hot, a);
	add_part(b, bounds->asked, a);
	if (b->is_go || b->is_fragment)
		return;
	/* Symbols tell the same at less cost, where the local ones were kept. */
	if (code_symbol(b->module, b->entry))
		add_named_parts(b, a, &scratch);
	else
		add_dwarf_parts(b, a, &scratch);
	for (size_t i = 0; i < b->parts.n; i++) {
		struct jump_list jumps = { 0 };

		jumps_out(b->module, b->parts.at[i], &scratch, &jumps);
		for (const struct jump *jump = jumps.at; jumps.n--; jump++)
			if (!body_covers(b, jump->to) &&
			    leads_to_cold_part(b, jump->from, jump->to, &scratch))
				add_part_around(b, jump->to, a, &scratch);
	}
	arena_free(&scratch);
}
