#include "code/body.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/sort.h"
#include "code/address.h"
#include "demangle/clone_suffix.h"
#include "dwarf/scopes.h"

struct body_bounds {
	struct range hot;   /* the part that starts with the entry */
	struct range asked; /* the part around the address that was asked about */
	bool is_fragment;
};

static inline bool body_is_jump(const struct insn *insn)
{
	return insn->kind == INSN_JUMP || insn->kind == INSN_BRANCH;
}

static inline bool body_ends_run(const struct insn *insn)
{
	return insn->kind == INSN_JUMP || insn->kind == INSN_INDIRECT_JUMP ||
	       insn->kind == INSN_RETURN || insn->kind == INSN_TRAP;
}

/* Where a function lies: by its symbol, else its frame information, else DWARF. */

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

	while (at - start < MAX_UNSIZED && m->elf->arch->decode(address_at(m, at), at, &insn)) {
		if (insn.kind == INSN_BRANCH)
			reach = MAX(reach, insn.target);
		at += insn.length;
		if ((body_ends_run(&insn) && at > reach) || address_symbol(m, at))
			break;
	}
	return at;
}

static bool unsized_part(struct module *m, uint64_t vaddr, struct range *out)
{
	for (uint64_t back = 0; back < MAX_UNSIZED && back <= vaddr; back++) {
		const struct symbol *symbol = address_symbol(m, vaddr - back);

		if (!symbol)
			continue;
		*out = (struct range){ symbol->vaddr, end_by_flow(m, symbol->vaddr) };
		return !symbol->size && is_inside(*out, vaddr);
	}
	return false;
}

static bool part_around(struct module *m, uint64_t vaddr, struct arena *a, struct range *out)
{
	const struct symbol *symbol = address_symbol(m, vaddr);
	struct frame_row row;

	if (symbol && symbol->size)
		*out = (struct range){ symbol->vaddr, symbol->vaddr + symbol->size };
	else if (cfi_find(module_frames(m), vaddr, &row))
		*out = (struct range){ symbol ? symbol->vaddr : row.function_start,
				       row.function_end };
	else if (!dwarf_part(m, vaddr, a, out) && !unsized_part(m, vaddr, out))
		return false;

	uint64_t size = MIN(out->end - out->start, address_at(m, out->start).n);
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
	     at < part.end && m->elf->arch->decode(address_at(m, at), at, &insn); at += insn.length)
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
	return clone_suffix_parse(symbol->name).is_cold && !address_is_go(m, symbol->vaddr);
}

static struct range range_of(const struct symbol *symbol)
{
	return (struct range){ symbol->vaddr, symbol->vaddr + MIN(symbol->size, MAX_PART_SIZE) };
}

/* Static functions may share a name. Then a jump tells which one it is, or else the file does. */
static const struct symbol *owner_by_name(struct module *m, const struct symbol *cold,
					  struct arena *a)
{
	const char *name =
		arena_strndup(a, cold->name, clone_suffix_parse(cold->name).owner_length);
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
		if (!address_is_plt(m, jumps.at[i].to) &&
		    part_around(m, jumps.at[i].to, a, &other) && other.start != jumps.at[i].to &&
		    jumps_into(m, other, part, false, a))
			return other.start;
	return 0;
}

/* False if nothing tells where the code around `vaddr` starts. `a` is for scratch. */
static bool body_find_entry(struct module *m, uint64_t vaddr, struct arena *a,
			    struct body_bounds *out)
{
	struct range part;
	struct die function;
	uint64_t entry = 0;

	if (!part_around(m, vaddr, a, &part))
		return false;
	*out = (struct body_bounds){ .hot = part, .asked = part };

	const struct symbol *symbol = address_symbol(m, part.start), *owner;
	if (symbol && !is_cold_symbol(m, symbol))
		return true;
	if (symbol && (owner = owner_by_name(m, symbol, a)))
		entry = owner->vaddr;
	else if (dwarf_function(m, vaddr, a, &function))
		ranges_entry(&function, &entry);
	else if (symbol || address_has_frame(m, part.start))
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
	const struct symbol *symbol = address_symbol(m, to);
	struct range part;

	if (symbol)
		return is_cold_symbol(m, symbol);
	if (address_is_plt(m, to) || !part_around(m, to, scratch, &part))
		return false;
	return address_has_frame(m, part.start) || address_has_frame(m, from) ||
	       jumps_into(m, part, b->parts.at[0], true, scratch);
}

static void body_find_parts(struct body *b, const struct body_bounds *bounds, struct arena *a)
{
	struct arena scratch = { 0 };

	add_part(b, bounds->hot, a);
	add_part(b, bounds->asked, a);
	if (b->is_go || b->is_fragment)
		return;
	/* Symbols tell the same at less cost, where the local ones were kept. */
	if (address_symbol(b->module, b->entry))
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

/* Finds where a function's instructions start. Code may hold data, so control is
 * followed first. A gap that this leaves counts as code only if it decodes from end to end. */

enum {
	BYTE_START = 1,
	BYTE_COVERED = 2,
	BYTE_READ = 4, /* some instruction takes it for data */
	BYTE_POINTED_AT = 8,
};

struct decoding {
	struct body *body;
	struct arena scratch;
	uint8_t **flags; /* for each byte of each part */
	struct {
		uint64_t *at;
		size_t n, cap;
	} todo, starts;
};

/* The flags from `vaddr` to the end of its part, which is `*left` bytes on; NULL outside. */
static uint8_t *flags_at(const struct decoding *d, uint64_t vaddr, size_t *left)
{
	for (size_t i = 0; i < d->body->parts.n; i++) {
		struct range part = d->body->parts.at[i];

		if (vaddr >= part.start && vaddr < part.end) {
			*left = part.end - vaddr;
			return d->flags[i] + (vaddr - part.start);
		}
	}
	return NULL;
}

static bool decode(const struct body *b, uint64_t vaddr, size_t limit, struct insn *out)
{
	struct bytes code = address_at(b->module, vaddr);

	code.n = MIN(code.n, limit);
	return b->module->elf->arch->decode(code, vaddr, out);
}

static void flag(struct decoding *d, uint64_t vaddr, unsigned what)
{
	size_t left;
	uint8_t *flags = flags_at(d, vaddr, &left);

	if (flags)
		*flags |= what;
}

static void follow(struct decoding *d, uint64_t vaddr)
{
	size_t left;
	struct insn insn;

	for (uint8_t *flags; (flags = flags_at(d, vaddr, &left)) && !(*flags & BYTE_START);
	     vaddr += insn.length) {
		if (!decode(d->body, vaddr, left, &insn)) {
			d->body->is_whole = false;
			return;
		}
		*ARENA_PUSH(&d->scratch, &d->starts) = vaddr;
		*flags |= BYTE_START;
		for (size_t i = 0; i < insn.length; i++)
			flags[i] |= BYTE_COVERED;
		if (insn.constant_to != ARCH_NO_REG)
			flag(d, insn.constant, BYTE_POINTED_AT);
		else if (insn.address.known && insn.address.base == ARCH_NO_REG)
			flag(d, (uint64_t)insn.address.offset, BYTE_READ);
		if (body_is_jump(&insn) || insn.kind == INSN_CALL)
			*ARENA_PUSH(&d->scratch, &d->todo) = insn.target;
		d->body->has_indirect_jump |= insn.kind == INSN_INDIRECT_JUMP;
		if (body_ends_run(&insn))
			return;
	}
}

static void take_gap(struct decoding *d, uint64_t vaddr, const uint8_t *flags, size_t n)
{
	/* With an indirect jump about, an address that is taken may be a label's. */
	unsigned data = BYTE_READ | (d->body->has_indirect_jump ? 0 : BYTE_POINTED_AT);
	size_t n_before = d->starts.n;
	struct insn insn;

	for (size_t i = 0; i < n; i += insn.length) {
		if (flags[i] & data || !decode(d->body, vaddr + i, n - i, &insn)) {
			d->starts.n = n_before;
			d->body->is_whole = false;
			return;
		}
		*ARENA_PUSH(&d->scratch, &d->starts) = vaddr + i;
	}
}

static void take_gaps(struct decoding *d, struct range part, const uint8_t *flags)
{
	size_t size = part.end - part.start;

	for (size_t from = 0, to; from < size; from = to + 1) {
		for (to = from; to < size && !(flags[to] & BYTE_COVERED);)
			to++;
		take_gap(d, part.start + from, flags + from, to - from);
	}
}

/* A jump over a prefix makes two instructions overlap. A probe on the inner would spoil the outer,
 * so only the outer is kept. */
static void keep_instructions(struct decoding *d, struct arena *a)
{
	struct body *b = d->body;
	uint64_t end = 0;
	bool follows_overlap = false;

	sort_by_first_u64(d->starts.at, d->starts.n, sizeof(*d->starts.at));
	b->at = arena_array(a, d->starts.n, sizeof(*b->at));
	for (size_t i = 0; i < d->starts.n; i++) {
		struct body_insn *next = &b->at[b->n];

		next->vaddr = d->starts.at[i];
		if (next->vaddr < end || !decode(b, next->vaddr, SIZE_MAX, &next->insn)) {
			follows_overlap = true;
			continue;
		}
		next->is_target = follows_overlap;
		follows_overlap = false;
		b->has_indirect_jump |= next->insn.kind == INSN_INDIRECT_JUMP;
		end = next->vaddr + next->insn.length;
		b->n++;
	}
}

/* Fills in the instructions of `b->parts`, with none marked. */
static void body_decode(struct body *b, struct arena *a)
{
	struct decoding d = { .body = b };

	b->n = 0;
	b->is_whole = true;
	d.flags = arena_array(&d.scratch, b->parts.n, sizeof(*d.flags));
	for (size_t i = 0; i < b->parts.n; i++) {
		d.flags[i] = arena_alloc(&d.scratch, b->parts.at[i].end - b->parts.at[i].start);
		*ARENA_PUSH(&d.scratch, &d.todo) = b->parts.at[i].start;
	}
	*ARENA_PUSH(&d.scratch, &d.todo) = b->entry;
	while (d.todo.n)
		follow(&d, d.todo.at[--d.todo.n]);
	for (size_t i = 0; i < b->parts.n; i++)
		take_gaps(&d, b->parts.at[i], d.flags[i]);
	keep_instructions(&d, a);
	arena_free(&d.scratch);
}

/* Which instructions are jumped to, and which lie where no probe may go. Marking too
 * many targets only costs a chance to move a probe, so tables are read for as long as they fit. */

#define MAX_TABLE_ENTRIES (1 << 20) /* in one function */
#define MAX_LOOK_BACK 12
#define MAX_EXCLUSIVE_INSNS 64
#define ENCODING_OMITTED 0xff

static struct body_insn *mark(struct body *b, uint64_t vaddr)
{
	const struct body_insn *found = body_insn_at(b, vaddr);

	if (!found)
		return NULL;
	b->at[found - b->at].is_target = true;
	return &b->at[found - b->at];
}

/* Switches */

struct tables {
	struct hash seen;
	size_t budget;
	bool has_offsets, has_addresses;
};

/* The entry is left out: a table that leads there is one of functions. */
static bool mark_case(struct body *b, uint64_t vaddr)
{
	struct body_insn *target = vaddr == b->entry ? NULL : mark(b, vaddr);

	if (target)
		target->is_switch_target = true;
	return target;
}

/* Compilers point the cases that cannot happen at the end of a part. */
static bool is_end_of_part(const struct body *b, uint64_t vaddr)
{
	for (size_t i = 0; i < b->parts.n; i++)
		if (b->parts.at[i].end == vaddr)
			return true;
	return false;
}

static bool read_table(struct body *b, uint64_t table, size_t entry_size, size_t *budget)
{
	struct cursor c = cursor_at(elf_bytes_at(b->module->elf, table), 0);
	bool has_cases = false;

	for (; *budget && cursor_left(&c) >= entry_size; --*budget) {
		uint64_t slot = table + c.pos, word = cursor_uint(&c, entry_size);
		uint64_t target = entry_size == 4 ? table + (uint64_t)bits_signed(word, 32)
						  : address_pointer_at(b->module, slot);

		if (mark_case(b, target))
			has_cases = true;
		else if (!is_end_of_part(b, target))
			break;
	}
	return has_cases;
}

static void try_table(struct body *b, uint64_t vaddr, struct tables *t)
{
	void **seen = vaddr ? hash_put_u64(&t->seen, vaddr) : NULL;

	if (!seen || *seen)
		return;
	*seen = t;
	t->has_offsets |= read_table(b, vaddr, 4, &t->budget);
	t->has_addresses |= read_table(b, vaddr, 8, &t->budget);
}

static void find_tables(struct body *b, struct tables *t)
{
	struct code_constants known = { 0 };

	for (size_t i = 0; i < b->n; i++) {
		struct code_reference reference = address_step(&known, &b->at[i].insn);

		mark_case(b, reference.value);
		try_table(b, reference.value, t);
		if (b->at[i].insn.indexed)
			try_table(b, reference.operand, t);
	}
}

/* The instruction that gives an indirect jump its target, which may be the jump itself. */
static const struct body_insn *source_of_target(const struct body *b, const struct body_insn *jump)
{
	unsigned reg = jump->insn.jump_reg;
	const struct body_insn *at = jump;

	for (int i = 0; reg != ARCH_NO_REG && i < MAX_LOOK_BACK && at > b->at; i++) {
		at--;
		if (!(at->insn.regs_written >> reg & 1))
			continue;
		if (at->insn.copy_to != reg || at->insn.copy_addend)
			return at;
		reg = at->insn.copy_from;
	}
	return jump;
}

static bool is_sum(const struct body_insn *source)
{
	const struct insn *insn = &source->insn;

	return insn->kind == INSN_PLAIN && !insn->address.known && !insn->indexed &&
	       insn->address.base == ARCH_NO_REG && !insn->address.offset;
}

static void classify_jump(struct body *b, struct body_insn *jump, const struct tables *t)
{
	const struct body_insn *source = source_of_target(b, jump);
	const struct insn *load = &source->insn;
	bool is_resolved = t->has_offsets || t->has_addresses;

	if (is_sum(source)) {
		jump->is_switch = true;
		is_resolved = t->has_offsets;
	} else if (load->indexed && load->address.base == ARCH_NO_REG) {
		uint64_t first = address_pointer_at(b->module, (uint64_t)load->address.offset);

		jump->is_switch = first != b->entry && body_covers(b, first);
	} else {
		jump->is_switch = load->indexed && t->has_addresses;
	}
	jump->is_switch |= body_holds_frame(b, jump);
	b->has_unknown_targets |= jump->is_switch && (!is_resolved || !t->budget);
}

static void mark_switches(struct body *b)
{
	struct tables t = { .budget = MAX_TABLE_ENTRIES };

	find_tables(b, &t);
	for (size_t i = 0; i < b->n; i++)
		if (b->at[i].insn.kind == INSN_INDIRECT_JUMP)
			classify_jump(b, &b->at[i], &t);
	hash_free(&t.seen);
}

/* Exception tables, in the layout that gcc and clang share */

static uint64_t read_encoded(struct cursor *c, unsigned encoding)
{
	static const uint8_t sizes[8] = { 8, 0, 2, 4, 8 };

	return sizes[encoding & 7] ? cursor_uint(c, sizes[encoding & 7]) : cursor_uleb(c);
}

static void mark_landing_pads(struct body *b, uint64_t part)
{
	struct frame_row row;

	if (!cfi_find(module_frames(b->module), part, &row) || !row.lsda)
		return;
	struct cursor c = cursor_at(elf_bytes_at(b->module->elf, row.lsda), 0);
	if (cursor_u8(&c) != ENCODING_OMITTED) /* the pads have a base of their own */
		return;
	if (cursor_u8(&c) != ENCODING_OMITTED)
		cursor_uleb(&c);
	unsigned encoding = cursor_u8(&c);
	for (struct cursor calls = cursor_sub(&c, cursor_uleb(&c)); cursor_left(&calls);) {
		read_encoded(&calls, encoding);
		read_encoded(&calls, encoding);
		uint64_t offset = read_encoded(&calls, encoding);
		struct body_insn *pad = offset ? mark(b, row.function_start + offset) : NULL;

		cursor_uleb(&calls);
		if (pad)
			pad->is_landing_pad = true;
	}
}

/* Marks the instructions that something other than the one before leads to. */
static void body_mark_targets(struct body *b)
{
	for (size_t i = 0; i < b->n; i++) {
		const struct insn *insn = &b->at[i].insn;

		if (body_is_jump(insn) || (insn->kind == INSN_CALL && insn->target != b->entry))
			mark(b, insn->target);
	}
	for (size_t i = 0; i < b->parts.n; i++)
		mark_landing_pads(b, b->parts.at[i].start);
	if (b->has_indirect_jump)
		mark_switches(b);
}

/* Hazards */

#define ENDBR64 0xfa1e0ff3

static void forbid(struct body_insn *at, const char *reason)
{
	if (!at->insn.unprobeable)
		at->insn.unprobeable = reason;
	at->insn.emulated = false;
}

static size_t body_first_from(const struct body *b, uint64_t vaddr);

static void forbid_range(struct body *b, uint64_t start, uint64_t size, const char *reason)
{
	for (size_t i = body_first_from(b, start); i < b->n && b->at[i].vaddr - start < size; i++)
		forbid(&b->at[i], reason);
}

/* Forbids what lies on a way from `at` to an exclusive store; gives whether there is one. */
static bool forbid_until_store(struct body *b, const struct body_insn *at, int *budget)
{
	if (!at || at->insn.opens_exclusive || --*budget < 0)
		return false;
	if (at->insn.closes_exclusive)
		return true;
	int other_budget = *budget / 2;
	bool found = forbid_until_store(b, body_fall_through(b, at), budget);

	found |= forbid_until_store(b, body_jump_target(b, at), &other_budget);
	if (found)
		forbid(&b->at[at - b->at], "a probe between an exclusive load and its store makes "
					   "the store fail for ever");
	return found;
}

static void forbid_restartable_sequences(struct body *b)
{
	enum {
		SIZE = 32,
		START = 8,
		LENGTH = 16,
		ABORT = 24
	}; /* struct rseq_cs */
	struct module *m = b->module;
	const struct elf_section *section = elf_section(m->elf, "__rseq_cs");

	if (!section)
		return;
	struct bytes table = elf_bytes_at(m->elf, section->vaddr);
	for (size_t at = 0; at + SIZE <= MIN(table.n, section->size); at += SIZE) {
		forbid_range(b, address_pointer_at(m, section->vaddr + at + START),
			     load_le(table.at + at + LENGTH, 8),
			     "a probe in a restartable sequence breaks it or restarts it for ever");
		mark(b, address_pointer_at(m, section->vaddr + at + ABORT));
	}
}

/* Unwinders and debuggers know these by their bytes, and the call never comes back to end a step.
 */
static bool returns_from_signal(const struct body *b)
{
	static const struct {
		uint16_t machine;
		const char *code;
		size_t n;
	} trampolines[] = {
		{ EM_X86_64, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 9 },
		{ EM_X86_64, "\xb8\x0f\0\0\0\x0f\x05", 7 },
		{ EM_AARCH64, "\x68\x11\x80\xd2\x01\0\0\xd4", 8 },
	};
	struct bytes code = address_at(b->module, b->entry);
	struct frame_row row;

	for (size_t i = 0; i < COUNT(trampolines); i++)
		if (trampolines[i].machine == b->module->elf->arch->elf_machine &&
		    code.n >= trampolines[i].n &&
		    memcmp(code.at, trampolines[i].code, trampolines[i].n) == 0)
			return true;
	return cfi_find(module_frames(b->module), b->entry, &row) && row.is_signal_frame;
}

static bool calls_are_forbidden;

void body_forbid_calls(void)
{
	calls_are_forbidden = true;
}

static bool is_call(const struct insn *insn)
{
	return insn->kind == INSN_CALL || insn->kind == INSN_INDIRECT_CALL;
}

bool body_avoids(const struct body *b, const struct body_insn *at)
{
	return at->insn.unprobeable || (b->avoids_calls && is_call(&at->insn));
}

static bool asks_for_shadow_stack(struct elf *elf)
{
	const uint32_t x86_features = 0xc0000002, shadow_stack = 2;
	const struct elf_section *section = elf_section(elf, ".note.gnu.property");
	struct bytes bytes = section ? elf_bytes_at(elf, section->vaddr) : (struct bytes){ 0 };
	struct cursor notes = cursor_over(bytes.at, section ? MIN(bytes.n, section->size) : 0);
	struct elf_note note;

	if (!elf_next_note(&notes, &note))
		return false;
	for (struct cursor c = cursor_over(note.data.at, note.data.n); !c.bad;) {
		uint32_t type = cursor_u32(&c), size = cursor_u32(&c);

		if (type == x86_features)
			return cursor_u32(&c) & shadow_stack;
		cursor_take(&c, round_up(size, 8));
	}
	return false;
}

/* A file loses its mark if one object lacks it, and a glibc tunable overrides the mark. Go moves
 * its stacks, which no shadow stack would survive. */
static void mark_calls(struct body *b)
{
	if (b->module->elf->arch != &arch_x86_64 || b->is_go)
		return;

	struct bytes code = address_at(b->module, b->entry);
	b->avoids_calls = calls_are_forbidden || asks_for_shadow_stack(b->module->elf) ||
			  (code.n >= 4 && load_le(code.at, 4) == ENDBR64);
	for (size_t i = 0; b->avoids_calls && i < b->n; i++) {
		if (!is_call(&b->at[i].insn))
			continue;
		b->at[i].insn.emulated = false;
		if (calls_are_forbidden)
			forbid(&b->at[i], "on this host, a probe on a call crashes a process that "
					  "has a shadow stack");
	}
}

/* Marks as unprobeable the instructions that are so because of where they lie. */
static void body_mark_hazards(struct body *b, bool is_for_this_host)
{
	if (returns_from_signal(b))
		forbid_range(b, 0, UINT64_MAX, "it is the code that returns from a signal handler");
	forbid_restartable_sequences(b);
	if (calls_are_forbidden || !is_for_this_host)
		mark_calls(b);
	for (size_t i = 0; i < b->n; i++) {
		int budget = MAX_EXCLUSIVE_INSNS;

		if (b->at[i].insn.opens_exclusive)
			forbid_until_store(b, body_fall_through(b, &b->at[i]), &budget);
	}
}

/* A function's instructions, its cold parts included: where a probe may safely go. */

#define MAX_STACK_CHECK_INSNS 12
#define MAX_EPILOGUE_INSNS 8
#define MAX_SPILL_INSNS 64

struct bodies_private {
	struct hash by_entry;
};

/* The index of the first instruction at or after `vaddr`. */
static size_t body_first_from(const struct body *b, uint64_t vaddr)
{
	return SORT_COUNT_BEFORE(i, b->n, b->at[i].vaddr < vaddr);
}

const struct body_insn *body_insn_at(const struct body *b, uint64_t vaddr)
{
	size_t i = body_first_from(b, vaddr);

	return i < b->n && b->at[i].vaddr == vaddr ? &b->at[i] : NULL;
}

bool body_covers(const struct body *b, uint64_t vaddr)
{
	for (size_t i = 0; i < b->parts.n; i++)
		if (vaddr >= b->parts.at[i].start && vaddr < b->parts.at[i].end)
			return true;
	return false;
}

const struct body_insn *body_fall_through(const struct body *b, const struct body_insn *from)
{
	const struct body_insn *next = from + 1;

	if (body_ends_run(&from->insn) || next == b->at + b->n)
		return NULL;
	return next->vaddr == from->vaddr + from->insn.length ? next : NULL;
}

const struct body_insn *body_jump_target(const struct body *b, const struct body_insn *from)
{
	return body_is_jump(&from->insn) ? body_insn_at(b, from->insn.target) : NULL;
}

/* Some compilers describe no epilogues, so the instructions before the jump have the last word. */
bool body_holds_frame(const struct body *b, const struct body_insn *at)
{
	const struct arch *arch = b->module->elf->arch;
	const struct body_insn *before = at;

	for (int i = 0; i < MAX_EPILOGUE_INSNS && before > b->at; i++) {
		const struct insn *insn = &(--before)->insn;

		if (insn->kind != INSN_PLAIN && insn->kind != INSN_NOP)
			break;
		if (insn->copy_to == arch->sp && insn->copy_from == arch->sp &&
		    insn->copy_addend > 0)
			return false;
	}
	return address_has_frame(b->module, at->vaddr);
}

/* Whether `at` starts the code that saves Go's arguments and asks for a larger stack. */
static bool grows_stack(const struct body *b, const struct body_insn *at)
{
	for (int i = 0; at && i < MAX_SPILL_INSNS; i++, at = body_fall_through(b, at)) {
		if (at->insn.kind == INSN_CALL) {
			const char *callee = address_callee_name(b->module, at->insn.target);

			return callee && str_starts(callee, "runtime.morestack");
		}
		if (at->insn.kind == INSN_BRANCH)
			break;
	}
	return false;
}

/* A large frame has two branches: one for an overflow of the subtraction, one for the limit. */
static uint64_t after_stack_check(const struct body *b)
{
	const struct body_insn *at = body_insn_at(b, b->entry);
	uint64_t start = b->entry;

	for (int i = 0; at && i < MAX_STACK_CHECK_INSNS; i++, at = body_fall_through(b, at)) {
		if (at->insn.regs_written >> b->module->elf->arch->sp & 1)
			break;
		if (at->insn.kind != INSN_BRANCH)
			continue;
		if (!grows_stack(b, body_jump_target(b, at)))
			break;
		start = at->vaddr + at->insn.length;
	}
	/* On arm64, a goroutine that is preempted while x27 holds a large constant goes back to
	 * load it again. The instruction that uses it runs only once. */
	while (b->module->elf->arch == &arch_arm64 && (at = body_insn_at(b, start)) &&
	       at->insn.regs_written == UINT64_C(1) << 27)
		start += at->insn.length;
	return start;
}

static struct body *make_body(struct module *m, const struct body_bounds *bounds,
			      struct bodies *cache)
{
	struct arena *a = &cache->arena;
	struct body *b = ARENA_NEW(a, struct body);

	b->module = m;
	b->entry = bounds->hot.start;
	b->is_fragment = bounds->is_fragment;
	b->is_go = address_is_go(m, b->entry);
	body_find_parts(b, bounds, a);
	body_decode(b, a);
	body_mark_targets(b);
	body_mark_hazards(b, cache->is_for_this_host);
	b->start = b->is_go ? after_stack_check(b) : b->entry;
	return b;
}

const struct body *body_around(struct bodies *cache, struct module *m, uint64_t vaddr,
			       struct err *e)
{
	struct arena scratch = { 0 };
	struct body_bounds bounds;
	bool found = body_find_entry(m, vaddr, &scratch, &bounds);

	arena_free(&scratch);
	if (!found && !address_at(m, vaddr).n) {
		err_format(e, ERR_UNSAFE, "%s has no code at 0x%" PRIx64, m->path, vaddr);
		if (m->elf->is_debug_file)
			err_format_remedy(e, "it holds only debug info: name the program itself");
		return NULL;
	}
	if (!found) {
		err_format(e, ERR_UNSAFE,
			   "no known function of %s covers 0x%" PRIx64
			   ", so it may not be the start of an instruction",
			   m->path, vaddr);
		err_format_remedy(e,
				  "install the file's debug symbols, or probe a function by name");
		return NULL;
	}
	if (!cache->private)
		cache->private = ARENA_NEW(&cache->arena, struct bodies_private);

	uint64_t key[] = { (uintptr_t)m, bounds.hot.start };
	void **slot = hash_put(&cache->private->by_entry, key, sizeof(key));
	if (!*slot || !body_covers(*slot, vaddr))
		*slot = make_body(m, &bounds, cache);
	return *slot;
}

void bodies_free(struct bodies *cache)
{
	if (cache->private)
		hash_free(&cache->private->by_entry);
	arena_free(&cache->arena);
	*cache = (struct bodies){ 0 };
}

static void suggest_neighbours(const struct body *b, uint64_t vaddr, struct arena *a, struct err *e)
{
	size_t before = body_first_from(b, vaddr), after = before;
	const char *labels[2];
	size_t n = 0;

	while (before && b->at[before - 1].insn.unprobeable)
		before--;
	while (after < b->n && b->at[after].insn.unprobeable)
		after++;
	if (before)
		labels[n++] = address_label(b->module, b->at[before - 1].vaddr, a);
	if (after < b->n)
		labels[n++] = address_label(b->module, b->at[after].vaddr, a);
	if (n == 2)
		err_format_remedy(e, "the nearest safe places are %s and %s", labels[0], labels[1]);
	else if (n)
		err_format_remedy(e, "the nearest safe place is %s", labels[0]);
}

static const char *why_unsafe(const struct body *b, uint64_t vaddr)
{
	const struct elf_segment *segment = elf_segment_at(b->module->elf, vaddr);
	size_t i = body_first_from(b, vaddr);

	if (segment && segment->flags & PF_W && !b->module->kernel)
		return "the kernel sets no probes in code that is writable";
	if (i < b->n && b->at[i].vaddr == vaddr)
		return b->at[i].insn.unprobeable;
	if (i && vaddr - b->at[i - 1].vaddr < b->at[i - 1].insn.length)
		return "it is not the start of an instruction, so a probe would change the program";
	if (body_covers(b, vaddr))
		return "the bytes there are data, or no instructions that vartap knows";
	return "it lies outside the function";
}

bool body_check(const struct body *b, uint64_t vaddr, struct err *e)
{
	const char *reason = why_unsafe(b, vaddr);
	struct arena scratch = { 0 };

	if (!reason)
		return true;
	err_format(e, ERR_UNSAFE, "cannot probe %s: %s", address_label(b->module, vaddr, &scratch),
		   reason);
	suggest_neighbours(b, vaddr, &scratch, e);
	arena_free(&scratch);
	return false;
}

/* A jump keeps the frame, so it cannot lead to where the frame has another size. */
static bool may_be_case(const struct body *b, uint64_t vaddr)
{
	struct frames *frames = module_frames(b->module);
	struct frame_row here, there;

	if (!cfi_find(frames, vaddr, &here) || here.cfa.kind != FRAME_IN_REGISTER)
		return true;
	for (size_t i = 0; i < b->n; i++)
		if (b->at[i].is_switch &&
		    (!cfi_find(frames, b->at[i].vaddr, &there) ||
		     (there.cfa.reg == here.cfa.reg && there.cfa.offset == here.cfa.offset)))
			return true;
	return false;
}

const struct body_insn *body_next_in_step(const struct body *b, const struct body_insn *from)
{
	const struct body_insn *next = body_fall_through(b, from);

	if (!next || next->is_target || next->vaddr == b->entry ||
	    (from->insn.kind != INSN_PLAIN && from->insn.kind != INSN_NOP))
		return NULL;

	/* Assembly may have a second entry in the middle. */
	const struct symbol *symbol = address_symbol(b->module, next->vaddr);
	if (symbol && symbol->vaddr == next->vaddr)
		return NULL;
	return b->has_unknown_targets && may_be_case(b, next->vaddr) ? NULL : next;
}

const struct body_insn *body_previous_in_step(const struct body *b, const struct body_insn *at)
{
	return at > b->at && body_next_in_step(b, at - 1) == at ? at - 1 : NULL;
}

/* Walks the ways that control can take through a function. */

struct flow flow_over(const struct body *b, struct arena *a)
{
	return (struct flow){
		.body = b,
		.visited = arena_array(a, b->n, sizeof(uint32_t)),
		.number = 1,
		.todo = arena_array(a, b->n, sizeof(const struct body_insn *)),
	};
}

void flow_restart(struct flow *f)
{
	f->number++;
	f->n_todo = 0;
	f->took_cases = f->took_pads = false;
}

void flow_add(struct flow *f, const struct body_insn *at)
{
	if (!at || f->visited[at - f->body->at] == f->number)
		return;
	f->visited[at - f->body->at] = f->number;
	f->todo[f->n_todo++] = at;
}

void flow_add_successors(struct flow *f, const struct body_insn *at)
{
	const struct body *b = f->body;
	bool may_throw = is_call(&at->insn);
	bool cases = at->is_switch && !f->took_cases, pads = may_throw && !f->took_pads;

	flow_add(f, body_fall_through(b, at));
	flow_add(f, body_jump_target(b, at));
	f->took_cases |= cases;
	f->took_pads |= pads;
	for (size_t i = 0; (cases || pads) && i < b->n; i++)
		if ((cases && (b->at[i].is_switch_target || b->has_unknown_targets)) ||
		    (pads && b->at[i].is_landing_pad))
			flow_add(f, &b->at[i]);
}

const struct body_insn *flow_next(struct flow *f)
{
	return f->n_todo ? f->todo[--f->n_todo] : NULL;
}
