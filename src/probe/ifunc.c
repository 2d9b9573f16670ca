#include "probe/ifunc.h"

#include "probe/code.h"

#define MAX_FOUND 256
#define MAX_TABLE_WORDS 128
#define MAX_HELPERS 16

struct search {
	struct bodies *cache;
	struct module *m;
	uint64_t resolver;
	struct arena *arena;
	struct ifunc_list *out;
	struct ifunc_list tables, helpers;
};

static void add_once(struct ifunc_list *list, uint64_t vaddr, size_t limit, struct arena *a)
{
	for (size_t i = 0; i < list->n; i++)
		if (list->at[i] == vaddr)
			return;
	if (list->n < limit)
		*ARENA_PUSH(a, list) = vaddr;
}

static bool offer(struct search *s, uint64_t vaddr)
{
	struct err ignored;

	if (!vaddr || vaddr == s->resolver || !code_at(s->m, vaddr).n || code_is_plt(s->m, vaddr))
		return false;
	const struct body *b = body_around(s->cache, s->m, vaddr, &ignored);
	if (!b || b->entry != vaddr || b->is_fragment)
		return false;
	add_once(s->out, vaddr, MAX_FOUND, s->arena);
	return true;
}

/* arm64 builds an address from a page, which by chance may be a function's too. */
static bool is_only_page(const struct body *b, const struct body_insn *at, uint64_t value)
{
	return b->module->elf->arch == &arch_arm64 && at->insn.constant_to != ARCH_NO_REG &&
	       value % 4096 == 0;
}

static void scan(struct search *s, uint64_t function)
{
	struct code_constants known = { 0 };
	struct err ignored;
	const struct body *b = body_around(s->cache, s->m, function, &ignored);

	for (size_t i = 0; b && i < b->n; i++) {
		const struct insn *insn = &b->at[i].insn;
		struct code_reference reference = code_step(&known, insn);

		if (reference.value && !is_only_page(b, &b->at[i], reference.value) &&
		    !offer(s, reference.value))
			add_once(&s->tables, reference.value, MAX_FOUND, s->arena);
		if (reference.operand && insn->indexed)
			add_once(&s->tables, reference.operand, MAX_FOUND, s->arena);
		else if (reference.operand && insn->kind == INSN_PLAIN && !insn->writes_memory)
			offer(s, code_pointer_at(s->m, reference.operand));
		if (insn->target && !body_covers(b, insn->target) &&
		    !code_is_plt(s->m, insn->target))
			add_once(&s->helpers, insn->target, MAX_HELPERS, s->arena);
	}
}

static void scan_table(struct search *s, uint64_t table)
{
	const struct symbol *symbol = symbols_covering(module_symbols(s->m), table);
	bool is_bounded = symbol && symbol->kind == SYMBOL_DATA;
	uint64_t words = is_bounded ? (symbol->vaddr + symbol->size - table) / 8 : MAX_TABLE_WORDS;

	for (uint64_t i = 0; i < MIN(words, MAX_TABLE_WORDS); i++)
		if (!offer(s, code_pointer_at(s->m, table + 8 * i)) && !is_bounded)
			break;
}

/* Tables and helpers are looked at only while nothing is found, since what a resolver calls to
 * learn about the processor may take unrelated addresses. */
void ifunc_implementations(struct bodies *cache, struct module *m, uint64_t resolver,
			   struct arena *a, struct ifunc_list *out)
{
	struct search s = { cache, m, resolver, a, out };
	size_t n_before = out->n;

	*ARENA_PUSH(a, &s.helpers) = resolver;
	for (size_t i = 0; i < s.helpers.n && out->n == n_before; i++) {
		s.tables.n = 0;
		scan(&s, s.helpers.at[i]);
		if (out->n > n_before)
			break;
		for (size_t j = 0; j < s.tables.n; j++)
			scan_table(&s, s.tables.at[j]);
	}
}
