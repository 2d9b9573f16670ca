/* call_sites.c - the calls in one file that may reach a function.
 *
 * Decoding every function would take too long, so one pass over the raw bytes notes whatever looks
 * like a reference to code. Those are only hints. A hint that matters is checked against the
 * decoded function around it, so every site that comes out is a real call instruction.
 *
 * A call through a pointer names no function. A small file has so few of them that all are taken.
 * In a large file, these are:
 *
 *     commands[] = { { "get", 2, get }, ... };    the calls through the member at that offset
 *     sort(items, n, compare);                    the pointer calls of sort() and of its caller
 *
 * A site too many costs a trap, and a site too few leaves a call unpaired. Neither gives a wrong
 * result, since a return is reported only for a call whose entry was seen. */
#include "code/call_sites.h"

#include "base/hash.h"
#include "base/sort.h"
#include "code/address.h"

#define MAX_SITES 2000
#define MAX_TAIL_CALLERS 256
#define MAX_POINTER_HINTS 100 /* more than this makes a file large */
#define MAX_MEMBER_HINTS 64
#define MAX_STUB_BYTES 16
#define MAX_LOAD_TO_CALL 48 /* bytes from the load of a pointer to the call through it */
#define MAX_ROW_BYTES 1024
#define MIN_ROWS 4
#define MAX_USE_DISTANCE 8
#define SHORT_JUMP_REACH 128

struct reference {
	uint64_t to, from; /* `from` is a word of data, or lies within an instruction */
};

struct address_list {
	uint64_t *at;
	size_t n, cap;
};

/* The pointer hints that may be calls through the member at one offset. */
struct member_hints {
	uint64_t offset;
	struct address_list hints; /* empty if there are too many */
};

struct references_private {
	struct module *module;
	struct arena *arena;
	struct range code, slots; /* around all code, and around the GOT */
	struct {
		struct reference *at;
		size_t n, cap;
	} all;                             /* by `to` */
	struct address_list pointer_hints; /* what looks like a call or jump through a pointer */
	struct {
		struct member_hints *at;
		size_t n, cap;
	} members; /* that were asked for; all functions of a table ask for the same */
};

static bool is_within(struct range range, uint64_t vaddr)
{
	return vaddr - range.start < range.end - range.start;
}

static void widen(struct range *range, uint64_t start, uint64_t size)
{
	range->start = range->end ? MIN(range->start, start) : start;
	range->end = MAX(range->end, start + size);
}

static void note(struct references_private *r, uint64_t to, uint64_t from)
{
	if (is_within(r->code, to) || is_within(r->slots, to))
		*ARENA_PUSH(r->arena, &r->all) = (struct reference){ .to = to, .from = from };
}

static void scan_x86_64(struct references_private *r, struct bytes code, uint64_t vaddr)
{
	bool is_absolute = r->module->elf->type == ET_EXEC;

	for (size_t i = 1; i < code.n; i++) {
		uint8_t before = code.at[i - 1], byte = code.at[i];
		bool is_relative = byte == 0xe8 || byte == 0xe9 ||              /* call, jmp */
				   (before == 0x0f && (byte & 0xf0) == 0x80) || /* jcc */
				   ((byte & 0xc7) == 5 && /* lea, mov, call or jmp, off %rip */
				    (before == 0x8d || before == 0x8b || before == 0xff));
		bool has_operand = code.n - i > 4;
		uint64_t operand = has_operand ? load_le(code.at + i + 1, 4) : 0;
		uint64_t relative = vaddr + i + 5 + (uint64_t)bits_signed(operand, 32);

		if (is_relative && has_operand)
			note(r, relative, vaddr + i);
		else if (is_absolute && is_within(r->code, operand))
			note(r, operand, vaddr + i);
		if (before == 0xff && ((byte & 0x38) == 0x10 || (byte & 0x38) == 0x20) &&
		    !(is_relative && is_within(r->slots, relative)))
			*ARENA_PUSH(r->arena, &r->pointer_hints) = vaddr + i - 1;
	}
}

/* Instructions of one length can be decoded without knowing where functions start. */
static void scan_words(struct references_private *r, struct bytes code, uint64_t vaddr)
{
	const struct arch *arch = r->module->elf->arch;
	/* To address_step(), the page at 0 would be an unknown one. */
	const uint64_t shift = UINT64_C(1) << 40;
	struct code_constants known = { 0 };
	struct insn insn;

	for (size_t i = 0; i + 4 <= code.n; i += 4) {
		if (!arch->decode((struct bytes){ code.at + i, 4 }, shift + vaddr + i, &insn))
			continue;

		struct code_reference reference = address_step(&known, &insn);
		uint64_t to = insn.target ? insn.target : reference.value | reference.operand;
		note(r, to - shift, vaddr + i);
		if ((insn.kind == INSN_INDIRECT_CALL || insn.kind == INSN_INDIRECT_JUMP) &&
		    !address_is_plt(r->module, vaddr + i))
			*ARENA_PUSH(r->arena, &r->pointer_hints) = vaddr + i;
	}
}

static bool holds_pointers(const struct elf_section *section)
{
	return section->flags & SHF_ALLOC && !(section->flags & SHF_EXECINSTR) &&
	       (section->type == SHT_PROGBITS || section->type == SHT_INIT_ARRAY ||
		section->type == SHT_FINI_ARRAY || section->type == SHT_PREINIT_ARRAY) &&
	       !str_starts(section->name, ".eh_frame") && !str_starts(section->name, ".got");
}

static void scan_data(struct references_private *r)
{
	struct elf *elf = r->module->elf;
	size_t n;
	const struct elf_reloc *relocs = elf_relocs(elf, &n);

	for (size_t i = 0; i < n; i++)
		if (!relocs[i].symbol)
			note(r, (uint64_t)relocs[i].addend, relocs[i].vaddr);
	for (const struct elf_section *s = elf->sections; s < elf->sections + elf->n_sections;
	     s++) {
		/* Where the file can move, only what the loader writes to can be an address. */
		if (!holds_pointers(s) || (elf->type != ET_EXEC && !(s->flags & SHF_WRITE)))
			continue;

		struct bytes data = elf_bytes_at(elf, s->vaddr);
		for (size_t at = -s->vaddr % 8; at + 8 <= MIN(data.n, s->size); at += 8)
			if (is_within(r->code, load_le(data.at + at, 8)))
				note(r, load_le(data.at + at, 8), s->vaddr + at);
	}
}

static int by_target(const void *a, const void *b)
{
	return COMPARE(((const struct reference *)a)->to, ((const struct reference *)b)->to);
}

static struct references_private *references_of(struct references *cache, struct module *m)
{
	if (cache->private && cache->private->module == m)
		return cache->private;
	call_sites_free_references(cache);

	struct references_private *r = ARENA_NEW(&cache->arena, struct references_private);
	const struct elf_segment *end = m->elf->segments + m->elf->n_segments;
	size_t n;
	const struct elf_reloc *relocs = elf_relocs(m->elf, &n);

	*r = (struct references_private){ .module = m, .arena = &cache->arena };
	for (size_t i = 0; i < n; i++)
		if (relocs[i].kind == ELF_RELOC_GOT || relocs[i].kind == ELF_RELOC_PLT)
			widen(&r->slots, relocs[i].vaddr, 8);
	for (const struct elf_segment *s = m->elf->segments; s < end; s++)
		if (s->type == PT_LOAD && s->flags & PF_X)
			widen(&r->code, s->vaddr, s->file_size);
	for (const struct elf_segment *s = m->elf->segments; s < end; s++)
		if (s->type == PT_LOAD && s->flags & PF_X)
			(m->elf->arch == &arch_x86_64 ? scan_x86_64 : scan_words)(
				r, elf_bytes_at(m->elf, s->vaddr), s->vaddr);
	scan_data(r);
	SORT_LIST(&r->all, by_target);
	return cache->private = r;
}

void call_sites_free_references(struct references *r)
{
	arena_free(&r->arena);
	r->private = NULL;
}

/* The search */

enum taken_kind {
	TAKEN_SITE,
	TAKEN_FUNCTION,
	TAKEN_MEMBER,
	TAKEN_KIND_COUNT,
};

struct caller_search {
	struct references_private *references;
	struct module *module;
	struct bodies *bodies;
	struct arena *arena;
	struct call_sites *out;
	struct hash taken[TAKEN_KIND_COUNT];
	struct address_list reaching; /* functions that may end in a jump to ours */
	struct address_list members;  /* offsets in a struct at which its address is kept */
	struct address_list takers;   /* functions that take its address */
	bool has_taken_pointer_calls;
};

/* The instruction that covers `vaddr`, or NULL. */
static const struct body_insn *insn_around(struct caller_search *s, uint64_t vaddr,
					   const struct body **b)
{
	struct err ignored;

	*b = body_around(s->bodies, s->module, vaddr, &ignored);

	size_t i = *b ? SORT_COUNT_BEFORE(k, (*b)->n, (*b)->at[k].vaddr <= vaddr) : 0;
	const struct body_insn *at = i ? &(*b)->at[i - 1] : NULL;
	return at && vaddr - at->vaddr < at->insn.length ? at : NULL;
}

static bool is_new(struct caller_search *s, enum taken_kind kind, uint64_t number)
{
	void **slot = hash_put_u64(&s->taken[kind], number);
	bool was_absent = !*slot;

	*slot = s;
	return was_absent;
}

/* Takes a call, or the function that a jump lies in. */
static void take(struct caller_search *s, const struct body *b, const struct body_insn *at,
		 bool is_certain)
{
	bool is_call = at->insn.kind == INSN_CALL || at->insn.kind == INSN_INDIRECT_CALL;

	if (is_call ? s->out->n == MAX_SITES : s->reaching.n == MAX_TAIL_CALLERS || b->is_fragment)
		s->out->by_pointer = true;
	else if (is_call && is_new(s, TAKEN_SITE, at->vaddr))
		*ARENA_PUSH(s->arena, s->out) =
			(struct calling_insn){ .vaddr = at->vaddr, .is_certain = is_certain };
	else if (!is_call && is_new(s, TAKEN_FUNCTION, b->entry))
		*ARENA_PUSH(s->arena, &s->reaching) = b->entry;
}

static bool goes_through_pointer(const struct body_insn *at)
{
	return at->insn.kind == INSN_INDIRECT_CALL ||
	       (at->insn.kind == INSN_INDIRECT_JUMP && !at->is_switch);
}

/* As in `if (command->run == get)`, where the address goes nowhere. */
static bool only_compares(const struct body *b, const struct body_insn *at)
{
	unsigned reg = at->insn.constant_to;

	if (!at->insn.regs_written && !at->insn.writes_memory)
		return true;
	for (int i = 0; reg != ARCH_NO_REG && i < MAX_USE_DISTANCE; i++) {
		at = body_fall_through(b, at);
		if (!at || at->insn.kind != INSN_PLAIN)
			break;
		if (at->insn.regs_read >> reg & 1)
			return !at->insn.regs_written && !at->insn.writes_memory;
	}
	return false;
}

static bool is_column_of_code(struct caller_search *s, const struct symbol *table, uint64_t offset,
			      uint64_t row_size)
{
	size_t n_rows = table->size / row_size, n_filled = 0;

	for (size_t i = 0; i < n_rows; i++) {
		uint64_t word = address_pointer_at(s->module, table->vaddr + i * row_size + offset);

		if (word && !is_within(s->references->code, word))
			return false;
		n_filled += word != 0;
	}
	return n_filled * 2 > n_rows;
}

/* A table's rows have the least size at which the slot's column holds nothing but functions. */
static void take_slot(struct caller_search *s, uint64_t slot)
{
	const struct symbol *table = symbols_covering(module_symbols(s->module), slot);
	uint64_t offset = table ? slot - table->vaddr : 0;

	for (uint64_t row = 8; table && row <= MIN(table->size / MIN_ROWS, MAX_ROW_BYTES);
	     row += 8) {
		if (table->size % row == 0 && is_column_of_code(s, table, offset % row, row)) {
			*ARENA_PUSH(s->arena, &s->members) = offset % row;
			s->out->by_table = true;
			return;
		}
	}
	*ARENA_PUSH(s->arena, &s->members) = offset;
	s->out->by_pointer = true;
}

static void take_references(struct caller_search *s, uint64_t first, uint64_t last,
			    const char *name, bool is_certain);

static void take_reference(struct caller_search *s, struct reference reference,
			   const char *slot_name, bool is_certain)
{
	const struct body *b;

	if (!is_within(s->references->code, reference.from) ||
	    (elf_section_at(s->module->elf, reference.from) &&
	     holds_pointers(elf_section_at(s->module->elf, reference.from)))) {
		take_slot(s, reference.from);
		return;
	}
	if (slot_name && address_is_plt(s->module, reference.from)) {
		take_references(s, reference.from - MAX_STUB_BYTES, reference.from, slot_name,
				is_certain);
		return;
	}

	const struct body_insn *at = insn_around(s, reference.from, &b);
	if (!at) {
		s->out->by_pointer = true;
	} else if (at->insn.target == reference.to || (slot_name && goes_through_pointer(at))) {
		if (at->insn.kind == INSN_CALL || !body_covers(b, reference.to))
			take(s, b, at, is_certain);
	} else if (at->insn.kind == INSN_PLAIN && !only_compares(b, at)) {
		*ARENA_PUSH(s->arena, &s->takers) = b->entry;
		s->out->by_pointer = true;
	}
}

/* With a `name`, the addresses are those of its slot in the GOT, or around its stub in the PLT. */
static void take_references(struct caller_search *s, uint64_t first, uint64_t last,
			    const char *name, bool is_certain)
{
	const struct reference *all = s->references->all.at;
	size_t n = s->references->all.n;

	for (size_t i = SORT_COUNT_BEFORE(k, n, all[k].to < first); i < n && all[i].to <= last;
	     i++) {
		const char *callee =
			first < last ? address_callee_name(s->module, all[i].to) : NULL;

		if (first == last)
			take_reference(s, all[i], name, is_certain);
		else if (callee && str_equal(callee, name))
			take_reference(s, all[i], NULL, is_certain);
	}
}

/* The loader may bind the name to another file's function, so no such call is certain. */
static void take_name(struct caller_search *s, const char *name)
{
	size_t n;
	const struct elf_reloc *relocs = elf_relocs(s->module->elf, &n);

	for (const struct elf_reloc *reloc = relocs; reloc < relocs + n; reloc++) {
		if (!reloc->symbol || *reloc->symbol != *name || !str_equal(reloc->symbol, name))
			continue;
		if (reloc->kind == ELF_RELOC_GOT || reloc->kind == ELF_RELOC_PLT)
			take_references(s, reloc->vaddr, reloc->vaddr, name, false);
		else
			take_slot(s, reloc->vaddr);
	}
}

/* A jump with a one-byte operand is too common a pattern to note, and comes from next door. */
static void take_short_jumps(struct caller_search *s, uint64_t entry)
{
	for (uint64_t from = entry - MIN(entry, SHORT_JUMP_REACH + 2);
	     s->module->elf->arch == &arch_x86_64 && from < entry + SHORT_JUMP_REACH; from++) {
		struct bytes code = address_at(s->module, from);
		const struct body *b;

		if (code.n < 2 || (code.at[0] != 0xeb && (code.at[0] & 0xf0) != 0x70) ||
		    from + 2 + (uint64_t)bits_signed(code.at[1], 8) != entry)
			continue;

		const struct body_insn *at = insn_around(s, from, &b);
		if (at && at->insn.target == entry && b->entry != entry)
			take(s, b, at, false);
	}
}

static void take_function(struct caller_search *s, uint64_t entry, bool is_certain)
{
	struct symbol_list names = { 0 };

	take_references(s, entry, entry, NULL, is_certain);
	take_short_jumps(s, entry);
	symbols_starting_at(module_symbols(s->module), entry, s->arena, &names);
	for (size_t i = 0; i < names.n; i++) {
		if (!names.at[i]->is_exported)
			continue;
		take_name(s, names.at[i]->name);
		s->out->by_other_files = true;
	}
	s->out->by_pointer |= entry == s->module->elf->entry || !s->module->elf->n_sections;
}

static bool loads_member(struct caller_search *s, uint64_t vaddr, uint64_t offset)
{
	const struct arch *arch = s->module->elf->arch;
	struct insn insn;

	return arch->decode(address_at(s->module, vaddr), vaddr, &insn) &&
	       insn.kind == INSN_PLAIN && insn.address.known &&
	       (uint64_t)insn.address.offset == offset && insn.address.base != arch->sp &&
	       insn.regs_written && !insn.writes_memory;
}

static bool may_call_member(struct caller_search *s, uint64_t hint, uint64_t offset)
{
	struct insn insn;

	if (!s->module->elf->arch->decode(address_at(s->module, hint), hint, &insn))
		return false;
	/* The hint may be past a prefix, which changes the base register and not the offset. */
	if (insn.address.known)
		return (uint64_t)insn.address.offset == offset;
	for (uint64_t back = 1; !insn.indexed && back <= MAX_LOAD_TO_CALL; back++)
		if (loads_member(s, hint - back, offset))
			return true;
	return false;
}

/* Whether the decoded call really takes its target from the member. */
static bool calls_member(const struct body *b, const struct body_insn *call, uint64_t offset)
{
	const struct body_insn *at = call;

	while (!call->insn.address.known && at > b->at &&
	       call->vaddr - at->vaddr < MAX_LOAD_TO_CALL)
		if ((--at)->insn.regs_written & call->insn.regs_read &
		    ~(UINT64_C(1) << b->module->elf->arch->sp))
			break;
	return at->insn.address.known && (uint64_t)at->insn.address.offset == offset &&
	       at->insn.address.base != b->module->elf->arch->sp;
}

static struct address_list hints_of_member(struct caller_search *s, uint64_t offset)
{
	struct references_private *r = s->references;
	struct address_list hints = { 0 };

	for (size_t i = 0; i < r->members.n; i++)
		if (r->members.at[i].offset == offset)
			return r->members.at[i].hints;
	/* Too many structs have a function in their first two words for that to tell anything. */
	for (size_t i = 0; offset >= 16 && i < r->pointer_hints.n && hints.n <= MAX_MEMBER_HINTS;
	     i++)
		if (may_call_member(s, r->pointer_hints.at[i], offset))
			*ARENA_PUSH(r->arena, &hints) = r->pointer_hints.at[i];
	if (hints.n > MAX_MEMBER_HINTS)
		hints.n = 0;
	*ARENA_PUSH(r->arena, &r->members) =
		(struct member_hints){ .offset = offset, .hints = hints };
	return hints;
}

static bool take_member_calls(struct caller_search *s, uint64_t offset)
{
	struct address_list hints = hints_of_member(s, offset);
	bool has_any = false;

	for (size_t i = 0; i < hints.n; i++) {
		const struct body *b;
		const struct body_insn *at = insn_around(s, hints.at[i], &b);

		if (at && at->insn.kind == INSN_INDIRECT_CALL && calls_member(b, at, offset)) {
			take(s, b, at, false);
			has_any = true;
		}
	}
	return has_any;
}

static void take_pointer_calls_in(struct caller_search *s, uint64_t entry, bool with_callees)
{
	struct err ignored;
	const struct body *b = address_is_plt(s->module, entry)
				       ? NULL
				       : body_around(s->bodies, s->module, entry, &ignored);

	for (size_t i = 0; b && i < b->n; i++) {
		const struct body_insn *at = &b->at[i];

		if (goes_through_pointer(at) &&
		    !(at->insn.address.known && at->insn.address.base == ARCH_NO_REG))
			take(s, b, at, false);
		/* The call that follows where the address is taken is the one that receives it. */
		if (!with_callees || !hash_get_u64(&s->taken[TAKEN_FUNCTION], at->insn.constant))
			continue;
		while (at && !at->insn.target)
			at = body_fall_through(b, at);
		if (at && !body_covers(b, at->insn.target))
			take_pointer_calls_in(s, at->insn.target, false);
	}
}

static void take_all_pointer_calls(struct caller_search *s)
{
	const struct address_list *hints = &s->references->pointer_hints;

	for (size_t i = 0; !s->has_taken_pointer_calls && i < hints->n; i++) {
		const struct body *b;
		const struct body_insn *at = address_is_plt(s->module, hints->at[i])
						     ? NULL
						     : insn_around(s, hints->at[i], &b);

		if (at && goes_through_pointer(at))
			take(s, b, at, false);
	}
	s->has_taken_pointer_calls = true;
}

static void take_pointer_calls(struct caller_search *s)
{
	if (s->references->pointer_hints.n <= MAX_POINTER_HINTS) {
		if (s->out->by_pointer || s->out->by_table)
			take_all_pointer_calls(s);
		return;
	}
	while (s->members.n) {
		uint64_t offset = s->members.at[--s->members.n];

		if (is_new(s, TAKEN_MEMBER, offset) && !take_member_calls(s, offset))
			s->out->by_pointer = true;
	}
	while (s->takers.n)
		take_pointer_calls_in(s, s->takers.at[--s->takers.n], true);
}

static void finish_search(struct caller_search *s)
{
	size_t done = 0;

	do {
		while (done < s->reaching.n)
			take_function(s, s->reaching.at[done++], false);
		take_pointer_calls(s);
	} while (done < s->reaching.n);
	for (size_t i = 0; i < COUNT(s->taken); i++)
		hash_free(&s->taken[i]);
}

static struct caller_search start_search(struct references *r, struct bodies *cache,
					 struct module *m, struct arena *a, struct call_sites *out)
{
	*out = (struct call_sites){ 0 };
	return (struct caller_search){ .references = references_of(r, m),
				       .module = m,
				       .bodies = cache,
				       .arena = a,
				       .out = out };
}

void call_sites_find(struct references *r, struct bodies *cache, const struct body *b,
		     struct arena *a, struct call_sites *out)
{
	struct caller_search s = start_search(r, cache, b->module, a, out);

	is_new(&s, TAKEN_FUNCTION, b->entry);
	take_function(&s, b->entry, true);
	finish_search(&s);
}

bool call_sites_of_import(struct references *r, struct bodies *cache, struct module *m,
			  struct module *home, uint64_t entry, bool by_pointer, struct arena *a,
			  struct call_sites *out)
{
	struct symbol_list symbols = { 0 };
	struct strings names = { 0 };

	symbols_starting_at(module_symbols(home), entry, a, &symbols);
	for (size_t i = 0; i < symbols.n; i++)
		if (symbols.at[i]->is_exported &&
		    symbols_imports(module_symbols(m), symbols.at[i]->name))
			*ARENA_PUSH(a, &names) = symbols.at[i]->name;
	if ((!names.n && !by_pointer) || m->elf->arch != home->elf->arch)
		return false;

	struct caller_search s = start_search(r, cache, m, a, out);
	for (size_t i = 0; i < names.n; i++)
		take_name(&s, names.at[i]);
	out->by_pointer |= by_pointer && !out->n;
	finish_search(&s);
	return true;
}
